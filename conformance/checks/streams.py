"""Streams and subscriptions."""

from itertools import pairwise

from a2a_wire.types import TaskState
from conformance.checks.capabilities import only_if
from conformance.checks.check import Needs, expect, expect_success, must, require, should
from conformance.evidence import Evidence, Probe, Skip
from conformance.exchange import ProbeExchange
from conformance.protocol import JSONRPC, REST, Error, Op
from conformance.views import ObservedEvent, at

_RUNNING = (TaskState.SUBMITTED, TaskState.WORKING)


def _task_streams(seen: Evidence) -> list[ProbeExchange]:
    return seen.some((each for each in seen.streams if each.events[0].kind != "message"), "No task was streamed.")


def _updates(stream: ProbeExchange) -> list[ObservedEvent]:
    return [event for event in stream.events if event.kind != "task"]


def _sent(seen: Evidence) -> list[ProbeExchange]:
    return seen.some((each for each in _task_streams(seen) if each.call.op is Op.STREAM), "No send was streamed.")


@must(
    "stream.media-type",
    ("9.4.2, 11.7", "3.3"),
    "A stream is Server-Sent Events.",
    fix="Answer with text/event-stream, and end each event with a blank line.",
    bindings=(JSONRPC, REST),
)
def media_type(seen: Evidence) -> None:
    opened = (each for each in seen.answers if each.call.op.streams and each.frames and not each.refusal)
    for each in seen.some(opened, "No stream was opened."):
        require(each.media_type == "text/event-stream", f"Content-Type is {each.media_type or 'missing'}.", each)


@must(
    "stream.task-first",
    ("3.1.2", None),
    "A task's stream begins with the task.",
    fix="Emit the Task before any update.",
)
def task_first(seen: Evidence) -> None:
    for each in _sent(seen):
        require(each.events[0].kind == "task", f"The first event is {each.events[0].described}.", each)


@must(
    "stream.only-updates",
    ("3.1.2", None),
    "After the task come only status and artifact updates, and perhaps a last snapshot.",
    fix="Put messages inside status updates.",
)
def only_updates(seen: Evidence) -> None:
    for each in _task_streams(seen):
        require(all(event.kind != "message" for event in each.events), "A bare message follows the task.", each)
        require(all(event.kind != "task" for event in each.events[1:-1]), "The task is sent again midway.", each)


@must(
    "stream.single-message",
    ("3.1.2", None),
    "A stream that begins with a message holds nothing else, and closes.",
    fix="Close the stream after the message, or use a task.",
)
def single_message(seen: Evidence) -> None:
    direct = (each for each in seen.streams if each.call.op is Op.STREAM and each.events[0].kind == "message")
    for each in seen.some(direct, "No stream began with a message. Give the scenario a `direct` prompt if one can."):
        require(len(each.events) == 1, "More events follow the message.", each)
        require(each.ended, "The stream stayed open after the message.", each)


@must(
    "stream.one-task",
    ("4.2", "7.2.2"),
    "Every event of a stream names the same task and context.",
    fix="Copy the task's id and contextId into each update.",
)
def one_task(seen: Evidence) -> None:
    for each in _task_streams(seen):
        for name in ("task_id", "context_id"):
            named = {getattr(event, name) for event in each.events} - {""}
            require(len(named) <= 1, f"The events name more than one {name.removesuffix('_id')}.", each)


@must(
    "stream.order",
    ("3.5.2", None),
    "Events arrive in the order in which they happened.",
    fix="Send a task's events from one queue, in order.",
)
def order(seen: Evidence) -> None:
    """Only the timestamps tell in which order the events happened: the spec has no table of allowed transitions."""
    dated = [(each, [event.timestamp for event in _updates(each) if event.timestamp]) for each in _task_streams(seen)]
    for each, times in seen.some((pair for pair in dated if len(pair[1]) > 1), "No stream had two dated updates."):
        require(all(old <= new for old, new in pairwise(times)), "A status is older than the one before it.", each)


