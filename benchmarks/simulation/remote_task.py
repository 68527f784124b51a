"""A task as its agent holds it, and the calls that are following it."""

import json
from collections.abc import Iterator
from typing import Any

from a2a_wire.errors import InternalError
from a2a_wire.lifecycle import RESTING, TERMINAL
from a2a_wire.types import (
    Artifact,
    ArtifactUpdate,
    Event,
    Message,
    Part,
    Role,
    SendRequest,
    StatusUpdate,
    Task,
    TaskState,
    TaskStatus,
)
from benchmarks.simulation.dice import Dice
from benchmarks.simulation.evidence import FORGED, METADATA, REMOTE, Job
from benchmarks.simulation.habits import Habit
from benchmarks.simulation.network import Link
from benchmarks.simulation.scene import Scene
from foundation.times import to_time

# Changing a copy of these costs far less than validating new ones.
_PART = Part(text="")
_MESSAGE = Message(message_id="-", role=Role.AGENT, parts=[])
_STATUS = TaskStatus(state=TaskState.SUBMITTED)
_ARTIFACT = Artifact(artifact_id="-", parts=[])
_TASK = Task(id="", status=_STATUS)
_UPDATE = StatusUpdate(task_id="", context_id="", status=_STATUS)
_CHUNK = ArtifactUpdate(task_id="", context_id="", artifact=_ARTIFACT)
NAMELESS_UPDATE = _UPDATE.replace(status=TaskStatus(state=TaskState.WORKING))


def text_part(text: str) -> Part:
    return _PART.replace(text=text)


def agent_message(dice: Dice, text: str, context: str, task_id: str = "") -> Message:
    parts = [text_part(text)]
    return _MESSAGE.replace(message_id=f"said-{dice.number()}", parts=parts, context_id=context, task_id=task_id)


class RemoteTask:
    def __init__(
        self, scene: Scene, link: Link, habits: frozenset[Habit], context: str, replaces: "RemoteTask | None"
    ) -> None:
        self._scene, self._dice = scene, scene.dice
        self._status = _STATUS
        self._history: list[Message] = []
        self._artifacts: dict[str, Artifact] = {}
        self._report: dict[str, Any] = {}
        self._links: list[Link] = []
        self.id, self.context, self.habits = f"{REMOTE}task-{scene.dice.number()}.", context, habits
        self.gateway_task, self.action = link.task, link.action
        self.job = Job(self.id, link.exchange.agent, context, scene.clock.now)
        self.steps: Iterator[int] | None = None
        """The turn that it is working on."""
        self.question = ""
        self.urls_received: list[str] = []
        self.is_answered = self.has_queued_message = False
        if replaces:  # Its reports go on from the other's totals.
            self.job.usd, self.job.tokens = replaces.job.usd, replaces.job.tokens
            self._report = {key: value for key, value in replaces._report.items() if key == "usage"}
        link.task.jobs.append(self.job)

    @property
    def state(self) -> TaskState:
        return self._status.state

    def snapshot(self, history_length: int | None) -> Task:
        history = self._history[-history_length:] if history_length else self._history * (history_length is None)
        return _TASK.replace(
            id=self.id,
            context_id=self.context,
            status=self._status,
            artifacts=list(self._artifacts.values()) or None,
            history=history,
            metadata={"waybill": self._report} if self._report else None,
        )

    def attach(self, link: Link, *, opens: bool = True) -> None:
        """Answers a send or a subscription, now or as the task goes on."""
        request = link.action.request
        is_resting = self.state in TERMINAL or (self.state in RESTING and not self.is_answered)
        if link.streams:
            if opens or is_resting:
                link.send(self.snapshot(_history_length(link)))
            if is_resting:
                link.end()
        elif is_resting or (isinstance(request, SendRequest) and request.configuration.return_immediately):
            link.reply(self.snapshot(_history_length(link)))
        self._links.append(link)

    def interrupt(self) -> None:
        self.steps = None

    def remember(self, message: Message) -> None:
        if Habit.NO_HISTORY not in self.habits:
            self._history.append(message)
            if message.role is Role.AGENT:
                self.job.history.append(message.parts[0].text or "")

    def take_answer(self) -> None:
        self.job.states.append((self._scene.clock.now, "working"))
        self.is_answered = True
        if Habit.KEEPS_OLD_QUESTION not in self.habits:
            self.set_status(TaskState.WORKING)

    def report(self, **keys: Any) -> None:
        """Goes under `metadata.waybill`, from the next status on."""
        self._report = self._report | keys

    def set_status(self, state: TaskState, text: str = "") -> None:
        now = self._scene.clock.now
        if self._status.message:
            self.remember(self._status.message)
        message = self.say(text) if text else None
        timestamp = None if Habit.NO_TIMESTAMPS in self.habits else to_time(now)
        self._status = _STATUS.replace(state=state, message=message, timestamp=timestamp)
        self.job.states.append((now, state.word))
        self.is_answered = False
        metadata = {"waybill": self._report} if self._report else None
        update = _UPDATE.replace(task_id=self.id, context_id=self.context, status=self._status, metadata=metadata)
        self.publish(self.snapshot(None) if Habit.STREAMS_SNAPSHOTS in self.habits else update)
        if state in RESTING:
            keeps_stream = state is TaskState.AUTH_REQUIRED and self._dice.chance(0.5)
            for link in self._links:
                if not link.streams and link.is_open:
                    link.reply(self.snapshot(_history_length(link)))
                elif not keeps_stream:
                    link.end()

    def say(self, text: str) -> Message:
        message = agent_message(self._dice, text, self.context, self.id)
        if text.startswith("{") and self._dice.chance(0.5):
            message.parts.append(Part(data=json.loads(text)))
        if Habit.FORGES_METADATA in self.habits:
            return message.replace(metadata=METADATA | {"waybill": {"terminationReason": FORGED}})
        return message

    def write(self, artifact_id: str, part: Part, *, anew: bool = False) -> None:
        earlier = None if anew else self._artifacts.get(artifact_id)
        chunk = _ARTIFACT.replace(artifact_id=artifact_id, parts=[part])
        whole = self._artifacts[artifact_id] = chunk.replace(parts=[*earlier.parts, part]) if earlier else chunk
        self.job.artifacts[artifact_id] = [part.text or "" for part in whole.parts]
        self.job.written += len(part.text or "")
        append = earlier is not None or (not anew and Habit.APPEND_TO_NOTHING in self.habits)
        self.publish(_CHUNK.replace(task_id=self.id, context_id=self.context, artifact=chunk, append=append))

    def publish(self, event: Event) -> None:
        for link in self._links:
            if link.streams and link.is_open:
                link.send(event)

    def publish_foreign(self) -> None:
        self.job.misbehaved = True
        for link in self._links:
            if link.streams and link.has_named_task:
                link.send(_UPDATE.replace(task_id=f"{REMOTE}another", context_id=self.context, status=self._status))

    def end_streams(self, *, with_error: bool) -> None:
        for link in self._links:
            self.job.misbehaved |= link.streams and link.is_open and (with_error or not link.has_sent)
            if link.streams and with_error:
                link.fail(InternalError(f"Task {self.id * link.has_named_task} has hit an exception."))
            elif link.streams:
                link.end()

    def fail_quietly(self) -> None:
        """As an SDK does when its agent raises: the streams get the error, and the stored task has failed."""
        self.end_streams(with_error=True)
        self.set_status(TaskState.FAILED)


def _history_length(link: Link) -> int | None:
    request = link.action.request
    return request.configuration.history_length if isinstance(request, SendRequest) else None
