"""Where an agent's credential and headers may go, and whether the credential is what its card asks for."""

import re
from collections.abc import Collection, Iterator
from typing import TypeVar, cast

from agent_cards.model import GRPC, AgentCard, SecurityScheme
from foundation.credentials import Credential, Location, OAuth, is_http_url
from registry.addresses import host_of, origin_of
from registry.records import AgentRecord, CredentialBinding, HeaderBinding
from registry.settings import AgentSettings

BOUND_SETTINGS = frozenset({"auth", "headers"})
_BEARERS = ("bearer", "oauth", "exchange", "command")
_SCOPE = re.compile(r"[!#-\[\]-~]{1,256}")  # RFC 6749, 3.3
_Binding = TypeVar("_Binding", CredentialBinding, HeaderBinding)


def bound(record: AgentRecord, card: AgentCard | None, given: Collection[str] = BOUND_SETTINGS) -> AgentRecord:
    """The record with `auth` and `headers`, if they are among the settings just given, bound to their origins.

    Otherwise they gain no origin, but lose any that has been taken out of `auth_origins`, `endpoint` or `backends`.
    """
    settings = record.settings
    if any(name in given for name in ("auth_origins", "endpoint", "backends")):
        allowed = _origins(settings, card)
        record = record.replace(
            binding=_narrowed(record.binding, allowed), header_binding=_narrowed(record.header_binding, allowed)
        )
    if "auth" in given:
        record = record.replace(binding=_bind(settings, card))
    if "headers" in given:
        headers = settings.headers
        binding = HeaderBinding(headers=headers, origins=_origins(settings, card)) if headers else None
        record = record.replace(header_binding=binding)
    return record


def _narrowed(binding: _Binding | None, allowed: Collection[str]) -> _Binding | None:
    if binding is None:
        return None
    return binding.model_copy(update={"origins": tuple(each for each in binding.origins if each in allowed)})


def _bind(settings: AgentSettings, card: AgentCard | None) -> CredentialBinding | None:
    """Binds `auth` to the origins that it may be sent to, and takes what it leaves out from the card."""
    if settings.auth is None:
        return None
    credential = _completed(settings.auth, card) if card else settings.auth
    if credential.oauth and not credential.oauth.has_endpoint:
        # The card that names the token endpoint may itself be served only to a client certificate or an API key.
        if not (credential.tls or credential.api_key):
            return None
        credential = credential.model_copy(update={"oauth": None})
    return CredentialBinding(credential=credential, origins=_origins(settings, card))


def _origins(settings: AgentSettings, card: AgentCard | None) -> tuple[str, ...]:
    addresses = filter(
        None,
        [*settings.addresses, settings.endpoint, *(_implied(settings, card) if card else ()), *settings.auth_origins],
    )
    return tuple(dict.fromkeys(map(origin_of, addresses)))


def credential_warnings(record: AgentRecord, endpoint: str | None) -> Iterator[str]:
    """Warnings about a missing or misdirected credential, for which the agent would refuse calls to `endpoint`."""
    card, binding = record.card, record.binding
    where = f"catalogs.{record.listing.catalog}.auth" if record.listing else "auth"
    if record.header_binding and endpoint and not covers(record.header_binding, endpoint):
        yield (
            f"`headers` are not sent to {origin_of(endpoint)}: they were not given for that origin. "
            "If they should be, give them again with that origin in `authOrigins`."
        )
    if record.settings.auth and record.settings.auth.oauth and not (binding and binding.credential.oauth):
        yield "The card declares no token URL for OAuth client credentials. Give it as `auth.oauth.tokenUrl`."
        return
    held = set(binding.credential.kinds if binding else ())
    wanted = [[_kinds(card.security_schemes.get(name)) for name in each.schemes] for each in card.security_requirements]
    if wanted and not any(all(held.intersection(kinds) for kinds in together) for together in wanted):
        choices = dict.fromkeys(" with ".join(kinds[0] for kinds in together) for together in wanted)
        yield (
            f"The card needs a credential that the gateway lacks ({', or '.join(choices)}), "
            f"so the agent will refuse its calls. Give one as `{where}`."
        )
    if binding and endpoint and not covers(binding, endpoint):
        remedy = "" if record.listing else " If it should be, give `auth` again with that origin in `authOrigins`."
        yield f"The credential is not sent to {origin_of(endpoint)}: it was not given for that origin.{remedy}"


