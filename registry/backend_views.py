"""An agent's backends as the API shows them, with the figures by which to judge a canary or a drain."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from foundation.api import ApiModel
from registry.discovery import without_query
from registry.health import best_probe
from registry.replicas import Replica
from registry.status import HealthState


class BackendFigures(NamedTuple):
    open_tasks: Mapping[str, int] = {}
    """By the replica's address, which is empty without `resolve`."""
    ended: int = 0
    failed: int = 0
    p95_seconds: float | None = None


ReadFigures: TypeAlias = Callable[[str, Sequence[str]], Awaitable[Mapping[str, BackendFigures]]]
"""For an agent's id and its endpoints: the figures of each, and of any other endpoint that still has tasks."""


class ReplicaView(ApiModel):
    address: str
    health: HealthState
    open_tasks: int


class BackendView(ApiModel):
    url: str
    label: str | None = None
    weight: int | None = None
    """Null for one that has been taken away, and still has tasks."""
    health: HealthState = "unknown"
    """As the node that answers sees it."""
    last_error: str | None = None
    open_tasks: int
    ended_tasks: int
    """The recent tasks that the figures below are of."""
    failed_tasks: int
    failure_rate: float | None
    p95_seconds: float | None
    """Time at work, without the time that a task waited for an answer."""
    replicas: list[ReplicaView]
    """With `resolve`."""


def backend_views(replicas: Sequence[Replica], figures: Mapping[str, BackendFigures]) -> list[BackendView]:
    by_endpoint: dict[str, list[Replica]] = {}
    for replica in replicas:
        by_endpoint.setdefault(replica.interface.url, []).append(replica)
    return [
        _view(endpoint, by_endpoint.get(endpoint, []), figures.get(endpoint, BackendFigures()))
        for endpoint in dict.fromkeys([*by_endpoint, *figures])
    ]


def _view(endpoint: str, replicas: Sequence[Replica], figures: BackendFigures) -> BackendView:
    health = {each.address: each.probe.state for each in replicas}
    view = BackendView(
        url=without_query(replicas[0].backend.url if replicas else endpoint),
        open_tasks=sum(figures.open_tasks.values()),
        ended_tasks=figures.ended,
        failed_tasks=figures.failed,
        failure_rate=round(figures.failed / figures.ended, 4) if figures.ended else None,
        p95_seconds=figures.p95_seconds,
        replicas=[
            ReplicaView(address=each, health=health.get(each, "unknown"), open_tasks=figures.open_tasks.get(each, 0))
            for each in dict.fromkeys([*health, *figures.open_tasks])
            if each
        ],
    )
    if replicas:
        backend, probe = replicas[0].backend, best_probe([each.probe for each in replicas])
        view.label, view.weight, view.health, view.last_error = backend.label, backend.weight, probe.state, probe.error
    return view
