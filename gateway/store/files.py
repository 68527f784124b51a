"""The files that a task holds: its caller's uploads, and files on an agent's origin that the gateway relays."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, insert, select

from a2a_wire.errors import InvalidParams
from foundation.schema import now_us
from gateway.blobs import rows as blob_rows
from gateway.blobs.tables import ties
from gateway.delegation.terms import MICRO
from gateway.machine.effects import RelayedFile
from gateway.rules.file_urls import FileRef
from gateway.store.tables import files, tasks

_KEYS_PER_QUERY = 500
_REDACTED_UPLOAD_US = 300 * MICRO
"""Time enough to repeat the message, or to send the same upload to other agents."""


class Attachments(NamedTuple):
    """The files of this gateway that a caller's message names."""

    caller_id: str
    uploads: Collection[str]
    relayed: Sequence[RelayedFile]
    """Already found to be the caller's."""
    redacted: Collection[str]
    """Uploads that a policy has left out of the message, or replaced by a copy."""


def relayed_files(connection: Connection, caller_id: str, refs: Collection[FileRef]) -> list[RelayedFile]:
    """Those of these files that agents gave in the caller's tasks."""
    query = select(files).join(tasks, tasks.c.id == files.c.task_id).where(tasks.c.caller_id == caller_id)
    found: list[RelayedFile] = []
    for task_id in {ref.task_id for ref in refs}:
        keys = [ref.key for ref in refs if ref.task_id == task_id]
        rows = connection.execute(query.where(files.c.task_id == task_id, files.c.key.in_(keys)))
        found += [RelayedFile(row.key, row.agent_id, row.url.decode(), row.address) for row in rows]
    return found


def first_missing(connection: Connection, attachments: Attachments) -> str | None:
    """An upload that the caller does not have. Those that it has are safe from the sweep until the commit."""
    found = blob_rows.lock_owned(connection, attachments.caller_id, attachments.uploads)
    return min(set(attachments.uploads).difference(found), default=None)


def no_such_upload(key: str) -> InvalidParams:
    return InvalidParams(f"You have no file {key}. An unused upload expires, so upload the file again.")


def attach(connection: Connection, task_id: str, attachments: Attachments) -> None:
    """A relayed file gets a row in this task too, so that it outlasts the task that it came from."""
    blob_rows.tie(connection, task_id, attachments.uploads)
    blob_rows.expire(connection, attachments.caller_id, attachments.redacted, now_us() + _REDACTED_UPLOAD_US)
    relayed = {file.key: file for file in attachments.relayed}
    for key in relayed.keys() - held(connection, task_id, list(relayed)):
        row = {"task_id": task_id, **relayed[key]._asdict(), "url": relayed[key].url.encode()}
        connection.execute(insert(files), row)


def held(connection: Connection, task_id: str, keys: Sequence[str]) -> set[str]:
    """Those of these files that the task holds."""
    found: set[str] = set()
    for first in range(0, len(keys), _KEYS_PER_QUERY):
        some = keys[first : first + _KEYS_PER_QUERY]
        uploads = select(ties.c.blob_id).where(ties.c.task_id == task_id, ties.c.blob_id.in_(some))
        relayed = select(files.c.key).where(files.c.task_id == task_id, files.c.key.in_(some))
        found.update(connection.scalars(uploads), connection.scalars(relayed))
    return found
