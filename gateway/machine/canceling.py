"""Asks an agent to stop: because a caller wants it, or because the task has left the agent's leg."""

from a2a_wire.errors import A2AError, LinkBroken, NotDelivered, TaskNotFound
from a2a_wire.lifecycle import RESTING, TERMINAL
from a2a_wire.operations import Operation
from a2a_wire.types import CancelRequest, Event, Task
from foundation.backoff import backoff
from gateway.delegation.terms import MICRO
from gateway.machine import authorization
from gateway.machine.events import remote_task_of, take_event
from gateway.machine.legs import leave_leg
from gateway.machine.state import Machine, OpenCall, Retry
from gateway.machine.transitions import Gate, Purpose
from gateway.machine.translation import Inbound
from gateway.machine.usage import read_report
from gateway.reasons import CANCELED

_CANCEL_SECONDS = 10


# A caller's cancel


def cancel(machine: Machine) -> None:
    """Sends the cancel to the agent. If it has no task yet, or that is held, cancels at once and tells it later."""
    task, item = machine.task, machine.cancels[0]
    if task.progress.move or task.hold or not task.leg.remote_task:
        leave_leg(machine, CANCELED)
    elif not machine.find([Purpose.CANCEL, Purpose.RECHECK]):
        if task.progress.needs_token:
            authorization.resume(machine, "The agent is being asked to cancel the task.")
        metadata = None if machine.agent.policies else item.command.metadata  # A cancel does not wait to be screened.
        request = CancelRequest(id=task.leg.remote_task, metadata=metadata)
        machine.call_agent(machine.open(Purpose.CANCEL), Operation.CANCEL_TASK, request, Gate.ALWAYS, _CANCEL_SECONDS)


def cancel_answered(machine: Machine, call: OpenCall, snapshot: Task) -> None:
    _take_if_over(machine, snapshot)
    if machine.is_on(call.id.leg):
        machine.task.progress.checks, machine.task.leg.noted_cancel = 0, True
        machine.answer(machine.cancels.pop(0).number)


def cancel_failed(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    if isinstance(error, A2AError) and not isinstance(error, TaskNotFound):
        machine.get_task(machine.open(Purpose.RECHECK), None).error = Inbound(machine).error(error)
    else:
        leave_leg(machine, CANCELED, agent_knows=isinstance(error, TaskNotFound))


def rechecked(machine: Machine, call: OpenCall, snapshot: Task) -> None:
    _take_if_over(machine, snapshot)
    cancel_refused(machine, call, None)


def cancel_refused(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    if machine.is_on(call.id.leg):
        progress, item = machine.task.progress, machine.cancels.pop(0)
        machine.answer(item.number, call.error)
        progress.checks = 0
        if progress.canceling == item.number:  # An earlier cancel that the agent took note of still stands.
            progress.canceling = machine.cancels[0].number if machine.cancels else 0


def _take_if_over(machine: Machine, snapshot: Task) -> None:
    """Journals a snapshot that ends the task or hands it on. An open stream may still bring any other's events."""
    state, report = snapshot.status.state, read_report(snapshot)
    if state in TERMINAL or (state in RESTING and report and report.handoff):
        take_event(machine, snapshot)


# Legs that have been left


def stop_agents(machine: Machine) -> None:
    for index, leg in enumerate(machine.task.progress.legs):
        if not leg.owes_cancel or machine.find([Purpose.STOP], index):
            continue
        if not leg.remote_task or machine.agents.get(leg.agent_id) is None:
            _told(machine, index)
        elif machine.is_due(machine.stops.setdefault(index, Retry(machine.now)).at):
            call, request = machine.open(Purpose.STOP, index), CancelRequest(id=leg.remote_task)
            machine.call_agent(call, Operation.CANCEL_TASK, request, Gate.IF_CLOSED, _CANCEL_SECONDS)


def stopped(machine: Machine, call: OpenCall, snapshot: Task) -> None:
    _told(machine, call.id.leg)


def stop_failed(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    """Retries the cancel for `unreachable_seconds` if it did not arrive, and otherwise gives it up."""
    retry = machine.stops[call.id.leg]
    retry.failures += 1
    retry.at = machine.after(backoff(retry.failures, 0.5, 10, key=machine.task.id))
    has_time = machine.now < retry.began + machine.limits.unreachable_seconds * MICRO
    if not (has_time and isinstance(error, NotDelivered | LinkBroken)):
        _told(machine, call.id.leg)


def abandoned_replied(machine: Machine, call: OpenCall, event: Event) -> None:
    """The message arrived after all. If it started a task that the agent has not been told to stop, it is told now."""
    leg, remote_task = machine.task.progress.legs[call.id.leg], remote_task_of(event)
    if not remote_task:  # The stream may yet name one.
        return
    machine.close(call)
    if remote_task != leg.remote_task:
        if stop := machine.find([Purpose.STOP], call.id.leg):
            machine.close(stop)
        machine.stops.pop(call.id.leg, None)
        leg.remote_task, leg.owes_cancel, machine.effects.changed = remote_task, True, True


def _told(machine: Machine, leg_index: int) -> None:
    machine.task.progress.legs[leg_index].owes_cancel, machine.effects.changed = False, True
