"""Keys."""

from datetime import UTC, datetime, timedelta

from starlette.responses import Response

from foundation.access.endpoints import CreatedKey, KeyList
from foundation.api import Problem
from foundation.callers import CallerRole
from waybill.console import waiting
from waybill.console.pages import workspaces
from waybill.console.visit import Visit

_LIFETIMES = (1, 7, 30, 90, 365)
_MOST_KEYS = 200


async def keys(visit: Visit, created: CreatedKey | None = None) -> Response:
    listed: KeyList = await visit.call("GET /keys")
    wanted = visit.asked("caller")["caller"]
    found = [key for key in reversed(listed.keys) if wanted.casefold() in key.caller.casefold()]
    return visit.show(
        "keys.html",
        keys=found[:_MOST_KEYS],
        total=len(found),
        wanted=wanted,
        created=created,
        roles=list(CallerRole),
        lifetimes=_LIFETIMES,
        workspaces=await workspaces.names(visit),
        agents=[agent.name for agent in visit.site.registry.registered()],
        dead={key.id: _dead_grants(visit, key.id) for key in found[:_MOST_KEYS]},
        now=datetime.now(UTC),
    )


def _dead_grants(visit: Visit, key_id: str) -> dict[str, str]:
    """The names that grant the key nothing, each with why."""
    key, registry = visit.site.keys.get(key_id), visit.site.registry
    granted = key.agents if key and key.agents else {}
    lost = [name for name, bound in granted.items() if not (now := registry.named(name)) or bound not in (None, now.id)]
    return {name: "removed" if granted[name] else "no such agent" for name in lost}


def _chosen_agents(visit: Visit) -> list[str] | None:
    """`None`, for all of them, only if the form says so and names none."""
    names = visit.ticked("agents")
    if unknown := [name for name in names if not visit.site.registry.named(name)]:
        raise Problem(400, f"There is no agent “{unknown[0][:64]}”. Choose among those that are listed.")
    if not names and visit.typed("scope") == "some":
        raise Problem(400, "Tick at least one agent, or let the key use all of them.")
    if names and visit.typed("scope") == "all":
        raise Problem(400, "You chose all agents, and also ticked some. Clear the ticks, or choose only those.")
    return names or None


async def change_keys(visit: Visit) -> Response:
    visit.require("POST /keys")
    if visit.typed("act") == "revoke":
        if not (key_id := visit.typed("id")).isprintable():
            raise Problem(404, "No key has that id.")
        await visit.call("DELETE /keys/{id}", id=key_id)
        return visit.go("/keys", done="revoke")
    days = visit.typed("days")
    if days not in ("", *map(str, _LIFETIMES)):
        raise Problem(400, "Choose one of the lifetimes on offer.")
    body = {
        "caller": visit.typed("caller"),
        "role": visit.typed("role"),
        "workspace": visit.typed("workspace"),
        "agents": _chosen_agents(visit),
        "expires_at": datetime.now(UTC) + timedelta(days=int(days)) if days else None,
    }
    created, visit.waiting = await visit.call("POST /keys", body), await waiting.count(visit)
    return await keys(visit, created)
