"""A blob is whole or absent, lasts as long as its tasks, and counts against its caller alone."""

import asyncio
import hashlib
import os
import random
from functools import partial

import pytest
from sqlalchemy import func, select

from foundation.api import Problem
from foundation.encryption import ContentEncryption
from foundation.schema import now_us
from gateway.blobs import rows
from gateway.blobs.backend import BLOCK_BYTES, FilesUnavailable
from gateway.blobs.folder import FolderBackend
from gateway.blobs.records import BlobMissing, BlobTooLarge
from gateway.blobs.s3 import S3Backend
from gateway.blobs.store import Blobs
from gateway.blobs.tables import blobs, chunks, ties, totals
from gateway.files.transfers import Transfers
from gateway.files.uploads import Uploads
from gateway.limits import Limits

CONTENT = random.Random(1).randbytes(2 * BLOCK_BYTES + 5)
AT_ONCE = 1e-6


@pytest.fixture(params=["default", "s3"])
def bucket(request, monkeypatch):
    """The S3 server and a URL in it, or None."""
    if request.param == "default":
        return None
    s3 = request.getfixturevalue("s3")
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    return s3, s3.new_url()


@pytest.fixture
def store(database, bucket, tmp_path):
    """Makes a store with some limits. By default it is a folder on SQLite, and the database on PostgreSQL."""
    backend = None if database.shared else FolderBackend(tmp_path / "files", "power")
    backend = S3Backend(bucket[1], Limits()) if bucket else backend
    return lambda **limits: Blobs(database, backend, Limits(**limits), b"mark")


@pytest.fixture
def is_empty(database, bucket, tmp_path):
    def count(connection):
        return sum(connection.scalar(select(func.count()).select_from(each)) for each in (blobs, chunks, ties, totals))

    async def check():
        return not await database.read(count) and not (
            bucket[0].keys(bucket[1]) if bucket else list(tmp_path.glob("files/*/*"))
        )

    return check


async def pieces(content, size=70_001):
    for start in range(0, len(content), size):
        yield content[start : start + size]


def tie(database, task_id, *blob_ids):
    return database.write(partial(rows.tie, task_id=task_id, blob_ids=blob_ids))


def untie(database, task_id):
    return database.write(partial(rows.untie, task_ids=[task_id], now=now_us()))


