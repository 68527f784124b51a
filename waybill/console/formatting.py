"""The templates' filters, which format durations, times, money and counts."""

import json
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))
_JOINERS = r"\u200c\u200d\ufe0e\ufe0f"  # One or two at a time are part of many scripts' spelling, and of emoji.
_MAY_BE_INVISIBLE = re.compile(rf"[{_JOINERS}]{{3,}}|[^\t\n\r -~{_JOINERS}]")
_BLANK = re.compile(r"[\u034f\u115f\u1160\u3164\uffa0\ufe00-\ufe0f\U000e0000-\U000e0fff]")
"""Fillers, variation selectors and tags, not all of which Unicode counts as control or format characters."""


def duration(seconds: float) -> str:
    for size, unit in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{max(seconds, 0) * 1000:.0f} ms"


def relative(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for size, unit in (*_UNITS, (1, "s")):
        if abs(seconds) >= max(size, 5):
            return f"{int(seconds / size)} {unit} ago" if seconds > 0 else f"in {round(-seconds / size)} {unit}"
    return "just now"


def dollars(usd: float) -> str:
    """Cents, and finer where a model's price needs it."""
    whole, _, fraction = f"{usd:,.{2 if usd >= 1 else 4 if usd >= 0.001 else 6}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def count(number: int, noun: str = "") -> str:
    plural = noun[:-1] + "ies" if noun.endswith(("ry", "cy")) else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}" if noun else f"{number:,}"


def words(name: str) -> str:
    return name.replace("_", " ").replace("-", " ")


def as_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def visible(text: str) -> str:
    """Spells out the characters that a model reads and a person does not see."""

    def spelt(character: str) -> str:
        is_invisible = unicodedata.category(character) in ("Cf", "Cc") or _BLANK.match(character)
        return f"[U+{ord(character):04X}]" if is_invisible else character

    return _MAY_BE_INVISIBLE.sub(lambda match: "".join(map(spelt, match[0])), text)


FILTERS: dict[str, Callable[..., str]] = {
    each.__name__: each for each in (duration, relative, dollars, count, words, as_json, visible)
}
