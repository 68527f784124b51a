"""Builds the MCP endpoint, which offers agents as tools."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from foundation.background import Background
from foundation.database import Database
from gateway.core import Gateway
from registry.directory import Registry
from waybill.assembly.trust import Trust
from waybill.settings import Settings

if TYPE_CHECKING:
    from adapters.tools.endpoint import McpEndpoint
    from adapters.tools.server import ToolServer


class McpPart:
    """The ASGI app at `/mcp`. The MCP SDK is the slowest import of all, so it waits for the first request."""

    def __init__(
        self, settings: Settings, database: Database, trust: Trust, registry: Registry, gateway: Gateway
    ) -> None:
        self._settings = settings
        self._database = database
        self._trust = trust
        self._registry = registry
        self._gateway = gateway
        self._wanted = asyncio.Event()
        self._serving: asyncio.Future[ASGIApp] = asyncio.Future()
        self.routes: list[BaseRoute] = [
            Route(path, self, methods=["GET", "POST", "DELETE"]) for path in ("/mcp", "/mcp/")
        ]

    @cached_property
    def server(self) -> "ToolServer":
        from adapters.tools.server import ToolServer

        return ToolServer(
            self._gateway,
            self._registry,
            self._database,
            self._settings.mcp,
            state_key=self._trust.vault.derive("mcp request state"),
            limits=self._settings.limits,
        )

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["McpPart"]:
        background = Background()
        background.spawn(self._serve_once_wanted())
        try:
            yield self
        finally:
            await background.close()

    @property
    def has_tool_calls(self) -> bool:
        return self._serving.done() and self.server.open_calls > 0

    def drain(self) -> None:
        """Ends the streams that would otherwise hold up a shutdown."""
        if self._serving.done():
            self.server.end_listening()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._wanted.set()
        endpoint = await asyncio.shield(self._serving)
        await endpoint(scope, receive, send)

    async def _serve_once_wanted(self) -> None:
        """The SDK's task groups must be entered and left by one task, which cannot be a request's."""
        await self._wanted.wait()
        async with contextlib.AsyncExitStack() as stack:
            try:
                await asyncio.to_thread(import_module, "mcp")  # Other calls are served meanwhile.
                self._serving.set_result(await stack.enter_async_context(self._endpoint().open()))
            except Exception as error:
                self._serving.set_exception(error)
            await asyncio.Future()

    def _endpoint(self) -> "McpEndpoint":
        from adapters.tools.endpoint import McpEndpoint

        return McpEndpoint(
            self.server,
            self._trust.authenticator,
            self._trust.throttle,
            self._trust.incoming,
            self._trust.request_limits,
            base_url=self._settings.base_url,
            wait_seconds=self._settings.mcp.wait_seconds,
            several_nodes=self._database.shared,
        )
