"""What the card declares against what the agent does."""

from agent_cards.reading import read_card
from conformance.checks.card import is_fault
from conformance.checks.check import Needs, expect, expect_success, must, require, should
from conformance.evidence import Evidence, Probe, Skip
from conformance.protocol import GRPC, Error, Op, WireFormat
from conformance.views import text_at

PUSH_ON_UNKNOWN_TASK = (
    Probe.PUSH_GET_UNKNOWN,
    Probe.PUSH_LIST_UNKNOWN,
    Probe.PUSH_DELETE_UNKNOWN,
    Probe.PUSH_CREATE_UNKNOWN,
)


def _expect_refused(seen: Evidence, error: Error, *probes: Probe) -> None:
    """TaskNotFoundError is just as right for a task that does not exist, so such replies are not judged."""
    replies = [each for each in seen.any_of(*probes) if not each.refused_with(Error.TASK_NOT_FOUND)]
    for each in seen.some(replies, "The agent looked for the task before the capability, and found none."):
        expect(each, error)


def only_if(declared: bool | None, wanted: bool, capability: str) -> None:
    if bool(declared) != wanted:
        raise Skip(f"The card {'declares' if declared else 'does not declare'} {capability}.")


@must(
    "capability.streaming",
    ("3.1.2", "11.1.3"),
    "An agent that declares streaming streams.",
    fix="Implement streaming, or set capabilities.streaming to false.",
)
def streaming(seen: Evidence) -> None:
    only_if(seen.card.capabilities.streaming, True, "streaming")
    reply = seen[Probe.SECOND]
    refused = reply.unimplemented or reply.named_as(Error.UNSUPPORTED_OPERATION)
    require(not refused, f"The card declares streaming, but a streamed message got {reply.summary}.", reply)
    if reply.refusal and not reply.accepted:
        raise Skip(f"The streamed message got {reply.summary}.")
    require(reply.results, "The stream held no event.", reply)


@must(
    "capability.no-streaming",
    ("3.3.4", None),
    "An agent that does not declare streaming refuses it with UnsupportedOperationError.",
    fix="Check the capability first, or declare it.",
    needs=Needs.READ_ONLY,
)
def no_streaming(seen: Evidence) -> None:
    only_if(seen.card.capabilities.streaming, False, "streaming")
    _expect_refused(seen, Error.UNSUPPORTED_OPERATION, Probe.SUBSCRIBE_UNKNOWN, Probe.STREAM_UNDECLARED)


@must(
    "capability.push",
    ("3.1.7", "11.1.3"),
    "An agent that declares push notifications has their operations; in 0.3, at least the one that sets a config.",
    fix="Implement the four operations, or set capabilities.pushNotifications to false.",
    needs=Needs.READ_ONLY,
)
def push(seen: Evidence) -> None:
    only_if(seen.card.capabilities.push_notifications, True, "push notifications")
    for each in seen.any_of(*PUSH_ON_UNKNOWN_TASK):
        # 0.3 makes each method optional (11.1.3), but without the one that sets a config there is no push at all.
        needed = not seen.interface.legacy or each.call.op is Op.PUSH_CREATE
        absent = each.unimplemented or each.named_as(Error.UNSUPPORTED_OPERATION)
        missing = (needed and absent) or each.named_as(Error.PUSH_NOTIFICATION_NOT_SUPPORTED)
        require(not missing, f"The card declares push notifications, but {each.call.op} got {each.summary}.", each)


@must(
    "capability.no-push",
    ("3.3.4", None),
    "An agent that does not declare push notifications refuses them with PushNotificationNotSupportedError.",
    fix="Check the capability first, in all four operations, or declare it.",
    needs=Needs.READ_ONLY,
)
def no_push(seen: Evidence) -> None:
    only_if(seen.card.capabilities.push_notifications, False, "push notifications")
    _expect_refused(seen, Error.PUSH_NOTIFICATION_NOT_SUPPORTED, *PUSH_ON_UNKNOWN_TASK, Probe.PUSH_UNDECLARED)


@must(
    "capability.extended-card",
    ("3.1.11", "7.10"),
    "A declared extended card is a valid card, or ExtendedAgentCardNotConfiguredError.",
    fix="Return a whole, valid card, or stop declaring one.",
    needs=Needs.READ_ONLY,
)
def extended_card(seen: Evidence) -> None:
    only_if(seen.card.capabilities.extended_agent_card, True, "an extended card")
    reply = seen[Probe.EXTENDED_CARD]
    if reply.rejected_caller:
        raise Skip("The extended card is not open to this caller.")
    if reply.refused_with(Error.EXTENDED_AGENT_CARD_NOT_CONFIGURED):
        return
    expect_success(reply)
    require(text_at(reply.result, "name"), "The extended card has no name.", reply)
    # Protobuf drops empty fields, and 0.3's proto card has a shape of its own.
    if seen.interface.binding != GRPC and seen.interface.encoding is not WireFormat.V03_PROTO:
        for problem in read_card(reply.result).problems:
            require(not is_fault(problem), f"In the extended card, {problem.path} {problem.message}.", reply)


@must(
    "capability.no-extended-card",
    ("3.3.4", None),
    "An agent that declares no extended card refuses to give one with UnsupportedOperationError.",
    fix="Answer UnsupportedOperationError; the not-configured error is for a card that is declared.",
    needs=Needs.READ_ONLY,
)
def no_extended_card(seen: Evidence) -> None:
    only_if(seen.card.capabilities.extended_agent_card, False, "an extended card")
    expect(seen[Probe.EXTENDED_CARD], Error.UNSUPPORTED_OPERATION)


@must(
    "extension.required",
    ("3.3.4", None),
    "A caller who does not declare a required extension gets ExtensionSupportRequiredError.",
    fix="Compare A2A-Extensions with the card's required extensions before starting work.",
)
def required_extension(seen: Evidence) -> None:
    expect(seen[Probe.SEND_NO_EXTENSION], Error.EXTENSION_SUPPORT_REQUIRED)


@should(
    "extension.unknown",
    ("4.6.3", None),
    "An extension that the agent does not know is ignored.",
    fix="Carry on without the extension.",
    needs=Needs.READ_ONLY,
)
def unknown_extension(seen: Evidence) -> None:
    plain, extended = seen[Probe.GET_UNKNOWN], seen[Probe.UNKNOWN_EXTENSION]
    require(plain.outcome == extended.outcome, f"An unknown extension drew {extended.summary}.", extended)
