"""Finding, registering and managing agents."""

import contextlib
from typing import Any

from starlette.responses import Response

from agent_cards.model import AgentCard
from foundation.api import Problem
from registry.api import AgentPage, managed
from registry.records import AgentRecord
from registry.views import AgentView
from waybill.console.formatting import count
from waybill.console.pages import agent_settings, workspaces
from waybill.console.visit import Visit

_AGENT = "/agents/{name}"
_ACTS = {
    "refresh": f"POST {_AGENT}/refresh",
    "approve_card": f"POST {_AGENT}/approve",
    "refuse_card": f"POST {_AGENT}/refuse",
    "reconsider": f"POST {_AGENT}/reconsider",
    "connect": f"PATCH {_AGENT}",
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
    visit.require("POST /agents")
    return visit.show("register.html", workspaces=await workspaces.names(visit))


async def register(visit: Visit) -> Response:
    address, secret = visit.typed("url"), visit.typed_secret()
    if not address:
        raise Problem(400, "The address must be filled in.")
    body: dict[str, Any] = {"mcp": {"url": address}} if visit.typed("kind") == "mcp" else {"url": address}
    if secret:
        body["auth"] = agent_settings.new_credential(visit.typed("auth"), secret)
    body |= {name: True for name in ("approval", "hold_cards") if visit.typed(name)}
    body |= {name: visit.typed(name) for name in ("name", "workspace")}
    body["visibility"] = "public" if visit.typed("public") else ""
    agent: AgentView = await visit.call("POST /agents", body)
    return visit.go(f"/agents/{agent.name}", done="register")


async def show(visit: Visit) -> Response:
    agent: AgentView = await visit.call(f"GET {_AGENT}")
    versions, conformance_run, forms = [], None, None
    if agent.settings is not None:
        versions, forms = (
            (await visit.call(f"GET {_AGENT}/versions")).versions,
            agent_settings.forms(visit, _managed(visit)),
        )
        with contextlib.suppress(Problem):  # It has not been tested.
            conformance_run = await visit.call(f"GET {_AGENT}/conformance")
    card = AgentCard.model_validate(agent.card)
    dialects = dict.fromkeys(f"{each.protocol_binding} {each.protocol_version}" for each in card.supported_interfaces)
    return visit.show(
        "agent.html",
        agent=agent,
        card=card,
        dialects=list(dialects),
        versions=versions,
        conformance_run=conformance_run,
        forms=forms,
    )


async def act(visit: Visit) -> Response:
    chosen, body, here = visit.typed("act"), dict[str, Any](), _AGENT.format_map(visit.request.path_params)
    if chosen not in _ACTS:
        raise Problem(400, "That is not something that can be done to an agent.")
    visit.require(_ACTS[chosen])
    match chosen:
        case "approve_card" | "refuse_card":
            body = {"version": visit.typed("version")}
            held = (await visit.call(f"GET {_AGENT}")).held
            if chosen == "approve_card" and held and held.warnings and str(held.version) == body["version"]:
                visit.warn(
                    f"This card may stop the agent from working. {' '.join(held.warnings)}", "Approve it all the same"
                )
        case "test":
            body = {"read_only": not visit.typed("messages")}
        case "configure" | "connect":
            changes = agent_settings.switch_changes if chosen == "configure" else agent_settings.connection_changes
            if not (body := changes(visit, _managed(visit))):
                return visit.go(here, done="unchanged")
        case "remove":
            _warn_of_keys(visit, _managed(visit))
    await visit.call(_ACTS[chosen], body)
    return visit.go(
        "/inbox" if visit.typed("from") == "inbox" else "/agents" if chosen == "remove" else here, done=chosen
    )


def _managed(visit: Visit) -> AgentRecord:
    return managed(visit.site.registry, visit.caller, visit.request.path_params["name"])


def _warn_of_keys(visit: Visit, agent: AgentRecord) -> None:
    """Only an admin is told whose the keys are."""
    if holders := [holder.label for holder in agent_settings.key_holders(visit, agent)]:
        names = list(dict.fromkeys(holders))
        whose = f" ({', '.join(names[:10])}{', …' if names[10:] else ''})" if visit.may("GET /keys") else ""
        visit.warn(
            f"{agent.name} is named by {count(len(holders), 'key')}{whose}. A key loses it for good, "
            "even if another agent is registered under this name.",
            "Remove it all the same",
        )
