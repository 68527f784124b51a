"""Gives a task the files that its caller names, and gives its agents signed links to them.

The journal keeps the caller's own URLs. A link is made each time that a message is sent or shown for approval, and
only to a file that the task holds, so naming somebody else's file gains nothing.
"""

import base64
import hmac
from functools import partial

from a2a_wire.errors import InvalidParams
from a2a_wire.types import Message
from foundation.callers import Caller
from foundation.database import Database
from gateway.rules.file_urls import FileRef, link_url, read_file_url
from gateway.store import files
from gateway.store.files import Attachments
from registry.authorization import Access
from registry.directory import Registry

_MOST_FILES = 1000


class FileLinks:
    def __init__(self, database: Database, registry: Registry, base_url: str, key: bytes) -> None:
        self._database = database
        self._registry = registry
        self._base_url = base_url
        self._key = key

    async def attachments(self, caller: Caller, message: Message, as_sent: Message) -> Attachments | None:
        """`message` is what policies have left of `as_sent`.

        A relayed file that the caller could not download itself is left out, and stays a plain URL.
        """
        refs = set(self.refs(message).values())
        redacted = {ref.key for ref in self.refs(as_sent).values() if not ref.task_id and ref not in refs}
        if not (refs or redacted):
            return None
        if len(refs) + len(redacted) > _MOST_FILES:
            raise InvalidParams(f"A message may name {_MOST_FILES} of the gateway's files. Send them as one archive.")
        query = partial(files.relayed_files, caller_id=caller.id, refs=[ref for ref in refs if ref.task_id])
        relayed = [
            file
            for file in await self._database.read(query)
            if (agent := self._registry.get(file.agent_id)) and self._registry.authorize(caller, Access.READ_OWN, agent)
        ]
        return Attachments(caller.id, [ref.key for ref in refs if not ref.task_id], relayed, redacted)

    async def signed(self, task_id: str, message: Message) -> Message:
        """The message with a link in place of each URL of a file that the task holds."""
        refs = await self.held(task_id, message)
        if not refs:
            return message
        links = {
            url: link_url(self._base_url, task_id, ref.key, self._signature(task_id, ref.key))
            for url, ref in refs.items()
        }
        parts = [part.replace(url=links[part.url]) if part.url in links else part for part in message.parts]
        return message.replace(parts=parts)

    async def held(self, task_id: str, message: Message) -> dict[str, FileRef]:
        """The files that the message names and the task holds, by URL."""
        refs = self.refs(message)
        if not refs:
            return {}
        held = await self._database.read(partial(files.held, task_id=task_id, keys=[ref.key for ref in refs.values()]))
        return {url: FileRef(ref.key, ref.task_id and task_id) for url, ref in refs.items() if ref.key in held}

    def is_genuine(self, task_id: str, key: str, signature: str) -> bool:
        return hmac.compare_digest(signature.encode(), self._signature(task_id, key).encode())

    def refs(self, message: Message) -> dict[str, FileRef]:
        return {
            part.url: ref for part in message.parts if part.url and (ref := read_file_url(self._base_url, part.url))
        }

    def _signature(self, task_id: str, key: str) -> str:
        return base64.urlsafe_b64encode(hmac.digest(self._key, f"{task_id}/{key}".encode(), "sha256")[:24]).decode()
