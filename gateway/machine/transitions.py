"""The states of a message's delivery and of a call, and every move between them."""

from collections.abc import Mapping
from enum import Enum, StrEnum, auto
from typing import Final


class Delivery(StrEnum):
    """Where the current turn's message is. The values are stored format."""

    QUEUED = "recorded"
    """Stored, and no attempt can have reached the agent."""
    SENDING = "sending"
    """An attempt is under way."""
    IN_DOUBT = "in_doubt"
    """An attempt may have arrived. Only an idempotent agent is sent the message again."""
    ACCEPTED = "settled"
    """Nothing is left to deliver: the agent took the message, or the message was withdrawn."""


class Trigger(StrEnum):
    QUEUE = auto()
    """A new turn or a new leg has a message to send."""
    SEND = auto()
    NOT_SENT = auto()
    """The attempt provably started no work."""
    LOSE = auto()
    """The connection broke, or the node died, before the agent's first reply."""
    ACCEPT = auto()
    WITHDRAW = auto()
    """The message was refused, or the task has left the leg."""


DELIVERY: Final[Mapping[tuple[Delivery, Trigger], Delivery]] = {
    (Delivery.QUEUED, Trigger.SEND): Delivery.SENDING,
    (Delivery.QUEUED, Trigger.WITHDRAW): Delivery.ACCEPTED,
    (Delivery.SENDING, Trigger.NOT_SENT): Delivery.QUEUED,
    (Delivery.SENDING, Trigger.LOSE): Delivery.IN_DOUBT,
    (Delivery.SENDING, Trigger.ACCEPT): Delivery.ACCEPTED,
    (Delivery.SENDING, Trigger.WITHDRAW): Delivery.ACCEPTED,
    # What becomes of a later attempt says nothing about the one that was lost.
    (Delivery.IN_DOUBT, Trigger.SEND): Delivery.IN_DOUBT,
    (Delivery.IN_DOUBT, Trigger.NOT_SENT): Delivery.IN_DOUBT,
    (Delivery.IN_DOUBT, Trigger.LOSE): Delivery.IN_DOUBT,
    (Delivery.IN_DOUBT, Trigger.ACCEPT): Delivery.ACCEPTED,
    (Delivery.IN_DOUBT, Trigger.WITHDRAW): Delivery.ACCEPTED,
    (Delivery.ACCEPTED, Trigger.QUEUE): Delivery.QUEUED,
    (Delivery.ACCEPTED, Trigger.WITHDRAW): Delivery.ACCEPTED,
}

MAY_HAVE_ARRIVED: Final = frozenset({Delivery.SENDING, Delivery.IN_DOUBT})


class Purpose(StrEnum):
    """What an open call is waiting for. `decide.RESULTS` says what each of its results does."""

    SCREEN = auto()
    """The verdict of the agent's policies on the message."""
    LOOK_UP = auto()
    """The store's facts that the message needs: the budget left, the agent's context, the referenced tasks."""
    SEND = auto()
    """The agent's first reply to the message."""
    REPLY = auto()
    """The rest of a send that was answered with a Message: more Messages, or a task after all."""
    OPENING = auto()
    """The rest of a follow-up's stream that opened with the old question, which is not yet an acceptance."""
    ABANDONED = auto()
    """The first reply to a send whose leg has been left, for the id of the task to cancel."""
    FIND_OUT = auto()
    """A snapshot that shows whether a follow-up in doubt arrived."""
    STREAM = auto()
    SUBSCRIBE = auto()
    """The Task that must open a subscription."""
    POLL = auto()
    CHECK = auto()
    """A snapshot of a waiting task, which may have moved on by itself."""
    LIVENESS = auto()
    """A snapshot that shows whether a quiet stream is dead."""
    VERIFY = auto()
    """A snapshot to check the artifacts against before the turn ends, since the stream may have had a gap."""
    DIAGNOSE = auto()
    """A snapshot after a stream has ended with an error."""
    LOCATE = auto()
    """A snapshot from the agent's new address, since the old one takes no connection."""
    VALIDATE = auto()
    """The verdict on the result, by the task's `resultSchema`."""
    CANCEL = auto()
    """The agent's answer to a caller's cancel."""
    RECHECK = auto()
    """A snapshot after a refused cancel: the agent may have refused because it has already handed the task on."""
    STOP = auto()
    """The answer to a cancel at an agent whose leg has been left."""


SENDS: Final = frozenset({Purpose.SEND, Purpose.REPLY})
STREAMS: Final = frozenset({Purpose.STREAM, Purpose.OPENING})
WATCHES: Final = STREAMS | {Purpose.SUBSCRIBE, Purpose.POLL, Purpose.CHECK}
"""At most one of these is open at a time, so the agent's events come in one order."""
CLOSING: Final = frozenset({Purpose.VERIFY, Purpose.DIAGNOSE})
"""While one of these is open, the turn is about to end."""


class Gate(Enum):
    """How a call passes its agent's circuit breaker."""

    ALWAYS = auto()
    IF_CLOSED = auto()
    AS_RETRY = auto()
    """It also draws on its caller's retry budget at the agent."""
