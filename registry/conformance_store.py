"""Stores the latest run of the conformance suite on each agent."""

from typing import NamedTuple

from sqlalchemy import select, update

from foundation.database import Database
from foundation.schema import now_us
from registry.tables import conformance_runs


class StoredRun(NamedTuple):
    started_at: int
    outcome: bytes | None
    """JSON. None while the run lasts, or if its node died."""
    judged: bytes | None
    """The outcome of the last run that gave a verdict."""


class ConformanceStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def latest(self, agent_id: str) -> StoredRun | None:
        columns = conformance_runs.c
        query = select(columns.started_at, columns.outcome, columns.judged).where(columns.agent_id == agent_id)
        row = await self._database.read(lambda connection: connection.execute(query).first())
        return StoredRun(*row) if row else None

    async def claim(self, agent_id: str, abandoned_before: int) -> int | None:
        """Starts a run and returns its start time. None if one that started since `abandoned_before` is unfinished."""
        columns, fresh = conformance_runs.c, {"started_at": now_us(), "outcome": None}
        over = columns.outcome.is_not(None) | (columns.started_at < abandoned_before)
        insert = self._database.insert(conformance_runs).values(agent_id=agent_id, **fresh)
        claim = insert.on_conflict_do_update(index_elements=["agent_id"], set_=fresh, where=over)
        taken = claim.returning(columns.started_at)
        started_at: int | None = await self._database.write(lambda connection: connection.scalar(taken))
        return started_at

    async def finish(self, agent_id: str, started_at: int, outcome: bytes, *, judged: bool) -> None:
        this = (conformance_runs.c.agent_id == agent_id) & (conformance_runs.c.started_at == started_at)
        save = update(conformance_runs).where(this).values(outcome=outcome, **({"judged": outcome} if judged else {}))
        await self._database.write(lambda connection: connection.execute(save).close())
