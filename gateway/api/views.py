"""Tasks as the API shows them. A `TaskView` holds a task's state and figures, and none of its messages."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from datetime import datetime
from functools import partial
from typing import Any, Literal, Self

from pydantic import Field
from pydantic_core import to_json
from starlette.responses import Response

from a2a_wire.large import Chunks, LargeTask, write_task
from a2a_wire.server.replies import ChunkedResponse
from a2a_wire.types import Task
from a2a_wire.v1 import ProtoJson
from foundation.api import ApiModel, Streamable
from foundation.schema import now_us
from foundation.times import to_time
from gateway.answer import Answer, media_type_of, size_of
from gateway.api.problems import as_problems
from gateway.delegation.extension import PERSON, DelegationKind
from gateway.delegation.terms import MICRO, Allowance, Spending, remaining
from gateway.machine.records import Hold, Leg, PolicyAction, PolicyDecision, TaskRecord
from gateway.reasons import Reason


class Amount(ApiModel):
    usd: float | None
    tokens: int | None
    tasks: int | None

    @classmethod
    def of(cls, amount: Allowance | Spending) -> Self:
        return cls(usd=None if amount.usd is None else amount.usd / MICRO, tokens=amount.tokens, tasks=amount.tasks)


class LegView(ApiModel):
    agent: str
    started_at: datetime
    first_seq: int
    """The first event that belongs to this leg."""
    kind: Literal["first", "handoff"]
    context: Literal["full", "summary", "none"] | None
    spent: Amount
    unreported: bool
    """Its agent has no price and has reported nothing, so `spent` is not what the work cost."""


class TaskView(ApiModel):
    id: str
    agent: str
    active_agent: str
    caller: str
    caller_label: str
    """How the caller is shown to people."""
    acts_for: str | None
    """Who first asked, likewise, if the caller acts for somebody."""
    workspace: str | None
    """The one that pays."""
    context_id: str | None
    state: str
    termination_reason: Reason | None
    hold: Hold | None
    may_decide: bool
    """The task is held, and you may approve, deny or finish it."""
    paused: bool
    direct: bool
    """The agent answered with a message or an error, so A2A callers were shown no task."""
    parent_id: str | None
    root_id: str
    kind: DelegationKind
    reason: str
    stop_condition: str
    created_at: datetime
    updated_at: datetime
    ended_at: datetime | None
    deadline: datetime | None
    seconds: float
    seq: int
    spent: Amount
    """By the task and everything below it."""
    budget: Amount
    legs: list[LegView]


class AnswerFile(ApiModel):
    name: str
    media_type: str
    size: int | None
    url: str
    """The agent's own URL for the file, or else a path at this gateway that takes the same key."""


class AnswerView(ApiModel):
    text: str
    data: Any
    """The one data part's value, a list if there are several, or null."""
    files: list[AnswerFile]

    @classmethod
    def of(cls, answer: Answer, task_id: str, *, is_excerpt: bool) -> Self:
        """An excerpt may hold only some of a file's chunks, so it tells no size."""
        files = [
            AnswerFile(
                name=file.filename,
                media_type=media_type_of(file),
                size=None if is_excerpt else size_of(file),
                url=file.url or f"/api/v1/tasks/{task_id}/answer/files/{index}",
            )
            for index, file in enumerate(answer.files)
        ]
        return cls(text=answer.text, data=answer.data, files=files)


class PolicyDecisionView(ApiModel):
    at: datetime
    policy: str
    phase: Literal["send", "result"]
    agent: str
    action: PolicyAction
    reason: str

    @classmethod
    def of(cls, decision: PolicyDecision) -> Self:
        return cls(at=to_time(decision.at), **decision.model_dump(exclude={"at", "turn"}))


class TaskDetail(TaskView, Streamable):
    answer: AnswerView
    task: dict[str, Any]
    """The A2A 1.0 Task."""
    pending: dict[str, Any] | None
    """While the task is held for approval: the A2A 1.0 Message that its agent will be sent."""
    pending_metadata: dict[str, Any] | None
    """The `metadata` of the request that will carry `pending`."""
    pending_result: list[dict[str, Any]] | None = None
    """While a policy holds the agent's result, for those who may approve it: its messages and artifacts in A2A 1.0."""
    decisions: list[PolicyDecisionView]
    """What policies have decided, the oldest first."""
    warnings: list[str]
    repairs: list[str]
    """Each kind of repair that its agents' replies have needed."""
    _shown: Task

    @classmethod
    def of(cls, shown: Task, **fields: Any) -> Self:
        """A large task is left out of `task`, and read as the reply is written."""
        is_large = isinstance(shown, LargeTask)
        detail = cls(task={} if is_large else shown.to_dict(), **fields)
        detail._shown = shown
        return detail.written_by(partial(_large_detail, detail.model_copy())) if is_large else detail

    @property
    def shown(self) -> Task:
        return self._shown

    async def chunks(self) -> Chunks:
        if not isinstance(self._shown, LargeTask):
            yield to_json(self)
            return
        before = to_json(self, exclude={"task"})[:-1] + b',"task":'
        async with aclosing(write_task(self._shown, ProtoJson())) as chunks:
            async for chunk in chunks:
                yield before + chunk if before else chunk
                before = chunk = b""
        yield b"}"


