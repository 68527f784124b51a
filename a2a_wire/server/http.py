"""The routes under /agents/{name}: JSON-RPC at the agent's URL, and HTTP+JSON below it."""

import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Final, TypeAlias
from urllib.parse import parse_qsl, quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from a2a_wire.agent import Call, Stream
from a2a_wire.error_forms import error_headers, http_error
from a2a_wire.errors import AgentNotFound
from a2a_wire.headers import VERSION, gather, read_call, write_extensions
from a2a_wire.large import LargeTask, large_tasks_in, write_around
from a2a_wire.operations import STREAMS, Operation
from a2a_wire.server.body import RequestLimits, read_body
from a2a_wire.server.disconnects import while_connected
from a2a_wire.server.dispatch import Directory, as_a2a_error
from a2a_wire.server.jsonrpc import JsonRpcExchange
from a2a_wire.server.replies import SLICE_BYTES, ChunkedResponse
from a2a_wire.server.rest import RestExchange
from a2a_wire.server.sse import EventStream, frame, raw_headers
from a2a_wire.server.validation import read_request
from a2a_wire.types import Streamed, Task

Exchange: TypeAlias = JsonRpcExchange | RestExchange

_RESUME_OPENS_WITHIN: Final = 2.0
"""Seconds until a resumed stream with no new event sends its headers, so the caller knows that it is connected."""


def http_routes(directory: Directory, limits: RequestLimits, *, keep_alive: float = 15.0) -> list[BaseRoute]:
    """Leaves an agent's `.well-known/` and `files/` to other routes, wherever those are in the list."""
    endpoint = _AgentEndpoint(directory, limits, keep_alive)
    below = Route("/agents/{name}/{path:path}", endpoint)
    below.path_regex = re.compile(r"^/agents/(?P<name>[^/]+)/(?P<path>(?!\.well-known/|files/).*)$", re.DOTALL)
    return [Route("/agents/{name}", endpoint), Route("/agents/.well-known/{file}", _missing_slash), below]


async def _missing_slash(request: Request) -> Response:
    hint = AgentNotFound(
        "This address names no agent. Some clients drop the last segment of a base URL that does not end with a slash: "
        "give yours the agent's URL as /agents/NAME/."
    )
    return JSONResponse(http_error(hint), 404)


class _AgentEndpoint:
    """Plain ASGI, since every task passes through here."""

    def __init__(self, directory: Directory, limits: RequestLimits, keep_alive: float) -> None:
        self._directory = directory
        self._limits = limits
        self._keep_alive = keep_alive

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = gather([(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]])
        exchange = _exchange(scope, headers)
        dialect = exchange.dialect
        events = room = large = None
        try:
            requester = await self._directory(headers)
            agent, room = await requester.agent(scope["path_params"]["name"]), requester.room()
            operation, params = exchange.read(
                await read_body(receive, headers, self._limits, room), self._limits.nesting
            )
            call = read_call(dialect, headers)
            call.room = room
            if operation in STREAMS:
                events = EventStream(receive, send, lambda: write_extensions(dialect, call.activated), self._keep_alive)
            started = dialect.invoke(agent, operation, read_request(dialect, operation, params), call)
            del params  # The call may last long.
            if events:
                await events.run(_frames(started, exchange), open_within=self._opens_within(call))
                return
            if operation is Operation.SEND:  # A caller who leaves ends its wait, and not its task.
                started = while_connected(receive, started)
            result = await started
            status, reply_headers = 200, write_extensions(dialect, call.activated)
            if large_tasks_in(result):
                large = await _large_reply(result, exchange, operation, reply_headers)
            else:
                body = exchange.wrap(dialect.encoding.write_result(operation, result))
        except ClientDisconnect:
            return
        except Exception as failure:
            error = as_a2a_error(failure)
            status, reply_headers, body = exchange.refuse(error)
            if events and events.in_frame:  # Closing the connection is the only way left to say so.
                return
            if events and (events.opened or (dialect.refuses_in_stream and status == 200)):
                await events.close(exchange.error_event + frame(body))
                return
            reply_headers |= error_headers(error)
        finally:
            if room:
                room.resize(0)
        if large:
            await large(scope, receive, send)
            return
        reply_headers |= {"content-type": exchange.media_type, "content-length": str(len(body))}
        await send({"type": "http.response.start", "status": status, "headers": raw_headers(reply_headers)})
        await send({"type": "http.response.body", "body": body})

    def _opens_within(self, call: Call) -> float:
        return self._keep_alive if call.last_event_id is None else min(self._keep_alive, _RESUME_OPENS_WITHIN)


def _exchange(scope: Scope, headers: Mapping[str, str]) -> Exchange:
    query = dict(parse_qsl(scope["query_string"].decode("latin-1"))) if scope["query_string"] else {}
    version = headers.get(VERSION) or next((value for name, value in query.items() if name.lower() == VERSION), "")
    path = scope["path_params"].get("path", "")
    if not path.strip("/"):
        return JsonRpcExchange(scope["method"], version.strip(), headers)
    # An id may hold an encoded slash, which only the raw path tells from a real one.
    raw_path = (scope.get("raw_path") or b"").decode("latin-1")
    below = raw_path.partition(f"/agents/{scope['path_params']['name']}/")[2] or quote(path, safe="/:")
    return RestExchange(scope["method"], "/" + below, query, version.strip(), headers)


async def _large_reply(result: object, exchange: Exchange, operation: Operation, headers: dict[str, str]) -> Response:
    encoding = exchange.dialect.encoding
    chunks = write_around(result, encoding, lambda outer: exchange.wrap(encoding.write_result(operation, outer)))
    return await ChunkedResponse.begin(chunks, headers | {"content-type": exchange.media_type})


async def _frames(stream: Stream, exchange: Exchange) -> AsyncGenerator[bytes, None]:
    encoding = exchange.dialect.encoding

    def write(seq: int | None, task: Task) -> bytes:
        return frame(exchange.wrap(encoding.write_event(Streamed(task))), seq)

    ready = bytearray()
    async with aclosing(stream):
        async for streamed in stream:
            is_last = streamed.final and exchange.dialect.closes_after_turn
            if type(streamed.event) is LargeTask:
                async with aclosing(write_around(streamed.event, encoding, partial(write, streamed.seq))) as chunks:
                    async for chunk in chunks:
                        yield chunk
                        del chunk
            else:
                ready += frame(exchange.wrap(encoding.write_event(streamed)), streamed.seq)
                if is_last or not streamed.has_next or len(ready) >= SLICE_BYTES:
                    yield _taken(ready)
            if is_last:
                return
            del streamed  # Its memory goes back to the budget when the next is asked for.


def _taken(ready: bytearray) -> bytes:
    data = bytes(ready)
    ready.clear()
    return data
