"""Carries out what callers, people and other tasks have left in a task's inbox. Each command gets its own outcome."""

from collections import deque
from dataclasses import replace

from a2a_wire.errors import A2AError, InternalError, InvalidParams, UnsupportedOperation
from a2a_wire.lifecycle import INTERRUPTED
from a2a_wire.types import Artifact, ArtifactUpdate, TaskState
from gateway.delegation.extension import PERSON, Handoff
from gateway.machine import authorization, journal, legs, policies, queue
from gateway.machine.deciders import note_decision
from gateway.machine.events import append
from gateway.machine.inputs import InboxRead
from gateway.machine.legs import leave_leg
from gateway.machine.records import Clearance, Command, Hold, InboxItem, Move, TaskRecord
from gateway.machine.state import Machine
from gateway.machine.transitions import CLOSING, WATCHES, Delivery, Trigger
from gateway.reasons import INTERNAL_ERROR
from gateway.rules.fold import JournalEntry

_ANNOUNCE_SECONDS = 1.0
"""How long a caller who does not block waits for the agent's first event, which may be a direct reply or an error."""
_MOST_EXTENSIONS = 64


def read_inbox(machine: Machine, inbox: InboxRead) -> None:
    task = machine.task
    if task.paused and not inbox.paused:
        task.touched_at = machine.now  # A pause is no stall.
    task.paused, task.budget, task.spent, machine.seen = inbox.paused, inbox.budget, inbox.spent, inbox.last
    for item in inbox.items:
        kind, verdict = item.command.kind, item.command.verdict
        if verdict:
            policies.record(machine, verdict.decisions, item.number if kind == "message" else task.progress.turn)
        if kind == "message" and item.number == task.progress.turn:
            pass  # It was taken up before this node had the task.
        elif task.ended_at or kind not in ("message", "cancel"):
            machine.answer(item.number, _carry_out(machine, item.command))
        elif verdict and (denial := verdict.first("deny")):
            machine.answer(item.number, policies.refusal(denial))
        elif kind == "message":
            machine.messages = machine.messages or deque()
            machine.messages.append(item)
        else:
            machine.cancels.append(item)
            task.progress.canceling, machine.effects.changed = task.progress.canceling or item.number, True


def changed_since(task: TaskRecord, seq: int | None) -> A2AError | None:
    """The refusal of a command that was meant for the task as it stood at this event, if it stands otherwise now."""
    if seq is None or task.progress.changed_seq <= seq <= task.seq:
        return None
    if seq > task.seq:
        text = f"ifSeq is {seq}, but the task's last event is {task.seq}."
    else:
        text = f"The task has changed since event {seq}, and is now {task.state.word}. Read it again before you act."
    return InvalidParams(text, metadata={"taskId": task.id, "ifSeq": str(seq), "seq": str(task.seq)})


def _carry_out(machine: Machine, command: Command) -> A2AError | None:
    """Says why the command does not apply, if it does not."""
    task, move = machine.task, machine.task.progress.move
    match command.kind:
        case "look":
            pass
        case "admit":
            legs.reserved(machine, command.price, command.queued and replace(command.queued))
        case "dequeue":
            queue.called(machine)
        case "refuse":
            if move and command.ending:
                leave_leg(machine, move.otherwise or command.ending, agent_failed=True)
        case "unreadable":
            leave_leg(machine, INTERNAL_ERROR)
            return InternalError(INTERNAL_ERROR.text)
        case "cancel":
            return None if task.state is TaskState.CANCELED else legs.not_cancelable(task)
        case _ if task.ended_at:
            return journal.finished(task)
        case "end":
            assert command.ending is not None
            leave_leg(machine, command.ending)
        case _:
            return changed_since(task, command.if_seq) or _take_decision(machine, command)
    return None


def _take_decision(machine: Machine, command: Command) -> A2AError | None:
    """What people do to a task: take it over, finish it, approve it or deny it."""
    task = machine.task
    if command.kind == "take_over":
        if task.hold is Hold.APPROVAL:
            note_decision(task, "taken over", command.by)
        if task.hold is not Hold.PERSON:
            leave_leg(machine, Move(handoff=Handoff(to=PERSON), because=f"{command.by} took the task over."))
        task.leg.taken_over = task.hold is Hold.PERSON
    elif command.kind == "finish" and task.hold is not Hold.PERSON:
        return UnsupportedOperation("The task is not with a person. Take it over first.")
    elif command.kind != "finish" and task.hold is not Hold.APPROVAL:
        return UnsupportedOperation("The task is not waiting for approval.")
    elif command.kind == "approve":
        note_decision(task, "approved", command.by)
        task.hold, task.leg.approved = None, True
        journal.say(machine, TaskState.WORKING, f"Approved by {command.by}.")
        policies.approved(machine)
    else:
        assert command.ending is not None
        if command.request:
            artifact_id = journal.derived_id(task, "answer")
            artifact = Artifact(artifact_id=artifact_id, name="answer", parts=command.request.message.parts)
            written = ArtifactUpdate(task_id=task.id, context_id=task.context_id, artifact=artifact, last_chunk=True)
            if not append(machine, JournalEntry(written)):
                return journal.finished(task)
        note_decision(task, "denied" if command.kind == "deny" else "finished", command.by)
        leave_leg(machine, command.ending)
    return None