def _implied(settings: AgentSettings, card: AgentCard) -> Iterator[str]:
    """Further addresses that get the credential: all those of an inline card, or a fetched card's gRPC port."""
    for interface in card.supported_interfaces:
        if settings.card is not None:
            yield interface.url
        elif settings.url and interface.protocol_binding == GRPC and host_of(interface.url) == host_of(settings.url):
            scheme, _, target = interface.url.rpartition("://")
            yield f"{'https' if scheme == 'https' else settings.url.partition(':')[0]}://{target}"


def covers(binding: CredentialBinding | HeaderBinding, endpoint: str) -> bool:
    spellings = [endpoint] if "://" in endpoint else [endpoint, f"http://{endpoint}", f"https://{endpoint}"]
    return any(origin_of(spelling) in binding.origins for spelling in spellings)


def _kinds(scheme: SecurityScheme | None) -> tuple[str, ...]:
    """The kinds of credential that meet a scheme, the most fitting first."""
    if scheme and scheme.api_key_security_scheme:
        in_authorization = scheme.api_key_security_scheme.name.lower() == "authorization"
        return ("apiKey", "bearer", "command", "aws") if in_authorization else ("apiKey",)
    if scheme and scheme.http_auth_security_scheme:
        name = scheme.http_auth_security_scheme.scheme.lower()
        return ("basic",) if name == "basic" else ("aws",) if name.startswith(("aws", "sigv4")) else _BEARERS
    if scheme and scheme.mtls_security_scheme:
        return ("mtls",)
    return ("oauth", *_BEARERS) if scheme else (*_BEARERS, "apiKey", "basic", "aws", "mtls")


def _completed(credential: Credential, card: AgentCard) -> Credential:
    for scheme in card.security_schemes.values():
        if (key := scheme.api_key_security_scheme) and key.location in ("header", "query", "cookie"):
            credential = credential.with_api_key_at(cast(Location, key.location), key.name)
    if credential.oauth:
        credential = credential.model_copy(update={"oauth": _completed_oauth(credential.oauth, card)})
    return credential


def _completed_oauth(oauth: OAuth, card: AgentCard) -> OAuth:
    """Goes by one scheme: a required one before any other, and one with a token URL before one to be discovered."""
    required: dict[str, list[str]] = {}
    for requirement in card.security_requirements:
        for name, scopes in requirement.schemes.items():
            required.setdefault(name, scopes.list)
    endpoints = {name: found for name, scheme in card.security_schemes.items() if (found := _endpoint_of(scheme))}
    if not endpoints:
        return oauth
    name = min(endpoints, key=lambda each: (each not in required, "token_url" not in endpoints[each]))
    if oauth.scopes is None:
        oauth = oauth.model_copy(update={"scopes": tuple(filter(_SCOPE.fullmatch, required.get(name, ())))})
    return oauth if oauth.has_endpoint else oauth.model_copy(update=endpoints[name])


def _endpoint_of(scheme: SecurityScheme) -> dict[str, str]:
    """The setting that leads to the scheme's token endpoint for client credentials, if it has one."""
    oauth, oidc = scheme.oauth2_security_scheme, scheme.open_id_connect_security_scheme
    if oauth and oauth.flows.client_credentials:
        setting, url = "token_url", oauth.flows.client_credentials.token_url
    else:
        setting, url = "discovery_url", oidc.open_id_connect_url if oidc else ""
    return {setting: url} if is_http_url(url) and url.isprintable() and len(url) <= 512 else {}
