"""Runs a hot path's statement on psycopg itself, prepared once for each connection. Needs the postgres extra."""

import itertools
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import psycopg
from psycopg.adapt import Dumper
from psycopg.pq import Format
from sqlalchemy import Connection


class _UntypedNumber(Dumper):
    """The server knows each value's type from its column. psycopg would prepare the statement anew for every mix of
    small numbers, large numbers and nulls."""

    def dump(self, number: int) -> bytes:
        return b"%d" % number


class _UntypedBytes(Dumper):
    format = Format.BINARY

    def dump(self, data: bytes) -> bytes:
        return data


def execute(connection: Connection, text: str, runs: Sequence[Sequence[Any]]) -> list[Any]:
    pooled = connection.connection
    driver: Any = pooled.dbapi_connection
    try:
        cursor = pooled.info.get(__name__) or pooled.info.setdefault(__name__, _cursor(driver))
        if len(runs) > 1:
            cursor.executemany(_numbered(text), runs)
            return []
        cursor.execute(_numbered(text), runs[0], prepare=True)
        return list(cursor.fetchall()) if cursor.pgresult.nfields else []
    except psycopg.Error as error:
        # SQLAlchemy has no public way to retire the pool's other connections to a server that is lost or read-only.
        connection._handle_dbapi_exception(error, text, None, None, None)


def _cursor(driver: psycopg.Connection[Any]) -> psycopg.RawCursor[Any]:
    cursor = psycopg.RawCursor(driver)
    for kind, dumper in (int, _UntypedNumber), (bool, _UntypedNumber), (bytes, _UntypedBytes):
        cursor.adapters.register_dumper(kind, dumper)
    return cursor


@cache
def _numbered(text: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", text).encode()
