"""The inbox: tasks and cards that wait for a person."""

import asyncio
import contextlib

from starlette.responses import Response

from a2a_wire.excerpts import excerpt
from foundation.api import Problem
from gateway.api.deciders import who_decided
from gateway.api.views import TaskDetail, TaskList
from registry.api import AgentPage
from waybill.console import conversation, holds
from waybill.console.serving import Handler
from waybill.console.visit import Visit

_PAGE = 20
_TASK_BYTES = 256 * 1024


async def show(visit: Visit) -> Response:
    page: TaskList = await visit.call("GET /tasks", {"held": True, "limit": _PAGE} | visit.asked("cursor"))
    base_url, held = visit.site.base_url, []
    for listed in page.tasks:
        with contextlib.suppress(Problem):  # Somebody else has just decided on it.
            detail: TaskDetail = await visit.call("GET /tasks/{task_id}", task_id=listed.id)
            if detail.hold:
                shown = await excerpt(detail.shown, _TASK_BYTES)
                hold = await asyncio.to_thread(holds.read, detail, shown, base_url)
                said = await asyncio.to_thread(conversation.read, detail, shown, base_url, plain=True)
                held.append((detail, hold, said))
    cards: AgentPage | None = None
    if visit.may("POST /agents/{name}/approve") and not visit.asked("cursor")["cursor"]:
        cards = await visit.call("GET /agents", {"held": True, "limit": _PAGE})
    decided = visit.asked("decided")["decided"][:64]
    told = (
        await who_decided(visit.site.gateway.tasks, visit.caller, decided, None)
        if decided.isprintable() and decided
        else ""
    )
    return visit.show(
        "inbox.html",
        held=held,
        cards=cards.agents if cards else [],
        more_cards=bool(cards and cards.next),
        page=page,
        told=told,
    )


def or_else(page: Handler) -> Handler:
    """Shows a refused form's own page again, which may have been the inbox."""

    async def again(visit: Visit) -> Response:
        return await (show if visit.typed("from") == "inbox" else page)(visit)

    return again
