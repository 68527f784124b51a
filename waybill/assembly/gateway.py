"""Builds the gateway, which owns the tasks."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from foundation.alerts.outbox import AlertOutbox
from foundation.api import CALLERS_AND_MONITORS, Endpoint
from foundation.background import Background
from foundation.database import Database
from gateway.api import endpoints
from gateway.api.usage import UsageReports
from gateway.blobs.store import Blobs
from gateway.core import Gateway
from gateway.resolver import AgentResolver
from waybill.assembly.files import open_file_backend
from waybill.assembly.registry import RegistryPart
from waybill.assembly.trust import Trust
from waybill.reloading import Reloader
from waybill.settings import Settings

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer


@dataclass(frozen=True)
class GatewayPart:
    gateway: Gateway
    directory: AgentResolver
    endpoints: list[Endpoint]


@contextlib.asynccontextmanager
async def open_gateway(
    settings: Settings,
    database: Database,
    trust: Trust,
    alerts: AlertOutbox,
    registry: RegistryPart,
    tracer: "Tracer | None",
    reloader: Reloader,
) -> AsyncIterator[GatewayPart]:
    blobs = Blobs(database, await open_file_backend(settings), settings.limits, trust.vault.derive("file ids"))
    gateway = Gateway(
        database=database,
        blobs=blobs,
        registry=registry.registry,
        workspaces=trust.workspaces,
        public_cards=registry.public_cards,
        statements=registry.statements,
        outbound=trust.outbound,
        vault=trust.vault,
        audit=trust.audit,
        alerts=alerts,
        incoming=trust.incoming,
        limits=settings.limits,
        base_url=settings.base_url,
        retention_days=settings.retention_days,
        metrics_agents=settings.metrics_agents,
        tracer=tracer,
    )
    reloader.register("limits", apply=lambda _: gateway.limits_changed())
    gateway.set_policies(settings.policies)
    reloader.register("policies", apply=lambda wanted: gateway.set_policies(wanted.policies))
    trust.revocations.subscribe(gateway.feed.revoke)
    trust.revoker.include(gateway.maintenance.cancel_tasks_of_key)
    trust.erasure.include(gateway.maintenance.erase_caller)
    trust.erasure.include(gateway.usage.erase_caller)  # Last, since the tasks that an erasure ends are counted too.
    usage = UsageReports(database, trust.workspaces, gateway.workspace_limits, gateway.tasks)
    async with gateway.open(), contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((background := Background()).close)
        trust.encryption.start(background, blobs.convert)
        resolver = AgentResolver(
            gateway,
            registry.registry,
            trust.audit,
            trust.authenticator,
            trust.throttle,
            trust.incoming,
            settings.default_agent,
        )
        metrics = Endpoint("GET", "/metrics", gateway.metrics.show, CALLERS_AND_MONITORS)
        yield GatewayPart(
            gateway,
            resolver,
            [*endpoints(gateway, database, registry.registry, trust.audit), *usage.endpoints(), metrics],
        )
