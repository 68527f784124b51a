"""A task's stored state and its commands, as typed values. The JSON of these models is part of the stored format.

What the machine reads and changes at every step is in dataclasses, whose fields cost a tenth of a pydantic model's.
Times are microseconds since the epoch, and money is millionths of a dollar.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, Final, Literal, NamedTuple, Self, TypeAlias

from pydantic import Field, with_config

from a2a_wire import errors
from a2a_wire.errors import A2AError
from a2a_wire.types import Event, Message, Metadata, Model, SendRequest, StatusUpdate, TaskState, TaskStatus
from foundation.callers import Caller
from gateway.delegation.extension import Handoff
from gateway.delegation.terms import MICRO, Allowance, Spending, Terms
from gateway.machine.transitions import Delivery
from gateway.reasons import Ending, Reason
from gateway.rules.staleness import Asked

_UNSUCCESSFUL: Final = frozenset({TaskState.FAILED, TaskState.CANCELED, TaskState.REJECTED})

PolicyAction: TypeAlias = Literal["redact", "rewrite", "deny", "hold", "log", "allow"]
"""`allow` is recorded only for a URL that has failed open."""


class Hold(StrEnum):
    APPROVAL = "approval"
    PERSON = "person"


class Target(NamedTuple):
    """Where and how an agent is called. An agent that runs in this process has no `url`."""

    url: str = ""
    binding: str = ""
    version: str = ""
    tenant: str = ""
    extensions: tuple[str, ...] = ()
    address: str = ""
    """With `resolve`: the IP address of one replica."""

    @property
    def backend(self) -> str:
        """Tells one of an agent's backends, or replicas, from the others. It is stored format."""
        return f"{self.url} {self.address}" if self.address else self.url


@dataclass(slots=True, kw_only=True)
class Leg:
    """One agent's part of a task. A person's leg has no agent."""

    agent_id: str
    started_at: int
    first_seq: int = 1
    target: Target | None = None
    """Fixed once a message may have arrived there, whatever becomes of the agent's settings."""
    former_urls: tuple[str, ...] = ()
    """Addresses that the agent has moved away from with the task. Its files may still be named by them."""
    worked_before: int | None = None
    """The task's time at work when `target` was chosen among backends. `None` for an agent that has none."""
    only_backends: tuple[str, ...] = ()
    """The URLs of the backends that the caller chose. The first message goes to no other, whatever their weights."""
    home: str = ""
    """The backend that had the conversation by then, if one had."""
    moved: bool = False
    """That backend is gone, so `target` is another."""
    accepted: bool = False
    """The agent has taken the leg's first message."""
    remote_task: str = ""
    remote_context: str = ""
    refused_context: bool = False
    """The agent refused the first message with a context id of the gateway's, so it is sent without."""
    handoff: Handoff | None = None
    """What brought the task here, on every leg but the first."""
    because: str = ""
    taken_over: bool = False
    """An admin gave the task to a person, so its caller cannot hand it on."""
    approved: bool = False
    released_turn: int | None = None
    """The turn whose result a person has approved, so that no policy holds it again."""
    engaged: bool = False
    """The agent has done more than take note of the task."""
    noted_cancel: bool = False
    """The agent has taken note of a cancel. It may stop in its own time, even after it has taken further messages."""
    reported_last: bool = False
    """The last message of the conversation is one of this agent's progress messages."""
    taken: tuple[str, ...] = ()
    """The artifact ids of earlier legs, which this one must not overwrite."""
    unsent: bool = False
    """The task has left this leg, whose message provably did not arrive."""
    price: int = 0
    is_free: bool = False
    """The agent's price is 0, which is not the same as having none."""
    usd: int | None = None
    """What the agent has reported, which takes the place of `price`."""
    tokens: int = 0
    owes_cancel: bool = False
    """The task has left this leg, and the agent has yet to be told."""

    @property
    def spent(self) -> Spending:
        return Spending(self.price if self.usd is None else self.usd, self.tokens)

    @property
    def reaches_agent(self) -> bool:
        return bool(self.agent_id) and not self.unsent

    @property
    def lacks_usd(self) -> bool:
        """Its agent may have done work, and nothing is known of the cost."""
        return self.usd is None and not (self.price or self.is_free) and self.reaches_agent

    @property
    def lacks_tokens(self) -> bool:
        return not self.tokens and self.reaches_agent


@dataclass(slots=True, kw_only=True)
class Move:
    """A request to open another leg."""

    handoff: Handoff
    because: str
    agent_id: str = ""
    otherwise: Ending | None = None
    """For a fallback: how the task ends if no agent takes it."""


@dataclass(slots=True, kw_only=True)
class Completion:
    """The status with which an agent completed a task, and the messages that came with it."""

    update: StatusUpdate
    history: tuple[Message, ...] = ()


