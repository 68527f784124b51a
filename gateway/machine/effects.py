"""What the machine asks of its runtime: one commit, and then the calls that the commit records."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from a2a_wire.operations import Operation
from a2a_wire.types import CancelRequest, GetTaskRequest, SendRequest, SubscribeRequest
from gateway.delegation.extension import Handoff
from gateway.delegation.terms import Allowance, Spending
from gateway.machine.agents import AgentInfo
from gateway.machine.inputs import CallId
from gateway.machine.records import CommandOutcome, Completion, PolicyDecision, Target
from gateway.machine.transitions import Gate
from gateway.reasons import Ending
from gateway.rules.fold import JournalEntry

_NOTHING = Spending()

AgentRequest: TypeAlias = SendRequest | GetTaskRequest | CancelRequest | SubscribeRequest


@dataclass(slots=True)
class CallAgent:
    """Answered by `Received` for each event, and then by `Ended` or `Failed`."""

    call: CallId
    operation: Operation
    request: AgentRequest
    agent_id: str
    target: Target
    extensions: tuple[str, ...]
    gate: Gate
    seconds: float | None = None
    """The longest wait for the first event."""
    left: Allowance | None = None
    """With a message: the budget to pass on in the task's token."""
    omits_context: bool = False
    """The agent refused this message with a context id. If it takes it without, that is to be remembered."""
    is_repeat: bool = False
    """The last try was answered "not found", perhaps by a replica that lacks the task."""


class Briefing(NamedTuple):
    """What `outgoing.brief` needs, beside the task as of `seq`, to write the first message of a later leg."""

    seq: int
    handoff: Handoff
    message_id: str


@dataclass(slots=True)
class LookUp:
    """Answered by `LookedUp`."""

    call: CallId
    agent_id: str
    needs_context: bool
    references: tuple[str, ...]
    briefing: Briefing | None = None
    needs_backend: bool = False


@dataclass(slots=True)
class Validate:
    """Answered by `Validated`."""

    call: CallId
    schema: dict[str, Any] | bool
    seq: int
    """`results.results_of` finds the values to check in the task as of this event, with the fields below."""
    earlier_artifacts: int
    completion: Completion
    most_values: int


@dataclass(slots=True)
class Screen:
    """Answered by `Screened`."""

    call: CallId
    agent_id: str
    request: SendRequest
    briefing: Briefing | None
    """If set, it takes the place of the request's message."""


Action: TypeAlias = CallAgent | LookUp | Validate | Screen


class RelayedFile(NamedTuple):
    key: str
    agent_id: str
    url: str
    """The agent's own address for it, which may name the agent's task and so is only stored."""
    address: str = ""
    """Of the replica that has it."""


class Home(NamedTuple):
    """The backend that has taken a conversation."""

    agent_id: str
    backend: str
    remote_context: str
    before: str
    """The one that it takes the place of. If the store has yet another by now, that stands."""


class BackendResult(NamedTuple):
    """How a leg at one of an agent's backends has ended."""

    leg: int
    agent_id: str
    url: str
    ended_at: int
    worked: int
    failed: bool


class QueueEntry(NamedTuple):
    agent_id: str
    since: int
    retry_at: int = 0
    for_room: bool = False


@dataclass(slots=True)
class Effects:
    # To commit, in one transaction with the task's record.
    changed: bool = False
    """False if there is nothing to commit."""
    entries: list[JournalEntry] = field(default_factory=list)
    outcomes: dict[int, CommandOutcome] = field(default_factory=dict)
    contexts: dict[str, str] = field(default_factory=dict)
    """The remote context just learnt from each agent."""
    homes: tuple[Home, ...] = ()
    results: tuple[BackendResult, ...] = ()
    decisions: tuple[PolicyDecision, ...] = ()
    """For the audit log."""
    files: list[RelayedFile] = field(default_factory=list)
    spent: Spending = _NOTHING
    """To add to the task's spending and its ancestors'. A refund is negative."""
    uncounted: bool = False
    """The task has ended without reaching any agent, so its workspace gets it back."""
    journalled_bytes: int = 0
    """The size of the commands whose messages have joined the journal."""
    dequeued: bool = False
    """Take the task out of the queue, if it is in one."""
    enqueued: QueueEntry | None = None
    """After that: put it in this agent's, and free its slot."""
    reserve: AgentInfo | None = None
    """After `spent` is applied: take room and the price at this agent, and answer in the inbox."""
    held: bool = False
    """The task has begun to wait for a person."""
    ends: bool = False
    end_children: Ending | None = None
    release: bool = False
    """Let go of the task until `wake_at`, unless a command later than `seen` has come."""
    seen: int = 0

    # Once that is committed.
    aborted: list[CallId] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    repairs: list[tuple[str, str]] = field(default_factory=list)
    """An agent's id and the kind of repair, to count on its record."""
    fell_back: tuple[str, Ending] | None = None
    """For the log: the id of an agent that the task has left for a fallback, and how it would have ended there."""
    wake_at: int | None = None
    """When the machine next needs a `Tick` or, if released, a node."""
