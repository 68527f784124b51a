"""Checks of sending messages, and of contexts."""

from conformance.checks.check import Fail, expect, expect_success, must, require, should
from conformance.evidence import Evidence, Probe, Skip
from conformance.exchange import ProbeExchange
from conformance.protocol import Error, Op
from conformance.views import ObservedEvent, text_at

_NO_DIRECT_REPLY = "The agent never answered with a bare message. Give the scenario a `direct` prompt if it can."


def _direct_replies(seen: Evidence) -> list[tuple[ProbeExchange, ObservedEvent]]:
    first = ((each, each.events[0]) for each in seen.log if each.call.op.sends and each.events)
    return seen.some((pair for pair in first if pair[1].kind == "message"), _NO_DIRECT_REPLY)


@must(
    "send.reply",
    ("3.1.1", "7.1"),
    "A valid message is answered with a task or a message.",
    fix="Return a task or a message. Report work that goes wrong as a failed task.",
)
def reply(seen: Evidence) -> None:
    sent = seen[Probe.SEND]
    unwanted = (Error.CONTENT_TYPE_NOT_SUPPORTED, Error.INVALID_PARAMS)
    if sent.denied or sent.refused_with(*unwanted):
        raise Skip(f"The agent refused the prompt: it got {sent.summary}. Try another --prompt.")
    expect_success(sent)
    require(sent.events and sent.events[0].kind in ("task", "message"), "The result holds no task or message.", sent)


@must(
    "send.blocks",
    ("3.2.2", None),
    "By default a send returns only when its task has ended or waits for the caller.",
    fix="Wait for a terminal or interrupted state unless returnImmediately is set.",
)
def blocks(seen: Evidence) -> None:
    sends = seen.any_of(Probe.SEND, Probe.QUESTION, Probe.ANSWER, Probe.AUTHORIZATION)
    for each, task in seen.some(((each, each.task) for each in sends if each.task), "No blocking send gave a task."):
        require(task.ends_turn, f"A blocking send returned a task that is {task.state_word}.", each)


@must(
    "send.whole-task",
    ("3.2.2", None),
    "A blocking send returns the task with all its artifacts.",
    fix="Return the task as it is stored once the turn is over.",
)
def whole_task(seen: Evidence) -> None:
    returned, stored = seen.task(Probe.SEND), seen.task(Probe.GET)
    if not (returned.finished and stored.artifacts):
        raise Skip("The first task did not end with an artifact.")
    missing = [name for name in stored.artifacts if name not in returned.artifacts]
    require(not missing, f"The reply lacks artifacts that GetTask then showed: {missing}.", seen[Probe.SEND])


@must(
    "send.immediately",
    ("3.2.2", None),
    "With returnImmediately, a send returns without waiting for the work.",
    fix="Return the task as soon as it exists, and carry on in the background.",
)
def immediately(seen: Evidence) -> None:
    sent = seen.probes.get(Probe.LONG) or seen[Probe.LONG]
    if sent.task and not sent.task.finished:
        return
    took = sent.finished_at - sent.started_at
    if seen.options.scenario.long and (sent.timed_out or (sent.task and took > seen.options.grace)):
        raise Fail(f"The call waited {took:.1f} s for the long task.", sent)
    raise Skip("No task was still running when the send returned. Give the scenario a `long` prompt.")


@must(
    "send.validation",
    ("3.3.2, 5.7", None),
    "A message with no parts is refused as invalid.",
    fix="Validate the message before starting a task: parts needs at least one element.",
)
def validation(seen: Evidence) -> None:
    expect(seen[Probe.SEND_EMPTY], Error.INVALID_PARAMS, Error.INVALID_REQUEST, sent="A message with no parts")


@must(
    "send.unknown-task",
    ("3.4.2", None),
    "A message to a task that does not exist gets TaskNotFoundError, and creates none.",
    fix="Look the task up when a message names one. Only the server chooses task ids.",
)
def unknown_task(seen: Evidence) -> None:
    expect(seen[Probe.SEND_UNKNOWN_TASK], Error.TASK_NOT_FOUND, sent="A message to an unknown task")


