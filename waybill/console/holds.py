"""What somebody needs to decide on a held task: why it is held, and exactly what approving it would send."""

import itertools
import re
from dataclasses import dataclass, replace
from typing import Any

from a2a_wire.types import Part, Task
from gateway.answer import Passage, is_gateways, is_prose, read_conversation
from gateway.api.views import TaskDetail
from waybill.console import chunks
from waybill.console.formatting import as_json, visible
from waybill.console.pieces import Pieces, pieces_of

_MOST_EXTRAS = 20_000
_PLACE = re.compile(r"p-([0-9]{1,9})")
_SHOWN = ("messageId", "artifactId", "role", "parts", "text", "data", "raw", "url", "filename", "mediaType")


@dataclass(frozen=True)
class HoldView:
    why: str
    pending: Pieces | None
    extras: str
    """As JSON: whatever is sent besides the parts' content, such as metadata."""
    extras_cut: bool


def read(detail: TaskDetail, task: Task, base_url: str) -> HoldView:
    """Whatever holds a task says why in the gateway's last message."""
    why = next((Passage(each.parts).text for each in reversed(read_conversation(task)) if is_gateways(each)), "")
    if not (carriers := _carriers(detail)):
        return HoldView(why, None, "", extras_cut=False)
    pieces = pieces_of(_parts(detail), "p", base_url)
    pieces = replace(pieces, shown=[replace(piece, text=visible(piece.text)) for piece in pieces.shown])
    documents = [each for carrier in carriers for each in (carrier, *carrier.get("parts", ()))]
    found = [*map(_unshown, documents), detail.pending_metadata and {"requestMetadata": detail.pending_metadata}]
    extras = "\n".join(dict.fromkeys(as_json(each) for each in found if each))
    return HoldView(why, pieces, visible(extras[:_MOST_EXTRAS]), len(extras) > _MOST_EXTRAS)


def find(detail: TaskDetail, place: str) -> Part | None:
    """The part at a piece's place. At `pending` is all that is held."""
    if place == "pending" and _carriers(detail):
        held = detail.pending_result or {"message": detail.pending, "metadata": detail.pending_metadata}
        return Part(data=held, filename="pending.json")
    match, parts = _PLACE.fullmatch(place), _parts(detail)
    return parts[int(match[1])] if match and int(match[1]) < len(parts) else None


def _carriers(detail: TaskDetail) -> list[dict[str, Any]]:
    """The message that is held on its way to the agent, or the messages and artifacts on their way back."""
    return [detail.pending] if detail.pending else detail.pending_result or []


def _parts(detail: TaskDetail) -> list[Part]:
    """A result that came a token at a time is one text."""
    parts = [Part.model_validate(part) for carrier in _carriers(detail) for part in carrier.get("parts", ())]
    if detail.pending:
        return parts
    joined: list[Part] = []
    for is_text, grouped in itertools.groupby(parts, is_prose):
        run = list(grouped)
        joined += [Part(text=chunks.joined_messages([part.text or "" for part in run]))] if is_text else run
    return joined


def _unshown(document: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in document.items() if name not in _SHOWN}
