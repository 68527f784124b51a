"""Everything that can happen to a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from a2a_wire.errors import LinkBroken, LinkError, NotDelivered
from a2a_wire.types import Event, Message, SendRequest
from gateway.delegation.terms import Allowance, Spending
from gateway.machine.records import InboxItem, PolicyDecision, Verdict


class CallId(NamedTuple):
    leg: int
    """An index into the task's legs."""
    turn: int
    attempt: int
    """Counts the calls that this machine has made."""


@dataclass(slots=True)
class Admitted:
    """The task has just been stored by this node. A machine's first input is this or `Recovered`."""


@dataclass(slots=True)
class InboxRead:
    """The commands that have come since the last read and have no outcome, and the columns that others write."""

    items: Sequence[InboxItem]
    last: int
    """The number of the task's last command."""
    paused: bool
    budget: Allowance
    spent: Spending


@dataclass(slots=True)
class Recovered:
    """This node has taken the task up: after a wait, or from a node that has stopped."""

    inbox: InboxRead
    damaged: bool = False
    """Part of what is stored cannot be read, or the task has crashed its runner too often."""


@dataclass(slots=True)
class Tick:
    """The alarm is due, or an agent's settings have changed. One at any other time does no harm."""


@dataclass(slots=True)
class Drain:
    """The node is stopping. The task is to be released as soon as no message is in flight."""


@dataclass(slots=True)
class Received:
    """A call's next event. An answer that is no stream comes as one event."""

    call: CallId
    event: Event
    activated: tuple[str, ...] = ()
    repairs: tuple[str, ...] = ()
    """The kinds that the client has made in this call, and has counted on the agent's record."""


@dataclass(slots=True)
class Ended:
    """A call has no more events."""

    call: CallId


@dataclass(slots=True)
class Failed:
    """A call has ended with an `A2AError`, a `LinkError`, or any other exception if the gateway itself is at fault."""

    call: CallId
    error: Exception


@dataclass(slots=True)
class LookedUp:
    call: CallId
    left: Allowance
    """What the task may still spend, by its own budget and its ancestors'."""
    remote_context: str
    references: Mapping[str, str]
    """The agent's id for each referenced task that is this caller's and has been with this agent."""
    briefing: Message | None = None
    backend: str = ""
    """The one that has the conversation, and that `remote_context` is from."""


@dataclass(slots=True)
class Validated:
    call: CallId
    breach: str | None
    """What is wrong with the result, if anything."""


@dataclass(slots=True)
class Screened:
    call: CallId
    verdict: Verdict
    request: SendRequest | None = None
    """What to send, if the policies have changed it."""


@dataclass(slots=True)
class ResultScreened:
    """Policies have matched what a call to an agent brings next."""

    call: CallId
    decisions: tuple[PolicyDecision, ...]
    events: tuple[Event, ...] = ()
    """What they have decided on. If it is denied, only the usage that it reports is read."""


CallResult: TypeAlias = Received | Ended | Failed | LookedUp | Validated | Screened | ResultScreened
Input: TypeAlias = Admitted | Recovered | InboxRead | Tick | Drain | CallResult


class CircuitOpen(NotDelivered):
    """The call was not made, because the agent's last calls have all failed."""


class TokenNeeded(LinkError):
    """The call was not made, because it needs a token for the task's caller that only that caller can renew."""


class TimedOut(LinkBroken):
    """The call's first event did not come within its `seconds`."""
