"""The terms that a task runs under, and the rules by which a delegation is admitted. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Protocol, Self

from pydantic import with_config

from a2a_wire.types import Model
from foundation.callers import Caller, CallerRole, Grant
from gateway.delegation.extension import NO_REQUEST, Budget, DelegationKind, DelegationRequest
from gateway.delegation.tokens import Claims
from gateway.limits import Limits
from gateway.reasons import Ending, Reason, rejected

MICRO = 1_000_000


@dataclass(slots=True, kw_only=True)
class Principal:
    """The caller as it was at admission. A handoff may come long after, on another node."""

    name: str
    role: CallerRole = CallerRole.CALLER
    grant: Grant | None = None
    credential_id: str = ""
    acts_for: "Principal | None" = None
    id: str = ""
    """Of one who is acted for. The task's row has its own caller's."""
    organisation: str = ""
    issuer: str = ""
    display_name: str = ""
    workspace: str = ""

    @classmethod
    def of(cls, caller: Caller, *, with_id: bool = False) -> Self:
        return cls(
            name=caller.name,
            role=caller.role,
            grant=caller.agents,
            credential_id=caller.credential_id,
            acts_for=cls.of(caller.acts_for, with_id=True) if caller.acts_for else None,
            id=caller.id if with_id else "",
            organisation=caller.organisation,
            issuer=caller.issuer,
            display_name=caller.display_name,
            workspace=caller.workspace,
        )

    def as_caller(self, caller_id: str) -> Caller:
        behind = self.acts_for.as_caller(self.acts_for.id) if self.acts_for else None
        return Caller(
            caller_id,
            self.name,
            self.role,
            agents=self.grant,
            acts_for=behind,
            organisation=self.organisation,
            issuer=self.issuer,
            display_name=self.display_name,
            workspaces=(self.workspace,) if self.workspace else (),
        )


@with_config(Model.model_config)
@dataclass(slots=True, kw_only=True)
class Terms:
    """Fixed when the task is admitted."""

    caller: Principal
    max_depth: int
    max_children: int
    kind: DelegationKind = "subtask"
    reason: str = ""
    stop_condition: str = ""
    deadline: int | None = None
    trail: tuple[str, ...] = ()
    """The `gateway:agent` of each ancestor, here and at other gateways. Its length is the task's depth."""
    result_schema: dict[str, Any] | bool | None = None
    workspace: str = ""
    """The one that pays: that of the caller of the tree's root."""


class Allowance(NamedTuple):
    """A budget in whole numbers, so that sums are exact: `usd` is in millionths. `None` is no limit."""

    usd: int | None = None
    tokens: int | None = None
    tasks: int | None = None

    @classmethod
    def of(cls, budget: Budget) -> Self:
        return cls(_micro(budget.usd), budget.tokens, budget.tasks)

    def within(self, other: "Allowance") -> "Allowance":
        return Allowance(*map(tightest, self, other))

    def less(self, spent: "Spending") -> "Allowance":
        if not any(spent):
            return self
        return Allowance(
            *[None if limit is None else max(0, limit - used) for limit, used in zip(self, spent, strict=True)]
        )

    def budget(self) -> Budget:
        return Budget(usd=None if self.usd is None else self.usd / MICRO, tokens=self.tokens, tasks=self.tasks)


class Spending(NamedTuple):
    usd: int = 0
    tokens: int = 0
    tasks: int = 0


class Account(Protocol):
    @property
    def budget(self) -> Allowance: ...

    @property
    def spent(self) -> Spending: ...


def tightest(one: int | None, other: int | None) -> int | None:
    return other if one is None or (other is not None and other < one) else one


def agree(
    caller: Caller, asked: DelegationRequest, parent: Claims | None, limits: Limits, now: int
) -> tuple[Terms, Allowance]:
    """The tightest of what the operator allows, the parent passes down and the caller asks for."""
    trail = parent.trail if parent else ()
    depths = [limits.depth, parent.max_depth] if parent else [limits.depth]
    children = [limits.children, parent.max_children] if parent else [limits.children]
    if asked.max_depth is not None:
        depths.append(len(trail) + asked.max_depth)
    if asked.max_children is not None:
        children.append(asked.max_children)
    deadline = None if asked.deadline_seconds is None else now + round(asked.deadline_seconds * MICRO)
    terms = Terms(
        caller=Principal.of(caller),
        max_depth=min(depths),
        max_children=min(children),
        kind=asked.kind,
        reason=asked.reason,
        stop_condition=asked.stop_condition,
        deadline=tightest(deadline, parent.deadline if parent else None),
        trail=trail,
        result_schema=asked.result_schema,
        workspace=caller.workspace,
    )
    budget = Allowance(_micro(limits.tree_usd), limits.tree_tokens, limits.tree_tasks)
    if asked is not NO_REQUEST:
        budget = budget.within(Allowance.of(asked.budget))
    return terms, budget.within(Allowance.of(parent.budget)) if parent else budget


def remaining(accounts: Iterable[Account]) -> Allowance:
    """What a task may still spend, given its own account and its ancestors'."""
    return reduce(Allowance.within, [account.budget.less(account.spent) for account in accounts])


def refuse_cost(left: Allowance, price: int) -> Ending | None:
    """Whether an agent at this price may start on what is left."""
    if left.usd is not None and (price > left.usd or left.usd == 0):
        return rejected(Reason.BUDGET, f"The budget has ${left.usd / MICRO:g} left, which does not cover this task.")
    if left.tokens == 0:
        return rejected(Reason.BUDGET, "The budget has no tokens left.")
    return None


def refuse_child(ancestors: Sequence[Account], siblings: int, max_children: int) -> Ending | None:
    if siblings >= max_children:
        return rejected(Reason.BUDGET, f"The parent task has already delegated its limit of {max_children} tasks.")
    if remaining(ancestors).tasks == 0:
        return rejected(Reason.BUDGET, "The budget allows no more tasks.")
    return None


def overspent(budget: Allowance, spent: Spending) -> str | None:
    """Says how a budget has been exceeded, if it has."""
    if budget.usd is not None and spent.usd > budget.usd:
        return f"The task spent ${spent.usd / MICRO:g} of a budget of ${budget.usd / MICRO:g}."
    if budget.tokens is not None and spent.tokens > budget.tokens:
        return f"The task spent {spent.tokens} tokens of a budget of {budget.tokens}."
    return None


def _micro(dollars: float | None) -> int | None:
    return None if dollars is None else round(dollars * MICRO)
