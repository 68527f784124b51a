"""Caps on unfinished tasks, per caller and per agent, at the cost of a count only now and then."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Column, func, select

from foundation.database import Database
from gateway.store.tables import tasks

_RECOUNT_SECONDS = 1.0


@dataclass(slots=True)
class _Tally:
    taken: int = 0
    """Places ever taken on this node."""
    arriving: int = 0
    """Those of them that may not be in the store yet."""
    offset: int = 0
    """Added to `taken`, never less than the true count, but for what other nodes have admitted since."""
    counted_at: float | None = None


class Quota:
    def __init__(self, database: Database, column: Column[str]) -> None:
        self._database = database
        self._column = column
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)

    async def refresh(self, key: str, limit: int) -> None:
        """Counts again if the estimate would refuse, or if other nodes may have outdated it."""
        tally, now = self._tallies[key], time.monotonic()
        outdated = tally.counted_at is None or (self._database.shared and now - tally.counted_at > _RECOUNT_SECONDS)
        if outdated or self.is_full(key, limit):
            stored, tally.counted_at = tally.taken - tally.arriving, now
            count = select(func.count()).where(self._column == key, tasks.c.ended_at.is_(None))
            tally.offset = await self._database.read(lambda connection: connection.execute(count).scalar_one()) - stored

    def is_full(self, key: str, limit: int) -> bool:
        tally = self._tallies[key]
        return tally.offset + tally.taken >= limit

    @contextlib.contextmanager
    def arriving(self, key: str, places: int) -> Iterator[None]:
        tally = self._tallies[key]
        tally.taken += places
        tally.arriving += places
        try:
            yield
        finally:
            tally.arriving -= places
