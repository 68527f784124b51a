"""The same behaviour through every binding of one version."""

from collections.abc import Iterator
from itertools import combinations

from conformance.checks.check import Needs, must, require
from conformance.evidence import Dossier, Evidence, Probe, Skip
from conformance.exchange import Exchange
from conformance.protocol import Error, Op

_SAME_FOR_ALL = (
    *(Probe.GET_UNKNOWN, Probe.CANCEL_UNKNOWN, Probe.SUBSCRIBE_UNKNOWN, Probe.PUSH_LIST_UNKNOWN, Probe.EXTENDED_CARD),
    *(Probe.LIST, Probe.SEND_UNKNOWN_TASK, Probe.CANCEL_FINISHED, Probe.SUBSCRIBE_FINISHED, Probe.SEND_FINISHED),
)


def _twins(dossier: Dossier) -> list[tuple[Evidence, Evidence]]:
    usable = [seen for seen in dossier.interfaces if seen.usable]
    if pairs := [(a, b) for a, b in combinations(usable, 2) if a.interface.twin_of(b.interface)]:
        return pairs
    raise Skip("No version is served through two bindings.")


def _both(dossier: Dossier, *probes: Probe) -> Iterator[tuple[Exchange, Exchange]]:
    for a, b in _twins(dossier):
        for probe in probes:
            pair = [seen.probes[probe] for seen in (a, b) if probe in seen.probes]
            if len(pair) == 2 and all(map(_comparable, pair)):
                yield pair[0], pair[1]


def _comparable(exchange: Exchange) -> bool:
    # In 0.3 gRPC, GetAgentCard is also the only way to the public card, so it may succeed where JSON-RPC refuses.
    public_card = exchange.call.op is Op.EXTENDED_CARD and exchange.interface.dialect == "GRPC 0.3"
    return exchange.answered and not exchange.throttled and not public_card


def _differ(a: Exchange, b: Exchange) -> str:
    return f"{a.call.op} got {a.summary} over {a.interface.dialect}, and {b.summary} over {b.interface.dialect}."


@must(
    "bindings.same-tasks",
    ("5.1", "3.4.1"),
    "A task looks the same through every binding.",
    fix="Serve all bindings from one handler and one task store.",
)
def same_tasks(dossier: Dossier) -> None:
    _twins(dossier)
    fetched = [seen.probes[Probe.GET_FOREIGN] for seen in dossier.interfaces if Probe.GET_FOREIGN in seen.probes]
    if not (answered := [each for each in fetched if each.answered and not each.throttled]):
        raise Skip("No finished task was there to fetch through another binding.")
    homes = (seen.probes.get(Probe.GET_AGAIN) for seen in dossier.interfaces)
    originals = {home.task.task_id: (home, home.task) for home in homes if home and home.task}
    for foreign in answered:
        home, task = originals[foreign.call.params["id"]]
        require(foreign.task, _differ(home, foreign), foreign)
        for name in ("state", "context_id", "artifacts"):
            same = getattr(foreign.task, name) == getattr(task, name)
            require(same, f"Over {foreign.interface.dialect} the task differs in {name.removesuffix('_id')}.", foreign)


@must(
    "bindings.same-errors",
    ("5.1", "3.4.1"),
    "The same request succeeds, or fails with the same error, through every binding.",
    fix="Decide in one place, and only translate the answer in each binding.",
    needs=Needs.QUESTIONS,
)
def same_errors(dossier: Dossier) -> None:
    for a, b in _both(dossier, *_SAME_FOR_ALL):
        require(a.accepted == b.accepted, _differ(a, b), b)
        for one, other in (a, b), (b, a):
            for error in (error for error in Error if error.is_a2a and one.named_as(error)):
                require(one.accepted or other.refused_with(error), _differ(a, b), other)


@must(
    "bindings.same-authentication",
    ("5.1", "3.4.1"),
    "Every binding asks for the same authentication.",
    fix="Put the same authentication in front of every binding, gRPC included.",
    needs=Needs.QUESTIONS,
)
def same_authentication(dossier: Dossier) -> None:
    if not (pairs := list(_both(dossier, Probe.ANONYMOUS_GET, Probe.WRONG_CREDENTIAL))):
        raise Skip("The card requires no authentication.")
    for a, b in pairs:
        require(a.turned_away == b.turned_away, _differ(a, b), b if a.turned_away else a)
