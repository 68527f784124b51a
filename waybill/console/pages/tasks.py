"""One task's live page, and what people do to the task."""

import asyncio
import contextlib
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from a2a_wire.excerpts import excerpt
from foundation.api import Problem
from gateway.api.deciders import who_decided
from gateway.api.views import TaskDetail, TaskList, TreeNode
from waybill.console import conversation, holds, journal, timeline
from waybill.console.conversation import Conversation
from waybill.console.formatting import count, dollars
from waybill.console.forms import whole_number
from waybill.console.pages import inbox, messages
from waybill.console.pages.downloads import PAGE_BYTES
from waybill.console.visit import Visit

_TASK = "/tasks/{task_id}"
_ACT_FIELDS = {
    "cancel": (),
    "approve": ("if_seq",),
    "deny": ("if_seq", "reason"),
    "finish": ("if_seq", "text", "state"),
    "take-over": (),
    "answer": ("if_seq", "text"),
    "pause": (),
    "resume": (),
    "budget": ("usd", "tokens", "tasks"),
}
_DECISIONS = ("approve", "deny", "finish")
_EARLIER_TURNS = 10
_TURN_BYTES = 32 * 1024


async def show(visit: Visit) -> Response:
    gateway, base_url, task_id = visit.site.gateway, visit.site.base_url, visit.request.path_params["task_id"]
    try:
        detail: TaskDetail = await visit.call(f"GET {_TASK}")
    except Problem as problem:  # An approver sees a task only while it is held.
        if problem.status == 404 and await who_decided(gateway.tasks, visit.caller, task_id, None):
            return (
                await inbox.show(visit) if visit.refusal else visit.go("/inbox", decided=task_id, **visit.asked("done"))
            )
        raise
    tree: TreeNode = await visit.call(f"GET {_TASK}/tree")
    record, shown = await gateway.tasks.find(detail.id, lambda _: True), await excerpt(detail.shown, PAGE_BYTES)
    upto, plain = whole_number(visit.asked("upto")["upto"]), visit.asked("view")["view"] == "plain"
    last = detail.seq if upto is None else min(detail.seq, upto)
    taken = [leg.taken for leg in record.progress.legs]
    return visit.show(
        "task.html",
        task=detail,
        own=record.caller_id == visit.caller.id,
        changed_seq=record.progress.changed_seq,
        needs_token=record.progress.needs_token,
        plain=plain,
        conversation=await asyncio.to_thread(conversation.read, detail, shown, base_url, plain=plain, taken=taken),
        hold=await asyncio.to_thread(holds.read, detail, shown, base_url) if detail.hold else None,
        turns=[] if visit.is_poll else await _earlier_turns(visit, detail, plain=plain),
        timeline=timeline.draw(tree),
        journal=await visit.site.database.read(partial(journal.lines, task_id=detail.id, last=last)),
    )


async def _earlier_turns(visit: Visit, task: TaskDetail, *, plain: bool) -> list[tuple[TaskDetail, Conversation]]:
    """The same caller's last few tasks in this one's context, oldest first."""
    page: TaskList = await visit.call("GET /tasks", {"context_id": task.context_id, "limit": 200})
    asker = (task.caller, task.caller_label, task.acts_for)
    same = [each for each in page.tasks if (each.caller, each.caller_label, each.acts_for) == asker]
    turns = []
    for task_id in sorted(each.id for each in same if each.id < task.id)[-_EARLIER_TURNS:]:  # Ids rise with time.
        with contextlib.suppress(Problem):  # It has just been deleted.
            turn: TaskDetail = await visit.call(f"GET {_TASK}", task_id=task_id)
            shown = await excerpt(turn.shown, _TURN_BYTES)
            turns.append(
                (turn, await asyncio.to_thread(conversation.read, turn, shown, visit.site.base_url, plain=plain))
            )
    return turns


async def act(visit: Visit) -> Response:
    chosen, here = visit.typed("act"), _TASK.format_map(visit.request.path_params)
    if chosen == "reply":
        detail: TaskDetail = await visit.call(f"GET {_TASK}")
        await messages.send(visit, detail.agent if detail.hold else detail.active_agent, task_id=detail.id)
        return visit.go(here)
    if chosen not in _ACT_FIELDS:
        raise Problem(400, "That is not something that can be done to a task.")
    if chosen == "budget" and visit.may(f"POST {_TASK}/budget"):
        _warn_of_budget(visit, await visit.call(f"GET {_TASK}"))
    await visit.call(f"POST {_TASK}/{chosen}", {name: visit.typed(name) for name in _ACT_FIELDS[chosen]})
    to_inbox = chosen in _DECISIONS and (visit.typed("from") == "inbox" or not visit.caller.is_admin)
    return visit.go("/inbox", done=chosen) if to_inbox else visit.go(here)


def _warn_of_budget(visit: Visit, task: TaskDetail) -> None:
    usd, tokens, tasks = task.spent.usd or 0, task.spent.tokens or 0, task.spent.tasks or 0
    fails = "it fails at once", "Lower it and fail the task"
    for name, spent, words, (outcome, button) in (
        ("usd", usd, dollars(usd), fails),
        ("tokens", tokens, count(tokens, "token"), fails),
        ("tasks", tasks, count(tasks, "task"), ("it can delegate no more", "Lower it all the same")),
    ):
        with contextlib.suppress(ValueError):  # It is empty, or the API will say what is wrong with it.
            if 0 <= float(visit.typed(name)) < spent and not task.ended_at:
                visit.warn(f"The task has already spent {words}. With a budget below that, {outcome}.", button)


async def events(visit: Visit) -> Response:
    """The API's stream. A browser cannot set Last-Event-ID on its first request, so the query stands in for it."""
    after = visit.request.headers.get("last-event-id") or visit.asked("after")["after"] or "0"
    request = Request({**visit.request.scope, "headers": [(b"last-event-id", after.encode())]})
    stream: Response = await visit.call(f"GET {_TASK}/events", request=request)
    return stream


async def delete(visit: Visit) -> Response:
    await visit.call(f"DELETE {_TASK}")
    return visit.go("/tasks", done="delete")
