"""Caps on unfinished tasks, per caller and per agent. They are checked in the transaction that takes a place."""

import time
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from sqlalchemy import Column, Connection, bindparam, func, select

from foundation.database import lock_serial_writes
from gateway.limits import Limits
from gateway.machine.agents import AgentInfo
from gateway.store.tables import tasks

EXACT_UP_TO = 1000
"""A cap up to this is exact on several nodes too. A larger one can be passed by what the others admit in a second."""

_RECOUNT_SECONDS = 1.0
_WANTED_SECONDS = 2.0
"""How long a caller keeps its place in line after asking. It is told to try again after one second."""
_HELD = (
    select(tasks.c.caller_id, func.count())
    .where(tasks.c.active_agent_id == bindparam("agent"), tasks.c.ended_at.is_(None))
    .group_by(tasks.c.caller_id)
)


@dataclass(slots=True)
class _Estimate:
    count: int
    """Never less than the true count, but for what other nodes have admitted since."""
    counted_at: float


class OpenTasks:
    """Checks a cap against a cached count of unfinished tasks. Use it from the store's writer alone."""

    def __init__(self, column: Column[str], *, several_nodes: bool, always_exact: bool = False) -> None:
        self._count = select(func.count()).where(column == bindparam("key"), tasks.c.ended_at.is_(None))
        self._several_nodes = several_nodes
        self._always_exact = always_exact
        self._estimates: dict[str, _Estimate] = {}

    def is_full(self, connection: Connection, key: str, limit: int, unstored: int = 0) -> bool:
        """`unstored` is the places that this transaction has taken for rows that it has yet to insert.

        An estimate still holds the tasks that have ended. So it can admit a task, but only a count can refuse one.
        """
        estimate = self._estimates.get(key)
        if self._several_nodes and (limit <= EXACT_UP_TO or self._always_exact):
            lock_serial_writes(connection)
        elif estimate and estimate.count < limit and not self._is_stale(estimate):
            return False
        count: int = connection.execute(self._count, {"key": key}).scalar_one() + unstored
        self._estimates[key] = _Estimate(count, time.monotonic())
        return count >= limit

    def take(self, key: str) -> None:
        if estimate := self._estimates.get(key):
            estimate.count += 1

    def _is_stale(self, estimate: _Estimate) -> bool:
        return self._several_nodes and time.monotonic() - estimate.counted_at > _RECOUNT_SECONDS


class SlotAnswer(Enum):
    FREE = auto()
    WAIT = auto()
    """None is free for the caller, but others hold more, so it is in line for the next."""
    FULL = auto()
    OVER_SHARE = auto()


class _Wanted(NamedTuple):
    since: float
    until: float


class AgentSlots:
    """An agent's `max_tasks`, among its callers. Use it from the store's writer alone.

    No task is ended to make room, and a caller who is alone may fill the agent. So fairness lies in who gets a slot
    that comes free: of the callers in line, the one who holds the fewest. Each node keeps its own line.
    """

    def __init__(self, limits: Limits, *, several_nodes: bool) -> None:
        self._limits = limits
        self._open = OpenTasks(tasks.c.active_agent_id, several_nodes=several_nodes)
        self._lines: dict[str, dict[str, _Wanted]] = {}

    def ask(
        self, connection: Connection, agent: AgentInfo, caller_id: str, unstored: Counter[str], *, may_wait: bool
    ) -> SlotAnswer:
        """`unstored` is the agent's slots that this transaction has taken for rows it has yet to insert, by caller."""
        most, now = self.share_of(agent), time.monotonic()
        line = {who: wanted for who, wanted in self._lines.pop(agent.id, {}).items() if wanted.until > now}
        if not self._open.is_full(connection, agent.id, most, unstored.total()) and not line:
            return SlotAnswer.FREE
        self._lines[agent.id] = line
        held = unstored + slots_held(connection, agent.id)
        mine, since = held[caller_id], line.pop(caller_id, _Wanted(now, now)).since
        # A task that cannot wait would be refused for good, so it gives way only to callers who hold fewer.
        ahead = sum((held[who], wanted.since) < (mine, since if may_wait else 0) for who, wanted in line.items())
        if mine < most and held.total() + ahead < agent.max_tasks:
            return SlotAnswer.FREE
        if most <= mine < agent.max_tasks:
            return SlotAnswer.OVER_SHARE
        if not may_wait or (mine and mine >= max(held.values())):
            return SlotAnswer.FULL
        line[caller_id] = _Wanted(since, now + _WANTED_SECONDS)
        return SlotAnswer.WAIT

    def share_of(self, agent: AgentInfo) -> int:
        """The slots that one caller may hold."""
        return max(1, int(agent.max_tasks * self._limits.agent_share))

    def take(self, agent_id: str) -> None:
        self._open.take(agent_id)


def slots_held(connection: Connection, agent_id: str) -> Counter[str]:
    """By caller."""
    return Counter(dict(connection.execute(_HELD, {"agent": agent_id}).all()))
