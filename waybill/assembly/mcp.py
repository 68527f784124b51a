"""Builds both directions of MCP: servers as agents, which the registry needs, and then agents as tools."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from starlette.routing import BaseRoute, Route

from adapters.servers.pool import McpServers
from adapters.tools.endpoint import McpEndpoint
from adapters.tools.server import ToolServer
from foundation.api import Endpoint
from foundation.database import Database
from waybill.settings import Settings

if TYPE_CHECKING:
    from waybill.assembly.gateway import GatewayPart
    from waybill.assembly.registry import RegistryPart
    from waybill.assembly.trust import Trust


@dataclass(frozen=True)
class McpPart:
    server: ToolServer
    drain: Callable[[], None]
    """Ends the streams that would otherwise hold up a shutdown."""
    routes: list[BaseRoute]
    endpoints: list[Endpoint] = field(default_factory=list)


def open_mcp_servers(settings: Settings) -> contextlib.AbstractAsyncContextManager[McpServers]:
    return contextlib.aclosing(McpServers(settings.limits))


@contextlib.asynccontextmanager
async def open_mcp(
    settings: Settings, database: Database, trust: "Trust", registry: "RegistryPart", gateway: "GatewayPart"
) -> AsyncIterator[McpPart]:
    server = ToolServer(
        gateway.gateway,
        registry.registry,
        database,
        settings.mcp,
        state_key=trust.vault.derive("mcp request state"),
        max_depth=settings.limits.nesting,
    )
    endpoint = McpEndpoint(
        server,
        trust.authenticator,
        trust.rates,
        base_url=settings.base_url,
        wait_seconds=settings.mcp.wait_seconds,
        max_body=settings.limits.body_bytes,
        several_nodes=database.shared,
    )
    async with endpoint.open():
        routes: list[BaseRoute] = [
            Route(path, endpoint, methods=["GET", "POST", "DELETE"]) for path in ("/mcp", "/mcp/")
        ]
        yield McpPart(server, server.end_listening, routes)
