"""The store commits in groups, tells an outage from a bad write, and lets no node hold up the others."""

import asyncio
import contextlib
import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import Column, MetaData, String, Table, event, text
from sqlalchemy.exc import DBAPIError

from foundation.callers import working_for
from foundation.database import Database, RowLocks, StoreUnavailable, persist
from foundation.engines import READERS, StoreError, postgres_engine, sqlite_engine
from foundation.migrations import migrate
from foundation.statements import Lookup, execute
from tests.support.waiting import PATIENCE, eventually

CREATE = "CREATE TABLE notes (id text PRIMARY KEY, body text)"


def sql(statement, **values):
    return lambda connection: connection.execute(text(statement), values).rowcount


def note(note_id, body=""):
    return sql("INSERT INTO notes VALUES (:id, :body)", id=note_id, body=body)


def value(statement):
    return lambda connection: connection.scalar(text(statement))


async def notes(database):
    return await database.read(lambda connection: sorted(connection.scalars(text("SELECT id FROM notes"))))


@pytest.fixture
async def nodes(postgres_url):
    """Two databases on one PostgreSQL store. Each keeps the signals about notes in `heard`, and is listening."""
    async with contextlib.AsyncExitStack() as stack:
        pair = [Database(postgres_engine(postgres_url)) for _ in range(2)]
        for node in pair:
            node.heard = []
            node.signals.listen("notes", node.heard.append)
            await stack.enter_async_context(node.open())
            await eventually(lambda node=node: node.heard, "the node to listen")
            node.heard.clear()
        await pair[0].write(sql(CREATE))
        yield pair


async def test_writes_that_wait_together_are_committed_together(database):
    await database.write(sql(CREATE))
    commits = []
    event.listen(database.engine, "commit", commits.append)
    await asyncio.gather(*(database.write(note(str(number))) for number in range(50)))
    assert (len(commits), len(await notes(database))) == (1, 50)


async def test_a_flush_comes_after_the_callbacks_of_every_earlier_write(database):
    called = []
    first = database.write(value("SELECT 1"))
    database.write_with(lambda _, items: items, 2).add_done_callback(called.append)
    await database.flush()
    assert (first.result(), len(called)) == (1, 1)


async def test_a_bad_write_is_no_outage_and_takes_no_other_with_it(database):
    await database.write(sql(CREATE))
    too_large = note(os.urandom(5000).hex()) if database.shared else sql("SELECT abs(-1 << 63)")
    writes = [note("a"), note("a"), too_large, sql("DELETE FROM nothing"), note("b")]
    results = await asyncio.gather(*map(database.write, writes), return_exceptions=True)
    assert [isinstance(result, DBAPIError) for result in results] == [False, True, True, True, False]
    assert (await notes(database), database.available) == (["a", "b"], True)


async def test_the_default_waits_for_the_disk(database_url, tmp_path):
    engine = postgres_engine(database_url) if database_url else sqlite_engine(tmp_path / "waybill.db")
    async with Database(engine).open() as database:
        setting = await database.write(value("SHOW synchronous_commit" if database_url else "PRAGMA synchronous"))
        assert database_url or await database.read(value("PRAGMA journal_mode")) == "wal"
    assert setting == ("on" if database_url else 2)  # 2 is FULL.


async def test_a_full_sqlite_store_refuses_writes_serves_reads_and_recovers(tmp_path):
    engine, most_pages = sqlite_engine(tmp_path / "waybill.db"), 10**6
    event.listen(
        engine, "begin", lambda connection: connection.connection.execute(f"PRAGMA max_page_count={most_pages}")
    )
    async with Database(engine).open() as database:
        await asyncio.gather(database.write(sql(CREATE)), database.write(note("kept")))
        most_pages = 1  # As many as it has.
        with pytest.raises(StoreUnavailable):
            await database.write(note("large", "x" * 100_000))
        assert (await notes(database), database.available) == (["kept"], False)
        most_pages = 10**6
        await database.write(note("large", "x" * 100_000))
        assert (await notes(database), database.available) == (["kept", "large"], True)


