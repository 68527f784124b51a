"""Server-Sent Events, read as a browser reads them (HTML 9.2.6): an event that no blank line ends is not delivered."""

import codecs


class EventReader:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_cr = False
        self._first = True

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        events = []
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            self._line += piece.rstrip(b"\r\n")
            if not piece.endswith((b"\r", b"\n")):
                continue
            line = bytes(self._line).removeprefix(codecs.BOM_UTF8 if self._first else b"")
            self._line.clear()
            self._first = False
            name, _, value = line.partition(b":")
            if name == b"data":
                self._data.append(value.removeprefix(b" "))
            elif not line:
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data.clear()
        return events
