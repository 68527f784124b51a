"""The one way out of a leg, and the one way into the next."""

from a2a_wire.errors import A2AError, TaskNotCancelable, UnsupportedOperation
from a2a_wire.types import Metadata, TaskState
from gateway.answer import EARLIER_ARTIFACTS
from gateway.delegation.extension import PERSON, Handoff
from gateway.delegation.terms import Spending
from gateway.machine import backends, journal
from gateway.machine.admission import refuse_agent
from gateway.machine.deciders import note_decision
from gateway.machine.records import CommandOutcome, Hold, Leg, Move, Queued, StoredError, TaskRecord
from gateway.machine.state import Machine, Watch
from gateway.machine.transitions import MAY_HAVE_ARRIVED, SENDS, Delivery, Purpose, Trigger
from gateway.machine.usage import count_withheld
from gateway.reasons import CANCELED, FAILURES, Ending, Reason, canceled, failed, too_large
from gateway.rules.fold import JournalEntry


def leave_leg(
    machine: Machine,
    wish: Ending | Move,
    *,
    agent_failed: bool = False,
    agent_knows: bool = False,
    last_word: JournalEntry | CommandOutcome | StoredError | None = None,
) -> None:
    """Closes the active leg and settles its price. The task then moves to another leg, or ends.

    `agent_failed` says that another agent might still do the work, so the fallbacks are tried before the task ends.
    `agent_knows` says that the agent has no unfinished task, so there is nothing to cancel.
    `last_word` is the agent's own, if the task ends: its closing status, its direct answer, or its error.
    """
    task, progress = machine.task, machine.task.progress
    if task.ended_at:
        return
    if not isinstance(last_word, CommandOutcome):
        journal.announce_if_sent(machine)
    is_held_back = task.leg.accepted and progress.announced and progress.delivery is Delivery.QUEUED
    if is_held_back and isinstance(last_word, JournalEntry):  # Its sender has been told that it is on its way.
        journal.refuse_turn(machine, UnsupportedOperation("The agent ended the task before the message was sent."))
    handoff = progress.move.handoff if progress.move else task.leg.handoff
    left = task.leg.agent_id if agent_failed and not progress.move else ""
    if progress.move or progress.queued or task.damaged:  # After a move or damage it may have a place, and not know.
        progress.queued, machine.effects.enqueued, machine.effects.dequeued = None, None, True
    if not progress.move:
        _close(machine, agent_knows=agent_knows, has_failed=isinstance(wish, Ending) and wish.state in FAILURES)
    if task.hold:
        note_decision(task)
    if progress.withheld:
        count_withheld(machine, progress.withheld)
    progress.move = progress.refusal = progress.unchecked = task.hold = None
    progress.needs_token, progress.clearance, progress.withheld = False, None, None
    machine.effects.reserve, machine.effects.changed = None, True

    if progress.canceling and (agent_failed or isinstance(wish, Move)):
        wish, agent_failed, last_word = CANCELED, False, None
    if isinstance(wish, Move):
        if (refusal := _ask_to_enter(machine, wish)) is None:
            return
        handoff, wish, agent_failed = wish.handoff, refusal, True
    while agent_failed and progress.fallback:
        name, progress.fallback = progress.fallback[0], progress.fallback[1:]
        onward = handoff.replace(to=name) if handoff else Handoff(to=name)
        if _ask_to_enter(machine, Move(handoff=onward, because=wish.text, otherwise=wish)) is None:
            machine.effects.fell_back = (left, wish) if left else None
            return
    _end(machine, wish, last_word)


def reserved(machine: Machine, price: int, queued: Queued | None) -> None:
    """The store has taken room and `price` for the move. If the task no longer wants it, the next commit refunds it."""
    machine.charged = Spending(machine.charged.usd + price, machine.charged.tokens)
    if move := machine.task.progress.move:
        _enter(machine, move, price)
        machine.task.progress.queued = queued


def not_cancelable(task: TaskRecord) -> A2AError:
    return TaskNotCancelable(f"Task {task.id} is already {task.state.word}.", metadata={"taskId": task.id})


