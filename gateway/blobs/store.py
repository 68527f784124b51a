"""Writes, reads and sweeps blobs.

    blob = await blobs.write(caller_id, content)           # durable, and kept for a day
    rows.tie(connection, task_id, [blob.id])               # in the transaction that stores `blob.id`
    content = await blobs.read(blob.id)

Write first, outside any transaction, and tie in the transaction that stores the blob's id. A crash in between leaves
an unused blob for the sweep, never an id without its bytes. A tied blob lasts until the last of its tasks is deleted,
and the deletion of a task unties it. `caller_id` must be the task's caller, since erasing a caller deletes its blobs.

A caller's equal content is stored once. Callers share nothing, so that none can learn what another has stored.
Every method may raise `StoreUnavailable`; `foundation.database.persist` retries that.
"""

import asyncio
import contextlib
import hashlib
import logging
import random
import re
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from functools import partial
from pathlib import Path

from foundation.content.columns import cipher_of
from foundation.database import Database, StoreUnavailable
from foundation.schema import now_us
from gateway.blobs import encryption, rows
from gateway.blobs.backend import BLOCK_BYTES, Backend
from gateway.blobs.backup import is_being_copied
from gateway.blobs.database import DatabaseBackend
from gateway.blobs.records import Blob, BlobAltered, BlobMissing, BlobTooLarge
from gateway.blobs.tables import blobs
from gateway.limits import HOUR, Limits

log = logging.getLogger(__name__)

_UNFINISHED_SECONDS = HOUR
"""How long a blob outlasts the last sign of life from its writer."""
_RENEW_SECONDS = 60
_ORPHAN_SECONDS = 7 * 24 * HOUR
_ROOM_STEP = 16 * BLOCK_BYTES
_IDS_PER_QUERY = 500


