"""The HTTP application: every part's routes, the health checks, and the answers when no route applies."""

import re
from collections.abc import Awaitable, Collection
from importlib.metadata import version
from urllib.parse import quote, unquote, urlsplit

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from a2a_wire.server import http_routes
from foundation.api import Problem
from foundation.database import StoreUnavailable
from waybill.assembly import Parts
from waybill.assembly.console import console_routes


def build_application(parts: Parts) -> Starlette:
    routes = all_routes(parts)
    prefix = unquote(urlsplit(parts.settings.base_url).path)
    middleware = [*parts.trust.middleware, Middleware(_json_rpc_first, prefix, routes[0])]
    if prefix:
        taken = {getattr(route, "path", "/").split("/")[1] for route in routes}
        middleware.insert(0, Middleware(UnderPrefix, prefix, taken))
    application = Starlette(
        routes=routes,
        middleware=middleware,
        exception_handlers=dict.fromkeys((HTTPException, StoreUnavailable, ClientDisconnect, Exception), _explain),
    )
    _ignore_trailing_slashes(application.router)
    return application


def all_routes(parts: Parts) -> list[BaseRoute]:
    settings = parts.settings

    async def index(request: Request) -> Response:
        links = {"console": "/console", "agents": "/api/v1/agents", "mcp": "/mcp", "catalog": "/.well-known/ard.json"}
        links = {name: settings.base_url + path for name, path in links.items()}
        return JSONResponse({"name": "Waybill", "version": version("a2a-waybill"), **links})

    async def healthy(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def ready(request: Request) -> Response:
        reason = parts.why_not_ready()
        return Problem(503, reason).response() if reason else JSONResponse({"status": "ready"})

    return [
        *http_routes(parts.gateway.directory, parts.trust.request_limits),
        *parts.mcp.routes,
        *parts.chat.routes(),
        *parts.trust.api.routes(parts.endpoints),
        *console_routes(parts),
        Route("/", index),
        Route("/healthz", healthy),
        Route("/readyz", ready),
    ]


class UnderPrefix:
    """Serves under the path of `public_url`, whether or not the proxy strips it.

    A prefix that starts like one of our own routes, as /agents does, would be ambiguous: the proxy must strip that one.
    """

    def __init__(self, app: ASGIApp, prefix: str, taken: Collection[str]) -> None:
        self._app = app
        self._prefix = prefix
        self._may_arrive = prefix.split("/")[1] not in taken

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["root_path"] = self._prefix
            if not (self._may_arrive and f"{scope['path']}/".startswith(f"{self._prefix}/")):
                scope["path"] = self._prefix + scope["path"]
                scope["raw_path"] = quote(self._prefix).encode() + scope["raw_path"]
        await self._app(scope, receive, send)


def _json_rpc_first(router: ASGIApp, prefix: str, route: BaseRoute) -> ASGIApp:
    """Hands a request at an agent's URL straight to its route, which answers its own errors. That saves five layers."""
    assert isinstance(route, Route)
    agent_url = re.compile(f"{re.escape(prefix)}/agents/(?P<name>[^/]+)/?")

    def serve(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if match := agent_url.fullmatch(scope.get("path", "")):
            scope["path_params"] = match.groupdict()
            return route.app(scope, receive, send)
        return router(scope, receive, send)

    return serve


def _ignore_trailing_slashes(router: Router) -> None:
    """Starlette would redirect, to an address made from the Host header, and many clients would drop their key."""

    async def try_without(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].endswith("/"):
            await router({**scope, "path": scope["path"].rstrip("/")}, receive, send)
        else:
            await router.not_found(scope, receive, send)

    router.redirect_slashes, router.default = False, try_without


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(status_code=404):
            problem = Problem(404, "Nothing is served here. An agent is at /agents/NAME/, and the API at /api/v1.")
        case HTTPException():
            problem = Problem(error.status_code, f"{error.detail}.")
        case StoreUnavailable():
            problem = Problem(503, str(error))
        case ClientDisconnect():
            problem = Problem(400, "The request was cut short.")
        case _:
            problem = Problem(500, "The gateway failed to handle this request. Its log has the details.")
    response = problem.response()
    response.headers.update(getattr(error, "headers", None) or {})
    return response
