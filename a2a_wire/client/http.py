"""The JSON-RPC and HTTP+JSON bindings, as a client (spec 9, 11)."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Final, Protocol
from urllib.parse import quote, urlencode

import aiohttp
from pydantic_core import to_json

from a2a_wire.agent import Call
from a2a_wire.capture import Capture
from a2a_wire.client.envelopes import results_in
from a2a_wire.client.failures import http_failure
from a2a_wire.client.responses import BROKEN, NOTHING_SENT, read_head, read_short
from a2a_wire.client.room import UNCOUNTED_BYTES, room_to_parse, room_to_read
from a2a_wire.client.transport import Link, Reply, SizeLimit
from a2a_wire.documents import BOM, TooDeep, parse
from a2a_wire.errors import LinkBroken, NotDelivered, Unreadable
from a2a_wire.framing import LineFramer, SseFramer, TooLong, framing_of
from a2a_wire.headers import event_id, read_extensions, write_call
from a2a_wire.media_types import bare_type
from a2a_wire.operations import SENDS, STREAMS, Operation
from a2a_wire.types import Model
from agent_cards.model import HTTP_JSON

_MAX_ERROR_BYTES: Final = 256 * 1024
_IN_THE_PATH: Final = frozenset({"id", "taskId", "name", "parent", "tenant"})


class Http(Protocol):
    async def request(
        self, method: str, url: str, *, headers: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> aiohttp.ClientResponse: ...


class _HttpTransport(ABC):
    def __init__(self, link: Link, http: Http) -> None:
        self._link = link
        self._http = http

    @abstractmethod
    async def _request(
        self, operation: Operation, request: Model, headers: dict[str, str], call: Call
    ) -> aiohttp.ClientResponse: ...

    async def exchange(
        self, operation: Operation, request: Model, call: Call, limit: SizeLimit
    ) -> AsyncGenerator[Reply, None]:
        link = self._link
        streams = operation in STREAMS
        lists = not streams and operation is not Operation.SEND
        headers = write_call(link.dialect, call)
        headers["accept"] = "text/event-stream" if streams else "application/json"
        try:
            response = await self._request(operation, request, headers, call)
        except NOTHING_SENT as error:
            raise NotDelivered(f"The agent could not be reached: {describe_failure(error)}") from None
        except BROKEN as error:
            raise LinkBroken(
                f"The connection to the agent broke before it answered: {describe_failure(error)}"
            ) from None
        try:
            if capture := call.capture:
                _note_reply(capture, response)
            if "Set-Cookie" in response.headers:
                call.cookies = response.cookies
            if not 200 <= response.status < 300:
                raise await self._failure(response, operation, call.capture)
            limit.allow_repeat(call.known_bytes + int(response.request_info.headers.get("Content-Length", 0)))
            call.activated = read_extensions(response.headers)
            chunk = self._without_bom(await read_head(response), call)
            media_type = bare_type(response.headers.get("Content-Type", ""))
            framing = framing_of(media_type, chunk, limit.size)
            if type(framing) is SseFramer and streams:
                if media_type != "text/event-stream":
                    link.report(call, "framing")
            elif isinstance(framing, LineFramer):
                link.report(call, "framing")
            while True:
                frames = capture.feed(framing, chunk) if capture else framing.feed(chunk) if chunk else framing.end()
                for frame in frames:
                    if frame.data == b"[DONE]":
                        link.report(call, "chatter")
                        return
                    seq = event_id(frame.id.decode("latin-1")) if frame.id else None
                    size = len(frame.data)
                    if call.room and size > UNCOUNTED_BYTES:
                        await room_to_parse(call.room, frame.data, limit)
                    for value in results_in(frame, link, call, limit, lists=lists):
                        if streams and not isinstance(framing, LineFramer):
                            link.report(call, "framing")
                        limit.check(len(frame.data))
                        yield Reply(value, size, seq)
                        size, framing.limit = 0, limit.size
                        del value
                    del frame  # It may be large, and the next long in coming.
                if not chunk:
                    return
                if call.room and (read := framing.pending) > UNCOUNTED_BYTES:
                    await room_to_read(call.room, read, response.content_length or 0, link.max_event)
                elif call.room and streams and call.room.weight:
                    call.room.resize(0)
                chunk = await response.content.readany()
        except TooLong:
            raise limit.error() from None
        except BROKEN as error:
            if isinstance(error.__cause__ or error, aiohttp.http_exceptions.ContentEncodingError):
                raise Unreadable("The agent's reply is not compressed as its Content-Encoding says.") from None
            raise LinkBroken(f"The connection to the agent broke: {describe_failure(error)}") from None
        finally:
            response.release()

    def _without_bom(self, head: bytes, call: Call) -> bytes:
        if head.startswith(BOM):
            self._link.report(call, "encoding")
            if call.capture:
                call.capture.read(BOM)
        return head.removeprefix(BOM)

    async def _failure(
        self, response: aiohttp.ClientResponse, operation: Operation, capture: Capture | None
    ) -> Exception:
        body, document = await read_short(response, _MAX_ERROR_BYTES), None
        with suppress(ValueError, TooDeep):
            document = parse(body.removeprefix(BOM).strip().removeprefix(b"data:"), self._link.max_depth)
        if capture:
            capture.read(body)
            capture.end_frame()
            capture.is_complete = response.content.at_eof()
        # A bare 404 is about a task only if the path names one, or if it says so.
        names_task = self._link.dialect.binding == HTTP_JSON and "{" in self._link.dialect.names[operation]
        about_task = names_task or (operation in SENDS and b"task" in body.lower())
        return http_failure(response.status, response.headers, body, document, about_task=about_task)


class JsonRpcTransport(_HttpTransport):
    def __init__(self, link: Link, http: Http) -> None:
        super().__init__(link, http)
        self._ids = itertools.count(1)

    async def _request(
        self, operation: Operation, request: Model, headers: dict[str, str], call: Call
    ) -> aiohttp.ClientResponse:
        link = self._link
        method, params = link.dialect.names[operation], link.params(operation, request)
        body = to_json({"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params})
        headers["content-type"] = "application/json"
        if call.capture:
            call.capture.sent("POST", link.interface.url, headers.items(), body)
        return await self._http.request("POST", link.interface.url, headers=headers, body=body)


class RestTransport(_HttpTransport):
    async def _request(
        self, operation: Operation, request: Model, headers: dict[str, str], call: Call
    ) -> aiohttp.ClientResponse:
        *verbs, template = self._link.dialect.names[operation].split()
        response = await self._attempt(verbs[0], template, operation, request, headers, call)
        if response.status == 405 and len(verbs) > 1:
            response.release()
            return await self._attempt(verbs[1], template, operation, request, headers, call)
        return response

    async def _attempt(
        self, verb: str, template: str, operation: Operation, request: Model, headers: dict[str, str], call: Call
    ) -> aiohttp.ClientResponse:
        link = self._link
        base, _, query = link.interface.url.partition("?")
        path = template.format(
            id=_segment(getattr(request, "id", "")), taskId=_segment(getattr(request, "task_id", ""))
        )
        url = base.rstrip("/") + (f"/{_segment(link.tenant)}" if link.tenant else "") + path
        params = link.params(operation, request)
        body = None
        if verb == "POST":
            # Plain JSON: every server reads it, and some frameworks leave a body of any other type unparsed.
            body, headers = to_json(params), headers | {"content-type": "application/json"}
        else:
            listed = {name: "true" if value is True else value for name, value in params.items()}
            stated = urlencode({name: value for name, value in listed.items() if name not in _IN_THE_PATH})
            query = "&".join(filter(None, (query, stated)))
        url = f"{url}?{query}" if query else url
        if call.capture:
            call.capture.sent(verb, url, headers.items(), body or b"")
        return await self._http.request(verb, url, headers=headers, body=body)


def _note_reply(capture: Capture, response: aiohttp.ClientResponse) -> None:
    """Only a response tells what the request finally was, with its credential and after any redirect."""
    sent = response.request_info
    capture.url, capture.request_headers = str(sent.url), list(sent.headers.items())
    capture.replied(response.status, response.headers.items())


def _segment(text: str) -> str:
    return quote(text, safe="")


def describe_failure(error: BaseException) -> str:
    """Describes an error without its URL, whose query may hold an API key."""
    if isinstance(error, aiohttp.ClientResponseError):
        return " ".join(error.message.split())[:200] or "it did not answer in HTTP"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "connecting timed out"
    if isinstance(error, aiohttp.InvalidURL):
        return "its URL is not valid"
    return str(error) or type(error).__name__