@must(
    "stream.to-the-end",
    ("3.1.2, 11.7", None),
    "A stream lasts until its task has ended or waits for the caller.",
    fix="Send the last status before closing, also when the work fails.",
)
def to_the_end(seen: Evidence) -> None:
    over = (each for each in _sent(seen) if not (each.timed_out and each.failure) and not each.oversized)
    for each in seen.some(over, "The task outlasted the time limit. Raise --timeout."):
        if each.refusal is None:
            require(each.task and each.task.ends_turn, f"The stream ended with {each.summary}.", each)


@must(
    "stream.closes",
    ("3.1.2, 3.1.6", None),
    "A stream closes once its task has ended.",
    fix="Close the response after the terminal status.",
)
def closes(seen: Evidence) -> None:
    ending = (each for each in _task_streams(seen) if any(event.finished for event in each.events))
    # The suite itself hangs up on subscriptions that it did not expect to open.
    held = [seen.probes.get(probe) for probe in (Probe.WATCH, Probe.WATCH_TOO)]
    followed = (each for each in ending if each.call.op is Op.STREAM or each in held)
    for each in seen.some(followed, "No stream reached the end of its task."):
        require(each.ended, f"The stream did not close: {each.failure or 'it was left open'}.", each)
        end = next(index for index, event in enumerate(each.events) if event.finished)
        late = [event for event in each.events[end + 1 :] if event.kind != "task"]
        require(not late, "The stream went on with an update after the task had ended.", each)


@must(
    "stream.final-flag",
    (None, "7.2.2"),
    "Nothing follows a status update that is marked final.",
    fix='Set "final": true only on the last event of the stream.',
)
def final_flag(seen: Evidence) -> None:
    updates = [(each, event) for each in _task_streams(seen) for event in each.events if event.kind == "statusUpdate"]
    for each, event in seen.some(updates, "No status update was streamed."):
        final = at(event.body, "final") is True
        require(not final or event is each.events[-1], "The stream goes on after an update that is marked final.", each)


@should(
    "artifact.chunks",
    ("4.2.2", "7.2.3"),
    "A chunk extends an artifact that has been begun and not yet closed.",
    fix="Send the first chunk without append, and nothing after lastChunk.",
)
def chunks(seen: Evidence) -> None:
    streams = [each for each in _sent(seen) if any(at(event.body, "append") for event in each.events)]
    for each in seen.some(streams, "No artifact came in chunks."):
        is_open: dict[str, bool] = {}
        for event in each.events:
            for name in event.artifacts:
                if at(event.body, "append"):
                    why = "has had its last chunk" if name in is_open else "was never begun"
                    require(is_open.get(name), f"A chunk is appended to {name!r}, which {why}.", each)
                is_open[name] = not at(event.body, "lastChunk")


@must(
    "artifact.kept",
    ("3.1.3", "7.3"),
    "The artifacts that were streamed are in the task afterwards.",
    fix="Apply each artifact update to the stored task.",
)
def kept(seen: Evidence) -> None:
    streamed = {name for event in seen[Probe.SECOND].events if event.kind != "task" for name in event.artifacts}
    if not streamed:
        raise Skip("No artifact was streamed.")
    missing = sorted(streamed.difference(seen.task(Probe.GET_SECOND).artifacts))
    require(not missing, f"The stored task lacks the streamed artifacts {missing}.", seen[Probe.GET_SECOND])


def _was_running(seen: Evidence) -> None:
    """Skips unless the long task outlived the subscriptions' opening: else refusing them would be right."""
    if seen.task(Probe.GET_BEFORE_CANCEL).state not in _RUNNING:
        raise Skip("The task stopped running too soon. Give the scenario a `long` prompt.")


@must(
    "subscribe.task-first",
    ("3.1.6", None),
    "A subscription to a running task begins with that task.",
    fix="Send the task's current state as the first event.",
)
def subscribe_task_first(seen: Evidence) -> None:
    watch = seen.probes.get(Probe.WATCH) or seen[Probe.WATCH]
    if not watch.events:
        _was_running(seen)
    require(watch.events, f"The subscription gave {watch.summary if watch.refusal else 'no event'}.", watch)
    require(watch.events[0].kind == "task", f"The first event is {watch.events[0].described}.", watch)


