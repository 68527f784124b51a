"""`Agent` over a transport: each operation sends its request and reads what comes back."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any, TypeVar

from a2a_wire import types
from a2a_wire.agent import Call, Stream
from a2a_wire.client.folding import Folding
from a2a_wire.client.replies import Reader
from a2a_wire.client.transport import Link, Transport
from a2a_wire.errors import LinkBroken, MethodNotFound, UnsupportedOperation
from a2a_wire.lifecycle import RESTING
from a2a_wire.operations import NoRequest, Operation
from a2a_wire.types import Message, Model, StatusUpdate, Streamed, Task
from agent_cards.model import AgentCard

T = TypeVar("T")


class RemoteAgent:
    def __init__(self, link: Link, transport: Transport) -> None:
        self._link = link
        self._transport = transport

    async def send(self, request: types.SendRequest, call: Call) -> Task | Message:
        """An agent that answers with a stream has it folded into the result."""
        reader = Reader(self._link, Operation.SEND, turn=request.message.message_id if request.message.task_id else "")
        folding = Folding(follows_up=bool(request.message.task_id))
        size = 0
        try:
            async with aclosing(self._transport.exchange(Operation.SEND, request, call)) as replies:
                async for reply in replies:
                    if (size := size + reply.size) > self._link.max_event:
                        raise self._link.too_large()
                    if (event := reader.event(reply.value)) and folding.add(event):
                        break
        except MethodNotFound as error:
            raise self._cannot_send(error, Operation.SEND) from None
        except LinkBroken:
            if not folding.task_id:  # With an id, the task can be asked for.
                raise
        if folding.folded:
            self._link.report("framing")
        return folding.result()

    def stream(self, request: types.SendRequest, call: Call) -> Stream:
        turn = request.message.message_id if request.message.task_id else ""
        return self._events(Operation.STREAM, request, call, turn)

    async def get_task(self, request: types.GetTaskRequest, call: Call) -> Task:
        return await self._ask(Operation.GET_TASK, request, call, Reader.task)

    async def list_tasks(self, request: types.ListTasksRequest, call: Call) -> types.TaskPage:
        return await self._ask(Operation.LIST_TASKS, request, call, Reader.task_page)

    async def cancel_task(self, request: types.CancelRequest, call: Call) -> Task:
        return await self._ask(Operation.CANCEL_TASK, request, call, Reader.task)

    def subscribe(self, request: types.SubscribeRequest, call: Call) -> Stream:
        return self._events(Operation.SUBSCRIBE, request, call, request.id)

    async def create_push_config(self, request: types.PushConfig, call: Call) -> types.PushConfig:
        return await self._ask(Operation.CREATE_PUSH_CONFIG, request, call, Reader.push_config)

    async def get_push_config(self, request: types.PushConfigRequest, call: Call) -> types.PushConfig:
        return await self._ask(Operation.GET_PUSH_CONFIG, request, call, Reader.push_config)

    async def list_push_configs(self, request: types.ListPushConfigsRequest, call: Call) -> types.PushConfigPage:
        return await self._ask(Operation.LIST_PUSH_CONFIGS, request, call, Reader.push_config_page)

    async def delete_push_config(self, request: types.PushConfigRequest, call: Call) -> None:
        await self._ask(Operation.DELETE_PUSH_CONFIG, request, call, lambda reader, value: None)

    async def extended_card(self, call: Call) -> AgentCard:
        return await self._ask(Operation.EXTENDED_CARD, NoRequest(), call, Reader.card)

    async def _ask(self, operation: Operation, request: Model, call: Call, read: Callable[[Reader, Any], T]) -> T:
        dialect = self._link.dialect
        if operation not in dialect.names:
            raise UnsupportedOperation(f"A2A {dialect.version} over {dialect.binding} has no {operation} operation.")
        async with aclosing(self._transport.exchange(operation, request, call)) as replies:
            reply = await anext(replies, None)
        return read(Reader(self._link, operation), reply.value if reply else None)

    async def _events(self, operation: Operation, request: Model, call: Call, turn: str) -> Stream:
        reader = Reader(self._link, operation, turn=turn)
        try:
            async with aclosing(self._transport.exchange(operation, request, call)) as replies:
                async for reply in replies:
                    if event := reader.event(reply.value):
                        yield Streamed(event, reply.seq, type(event) is StatusUpdate and event.status.state in RESTING)
        except MethodNotFound as error:
            raise (self._cannot_send(error, operation) if operation is Operation.STREAM else error) from None

    def _cannot_send(self, error: MethodNotFound, operation: Operation) -> MethodNotFound:
        dialect = self._link.dialect
        return MethodNotFound(
            f"{error.message} (The agent does not know {dialect.names[operation]}, though its card says A2A "
            f"{self._link.interface.protocol_version}. If it still speaks 0.1's tasks/send, it needs upgrading.)",
            metadata=error.metadata,
            details=error.details,
        )
