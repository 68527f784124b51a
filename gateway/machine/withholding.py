"""Keeps a result that a policy holds out of the journal. A person decides on it once the agent's turn is over."""

from a2a_wire.lifecycle import RESTING
from a2a_wire.types import Event, StatusUpdate, Task, TaskState
from gateway.machine import journal
from gateway.machine.legs import leave_leg
from gateway.machine.records import Hold, Withheld
from gateway.machine.state import Machine
from gateway.machine.transitions import CLOSING, WATCHES
from gateway.reasons import CANCELED, too_large


def withhold(machine: Machine, withheld: Withheld, event: Event, *, stale: bool) -> None:
    """The events need no commit of their own: after a crash, the agent's snapshot has them."""
    task = machine.task
    if isinstance(event, Task):
        event = event.replace(status=journal.WORKING) if stale else event
        if withheld.events and isinstance(withheld.events[-1], Task) and not withheld.is_whole:
            withheld.size -= len(withheld.events.pop().to_json())
    withheld.events.append(event)
    withheld.size += len(event.to_json())
    task.leg.engaged, task.touched_at = True, machine.now
    state = event.status.state if isinstance(event, Task | StatusUpdate) else None
    if task.size + withheld.size > machine.limits.task_bytes:
        leave_leg(machine, too_large(machine.limits.task_bytes))
    elif state is TaskState.CANCELED and task.progress.canceling:
        leave_leg(machine, CANCELED, agent_knows=True)
    elif withheld.is_whole:
        machine.effects.changed = True
    elif state in RESTING:
        journal.announce(machine)
        machine.close_all(WATCHES | CLOSING)
        withheld.is_whole, task.hold, machine.effects.held = True, Hold.APPROVAL, True
        journal.say(machine, TaskState.AUTH_REQUIRED, f"{withheld.why} It will be shown once a person has approved it.")
