"""Serves endpoints: the one place that authenticates, checks the role, limits and parses input, and words refusals."""

import codecs
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from foundation.api import Endpoint, Problem
from foundation.audit import Audit
from foundation.authentication import Authenticator, NotAuthenticated
from foundation.callers import Caller
from foundation.database import StoreUnavailable
from foundation.rates import RateLimiter


@dataclass(frozen=True)
class Api:
    authenticator: Authenticator
    audit: Audit
    rates: RateLimiter
    max_body: int

    def routes(self, endpoints: Iterable[Endpoint]) -> list[BaseRoute]:
        paths: dict[str, dict[str, Endpoint]] = defaultdict(dict)
        for endpoint in endpoints:
            paths[endpoint.path][endpoint.method] = endpoint
        return [Route(path, partial(self._serve, each), methods=list(each), name=path) for path, each in paths.items()]

    def count(self, caller: Caller) -> None:
        """An admin is not counted: it must be able to act, above all under load."""
        if not caller.is_admin and (wait := self.rates.take(caller.id)):
            detail = "Too many requests. Wait as long as Retry-After says."
            raise Problem(429, detail, headers={"Retry-After": str(math.ceil(wait))})

    def check_role(self, endpoint: Endpoint, caller: Caller, path: str) -> None:
        if endpoint.roles is not None and caller.role not in endpoint.roles:
            self._note_refusal(endpoint, caller, path)
            needed = " or ".join(sorted(endpoint.roles))
            raise Problem(403, f"This needs the role {needed}, and your credential has the role {caller.role}.")

    async def run(self, endpoint: Endpoint, caller: Caller | None, path: str, arguments: Mapping[str, Any]) -> Any:
        """Calls the handler, and audits what it forbids."""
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
            arguments = await self._arguments(endpoint, caller, request)
            result = await self.run(endpoint, caller, request.scope["path"], arguments)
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
            return None
        caller = await self.authenticator.authenticate(request.headers)
        self.count(caller)
        self.check_role(endpoint, caller, request.url.path)
        return caller

    async def _arguments(self, endpoint: Endpoint, caller: Caller | None, request: Request) -> dict[str, Any]:
        if not all(len(text := str(value)) <= 512 and text.isprintable() for value in request.path_params.values()):
            raise Problem(404, "Nothing has that name.")
        offered = {**request.path_params, "caller": caller, "request": request}
        try:
            if endpoint.query:
                given = {name: value for name, value in request.query_params.items() if value}
                offered["query"] = endpoint.query.model_validate(given)
            if endpoint.body:
                offered["body"] = endpoint.body.model_validate_json(await self._body(request) or b"{}")
        except ValidationError as error:
            raise Problem.invalid(error) from None
        return {name: offered[name] for name in endpoint.parameters}

    async def _body(self, request: Request) -> bytes:
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise Problem(415, "Send the body without Content-Encoding.")
        too_large = Problem(413, f"The body is larger than the limit of {self.max_body:,} bytes.")
        if int(request.headers.get("content-length", 0)) > self.max_body:
            raise too_large
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self.max_body:
                raise too_large
        return bytes(body.removeprefix(codecs.BOM_UTF8))
