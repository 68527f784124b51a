"""Keys."""

from datetime import UTC, datetime, timedelta

from starlette.responses import Response

from foundation.access.endpoints import CreatedKey, KeyList
from foundation.api import Problem
from foundation.callers import CallerRole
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
    )


async def change_keys(visit: Visit) -> Response:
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
        "agents": visit.typed("agents").lower().replace(",", " ").split() or None,
        "expires_at": datetime.now(UTC) + timedelta(days=int(days)) if days else None,
    }
    return await keys(visit, await visit.call("POST /keys", body))
