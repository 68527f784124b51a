"""Takes what the active leg's agent says into the journal, and acts on the end of its turn."""

from a2a_wire.errors import A2AError, Oversized, Unreadable
from a2a_wire.lifecycle import INTERRUPTED, TERMINAL
from a2a_wire.types import ArtifactUpdate, Event, Message, Role, StatusUpdate, Task, TaskState, TaskStatus
from gateway.answer import ENDED_ON_PROGRESS, read_status
from gateway.delegation import extension
from gateway.delegation.extension import KEY, AgentReport
from gateway.delegation.terms import MICRO, overspent
from gateway.machine import backends, journal
from gateway.machine.legs import leave_leg
from gateway.machine.records import CommandOutcome, Completion, Move
from gateway.machine.state import SHORT_HISTORY, Machine, OpenCall
from gateway.machine.transitions import SENDS, WATCHES
from gateway.machine.translation import Inbound
from gateway.machine.usage import count_usage, read_report, with_framework_usage
from gateway.machine.withholding import withhold
from gateway.reasons import TOO_MANY_ITEMS, Ending, Reason, failed, rejected, too_large
from gateway.rules.chunks import whole_message
from gateway.rules.fold import JournalEntry
from gateway.rules.outline import MOST_WEIGHT
from gateway.rules.reconcile import entries_for
from gateway.rules.staleness import Asked, doubt_seconds


def remote_task_of(event: Event) -> str:
    """A direct Message may name a task that does not exist, so its id is passed over."""
    return "" if isinstance(event, Message) else event.id if isinstance(event, Task) else event.task_id


def learn_ids(machine: Machine, event: Event, proposed_context: str = "") -> None:
    """Takes the agent's ids from the first event of a turn. One that names no context has taken the one proposed."""
    leg, remote_task = machine.task.leg, remote_task_of(event)
    if remote_task and leg.remote_task and remote_task != leg.remote_task:
        machine.repaired("task_id_changed")
        for call in list(machine.calls.values()):  # Whatever else is open is about the old task.
            if call.id.leg == machine.leg_index and call.purpose not in SENDS:
                machine.close(call)
    leg.remote_task = remote_task or leg.remote_task
    context = "" if leg.remote_context else event.context_id or proposed_context
    leg.remote_context = leg.remote_context or context
    if leg.worked_before is not None and (context or not leg.accepted):
        backends.note_home(machine)
    elif context:
        machine.effects.contexts[leg.agent_id] = context
    machine.effects.changed = True


def take_event(machine: Machine, event: Event, *, stale: bool = False) -> None:
    """Raises `Unreadable`. `stale` says that a snapshot's status is to be passed over, and only the rest taken."""
    task, index = machine.task, machine.leg_index
    leg = task.leg
    machine.watch.heard_at = machine.now
    if (remote_task := remote_task_of(event)) and remote_task != leg.remote_task:
        if leg.remote_task:  # It may be somebody else's, so it is not passed on.
            raise Unreadable("an event about another task")
        learn_ids(machine, event)
    if task.progress.withheld:
        withhold(machine, task.progress.withheld, event, stale=stale)
        return
    report, ours = with_framework_usage(machine, event, read_report(event)), Inbound(machine).event(event)
    if isinstance(ours, Task) and stale:
        ours = ours.replace(status=machine.outline.status)
    elif isinstance(event, Task | StatusUpdate):
        task.progress.asked = Asked.of(event.status) if event.status.state in INTERRUPTED else None
        leg.engaged |= event.status.state is not TaskState.SUBMITTED
    else:
        leg.engaged = True
    entries = entries_for(machine.outline, ours, machine.repaired)
    last = entries.pop() if entries and entries[-1].state else None
    if last:
        _note_chunk(machine, ours, last)
    if report and _take_report(machine, report):
        last = _with_usage(machine, last)
    for entry in entries:
        if not append(machine, entry):
            return
    if last and last.is_resting:
        _end_turn(machine, last, None if stale else report)
    elif last:
        append(machine, last)
    if report and machine.is_working_on(index) and (excess := overspent(task.budget, task.own_spending)):
        leave_leg(machine, failed(Reason.BUDGET, excess))


def take_snapshot(machine: Machine, snapshot: Task) -> None:
    """For a snapshot that may still show the question which the agent has just been given an answer to."""
    progress = machine.task.progress
    doubt = doubt_seconds(snapshot.status, progress.asked) if machine.is_working_on(machine.leg_index) else 0
    if doubt and machine.now - machine.watch.accepted_at < doubt * MICRO:
        take_event(machine, snapshot, stale=True)
        return
    if doubt:
        progress.checks = 0  # It may yet be at work behind the old question.
    take_event(machine, snapshot)


