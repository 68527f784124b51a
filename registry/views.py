"""An agent as the API shows it. Those who manage it see its settings and errors too, though never a secret."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Literal

from a2a_wire.client import choose_interface
from agent_cards.model import AgentInterface
from foundation.api import ApiModel
from foundation.callers import Caller
from foundation.egress import EgressDenied
from foundation.outbound import Outbound
from foundation.times import to_time
from registry.addresses import host_of
from registry.authorization import Access
from registry.backend_views import BackendView, ReadFigures, backend_views
from registry.backends import serving_backends
from registry.card_versions import Difference, differences, with_held_card_serving
from registry.credentials import credential_warnings
from registry.directory import Registry
from registry.discovery import without_query
from registry.public_cards import PublicCards
from registry.records import FAILING, AgentRecord, HeldCard, SignatureStatusName, SpecViolation
from registry.settings import Visibility
from registry.status import AgentStatus, HealthState, StatusStore


class HealthView(ApiModel):
    state: HealthState
    latency_ms: float | None
    checked_at: datetime | None
    last_error: str | None
    last_error_at: datetime | None


class SignatureView(ApiModel):
    status: SignatureStatusName
    signer: str | None
    detail: str | None


class HeldView(ApiModel):
    version: int
    reasons: list[str]
    changes: list[Difference]
    warnings: list[str]
    """What would keep the agent from being called once this card serves, such as a credential that stays behind."""
    approvable: bool
    """False if the agent's signature policy rules the card out."""


class OriginView(ApiModel):
    catalog: str
    origin: str
    identifier: str


class ConformanceView(ApiModel):
    passed: bool
    failed: list[str]
    read_only: bool
    partial: bool
    """The run left checks out, as a read-only one does."""
    card_version: int
    ran_at: datetime


class MatchView(ApiModel):
    score: float
    skill: str | None
    """The id of the skill that matched best."""


class AgentView(ApiModel):
    id: str
    name: str
    url: str
    """Where callers reach the agent, at the gateway."""
    card: dict[str, Any]
    """The agent's own, as 1.0."""
    card_version: int
    health: HealthView
    signature: SignatureView
    conformance: ConformanceView | None
    warnings: list[str]
    problems: list[SpecViolation]
    """Where the published card departs from the spec."""
    repairs: dict[str, int]
    workspace: str | None
    visibility: Visibility
    disabled: bool
    source: Literal["api", "config", "catalog"]
    origin: OriginView | None
    created_at: datetime
    updated_at: datetime
    refreshed_at: datetime | None
    match: MatchView | None = None
    publisher: str | None = None
    held: HeldView | None = None
    backends: list[BackendView] | None = None
    """For an agent that has them, except in a list."""
    settings: dict[str, Any] | None = None
    """With `auth` as the kinds of credential that are stored, and the origins that they go to."""


