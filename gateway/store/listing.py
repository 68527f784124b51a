"""Lists of tasks, the most recently updated first."""

import base64
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, exists, func, literal_column, select

from a2a_wire.errors import InvalidParams
from a2a_wire.lifecycle import TERMINAL
from a2a_wire.types import TaskState
from foundation.caller_store import callers, is_called
from gateway.delegation.terms import MICRO
from gateway.machine.records import TaskRecord
from gateway.reasons import Reason
from gateway.store import journal, rows, task_counts
from gateway.store.tables import HANDED, UNSUCCESSFUL, queue, task_words, tasks

MOST_COUNTED: Final = 10_000
"""A listing counts no further than this, and a search for words takes only so many matches, the newest."""

_FEW_AT_AGENT = 30_000
"""With more tasks than this, a walk through everybody's meets enough of an agent's sooner than its index does."""

_AWAITED = func.coalesce(func.nullif(tasks.c.active_agent_id, ""), tasks.c.agent_id)
_CURSOR = re.compile(rb"(\d{1,18}) ([0-9a-f-]{36})")


class Approver(NamedTuple):
    """The tasks that an approver decides: its workspaces' or, if it is in none, those that are no workspace's."""

    workspaces: Collection[str]
    owned_ids: Collection[str]
    """The agents of its workspaces, or else of all. A task that no workspace pays for is its agent's owner's."""

    def condition(self) -> ColumnElement[bool]:
        is_unpaid, is_at_owned = tasks.c.workspace.is_(None), _AWAITED.in_(self.owned_ids)
        if self.workspaces:
            return tasks.c.workspace.in_(self.workspaces) | (is_unpaid & is_at_owned)
        return is_unpaid & ~is_at_owned


@dataclass(frozen=True, kw_only=True)
class Selection:
    caller_ids: Collection[str] | None = None
    agent_ids: Collection[str] | None = None
    handled_by: Collection[str] | None = None
    """Tasks that were started with one of these agents, or are now with one."""
    active_ids: Collection[str] | None = None
    """Tasks that are now with one of these agents. One that is with a person counts under its first agent."""
    approver: Approver | None = None
    direct: bool = False
    """Calls that an agent answered with a message or an error are listed too."""
    context_id: str = ""
    state: TaskState | None = None
    unfinished: bool = False
    failed: bool = False
    """Only tasks that failed or were rejected."""
    queued: bool = False
    """Only tasks in a queue. `handled_by` then names the agents that they wait for."""
    held: bool = False
    """Only tasks that wait for an approval or are with a person."""
    since: int | None = None
    until: int | None = None
    """Both are of a task's last status. `until` itself is left out."""
    reason: Reason | Literal["none"] | None = None
    among: Select[Any] | None = None
    """Ids that take in all of the selected tasks, and are the quickest way to them."""

    @property
    def only_open(self) -> bool:
        return self.held or self.unfinished or self.queued or (self.state is not None and self.state not in TERMINAL)

    def conditions(self) -> list[ColumnElement[bool]]:
        where = [(tasks.c.seq > 0) | tasks.c.ended_at.is_not(None) if self.direct else tasks.c.seq > 0]
        if self.among is not None:
            where.append(tasks.c.id.in_(self.among))
        if self.caller_ids is not None:
            where.append(tasks.c.caller_id.in_(self.caller_ids))
        if self.agent_ids is not None:
            where.append(tasks.c.agent_id.in_(self.agent_ids))
        if self.queued:
            at = [] if self.handled_by is None else [queue.c.agent_id.in_(self.handled_by)]
            where.append(tasks.c.id.in_(select(queue.c.task_id).where(*at).correlate(None)))
        elif self.handled_by is not None:
            where.append(tasks.c.agent_id.in_(self.handled_by) | tasks.c.active_agent_id.in_(self.handled_by))
        if self.active_ids is not None:
            where.append(_AWAITED.in_(self.active_ids))
        if self.approver:
            where.append(self.approver.condition())
        if self.context_id:
            where.append(tasks.c.context_id == self.context_id.replace("\0", "\1"))  # No stored id has either.
        if self.state:
            where.append(tasks.c.state == self.state.word)
        if self.failed:
            where.append(tasks.c.state != TaskState.CANCELED.word)
        if self.held:
            where.append(tasks.c.hold.is_not(None))
        if self.only_open:
            where.append(tasks.c.ended_at.is_(None))
        if self.since is not None:
            where.append(tasks.c.updated_at >= self.since)
        if self.until is not None:
            where.append(tasks.c.updated_at < self.until)
        if self.reason:
            where.append(tasks.c.reason.is_(None) if self.reason == "none" else tasks.c.reason == self.reason.value)
        if self.failed or isinstance(self.reason, Reason) or self.state in TERMINAL - {TaskState.COMPLETED}:
            where.append(literal_column(UNSUCCESSFUL))
        return where


class Listing(NamedTuple):
    tasks: list[TaskRecord]
    cursor: str
    total: int
    """One more than `MOST_COUNTED` stands for any number above it."""


def counted_page(connection: Connection, selection: Selection, cursor: str, size: int) -> Listing:
    selection = _narrowed(connection, selection)
    found, following = page(connection, selection, cursor, size)
    return Listing(found, following, _count_some(connection, selection) if cursor or following else len(found))


