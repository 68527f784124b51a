"""The store: reads on a few threads, and one writer that commits whatever is waiting as a group."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

from filelock import FileLock, Timeout
from sqlalchemy import Connection, Engine, Table, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from foundation.callers import current_caller
from foundation.engines import READERS, StoreError, end_stalled_sessions, sqlite_writer
from foundation.fair_share import Claim, FairShare
from foundation.migrations import hold_format, migrate
from foundation.signals import Signals
from foundation.statements import Lookup
from foundation.watchdog import Watchdog

log = logging.getLogger(__name__)

T = TypeVar("T")
Item = TypeVar("Item")
Batch: TypeAlias = Callable[[Connection, list[Item]], Sequence[T | Exception]]
"""Writes many items with few statements. It returns a result for each, or the exception that refuses it."""

_LARGEST_GROUP = 500
_LARGE_WRITES_BYTES = 4 * 1024 * 1024
_SMALL_WRITE_BYTES = 32 * 1024
_AT_ONCE = contextlib.nullcontext()
_LONGEST_PAUSE_SECONDS = 0.2
_FILL_SECONDS = 0.01
_TURNS_TO_A_WRITE = 4  # Event loop iterations between a request's arrival and its write.
_CONFLICTS = ("23505", "40001", "40P01")  # Unique violation, serialization failure, deadlock: retried.
_PAST_A_LIMIT = "54"  # The class of states for a statement or a row that is too large.
_TRIES = 5
_SERIAL_LOCK = select(func.pg_advisory_xact_lock(int.from_bytes(b"waycaps")))


class StoreUnavailable(Exception):
    """The store is down, restarting or full. A write that raised this may or may not have been committed."""

    message = "The gateway's database is unavailable or full. Try again shortly."

    def __init__(self) -> None:
        super().__init__(self.message)


async def persist(attempt: Callable[[], Awaitable[T]]) -> T:
    """Retries `attempt` until the store is available. For background work, which has no caller to fail."""
    while True:
        try:
            return await attempt()
        except StoreUnavailable:
            await asyncio.sleep(0.25)


def lock_serial_writes(connection: Connection) -> None:
    """PostgreSQL only. Keeps other nodes' `serial` writes out until this transaction ends."""
    connection.execute(_SERIAL_LOCK)


class RowLocks(NamedTuple):
    """Rows that a write will lock, and that other nodes' writes may lock too."""

    table: Lookup
    keys: Sequence[str]


class _Write(NamedTuple):
    batch: Batch[Any, Any]
    item: Any
    done: asyncio.Future[Any]
    serial: bool
    locks: RowLocks | None


