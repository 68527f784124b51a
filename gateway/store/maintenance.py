"""Queries for what no single runner can see: old tasks, tasks of removed agents, and trees that have stalled."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select

from foundation.callers import Caller
from foundation.schema import now_us
from gateway.blobs.rows import untie
from gateway.store.rows import credential_of
from gateway.store.tables import (
    captures,
    chats,
    commands,
    contexts,
    cookie_jars,
    events,
    expired_parents,
    files,
    idempotency,
    queue,
    summaries,
    task_secrets,
    task_words,
    tasks,
    waits,
    webhooks,
)
from gateway.store.task_counts import TaskCounts

_TASKS_AT_ONCE = 100
_ROWS_AT_ONCE = 2000
_CHAT_IS_EMPTY = ~exists().where(tasks.c.context_id == chats.c.context_id)


def delete_tasks(connection: Connection, which: ColumnElement[bool], task_counts: TaskCounts) -> int:
    """Deletes a few tasks with their dependent rows. Gives how many; call again until that is 0."""
    query = select(*tasks.c["id", "seq", "caller_id", "subject_id", "agent_id", "context_id", "root_id", "children"])
    rows, size = [], 0
    for row in connection.execute(query.where(which).limit(_TASKS_AT_ONCE).with_for_update(skip_locked=True)).all():
        if size < _ROWS_AT_ONCE:
            rows.append(row)
            size += row.seq
    ids = [row.id for row in rows]
    if not ids:
        return 0
    for table in (captures, events, commands, queue, files, webhooks, task_secrets, summaries, task_words):
        connection.execute(delete(table).where(table.c.task_id.in_(ids)))
    untie(connection, ids, now_us())
    connection.execute(delete(tasks).where(tasks.c.id.in_(ids)))
    _remember_parents(connection, [row for row in rows if row.children or row.root_id])
    task_counts.add(connection, [(row.caller_id, row.agent_id) for row in rows if row.seq], -1)
    for kept in (contexts, cookie_jars):  # These go with the last task of their conversation.
        in_context, asker = exists().where(tasks.c.context_id == kept.c.context_id), kept.c.caller_id
        acts_for_them = in_context.where(asker.startswith(tasks.c.caller_id + " " + tasks.c.subject_id))
        in_use = in_context.where(asker == tasks.c.caller_id) | (asker.contains(" ") & acts_for_them)
        connection.execute(delete(kept).where(kept.c.context_id.in_({row.context_id for row in rows}), ~in_use))
    connection.execute(delete(chats).where(chats.c.context_id.in_({row.context_id for row in rows}), _CHAT_IS_EMPTY))
    return len(ids)


def _remember_parents(connection: Connection, deleted: Sequence[Any]) -> None:
    """Notes whose these tasks were, for as long as any of their tree is left."""
    if parents := [
        {"root_id": row.root_id or row.id, "task_id": row.id, "caller_id": row.caller_id, "subject_id": row.subject_id}
        for row in deleted
        if row.children
    ]:
        connection.execute(insert(expired_parents), parents)
    if roots := {row.root_id or row.id for row in deleted}:
        is_left = exists().where(tasks.c.root_id == expired_parents.c.root_id)
        connection.execute(delete(expired_parents).where(expired_parents.c.root_id.in_(roots), ~is_left))


def finished_between(connection: Connection, whose: ColumnElement[bool], since: int, until: int) -> Sequence[Any]:
    """The first few, each with its `id` and `updated_at`."""
    query = select(tasks.c.id, tasks.c.updated_at).where(whose, tasks.c.ended_at.is_not(None))
    query = query.where(tasks.c.updated_at >= since, tasks.c.updated_at < until)
    return connection.execute(query.order_by(tasks.c.updated_at).limit(_TASKS_AT_ONCE)).all()


def delegated_for(connection: Connection, caller_id: str) -> list[str]:
    """The tasks that are below one of this caller's, or below one that acts for it, even if that has been deleted."""
    parent, gone = tasks.alias().c, expired_parents.c
    stored = select(func.coalesce(parent.root_id, parent.id).label("root_id"), parent.id).where(
        (parent.caller_id == caller_id) | (parent.subject_id == caller_id), parent.children > 0
    )
    expired = select(gone.root_id, gone.task_id).where((gone.caller_id == caller_id) | (gone.subject_id == caller_id))
    above = stored.union_all(expired).subquery()
    below = select(tasks.c.id).where(tasks.c.root_id == above.c.root_id, tasks.c.path.contains(above.c.id))
    return sorted(set(connection.scalars(below)))