class PolicyDecision(Model):
    """What one policy has decided. It never quotes what matched."""

    policy: str
    phase: Literal["send", "result"]
    agent: str
    action: PolicyAction
    reason: str
    turn: int = 0
    at: int = 0

    @property
    def sentence(self) -> str:
        """For a denial or a hold."""
        what = f"this message to {self.agent}" if self.phase == "send" else f"the result from {self.agent}"
        verb = "denies" if self.action == "deny" else "holds"
        reason = self.reason if not self.reason or self.reason.endswith((".", "!", "?")) else f"{self.reason}."
        return f"The policy {self.policy} {verb} {what}. {reason}".strip()


class Verdict(Model):
    """What all of an agent's policies have decided about a message."""

    policies: str = ""
    """As `AgentInfo.policies` was then."""
    decisions: tuple[PolicyDecision, ...] = ()

    def first(self, action: PolicyAction) -> PolicyDecision | None:
        return next((decision for decision in self.decisions if decision.action == action), None)


@dataclass(slots=True, kw_only=True)
class Clearance:
    """The turn's message has been screened for the active leg, and not denied."""

    policies: str
    hold: str = ""
    """Why a person must approve it, until one has."""
    request: SendRequest | None = None
    """What is sent in its place, if screening has changed it since it was stored."""

    @classmethod
    def of(cls, verdict: Verdict, request: SendRequest | None = None) -> Self:
        hold = verdict.first("hold")
        return cls(policies=verdict.policies, hold=hold.sentence if hold else "", request=request)


@dataclass(slots=True, kw_only=True)
class Withheld:
    """An agent's events, as it sent them, from the one that a policy holds."""

    why: str
    events: list[Event] = field(default_factory=list)
    size: int = 0
    is_whole: bool = False
    """The agent's turn is over, and the task waits for a person."""


@dataclass(slots=True, kw_only=True)
class Decided:
    """How a wait for somebody's decision or answer ended, so that whoever comes second can be told."""

    seq: int
    """The last event before it."""
    act: str = ""
    """As in "has approved". Empty, like `by`, if nobody decided: the task was canceled or ran out of time."""
    by: str = ""
    hold: Hold | None = None
    """`None` for the answer to a question."""
    agent_id: str = ""
    """For a hold: the agent whose approvers could see the task."""


class QueueStep(StrEnum):
    WAITING = "waiting"
    """It has a place in the queue, and no slot at the agent."""
    CALLED = "called"
    """It has both."""
    SENT = "sent"
    """It has a slot, and takes its place again if the agent still refuses it."""


@dataclass(slots=True, kw_only=True)
class Queued:
    """A leg's time in its agent's queue, until the agent takes its first message."""

    until: int
    seconds: float
    why: str
    step: QueueStep = QueueStep.WAITING
    failures: int = 0
    said: tuple[str, ...] = ()
    """The causes that the journal has. Each is given once, however often the message is tried."""

    @classmethod
    def begin(cls, now: int, seconds: float, why: str) -> Self:
        return cls(until=now + int(seconds * MICRO), seconds=seconds, why=why)


@with_config(Model.model_config)
@dataclass(slots=True, kw_only=True)
class TaskProgress:
    """All that another node needs, beside the journal and the inbox, to carry a task on."""

    legs: Annotated[list[Leg], Field(min_length=1)]
    since: int
    """When the task last began to work or to wait."""
    waiting: bool = False
    worked: int = 0
    """Its time at work before `since`."""
    turn: int = 0
    """The number of the command whose message was last taken up."""
    delivery: Delivery = Delivery.QUEUED
    announced: bool = False
    """The turn's message is in the journal, or has been refused."""
    question: TaskStatus | None = None
    """The status that the turn's message answers, which is restored if the agent refuses the message."""
    asked: Asked | None = None
    checks: int | None = None
    """How often the agent has been asked about this waiting task, if it may move on by itself."""
    changed_seq: int = 0
    """The last event that changed the task's state, its question or what it would send."""
    extensions: tuple[str, ...] = ()
    """Those that the caller has declared with any message."""
    fallback: tuple[str, ...] = ()
    refusal: Ending | None = None
    """Set at admission, for a first message that is not to be sent."""
    counted: bool = False
    """It has been counted against its workspace's `monthly_tasks`."""
    queued: Queued | None = None
    needs_token: bool = False
    """No call can be made until the caller brings a new token."""
    move: Move | None = None
    """The last leg has been left, and the store has been asked to reserve the next."""
    canceling: int = 0
    """The number of a cancel that the agent has not refused. While it stands, no other leg opens."""
    unchecked: Completion | None = None
    """A completion that waits for its result to be validated."""
    decided: tuple[Decided, ...] = ()
    """The latest few, oldest first."""
    warnings: tuple[str, ...] = ()
    repairs: tuple[str, ...] = ()
    """Each kind of repair that its agents' replies have needed."""
    clearance: Clearance | None = None
    withheld: Withheld | None = None
    decisions: tuple[PolicyDecision, ...] = ()


