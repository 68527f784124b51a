"""Keeps one connection open for all calls, and makes it again when it ends."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, Protocol, TypeVar

from a2a_wire.errors import LinkError, NotDelivered
from foundation.backoff import backoff

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_CLOSE_SECONDS = 3


class Connection(Protocol):
    ended: asyncio.Event


C = TypeVar("C", bound=Connection)


class ChildSupervisor(Generic[C]):
    """Connects on first use. A child process that stops is restarted with back-off; anything else, on next use."""

    def __init__(
        self,
        name: str,
        kind: str,
        connect: Callable[[], AbstractAsyncContextManager[C]],
        explain: Callable[[BaseException], LinkError],
        *,
        is_child: bool,
        start_seconds: float,
    ) -> None:
        """`kind` is for messages, such as "MCP server". `explain` is given what `connect` raises."""
        self._name = name
        self._kind = kind
        self._connect = connect
        self._explain = explain
        self._is_child = is_child
        self._start_seconds = start_seconds
        self._owner: asyncio.Task[None] | None = None
        self._attempt: asyncio.Future[C | LinkError] | None = None
        self._stopped_on_purpose = False

    async def connected(self) -> C:
        """Raises `LinkError`."""
        while True:
            if self._attempt is None or self._owner is None or self._owner.done():
                self._attempt = asyncio.get_running_loop().create_future()
                self._owner = asyncio.create_task(
                    self._supervise(), name=f"{self._kind} {self._name}", context=contextvars.Context()
                )
            outcome = await asyncio.shield(self._attempt)
            if isinstance(outcome, LinkError):
                raise type(outcome)(str(outcome))
            if not outcome.ended.is_set():
                return outcome
            await asyncio.sleep(0)  # The owner is about to see that it has ended.

    def restart(self, connection: C) -> None:
        """With no pause and no warning."""
        if not connection.ended.is_set():
            self._stopped_on_purpose = True
            connection.ended.set()

    async def aclose(self) -> None:
        if owner := self._owner:
            owner.cancel()
            await asyncio.wait([owner])

    async def _supervise(self) -> None:
        """Owns the connection, which an SDK may need opened and closed by one task."""
        loop = asyncio.get_running_loop()
        stops, has_run = 0, False
        try:
            while True:
                started, self._stopped_on_purpose = loop.time(), False
                if await self._connect_and_hold():
                    has_run = True
                elif not (self._is_child and has_run):
                    return
                if self._is_child and not self._stopped_on_purpose:
                    stops = 1 if loop.time() - started > _LONGEST_PAUSE else stops + 1
                    await self._pause(stops)
                self._new_attempt()
        finally:
            self._finish_attempt(NotDelivered(f"The connection to the {self._kind} has been closed."))

    async def _pause(self, stops: int) -> None:
        pause = round(backoff(stops, _FIRST_PAUSE, _LONGEST_PAUSE, key=self._name), 2)
        log.warning("The %s has stopped. It restarts in %g s.", f"{self._kind} {self._name}", pause)
        if pause > 2.5:  # Too long to keep a call waiting.
            self._finish_attempt(NotDelivered(f"The {self._kind} keeps stopping. It restarts within {pause:g} s."))
        await asyncio.sleep(pause)

    async def _connect_and_hold(self) -> bool:
        """Connects, and waits until the connection ends. Returns whether it was ever open."""
        opened = False
        try:
            async with asyncio.timeout(self._start_seconds) as starting, self._connect() as connection:
                starting.reschedule(None)
                opened = True
                self._finish_attempt(connection)
                try:
                    await connection.ended.wait()
                finally:
                    self._new_attempt()
                    starting.reschedule(asyncio.get_running_loop().time() + _CLOSE_SECONDS)
        except Exception as error:
            if not opened:
                self._finish_attempt(self._explain(error))
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        return opened

    def _new_attempt(self) -> None:
        if self._attempt is None or self._attempt.done():
            self._attempt = asyncio.get_running_loop().create_future()

    def _finish_attempt(self, outcome: C | LinkError) -> None:
        if self._attempt and not self._attempt.done():
            self._attempt.set_result(outcome)
