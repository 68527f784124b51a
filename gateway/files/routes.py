"""The routes for files, and who may use each."""

import base64
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from functools import partial

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from a2a_wire.types import Part
from foundation.api import ApiModel, Line, Problem
from foundation.audit import Audit
from foundation.callers import Caller
from foundation.database import Database, StoreUnavailable
from gateway.blobs.backend import BLOCK_BYTES
from gateway.files.download import Download
from gateway.files.links import FileLinks
from gateway.files.relay import FileRelay
from gateway.files.screening import RelayScreen
from gateway.files.uploads import Uploads
from gateway.policies.texts import FILE_BYTES
from gateway.rules.file_urls import INLINE_BYTES, FileRef, is_upload, read_file_url, read_link, upload_url
from gateway.store import files, journal
from registry.authorization import Access
from registry.directory import Registry


class UploadQuery(ApiModel):
    name: Line = Field("", description="The name under which the file is downloaded.")


class UploadedFile(ApiModel):
    id: str
    url: str = Field(description="For a part of a message. It opens to your key alone.")
    size: int
    sha256: str = Field(description="In hex.")


class FileRoutes:
    def __init__(
        self,
        database: Database,
        registry: Registry,
        audit: Audit,
        uploads: Uploads,
        relay: FileRelay,
        screen: RelayScreen,
        links: FileLinks,
        base_url: str,
    ) -> None:
        self._database = database
        self._registry = registry
        self._audit = audit
        self._uploads = uploads
        self._relay = relay
        self._screen = screen
        self._links = links
        self._base_url = base_url

    async def upload(self, caller: Caller, query: UploadQuery, request: Request) -> UploadedFile:
        """Stores the request's body, of any type, as a file that your messages can name."""
        blob = await self._uploads.receive(caller.id, request.stream(), request.headers, query.name)
        self._audit.record(caller, "file.upload", blob.id, bytes=blob.size)
        return UploadedFile(id=blob.id, url=upload_url(self._base_url, blob.id), size=blob.size, sha256=blob.sha256)

    async def uploaded(self, caller: Caller, id: str, request: Request) -> Response:
        """Downloads a file that you have uploaded. An admin may download anybody's."""
        owner_id = await self._uploads.owner_of(id) if caller.is_admin else caller.id
        return await self._open_as(caller, owner_id, FileRef(id), request.headers)

    async def relayed(self, caller: Caller, task_id: str, key: str, request: Request) -> Response:
        """Downloads a file that an agent gave in one of your tasks. An admin may download any task's."""
        task = await self._database.read(partial(journal.record, task_id=task_id)) if caller.is_admin else None
        return await self._open_as(
            caller, task.caller_id if task else caller.id, FileRef(key, task_id), request.headers
        )

    async def linked(self, task_id: str, key: str, signature: str, request: Request) -> Response:
        """Downloads a file by the signed link that a task's agent was sent, until that task ends."""
        return await self._open_linked(task_id, key, signature, request.headers)

    async def open_link(self, url: str) -> Download | None:
        """For an agent in this process. `None` if the URL is not a signed link."""
        link = read_link(self._base_url, url)
        return await self._open_linked(*link, {}) if link else None

    async def inline(self, caller: Caller, part: Part) -> Part:
        """The part with its content in place of its URL, if that is a small file of the caller's at this gateway."""
        ref = read_file_url(self._base_url, part.url or "")
        content = await (await self._open(caller.id, ref, {}, caller)).read(INLINE_BYTES) if ref else None
        return part if content is None else part.replace(url=None, raw=base64.b64encode(content).decode())

    async def read(self, owner_id: str, caller: Caller | None, ref: FileRef) -> bytes | None:
        """For a policy. `None` if the file is too large, or cannot be had."""
        try:
            return await (await self._open(owner_id, ref, {}, caller)).read(FILE_BYTES)
        except Problem as problem:
            if problem.status == 503:  # The store is away, which says nothing about the file.
                raise StoreUnavailable from None
            if problem.status == 404 and caller and not ref.task_id:
                raise files.no_such_upload(ref.key) from None
            return None

    async def stored(self, caller: Caller, part: Part) -> Part:
        """The part with a URL in place of its content, if that is too large to go inline."""
        if part.raw is None or len(part.raw) * 3 // 4 <= INLINE_BYTES:
            return part
        blob = await self._uploads.receive(caller.id, _decoded(part.raw), {"content-type": part.media_type}, "")
        return part.replace(raw=None, url=upload_url(self._base_url, blob.id))

    async def _open_linked(self, task_id: str, key: str, signature: str, asked: Mapping[str, str]) -> Download:
        if not self._links.is_genuine(task_id, key, signature):
            raise _no_such_file()
        task = await self._database.read(partial(journal.record, task_id=task_id))
        if task is None or task.ended_at:
            raise Problem(410, "This link has expired, because its task has ended.")
        download = await self._open(task.caller_id, FileRef(key, "" if is_upload(key) else task_id), asked, None)
        if (agent := self._registry.get(task.leg.agent_id)) and self._screen.hides_names_from(agent.name):
            download.headers["Content-Disposition"] = "attachment"
        return download

    async def _open_as(self, caller: Caller, owner_id: str, ref: FileRef, asked: Mapping[str, str]) -> Download:
        """Somebody else's file is opened as a link is, so that no agent takes an admin's token for the owner's."""
        if owner_id == caller.id:
            return await self._open(owner_id, ref, asked, caller)
        download = await self._open(owner_id, ref, asked, None)
        self._audit.record(caller, "file.download", ref.key, callerId=owner_id)
        return download

    async def _open(self, owner_id: str, ref: FileRef, asked: Mapping[str, str], caller: Caller | None) -> Download:
        """A link has no `caller`: its right to the file was checked when the task was given it."""
        if not ref.task_id:
            if download := await self._uploads.download(owner_id, ref.key, asked):
                return download
            raise _no_such_file()
        found = await self._database.read(partial(files.relayed_files, caller_id=owner_id, refs=[ref]))
        agent = self._registry.get(found[0].agent_id) if found else None
        if not agent or agent.removed or (caller and not self._registry.authorize(caller, Access.READ_OWN, agent)):
            raise _no_such_file()
        task = await self._database.read(partial(journal.record, task_id=ref.task_id))
        if task is None:
            raise _no_such_file()
        owner = replace(task.caller, token=caller.token) if caller else task.caller
        return await self._screen.download(
            task, agent.name, partial(self._relay.download, owner, agent, found[0]), asked
        )


async def _decoded(raw: str) -> AsyncIterator[bytes]:
    for start in range(0, len(raw), BLOCK_BYTES):
        yield base64.b64decode(raw[start : start + BLOCK_BYTES])


def _no_such_file() -> Problem:
    return Problem(404, "There is no such file.")
