"""The console's routes."""

from starlette.responses import Response

from foundation.api import Problem
from waybill.console.pages import (
    access,
    agents,
    audit,
    backends,
    conformance,
    downloads,
    inbox,
    messages,
    overview,
    partners,
    sign_in,
    task_lists,
    tasks,
    wire,
    workspaces,
)
from waybill.console.rendering import STATIC
from waybill.console.serving import ConsolePage
from waybill.console.visit import Visit


async def _static(visit: Visit) -> Response:
    name = visit.request.path_params["name"]
    if name not in STATIC:
        raise Problem(404, "The console has no such file.")
    forever = {"Cache-Control": "public, max-age=31536000, immutable"}  # Pages ask for them by a digest.
    return Response(visit.site.renderer.static[name], headers=forever, media_type=STATIC[name])


PAGES = [
    ConsolePage("GET", "/static/{name}", _static, public=True),
    ConsolePage("GET", "/sign-in", sign_in.form, public=True),
    ConsolePage("POST", "/sign-in", sign_in.by_key, sign_in.form, public=True),
    ConsolePage("GET", "/sign-in/oidc", sign_in.to_issuer, sign_in.form, public=True),
    ConsolePage("GET", "/sign-in/callback", sign_in.from_issuer, sign_in.form, public=True),
    ConsolePage("POST", "/sign-out", sign_in.sign_out),
    ConsolePage("GET", "", overview.show),
    ConsolePage("GET", "/agents", agents.search),
    ConsolePage("GET", "/register", agents.form),
    ConsolePage("POST", "/register", agents.register, agents.form),
    ConsolePage("GET", "/agents/{name}", agents.show),
    ConsolePage("POST", "/agents/{name}", agents.act, inbox.or_else(agents.show)),
    ConsolePage("GET", "/agents/{name}/conformance", conformance.show),
    ConsolePage("POST", "/agents/{name}/conformance", conformance.run_again, conformance.show),
    ConsolePage("GET", "/agents/{name}/conformance/report.{extension}", conformance.download, has_frame=False),
    ConsolePage("POST", "/agents/{name}/weights", backends.set_weights, agents.show),
    ConsolePage("POST", "/agents/{name}/capture", wire.capture, agents.show),
    ConsolePage("GET", "/agents/{name}/try", messages.form),
    ConsolePage("POST", "/agents/{name}/try", messages.start, messages.form),
    ConsolePage("GET", "/tasks", task_lists.search),
    ConsolePage("GET", "/tasks/{task_id}", tasks.show),
    ConsolePage("POST", "/tasks/{task_id}", tasks.act, inbox.or_else(tasks.show)),
    ConsolePage("GET", "/tasks/{task_id}/events", tasks.events, has_frame=False),
    ConsolePage("GET", "/tasks/{task_id}/export", downloads.export, has_frame=False),
    ConsolePage("GET", "/tasks/{task_id}/parts/{place}", downloads.part, has_frame=False),
    ConsolePage("POST", "/tasks/{task_id}/delete", tasks.delete, tasks.show),
    ConsolePage("GET", "/tasks/{task_id}/wire", wire.show),
    ConsolePage("GET", "/wire", wire.find, has_frame=False),
    ConsolePage("GET", "/queue", task_lists.queue),
    ConsolePage("GET", "/workspaces", workspaces.overview),
    ConsolePage("GET", "/workspaces/{name}", workspaces.show),
    ConsolePage("POST", "/workspaces/{name}", workspaces.set_limits, workspaces.show),
    ConsolePage("GET", "/workspaces/{name}/export", workspaces.export, has_frame=False),
    ConsolePage("GET", "/partners", partners.overview),
    ConsolePage("POST", "/partners", partners.invite, partners.overview),
    ConsolePage("GET", "/partners/{name}", partners.show),
    ConsolePage("POST", "/partners/{name}", partners.act, partners.show),
    ConsolePage("POST", "/catalogs", partners.change_catalogs, partners.overview),
    ConsolePage("GET", "/policies", audit.decisions),
    ConsolePage("GET", "/inbox", inbox.show),
    ConsolePage("GET", "/keys", access.keys),
    ConsolePage("POST", "/keys", access.change_keys, access.keys),
    ConsolePage("GET", "/audit", audit.search),
    ConsolePage("GET", "/audit/export", audit.export, has_frame=False),
]
