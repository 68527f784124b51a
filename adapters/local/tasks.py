"""A task that runs in this process: its state, its streams and its questions."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from a2a_wire.agent import Stream
from a2a_wire.errors import LinkError, Oversized, UnsupportedOperation
from a2a_wire.lifecycle import RESTING, TERMINAL
from a2a_wire.types import (
    Artifact,
    ArtifactUpdate,
    Message,
    Metadata,
    Part,
    Role,
    StatusUpdate,
    Streamed,
    Task,
    TaskState,
    TaskStatus,
)
from foundation.outbound.auth_headers import conceal
from gateway.delegation.extension import KEY
from gateway.limits import Limits

T = TypeVar("T")

_ANSWER = "answer"
_BACKLOG = 1000


class LocalTask:
    """Once it has ended, nothing changes it. Whatever adds output raises `Oversized` past the gateway's limits."""

    def __init__(self, context_id: str, limits: Limits, secrets: Sequence[str] = ()) -> None:
        """`secrets` are concealed in its progress and in why it failed."""
        self.id = str(uuid.uuid4())
        self.context_id = context_id
        """The conversation. The gateway never gives two callers the same one."""
        self.not_taken: LinkError | None = None
        """What failed it before it had started."""
        self._limits = limits
        self._secrets = secrets
        self._status = TaskStatus(state=TaskState.SUBMITTED)
        self._artifacts: dict[str, Artifact] = {}
        self._bytes = 0
        self._metadata: Metadata | None = None
        self._watchers: set[asyncio.Queue[StatusUpdate | ArtifactUpdate]] = set()
        self._one_question = asyncio.Lock()
        self._question: tuple[Callable[[Message], Any], asyncio.Future[Any]] | None = None

    @property
    def has_started(self) -> bool:
        return self._status.state is not TaskState.SUBMITTED

    @property
    def has_ended(self) -> bool:
        return self._status.state in TERMINAL

    def start(self) -> None:
        self._set_status(TaskState.WORKING)

    def progress(self, text: str) -> None:
        """Dropped while a question stands, or while a reader is far behind."""
        behind = any(queue.qsize() > _BACKLOG for queue in self._watchers)
        if self._status.state is TaskState.WORKING and not behind:
            self._set_status(TaskState.WORKING, [Part(text=text)])

    def write(self, *parts: Part) -> None:
        """Streams the next chunk of the answer."""
        if parts:
            self._add(Artifact(artifact_id=_ANSWER, name=_ANSWER, parts=list(parts)), chunk=True)

    def add_artifact(self, artifact: Artifact) -> None:
        """Adds a whole artifact, in place of any with its id."""
        self._add(artifact, chunk=False)

    def report_usage(self, *, tokens: int | None = None, usd: float | None = None) -> None:
        """The task's totals so far, which count against its budgets."""
        usage = {name: value for name, value in {"tokens": tokens, "usd": usd}.items() if value is not None}
        if usage and self._metadata != {KEY: {"usage": usage}} and not self.has_ended:
            self._metadata = {KEY: {"usage": usage}}
            if self._status.state is TaskState.WORKING:  # Else it goes with the next status.
                self._set_status(TaskState.WORKING)

    async def ask(
        self, parts: Sequence[Part], read: Callable[[Message], T], state: TaskState = TaskState.INPUT_REQUIRED
    ) -> T:
        """Asks the caller, one question at a time. `read` raises `InvalidParams` to refuse an answer and ask on."""
        async with self._one_question:
            answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._question = read, answer
            self._set_status(state, parts)
            return await answer

    def answer(self, message: Message) -> None:
        if self._question is None or self._question[1].done() or self.has_ended:
            raise UnsupportedOperation("This task is not waiting for an answer. Start a new task instead.")
        read, answer = self._question
        answer.set_result(read(message))
        self._set_status(TaskState.WORKING)

    def end(self, state: TaskState, parts: Sequence[Part] = ()) -> None:
        self._set_status(state, parts)

    def fail(self, why: str) -> None:
        self.end(TaskState.FAILED, [Part(text=why)])

    def snapshot(self) -> Task:
        artifacts = [artifact.replace(parts=artifact.parts.copy()) for artifact in self._artifacts.values()]
        return Task(
            id=self.id,
            context_id=self.context_id,
            status=self._status,
            artifacts=artifacts or None,
            metadata=self._metadata,
        )

    async def events(self) -> Stream:
        """Yields the task, and then its events until it ends or needs input."""
        queue: asyncio.Queue[StatusUpdate | ArtifactUpdate] = asyncio.Queue()
        self._watchers.add(queue)
        try:
            idle = self._status.state in RESTING
            yield Streamed(self.snapshot(), final=idle)
            while not idle:
                event = await queue.get()
                idle = isinstance(event, StatusUpdate) and event.status.state in RESTING
                yield Streamed(event, final=idle)
        finally:
            self._watchers.discard(queue)

    def _add(self, artifact: Artifact, *, chunk: bool) -> None:
        if self.has_ended:
            return
        size, limits = len(artifact.to_json()), self._limits
        if size > limits.event_bytes:
            raise Oversized(f"A result is larger than {limits.event_bytes:,} bytes. Ask for less.")
        if self._bytes + size > limits.task_bytes:
            raise Oversized(f"The results come to more than {limits.task_bytes:,} bytes. Ask for less.")
        self._bytes += size
        earlier = self._artifacts.get(artifact.artifact_id) if chunk else None
        if earlier:
            earlier.parts.extend(artifact.parts)
        else:
            self._artifacts[artifact.artifact_id] = artifact.replace(parts=artifact.parts.copy())
        self._publish(
            ArtifactUpdate(
                task_id=self.id,
                context_id=self.context_id,
                artifact=artifact,
                append=earlier is not None,
                last_chunk=not chunk,
            )
        )

    def _set_status(self, state: TaskState, parts: Sequence[Part] = ()) -> None:
        if self.has_ended:
            return
        if state in (TaskState.WORKING, TaskState.FAILED):
            parts = [part.replace(text=conceal(part.text, self._secrets)) if part.text else part for part in parts]
        ids = {"task_id": self.id, "context_id": self.context_id}
        message = Message(message_id=str(uuid.uuid4()), role=Role.AGENT, parts=list(parts)) if parts else None
        self._status = TaskStatus(state=state, message=message and message.replace(**ids), timestamp=datetime.now(UTC))
        self._publish(
            StatusUpdate(task_id=self.id, context_id=self.context_id, status=self._status, metadata=self._metadata)
        )

    def _publish(self, event: StatusUpdate | ArtifactUpdate) -> None:
        for queue in self._watchers:
            queue.put_nowait(event)
