"""`Agent` over a transport: each operation sends its request and reads what comes back."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any, TypeVar

from a2a_wire import types
from a2a_wire.agent import Call, Stream
from a2a_wire.client.folding import EventFolder
from a2a_wire.client.replies import ReplyReader
from a2a_wire.client.transport import Link, Reply, SizeLimit, Transport
from a2a_wire.errors import LinkBroken, MethodNotFound, UnsupportedOperation
from a2a_wire.lifecycle import RESTING
from a2a_wire.operations import NoRequest, Operation
from a2a_wire.types import Event, Message, Model, StatusUpdate, Streamed, Task
from agent_cards.model import AgentCard

T = TypeVar("T")


class RemoteAgent:
    def __init__(self, link: Link, transport: Transport) -> None:
        self._link = link
        self._transport = transport

    async def send(self, request: types.SendRequest, call: Call) -> Task | Message:
        """An agent that answers with a stream has it folded into the result."""
        reader = ReplyReader(
            self._link, Operation.SEND, call, turn=request.message.message_id if request.message.task_id else ""
        )
        folding = EventFolder(follows_up=bool(request.message.task_id))
        limit, total = self._link.size_limit(snapshot=True), self._link.size_limit(snapshot=True)
        size = 0
        try:
            async with aclosing(self._transport.exchange(Operation.SEND, request, call, limit)) as replies:
                async for reply in replies:
                    total.check(size := size + reply.size)
                    if (event := self._read_event(reader, reply, limit)) and folding.add(event):
                        break
        except MethodNotFound as error:
            raise self._cannot_send(error, Operation.SEND) from None
        except LinkBroken:
            if not folding.task_id:  # With an id, the task can be asked for.
                raise
        if folding.folded:
            self._link.report(call, "framing")
        return folding.result()

    def stream(self, request: types.SendRequest, call: Call) -> Stream:
        turn = request.message.message_id if request.message.task_id else ""
        return self._events(Operation.STREAM, request, call, turn)

    async def get_task(self, request: types.GetTaskRequest, call: Call) -> Task:
        return await self._call(Operation.GET_TASK, request, call, ReplyReader.task)

    async def list_tasks(self, request: types.ListTasksRequest, call: Call) -> types.TaskPage:
        return await self._call(Operation.LIST_TASKS, request, call, ReplyReader.task_page)

    async def cancel_task(self, request: types.CancelRequest, call: Call) -> Task:
        return await self._call(Operation.CANCEL_TASK, request, call, ReplyReader.task)

    def subscribe(self, request: types.SubscribeRequest, call: Call) -> Stream:
        return self._events(Operation.SUBSCRIBE, request, call, request.id)

    async def create_push_config(self, request: types.PushConfig, call: Call) -> types.PushConfig:
        return await self._call(Operation.CREATE_PUSH_CONFIG, request, call, ReplyReader.push_config)

    async def get_push_config(self, request: types.PushConfigRequest, call: Call) -> types.PushConfig:
        return await self._call(Operation.GET_PUSH_CONFIG, request, call, ReplyReader.push_config)

    async def list_push_configs(self, request: types.ListPushConfigsRequest, call: Call) -> types.PushConfigPage:
        return await self._call(Operation.LIST_PUSH_CONFIGS, request, call, ReplyReader.push_config_page)

    async def delete_push_config(self, request: types.PushConfigRequest, call: Call) -> None:
        await self._call(Operation.DELETE_PUSH_CONFIG, request, call, lambda reader, value: None)

    async def extended_card(self, call: Call) -> AgentCard:
        return await self._call(Operation.EXTENDED_CARD, NoRequest(), call, ReplyReader.card)

    async def _call(self, operation: Operation, request: Model, call: Call, read: Callable[[ReplyReader, Any], T]) -> T:
        dialect = self._link.dialect
        if operation not in dialect.names:
            raise UnsupportedOperation(f"A2A {dialect.version} over {dialect.binding} has no {operation} operation.")
        limit = self._link.size_limit(snapshot=operation in (Operation.GET_TASK, Operation.CANCEL_TASK))
        async with aclosing(self._transport.exchange(operation, request, call, limit)) as replies:
            reply = await anext(replies, None)
        return read(ReplyReader(self._link, operation, call), reply.value if reply else None)

    async def _events(self, operation: Operation, request: Model, call: Call, turn: str) -> Stream:
        reader = ReplyReader(self._link, operation, call, turn=turn)
        limit = self._link.size_limit(snapshot=bool(turn))  # A new task's stream opens with nothing large.
        try:
            async with aclosing(self._transport.exchange(operation, request, call, limit)) as replies:
                async for reply in replies:
                    if event := self._read_event(reader, reply, limit):
                        yield Streamed(event, reply.seq, type(event) is StatusUpdate and event.status.state in RESTING)
                    del reply, event  # They may be large, and the next long in coming.
        except MethodNotFound as error:
            raise (self._cannot_send(error, operation) if operation is Operation.STREAM else error) from None

    def _read_event(self, reader: ReplyReader, reply: Reply, limit: SizeLimit) -> Event | None:
        """Only a call's first event may be larger than `max_event`, and only if it is a task."""
        event = reader.event(reply.value)
        if event is not None or reply.size > self._link.max_event:
            limit.size, limit.values = self._link.max_event, self._link.max_values
            if type(event) is not Task:
                limit.check(reply.size)
        return event

    def _cannot_send(self, error: MethodNotFound, operation: Operation) -> MethodNotFound:
        dialect = self._link.dialect
        return MethodNotFound(
            f"{error.message} (The agent does not know {dialect.names[operation]}, though its card says A2A "
            f"{self._link.interface.protocol_version}. If it knows only tasks/send, it speaks A2A 0.1, "
            "which is not supported.)",
            metadata=error.metadata,
            details=error.details,
        )
