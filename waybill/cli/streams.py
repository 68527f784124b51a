"""Reading a task's events from the gateway, with no gap or repeat when the connection breaks."""

import json
import sys
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing
from typing import Any, TypeAlias

import httpx

from a2a_wire.error_forms import RETRY_INFO
from a2a_wire.framing import SseFramer
from a2a_wire.lifecycle import RESTING, TERMINAL
from a2a_wire.types import ArtifactUpdate, Event, Message, Streamed, Task, TaskState
from a2a_wire.v1 import read_event
from foundation.backoff import backoff
from waybill.cli.files import uploaded
from waybill.client import ConnectionLost, GatewayClient, Refused, Unreachable, segment, task_path
from waybill.terminal import Failure, note

OpenResponse: TypeAlias = AbstractContextManager[httpx.Response]
TaskEvents: TypeAlias = Generator[Event, None, None]

_RECONNECT_SECONDS = 60


def send_message(client: GatewayClient, agent: str, message: Message) -> TaskEvents:
    """The events of one turn: until the task ends or waits for its caller. Files refused inline are uploaded."""
    try:
        yield from _send(client, agent, message)
    except Refused as refusal:
        if refusal.status != 413 or all(part.raw is None for part in message.parts):
            raise
        yield from _send(client, agent, message.replace(parts=[uploaded(client, part) for part in message.parts]))


def _send(client: GatewayClient, agent: str, message: Message) -> TaskEvents:
    path, version = f"/agents/{segment(agent)}", {"A2A-Version": "1.0"}

    def call(method: str, params: Any, headers: dict[str, str]) -> OpenResponse:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return client.open("POST", path, body=body, headers=version | headers)

    events = _resuming(
        lambda: call(
            "SendStreamingMessage", {"message": message.to_dict()}, {}
        ),  # A repeat joins the first, by its id.
        lambda task_id, headers: call("SubscribeToTask", {"id": task_id}, headers),
    )
    return _until(events, RESTING)


def watch_task(client: GatewayClient, task_id: str) -> TaskEvents:
    """Every event of a task, from its first until it ends."""
    path = task_path(task_id, "events")
    events = _resuming(lambda: client.open("GET", path), lambda _, headers: client.open("GET", path, headers=headers))
    return _until(events, TERMINAL)


def load_task(client: GatewayClient, task_id: str) -> Task:
    return Task.model_validate(client.get(task_path(task_id))["task"])


def _until(events: TaskEvents, states: frozenset[TaskState]) -> TaskEvents:
    with closing(events):
        for event in events:
            yield event
            if isinstance(event, Message) or (not isinstance(event, ArtifactUpdate) and event.status.state in states):
                return


def _resuming(begin: Callable[[], OpenResponse], reopen: Callable[[str, dict[str, str]], OpenResponse]) -> TaskEvents:
    """Until the task's id is known, the request is made again from the start."""
    task_id, last_seq, lost_at, failures = "", 0, None, 0
    while True:
        try:
            with reopen(task_id, {"Last-Event-ID": str(last_seq)}) if task_id else begin() as response:
                lost_at, failures = None, 0
                for event, seq, *_ in _read(response):
                    task_id = event.id if isinstance(event, Task) else task_id
                    last_seq = seq or last_seq
                    yield event
            failure: Failure = Unreachable("The gateway ended the stream early. Try again.")
        except (Unreachable, Refused) as error:
            if isinstance(error, Refused) and error.status not in (429, 502, 503, 504):
                raise
            failure = error
        if not (task_id or failures or _is_going_away(failure)):
            raise failure
        if lost_at is None:
            lost_at = time.monotonic()
            note("The connection was lost. Reconnecting…")
        elif time.monotonic() - lost_at > _RECONNECT_SECONDS:
            way_back = f"\nThe task is not lost: `waybill tasks watch {task_id}` follows it again." if task_id else ""
            raise Failure(f"{failure}{way_back}")
        failures += 1
        time.sleep(backoff(failures, 0.25, 2, key=task_id))


def _is_going_away(failure: Failure) -> bool:
    """Whether a gateway was there and is stopping or has died, as opposed to a wrong address or a plain refusal."""
    if isinstance(failure, Refused):
        return failure.status == 502 or (failure.status == 503 and failure.temporary)
    return isinstance(failure, ConnectionLost)


def _read(response: httpx.Response) -> Generator[Streamed, None, None]:
    try:
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            yield Streamed(_event(json.loads(response.read())))
            return
        framer = SseFramer(limit=sys.maxsize)
        for chunk in response.iter_bytes():
            for frame in framer.feed(chunk):
                yield Streamed(_event(json.loads(frame.data)), int(frame.id) if frame.id else None)
    except (ValueError, KeyError, TypeError):
        raise Failure(f"{response.url} did not answer with A2A events. Is WAYBILL_URL a Waybill gateway?") from None


def _event(answer: dict[str, Any]) -> Event:
    if error := answer.get("error"):
        details = error.get("data") if isinstance(error.get("data"), list) else []
        come_back = any(detail["@type"] == RETRY_INFO for detail in details)  # As a node says when it stops.
        raise (ConnectionLost if come_back else Failure)(error["message"])
    return read_event(json.dumps(answer.get("result", answer)).encode())