def _close(machine: Machine, *, agent_knows: bool, has_failed: bool) -> None:
    leg, index = machine.task.leg, machine.leg_index
    if not leg.accepted and machine.task.progress.delivery not in MAY_HAVE_ARRIVED:
        leg.price, leg.unsent = 0, True
    elif leg.worked_before is not None:
        backends.note_result(machine, failed=has_failed)
    leg.owes_cancel = bool(leg.remote_task) and not agent_knows
    machine.step(Trigger.WITHDRAW)
    for call in [call for call in machine.calls.values() if call.id.leg == index]:
        if call.purpose in SENDS or (call.purpose is Purpose.STREAM and not leg.remote_task):
            call.purpose, call.until = Purpose.ABANDONED, machine.after(machine.limits.reply_seconds)
        else:
            machine.close(call)


def _ask_to_enter(machine: Machine, move: Move) -> Ending | None:
    """Gives the refusal, if the move is refused at once. A move to an agent then waits for the store's reservation."""
    task, name, most = machine.task, move.handoff.to, machine.limits.handoffs
    if name == PERSON:
        journal.announce(machine)
        _enter(machine, move, 0)
        return None
    if len(task.progress.legs) > most:
        return failed(Reason.LIMIT, f"The task has been handed on {most} times, which is the limit.")
    agent = machine.agents.find(name, task)
    if refusal := refuse_agent(task.terms, name, agent):
        return refusal
    assert agent is not None
    journal.announce(machine)
    move.agent_id, task.progress.move, machine.effects.reserve = agent.id, move, agent
    return None


def _enter(machine: Machine, move: Move, price: int) -> None:
    task, progress, name = machine.task, machine.task.progress, move.handoff.to
    agent = machine.agents.get(move.agent_id)
    progress.legs.append(
        Leg(
            agent_id=move.agent_id,
            started_at=machine.now,
            first_seq=task.seq + 1,
            handoff=move.handoff,
            because=move.because,
            taken=tuple(machine.outline.artifacts),
            price=price,
            is_free=agent is not None and agent.is_free,
        )
    )
    progress.move = progress.question = progress.asked = progress.checks = machine.retry = None
    machine.watch = Watch(machine.now, machine.now)
    if progress.waiting:  # A wait for somebody else is a new wait.
        progress.since = machine.now
    if move.agent_id:
        machine.step(Trigger.QUEUE)
    else:
        task.hold, machine.effects.held = Hold.PERSON, True
    text = f"{move.because} It is now with {name if move.agent_id else 'a person'}."
    earlier: Metadata = {EARLIER_ARTIFACTS: len(task.leg.taken)} if task.leg.taken else {}
    journal.say(machine, TaskState.WORKING, text, activeAgent=name, **earlier)
    progress.changed_seq = task.seq


def _end(machine: Machine, ending: Ending, last_word: JournalEntry | CommandOutcome | StoredError | None) -> None:
    task, progress, limit = machine.task, machine.task.progress, machine.limits.task_bytes
    if isinstance(last_word, CommandOutcome):  # No caller has been shown a task, so none ever is.
        task.state, progress.announced = ending.state, True
        task.ended_at = task.updated_at = task.touched_at = machine.now
        machine.answer(0, last_word)
    elif not isinstance(last_word, JournalEntry) or not journal.add(machine, last_word, limit):
        ending = too_large(limit) if isinstance(last_word, JournalEntry) else ending
        task.reason = ending.reason
        notes = {"terminationReason": ending.reason.value} if ending.reason else {}
        error = last_word.model_dump(mode="json") if isinstance(last_word, StoredError) else None
        journal.say(machine, ending.state, ending.text, error, **notes)
    machine.effects.ends = True
    machine.effects.uncounted = progress.counted and not any(leg.reaches_agent for leg in progress.legs)
    if task.stops_children:
        how = "been finished by a person" if task.state is TaskState.COMPLETED else f"ended as {task.state.word}"
        machine.effects.end_children = canceled(Reason.PARENT_ENDED, f"A task above this one has {how}.")

    if not progress.announced:
        progress.announced = True
        machine.answer(progress.turn, journal.finished(task))
    while machine.messages:
        machine.answer(machine.messages.pop().number, journal.finished(task))
    while machine.cancels:
        machine.answer(machine.cancels.pop().number, None if task.state is TaskState.CANCELED else not_cancelable(task))
