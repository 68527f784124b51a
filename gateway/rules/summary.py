"""What a task is about: the start of its request as one line, and the words by which it can be found."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, Final

from pydantic_core import from_json, to_json

SUMMARY_CHARACTERS: Final = 200
SEARCHED_CHARACTERS: Final = 2000
SEARCHED_WORDS: Final = 40

_PARSED_BYTES = 1024 * 1024
_ACCENTS = re.compile("[\u0300-\u036f]")
# Thai, Japanese and Chinese put no space between words, so each pair of characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|(?=([{_UNSPACED}]{{2}}))")
_ASCII_WORD = re.compile("[a-z0-9]+")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def request_text(command: bytes) -> str:
    """The start of a stored command's message: its texts, data and file names. Empty if the command is damaged."""
    try:
        start = from_json(command[:_PARSED_BYTES].decode(errors="ignore"), allow_partial="trailing-strings")
        text = " ".join(_texts(start["request"]["message"]["parts"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""
    return " ".join(_CONTROLS.sub(" ", text.lstrip()[:SEARCHED_CHARACTERS]).split())


def summary_of(text: str) -> str:
    return text if len(text) <= SUMMARY_CHARACTERS else text[: SUMMARY_CHARACTERS - 1].rstrip() + "…"


def words_of(text: str) -> list[str]:
    """The first distinct words, without case or accents. Their hashes are stored, so these rules are stored format."""
    if text.isascii():
        words = _ASCII_WORD.findall(text.lower())
    else:
        bare = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
        words = [match[0] or match[1] for match in _WORD.finditer(bare)]
    return list(dict.fromkeys(words))[:SEARCHED_WORDS]


def short_id(task_id: str) -> str:
    """As lists show it. An id begins with the time, so its end is what tells it from its neighbours."""
    return task_id[-8:]


def _texts(parts: list[dict[str, Any]]) -> Iterator[str]:
    for part in parts:
        yield to_json(part["data"]).decode() if "data" in part else part.get("text") or part.get("filename", "")
