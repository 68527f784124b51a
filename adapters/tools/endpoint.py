"""`/mcp`: admits a request, and hands it to the SDK's Streamable HTTP transport."""

import contextlib
import json
import math
import secrets
import sys
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import Self
from urllib.parse import urlsplit

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import INTERNAL_ERROR, INVALID_REQUEST
from pydantic_core import from_json
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from a2a_wire.documents import BOM
from a2a_wire.errors import A2AError, RateLimited, TooLarge
from a2a_wire.server.body import RequestLimits, make_room, read_body
from a2a_wire.server.replies import at_clients_pace
from adapters.tools.host import Host
from adapters.tools.server import HOST, ToolServer
from foundation.authentication import Authenticator, NotAuthenticated
from foundation.database import StoreUnavailable
from foundation.fair_share import Claim, FairShare
from foundation.rates import Throttle

_SESSION = "mcp-session-id"
_ALREADY_LIMITED = sys.maxsize
"""A body reaches the SDK only after it has been read within `limits.body_bytes`."""
_NO_NODE = "0"
MOST_SESSIONS = 2000
_MAX_ENVELOPE_VALUES = 5000
_SDK_COPIES = 2
"""The SDK keeps a request's text beside what it parses from it."""
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


class _Refusal(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        error = {"code": INTERNAL_ERROR if status >= 500 else INVALID_REQUEST, "message": message}
        self.response = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, headers)


class McpEndpoint:
    """An ASGI app.

    A 2026 request is stateless. A 2025 session lives in the process that opened it, and its id starts with that
    process's id. Other nodes, and a node at its session limit, serve such requests statelessly. The host then loses
    only elicitation and notifications of changes to its tool list.
    """

    def __init__(
        self,
        server: ToolServer,
        authenticator: Authenticator,
        throttle: Throttle,
        incoming: FairShare,
        limits: RequestLimits,
        *,
        base_url: str,
        wait_seconds: float,
        several_nodes: bool,
    ) -> None:
        self._authenticator = authenticator
        self._throttle = throttle
        self._origins = _own_origins(base_url)
        self._wait_seconds = wait_seconds
        self._incoming = incoming
        self._limits = limits
        self._several_nodes = several_nodes
        self._node = secrets.token_hex(4)
        self._sessions = StreamableHTTPSessionManager(
            server, max_request_body_size=_ALREADY_LIMITED, max_sessions=MOST_SESSIONS
        )
        self._stateless = StreamableHTTPSessionManager(server, max_request_body_size=_ALREADY_LIMITED, stateless=True)
        # A resource is sent as plain JSON, since the Python client refuses an SSE event over 1 MiB.
        self._resource_reads = StreamableHTTPSessionManager(server, stateless=True, json_response=True)

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Self]:
        async with contextlib.AsyncExitStack() as stack:
            for manager in (self._sessions, self._stateless, self._resource_reads):
                running = manager.run()
                await running.__aenter__()
                # Its task group is not shown an error from outside, which it would wrap in an exception group.
                stack.push_async_callback(running.__aexit__, None, None, None)
            yield self

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            host = await self._admit(request := Request(scope))
            with Claim(self._incoming, host.caller.id) as room:
                body = await self._read(request, receive, room)
                await self._serve(replace(host, room=room), body, scope, receive, at_clients_pace(send))
                host.waits.end()
        except _Refusal as refusal:
            await refusal.response(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _serve(self, host: Host, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        # The SDK keeps a session to the user who opened it.
        user = AuthenticatedUser(AccessToken(token="", client_id=host.caller.id, scopes=[]))
        scope = {**scope, HOST: host, "user": user}
        headers = MutableHeaders(scope=scope)
        del headers["content-encoding"]
        headers["content-length"] = str(len(body))

        node, _, own_id = headers.get(_SESSION, "").partition(".")
        if node and _reads_a_resource(body):
            manager = self._resource_reads
        elif node == _NO_NODE or (node not in ("", self._node) and self._several_nodes):
            manager = self._stateless
        else:
            manager = self._sessions
        if manager is not self._sessions:
            del headers[_SESSION]
        elif node == self._node:
            headers[_SESSION] = own_id
        full = False

        async def send_with_node(message: Message) -> None:
            nonlocal full
            if message["type"] == "http.response.start":
                full = message["status"] == 503
                if _SESSION in (answer := MutableHeaders(scope=message)):
                    answer[_SESSION] = f"{self._node}.{answer[_SESSION]}"
            if not full:
                await send(message)

        async def send_with_no_node(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[_SESSION] = f"{_NO_NODE}.{secrets.token_hex(16)}"
            await send(message)

        await manager.handle_request(scope, _replaying(body, receive), send_with_node)
        if full:  # Many hosts never end their sessions. That must not shut the others out.
            await self._stateless.handle_request(scope, _replaying(body, receive), send_with_no_node)

    async def _admit(self, request: Request) -> Host:
        if (origin := request.headers.get("origin")) is not None and origin.lower() not in self._origins:
            raise _Refusal(403, "Requests from other sites' web pages are refused. Connect from a program instead.")
        try:
            caller = await self._authenticator.authenticate(request.headers, resource="/mcp")
        except NotAuthenticated as error:
            raise _Refusal(error.status, error.message, {"WWW-Authenticate": error.challenge}) from None
        except StoreUnavailable as error:
            raise _Refusal(503, str(error), {"Retry-After": "1"}) from None
        if throttled := self._throttle.admit(caller.id, caller.workspaces):
            raise _Refusal(429, throttled.message, {"Retry-After": str(math.ceil(throttled.retry_after))})
        try:
            return Host.from_url(caller, request.query_params, self._wait_seconds)
        except (ValueError, A2AError) as error:
            raise _Refusal(400, str(error)) from None

    async def _read(self, request: Request, receive: Receive, room: Claim) -> bytes:
        try:
            body = (await read_body(receive, request.headers, self._limits, room)).removeprefix(BOM)
            await make_room(room, _SDK_COPIES * room.weight)
            _check_envelope(body)
            return body
        except RateLimited as error:
            raise _Refusal(429, error.message, {"Retry-After": f"{error.retry_after:g}"}) from None
        except A2AError as error:
            raise _Refusal(413 if isinstance(error, TooLarge) else 400, str(error)) from None


def _check_envelope(body: bytes) -> None:
    """Limits the values outside a tool's arguments, since the SDK's models make an error for each bad one."""
    if len(body) <= 2 * _MAX_ENVELOPE_VALUES:
        return
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        return  # The SDK answers with JSON-RPC's parse error.
    if type(message) is dict and type(params := message.get("params")) is dict:
        params.pop("arguments", None)
    values = [message]
    for value in values:
        if type(value) in (dict, list):
            if len(values) + len(value) > _MAX_ENVELOPE_VALUES:
                raise TooLarge(
                    f"The request holds more than {_MAX_ENVELOPE_VALUES:,} values outside a tool's arguments."
                )
            values += value.values() if type(value) is dict else value


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _own_origins(base_url: str) -> set[str]:
    url = urlsplit(base_url)
    port = f":{url.port}" if url.port not in (None, {"http": 80, "https": 443}[url.scheme]) else ""
    name = f"[{url.hostname}]" if ":" in str(url.hostname) else str(url.hostname)
    return {f"{url.scheme}://{alias}{port}" for alias in (_LOOPBACK if name in _LOOPBACK else [name])}


def _reads_a_resource(body: bytes) -> bool:
    try:
        return len(body) < 65_536 and b"resources/read" in body and from_json(body)["method"] == "resources/read"
    except (ValueError, LookupError, TypeError):
        return False
