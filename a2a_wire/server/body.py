"""A request's JSON body, within the limits on size and nesting."""

import zlib
from collections.abc import Mapping
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from a2a_wire.documents import BOM, TooDeep, parse, quote
from a2a_wire.errors import ContentTypeNotSupported, InvalidRequest, ParseError, TooLarge


async def read_body(receive: Receive, headers: Mapping[str, str], limit: int) -> bytes:
    declared = headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(limit)
    chunks: list[bytes] = []
    size = 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > limit:
            raise _too_large(limit)
        if not message.get("more_body"):
            break
    body = b"".join(chunks)
    coding = headers.get("content-encoding", "identity").strip().lower()
    return body if coding == "identity" or not body else _decompress(body, coding, limit)


def read_json(body: bytes, headers: Mapping[str, str], max_depth: int) -> Any:
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type and not media_type.endswith(("/json", "+json", "/json-rpc")):
        raise ContentTypeNotSupported(f"The body's type is {quote(media_type)}. Send Content-Type: application/json.")
    try:
        return parse(body.removeprefix(BOM), max_depth)
    except TooDeep:
        raise too_deep(max_depth) from None
    except ValueError as error:
        raise ParseError(f"The body is not valid JSON: {error}.") from None


def too_deep(max_depth: int) -> InvalidRequest:
    return InvalidRequest(f"The request is nested more than {max_depth} levels deep. Flatten its data.")


def _decompress(body: bytes, coding: str, limit: int) -> bytes:
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise ContentTypeNotSupported(f"Content-Encoding {quote(coding)} is not supported. Use gzip, deflate or none.")
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # With either a gzip or a zlib header.
    try:
        plain = decompressor.decompress(body, limit + 1)
    except zlib.error as error:
        raise ParseError(f"The body is not valid {coding}: {error}.") from None
    if len(plain) > limit:
        raise _too_large(limit)
    if not decompressor.eof or decompressor.unused_data:
        raise ParseError(f"The body is not one whole {coding} stream.")
    return plain


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The request is larger than {limit:,} bytes. Send a large file by its URL.")
