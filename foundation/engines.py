"""How to reach the store: a SQLite file or a PostgreSQL URL, each with the options that the guarantees rest on."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeAlias

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

Durability: TypeAlias = Literal["power", "process"]
"""What an acknowledged write survives: a power cut, or only the death of the process."""

READERS = 4


class StoreError(Exception):
    """The store cannot be opened. The text says why and what to do."""


def sqlite_engine(path: Path, durability: Durability = "power") -> Engine:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        os.close(os.open(path, os.O_CREAT, 0o600))  # SQLite gives its side files the same mode.
    engine = create_engine(
        URL.create("sqlite", database=str(path)), pool_size=READERS + 1, hide_parameters=True, paramstyle="named"
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute(f"PRAGMA synchronous={'FULL' if durability == 'power' else 'NORMAL'}")
        connection.execute("PRAGMA journal_size_limit=67108864")
        connection.execute("PRAGMA secure_delete=FAST")

    return engine


def postgres_engine(database: str, durability: Durability = "power") -> Engine:
    try:
        url = make_url(database)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise StoreError("`database` must look like postgresql://user:password@host/name. Leave it unset for SQLite.")
    if find_spec("psycopg") is None:
        raise StoreError("`database` needs the postgres extra: pip install 'a2a-waybill[postgres]'")
    # The time-outs make a vanished server an error, not a hang.
    patience = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "5"}
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query=patience | dict(url.query)),
        pool_size=READERS + 1,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        # A node that is paused inside a transaction must lose its row locks before its lease runs out.
        connection.execute("SET idle_in_transaction_session_timeout = '5s'")
        if durability == "process":
            connection.execute("SET synchronous_commit = off")
        connection.commit()

    return engine
