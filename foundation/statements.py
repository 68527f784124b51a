"""Writes many rows with a statement that is compiled once."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, Insert, Update


class _Compiled(NamedTuple):
    text: str
    in_order: Callable[[dict[str, Any]], Any] | None
    """Makes a row a tuple, for a driver that takes its parameters by position."""


class Prepared:
    """For hot paths: the rows go to the driver as they are, where SQLAlchemy would copy and convert each one.

    So every row must have the same keys, two or more, and hold only `str`, `int`, `bool`, `bytes` and `None`.
    """

    def __init__(self, statement: Insert | Update) -> None:
        self._statement = statement
        self._compiled: dict[str, _Compiled] = {}

    def run(self, connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
        if not rows:
            return
        dialect = connection.dialect
        if dialect.name not in self._compiled:
            self._compiled[dialect.name] = self._compile(dialect, list(rows[0]))
        text, in_order = self._compiled[dialect.name]
        connection.exec_driver_sql(text, list(map(in_order, rows)) if in_order else rows)

    def _compile(self, dialect: Dialect, keys: list[str]) -> _Compiled:
        compiled = self._statement.compile(dialect=dialect, column_keys=keys, for_executemany=True)
        return _Compiled(str(compiled), itemgetter(*compiled.positiontup) if compiled.positiontup else None)
