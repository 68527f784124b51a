"""Telling the question that was just answered from a new one.

An agent that has taken an answer may go on showing `input-required` until it next sets a status.
"""

import hashlib
from datetime import datetime
from typing import Self

from a2a_wire.types import Model, TaskState, TaskStatus


class Asked(Model):
    """The status at which the agent stopped, as the agent gave it."""

    state: TaskState
    at: datetime | None = None
    digest: str = ""

    @classmethod
    def of(cls, status: TaskStatus) -> Self:
        message = status.message
        said = b"".join([message.message_id.encode(), *(part.to_json() for part in message.parts)]) if message else b""
        return cls(
            state=status.state, at=status.timestamp, digest=hashlib.sha256(said).hexdigest()[:16] if said else ""
        )


def doubt_seconds(status: TaskStatus, asked: Asked | None) -> float:
    """For how long after the answer a snapshot with this status is taken to be stale. 0 if it is plainly new."""
    if asked is None or status.state is not asked.state:
        return 0
    now = Asked.of(status)
    if now.digest and now.digest != asked.digest:  # No message proves nothing: the Python SDK moves it to the history.
        return 0
    if now.at is not None and now.at == asked.at:
        return 60
    return 3 if now.digest == asked.digest or now.at is None else 0
