"""Tasks and events as rows, and back. A row that cannot be parsed is read as a placeholder, so queries go on."""

import logging
import random
import re
from typing import Any, Final, NamedTuple, cast

from pydantic import TypeAdapter
from sqlalchemy import Row

from a2a_wire.errors import InternalError
from a2a_wire.types import ArtifactUpdate, Message, Part, Role, StatusUpdate, Task, TaskState, TaskStatus
from a2a_wire.v1 import read_event, write_event
from foundation.schema import now_us
from gateway.delegation.extension import KEY
from gateway.delegation.terms import Allowance, Principal, Spending, Terms
from gateway.machine.records import Command, CommandOutcome, Hold, Leg, StoredError, Target, TaskProgress, TaskRecord
from gateway.machine.transitions import MAY_HAVE_ARRIVED, Delivery
from gateway.reasons import Reason
from gateway.rules.fold import MESSAGES, JournalEntry

log = logging.getLogger(__name__)

UNREADABLE: Final = Command(kind="unreadable")

_TERMS, _PROGRESS = TypeAdapter(Terms), TypeAdapter(TaskProgress)
_ID = re.compile(r"[0-9a-f]{8}-(?:[0-9a-f]{4}-){3}[0-9a-f]{12}")
_LOST_EVENT = TaskStatus(
    state=TaskState.WORKING,
    message=Message(
        message_id="unreadable",
        role=Role.AGENT,
        parts=[Part(text="This event is damaged in the store, and cannot be read.")],
        metadata={KEY: {}},
    ),
)


def new_id() -> str:
    """A UUID of version 7. Those sort by time, so new rows land together at the end of each index. It is no secret."""
    milliseconds, microseconds = divmod(now_us(), 1000)
    bits = milliseconds << 80 | 0x7 << 76 | microseconds << 66 | 0x2 << 62 | random.getrandbits(62)
    digits = bits.to_bytes(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def first_id_at(moment: int) -> str:
    """Sorts after the ids that were made before this millisecond, and before all others."""
    digits = f"{max(moment // 1000, 0):012x}"
    return f"{digits[:8]}-{digits[8:]}"


def is_task_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def read_task(row: Row[Any]) -> TaskRecord:
    damaged = False
    try:
        terms = _TERMS.validate_json(row.terms)
    except ValueError:
        terms, damaged = Terms(caller=Principal(name=row.caller_id), max_depth=0, max_children=0), True
    try:
        progress, state = _PROGRESS.validate_json(row.progress), TaskState.from_word(row.state)
        reason, hold = row.reason and Reason(row.reason), row.hold and Hold(row.hold)
    except ValueError:
        leg = Leg(agent_id=row.agent_id, started_at=row.created_at)
        progress = TaskProgress(legs=[leg], since=row.updated_at, delivery=Delivery.ACCEPTED, announced=row.seq > 0)
        state, reason, hold, damaged = TaskState.FAILED if row.ended_at else TaskState.WORKING, None, None, True
    return TaskRecord(
        id=row.id,
        caller_id=row.caller_id,
        agent_id=row.agent_id,
        context_id=row.context_id,
        created_at=row.created_at,
        updated_at=row.updated_at,
        touched_at=row.touched_at,
        terms=terms,
        progress=progress,
        budget=Allowance(row.budget_usd, row.budget_tokens, row.budget_tasks),
        spent=Spending(row.spent_usd, row.spent_tokens, row.spent_tasks),
        state=state,
        reason=reason,
        hold=hold,
        seq=row.seq,
        size=row.size,
        ended_at=row.ended_at,
        version=row.version,
        epoch=row.epoch,
        commands=row.commands,
        inbox_bytes=row.inbox_bytes,
        paused=row.paused,
        path=row.path,
        children=row.children,
        damaged=damaged,
    )


def read_target(stored_progress: bytes) -> Target | None:
    """Where the task's last leg is, if its message may have arrived there."""
    try:
        progress = _PROGRESS.validate_json(stored_progress)
    except ValueError:
        return None
    leg = progress.legs[-1]
    return leg.target if leg.accepted or progress.delivery in MAY_HAVE_ARRIVED else None


def new_task_row(task: TaskRecord, node_id: str) -> dict[str, Any]:
    return {
        "id": task.id,
        "caller_id": task.caller_id,
        "agent_id": task.agent_id,
        "context_id": task.context_id,
        "created_at": task.created_at,
        "terms": _TERMS.serializer.to_json(task.terms, exclude_defaults=True),
        "subject_id": task.caller.first_asker.local_id if task.terms.caller.acts_for else None,
        "workspace": task.terms.workspace or None,
        **written_columns(task),
        "active_agent_id": task.active_agent_id or "",
        "node": node_id,
        "epoch": task.epoch,
        "commands": 0,
        "inbox_bytes": 0,
        "readers": node_id,
        "pushed": False,
        "paused": task.paused,
        "root_id": task.root_id if task.path else None,
        "path": task.path,
        "children": 0,
        "budget_usd": task.budget.usd,
        "budget_tokens": task.budget.tokens,
        "budget_tasks": task.budget.tasks,
        "spent_usd": task.spent.usd,
        "spent_tokens": 0,
        "spent_tasks": 0,
    }


def written_columns(task: TaskRecord) -> dict[str, Any]:
    """The columns that belong to the task's writer."""
    return {
        "state": task.state.word,
        "reason": task.reason and task.reason.value,
        "hold": task.hold and task.hold.value,
        "active_agent_id": task.active_agent_id,
        "seq": task.seq,
        "size": task.size,
        "updated_at": task.updated_at,
        "touched_at": task.touched_at,
        "ended_at": task.ended_at,
        "progress": _PROGRESS.serializer.to_json(task.progress, exclude_defaults=True),
        "version": task.version,
    }


class StoredEvent(NamedTuple):
    task_id: str
    seq: int
    at: int
    payload: bytes
    history: bytes


def event_row(task_id: str, entry: JournalEntry, payload: bytes, history: bytes) -> dict[str, Any]:
    """`payload` and `history` come from the codec."""
    return {
        "task_id": task_id,
        "seq": entry.seq,
        "at": entry.at,
        "is_artifact": isinstance(entry.event, ArtifactUpdate),
        "payload": payload,
        "history": history or None,
    }


def read_entry(row: StoredEvent) -> JournalEntry:
    """`row` has been through the codec."""
    try:
        event = cast(Task | StatusUpdate | ArtifactUpdate, read_event(row.payload))
        history = MESSAGES.validate_json(row.history) if row.history else ()
        return JournalEntry(event, history, row.seq, row.payload, row.history, row.at)
    except (ValueError, LookupError, TypeError):
        log.error("Event %d of task %s is damaged in the store.", row.seq, row.task_id)
    event = StatusUpdate(task_id=row.task_id, context_id="", status=_LOST_EVENT)
    event = Task(id=row.task_id, status=_LOST_EVENT) if row.seq == 1 else event
    return JournalEntry(event, (), row.seq, write_event(event), at=row.at, damaged=True)


def read_command(payload: bytes) -> Command:
    try:
        return Command.model_validate_json(payload)
    except ValueError:
        return UNREADABLE


def read_outcome(stored: bytes) -> CommandOutcome:
    try:
        return CommandOutcome.model_validate_json(stored)
    except ValueError:
        return CommandOutcome(fault=StoredError.of(InternalError("The reply is damaged in the store.")))


def credential_of(terms: bytes) -> str:
    """The id of the credential that a task was started with. Empty if its stored terms do not say."""
    try:
        return _TERMS.validate_json(terms).caller.credential_id
    except ValueError:
        return ""