class Views:
    def __init__(
        self,
        registry: Registry,
        status_store: StatusStore,
        public_cards: PublicCards,
        outbound: Outbound,
        read_figures: ReadFigures,
    ) -> None:
        self._registry = registry
        self._status_store = status_store
        self._public_cards = public_cards
        self._outbound = outbound
        self._read_figures = read_figures

    async def one(self, caller: Caller, record: AgentRecord) -> AgentView:
        (view,) = await self.many(caller, [record])
        if record.settings.pool and self._registry.authorize(caller, Access.MANAGE, record):
            replicas = self._registry.replicas.of(record)
            figures = await self._read_figures(record.id, list({each.interface.url for each in replicas}))
            view.backends = backend_views(replicas, figures)
        return view

    async def many(self, caller: Caller, records: Sequence[AgentRecord]) -> list[AgentView]:
        statuses = await self._status_store.of([record.id for record in records])
        manages = partial(self._registry.authorize, caller, Access.MANAGE)
        return [self._view(record, statuses[record.id], manages(record)) for record in records]

    def _view(self, record: AgentRecord, status: AgentStatus, managed: bool) -> AgentView:
        signature, listing = record.signature, record.listing
        view = AgentView(
            id=record.id,
            name=record.name,
            url=self._public_cards.url(record) + "/",  # The JavaScript SDK drops the last segment of one without.
            card=record.card.to_dict(),
            card_version=record.version,
            health=HealthView(
                state=status.state if record.has_card or not status.refresh_error else "down",
                latency_ms=status.latency_ms,
                checked_at=optional_time(status.probed_at),
                last_error=(status.last_error if record.has_card else status.refresh_error) if managed else None,
                last_error_at=optional_time(status.last_error_at),
            ),
            signature=SignatureView(status=signature.status, signer=signature.signer, detail=signature.detail or None),
            conformance=conformance_view(record),
            warnings=list(dict.fromkeys(self._warnings(record, status))) if managed else [],
            problems=list(record.problems),
            repairs=status.repairs,
            workspace=record.settings.workspace,
            visibility=record.settings.visibility,
            disabled=record.settings.disabled,
            source=record.source,
            origin=OriginView(catalog=listing.catalog, origin=listing.origin, identifier=listing.identifier)
            if listing
            else None,
            created_at=to_time(record.created_at),
            updated_at=to_time(record.updated_at),
            refreshed_at=optional_time(status.refreshed_at),
        )
        if managed:
            view.publisher, view.settings = record.publisher, shown_settings(record)
            view.held = self._held_view(record, record.held) if record.held else None
        return view

    def _held_view(self, record: AgentRecord, held: HeldCard) -> HeldView:
        def warnings(of: AgentRecord) -> list[str]:
            return [] if of.settings.local else list(self._endpoint_warnings(of, choose_interface(of.card)))

        known = warnings(record)
        return HeldView(
            version=held.version,
            reasons=list(held.reasons),
            changes=differences(record.checked_card, held.checked_card),
            warnings=[each for each in warnings(with_held_card_serving(record, held)) if each not in known],
            approvable=not record.settings.signature.require or held.checked_card.signature.status == "verified",
        )

    def _warnings(self, record: AgentRecord, status: AgentStatus) -> Iterator[str]:
        """Yields what prevents calls to the agent first, and then what its publisher should fix in the card."""
        name = record.name
        if record.retired:
            yield f"It has left the config file, so it is disabled. Put it back, or run `waybill agents remove {name}`."
        if of_owner := self._registry.authorizer.warning_of_owner(record):
            yield of_owner
        if status.refresh_error:
            yield status.refresh_error + (" The last good card is serving." if record.has_card else "")
        if not record.has_card:
            return
        if record.held:
            yield f"A new card is held, for {'; '.join(record.held.reasons)}. See `waybill agents approve {name}`."
        if record.refused:
            yield f"It publishes version {record.refused.version} of its card, which was refused. The old one serves."
        if not self._registry.authorizer.is_listed(record):
            yield f"It is unlisted until it passes a whole conformance run: an admin runs `waybill agents test {name}`."
        if (owner := record.settings.workspace) and record.settings.visibility == "public":
            yield f"It belongs to the workspace {owner}, so it is not public. Take it out of that to publish it."
        if record.signature.status == "invalid":
            yield f"The card's signature is invalid: {record.signature.detail}."
        if record.signature.status == "partial":
            yield f"The card is only partly signed: {record.signature.detail}. `waybill card sign` signs all of it."
        if not record.settings.local:
            interfaces: list[AgentInterface | None] = [interface for _, interface in serving_backends(record)]
            for interface in interfaces or [self._registry.interface_of(record)]:
                yield from self._endpoint_warnings(record, interface)
        yield from self._backend_warnings(record)
        if status.state in FAILING:
            yield f"The last probe failed: {status.last_error}"
        elif status.probed_at and status.last_error_at == status.probed_at:
            yield f"The last probe was answered with an error, so a send may fail too: {status.last_error}"
        yield from (f"{problem.path}: {problem.message}" for problem in record.problems)

    def _backend_warnings(self, record: AgentRecord) -> Iterator[str]:
        for backend in record.settings.pool:
            if (in_file := record.file_weights.get(backend.url)) is not None:
                yield f"{backend.url} has been given weight {backend.weight}, and the config file still says {in_file}."
        replicas = self._registry.replicas.of(record)
        for backend, _, address, probe in replicas if len(replicas) > 1 else ():
            if probe.failed and backend.weight:
                where = without_query(backend.url) + (f" at {address}" if address else "")
                yield f"{where} failed its last probe, so new conversations avoid it: {probe.error}"

    def _endpoint_warnings(self, record: AgentRecord, interface: AgentInterface | None) -> Iterator[str]:
        yield from credential_warnings(record, interface.url if interface else None)
        if interface is None:
            yield "The card has no interface that this installation can call. gRPC needs the `grpc` extra."
        elif host_of(interface.url) not in record.trusted_hosts:
            try:
                self._outbound.check_url(interface.url if "://" in interface.url else f"https://{interface.url}")
            except EgressDenied as error:
                yield f"The agent's endpoint cannot be called: {error}"


def conformance_view(record: AgentRecord) -> ConformanceView | None:
    if (verdict := record.conformance) is None:
        return None
    return ConformanceView(
        passed=verdict.passed,
        failed=list(verdict.failed),
        read_only=verdict.read_only,
        partial=verdict.partial or verdict.read_only,
        card_version=verdict.version,
        ran_at=to_time(verdict.ran_at),
    )


def shown_settings(record: AgentRecord) -> dict[str, Any]:
    """As JSON, with no secret."""
    shown = record.settings.model_dump(mode="json", exclude={"auth", "card"})
    local = shown[record.settings.source] if record.settings.local else {}
    for arguments in ("command", "run"):  # One may be a secret.
        local.pop(arguments, None)
    for table in (shown, local):
        if "?" in (table.get("url") or ""):
            table["url"] = table["url"].partition("?")[0] + "?…"
    binding = record.binding
    shown["auth"] = {"kinds": binding.credential.kinds, "origins": list(binding.origins)} if binding else None
    return shown


def optional_time(microseconds: int | None) -> datetime | None:
    return to_time(microseconds) if microseconds else None
