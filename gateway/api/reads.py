"""Looking at tasks. A caller sees its own, an approver also those that wait for a person, and an admin all."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, cast, get_args

from pydantic import Field
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import Request
from starlette.responses import Response

from a2a_wire.errors import A2AError, TooLarge
from a2a_wire.excerpts import Excerpt, excerpt, whole
from a2a_wire.server.replies import STALL_SECONDS, slices
from a2a_wire.types import SendRequest, Task, TaskState
from a2a_wire.v1 import write_event
from foundation.api import ApiModel, Line, Problem
from foundation.callers import Caller, CallerRole
from foundation.database import Database
from foundation.times import from_time
from gateway.answer import answer_of, content_of
from gateway.api.deciders import may_decide
from gateway.api.export import Export
from gateway.api.problems import as_problems
from gateway.api.views import (
    AnswerView,
    ListedTask,
    PolicyDecisionView,
    TaskDetail,
    TaskList,
    TaskView,
    TreeNode,
    build_tree,
    json_response,
    shape,
)
from gateway.files.links import FileLinks
from gateway.files.transfers import Transfers
from gateway.machine.outgoing import briefing_for, outgoing_message
from gateway.machine.records import Hold, TaskRecord, Withheld
from gateway.reasons import Reason
from gateway.rules.carriers import carriers_of
from gateway.store import journal, listing, trees
from gateway.store.listing import MOST_COUNTED, Approver, Selection
from gateway.store.pages import Pages
from gateway.tasks import Tasks
from registry.authorization import Access
from registry.directory import Registry

_PING, _NO_PING = ServerSentEvent(comment="ping"), cast(ServerSentEvent, b"")
_LARGEST_TREE = 5000
_ANSWER_BYTES = 1024 * 1024
_ANSWER_CUT = "The task is large, so `answer` may hold only the start of its answer. `task` has all of it."
_TASKS_AT_ONCE = 50
_DETAIL_CHARACTERS = 2000

StateWord = Literal[
    "submitted", "working", "input-required", "auth-required", "completed", "failed", "canceled", "rejected"
]
StateGroup = Literal["unfinished", "queued", "failed-or-rejected"]


class TaskQuery(ApiModel):
    q: Line = ""
    """Whole words that are all in the start of the request, or a task's id, or the last 8 characters of that."""
    since: datetime | None = None
    """Only the tasks that were last updated at this time or later. A time with no zone is UTC."""
    until: datetime | None = None
    """Only the tasks that were last updated before this time."""
    reason: Reason | Literal["none"] | None = None
    """Only the tasks that the gateway ended with this `terminationReason`, or those that have none."""
    agent: Line | None = None
    """Only the tasks that were started with this agent, or are now with it."""
    agent_id: Line | None = None
    """Only the tasks that were started with the agent that has this `id`."""
    caller: Line | None = None
    state: Literal[StateWord, StateGroup] | None = None
    context_id: Line = ""
    held: bool = False
    """Only the tasks that wait for an approval or are with a person."""
    limit: Annotated[int, Field(ge=1, le=200)] = 50
    cursor: Line = ""


