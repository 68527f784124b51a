"""Parses JSON within limits on nesting and on the number of values.

Integers stay exact, and non-finite numbers are refused.
"""

import base64
import binascii
import math
from typing import Any, Final, TypeAlias

from pydantic_core import from_json, to_json

Document: TypeAlias = dict[str, Any]
"""A JSON object on its way between the wire and a type."""

BOM: Final = b"\xef\xbb\xbf"
MAX_VALUES: Final = 500_000
"""The default limit, which is also that of JSON found inside a string."""
VALUE_BYTES: Final = 32
"""What a parsed value adds to its document's weight. It takes more memory, as does each byte of the text."""

_QUOTED: Final = 200
TINY_BYTES: Final = 2000
"""Too few for more values than the lowest limit."""
_STEP_BYTES: Final = 256 * 1024


class TooDeep(Exception): ...


class TooManyValues(Exception): ...


def weigh(text: bytes, max_values: float = math.inf) -> int:
    """What a JSON text counts for in a budget of memory. Raises `TooManyValues` without building any of them."""
    if len(text) <= TINY_BYTES:
        return len(text)
    return len(text) + VALUE_BYTES * count_values(text, max_values)


def count_values(text: bytes, most: float) -> int:
    """Every value but the outermost follows a comma or opens a container, so it counts those outside strings."""
    if b"\\" in text and b'\\"' in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    count, strings, in_string = 1, 0, 0
    for start in range(0, len(text), _STEP_BYTES):
        pieces = text[start : start + _STEP_BYTES].split(b'"')
        bare = b'"'.join(pieces[in_string::2])
        count += sum(map(bare.count, (b",", b"[", b"{"))) - bare.count(b"[]") - bare.count(b"{}")
        in_string ^= (len(pieces) - 1) % 2
        strings += len(pieces) // 2
        if count > most or strings > 3 * most:  # JSON has two strings to a value at most, but this may not be JSON.
            raise TooManyValues
    return count


def parse(text: bytes, max_depth: int, max_values: float = math.inf) -> Any:
    """Raises `ValueError` for what is not JSON."""
    if len(text) > 2 * max_values:
        count_values(text, max_values)
    try:
        value = from_json(text, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            raise TooDeep from None
        raise
    check(value, max_depth)
    return value


def check(value: Any, max_depth: int) -> None:
    """Refuses nesting past the limit, and a number such as 1e999, which was read as infinity."""
    level = [value]
    depth = 0
    while level:
        below: list[Any] = []
        depth += 1
        for item in level:
            kind = type(item)
            if kind is dict or kind is list:
                if depth > max_depth:
                    raise TooDeep
                below += item.values() if kind is dict else item
            elif kind is float and not math.isfinite(item):
                raise ValueError("a number is out of range")
        level = below


def standard_base64(text: str) -> str | None:
    """The standard spelling of base64 that may be URL-safe, unpadded or in lines. `None` if it is not base64."""
    bare = "".join(text.split()).rstrip("=")
    try:
        return base64.b64encode(base64.b64decode(bare + "=" * (-len(bare) % 4), b"-_", validate=True)).decode()
    except (binascii.Error, ValueError):
        return None


def quote(value: Any) -> str:
    """The start of a received value, as one printable line for an error message."""
    data = value if isinstance(value, bytes) else to_json(value)
    text = " ".join(data[:_QUOTED].decode(errors="replace").split())
    printable = "".join(char if char.isprintable() else "\ufffd" for char in text)
    return (printable or "nothing") + ("…" if len(data) > _QUOTED else "")
