"""Runs one chat request as its caller, from its message to the end of the task's turn."""

import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from a2a_wire.agent import Call, Stream
from a2a_wire.errors import A2AError, InvalidParams, TaskNotFound, UnsupportedOperation
from a2a_wire.excerpts import whole
from a2a_wire.lifecycle import INTERRUPTED, RESTING, UNSUCCESSFUL
from a2a_wire.types import ArtifactUpdate, Message, SendRequest, Streamed, SubscribeRequest, Task
from adapters.completions.content import ReplyContent
from adapters.completions.conversations import ChatAction, ChatRecord, ChatState, LastReply, WaitsFor
from adapters.completions.failures import ChatFailure
from adapters.completions.messages import message_for
from adapters.completions.request import ChatRequest
from foundation.callers import Caller
from gateway.answer import answer_of, is_gateways
from gateway.core import Gateway
from gateway.delegation.extension import KEY
from gateway.machine.records import TaskRecord
from registry.records import AgentRecord

_MOVED_ON = "Your message was not passed on, because the task had gone on without it."


class ChatCompletion:
    def __init__(
        self, gateway: Gateway, agent: AgentRecord, caller: Caller, request: ChatRequest, call: Call, base_url: str
    ) -> None:
        self._tasks = gateway.tasks
        self._handler = gateway.agent(agent, caller, always_task=True)
        self._caller = caller
        self._request = request
        self._call = call
        self._before: LastReply | None = None
        """What the last reply showed of this task."""
        self._remark = ""
        self.content = ReplyContent(lambda task_id, index: f"{base_url}/api/v1/tasks/{task_id}/answer/files/{index}")
        self.task_id = ""
        self.reply: LastReply | None = None
        """Like the two below, it is set before the last piece is given."""
        self.tokens = 0
        self.facts: dict[str, Any] = {}

    async def run(self, chat: ChatRecord) -> AsyncGenerator[str, None]:
        """Gives the reply's text in pieces. Raises `ChatFailure` if the task ends badly, and `A2AError`."""
        async with aclosing(self._events(chat)) as events:
            async for event, seq, *_ in events:
                assert not isinstance(event, Message)
                if isinstance(event, ArtifactUpdate):
                    yield self.content.add_chunk(event) if self._request.stream else ""
                    continue
                if isinstance(event, Task):
                    yield await self._open(event)
                said = event.status.message
                # Only the task's record tells a hold or a handoff from an agent's own status.
                if isinstance(event, Task) or event.status.state in RESTING or (said and is_gateways(said)):
                    record = await self._record(self.task_id)
                    if record.hold or record.state in RESTING:
                        yield await self._finish(record)
                        return
                    if self._request.stream:
                        async with whole(await self._tasks.snapshots.at(self.task_id, seq or 0, 0)) as task:
                            piece = self.content.catch_up(task)
                        yield piece

    async def _events(self, chat: ChatRecord) -> Stream:
        """The task, and then every event until it ends."""
        first = await self._begin(chat.context_id, chat.state)
        task_id, after = first.event.id if isinstance(first.event, Task) else "", first.seq
        yield first
        del first
        async with aclosing(self._handler.subscribe(SubscribeRequest(id=task_id), Call(last_event_id=after))) as rest:
            async for streamed in rest:
                yield streamed

    async def _begin(self, context_id: str, state: ChatState) -> Streamed:
        follows = self._before = state.follows
        if follows is None:
            return await self._send(context_id, state)
        refusal: A2AError | None = None
        if state.action is not ChatAction.LOOK:
            try:
                return await self._send(context_id, state)
            except (InvalidParams, UnsupportedOperation) as error:
                refusal = error
            except TaskNotFound:
                return await self._start_again(context_id, state)
        record = await self._record(follows.task_id)
        if refusal:
            self.task_id = record.id
            if not record.ended_at and "ifSeq" not in refusal.metadata:  # The question stands.
                raise refusal
            if record.state in UNSUCCESSFUL:
                return await self._start_again(context_id, state)
            self._remark = _MOVED_ON
        return Streamed(await self._tasks.snapshots.of(record, 0), record.seq)

    async def _start_again(self, context_id: str, state: ChatState) -> Streamed:
        """For an answer to a task that has been canceled, run out of time or been deleted since it asked."""
        self._before, self.task_id = None, ""
        message_id = str(uuid.uuid5(uuid.UUID(state.message_id), "again"))
        return await self._send(context_id, state.replace(action=ChatAction.START, follows=None, message_id=message_id))

    async def _send(self, context_id: str, state: ChatState) -> Streamed:
        request = SendRequest(message=message_for(self._request, context_id, state))
        async with aclosing(self._handler.stream(request, self._call)) as events:
            return await anext(events)

    async def _open(self, task: Task) -> str:
        self.task_id = task.id
        if self._before:
            async with whole(await self._tasks.snapshots.at(task.id, self._before.seq, 0)) as shown:
                self.content.leave_out(shown)
                self.tokens = -_tokens_of(shown)
        return self.content.paragraph(self._remark)

    async def _finish(self, record: TaskRecord) -> str:
        waits_for: WaitsFor = "answer" if record.state in INTERRUPTED else "nothing"
        waits_for = "person" if record.hold and not record.ended_at else waits_for
        async with whole(await self._tasks.snapshots.of(record)) as task:
            if record.state in UNSUCCESSFUL:
                raise ChatFailure.of_task(task)
            self.reply = LastReply(task_id=task.id, seq=record.seq, waits_for=waits_for)
            self.tokens += _tokens_of(task)
            self.facts = {"task_id": task.id, "context_id": task.context_id, "state": record.state.word}
            self.facts |= {"held": waits_for == "person", "data": answer_of(task).data}
            return self.content.finish(task, waits_for)

    async def _record(self, task_id: str) -> TaskRecord:
        return await self._tasks.find(task_id, partial(self._tasks.belongs_to, self._caller))


def _tokens_of(task: Task) -> int:
    return int((task.metadata or {}).get(KEY, {}).get("usage", {}).get("tokens", 0))
