"""ACP's JSON lines over a child's pipes. The SDK's own transport would read a line of any length."""

import asyncio
import json
from typing import Any, Final

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from adapters.children.program import Child

TURN_USAGE: Final = "waybillUsage"
"""A key in a response's `_meta`. Agents give a turn's tokens beside its `stopReason`, where the SDK drops them."""


class ChildTransport:
    def __init__(self, child: Child, max_line: int, ended: asyncio.Event) -> None:
        self._stdin = child.stdin
        self._stdout = BufferedByteReceiveStream(child.stdout)
        self._max_line = max_line
        self._ended = ended
        self._sending = asyncio.Lock()
        self.fault = ""
        """Why the gateway hung up, if it did."""

    async def send(self, message: dict[str, Any]) -> None:
        try:
            async with self._sending:
                await self._stdin.send(json.dumps(message).encode() + b"\n")
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._ended.set()
            raise ConnectionError from None

    async def receive(self) -> dict[str, Any] | None:
        while True:
            try:
                line = await self._stdout.receive_until(b"\n", self._max_line)
            except anyio.DelimiterNotFound:
                self.fault = f"It sent a message of more than {self._max_line:,} bytes."
                break
            except (anyio.IncompleteRead, anyio.ClosedResourceError):
                break
            await asyncio.sleep(0)  # The message before is handled first, however many are waiting.
            if message := read_line(line):
                return message
        self._ended.set()
        return None

    async def close(self) -> None:
        """The pipes close with the child."""


def read_line(line: bytes) -> dict[str, Any] | None:
    """`None` for what is no message, such as a banner. Half a surrogate pair, which JavaScript can write, is "?"."""
    try:
        message = json.loads(line.decode("utf-8-sig", errors="replace"))
        if b"\\ud" in line.lower():
            message = json.loads(json.dumps(message, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    match message:
        case {"result": {"stopReason": _, "usage": usage} as result}:
            result["_meta"] = {TURN_USAGE: usage}
    return message if isinstance(message, dict) else None
