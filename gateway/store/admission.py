"""Recording a message before it is sent: as a new task, as a task's next turn, or as a repeat of an earlier one."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, update

from a2a_wire.errors import A2AError, TaskNotFound, Unavailable, UnsupportedOperation
from foundation import audit
from foundation.database import Database
from foundation.schema import now_us
from foundation.statements import Lookup, Prepared
from gateway.delegation.terms import Spending, refuse_child
from gateway.rules.reasons import Reason, rejected
from gateway.rules.repeats import WINDOW_US
from gateway.store import accounts, journal, orders
from gateway.store.records import Delivery, Order, TaskRecord
from gateway.store.tables import commands, repeats, tasks
from gateway.store.webhooks import Webhook, save_webhook

_SEEN = Lookup(*repeats.c)
_NEW_TASKS, _NEW_COMMANDS, _NEW_REPEATS = (Prepared(insert(table)) for table in (tasks, commands, repeats))


@dataclass(slots=True)
class Arrival:
    task_id: str
    order: Order
    keys: list[bytes]
    entry: audit.Entry
    """For the audit log, which has it if and only if the message is stored."""
    webhook: Webhook | None = None
    task: TaskRecord | None = None
    """The new task. A follow-up has none."""
    parent_id: str = ""
    refusal: A2AError | None = None
    """Raised unless the message turns out to be a repeat, which joins its first attempt whatever has changed since."""


class Ticket(NamedTuple):
    """Names the command that a message became."""

    task_id: str
    number: int
    repeated: bool = False
    task: TaskRecord | None = None
    """A new task as it was stored, held by this node."""


class Admissions:
    def __init__(self, database: Database, node_id: str) -> None:
        self._database = database
        self._node_id = node_id

    def admit(self, arrival: Arrival) -> asyncio.Future[Ticket]:
        return self._database.write_with(self._admit, arrival)

    def _admit(self, connection: Connection, arrivals: list[Arrival]) -> list[Ticket | Exception]:
        # Two nodes that admit one message at once collide on its key. The loser is run again, and then finds it.
        now = now_us()
        seen = _earlier(connection, [key for arrival in arrivals for key in arrival.keys], now)
        results: list[Ticket | Exception] = []
        new_tasks, new_commands, new_keys = [], [], []
        for arrival in arrivals:
            result: Ticket | Exception | None = next(
                (seen[key] for key in arrival.keys if key in seen), arrival.refusal
            )
            if result is None and arrival.task:
                task = _adopted(connection, arrival.task, arrival.parent_id) if arrival.parent_id else arrival.task
                new_tasks.append(task.new_row(self._node_id))
                new_commands.append({"task_id": task.id, "number": 0, "payload": arrival.order.to_json()})
                result = Ticket(task.id, 0, task=task)
            elif result is None:
                result = self._follow_up(connection, arrival)
            if isinstance(result, Ticket):
                for key in arrival.keys:
                    if key not in seen:
                        seen[key] = Ticket(result.task_id, result.number, repeated=True)
                        new_keys.append({"key": key, "task_id": result.task_id, "number": result.number, "at": now})
            results.append(result)
        _NEW_TASKS.run(connection, new_tasks)
        _NEW_COMMANDS.run(connection, new_commands)
        _NEW_REPEATS.run(connection, new_keys)
        entries = []
        for arrival, result in zip(arrivals, results, strict=True):
            if isinstance(result, Ticket) and arrival.webhook:
                save_webhook(connection, result.task_id, arrival.webhook, replace=not result.repeated)
            if isinstance(result, Ticket) and not result.repeated:
                entries.append(arrival.entry)
        audit.write_entries(connection, entries)
        return results

    def _follow_up(self, connection: Connection, arrival: Arrival) -> Ticket | Exception:
        task = journal.record(connection, arrival.task_id, lock=True)
        if task is None:
            return TaskNotFound(f"Task not found: {arrival.task_id!r}.")
        if task.ended_at:
            return finished(task)
        return Ticket(task.id, orders.post(connection, self._database.signals, task.id, arrival.order))


def finished(task: TaskRecord) -> A2AError:
    return UnsupportedOperation(
        f"Task {task.id} is {task.state.word} and takes no more messages. "
        f"To go on, send a message with contextId {task.context_id} and no taskId.",
        metadata={"taskId": task.id, "contextId": task.context_id},
    )


def _earlier(connection: Connection, keys: list[bytes], now: int) -> dict[bytes, Ticket]:
    joinable = {}
    for row in _SEEN.run(connection, keys):
        outcome = journal.outcome(connection, row.task_id, row.number)
        # A follow-up that could not be delivered was never attempted, and its caller was told to send it again.
        undelivered = row.number and outcome and outcome.fault and isinstance(outcome.fault.error(), Unavailable)
        if row.at > now - WINDOW_US and not undelivered and journal.record(connection, row.task_id):
            joinable[row.key] = Ticket(row.task_id, row.number, repeated=True)
        else:
            connection.execute(delete(repeats).where(repeats.c.key == row.key, repeats.c.at == row.at))
    return joinable


def _adopted(connection: Connection, task: TaskRecord, parent_id: str) -> TaskRecord:
    """Places a task under its parent and draws on its ancestors' budgets, whose rows stay locked until the commit."""
    task = task.copy()
    parent = journal.record(connection, parent_id)
    line = journal.records(connection, [*parent.ancestors, parent_id], lock=True) if parent else {}
    if parent := line.get(parent_id):
        task.path, task.paused = f"{parent.path}{parent.id}/", parent.paused
    if parent is None or parent.ended_at:
        task.refuse(rejected(Reason.DENIED, "The parent task has ended, and its token with it."))
    elif refusal := refuse_child(list(line.values()), parent.children, parent.terms.max_children, task.leg.price):
        task.refuse(refusal)
    if not task.progress.refusal:
        accounts.charge(connection, line, Spending(usd=task.leg.price, tasks=1))
        connection.execute(update(tasks).where(tasks.c.id == parent_id).values(children=tasks.c.children + 1))
    if task.paused:
        task.progress.delivery = Delivery.RECORDED
    return task
