"""Imports the agents of one catalog, under a name prefix, and removes those no longer listed."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

from foundation.api import ApiModel, Problem
from foundation.backoff import backoff
from foundation.database import StoreUnavailable
from foundation.outbound import Outbound
from foundation.schema import now_us
from foundation.times import to_time
from registry import policy
from registry.addresses import base_of, host_of, origin_of
from registry.ard.manifests import CatalogUnreadable, ListedAgent, fetch_catalog
from registry.directory import Registry
from registry.discovery import without_query
from registry.names import names_for
from registry.records import AgentRecord, CatalogListing, CredentialBinding
from registry.registrar import Registrar, new_record
from registry.settings import AgentSettings, CatalogSettings, SignaturePolicy
from registry.verification import current_pins

log = logging.getLogger(__name__)

_AT_ONCE = 8
_SKIPS_SHOWN = 100
_LONGEST_PAUSE = 48  # A minute at most, with the jitter.


class Skipped(ApiModel):
    identifier: str
    reason: str


class CatalogReading(ApiModel):
    """A catalog, as the answering node last read it."""

    name: str
    url: str
    agents: int = 0
    read_at: datetime | None = None
    error: str | None = None
    skipped: tuple[Skipped, ...] = ()


class Catalog:
    """One followed catalog. Every node reads it, and the store's unique key lets only one add each entry."""

    def __init__(
        self,
        name: str,
        settings: CatalogSettings,
        registry: Registry,
        registrar: Registrar,
        outbound: Outbound,
        base_url: str,
        followed_origins: set[str],
        limit: Callable[[], int],
        repin: Callable[[SignaturePolicy, SignaturePolicy], Awaitable[None]],
    ) -> None:
        """`repin` is given the old policy and the new one when the catalog's signer has rotated its key."""
        origin = origin_of(settings.url)
        self._name = name
        self.settings = settings
        self._registry = registry
        self._registrar = registrar
        self._own_agents = f"{base_url}/agents/"
        self._other_origins = followed_origins - {origin}
        self._limit = limit
        self._repin = repin
        self._host = host_of(settings.url)
        self._binding = CredentialBinding(credential=settings.auth, origins=(origin,)) if settings.auth else None
        self._http = outbound.client(trusted_host=self._host, credential=settings.auth, credential_origins=[origin])
        self._view = CatalogReading(name=name, url=without_query(settings.url))
        self._reading = asyncio.Lock()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._closed = False
        self.tried = asyncio.Event()

    async def close(self) -> None:
        """Returns once it can import nothing more."""
        self._closed = True
        self.tried.set()
        async with self._reading:
            pass

    def view(self) -> CatalogReading:
        return self._view.model_copy(update={"agents": len(self._imported())})

    def has_listed(self, record: AgentRecord) -> bool:
        """Whether the agent came from this catalog. One with the same name at another origin is another catalog."""
        listing = record.listing
        return bool(listing and listing.catalog == self._name and listing.origin == origin_of(self.settings.url))

    def with_catalog_settings(self, record: AgentRecord) -> AgentRecord:
        settings = self._agent_settings(record.settings.url, record.settings.card)
        needs_verifying = not settings.signature.continues(record.settings.signature)
        record = policy.declared(record, settings).replace(trusted_host=self._host, binding=self._binding)
        return record.replace(version=0, held=None) if needs_verifying else record

    async def follow(self, every: float) -> None:
        """A catalog that is down is tried again sooner than one that was read."""
        failures = 0
        while True:
            succeeded = False
            try:
                with contextlib.suppress(StoreUnavailable):
                    succeeded = await self.read()
            except Exception:
                log.exception("Reading the catalog %s failed.", self._name)
            self.tried.set()
            if succeeded and not every:
                return
            failures = 0 if succeeded else failures + 1
            pause = every if succeeded else backoff(failures, 1, _LONGEST_PAUSE, key=self._name)
            await asyncio.sleep(min(pause, every or pause))

    async def read(self) -> bool:
        async with self._reading:
            if self._closed:
                return False
            began = now_us()
            try:
                contents = await fetch_catalog(self._http, self.settings.url, limit=self._limit())
            except CatalogUnreadable as down:
                if self._view.error is None:
                    log.warning("The catalog %s cannot be read, and its agents stay. %s", self._name, down)
                self._view.error = str(down)
                return False
            for record in self._registry.registered():
                entry = record.listing
                # One that another node added after this reading began may be from a later state of the catalog.
                ours = entry and entry.catalog == self._name and record.created_at < began
                if entry and ours and not (entry.identifier in contents.agents and self.has_listed(record)):
                    await self._registrar.remove(None, record)
            skipped = await self._import_all(list(contents.agents.values()))
            reason = "The entry has no `identifier` of up to 512 printable characters."
            skipped += tuple(Skipped(identifier=label, reason=reason) for label in contents.unnamed[:_SKIPS_SHOWN])
            self._view.read_at, self._view.error, self._view.skipped = to_time(began), None, skipped[:_SKIPS_SHOWN]
            await self._follow_rotation()
            return True

    async def _follow_rotation(self) -> None:
        pinned = self.settings.signature
        if pinned.follow_rotation:
            keys = await current_pins(pinned.keys, base_of(self.settings.url), self._http)
            if keys != pinned.keys:
                await self._repin(pinned, pinned.model_copy(update={"keys": keys}))

    async def _import_all(self, entries: list[ListedAgent]) -> tuple[Skipped, ...]:
        imported = self._imported()
        urls = {record.settings.url for record in self._registry.registered() if record.listing and not record.retired}
        skipped: list[Skipped] = []

        async def import_one(entry: ListedAgent) -> None:
            try:
                async with self._slots:
                    await self._import_or_update(entry, imported.get(entry.identifier))
            except Problem as problem:
                skipped.append(Skipped(identifier=entry.identifier, reason=problem.detail))

        wanted = []
        for entry in entries:
            if entry.identifier not in imported and entry.url and entry.url in urls:
                skipped.append(Skipped(identifier=entry.identifier, reason="Another entry has brought this agent."))
            else:
                urls.add(entry.url)
                wanted.append(entry)
        for failure in filter(None, await asyncio.gather(*map(import_one, wanted), return_exceptions=True)):
            raise failure
        return tuple(skipped)

    async def _import_or_update(self, entry: ListedAgent, record: AgentRecord | None) -> None:
        if entry.url is None and entry.card is None:
            raise Problem(422, "The entry has neither an http(s) `url` nor a card as `data`.")
        self._check_foreign(entry.url or "")
        settings = self._agent_settings(entry.url, entry.card)
        if record is None:
            await self._import(entry.identifier, settings)
        elif not (record.has_card and settings.same_source(record.settings)):
            await self._registrar.reload_from(None, record, policy.declared(record, settings))

    async def _import(self, identifier: str, settings: AgentSettings) -> None:
        listing = CatalogListing(catalog=self._name, identifier=identifier, origin=origin_of(self.settings.url))
        record = new_record(
            self._name, settings, source="catalog", listing=listing, trusted_host=self._host, binding=self._binding
        )
        loaded = await self._registrar.load_card(record)
        for interface in loaded.checked_card.card.supported_interfaces:
            self._check_foreign(interface.url)
        try:
            await self._registrar.add_with_card(
                None, record, loaded, names_for(identifier.rpartition(":")[2], self._name)
            )
        except Problem as problem:
            if problem.status != 409:  # Which means that another node has just added it.
                raise

    def _check_foreign(self, url: str) -> None:
        if url.startswith(self._own_agents):
            raise Problem(422, "This is one of this gateway's own agents.")
        if origin_of(url) in self._other_origins:
            raise Problem(422, f"This agent is at {origin_of(url)}, whose own catalog is followed.")

    def _agent_settings(self, url: str | None, card: dict[str, Any] | None) -> AgentSettings:
        """Always internal, so that no catalog of ours lists it again."""
        given = {name: getattr(self.settings, name) for name in ("signature", "approval", "identity")}
        return AgentSettings.model_construct(url=url, card=card, **given)

    def _imported(self) -> dict[str, AgentRecord]:
        records = self._registry.registered()
        return {record.listing.identifier: record for record in records if record.listing and self.has_listed(record)}
