"""Serves `Endpoint`s: authenticates, checks role, rate and size, parses input and formats errors."""

import codecs
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Message, Receive

from foundation.api import Endpoint, Problem, Streamable
from foundation.audit import Audit
from foundation.authentication import Authenticator, NotAuthenticated
from foundation.callers import Caller, CallerRole
from foundation.database import StoreUnavailable
from foundation.fair_share import Claim, FairShare
from foundation.rates import Throttle

ANONYMOUS_BODY_BYTES = 32 * 1024
"""The largest body that is read from someone with no credential."""
_ANONYMOUS = "anonymous"


@dataclass(frozen=True)
class Api:
    authenticator: Authenticator
    audit: Audit
    throttle: Throttle
    incoming: FairShare
    max_body: Callable[[], int]
    weigh: Callable[[bytes], int]
    """What a JSON text counts for in `incoming`. Raises `Problem` if it holds too many values."""
    parse: Callable[[bytes], Any]
    """Raises `Problem` if a JSON text is nested too deeply, and `ValueError` if it is not JSON."""
    while_connected: Callable[[Receive, Awaitable[Any]], Awaitable[Any]]
    """Cancels the work, and raises `ClientDisconnect`, if the caller leaves first."""

    def routes(self, endpoints: Iterable[Endpoint]) -> list[BaseRoute]:
        paths: dict[str, dict[str, Endpoint]] = defaultdict(dict)
        for endpoint in endpoints:
            paths[endpoint.path][endpoint.method] = endpoint
        return [Route(path, partial(self._serve, each), methods=list(each), name=path) for path, each in paths.items()]

    def count(self, caller: Caller) -> None:
        """Applies the caller's rate limit. Admins are exempt, so that they can act during an overload."""
        if not caller.is_admin and (throttled := self.throttle.admit(caller.id, caller.workspaces)):
            raise Problem(429, throttled.message, headers={"Retry-After": str(math.ceil(throttled.retry_after))})

    def count_anonymous(self, group: str = "") -> None:
        """Counts a request with no credential. All such requests in one `group` share one caller's rate."""
        if throttled := self.throttle.admit(f"anonymous {group}"):
            detail = "Too many requests without a key. Wait as long as Retry-After says."
            headers = {"Retry-After": str(math.ceil(throttled.retry_after))}
            raise Problem(429, detail, headers=headers, errorCode="RATE_LIMIT_EXCEEDED", message=detail)  # As ARD asks.

    def room(self, caller: Caller | None) -> Claim:
        return Claim(self.incoming, caller.id if caller else _ANONYMOUS)

    async def limited(self, request: Request, room: Claim) -> Request:
        """The request, with a body that is read only within its limit and once `room` has grown to hold it."""
        limit, source = self.max_body(), "(`limits.body_bytes`)"
        if room.caller == _ANONYMOUS and limit > ANONYMOUS_BODY_BYTES:
            limit, source = ANONYMOUS_BODY_BYTES, "for a request with no key"
        too_large = f"The body is larger than the limit of {limit:,} bytes {source}."
        declared, size = int(request.headers.get("content-length", 0)), 0
        if declared > limit:
            raise Problem(413, too_large)
        await _grow(room, declared)

        async def receive() -> Message:
            nonlocal size
            message = await request.receive()
            size += len(message.get("body", b""))
            if size > limit:
                raise Problem(413, too_large)
            if not declared and size > ANONYMOUS_BODY_BYTES:
                await _grow(room, limit)
            return message

        return Request(request.scope, receive)

    def check_role(self, endpoint: Endpoint, caller: Caller, path: str) -> None:
        if endpoint.roles is not None and caller.role not in endpoint.roles:
            self._note_refusal(endpoint, caller, path)
            needed = " or ".join(sorted(endpoint.roles))
            raise Problem(403, f"This needs the role {needed}, and your credential has the role {caller.role}.")

    async def run(self, endpoint: Endpoint, caller: Caller | None, path: str, arguments: Mapping[str, Any]) -> Any:
        """Calls the handler, and writes an audit entry if it answers 403."""
        try:
            return await endpoint.handler(**arguments)
        except Problem as problem:
            if problem.status == 403:
                self._note_refusal(endpoint, caller, path)
            raise

    def _note_refusal(self, endpoint: Endpoint, caller: Caller | None, path: str) -> None:
        self.audit.record(caller, "api.refuse", path, outcome="refused", method=endpoint.method)

    async def _serve(self, methods: Mapping[str, Endpoint], request: Request) -> Response:
        endpoint = methods["GET" if request.method == "HEAD" else request.method]
        try:
            caller = await self._admit(endpoint, request)
            with self.room(caller) as room:
                arguments = await self._arguments(endpoint, caller, request, room)
                work = self.run(endpoint, caller, request.scope["path"], arguments)
                result = await (self.while_connected(request.receive, work) if endpoint.waits else work)
            if isinstance(result, Streamable):
                result = await result.response() or result
        except Problem as problem:
            return problem.response()
        except NotAuthenticated as refused:
            return Problem(refused.status, refused.message, headers={"WWW-Authenticate": refused.challenge}).response()
        except StoreUnavailable as outage:
            return Problem(503, str(outage), headers={"Retry-After": "1"}).response()
        except ClientDisconnect:
            return Problem(400, "The request ended before its body did.").response()
        if isinstance(result, Response):
            return result
        if result is None:
            return Response(status_code=204)
        return Response(to_json(result), endpoint.status, {"Cache-Control": "no-store"}, "application/json")

    async def _admit(self, endpoint: Endpoint, request: Request) -> Caller | None:
        if endpoint.roles is None and self.authenticator.required and "authorization" not in request.headers:
            if endpoint.body or endpoint.query:  # A flood of searches must not keep anyone from a card or a key set.
                self.count_anonymous()
            return None
        monitors = CallerRole.MONITOR in (endpoint.roles or ())
        caller = await self.authenticator.authenticate(request.headers, monitors=monitors)
        self.count(caller)
        self.check_role(endpoint, caller, request.url.path)
        return caller

    async def _arguments(
        self, endpoint: Endpoint, caller: Caller | None, request: Request, room: Claim
    ) -> dict[str, Any]:
        if not all(len(text := str(value)) <= 512 and text.isprintable() for value in request.path_params.values()):
            raise Problem(404, "Nothing has that name.")
        offered = {**request.path_params, "caller": caller, "request": request}
        try:
            if endpoint.query:
                given = {name: value for name, value in request.query_params.items() if value}
                offered["query"] = endpoint.query.model_validate(given)
            if endpoint.body:
                offered["body"] = endpoint.body.model_validate(await self._read_json(request, room))
        except ValidationError as error:
            raise Problem.invalid(error) from None
        return {name: offered[name] for name in endpoint.parameters}

    async def _read_json(self, request: Request, room: Claim) -> Any:
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise Problem(415, "Send the body without Content-Encoding.")
        body = (await (await self.limited(request, room)).body()).removeprefix(codecs.BOM_UTF8)
        await _grow(room, weight := self.weigh(body))
        room.resize(weight)
        try:
            return self.parse(body or b"{}")  # Less memory than `model_validate_json`, which builds a tree of its own.
        except ValueError as error:
            detail = f"Invalid JSON: {error}"
            raise Problem(400, detail, errors=[{"path": "", "message": detail}]) from None


async def _grow(room: Claim, weight: int) -> None:
    try:
        await room.grow(weight)
    except TimeoutError:
        detail = "Large requests and unfinished tasks take up your share of `limits.in_flight_bytes`. Try again later."
        raise Problem(429, detail, headers={"Retry-After": "5"}) from None