def lacks_history(machine: Machine, call: OpenCall, snapshot: Task) -> bool:
    """Whether the messages asked for may not reach back to one that is known. If so, the next call asks for more."""
    watch, progress = machine.watch, machine.task.progress
    # A caller's message proves that nothing before it was missed, unless it was sent while the agent was at work.
    from_rest = progress.turn == 0 or progress.question is not None
    new = sum(
        not (machine.outline.has_heard(message) if message.role is Role.AGENT else from_rest)
        for message in snapshot.history
    )
    lacks = new == len(snapshot.history) == call.history_length
    watch.history_length = new * 8 if lacks else new + SHORT_HISTORY
    if lacks:  # The snapshot is not taken, but it shows that the agent is there.
        watch.heard_at = machine.now
    return lacks


def take_direct_reply(machine: Machine, message: Message, activated: tuple[str, ...]) -> None:
    """The agent has answered a leg's first message with a message, and has no task."""
    task, report = machine.task, with_framework_usage(machine, message, read_report(message))
    plain = not (report and report.handoff) and task.terms.result_schema is None and not task.progress.withheld
    if plain and not machine.turn.command.always_task and len(task.progress.legs) == 1:
        reply = Inbound(machine).message(message).replace(task_id="")
        outcome = CommandOutcome(start=task.seq and 1, reply=reply, activated=activated)
        if task.seq == 0:
            if report:
                _take_report(machine, report)
            leave_leg(machine, Ending(TaskState.COMPLETED, None, ""), agent_knows=True, last_word=outcome)
            return
        machine.answer(0, outcome)
    journal.announce(machine, activated=activated)
    status = TaskStatus(state=TaskState.COMPLETED, message=message)
    take_event(machine, StatusUpdate(task_id="", context_id="", status=status))


def append(machine: Machine, entry: JournalEntry) -> bool:
    """False if the entry would make the task too large, which ends the task."""
    if machine.outline.index_weight > MOST_WEIGHT:
        leave_leg(machine, TOO_MANY_ITEMS)
        return False
    if journal.add(machine, entry, machine.limits.task_bytes):
        return True
    leave_leg(machine, too_large(machine.limits.task_bytes))
    return False


def as_progress(entry: JournalEntry) -> JournalEntry:
    """What an agent said on ending its turn, for a task that does not rest there."""
    assert not isinstance(entry.event, ArtifactUpdate)
    status = entry.event.status.replace(state=TaskState.WORKING)
    return JournalEntry(entry.event.replace(status=status), entry.history)


def agent_failed(machine: Machine, reason: Reason, text: str, *, agent_knows: bool = False) -> None:
    """The agent has failed to serve the task. `text` may quote the agent."""
    leave_leg(machine, failed(reason, Inbound(machine).text(text)), agent_failed=True, agent_knows=agent_knows)


def lost_task(machine: Machine, error: A2AError) -> None:
    text = f"The agent no longer has the task: {error.message}"
    if machine.agent.follow == "poll":
        text += ' (If it runs as replicas that do not share tasks, give it the setting follow = "block".)'
    agent_failed(machine, Reason.AGENT_LOST_TASK, text, agent_knows=True)


def unusable(machine: Machine, error: Unreadable | Oversized) -> None:
    if isinstance(error, Oversized):
        leave_leg(machine, failed(Reason.LIMIT, Inbound(machine).text(f"The agent's reply is past a limit: {error}")))
    else:
        agent_failed(machine, Reason.INVALID_AGENT_RESPONSE, f"The agent sent something that cannot be read: {error}")