class TaskReads:
    def __init__(
        self, tasks: Tasks, database: Database, pages: Pages, registry: Registry, links: FileLinks, transfers: Transfers
    ) -> None:
        self._pages = pages
        self._tasks = tasks
        self._database = database
        self._registry = registry
        self._links = links
        self._transfers = transfers

    def may_read(self, caller: Caller, task: TaskRecord) -> bool:
        if caller.is_admin or self._tasks.belongs_to(caller, task):
            return True
        return task.hold is not None and self._tasks.approves(caller, task, task.leg.agent_id or task.agent_id)

    async def find(self, caller: Caller, task_id: str) -> TaskRecord:
        return await self._tasks.find(task_id, partial(self.may_read, caller))

    def view(self, caller: Caller, task: TaskRecord) -> TaskView:
        return TaskView(**self._shape(caller, task))

    async def detail(self, caller: Caller, task: TaskRecord, shown: Task) -> TaskDetail:
        withheld = task.progress.withheld if task.progress.withheld and task.progress.withheld.is_whole else None
        pending = await self._pending(task) if task.hold is Hold.APPROVAL and not withheld else None
        start = await excerpt(shown, _ANSWER_BYTES)
        return TaskDetail.of(
            shown,
            **shape(task, self._tasks.name_of, own=True),
            may_decide=may_decide(caller, task),
            answer=AnswerView.of(answer_of(start), task.id, is_excerpt=isinstance(start, Excerpt)),
            pending=pending and pending.message.to_dict(),
            pending_metadata=pending and pending.metadata,
            repairs=list(task.progress.repairs),
            pending_result=_said_in(withheld) if withheld and may_decide(caller, task) else None,
            decisions=[PolicyDecisionView.of(decision) for decision in task.progress.decisions],
            warnings=[
                *task.progress.warnings,
                *self._unseen_by_budget(task),
                *([_ANSWER_CUT] if isinstance(start, Excerpt) else []),
            ],
        )

    def _unseen_by_budget(self, task: TaskRecord) -> list[str]:
        if task.budget.tokens is None or not task.ended_at:
            return []
        silent = dict.fromkeys(self._tasks.name_of(leg.agent_id) for leg in task.progress.legs if leg.lacks_tokens)
        return [
            f"{name} reported no tokens, so the budget could not count them. Give it a `usage` setting."
            for name in silent
        ]

    async def _pending(self, task: TaskRecord) -> SendRequest | None:
        if (clearance := task.progress.clearance) and (screened := clearance.request):
            return screened.replace(message=await self._links.signed(task.id, screened.message))
        if (request := (await self._tasks.snapshots.turn(task)).request) is None:
            return None
        briefing = briefing_for(task)
        try:
            said = await self._tasks.snapshots.briefing(task.id, briefing) if briefing else request.message
        except TooLarge:  # Nothing will be sent, even if it is approved.
            return None
        return request.replace(message=await self._links.signed(task.id, outgoing_message(task, said)))

    @as_problems
    async def search(self, caller: Caller, query: TaskQuery) -> TaskList:
        """Lists tasks, the most recently updated first."""
        handled_by = None
        if query.agent:  # A name stands for every agent that has had it, so that a removed one's history is found.
            candidates = [*filter(None, [self._registry.named(query.agent)]), *self._registry.removed()]
            handled_by = [agent.id for agent in candidates if agent.name == query.agent]
        as_approver = query.held and caller.role is CallerRole.APPROVER
        caller_ids = None if caller.is_admin or as_approver else [caller.id]
        if query.caller:
            named = await self._database.read(partial(listing.callers_named, name=query.caller))
            caller_ids = [caller_id for caller_id in named if caller_ids is None or caller_id in caller_ids]
        allowed = self._tasks.agents_of(caller)
        started_with = None if as_approver else allowed
        if query.agent_id:
            started_with = [query.agent_id] if started_with is None or query.agent_id in started_with else []
        selection = Selection(
            caller_ids=caller_ids,
            agent_ids=started_with,
            active_ids=allowed if as_approver else None,
            approver=self._approver(caller) if as_approver else None,
            handled_by=handled_by,
            direct=True,
            context_id=query.context_id,
            state=TaskState.from_word(query.state) if query.state and query.state in get_args(StateWord) else None,
            unfinished=query.state == "unfinished",
            queued=query.state == "queued",
            failed=query.state == "failed-or-rejected",
            held=query.held,
            since=from_time(query.since) if query.since else None,
            until=from_time(query.until) if query.until else None,
            reason=query.reason,
        )
        page = partial(listing.counted_page, selection=selection)
        if query.q.strip():
            page = partial(listing.search, selection=selection, hashes=await self._tasks.summaries.hashes_for(query.q))
        found, cursor, total = await self._database.read(partial(page, cursor=query.cursor, size=query.limit))
        summaries = await self._tasks.summaries.of([task.id for task in found if self.may_read(caller, task)])
        return TaskList(
            tasks=[ListedTask(**self._shape(caller, task), summary=summaries.get(task.id, "")) for task in found],
            next=cursor or None,
            total=min(total, MOST_COUNTED),
            total_is_capped=total > MOST_COUNTED,
        )

    @as_problems
    async def show(self, caller: Caller, task_id: str) -> TaskDetail:
        """Gives a task with its conversation and artifacts."""
        return await self.detail(caller, *await self._tasks.load(task_id, partial(self.may_read, caller)))

    @as_problems
    async def answer_file(self, caller: Caller, task_id: str, index: str) -> Response:
        """Downloads a file of the task's answer, counting from 0."""
        _, shown = await self._tasks.load(task_id, partial(self.may_read, caller))
        async with whole(shown) as task:
            file = next((file for number, file in enumerate(answer_of(task).files) if str(number) == index), None)
        if file is None or (content := content_of(file)) is None:
            raise Problem(404, "The answer holds no such file. Use a `url` from the task's `answer.files`.")
        return await self._transfers.from_memory(caller.id, content, "application/octet-stream")

    @as_problems
    async def events(self, caller: Caller, task_id: str, request: Request) -> Response:
        """Streams a task's journal as Server-Sent Events, from its start or from Last-Event-ID, until the task ends."""
        task, after = await self.find(caller, task_id), request.headers.get("last-event-id", "0")
        if not (after.isascii() and after.isdigit() and len(after) < 12 and int(after) <= task.seq):
            raise Problem(400, f"Last-Event-ID must be a number from 0 to {task.seq}.")

        in_frame = False

        async def stream() -> AsyncIterator[bytes]:
            nonlocal in_frame
            # After an error the client comes back with Last-Event-ID, and is then told why, or carries on.
            with contextlib.suppress(A2AError):
                if task.is_direct:  # It has no journal, so its one event is the finished Task.
                    yield ServerSentEvent(write_event(await self._tasks.snapshots.of(task)).decode()).encode()
                async with contextlib.aclosing(self._tasks.events(caller, task, int(after))) as events:
                    async for streamed in events:
                        in_frame = True
                        for data in slices(b"id: %d\r\ndata: %b\r\n\r\n" % (streamed.seq or 0, streamed.written)):
                            yield data
                        in_frame = False
                        del streamed

        return EventSourceResponse(
            stream(), send_timeout=STALL_SECONDS, ping_message_factory=lambda: _NO_PING if in_frame else _PING
        )

    @as_problems
    async def tree(self, caller: Caller, task_id: str) -> TreeNode:
        """Gives a task and all that was delegated below it: the shape of each, and the content of your own."""
        return await self.tree_of(caller, await self.find(caller, task_id))

    @as_problems
    async def export(self, caller: Caller, task_id: str) -> TreeNode:
        """Gives the tree with the journal of each of your own tasks, and the events that make up each result."""
        return await self.tree_of(caller, await self.find(caller, task_id), journals=True)

    async def tree_of(self, caller: Caller, top: TaskRecord, *, journals: bool = False) -> TreeNode:
        above = await self._database.read(partial(journal.records, task_ids=top.ancestors))
        line = [*(above[task_id] for task_id in top.ancestors if task_id in above), top]
        below = await self._database.read(partial(trees.descendants, task=top, limit=_LARGEST_TREE))
        readable = [task for task in [top, *below] if task.seq and self.may_read(caller, task)]
        details: dict[str, str] = {}
        for start in range(0, len(readable), _TASKS_AT_ONCE):
            details |= await self._status_texts(readable[start : start + _TASKS_AT_ONCE])
        tree = await asyncio.to_thread(
            build_tree, line, below, lambda task: self._shape(caller, task) | {"detail": details.get(task.id)}
        )
        if not journals:
            return tree
        export = Export(self._pages, {task.id: task for task in readable}, self._tasks.name_of)
        return tree.model_copy().written_by(lambda: json_response(export.chunks(tree)))

    async def _status_texts(self, tasks: list[TaskRecord]) -> dict[str, str]:
        texts = {}
        for record, shown in await self._tasks.snapshots.read(lambda _: tasks, 0, artifacts=False):
            message = (await excerpt(shown, 64 * 1024)).status.message
            texts[record.id] = (
                "".join(part.text or "" for part in message.parts)[:_DETAIL_CHARACTERS] if message else ""
            )
        return texts

    def _approver(self, caller: Caller) -> Approver:
        may_decide = partial(self._registry.authorize, caller, Access.DECIDE)
        owned = [agent for agent in self._registry.registered() if agent.settings.workspace]
        listed = filter(may_decide, owned) if caller.workspaces else owned
        return Approver(caller.workspaces, [agent.id for agent in listed])

    def _shape(self, caller: Caller, task: TaskRecord) -> dict[str, Any]:
        own = self.may_read(caller, task)
        name_of = self._tasks.name_of if own else partial(self._tasks.name_shown_to, caller)
        return shape(task, name_of, own=own) | {"may_decide": own and may_decide(caller, task)}


def _said_in(withheld: Withheld) -> list[dict[str, Any]]:
    """Without the agent's ids for its task and context."""
    said = (carrier.to_dict() for event in withheld.events for carrier in carriers_of(event))
    return [{key: value for key, value in each.items() if key not in ("taskId", "contextId")} for each in said]