class Blobs:
    def __init__(self, database: Database, backend: Backend | None, limits: Limits, mark: bytes) -> None:
        """With no `backend`, blobs go into the database. `mark` begins each id, and names this gateway."""
        self._database = database
        self._in_database = DatabaseBackend(database)
        self._backend = backend
        self._limits = limits
        self._cipher = cipher_of(database.engine.dialect)
        self._mark = mark[:4].hex()

    @property
    def upload_buffer_bytes(self) -> int:
        return (self._backend or self._in_database).buffer_bytes

    async def write(self, caller_id: str, content: bytes) -> Blob:
        """Counts towards the caller's stored bytes, but is never refused: `task_bytes` bounds what a task holds."""
        sha256 = (await asyncio.to_thread(hashlib.sha256, content)).hexdigest()
        blob = self._new(caller_id, len(content))._replace(sha256=sha256)
        copy = await self._database.write(partial(rows.renew_copy, blob=blob, sweep_at=self._unused_until()))
        return copy or await self._store(blob, _pieces(content), None)

    async def upload(
        self,
        caller_id: str,
        stream: AsyncIterable[bytes],
        *,
        size: int = 0,
        name: str = "",
        media_type: str = "",
        sha256: str = "",
    ) -> Blob:
        """Raises `BlobTooLarge` past either limit, and does so before reading if the expected `size` is given.

        Raises `BlobAltered` if `sha256` is given and is not the content's.
        """
        self._check_size(size)
        blob = self._new(caller_id, size)._replace(name=name, media_type=media_type, sha256=sha256)
        return await self._store(blob, stream, self._limits.stored_bytes)

    async def find(self, blob_id: str) -> Blob | None:
        return await self._database.read(partial(rows.find, blob_id=blob_id))

    async def read(self, blob_id: str, start: int = 0, stop: int | None = None) -> bytes:
        """The whole blob, or a slice of it. Raises `BlobMissing`."""
        blob = await self.find(blob_id)
        if blob is None:
            raise BlobMissing(blob_id)
        return b"".join([block async for block in self.stream(blob, start, stop)])

    async def stream(self, blob: Blob, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes]:
        """As `read`, a block at a time."""
        stop = blob.size if stop is None else min(stop, blob.size)
        while start < stop:
            if backend := self._backend_of(blob):
                async with contextlib.aclosing(self._read(backend, blob, start, stop)) as blocks:
                    async for block in blocks:
                        start += len(block)
                        yield block
            if start < stop:  # It may have been converted meanwhile.
                if (moved := await self.find(blob.id)) is None or moved.key == blob.key:
                    raise BlobMissing(blob.id)
                blob = moved

    async def convert(self) -> bool:
        """Rewrites each blob that is not in the form that the store wants. False if some must wait for another call."""
        after, lost = "", set()
        while page := await self._database.read(partial(rows.unconverted, after=after)):
            for blob_id in random.sample(page, len(page)):  # Other nodes are at the same work.
                blob = await self.find(blob_id)
                if blob and blob.encrypted != self._cipher.encrypts and not await self._rewrite(blob):
                    log.warning("The file %s is not in the file store, and so cannot be converted.", blob_id)
                    lost.add(blob_id)
            after = page[-1]
        after = ""
        await self.sweep()
        while page := await self._database.read(partial(rows.unconverted, after=after)):
            if not lost.issuperset(page):
                return False
            after = page[-1]
        return True

    async def sweep(self) -> None:
        """Deletes the blobs that have lost their last task, or were never given one."""
        now = now_us()
        if not await self._database.read(partial(rows.any_due, now=now)):
            return
        while (due := await self._database.write(partial(rows.condemn_due, now=now))) is not None:
            if not self._database.shared and is_being_copied(Path(self._database.engine.url.database or "")):
                return
            await self._delete(due)

    async def sweep_orphans(self) -> None:
        """Deletes this gateway's old files that have no row, such as those written after a restored backup was made."""
        if self._backend is None:
            return
        ours = re.compile(f"{self._mark}[0-9a-f]{{32}}").fullmatch
        async for page in self._backend.older_than(_ORPHAN_SECONDS):
            for first in range(0, len(page), _IDS_PER_QUERY):
                held = set(filter(ours, page[first : first + _IDS_PER_QUERY]))
                for blob_id in held - await self._database.read(partial(rows.known, blob_ids=held)):
                    log.info("Deleting the file %s, of which the database has no record.", blob_id)
                    await self._backend.delete(blob_id)

    async def erase_caller(self, caller_id: str) -> None:
        """Call it once the caller's tasks are deleted. An upload that is under way fails."""
        await self._database.write(partial(rows.condemn, which=blobs.c.caller_id == caller_id))
        await self.sweep()

    def _new(self, caller_id: str, size: int) -> Blob:
        return Blob(self._mark + secrets.token_hex(16), caller_id, "", size, "", "", self._backend is None)

    def _read(self, backend: Backend, blob: Blob, start: int, stop: int) -> AsyncGenerator[bytes]:
        if blob.encrypted:
            return encryption.decrypted(self._secret_of(blob), backend, blob, start, stop)
        return backend.read(blob.key, start, stop)

    def _secret_of(self, blob: Blob) -> bytes:
        return self._cipher.key_for(f"blob {blob.key}")

    async def _rewrite(self, blob: Blob) -> bool:
        """Copies the bytes under a new id, so that a crash at any point leaves the blob whole. False if it is lost."""
        try:
            copy = await self._write(self._new(blob.caller_id, blob.size), self.stream(blob), None)
        except BlobMissing:
            return await self.find(blob.id) is None
        await self._database.write(partial(rows.swap, blob=blob, copy=copy))
        await self.sweep()
        return True

    async def _write(self, blob: Blob, stream: AsyncIterable[bytes], limit: int | None) -> Blob:
        """Gives the blob as it was written. It cannot be found until it is finished."""
        digest, size = hashlib.sha256(), 0

        async def counted() -> AsyncIterator[bytes]:
            nonlocal size
            room, renewed = blob.size, time.monotonic()
            async for block in _blocks(stream):
                size += len(block)
                if size > room or time.monotonic() > renewed + _RENEW_SECONDS:
                    room, renewed = await self._make_room(blob, size, room, limit), time.monotonic()
                await asyncio.to_thread(digest.update, block)
                yield block
            if blob.sha256 not in ("", digest.hexdigest()):
                raise BlobAltered

        begin = partial(rows.begin, blob=blob, sweep_at=_after(_UNFINISHED_SECONDS), limit=limit)
        blob = await self._database.write(begin)
        blocks = _blocks(encryption.encrypted(self._secret_of(blob), counted())) if blob.encrypted else counted()
        try:
            await (self._backend or self._in_database).write(blob.id, blocks)
        except Exception:
            await self._discard(blob)
            raise
        return blob._replace(size=size, sha256=digest.hexdigest())

    async def _store(self, blob: Blob, stream: AsyncIterable[bytes], limit: int | None) -> Blob:
        blob = await self._write(blob, stream, limit)
        try:
            kept = await self._database.write(partial(rows.finish, blob=blob, sweep_at=self._unused_until()))
        except BlobMissing:  # After an outage it may be finished and in use, so only this error discards it.
            await self._discard(blob)
            raise
        if kept.id != blob.id:
            await self._discard(blob)
        return kept

    async def _make_room(self, blob: Blob, size: int, room: int, limit: int | None) -> int:
        """Sets aside room for `size` bytes, and for more if the limit allows, so that few blocks need a write."""
        if limit is not None:
            self._check_size(size)
        resize = partial(rows.resize, sweep_at=_after(_UNFINISHED_SECONDS), limit=limit)
        ample = room if size <= room else max(size, min(size + _ROOM_STEP, self._limits.file_bytes))
        try:
            await self._database.write(partial(resize, blob=blob._replace(size=ample)))
        except BlobTooLarge:
            await self._database.write(partial(resize, blob=blob._replace(size=size)))
            return size
        return ample

    def _check_size(self, size: int) -> None:
        if size > self._limits.file_bytes:
            raise BlobTooLarge(f"A file may have {self._limits.file_bytes:,} bytes (limits.file_bytes).")

    async def _discard(self, blob: Blob) -> None:
        with contextlib.suppress(StoreUnavailable):  # The sweep will find it.
            await self._database.write(partial(rows.condemn, which=blobs.c.id == blob.id))
            await self._delete([blob])

    async def _delete(self, condemned: list[Blob]) -> None:
        for blob in condemned:
            if blob.in_database:
                await self._in_database.delete(blob.key)
            if self._backend:  # After a restore, it may be in both places.
                await self._backend.delete(blob.key)
        await self._database.write(partial(rows.forget, blob_ids=[blob.id for blob in condemned]))

    def _backend_of(self, blob: Blob) -> Backend | None:
        """What went into the database is still read from there after `files` has been set."""
        return self._in_database if blob.in_database else self._backend

    def _unused_until(self) -> int:
        return _after(self._limits.upload_seconds)


def _after(seconds: float) -> int:
    return now_us() + int(seconds * 1_000_000)


async def _pieces(content: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(content), BLOCK_BYTES):
        yield content[start : start + BLOCK_BYTES]


async def _blocks(stream: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Joins small pieces and splits large ones."""
    buffer = bytearray()
    async for piece in stream:
        buffer += piece
        while len(buffer) >= BLOCK_BYTES:
            yield bytes(memoryview(buffer)[:BLOCK_BYTES])
            del buffer[:BLOCK_BYTES]
    if buffer:
        yield bytes(buffer)
