"""What happens when an agent's card changes: what differs, and whether it serves at once or is held."""

from collections.abc import Iterator
from typing import Any

from agent_cards.model import AgentCapabilities, AgentCard
from registry.addresses import origin_of
from registry.records import AgentRecord, Edition, Held
from registry.settings import Frozen

_ABSENT: Any = object()


class Difference(Frozen):
    """`old` is null for what was added, and `new` for what was removed."""

    path: str
    old: Any = None
    new: Any = None


def blank_card(name: str) -> AgentCard:
    return AgentCard(
        name=name,
        description="",
        version="",
        supported_interfaces=[],
        capabilities=AgentCapabilities(),
        default_input_modes=[],
        default_output_modes=[],
        skills=[],
    )


def with_edition(record: AgentRecord, edition: Edition, *, approved: bool = False) -> AgentRecord:
    """The record once it has seen this card. `approved`: an admin is giving the source, so nothing is held."""
    if record.has_card and _essence(edition) == _essence(record.edition):
        return record.replace(held=None)
    reasons = () if approved or not record.has_card else tuple(reasons_to_hold(record.edition, edition))
    seen = record.held if record.held and _essence(edition) == _essence(record.held.edition) else None
    version = seen.version if seen else record.last_version + 1
    held = seen or Held(version=version, reasons=reasons, edition=edition)
    record = record.replace(last_version=version, held=held)
    return record if reasons else serving(record, held)


def serving(record: AgentRecord, held: Held) -> AgentRecord:
    return record.replace(**dict(held.edition), version=held.version, held=None)


def reasons_to_hold(old: Edition, new: Edition) -> Iterator[str]:
    known = {origin_of(each.url) for each in old.card.supported_interfaces}
    if moved := sorted({origin_of(each.url) for each in new.card.supported_interfaces} - known):
        yield f"a new endpoint host: {', '.join(moved[:5])}"
    was, now = old.signature, new.signature
    if now.status == "verified" and set(was.keys).isdisjoint(now.keys):
        yield f"a new signer: {now.signer}"
    elif was.status != now.status and (was.status == "verified" or now.status == "unsigned"):
        yield f"a lost signature: the card was {was.status}, and is now {now.status}"


def differences(old: Edition, new: Edition) -> list[Difference]:
    def document(edition: Edition) -> dict[str, Any]:
        signature = edition.signature.model_dump(include={"status", "signer"})
        return edition.card.replace(signatures=[]).to_dict() | {"signature": signature}

    return list(_differences("$", document(old), document(new)))


def _differences(path: str, old: Any, new: Any) -> Iterator[Difference]:
    if old == new:
        return
    if path == "$.skills":  # By id, so that a skill added at the top is one difference.
        old, new = ({skill["id"]: skill for skill in skills} for skills in (old, new))
        members = [(f"{path}[id={key}]", key) for key in old | new]
    elif isinstance(old, dict) and isinstance(new, dict):
        members = [(f"{path}.{key}", key) for key in old | new]
    elif isinstance(old, list) and isinstance(new, list) and all(isinstance(item, dict) for item in old + new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
        members = [(f"{path}[{key}]", key) for key in old | new]
    else:
        yield Difference(path=path, old=None if old is _ABSENT else old, new=None if new is _ABSENT else new)
        return
    for inner, key in members:
        yield from _differences(inner, old.get(key, _ABSENT), new.get(key, _ABSENT))


def _essence(edition: Edition) -> object:
    """Most signatures differ each time that they are made, which changes nothing."""
    signature = edition.signature
    return edition.card.replace(signatures=[]), edition.problems, signature.status, signature.keys
