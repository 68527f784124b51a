"""The machine's two entry points. `decide` applies one input, and `take_effects` gives what has gathered since.

Inputs that come while a commit is under way share the next one, which is why the two are apart.
"""

from collections.abc import Callable, Mapping
from typing import Any, Final, NamedTuple

from a2a_wire.errors import A2AError, LinkError, NotDelivered, Oversized, TaskNotFound, Unreadable
from a2a_wire.lifecycle import INTERRUPTED
from a2a_wire.types import ArtifactUpdate
from gateway.delegation.terms import Spending
from gateway.machine import (
    authorization,
    canceling,
    commands,
    journal,
    policies,
    queue,
    replicas,
    results,
    sending,
    timers,
    watching,
)
from gateway.machine.effects import Effects
from gateway.machine.inputs import (
    Admitted,
    CallResult,
    Drain,
    Ended,
    Failed,
    InboxRead,
    Input,
    Received,
    Recovered,
    ResultScreened,
    Tick,
    TokenNeeded,
)
from gateway.machine.legs import leave_leg
from gateway.machine.state import Machine, OpenCall
from gateway.machine.transitions import SENDS, Delivery, Purpose, Trigger
from gateway.reasons import AGENT_REMOVED, INTERNAL_ERROR


class Handlers(NamedTuple):
    on_result: Callable[[Machine, OpenCall, Any], None]
    """Gets an event. If it raises `Unreadable` or `Oversized`, the call ends with that error."""
    on_end: Callable[[Machine, OpenCall, Exception | None], None] | None
    """Gets the error, or `None` if the events just ran out or stopped coming."""
    goes_on: bool = False
    """The call stays open after a result."""


RESULTS: Final[Mapping[Purpose, Handlers]] = {
    Purpose.SCREEN: Handlers(policies.screened, policies.not_screened),
    Purpose.LOOK_UP: Handlers(sending.looked_up, sending.not_looked_up),
    Purpose.SEND: Handlers(sending.replied, sending.send_failed, goes_on=True),
    Purpose.REPLY: Handlers(sending.reply_went_on, sending.reply_ended, goes_on=True),
    Purpose.OPENING: Handlers(sending.opening_went_on, sending.opening_ended, goes_on=True),
    Purpose.FIND_OUT: Handlers(sending.found_out, sending.not_found_out),
    Purpose.STREAM: Handlers(watching.stream_event, watching.stream_ended, goes_on=True),
    Purpose.SUBSCRIBE: Handlers(watching.subscribed, watching.not_subscribed, goes_on=True),
    Purpose.POLL: Handlers(watching.polled, watching.poll_failed),
    Purpose.CHECK: Handlers(watching.checked, watching.check_failed),
    Purpose.LIVENESS: Handlers(watching.probed, watching.not_probed),
    Purpose.VERIFY: Handlers(watching.verified, watching.not_verified),
    Purpose.DIAGNOSE: Handlers(watching.diagnosed, watching.not_diagnosed),
    Purpose.LOCATE: Handlers(watching.located, None),
    Purpose.VALIDATE: Handlers(results.validated, None),
    Purpose.CANCEL: Handlers(canceling.cancel_answered, canceling.cancel_failed),
    Purpose.RECHECK: Handlers(canceling.rechecked, canceling.cancel_refused),
    Purpose.ABANDONED: Handlers(canceling.abandoned_replied, None, goes_on=True),
    Purpose.STOP: Handlers(canceling.stopped, canceling.stop_failed),
}

_KEPT_BYTES: Final = 4096
_AWAITED: Final = SENDS | {Purpose.ABANDONED}
"""A stopping node waits for these, since no other node could learn what they bring."""
_OUTLIVE_RESULT: Final = _AWAITED | {Purpose.VALIDATE, Purpose.STOP, Purpose.LOCATE}


