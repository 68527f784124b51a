"""Delivers the turn's message at most once, and decides what it means when that goes wrong."""

from collections.abc import Mapping

from a2a_wire.errors import (
    A2AError,
    CredentialRefused,
    LinkBroken,
    MethodNotFound,
    NotDelivered,
    Oversized,
    TaskNotFound,
    TooLarge,
    Unavailable,
    Unreadable,
    UnsupportedOperation,
)
from a2a_wire.lifecycle import INTERRUPTED
from a2a_wire.operations import Operation
from a2a_wire.types import Event, Message, Task, TaskState, TaskStatus
from foundation.backoff import backoff
from gateway.delegation.extension import without_ours
from gateway.delegation.terms import MICRO, Allowance
from gateway.machine import backends, events, journal, policies, queue, watching
from gateway.machine.agents import AgentInfo
from gateway.machine.effects import LookUp
from gateway.machine.inputs import CircuitOpen, LookedUp
from gateway.machine.legs import leave_leg
from gateway.machine.outgoing import briefing_for, outgoing_message
from gateway.machine.records import CommandOutcome, Hold, StoredError
from gateway.machine.state import SHORT_HISTORY, Machine, OpenCall, Retry
from gateway.machine.transitions import CLOSING, SENDS, STREAMS, WATCHES, Delivery, Gate, Purpose, Trigger
from gateway.machine.translation import Inbound, conversation_id, remote_message_id
from gateway.reasons import Reason, failed
from gateway.rules.chunks import whole_message
from gateway.rules.context_refusals import is_refusal, naming_the_setting
from gateway.rules.fold import JournalEntry
from gateway.rules.staleness import doubt_seconds

_RETRY_SECONDS = 3
SECOND_MESSAGE_SECONDS = 5
"""A direct reply ends with its stream. This is the wait for an agent that leaves the stream open after one message."""
NEXT_MESSAGE_SECONDS = 60
"""The same, once the agent has shown that it sends several."""
_BUSY = SENDS | CLOSING | {Purpose.SCREEN, Purpose.LOOK_UP, Purpose.FIND_OUT}


def deliver(machine: Machine, agent: AgentInfo) -> None:
    """Takes the next step for a message that the agent has not accepted."""
    task, leg, retry = machine.task, machine.task.leg, machine.retry
    in_doubt = task.progress.delivery is Delivery.IN_DOUBT
    at_work = task.progress.question is None and task.state not in INTERRUPTED
    awaits_id = leg.accepted and at_work and not leg.remote_task and not in_doubt  # Without one, it would start a task.
    if awaits_id or machine.find(_BUSY):
        return
    if in_doubt and not agent.idempotent:
        _find_out(machine)
    elif not in_doubt and not policies.lets_send(machine, agent):
        pass
    elif not in_doubt and agent.approval and not leg.approved and not leg.accepted:
        task.hold, machine.effects.held = Hold.APPROVAL, True
        text = f"Tasks for {agent.name} need a person's approval. This one will be sent once it has been approved."
        journal.say(machine, TaskState.AUTH_REQUIRED, text)
    elif (in_doubt or not task.paused) and (retry is None or machine.is_due(retry.at)):
        if not in_doubt and not leg.accepted:
            leg.target = None if agent.backends else agent.target
        machine.step(Trigger.SEND)
        attempt(machine)


def attempt(machine: Machine) -> None:
    """For a message that is stored as sent."""
    task, leg, message = machine.task, machine.task.leg, machine.request.message
    if task.state in INTERRUPTED:
        _answer_question(machine)
    elif not machine.find(STREAMS):
        machine.close_all(WATCHES)
    needs_context = not leg.accepted and bool(message.context_id or leg.handoff)
    needs_backend = leg.target is None and not leg.accepted and bool(machine.agent.backends)
    if needs_context or needs_backend or task.path or message.reference_task_ids:
        call = machine.open(Purpose.LOOK_UP)
        call.action = LookUp(
            call.id, leg.agent_id, needs_context, message.reference_task_ids, briefing_for(task), needs_backend
        )
    else:
        _send(machine, message, task.budget.less(task.spent), {})


def looked_up(machine: Machine, call: OpenCall, found: LookedUp) -> None:
    leg, among = machine.task.leg, machine.agent.backends
    if leg.target or leg.accepted or not among:
        leg.remote_context = leg.remote_context or ("" if leg.moved else found.remote_context)
    elif not backends.choose(machine, among, found):
        machine.step(Trigger.NOT_SENT)
        why = "the chosen backend is gone" if leg.only_backends else "none of its backends takes new conversations"
        _retry_or_give_up(machine, NotDelivered(why))
        return
    _send(machine, found.briefing or machine.request.message, found.left, found.references)


