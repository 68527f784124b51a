"""The tasks that wait for an agent with `queue_seconds`, in one line for each agent and caller."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, func, insert, select, update

from foundation.schema import now_us
from foundation.signals import Signals
from gateway.machine.agents import AgentInfo
from gateway.machine.effects import QueueEntry
from gateway.machine.records import Command, TaskRecord
from gateway.rules.queue_order import Place, next_in_line
from gateway.store import inbox
from gateway.store.capacity import AgentSlots, slots_held
from gateway.store.tables import queue, tasks

_PLACE = queue.c["task_id", "caller_id", "called", "retry_at", "turn_at"]
_IN_ORDER = queue.c["since", "task_id"]
_LINE = queue.c["agent_id", "caller_id"]
_LENGTHS = select(*_LINE, func.count().label("length")).group_by(*_LINE)
_WAITING = ~queue.c.called

# Where each line's front ends. This and the join both go by the index, so a long line is not read beyond its front.
_other = queue.alias()
_END = select(_other.c.since).where(_other.c.agent_id == queue.c.agent_id, _other.c.caller_id == queue.c.caller_id)
_END = _END.order_by(_other.c.since).limit(1).offset(bindparam("skip"))
_ENDS = select(*_LINE, func.coalesce(_END.scalar_subquery(), func.max(queue.c.since)).label("since")).group_by(*_LINE)
_ends = _ENDS.subquery()
_FRONTS = (
    select(queue.c.agent_id, *_PLACE)
    .where(queue.c.agent_id == _ends.c.agent_id, queue.c.caller_id == _ends.c.caller_id, queue.c.since <= _ends.c.since)
    .order_by(*_IN_ORDER)
)


class QueueLine(NamedTuple):
    agent_id: str
    caller_id: str


class Backlog(NamedTuple):
    agent_id: str
    tasks: int
    callers: int
    since: int


def is_behind(connection: Connection, agent: AgentInfo, caller_id: str) -> bool:
    """Whether a new task must queue although the agent has room: behind its caller's, or those that wait for room."""
    if not agent.queue_seconds:
        return False
    at_agent = queue.c.agent_id == agent.id
    own = exists().where(at_agent, queue.c.caller_id == caller_id)
    return bool(connection.scalar(select(own | exists().where(at_agent, queue.c.for_room, _WAITING))))


def join(connection: Connection, task: TaskRecord, entry: QueueEntry) -> None:
    place = {"task_id": task.id, "caller_id": task.caller_id, "called": False, "turn_at": now_us()}
    connection.execute(insert(queue), place | entry._asdict())


def leave(connection: Connection, task_id: str) -> None:
    connection.execute(delete(queue).where(queue.c.task_id == task_id))


def lines(connection: Connection) -> dict[QueueLine, int]:
    """Each one's length."""
    return {QueueLine(row.agent_id, row.caller_id): row.length for row in connection.execute(_LENGTHS)}


def fronts(connection: Connection, places: int) -> dict[QueueLine, list[Place]]:
    """The first so many places of each line, and any that joined at the same time as the last of them."""
    found = defaultdict(list)
    for agent_id, *columns in connection.execute(_FRONTS, {"skip": places - 1}):
        place = Place(*columns)
        found[QueueLine(agent_id, place.caller_id)].append(place)
    return found


def call_next(
    connection: Connection, signals: Signals, slots: AgentSlots, agent: AgentInfo, places: Sequence[Place]
) -> list[str]:
    """Gives free slots to those of `places` whose turn it is, and tells them so. Gives their ids.

    The places were read earlier, so one is passed over if it has changed, or if its task is being written.
    """
    now, called = now_us(), []
    for place in next_in_line(places, slots_held(connection, agent.id), agent.max_tasks, slots.share_of(agent), now):
        task, line = tasks.c.id == place.task_id, (queue.c.agent_id == agent.id) & _WAITING
        if not connection.scalar(select(tasks.c.id).where(task).with_for_update(skip_locked=True)):
            continue
        still_due = update(queue).where(queue.c.task_id == place.task_id, line, queue.c.retry_at <= now)
        if connection.execute(still_due.values(called=True)).rowcount:
            following = select(queue.c.task_id).where(line, queue.c.caller_id == place.caller_id).order_by(*_IN_ORDER)
            following = following.limit(1).with_for_update(skip_locked=True)
            connection.execute(update(queue).where(queue.c.task_id.in_(following)).values(turn_at=now))
            connection.execute(update(tasks).where(task).values(active_agent_id=agent.id))
            inbox.post(connection, signals, place.task_id, Command(kind="dequeue"))
            slots.take(agent.id)
            called.append(place.task_id)
    return called


def waits_for(agent_ids: Sequence[str]) -> ColumnElement[bool]:
    """Selects the tasks in these agents' queues."""
    return tasks.c.id.in_(select(queue.c.task_id).where(queue.c.agent_id.in_(agent_ids)))


def lengths(connection: Connection) -> dict[str, int]:
    """How many tasks wait for each agent."""
    counted = connection.execute(select(queue.c.agent_id, func.count()).group_by(queue.c.agent_id))
    return dict(counted.all())


def backlogs(connection: Connection, where: Sequence[ColumnElement[bool]]) -> list[Backlog]:
    """Sums up the queued tasks that meet the conditions, for each agent. The longest queue first."""
    sums = select(queue.c.agent_id, func.count(), func.count(queue.c.caller_id.distinct()), func.min(queue.c.since))
    sums = sums.where(exists().where(tasks.c.id == queue.c.task_id, *where)).group_by(queue.c.agent_id)
    return [Backlog(*row) for row in connection.execute(sums.order_by(func.count().desc(), queue.c.agent_id))]
