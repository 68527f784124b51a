"""/api/v1/agents."""

from datetime import datetime
from functools import partial
from itertools import islice
from typing import Annotated, Any

from pydantic import Field, StringConstraints
from pydantic.alias_generators import to_camel
from starlette.responses import Response

from foundation.api import ADMINS, CALLERS, PUBLISHERS, ApiModel, Endpoint, Line, Problem
from foundation.callers import Caller
from foundation.times import to_time
from registry import policy
from registry.authorization import Access
from registry.card_versions import Difference, differences
from registry.credentials import BOUND_SETTINGS
from registry.directory import Registry, no_such_agent
from registry.filters import AgentFilters
from registry.health import Prober
from registry.records import AgentRecord
from registry.registrar import Registrar
from registry.settings import ADDRESS_SETTINGS, AgentOptions, AgentSettings, CheckedAgentName, Weight
from registry.status import StatusStore
from registry.store import AgentStore
from registry.views import AgentView, MatchView, Views, shown_settings

AGENT = "/api/v1/agents/{name}"
_PROBE_SECONDS = 3


class NewAgent(AgentSettings):
    name: CheckedAgentName | None = None


class AgentChange(AgentOptions):
    if_settings: Annotated[dict[Line, Any], Field(max_length=64)] = Field(default={})
    """Some of the agent's `settings` as you read them. If any is different by now, nothing is changed (409)."""


class AgentQuery(AgentFilters):
    q: Annotated[str, StringConstraints(max_length=4000)] = ""
    limit: Annotated[int, Field(ge=1, le=1000)] = 50
    cursor: Line = ""


class AgentPage(ApiModel):
    agents: list[AgentView]
    next: str | None
    total: int
    """How many agents match, on all pages. A search counts no further than the end of this page."""
    total_is_capped: bool
    """More than `total` match."""


class Approval(ApiModel):
    version: int | None = None
    """The held version that was looked at. If another is held by now, nothing is decided."""


class WeightChange(ApiModel):
    weights: Annotated[dict[Line, Weight], Field(min_length=1, max_length=32)]
    """By a backend's label or URL. The others keep theirs."""


class VersionView(ApiModel):
    version: int
    seen_at: datetime
    state: str
    """`serving`, `held`, `refused`, `replaced`, or `unapproved` for one that was held and never served."""
    changes: list[Difference]
    """From the version that served before it."""


class VersionList(ApiModel):
    versions: list[VersionView]


def visible(registry: Registry, caller: Caller, name: str) -> AgentRecord:
    record = registry.named(name)
    if record is None or not registry.authorize(caller, Access.INSPECT, record):
        raise Problem(404, no_such_agent(name).message)
    return record


def managed(registry: Registry, caller: Caller, name: str) -> AgentRecord:
    record = visible(registry, caller, name)
    if not registry.authorize(caller, Access.MANAGE, record):
        raise Problem(
            403, f"{name} is not yours: a publisher manages only the agents that it registered, and its workspace's."
        )
    return record


