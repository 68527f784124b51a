"""What the probes saw. Checks read this and nothing else."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

from agent_cards.keys import Key
from agent_cards.model import AgentCard
from agent_cards.reading import Reading
from conformance.exchange import ProbeExchange, RecordedFrame, WireTranscript
from conformance.options import Options
from conformance.protocol import REST, Error, Interface, Op
from conformance.views import ObservedEvent, list_at, text_at

T = TypeVar("T")


class Skip(Exception):
    """The behaviour could not be provoked or seen. The text says why."""


class Probe(Enum):
    """Every request that the suite may make of an interface."""

    GET_UNKNOWN = auto()
    CANCEL_UNKNOWN = auto()
    SUBSCRIBE_UNKNOWN = auto()
    PUSH_CREATE_UNKNOWN = auto()
    PUSH_GET_UNKNOWN = auto()
    PUSH_LIST_UNKNOWN = auto()
    PUSH_DELETE_UNKNOWN = auto()
    EXTENDED_CARD = auto()
    NOT_JSON = auto()
    NOT_A_REQUEST = auto()
    UNKNOWN_METHOD = auto()
    BAD_PARAMS = auto()
    UNKNOWN_FIELD = auto()
    UNKNOWN_EXTENSION = auto()
    VERSION_UNKNOWN = auto()
    VERSION_PATCH = auto()
    VERSION_ABSENT = auto()

    ANONYMOUS_GET = auto()
    ANONYMOUS_CANCEL = auto()
    ANONYMOUS_LIST = auto()
    ANONYMOUS_SEND = auto()
    ANONYMOUS_CARD = auto()
    WRONG_CREDENTIAL = auto()
    OTHER_UNKNOWN = auto()
    OTHER_GET = auto()
    OTHER_CANCEL = auto()
    OTHER_SUBSCRIBE = auto()
    OTHER_SEND = auto()
    OTHER_LIST = auto()
    OTHER_PUSH = auto()

    SEND_EMPTY = auto()
    SEND_UNKNOWN_TASK = auto()
    SEND_FINISHED = auto()
    SEND_MISMATCHED = auto()
    SEND_ODD_MEDIA = auto()
    SEND_NO_EXTENSION = auto()
    STREAM_UNDECLARED = auto()
    PUSH_UNDECLARED = auto()

    SEND = auto()
    GET = auto()
    GET_SETTLED = auto()
    GET_NO_HISTORY = auto()
    GET_ONE_MESSAGE = auto()
    GET_ALL_MESSAGES = auto()
    CANCEL_FINISHED = auto()
    SUBSCRIBE_FINISHED = auto()
    GET_AGAIN = auto()
    SECOND = auto()
    GET_SECOND = auto()
    DIRECT = auto()
    FAILURE = auto()
    AUTHORIZATION = auto()
    QUESTION = auto()
    ANSWER = auto()

    OWN_CONTEXT = auto()
    LONG = auto()
    WATCH = auto()
    WATCH_TOO = auto()
    WATCH_BRIEFLY = auto()
    GET_BEFORE_CANCEL = auto()
    CANCEL = auto()
    CANCEL_AGAIN = auto()
    GET_AFTER_CANCEL = auto()

    PUSH_CREATE = auto()
    PUSH_GET = auto()
    PUSH_LIST = auto()
    PUSH_DELETE = auto()
    PUSH_GET_DELETED = auto()
    PUSH_DELETE_AGAIN = auto()
    PUSH_GET_DELETED_AGAIN = auto()
    PUSH_KEEP = auto()

    LIST = auto()
    LIST_BAD_SIZE = auto()
    LIST_FUTURE = auto()
    LIST_CONTEXT = auto()
    LIST_STATUS = auto()
    LIST_ARTIFACTS = auto()
    LIST_FIRST_PAGE = auto()
    LIST_NEXT_PAGE = auto()

    GET_FOREIGN = auto()
    """A task that was started through another binding."""


def declares(card: AgentCard, op: Op) -> bool:
    if op.streams:
        return bool(card.capabilities.streaming)
    if op is Op.EXTENDED_CARD:
        return bool(card.capabilities.extended_agent_card)
    return "PushNotification" not in op or bool(card.capabilities.push_notifications)


@dataclass
class ProbeWebhook:
    """An address at the suite's receiver, and what was posted to it."""

    id: str
    url: str
    credential: str
    task_id: str = ""
    """Set once the agent has accepted the webhook."""
    due: bool = False
    """The task has changed since then."""
    deliveries: list[WireTranscript] = field(default_factory=list)

    @property
    def config(self) -> dict[str, Any]:
        return {"id": self.id, "url": self.url, "authentication": {"scheme": "Bearer", "credentials": self.credential}}