async def test_a_blob_is_read_whole_or_by_range(store):
    blob = await store().upload("alice", pieces(CONTENT))
    assert (blob.size, blob.sha256) == (len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
    for start, stop in [(0, None), (3, 4), (BLOCK_BYTES - 1, 2 * BLOCK_BYTES + 1), (BLOCK_BYTES, 10**12), (9, 9)]:
        assert await store().read(blob.id, start, stop) == CONTENT[start:stop]
    assert await store().read((await store().write("alice", b"")).id) == b""


async def test_equal_content_is_stored_once_for_each_caller(store, database):
    first = await store().write("alice", CONTENT)
    assert await store().write("alice", CONTENT) == await store().upload("alice", pieces(CONTENT)) == first
    assert (await store().write("bob", CONTENT)).id != first.id
    stored = await database.read(lambda connection: connection.execute(select(totals)).all())
    assert dict(stored) == {"alice": len(CONTENT), "bob": len(CONTENT)}


async def test_a_blob_lasts_as_long_as_the_last_of_its_tasks(store, database, is_empty):
    files = store(upload_seconds=AT_ONCE)
    blob = await files.write("alice", CONTENT)
    for task_id in ("one", "two", "two"):
        await tie(database, task_id, blob.id)
    await untie(database, "one")
    await files.sweep()
    assert await files.read(blob.id) == CONTENT
    await untie(database, "two")
    await files.sweep()
    assert await is_empty()


async def test_a_tie_that_meets_the_sweep_either_keeps_its_blob_or_fails(store, database):
    files = store(upload_seconds=AT_ONCE)
    early, late = await files.write("alice", b"early"), await files.write("alice", b"late")
    condemn = partial(rows.condemn_due, now=now_us())
    await asyncio.gather(tie(database, "task", early.id), database.write(condemn))
    with pytest.raises(BlobMissing):
        await tie(database, "task", late.id)
    await files.sweep()
    assert (await files.read(early.id), await files.find(late.id)) == (b"early", None)


async def test_an_unused_blob_is_kept_for_its_time(store):
    blob = await store().write("alice", b"soon needed")
    await store().sweep()
    assert await store().read(blob.id) == b"soon needed"


async def test_a_broken_upload_leaves_nothing(store, is_empty):
    async def broken():
        yield CONTENT
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        await store().upload("alice", broken())
    assert await is_empty()


async def test_erasing_a_caller_ends_the_upload_that_is_under_way(store, is_empty):
    async def erased_midway():
        yield CONTENT
        await store().erase_caller("alice")
        yield CONTENT

    with pytest.raises(BlobMissing):
        await store().upload("alice", erased_midway())
    assert await is_empty()


@pytest.mark.parametrize("setting", ["file_bytes", "stored_bytes"])
@pytest.mark.parametrize("size", [0, len(CONTENT)], ids=["chunked", "declared"])
async def test_an_upload_may_reach_a_limit_but_not_pass_it(store, is_empty, setting, size):
    with pytest.raises(BlobTooLarge, match=setting):
        await store(**{setting: len(CONTENT) - 1}).upload("alice", pieces(CONTENT), size=size)
    assert await is_empty()
    for caller_id in ("alice", "bob"):
        await store(**{setting: len(CONTENT)}).upload(caller_id, pieces(CONTENT), size=size)


async def test_only_this_gateways_old_files_without_a_row_are_orphans(database, tmp_path):
    files = Blobs(database, FolderBackend(tmp_path / "files", "process"), Limits(), b"mark")
    other = Blobs(database, FolderBackend(tmp_path / "files", "process"), Limits(), b"else")
    kept, old, new = [await files.write("alice", content) for content in (b"kept", b"old", b"new")]
    foreign = await other.write("alice", b"foreign")
    await database.write(partial(rows.forget, blob_ids=[old.id, new.id, foreign.id]))
    for path in tmp_path.glob("files/*/*"):
        if path.name != new.id:
            os.utime(path, (0, 0))
    await files.sweep_orphans()
    assert {path.name for path in tmp_path.glob("files/*/*")} == {kept.id, new.id, foreign.id}


async def test_a_folder_that_cannot_be_written_is_an_outage(database, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(FilesUnavailable):
        await Blobs(database, FolderBackend(tmp_path / "taken", "power"), Limits(), b"mark").write("alice", b"x")


@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
async def test_a_bucket_lists_its_blobs_by_age_and_reports_a_lost_one(database, bucket):
    backend = S3Backend(bucket[1], Limits())
    files = Blobs(database, backend, Limits(), b"mark")
    blob = await files.write("alice", CONTENT * 6)
    assert await files.read(blob.id) == CONTENT * 6
    assert [name async for page in backend.older_than(-60) for name in page] == [blob.id]
    assert [name async for page in backend.older_than(600) for name in page] == []
    await backend.delete(blob.id)
    with pytest.raises(BlobMissing):
        await files.read(blob.id)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_callers_surplus_transfers_wait_or_are_refused_while_another_callers_go_on(database, tmp_path):
    uploads = Uploads(Blobs(database, FolderBackend(tmp_path / "files", "process"), Limits(), b"mark"), Transfers())
    go_on = asyncio.Event()

    async def slow():
        await go_on.wait()
        yield b"late"

    transfers = [asyncio.create_task(uploads.receive("alice", slow(), {}, "")) for _ in range(60)]
    with pytest.raises(Problem, match="already waiting"):
        await transfers[-1]
    assert (await uploads.receive("bob", pieces(b"prompt"), {}, "")).size == 6
    go_on.set()
    ended = await asyncio.gather(*transfers, return_exceptions=True)
    assert [isinstance(each, Problem) for each in ended] == [False] * 53 + [True] * 7
    assert (await uploads.receive("alice", slow(), {}, "")).size == 4


async def test_an_inline_file_counts_against_its_callers_transfers_until_it_has_been_sent():
    transfers, content = Transfers(), bytes(30 * BLOCK_BYTES)
    unread = [await transfers.from_memory("alice", content, "image/png") for _ in range(2)]
    with pytest.raises(Problem, match="no room"):
        await transfers.from_memory("alice", content, "image/png")
    unread += [await transfers.from_memory(*each, "image/png") for each in (("bob", content), ("alice", b"small"))]
    assert [await each.read(100) for each in unread] == [None, None, None, b"small"]
    await (await transfers.from_memory("alice", content, "image/png")).read(0)


async def test_a_blob_is_converted_under_its_reader_and_any_range_of_it_is_read(store, database, is_empty):
    files = store(upload_seconds=3600)
    older, empty = await files.write("alice", CONTENT), await files.write("alice", b"")
    reading = files.stream(older)
    start = await anext(reading)
    await ContentEncryption(database, bytes(32), True).prepare()
    newer = await files.write("bob", CONTENT)
    assert await files.convert()
    assert start + b"".join([block async for block in reading]) == CONTENT
    assert await files.read(empty.id) == b""
    for blob in (await files.find(older.id), newer):
        plain = blob._replace(encrypted=False)
        assert blob.encrypted and CONTENT[:16] not in b"".join([block async for block in files.stream(plain)])
        for span in ((0, None), (65535, 65537), (65536, 131072), (BLOCK_BYTES - 1, None), (len(CONTENT) - 1, None)):
            assert await files.read(blob.id, *span) == CONTENT[slice(*span)]
    assert older.key in await database.read(partial(rows.known, blob_ids=[(await files.find(older.id)).key]))
    for caller_id in ("alice", "bob"):
        await files.erase_caller(caller_id)
    assert await is_empty()


async def test_an_encrypted_blob_that_has_been_altered_is_not_served(database, tmp_path):
    await ContentEncryption(database, bytes(32), True).prepare()
    files = Blobs(database, FolderBackend(tmp_path / "files", "process"), Limits(), b"mark")
    blob = await files.write("alice", CONTENT)
    (path,) = tmp_path.glob("files/*/*")
    path.write_bytes(path.read_bytes()[:-4] + b"evil")
    assert await files.read(blob.id, 0, 10) == CONTENT[:10]
    with pytest.raises(BlobMissing):
        await files.read(blob.id)
