"""The parts of a message or an artifact, cut into pieces that a page can show. A page's size stays bounded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from a2a_wire.types import Part
from gateway.answer import is_prose, size_of
from gateway.rules.file_urls import read_file_url
from waybill.console import markdown
from waybill.console.formatting import as_json

PICTURES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
"""Not SVG, which can hold a script."""

_MOST_PIECES = 500
_MOST_CHARACTERS = 50_000
_LEAST_CHARACTERS = 200
_MAY_BE_MARKDOWN = ("", "text/plain", "text/markdown")


@dataclass(frozen=True)
class ShownPart:
    kind: Literal["text", "data", "file", "picture", "link"]
    text: str
    """The words, the JSON, the file's name or the URL."""
    place: str
    """Where it is in its task, for downloading it."""
    about: str = ""
    cut: bool = False
    html: str = ""
    """The text as rendered Markdown."""


@dataclass(frozen=True)
class Pieces:
    shown: list[ShownPart]
    left_out: int

    def as_markdown(self) -> "Pieces":
        def rendered(piece: ShownPart) -> ShownPart:
            is_markdown = piece.kind == "text" and piece.about.partition(";")[0].strip().lower() in _MAY_BE_MARKDOWN
            return replace(piece, html=markdown.render(piece.text)) if is_markdown else piece

        return Pieces([*map(rendered, self.shown)], self.left_out)


def pieces_of(parts: Sequence[Part], place: str, base_url: str) -> Pieces:
    """Once the room for text is used up, each further part still shows its start, and can be downloaded."""
    shown, room = [], _MOST_CHARACTERS
    for number, part in enumerate(parts[:_MOST_PIECES]):
        piece, most = _piece(part, f"{place}-{number}", base_url), max(room, _LEAST_CHARACTERS)
        if len(piece.text) > most:
            piece = replace(piece, kind="data" if piece.kind == "data" else "text", text=piece.text[:most], cut=True)
        shown.append(piece)
        room -= len(piece.text)
    return Pieces(shown, len(parts) - len(shown))


def _piece(part: Part, place: str, base_url: str) -> ShownPart:
    name, about = part.filename[:200] or "file", part.media_type[:100]
    if is_prose(part):
        return ShownPart("text", part.text or "", place, about)
    if part.has_data:
        return ShownPart("data", as_json(part.data), place)
    if (size := size_of(part)) is not None:
        about = f"{about}, {size:,} bytes".lstrip(", ")
        return ShownPart("picture" if part.media_type in PICTURES else "file", name, place, about)
    if read_file_url(base_url, url := part.url or ""):  # Its own address needs a key, which no browser sends.
        return ShownPart("file", name, place, about)
    if url.startswith(("https://", "http://")):
        return ShownPart("link", url, place, ", ".join(filter(None, (part.filename[:200], about))))
    return ShownPart("text", url, place, "text/uri-list")