@dataclass
class Evidence:
    """Everything that was recorded from one interface."""

    interface: Interface
    card: AgentCard
    options: Options
    log: list[ProbeExchange] = field(default_factory=list)
    """Every exchange, in the order begun."""
    probes: dict[Probe, ProbeExchange] = field(default_factory=dict)
    omitted: dict[Probe, str] = field(default_factory=dict)
    stopped: str = ""
    """Why probing ended early."""
    absent: bool = False
    """Nothing answers there in the declared dialect."""
    usable: bool = False
    """The interface answered in A2A, and let the caller in."""
    webhooks: list[ProbeWebhook] = field(default_factory=list)
    deleted_webhook: ProbeWebhook | None = None

    def __getitem__(self, probe: Probe) -> ProbeExchange:
        """The answer to a probe. If there is none to judge, the check that asked is skipped."""
        exchange = self.probes.get(probe)
        if exchange is None:
            raise Skip(self.omitted.get(probe) or self.stopped or "The agent's replies gave no occasion for it.")
        if exchange.throttled:
            raise Skip("The agent was limiting the rate of requests.")
        if not exchange.answered:
            raise Skip(f"There was no answer to judge: {exchange.failure or 'the agent sent nothing'}.")
        return exchange

    def any_of(self, *probes: Probe) -> list[ProbeExchange]:
        """The replies to those of the probes that were answered. Skips the check if there is none."""
        found = [self.probes[probe] for probe in probes if probe in self.probes]
        return [each for each in found if each.answered and not each.throttled] or [self[probes[0]]]

    def task(self, probe: Probe) -> ObservedEvent:
        exchange = self[probe]
        if exchange.task is None:
            raise Skip(f"{exchange.call.op} gave no task: it got {exchange.summary}.")
        return exchange.task

    def lacks_operation(self, exchange: ProbeExchange) -> bool:
        """Whether the agent says that it has no such operation, or refuses it just as it does a made-up method."""
        made_up = self.probes.get(Probe.UNKNOWN_METHOD)
        alike = made_up is not None and made_up.bare_http_error and made_up.status == exchange.status
        return exchange.unimplemented or (alike and exchange.bare_http_error and not exchange.crashed)

    def skip_if_optional(self, exchange: ProbeExchange) -> None:
        """0.3 lets an agent leave out resubscribing and each push config method, whatever its card says (11.1.3)."""
        if self.interface.legacy and (self.lacks_operation(exchange) or exchange.named_as(Error.UNSUPPORTED_OPERATION)):
            raise Skip(f"The agent does not offer {exchange.call.op}, which is optional in 0.3.")

    @property
    def answers(self) -> list[ProbeExchange]:
        """Replies from the A2A server itself, not from an authenticating proxy or a web server with no such route."""
        replies = [each for each in self.log if each.answered and not (each.denied or each.throttled)]
        return [each for each in replies if not (self.interface.binding == REST and self._may_lack_a_route(each))]

    def _may_lack_a_route(self, exchange: ProbeExchange) -> bool:
        if self.interface.legacy:  # In 0.3, what the card does not declare need not exist.
            return not declares(self.card, exchange.call.op)
        return exchange is self.probes.get(Probe.VERSION_ABSENT)

    @property
    def events(self) -> list[tuple[ProbeExchange, ObservedEvent]]:
        """Listings are left out: they hold tasks that the suite did not start."""
        return [(each, event) for each in self.log if each.call.op is not Op.LIST for event in each.events]

    @property
    def streams(self) -> list[ProbeExchange]:
        return self.some([each for each in self.log if each.call.op.streams and each.events], "No stream was opened.")

    def some(self, found: Iterable[T], otherwise: str) -> list[T]:
        """Returns the cases as a list. Skips the check if there are none, so that it cannot pass on no evidence."""
        if cases := list(found):
            return cases
        raise Skip(self.omitted.get(Probe.SEND) or self.stopped or otherwise)


@dataclass
class CardCopy:
    """The card as one kind of client receives it."""

    reading: Reading
    page: WireTranscript
    url: str | None = None
    """None for a card that was handed over as a document."""
    keys: list[Key] = field(default_factory=list)
    """From the key sets that its signatures name, and the well-known one."""

    @property
    def signature_headers(self) -> list[Any]:
        """The protected header of each signature; None for one that cannot be read."""
        return [_decoded(text_at(each, "protected")) for each in list_at(self.reading.document, "signatures")]


def _decoded(protected: str) -> Any:
    try:
        return RecordedFrame.parse(base64.urlsafe_b64decode(protected + "==")).json
    except ValueError:
        return None


@dataclass
class AgentEvidence:
    """Everything that was recorded from the agent: its cards, and each interface's evidence."""

    cards: list[CardCopy]
    interfaces: list[Evidence] = field(default_factory=list)

    @property
    def legacy(self) -> bool:
        """The agent does not claim 1.0, and so is not held to it."""
        declared = [each for copy in self.cards if copy.reading.card for each in copy.reading.card.supported_interfaces]
        return bool(declared) and all(each.protocol_version.startswith("0.") for each in declared)
