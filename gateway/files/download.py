"""The response that carries a file, whether from the store or from an agent."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from pathlib import Path
from typing import Self

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from foundation.api import Problem

log = logging.getLogger(__name__)

STALL_SECONDS = 120
"""How long a download may go without moving a byte."""

_SLICE_BYTES = 256 * 1024  # A client that stops reading leaves no more than this in its connection's buffer.
NEVER_RUN = {
    "Content-Disposition": "attachment",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-store",
}


class Download(StreamingResponse):
    """Is sent or read once. Either way it then closes `blocks`, which raises `Problem`, and calls `release`."""

    def __init__(
        self, blocks: AsyncGenerator[bytes], status: int, headers: Mapping[str, str], release: Callable[[], object]
    ) -> None:
        super().__init__(blocks, status, {**NEVER_RUN, **headers})
        self._blocks = blocks
        self._release = release
        self._block = b""
        self._head_only = False

    async def start(self) -> Self:
        """Reads the first block, so that a file that cannot be read is refused while there is a status to say so."""
        try:
            self._block = await anext(self._blocks, b"")
        except BaseException:
            await self._close()
            raise
        return self

    async def read(self, most: int) -> bytes | None:
        """The whole file, or `None` if it has more than `most` bytes."""
        try:
            if int(self.headers.get("Content-Length", 0)) > most:
                return None
            content = bytearray(self._block)
            while len(content) <= most and (block := await anext(self._blocks, b"")):
                content += block
            return bytes(content) if len(content) <= most else None
        finally:
            await self._close()

    async def save(self, path: Path) -> None:
        try:
            with path.open("wb") as file:
                while self._block:
                    await asyncio.to_thread(file.write, self._block)
                    self._block = await anext(self._blocks, b"")
        finally:
            await self._close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Returning with the body unfinished breaks the connection, which is the only way left to report a failure."""
        self._head_only = scope["method"] == "HEAD"
        try:
            await super().__call__(scope, receive, send)
        except Problem as problem:
            log.warning("A download was broken off. %s", problem.detail)
        except TimeoutError:
            log.warning("A download was broken off. Its client read nothing for %d seconds.", STALL_SECONDS)
        finally:
            await self._close()

    async def stream_response(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        while self._block and not self._head_only:
            for start in range(0, len(self._block), _SLICE_BYTES):
                body = self._block[start : start + _SLICE_BYTES]
                async with asyncio.timeout(STALL_SECONDS):
                    await send({"type": "http.response.body", "body": body, "more_body": True})
            self._block = await anext(self._blocks, b"")
        await send({"type": "http.response.body", "body": b""})

    async def _close(self) -> None:
        self._release()
        await self._blocks.aclose()
