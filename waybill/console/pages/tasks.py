"""Tasks: the list, one task's live page, the inbox, and what people do to them."""

import contextlib
from functools import partial
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from a2a_wire.excerpts import excerpt, whole
from a2a_wire.types import Part, Task
from foundation.api import Problem
from gateway.answer import content_of
from gateway.api.problems import as_problems
from gateway.api.views import TaskDetail, TaskList, TreeNode
from gateway.rules.file_urls import read_file_url
from waybill.console import conversation, journal, timeline
from waybill.console.pages import messages
from waybill.console.visit import Visit

_TASK = "/tasks/{task_id}"
_ACT_FIELDS = {
    "cancel": (),
    "approve": (),
    "deny": ("reason",),
    "finish": ("text", "state"),
    "take-over": (),
    "answer": ("text",),
    "pause": (),
    "resume": (),
    "budget": ("usd", "tokens", "tasks"),
}
_PAGE_BYTES = 2 * 1024 * 1024
_INBOX_BYTES = 256 * 1024
_DECISIONS = ("approve", "deny", "finish")
_SANDBOX = {"Content-Security-Policy": "sandbox; default-src 'none'"}


async def inbox(visit: Visit) -> Response:
    page: TaskList = await visit.call("GET /tasks", {"held": True, "limit": 20} | visit.asked("cursor"))
    held = []
    for listed in page.tasks:
        with contextlib.suppress(Problem):  # Somebody else has just decided on it.
            detail: TaskDetail = await visit.call(f"GET {_TASK}", task_id=listed.id)
            if detail.hold:
                held.append((detail, conversation.read(await excerpt(detail.shown, _INBOX_BYTES), visit.site.base_url)))
    return visit.show("inbox.html", held=held, next=page.next)


async def show(visit: Visit) -> Response:
    detail: TaskDetail = await visit.call(f"GET {_TASK}")
    tree: TreeNode = await visit.call(f"GET {_TASK}/tree")
    gateway, upto = visit.site.gateway, visit.asked("upto")["upto"]
    last = min(detail.seq, int(upto)) if upto.isascii() and upto.isdigit() and len(upto) < 12 else detail.seq
    return visit.show(
        "task.html",
        task=detail,
        own=(await gateway.tasks.find(detail.id, lambda _: True)).caller_id == visit.caller.id,
        conversation=conversation.read(await excerpt(detail.shown, _PAGE_BYTES), visit.site.base_url),
        timeline=timeline.draw(tree),
        journal=await visit.site.database.read(partial(journal.lines, task_id=detail.id, last=last)),
    )


async def act(visit: Visit) -> Response:
    chosen, here = visit.typed("act"), _TASK.format_map(visit.request.path_params)
    if chosen == "reply":
        detail: TaskDetail = await visit.call(f"GET {_TASK}")
        await messages.send(visit, detail.agent if detail.hold else detail.active_agent, task_id=detail.id)
        return visit.go(here)
    if chosen not in _ACT_FIELDS:
        raise Problem(400, "That is not something that can be done to a task.")
    await visit.call(f"POST {_TASK}/{chosen}", {name: visit.typed(name) for name in _ACT_FIELDS[chosen]})
    # An approver sees a task only while it is held.
    to_inbox = chosen in _DECISIONS and (visit.typed("from") == "inbox" or not visit.caller.is_admin)
    return visit.go("/inbox", done=chosen) if to_inbox else visit.go(here)


async def events(visit: Visit) -> Response:
    """The API's stream. A browser cannot set Last-Event-ID on its first request, so the query stands in for it."""
    after = visit.request.headers.get("last-event-id") or visit.asked("after")["after"] or "0"
    request = Request({**visit.request.scope, "headers": [(b"last-event-id", after.encode())]})
    stream: Response = await visit.call(f"GET {_TASK}/events", request=request)
    return stream


async def export(visit: Visit) -> Response:
    tree: TreeNode = await visit.call(f"GET {_TASK}/export")
    exported = await tree.response()
    assert exported is not None
    return _attachment(exported, f"task-{tree.id}.json")


async def download(visit: Visit) -> Response:
    """Gives a part as a file, and never as anything that a browser would run."""
    detail: TaskDetail = await visit.call(f"GET {_TASK}")
    part = await _part_at(detail.shown, visit.request.path_params["place"])
    if part and (content := content_of(part)) is not None:
        media_type = part.media_type if part.media_type in conversation.PICTURES else "application/octet-stream"
        inline = await visit.site.gateway.transfers.from_memory(visit.caller.id, content, media_type)
        return _attachment(inline, part.filename)
    if part and (file := read_file_url(visit.site.base_url, part.url or "")):
        route = "GET /agents/{name}/files/{task_id}/{key}" if file.task_id else "GET /files/{id}"
        try:
            response: Response = await visit.call(route, task_id=file.task_id, key=file.key, id=file.key)
        except Problem as problem:
            if problem.status == 404 and detail.caller_label != visit.caller.label:
                raise Problem(403, f"Only {detail.caller_label}, whose task this is, may download this file.") from None
            raise
        response.headers["Content-Type"] = "application/octet-stream"  # As a script or style, it would be our own.
        return _attachment(response, part.filename)
    raise Problem(404, "The task has no such file.")


@as_problems
async def _part_at(shown: Task, place: str) -> Part | None:
    """Only an inline file needs the task whole."""
    if (part := conversation.find(await excerpt(shown, _PAGE_BYTES), place)) and part.url:
        return part
    async with whole(shown) as task:
        return conversation.find(task, place)


def _attachment(response: Response, filename: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(filename[:200] or 'file', safe='', errors='replace')}"
    response.headers.update(_SANDBOX | {"Content-Disposition": disposition})
    return response
