"""The store. It keeps only what was committed, and each method is one transaction of `gateway/store`."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from a2a_wire.types import Task
from a2a_wire.v1 import read_event
from benchmarks.simulation.evidence import Budget, Charge, MonthCharge, Request, StoredEvent, TaskEvidence
from benchmarks.simulation.queues import Queues
from benchmarks.simulation.scene import Scene
from gateway.delegation import terms
from gateway.delegation.terms import Allowance, Spending, Terms
from gateway.machine import admission
from gateway.machine.agents import AgentInfo
from gateway.machine.effects import Effects, LookUp, QueueEntry
from gateway.machine.inputs import InboxRead, LookedUp
from gateway.machine.outgoing import brief
from gateway.machine.records import Command, InboxItem, TaskProgress, TaskRecord
from gateway.reasons import Reason, failed
from gateway.rules.fold import MESSAGES, Fold, JournalEntry
from gateway.rules.months import Month, month_of

_PROGRESS, _TERMS = TypeAdapter(TaskProgress), TypeAdapter(Terms)
_WRITERS_COLUMNS = ("updated_at", "touched_at", "state", "reason", "hold", "seq", "size", "ended_at", "version")
_read_columns = attrgetter(*_WRITERS_COLUMNS)


class Commit(NamedTuple):
    """A task's record as it was when its effects were taken."""

    epoch: int
    version: int
    columns: tuple[Any, ...]
    progress: bytes
    active_agent: str | None
    effects: Effects

    @classmethod
    def of(cls, task: TaskRecord, effects: Effects) -> "Commit":
        progress = _PROGRESS.serializer.to_json(task.progress, exclude_defaults=True, by_alias=True)
        return cls(task.epoch, task.version, _read_columns(task), progress, task.active_agent_id, effects)


@dataclass(slots=True)
class Row:
    task: TaskRecord
    """The columns. Its `progress` is out of date: use `Store.record`."""
    evidence: TaskEvidence
    """Holds the stored JSON of the progress, the journal and the outcomes."""
    line: list["Row"]
    """From the root down to this row."""
    node: str | None
    wake_at: int | None = None
    active_agent: str = ""
    commands: list[InboxItem] = field(default_factory=list)
    below: list["Row"] = field(default_factory=list)
    parsed: list[JournalEntry] = field(default_factory=list)
    """As much of the journal as has been read back."""


