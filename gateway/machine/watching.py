"""Follows an agent to the end of its turn: by the stream at hand, by subscribing again, or by polling."""

from a2a_wire.errors import (
    A2AError,
    LinkBroken,
    LinkError,
    MethodNotFound,
    NotDelivered,
    Oversized,
    TaskNotFound,
    Unreadable,
    UnsupportedOperation,
)
from a2a_wire.lifecycle import INTERRUPTED, RESTING
from a2a_wire.operations import Operation
from a2a_wire.types import Event, Part, StatusUpdate, SubscribeRequest, Task, TaskState
from foundation.backoff import backoff
from gateway.delegation.terms import MICRO
from gateway.machine import backends, journal, usage
from gateway.machine.agents import AgentInfo
from gateway.machine.events import agent_failed, lacks_history, lost_task, take_event, take_snapshot, unusable
from gateway.machine.inputs import TimedOut
from gateway.machine.legs import leave_leg
from gateway.machine.records import StoredError
from gateway.machine.state import SHORT_HISTORY, Machine, OpenCall
from gateway.machine.transitions import CLOSING, STREAMS, WATCHES, Gate, Purpose
from gateway.machine.translation import SHORTEST_ID, Inbound
from gateway.reasons import Reason, failed
from gateway.rules.staleness import doubt_seconds

_SUBSCRIBE_SECONDS = 3
_USAGE_SECONDS = 2
_UNREADABLE_POLLS = 3
_CHECKS_OF_A_QUESTION = 10
_QUIET = 60 * MICRO
_LONGEST_QUIET = 900 * MICRO
_FOLLOWING = WATCHES | CLOSING


def watch(machine: Machine, agent: AgentInfo) -> None:
    """Opens the call that will bring the agent's next events, if none is open."""
    task, state = machine.task, machine.watch
    if call := machine.find(_FOLLOWING):
        if call.purpose in STREAMS:
            _probe_if_quiet(machine)
    elif task.state in INTERRUPTED:
        _check_when_due(machine)
    elif not task.leg.remote_task:
        text = "The agent stopped in mid-task without giving the task an id."
        agent_failed(machine, Reason.INVALID_AGENT_RESPONSE, text)
    elif not machine.is_due(state.poll_at):
        pass
    elif agent.follow == "stream" and state.can_subscribe and not state.poll_next:
        state.poll_next, request = True, SubscribeRequest(id=task.leg.remote_task)
        machine.call_agent(
            machine.open(Purpose.SUBSCRIBE), Operation.SUBSCRIBE, request, Gate.IF_CLOSED, _SUBSCRIBE_SECONDS
        )
    else:
        state.poll_next = False
        machine.get_task(machine.open(Purpose.POLL), state.history_length, Gate.IF_CLOSED)


# Streams


def stream_event(machine: Machine, call: OpenCall, event: Event) -> None:
    if call.awaits_usage:
        machine.close(call)
        _close_with_usage(machine, call, event)
    elif isinstance(event, Task):
        take_snapshot(machine, event)
    elif call.may_have_gap and isinstance(event, StatusUpdate) and event.status.state in RESTING:
        machine.close(call)
        machine.get_task(machine.open(Purpose.VERIFY), machine.watch.history_length).held = event
    elif isinstance(event, StatusUpdate) and usage.is_awaited(machine, event):
        call.awaits_usage, call.held, call.until = True, event, machine.after(_USAGE_SECONDS)
    else:
        take_event(machine, event)


