"""Creates the engine for SQLite or PostgreSQL, with the durability options that the guarantees need."""

import contextlib
import os
import sqlite3
from importlib.util import find_spec
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeAlias

from sqlalchemy import URL, Connection, Engine, ExceptionContext, create_engine, event, text

Durability: TypeAlias = Literal["power", "process"]
"""What an acknowledged write survives: a power cut, or only the death of the process."""

READERS = 4

_STALL = "'5s'"  # A node that is paused inside a transaction must lose its row locks before its lease runs out.
_READ_ONLY = "25006"
_END_STALLED = text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE wait_event_type = 'Lock')
    AND datname = current_database() AND usename = current_user AND starts_with(application_name, 'waybill')
    AND state = 'active' AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval {_STALL}
""")


class StoreError(Exception):
    """The store cannot be opened. The text says why and what to do."""


def sqlite_engine(path: Path, durability: Durability = "power") -> Engine:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        os.close(os.open(path, os.O_CREAT, 0o600))  # SQLite gives its side files the same mode.
    engine = create_engine(URL.create("sqlite", database=str(path)), pool_size=READERS + 1, hide_parameters=True)
    # The driver binds these as they are, but only after a search for an adapter that costs more than the row's insert.
    sqlite3.register_adapter(bytes, bytes)
    sqlite3.register_adapter(bool, int)
    sqlite3.register_adapter(NoneType, lambda none: none)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute(f"PRAGMA synchronous={'FULL' if durability == 'power' else 'NORMAL'}")
        connection.execute("PRAGMA journal_size_limit=67108864")
        connection.execute("PRAGMA secure_delete=FAST")

    return engine


def is_emptied(path: Path) -> bool:
    """Whether there is a file that SQLite would take for a new database. It is left untouched."""
    if not path.is_file():
        return False
    if path.stat().st_size <= 1:  # Opening it would delete the write-ahead log beside it.
        return True
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
        return connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None
    return False


def sqlite_writer(engine: Engine) -> Connection:
    """The writer's connection, with a larger page cache and less frequent checkpoints."""
    connection = engine.connect()
    with connection.begin():
        connection.exec_driver_sql("PRAGMA cache_size = -16384")
        connection.exec_driver_sql("PRAGMA wal_autocheckpoint = 4000")
    return connection


def compact(connection: Connection) -> bool:
    """Rebuilds a SQLite file and empties its log, so that neither keeps anything deleted. False if a reader held on."""
    if not _empty_log(connection):
        return False
    connection.exec_driver_sql("VACUUM")
    return _empty_log(connection)


def _empty_log(connection: Connection) -> bool:
    return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]


def postgres_engine(database: str, durability: Durability = "power") -> Engine:
    if find_spec("psycopg") is None:
        raise StoreError("`database` needs the postgres extra. Install Waybill again with `[postgres]`.")
    from psycopg.conninfo import make_conninfo

    from foundation.conninfo import read_conninfo

    try:
        parameters = read_conninfo(database)
    except ValueError as error:
        raise StoreError(str(error)) from None
    password = parameters.pop("password", None)  # Apart from the rest, a printed URL hides it.
    url = URL.create("postgresql+psycopg", password=password, query={"conninfo": make_conninfo(**parameters)})
    engine = create_engine(url, pool_size=READERS + 1, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute(f"SET idle_in_transaction_session_timeout = {_STALL}")
        connection.execute("SET lock_timeout = '20s'")  # Or else sessions that were given up would pile up.
        if durability == "process":
            connection.execute("SET synchronous_commit = off")
        connection.commit()

    @event.listens_for(engine, "handle_error")
    def leave_read_only_server(context: ExceptionContext) -> None:
        # A demoted primary, or a hosted database that is full. A new connection may find one that takes writes.
        context.is_disconnect |= getattr(context.original_exception, "sqlstate", None) == _READ_ONLY

    return engine


def end_stalled_sessions(connection: Connection) -> int:
    """Ends the PostgreSQL sessions of nodes that have stopped in mid-statement and hold others up. Gives how many.

    The server's own time-out runs only between statements: not within a batch, nor while a result waits to be read.
    """
    return len(connection.execute(_END_STALLED).all())
