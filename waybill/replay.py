"""Sends a recorded task's messages to an agent as a new task, and compares the two."""

import contextlib
import hashlib
import json
import time
import uuid
from dataclasses import dataclass, replace
from typing import Any, Final, Self

from a2a_wire.types import Message, Part, Role, Task
from gateway.answer import answer_of, content_of, read_status
from gateway.delegation.extension import KEY, without_ours
from waybill.client import GatewayClient, Refused, segment, task_path
from waybill.recordings import (
    Recording,
    is_at_gateway,
    is_out_of_reach,
    load_recording,
    with_file_copied,
    with_file_inline,
)
from waybill.terminal import Failure

REPLAY_OF: Final = "A replay of task"
"""The start of a new task's `reason`."""

_AT_WORK: Final = ("submitted", "working")
_ASKING: Final = ("input-required", "auth-required")
_LONGEST_WAIT: Final = 30


@dataclass(frozen=True)
class TaskOutcome:
    """What is compared of a task."""

    id: str
    state: str
    answer: str
    """Its text, then its data as JSON with sorted keys, then a line with a hash for each file."""
    status: str
    seconds: float
    usd: float
    tokens: int

    @classmethod
    def of(cls, recording: Recording, files: list[str]) -> Self:
        task, spent = recording.task, recording.view["spent"]
        answer = answer_of(task)
        lines = [
            answer.text.strip(),
            *(json.dumps(_whole_numbers(value), sort_keys=True, ensure_ascii=False) for value in answer.values),
            *files,
        ]
        state, status = task.status.state.word, read_status(task.status).text
        text = "\n".join(filter(None, lines))
        return cls(task.id, state, text, status, round(recording.seconds_at_work, 3), spent["usd"], spent["tokens"])


@dataclass(frozen=True)
class Comparison:
    before: TaskOutcome
    after: TaskOutcome
    unsent: int
    """How many of the original's later messages the new task never asked for."""

    @property
    def differences(self) -> list[str]:
        return [name for name in ("state", "answer") if getattr(self.before, name) != getattr(self.after, name)]


def why_not_replayable(client: GatewayClient, view: dict[str, Any]) -> str:
    """For a task as `GET /api/v1/tasks/{id}` gives it. Empty if it can be replayed."""
    if view["state"] in _AT_WORK or view["hold"]:
        return "it is not over yet"
    if view["state"] == "canceled":
        return "it was canceled, so it has no outcome to compare"
    if not (said := _callers_messages(Task.model_validate(view["task"]))):
        return "it has no message to send again"
    if any(is_out_of_reach(client, part) for message in said for part in message.parts):
        return "it was sent a file that is gone"
    return ""


class Replayer:
    """Tasks that shared a conversation share a new one, so give them oldest first."""

    def __init__(self, client: GatewayClient, agent: str, backend: str, seconds: float) -> None:
        self._client = replace(client, read_timeout=max(client.read_timeout, seconds))
        self._caller = client.get("/api/v1/me")["name"]
        self._agent = agent
        self._backend = backend
        self._seconds = seconds
        self._contexts: dict[str, str] = {}
        self._seen: set[str] = set()

    def replay(self, task_id: str) -> Comparison:
        """A new task that is left unfinished is canceled, whatever happens."""
        original = load_recording(self._client, task_id)
        first, *later = self._messages_of(original)
        context_id = self._contexts.setdefault(f"{original.view['caller']} {original.task.context_id}", _new_id())
        notes = {"reason": f"{REPLAY_OF} {task_id}."} | ({"backend": self._backend} if self._backend else {})
        deadline = time.monotonic() + self._seconds
        new_id = self._send(first, context_id, "", notes)
        view = None
        try:
            while (view := self._wait(new_id, deadline))["state"] in _ASKING and later:
                self._send(later.pop(0), context_id, new_id, {})
            return self._compare(original, load_recording(self._client, new_id), len(later))
        finally:
            if not (view and view["endedAt"]):
                with contextlib.suppress(Failure):
                    self._client.post(task_path(new_id, "cancel"))

    def _messages_of(self, original: Recording) -> list[Message]:
        messages = _callers_messages(original.task)
        if original.view["caller"] == self._caller:
            return messages
        return [each.replace(parts=[with_file_copied(self._client, part) for part in each.parts]) for each in messages]

    def _send(self, message: Message, context_id: str, task_id: str, notes: dict[str, str]) -> str:
        """Gives the task's id. The agent's old task ids mean nothing to the new one, so references are dropped."""
        anew = Message(
            message_id=_new_id(),
            role=Role.USER,
            parts=message.parts,
            task_id=task_id,
            context_id=context_id,
            metadata=(without_ours(message.metadata) or {}) | ({KEY: notes} if notes else {}) or None,
            extensions=message.extensions,
        )
        body = {"message": anew.to_dict(), "configuration": {"returnImmediately": True}}
        headers = {"A2A-Version": "1.0"} | ({"A2A-Extensions": ",".join(anew.extensions)} if anew.extensions else {})
        try:
            sent = self._client.request(
                "POST", f"/agents/{segment(self._agent)}/message:send", body=body, headers=headers
            )
        except Refused:
            if found := not task_id and self._find(context_id):
                return found
            raise
        return str(sent["task"]["id"] if "task" in sent else task_id or self._find(context_id))

    def _find(self, context_id: str) -> str:
        """The newest call of the conversation, which an agent answered with a message or an error, and no task."""
        listed = self._client.get("/api/v1/tasks", contextId=context_id, limit=1)["tasks"]
        found = [task["id"] for task in listed if task["id"] not in self._seen]
        return str(found[0]) if found else ""

    def _compare(self, original: Recording, new: Recording, unsent: int) -> Comparison:
        """A file's URL at the gateway is new for each task. If one cannot be downloaded, only names are compared."""
        sides = [
            [with_file_inline(self._client, file) for file in answer_of(each.task).files] for each in (original, new)
        ]
        by_name = any(is_at_gateway(file) for files in sides for file in files)
        before, after = ([_describe_file(file, by_name=by_name) for file in files] for files in sides)
        return Comparison(TaskOutcome.of(original, before), TaskOutcome.of(new, after), unsent)

    def _wait(self, task_id: str, deadline: float) -> dict[str, Any]:
        """Until the task ends or asks its caller something. One that is held waits for its approver."""
        self._seen.add(task_id)
        while True:
            left = max(0, deadline - time.monotonic())
            body = {"taskIds": [task_id], "seconds": min(left, _LONGEST_WAIT)}
            view: dict[str, Any] = self._client.post("/api/v1/tasks/wait", body)["tasks"][0]
            if not left or not (view["state"] in _AT_WORK or view["hold"]):
                return view
            if view["hold"]:  # The gateway's wait returns at once for such a task.
                time.sleep(min(left, 1))


def _new_id() -> str:
    return str(uuid.uuid4())


def _callers_messages(task: Task) -> list[Message]:
    """The first is the caller's, whatever its role."""
    return [*task.history[:1], *(message for message in task.history[1:] if message.role is Role.USER)]


def _describe_file(file: Part, *, by_name: bool) -> str:
    if by_name:
        return f"file {file.filename}"
    if (content := content_of(file)) is None:
        return f"file {file.filename}: {file.url}"
    return f"file {file.filename}: {len(content):,} bytes, sha256 {hashlib.sha256(content).hexdigest()[:16]}"


def _whole_numbers(value: Any) -> Any:
    """An agent on protobuf sends 8 as 8.0, which is the same number."""
    if isinstance(value, dict):
        return {key: _whole_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
