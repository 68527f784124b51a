"""Scans an agent's events as they come. A chunk that may end in half a match waits for the text that follows it.

Chunks are delayed whole and never cut anew, and one run of text does not hold up another.
"""

from collections.abc import Hashable
from typing import TypeAlias

from a2a_wire.lifecycle import RESTING
from a2a_wire.types import Artifact, ArtifactUpdate, Event, Message, StatusUpdate, Task, TaskState
from gateway.policies.scan import Scan, run_key, runs_of
from gateway.rules.carriers import carriers_of, with_carriers

Chunk: TypeAlias = Message | StatusUpdate | ArtifactUpdate

_MOST_WAITING = 2000
"""Each chunk has the waiting ones scanned again, so a match that never ends is closed after this many."""


class StreamScan:
    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._waiting: dict[Hashable, list[Chunk]] = {}
        self._runs: dict[str, Hashable] = {}
        """By artifact id, since only an artifact's first chunk need have its name."""
        self._last_ids: dict[Hashable, str] = {}
        self._state: TaskState | None = None

    def add(self, event: Event) -> list[Event]:
        """The events that can be passed on now, scanned."""
        before = self._state
        if isinstance(event, Task | StatusUpdate):
            self._state = event.status.state
        if isinstance(event, Task):
            return self._add_snapshot(event)
        ends_turn = isinstance(event, StatusUpdate) and event.status.state in RESTING
        if isinstance(event, StatusUpdate) and event.status.message is None:
            return [*(self.finish() if ends_turn else ()), self._with_scanned_metadata(event)]
        key = self._join(event)
        if ends_turn:
            self._waiting[key] = self._waiting.pop(key)  # So that it comes last.
            return self.finish()
        waiting = self._waiting[key]
        # Agents that give each token an artifact of its own may call every one the last chunk.
        is_whole = isinstance(event, ArtifactUpdate) and event.append and event.last_chunk
        if is_whole or len(waiting) > _MOST_WAITING:
            return self._release(key, len(waiting))
        ready = self._release(key, self._scan.settled([carrier_of(chunk).parts for chunk in waiting]))
        if self._waiting[key] and isinstance(event, StatusUpdate) and self._state is not before:
            ready.append(
                event.replace(status=event.status.replace(message=None), metadata=None)
            )  # Only its text waits.
        return ready

    def finish(self) -> list[Event]:
        """Everything that waits, for when no more text can follow."""
        return [event for key, waiting in list(self._waiting.items()) for event in self._release(key, len(waiting))]

    def _join(self, chunk: Chunk) -> Hashable:
        key = self._run_of(chunk) if isinstance(chunk, ArtifactUpdate) else run_key(carrier_of(chunk))
        self._waiting.setdefault(key, []).append(chunk)
        return key

    def _run_of(self, chunk: ArtifactUpdate) -> Hashable:
        artifact_id = chunk.artifact.artifact_id
        key = self._runs.setdefault(artifact_id, run_key(chunk.artifact))
        if not chunk.append:  # It takes the place of any earlier version, which may be the start of this one.
            self._withdraw(artifact_id)
        elif self._last_ids.get(key, artifact_id) != artifact_id:  # Two artifacts are being written side by side.
            self._waiting[artifact_id] = self._withdraw(artifact_id)
            key = self._runs[artifact_id] = artifact_id
        self._last_ids[key] = artifact_id
        return key

    def _withdraw(self, artifact_id: str) -> list[Chunk]:
        waiting = self._waiting.get(self._runs.get(artifact_id), [])
        taken = [chunk for chunk in waiting if _id_of(chunk) == artifact_id]
        waiting[:] = [chunk for chunk in waiting if _id_of(chunk) != artifact_id]
        return taken

    def _release(self, key: Hashable, count: int) -> list[Event]:
        if not count:
            return []
        chunks, self._waiting[key] = self._waiting[key][:count], self._waiting[key][count:]
        scanned = self._scan.chunks([carrier_of(chunk) for chunk in chunks])
        return [
            self._with_scanned_metadata(with_carriers(chunk, [each]))
            for chunk, each in zip(chunks, scanned, strict=True)
        ]

    def _with_scanned_metadata(self, event: Event) -> Event:
        """A message's own has been scanned with it."""
        is_done = isinstance(event, Message) or not event.metadata
        return event if is_done else event.replace(metadata=self._scan.metadata(event.metadata))

    def _add_snapshot(self, task: Task) -> list[Event]:
        for artifact in task.artifacts or () if self._waiting else ():
            self._withdraw(artifact.artifact_id)
        if task.status.state in RESTING:
            return [*self.finish(), self._scan.task(task)]
        if task.artifacts:
            task = self._keep_back_artifacts(task, task.artifacts)
        return [self._scan.task(self._keep_back_messages(task) if task.history or task.status.message else task)]

    def _keep_back_artifacts(self, task: Task, artifacts: list[Artifact]) -> Task:
        """The last parts of an unfinished task wait as chunks, which a stream then continues."""
        kept = {id(artifact): len(artifact.parts) for artifact in artifacts}
        for key, run in runs_of(artifacts).items():
            self._runs |= {artifact.artifact_id: key for artifact in run}
            self._last_ids[key] = run[-1].artifact_id
            places = [(artifact, place) for artifact in run for place in range(len(artifact.parts))]
            for artifact, place in places[self._scan.settled([[each.parts[place]] for each, place in places]) :]:
                kept[id(artifact)] = min(kept[id(artifact)], place)
                chunk = artifact.replace(parts=[artifact.parts[place]])
                update = ArtifactUpdate(task_id=task.id, context_id=task.context_id, artifact=chunk, append=place > 0)
                self._waiting.setdefault(key, []).append(update)
        return task.replace(
            artifacts=[each.replace(parts=each.parts[: kept[id(each)]]) for each in artifacts if kept[id(each)]]
        )

    def _keep_back_messages(self, task: Task) -> Task:
        said = [each for each in carriers_of(task) if isinstance(each, Message)]
        late: set[int] = set()
        for key, run in runs_of(said).items():
            known = {message.message_id for message in run}
            waiting = self._waiting[key] = [each for each in self._waiting.get(key, ()) if _id_of(each) not in known]
            for message in run[self._scan.settled([message.parts for message in run]) :]:
                late.add(id(message))
                status = task.status.replace(message=message)
                waiting.append(StatusUpdate(task_id=task.id, context_id=task.context_id, status=status))
        if not late:
            return task
        status = task.status.replace(message=None) if id(task.status.message) in late else task.status
        return task.replace(status=status, history=[message for message in task.history if id(message) not in late])


def carrier_of(chunk: Chunk) -> Message | Artifact:
    return carriers_of(chunk)[0]


def _id_of(chunk: Chunk) -> str:
    carrier = carrier_of(chunk)
    return carrier.message_id if isinstance(carrier, Message) else carrier.artifact_id
