"""The checks that every leg passes before it opens, whether by a first send, a handoff or a fallback.

`refuse_agent` needs only the agent's settings. `refuse_reservation` needs counts that other nodes change, so the store
applies it in the transaction that takes the room and the money. Policies and approval come last, in
`sending.py`.
"""

from collections.abc import Mapping

from foundation.callers import Caller
from gateway.delegation import terms
from gateway.delegation.extension import DelegationRequest
from gateway.delegation.terms import Allowance, Spending, Terms
from gateway.delegation.tokens import Parent
from gateway.limits import Limits
from gateway.machine.agents import AgentInfo
from gateway.machine.records import Clearance, Leg, Queued, TaskProgress, TaskRecord, Verdict
from gateway.machine.transitions import DELIVERY, Trigger
from gateway.reasons import Ending, Reason, rejected
from gateway.rules.months import Month


def refuse_agent(agreed: Terms, name: str, agent: AgentInfo | None) -> Ending | None:
    """`agent` is `None` if the task's caller may use none of this name."""
    if agent is None:
        who = f"its caller, in the workspace {agreed.caller.workspace}," if agreed.caller.workspace else "its caller"
        return rejected(Reason.DENIED, f"The task was handed to {name}, which is not an agent that {who} may use.")
    if agent.disabled:
        return rejected(Reason.DENIED, f"The task was handed to {name}, which is disabled.")
    if agent.trail_name in agreed.trail:
        return rejected(Reason.LOOP, f"{name} is already among this task's ancestors, so asking it would loop.")
    return None


def refuse_reservation(agent: AgentInfo, left: Allowance, month: Month | None, *, full: bool) -> Ending | None:
    """`left` is what the task may still spend, and `month` is its workspace's, if that has limits.

    `full` says that other tasks take up all of the agent's room.
    """
    if full and not agent.queue_seconds:
        return no_room(agent)
    return terms.refuse_cost(left, agent.price) or (month.refuse_price(agent.price) if month else None)


def must_queue(agent: AgentInfo, now: int, *, full: bool, behind: bool) -> Queued | None:
    """For a leg that has not been refused. `behind` says that tasks in the agent's queue come before it."""
    if not (agent.queue_seconds and (full or behind)):
        return None
    why = f"{agent.name} has no room (`max_tasks`)." if full else f"Earlier tasks are waiting for {agent.name}."
    return Queued.begin(now, agent.queue_seconds, why)


def no_room(agent: AgentInfo) -> Ending:
    return rejected(
        Reason.LIMIT, f"{agent.name} has {agent.max_tasks} unfinished tasks, its limit (`max_tasks`). Try again later."
    )


def new_task(
    task_id: str,
    context_id: str,
    caller: Caller,
    agent: AgentInfo,
    asked: DelegationRequest,
    parent: Parent | None,
    limits: Limits,
    now: int,
    only_backends: tuple[str, ...] = (),
    verdict: Verdict | None = None,
) -> TaskRecord:
    """A task that has yet to be given its place in the store by `reserve_first_leg`."""
    agreed, budget = terms.agree(caller, asked, parent and parent.claims, limits, now)
    leg = Leg(
        agent_id=agent.id, started_at=now, target=None if agent.backends else agent.target, only_backends=only_backends
    )
    task = TaskRecord(
        id=task_id,
        caller_id=caller.id,
        agent_id=agent.id,
        context_id=context_id,
        created_at=now,
        updated_at=now,
        touched_at=now,
        terms=agreed,
        budget=budget,
        spent=Spending(),
        progress=TaskProgress(legs=[leg], since=now, fallback=asked.fallback),
    )
    if caller.requires_parent and not (parent and parent.ours):
        text = "This key may only delegate from a running task. Send that task's token as metadata.waybill.parent."
        _refuse_task(task, rejected(Reason.DENIED, text))
    elif len(agreed.trail) > agreed.max_depth:
        text = f"Delegation may go {agreed.max_depth} levels deep. Do this work without delegating."
        _refuse_task(task, rejected(Reason.DEPTH, text))
    else:
        task.progress.refusal = refuse_agent(agreed, agent.name, agent)
    if verdict and (denial := verdict.first("deny")):
        _refuse_task(task, rejected(Reason.POLICY, denial.sentence))
    elif verdict:
        task.progress.clearance = Clearance.of(verdict)
    return task


def reserve_first_leg(
    task: TaskRecord,
    agent: AgentInfo,
    parent_id: str,
    above: Mapping[str, TaskRecord],
    month: Month | None,
    *,
    full: bool,
    behind: bool,
) -> Spending | None:
    """Settles a new task's first leg. Gives what to charge its ancestors, or `None` if it does not count as a child.

    `above` has the parent, if there is one, and the parent's ancestors, all locked until the task is stored.
    """
    progress, left = task.progress, task.budget
    if parent_id:
        _adopt(task, above.get(parent_id), list(above.values()))
        left = terms.remaining([task, *above.values()])
    if month and (refusal := month.refuse_task()):
        _refuse_task(task, refusal)
    progress.refusal = progress.refusal or refuse_reservation(agent, left, month, full=full)
    progress.counted = bool(task.terms.workspace and (progress.fallback or not progress.refusal))
    if progress.refusal:
        return Spending(tasks=1) if progress.fallback else None
    task.leg.price, task.leg.is_free, task.spent = agent.price, agent.is_free, Spending(usd=agent.price)
    progress.queued = must_queue(agent, task.created_at, full=full, behind=behind)
    clearance = progress.clearance
    is_cleared = clearance.policies == agent.policies and not clearance.hold if clearance else not agent.policies
    if is_cleared and not (agent.approval or task.paused or progress.queued):  # Storing it as sent saves it a commit.
        progress.delivery = DELIVERY[progress.delivery, Trigger.SEND]
    return Spending(usd=agent.price, tasks=1)


def _adopt(task: TaskRecord, parent: TaskRecord | None, above: list[TaskRecord]) -> None:
    if parent:
        task.path, task.paused = f"{parent.path}{parent.id}/", parent.paused
        task.terms.workspace = parent.workspace
    if parent is None or parent.ended_at or any(ancestor.stops_children for ancestor in above):
        _refuse_task(task, rejected(Reason.DENIED, "The parent task has ended, and its token with it."))
    elif refusal := terms.refuse_child(above, parent.children, parent.terms.max_children):
        _refuse_task(task, refusal)


def _refuse_task(task: TaskRecord, refusal: Ending) -> None:
    """For a cause that no other agent would cure. Such a cause, once found, stands."""
    progress = task.progress
    if progress.fallback or not progress.refusal:
        progress.refusal, progress.fallback = refusal, ()