def stream_ended(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    """If the task is still at work, `watch` attaches to it again."""
    machine.watch.heard_at = machine.now
    if call.awaits_usage:
        _ask_for_usage(machine, call)
    elif isinstance(error, Unreadable | Oversized):
        unusable(machine, error)
    elif not machine.is_working_on(call.id.leg):
        pass
    elif isinstance(error, A2AError):
        machine.repaired("error_in_stream")
        if machine.task.leg.remote_task:
            machine.get_task(machine.open(Purpose.DIAGNOSE), None).error = error
        else:
            _stopped_with(machine, error)
    else:
        machine.repaired("stream_broke" if error else "stream_ended_early")


def _ask_for_usage(machine: Machine, stream: OpenCall) -> None:
    """The stream has brought none, but the finished Task may have it."""
    if machine.is_on(stream.id.leg) and machine.task.leg.remote_task:
        call = machine.get_task(machine.open(Purpose.VERIFY), SHORT_HISTORY)
        call.awaits_usage, call.held, call.until = True, stream.held, machine.after(_USAGE_SECONDS)
    else:
        not_verified(machine, stream, None)


def _close_with_usage(machine: Machine, call: OpenCall, later: Event) -> None:
    """Nothing else is taken from an event that follows the end."""
    assert isinstance(call.held, StatusUpdate)
    call.held = usage.with_usage_from(machine, call.held, later)
    not_verified(machine, call, None)


def verified(machine: Machine, call: OpenCall, snapshot: Task) -> None:
    if call.awaits_usage:
        _close_with_usage(machine, call, snapshot)
    else:
        take_event(machine, snapshot, stale=True)
        not_verified(machine, call, None)


def not_verified(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    assert call.held is not None
    if machine.is_on(call.id.leg):
        try:
            take_event(machine, call.held)
        except Unreadable as unreadable:
            unusable(machine, unreadable)


def diagnosed(machine: Machine, call: OpenCall, snapshot: Task) -> None:
    """An exception in an SDK's agent ends the stream with an error, and may or may not have failed the task."""
    assert call.error is not None
    status = snapshot.status
    if status.state is TaskState.FAILED and not status.message:
        error = Inbound(machine).error(call.error)
        said = journal.own_message(machine, error.message)
        if data := {name: each for name, each in (("metadata", error.metadata), ("details", error.details)) if each}:
            said = said.replace(parts=[*said.parts, Part(data=data)])
        snapshot = snapshot.replace(status=status.replace(message=said))
    if status.state in RESTING:
        take_snapshot(machine, snapshot)
    not_diagnosed(machine, call, None)


def not_diagnosed(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    assert call.error is not None
    if machine.is_working_on(call.id.leg):
        _stopped_with(machine, call.error)


def _stopped_with(machine: Machine, error: A2AError) -> None:
    stored = StoredError.of(Inbound(machine).error(error))
    ending = failed(Reason.INVALID_AGENT_RESPONSE, f"The agent stopped with an error: {stored.message}")
    leave_leg(machine, ending, agent_failed=True, last_word=stored)


def _probe_if_quiet(machine: Machine) -> None:
    """Checks a quiet stream with GetTask. The interval between liveness checks doubles after each one."""
    state = machine.watch
    interval = min(_LONGEST_QUIET, max(_QUIET, state.probed_at - state.heard_at))
    if machine.is_due(max(state.heard_at, state.probed_at) + interval) and machine.task.leg.remote_task:
        state.probed_at = machine.now
        machine.get_task(machine.open(Purpose.LIVENESS), 1)


def probed(machine: Machine, call: OpenCall, snapshot: Task) -> None:
    """Drops a quiet stream if the snapshot shows that the agent's turn is over."""
    behind_question = machine.find([Purpose.OPENING]) and doubt_seconds(snapshot.status, machine.task.progress.asked)
    if snapshot.status.state in RESTING and not behind_question:
        _drop_quiet_stream(machine)


def not_probed(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    if isinstance(error, NotDelivered | LinkBroken | TaskNotFound):
        _drop_quiet_stream(machine)


def _drop_quiet_stream(machine: Machine) -> None:
    state = machine.watch
    if state.heard_at < state.probed_at:
        state.heard_at = machine.now
        machine.close_all(STREAMS)


# Subscriptions and polls


def subscribed(machine: Machine, call: OpenCall, event: Event) -> None:
    """Follows a subscription that opens with the Task. Any other may have missed events, so polling takes over."""
    if isinstance(event, Task):
        call.purpose, call.may_have_gap = Purpose.STREAM, True
        take_snapshot(machine, event)
    else:
        machine.watch.can_subscribe = False
        machine.close(call)


def not_subscribed(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    if isinstance(error, Unreadable | TimedOut) or not isinstance(error, LinkError):
        machine.watch.can_subscribe = False


def polled(machine: Machine, call: OpenCall, snapshot: Task) -> None:
    if not lacks_history(machine, call, snapshot):
        take_snapshot(machine, snapshot)
        machine.watch.unreadable = 0
        _poll_later(machine)


def poll_failed(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    state = machine.watch
    away = (machine.now - state.heard_at) / MICRO
    if isinstance(error, TaskNotFound | MethodNotFound | UnsupportedOperation):
        lost_task(machine, error)
    elif isinstance(error, Unreadable | Oversized):
        state.unreadable += 1  # One odd page may be a proxy's, during a deployment.
        if state.unreadable >= _UNREADABLE_POLLS:
            unusable(machine, error)
    elif away > max(machine.limits.unreachable_seconds, _age(machine) / 10):
        agent_failed(machine, Reason.AGENT_UNREACHABLE, f"The agent has not answered for {away:.0f} seconds: {error}")
    _poll_later(machine)


def _poll_later(machine: Machine) -> None:
    """Polls start 30 ms apart and slow down, to 1 s or more for an old task. News brings them back to 0.2 s."""
    state, task = machine.watch, machine.task
    state.idle_polls = min(state.idle_polls + 1, 6) if task.seq > state.polled_seq else state.idle_polls + 1
    longest = max(1, min(15, _age(machine) / 20))
    state.poll_at = machine.after(backoff(state.idle_polls, 0.03, longest, key=task.id, factor=1.5))
    state.polled_seq = task.seq


def _age(machine: Machine) -> float:
    return (machine.now - machine.task.leg.started_at) / MICRO


# Tasks that wait


def _check_when_due(machine: Machine) -> None:
    state, pause = machine.watch, _next_check(machine)
    if pause is None:
        state.check_at = None
        return
    state.check_at = state.check_at or machine.after(pause)
    if machine.is_due(state.check_at):
        state.check_at = None
        machine.get_task(machine.open(Purpose.CHECK), state.history_length, Gate.IF_CLOSED)


def _next_check(machine: Machine) -> float | None:
    """Seconds until a waiting task's agent is asked about it. An authorization or a local agent, without end."""
    task, checks = machine.task, machine.task.progress.checks
    if checks is None or task.hold:
        return None
    if task.state is TaskState.INPUT_REQUIRED and checks >= _CHECKS_OF_A_QUESTION and not machine.agent.is_local:
        return None
    return backoff(checks + 1, 0.5, 30, key=task.id, factor=1.5)


def checked(machine: Machine, call: OpenCall, snapshot: Task) -> None:
    if lacks_history(machine, call, snapshot):
        machine.watch.check_at = machine.now
        return
    try:
        take_event(machine, snapshot)
    except Unreadable as error:  # This is the agent's own task, not a proxy's page, so asking again would not help.
        unusable(machine, error)
    else:
        check_failed(machine, call, None)


def check_failed(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    progress = machine.task.progress
    if isinstance(error, TaskNotFound):
        lost_task(machine, error)
    elif progress.checks is not None:
        progress.checks, machine.effects.changed = progress.checks + 1, True


# An agent that has moved


def locate(machine: Machine, failed_call: OpenCall) -> None:
    """The leg's address takes no connection. If the agent has another, the task may have moved there with it."""
    index = failed_call.id.leg
    leg = machine.task.progress.legs[index]
    agent = machine.agents.get(leg.agent_id)
    if agent is None:
        return
    elsewhere = backends.another(agent.backends, leg) if agent.backends else agent.target
    has_moved = elsewhere and leg.target and elsewhere.backend != leg.target.backend
    # With ids that merely count up, a task of the same id at the new address would be somebody else's.
    if has_moved and len(leg.remote_task) >= SHORTEST_ID and not machine.find([Purpose.LOCATE], index):
        call = machine.open(Purpose.LOCATE, index)
        call.target = elsewhere
        machine.get_task(call, SHORT_HISTORY)


def located(machine: Machine, call: OpenCall, snapshot: Task) -> None:
    leg = machine.task.progress.legs[call.id.leg]
    if leg.target and snapshot.id == leg.remote_task and snapshot.context_id in ("", leg.remote_context):
        if machine.is_on(call.id.leg):  # A call to the old address that is still to fail must not count it as away.
            machine.watch.heard_at = machine.now
        leg.former_urls += (leg.target.url,)
        leg.target, machine.effects.changed = call.target, True
