"""The context of one request to the console: its caller, its form, and helpers to call the API and render a page."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlencode

from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from foundation.access.keys import Keys
from foundation.api import Endpoint, Problem
from foundation.api_routes import Api
from foundation.callers import Caller
from foundation.database import Database
from gateway.core import Gateway
from registry.authorization import Access
from registry.directory import Registry
from waybill.console.forms import MOST_FILES, Caution
from waybill.console.kept_secrets import KeptSecrets
from waybill.console.oidc import OidcProvider
from waybill.console.rendering import Renderer
from waybill.console.sessions import Cookies


@dataclass(frozen=True, kw_only=True)
class Site:
    """The configuration and services that every console request shares."""

    base_url: str
    root: str
    """The console's path as browsers see it, under any prefix."""
    api: Api
    endpoints: Mapping[str, Endpoint]
    """By method and path below /api/v1, as in `GET /agents/{name}`."""
    gateway: Gateway
    registry: Registry
    database: Database
    providers: Mapping[str, OidcProvider]
    keys: Keys
    cookies: Cookies
    kept_secrets: KeptSecrets
    open_form_token: str
    """Under --no-auth there is no session to hold one."""
    renderer: Renderer = field(default_factory=Renderer)


@dataclass
class Visit:
    site: Site
    request: Request
    signed_in: Caller | None = None
    form_token: str = ""
    form: FormData = field(default_factory=FormData)
    refusal: Problem | None = None
    """Why the posted form was refused. The page is shown again with it."""
    waiting: str = ""
    """The inbox's count."""

    @property
    def caller(self) -> Caller:
        assert self.signed_in
        return self.signed_in

    @property
    def is_poll(self) -> bool:
        """A live page is asking for itself again, and needs only what can have changed."""
        return "waybill-poll" in self.request.headers

    @property
    def is_form_lost(self) -> bool:
        """A form was refused before it was read, here or on the way through signing in."""
        return (self.request.method == "POST" and not self.form) or self.asked("done")["done"] == "unsent"

    @property
    def form_limits(self) -> dict[str, int]:
        return {"bytes": self.site.api.max_body(), "files": MOST_FILES}

    async def call(self, route: str, given: Mapping[str, Any] | None = None, **arguments: Any) -> Any:
        """Runs one of the API's handlers as the caller. `given` is its query or its body, less any empty fields."""
        endpoint = self.site.endpoints[route]
        self.require(route)
        offered = {**self.request.path_params, "caller": self.caller, "request": self.request, **arguments}
        filled = {name: value for name, value in (given or {}).items() if value != ""}
        try:
            for name, model in (("query", endpoint.query), ("body", endpoint.body)):
                offered[name] = model and model.model_validate(filled)
        except ValidationError as error:
            raise Problem.invalid(error) from None
        taken = {name: offered[name] for name in endpoint.parameters}
        return await self.site.api.run(endpoint, self.caller, self.request.scope["path"], taken)

    def require(self, route: str) -> None:
        """Refuses a caller whose role does not allow the route, as the API would."""
        self.site.api.check_role(self.site.endpoints[route], self.caller, self.request.url.path)

    def may(self, route: str) -> bool:
        """Whether the caller's role allows a route, so that a page offers only what can work."""
        roles = self.site.endpoints[route].roles
        return roles is None or self.caller.role in roles

    def manages(self, agent_names: Iterable[str]) -> bool:
        """Whether the caller manages any of these agents."""
        agents = filter(None, map(self.site.registry.named, agent_names))
        return any(self.site.registry.authorize(self.caller, Access.MANAGE, agent) for agent in agents)

    def asked(self, *names: str) -> dict[str, str]:
        return {name: self.request.query_params.get(name, "").strip() for name in names}

    def typed(self, name: str) -> str:
        """A form's field. Browsers send every line break as CRLF."""
        value = self.form.get(name)
        return value.replace("\r\n", "\n").strip() if isinstance(value, str) else ""

    def ticked(self, name: str) -> list[str]:
        return [value for value in self.form.getlist(name) if isinstance(value, str) and value]

    def attached(self) -> list[UploadFile]:
        return [each for each in self.form.getlist("files") if isinstance(each, UploadFile) and each.filename]

    def typed_secret(self) -> str:
        """The form's secret, typed now or kept from when the form was refused."""
        if (secret := self._secret()) or not self.typed("kept_secret"):
            return secret
        raise Problem(400, "The credential that you typed earlier is no longer kept. Type it again.")

    def sealed_secret(self) -> str:
        """For a refused form to carry."""
        return self.site.kept_secrets.seal(self.caller.id, secret) if (secret := self._secret()) else ""

    def _secret(self) -> str:
        kept = self.typed("kept_secret")
        return self.typed("secret") or (kept and self.site.kept_secrets.open(self.caller.id, kept))

    def warn(self, warning: str, button: str) -> None:
        """Stops the act, unless the person has seen the warning and pressed the button."""
        if not self.typed("confirmed"):
            raise Caution(warning, button)

    def url(self, path: str = "", **query: object) -> str:
        filled = urlencode({name: value for name, value in query.items() if value})
        return self.site.root + path + (f"?{filled}" if filled else "")

    def way_back(self) -> str:
        """The page that a posted form was on, below the console's path, set to say that the form was not sent."""
        page, _, query = self.request.headers.get("referer", "").partition("?")
        _, is_ours, path = page.partition(f"{self.site.root}/")
        if not is_ours:
            path, query = self.request.url.path.partition("/console/")[2], ""
        return f"/{path}?{urlencode(dict(parse_qsl(query)) | {'done': 'unsent'})}"

    def go(self, path: str = "", **query: object) -> Response:
        return RedirectResponse(self.url(path, **query), 303)

    def show(self, template: str, **values: Any) -> Response:
        html = self.site.renderer.render(template, visit=self, url=self.url, **values).encode(errors="replace")
        return HTMLResponse(html, self.refusal.status, self.refusal.headers) if self.refusal else HTMLResponse(html)
