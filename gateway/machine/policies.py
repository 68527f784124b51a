"""Acts on what policies decide. The deciding is the runtime's, since it reads files and asks other servers.

A caller's message is screened before it is stored, and comes with its verdict. That stands only for the first leg and
for the policies of that moment. Anything else is screened when it is about to be sent, and nothing is sent until the
verdict has been committed, so after a crash the question is simply asked again.
"""

from collections.abc import Iterable

from a2a_wire.errors import A2AError, InvalidParams, TooLarge, Unreadable
from a2a_wire.types import TaskState
from gateway.machine import events, journal
from gateway.machine.agents import AgentInfo
from gateway.machine.effects import Screen
from gateway.machine.inputs import ResultScreened, Screened
from gateway.machine.legs import leave_leg
from gateway.machine.outgoing import briefing_for
from gateway.machine.records import Clearance, Hold, PolicyDecision, Verdict, Withheld
from gateway.machine.state import Machine, OpenCall
from gateway.machine.transitions import Delivery, Purpose
from gateway.reasons import Reason, failed, rejected

_MOST_DECISIONS = 100


def record(machine: Machine, decisions: Iterable[PolicyDecision], turn: int) -> None:
    """Each counts once in a turn, however often a poll or a recovery brings it."""
    progress = machine.task.progress
    for decision in decisions:
        if all(known.replace(at=0) != decision.replace(turn=turn) for known in progress.decisions):
            decision = decision.replace(turn=turn, at=machine.now)
            progress.decisions = (*progress.decisions, decision)[-_MOST_DECISIONS:]
            machine.effects.decisions += (decision,)
            machine.effects.changed = True


def refusal(denial: PolicyDecision) -> A2AError:
    """For a follow-up."""
    text = f"{denial.sentence} The task is unchanged, so another message can be sent."
    return InvalidParams(text, metadata={"policy": denial.policy})


# What goes to an agent


def lets_send(machine: Machine, agent: AgentInfo) -> bool:
    """For a message that cannot have arrived yet. If it may not go, it is being screened or the task is now held."""
    task, clearance = machine.task, machine.task.progress.clearance
    if agent.policies and (clearance is None or clearance.policies != agent.policies):
        call = machine.open(Purpose.SCREEN)
        call.action = Screen(call.id, agent.id, machine.request, briefing_for(task))
        return False
    if clearance is None or not clearance.hold:
        return True
    journal.announce(machine)
    for call in [call for call in machine.calls.values() if call.id.leg == machine.leg_index]:
        machine.close(call)  # The agent's statuses would hide the hold. What it does meanwhile is fetched afterwards.
    task.hold, machine.effects.held = Hold.APPROVAL, True
    journal.say(machine, TaskState.AUTH_REQUIRED, f"{clearance.hold} It will be sent once a person has approved it.")
    return False


def screened(machine: Machine, call: OpenCall, result: Screened) -> None:
    task, progress = machine.task, machine.task.progress
    if call.id.turn != progress.turn or progress.delivery is not Delivery.QUEUED:
        return  # The message has been refused meanwhile.
    record(machine, result.verdict.decisions, progress.turn)
    if (denial := result.verdict.first("deny")) is None:
        progress.clearance, machine.effects.changed = Clearance.of(result.verdict, result.request), True
    elif task.leg.accepted:
        journal.refuse_turn(machine, refusal(denial))
    else:
        leave_leg(machine, rejected(Reason.POLICY, denial.sentence))


def not_screened(machine: Machine, call: OpenCall, error: Exception | None) -> None:
    if isinstance(error, TooLarge):
        leave_leg(machine, failed(Reason.LIMIT, f"The next agent cannot be briefed. {error.message}"))


# What comes back


def result_screened(machine: Machine, result: ResultScreened) -> None:
    """It comes ahead of the events that it is about."""
    task, progress, verdict = machine.task, machine.task.progress, Verdict(decisions=result.decisions)
    if not machine.is_on(result.call.leg):
        return  # Nothing from a leg that has been left is journalled.
    record(machine, result.decisions, progress.turn)
    if denial := verdict.first("deny"):
        progress.withheld = progress.withheld or Withheld(why=denial.sentence)
        progress.withheld.events += result.events
        leave_leg(machine, failed(Reason.POLICY, denial.sentence))
    elif (hold := verdict.first("hold")) and progress.withheld is None and task.leg.released_turn != progress.turn:
        progress.withheld, machine.effects.changed = Withheld(why=hold.sentence), True


def approved(machine: Machine) -> None:
    """A person has approved what the task was held for: the agent's result, or else the message."""
    progress, index = machine.task.progress, machine.leg_index
    if (withheld := progress.withheld) and withheld.is_whole:
        progress.withheld, machine.task.leg.released_turn = None, progress.turn
        try:
            for event in withheld.events:
                if machine.is_on(index):
                    events.take_event(machine, event)
        except Unreadable as error:
            events.unusable(machine, error)
    elif progress.clearance:
        progress.clearance.hold = ""
