"""Alerts that have yet to be delivered: a row for each receiver, until it has answered."""

import uuid
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Index,
    Integer,
    String,
    Table,
    delete,
    exists,
    insert,
    select,
    update,
)

from foundation.alerts.formats import Alert
from foundation.alerts.settings import AlertSettings, AlertType
from foundation.content.columns import ContentBytes
from foundation.schema import metadata, now_us

alerts = Table(
    "alerts",
    metadata,
    Column("id", String, primary_key=True),
    Column("receiver", String, nullable=False),
    Column("subject", String, nullable=False),
    Column("raised_at", BigInteger, nullable=False),
    Column("alert", ContentBytes, nullable=False),
    Column("due_at", BigInteger, nullable=False),  # A node claims an alert by moving this past the end of its post.
    Column("failures", Integer, nullable=False),
    Index("ix_alerts_due", "receiver", "due_at"),
    Index("ix_alerts_subject", "subject"),
)


class DueAlert(NamedTuple):
    id: str
    raised_at: int
    alert: bytes
    due_at: int
    failures: int


class AlertOutbox:
    def __init__(self) -> None:
        self.receivers: Mapping[str, AlertSettings] = {}

    def wants(self, kind: AlertType) -> bool:
        """Ask this before any work that only an alert needs."""
        return any(kind in receiver.events for receiver in self.receivers.values())

    def add(self, connection: Connection, alert: Alert) -> None:
        """Call it in the transaction that makes the change, so that there is an alert if and only if that commits."""
        now, stored = now_us(), alert.model_dump_json().encode()
        for name, receiver in self.receivers.items():
            if alert.type in receiver.events:
                row = {"id": f"msg_{uuid.uuid4().hex}", "receiver": name, "subject": alert.subject, "alert": stored}
                connection.execute(insert(alerts).values(**row, raised_at=now, due_at=now, failures=0))


def next_due(connection: Connection, receiver: str) -> DueAlert | None:
    other = alerts.alias()
    earlier = exists().where(
        other.c.subject == alerts.c.subject, other.c.receiver == receiver, other.c.raised_at < alerts.c.raised_at
    )
    query = select(*alerts.c[DueAlert._fields]).where(alerts.c.receiver == receiver, alerts.c.due_at <= now_us())
    row = connection.execute(query.where(~earlier).order_by(alerts.c.due_at).limit(1)).first()
    return DueAlert(*row) if row else None


def postpone(connection: Connection, due: DueAlert, later: DueAlert) -> bool:
    """False if another node has changed the alert since it was `due`."""
    unchanged = update(alerts).where(alerts.c.id == due.id, alerts.c.due_at == due.due_at)
    return connection.execute(unchanged.values(due_at=later.due_at, failures=later.failures)).rowcount == 1


def remove(connection: Connection, alert_id: str) -> None:
    connection.execute(delete(alerts).where(alerts.c.id == alert_id))


def remove_older(connection: Connection, before: int) -> list[str]:
    """Gives the receiver of each."""
    return list(connection.scalars(delete(alerts).where(alerts.c.raised_at < before).returning(alerts.c.receiver)))
