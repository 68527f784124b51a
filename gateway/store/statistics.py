"""Volume, failures, time and cost over a period. It reads a bounded number of tasks, however many the store holds."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, select

from gateway.delegation.terms import MICRO
from gateway.reasons import FAILURES
from gateway.store.tables import tasks

MOST_TASKS = 20_000

_FAILED = {state.word for state in FAILURES}


class _TaskFigures(NamedTuple):
    id: str
    agent_id: str
    path: str
    seq: int
    state: str
    reason: str | None
    created_at: int
    updated_at: int
    ended_at: int | None
    spent_usd: int


class Spread(NamedTuple):
    p50: float
    p95: float


class Slice(NamedTuple):
    start: int
    end: int
    """The first microsecond that is left out."""
    tasks: int
    failed: int


@dataclass(frozen=True)
class Figures:
    tasks: int
    open: int
    failed: int
    """Failed or rejected."""
    usd: float
    """What a task spent is part of its parent's spending too, and is counted once."""
    seconds: Spread | None
    cost: Spread | None
    """In dollars. Both spreads are over the tasks that have ended."""


@dataclass(frozen=True)
class Summary:
    since: int
    cut_short: bool
    """The period held too many tasks, so `since` is later than was asked."""
    total: Figures
    agents: dict[str, Figures]
    """By id, the busiest first."""
    failures: list[tuple[str, int]]
    """By the gateway's reason, or by state where the agent ended the task itself. The commonest first."""
    volume: list[Slice]


def summarise(
    connection: Connection,
    *,
    since: int,
    until: int,
    slices: int,
    caller_id: str | None = None,
    agent_ids: Collection[str] | None = None,
    most: int = MOST_TASKS,
) -> Summary:
    """Of the tasks whose status last changed in the period: the newest `most` of them."""
    # Only conditions that an index answers go in the query: with any other, the limit would not bound the scan.
    query = select(*(tasks.c[name] for name in _TaskFigures._fields)).where(tasks.c.updated_at.between(since, until))
    if caller_id is not None:
        query = query.where(tasks.c.caller_id == caller_id)
    read = [_TaskFigures(*row) for row in connection.execute(query.order_by(tasks.c.updated_at.desc()).limit(most + 1))]
    if cut_short := len(read) > most:
        since = read[most - 1].updated_at
    allowed = None if agent_ids is None else set(agent_ids)
    found = [
        task for task in read[:most] if (task.seq or task.ended_at) and (allowed is None or task.agent_id in allowed)
    ]

    by_agent: dict[str, list[_TaskFigures]] = defaultdict(list)
    for task in found:
        by_agent[task.agent_id].append(task)
    return Summary(
        since=since,
        cut_short=cut_short,
        total=_figures(found),
        agents={agent: _figures(own) for agent, own in sorted(by_agent.items(), key=lambda item: -len(item[1]))},
        failures=Counter(task.reason or task.state for task in found if task.state in _FAILED).most_common(),
        volume=_volume(found, since, until, slices),
    )


def _figures(found: Sequence[_TaskFigures]) -> Figures:
    ids, ended = {task.id for task in found}, [task for task in found if task.ended_at]
    return Figures(
        tasks=len(found),
        open=len(found) - len(ended),
        failed=sum(task.state in _FAILED for task in ended),
        usd=sum(task.spent_usd for task in found if ids.isdisjoint(task.path.split("/"))) / MICRO,
        seconds=_spread([task.ended_at - task.created_at for task in found if task.ended_at]),
        cost=_spread([task.spent_usd for task in ended]),
    )


def _spread(millionths: list[int]) -> Spread | None:
    """Nearest-rank percentiles."""
    ranked = sorted(millionths)
    return Spread(*(ranked[math.ceil(len(ranked) * p / 100) - 1] / MICRO for p in (50, 95))) if ranked else None


def _volume(found: Sequence[_TaskFigures], since: int, until: int, slices: int) -> list[Slice]:
    width, every, failed = (until - since) // slices + 1, [0] * slices, [0] * slices
    for task in found:
        index = (task.updated_at - since) // width
        every[index] += 1
        failed[index] += task.state in _FAILED
    edges = [min(since + index * width, until + 1) for index in range(slices + 1)]
    return [Slice(edges[index], edges[index + 1], every[index], failed[index]) for index in range(slices)]
