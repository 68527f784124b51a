"""The text of an assistant's turn: what a task has added to its answer, and then what it asks. No I/O."""

import json
import re
from collections.abc import Callable
from urllib.parse import quote

from a2a_wire.lifecycle import INTERRUPTED
from a2a_wire.types import Artifact, ArtifactUpdate, Part, Task
from adapters.completions.conversations import WaitsFor
from adapters.excerpts import line
from adapters.parts import PICTURE_TYPES
from gateway.answer import Answer, answer_of, media_type_of, read_status
from gateway.running_text import RunningText

_LARGEST_PICTURE = 512 * 1024
"""In characters of base64. A client sends the picture back with every later request."""
_MARKUP = re.compile(r"[\\`*\[\]<>]")
_HELD = "To see what has come of it, send any message. That message is not passed on."


class ReplyContent:
    """Each method gives the next piece of the text, which may be empty."""

    def __init__(self, link_to_file: Callable[[str, int], str]) -> None:
        self._link_to_file = link_to_file
        self._running = RunningText()
        self._artifacts: dict[str, Artifact] = {}
        """Without their parts."""
        self._before = Answer()
        self._pieces: list[str] = []
        self._new_paragraph = True

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def leave_out(self, shown: Task) -> None:
        """For a task that an earlier reply has shown, as it was then."""
        self._before = answer_of(shown)
        self._running.catch_up(self._before)

    def add_chunk(self, update: ArtifactUpdate) -> str:
        artifact_id = update.artifact.artifact_id
        is_new = artifact_id not in self._artifacts
        if is_new or not update.append:
            self._artifacts[artifact_id] = update.artifact.replace(parts=[])
        return self._write(self._running.add(update, self._artifacts[artifact_id], is_new=is_new))

    def catch_up(self, task: Task) -> str:
        self._artifacts = {each.artifact_id: each.replace(parts=[]) for each in task.artifacts or ()}
        rest = self._running.catch_up(answer_of(task))
        self._new_paragraph |= rest.starts_again
        return self._write(rest.text)

    def finish(self, task: Task, waits_for: WaitsFor) -> str:
        """Data is written out only where there is no text. A reply is never empty, since clients drop those."""
        pieces = [self.catch_up(task)]
        answer, status = answer_of(task), Answer([read_status(task.status)])
        values = [value for value in answer.values if value not in self._before.values]
        if values and not self._pieces:
            pieces.append(self.paragraph(_json(values)))
        for index, file in enumerate(answer.files):
            if file not in self._before.files:
                pieces.append(self.paragraph(_markdown(file, self._link_to_file(task.id, index))))
        if waits_for == "person":
            pieces.append(self.paragraph(f"{status.text} It is task {task.id}. {_HELD}".lstrip()))
        elif task.status.state in INTERRUPTED or not self._pieces:
            said = status.text or (_json(status.values) if status.values else "")
            pieces.append(self.paragraph(said.strip() or f"The task is {task.status.state.word}."))
            pieces += [self.paragraph(_markdown(file, "")) for file in status.files]
        return "".join(pieces)

    def paragraph(self, text: str) -> str:
        self._new_paragraph = True
        piece, self._new_paragraph = self._write(text), True
        return piece

    def _write(self, text: str) -> str:
        if self._new_paragraph and (text := text.lstrip("\n")):
            text, self._new_paragraph = "\n\n" * bool(self._pieces) + text, False
        if text:
            self._pieces.append(text)
        return text


def _json(values: list[object]) -> str:
    return json.dumps(values[0] if len(values) == 1 else values, ensure_ascii=False)


def _markdown(file: Part, link: str) -> str:
    """`link` is where the gateway serves the file's content, if it does."""
    name, media_type = _MARKUP.sub(r"\\\g<0>", line(file.filename, 120)) or "file", media_type_of(file)
    if file.raw and media_type in PICTURE_TYPES and len(file.raw) <= _LARGEST_PICTURE:
        return f"![{name}](data:{media_type};base64,{file.raw})"
    url = link if file.url is None else file.url
    if not url.lower().startswith(("http://", "https://")):
        return f"{name} (a file that is in the task, and cannot be shown here)"
    address = quote(url, safe="%/:?#@!$&'*+,;=[]", errors="replace")
    return f"[{name}]({address})"