class Store:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._clock = scene.clock
        self._contexts: dict[tuple[str, str, str], str] = {}
        self._homes: dict[tuple[str, str, str], str] = {}
        self.rows: dict[str, Row] = {}
        self._queues = Queues(scene, self._slots_held, self._dequeue)
        self.on_due: Callable[[Row], None] = lambda row: None
        """A task has a new command, or has come free."""
        self.on_events: Callable[[Row], None] = lambda row: None

    # Admission and commands

    def admit(self, task: TaskRecord, agent: AgentInfo, command: Command, evidence: TaskEvidence, node: str) -> Row:
        parent = self.rows.get(evidence.parent)
        above = parent.line if parent else []
        records = {row.task.id: self.record(row) if row.task.ended_at else row.task for row in above}
        full, behind = self.is_full(agent), self._queues.is_behind(agent, task.caller_id)
        month = self._month(parent.task if parent else task)
        charge = admission.reserve_first_leg(task, agent, evidence.parent, records, month, full=full, behind=behind)
        self._charge_month(task, task.spent.usd, task.progress.counted, is_price=True)
        if task.progress.queued:
            self._queues.join(evidence, QueueEntry(agent.id, task.leg.started_at, for_room=full))
        row = self.rows[task.id] = Row(copy(task), evidence, [], node)
        row.line = [*above, row]
        for ancestor in above:
            ancestor.below.append(row)
        if parent and charge:
            parent.task.children += 1
            self._charge(above, charge, is_price=True)
        now = self._clock.now
        evidence.progress = _PROGRESS.dump_json(task.progress, exclude_defaults=True)
        evidence.budgets.append(Budget(now, *task.budget))
        evidence.charges.append(Charge(now, task.spent.usd, 0, is_price=True))
        evidence.pauses.append((now, task.paused))
        self._set_active(row, task.active_agent_id)
        self._add_command(row, command)
        return row

    def is_full(self, agent: AgentInfo) -> bool:
        if agent.max_tasks > len(self.rows):
            return False
        return sum(row.active_agent == agent.id for row in self.rows.values()) >= agent.max_tasks

    def _slots_held(self, agent_id: str) -> Counter[str]:
        return Counter(row.task.caller_id for row in self.rows.values() if row.active_agent == agent_id)

    def _dequeue(self, task_id: str, agent_id: str) -> None:
        self._set_active(self.rows[task_id], agent_id)
        self.post(self.rows[task_id], Command(kind="dequeue"))

    def post(self, row: Row, command: Command) -> None:
        self._add_command(row, command)
        row.task.commands, row.wake_at = len(row.commands) - 1, 0
        self.on_due(row)

    def post_to_open(self, rows: list[Row], command: Command) -> None:
        for row in rows:
            if not row.task.ended_at:
                self.post(row, command)

    def set_paused(self, row: Row, *, paused: bool) -> None:
        for each in (rows := [row, *row.below]):
            each.task.paused = paused
            each.evidence.pauses.append((self._clock.now, paused))
        self.post_to_open(rows, Command(kind="look"))

    def lower_budget(self, row: Row, budget: Allowance) -> None:
        row.task.budget = row.task.budget.within(budget)
        row.evidence.budgets.append(Budget(self._clock.now, *row.task.budget))
        self._stop_overspent([row])
        self.post_to_open([row], Command(kind="look"))

    def _add_command(self, row: Row, command: Command) -> None:
        request = Request(self._clock.now, command.kind, extensions=command.extensions, if_seq=command.if_seq)
        if command.request:
            message = command.request.message
            request.text, request.message_id = message.parts[-1].text or "", message.message_id
            request.renews = command.renews
            request.has_metadata, request.handoff = (
                bool(message.metadata),
                command.handoff.to if command.handoff else "",
            )
        self._scene.trace.note(row.task.id, "store", (len(row.commands), command))
        row.commands.append(InboxItem(len(row.commands), command, len(request.text)))
        row.evidence.requests.append(request)

    # Reading

    def record(self, row: Row) -> TaskRecord:
        task = copy(row.task)
        task.progress = _PROGRESS.validate_json(row.evidence.progress)
        task.terms = _TERMS.validate_json(_TERMS.dump_json(task.terms, exclude_defaults=True))
        return task

    def entries(self, row: Row) -> list[JournalEntry]:
        for seq, _, event, history in row.evidence.journal[len(row.parsed) :]:
            messages = MESSAGES.validate_json(history) if history else ()
            row.parsed.append(JournalEntry(read_event(event), messages, seq))  # type: ignore[arg-type]
        return row.parsed

    def shown(self, row: Row, seq: int) -> Task:
        entries = self.entries(row)
        assert seq <= len(entries), "An action reads an event that has not been committed."
        return Fold(entries[:seq]).task()

    def inbox(self, row: Row, seen: int) -> InboxRead:
        task, requests = row.task, row.evidence.requests
        items = [item for item in row.commands[seen + 1 :] if not requests[item.number].outcomes]
        return InboxRead(items, task.commands, task.paused, task.budget, task.spent)

    def look_up(self, row: Row, action: LookUp) -> LookedUp:
        task, references = row.task, {}
        for task_id in action.references:
            if (other := self.rows.get(task_id)) and other.task.asker_id == task.asker_id:
                for leg in self.record(other).progress.legs:
                    if leg.agent_id == action.agent_id and leg.remote_task:
                        references[task_id] = leg.remote_task
        key = (task.context_id, task.asker_id, action.agent_id)
        context = self._contexts.get(key, "") if action.needs_context else ""
        briefing = brief(self.shown(row, action.briefing.seq), action.briefing) if action.briefing else None
        home = self._homes.get(key, "") if action.needs_context and action.needs_backend else ""
        return LookedUp(action.call, self.left(row), context, references, briefing, home)

    def left(self, row: Row) -> Allowance:
        return terms.remaining([each.task for each in row.line])

    # Which node has which task

    def claim(self, row: Row, node: str) -> bool:
        if row.node or row.wake_at is None or row.wake_at > self._clock.now:
            return False
        row.node, row.wake_at = node, None
        row.task.epoch += 1
        return True

    def evict(self, node: str) -> None:
        for row in self.rows.values():
            if row.node == node:
                row.node, row.wake_at = None, 0
                row.task.epoch += 1
                self.on_due(row)

    # Commits

    def commit(self, row: Row, commit: Commit) -> bool:
        """False if the writer no longer has the task, because it has been fenced or has released it."""
        task, evidence, effects, now = row.task, row.evidence, commit.effects, self._clock.now
        if commit.epoch != task.epoch:
            return False
        if commit.version == task.version:  # It went through before, and the reply was lost.
            return row.node is not None
        self._scene.trace.note(task.id, "store", effects)
        for name, value in zip(_WRITERS_COLUMNS, commit.columns, strict=True):
            setattr(task, name, value)
        evidence.progress = commit.progress
        if task.ended_at and not evidence.ended_at:
            evidence.ended_at = now
        self._set_active(row, "" if task.ended_at or effects.reserve or effects.enqueued else commit.active_agent)
        for entry in effects.entries:
            evidence.journal.append(StoredEvent(entry.seq, now, entry.written, entry.written_history))
        for number, outcome in effects.outcomes.items():
            evidence.requests[number].outcomes.append((now, outcome.to_json()))
        evidence.audited += [(each.agent, each.phase, each.action, each.turn) for each in effects.decisions]
        for agent_id, remote in effects.contexts.items():
            self._contexts.setdefault((task.context_id, task.asker_id, agent_id), remote)
        for home in effects.homes:
            key = (task.context_id, task.asker_id, home.agent_id)
            if self._homes.get(key, home.backend) in (home.before, home.backend):
                self._homes[key], self._contexts[key] = home.backend, home.remote_context
        if any(effects.spent):
            self._charge(row.line, effects.spent, is_price=False)
            self._stop_overspent(row.line)
        self._charge_month(task, effects.spent.usd, -effects.uncounted, is_price=False)
        if effects.end_children:
            self.post_to_open(row.below, Command(kind="end", ending=effects.end_children))
        if effects.dequeued:
            self._queues.leave(task.id)
        if effects.enqueued:
            self._queues.join(evidence, effects.enqueued)
        if effects.reserve:
            self._reserve(row, effects.reserve)
        if effects.entries:
            self.on_events(row)
        if effects.release and task.commands == effects.seen:
            row.node, row.wake_at = None, effects.wake_at
            self.on_due(row)
        return row.node is not None

    def _reserve(self, row: Row, agent: AgentInfo) -> None:
        now, full, behind = self._clock.now, self.is_full(agent), self._queues.is_behind(agent, row.task.caller_id)
        if refusal := admission.refuse_reservation(agent, self.left(row), self._month(row.task), full=full):
            self.post(row, Command(kind="refuse", ending=refusal))
            return
        self._charge(row.line, Spending(usd=agent.price), is_price=True)
        self._charge_month(row.task, agent.price, 0, is_price=True)
        if queued := admission.must_queue(agent, now, full=full, behind=behind):
            self._queues.join(row.evidence, QueueEntry(agent.id, now, for_room=full))
        else:
            self._set_active(row, agent.id)
        self.post(row, Command(kind="admit", price=agent.price, queued=queued))

    def _set_active(self, row: Row, agent_id: str | None) -> None:
        if agent_id is not None and agent_id != row.active_agent:
            row.active_agent = agent_id
            row.evidence.active_agents.append((self._clock.now, agent_id))
            self._queues.changed()

    def _charge(self, rows: list[Row], amount: Spending, *, is_price: bool) -> None:
        for row in rows:
            row.task.spent = Spending(*map(sum, zip(row.task.spent, amount, strict=True)))
            row.evidence.charges.append(Charge(self._clock.now, amount.usd, amount.tokens, is_price))

    def _month(self, task: TaskRecord) -> Month | None:
        if not task.workspace:
            return None
        world = self._scene.evidence
        spent = Spending(usd=sum(each.usd for each in world.month), tasks=sum(each.tasks for each in world.month))
        limit = Allowance(usd=world.monthly_usd, tasks=world.monthly_tasks)
        return Month(task.workspace, month_of(task.created_at), limit, spent)

    def _charge_month(self, task: TaskRecord, usd: int, tasks: int, *, is_price: bool) -> None:
        if task.workspace and (usd or tasks):
            self._scene.evidence.month.append(MonthCharge(task.id, usd, tasks, is_price))

    def _stop_overspent(self, line: list[Row]) -> None:
        for row in line:
            if excess := terms.overspent(row.task.budget, row.task.spent):
                end = Command(kind="end", ending=failed(Reason.BUDGET, excess))
                self.post_to_open(row.below if row.task.ended_at else [row], end)
                return
