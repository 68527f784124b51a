"""The bytes of one call as a client sent and received them, within fixed bounds. It removes no credential. No I/O."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

from a2a_wire.framing import BodyFramer, Frame, LineFramer

REQUEST_BYTES: Final = 256 * 1024
FRAME_BYTES: Final = 32 * 1024
END_BYTES: Final = 64 * 1024
END_FRAMES: Final = 250
"""A long stream keeps this many frames, or `END_BYTES`, from its start, and as much from its end."""

HeaderPairs: TypeAlias = list[tuple[str, str]]


@dataclass(slots=True)
class RawFrame:
    """A request's body, a reply's, or one event of a stream with all that came since the event before."""

    seconds: float = 0
    data: bytes = b""
    size: int = 0
    """More than the length of `data` if that has been cut."""
    repairs: tuple[str, ...] = ()
    is_parsed: bool = True
    decode: Callable[[bytes], Any] | None = None
    """For protobuf: gives the message as JSON."""


@dataclass(slots=True)
class Capture:
    """If the client had to repeat the request, as after a redirect or with a new token, this holds the last try."""

    clock: Callable[[], float]
    """Gives the seconds since the call began."""
    method: str = ""
    url: str = ""
    request_headers: HeaderPairs = field(default_factory=list)
    request: RawFrame = field(default_factory=RawFrame)
    status: int | None = None
    reply_headers: HeaderPairs = field(default_factory=list)
    replied_after: float | None = None
    repairs: tuple[str, ...] = ()
    """Those that belong to no one frame."""
    omitted: int = 0
    is_complete: bool = False
    """The agent has ended its reply."""
    changes: int = 0
    _first: list[RawFrame] = field(default_factory=list)
    _last: deque[RawFrame] = field(default_factory=deque)
    _first_bytes: int = 0
    _last_bytes: int = 0
    _open: bytearray = field(default_factory=bytearray)
    _open_size: int = 0
    _unread: deque[bytes] = field(default_factory=deque)
    _read_at: float = 0

    @property
    def omitted_after(self) -> int:
        """How many frames come before those that were left out."""
        return len(self._first)

    def frames(self) -> list[RawFrame]:
        """Bytes that arrived and were not parsed are the last of them."""
        rest = bytes(self._open) + b"".join(self._unread)
        size = len(rest) - len(self._open) + self._open_size
        unparsed = [RawFrame(self._read_at, rest[:FRAME_BYTES], size, is_parsed=False)] if rest.strip() else []
        return [*self._first, *self._last, *unparsed]

    def sent(
        self,
        method: str,
        url: str,
        headers: Iterable[tuple[str, str]],
        body: bytes,
        decode: Callable[[bytes], Any] | None = None,
    ) -> None:
        self.method, self.url, self.request_headers = method, url, list(headers)
        self.request = RawFrame(0, body[:REQUEST_BYTES], len(body), decode=decode)
        self.changes += 1

    def replied(self, status: int | None, headers: Iterable[tuple[str, str]]) -> None:
        self.status, self.reply_headers, self.replied_after = status, list(headers), self.clock()
        self.changes += 1

    def read(self, data: bytes) -> None:
        """Adds bytes to the frame that is arriving."""
        self._open += data[: FRAME_BYTES - len(self._open)]
        self._open_size += len(data)
        self._read_at = self.clock()
        self.changes += 1

    def end_frame(self, decode: Callable[[bytes], Any] | None = None) -> None:
        frame = RawFrame(self._read_at, bytes(self._open), self._open_size, decode=decode)
        self._open.clear()
        self._open_size = 0
        if self._first_bytes < END_BYTES and len(self._first) < END_FRAMES:
            self._first.append(frame)
            self._first_bytes += len(frame.data)
            return
        self._last.append(frame)
        self._last_bytes += len(frame.data)
        while self._last_bytes > END_BYTES or len(self._last) > END_FRAMES:
            self._last_bytes -= len(self._last.popleft().data)
            self.omitted += 1

    def feed(self, framer: BodyFramer | LineFramer, chunk: bytes) -> Iterator[Frame]:
        """Feeds the framer a line at a time, so that each frame's own bytes are known. An empty chunk is the end."""
        self._unread += chunk.splitlines(keepends=True) if chunk and isinstance(framer, LineFramer) else [chunk]
        self.is_complete = not chunk
        while self._unread:
            if piece := self._unread.popleft():
                self.read(piece)
            for frame in framer.feed(piece) if piece else framer.end():
                self.end_frame()
                yield frame

    def repaired(self, kind: str, *, in_frame: bool = True) -> None:
        frames = self._last or self._first
        repaired = frames[-1] if in_frame and frames else self
        if kind not in repaired.repairs:
            repaired.repairs += (kind,)
            self.changes += 1
