"""Partners who use this gateway's agents, and the catalogs whose agents it uses."""

from starlette.responses import Response

from foundation.api import Problem
from foundation.callers import partners_label
from registry.authorization import Access
from registry.partners.api import PartnerView
from waybill.console import waiting
from waybill.console.visit import Visit

_PARTNER = "/partners/{name}"


async def overview(visit: Visit) -> Response:
    partners = (await visit.call("GET /partners")).partners
    catalogs = (await visit.call("GET /catalogs")).catalogs
    return visit.show("partners.html", partners=partners, catalogs=catalogs, shareable=_shareable(visit))


async def invite(visit: Visit) -> Response:
    if not (agents := visit.ticked("agents")):
        raise Problem(400, "Choose at least one agent to share.")
    switches = {name: bool(visit.typed(name)) for name in ("key", "renew")}
    body = {"name": visit.typed("name"), "agents": agents, **switches}
    invited, visit.waiting = await visit.call("POST /partners", body), await waiting.count(visit)
    return visit.show("invitation.html", invited=invited)


async def show(visit: Visit) -> Response:
    partner = await _partner(visit)
    shareable = sorted({*_shareable(visit), *partner.agents})
    return visit.show("partner.html", partner=partner, label=partners_label(partner.name), shareable=shareable)


async def act(visit: Visit) -> Response:
    if visit.typed("act") == "remove":
        await visit.call(f"DELETE {_PARTNER}", {"cancel_tasks": bool(visit.typed("cancel_tasks"))})
        return visit.go("/partners", done="remove_partner")
    # Only what was ticked or cleared, so that an older tab undoes nobody's change.
    partner, ticked, shown = await _partner(visit), set(visit.ticked("agents")), set(visit.ticked("was"))
    await visit.call(f"PATCH {_PARTNER}", {"agents": sorted(set(partner.agents) - (shown - ticked) | (ticked - shown))})
    return visit.go(f"/partners/{partner.name}", done="configure")


async def change_catalogs(visit: Visit) -> Response:
    chosen, name = visit.typed("act"), visit.typed("catalog")
    match chosen:
        case "follow":
            if not (code := visit.typed_secret()):
                raise Problem(400, "The code must be filled in.")
            await visit.call("POST /catalogs", {"code": code, "name": name})
        case "unfollow" if name.isprintable():
            await visit.call("DELETE /catalogs/{name}", name=name)
        case "reread":
            await visit.call("POST /catalogs/{name}/refresh", name=name)
        case _:
            raise Problem(400, "That is not something that can be done to a catalog.")
    return visit.go("/partners", done=chosen)


async def _partner(visit: Visit) -> PartnerView:
    partners: list[PartnerView] = (await visit.call("GET /partners")).partners
    for partner in partners:
        if partner.name == visit.request.path_params["name"]:
            return partner
    raise Problem(404, "No partner has that name.")


def _shareable(visit: Visit) -> list[str]:
    """An agent from a catalog is not this gateway's to share."""
    registry = visit.site.registry
    own = (agent for agent in registry.registered() if not (agent.listing or agent.retired))
    return [agent.name for agent in own if registry.authorize(visit.caller, Access.MANAGE, agent)]
