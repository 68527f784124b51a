"""Gives a task, its answer or any of its parts as a file, and never as anything that a browser would run."""

from urllib.parse import quote

from starlette.responses import RedirectResponse, Response

from a2a_wire.excerpts import excerpt, whole
from a2a_wire.types import Message, Part, Role
from foundation.api import Problem
from gateway.answer import content_of, is_prose
from gateway.api.problems import as_problems
from gateway.api.views import TaskDetail, TreeNode
from gateway.rules.file_urls import FileRef, read_file_url
from waybill.console import conversation, holds
from waybill.console.formatting import as_json
from waybill.console.pieces import PICTURES
from waybill.console.visit import Visit

PAGE_BYTES = 2 * 1024 * 1024
"""How much of a large task its page reads."""
_BYTES = "application/octet-stream"
_SANDBOX = {"Content-Security-Policy": "sandbox; default-src 'none'"}


async def export(visit: Visit) -> Response:
    tree: TreeNode = await visit.call("GET /tasks/{task_id}/export")
    exported = await tree.response()
    assert exported is not None
    return _attachment(exported, f"task-{tree.id}.json")


async def part(visit: Visit) -> Response:
    detail: TaskDetail = await visit.call("GET /tasks/{task_id}")
    found = await _part_at(detail, visit.request.path_params["place"])
    if found is None:
        raise Problem(404, "The task has no such file.")
    if file := read_file_url(visit.site.base_url, found.url or ""):
        return await _kept_file(visit, detail, found, file)
    name = found.filename or ("data.json" if found.has_data else "text.txt" if is_prose(found) else "")
    content = content_of(Part(text=as_json(found.data)) if found.has_data else found)
    media_type = found.media_type if found.media_type in PICTURES else _BYTES
    transfers = visit.site.gateway.transfers
    sent = (found.url or "").encode(errors="replace") if content is None else content
    return _attachment(await transfers.from_memory(visit.caller.id, sent, media_type), name)


async def _kept_file(visit: Visit, task: TaskDetail, found: Part, file: FileRef) -> Response:
    """An upload or a relayed file. An approver gets the signed link that the task's agent would get."""
    if task.may_decide and not visit.caller.is_admin:
        named = Message(message_id=task.id, role=Role.USER, parts=[found])
        if (link := (await visit.site.gateway.links.signed(task.id, named)).parts[0].url) and link != found.url:
            return RedirectResponse(link, 303)
    route = "GET /agents/{name}/files/{task_id}/{key}" if file.task_id else "GET /files/{id}"
    response: Response = await visit.call(route, task_id=file.task_id, key=file.key, id=file.key)
    response.headers["Content-Type"] = _BYTES  # As a script or style, it would be our own.
    return _attachment(response, found.filename)


@as_problems
async def _part_at(detail: TaskDetail, place: str) -> Part | None:
    """A file that is named by its URL does not need the task whole."""
    if place.startswith("p"):
        return holds.find(detail, place)
    if (found := conversation.find(await excerpt(detail.shown, PAGE_BYTES), place)) and found.url:
        return found
    async with whole(detail.shown) as task:
        return conversation.find(task, place)


def _attachment(response: Response, filename: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(filename[:200] or 'file', safe='', errors='replace')}"
    response.headers.update(_SANDBOX | {"Content-Disposition": disposition})
    return response