def not_looked_up(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    if isinstance(error, TooLarge):
        machine.step(Trigger.NOT_SENT)
        leave_leg(machine, failed(Reason.LIMIT, f"The next agent cannot be briefed. {error.message}"))


def _answer_question(machine: Machine) -> None:
    """What the agent still says about the last turn could be taken for its answer to this one, so it is cut off."""
    progress = machine.task.progress
    machine.close_all(WATCHES)
    progress.question, machine.watch.chunks = machine.outline.status, []
    if progress.announced:  # The question came while the message was waiting to be sent.
        journal.add(machine, JournalEntry(journal.update(machine.task, TaskStatus(state=TaskState.WORKING))))


def _send(machine: Machine, said: Message, left: Allowance, references: Mapping[str, str]) -> None:
    task, leg, watch, clearance = machine.task, machine.task.leg, machine.watch, machine.task.progress.clearance
    screened = clearance.request if clearance else None
    request = screened or machine.request
    aside = machine.find(STREAMS) is not None
    follow = "poll" if aside else machine.agent.follow
    call = machine.open(Purpose.SEND)
    call.aside, call.blocks, call.streams = aside, follow == "block", follow == "stream" and watch.can_stream
    if not call.blocks:
        call.until = machine.after(machine.limits.reply_seconds)
    if leg.accepted and follow != "block":
        question = task.progress.question
        call.may_have_gap = question is None or question.state is not TaskState.INPUT_REQUIRED
        call.history_length = SHORT_HISTORY
    watch.references = {remote: ours for ours, remote in references.items()} if references else None
    if not (leg.accepted or leg.remote_context or leg.refused_context) and machine.agent.takes_context:
        # Some agents keep a conversation in memory only under an id that they are sent.
        call.proposed_context = conversation_id(task, leg.agent_id)
    context_id = leg.remote_context or call.proposed_context
    message = (screened.message if screened else outgoing_message(task, said)).replace(
        task_id=leg.remote_task, context_id=context_id, reference_task_ids=tuple(references.values())
    )
    options = request.configuration.replace(history_length=call.history_length, return_immediately=follow == "poll")
    action = machine.call_agent(
        call,
        Operation.STREAM if call.streams else Operation.SEND,
        request.replace(message=message, configuration=options),
        Gate.AS_RETRY if machine.retry else Gate.IF_CLOSED,
    )
    action.left, action.omits_context = left, leg.refused_context and not leg.accepted


# The agent replies


def replied(machine: Machine, call: OpenCall, first: Event) -> None:
    if machine.task.leg.refused_context and not machine.task.leg.accepted:
        machine.repaired("context_refused")
    events.learn_ids(machine, first, call.proposed_context)
    if isinstance(first, Message) and not machine.task.leg.accepted:
        call.purpose, call.held, call.until = Purpose.REPLY, first, machine.after(SECOND_MESSAGE_SECONDS)
    else:
        _accepted(machine, call, first)


def reply_went_on(machine: Machine, call: OpenCall, event: Event) -> None:
    """A message should be all that its stream holds, but some agents stream several, or go on to a task."""
    if isinstance(event, Message):
        machine.repaired("several_messages")
        call.more_messages = call.more_messages or []
        call.more_messages.append(event)
        call.until = machine.after(min(NEXT_MESSAGE_SECONDS, machine.limits.reply_seconds))
        call.held_bytes += len(event.to_json())
        if call.held_bytes > machine.limits.task_bytes:
            raise Oversized(f"The agent sent messages of more than {machine.limits.task_bytes:,} bytes.")
        return
    assert call.held is not None
    events.learn_ids(machine, event)
    later, call.more_messages = [*(call.more_messages or []), event], None
    _accepted(machine, call, call.held)
    for each in later:
        if machine.is_on(call.id.leg):
            events.take_event(machine, each)


def reply_ended(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    assert isinstance(call.held, Message)
    _accept(machine)
    if call.more_messages and isinstance(error, A2AError | LinkBroken):  # What has come may be half of the text.
        text = f"The reply of {machine.agent.name} broke off: {error}"
        events.agent_failed(machine, Reason.INVALID_AGENT_RESPONSE, text)
        return
    try:
        if isinstance(error, Unreadable | Oversized):
            raise error
        reply = whole_message([call.held, *call.more_messages]) if call.more_messages else call.held
        events.take_direct_reply(machine, reply, call.activated)
    except (Unreadable, Oversized) as unusable:
        events.unusable(machine, unusable)


def _accept(machine: Machine) -> None:
    watch = machine.watch
    machine.step(Trigger.ACCEPT)
    if machine.task.progress.queued:
        queue.taken(machine)
    machine.task.leg.accepted, machine.retry, machine.task.progress.clearance = True, None, None
    watch.accepted_at = watch.heard_at = machine.now
    watch.poll_at = watch.idle_polls = 0


def _accepted(machine: Machine, call: OpenCall, first: Event) -> None:
    progress, follows_up = machine.task.progress, machine.task.leg.accepted
    _accept(machine)
    call.purpose, call.held, call.until = Purpose.STREAM, None, None
    if not call.streams:
        machine.close(call)
    if follows_up and progress.question is None:
        progress.checks = 0  # The agent may stop for the earlier message before it takes this one up.
    if not isinstance(first, Task):
        if not follows_up:
            machine.repaired("no_task_first")
        journal.announce(machine, activated=call.activated)
        events.take_event(machine, first)
        if isinstance(first, Message) and follows_up and not call.aside:
            progress.asked = None  # It has answered, so whatever state it now shows is its answer.
            progress.checks = 0  # That may be the old question, with the agent at work behind it.
        return
    state = TaskState.WORKING if first.status.state is TaskState.WORKING else TaskState.SUBMITTED
    journal.announce(machine, state, None if progress.withheld else without_ours(first.metadata), call.activated)
    last_question = progress.question or progress.asked  # An earlier message may be the one that answered it.
    if call.aside:
        pass  # The open stream brings all that this snapshot has.
    elif follows_up and events.lacks_history(machine, call, first):
        machine.close(call)
    elif call.blocks or last_question is None or first.status.state is not last_question.state:
        if follows_up and not call.blocks and first.status.state in INTERRUPTED:
            progress.checks = 0  # It may have come to this question before the message, which then answers it.
        events.take_event(machine, first)
    elif call.streams:
        call.purpose, call.held = Purpose.OPENING, first
        events.take_event(machine, first, stale=True)
    else:
        events.take_snapshot(machine, first)


def opening_went_on(machine: Machine, call: OpenCall, event: Event) -> None:
    call.purpose, call.held = Purpose.STREAM, None
    if isinstance(event, Task):
        events.take_event(machine, event)
    else:
        watching.stream_event(machine, call, event)


def opening_ended(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    """The Task that opened the stream is news only if nothing follows it. An error refuses the call's own message."""
    assert isinstance(call.held, Task)
    task = machine.task
    if isinstance(error, A2AError) and call.id.turn == task.progress.turn:
        _refused(machine, Inbound(machine).error(error))
    elif isinstance(error, A2AError):
        refusal = Inbound(machine).error(error)
        note = journal.own_message(machine, f"An earlier message was not taken: {refusal.message}")
        journal.add(machine, JournalEntry(journal.update(task, machine.outline.status), (note,)))
        machine.answer(call.id.turn, refusal)
        if task.progress.delivery is not Delivery.ACCEPTED:
            machine.watch.accepted_at = 0  # So far nothing has answered the question.
    else:
        if call.id.turn == task.progress.turn and not isinstance(error, Unreadable | Oversized):
            events.take_snapshot(machine, call.held)
        if machine.is_on(call.id.leg):
            watching.stream_ended(machine, call, error)


# The agent does not reply


def send_failed(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    if error and call.proposed_context:
        error = naming_the_setting(error)
    if error is None or isinstance(error, Unreadable | Oversized):
        events.unusable(machine, error or Unreadable("a stream with no event in it"))
    elif call.streams and _cannot_stream(error):
        machine.repaired("cannot_stream")
        machine.watch.can_stream = False
        machine.step(Trigger.NOT_SENT)
    elif call.proposed_context and is_refusal(error):
        machine.task.leg.refused_context = True
        machine.step(Trigger.NOT_SENT)
    elif not isinstance(error, A2AError):
        machine.step(Trigger.LOSE if isinstance(error, LinkBroken) else Trigger.NOT_SENT)
        is_free = machine.task.progress.delivery is Delivery.QUEUED and not machine.task.leg.accepted
        if trouble := backends.fail_over(machine, error) if is_free else error:
            _retry_or_give_up(machine, trouble)
    elif machine.task.progress.delivery is Delivery.IN_DOUBT and machine.task.leg.accepted:
        _find_out(machine, Inbound(machine).error(error))  # It may refuse the message because it has already run it.
    else:
        _refused(machine, Inbound(machine).error(error))


def send_timed_out(machine: Machine) -> None:
    text = f"The agent did not reply to the message within {machine.limits.reply_seconds:g} seconds."
    leave_leg(machine, failed(Reason.STALLED, text), agent_failed=machine.task.progress.delivery is Delivery.SENDING)


def _cannot_stream(error: Exception) -> bool:
    refuses_streams = isinstance(error, UnsupportedOperation) and "stream" in error.message.lower()
    return refuses_streams or isinstance(error, MethodNotFound)


def _retry_or_give_up(machine: Machine, error: Exception) -> None:
    """Tries again only where the message cannot run twice.

    That lasts a few seconds, or as long as an agent may be away in mid-task if this one may be at work on it.
    """
    agent, in_doubt = machine.agent, machine.task.progress.delivery is Delivery.IN_DOUBT
    retry = machine.retry = machine.retry or Retry(machine.now)
    if not (retry.trouble and isinstance(error, CircuitOpen)):
        retry.trouble = str(error)
    retry.failures += 1
    asked_pause = error.retry_after if isinstance(error, NotDelivered) else None
    retry.at = machine.after(max(backoff(retry.failures, 0.1, 4, key=machine.task.id), asked_pause or 0))
    if in_doubt:
        seconds = machine.limits.unreachable_seconds if agent.idempotent else 0
    else:
        seconds = 0 if isinstance(error, CircuitOpen) and retry.failures == 1 else _RETRY_SECONDS
    may_queue = agent.queue_seconds and not (in_doubt or machine.task.leg.accepted)
    has_time = retry.at <= retry.began + seconds * MICRO and not isinstance(error, CredentialRefused)
    if has_time and (not may_queue or backends.awaits_home(machine)):
        return
    if may_queue and isinstance(error, NotDelivered):
        queue.wait_again(machine, error, retry.trouble)
        return
    if in_doubt:
        _find_out(machine)
        return
    why = "refuses the gateway's credential" if isinstance(error, CredentialRefused) else "cannot be reached"
    text = Inbound(machine).text(f"{agent.name} {why}: {retry.trouble}")
    if machine.task.leg.accepted:
        journal.refuse_turn(machine, Unavailable(f"{text} The task is unchanged, so the message can be sent again."))
    else:
        events.agent_failed(machine, Reason.AGENT_UNREACHABLE, text)


def _refused(machine: Machine, error: A2AError) -> None:
    task, progress, stored = machine.task, machine.task.progress, StoredError.of(error)
    if task.leg.accepted and isinstance(error, TaskNotFound):
        events.lost_task(machine, error)
        return
    if task.leg.accepted:
        journal.refuse_turn(machine, error)
        return
    ending = failed(Reason.INVALID_AGENT_RESPONSE, f"{machine.agent.name} refused the message: {error.message}")
    is_callers = len(progress.legs) == 1 and not progress.fallback and not machine.turn.command.always_task
    if is_callers and task.seq == 0:
        leave_leg(machine, ending, agent_knows=True, last_word=CommandOutcome(fault=stored))
        return
    if is_callers:  # A blocking caller has still been shown no task.
        machine.answer(0, CommandOutcome(start=1, fault=stored))
    leave_leg(machine, ending, agent_failed=progress.delivery is Delivery.SENDING, agent_knows=True, last_word=stored)


def _find_out(machine: Machine, refusal: A2AError | None = None) -> None:
    """The message may or may not have arrived. Only the agent's own task can tell, and a first message has none."""
    if machine.task.leg.remote_task:
        machine.get_task(machine.open(Purpose.FIND_OUT), None).error = refusal
    else:
        _unknown(machine)


def found_out(machine: Machine, call: OpenCall, snapshot: Task) -> None:
    progress, status = machine.task.progress, snapshot.status
    sent_as = remote_message_id(machine.request.message.message_id, machine.task.asker_id)
    still_asks = status.state in INTERRUPTED and doubt_seconds(status, progress.asked)
    if any(message.message_id == sent_as for message in snapshot.history) or (progress.question and not still_asks):
        _accept(machine)
        journal.announce(machine)
        if progress.question is None:
            progress.checks = 0
    elif call.error:
        _refused(machine, call.error)
    else:
        _unknown(machine)


def not_found_out(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    _unknown(machine)


def _unknown(machine: Machine) -> None:
    retry = machine.retry
    cause = f"The call to {machine.agent.name} failed ({retry.trouble})" if retry else "The gateway restarted"
    text = f"{cause} before the agent gave a task or a reply, so the message may have arrived. It was not sent again."
    leave_leg(machine, failed(Reason.DELIVERY_UNKNOWN, Inbound(machine).text(text)))
