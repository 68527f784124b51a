"""Sends a stream as Server-Sent Events.

This is not sse-starlette's response because the status line waits for the first event, so that an early error is an
ordinary reply, and because an open stream should cost one timer, and no task that every event has to wake.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Final

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Send

from a2a_wire.server.disconnects import while_connected
from a2a_wire.server.replies import STALL_SECONDS, slices

_KEEP_ALIVE: Final = b": keep-alive\n\n"
_HEADERS: Final = {"content-type": "text/event-stream", "cache-control": "no-store", "x-accel-buffering": "no"}


def frame(data: bytes, seq: int | None = None) -> bytes:
    """`data` is compact JSON, so it holds no line break."""
    return b"data: %b\n\n" % data if seq is None else b"id: %d\ndata: %b\n\n" % (seq, data)


def raw_headers(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]


class EventStream:
    """Asks for a frame only once the last is written, so a slow caller slows only its own stream."""

    def __init__(
        self, receive: Receive, send: Send, headers: Callable[[], Mapping[str, str]], keep_alive: float
    ) -> None:
        self._receive = receive
        self._send = send
        self._headers = headers
        self._keep_alive = keep_alive
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle
        self._keeping_alive: asyncio.Task[None] | None = None
        self._written_at = 0.0
        """When the last write began."""
        self._is_writing = False
        self.opened = False
        self.in_frame = False
        """Only the start of a frame has been written, so nothing else may be."""

    async def run(self, frames: AsyncGenerator[bytes, None], *, open_within: float) -> None:
        """Ends when the frames do, or the caller leaves or stalls, having closed `frames`. Raises what they raise.

        A frame may come in several pieces, and several frames in one.
        """
        limit = asyncio.timeout(None)
        self._timer = self._loop.call_later(open_within, self._check, limit)
        try:
            async with limit, aclosing(frames):
                await while_connected(self._receive, self._write_all(frames))
        except ClientDisconnect:
            pass
        except TimeoutError:
            if not limit.expired():
                raise
        finally:
            self._timer.cancel()
            if self._keeping_alive:
                self._keeping_alive.cancel()

    async def close(self, last: bytes) -> None:
        """Ends the stream after `run` has raised, unless the caller has stalled."""
        with suppress(TimeoutError):
            async with asyncio.timeout(STALL_SECONDS):
                await self._write(last, more=False)

    async def _write_all(self, frames: AsyncGenerator[bytes, None]) -> None:
        async for data in frames:
            self.in_frame = True
            if self._keeping_alive:
                await self._keeping_alive
            for piece in slices(data):
                await self._write(piece, more=True)
            self.in_frame = not data.endswith(b"\n\n")
            data = piece = b""  # The next may be long in coming.
        if self._keeping_alive:
            await self._keeping_alive
        await self._write(b"", more=False)

    def _check(self, limit: asyncio.Timeout) -> None:
        """Ends a stream whose write has stalled, and writes to one that has been quiet."""
        left = self._written_at + (STALL_SECONDS if self._is_writing else self._keep_alive) - self._loop.time()
        if left <= 0 and self._is_writing:
            limit.reschedule(0)
            return
        if left <= 0 and not self._keeping_alive:
            self._keeping_alive = self._loop.create_task(self._write_keep_alive())
        self._timer = self._loop.call_later(
            min(left, self._keep_alive) if left > 0 else self._keep_alive, self._check, limit
        )

    async def _write_keep_alive(self) -> None:
        if not self.in_frame:
            with suppress(OSError):  # The stream's next write meets the same.
                await self._write(_KEEP_ALIVE, more=True)
        self._keeping_alive = None

    async def _write(self, data: bytes, *, more: bool) -> None:
        self._is_writing, self._written_at = True, self._loop.time()
        if not self.opened:
            self.opened = True
            headers = raw_headers({**_HEADERS, **self._headers()})
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": data, "more_body": more})
        self._is_writing = False
