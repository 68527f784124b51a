"""A task's captured exchanges. They go with their task, or when they expire."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from sqlalchemy import Connection, Row, delete, exists, insert, select, update

from gateway.store.tables import captures, tasks

AT_EACH_END: Final = 20
"""A task keeps this many of its first exchanges, and as many of its last."""
_ROWS_AT_ONCE: Final = 500


class StoredCapture(NamedTuple):
    id: str
    task_id: str
    agent_id: str
    expires_at: int
    exchange: bytes
    is_new: bool


def save(connection: Connection, changed: Sequence[StoredCapture]) -> None:
    """Keeps nothing for a task that has been deleted."""
    for each in changed:
        of_task = captures.c.task_id == each.task_id
        rewrite = update(captures).where(of_task, captures.c.id == each.id).values(exchange=each.exchange)
        if connection.execute(rewrite).rowcount or not each.is_new:
            continue
        if not connection.scalar(select(exists().where(tasks.c.id == each.task_id))):
            continue
        number = max(connection.scalars(select(captures.c.number).where(of_task)), default=0) + 1
        row = each._asdict() | {"number": number}
        connection.execute(insert(captures).values({name: row[name] for name in captures.c.keys()}))  # noqa: SIM118
        if number > 2 * AT_EACH_END:
            between = captures.c.number.between(AT_EACH_END + 1, number - AT_EACH_END)
            connection.execute(delete(captures).where(of_task, between))


def read(connection: Connection, task_id: str, now: int) -> Sequence[Row[int, str, bytes]]:
    query = select(captures.c.number, captures.c.agent_id, captures.c.exchange)
    current = query.where(captures.c.task_id == task_id, captures.c.expires_at > now)
    return connection.execute(current.order_by(captures.c.number)).all()


def delete_expired(connection: Connection, now: int) -> int:
    """Also any that another node stored while its task was being deleted. Call again until it gives 0."""
    is_orphan = ~exists().where(tasks.c.id == captures.c.task_id)
    for stale in (captures.c.expires_at <= now, is_orphan):
        if ids := list(connection.scalars(select(captures.c.id).where(stale).limit(_ROWS_AT_ONCE))):
            return connection.execute(delete(captures).where(captures.c.id.in_(ids))).rowcount
    return 0
