"""What a task has to show, sorted into text, data and files. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from a2a_wire.types import Part, Role, Task, TaskState, TaskStatus


@dataclass(frozen=True, slots=True)
class Outcome:
    answer: str
    """The text of the artifacts."""
    remark: str
    """The text of the status: a question, a reason, a word on progress, or the answer of an agent with no artifacts."""
    data: Any
    """The one data part's value, a list if there are several, or `None`."""
    files: list[Part]

    @classmethod
    def of(cls, task: Task) -> Self:
        made = [artifact.parts for artifact in task.artifacts or ()]
        said = task.status.message.parts if task.status.message else []
        if task.status.state is TaskState.COMPLETED and not made and not said:
            said = next((message.parts for message in task.history[-1:] if message.role is Role.AGENT), [])
        parts = [part for group in (*made, said) for part in group]
        values = [part.data for part in parts if part.has_data]
        answer = "\n\n".join(filter(None, (_text(group, "") for group in made)))  # An artifact's parts are its chunks.
        remark = _text(said, "\n")
        return cls(
            answer=answer,
            remark="" if remark == answer else remark,
            data=values[0] if len(values) == 1 else values or None,
            files=[part for part in parts if part.raw is not None or part.url is not None],
        )

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, (self.answer, self.remark)))


def words_of(status: TaskStatus) -> str:
    return _text(status.message.parts, "\n") if status.message else ""


def _text(parts: Iterable[Part], between: str) -> str:
    return between.join(part.text for part in parts if part.text)
