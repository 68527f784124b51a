"""Reads the start of an HTTP response's body, and names the ways in which a request can fail."""

from contextlib import suppress
from typing import Final

import aiohttp

from a2a_wire.framing import can_detect_framing

NOTHING_SENT: Final = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, ConnectionRefusedError)
BROKEN: Final = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


async def read_short(response: aiohttp.ClientResponse, most: int) -> bytes:
    """A body that should be short, such as an error's. It stops once it has `most` bytes, or the connection breaks."""
    body = bytearray()
    with suppress(*BROKEN):
        while len(body) < most and (chunk := await response.content.readany()):
            body += chunk
    return bytes(body)


async def read_head(response: aiohttp.ClientResponse) -> bytes:
    """Enough of the body to choose its framing by."""
    head = b""
    while not can_detect_framing(head) and (chunk := await response.content.readany()):
        head += chunk
    return head
