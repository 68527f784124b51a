"""The only way that a task changes: a commit by its writer, fenced by the epoch at which it took the task."""

import asyncio
from collections import Counter
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, insert, update

from foundation.database import Database
from foundation.schema import now_us
from foundation.statements import Lookup, Prepared
from gateway.blobs.rows import tie
from gateway.delegation.terms import Spending, remaining
from gateway.machine.admission import must_queue, refuse_reservation
from gateway.machine.agents import AgentInfo
from gateway.machine.effects import Effects, QueueEntry
from gateway.machine.records import Command, TaskRecord
from gateway.store import accounts, backends, decisions, inbox, journal, queue, reading_nodes, task_secrets, trees
from gateway.store.alerts import TaskAlerts
from gateway.store.capacity import AgentSlots, SlotAnswer
from gateway.store.tables import commands, contexts, events, files, task_locks, tasks
from gateway.store.task_counts import TaskCounts
from gateway.store.usage import DailyUsage
from gateway.store.webhooks import mark_due
from gateway.store.workspace_limits import WorkspaceLimits

_INDEXED = ("state", "reason", "updated_at", "ended_at", "active_agent_id", "node", "wake_at")
_indexed = itemgetter(*_INDEXED)
_FENCE = Lookup(
    *tasks.c[("id", "epoch", "version", "commands", "readers", "pushed", "children", "has_secrets", *_INDEXED)]
)
_UPDATE, _UPDATE_UNINDEXED = (Prepared(update(tasks).where(tasks.c.id == bindparam("task"))) for _ in range(2))
_ANSWER = Prepared(update(commands).where(commands.c.task_id == bindparam("task"), commands.c.number == bindparam("n")))
_APPEND = Prepared(insert(events))


class Fenced(Exception):
    """Another node has taken the task. This one must neither write nor send for it."""


class Commit(NamedTuple):
    task: TaskRecord
    """Read for what never changes: its ids, its epoch and, once it has ended, what it has spent."""
    columns: dict[str, Any]
    effects: Effects
    events: list[dict[str, Any]]
    """The rows of `effects.entries`."""
    blob_ids: list[str]


class Receipt(NamedTuple):
    released: bool
    commands: int
    pushed: bool
    wake: list[str]
    """Tasks that this commit has left a command for."""


