"""A task is the fold of its journal."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from pydantic import TypeAdapter

from a2a_wire.lifecycle import RESTING
from a2a_wire.types import (
    Artifact,
    ArtifactUpdate,
    Message,
    Metadata,
    Role,
    StatusUpdate,
    Task,
    TaskState,
    TaskStatus,
)
from gateway.delegation.extension import KEY

MESSAGES: Final = TypeAdapter(tuple[Message, ...])
_SUBMITTED = TaskStatus(state=TaskState.SUBMITTED)


class JournalEntry(NamedTuple):
    """One step of a journal: an event for callers, and the messages that joined the history with it."""

    event: Task | StatusUpdate | ArtifactUpdate
    history: tuple[Message, ...] = ()
    seq: int = 0
    written: bytes = b""
    """The event as the journal holds it. Like `seq` and the fields below, it is set when the entry is journalled."""
    written_history: bytes = b""
    at: int = 0
    damaged: bool = False
    """It stands for an event that cannot be read."""

    @property
    def size(self) -> int:
        return len(self.written) + len(self.written_history)

    @property
    def state(self) -> TaskState | None:
        return None if isinstance(self.event, ArtifactUpdate) else self.event.status.state

    @property
    def is_resting(self) -> bool:
        return self.state in RESTING


class Fold:
    """Holds the whole task, so it is for small journals. `Outline` indexes a large one by the same rules."""

    __slots__ = ("_known", "artifacts", "context_id", "history", "id", "metadata", "seq", "status")

    def __init__(self, entries: Iterable[JournalEntry] = ()) -> None:
        self.id = ""
        self.context_id = ""
        self.seq = 0
        self.status = _SUBMITTED
        self.artifacts: dict[str, Artifact] = {}
        self.history: list[Message] = []
        self.metadata: Metadata | None = None
        self._known: dict[tuple[Role, str], Message] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: JournalEntry) -> None:
        event = entry.event
        self.seq = entry.seq
        if isinstance(event, ArtifactUpdate):
            self._add_chunk(event.artifact, append=event.append)
            return
        if isinstance(event, Task):
            self.id, self.context_id = event.id, event.context_id
            self._remember(event.history)
        # A status message joins the history once it is no longer the status, as in the official SDKs.
        if self.status.message:
            self._remember([self.status.message])
        self._remember(entry.history)
        self.status = event.status
        self.metadata = _merged(self.metadata, event.metadata)

    def task(self, history_length: int | None = None) -> Task:
        """A snapshot that later entries do not change."""
        skipped = 0 if history_length is None else max(0, len(self.history) - history_length)
        return Task(
            id=self.id,
            context_id=self.context_id,
            status=self.status,
            artifacts=[artifact.replace(parts=artifact.parts.copy()) for artifact in self.artifacts.values()] or None,
            history=self.history[skipped:],
            metadata=self.metadata,
        )

    def _add_chunk(self, chunk: Artifact, *, append: bool) -> None:
        artifact = self.artifacts.get(chunk.artifact_id) if append else None
        if artifact is None:
            self.artifacts[chunk.artifact_id] = chunk.replace(parts=chunk.parts.copy())
            return
        artifact.parts.extend(chunk.parts)
        if chunk.metadata:
            artifact.metadata = _merged(artifact.metadata, chunk.metadata)

    def _remember(self, messages: Iterable[Message]) -> None:
        for message in messages:
            key = (message.role, message.message_id)
            # An agent may repeat a status. A caller who says the same thing twice has said it twice.
            if message.role is Role.USER or self._known.get(key) != message:
                self._known[key] = message
                self.history.append(message)


def _merged(old: Metadata | None, new: Metadata | None) -> Metadata | None:
    if not old or not new:
        return old or new
    ours = {KEY: old[KEY] | new[KEY]} if KEY in old and KEY in new else {}
    return old | new | ours
