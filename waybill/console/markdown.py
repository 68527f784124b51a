"""Renders an answer's Markdown as HTML that holds no markup of the agent's and makes the browser fetch nothing."""

import re
from collections.abc import Sequence
from functools import cache
from html import escape
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_MOST_LINK_CHARACTERS = 200_000
"""One long address can be referred to thousands of times."""
_SHOWN_PATH = 60
_HEADINGS = {"h1": "h3", "h2": "h4", "h3": "h5", "h4": "h6", "h5": "h6"}
_BLANK_LINE = re.compile(r"\n[ \t]*\n")
_UNDER_A_HEADER = re.compile(r"[ \t>|:-]+")


def render(text: str) -> str:
    """Empty for a text that is too costly to render, which is then shown as it is."""
    if _most_cells(text) > len(text):
        return ""
    parser = _parser()
    tokens, room = parser.parse(text), _MOST_LINK_CHARACTERS
    for token in tokens:
        token.tag = _HEADINGS.get(token.tag, token.tag)  # They rank below the page's own.
        if alignment := str(token.attrs.pop("style", "")).partition(":")[2]:  # Pages allow no inline style.
            token.attrSet("class", f"to-{alignment}")
        for child in token.children or ():
            if address := str(child.attrs.get("href") or child.attrs.get("src") or ""):
                room -= len(address)
                child.meta["address"] = address if room >= 0 and _destination(address) else ""
    return str(parser.renderer.render(tokens, parser.options, {"open": []}))


def _most_cells(text: str) -> int:
    """The parser pads a table's short rows, so 1 KB under a wide header would make 65,000 cells."""
    cells = 0
    for block in _BLANK_LINE.split(re.sub(r"\r\n?", "\n", text)):
        columns = 0
        for line in block.split("\n"):
            cells += columns
            if _UNDER_A_HEADER.fullmatch(line):
                columns = max(columns, sum("-" in cell for cell in line.split("|")))
    return cells


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    for rule in (_link_open, _link_close, _image):
        parser.add_render_rule(rule.__name__.removeprefix("_"), rule)
    return parser


def _link_open(renderer: Any, tokens: Sequence["Token"], at: int, options: Any, env: dict[str, Any]) -> str:
    env["open"].append(tokens[at])
    return _opening(tokens[at].meta.get("address", ""))


def _link_close(renderer: Any, tokens: Sequence["Token"], at: int, options: Any, env: dict[str, Any]) -> str:
    opened = env["open"].pop()
    address = opened.meta.get("address", "")
    is_spelt_out = tokens[at - 2] is opened and tokens[at - 1].content.partition("://")[2] == _destination(address)
    return "</a>" if address and is_spelt_out else _closing(address)


def _image(renderer: Any, tokens: Sequence["Token"], at: int, options: Any, env: dict[str, Any]) -> str:
    """A link to the image, since fetching it would tell its host who is reading."""
    address = "" if env["open"] else tokens[at].meta.get("address", "")
    return f"{_opening(address)}[image: {escape(tokens[at].content or 'untitled')}]{_closing(address)}"


def _opening(address: str) -> str:
    return f'<a href="{escape(address)}" rel="noreferrer" target="_blank">' if address else ""


def _closing(address: str) -> str:
    return f'</a> <small class="leads" dir="ltr">({escape(_destination(address))})</small>' if address else ""


def _destination(address: str) -> str:
    """The host in full, and the start of the rest. Empty for what is no link to a site or a mailbox."""
    try:
        url = urlsplit(address)
    except ValueError:
        return ""
    if url.scheme == "mailto":
        return url.path
    if url.scheme not in ("http", "https") or not url.hostname:
        return ""
    rest = url.path + (f"?{url.query}" if url.query else "")
    return url.netloc.rpartition("@")[2] + rest[:_SHOWN_PATH] + "…" * (len(rest) > _SHOWN_PATH)