@pytest.mark.parametrize(
    "refusal",
    ["RAISE 'could not extend file' USING ERRCODE = 'disk_full'", "SET LOCAL transaction_read_only = on; " + CREATE],
    ids=["full", "read-only"],
)
async def test_a_postgresql_that_takes_no_writes_is_an_outage_and_is_waited_out(nodes, refusal):
    database = nodes[0]
    with pytest.raises(StoreUnavailable):
        await database.write(sql(f"DO $$ BEGIN {refusal}; END $$"))
    assert not database.available
    await persist(lambda: database.write(note("later")))
    assert (await notes(database), database.available) == (["later"], True)


@pytest.mark.parametrize(
    "failure",
    ["SELECT pg_terminate_backend(pg_backend_pid())", "DO $$ BEGIN RAISE read_only_sql_transaction; END $$"],
    ids=["lost", "read-only"],
)
async def test_a_hot_statement_that_finds_its_server_gone_retires_every_connection_to_it(postgres_url, failure):
    """Each one that stayed in the pool would fail another write, or read from a server that is no longer primary."""
    session, together = value("SELECT pg_backend_pid()"), threading.Barrier(READERS)

    def hold(connection):
        together.wait(PATIENCE)
        return session(connection)

    async def read_for(caller_id):
        working_for(caller_id)
        return await database.read(hold)

    async def sessions():
        return {*await asyncio.gather(*map(read_for, map(str, range(READERS)))), await database.write(session)}

    async with Database(postgres_engine(postgres_url)).open() as database:
        before = await sessions()
        with pytest.raises(StoreUnavailable):
            await database.write(lambda connection: execute(connection, failure, [()]))
        assert not before & await sessions()


async def test_a_node_that_stops_inside_a_batch_does_not_stop_the_others(nodes):
    (stalled, other), locked, wake = nodes, threading.Event(), threading.Event()
    await other.write(note("shared"))

    def stop_in_mid_batch(connection):
        def rows():  # The driver sends a batch in a pipeline, where the server's idle time-out does not run.
            yield ["stalled"]
            connection.connection.driver_connection.pgconn.flush()
            locked.set()
            wake.wait(PATIENCE)

        connection.connection.cursor().executemany("UPDATE notes SET body = %s", rows())

    stalling = stalled.write(stop_in_mid_batch)
    try:
        await eventually(locked.is_set)
        await eventually(lambda: other.read(value("SELECT count(*) FROM notes WHERE xmax::text <> '0'")), "the lock")
        await other.write(sql("UPDATE notes SET body = 'other'"))
        assert not stalling.done()
    finally:
        wake.set()
    with pytest.raises(StoreUnavailable):
        await stalling
    assert await other.read(value("SELECT body FROM notes")) == "other"


async def test_a_node_whose_commit_may_have_gone_through_reads_everything_again(nodes):
    database = nodes[0]
    with pytest.raises(StoreUnavailable):
        await database.write(sql("SELECT pg_terminate_backend(pg_backend_pid())"))
    await database.write(note("later"))
    assert database.heard == [None]


async def test_signals_come_on_commit_and_outlast_a_failing_listener_and_a_restart(nodes, postgres):
    one, two = nodes
    two.signals.listen("faulty", lambda _: 1 / 0)
    keys = [f"{number:064}" for number in range(250)]

    def undone(connection):
        one.signals.send(connection, "notes", ["undone"])
        raise LookupError

    with pytest.raises(LookupError):
        await one.write(undone)
    await one.write(sql("NOTIFY waybill"))
    await one.write(lambda connection: one.signals.send(connection, "faulty", ["any"]))
    await one.write(lambda connection: one.signals.send(connection, "notes", keys))
    await eventually(lambda: two.heard == keys, "the signals")
    assert one.heard == []

    await asyncio.to_thread(postgres.restart)
    assert await notes(two) == []  # On a new connection, with no error for the dead one.
    await eventually(lambda: two.heard[-1] is None, "word that signals may have been missed")
    await persist(lambda: one.write(lambda connection: one.signals.send(connection, "notes", ["after"])))
    await eventually(lambda: two.heard[-1] == "after", "the next signal")


def test_nodes_that_start_together_migrate_once(postgres_url):
    engines, created = [postgres_engine(postgres_url) for _ in range(4)], []

    def record(connection, cursor, statement, *_):
        if "CREATE TABLE tasks " in statement:
            created.append(statement)

    for engine in engines:
        event.listen(engine, "before_cursor_execute", record)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(migrate, engines))
    for engine in engines:
        engine.dispose()
    assert len(created) == 1


