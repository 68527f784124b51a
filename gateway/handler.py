"""Handles the eleven A2A operations for one caller and one agent."""

from collections.abc import Iterator
from contextlib import aclosing, contextmanager

from a2a_wire.agent import Call, Stream
from a2a_wire.errors import InvalidParams, TaskNotFound, UnsupportedOperation
from a2a_wire.types import (
    CancelRequest,
    GetTaskRequest,
    ListPushConfigsRequest,
    ListTasksRequest,
    Message,
    PushConfig,
    PushConfigPage,
    PushConfigRequest,
    SendRequest,
    Streamed,
    SubscribeRequest,
    Task,
    TaskPage,
)
from agent_cards.model import AgentCard
from foundation.audit import Audit
from foundation.callers import Caller
from gateway.cards import ExtendedCards
from gateway.delegation.extension import without_ours
from gateway.intake import Intake
from gateway.machine.records import Command, TaskRecord
from gateway.outages import outage_as_error
from gateway.push import Pusher
from gateway.replies import Turn
from gateway.tasks import Tasks
from registry.directory import no_card_yet, no_such_agent
from registry.records import AgentRecord


class RequestHandler:
    def __init__(
        self,
        agent: AgentRecord,
        caller: Caller,
        intake: Intake,
        tasks: Tasks,
        pusher: Pusher,
        cards: ExtendedCards,
        audit: Audit,
        *,
        always_task: bool,
    ) -> None:
        self._agent = agent
        self._caller = caller
        self._intake = intake
        self._tasks = tasks
        self._pusher = pusher
        self._cards = cards
        self._audit = audit
        self._always_task = always_task

    async def send(self, request: SendRequest, call: Call) -> Task | Message:
        configuration = request.configuration
        with await self._turn(request, call) as turn:
            return await turn.reply(
                wait=not configuration.return_immediately, history_length=configuration.history_length
            )

    async def stream(self, request: SendRequest, call: Call) -> Stream:
        with await self._turn(request, call) as turn:
            async for streamed in turn.stream(request.configuration.history_length):
                yield streamed
                del streamed  # It may be large, and the next long in coming.

    async def get_task(self, request: GetTaskRequest, call: Call) -> Task:
        with self._only_earlier_tasks(), outage_as_error():
            _, shown = await self._tasks.load(request.id, self._is_mine, request.history_length)
        return shown

    async def list_tasks(self, request: ListTasksRequest, call: Call) -> TaskPage:
        self._check_serving()
        with outage_as_error():
            # A list in 0.3 has no page token, so what was left out could not be asked for.
            page, _ = await self._tasks.page(self._caller, [self._agent.id], request, shorten=call.version != "0.3")
        return page

    async def cancel_task(self, request: CancelRequest, call: Call) -> Task:
        task = await self._find(request.id)
        self._audit.record(self._caller, "task.cancel", self._agent.name, taskId=task.id)
        with outage_as_error():
            # A cancel does not wait to be screened, so under a policy its metadata is neither stored nor sent.
            metadata = None if self._intake.is_screened(self._agent, task) else without_ours(request.metadata)
            command = Command(kind="cancel", metadata=metadata)
            _, shown = await self._tasks.command(self._caller, task, command)
        return shown

    async def subscribe(self, request: SubscribeRequest, call: Call) -> Stream:
        task, after = await self._find(request.id), call.last_event_id
        if after is None:
            if task.ended_at:
                raise UnsupportedOperation(
                    f"Task {task.id} is {task.state.word}. Get it, or send Last-Event-ID to replay its events."
                )
            after = task.seq
            yield Streamed(await self._snapshot(task), after)
        if after > task.seq:
            raise InvalidParams(f"Last-Event-ID is {after}, but the task's last event is {task.seq}.")
        async with aclosing(self._tasks.events(self._caller, task, after)) as events:
            async for streamed in events:
                yield streamed
                del streamed  # It may be large, and the next long in coming.

    async def create_push_config(self, request: PushConfig, call: Call) -> PushConfig:
        task = await self._find(request.task_id)
        with outage_as_error():
            return await self._pusher.save(task.id, request, call.version)

    async def get_push_config(self, request: PushConfigRequest, call: Call) -> PushConfig:
        sealed = (await self._push_configs(request.task_id)).get(request.id)
        if sealed is None:
            raise TaskNotFound(f"The task has no push config {request.id[:64]!r}.")
        return self._pusher.show(request.task_id, sealed)

    async def list_push_configs(self, request: ListPushConfigsRequest, call: Call) -> PushConfigPage:
        configs = await self._push_configs(request.task_id)
        ids = [config_id for config_id in configs if config_id > request.page_token]
        page = ids[: request.page_size or None]
        return PushConfigPage(
            configs=[self._pusher.show(request.task_id, configs[config_id]) for config_id in page],
            next_page_token=page[-1] if len(page) < len(ids) else "",
        )

    async def delete_push_config(self, request: PushConfigRequest, call: Call) -> None:
        if request.id in await self._push_configs(request.task_id):
            with outage_as_error():
                await self._pusher.delete(request.task_id, request.id)

    async def extended_card(self, call: Call) -> AgentCard:
        self._check_serving()
        return await self._cards.card(self._agent, self._caller, call)

    async def _turn(self, request: SendRequest, call: Call) -> Turn:
        task_id = request.message.task_id
        task = await self._find(task_id) if task_id else None
        if task is None:
            self._check_serving()
        with outage_as_error():
            return await self._intake.take(
                self._caller, self._agent, request, call, task, always_task=self._always_task
            )

    def _is_mine(self, task: TaskRecord) -> bool:
        """A task is found under the agent that it was started with, and under the one that has it now.

        Once it has been handed on, it keeps its URL even if the first agent is removed or its name is given to another.
        """
        if task.seq == 0 or not self._tasks.belongs_to(self._caller, task):
            return False
        if task.leg.agent_id != task.agent_id and self._tasks.name_of(task.agent_id) == self._agent.name:
            return True
        if self._agent.removed and not self._always_task:
            return False
        return self._agent.id in (task.agent_id, task.leg.agent_id)

    def _check_serving(self) -> None:
        if self._agent.removed:
            raise no_such_agent(self._agent.name)
        if not self._agent.has_card:
            raise no_card_yet(self._agent.name)

    @contextmanager
    def _only_earlier_tasks(self) -> Iterator[None]:
        """If the agent has been removed or has no card, says that in place of a task that is not found."""
        try:
            yield
        except TaskNotFound:
            self._check_serving()
            raise

    async def _find(self, task_id: str) -> TaskRecord:
        with self._only_earlier_tasks(), outage_as_error():
            return await self._tasks.find(task_id, self._is_mine)

    async def _snapshot(self, task: TaskRecord) -> Task:
        with outage_as_error():
            return await self._tasks.snapshots.of(task)

    async def _push_configs(self, task_id: str) -> dict[str, bytes]:
        task = await self._find(task_id)
        with outage_as_error():
            return await self._pusher.sealed_configs(task.id)
