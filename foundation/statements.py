"""Statements for hot paths: compiled once, with values that go to the driver as they are.

On SQLite they also skip SQLAlchemy's execution, which costs more than the statement itself. PostgreSQL keeps it, since
that is what notices a lost connection.
"""

import re
import sqlite3
from collections import namedtuple
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

from sqlalchemy import Column, Connection, Insert, Update, bindparam, select
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from foundation.content.columns import cipher_of, content_columns

_ROWS_AT_ONCE = 32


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
            compiled = statement.compile(dialect=dialect, column_keys=list(rows[0]), for_executemany=True)
            self._compiled[dialect.name] = str(compiled), itemgetter(*compiled.positiontup or rows[0])
        text, in_order = self._compiled[dialect.name]
        if dialect.name != "sqlite":
            connection.exec_driver_sql(text, rows)
            return
        try:
            if isinstance(self._statement, Insert):
                _insert_together(_driver(connection), text, list(map(in_order, rows)))
            else:
                _driver(connection).executemany(text, map(in_order, rows))
        except sqlite3.Error as error:
            raise DBAPIError.instance(text, None, error, sqlite3.Error) from error


class Lookup:
    """Reads the rows that have any of some keys, and locks them until the commit. `key` is their first column."""

    def __init__(self, key: Column[Any], *others: Column[Any]) -> None:
        assert not {key, *others} & set(content_columns(key.table)), "A Lookup does not decrypt."
        self._columns = select(key, *others)
        self._locking = self._columns.where(key.in_(bindparam("keys", expanding=True))).order_by(key).with_for_update()
        self._key = key
        self._row: Any = namedtuple("Row", self._columns.selected_columns.keys())  # type: ignore[misc]

    def run(self, connection: Connection, keys: Sequence[Any]) -> Sequence[Any]:
        if not keys:
            return []
        if connection.dialect.name != "sqlite":
            return connection.execute(self._locking, {"keys": keys}).all()
        text = f"{self._for_sqlite} ({', '.join('?' * len(keys))})"
        try:
            return list(map(self._row._make, _driver(connection).execute(text, keys)))
        except sqlite3.Error as error:
            raise DBAPIError.instance(text, None, error, sqlite3.Error) from error

    @cached_property
    def _for_sqlite(self) -> str:
        return f'{self._columns.compile(dialect=sqlite.dialect())} WHERE "{self._key.name}" IN'


def _insert_together(driver: sqlite3.Connection, text: str, rows: list[tuple[Any, ...]]) -> None:
    """Many rows to a statement. `executemany` would open every index, and give up the GIL, for each row."""
    while rows:
        count = min(_ROWS_AT_ONCE, 1 << len(rows).bit_length() - 1)  # Powers of two keep the statements few.
        driver.execute(_for_rows(text, count), list(chain.from_iterable(rows[:count])))
        del rows[:count]


@cache
def _for_rows(text: str, count: int) -> str:
    return re.sub(r"(?<=VALUES )\([?, ]+\)", lambda row: ", ".join([row[0]] * count), text, count=1)


def _driver(connection: Connection) -> Any:
    return connection.connection.dbapi_connection