async def _large_detail(detail: TaskDetail) -> Response:
    return await json_response(detail.chunks())


@as_problems
async def json_response(chunks: Chunks) -> Response:
    return await ChunkedResponse.begin(chunks, {"Cache-Control": "no-store", "Content-Type": "application/json"})


class EventView(ApiModel):
    seq: int
    at: datetime
    agent: str
    event: dict[str, Any]
    """A StreamResponse of A2A 1.0."""
    history: list[dict[str, Any]]


class ResultView(ApiModel):
    artifact_id: str
    name: str
    events: list[int]
    """The `seq` of each event that makes up the artifact as it stands."""


class TreeNode(TaskView, Streamable):
    budget_left: Amount
    detail: str | None = None
    """The status in words, for a task whose content you may see."""
    results: list[ResultView] | None = None
    events: list[EventView] | None = None
    children: list["TreeNode"] = Field(default_factory=list)


class ListedTask(TaskView):
    summary: str
    """The start of the request, as one line."""


class TaskList(ApiModel):
    tasks: list[ListedTask]
    next: str | None
    total: int
    """How many tasks match, on all pages, up to 10,000."""
    total_is_capped: bool
    """More than `total` match."""


def leg_name(leg: Leg, name_of: Callable[[str], str]) -> str:
    return name_of(leg.agent_id) if leg.agent_id else PERSON


def shape(task: TaskRecord, name_of: Callable[[str], str], *, own: bool) -> dict[str, Any]:
    """The fields of a `TaskView`. A context's id may be the caller's own words, so only they are shown it."""
    terms, caller = task.terms, task.caller
    return {
        "id": task.id,
        "agent": name_of(task.agent_id),
        "active_agent": leg_name(task.leg, name_of),
        "caller": caller.name,
        "caller_label": caller.label,
        "acts_for": caller.first_asker.label if caller.acts_for else None,
        "workspace": task.workspace or None,
        "context_id": task.context_id if own else None,
        "state": task.state.word,
        "termination_reason": task.reason,
        "hold": task.hold,
        "paused": task.paused and not task.ended_at,
        "direct": task.is_direct,
        "parent_id": task.ancestors[-1] if task.path else None,
        "root_id": task.root_id,
        "kind": terms.kind,
        "reason": terms.reason,
        "stop_condition": terms.stop_condition,
        "created_at": to_time(task.created_at),
        "updated_at": to_time(task.updated_at),
        "ended_at": to_time(task.ended_at) if task.ended_at else None,
        "deadline": to_time(terms.deadline) if terms.deadline else None,
        "seconds": ((task.ended_at or now_us()) - task.created_at) / MICRO,
        "seq": task.seq,
        "spent": Amount.of(task.spent),
        "budget": Amount.of(task.budget),
        "legs": [
            LegView(
                agent=leg_name(leg, name_of),
                started_at=to_time(leg.started_at),
                first_seq=leg.first_seq,
                kind="handoff" if leg.handoff else "first",
                context=leg.handoff.context if leg.handoff else None,
                spent=Amount.of(leg.spent),
                unreported=leg.lacks_usd and leg.lacks_tokens,
            )
            for leg in task.progress.legs
        ],
    }


def build_tree(
    line: Sequence[TaskRecord], below: Sequence[TaskRecord], fields: Callable[[TaskRecord], dict[str, Any]]
) -> TreeNode:
    """The tree under the last of `line`, which runs from the root. `below` has parents before their children."""
    known = {task.id: task for task in [*line, *below]}
    nodes: dict[str, TreeNode] = {}
    for task in [line[-1], *below]:
        left = remaining(known[task_id] for task_id in [*task.ancestors, task.id] if task_id in known)
        node = TreeNode(**fields(task), budget_left=Amount.of(left))
        if above := [nodes[task_id] for task_id in task.ancestors if task_id in nodes]:
            above[-1].children.append(node)
        nodes[task.id] = node
    return nodes[line[-1].id]
