"""Every address of the console."""

from starlette.responses import Response

from foundation.api import Problem
from waybill.console.pages import access, agents, overview, signing_in, talking, tasks
from waybill.console.rendering import STATIC
from waybill.console.serving import Page
from waybill.console.visit import Visit


async def _static(visit: Visit) -> Response:
    name = visit.request.path_params["name"]
    if name not in STATIC:
        return await _nothing(visit)
    forever = {"Cache-Control": "public, max-age=31536000, immutable"}  # Pages ask for them by a digest.
    return Response(visit.site.renderer.static[name], headers=forever, media_type=STATIC[name])


async def _nothing(visit: Visit) -> Response:
    raise Problem(404, "The console has no such page.")


PAGES = [
    Page("GET", "/static/{name}", _static, public=True),
    Page("GET", "/sign-in", signing_in.form, public=True),
    Page("POST", "/sign-in", signing_in.by_key, signing_in.form, public=True),
    Page("GET", "/sign-in/oidc", signing_in.to_issuer, signing_in.form, public=True),
    Page("GET", "/sign-in/callback", signing_in.from_issuer, signing_in.form, public=True),
    Page("POST", "/sign-out", signing_in.sign_out),
    Page("GET", "", overview.show),
    Page("GET", "/agents", agents.search),
    Page("GET", "/register", agents.form),
    Page("POST", "/register", agents.register, agents.form),
    Page("GET", "/agents/{name}", agents.show),
    Page("POST", "/agents/{name}", agents.act, agents.show),
    Page("GET", "/agents/{name}/try", talking.form),
    Page("POST", "/agents/{name}/try", talking.start, talking.form),
    Page("GET", "/tasks", tasks.search),
    Page("GET", "/tasks/{task_id}", tasks.show),
    Page("POST", "/tasks/{task_id}", tasks.act, tasks.show),
    Page("GET", "/tasks/{task_id}/events", tasks.events),
    Page("GET", "/tasks/{task_id}/export", tasks.export),
    Page("GET", "/tasks/{task_id}/parts/{place}", tasks.download),
    Page("GET", "/inbox", tasks.inbox),
    Page("GET", "/keys", access.keys),
    Page("POST", "/keys", access.change_keys, access.keys),
    Page("GET", "/audit", access.audit),
    Page("GET", "/audit/export", access.export_audit),
]
