"""Builds the parts in order, each from the ones before it, and closes them in reverse."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cached_property

from adapters.completions.routes import ChatApi
from foundation.api import Endpoint
from foundation.database import Database
from foundation.engines import StoreError, is_emptied, postgres_engine, sqlite_engine
from gateway.core import DELIVERY_SECONDS, Gateway
from waybill.assembly.alerts import open_alerts
from waybill.assembly.chat import chat_api
from waybill.assembly.connectors import open_local_agents
from waybill.assembly.gateway import GatewayPart, open_gateway
from waybill.assembly.mcp import McpPart
from waybill.assembly.registry import RegistryPart, open_registry
from waybill.assembly.tracing import open_tracer
from waybill.assembly.trust import Trust, open_trust
from waybill.locations import ADDRESS, ADMIN_KEY, SECRET_KEY, STORE
from waybill.openapi import openapi_endpoint
from waybill.reloading import Reloader
from waybill.settings import Settings


@dataclass
class Parts:
    settings: Settings
    """As at the start, `limits` aside. `reloader` has those that are in effect."""
    database: Database
    trust: Trust
    registry: RegistryPart
    gateway: GatewayPart
    mcp: McpPart
    reloader: Reloader
    draining: bool = False

    @cached_property
    def endpoints(self) -> list[Endpoint]:
        declared = [*self.trust.endpoints, *self.registry.endpoints, *self.gateway.endpoints]
        return [*declared, openapi_endpoint(declared, self.settings.base_url)]

    @cached_property
    def chat(self) -> ChatApi:
        return chat_api(self.settings, self.database, self.trust, self.gateway)

    def why_not_ready(self) -> str | None:
        if self.draining:
            return "This node is stopping."
        if self.database.outage:
            return self.database.outage
        if not self.trust.key_rotation.has_the_key:
            return "The store's secret key has been changed, and this node lacks the new one."
        if not self.registry.ready.is_set():
            return "The configured agents have not all been tried yet."
        return None

    @property
    def has_blocking_calls(self) -> bool:
        return self.gateway.gateway.feed.has_blocking_readers or self.mcp.has_tool_calls or self.chat.blocking_calls > 0

    async def drain(self, seconds: float = DELIVERY_SECONDS) -> None:
        """Turns not ready, ends the open streams, and hands over the unfinished tasks. See `Gateway.drain`."""
        self.draining = True
        self.mcp.drain()
        await self.gateway.gateway.drain(seconds)


@contextlib.asynccontextmanager
async def assemble(settings: Settings) -> AsyncIterator[Parts]:
    """Raises StoreError if the store or the data folder cannot be used."""
    reloader = Reloader(settings)
    reloader.register("limits", apply=lambda wanted: settings.limits.update(wanted.limits))
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        try:
            database = await enter(_database(settings).open())
            trust = await enter(open_trust(settings, database, reloader))
        except OSError as error:
            raise StoreError(
                f"Cannot use {error.filename or settings.data_dir}: {error.strerror}. "
                "Set `data_dir` to a folder that this user may write."
            ) from None
        alerts = await enter(open_alerts(settings, database, trust.outbound, reloader))
        built: asyncio.Future[Gateway] = asyncio.Future()
        local_agents = await enter(open_local_agents(settings, built))
        registry = await enter(open_registry(settings, database, trust, alerts, local_agents, reloader))
        tracer = stack.enter_context(open_tracer())
        gateway = await enter(open_gateway(settings, database, trust, alerts, registry, tracer, reloader))
        built.set_result(gateway.gateway)
        mcp = await enter(McpPart(settings, database, trust, registry.registry, gateway.gateway).open())
        yield Parts(settings, database, trust, registry, gateway, mcp, reloader)


def _database(settings: Settings) -> Database:
    if settings.database:
        return Database(postgres_engine(settings.database.get_secret_value(), settings.durability))
    path = settings.data_dir / STORE
    if is_emptied(path) and any(path.with_name(name).exists() for name in (SECRET_KEY, ADMIN_KEY, ADDRESS)):
        raise StoreError(
            f"{path} is empty, although a gateway has run in its folder. Restore it from a backup. "
            "To start again with no agents, keys or tasks, delete it."
        )
    return Database(sqlite_engine(path, settings.durability))