def decide(machine: Machine, happened: Input, now: int) -> None:
    machine.now = now
    match happened:
        case Received(event=ArtifactUpdate()) if _is_streaming(machine, happened):
            _take_result(machine, happened)
            if machine.is_on(happened.call.leg) and happened.call in machine.calls:
                return  # A chunk changes nothing that `_advance` looks at, and chunks come by the thousand.
        case Admitted():
            commands.note_turn(machine)
            if machine.task.progress.delivery is Delivery.SENDING:
                sending.attempt(machine)
            timers.expire(machine)
        case Recovered():
            _recover(machine, happened)
        case InboxRead():
            commands.read_inbox(machine, happened)
            timers.expire(machine)
        case Tick():
            _time_out_calls(machine)
            timers.expire(machine)
        case Drain():
            machine.draining = True
        case _ if happened.call not in machine.calls:
            return  # The machine has closed the call, so this is about an earlier leg, turn or attempt.
        case ResultScreened():
            policies.result_screened(machine, happened)
        case _:
            _take_result(machine, happened)
    _advance(machine)


def take_effects(machine: Machine) -> Effects:
    """The runtime commits these, and only then starts their actions."""
    task, effects, alarm = machine.task, machine.effects, machine.alarm
    machine.effects = Effects()
    for call in machine.calls.values():
        if call.action and call.not_before > machine.now:
            alarm = min(alarm or call.not_before, call.not_before)
        elif call.action:
            effects.actions.append(call.action)
            call.action = None
        if call.until is not None and (alarm is None or call.until < alarm):
            alarm = call.until
    if not task.ended_at:
        expires_at = timers.next_expiry(machine).at
        alarm = expires_at if alarm is None else min(alarm, expires_at)
    if _is_idle(machine):
        effects.release = True
    elif machine.draining and not effects.reserve and not machine.find(_AWAITED):
        effects.release, alarm = True, 0
    if task.progress.announced and task.progress.delivery is Delivery.ACCEPTED:
        _drop_parts(machine)
    effects.changed |= effects.release
    effects.wake_at, effects.seen = alarm, machine.seen
    if effects.changed and (spent := task.own_spending) != machine.charged:
        effects.spent = Spending(spent.usd - machine.charged.usd, spent.tokens - machine.charged.tokens)
        machine.charged = spent
    return effects


def _drop_parts(machine: Machine) -> None:
    """The turn's message is in the journal and will not be sent again. A later leg is briefed from the journal."""
    turn = machine.turn
    if (request := turn.command.request) and request.message.parts and machine.task.size > _KEPT_BYTES:
        emptied = request.replace(message=request.message.replace(parts=[]))
        machine.turn = turn._replace(command=turn.command.replace(request=emptied))


def _recover(machine: Machine, recovered: Recovered) -> None:
    progress = machine.task.progress
    machine.watch.check_at = machine.now
    if progress.delivery is Delivery.SENDING:
        machine.step(Trigger.LOSE)
    commands.note_turn(machine)
    if recovered.damaged:
        leave_leg(machine, INTERNAL_ERROR)
    commands.read_inbox(machine, recovered.inbox)
    timers.expire(machine)


def _is_streaming(machine: Machine, received: Received) -> bool:
    call = machine.calls.get(received.call)
    return call is not None and call.purpose is Purpose.STREAM


def _take_result(machine: Machine, result: CallResult) -> None:
    call = machine.calls[result.call]
    if isinstance(result, Ended | Failed):
        del machine.calls[call.id]
        _end_call(machine, call, result.error if isinstance(result, Failed) else None)
        return
    handlers = RESULTS[call.purpose]
    if not handlers.goes_on:
        del machine.calls[call.id]
    try:
        if isinstance(result, Received):
            call.activated = result.activated
            for kind in result.repairs:
                machine.list_repair(kind)
            if call.made:
                replicas.answered(machine, call)
            handlers.on_result(machine, call, result.event)
        else:
            handlers.on_result(machine, call, result)
    except (Unreadable, Oversized) as error:
        machine.close(call)
        _end_call(machine, call, error)


