"""Versions of an agent's card: what differs between two, and whether a new one is used at once or needs approval."""

from collections.abc import Iterator
from typing import Any

from agent_cards.model import AgentCapabilities, AgentCard
from registry.addresses import origin_of
from registry.fields import FrozenModel
from registry.records import AgentRecord, CheckedCard, HeldCard

_ABSENT: Any = object()


class Difference(FrozenModel):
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


def with_card(record: AgentRecord, checked_card: CheckedCard, *, approved: bool = False) -> AgentRecord:
    """The record with this card serving, or held for approval. With `approved`, it is never held."""
    if record.has_card and _comparable(checked_card) == _comparable(record.checked_card):
        return record.replace(held=None, refused=None)
    reasons = () if approved or not record.has_card else tuple(reasons_to_hold(record, checked_card))
    last = record.unserved
    seen = last if last and _comparable(checked_card) == _comparable(last.checked_card) else None
    if seen and record.refused and record.has_card and not approved:
        return record
    version = seen.version if seen else record.last_version + 1
    held = seen or HeldCard(version=version, reasons=reasons, checked_card=checked_card)
    record = record.replace(last_version=version, held=held, refused=None)
    return record if reasons else with_held_card_serving(record, held)


def with_held_card_serving(record: AgentRecord, held: HeldCard) -> AgentRecord:
    return record.replace(**dict(held.checked_card), version=held.version, held=None, refused=None)


def reasons_to_hold(old: AgentRecord, new: CheckedCard) -> Iterator[str]:
    if old.settings.hold_cards:
        yield "a change, since every change of this agent's card is held"
    known = {origin_of(each.url) for each in old.card.supported_interfaces}
    if moved := sorted({origin_of(each.url) for each in new.card.supported_interfaces} - known):
        yield f"a new endpoint host: {', '.join(moved[:5])}"
    was, now = old.signature, new.signature
    if old.settings.signature.follow_rotation and was.status == now.status == "verified":
        return  # Only a pinned key or its successor can have verified it.
    lost = was.status == "verified" or now.status == "unsigned" or (was.keys and not now.keys)
    if now.keys and set(was.keys).isdisjoint(now.keys) and (was.keys or now.status == "verified"):
        yield f"a new signer: {now.signer}"
    elif was.status != now.status and lost:
        yield f"a lost signature: the card was {was.status}, and is now {now.status}"


def differences(old: CheckedCard, new: CheckedCard) -> list[Difference]:
    def document(checked_card: CheckedCard) -> dict[str, Any]:
        signature = checked_card.signature.model_dump(include={"status", "signer"})
        return checked_card.card.replace(signatures=[]).to_dict() | {"signature": signature}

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


def _comparable(checked_card: CheckedCard) -> object:
    """The card without its signature's bytes, which may differ each time that the same card is signed."""
    signature = checked_card.signature
    return checked_card.card.replace(signatures=[]), checked_card.problems, signature.status, signature.keys
