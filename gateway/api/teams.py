"""Fan-out and teams: waiting for several tasks in one call, and the task list that a tree's members share."""

from contextlib import aclosing
from functools import partial
from typing import Annotated, Literal

from pydantic import Field
from pydantic_core import to_json
from starlette.requests import Request

from a2a_wire.large import Chunks
from foundation.api import ApiModel, Problem, Streamable
from foundation.callers import Caller
from foundation.database import Database
from gateway.api.problems import as_problems
from gateway.api.reads import TaskReads
from gateway.api.views import TaskDetail, TaskView, TreeNode, json_response
from gateway.delegation.deadlock import DEADLOCK
from gateway.delegation.tokens import DelegationTokens, split_baggage
from gateway.machine.records import TaskRecord
from gateway.store import journal
from gateway.tasks import Tasks, not_found
from gateway.waiting import Deadlock, Waiting


class Member(ApiModel):
    parent: Annotated[str, Field(max_length=8192)] = ""
    """The token of the task that you are working on. It may come in W3C baggage instead."""


class WaitRequest(Member):
    task_ids: Annotated[list[Annotated[str, Field(max_length=64)]], Field(min_length=1, max_length=100)]
    mode: Literal["any", "all"] = "all"
    seconds: Annotated[float, Field(ge=0, le=3600)] = 60


class Waited(Streamable):
    tasks: list[TaskDetail | TaskView]
    """As they are when the wait ends, in the order asked for. Only your own have their content."""


class Team(ApiModel):
    you: str
    """The id of the token's task."""
    tree: TreeNode


class TeamRoutes:
    def __init__(
        self, tasks: Tasks, reads: TaskReads, waiting: Waiting, tokens: DelegationTokens, database: Database
    ) -> None:
        self._tasks = tasks
        self._reads = reads
        self._waiting = waiting
        self._tokens = tokens
        self._database = database

    @as_problems
    async def team(self, caller: Caller, query: Member, request: Request) -> Team:
        """Gives the whole tree of the task that a token names: its shape, and the content of your own tasks only."""
        member = await self._member(query, request)
        if member is None:
            raise Problem(400, "Give your task's token, from metadata.waybill.parent, as `parent` or in baggage.")
        root = await self._database.read(partial(journal.record, task_id=member.root_id))
        return Team(you=member.id, tree=await self._reads.tree_of(caller, root or member))

    @as_problems
    async def wait(self, caller: Caller, body: WaitRequest, request: Request) -> Waited:
        """Waits until any or all of some tasks end or ask something. With a token they may be teammates' tasks."""
        member, waiting = await self._member(body, request), self._waiting
        read = partial(self._database.read, partial(journal.records, task_ids=body.task_ids))
        found = await read()
        for task_id in body.task_ids:
            task = found.get(task_id)
            if task is None or not (self._reads.may_read(caller, task) or (member and task.root_id == member.root_id)):
                raise not_found(task_id)
        targets, needs_all = list(found.values()), body.mode == "all"
        try:
            if member:
                await waiting.as_teammate(caller.credential_id, member, targets, needs_all, body.seconds)
            else:
                await waiting.as_caller(caller.credential_id, targets, needs_all, body.seconds)
        except Deadlock:
            raise Problem(409, DEADLOCK.text, terminationReason=DEADLOCK.reason) from None
        found |= await read()
        asked = [found[task_id] for task_id in body.task_ids]
        return Waited(tasks=[]).written_by(lambda: json_response(self._chunks(caller, asked)))

    async def _chunks(self, caller: Caller, asked: list[TaskRecord]) -> Chunks:
        """A `Waited`, one task at a time."""
        before = b'{"tasks":['
        for task in asked:
            if (task.seq or task.is_direct) and self._reads.may_read(caller, task):
                detail = await self._reads.detail(caller, task, await self._tasks.snapshots.of(task))
                async with aclosing(detail.chunks()) as chunks:
                    async for chunk in chunks:
                        yield before + chunk if before else chunk
                        before = chunk = b""
            else:
                yield before + to_json(self._reads.view(caller, task))
            before = b","
        yield b"]}"

    async def _member(self, given: Member, request: Request) -> TaskRecord | None:
        """The task that the request's token names, if it has one of this gateway's."""
        token = given.parent or split_baggage(request.headers)[0]
        parent = self._tokens.read(token) if token else None
        if parent is None or not parent.ours:
            return None
        task = await self._database.read(partial(journal.record, task_id=parent.claims.task))
        if task is None or task.ended_at:
            raise Problem(403, "The token's task has ended, and the token with it.")
        return task
