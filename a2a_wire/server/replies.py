"""Writes a large reply over HTTP as it is read, no faster than the client takes it."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import aclosing
from typing import Final, Self

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from a2a_wire.large import Chunks
from a2a_wire.server.disconnects import until_disconnected

STALL_SECONDS: Final = 30
"""A client that takes nothing for this long is dropped, since what waits for it counts against the memory budget."""
SLICE_BYTES: Final = 64 * 1024


def slices(data: bytes) -> Iterator[bytes]:
    """The server copies whatever it is given into the connection's buffer, so it is given little at a time."""
    return (data[start : start + SLICE_BYTES] for start in range(0, len(data), SLICE_BYTES))


async def _send_in_slices(send: Send, body: bytes) -> None:
    """Raises `TimeoutError` if the client stalls."""
    for data in slices(body):
        async with asyncio.timeout(STALL_SECONDS):
            await send({"type": "http.response.body", "body": data, "more_body": True})


def at_clients_pace(send: Send) -> Send:
    """Gives a `send` that returns only once the client has taken nearly all of a large body, or has stalled."""
    stalled = False

    async def paced(message: Message) -> None:
        nonlocal stalled
        if len(body := message.get("body", b"")) > SLICE_BYTES and not stalled:
            try:
                await _send_in_slices(send, body)
            except TimeoutError:
                stalled = True  # A response that is left unfinished has its connection closed.
            message = {**message, "body": b""}
        if not stalled:
            await send(message)

    return paced


class ChunkedResponse(Response):
    """It has no Content-Length. If it fails on the way, the connection is closed before the last chunk."""

    def __init__(self, first: bytes, rest: Chunks, headers: Mapping[str, str]) -> None:
        self.status_code = 200
        self._first = [first]
        self._rest = rest
        self.init_headers(headers)

    @classmethod
    async def begin(cls, chunks: Chunks, headers: Mapping[str, str]) -> Self:
        """Reads the first chunk, so that an early failure can still be answered as an error."""
        return cls(await anext(chunks), chunks, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._rest):
            jobs = writing, _ = asyncio.create_task(self._write(send)), asyncio.create_task(until_disconnected(receive))
            try:
                await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for job in jobs:
                    job.cancel()
                await asyncio.gather(*jobs, return_exceptions=True)
        if not writing.cancelled() and not isinstance(writing.exception(), TimeoutError):
            writing.result()

    async def _write(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        chunk: bytes | None = self._first.pop()
        while chunk is not None:
            await _send_in_slices(send, chunk)
            del chunk  # Its memory is returned to the budget by asking for the next.
            chunk = await anext(self._rest, None)
        await send({"type": "http.response.body", "body": b""})
