"""What agents, callers and people saw, what was stored, and what was done to the world: all that the checker is given.

These are plain values, and stored JSON stays as bytes. Times are microseconds, and money is millionths of a dollar.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

REMOTE = "remote-"
"""Every id that an agent makes starts with this."""
SHARED_CONTEXT = "ours"
"""A context id that several callers choose."""
FORGED = "forged"
"""Agents put this under `metadata.waybill`, where the gateway must drop it."""
METADATA = {"exact": 9007199254740993}
"""Callers and agents put this in their metadata, where the gateway must leave it."""
SECRET = "secret"
"""Callers send this as data, and policies look for it."""


def is_sensitive(text: str) -> bool:
    """Whether a policy on results matches this chunk."""
    return text.startswith("chunk") and text.endswith(("3", "7"))


class Sent(NamedTuple):
    """A message as an agent is sent it."""

    id: str
    texts: list[str]
    metadata: dict[str, Any] | None
    context: str
    references: tuple[str, ...]
    has_secret: bool


@dataclass(slots=True)
class Job:
    """An agent's own account of one of its tasks."""

    id: str
    agent: str
    context: str
    began: int
    states: list[tuple[int, str]] = field(default_factory=list)
    artifacts: dict[str, list[str]] = field(default_factory=dict)
    history: list[str] = field(default_factory=list)
    """The texts that it keeps in its task's history."""
    written: int = 0
    """The length of all the text that it has put into artifacts."""
    usd: int | None = None
    tokens: int = 0
    handed_to: str = ""
    told_to_stop: bool = False
    hangs: bool = False
    was_slow: bool = False
    misbehaved: bool = False
    """It has ended a stream with an error, or sent what no gateway could use."""
    forgotten: bool = False
    replaced: bool = False
    """The agent answered a follow-up with another task."""

    def state_at(self, at: int) -> str:
        return next((state for since, state in reversed(self.states) if since <= at), "submitted")


@dataclass(slots=True)
class Exchange:
    """One call to an agent."""

    at: int
    operation: Literal["send", "get", "subscribe", "cancel"]
    agent: str
    address: str
    remote_task: str
    extensions: tuple[str, ...]
    message: Sent | None
    answer: Literal["", "ran", "replied", "repeat", "refused", "ignored", "cannot_stream", "granted", "noted"] = ""
    """What the agent did with a message or a cancel. Empty if it never got it."""
    replied: int = 0
    """When the first event or the error reached the gateway, if it did."""
    named_task: bool = False
    """An event with the id of the agent's task reached the gateway."""
    opened_with_message: bool = False
    flooded: bool = False
    """The agent's reply was larger than a task may be."""
    hung_up: int = 0
    """When the gateway closed the connection, if the call was not over."""
    question: str = ""
    """The one that the agent took the message as an answer to."""
    job: Job | None = None
    fault: str = ""
    """What the network did to the call."""


@dataclass(slots=True)
class Request:
    """A command, and each outcome that was stored for it."""

    at: int
    kind: str
    text: str = ""
    message_id: str = ""
    has_metadata: bool = False
    extensions: tuple[str, ...] = ()
    if_seq: int | None = None
    handoff: str = ""
    renews: bool = False
    outcomes: list[tuple[int, bytes]] = field(default_factory=list)


class StoredEvent(NamedTuple):
    seq: int
    committed_at: int
    event: bytes
    history: bytes


class Budget(NamedTuple):
    at: int
    usd: int | None
    tokens: int | None
    tasks: int | None


class Charge(NamedTuple):
    """A change to the stored spending of a task, by it or by one below it."""

    at: int
    usd: int
    tokens: int
    is_price: bool


@dataclass(slots=True)
class QueueStay:
    """From when a task was put in an agent's queue until it was taken out."""

    agent: str
    since: int
    """Its place in its caller's line."""
    joined: int
    called: int | None = None
    left: int | None = None


@dataclass(slots=True)
class Lapse:
    """A time in which no token could be had for a task's caller."""

    at: int
    renewed: int | None = None
    calls: list[Exchange] = field(default_factory=list)
    """Those that the gateway wanted to make, and could not."""


@dataclass(slots=True, kw_only=True)
class TaskEvidence:
    # What its caller asked for.
    id: str
    context: str
    caller: str
    workspace: str
    """Its caller's."""
    parent: str
    delegated_by: str
    """The agent that started it as a child."""
    may_use: frozenset[str] | None
    deadline: int | None
    max_depth: int | None
    max_children: int | None
    has_schema: bool
    always_task: bool
    backends: tuple[str, ...]
    """Those that it chose for the first leg, if any."""

    # What was stored, and when.
    requests: list[Request] = field(default_factory=list)
    journal: list[StoredEvent] = field(default_factory=list)
    budgets: list[Budget] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    active_agents: list[tuple[int, str]] = field(default_factory=list)
    pauses: list[tuple[int, bool]] = field(default_factory=list)
    stays: list[QueueStay] = field(default_factory=list)
    audited: list[tuple[str, str, str, int]] = field(default_factory=list)
    """The agent, phase, action and turn of each decision of a policy."""
    progress: bytes = b""
    state: str = "submitted"
    reason: str = ""
    ended_at: int | None = None
    """When its end was committed."""
    is_held: bool = False
    """A node still has it."""

    # What agents saw.
    exchanges: list[Exchange] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)

    # What was done to the node that had it, or to its row.
    mishaps: list[tuple[int, str]] = field(default_factory=list)
    lapses: list[Lapse] = field(default_factory=list)


class MonthCharge(NamedTuple):
    task_id: str
    usd: int
    tasks: int
    is_price: bool


class AgentSettings(NamedTuple):
    """An agent as the operator had set it up, from this time on."""

    at: int
    address: str
    price: int
    max_tasks: int
    queue_seconds: float
    extensions: tuple[str, ...]
    approval: bool
    idempotent: bool
    disabled: bool
    removed: bool
    weights: dict[str, int]
    """By address, if it has backends."""
    unhealthy: frozenset[str]
    on_send: str
    """What its policy does about a secret."""


@dataclass(slots=True)
class Evidence:
    limits: dict[str, Any]
    tasks: dict[str, TaskEvidence] = field(default_factory=dict)
    agents: dict[str, list[AgentSettings]] = field(default_factory=dict)
    on_result: dict[str, str] = field(default_factory=dict)
    """What each agent's policy does about a sensitive chunk."""
    monthly_usd: int = 0
    monthly_tasks: int = 0
    month: list[MonthCharge] = field(default_factory=list)
    """All that the one workspace has been charged, in order."""