def search(connection: Connection, selection: Selection, hashes: Sequence[str], cursor: str, size: int) -> Listing:
    """As `counted_page`, of the tasks that have all of these words. They come from `Summaries.hashes_for`."""
    before = _position(cursor) if cursor else None
    matches = _matches(connection, _narrowed(connection, selection), hashes) if hashes else []
    left = sorted((match for match in matches if before is None or match < before), reverse=True)
    records = journal.records(connection, [task_id for _, task_id in left[:size]])
    found = [records[task_id] for _, task_id in left[:size] if task_id in records]
    return Listing(found, _cursor(*left[size - 1]) if len(left) > size else "", len(matches))


def _narrowed(connection: Connection, selection: Selection) -> Selection:
    """Spares a filter by agent, over all callers, from reading every task to find an agent's few."""
    agent_ids = selection.agent_ids if selection.handled_by is None else selection.handled_by
    if agent_ids is None or selection.caller_ids is not None or selection.only_open or selection.context_id:
        return selection
    among = _handled_by(agent_ids)
    found = connection.execute(select(func.count()).select_from(among.limit(_FEW_AT_AGENT + 1).subquery())).scalar_one()
    return replace(selection, among=among) if found <= _FEW_AT_AGENT else selection


def _handled_by(agent_ids: Collection[str]) -> Select[Any]:
    """The index of agents' tasks begins with the caller, so this steps through it from each caller to the next."""
    task = tasks.alias("task").c
    first = select(func.min(task.caller_id).label("id")).cte("each_caller", recursive=True)
    following = select(func.min(task.caller_id)).where(task.caller_id > first.c.id).scalar_subquery()
    each_caller = first.union_all(select(following).where(first.c.id.is_not(None)))
    started = select(task.id).where(task.caller_id.in_(select(each_caller.c.id)), task.agent_id.in_(agent_ids))
    handed = select(task.id).where(literal_column(HANDED), task.active_agent_id.in_(agent_ids))
    return select(started.union_all(handed).subquery().c.id)


def _matches(connection: Connection, selection: Selection, hashes: Sequence[str]) -> list[tuple[int, str]]:
    """Reads the words of the selected tasks if those are few. Otherwise it goes through all words, the newest first."""
    has_words: list[ColumnElement[bool]] = [task_words.c.hashes.like(f"%{each}%") for each in hashes]
    query = select(tasks.c.updated_at, tasks.c.id)
    if _count_some(connection, selection) <= MOST_COUNTED:
        query = query.where(*selection.conditions(), exists().where(task_words.c.task_id == tasks.c.id, *has_words))
    else:
        if selection.until is not None:  # A task is older than its last status.
            has_words.append(task_words.c.task_id < rows.first_id_at(selection.until + MICRO))
        is_selected = exists().where(tasks.c.id == task_words.c.task_id, *selection.conditions()).correlate(task_words)
        newest = select(task_words.c.task_id).where(*has_words, is_selected).order_by(task_words.c.task_id.desc())
        query = query.where(tasks.c.id.in_(newest.limit(MOST_COUNTED + 1)))
    return [(at, task_id) for at, task_id in connection.execute(query)]


def _count_some(connection: Connection, selection: Selection) -> int:
    some = select(tasks.c.seq).where(*selection.conditions()).limit(MOST_COUNTED + 1)
    return connection.execute(select(func.count()).select_from(some.subquery())).scalar_one()


def page(connection: Connection, selection: Selection, cursor: str, size: int) -> tuple[list[TaskRecord], str]:
    """Gives the tasks, and the cursor of the next page if there is one."""
    query = select(tasks).where(*selection.conditions())
    if cursor:
        at, task_id = _position(cursor)
        query = query.where(tasks.c.updated_at <= at, (tasks.c.updated_at < at) | (tasks.c.id < task_id))
    # Few tasks are open, or share a context. Sorting by an expression has SQLite find those few by their own index,
    # where it would otherwise walk all of the caller's tasks in order.
    are_few = selection.only_open or selection.context_id or selection.among is not None
    time = tasks.c.updated_at + 0 if are_few else tasks.c.updated_at
    page = connection.execute(query.order_by(time.desc(), tasks.c.id.desc()).limit(size + 1)).all()
    found = [rows.read_task(row) for row in page[:size]]
    more = len(page) > size
    return found, cursor_after(found[-1]) if more else ""


def cursor_after(task: TaskRecord) -> str:
    return _cursor(task.updated_at, task.id)


def count(connection: Connection, selection: Selection) -> int:
    caller_ids, agent_ids = selection.caller_ids, selection.agent_ids
    if caller_ids is not None and selection == Selection(caller_ids=caller_ids, agent_ids=agent_ids):
        return task_counts.total(connection, caller_ids, agent_ids)
    return connection.execute(select(func.count()).where(*selection.conditions())).scalar_one()


def callers_named(connection: Connection, name: str) -> list[str]:
    return list(connection.scalars(select(callers.c.id).where(is_called(name))))


def _cursor(updated_at: int, task_id: str) -> str:
    return base64.urlsafe_b64encode(f"{updated_at} {task_id}".encode()).decode()


def _position(cursor: str) -> tuple[int, str]:
    try:
        match = _CURSOR.fullmatch(base64.urlsafe_b64decode(cursor))
    except ValueError:
        match = None
    if match is None:
        raise InvalidParams("The page token is not one that this gateway gave. Start again without it.")
    return int(match[1]), match[2].decode()
