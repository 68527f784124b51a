"""Series that have yet to count anything, shown as zero: `rate` and `increase` cannot see a series' first value.

They are added to each scrape, and not kept, so an agent that nobody calls costs no memory.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import Final

from prometheus_client import Metric
from prometheus_client.utils import floatToGoString

from a2a_wire.operations import Operation
from gateway.reasons import Reason
from gateway.telemetry.methods import METHODS

CALL_SECONDS: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 60, 600, float("inf"))
TASK_SECONDS: Final = (0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 86400, float("inf"))

_ONLY_REJECTED = (Reason.LOOP, Reason.DEPTH, Reason.DENIED)
_CANCELED = (Reason.PARENT_ENDED, Reason.AGENT_REMOVED)
ENDINGS: Final = [
    *product(("completed", "failed", "rejected", "canceled"), [""]),
    *product(["rejected"], (*_ONLY_REJECTED, Reason.BUDGET, Reason.LIMIT, Reason.POLICY)),
    *product(["canceled"], _CANCELED),
    *product(["failed"], (reason for reason in Reason if reason not in _ONLY_REJECTED + _CANCELED)),
]
"""Each state that a task can end in, with each reason for it."""
_ANSWERS = [
    *product(METHODS.values(), [""]),
    *product((METHODS[Operation.SEND], METHODS[Operation.STREAM]), ("InternalError", "RateLimited", "Unavailable")),
]
_REFUSALS = ("AgentNotFound", "Forbidden", "RateLimited", "Unauthenticated", "Unavailable")


def with_zeros(counted: Sequence[Metric], declared: Sequence[Metric], agents: Collection[str]) -> list[Metric]:
    """`declared` supplies the families that are missing from `counted`, as unused ones are with several workers."""
    families = {each.name: Metric(each.name, each.documentation, each.type) for each in declared}
    families |= {each.name: each for each in counted}
    for family in families.values():
        present = {(sample.name, frozenset(sample.labels.items())) for sample in family.samples}
        for suffix, labels in _series(family.name.removeprefix("waybill_"), agents):
            if (family.name + suffix, frozenset(labels.items())) not in present:
                family.add_sample(family.name + suffix, labels, 0)
    return list(families.values())


def _series(family: str, agents: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    match family:
        case "requests":
            for agent, (method, reason) in product(agents, _ANSWERS):
                yield "_total", {"agent": agent, "method": method, "reason": reason}
        case "tasks":
            for agent, (state, reason) in product(agents, ENDINGS):
                yield "_total", {"agent": agent, "state": state, "reason": str(reason)}
        case "spent_usd" | "spent_tokens":
            yield from (("_total", {"agent": agent}) for agent in agents)
        case "refusals":
            yield from (("_total", {"reason": reason}) for reason in _REFUSALS)
        case "request_duration_seconds":
            yield from _histogram("method", METHODS.values(), CALL_SECONDS)
        case "task_duration_seconds":
            yield from _histogram("agent", agents, TASK_SECONDS)


def _histogram(label: str, values: Collection[str], bounds: Sequence[float]) -> Iterator[tuple[str, dict[str, str]]]:
    written = [floatToGoString(bound) for bound in bounds]  # type: ignore[no-untyped-call]
    for value in values:
        yield from (("_bucket", {label: value, "le": bound}) for bound in written)
        yield from ((suffix, {label: value}) for suffix in ("_count", "_sum"))
