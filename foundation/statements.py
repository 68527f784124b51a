"""Statements for hot paths: compiled once, and given straight to the driver.

SQLAlchemy's execution costs more than these statements themselves. Errors are raised as it would raise them.
"""

import re
import sqlite3
from collections import namedtuple
from collections.abc import Sequence
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any

from sqlalchemy import Column, Connection, Insert, Update, select
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.dialects.sqlite.base import SQLiteDialect
from sqlalchemy.exc import DBAPIError

from foundation.content.columns import ContentBytes, ContentName, cipher_of, content_columns

_ROWS_AT_ONCE = 32
_DIALECTS = {"sqlite": SQLiteDialect(paramstyle="qmark"), "postgresql": PGDialect(paramstyle="qmark")}  # type: ignore[no-untyped-call]


class Prepared:
    """Writes many rows. Each has the same keys, two or more, and only `str`, `int`, `bool`, `bytes` and `None`."""

    def __init__(self, statement: Insert | Update) -> None:
        self._statement = statement
        self._compiled: dict[str, tuple[str, Any]] = {}
        table: Any = statement.table
        self._content: dict[str, Any] = {column.name: column.type for column in content_columns(table)}

    def run(self, connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
        if not rows:
            return
        dialect = connection.dialect
        if self._content and (cipher := cipher_of(dialect)).encrypts:
            rows = [row.copy() for row in rows]  # A transaction may be run again with the same rows.
            for name, kind in self._content.items():
                for row in rows if name in rows[0] else ():
                    row[name] = kind.encrypted(cipher, row[name])
        if dialect.name not in self._compiled:
            # Any error undoes the whole transaction, so SQLite need not keep a journal to undo the one statement by.
            statement = self._statement.prefix_with("OR FAIL", dialect="sqlite")
            compiled = statement.compile(
                dialect=_DIALECTS[dialect.name], column_keys=list(rows[0]), for_executemany=True
            )
            self._compiled[dialect.name] = str(compiled), itemgetter(*compiled.positiontup or ())
        text, in_order = self._compiled[dialect.name]
        values = list(map(in_order, rows))
        if isinstance(self._statement, Update):
            execute(connection, text, values)
            return
        while values:  # Many rows to a statement, which otherwise opens every index, and gives up the GIL, for each.
            count = min(_ROWS_AT_ONCE, 1 << len(values).bit_length() - 1)  # Powers of two keep the statements few.
            execute(connection, _for_rows(text, count), [list(chain.from_iterable(values[:count]))])
            del values[:count]


class Lookup:
    """Reads the rows that have any of some keys, and locks them, in the keys' order, until the commit.

    `key` is their first column.
    """

    def __init__(self, key: Column[Any], *others: Column[Any]) -> None:
        assert not any(isinstance(each.type, ContentBytes | ContentName) for each in (key, *others)), "Not decrypted."
        self._columns = select(key, *others)
        self._key = key
        self._row: Any = namedtuple("Row", self._columns.selected_columns.keys())  # type: ignore[misc]
        self._text = cache(self._compile)

    def run(self, connection: Connection, keys: Sequence[Any]) -> Sequence[Any]:
        if not keys:
            return []
        count = 1 << (len(keys) - 1).bit_length()
        padded = [*keys, *keys[: count - len(keys)]]
        return list(map(self._row._make, execute(connection, self._text(connection.dialect.name, count), [padded])))

    def _compile(self, name: str, count: int) -> str:
        key = f'"{self._key.name}"'
        text = f"{self._columns.compile(dialect=_DIALECTS[name])} WHERE {key} IN ({', '.join('?' * count)})"
        return text if name == "sqlite" else f"{text} ORDER BY {key} FOR UPDATE"


def execute(connection: Connection, text: str, runs: Sequence[Sequence[Any]]) -> list[Any]:
    """Runs `text` once for each of `runs`, which hold a value for every `?`. One run gives the rows that it finds."""
    if connection.dialect.name != "sqlite":
        from foundation import postgres_driver

        return postgres_driver.execute(connection, text, runs)
    driver: Any = connection.connection.dbapi_connection
    try:
        cursor: sqlite3.Cursor = driver.execute(text, runs[0]) if len(runs) == 1 else driver.executemany(text, runs)
        return cursor.fetchall()
    except sqlite3.Error as error:
        raise DBAPIError.instance(text, None, error, sqlite3.Error) from error


@cache
def _for_rows(text: str, count: int) -> str:
    return re.sub(r"(?<=VALUES )\([?, ]+\)", lambda row: ", ".join([row[0]] * count), text, count=1)
