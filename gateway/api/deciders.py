"""Who may decide on a held task, and who has."""

import contextlib
from collections.abc import AsyncIterator, Collection

from a2a_wire.errors import A2AError, TaskNotFound, UnsupportedOperation
from foundation.api import APPROVERS, Problem
from foundation.callers import Caller
from gateway.machine.records import Decided, Hold, TaskRecord
from gateway.tasks import Tasks


def may_decide(caller: Caller, task: TaskRecord) -> bool:
    """For a task that the caller can see. Nobody but an admin decides on what they have asked for themselves."""
    if task.hold is None or caller.role not in APPROVERS:
        return False
    return caller.is_admin or all(party.id != caller.id for party in task.caller.chain())


@contextlib.asynccontextmanager
async def telling_who_decided(
    tasks: Tasks, caller: Caller, task_id: str, seq: int | None, hold: Hold | None
) -> AsyncIterator[None]:
    """If a decision on this hold, or with `None` an answer, is refused for coming second, says who was first."""
    try:
        yield
    except (A2AError, Problem) as error:
        if isinstance(error, Problem):
            is_late = error.status in (404, 409)
        else:
            is_late = "ifSeq" in error.metadata or isinstance(error, TaskNotFound | UnsupportedOperation)
        if is_late and (told := await who_decided(tasks, caller, task_id, seq, [hold] if hold else [])):
            raise Problem(409, f"{told} Nothing was done.") from None
        raise


async def who_decided(
    tasks: Tasks, caller: Caller, task_id: str, seq: int | None, holds: Collection[Hold] = tuple(Hold)
) -> str:
    """A sentence on who ended the wait that stood at this event or, with no `seq`, the last of these holds.

    An approver no longer sees a task once it is decided, but is told this much. Empty if there is nothing to tell.
    """
    try:
        task = await tasks.find(task_id, lambda _: True)
    except TaskNotFound:
        return ""

    def could_see(decided: Decided) -> bool:
        if caller.is_admin or tasks.belongs_to(caller, task):
            return True
        return tasks.approves(caller, task, decided.agent_id)

    if seq is not None:
        found = [each for each in task.progress.decided if each.seq >= seq]
    else:
        found = [] if task.hold in holds else [each for each in reversed(task.progress.decided) if each.hold in holds]
    if (decided := next(filter(could_see, found), None)) is None:
        return ""
    if decided.by:
        return f"{decided.by} has already {decided.act} this task."
    return "This task no longer waits for a decision: it was canceled, handed on or out of time."