class AgentApi:
    def __init__(
        self,
        registry: Registry,
        registrar: Registrar,
        store: AgentStore,
        status_store: StatusStore,
        views: Views,
        prober: Prober | None,
    ) -> None:
        self._registry = registry
        self._registrar = registrar
        self._store = store
        self._status_store = status_store
        self._views = views
        self._prober = prober

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("POST", "/api/v1/agents", self.register, PUBLISHERS, status=201),
            Endpoint("GET", "/api/v1/agents", self.page, CALLERS),
            Endpoint("GET", AGENT, self.show, CALLERS),
            Endpoint("PATCH", AGENT, self.change, PUBLISHERS),
            Endpoint("DELETE", AGENT, self.remove, PUBLISHERS, status=204),
            Endpoint("POST", AGENT + "/weights", self.set_weights, PUBLISHERS),
            Endpoint("POST", AGENT + "/refresh", self.refresh, PUBLISHERS),
            Endpoint("POST", AGENT + "/approve", self.approve, ADMINS),
            Endpoint("POST", AGENT + "/refuse", self.refuse, ADMINS),
            Endpoint("POST", AGENT + "/reconsider", self.reconsider, ADMINS),
            Endpoint("GET", AGENT + "/versions", self.versions, PUBLISHERS),
            Endpoint("GET", AGENT + "/versions/{version}", self.original, PUBLISHERS),
        ]

    async def register(self, caller: Caller, body: NewAgent) -> AgentView:
        """Registers an agent by its URL, its backends, its card or its MCP server."""
        settings = AgentSettings.model_construct(**{name: value for name, value in body if name != "name"})
        record = await self._registrar.register(caller, body.name, settings)
        return await self._probed(caller, record)

    async def page(self, caller: Caller, query: AgentQuery) -> AgentPage:
        """Lists agents by name or, given `q`, searches them, best match first."""
        healthy = await self._status_store.ids_in(query.health) if query.health else None
        searching = bool(query.q.strip())
        filtered = not query.model_fields_set.isdisjoint(AgentFilters.model_fields)

        def wanted(record: AgentRecord) -> bool:
            return (
                (self._registry.authorize(caller, Access.MANAGE, record) or self._registry.offers(caller, record))
                and (healthy is None or record.id in healthy)
                and (not filtered or query.matches(record))
            )

        if not searching:
            records = list(islice(filter(wanted, self._registry.registered(after=query.cursor)), query.limit + 1))
            views = await self._views.many(caller, records[: query.limit])
            following = views[-1].name if len(records) > query.limit else None
            total = sum(map(wanted, self._registry.registered()))
            return AgentPage(agents=views, next=following, total=total, total_is_capped=False)
        start = _offset(query.cursor)
        end = start + query.limit
        found = await self._registry.search_among(wanted, query.q, end + 1)
        views = await self._views.many(caller, [record for record, _ in found[start:end]])
        for view, (_, hit) in zip(views, found[start:end], strict=True):
            view.match = MatchView(score=round(hit.score, 4), skill=hit.skill_id or None)
        more = len(found) > end
        return AgentPage(agents=views, next=str(end) if more else None, total=len(found[:end]), total_is_capped=more)

    async def show(self, caller: Caller, name: str) -> AgentView:
        """Shows an agent."""
        return await self._views.one(caller, visible(self._registry, caller, name))

    async def change(self, caller: Caller, name: str, body: AgentChange) -> AgentView:
        """Changes the settings that are given, and leaves the rest."""
        record, check = managed(self._registry, caller, name), partial(_check_unchanged, body.if_settings)
        check(record)
        given = {name: getattr(body, name) for name in body.model_fields_set - {"if_settings"}}
        record = await self._registrar.change(caller, record, AgentOptions.model_construct(**given), check)
        moved = not body.model_fields_set.isdisjoint(ADDRESS_SETTINGS | BOUND_SETTINGS)
        return await (self._probed(caller, record) if moved else self._views.one(caller, record))

    async def set_weights(self, caller: Caller, name: str, body: WeightChange) -> AgentView:
        """Sets the weights of some of an agent's backends, even if it comes from the config file."""
        record = await self._registrar.set_weights(caller, managed(self._registry, caller, name), body.weights)
        return await self._probed(caller, record)

    async def remove(self, caller: Caller, name: str) -> None:
        """Removes an agent. Its running tasks are cancelled, and their history stays."""
        record = managed(self._registry, caller, name)
        policy.check_removal(record)
        await self._registrar.remove(caller, record)

    async def refresh(self, caller: Caller, name: str) -> AgentView:
        """Fetches an agent's card again, and probes the agent."""
        record = managed(self._registry, caller, name)
        try:
            record = await self._registrar.refresh(caller, record)
        finally:
            view = await self._probed(caller, record)
        return view

    async def approve(self, caller: Caller, name: str, body: Approval) -> AgentView:
        """Lets the card that is held serve."""
        record = await self._registrar.approve(caller, managed(self._registry, caller, name), body.version)
        return await self._probed(caller, record)

    async def refuse(self, caller: Caller, name: str, body: Approval) -> AgentView:
        """Refuses the card that is held. The one that serves goes on serving."""
        record = await self._registrar.refuse(caller, managed(self._registry, caller, name), body.version)
        return await self._views.one(caller, record)

    async def reconsider(self, caller: Caller, name: str) -> AgentView:
        """Takes a refusal back, so that the card is held again."""
        record = await self._registrar.reconsider(caller, managed(self._registry, caller, name))
        return await self._views.one(caller, record)

    async def versions(self, caller: Caller, name: str) -> VersionList:
        """Lists the versions of an agent's card, newest first, each with what changed."""
        record = managed(self._registry, caller, name)
        states = {record.version: "serving"}
        if record.unserved:
            states[record.unserved.version] = "held" if record.held else "refused"
        views, before = [], None
        for each in await self._store.versions(record.id):
            state = states.get(each.version, "replaced" if each.served else "unapproved")
            changes: list[Difference] = differences(before, each.checked_card) if before else []
            views.append(VersionView(version=each.version, seen_at=to_time(each.seen_at), state=state, changes=changes))
            before = each.checked_card if each.served else before
        return VersionList(versions=views[::-1])

    async def original(self, caller: Caller, name: str, version: str) -> Response:
        """Gives one version of an agent's card exactly as it was published."""
        record = managed(self._registry, caller, name)
        original = await self._store.original(record.id, int(version)) if _is_number(version) else None
        if original is None:
            raise Problem(404, f"{name} has no such version. `waybill agents versions {name}` lists those kept.")
        return Response(original, media_type="application/json", headers={"X-Content-Type-Options": "nosniff"})

    async def _probed(self, caller: Caller, record: AgentRecord) -> AgentView:
        if self._prober and record.has_card:
            await self._prober.probe(record, _PROBE_SECONDS, thorough=True)
        return await self._views.one(caller, record)


def _check_unchanged(expected: dict[str, Any], record: AgentRecord) -> None:
    shown = shown_settings(record)
    read = {name if name in shown else to_camel(name): value for name, value in expected.items()}
    if unknown := read.keys() - shown.keys():
        raise Problem(400, f"ifSettings: {min(unknown)[:64]!r} is not among an agent's settings.")
    if changed := sorted(name for name, value in read.items() if shown[name] != value):
        listed = ", ".join(f"`{name}`" for name in changed)
        detail = f"Somebody has changed {listed} since you read it, so nothing was saved. Look at it, and try again."
        raise Problem(409, detail, changed=changed)


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 9


def _offset(cursor: str) -> int:
    if cursor and not _is_number(cursor):
        raise Problem(400, "cursor: give the `next` of the page before, with the same `q`.")
    return int(cursor or 0)
