"""Finds the finished tasks that have been kept for long enough, by their agent's `retention_days` or the gateway's."""

from collections import defaultdict
from collections.abc import AsyncIterator
from functools import partial

from sqlalchemy import ColumnElement

from foundation.database import Database
from gateway.delegation.terms import MICRO
from gateway.store import maintenance
from gateway.store.tables import tasks
from registry.directory import Registry

_LOOK_BACK_US = 600 * MICRO


class Retention:
    def __init__(self, database: Database, registry: Registry, days: float) -> None:
        self._database = database
        self._registry = registry
        self._days = days
        self._own: dict[float, set[str]] = {}
        self._done_until: dict[float, int] = {}
        """By days. It saves going through the tasks that are kept for longer again and again."""

    async def expired(self, now: int) -> AsyncIterator[list[str]]:
        """Ids, a few at a time. Delete them before asking for more."""
        own = self._agents_by_days()
        if own != self._own:
            self._own, self._done_until = own, {}
        groups: dict[float, ColumnElement[bool]] = {days: tasks.c.agent_id.in_(ids) for days, ids in own.items()}
        groups[self._days] = tasks.c.agent_id.not_in(set().union(*own.values()))
        for days, whose in groups.items():
            since, until = self._done_until.get(days, 0) - _LOOK_BACK_US, now - int(days * 86400 * MICRO)
            find = partial(maintenance.finished_between, whose=whose, until=until)
            while found := await self._database.read(partial(find, since=since)):
                yield [row.id for row in found]
                since = found[-1].updated_at
            self._done_until[days] = until

    def _agents_by_days(self) -> dict[float, set[str]]:
        own = defaultdict(set)
        for agent in (*self._registry.registered(), *self._registry.removed()):
            if (days := agent.settings.retention_days) and days != self._days:
                own[days].add(agent.id)
        return own
