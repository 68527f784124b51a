"""Prints a task's events: the answer on standard output, and everything else on standard error.

A terminal is shown the answer's text as it arrives. That text may yet be dropped, so a pipe gets only the outcome.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from a2a_wire.lifecycle import INTERRUPTED, RESTING, TERMINAL
from a2a_wire.types import ArtifactUpdate, Event, Message, Part, StatusUpdate, Task, TaskState, TaskStatus
from a2a_wire.v1 import write_event
from gateway.answer import (
    Answer,
    answer_of,
    is_file,
    is_gateways,
    is_prose,
    needs_history,
    read_status,
    size_of,
)
from gateway.rules.fold import Fold, JournalEntry
from waybill.cli.answer_printer import AnswerPrinter
from waybill.terminal import note, one_line, print_json, say, warn

WAITING = 3
"""The exit code of a task that waits for its caller."""

_COLORS = dict.fromkeys(TERMINAL, "red") | dict.fromkeys(INTERRUPTED, "yellow") | {TaskState.COMPLETED: "green"}


class EventPrinter:
    def __init__(
        self,
        *,
        as_json: bool = False,
        save: Callable[[Part], Path | None] | None = None,
        load: Callable[[str], Task] | None = None,
        replayed: int = 0,
    ) -> None:
        """`load` gives a task by its id. The first `replayed` events are past, so only their outcome is printed."""
        self.task_id = ""
        self.status: TaskStatus | None = None
        self._as_json = as_json
        self._save = save
        self._load = load
        self._replayed = replayed
        self._live = sys.stdout.isatty() and not as_json
        self._warned: set[str] = set()
        self._fold = Fold()
        self._answer = AnswerPrinter()
        self._others: list[Part] = []

    @property
    def state(self) -> TaskState | None:
        return self.status.state if self.status else None

    @property
    def exit_code(self) -> int:
        return 0 if self.state in (None, TaskState.COMPLETED) else WAITING if self.state in INTERRUPTED else 1

    def add(self, event: Event, *, known: bool = False) -> None:
        """`known` marks the snapshot that opens a follow-up, which holds nothing new."""
        if self._as_json:
            print_json(json.loads(write_event(event)))
        self._replayed -= 1
        match event:
            case Message():
                if event.context_id and not self.task_id:
                    self._note(f"context {event.context_id}")
                closing = TaskStatus(state=TaskState.COMPLETED, message=event)
                self.show_answer(answer_of(Task(id="", status=closing)))
            case ArtifactUpdate():
                self._add_chunk(event)
            case Task():
                self._add_snapshot(event, known=known and event.status.state not in RESTING)
            case _:
                self._fold.add(JournalEntry(event))
                self._show_status(event)
        if self._replayed == 0 and self.state not in RESTING:
            self._show_text()
        if isinstance(ours := (event.metadata or {}).get("waybill"), dict):
            self.show_warnings(ours.get("warnings"))

    def show_warnings(self, warnings: object) -> None:
        """Prints each of the gateway's warnings once."""
        for warning in map(one_line, warnings if isinstance(warnings, list) else ()):
            if warning not in self._warned:
                self._warned.add(warning)
                self._answer.make_room()
                warn(warning)

    def show_answer(self, answer: Answer) -> None:
        """Data and files that an earlier turn's answer had are not printed or saved again."""
        if not self._as_json:
            self._answer.show(answer)
        others = [part for passage in answer.passages for part in passage.parts if not is_prose(part)]
        for index, part in enumerate(others):
            if self._others[index : index + 1] != [part]:
                line = self._describe(part)
                if not self._as_json:
                    self.end_line()
                    say(line)
        self._others = others

    def finish(self) -> None:
        """Call when no more events will come. A pipe gets the answer of an unfinished task as it stands."""
        if not self._live and self.status and self.state not in TERMINAL:
            self.show_answer(answer_of(self._fold.task()))
        self.end_line()

    def end_line(self) -> None:
        self._answer.end_line()

    def _add_snapshot(self, task: Task, *, known: bool) -> None:
        if task.id != self.task_id and not known:
            self._note(f"task {task.id}  context {task.context_id}")
        self.task_id, self._fold = task.id, Fold([JournalEntry(task)])
        for artifact in task.artifacts or ():
            self._fold.add(JournalEntry(ArtifactUpdate(task_id=task.id, context_id=task.context_id, artifact=artifact)))
        self._show_text()
        if known:
            self.status = task.status
        else:
            self._show_status(task)

    def _add_chunk(self, update: ArtifactUpdate) -> None:
        chunk = update.artifact
        is_new = chunk.artifact_id not in self._fold.artifacts
        self._fold.add(JournalEntry(update))
        if self._replayed < 0 and self._live:
            self._answer.add_chunk(update, self._fold.artifacts[chunk.artifact_id], is_new=is_new)

    def _show_text(self) -> None:
        if self._replayed <= 0 and self._live and self._fold.status.state not in RESTING:
            self._answer.show(answer_of(self._fold.task()))

    def _show_status(self, event: Task | StatusUpdate) -> None:
        status = event.status
        changed, self.status = status.state != self.state, status
        parts, ours = read_status(status).parts, status.message is not None and is_gateways(status.message)
        if status.state in TERMINAL or (status.state in INTERRUPTED and self._replayed <= 0 and self._live):
            answer = answer_of(self._whole_task())
            self.show_answer(answer)
            if status.state in TERMINAL:  # Both streams may go to one log.
                self.end_line()
            if status.state is TaskState.COMPLETED and not answer.in_artifacts and not ours:
                parts = []
        elif ours:  # The task may have left the agent whose text has been printed.
            self._show_text()
        if parts or changed:
            self._note(" ".join([f"[{status.state.word}]", *map(self._describe, parts)]), _COLORS.get(status.state))

    def _whole_task(self) -> Task:
        """A stream lacks the messages that an agent gave only in its history."""
        task = self._fold.task()
        if self._load and needs_history(task) and not read_status(task.status).parts:
            return self._load(self.task_id)
        return task

    def _describe(self, part: Part) -> str:
        """Saves the part first, if it is a file and files are to be saved."""
        if self._save and is_file(part) and (path := self._save(part)):
            return f"[saved {path}]"
        return describe(part)

    def _note(self, text: str, color: str | None = None) -> None:
        if not self._as_json:
            self._answer.make_room()
            note(text, color=color)


def describe(part: Part) -> str:
    if is_prose(part):
        return part.text or ""
    if part.has_data:
        return json.dumps(part.data, ensure_ascii=False)
    where = part.url or f"{size_of(part) or 0:,} bytes"
    return f"[file {', '.join(filter(None, [part.filename, part.media_type, where]))}]"
