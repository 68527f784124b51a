"""Builds the registry: the agents in memory, their API and cards, the catalogs, and the periodic jobs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from adapters.local.pool import LocalAgents
from foundation.alerts.outbox import AlertOutbox
from foundation.api import Endpoint
from foundation.background import Background
from foundation.database import Database
from gateway.store.backends import read_figures
from gateway.store.workspace_limits import has_open_tasks
from registry.api import AgentApi
from registry.ard.api import CatalogApi
from registry.ard.catalogs import Catalogs
from registry.ard.manifests import MANIFEST_PATHS
from registry.ard.publishing import CatalogPublisher
from registry.ard.store import CatalogStore
from registry.authorization import Authorizer
from registry.card_routes import CardRoutes
from registry.configured import ConfiguredAgents
from registry.conformance_runs import ConformanceRuns
from registry.conformance_store import ConformanceStore
from registry.directory import Registry
from registry.health import Prober
from registry.identity import Statements
from registry.indexer import SearchIndexer
from registry.partners.accepting import Acceptor
from registry.partners.api import PartnerApi
from registry.partners.store import PartnerStore
from registry.partners.users import PartnerUsers
from registry.public_cards import PublicCards, security_schemes
from registry.registrar import Registrar
from registry.scheduler import REPLICA_SECONDS, AgentScheduler, ReplicaScheduler, erase_removed_secrets
from registry.search import open_search
from registry.signing import Signer
from registry.signing_api import SigningKeyApi
from registry.sources import CardSources
from registry.status import StatusStore
from registry.store import AgentStore
from registry.views import Views
from registry.workspace_api import WorkspaceApi
from waybill.assembly.conformance import run_suite
from waybill.assembly.connectors import connect_agent
from waybill.assembly.trust import Trust
from waybill.reloading import Reloader
from waybill.settings import Settings

_READY_SECONDS = 10


@dataclass(frozen=True)
class RegistryPart:
    registry: Registry
    registrar: Registrar
    public_cards: PublicCards
    statements: Statements
    ready: asyncio.Event
    """Set once the configured agents and catalogs have been tried."""
    endpoints: list[Endpoint]


@contextlib.asynccontextmanager
async def open_registry(
    settings: Settings,
    database: Database,
    trust: Trust,
    alerts: AlertOutbox,
    local_agents: LocalAgents,
    reloader: Reloader,
) -> AsyncIterator[RegistryPart]:
    async with open_search(settings.search, database) as search:
        limits, options, audit, background = settings.limits, settings.registry, trust.audit, Background()
        store, status_store = AgentStore(database, trust.vault, alerts), StatusStore(database, alerts)
        indexer = SearchIndexer(search, status_store)
        connect = partial(connect_agent, limits, local_agents)
        authorizer = Authorizer(trust.workspaces, require_conformance=options.require_conformance)
        registry = Registry(store, status_store, indexer, trust.outbound, connect, authorizer)
        registrar = Registrar(
            registry,
            CardSources(local_agents.describe, connect, lambda: limits.card_bytes),
            store,
            status_store,
            trust.workspaces,
            audit,
        )
        signer = Signer(database, trust.vault, settings.base_url)
        statements = Statements(signer, settings.base_url, trust.vault.derive("pseudonyms"))
        prober = Prober(registry, status_store, local_agents.describe, statements)
        configured = ConfiguredAgents(settings.agents, registry, registrar, audit)
        catalog_store, partners = CatalogStore(database, trust.vault), PartnerStore(database, trust.keys, audit)
        catalogs = Catalogs(
            settings.catalogs,
            catalog_store,
            registry,
            registrar,
            trust.outbound,
            base_url=settings.base_url,
            limit=lambda: limits.body_bytes,
        )
        schemes = security_schemes(trust.authenticator.required, trust.authenticator.discovery_urls)
        public_cards = PublicCards(settings.base_url, settings.grpc_port, settings.default_agent, schemes, signer)
        views = Views(registry, status_store, public_cards, trust.outbound, partial(read_figures, database))
        conformance_runs = ConformanceRuns(
            ConformanceStore(database),
            registry,
            audit,
            background,
            partial(run_suite, registry, trust.outbound, statements),
        )

        for step in (signer.load, registry.load, configured.declare, catalogs.load):
            await step()
        trust.keys.resolve_agents_with(lambda name: record.id if (record := registry.named(name)) else None)
        registry.on_change(lambda _: trust.keys.bind_pending())
        registry.on_change(local_agents.changed)
        trust.erasure.include(partners.forget)
        trust.authenticator.read_partners_users_with(PartnerUsers(partners).acting)

        async def reload_agents(wanted: Settings) -> None:
            await configured.reload(wanted.agents, background)
            await catalogs.reload(wanted.catalogs)
            await _until_tried(configured, catalogs)

        reloader.register("limits", apply=lambda _: registry.reconnect())
        reloader.register("agents", "catalogs", apply=reload_agents)

        endpoints = [
            *AgentApi(
                registry, registrar, store, status_store, views, prober if options.probe_seconds else None
            ).endpoints(),
            *CardRoutes(registry, public_cards, signer, settings.default_agent).endpoints(),
            *CatalogPublisher(registry, public_cards).endpoints(),
            *CatalogApi(
                catalogs, catalog_store, Acceptor(trust.outbound, signer, settings.base_url), audit
            ).endpoints(),
            *PartnerApi(
                partners,
                trust.keys,
                trust.revoker,
                registry,
                registrar,
                signer,
                audit,
                base_url=settings.base_url,
                catalog_path=MANIFEST_PATHS[0],
                checks_keys=trust.authenticator.required,
            ).endpoints(),
            *WorkspaceApi(trust.workspaces, registry, trust.keys, partial(has_open_tasks, database)).endpoints(),
            *SigningKeyApi(signer, audit).endpoints(),
            *conformance_runs.endpoints(),
        ]
        ready = asyncio.Event()
        try:
            for part in (registry, signer, indexer):
                part.start(background)
            configured.start(background)
            catalogs.start(background, options.refresh_seconds)
            AgentScheduler(registry, status_store, "probe", options.probe_seconds, prober.probe).start(background)
            AgentScheduler(
                registry, status_store, "refresh", options.refresh_seconds, registrar.refresh_if_changed
            ).start(background)
            look = prober.probe_replicas if options.probe_seconds else registry.replicas.resolve
            every = min(options.probe_seconds or REPLICA_SECONDS, REPLICA_SECONDS)
            ReplicaScheduler(registry, every, look).start(background)
            background.every(1, status_store.flush)
            background.every(60, partial(erase_removed_secrets, registry))
            background.spawn(_set_when_ready(ready, configured, catalogs))
            yield RegistryPart(registry, registrar, public_cards, statements, ready, endpoints)
        finally:
            await background.close()
            await status_store.flush()


async def _set_when_ready(ready: asyncio.Event, configured: ConfiguredAgents, catalogs: Catalogs) -> None:
    await _until_tried(configured, catalogs)
    ready.set()


async def _until_tried(configured: ConfiguredAgents, catalogs: Catalogs) -> None:
    """Returns once the configured agents and catalogs have been tried, or after `_READY_SECONDS` at most."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_READY_SECONDS):
            await configured.tried()
            await catalogs.tried()
