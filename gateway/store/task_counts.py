"""Running totals of each caller's tasks with each agent."""

import random
from collections import Counter
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, func, select

from foundation.database import Database
from foundation.statements import Prepared
from gateway.store.tables import task_counts

_SHARDS = 64


class TaskCounts:
    def __init__(self, database: Database) -> None:
        self._shard = random.randrange(_SHARDS) if database.shared else 0
        insert = database.insert(task_counts)
        total = {"tasks": task_counts.c.tasks + insert.excluded.tasks}
        self._add = Prepared(insert.on_conflict_do_update(index_elements=list(task_counts.primary_key), set_=total))

    def add(self, connection: Connection, owners: Iterable[tuple[str, str]], each: int) -> None:
        """`owners` has a caller's id and an agent's for every task that has appeared, or been deleted."""
        rows = [
            {"caller_id": caller_id, "agent_id": agent_id, "shard": self._shard, "tasks": count * each}
            for (caller_id, agent_id), count in sorted(Counter(owners).items())
        ]
        self._add.run(connection, rows)


def total(connection: Connection, caller_ids: Collection[str], agent_ids: Collection[str] | None) -> int:
    query = select(func.sum(task_counts.c.tasks)).where(task_counts.c.caller_id.in_(caller_ids))
    return int(
        connection.scalar(query if agent_ids is None else query.where(task_counts.c.agent_id.in_(agent_ids))) or 0
    )
