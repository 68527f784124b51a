"""The HTTP calls to a chat endpoint, through the egress guard and with the agent's credential."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from urllib.parse import urlsplit, urlunsplit

import aiohttp
from pydantic_core import to_json

from a2a_wire.client.failures import http_failure
from a2a_wire.client.http import describe_failure
from a2a_wire.client.responses import BROKEN, NOTHING_SENT, read_head, read_short
from a2a_wire.documents import BOM, Document, quote
from a2a_wire.errors import LinkBroken, NotDelivered, Oversized, Unreadable
from a2a_wire.framing import TooLong, framing_of
from adapters.chat.chunks import ChatChunk, read_chunk
from foundation.outbound import HttpClient

_PROBE_SECONDS = 10
_ERROR_BYTES = 64 * 1024


class RequestRefused(Exception):
    """The endpoint will not take this request, and would not if it were sent again."""


class ChatEndpoint:
    def __init__(self, url: str, http: HttpClient) -> None:
        """`url` is the API's base, or that of its completions. A query, such as an API version, is kept."""
        parts = urlsplit(url)
        base = parts.path.rstrip("/").removesuffix("/chat/completions")
        self._completions = urlunsplit(parts._replace(path=f"{base}/chat/completions"))
        self._models = urlunsplit(parts._replace(path=f"{base}/models"))
        self._http = http

    async def probe(self, *, has_key: bool) -> None:
        """Asks for the list of models, which costs no tokens. Not every endpoint has one, or shows it to every key."""
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                with _as_link_errors():
                    response = await self._http.request("GET", self._models)
        except TimeoutError:
            raise NotDelivered("It did not answer in time.") from None
        response.release()
        if (response.status == 401 and has_key) or response.status > 501:
            raise http_failure(response.status, response.headers, b"", None, about_task=False)

    @contextlib.asynccontextmanager
    async def complete(self, body: Document, headers: Mapping[str, str]) -> AsyncIterator[aiohttp.ClientResponse]:
        """Gives the response once the request has been taken. Leaving hangs up, which stops the model."""
        headers = {**headers, "content-type": "application/json", "accept": "text/event-stream"}
        with _as_link_errors():
            async with await self._http.request(
                "POST", self._completions, headers=headers, body=to_json(body)
            ) as reply:
                if reply.status != 200:
                    raise await _failure(reply)
                yield reply


async def chunks_of(response: aiohttp.ClientResponse, limit: int) -> AsyncGenerator[list[ChatChunk], None]:
    """Gives together the chunks that have arrived together. An endpoint that does not stream gives one."""
    data = (await read_head(response)).removeprefix(BOM)
    framer = framing_of(response.content_type, data, limit)
    try:
        while True:
            frames = [frame.data for frame in (framer.feed(data) if data else framer.end())]
            if b"[DONE]" in frames:
                yield [*map(read_chunk, frames[: frames.index(b"[DONE]")]), ChatChunk(finish_reason="done")]
                return
            yield [read_chunk(frame) for frame in frames]
            if not data:
                return
            data = await response.content.readany()
    except TooLong:
        raise Oversized(f"The chat endpoint sent a chunk of more than {limit:,} bytes.") from None


async def _failure(response: aiohttp.ClientResponse) -> Exception:
    status, body = response.status, await read_short(response, _ERROR_BYTES)
    if status not in range(400, 500) or status in (401, 403, 408, 429):
        return http_failure(status, response.headers, body, None, about_task=False)
    said = None
    with contextlib.suppress(Unreadable):
        said = read_chunk(body).error
    hint = " Check `chat.model`, and `chat.url`, which usually ends in /v1." if status in (404, 405) else ""
    return RequestRefused(f"The chat endpoint answered HTTP {status}: {(said or quote(body)).rstrip('.')}.{hint}")


@contextlib.contextmanager
def _as_link_errors() -> Iterator[None]:
    try:
        yield
    except NOTHING_SENT as error:
        raise NotDelivered(f"The chat endpoint could not be reached: {describe_failure(error)}") from None
    except BROKEN as error:
        raise LinkBroken(f"The connection to the chat endpoint broke: {describe_failure(error)}") from None
