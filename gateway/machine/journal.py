"""Adds events to a task's journal, and keeps its record in step with them."""

import uuid
from typing import Any

from a2a_wire.errors import A2AError, UnsupportedOperation
from a2a_wire.lifecycle import INTERRUPTED, RESTING, TERMINAL
from a2a_wire.types import ArtifactUpdate, Message, Metadata, Part, Role, StatusUpdate, Task, TaskState, TaskStatus
from a2a_wire.v1 import write_event
from foundation.times import to_time
from gateway.answer import STARTS_ANEW, is_gateways
from gateway.delegation.extension import KEY
from gateway.machine.deciders import note_answer
from gateway.machine.records import CommandOutcome, TaskRecord
from gateway.machine.state import Machine
from gateway.machine.transitions import MAY_HAVE_ARRIVED, WATCHES, Delivery, Trigger
from gateway.rules.fold import MESSAGES, JournalEntry

_MOST_WARNINGS = 20
WORKING = TaskStatus(state=TaskState.WORKING)


def announce(
    machine: Machine,
    state: TaskState = TaskState.SUBMITTED,
    metadata: Metadata | None = None,
    activated: tuple[str, ...] = (),
) -> None:
    """Journals the turn's message, unless that is done: as the Task that opens the journal, or with `working`."""
    task, progress = machine.task, machine.task.progress
    if progress.announced:
        return
    progress.announced, size = True, task.size
    request = machine.turn.command.request
    said = [request.message.replace(task_id=task.id, context_id=task.context_id)] if request else []
    if task.seq == 0:
        status = TaskStatus(state=state)
        opening = Task(id=task.id, context_id=task.context_id, status=status, history=said, metadata=metadata)
        add(machine, JournalEntry(opening))
    else:
        if task.state in INTERRUPTED and progress.delivery is Delivery.QUEUED:  # It asked while the message waited.
            progress.question = machine.outline.status
            machine.close_all(WATCHES)
        if progress.question and request and not task.hold:
            note_answer(task, request)
        add(machine, JournalEntry(update(task, WORKING), tuple(said)))
    progress.changed_seq = task.seq
    machine.effects.journalled_bytes += min(machine.turn.size, task.size - size)
    if progress.turn or activated:
        machine.answer(progress.turn, CommandOutcome(start=task.seq, activated=activated))


def announce_if_sent(machine: Machine) -> None:
    """Call before an event that ends a turn: a message that may have arrived belongs in the history ahead of it."""
    machine.withdraw_unsent()
    if machine.task.seq == 0 or machine.task.progress.delivery in MAY_HAVE_ARRIVED:
        announce(machine)


def refuse_turn(machine: Machine, error: A2AError) -> None:
    """The current follow-up was not taken, so the task is as it was before."""
    progress = machine.task.progress
    was_shown, progress.announced, progress.clearance = progress.announced, True, None
    machine.step(Trigger.WITHDRAW)
    if was_shown:
        note = own_message(machine, f"The last message was not taken: {error.message}")
        add(machine, JournalEntry(update(machine.task, progress.question or machine.outline.status), (note,)))
    progress.checks = 0  # The refusal may mean that the agent has moved on.
    machine.answer(progress.turn, error)


def say(machine: Machine, state: TaskState, text: str, error: Metadata | None = None, **notes: Any) -> None:
    """A status in the gateway's own words. `notes` go under `metadata.waybill`, of the message and of the task."""
    announce_if_sent(machine)
    status = TaskStatus(state=state, message=own_message(machine, text, notes | {"error": error} if error else notes))
    add(machine, JournalEntry(update(machine.task, status, {KEY: notes} if notes else None)))


def own_message(machine: Machine, text: str, notes: Metadata | None = None) -> Message:
    """A message in the gateway's own words, with an id derived from the next event's `seq`."""
    task = machine.task
    return Message(
        message_id=derived_id(task, f"said {task.seq + 1}"),
        role=Role.AGENT,
        parts=[Part(text=text)],
        task_id=task.id,
        context_id=task.context_id,
        metadata={KEY: notes or {}},
    )


def derived_id(task: TaskRecord, name: str) -> str:
    """A UUID that is the same on any node."""
    return str(uuid.uuid5(uuid.UUID(task.id), name))


def update(task: TaskRecord, status: TaskStatus, metadata: Metadata | None = None) -> StatusUpdate:
    return StatusUpdate(task_id=task.id, context_id=task.context_id, status=status, metadata=metadata)


def warn(machine: Machine, warnings: tuple[str, ...]) -> None:
    """Adds warnings to the task. They reach its metadata with the next status."""
    progress = machine.task.progress
    known = tuple(dict.fromkeys(progress.warnings + warnings))[:_MOST_WARNINGS]
    if known != progress.warnings:
        progress.warnings, machine.effects.changed = known, True


def finished(task: TaskRecord) -> A2AError:
    return UnsupportedOperation(
        f"Task {task.id} is {task.state.word} and takes no more messages. "
        f"To go on, send a message with contextId {task.context_id} and no taskId.",
        metadata={"taskId": task.id, "contextId": task.context_id},
    )


def add(machine: Machine, entry: JournalEntry, limit: int | None = None) -> bool:
    """False, with nothing added, if the entry would take the task past `limit` bytes."""
    task, event, at = machine.task, entry.event, machine.now
    if not isinstance(event, ArtifactUpdate):
        # Lists are ordered by this time, so it is the gateway's, in the milliseconds that callers are shown.
        at = max(at // 1000 * 1000, task.updated_at)
        metadata = _with_warnings(machine, event.metadata) if task.progress.warnings else event.metadata
        event = event.replace(status=event.status.replace(timestamp=to_time(at)), metadata=metadata)
    elif not event.append and machine.outline.would_start_anew(event.artifact):
        marked = (event.artifact.metadata or {}) | {KEY: {STARTS_ANEW: True}}
        event = event.replace(artifact=event.artifact.replace(metadata=marked))
    history = MESSAGES.dump_json(entry.history, exclude_defaults=True) if entry.history else b""
    entry = JournalEntry(event, entry.history, task.seq + 1, write_event(event), history, at)
    size = task.size + len(entry.written) + len(history)
    if limit is not None and size > limit:
        return False
    task.seq, task.size, task.touched_at = entry.seq, size, at
    if not isinstance(event, ArtifactUpdate):
        _take_status(machine, event.status, at)
        if (said := event.status.message) or entry.history:
            task.leg.reported_last = said is not None and event.status.state not in RESTING and not is_gateways(said)
    machine.outline.add(entry)
    machine.effects.entries.append(entry)
    machine.effects.changed = True
    return True


def _take_status(machine: Machine, status: TaskStatus, at: int) -> None:
    task, progress, state = machine.task, machine.task.progress, status.state
    is_new = state is not task.state
    if is_new or (state in INTERRUPTED and status.message != machine.outline.status.message):
        progress.changed_seq = task.seq
    task.state, task.updated_at = state, at
    if state in TERMINAL:
        task.ended_at = at
    waiting = state in INTERRUPTED or task.hold is not None
    if waiting != progress.waiting or (waiting and is_new):  # The work between two waits may have gone unseen.
        progress.worked += 0 if progress.waiting else machine.now - progress.since
        progress.since, progress.waiting = machine.now, waiting


def _with_warnings(machine: Machine, metadata: Metadata | None) -> Metadata | None:
    warnings = list(machine.task.progress.warnings)
    if machine.outline.notes.has("warnings", warnings):
        return metadata
    metadata = metadata or {}
    return metadata | {KEY: metadata.get(KEY, {}) | {"warnings": warnings}}
