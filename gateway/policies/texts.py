"""Reads a part's text or text file as UTF-8 bytes, and writes it back as it was encoded."""

import base64
import codecs
import re
from typing import Final

from a2a_wire.types import Part

FILE_BYTES: Final = 8 * 1024 * 1024
"""A larger upload or relayed file is not read."""

_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode(errors="replace")


def read_text(part: Part) -> bytes | None:
    """`None` for a file that is not text. Data and URLs have none. Encodings that extend ASCII are read as they are."""
    if part.raw is None:
        return to_bytes(part.text or "")
    content = base64.b64decode(part.raw)
    if encoding := _UTF16.get(content[:2]):
        content = content.decode(encoding, "replace").encode()
    return None if content.startswith(b"%PDF") or _CONTROL.search(content) else content


def with_text(part: Part, text: bytes) -> Part:
    if part.raw is None:
        return part.replace(text=to_text(text))
    if encoding := _UTF16.get(base64.b64decode(part.raw[:4])[:2]):
        text = to_text(text).encode(encoding)
    return with_content(part, text)


def with_content(part: Part, content: bytes) -> Part:
    return part.replace(url=None, raw=base64.b64encode(content).decode())
