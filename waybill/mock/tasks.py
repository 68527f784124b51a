"""One task of a mock: plays steps into a journal, which its streams read."""

import asyncio
import time
import uuid
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Sequence
from datetime import UTC, datetime

from a2a_wire.lifecycle import RESTING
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
from gateway.rules.fold import Fold, JournalEntry
from waybill.mock.script import STATES, Step


class MockTask:
    def __init__(self, message: Message, on_rest: Callable[["MockTask"], None]) -> None:
        self.id, self.context_id = str(uuid.uuid4()), message.context_id or str(uuid.uuid4())
        self.steps: deque[Step] = deque()
        """Those that are yet to be played."""
        self._chunks_to_come: Counter[tuple[str, str]] = Counter()
        self._on_rest = on_rest
        self._events: list[Streamed | None] = []
        """`None` is a cut."""
        self._changed = asyncio.Event()
        self._playing: asyncio.Task[None] | None = None
        opening = Task(id=self.id, context_id=self.context_id, status=_status(TaskState.SUBMITTED))
        self._fold = Fold([JournalEntry(opening, (self._with_ids(message),))])

    @property
    def status(self) -> TaskStatus:
        return self._fold.status

    def snapshot(self, history_length: int | None = None) -> Task:
        return self._fold.task(history_length)

    def play(self, steps: Sequence[Step]) -> None:
        self.steps = deque(steps)
        self._chunks_to_come = Counter(key for step in steps for key in _continued_by(step))
        self._playing = asyncio.create_task(self._play())

    def add_follow_up(self, message: Message) -> None:
        """The task is then at work again."""
        self._set_status(TaskState.WORKING, history=(self._with_ids(message),))

    def cancel(self) -> None:
        self.stop()
        self._set_status(TaskState.CANCELED)

    def stop(self) -> None:
        if self._playing:
            self._playing.cancel()

    def follow(self, until: frozenset[TaskState]) -> AsyncGenerator[Streamed | None, None]:
        """The events after this moment, up to one of these states. `None` is a cut."""
        return self._events_from(len(self._events), until)

    async def _events_from(self, place: int, until: frozenset[TaskState]) -> AsyncGenerator[Streamed | None, None]:
        while True:
            while place == len(self._events):
                await self._changed.wait()
            yield (streamed := self._events[place])
            if streamed and isinstance(streamed.event, StatusUpdate) and streamed.event.status.state in until:
                return
            place += 1

    async def _play(self) -> None:
        """Steps that run out with the task at work complete it. The time that a step takes is part of the next wait."""
        due = time.monotonic()
        while self.steps:
            due += self.steps[0].wait
            await asyncio.sleep(due - time.monotonic())
            self._take(self.steps.popleft())
            if self.status.state in RESTING:
                return
        self._set_status(TaskState.COMPLETED)

    def _take(self, step: Step) -> None:
        if step.action in STATES:
            self._set_status(STATES[step.action], step.content(), step.metadata)
        elif step.action == "message":  # A follow-up has a task already, so these two end it.
            self._set_status(TaskState.COMPLETED, step.content(), step.metadata)
        elif step.action == "error":
            self._set_status(TaskState.FAILED, [Part(text=step.error)])
        elif step.action == "cut":
            self._publish(None)
        elif step.action == "text":
            self._add_chunk(step)

    def _add_chunk(self, step: Step) -> None:
        if self.status.state is TaskState.SUBMITTED:
            self._set_status(TaskState.WORKING)
        begun = None if step.replace else self._fold.artifacts.get(step.artifact)
        name = step.name if step.name is not None else begun.name if begun else step.artifact
        self._chunks_to_come.subtract(_continued_by(step))
        update = ArtifactUpdate(
            task_id=self.id,
            context_id=self.context_id,
            artifact=Artifact(artifact_id=step.artifact, name=name, parts=step.content(), metadata=step.metadata),
            append=begun is not None,
            last_chunk=not (self._chunks_to_come["id", step.artifact] or self._chunks_to_come["name", name]),
        )
        self._fold.add(JournalEntry(update))
        self._publish(Streamed(update))

    def _set_status(
        self,
        state: TaskState,
        parts: Sequence[Part] = (),
        metadata: Metadata | None = None,
        history: tuple[Message, ...] = (),
    ) -> None:
        said = self._with_ids(agent_message(parts)) if parts else None
        update = StatusUpdate(
            task_id=self.id, context_id=self.context_id, status=_status(state, said), metadata=metadata
        )
        self._fold.add(JournalEntry(update, history))
        self._publish(Streamed(update, final=state in RESTING))
        if state in RESTING:
            self._on_rest(self)

    def _publish(self, streamed: Streamed | None) -> None:
        self._events.append(streamed)
        self._changed.set()
        self._changed.clear()

    def _with_ids(self, message: Message) -> Message:
        return message.replace(task_id=self.id, context_id=self.context_id)


def _continued_by(step: Step) -> list[tuple[str, str]]:
    """The artifacts that are unfinished until this step is played. Those of one name may be chunks under fresh ids."""
    if step.action != "text":
        return []
    return [("id", step.artifact), *([("name", step.name)] if step.name and not step.replace else [])]


def agent_message(parts: Sequence[Part]) -> Message:
    return Message(message_id=str(uuid.uuid4()), role=Role.AGENT, parts=list(parts))


def _status(state: TaskState, message: Message | None = None) -> TaskStatus:
    now = datetime.now(UTC)
    return TaskStatus(state=state, message=message, timestamp=now.replace(microsecond=now.microsecond // 1000 * 1000))