def _end_turn(machine: Machine, entry: JournalEntry, report: AgentReport | None) -> None:
    """The agent's turn is over. So is the caller's, unless the task moves on or its result has yet to be checked."""
    entry = _with_whole_message(machine, entry)
    if entry.state is TaskState.COMPLETED and not (report and report.handoff):
        entry = _noting_progress(machine, entry)
    assert isinstance(entry.event, StatusUpdate)
    progress, state = machine.task.progress, entry.event.status.state
    journal.announce_if_sent(machine)
    if report and report.handoff and state is not TaskState.CANCELED:
        if append(machine, as_progress(entry)):
            progress.fallback = report.fallback or progress.fallback
            move = Move(handoff=report.handoff, because=f"{machine.agent.name} handed the task on.")
            leave_leg(machine, move, agent_knows=state in TERMINAL)
    elif state is TaskState.REJECTED and progress.fallback:
        if append(machine, as_progress(entry)):
            ending = rejected(Reason.DENIED, f"{machine.agent.name} rejected the task.")
            leave_leg(machine, ending, agent_failed=True, agent_knows=True)
    elif state is TaskState.COMPLETED and machine.task.terms.result_schema is not None:
        progress.unchecked, machine.effects.changed = Completion(update=entry.event, history=entry.history), True
    elif state in TERMINAL:
        leave_leg(machine, Ending(state, None, ""), agent_knows=True, last_word=entry)
    elif append(machine, entry):
        if state is TaskState.AUTH_REQUIRED or machine.task.leg.noted_cancel or machine.agent.is_local:
            progress.checks = progress.checks or 0
        if state is not TaskState.AUTH_REQUIRED:  # After that, the agent may keep its stream open, and go on in it.
            machine.close_all(WATCHES)


def _note_chunk(machine: Machine, event: Event, entry: JournalEntry) -> None:
    """Keeps what may be the tokens of one reply, since the history keeps a repeated token only once."""
    assert isinstance(entry.event, StatusUpdate)
    watch, outline, message = machine.watch, machine.outline, entry.event.status.message
    is_bare = isinstance(event, Message)
    if any(missed.role is Role.AGENT for missed in entry.history) or (
        isinstance(event, Task) and message and message != outline.status.message and outline.has_heard(message)
    ):
        watch.chunks = None  # Some have been missed, so only the history can have them all.
    elif message is None or (entry.is_resting and not is_bare):
        pass
    elif watch.chunks and watch.chunks[-1].message_id == message.message_id:
        if not isinstance(event, Task):
            watch.chunks.append(message)
    elif is_bare or not (watch.chunks and watch.chunks_are_bare):
        # If its id is known, earlier chunks may have come before a gap, or to another node.
        is_first = watch.chunks == [] or not outline.has_heard(message)
        watch.chunks, watch.chunks_are_bare = [message] if is_first else None, is_bare


def _with_whole_message(machine: Machine, entry: JournalEntry) -> JournalEntry:
    """An agent that streamed its reply as a message per token, and closes with no word, closes with the whole."""
    assert isinstance(entry.event, StatusUpdate)
    chunks, machine.watch.chunks = machine.watch.chunks or [], None
    if len(chunks) < 2 or entry.event.status.message:
        return entry
    if not machine.watch.chunks_are_bare:  # They are progress if there is another result, or one status repeated.
        is_reply = entry.state in (TaskState.COMPLETED, TaskState.INPUT_REQUIRED) and not _has_artifacts(machine)
        if not is_reply or all(chunk == chunks[0] for chunk in chunks):
            return entry
    machine.repaired("message_in_chunks")
    status = entry.event.status.replace(message=whole_message(chunks))
    return JournalEntry(entry.event.replace(status=status), entry.history)


def _has_artifacts(machine: Machine) -> bool:
    return len(machine.outline.artifacts) > len(machine.task.leg.taken)


def _noting_progress(machine: Machine, closing: JournalEntry) -> JournalEntry:
    """Notes that the answer is in the turn's progress messages, which a history cannot tell from other messages."""
    assert isinstance(closing.event, StatusUpdate)
    leg, event = machine.task.leg, closing.event
    if not leg.reported_last or closing.history or _has_artifacts(machine):
        return closing
    if read_status(event.status).parts:
        return closing
    metadata = event.metadata or {}
    return JournalEntry(event.replace(metadata=metadata | {KEY: metadata.get(KEY, {}) | {ENDED_ON_PROGRESS: True}}))


def _take_report(machine: Machine, report: AgentReport) -> bool:
    """True if the spending has changed."""
    leg = machine.task.leg
    before = leg.spent
    journal.warn(machine, extension.warnings_about(report.unknown_keys, machine.agent.name))
    count_usage(leg, report)
    return leg.spent != before


def _with_usage(machine: Machine, entry: JournalEntry | None) -> JournalEntry:
    """Passes the total on, since the caller may be another gateway with a budget of its own."""
    entry, spent = (
        entry or JournalEntry(journal.update(machine.task, machine.outline.status)),
        machine.task.own_spending,
    )
    metadata = (entry.event.metadata or {}) | {KEY: {"usage": {"usd": spent.usd / MICRO, "tokens": spent.tokens}}}
    return JournalEntry(entry.event.replace(metadata=metadata), entry.history)
