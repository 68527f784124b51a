"""An `Agent` that answers from a script. Its tasks are in memory, and open to every caller."""

import asyncio
import json
import uuid
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Final, NoReturn

from a2a_wire import errors, types
from a2a_wire.agent import Call, Stream
from a2a_wire.lifecycle import INTERRUPTED, RESTING, TERMINAL
from a2a_wire.types import Message, SendRequest, Streamed, Task
from agent_cards.model import AgentCard
from waybill.mock.script import Script, Step
from waybill.mock.tasks import MockTask, agent_message
from waybill.terminal import one_line

MOST_TASKS: Final = 10_000
"""Past this many, the oldest is canceled and forgotten."""

_UNMATCHED: Final = Step(reject="No reply in the mock's script matches this message.")


class MockTasks:
    """The tasks that all of a mock's bindings share. `log` is given a line for each message and each outcome."""

    def __init__(self, script: Script, log: Callable[[str], None]) -> None:
        self._script = script
        self._log = log
        self.by_id: dict[str, MockTask] = {}

    def find(self, task_id: str) -> MockTask:
        if task_id not in self.by_id:
            raise errors.TaskNotFound("The mock has no such task. It forgets its tasks when it stops.")
        return self.by_id[task_id]

    async def take(self, message: Message) -> MockTask | Message:
        """The task has played none of this turn's steps when it is returned."""
        text = text_of(message)
        reply = self._script.reply_to(text)
        steps = reply.all_steps if reply else [_UNMATCHED]
        if message.task_id:
            task = self._follow_up(message, steps)
        elif steps[0].action in ("message", "error"):
            self._log(f"{steps[0].action}  {one_line(text, 100)}")
            return await _answer_directly(steps[0], message)
        else:
            task = MockTask(message, lambda rested: self._log(f"{rested.id}  [{rested.status.state.word}]"))
            self._keep(task)
            task.play(steps)
        self._log(f"{task.id}  {one_line(text, 100)}")
        return task

    def stop(self) -> None:
        for task in self.by_id.values():
            task.stop()

    def _follow_up(self, message: Message, matched: list[Step]) -> MockTask:
        """An answer lets the steps after the question go on. If there are none, it is matched as any message is."""
        task = self.find(message.task_id)
        if message.context_id not in ("", task.context_id):
            raise errors.InvalidParams(f"The task is in context {task.context_id}. Give that contextId, or none.")
        if task.status.state in TERMINAL:
            raise errors.UnsupportedOperation(f"The task is {task.status.state.word} and takes no more messages.")
        waited = task.status.state in INTERRUPTED
        task.add_follow_up(message)
        if waited:
            task.play(task.steps or matched)
        return task

    def _keep(self, task: MockTask) -> None:
        self.by_id[task.id] = task
        if len(self.by_id) > MOST_TASKS:
            oldest = self.by_id.pop(next(iter(self.by_id)))
            if oldest.status.state not in TERMINAL:
                oldest.cancel()


class MockAgent:
    """`cut` makes the exception with which this binding's server drops a stream."""

    def __init__(self, tasks: MockTasks, card: AgentCard, cut: Callable[[], Exception]) -> None:
        self._tasks = tasks
        self._card = card
        self._cut = cut

    async def send(self, request: SendRequest, call: Call) -> Task | Message:
        task = await self._take(request)
        if isinstance(task, Message):
            return task
        if not request.configuration.return_immediately:
            async for _ in task.follow(RESTING):
                pass
        return task.snapshot(request.configuration.history_length)

    async def stream(self, request: SendRequest, call: Call) -> Stream:
        task = await self._take(request)
        if isinstance(task, Message):
            yield Streamed(task, final=True)
            return
        opening = task.snapshot(request.configuration.history_length)
        async with aclosing(self._events(opening, task.follow(RESTING))) as events:
            async for streamed in events:
                yield streamed

    async def subscribe(self, request: types.SubscribeRequest, call: Call) -> Stream:
        task = self._tasks.find(request.id)
        if task.status.state in TERMINAL:
            raise errors.UnsupportedOperation(f"The task is {task.status.state.word}, so it has no more events.")
        async with aclosing(self._events(task.snapshot(), task.follow(TERMINAL))) as events:
            async for streamed in events:
                yield streamed

    async def get_task(self, request: types.GetTaskRequest, call: Call) -> Task:
        return self._tasks.find(request.id).snapshot(request.history_length)

    async def cancel_task(self, request: types.CancelRequest, call: Call) -> Task:
        task = self._tasks.find(request.id)
        if task.status.state in TERMINAL:
            raise errors.TaskNotCancelable(f"The task is {task.status.state.word} already.")
        task.cancel()
        return task.snapshot()

    async def list_tasks(self, request: types.ListTasksRequest, call: Call) -> types.TaskPage:
        after, size = request.status_timestamp_after, request.page_size or 50
        found = {
            f"after-{task.status.timestamp.timestamp():.3f}-{task.id}": task
            for task in self._tasks.by_id.values()
            if task.status.timestamp
            and request.context_id in ("", task.context_id)
            and request.status in (None, task.status.state)
            and (after is None or task.status.timestamp >= after)
        }
        if request.page_token and not request.page_token.startswith("after-"):
            raise errors.InvalidParams("pageToken is not one that this agent gave. Use the last page's nextPageToken.")
        left = sorted((key for key in found if not request.page_token or key < request.page_token), reverse=True)
        shown = [found[key].snapshot(request.history_length) for key in left[:size]]
        return types.TaskPage(
            tasks=[
                task.replace(artifacts=task.artifacts or [] if request.include_artifacts else None) for task in shown
            ],
            next_page_token=left[size - 1] if len(left) > size else "",
            page_size=size,
            total_size=len(found),
        )

    async def create_push_config(self, request: types.PushConfig, call: Call) -> NoReturn:
        _refuse_push()

    async def get_push_config(self, request: types.PushConfigRequest, call: Call) -> NoReturn:
        _refuse_push()

    async def list_push_configs(self, request: types.ListPushConfigsRequest, call: Call) -> NoReturn:
        _refuse_push()

    async def delete_push_config(self, request: types.PushConfigRequest, call: Call) -> NoReturn:
        _refuse_push()

    async def extended_card(self, call: Call) -> AgentCard:
        if call.any_card:
            return self._card
        raise errors.UnsupportedOperation("A mock has no extended card.")

    async def _take(self, request: SendRequest) -> MockTask | Message:
        if request.configuration.task_push_notification_config:
            _refuse_push()
        return await self._tasks.take(request.message)

    async def _events(self, opening: Task, events: AsyncGenerator[Streamed | None, None]) -> Stream:
        async with aclosing(events):
            yield Streamed(opening)
            async for streamed in events:
                if streamed is None:
                    raise self._cut()
                yield streamed


def text_of(message: Message) -> str:
    """What a reply's `when` and `pattern` are tried on: the message's text, its data as JSON, and its files' names."""
    return "\n".join(
        json.dumps(part.data, ensure_ascii=False) if part.has_data else part.text or part.filename
        for part in message.parts
    )


async def _answer_directly(step: Step, asked: Message) -> Message:
    await asyncio.sleep(step.wait)
    if step.error is not None:
        raise errors.InternalError(step.error)
    context_id = asked.context_id or str(uuid.uuid4())
    return agent_message(step.content()).replace(context_id=context_id, metadata=step.metadata)


def _refuse_push() -> NoReturn:
    raise errors.PushNotSupported("A mock sends no push notifications. Stream the task, or poll it.")