async def test_a_store_from_a_newer_release_is_refused_untouched(database_url, tmp_path):
    path = tmp_path / "waybill.db"

    def opened():
        return Database(postgres_engine(database_url) if database_url else sqlite_engine(path)).open()

    def contents():
        if not database_url:
            return hashlib.sha256(path.read_bytes()).hexdigest()
        with psycopg.connect(database_url) as connection:
            return connection.execute("SELECT xmin::text, version_num FROM alembic_version").fetchall()

    async with opened() as database:
        await database.write(sql("UPDATE alembic_version SET version_num = '9999'"))
    before = contents()
    with pytest.raises(StoreError, match=r"newer release of Waybill \(format 9999\)"):
        await opened().__aenter__()
    assert contents() == before


async def test_a_file_that_is_no_store_is_refused_untouched(tmp_path):
    (path := tmp_path / "waybill.db").write_text(words := "These are somebody's notes. " * 100)
    with pytest.raises(StoreError, match="not a database"):
        await Database(sqlite_engine(path)).open().__aenter__()
    assert path.read_text() == words


async def test_one_callers_slow_reads_leave_a_thread_for_another_even_once_it_has_left(database):
    done = threading.Event()

    async def read_for(caller_id, query):
        working_for(caller_id)
        return await database.read(query)

    try:
        for _ in range(READERS):
            slow = asyncio.create_task(read_for("alice", lambda _: done.wait(PATIENCE)))
            await asyncio.sleep(0)
            slow.cancel()
        async with asyncio.timeout(PATIENCE / 2):
            assert await asyncio.create_task(read_for("bob", value("SELECT 1"))) == 1
    finally:
        done.set()


async def test_a_callers_large_writes_go_one_at_a_time_and_anothers_do_not_wait_for_them(database):
    with await database.turn_to_write("alice", 8_000_000):
        second = asyncio.create_task(database.turn_to_write("alice", 8_000_000))
        await asyncio.sleep(0)
        async with asyncio.timeout(PATIENCE):
            for caller_id, size in (("alice", 1000), ("bob", 500_000)):
                with await database.turn_to_write(caller_id, size):
                    assert not second.done()
    await asyncio.wait_for(second, PATIENCE)


async def test_a_signal_for_one_node_wakes_no_other(nodes, postgres_url):
    one, two = nodes
    await one.write(lambda connection: one.signals.send(connection, "notes", ["not yours"], to="another"))
    await one.write(lambda connection: one.signals.send(connection, "notes", ["yours"], to=two.signals.node_id))
    await eventually(lambda: two.heard, "the signal")
    assert two.heard == ["yours"]


async def test_groups_that_name_the_same_rows_in_opposite_orders_do_not_deadlock(nodes):
    table = Lookup(Table("notes", MetaData(), Column("id", String)).c.id)
    for name in "ab":
        await nodes[0].write(note(name))
    attempts = []

    def change(database, name):
        def run(connection):
            attempts.append(name)
            connection.execute(
                text("SELECT pg_sleep(0.1) FROM (SELECT 1 FROM notes WHERE id = :id FOR UPDATE) held"), {"id": name}
            )

        return database.write(run, locks=RowLocks(table, [name]))

    await asyncio.gather(
        *(change(node, name) for node, names in zip(nodes, ["ab", "ba"], strict=True) for name in names)
    )
    assert len(attempts) == 4  # The loser of a deadlock is run again.


async def test_a_group_locks_its_one_named_row_before_a_sweep_takes_others(nodes):
    table = Lookup(Table("notes", MetaData(), Column("id", String)).c.id)
    for name in "ab":
        await nodes[0].write(note(name))
    attempts = []

    def lock(name, how=""):
        def run(connection):
            attempts.append(name)
            connection.execute(text(f"SELECT 1 FROM notes WHERE id = :id FOR UPDATE {how}"), {"id": name})
            connection.execute(text("SELECT pg_sleep(0.1)"))

        return run

    writes = []
    for node, (swept, named) in zip(nodes, ["ab", "ba"], strict=True):
        writes += [node.write(lock(swept, "SKIP LOCKED")), node.write(lock(named), locks=RowLocks(table, [named]))]
    await asyncio.gather(*writes)
    assert len(attempts) == 4
