"""Caps on unfinished tasks, per caller and per agent, at the cost of a count only now and then."""

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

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
    offset: int | None = None
    """Added to `taken`, never less than the true count, but for what other nodes have admitted since."""
    counted_at: float = 0


class Quota:
    def __init__(self, database: Database, column: Column[str]) -> None:
        self._database = database
        self._column = column
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)

    def is_stale(self, key: str) -> bool:
        """Whether other nodes may have outdated the estimate."""
        return self._database.shared and time.monotonic() - self._tallies[key].counted_at > _RECOUNT_SECONDS

    async def recount(self, key: str) -> None:
        tally = self._tallies[key]
        stored, tally.counted_at = tally.taken - tally.arriving, time.monotonic()
        count = select(func.count()).where(self._column == key, tasks.c.ended_at.is_(None))
        tally.offset = await self._database.read(lambda connection: connection.execute(count).scalar_one()) - stored

    def may_be_full(self, key: str, limit: int) -> bool:
        tally = self._tallies[key]
        return tally.offset is None or tally.offset + tally.taken >= limit

    def take(self, key: str) -> None:
        """Call `arrived` once the store has answered."""
        tally = self._tallies[key]
        tally.taken += 1
        tally.arriving += 1

    def arrived(self, key: str) -> None:
        self._tallies[key].arriving -= 1


class Cap(NamedTuple):
    quota: Quota
    key: str
    limit: int


async def first_reached(*caps: Cap) -> Cap | None:
    """A cap with no place left. If there is none, take the places before awaiting anything else.

    An estimate still holds the tasks that have ended, and it grows while another cap is being counted. So it can
    admit a task, but only a count that has just come back can refuse one.
    """
    for cap in caps:
        if cap.quota.is_stale(cap.key):
            await cap.quota.recount(cap.key)
    while doubtful := next((cap for cap in caps if cap.quota.may_be_full(cap.key, cap.limit)), None):
        await doubtful.quota.recount(doubtful.key)
        if doubtful.quota.may_be_full(doubtful.key, doubtful.limit):
            return doubtful
    return None
