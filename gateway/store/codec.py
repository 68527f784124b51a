"""The one way between an event or a command, as JSON, and the bytes in its row.

A large file that a part holds inline is moved to the file store, and the row names it between two NUL bytes. JSON has
no such byte, so nobody can forge a name, and a row without one is plain JSON, as older stores have it.

What this gives goes into a `ContentBytes` column, whose type encrypts it along with all other content.
"""

import asyncio
import base64
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from gateway.blobs.records import BlobMissing
from gateway.blobs.store import Blobs

SMALLEST_BLOB: Final = 256 * 1024
"""In characters of base64. Below it, a file costs more to keep apart than it saves."""

_RAW = re.compile(rb'"raw":"([^"]{%d,})"' % SMALLEST_BLOB)
_MARK = b"\0"


class Encoded(NamedTuple):
    stored: bytes
    size: int
    """Of the JSON, which is what counts against the limits."""
    blob_ids: Sequence[str] = ()
    """The transaction that stores the row must tie these to its task."""


class Codec:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    async def encode(self, caller_id: str, data: bytes) -> Encoded:
        """The files are durable when it returns, so the row that names them can be committed."""
        if len(data) < SMALLEST_BLOB:
            return Encoded(data, len(data))
        pieces, blob_ids, done = [], [], 0
        for match in _RAW.finditer(data):
            start, end = match.span(1)
            if (content := await asyncio.to_thread(_file_in, memoryview(data)[start:end])) is not None:
                blob = await self._blobs.write(caller_id, content)
                pieces += [data[done:start], b"%b %d" % (blob.id.encode(), end - start)]
                blob_ids.append(blob.id)
                done = end
        return Encoded(_MARK.join([*pieces, data[done:]]), len(data), blob_ids)

    async def decode(self, stored: bytes) -> bytes:
        """If a file is missing, the result is no JSON, and so is read as any other damaged row."""
        if _MARK not in stored:
            return stored
        pieces = stored.split(_MARK)
        for index in range(1, len(pieces), 2):
            try:
                content = await self._blobs.read(pieces[index].partition(b" ")[0].decode("latin-1"))
            except BlobMissing:
                return stored
            pieces[index] = await asyncio.to_thread(base64.b64encode, content)
        return b"".join(pieces)


def decoded_size(stored: bytes) -> int:
    if _MARK not in stored:
        return len(stored)
    sizes = [name.rpartition(b" ")[2] for name in stored.split(_MARK)[1::2]]
    return len(stored) + sum(int(size) for size in sizes if size.isdigit() and len(size) < 11)


def without_files(stored: bytes) -> bytes:
    """The JSON, with each large file empty."""
    return b"".join(stored.split(_MARK)[::2])


def _file_in(text: memoryview) -> bytes | None:
    """`None` unless the bytes give back exactly this text. A user's data may have a key `raw` too."""
    try:
        content = base64.b64decode(text)
    except ValueError:
        return None
    return content if base64.b64encode(content) == text else None
