"""Notes who ended each of a task's waits for a decision or an answer."""

from a2a_wire.types import SendRequest
from gateway.delegation.extension import KEY
from gateway.machine.records import Decided, TaskRecord

_KEPT = 10


def note_decision(task: TaskRecord, act: str = "", by: str = "") -> None:
    """Call before the hold is lifted. Without `by`, it adds nothing to a decision that has just been noted."""
    known = task.progress.decided
    if by or not (known and known[-1].hold is task.hold and known[-1].seq >= task.progress.changed_seq):
        agent_id = (task.leg.agent_id or task.agent_id) if task.hold else ""
        decided = Decided(seq=task.seq, act=act, by=by, hold=task.hold, agent_id=agent_id)
        task.progress.decided = (*known, decided)[-_KEPT:]


def note_answer(task: TaskRecord, request: SendRequest) -> None:
    note_decision(task, "answered", (request.message.metadata or {}).get(KEY, {}).get("answeredBy", task.caller.label))