def _end_call(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    if error and not isinstance(error, A2AError | LinkError) and call.id.leg == machine.leg_index:
        leave_leg(machine, INTERNAL_ERROR)
        if call.purpose is not Purpose.STOP:
            return
    if isinstance(error, TokenNeeded) and authorization.stops_task(machine, call):
        authorization.wait(machine, call, error)
        return
    if isinstance(error, TaskNotFound) and replicas.ask_again(machine, call):
        return
    if isinstance(error, NotDelivered) and call.purpose is not Purpose.LOCATE:
        watching.locate(machine, call)
    if on_end := RESULTS[call.purpose].on_end:
        on_end(machine, call, error)


def _time_out_calls(machine: Machine) -> None:
    while call := next((call for call in machine.calls.values() if call.until and call.until <= machine.now), None):
        if call.purpose is Purpose.SEND:
            sending.send_timed_out(machine)  # The call stays open, as abandoned.
        else:
            machine.close(call)
            _end_call(machine, call, None)


def _advance(machine: Machine) -> None:
    """Starts whatever the state calls for and is not under way."""
    task, progress = machine.task, machine.task.progress
    machine.alarm = None
    if machine.draining:
        machine.withdraw_unsent()
        return
    if task.paused and progress.delivery is Delivery.SENDING:
        machine.withdraw_unsent()
    while not task.ended_at:
        before = (len(progress.legs), progress.move, progress.delivery, task.hold)
        _advance_leg(machine)
        if before == (len(progress.legs), progress.move, progress.delivery, task.hold):
            break
    if not progress.announced and machine.is_due(machine.announce_at):
        journal.announce(machine)
        _advance(machine)
    else:
        canceling.stop_agents(machine)


def _advance_leg(machine: Machine) -> None:
    task, progress = machine.task, machine.task.progress
    agent = machine.agents.get(task.leg.agent_id)
    if progress.refusal:
        leave_leg(machine, progress.refusal, agent_failed=True)
    elif progress.unchecked:  # The agent has finished, so nothing more is asked of it.
        machine.close_all([call.purpose for call in machine.calls.values() if call.purpose not in _OUTLIVE_RESULT])
        results.validate(machine, progress.unchecked)
    elif task.leg.agent_id and not progress.move and (agent is None or agent.removed):
        leave_leg(machine, AGENT_REMOVED, agent_failed=True)
    elif machine.cancels:
        canceling.cancel(machine)
        if agent and machine.is_on(machine.leg_index) and _is_watching(machine):
            watching.watch(machine, agent)
    else:
        index = machine.leg_index
        commands.take_messages(machine)
        if progress.queued and task.is_queued:
            queue.wait(machine, progress.queued)
        elif agent and machine.is_on(index) and not task.is_held and progress.delivery is not Delivery.ACCEPTED:
            sending.deliver(machine, agent)
        if progress.queued and not task.is_queued:
            queue.move_on(machine, progress.queued)
        if agent and machine.is_on(index) and _is_watching(machine):
            watching.watch(machine, agent)


def _is_watching(machine: Machine) -> bool:
    """Whether to follow the agent now. Not while an answer is undelivered, since it would repeat its question."""
    task, progress = machine.task, machine.task.progress
    waits_to_interject = progress.delivery is Delivery.QUEUED and progress.question is None
    return task.leg.accepted and not task.is_held and (progress.delivery is Delivery.ACCEPTED or waits_to_interject)


def _is_idle(machine: Machine) -> bool:
    """Whether the task needs no node until a command comes or its time is up."""
    task, progress = machine.task, machine.task.progress
    if machine.calls or progress.move or any(leg.owes_cancel for leg in progress.legs):
        return False
    if task.ended_at:
        return True
    if not progress.announced or progress.unchecked or machine.cancels or machine.draining:
        return False
    if task.is_held or task.is_queued:
        return True
    if progress.delivery is not Delivery.ACCEPTED:
        is_idle = task.state in INTERRUPTED or not _is_watching(machine)
        return progress.delivery is Delivery.QUEUED and task.paused and is_idle
    return task.state in INTERRUPTED and not machine.agent.stays_on_node