@must(
    "send.finished-task",
    ("3.1.1", "7.1"),
    "A message to a task that has ended is refused; in 1.0, with UnsupportedOperationError.",
    fix="Refuse it. The caller can go on with a new task in the same context.",
)
def finished_task(seen: Evidence) -> None:
    sent = seen[Probe.SEND_FINISHED]
    seen.task(Probe.GET)  # An agent that has purged the task may say so instead.
    if seen.interface.legacy:
        require(not sent.accepted, f"A message to a finished task got {sent.summary}, not an error.", sent)
    else:
        expect(sent, Error.UNSUPPORTED_OPERATION, sent="A message to a finished task")


@must(
    "send.follow-up",
    ("3.4.3", "7.1"),
    "An answer to a task's question continues that task.",
    fix="Accept a message that names a waiting task by taskId alone, and keep the task's id.",
)
def follow_up(seen: Evidence) -> None:
    answer = seen[Probe.ANSWER]
    expect_success(answer)
    wanted = answer.call.message["taskId"]
    require(answer.task is None or answer.task.task_id == wanted, "The answer started another task.", answer)


@should(
    "send.media-type",
    ("3.1.1, 13.4", "8.2"),
    "A part of a media type that the card does not list gets ContentTypeNotSupportedError.",
    fix="Compare each part's media type with the card's input modes.",
)
def media_type(seen: Evidence) -> None:
    expect(seen[Probe.SEND_ODD_MEDIA], Error.CONTENT_TYPE_NOT_SUPPORTED, sent="A part of an unlisted type")


@must(
    "message.role",
    ("4.1.5", "6.4"),
    "A direct reply has the agent's role.",
    fix="Set the role to ROLE_AGENT (in 0.3's JSON-RPC, agent).",
)
def role(seen: Evidence) -> None:
    for each, event in _direct_replies(seen):
        require("user" not in text_at(event.body, "role").lower(), "The agent's reply has the user's role.", each)


@must(
    "context.in-reply",
    ("3.4.1, 4.1.4", None),
    "A direct reply names its context.",
    fix="Set contextId on every message that the agent sends.",
)
def in_reply(seen: Evidence) -> None:
    for each, event in _direct_replies(seen):
        require(event.context_id, "The agent's message has no contextId.", each)


@must(
    "context.never-replaced",
    ("3.4.1", None),
    "A context chosen by the caller is kept or refused, never replaced.",
    fix="Use the caller's contextId, or answer with an error.",
)
def never_replaced(seen: Evidence) -> None:
    _keeps_context(seen[Probe.OWN_CONTEXT])


@should(
    "context.continues",
    ("3.4.1", None),
    "A new message in one of the agent's contexts stays in that context.",
    fix="Accept the contexts that you made, and put the new task in the same one.",
)
def continues(seen: Evidence) -> None:
    second = seen[Probe.SECOND]
    if "contextId" not in second.call.message:
        raise Skip("The first reply named no context.")
    if not second.accepted and second.call.op is Op.STREAM:
        raise Skip(f"The streamed message got {second.summary}.")
    expect_success(second)
    _keeps_context(second)


def _keeps_context(sent: ProbeExchange) -> None:
    wanted = sent.call.message["contextId"]
    if sent.events and (found := sent.events[0].context_id) not in ("", wanted):
        raise Fail(f"The message was sent in context {wanted!r}, and the reply is in {found!r}.", sent)


@must(
    "context.inferred",
    ("3.4.3", None),
    "A message that names only its task is placed in that task's context.",
    fix="Take the contextId from the stored task.",
)
def inferred(seen: Evidence) -> None:
    answer = seen.task(Probe.ANSWER)
    before = next(event for _, event in seen.events if event.task_id == answer.task_id)
    moved = f"The task moved from context {before.context_id!r} to {answer.context_id!r}."
    require(answer.context_id == before.context_id, moved, seen[Probe.ANSWER])


@must(
    "context.mismatch",
    ("3.4.3", None),
    "A message whose context is not its task's is refused.",
    fix="Compare the message's contextId with the task's, and answer with a validation error.",
)
def mismatch(seen: Evidence) -> None:
    sent = seen[Probe.SEND_MISMATCHED]
    refused = not sent.accepted and not sent.crashed
    require(refused, f"A message with another contextId than its task's got {sent.summary}.", sent)
