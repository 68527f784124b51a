"""Reading a task's events from the gateway, with no gap or repeat when the connection breaks."""

import json
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import httpx2

from a2a_wire.lifecycle import RESTING
from a2a_wire.types import ArtifactUpdate, Event, Message, Streamed, Task
from a2a_wire.v1 import read_event
from waybill.cli.client import Client, Refused, Unreachable, segment
from waybill.cli.output import Failure, note

Opened: TypeAlias = AbstractContextManager[httpx2.Response]
Events: TypeAlias = Generator[Event, None, None]

_PATIENCE_SECONDS = 60


def send_message(client: Client, agent: str, message: Message) -> Events:
    """The events of one turn: until the task ends or waits for its caller."""
    path, version = f"/agents/{segment(agent)}", {"A2A-Version": "1.0"}

    def call(method: str, params: Any, headers: dict[str, str]) -> Opened:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return client.open("POST", path, body=body, headers=version | headers)

    for number, event in enumerate(
        _resuming(
            call("SendStreamingMessage", {"message": message.to_dict()}, {}),
            lambda task_id, headers: call("SubscribeToTask", {"id": task_id}, headers),
        )
    ):
        yield event
        still_the_question = number == 0 and message.task_id and isinstance(event, Task)
        if isinstance(event, Message) or (_rests(event) and not still_the_question):
            return


def watch_task(client: Client, task_id: str) -> Events:
    """The task as it is now, then each later event. The caller decides when to stop."""
    path = f"/api/v1/tasks/{segment(task_id)}/events"
    return _resuming(client.open("GET", path), lambda _, headers: client.open("GET", path, headers=headers))


def _rests(event: Event) -> bool:
    return not isinstance(event, Message | ArtifactUpdate) and event.status.state in RESTING


def _resuming(opened: Opened, reopen: Callable[[str, dict[str, str]], Opened]) -> Events:
    task_id, last_seq, away_since = "", None, None
    while True:
        try:
            with opened as response:
                for event, seq, _ in _read(response):
                    task_id = event.id if isinstance(event, Task) else task_id
                    last_seq, away_since = seq or last_seq, None
                    yield event
                away_since = None
            trouble: Failure = Unreachable("The gateway ended the stream early. Try again.")
        except (Unreachable, Refused) as error:
            if isinstance(error, Refused) and error.status not in (429, 502, 503, 504):
                raise
            trouble = error
        if not task_id:
            raise trouble
        if away_since is None:
            away_since = time.monotonic()
            note("The connection was lost. Reconnecting…")
        elif time.monotonic() - away_since > _PATIENCE_SECONDS:
            raise Failure(f"{trouble}\nThe task is not lost: `waybill tasks watch {task_id}` follows it again.")
        time.sleep(0.5)
        opened = reopen(task_id, {"Last-Event-ID": str(last_seq or 0)})


def _read(response: httpx2.Response) -> Generator[Streamed, None, None]:
    try:
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            yield Streamed(_event(json.loads(response.read())))
            return
        for sent in httpx2.EventSource(response, max_event_size=None):
            if sent.data:
                yield Streamed(_event(json.loads(sent.data)), int(sent.id) if sent.id else None)
    except (ValueError, KeyError, TypeError):
        raise Failure(f"{response.url} did not answer with A2A events. Is WAYBILL_URL a Waybill gateway?") from None


def _event(answer: dict[str, Any]) -> Event:
    if "error" in answer:
        raise Failure(answer["error"]["message"])
    return read_event(json.dumps(answer.get("result", answer)).encode())
