"""Reads a part's text or text file as UTF-8 bytes, and writes it back as it was encoded."""

import base64
import binascii
import codecs
import re
from typing import Final
from urllib.parse import unquote_to_bytes

from a2a_wire.types import Part

FILE_BYTES: Final = 8 * 1024 * 1024
"""A larger upload or relayed file is not read."""

_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_DATA_URL = re.compile(r"data:(?P<type>[^,]*?)(?P<base64>;base64)?,", re.IGNORECASE)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode(errors="replace")


def read_text(part: Part) -> bytes | None:
    """`None` for a file that is not text. Data and links have none. Encodings that extend ASCII are read as is."""
    if part.text is not None:
        return to_bytes(part.text)
    content = _content(part)
    if encoding := _UTF16.get(content[:2]):
        content = content.decode(encoding, "replace").encode()
    return None if content.startswith(b"%PDF") or _CONTROL.search(content) else content


def with_text(part: Part, text: bytes) -> Part:
    if part.text is not None:
        return part.replace(text=to_text(text))
    if encoding := _UTF16.get(_content(part)[:2]):
        text = to_text(text).encode(encoding)
    if inline := _DATA_URL.match(part.url or ""):
        part = part.replace(media_type=part.media_type or inline["type"])
    return with_content(part, text)


def _content(part: Part) -> bytes:
    """A file's bytes, if the part holds them as `raw` or as a `data:` URL."""
    if not (inline := _DATA_URL.match(part.url or "")):
        return base64.b64decode(part.raw or "")
    content = unquote_to_bytes(to_bytes(inline.string[inline.end() :]))
    try:
        return base64.b64decode(content + b"==", b"-_") if inline["base64"] else content
    except binascii.Error:
        return b"\0"  # It is no text.


def with_content(part: Part, content: bytes) -> Part:
    return part.replace(url=None, raw=base64.b64encode(content).decode())
