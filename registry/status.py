"""Stores each agent's health, last card refresh and repair counts. Unlike its record, they are not kept in memory."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from sqlalchemy import Connection, select, update

from foundation.alerts.outbox import AlertOutbox
from foundation.database import Database, StoreUnavailable
from foundation.schema import now_us
from registry.alerts import health_alert
from registry.records import FAILING
from registry.tables import agent_repairs, agent_status, agents

HealthState: TypeAlias = Literal["unknown", "up", "down", "refused"]
"""`refused`: the agent answers, but does not accept the gateway's credential."""
JobKind: TypeAlias = Literal["probe", "refresh"]


@dataclass(frozen=True)
class AgentStatus:
    state: HealthState = "unknown"
    latency_ms: float | None = None
    probed_at: int | None = None
    last_error: str | None = None
    last_error_at: int | None = None
    refreshed_at: int | None = None
    refresh_error: str | None = None
    card_url: str | None = None
    etag: str | None = None
    repairs: dict[str, int] = field(default_factory=dict)


class StatusStore:
    def __init__(self, database: Database, alerts: AlertOutbox) -> None:
        self._database = database
        self._alerts = alerts
        self._repairs: Counter[tuple[str, str]] = Counter()

    async def of(self, ids: Sequence[str]) -> dict[str, AgentStatus]:
        columns = [column for column in agent_status.c if not column.name.endswith("_turn")]

        def query(connection: Connection) -> dict[str, AgentStatus]:
            found = {agent_id: AgentStatus() for agent_id in ids}
            for row in connection.execute(select(*columns).where(agent_status.c.agent_id.in_(ids))).mappings():
                fields = dict(row)
                agent_id = fields.pop("agent_id")
                found[agent_id] = AgentStatus(**fields)
            for repair in connection.execute(select(agent_repairs).where(agent_repairs.c.agent_id.in_(ids))):
                found[repair.agent_id].repairs[repair.kind] = repair.total
            return found

        return await self._database.read(query)

    async def ids_in(self, state: HealthState) -> set[str]:
        query = select(agent_status.c.agent_id).where(agent_status.c.state == state)
        return await self._database.read(lambda connection: set(connection.scalars(query)))

    async def failing(self, ids: Sequence[str]) -> set[str]:
        """Those of these agents that were down, or refused the credential, when they were last probed."""
        failed = agent_status.c.state.in_(FAILING)
        query = select(agent_status.c.agent_id).where(agent_status.c.agent_id.in_(ids), failed)
        return await self._database.read(lambda connection: set(connection.scalars(query)))

    async def claim(self, kind: JobKind, every: float, most: int) -> list[str]:
        """Claims up to `most` agents whose job last ran over `every` seconds ago, oldest first. One node gets each."""
        turn, now = agent_status.c[f"{kind}_turn"], now_us()
        overdue = turn <= now - int(every * 1e6)
        query = select(agent_status.c.agent_id).where(overdue).order_by(turn).limit(most)
        due = await self._database.read(lambda connection: connection.scalars(query).all())
        if not due:
            return []
        take = update(agent_status).where(agent_status.c.agent_id.in_(due), overdue).values({turn: now})
        taken = take.returning(agent_status.c.agent_id)
        return await self._database.write(lambda connection: list(connection.scalars(taken)))

    async def record_probe(
        self, agent_id: str, state: HealthState, latency_ms: float | None, error: str | None
    ) -> None:
        now, error, this = now_us(), error and _storable(error), agent_status.c.agent_id == agent_id
        failure = {"last_error": error, "last_error_at": now} if error else {}
        values = {"state": state, "latency_ms": latency_ms, "probed_at": now, "probe_turn": now, **failure}
        last = select(agents.c.name, agent_status.c.state).where(this, agents.c.id == agent_status.c.agent_id)

        def write(connection: Connection) -> None:
            was = connection.execute(last.with_for_update(of=agent_status)).first() if self._alerts.receivers else None
            if was and (alert := health_alert(agent_id, was.name, was.state, state, error)):
                self._alerts.add(connection, alert)
            connection.execute(update(agent_status).where(this).values(values))

        await self._database.write(write)

    async def record_refresh(self, agent_id: str, card_url: str | None, etag: str | None) -> None:
        if not (etag and card_url and etag.isascii() and etag.isprintable()) or "?" in card_url:
            card_url = etag = None  # A query may hold a secret, and this table is not sealed.
        await self._update(agent_id, refreshed_at=now_us(), refresh_error=None, card_url=card_url, etag=etag)

    async def record_refresh_error(self, agent_id: str, error: str) -> None:
        await self._update(agent_id, refresh_error=_storable(error))

    def count_repair(self, agent_id: str, kind: str) -> None:
        self._repairs[agent_id, kind] += 1

    async def flush(self) -> None:
        """Writes repair counts in batches, so that a repair costs a stream no write of its own."""
        if not self._repairs:
            return
        counts, self._repairs = sorted(self._repairs.items()), Counter()
        rows = [{"agent_id": agent_id, "kind": kind[:100], "total": total} for (agent_id, kind), total in counts]
        new = self._database.insert(agent_repairs)
        add = new.on_conflict_do_update(
            index_elements=list(agent_repairs.primary_key), set_={"total": agent_repairs.c.total + new.excluded.total}
        )
        with contextlib.suppress(StoreUnavailable):  # The counts are informative, so an outage may lose some.
            await self._database.write(lambda connection: connection.execute(add, rows).close())

    async def _update(self, agent_id: str, **values: Any) -> None:
        statement = update(agent_status).where(agent_status.c.agent_id == agent_id).values(values)
        await self._database.write(lambda connection: connection.execute(statement).close())


def _storable(text: str) -> str:
    """Cuts an error, which may quote anything that an agent sent, and removes characters that a database refuses."""
    return "".join(character if character.isprintable() else " " for character in text[:1000])