@dataclass(slots=True, kw_only=True)
class TaskRecord:
    id: str
    caller_id: str
    agent_id: str
    """The agent under whose URL the task was started."""
    context_id: str
    created_at: int
    updated_at: int
    touched_at: int
    terms: Terms
    progress: TaskProgress
    budget: Allowance
    spent: Spending
    """By the task and everything below it, when it was last read from the store."""
    state: TaskState = TaskState.SUBMITTED
    reason: Reason | None = None
    hold: Hold | None = None
    seq: int = 0
    size: int = 0
    ended_at: int | None = None
    version: int = 0
    epoch: int = 1
    commands: int = 0
    inbox_bytes: int = 0
    paused: bool = False
    path: str = ""
    children: int = 0
    damaged: bool = False
    """Part of the row could not be read, and has been replaced with a blank."""

    @property
    def caller(self) -> Caller:
        """As it was at admission, with those whom it acts for."""
        return self.terms.caller.as_caller(self.caller_id)

    @property
    def workspace(self) -> str:
        """The one that pays for it, if any."""
        return self.terms.workspace

    @property
    def asker_id(self) -> str:
        """Whose conversation it is at an agent: the caller's id, then a space and that of whom it acts for, if anybody.

        One key may act for many people, and what an agent remembers of one must not be offered to another.
        """
        return f"{self.caller_id} {self.caller.first_asker.id}" if self.terms.caller.acts_for else self.caller_id

    @property
    def leg(self) -> Leg:
        return self.progress.legs[-1]

    @property
    def is_held(self) -> bool:
        """It makes no call until a person decides, or its caller brings a token."""
        return self.hold is not None or self.progress.needs_token

    @property
    def is_queued(self) -> bool:
        """It waits in its agent's queue, and has not been called."""
        return self.progress.queued is not None and self.progress.queued.step is QueueStep.WAITING

    @property
    def active_agent_id(self) -> str | None:
        """The agent at which the task takes up room. `None` while it waits for the store to give it room."""
        if self.progress.move or (self.progress.queued and self.is_queued):
            return None
        return "" if self.progress.refusal else self.leg.agent_id

    @property
    def is_direct(self) -> bool:
        """The agent answered with a message or an error, so there is no journal and A2A callers never see a task."""
        return self.seq == 0 and self.ended_at is not None

    @property
    def stops_children(self) -> bool:
        """Whether its descendants are to be canceled: it did not complete, or a person finished it."""
        return self.ended_at is not None and (self.state in _UNSUCCESSFUL or not self.leg.agent_id)

    @property
    def ancestors(self) -> list[str]:
        """Their ids, from the root down."""
        return self.path.split("/")[:-1]

    @property
    def root_id(self) -> str:
        return self.path.partition("/")[0] or self.id

    @property
    def own_spending(self) -> Spending:
        usd = tokens = 0
        for leg in self.progress.legs:
            usd, tokens = usd + (leg.price if leg.usd is None else leg.usd), tokens + leg.tokens
        return Spending(usd, tokens)


class Command(Model):
    """Something for a task's machine to do. Any node may leave one in the task's inbox.

    `admit` and `refuse` are the store's answers to a reservation, and `dequeue` gives a queued task its slot. `look`
    asks for nothing but a fresh read of the row. `unreadable` is never stored: it stands for one that cannot be parsed.
    """

    kind: Literal[
        "message",
        "cancel",
        "end",
        "approve",
        "deny",
        "take_over",
        "finish",
        "look",
        "admit",
        "refuse",
        "dequeue",
        "unreadable",
    ]
    request: SendRequest | None = None
    extensions: tuple[str, ...] = ()
    trace: dict[str, str] = Field(default_factory=dict)
    always_task: bool = False
    """A direct reply is to be journalled as a completed task."""
    handoff: Handoff | None = None
    fallback: tuple[str, ...] = ()
    metadata: Metadata | None = None
    ending: Ending | None = None
    by: str = ""
    if_seq: int | None = None
    """The command is refused if the task has changed since this event."""
    renews: bool = False
    """A message that was sent to a task which waited for its caller's token. It is not meant for the agent."""
    price: int = 0
    """What the store has charged for the leg that it admits."""
    queued: Queued | None = None
    """Set if that leg has a place in the agent's queue, and no slot yet."""
    verdict: Verdict | None = None
    """On a message, from before it was stored. With `look`, on a file that has been downloaded."""
    warnings: tuple[str, ...] = ()


class InboxItem(NamedTuple):
    number: int
    command: Command
    size: int = 0
    """What it counts against the task's size until its message is journalled."""


class StoredError(Model):
    """An `A2AError` as it is stored."""

    type: str
    message: str
    metadata: dict[str, str] = Field(default_factory=dict)
    details: list[dict[str, Any]] = Field(default_factory=list)

    @classmethod
    def of(cls, error: A2AError) -> Self:
        return cls(type=type(error).__name__, message=error.message, metadata=error.metadata, details=error.details)

    def error(self) -> A2AError:
        kind: type[A2AError] = getattr(errors, self.type, errors.InternalError)
        return kind(self.message, metadata=self.metadata, details=self.details)


class CommandOutcome(Model):
    """What came of a command. An empty one means done.

    A message's outcome can be written twice: as begun, and then as refused or replied to, if the agent is slow to say.
    """

    start: int = 0
    """For a message: the event with which its turn began."""
    reply: Message | None = None
    """The agent answered with a message, not a task."""
    fault: StoredError | None = None
    activated: tuple[str, ...] = ()
