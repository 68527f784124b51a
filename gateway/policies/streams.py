"""Scans an agent's events as they come. A chunk that may end in half a match waits for the text that follows it.

Chunks are delayed whole and never cut anew, and one run of text does not hold up another.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

from a2a_wire.lifecycle import RESTING
from a2a_wire.types import Artifact, ArtifactUpdate, Event, Message, Part, StatusUpdate, Task, TaskState
from gateway.policies.scan import Scan, run_key, runs_of
from gateway.rules.carriers import carriers_of, with_carriers

Chunk: TypeAlias = Message | StatusUpdate | ArtifactUpdate

_LONG_WAIT = 160
"""The waiting chunks are scanned again with each new one. Past this many, that is done once in as many again."""
_MOST_WAITING = 8000
"""A match that never ends is closed after this many chunks."""
_SIDE_BY_SIDE = 16
"""An artifact's first chunk may go on in the next artifact or in an append. It waits for one while this many begin."""


class StreamScan:
    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._waiting: dict[Hashable, list[Chunk]] = {}
        self._runs: dict[str, Hashable] = {}
        """By artifact id, since only an artifact's first chunk need have its name."""
        self._unshown: dict[str, ArtifactUpdate] = {}
        """The first chunks of the artifacts of which nothing has been passed on, in their order."""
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
        is_whole = isinstance(event, ArtifactUpdate) and event.append and event.last_chunk and key == _id_of(event)
        if is_whole or len(waiting) > _MOST_WAITING:
            return self._release(key, len(waiting))
        is_due = len(waiting) < _LONG_WAIT or len(waiting) % _LONG_WAIT == 0
        ready = self._release(key, self._settled(waiting) if is_due else 0)
        if self._waiting[key] and isinstance(event, StatusUpdate) and self._state is not before:
            # Only its text waits.
            ready.append(event.replace(status=event.status.replace(message=None), metadata=None))
        return ready

    def finish(self) -> list[Event]:
        """Everything that waits, for when no more text can follow."""
        return [event for key, waiting in list(self._waiting.items()) for event in self._release(key, len(waiting))]

    def _join(self, chunk: Chunk) -> Hashable:
        key = self._run_of(chunk) if isinstance(chunk, ArtifactUpdate) else run_key(_carrier_of(chunk))
        self._waiting.setdefault(key, []).append(chunk)
        return key

    def _run_of(self, chunk: ArtifactUpdate) -> Hashable:
        """An artifact that is appended to is read by itself, since others may be written beside it."""
        artifact_id = chunk.artifact.artifact_id
        if artifact_id not in self._runs:
            self._runs[artifact_id], self._unshown[artifact_id] = run_key(chunk.artifact), chunk
        elif not chunk.append:  # It takes the place of an earlier version, which may be the start of this one.
            self._withdraw(artifact_id)
        elif self._runs[artifact_id] != artifact_id:
            self._waiting[artifact_id] = self._withdraw(artifact_id)
            self._runs[artifact_id] = artifact_id
        return self._runs[artifact_id]

    def _settled(self, chunks: Sequence[Chunk]) -> int:
        """How many of a run's first chunks can go, whichever of its last artifacts is appended to."""
        parts = [_carrier_of(chunk).parts for chunk in chunks]
        if len(chunks) > 1 and isinstance(chunks[0], ArtifactUpdate):
            artifacts = [list(places) for _, places in groupby(range(len(chunks)), lambda at: _id_of(chunks[at]))]
            for places in artifacts[-_SIDE_BY_SIDE - 1 : -1]:
                first, last = places[0], places[-1]
                if not _is_last(chunks[last]) and (own := self._scan.settled(parts[first : last + 1])) < len(places):
                    return self._scan.settled(parts, first + own)
        return self._scan.settled(parts)

    def _withdraw(self, artifact_id: str) -> list[Chunk]:
        waiting = self._waiting.get(self._runs.get(artifact_id), [])
        taken = [chunk for chunk in waiting if _id_of(chunk) == artifact_id]
        waiting[:] = [chunk for chunk in waiting if _id_of(chunk) != artifact_id]
        return taken

    def _release(self, key: Hashable, count: int) -> list[Event]:
        if not count:
            return []
        chunks, self._waiting[key] = self._waiting[key][:count], self._waiting[key][count:]
        events: list[Event] = []
        for chunk, scanned in zip(chunks, self._scan.chunks([_carrier_of(each) for each in chunks]), strict=True):
            if self._unshown and isinstance(chunk, ArtifactUpdate):
                events += self._places_before(_id_of(chunk))
            events.append(self._with_scanned_metadata(with_carriers(chunk, [scanned])))
        return events

    def _places_before(self, artifact_id: str) -> Iterator[Event]:
        """An empty chunk for each artifact that this one overtakes, so that the task keeps them in order."""
        while artifact_id in self._unshown:
            first = self._unshown.pop(next(iter(self._unshown)))
            if _id_of(first) != artifact_id:
                (empty,) = self._scan.chunks([first.artifact.replace(parts=[Part(text="")])])
                yield first.replace(artifact=empty, metadata=None)

    def _with_scanned_metadata(self, event: Event) -> Event:
        """A message's own has been scanned with it."""
        is_done = isinstance(event, Message) or not event.metadata
        return event if is_done else event.replace(metadata=self._scan.metadata(event.metadata))

    def _add_snapshot(self, task: Task) -> list[Event]:
        for artifact in task.artifacts or () if self._waiting else ():
            self._withdraw(artifact.artifact_id)
            self._unshown.pop(artifact.artifact_id, None)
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
            places = [(artifact, place) for artifact in run for place in range(len(artifact.parts))]
            for artifact, place in places[self._settled([_chunk_of(task, *each) for each in places]) :]:
                kept[id(artifact)] = min(kept[id(artifact)], place)
        shown: list[Artifact] = []
        begun, is_behind = set(), False
        for artifact in artifacts:  # None overtakes one that waits whole.
            count, name = 0 if is_behind else kept[id(artifact)], artifact.artifact_id
            is_behind |= bool(artifact.parts and not count and name not in begun)
            shown += [artifact.replace(parts=artifact.parts[:count])] if count else []
            for place in range(count, len(artifact.parts)):
                chunk = _chunk_of(task, artifact, place).replace(append=place > 0 or name in begun)
                self._waiting.setdefault(self._runs[name], []).append(chunk)
            begun.add(name)
        return task.replace(artifacts=shown)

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


def _carrier_of(chunk: Chunk) -> Message | Artifact:
    return carriers_of(chunk)[0]


def _chunk_of(task: Task, artifact: Artifact, place: int) -> ArtifactUpdate:
    chunk = artifact.replace(parts=[artifact.parts[place]])
    return ArtifactUpdate(task_id=task.id, context_id=task.context_id, artifact=chunk)


def _is_last(chunk: Chunk) -> bool:
    return isinstance(chunk, ArtifactUpdate) and chunk.last_chunk


def _id_of(chunk: Chunk) -> str:
    carrier = _carrier_of(chunk)
    return carrier.message_id if isinstance(carrier, Message) else carrier.artifact_id
