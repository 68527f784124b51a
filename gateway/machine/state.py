"""A task as its one writer holds it: the stored record, the outline of its journal, and the calls that are open.

Only `task` and `outline` survive a crash. Whatever else is here can be lost, and `Recovered` does without it.
"""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from a2a_wire.errors import A2AError
from a2a_wire.lifecycle import RESTING
from a2a_wire.operations import Operation
from a2a_wire.types import Event, GetTaskRequest, Message, SendRequest
from gateway.delegation.terms import MICRO
from gateway.limits import Limits
from gateway.machine.agents import AgentInfo, Agents
from gateway.machine.effects import Action, AgentRequest, CallAgent, Effects
from gateway.machine.inputs import CallId
from gateway.machine.records import CommandOutcome, InboxItem, StoredError, Target, TaskRecord
from gateway.machine.transitions import DELIVERY, Gate, Purpose, Trigger
from gateway.rules.outline import Outline

CALL_SECONDS = 30
SHORT_HISTORY = 2
"""How many of its last messages an agent is first asked for: enough to reach one that is known, as a rule."""
_UNSENT = (Purpose.LOOK_UP, Purpose.SEND)


@dataclass(slots=True)
class OpenCall:
    id: CallId
    purpose: Purpose
    action: Action | None = None
    """Until the runtime has taken it. A call that still has its action has not left the process."""
    not_before: int = 0
    """The action is kept until then, so it can still be taken back."""
    target: Target | None = None
    made: CallAgent | None = None
    """Kept until the first result, in case it has to be made again."""
    misses: int = 0
    """How often in a row the agent has said that it does not know the task."""
    proposed_context: str = ""
    """The context id of the gateway's making that the message opens a conversation with."""
    until: int | None = None
    """When the machine stops waiting for the next event."""
    streams: bool = False
    aside: bool = False
    """A follow-up that is sent beside the open stream of an earlier turn."""
    blocks: bool = False
    may_have_gap: bool = False
    history_length: int | None = None
    held: Event | None = None
    """An event that cannot be judged until the call's next result."""
    awaits_usage: bool = False
    """`held` is a closing status, which waits for the usage that its agent reports after it."""
    more_messages: list[Message] | None = None
    """Those that have followed a direct reply in its stream."""
    held_bytes: int = 0
    error: A2AError | None = None
    """The agent's error that this call follows up."""
    activated: tuple[str, ...] = ()


@dataclass(slots=True)
class Retry:
    began: int
    at: int = 0
    failures: int = 0
    trouble: str = ""


@dataclass(slots=True)
class Failover:
    """A first message's way through an agent's backends. Each round begins at the conversation's home."""

    tried: set[str] = field(default_factory=set)
    """The backends that have not taken it in this round."""
    error: Exception | None = None
    """The most hopeful of their errors."""
    at_home: bool = False
    away_since: int | None = None
    """Since when the home has taken no connection."""
    has_left_home: bool = False


@dataclass(slots=True)
class Watch:
    """How the active leg's agent is being followed."""

    heard_at: int
    """The last event, or the last sign that the agent can be reached."""
    accepted_at: int
    sent_at: int | None = None
    """When a task that was called from the queue sent its message."""
    probed_at: int = 0
    poll_at: int = 0
    idle_polls: int = 0
    polled_seq: int = 0
    unreadable: int = 0
    history_length: int = SHORT_HISTORY
    can_stream: bool = True
    can_subscribe: bool = True
    poll_next: bool = False
    check_at: int | None = None
    """When the agent of a waiting task is next asked about it."""
    failover: Failover | None = None
    has_replicas: bool = False
    """The task has been "not found", and then found."""
    chunks: list[Message] | None = None
    """The agent's latest messages of the turn, as long as they share an id. Empty just after a question's answer."""
    chunks_are_bare: bool = False
    """They came as Messages, and not in `working` statuses."""
    references: Mapping[str, str] | None = None
    """Our id for each of the agent's tasks that the turn's message referred to."""


