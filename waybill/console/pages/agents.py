"""Finding, registering and managing agents."""

import contextlib
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from agent_cards.model import AgentCard
from foundation.api import Problem
from registry.api import AgentPage
from registry.views import AgentView
from waybill.console.visit import Visit

_AGENT = "/agents/{name}"
_ACTS = {
    "refresh": f"POST {_AGENT}/refresh",
    "approve_card": f"POST {_AGENT}/approve",
    "test": f"POST {_AGENT}/conformance",
    "configure": f"PATCH {_AGENT}",
    "remove": f"DELETE {_AGENT}",
}


async def search(visit: Visit) -> Response:
    asked = visit.asked("q", "health", "tag")
    page: AgentPage = await visit.call("GET /agents", asked | visit.asked("cursor") | {"limit": 30})
    agents = [(agent, AgentCard.model_validate(agent.card)) for agent in page.agents]
    return visit.show("agents.html", agents=agents, page=page, asked=asked)


async def form(visit: Visit) -> Response:
    visit.site.api.check_role(visit.site.endpoints["POST /agents"], visit.caller, visit.request.url.path)
    return visit.show("register.html")


async def register(visit: Visit) -> Response:
    address, secret = visit.typed("url"), visit.typed("secret")
    body: dict[str, Any] = {"mcp": {"url": address}} if visit.typed("kind") == "mcp" else {"url": address}
    if secret:
        body["auth"] = {"api_key": {"value": secret}} if visit.typed("auth") == "api_key" else {"bearer": secret}
    body |= {name: value for name, value in _switches(visit, {}).items() if value not in (False, "internal")}
    agent: AgentView = await visit.call("POST /agents", body | {"name": visit.typed("name")})
    return visit.go(f"/agents/{agent.name}", done="register")


async def show(visit: Visit) -> Response:
    agent: AgentView = await visit.call(f"GET {_AGENT}")
    versions, conformance_run = [], None
    if agent.settings is not None:
        versions = (await visit.call(f"GET {_AGENT}/versions")).versions
        with contextlib.suppress(Problem):  # It has not been tested.
            conformance_run = await visit.call(f"GET {_AGENT}/conformance")
    card = AgentCard.model_validate(agent.card)
    return visit.show("agent.html", agent=agent, card=card, versions=versions, conformance_run=conformance_run)


async def act(visit: Visit) -> Response:
    chosen, body = visit.typed("act"), dict[str, Any]()
    match chosen:
        case "approve_card":
            body = {"version": visit.typed("version")}
        case "test":
            body = {"read_only": not visit.typed("messages")}
        case "configure":  # Only what differs, since a setting that an admin gives is locked against its publisher.
            before = (await visit.call(f"GET {_AGENT}")).settings or {}
            body = {name: value for name, value in _switches(visit, before).items() if value != before.get(name)}
        case _ if chosen not in _ACTS:
            raise Problem(400, "That is not something that can be done to an agent.")
    await visit.call(_ACTS[chosen], body)
    return visit.go("/agents" if chosen == "remove" else _AGENT.format_map(visit.request.path_params), done=chosen)


def _switches(visit: Visit, before: Mapping[str, object]) -> dict[str, bool | str]:
    offered = ("approval", "disabled", "pinned") if visit.caller.is_admin else ("approval", "disabled")
    switches = {name: bool(visit.typed(name)) for name in offered}
    private = "partners" if before.get("visibility") == "partners" else "internal"
    return {**switches, "visibility": "public" if visit.typed("public") else private}
