"""A connector behind the `Agent` protocol. Its tasks live in memory: the gateway keeps the record."""

import asyncio
import contextlib
import logging
import uuid
from typing import NoReturn

from a2a_wire.agent import Call, Stream
from a2a_wire.errors import (
    ExtendedCardNotConfigured,
    LinkError,
    PushNotSupported,
    TaskNotCancelable,
    TaskNotFound,
    UnsupportedOperation,
)
from a2a_wire.types import CancelRequest, GetTaskRequest, Message, SendRequest, SubscribeRequest, Task, TaskState
from adapters.local.connector import Connector, ForwardingConnector
from adapters.local.tasks import LocalTask
from gateway.limits import Limits

log = logging.getLogger(__name__)

_KEPT_SECONDS = 60
"""How long an ended task can still be read: enough for a gateway that polls, or that has to attach again."""


class LocalAgent:
    def __init__(self, name: str, connector: Connector, limits: Limits) -> None:
        self.connector = connector
        """For new tasks. A running one keeps the connector that it started on."""
        self.secrets: list[str] = []
        """What that connector's program is given, and callers must not see."""
        self._name = name
        self._limits = limits
        self._tasks: dict[str, LocalTask] = {}
        self._working: dict[LocalTask, tuple[Connector, asyncio.Task[None]]] = {}

    async def send(self, request: SendRequest, call: Call) -> Task:
        task = await self._accept(request.message, call)
        if not request.configuration.return_immediately:
            async for _ in task.events():
                pass
        return task.snapshot()

    async def stream(self, request: SendRequest, call: Call) -> Stream:
        async with contextlib.aclosing((await self._accept(request.message, call)).events()) as events:
            async for event in events:
                yield event

    async def subscribe(self, request: SubscribeRequest, call: Call) -> Stream:
        async with contextlib.aclosing(self._find(request.id).events()) as events:
            async for event in events:
                yield event

    async def get_task(self, request: GetTaskRequest, call: Call) -> Task:
        return self._find(request.id).snapshot()

    async def cancel_task(self, request: CancelRequest, call: Call) -> Task:
        task = self._find(request.id)
        if task.has_ended:
            raise TaskNotCancelable("The task has ended.")
        task.end(TaskState.CANCELED)
        self._working[task][1].cancel()
        return task.snapshot()

    async def list_tasks(self, request: object, call: Call) -> NoReturn:
        raise UnsupportedOperation("This agent does not list tasks.")

    async def extended_card(self, call: Call) -> NoReturn:
        raise ExtendedCardNotConfigured("This agent has no extended card.")

    async def _no_push(self, request: object, call: Call) -> NoReturn:
        raise PushNotSupported("This agent sends no push notifications.")

    create_push_config = get_push_config = list_push_configs = delete_push_config = _no_push

    def work_on(self, connector: Connector) -> list[asyncio.Task[None]]:
        return [working for used, working in self._working.values() if used is connector]

    async def _accept(self, message: Message, call: Call) -> LocalTask:
        if message.task_id:
            task = self._find(message.task_id)
            task.answer(message)
            return task
        connector = self.connector
        await connector.accept(message)
        task = LocalTask(message.context_id or str(uuid.uuid4()), self._limits, self.secrets)
        working = asyncio.create_task(self._work(connector, task, message, call), name=f"task at {self._name}")
        working.add_done_callback(lambda _: self._ended(task))
        self._tasks[task.id], self._working[task] = task, (connector, working)
        if isinstance(connector, ForwardingConnector):
            await self._until_taken(task, working)
        return task

    async def _until_taken(self, task: LocalTask, working: asyncio.Task[None]) -> None:
        try:
            async with contextlib.aclosing(task.events()) as events:
                await anext(events)
                await anext(events)  # Its first change.
        except asyncio.CancelledError:
            working.cancel()
            raise
        if task.not_taken:
            raise task.not_taken

    async def _work(self, connector: Connector, task: LocalTask, message: Message, call: Call) -> None:
        try:
            await connector.work(task, message, call)
        except LinkError as error:
            task.not_taken = None if task.has_started else error
            task.fail(str(error))
        except Exception:
            log.exception("A task of the agent %s failed.", self._name)
            task.fail("The task failed in the gateway. Its log says why.")
        else:
            task.end(TaskState.COMPLETED)

    def _ended(self, task: LocalTask) -> None:
        task.end(TaskState.CANCELED)  # No effect unless its connector was closed while it ran.
        del self._working[task]
        asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._tasks.pop, task.id)

    def _find(self, task_id: str) -> LocalTask:
        if task_id not in self._tasks:
            raise TaskNotFound("The task is gone: the process that ran it has restarted. It is not run again.")
        return self._tasks[task_id]
