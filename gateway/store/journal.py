"""Reading tasks and their journals. Each function is a query for `Database.read`."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, LargeBinary, bindparam, func, select

from foundation.content.cipher import MARK
from gateway.machine.records import CommandOutcome, TaskRecord
from gateway.store import inbox, rows
from gateway.store.rows import StoredEvent
from gateway.store.tables import contexts, events, tasks

_RECORDS = select(tasks).where(tasks.c.id.in_(bindparam("ids", expanding=True)))
_EVENTS = select(*events.c["task_id", "seq", "at", "payload", "history"])
_SIZES = select(events.c.seq, func.length(events.c.payload) + func.coalesce(func.length(events.c.history), 0))
_OF_TASKS = _EVENTS.where(events.c.task_id.in_(bindparam("ids", expanding=True))).order_by(
    events.c.task_id, events.c.seq
)
_LAST = select(tasks.c.seq, tasks.c.readers, tasks.c.ended_at).where(tasks.c.id == bindparam("task"))


class JournalHead(NamedTuple):
    last_seq: int
    outcome: CommandOutcome | None
    readers: str
    has_ended: bool


class EventStart(NamedTuple):
    seq: int
    at: int
    is_artifact: bool
    payload: bytes


def records(connection: Connection, task_ids: Collection[str], *, lock: bool = False) -> dict[str, TaskRecord]:
    """Ids come from callers, so one that could not be ours is simply not found."""
    ids = [task_id for task_id in task_ids if len(task_id) == 36 and task_id.isprintable()]
    query = _RECORDS.order_by(tasks.c.id).with_for_update() if lock else _RECORDS
    return {row.id: rows.read_task(row) for row in connection.execute(query, {"ids": ids})}


def record(connection: Connection, task_id: str, *, lock: bool = False) -> TaskRecord | None:
    return records(connection, [task_id], lock=lock).get(task_id)


def events_of(connection: Connection, small: Sequence[TaskRecord], *, artifacts: bool) -> list[StoredEvent]:
    """The whole journals of small tasks, each up to its record's `seq`."""
    last = {task.id: task.seq for task in small}
    query = _OF_TASKS if artifacts else _OF_TASKS.where(~events.c.is_artifact)
    found = connection.execute(query, {"ids": list(last)}).all() if last else []
    return [_stored(row) for row in found if row.seq <= last[row.task_id]]


def first_events(
    connection: Connection, task_id: str, seqs: Sequence[int], most_bytes: int, fetch_bytes: int | None = None
) -> tuple[list[StoredEvent] | None, int]:
    """The first of these events whose rows come to `most_bytes`, at least one, and their size.

    If that is over `fetch_bytes`, only the size is given.
    """
    sizes: dict[int, int] = dict(connection.execute(_SIZES.where(_among(task_id, seqs))).all())
    count = total = 0
    for seq in seqs:
        if seq not in sizes or (count and total + sizes[seq] > most_bytes):
            break
        count, total = count + 1, total + sizes[seq]
    if fetch_bytes is not None and total > fetch_bytes:
        return None, total
    if not count:
        return [], 0
    found = {row[1]: _stored(row) for row in connection.execute(_EVENTS.where(_among(task_id, seqs[:count]))).all()}
    return [found[seq] for seq in seqs[:count] if seq in found], total


def _among(task_id: str, seqs: Sequence[int]) -> ColumnElement[bool]:
    low, high = min(seqs), max(seqs)
    which = events.c.seq.between(low, high) if high - low < len(seqs) else events.c.seq.in_(seqs)
    return (events.c.task_id == task_id) & which


def _stored(row: Sequence[Any]) -> StoredEvent:
    task_id, seq, at, payload, history = row
    return StoredEvent(task_id, seq, at, payload, history or b"")


def head(connection: Connection, task_id: str, command: int | None = None) -> JournalHead | None:
    """A task's last event, and what has come of one of its commands. `None` if the task is gone."""
    task = connection.execute(_LAST, {"task": task_id}).first()
    if task is None:
        return None
    # The outcome is read second, so that it is never older than the events.
    outcome = None if command is None else inbox.outcome(connection, task_id, command)
    return JournalHead(task.seq, outcome, task.readers, task.ended_at is not None)


def next_status(connection: Connection, task_id: str, after: int, last: int) -> int:
    """The first event after this one that is no artifact's, or `last` if there is none before that."""
    query = select(events.c.seq).where(_among(task_id, range(after + 1, last + 1)), ~events.c.is_artifact)
    return connection.scalar(query.order_by(events.c.seq).limit(1)) or last


def last_seq(connection: Connection, task_id: str) -> int:
    """By the journal itself, whatever the task's row says."""
    return connection.scalar(select(func.max(events.c.seq)).where(events.c.task_id == task_id)) or 0


def event_starts(connection: Connection, task_id: str, first: int, last: int, size: int) -> list[EventStart]:
    """These events, each cut to `size` bytes, and as stored: a large file in one is only named."""
    start = func.substr(events.c.payload, 1, size, type_=LargeBinary)
    query = select(events.c.seq, events.c.at, events.c.is_artifact, start).order_by(events.c.seq)
    found = connection.execute(query.where(events.c.task_id == task_id, events.c.seq.between(first, last)))
    starts = [EventStart(*row) for row in found]
    for index, event in enumerate(starts):
        if event.payload.startswith(MARK):  # Only a whole value can be decrypted.
            whole = connection.scalar(select(events.c.payload).where(_among(task_id, [event.seq])))
            starts[index] = event._replace(payload=(whole or b"")[:size])
    return starts


def remote_tasks(connection: Connection, task: TaskRecord, agent_id: str, task_ids: Sequence[str]) -> dict[str, str]:
    """The agent's id for each of these tasks that has the same caller and has been with this agent."""
    found = records(connection, task_ids)
    return {
        other.id: leg.remote_task
        for other in (found[task_id] for task_id in task_ids if task_id in found)
        for leg in other.progress.legs
        if other.asker_id == task.asker_id and leg.agent_id == agent_id and leg.remote_task
    }


def remote_context(connection: Connection, task: TaskRecord, agent_id: str) -> str | None:
    """The agent's id for the task's context: empty if it has none, `None` if an earlier task is about to learn it."""
    earlier = select(tasks).where(
        tasks.c.context_id == task.context_id,
        tasks.c.caller_id == task.caller_id,
        tasks.c.agent_id == agent_id,
        tasks.c.id < task.id,
        tasks.c.state == "submitted",
    )
    known = select(contexts.c.remote).where(
        contexts.c.context_id == task.context_id,
        contexts.c.caller_id == task.asker_id,
        contexts.c.agent_id == agent_id,
    )
    if remote := connection.scalar(known):
        return str(remote.decode())
    others = map(rows.read_task, connection.execute(earlier.limit(10)))
    if any(other.asker_id == task.asker_id and not other.leg.remote_task for other in others):
        return None
    return str((connection.scalar(known) or b"").decode())
