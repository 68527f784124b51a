"""Usage by day, workspace, caller and agent. It holds ids and sums alone, so it outlives the tasks that it counts."""

import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from operator import add
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, Connection, delete, func, select

from foundation.database import Database
from foundation.statements import Prepared
from gateway.machine.records import TaskRecord
from gateway.reasons import FAILURES
from gateway.rules.months import DAY
from gateway.store.rows import read_task
from gateway.store.tables import tasks, usage

ERASED = ""
"""The caller of all that erased callers have used."""

_Place: TypeAlias = tuple[int, str, str, str]
_PLACE = ("day", "workspace", "caller_id", "agent_id")


class UsageSums(NamedTuple):
    """A task is counted under the agent that it was started with, and what it spent under the agent that spent it."""

    tasks: int = 0
    failed: int = 0
    usd: int = 0
    tokens: int = 0
    unreported: int = 0
    """Legs whose agent has no price, and reported nothing."""
    without_usd: int = 0
    without_tokens: int = 0

    def plus(self, other: "UsageSums") -> "UsageSums":
        return UsageSums(*map(add, self, other))


@dataclass(frozen=True, kw_only=True)
class UsageSelection:
    """`None` is any."""

    first_day: int | None = None
    end_day: int | None = None
    """The first that is left out."""
    workspace: str | None = None
    caller_id: str | None = None
    or_workspaces: Collection[str] = ()
    """With `caller_id`: everybody's usage in these workspaces too."""
    agent_ids: Collection[str] | None = None

    def conditions(self, day: Any, workspace: Any, caller_id: Any) -> list[ColumnElement[bool]]:
        """All but `agent_ids`, on the columns of a table."""
        where = []
        if self.first_day is not None:
            where.append(day >= self.first_day)
        if self.end_day is not None:
            where.append(day < self.end_day)
        if self.workspace is not None:
            where.append(workspace == self.workspace)
        if self.caller_id is not None:
            where.append((caller_id == self.caller_id) | workspace.in_(self.or_workspaces))
        return where


class DailyUsage:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._shard = secrets.randbits(31) if database.shared else 0  # Its own rows, so that no node waits for another.
        insert = database.insert(usage)
        sums = {name: usage.c[name] + insert.excluded[name] for name in UsageSums._fields}
        self._upsert = Prepared(insert.on_conflict_do_update(index_elements=list(usage.primary_key), set_=sums))

    def add(self, connection: Connection, ended: Iterable[TaskRecord]) -> None:
        """Counts the tasks that a transaction ends, in one statement."""
        self._write(connection, (each for task in ended for each in _usage_of(task)))

    async def erase_caller(self, caller_id: str) -> None:
        """Merges a caller's rows with those of all erased callers. The sums by workspace and by agent stay."""

        def merge(connection: Connection) -> None:
            theirs = delete(usage).where(usage.c.caller_id == caller_id)
            rows = connection.execute(theirs.returning(*usage.c["day", "workspace", "agent_id", *UsageSums._fields]))
            self._write(connection, [((day, space, ERASED, agent), sums) for day, space, agent, *sums in rows])

        await self._database.write(merge, serial=True)

    def _write(self, connection: Connection, counted: Iterable[tuple[_Place, Iterable[int]]]) -> None:
        folded: dict[_Place, Iterable[int]] = {}
        for place, sums in counted:
            folded[place] = list(map(add, folded[place], sums)) if place in folded else sums
        rows = [
            dict(zip((*_PLACE, "shard", *UsageSums._fields), (*place, self._shard, *folded[place]), strict=True))
            for place in sorted(folded)
        ]
        self._upsert.run(connection, rows)


def read(connection: Connection, by: str, selection: UsageSelection) -> dict[str, UsageSums]:
    """The sums for each value of the column `by`, as text. Unfinished tasks count with what they have spent so far."""
    query = select(usage.c[by], *(func.sum(usage.c[name]) for name in UsageSums._fields)).group_by(usage.c[by])
    query = query.where(*selection.conditions(usage.c.day, usage.c.workspace, usage.c.caller_id))
    if selection.agent_ids is not None:
        query = query.where(usage.c.agent_id.in_(selection.agent_ids))
    found = {str(key): UsageSums(*map(int, sums)) for key, *sums in connection.execute(query)}
    for place, sums in _unfinished(connection, selection):  # Second, so that no task that ends meanwhile counts twice.
        key = str(place[_PLACE.index(by)])
        found[key] = UsageSums(*sums).plus(found.get(key, UsageSums()))
    return found


def _unfinished(connection: Connection, selection: UsageSelection) -> Iterable[tuple[_Place, tuple[int, ...]]]:
    asker_id = func.coalesce(tasks.c.subject_id, tasks.c.caller_id)
    where = selection.conditions(tasks.c.created_at // DAY, tasks.c.workspace, asker_id)
    for row in connection.execute(select(tasks).where(tasks.c.ended_at.is_(None), *where)):
        for place, sums in _usage_of(read_task(row)):
            if selection.agent_ids is None or place[-1] in selection.agent_ids:
                yield place, sums


def _usage_of(task: TaskRecord) -> Iterable[tuple[_Place, tuple[int, ...]]]:
    """In the order of `UsageSums`. A task that acts for somebody is counted as theirs."""
    day, workspace = task.created_at // DAY, task.terms.workspace
    caller_id = task.caller.first_asker.local_id if task.terms.caller.acts_for else task.caller_id
    count, failed = 1, int(task.state in FAILURES)
    for leg in task.progress.legs:
        if leg.agent_id:
            no_usd, no_tokens = leg.lacks_usd, leg.lacks_tokens
            usd = leg.price if leg.usd is None else leg.usd
            unreported = no_usd and no_tokens and (task.ended_at is not None or leg is not task.leg)
            sums = (count, failed, usd, leg.tokens, int(unreported), int(no_usd), int(no_tokens))
            yield (day, workspace, caller_id, leg.agent_id), sums
            count = failed = 0
