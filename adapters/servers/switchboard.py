"""Connects a server's question to the call that it belongs to. A wrong guess would show it to another caller."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias

from mcp import types

Ask: TypeAlias = Callable[[types.ElicitRequestParams], Awaitable[types.ElicitResult]]

_TURN_SECONDS = 1


@dataclass(eq=False)
class _Line:
    tool: str
    ask: Ask
    open: bool = True
    abandoned: bool = False
    """Given up by us, so the server may still be running it."""
    waiting: bool = False
    """For its caller's answer to an earlier question."""
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once it has asked or ended."""


class Switchboard:
    """For one connection.

    In 2026, and over HTTP, a question arrives in its call's context. Over stdio in 2025 nothing ties it to a call. But
    the call that asked cannot go on until it is answered, so the question is held until only one call could have.
    Once a tool is known to ask, its calls start one after another, so that their questions do not cross.
    """

    def __init__(self) -> None:
        self._current: ContextVar[_Line | None] = ContextVar("call", default=None)
        self._lines: set[_Line] = set()
        self._held = 0
        self._asking_tools: set[str] = set()
        self._turn = asyncio.Lock()
        self._moved = asyncio.Event()

    @contextlib.asynccontextmanager
    async def call(self, tool: str, ask: Ask) -> AsyncIterator[None]:
        if tool in self._asking_tools:
            await self._wait_for_turn()
        line = _Line(tool, ask)
        token = self._current.set(line)
        self._lines.add(line)
        try:
            yield
        except asyncio.CancelledError:
            line.abandoned = True
            raise
        finally:
            line.open = False
            line.settled.set()
            self._lines.remove(line)
            self._current.reset(token)
            self._move()

    async def put_through(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        line = self._current.get() or await self._sole_asker()
        if line is None or not line.open:
            why = "Several calls were running, and this MCP version does not say whose question this is. Try again."
            return types.ErrorData(code=types.INVALID_REQUEST, message=why)
        line.waiting = True
        line.settled.set()
        try:
            return await line.ask(params)
        finally:
            line.waiting = False

    async def _wait_for_turn(self) -> None:
        async with self._turn:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TURN_SECONDS):
                    for line in [line for line in self._lines if line.tool in self._asking_tools]:
                        await line.settled.wait()

    async def _sole_asker(self) -> _Line | None:
        suspects = [line for line in self._lines if not line.waiting] or list(self._lines)
        self._held += 1
        self._move()
        try:
            while not any(line.abandoned for line in suspects):
                left = [line for line in suspects if line.open]
                if self._held >= len(left):  # Each of them is asking, so none will end first.
                    self._asking_tools.update(line.tool for line in left)
                    return left[0] if len(left) == 1 else None
                await self._moved.wait()
            return None
        finally:
            self._held -= 1

    def _move(self) -> None:
        self._moved.set()
        self._moved = asyncio.Event()
