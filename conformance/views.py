"""What a reply means, in any encoding.

`shapes` checks a reply's spelling. These readers accept any spelling, so that one wrong enum is one failure and not
twenty. It adds nothing: what the agent left out stays out.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, Final, Literal, TypeAlias

from pydantic.alias_generators import to_snake

from a2a_wire.lifecycle import RESTING, TERMINAL
from a2a_wire.types import TaskState

EventKind: TypeAlias = Literal["task", "message", "statusUpdate", "artifactUpdate"]
KINDS: Final[dict[str, EventKind]] = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}
"""0.3's `kind`, and the key that wraps the same object in 1.0."""

snake_case: Final = cache(to_snake)


def at(value: Any, *path: str) -> Any:
    """The value at a path of keys, or None."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value[key] if key in value else value.get(snake_case(key))
    return value


def text_at(value: Any, *path: str) -> str:
    found = at(value, *path)
    return found if isinstance(found, str) else ""


def list_at(value: Any, *path: str) -> list[Any]:
    found = at(value, *path)
    return found if isinstance(found, list) else []


@dataclass(frozen=True)
class ObservedEvent:
    """A task, a message or an update."""

    kind: EventKind
    body: Any

    @property
    def described(self) -> str:
        return {"statusUpdate": "a status update", "artifactUpdate": "an artifact update"}.get(
            self.kind, f"a {self.kind}"
        )

    @property
    def task_id(self) -> str:
        return text_at(self.body, "id" if self.kind == "task" else "taskId")

    @property
    def context_id(self) -> str:
        return text_at(self.body, "contextId")

    @property
    def state(self) -> TaskState | None:
        word = text_at(self.body, "status", "state").upper().removeprefix("TASK_STATE_")
        return TaskState.__members__.get(word.replace("-", "_").replace("CANCELLED", "CANCELED"))

    @property
    def state_word(self) -> str:
        return self.state.word if self.state else "in no known state"

    @property
    def finished(self) -> bool:
        return self.state in TERMINAL

    @property
    def ends_turn(self) -> bool:
        """Whether the task has ended or waits for its caller."""
        return self.state in RESTING

    @property
    def timestamp(self) -> datetime | None:
        try:
            moment = datetime.fromisoformat(text_at(self.body, "status", "timestamp"))
        except ValueError:
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    @property
    def message(self) -> Any:
        """The agent's message: the event itself, or the message in its status."""
        return self.body if self.kind == "message" else at(self.body, "status", "message")

    @property
    def history(self) -> list[str]:
        return [text_at(message, "messageId") for message in list_at(self.body, "history")]

    @property
    def artifacts(self) -> list[str]:
        found = [at(self.body, "artifact")] if self.kind == "artifactUpdate" else list_at(self.body, "artifacts")
        return [text_at(artifact, "artifactId") for artifact in found]


def event_in(payload: Any) -> ObservedEvent | None:
    """The event in a reply to a send, in a stream or in a notification."""
    if kind := KINDS.get(text_at(payload, "kind")):
        return ObservedEvent(kind, payload)
    return next(
        (ObservedEvent(kind, body) for kind in KINDS.values() if isinstance(body := at(payload, kind), dict)), None
    )


@dataclass(frozen=True)
class ObservedPushConfig:
    id: str
    url: str


def push_config_in(payload: Any) -> ObservedPushConfig:
    config = at(payload, "pushNotificationConfig") or payload
    return ObservedPushConfig(
        text_at(config, "id") or text_at(payload, "name").rpartition("/")[2], text_at(config, "url")
    )


def push_configs_in(payload: Any) -> list[ObservedPushConfig]:
    return [push_config_in(item) for item in (payload if isinstance(payload, list) else list_at(payload, "configs"))]
