"""Caps on unfinished tasks, per caller and per agent, at the cost of a count only now and then."""

import time
from collections import defaultdict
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

    def is_in_doubt(self, key: str, limit: int) -> bool:
        """Whether to count again: the estimate would refuse, or other nodes may have outdated it."""
        tally = self._tallies[key]
        if tally.counted_at is None or self.is_full(key, limit):
            return True
        return self._database.shared and time.monotonic() - tally.counted_at > _RECOUNT_SECONDS

    async def recount(self, key: str) -> None:
        tally = self._tallies[key]
        stored, tally.counted_at = tally.taken - tally.arriving, time.monotonic()
        count = select(func.count()).where(self._column == key, tasks.c.ended_at.is_(None))
        tally.offset = await self._database.read(lambda connection: connection.execute(count).scalar_one()) - stored

    def is_full(self, key: str, limit: int) -> bool:
        tally = self._tallies[key]
        return tally.offset + tally.taken >= limit

    def take(self, key: str) -> None:
        """Call `arrived` once the store has answered."""
        tally = self._tallies[key]
        tally.taken += 1
        tally.arriving += 1

    def arrived(self, key: str) -> None:
        self._tallies[key].arriving -= 1
