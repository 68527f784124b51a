"""Writes many rows with a statement that is compiled once."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Insert, Update


class Prepared:
    """For hot paths: the rows go to the driver as they are, where SQLAlchemy would copy and convert each one.

    So every row must have the same keys, and hold only `str`, `int`, `bool`, `bytes` and `None`.
    """

    def __init__(self, statement: Insert | Update) -> None:
        self._statement = statement
        self._compiled: dict[str, str] = {}

    def run(self, connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
        if not rows:
            return
        dialect = connection.dialect
        if dialect.name not in self._compiled:
            compiled = self._statement.compile(dialect=dialect, column_keys=list(rows[0]), for_executemany=True)
            self._compiled[dialect.name] = str(compiled)
        connection.exec_driver_sql(self._compiled[dialect.name], rows)
