"""A request's JSON body, within the limits on size, values and nesting, and within its caller's share of memory."""

import asyncio
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from a2a_wire.agent import Room
from a2a_wire.documents import BOM, MAX_VALUES, TooDeep, TooManyValues, parse, quote, weigh
from a2a_wire.errors import ContentTypeNotSupported, InvalidRequest, ParseError, RateLimited, TooLarge
from a2a_wire.media_types import bare_type

SMALL_BYTES: Final = 64 * 1024
"""A body of unknown size is read this far before room is made for the largest that it could be."""


@dataclass
class RequestLimits:
    """Read for each request, so they may be changed while serving."""

    body_bytes: int
    nesting: int
    values: int = MAX_VALUES
    body_seconds: float = 30


async def read_body(receive: Receive, headers: Mapping[str, str], limits: RequestLimits, room: Room) -> bytes:
    """Leaves `room` as large as the body will be once it is parsed."""
    declared, limit = headers.get("content-length", ""), limits.body_bytes
    coding = headers.get("content-encoding", "identity").strip().lower()
    expected = int(declared) if declared.isdecimal() else 0
    if expected > limit:
        raise _too_large(limit)
    if expected > SMALL_BYTES:
        await make_room(room, expected if coding == "identity" else limit)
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
        if not expected and size > SMALL_BYTES:
            await make_room(room, limit)
    body = b"".join(chunks)
    chunks.clear()
    if body and coding != "identity":
        body = await _decompress(body, coding, limit, room)
    try:
        large = len(body) > SMALL_BYTES
        weight = await asyncio.to_thread(weigh, body, limits.values) if large else weigh(body, limits.values)
    except TooManyValues:
        raise too_many_values(limits.values) from None
    await make_room(room, weight)
    room.resize(weight)
    return body


async def make_room(room: Room, weight: int) -> None:
    try:
        await room.grow(weight)
    except TimeoutError:
        raise no_room() from None


def read_json(body: bytes, headers: Mapping[str, str], max_depth: int) -> Any:
    media_type = bare_type(headers.get("content-type", ""))
    if media_type and not media_type.endswith(("/json", "+json", "/json-rpc")):
        raise ContentTypeNotSupported(f"The body's type is {quote(media_type)}. Send Content-Type: application/json.")
    try:
        return parse(body.removeprefix(BOM), max_depth)
    except TooDeep:
        raise too_deep(max_depth) from None
    except ValueError as error:
        raise ParseError(f"The body is not valid JSON: {error}.") from None


def too_deep(max_depth: int) -> InvalidRequest:
    return InvalidRequest(
        f"The request is nested more than {max_depth} levels deep (`limits.nesting`). Flatten its data."
    )


def too_many_values(most: int) -> TooLarge:
    return TooLarge(f"The request holds more than {most:,} values (`limits.values`). Send large data as a file.")


def no_room() -> RateLimited:
    return RateLimited(
        "Large requests and unfinished tasks take up your share of `limits.in_flight_bytes`. Try again later.",
        retry_after=5,
    )


async def _decompress(body: bytes, coding: str, limit: int, room: Room) -> bytes:
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise ContentTypeNotSupported(f"Content-Encoding {quote(coding)} is not supported. Use gzip, deflate or none.")
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # With either a gzip or a zlib header.
    try:
        plain = decompressor.decompress(body, SMALL_BYTES)
        if len(plain) == SMALL_BYTES <= limit and not decompressor.eof:
            await make_room(room, limit)
            plain += await asyncio.to_thread(
                decompressor.decompress, decompressor.unconsumed_tail, limit + 1 - len(plain)
            )
    except zlib.error as error:
        raise ParseError(f"The body is not valid {coding}: {error}.") from None
    if len(plain) > limit:
        raise _too_large(limit)
    if not decompressor.eof or decompressor.unused_data:
        raise ParseError(f"The body is not one whole {coding} stream.")
    return plain


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The request is larger than {limit:,} bytes (`limits.body_bytes`). Send a large file by its URL.")
