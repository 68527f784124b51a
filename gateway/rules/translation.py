"""Ids and `metadata.waybill` as they cross the gateway. Everything else passes unchanged."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from a2a_wire.errors import A2AError
from a2a_wire.types import Artifact, ArtifactUpdate, Event, Message, Part, Role, StatusUpdate, TaskStatus
from gateway.delegation.extension import without_ours
from gateway.store.records import Leg, TaskRecord

_UUID = re.compile(r"[0-9a-f]{8}-?([0-9a-f]{4}-?){3}[0-9a-f]{12}", re.IGNORECASE)

Carrier = TypeVar("Carrier", Message, Artifact)


def is_uuid(text: str) -> bool:
    return _UUID.fullmatch(text) is not None


def remote_message_id(message_id: str, caller_id: str) -> str:
    """Callers share one credential at the agent, which may take two callers' `msg-1` for one message."""
    return message_id if is_uuid(message_id) else message_id + _suffix(caller_id)


def unforged(carrier: Carrier, relay: Callable[[str], str] = str) -> Carrier:
    """Without any `metadata.waybill`, and with each file URL passed through `relay`."""
    metadata = without_ours(carrier.metadata)
    if metadata is carrier.metadata and not any(part.metadata or part.url for part in carrier.parts):
        return carrier
    return carrier.replace(metadata=metadata, parts=[_unforged_part(part, relay) for part in carrier.parts])


class Inbound:
    """Rewrites what one leg's agent says into the caller's terms."""

    def __init__(self, task: TaskRecord, leg: Leg, relay: Callable[[str], str]) -> None:
        self._task = task
        self._leg = leg
        self._relay = relay
        self.references: Mapping[str, str] = {}
        """Our id for each of the agent's tasks that the turn's message referred to."""

    def event(self, event: Event) -> Event:
        task_id, context_id = self._task.id, self._task.context_id
        if isinstance(event, Message):
            return self.message(event)
        metadata = without_ours(event.metadata)
        if isinstance(event, ArtifactUpdate):
            artifact = self._artifact(event.artifact)
            return event.replace(task_id=task_id, context_id=context_id, artifact=artifact, metadata=metadata)
        status = self._status(event.status)
        if isinstance(event, StatusUpdate):
            return event.replace(task_id=task_id, context_id=context_id, status=status, metadata=metadata)
        return event.replace(
            id=task_id,
            context_id=context_id,
            status=status,
            artifacts=[self._artifact(artifact) for artifact in event.artifacts or ()],
            # The caller's messages are journalled as the caller sent them, so the agent's copies are passed over.
            history=[self.message(message) for message in event.history if message.role is Role.AGENT],
            metadata=metadata,
        )

    def message(self, message: Message) -> Message:
        ours = {**self.references, self._leg.remote_task: self._task.id}
        return unforged(message, self._relay).replace(
            message_id=message.message_id.replace(_suffix(self._task.caller_id), ""),
            task_id=self._task.id,
            context_id=self._task.context_id,
            reference_task_ids=tuple(ours[remote] for remote in message.reference_task_ids if remote in ours),
        )

    def text(self, text: str) -> str:
        """Prose that may quote the agent's ids. An id too short to tell from a word or a number is left."""
        leg, task = self._leg, self._task
        for remote, ours in {**self.references, leg.remote_context: task.context_id, leg.remote_task: task.id}.items():
            if len(remote) >= 6:
                text = text.replace(remote, ours)
        return text

    def error(self, error: A2AError) -> A2AError:
        metadata, details = json.loads(self.text(json.dumps([error.metadata, error.details])))
        return type(error)(self.text(error.message), metadata=metadata, details=details)

    def _status(self, status: TaskStatus) -> TaskStatus:
        return status.replace(message=self.message(status.message)) if status.message else status

    def _artifact(self, artifact: Artifact) -> Artifact:
        if artifact.artifact_id in self._leg.taken:
            artifact = artifact.replace(artifact_id=f"{artifact.artifact_id}.{self._leg.first_seq}")
        return unforged(artifact, self._relay)


def _unforged_part(part: Part, relay: Callable[[str], str]) -> Part:
    return part.replace(metadata=without_ours(part.metadata), url=part.url and relay(part.url))


def _suffix(caller_id: str) -> str:
    return "." + hashlib.sha256(caller_id.encode()).hexdigest()[:12]
