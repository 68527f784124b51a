"""Puts a SQLite store's files into a copy of it, so that a backup is one file and a restore is one copy."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from gateway.blobs.backend import Backend
from gateway.blobs.encryption import encrypted_size


@contextlib.contextmanager
def deletions_paused(store: Path) -> Iterator[None]:
    """Hold this from before the database is copied until its files are, or the server may delete one in between."""
    with _lock(store):
        yield


def is_being_copied(store: Path) -> bool:
    try:
        with _lock(store).acquire(timeout=0):
            return False
    except Timeout:
        return True


async def embed_files(copy: Path, backend: Backend) -> tuple[int, list[str]]:
    """Gives how many files it added to the copy, and the ids of those that the backend has lost."""
    added = 0
    lost: list[str] = []
    with contextlib.closing(sqlite3.connect(copy)) as connection, connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'blobs'").fetchone():
            return added, lost  # An earlier release wrote the store.
        connection.row_factory = sqlite3.Row
        outside = "SELECT * FROM blobs WHERE sha256 IS NOT NULL AND NOT in_database"
        for blob in map(dict, connection.execute(outside).fetchall()):
            blob_id, key = blob["id"], blob.get("stored_as") or blob["id"]  # An earlier format has fewer columns.
            size = encrypted_size(blob["size"]) if blob.get("encrypted") else blob["size"]
            if await _embed(connection, backend, key, size):
                connection.execute("UPDATE blobs SET in_database = 1 WHERE id = ?", [blob_id])
                added += 1
            else:
                connection.execute("DELETE FROM blob_chunks WHERE blob_id = ?", [key])
                lost.append(blob_id)
    return added, lost


async def _embed(connection: sqlite3.Connection, backend: Backend, blob_id: str, size: int) -> bool:
    start = 0
    if size:
        async for block in backend.read(blob_id, 0, size):
            row = [blob_id, start, block]
            connection.execute("INSERT INTO blob_chunks (blob_id, start, content) VALUES (?, ?, ?)", row)
            start += len(block)
    return start == size


def _lock(store: Path) -> FileLock:
    return FileLock(f"{store}.backup-lock", mode=0o666)  # The backup and the server may run as different users.
