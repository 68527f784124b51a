"""A task's states and the moves between them (spec 3.1, 3.4.3, 7.6). No I/O."""

from collections.abc import Mapping
from typing import Final

from a2a_wire.types import TaskState

TERMINAL: Final = frozenset({TaskState.COMPLETED, TaskState.FAILED, TaskState.CANCELED, TaskState.REJECTED})
UNSUCCESSFUL: Final = TERMINAL - {TaskState.COMPLETED}
INTERRUPTED: Final = frozenset({TaskState.INPUT_REQUIRED, TaskState.AUTH_REQUIRED})
RESTING: Final = TERMINAL | INTERRUPTED
"""The states that end a turn: a blocking send returns at any of them (spec 3.2.2)."""

# A task never goes back to `submitted`, and never leaves a terminal state. A state may repeat, with a new message.
MOVES: Final[Mapping[TaskState, frozenset[TaskState]]] = {
    TaskState.SUBMITTED: RESTING | {TaskState.SUBMITTED, TaskState.WORKING},
    TaskState.WORKING: RESTING | {TaskState.WORKING},
    TaskState.INPUT_REQUIRED: RESTING | {TaskState.WORKING},
    TaskState.AUTH_REQUIRED: RESTING | {TaskState.WORKING},
    TaskState.COMPLETED: frozenset(),
    TaskState.FAILED: frozenset(),
    TaskState.CANCELED: frozenset(),
    TaskState.REJECTED: frozenset(),
}


def may_move(old: TaskState, new: TaskState) -> bool:
    return new in MOVES[old]
