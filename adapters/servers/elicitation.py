"""Routes a server's elicitation to the tool call that caused it. A wrong guess would show it to another caller."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias

from mcp import types

AskCaller: TypeAlias = Callable[[types.ElicitRequestParams], Awaitable[types.ElicitResult]]

_TURN_SECONDS = 1
_RELATED_TASK = "io.modelcontextprotocol/related-task"


@dataclass(eq=False)
class _OpenCall:
    tool: str
    ask: AskCaller
    as_task: bool = False
    task_id: str | None = None
    """The server's, once it has made a task for the call. That task's questions name it."""
    open: bool = True
    abandoned: bool = False
    """Cancelled on our side, so the server may still be running it."""
    waiting: bool = False
    """Whether it is waiting for its caller's answer to an earlier question."""
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once it has asked or ended."""


class ElicitationRouter:
    """Routes the elicitations of one connection.

    In 2026, and over HTTP, a question arrives in its call's context. Over stdio in 2025 nothing ties it to a call. But
    the call that asked cannot go on until it is answered, so the question is held until only one call could have.
    Once a tool is known to ask, its calls start one after another, so that their questions do not cross.
    """

    def __init__(self) -> None:
        self._current: ContextVar[_OpenCall | None] = ContextVar("call", default=None)
        self._calls: set[_OpenCall] = set()
        self._unrouted = 0
        self._asking_tools: set[str] = set()
        self._turn = asyncio.Lock()
        self._changed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def call(self, tool: str, ask: AskCaller, *, as_task: bool = False) -> AsyncIterator[Callable[[str], None]]:
        """Gives a function to be told the id of the call's task."""

        def created(task_id: str) -> None:
            call.task_id = task_id
            self._notify()

        if tool in self._asking_tools:
            await self._wait_for_turn()
        call = _OpenCall(tool, ask, as_task)
        token = self._current.set(call)
        self._calls.add(call)
        try:
            yield created
        except asyncio.CancelledError:
            call.abandoned = True
            raise
        finally:
            call.open = False
            call.settled.set()
            self._calls.remove(call)
            self._current.reset(token)
            self._notify()

    async def route(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        if isinstance(related := (params.meta or {}).get(_RELATED_TASK), dict):
            call = await self._owner_of(related.get("taskId"))
        else:
            call = self._current.get() or await self._sole_asker()
        if call is None or not call.open:
            why = "Several calls were running, and this MCP version does not say whose question this is. Try again."
            return types.ErrorData(code=types.INVALID_REQUEST, message=why)
        call.waiting = True
        call.settled.set()
        try:
            return await call.ask(params)
        finally:
            call.waiting = False

    async def _wait_for_turn(self) -> None:
        async with self._turn:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TURN_SECONDS):
                    for call in [call for call in self._calls if call.tool in self._asking_tools]:
                        await call.settled.wait()

    async def _owner_of(self, task_id: object) -> _OpenCall | None:
        """A task's question may overtake the news that it has been made."""
        candidates = [call for call in self._calls if call.as_task]
        while not (owner := next((call for call in candidates if task_id and call.task_id == task_id), None)):
            if not any(call.open and call.task_id is None for call in candidates):
                break
            await self._changed.wait()
        return owner

    async def _sole_asker(self) -> _OpenCall | None:
        plain = [call for call in self._calls if call.task_id is None]
        candidates = [call for call in plain if not call.waiting] or plain
        self._unrouted += 1
        self._notify()
        try:
            while not any(call.abandoned for call in candidates):
                left = [call for call in candidates if call.open and call.task_id is None]
                if self._unrouted >= len(left):  # Each of them is asking, so none will end first.
                    self._asking_tools.update(call.tool for call in left)
                    return left[0] if len(left) == 1 else None
                await self._changed.wait()
            return None
        finally:
            self._unrouted -= 1

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
