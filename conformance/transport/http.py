"""JSON-RPC and HTTP+JSON, and the fetching of documents."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Final

import aiohttp
from yarl import URL

from conformance.clients import ProbeClient
from conformance.exchange import ProbeExchange, RecordedFrame, WireTranscript
from conformance.protocol import JSONRPC, Op
from conformance.redaction import HIDDEN, Secrets
from conformance.transport import dialects
from conformance.transport.sse import EventReader

REPLY_BYTES: Final = 16 * 1024 * 1024
NETWORK_ERRORS: Final = (aiohttp.ClientError, OSError, ValueError)
"""ValueError is what a URL or header that cannot be sent raises; both may come from the card."""

_ROUTINE_HEADERS: Final = frozenset(
    {"host", "accept", "accept-encoding", "user-agent", "content-length", "content-type", "connection", "traceparent"}
)


class ReplyTooLong(Exception):
    """The reply is longer than the suite reads."""


def describe(error: BaseException) -> str:
    """What went wrong, to follow a colon in a sentence."""
    text = str(error).rstrip(".")
    return (text[0].lower() + text[1:] if text.partition(" ")[0].istitle() else text) or type(error).__name__


async def perform(
    client: ProbeClient, exchange: ProbeExchange, headers: Mapping[str, str], secrets: Secrets
) -> AsyncGenerator[RecordedFrame, None]:
    interface, call = exchange.interface, exchange.call
    body: bytes | None
    if interface.binding == JSONRPC:
        exchange.request_id = uuid.uuid4().hex[:8] if call.body is None else None
        method, url = "POST", interface.url
        body = call.body or dialects.jsonrpc_body(interface, call, exchange.request_id or "")
    else:
        method, url, body = dialects.rest_request(interface, call)
    media_type = "application/json" if interface.legacy or interface.binding == JSONRPC else "application/a2a+json"
    headers = {"Accept": "text/event-stream" if call.op.streams else media_type, **headers}

    # The text of both versions subscribes with POST, and their protos with GET, so either will do.
    for last_try in (call.op is not Op.SUBSCRIBE or interface.binding == JSONRPC, True):
        sent = {**headers, "Content-Type": media_type} if body else headers
        async with _open(client, exchange, secrets, method, url, sent, body) as response:
            if response.status == 405 and not last_try:
                method, body = "GET", None
                continue
            if exchange.media_type != "text/event-stream":
                yield RecordedFrame.parse(await _whole(response, REPLY_BYTES))
                return
            reader = EventReader()
            async for chunk in _chunks(response, REPLY_BYTES):
                for data in reader.feed(chunk):
                    yield RecordedFrame.parse(data)
            return


async def fetch(
    client: ProbeClient, url: str, headers: Mapping[str, str], secrets: Secrets, *, limit: int, timeout: float
) -> tuple[str, WireTranscript]:
    """A document and where it was found, after at most five redirects."""
    async with asyncio.timeout(timeout):
        for _ in range(6):
            page = WireTranscript()
            async with _open(client, page, secrets, "GET", url, headers, None) as response:
                if response.status not in (301, 302, 303, 307, 308) or "location" not in page.headers:
                    page.frames.append(RecordedFrame.parse(await _whole(response, limit)))
                    break
            url = str(URL(url).join(URL(page.headers["location"])))
    return url, page


@asynccontextmanager
async def _open(
    client: ProbeClient,
    transcript: WireTranscript,
    secrets: Secrets,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
) -> AsyncIterator[aiohttp.ClientResponse]:
    head = [f"{method} {url}", *(f"{name}: {value}" for name, value in headers.items())]
    tail = ["", body.decode()] if body else []
    transcript.request = "\n".join(head + tail)
    response = await client.request(method, url, headers=headers, body=body)
    try:
        sent, ours = response.request_info, _ROUTINE_HEADERS | {name.lower() for name in headers}
        added = {name: value for name, value in sent.headers.items() if name.lower() not in ours}
        in_query = [value for name, value in sent.url.query.items() if name not in URL(url).query]
        for value in (*added.values(), *in_query):
            secrets.add(value)
        transcript.request = "\n".join([*head, *(f"{name}: {HIDDEN}" for name in added), *tail])
        transcript.status = response.status
        transcript.headers = {name.lower(): ", ".join(response.headers.getall(name)) for name in response.headers}
        yield response
    finally:
        response.release()


async def _chunks(response: aiohttp.ClientResponse, limit: int) -> AsyncIterator[bytes]:
    async for chunk in response.content.iter_any():
        if (limit := limit - len(chunk)) < 0:
            raise ReplyTooLong("the reply is longer than the suite reads")
        yield chunk


async def _whole(response: aiohttp.ClientResponse, limit: int) -> bytes:
    return b"".join([chunk async for chunk in _chunks(response, limit)])
