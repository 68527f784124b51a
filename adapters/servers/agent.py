"""An MCP server behind the `Agent` protocol. Its tasks live in memory: the gateway keeps the record."""

import asyncio
import contextlib
import uuid
from typing import NoReturn

from a2a_wire.agent import Call, Stream
from a2a_wire.errors import (
    ExtendedCardNotConfigured,
    PushNotSupported,
    TaskNotCancelable,
    TaskNotFound,
    UnsupportedOperation,
)
from a2a_wire.lifecycle import TERMINAL
from a2a_wire.types import CancelRequest, GetTaskRequest, Message, SendRequest, SubscribeRequest, Task
from adapters.servers.link import Link
from adapters.servers.runs import Run
from gateway.limits import Limits

_KEPT_SECONDS = 60
"""How long an ended task can still be read: enough for a gateway that polls, or that has to attach again."""


class McpAgent:
    def __init__(self, link: Link, limits: Limits) -> None:
        self.link = link
        """For new tasks. A running one keeps the link that it started on."""
        self._limits = limits
        self._runs: dict[str, Run] = {}
        self._working: dict[Run, asyncio.Task[None]] = {}

    async def send(self, request: SendRequest, call: Call) -> Task:
        run = await self._accept(request.message, call)
        if not request.configuration.return_immediately:
            async for _ in run.events():
                pass
        return run.task

    async def stream(self, request: SendRequest, call: Call) -> Stream:
        async with contextlib.aclosing((await self._accept(request.message, call)).events()) as events:
            async for event in events:
                yield event

    async def subscribe(self, request: SubscribeRequest, call: Call) -> Stream:
        async with contextlib.aclosing(self._find(request.id).events()) as events:
            async for event in events:
                yield event

    async def get_task(self, request: GetTaskRequest, call: Call) -> Task:
        return self._find(request.id).task

    async def cancel_task(self, request: CancelRequest, call: Call) -> Task:
        run = self._find(request.id)
        if run.task.status.state in TERMINAL:
            raise TaskNotCancelable("The call has ended.")
        run.cancel()
        self._working[run].cancel()  # The SDK tells the server.
        return run.task

    async def list_tasks(self, request: object, call: Call) -> NoReturn:
        raise UnsupportedOperation("An MCP server does not list tasks.")

    async def extended_card(self, call: Call) -> NoReturn:
        raise ExtendedCardNotConfigured("An MCP server has no extended card.")

    async def _no_push(self, request: object, call: Call) -> NoReturn:
        raise PushNotSupported("An MCP server sends no push notifications.")

    create_push_config = get_push_config = list_push_configs = delete_push_config = _no_push

    def calls_on(self, link: Link) -> list[asyncio.Task[None]]:
        return [working for run, working in self._working.items() if run.link is link]

    async def _accept(self, message: Message, call: Call) -> Run:
        if message.task_id:
            run = self._find(message.task_id)
            run.answer(message)
            return run
        link = self.link
        await link.tools()  # A server that is away is a message not delivered, which the gateway may try again.
        run = Run(link, self._limits, message.context_id or str(uuid.uuid4()))
        self._runs[run.task.id] = run
        self._working[run] = asyncio.create_task(run.work(message, call.trace), name=f"mcp call {link.name}")
        self._working[run].add_done_callback(lambda _: self._ended(run))
        return run

    def _ended(self, run: Run) -> None:
        run.cancel()  # It has an ending already, unless its link was closed under it.
        del self._working[run]
        asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._runs.pop, run.task.id)

    def _find(self, task_id: str) -> Run:
        if task_id not in self._runs:
            raise TaskNotFound("The call is gone: the process that made it has restarted. It is not run again.")
        return self._runs[task_id]