class Commits:
    def __init__(
        self,
        database: Database,
        task_counts: TaskCounts,
        usage: DailyUsage,
        per_agent: AgentSlots,
        per_workspace: WorkspaceLimits,
        alerts: TaskAlerts,
    ) -> None:
        self._database = database
        self._task_counts = task_counts
        self._usage = usage
        self._per_agent = per_agent
        self._per_workspace = per_workspace
        self._alerts = alerts
        self._learn = Prepared(database.insert(contexts).on_conflict_do_nothing())
        self._relay = Prepared(database.insert(files).on_conflict_do_nothing())

    def write(self, commit: Commit) -> asyncio.Future[Receipt]:
        task, effects = commit.task, commit.effects
        shares_accounts = (task.path or task.terms.workspace) and any(effects.spent)
        serial = effects.reserve or effects.end_children or effects.uncounted or shares_accounts
        locks = task_locks(task.id, *task.ancestors) if serial else task_locks(task.id)
        return self._database.write_with(self._write, commit, serial=bool(serial), locks=locks)

    def _write(self, connection: Connection, commits: list[Commit]) -> list[Receipt | Exception]:
        stored = {row.id: row for row in _FENCE.run(connection, [commit.task.id for commit in commits])}
        results: list[Receipt | Exception] = []
        updates: list[dict[str, Any]] = []
        unindexed: list[dict[str, Any]] = []
        applied: list[tuple[Commit, Receipt]] = []
        for commit in commits:
            task, columns, effects, *_ = commit
            row = stored.get(task.id)
            if row is None or row.epoch != task.epoch:
                results.append(Fenced())
            elif row.version == columns["version"]:  # It went through before, and the reply was lost.
                results.append(Receipt(row.node is None, row.commands, row.pushed, []))
            else:
                released = effects.release and row.commands == effects.seen
                holder = {"node": None, "wake_at": effects.wake_at} if released else {"node": row.node, "wake_at": None}
                values = {"task": row.id, **columns, **holder}
                if columns["active_agent_id"] is None:  # It is whatever the reservation or the queue makes it.
                    values["active_agent_id"] = "" if effects.reserve or effects.enqueued else row.active_agent_id
                if _indexed(values) == row[-len(_INDEXED) :]:  # As after a chunk. SQLite would rewrite every index.
                    unindexed.append({name: value for name, value in values.items() if name not in _INDEXED})
                else:
                    updates.append(values)
                receipt = Receipt(released, row.commands, row.pushed, [])
                results.append(receipt)
                applied.append((commit, receipt))
        if not applied:
            return results
        _UPDATE.run(connection, updates)
        _UPDATE_UNINDEXED.run(connection, unindexed)
        self._append(connection, [commit for commit, _ in applied])
        if pushed := [commit.task.id for commit, receipt in applied if receipt.pushed and commit.effects.entries]:
            mark_due(connection, pushed)
        for (task, columns, effects, *_), receipt in applied:
            if receipt.released and columns["ended_at"] and stored[task.id].has_secrets:
                task_secrets.forget(connection, [task.id])
            if effects.held and columns["hold"]:
                self._alerts.held(connection, task, columns["hold"], columns["active_agent_id"])
            self._settle(connection, task, effects, receipt.wake, has_children=stored[task.id].children > 0)
        if self._database.shared:
            changed = [stored[task.id] for (task, _, effects, *_), _ in applied if effects.entries or effects.outcomes]
            reading_nodes.tell(connection, self._database.signals, {row.id: row.readers for row in changed})
        return results

    def _append(self, connection: Connection, commits: list[Commit]) -> None:
        entries, answers, learnt, relayed, opened = [], [], [], [], []
        for task, _, effects, event_rows, blob_ids in commits:
            entries += event_rows
            tie(connection, task.id, blob_ids)
            for number, outcome in effects.outcomes.items():
                answers.append({"task": task.id, "n": number, "outcome": outcome.to_json()})
            for agent_id, remote in effects.contexts.items():
                owner = {"context_id": task.context_id, "caller_id": task.asker_id, "agent_id": agent_id}
                learnt.append({**owner, "remote": remote.encode()})
            if effects.homes or effects.results:
                backends.write(self._database, connection, task, effects)
            if effects.decisions:
                decisions.write(connection, task, effects.decisions)
            for file in effects.files:
                relayed.append({"task_id": task.id, **file._asdict(), "url": file.url.encode()})
            if effects.entries and effects.entries[0].seq == 1:
                opened.append((task.caller_id, task.agent_id))
        _APPEND.run(connection, entries)
        _ANSWER.run(connection, answers)
        self._learn.run(connection, learnt)
        self._relay.run(connection, relayed)
        self._task_counts.add(connection, opened, 1)
        if ended := [commit.task for commit in commits if commit.effects.ends]:
            self._usage.add(connection, ended)

    def _settle(
        self, connection: Connection, task: TaskRecord, effects: Effects, wake: list[str], *, has_children: bool
    ) -> None:
        """Charges the task's ancestors, ends its descendants, queues it or reserves its next leg. Adds to `wake`."""
        signals = self._database.signals
        if effects.journalled_bytes:
            lower = tasks.c.inbox_bytes - effects.journalled_bytes
            connection.execute(update(tasks).where(tasks.c.id == task.id).values(inbox_bytes=lower))
        if any(effects.spent):
            accounts.charge(connection, [*task.ancestors, task.id], effects.spent)
            self._alerts.charged(connection, task.root_id, effects.spent)
            wake += accounts.stop_overspent(connection, signals, [*task.ancestors, task.id])
        if task.terms.workspace:
            self._per_workspace.charge(connection, task, usd=effects.spent.usd, count=-effects.uncounted)
        if effects.end_children and has_children:
            command = Command(kind="end", ending=effects.end_children)
            wake += inbox.post_to_open(connection, signals, trees.below(task), command)
        if effects.dequeued:
            queue.leave(connection, task.id)
        if effects.enqueued:
            queue.join(connection, task, effects.enqueued)
        if effects.reserve:
            inbox.post(connection, signals, task.id, self._reserve(connection, task, effects.reserve))
            wake.append(task.id)

    def _reserve(self, connection: Connection, task: TaskRecord, agent: AgentInfo) -> Command:
        """Takes room and the price at the agent. Gives `admit` or `refuse`, to be posted in the same transaction."""
        full = self._per_agent.ask(connection, agent, task.caller_id, Counter(), may_wait=False) is not SlotAnswer.FREE
        line = journal.records(connection, [*task.ancestors, task.id], lock=True)
        month = self._per_workspace.binding(connection, task.workspace, task) if task.workspace else None
        if refusal := refuse_reservation(agent, remaining(line.values()), month, full=full):
            return Command(kind="refuse", ending=refusal)
        if task.workspace:
            self._per_workspace.charge(connection, task, usd=agent.price)
        accounts.charge(connection, line, Spending(usd=agent.price))
        self._alerts.charged(connection, task.root_id, Spending(usd=agent.price))
        now, behind = now_us(), queue.is_behind(connection, agent, task.caller_id)
        if queued := must_queue(agent, now, full=full, behind=behind):
            queue.join(connection, task, QueueEntry(agent.id, now, for_room=full))
        else:
            connection.execute(update(tasks).where(tasks.c.id == task.id).values(active_agent_id=agent.id))
            self._per_agent.take(agent.id)
        return Command(kind="admit", price=agent.price, queued=queued)
