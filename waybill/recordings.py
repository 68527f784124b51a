"""A task as a gateway recorded it, read through the API, to be mocked or replayed."""

import base64
import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any, Final, NamedTuple

from a2a_wire.lifecycle import RESTING
from a2a_wire.types import ArtifactUpdate, Event, Message, Part, Task, TaskState
from a2a_wire.v1 import read_event
from waybill.client import GatewayClient, Refused, file_path_in, task_path
from waybill.terminal import one_line

_LARGEST_FILE: Final = 64 * 1024 * 1024


class RecordedEvent(NamedTuple):
    at: datetime
    event: Event
    history: list[Message]
    """The messages that joined the task's history with it."""


@dataclass(frozen=True)
class Recording:
    view: dict[str, Any]
    """As `GET /api/v1/tasks/{id}` gives it."""
    task: Task
    events: list[RecordedEvent]
    """None for a call that was answered with a message or an error."""

    @property
    def started_at(self) -> datetime:
        return datetime.fromisoformat(self.view["createdAt"])

    @property
    def seconds_at_work(self) -> float:
        """Its time, without the waits for an answer or an approval."""
        if not self.events:
            return float(self.view["seconds"])
        moves = [(self.started_at, TaskState.SUBMITTED), *self._moves()]
        return sum(
            (until - since).total_seconds() for (since, state), (until, _) in pairwise(moves) if state not in RESTING
        )

    def _moves(self) -> Iterator[tuple[datetime, TaskState]]:
        for at, event, _ in self.events:
            if not isinstance(event, ArtifactUpdate | Message):
                yield at, event.status.state


def load_recording(client: GatewayClient, task_id: str) -> Recording:
    view = client.get(task_path(task_id))
    events = [
        RecordedEvent(
            datetime.fromisoformat(entry["at"]),
            read_event(json.dumps(entry["event"]).encode()),
            [Message.model_validate(message) for message in entry["history"]],
        )
        for entry in client.get(task_path(task_id, "export")).get("events") or ()
        if entry["seq"] <= view["seq"]
    ]
    return Recording(view, Task.model_validate(view["task"]), events)


def is_out_of_reach(client: GatewayClient, part: Part) -> bool:
    """Whether it is one of the gateway's files that this key cannot open."""
    if path := file_path_in(part.url):
        try:
            with client.open("GET", path):
                pass
        except Refused:
            return True
    return False


def with_file_inline(client: GatewayClient, part: Part) -> Part:
    """Downloads a file that the gateway keeps or relays, unless it is out of reach or very large."""
    content = bytearray()
    if path := file_path_in(part.url):
        with contextlib.suppress(Refused), client.open("GET", path) as response:
            for block in response.iter_bytes():
                content += block
                if len(content) > _LARGEST_FILE:
                    return part
            return part.replace(url=None, raw=base64.b64encode(content).decode())
    return part


def with_file_copied(client: GatewayClient, part: Part) -> Part:
    """Uploads one of the gateway's files again under this key, since a message may name only its sender's files."""
    if not (path := file_path_in(part.url)):
        return part
    with client.open("GET", path) as file:
        headers = {name: file.headers[name] for name in ("content-type", "content-length") if name in file.headers}
        query = {"name": one_line(part.filename)}
        copy = client.request("POST", "/api/v1/files", content=file.iter_bytes(), query=query, headers=headers)
    return part.replace(url=copy["url"])


def is_at_gateway(part: Part) -> bool:
    return file_path_in(part.url) is not None
