"""Builds the console over the other parts. It holds nothing open, so there is nothing to close."""

from urllib.parse import urlsplit

from starlette.routing import BaseRoute

from waybill.assembly import Parts
from waybill.console.kept_secrets import KeptSecrets
from waybill.console.oidc import OidcProvider
from waybill.console.routes import PAGES
from waybill.console.serving import serve
from waybill.console.sessions import Cookies
from waybill.console.visit import Site


def console_routes(parts: Parts) -> list[BaseRoute]:
    trust, base_url = parts.trust, parts.settings.base_url
    root, return_url = f"{urlsplit(base_url).path}/console", f"{base_url}/console/sign-in/callback"
    site = Site(
        base_url=base_url,
        root=root,
        api=trust.api,
        endpoints={f"{each.method} {each.path.removeprefix('/api/v1')}": each for each in parts.endpoints},
        gateway=parts.gateway.gateway,
        registry=parts.registry.registry,
        database=parts.database,
        providers={
            name: OidcProvider(issuer, trust.authenticator.discovery_urls[name], trust.outbound, return_url)
            for name, issuer in parts.settings.issuers.items()
            if issuer.client_id
        },
        keys=trust.keys,
        kept_secrets=KeptSecrets(trust.vault),
        cookies=Cookies(trust.vault, root, secure=base_url.startswith("https:")),
        open_form_token=trust.vault.derive("console forms").hex(),
    )
    return serve(site, PAGES)