class Database:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.signals = Signals(engine)
        self.shared = engine.dialect.name == "postgresql"
        """Whether other processes may be using the store."""
        self.outage: str | None = None
        """Why the last write did not go through, in words that anyone may be shown."""
        self._format = ""
        self._is_outdated = False
        self._watchdog = Watchdog(engine, self._give_up_writes) if self.shared else None
        self._reading = engine.execution_options(isolation_level="AUTOCOMMIT") if self.shared else engine
        self._readers = ThreadPoolExecutor(READERS, "store-read")
        self._reader_share = FairShare(READERS)
        self._writer = ThreadPoolExecutor(1, "store-write")
        self._writer_share = FairShare(_LARGE_WRITES_BYTES)
        self._own: Connection
        """The writer keeps to one connection. SQLite drops a connection's cache whenever another has written."""
        self._waiting: list[_Write] = []
        self._committing: asyncio.Task[None] | None = None
        self._group: list[_Write] = []
        """The writes that are being committed, unless they have been given up."""
        self._is_busy = False
        """The last group had more than one write."""
        self._in_doubt = False
        """A write may have been committed although it was reported as failed."""

    @property
    def available(self) -> bool:
        return self.outage is None

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Self]:
        """Locks and migrates the store. On exit, it commits the writes that are still queued."""
        with self._exclusive():
            if self.shared:
                await self.signals.prove()
            try:
                self._format = await asyncio.to_thread(migrate, self.engine)
                self._own = await asyncio.to_thread(self.engine.connect) if self.shared else sqlite_writer(self.engine)
            except DBAPIError as error:
                where = "" if self.shared else f" {self.engine.url.database}"
                raise StoreError(f"Cannot open the database{where}: {error.orig}") from None
            jobs = []
            if watchdog := self._watchdog:
                work = self.signals.run(), self._beat(), watchdog.run(), self._unblock_writer(watchdog)
                jobs = list(map(asyncio.create_task, work))
            try:
                yield self
            finally:
                await asyncio.gather(*filter(None, [self._committing]), return_exceptions=True)
                for job in jobs:
                    job.cancel()
                await asyncio.gather(*jobs, return_exceptions=True)
                self._readers.shutdown()
                self._writer.shutdown()
                self._own.close()
                self.engine.dispose()

    async def read(self, query: Callable[[Connection], T]) -> T:
        """Runs `query` on a thread, in the caller's turn. Each statement sees what was committed when it began."""
        if not self._watchdog:
            return await self._read_in_turn(query)
        try:
            return await self._watchdog.watch_read(self._read_in_turn(query))
        except TimeoutError:
            raise StoreUnavailable from None

    def write(
        self, change: Callable[[Connection], T], *, serial: bool = False, locks: RowLocks | None = None
    ) -> asyncio.Future[T]:
        """Runs `change` in the next group's transaction, and gives its result once that is committed.

        If anything in the group raises, each write is run again in a transaction of its own. So `change` must touch
        nothing but its connection, and an exception that it raises undoes its own statements only.
        """
        return self.write_with(_one_by_one, change, serial=serial, locks=locks)

    def write_with(
        self, batch: Batch[Item, T], item: Item, *, serial: bool = False, locks: RowLocks | None = None
    ) -> asyncio.Future[T]:
        """As `write`, for hot paths: all of a group's items that name the same `batch` reach it in one call.

        A deadlock would stop two nodes' writers for a second. So a group first takes all of its writes' `locks`, in one
        order. `serial` is for a write that cannot name its rows beforehand: groups with one run one at a time.
        """
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Write(batch, item, done, serial, locks))
        if self._committing is None:
            self._committing = asyncio.create_task(self._commit_waiting())
        return done

    async def run_alone(self, change: Callable[[Connection], T]) -> T:
        """Runs `change` on the writer's thread between two groups. This node's other writes wait for it."""

        def run() -> T:
            with self._own.begin():
                return change(self._own)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._writer, run)
        except DBAPIError as error:
            raise StoreUnavailable from error.orig

    async def turn_to_write(self, caller_id: str, size: int) -> contextlib.AbstractContextManager[object]:
        """Hold this around a write of a caller's content, so that everyone else's writes wait behind little of it."""
        if size <= _SMALL_WRITE_BYTES:
            return _AT_ONCE
        claim = await self._writer_share.claim(caller_id, size)
        return _released_late(claim) if size > _LARGE_WRITES_BYTES / 2 else claim

    async def flush(self) -> None:
        """Returns once every earlier write has been committed or refused, and its future's callbacks have run."""
        with contextlib.suppress(StoreUnavailable):
            await self.write_with(lambda _, items: items, None)  # A batch of its own comes last in its group.

    def insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return postgresql.insert(table) if self.shared else sqlite.insert(table)

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        if self.shared:
            yield
            return
        lock = FileLock(f"{self.engine.url.database}.lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise StoreError(
                f"Another Waybill process is using {self.engine.url.database}. SQLite serves one process: "
                "stop the other, choose another data_dir, or set `database` to a PostgreSQL URL."
            ) from None
        try:
            yield
        finally:
            lock.release()

    async def _read_in_turn(self, query: Callable[[Connection], T]) -> T:
        claim = await self._reader_share.claim(current_caller())
        running = asyncio.get_running_loop().run_in_executor(self._readers, self._read, query)

        def finished(_: object) -> None:  # A caller who leaves, or is given up, does not stop the thread.
            claim.release()
            running.exception()  # Or else asyncio logs one that nobody waits for.

        running.add_done_callback(finished)
        return await asyncio.shield(running)

    def _read(self, query: Callable[[Connection], T], *, again: bool = True) -> T:
        try:
            with self._reading.connect() as connection:
                result = query(connection)
        except DBAPIError as error:
            if error.connection_invalidated and again:  # The pool still held a connection from before a restart.
                return self._read(query, again=False)
            if _is_outage(error) or self._is_outdated:
                raise StoreUnavailable from error
            raise
        if self._watchdog:
            self._watchdog.answered()
        return result

    async def _commit_waiting(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while self._waiting:
                if self._is_busy:
                    await self._let_group_fill()
                self._is_busy = len(self._waiting) > 1
                group, self._waiting = self._waiting[:_LARGEST_GROUP], self._waiting[_LARGEST_GROUP:]
                self._group = group
                committing = loop.run_in_executor(self._writer, self._commit, group)
                results = await (self._watchdog.watch_write(committing) if self._watchdog else committing)
                self._group = []
                for write, result in results:
                    if write.done.done():
                        continue
                    if isinstance(result, Exception):
                        write.done.set_exception(result)
                    else:
                        write.done.set_result(result)
                if self._in_doubt and self.available:
                    self._in_doubt = False
                    self.signals.missed()  # Other nodes were told of such a write, and this one was not.
        finally:
            self._committing = None

    async def _let_group_fill(self) -> None:
        """Yields to ready tasks so that their writes join the group, which lowers the cost per write. Never sleeps."""
        until, quiet_turns = time.monotonic() + _FILL_SECONDS, 0
        while quiet_turns < _TURNS_TO_A_WRITE and time.monotonic() < until:
            before = len(self._waiting)
            await asyncio.sleep(0)
            quiet_turns = quiet_turns + 1 if len(self._waiting) == before else 0

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(1)
            with contextlib.suppress(StoreUnavailable, DBAPIError):
                await self.signals.beat(self.read)

    async def _unblock_writer(self, watchdog: Watchdog) -> None:
        """Ends other nodes' stalled sessions that block this node's one writer, and with it all of its writes."""
        while True:
            await asyncio.sleep(0.5)
            if watchdog.writing_for > 1:
                with contextlib.suppress(StoreUnavailable, DBAPIError):
                    if await self.read(end_stalled_sessions):
                        log.warning("Another node stopped in mid-write and held this one up. Its write was undone.")

    def _commit(self, group: list[_Write], tries: int = _TRIES) -> list[tuple[_Write, Any]]:
        batches: dict[Batch[Any, Any], list[_Write]] = defaultdict(list)
        for write in group:
            batches[write.batch].append(write)
        results: list[tuple[_Write, Any]] = []
        try:
            with (connection := self._own).begin():
                if not self.available and not self.shared:  # Forces a write, to test whether the store has recovered.
                    connection.exec_driver_sql("PRAGMA user_version = 0")
                if self._watchdog and not self._may_write(connection, self._watchdog):
                    return [(write, StoreUnavailable()) for write in group]
                if self.shared:
                    _lock_in_order(connection, group)
                for batch, writes in batches.items():
                    results += zip(writes, batch(connection, [write.item for write in writes]), strict=True)
        except Exception as error:
            if _is_outage(error):
                self._in_doubt |= getattr(error, "connection_invalidated", False)
                self._note_outage("The database is unavailable or full.", getattr(error, "orig", error))
                return [(write, StoreUnavailable()) for write in group]
            if len(group) > 1:
                return [result for write in group for result in self._commit([write])]
            return self._commit(group, tries - 1) if tries > 1 and _is_conflict(error) else [(group[0], error)]
        if not self.available:
            log.info("The database accepts writes again.")
            self.outage = None
        return results

    def _may_write(self, connection: Connection, watchdog: Watchdog) -> bool:
        """Not if a newer release has migrated the store, nor if the group was given up while this connected."""
        found = hold_format(connection)
        watchdog.answered()
        self._is_outdated = found != self._format
        if self._is_outdated:
            self._note_outage(
                f"The store has been migrated to format {found}, and this node writes only {self._format}. "
                "Replace it with the release that the other nodes run."
            )
        return bool(self._group) and not self._is_outdated

    def _give_up_writes(self, why: str) -> None:
        """Fails every write that waits. Those that are being committed may yet go through."""
        self._note_outage(why)
        self._in_doubt |= bool(self._group)
        writes, self._group, self._waiting = self._group + self._waiting, [], []
        for write in writes:
            if not write.done.done():
                write.done.set_exception(StoreUnavailable())

    def _note_outage(self, why: str, cause: object = "") -> None:
        if self.available or (self._is_outdated and not cause and why != self.outage):
            log.error("The database refuses writes: %s", cause or why)
        self.outage = why


@contextlib.contextmanager
def _released_late(claim: Claim) -> Iterator[None]:
    """Leaves the writer to others for as long as this write took. A task commits several times in a row, and would
    otherwise wait behind a large write each time."""
    began = time.monotonic()
    try:
        yield
    finally:
        asyncio.get_running_loop().call_later(min(time.monotonic() - began, _LONGEST_PAUSE_SECONDS), claim.release)


def _lock_in_order(connection: Connection, group: list[_Write]) -> None:
    if any(write.serial for write in group):
        lock_serial_writes(connection)
    wanted: defaultdict[Lookup, set[str]] = defaultdict(set)
    for write in group:
        if write.locks:
            wanted[write.locks.table].update(write.locks.keys)
    for table, keys in wanted.items():
        # One row needs no order, unless a write that is not batched, such as a sweep, may first lock others.
        if len(keys) > 1 or (len(group) > 1 and any(write.batch is _one_by_one for write in group)):
            table.run(connection, list(keys))


def _one_by_one(connection: Connection, changes: list[Callable[[Connection], T]]) -> list[T]:
    return [change(connection) for change in changes]


def _is_conflict(error: Exception) -> bool:
    return isinstance(error, DBAPIError) and getattr(error.orig, "sqlstate", None) in _CONFLICTS


def _is_statement_error(error: DBAPIError) -> bool:
    """Whether the statement itself is at fault. Drivers report these as operational errors, but a retry cannot help."""
    state = getattr(error.orig, "sqlstate", None) or ""
    return state.startswith(_PAST_A_LIMIT) or getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR


def _is_outage(error: Exception) -> bool:
    if not isinstance(error, DBAPIError) or _is_conflict(error) or _is_statement_error(error):
        return False
    return error.connection_invalidated or isinstance(error, OperationalError | InterfaceError)