def any_task(connection: Connection, which: ColumnElement[bool]) -> bool:
    return bool(connection.scalar(select(exists().where(which))))


def delete_empty_chats(connection: Connection, before: int) -> int:
    """For conversations whose every message was refused. Any other goes with its last task."""
    old = select(chats.c.context_id).where(chats.c.at < before, _CHAT_IS_EMPTY).limit(_ROWS_AT_ONCE).correlate(None)
    return connection.execute(delete(chats).where(chats.c.context_id.in_(old))).rowcount


def delete_idempotency_keys(connection: Connection, before: int) -> int:
    old = select(idempotency.c.key).where(idempotency.c.at < before).limit(_ROWS_AT_ONCE)
    return connection.execute(delete(idempotency).where(idempotency.c.key.in_(old))).rowcount


def delete_waits(connection: Connection, before: int) -> None:
    connection.execute(delete(waits).where(waits.c.until < before))


def any_active(connection: Connection, which: ColumnElement[bool]) -> bool:
    """Whether any of these tasks is unfinished, or still has a cancel to send."""
    return bool(
        connection.scalar(select(exists().where(which, tasks.c.ended_at.is_(None) | tasks.c.node.is_not(None))))
    )


def started_with(connection: Connection, holder: Caller) -> list[str]:
    """The unfinished tasks of one credential. A task that does not record its own counts for each of its caller's."""
    query = select(tasks.c.id, tasks.c.terms).where(tasks.c.caller_id == holder.id, tasks.c.ended_at.is_(None))
    return [row.id for row in connection.execute(query) if credential_of(row.terms) in ("", holder.credential_id)]


def agents_at_work(connection: Connection) -> list[str]:
    """Those that have unfinished tasks, or queued ones."""
    with_slots = select(tasks.c.active_agent_id).where(tasks.c.ended_at.is_(None))
    return list({*connection.scalars(with_slots.distinct()), *connection.scalars(select(queue.c.agent_id).distinct())})


def oldest_at(connection: Connection, agent_id: str) -> int | None:
    """When the oldest unfinished task that is now with this agent was created."""
    at_work = (tasks.c.active_agent_id == agent_id) & tasks.c.ended_at.is_(None)
    oldest: int | None = connection.scalar(select(func.min(tasks.c.created_at)).where(at_work))
    return oldest


def stalled_roots(connection: Connection, since: int) -> list[str]:
    """Roots of trees in which nothing has happened since `since`, and nothing waits for a person or in a queue.

    A root's question is for its caller. A child's is for the agent above it, which is no reason for the tree to idle.
    """
    member, queued = tasks.alias(), select(queue.c.task_id)
    awaits_person = member.c.ended_at.is_(None) & (
        member.c.hold.is_not(None) | member.c.paused | (member.c.state == "auth-required") | member.c.id.in_(queued)
    )
    alive = exists().where(member.c.root_id == tasks.c.id, (member.c.touched_at >= since) | awaits_person)
    query = select(tasks.c.id).where(
        tasks.c.ended_at.is_(None),
        tasks.c.root_id.is_(None),
        tasks.c.children > 0,
        tasks.c.touched_at < since,
        tasks.c.state.in_(["submitted", "working"]),
        tasks.c.hold.is_(None),
        ~tasks.c.paused,
        tasks.c.id.not_in(queued),
        ~alive,
    )
    return list(connection.scalars(query))