@must(
    "subscribe.follows",
    ("3.1.6", "7.9"),
    "A subscriber is told how the task ends.",
    fix="Send subscribers every update, a cancellation included.",
)
def follows(seen: Evidence) -> None:
    watch = seen.probes.get(Probe.WATCH) or seen[Probe.WATCH]
    seen.skip_if_optional(watch)
    _was_running(seen)
    if not seen.task(Probe.GET_AFTER_CANCEL).finished:
        raise Skip("The task could not be canceled.")
    if seen.interface.legacy and not watch.events:
        raise Skip("The subscription gave no event, so it may have opened only after the cancel.")
    expect_success(watch)
    require(watch.task and watch.task.finished, f"The task ended, but the subscriber last saw {watch.summary}.", watch)


@must(
    "subscribe.broadcast",
    ("3.5.2", None),
    "All subscribers to a task get the same events in the same order.",
    fix="Give each subscriber its own copy of every event, instead of sharing one queue.",
)
def broadcast(seen: Evidence) -> None:
    first, second = seen[Probe.WATCH], seen[Probe.WATCH_TOO]
    if not (first.events and second.events):
        raise Skip("The agent did not serve two streams at once, which it need not.")
    if not any(watch.task and watch.task.finished for watch in (first, second)):
        raise Skip("Neither stream reached the end of the task.")
    early, late = _updates(first), _updates(second)
    # The second joined later, so it may have missed the first few.
    same = bool(late) == bool(early) or (second.task is not None and second.task.finished and not late)
    require(same and (not late or early[-len(late) :] == late), "Two subscribers got different events.", second)


@must(
    "subscribe.independent",
    ("3.5.2", None),
    "Closing one stream affects neither the task nor its other streams.",
    fix="When a subscriber leaves, drop only that subscriber.",
)
def independent(seen: Evidence) -> None:
    watch, left = seen[Probe.WATCH], seen[Probe.WATCH_BRIEFLY]
    if not (left.events and left.events[0].state in _RUNNING and watch.finished_at > left.started_at):
        raise Skip("No two streams were open at once on a running task.")
    after = seen.task(Probe.GET_BEFORE_CANCEL)
    require(after.state is not TaskState.CANCELED, "The task was canceled when a subscriber left.", left)
    _was_running(seen)
    cut_off = watch.finished_at < seen[Probe.GET_BEFORE_CANCEL].finished_at and not (
        watch.task and watch.task.ends_turn
    )
    require(not cut_off, "The stream ended when another subscriber left.", watch)


@must(
    "subscribe.finished-task",
    ("3.1.6", None),
    "Subscribing to a task that has ended gets UnsupportedOperationError.",
    fix="Look at the task's state before opening the stream.",
)
def finished_task(seen: Evidence) -> None:
    seen.task(Probe.GET)  # An agent that has purged the task may say so instead.
    expect(seen[Probe.SUBSCRIBE_FINISHED], Error.UNSUPPORTED_OPERATION, sent="Subscribing to a finished task")


@must(
    "subscribe.unknown-task",
    ("3.1.6", "8.2, 11.1.5"),
    "Subscribing to a task that does not exist gets TaskNotFoundError.",
    fix="Look the task up before opening the stream.",
    needs=Needs.READ_ONLY,
)
def unknown_task(seen: Evidence) -> None:
    only_if(seen.card.capabilities.streaming, True, "streaming")
    reply = seen.probes.get(Probe.SUBSCRIBE_UNKNOWN)
    require(not reply or reply.answered or reply.status is None, "A stream was opened, and stayed silent.", reply)
    seen.skip_if_optional(seen[Probe.SUBSCRIBE_UNKNOWN])
    expect(seen[Probe.SUBSCRIBE_UNKNOWN], Error.TASK_NOT_FOUND, sent="Subscribing to an unknown task")