class Machine:
    __slots__ = (
        "agents",
        "alarm",
        "announce_at",
        "attempts",
        "calls",
        "cancels",
        "charged",
        "draining",
        "effects",
        "limits",
        "messages",
        "now",
        "outline",
        "retry",
        "seen",
        "started_at",
        "stops",
        "task",
        "turn",
        "watch",
    )

    def __init__(
        self, task: TaskRecord, outline: Outline, turn: InboxItem, limits: Limits, agents: Agents, now: int
    ) -> None:
        self.task = task
        self.outline = outline
        self.turn = turn
        """The command that holds the current turn's message. Its parts are dropped once nothing needs them."""
        self.limits = limits
        self.agents = agents
        self.now = self.started_at = self.announce_at = now
        self.effects = Effects()
        self.alarm: int | None = None
        self.calls: dict[CallId, OpenCall] = {}
        self.attempts = 0
        self.seen = 0
        """The number of the last command read."""
        self.messages: deque[InboxItem] | None = None
        """Follow-ups that wait their turn. They have no outcome yet, so the stored inbox has them too."""
        self.cancels: list[InboxItem] = []
        self.charged = task.own_spending
        """What the store has counted."""
        self.watch = Watch(now, now)
        self.retry: Retry | None = None
        self.stops: dict[int, Retry] = {}
        """For each leg whose agent is being told to stop."""
        self.draining = False

    @property
    def request(self) -> SendRequest:
        assert self.turn.command.request is not None
        return self.turn.command.request

    @property
    def agent(self) -> AgentInfo:
        """The active leg's. Only for a leg that has made a call."""
        agent = self.agents.get(self.task.leg.agent_id)
        assert agent is not None
        return agent

    @property
    def leg_index(self) -> int:
        return len(self.task.progress.legs) - 1

    def is_on(self, leg_index: int) -> bool:
        """Whether that leg still has the task. An event from the agent can end it, so ask again after each."""
        task = self.task
        progress = task.progress
        return len(progress.legs) == leg_index + 1 and not (task.ended_at or progress.move or progress.unchecked)

    def is_working_on(self, leg_index: int) -> bool:
        return self.is_on(leg_index) and self.task.state not in RESTING

    def step(self, trigger: Trigger) -> None:
        """The only place that changes the delivery."""
        progress = self.task.progress
        progress.delivery = DELIVERY[progress.delivery, trigger]
        self.effects.changed = True

    def answer(self, number: int, outcome: CommandOutcome | A2AError | None = None) -> None:
        if not isinstance(outcome, CommandOutcome):
            outcome = CommandOutcome(fault=outcome and StoredError.of(outcome))
        self.effects.outcomes[number] = outcome
        self.effects.changed = True

    def repaired(self, kind: str) -> None:
        self.effects.repairs.append((self.task.leg.agent_id, kind))
        self.list_repair(kind)

    def list_repair(self, kind: str) -> None:
        if kind not in self.task.progress.repairs:
            self.task.progress.repairs += (kind,)
            self.effects.changed = True

    def after(self, seconds: float) -> int:
        return self.now + int(seconds * MICRO)

    def is_due(self, at: int) -> bool:
        """If that time is still to come, the alarm is set for it."""
        if at > self.now and (self.alarm is None or at < self.alarm):
            self.alarm = at
        return at <= self.now

    # Calls

    def open(self, purpose: Purpose, leg_index: int | None = None) -> OpenCall:
        """Opens a call. The caller must then set its `action`."""
        self.attempts += 1
        call_id = CallId(self.leg_index if leg_index is None else leg_index, self.task.progress.turn, self.attempts)
        call = self.calls[call_id] = OpenCall(call_id, purpose)
        return call

    def call_agent(
        self, call: OpenCall, operation: Operation, request: AgentRequest, gate: Gate, seconds: float | None = None
    ) -> CallAgent:
        """Every call to an agent is made here, so each goes to the leg's target and declares the same extensions."""
        progress = self.task.progress
        leg = progress.legs[call.id.leg]
        agent = self.agents.get(leg.agent_id)
        assert agent is not None
        if leg.target is None:
            leg.target, self.effects.changed = agent.target, True
        target = call.target = call.target or leg.target
        extensions = progress.extensions + target.extensions + agent.target.extensions
        unique = extensions and tuple(dict.fromkeys(extensions))
        call.action = call.made = CallAgent(call.id, operation, request, leg.agent_id, target, unique, gate, seconds)
        return call.action

    def get_task(self, call: OpenCall, history_length: int | None, gate: Gate = Gate.ALWAYS) -> OpenCall:
        call.history_length = history_length
        request = GetTaskRequest(id=self.task.progress.legs[call.id.leg].remote_task, history_length=history_length)
        self.call_agent(call, Operation.GET_TASK, request, gate, CALL_SECONDS)
        return call

    def find(self, purposes: Collection[Purpose], leg_index: int | None = None) -> OpenCall | None:
        for call in self.calls.values():
            if call.purpose in purposes and leg_index in (None, call.id.leg):
                return call
        return None

    def close(self, call: OpenCall) -> None:
        """Aborts the call. Its later results are dropped."""
        if self.calls.pop(call.id, None) and call.action is None:
            self.effects.aborted.append(call.id)

    def withdraw_unsent(self) -> None:
        """Takes back an attempt that is stored as under way but has not left the process."""
        call = self.find(_UNSENT)
        if call and (call.purpose is Purpose.LOOK_UP or call.action):
            self.close(call)
            self.step(Trigger.NOT_SENT)

    def close_all(self, purposes: Collection[Purpose]) -> None:
        while call := self.find(purposes):
            self.close(call)