# Follow-ups


def take_messages(machine: Machine) -> None:
    """Refuses the follow-ups that can no longer apply, and begins the next turn if the last has been delivered."""
    task, progress, waiting = machine.task, machine.task.progress, machine.messages
    is_unsent = progress.turn and progress.delivery is Delivery.QUEUED and not progress.announced
    if is_unsent and (refusal := changed_since(task, machine.turn.command.if_seq)):
        journal.refuse_turn(machine, refusal)
    if not waiting:
        return
    for item in [item for item in waiting if item.command.renews]:
        waiting.remove(item)
        if refusal := changed_since(task, item.command.if_seq):
            machine.answer(item.number, refusal)
        else:
            authorization.take_renewal(machine, item)
    while waiting and _may_begin(task, waiting[0].command):
        if machine.find(CLOSING):
            break
        item = waiting.popleft()
        if refusal := _refuse_message(task, item.command):
            machine.answer(item.number, refusal)
        else:
            _begin_turn(machine, item)
    for item in [item for item in waiting if item.command.if_seq is not None]:
        if refusal := changed_since(task, item.command.if_seq):
            waiting.remove(item)
            machine.answer(item.number, refusal)


def note_turn(machine: Machine) -> None:
    """Takes in what the turn's message declares for the whole task, and starts the wait for the agent's reply."""
    progress, command = machine.task.progress, machine.turn.command
    if command.extensions:
        progress.extensions = tuple(dict.fromkeys(command.extensions + progress.extensions))[:_MOST_EXTENSIONS]
    if command.warnings:
        journal.warn(machine, command.warnings)
    if command.verdict:
        policies.record(machine, command.verdict.decisions, progress.turn)
    machine.announce_at = machine.after(_ANNOUNCE_SECONDS)


def _may_begin(task: TaskRecord, command: Command) -> bool:
    """A handoff need not wait for a queued message to be delivered: the next agent is briefed with that."""
    progress = task.progress
    leaves_queue = task.is_queued and progress.announced and command.handoff is not None
    return not progress.move and (task.is_held or progress.delivery is Delivery.ACCEPTED or leaves_queue)


def _refuse_message(task: TaskRecord, command: Command) -> A2AError | None:
    if refusal := changed_since(task, command.if_seq):
        return refusal
    if task.hold is Hold.APPROVAL:
        return UnsupportedOperation("The task is waiting for approval, and takes no message until it has it.")
    if task.progress.needs_token and not command.handoff:
        return authorization.crossed()
    if command.handoff and task.leg.taken_over:
        return UnsupportedOperation("An admin has taken the task over, so it cannot be handed on.")
    return None


def _begin_turn(machine: Machine, item: InboxItem) -> None:
    task, progress, command = machine.task, machine.task.progress, item.command
    machine.turn, machine.retry = item, None
    progress.turn, progress.announced, progress.question = item.number, False, None
    # If the agent may be past the question that this message answers, it may be past the next one that it shows too.
    progress.checks = 0 if progress.checks is not None and task.state is TaskState.INPUT_REQUIRED else None
    if task.state in INTERRUPTED:
        progress.question = machine.outline.status
        machine.close_all(WATCHES)
    if progress.canceling < item.number:  # Whoever sends more after a cancel has changed their mind.
        progress.canceling = 0
    note_turn(machine)
    if command.handoff:
        journal.announce(machine)
        progress.fallback = command.fallback or progress.fallback
        leave_leg(machine, Move(handoff=command.handoff, because="The caller handed the task on."))
    elif task.hold:  # The person reads it in the history.
        journal.announce(machine)
    else:
        # On a later leg, what the task's first message said of its reason goes along, and was screened for another.
        progress.clearance = Clearance.of(command.verdict) if command.verdict and not task.leg.handoff else None
        machine.step(Trigger.QUEUE)
