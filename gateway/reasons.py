"""Why the gateway ends a task, and the state that each reason leaves it in."""

from enum import StrEnum
from typing import Final, NamedTuple

from a2a_wire.types import TaskState

FAILURES: Final = (TaskState.FAILED, TaskState.REJECTED)
"""The states that count as a failure. A cancel is none."""


class Reason(StrEnum):
    LOOP = "loop"
    DEPTH = "depth"
    DENIED = "denied"
    BUDGET = "budget"
    AGENT_UNREACHABLE = "agent_unreachable"
    AGENT_LOST_TASK = "agent_lost_task"
    INVALID_AGENT_RESPONSE = "invalid_agent_response"
    DELIVERY_UNKNOWN = "delivery_unknown"
    DEADLINE = "deadline"
    STALLED = "stalled"
    DEADLOCK = "deadlock"
    CONTRACT = "contract"
    LIMIT = "limit"
    POLICY = "policy"
    PARENT_ENDED = "parent_ended"
    AGENT_REMOVED = "agent_removed"
    INTERNAL_ERROR = "internal_error"


class Ending(NamedTuple):
    state: TaskState
    reason: Reason | None
    """`None` when the gateway only does as it was asked: a caller's cancel, or a person's answer."""
    text: str


def rejected(reason: Reason, text: str) -> Ending:
    return Ending(TaskState.REJECTED, reason, text)


def failed(reason: Reason, text: str) -> Ending:
    return Ending(TaskState.FAILED, reason, text)


def canceled(reason: Reason | None, text: str) -> Ending:
    return Ending(TaskState.CANCELED, reason, text)


def too_large(limit: int) -> Ending:
    return failed(Reason.LIMIT, f"The task grew past the limit of {limit} bytes.")


CANCELED: Final = canceled(None, "The task was canceled.")
AGENT_REMOVED: Final = canceled(Reason.AGENT_REMOVED, "The agent has been removed from the gateway.")
TOO_MANY_ITEMS: Final = failed(Reason.LIMIT, "The task has too many artifacts, messages or keys of metadata.")
INTERNAL_ERROR: Final = failed(Reason.INTERNAL_ERROR, "The gateway could not run this task. Its log has the details.")
