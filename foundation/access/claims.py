"""What an issuer's claims say: who the caller is, whether it is let in, and with what rights. No I/O."""

import fnmatch
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from foundation.access.issuer_settings import ClaimValue, IssuerSettings
from foundation.callers import CallerRole

_BY_RANK = (CallerRole.ADMIN, CallerRole.APPROVER, CallerRole.PUBLISHER, CallerRole.CALLER, CallerRole.MONITOR)
_NAME_CLAIMS = ("name", "preferred_username", "email", "username", "cognito:username")
_LONGEST_NAME = 256
_LONGEST_DISPLAY_NAME = 100


class TokenRefused(Exception):
    """The text names the claim that was wrong, and quotes nothing from the token."""


class InsufficientScope(TokenRefused):
    """The token is valid, but lacks a required scope."""


class Rights(BaseModel):
    role: CallerRole
    agents: list[str] | None
    groups: list[str] = []


class TokenSubject(NamedTuple):
    name: str
    rights: Rights
    display_name: str
    """Empty if the token has none."""


def read_claims(settings: IssuerSettings, claims: Mapping[str, Any], *, id_token: bool = False) -> TokenSubject:
    """Raises `TokenRefused`. An ID token needs no scopes."""
    claims = _without_unverified_email(settings, claims)
    for path, allowed in settings.require_claims.items():
        if (held := claim_at(claims, path)) is None:
            raise TokenRefused(f"The token has no `{path}` claim, which this gateway requires.")
        if not any(_matches(one, wanted) for one in _each(held, path) for wanted in allowed):
            raise TokenRefused(f"The token's `{path}` claim is not one that this gateway accepts.")
    name = claim_at(claims, settings.caller_claim)
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise TokenRefused(f"The token's `{settings.caller_claim}` claim does not name a caller.")
    if not id_token and (lacking := set(settings.scopes) - {*texts_at(claims, "scope"), *texts_at(claims, "scp")}):
        raise InsufficientScope(f"The token's `scope` or `scp` claim lacks the scope {' '.join(sorted(lacking))}.")
    return TokenSubject(name, _rights(settings, claims), _display_name(settings, claims))


def claim_at(claims: Mapping[str, Any], path: str) -> Any:
    """Looks up a claim by its exact name, which may be a URL, or else by a path such as `realm_access.roles`."""
    if path in claims:
        return claims[path]
    found: Any = claims
    for step in path.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    return found


def texts_at(claims: Mapping[str, Any], path: str) -> list[str]:
    return [item for item in _each(claim_at(claims, path), path) if isinstance(item, str) and item.isprintable()]


def _each(claim: Any, path: str) -> list[Any]:
    """Only a scope is a list within a string (RFC 6749, 3.3). Any other string is one value, spaces and all."""
    if isinstance(claim, str) and path in ("scope", "scp"):
        return claim.split()
    return claim if isinstance(claim, list) else [claim]


def _without_unverified_email(settings: IssuerSettings, claims: Mapping[str, Any]) -> Mapping[str, Any]:
    """At many issuers anybody can type any address. Some write `email_verified` as text."""
    if "email" not in claims or _matches(claims.get("email_verified"), True):
        return claims
    if "email" in (settings.caller_claim, *settings.require_claims):
        raise TokenRefused("The token's `email` claim does not count, because its `email_verified` claim is not true.")
    return {name: value for name, value in claims.items() if name != "email"}


def _matches(held: Any, wanted: ClaimValue) -> bool:
    """Compares as text, since issuers write numbers and booleans either way. Only `*` is special."""
    if not isinstance(held, ClaimValue):
        return False
    text, pattern = (each if isinstance(each, str) else json.dumps(each) for each in (held, wanted))
    return fnmatch.fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


def _rights(settings: IssuerSettings, claims: Mapping[str, Any]) -> Rights:
    groups = texts_at(claims, settings.role_claim)
    held = set(map(settings.roles.get, groups))
    role = next((role for role in _BY_RANK if role in held), None)
    if role is None and settings.default_role == "none":
        if claim_at(claims, settings.role_claim) is None:
            raise TokenRefused(f"The token has no `{settings.role_claim}` claim, so it grants no role here.")
        raise TokenRefused(f"The token's `{settings.role_claim}` claim grants no role here.")
    confined = settings.agents_claim if role is not CallerRole.ADMIN else None
    return Rights(
        role=role or CallerRole.CALLER, agents=texts_at(claims, confined) if confined else None, groups=groups
    )


def _display_name(settings: IssuerSettings, claims: Mapping[str, Any]) -> str:
    paths = [settings.name_claim] if settings.name_claim else _NAME_CLAIMS
    names = (" ".join(name.split()) for path in paths if isinstance(name := claim_at(claims, path), str))
    return next((name[:_LONGEST_DISPLAY_NAME] for name in names if name and name.isprintable()), "")
