"""A task's commands. Any node may post one, inside a transaction, and then calls `Node.wake` for the task."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, insert, select, update

from a2a_wire.errors import A2AError, TooLarge
from foundation.database import Database
from foundation.signals import Signals
from gateway.blobs.rows import tie
from gateway.delegation.terms import Allowance, Spending
from gateway.machine.inputs import InboxRead
from gateway.machine.records import Command, CommandOutcome, InboxItem, TaskRecord
from gateway.store import rows
from gateway.store.codec import Codec, Encoded
from gateway.store.tables import commands, tasks

TOPIC = "command"

_SHARED = select(
    *tasks.c["epoch", "commands", "paused"],
    *tasks.c["budget_usd", "budget_tokens", "budget_tasks", "spent_usd", "spent_tokens", "spent_tasks"],
).where(tasks.c.id == bindparam("task"))
_UNANSWERED = (
    select(commands.c.number, commands.c.payload)
    .where(commands.c.task_id == bindparam("task"), commands.c.outcome.is_(None))
    .where(commands.c.number.between(bindparam("first"), bindparam("last")))
    .order_by(commands.c.number)
)
_ONE = (commands.c.task_id == bindparam("task")) & (commands.c.number == bindparam("n"))
_PAYLOAD, _OUTCOME = select(commands.c.payload).where(_ONE), select(commands.c.outcome).where(_ONE)


def post(connection: Connection, signals: Signals, task_id: str, command: Command) -> int:
    """Gives the command's number. It is stored as it is, so it must hold no content of a caller's."""
    return _post(connection, signals, task_id, command.to_json(), 0)


def post_counted(
    connection: Connection, signals: Signals, task: TaskRecord, command: Encoded, task_bytes: int
) -> int | A2AError:
    """For a command that holds a caller's content, which counts against the task's size. `task` must be locked."""
    if task.size + task.inbox_bytes + command.size > task_bytes:
        return TooLarge(f"The message would take the task past its limit of {task_bytes} bytes.")
    tie(connection, task.id, command.blob_ids)
    return _post(connection, signals, task.id, command.stored, command.size)


def post_to_open(connection: Connection, signals: Signals, which: ColumnElement[bool], command: Command) -> list[str]:
    query = select(tasks.c.id).where(which, tasks.c.ended_at.is_(None)).order_by(tasks.c.id).with_for_update()
    task_ids = list(connection.scalars(query))
    for task_id in task_ids:
        post(connection, signals, task_id, command)
    return task_ids


async def read(database: Database, codec: Codec, task: TaskRecord, after: int) -> InboxRead | None:
    """`None` if the task has another writer now."""

    def query(connection: Connection) -> tuple[Any, Sequence[Any]]:
        row = connection.execute(_SHARED, {"task": task.id}).first()
        if row is None or row.epoch != task.epoch:
            return None, []
        wanted = {"task": task.id, "first": after + 1, "last": row.commands}
        return row, connection.execute(_UNANSWERED, wanted).all() if row.commands > after else []

    row, found = await database.read(query)
    if row is None:
        return None
    return InboxRead(
        items=[await _decoded(codec, number, payload) for number, payload in found],
        last=row.commands,
        paused=row.paused,
        budget=Allowance(row.budget_usd, row.budget_tokens, row.budget_tasks),
        spent=Spending(row.spent_usd, row.spent_tokens, row.spent_tasks),
    )


async def item(database: Database, codec: Codec, task_id: str, number: int) -> InboxItem:
    stored = await database.read(lambda connection: connection.scalar(_PAYLOAD, {"task": task_id, "n": number}))
    return await _decoded(codec, number, stored or b"")


async def _decoded(codec: Codec, number: int, stored: bytes) -> InboxItem:
    payload = await codec.decode(stored)
    return InboxItem(number, rows.read_command(payload), len(payload) if number else 0)


def outcome(connection: Connection, task_id: str, number: int) -> CommandOutcome | None:
    stored = connection.scalar(_OUTCOME, {"task": task_id, "n": number})
    return rows.read_outcome(stored) if stored else None


def _post(connection: Connection, signals: Signals, task_id: str, payload: bytes, size: int) -> int:
    # If nobody holds the task, the wake time has some node take it up.
    changes = {"commands": tasks.c.commands + 1, "inbox_bytes": tasks.c.inbox_bytes + size, "wake_at": 0}
    counted = update(tasks).where(tasks.c.id == task_id).values(changes).returning(tasks.c.commands, tasks.c.node)
    number, holder = connection.execute(counted).one()
    connection.execute(insert(commands), {"task_id": task_id, "number": number, "payload": payload})
    if holder not in (None, signals.node_id):
        signals.send(connection, TOPIC, [task_id], to=holder)
    return int(number)
