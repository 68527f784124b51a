"""Authenticates a request's headers, giving a `Caller`. Every route and binding uses it."""

import hmac
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from foundation.access.claims import InsufficientScope, TokenRefused
from foundation.access.issuers import RESOURCE_METADATA
from foundation.access.keys import PREFIX, Keys, digest_of
from foundation.access.revocation import Revocations
from foundation.access.tokens import Tokens
from foundation.audit import Audit
from foundation.callers import ADMIN, Caller, CallerRole, working_for
from foundation.schema import now_us
from foundation.workspaces.directory import HEADER, NotAMember, Workspaces

_LACKS_SCOPE = "insufficient_scope"


class NotAuthenticated(Exception):
    def __init__(self, message: str, challenge: str, status: int = 401) -> None:
        super().__init__(message)
        self.message = message
        self.challenge = challenge
        """The value of `WWW-Authenticate`."""
        self.status = status
        """403 for a token that lacks a scope, a monitor, or a stranger to a workspace (RFC 6750, 3.1)."""


class Authenticator:
    def __init__(
        self,
        admin_key: str | None,
        keys: Keys,
        tokens: Tokens,
        workspaces: Workspaces,
        revocations: Revocations,
        audit: Audit,
        base_url: str,
    ) -> None:
        """With no `admin_key`, every request is the admin's."""
        self.required = admin_key is not None
        self.discovery_urls = {name: issuer.discovery_url for name, issuer in tokens.issuers.items()}
        self.scopes = sorted(
            {scope for issuer in tokens.issuers.values() for scope in issuer.settings.scopes_to_ask_for}
        )
        self._admin = digest_of(admin_key or "")
        self._keys = keys
        self._tokens = tokens
        self._workspaces = workspaces
        self._revocations = revocations
        self._audit = audit
        self._base_url = base_url
        self._acting: Callable[[Caller, Mapping[str, str]], Awaitable[Caller]] | None = None

    def read_partners_users_with(self, acting: Callable[[Caller, Mapping[str, str]], Awaitable[Caller]]) -> None:
        """Sets the function that adds whom a partner acts for, given its headers. It may raise `TokenRefused`."""
        self._acting = acting

    async def authenticate(
        self, headers: Mapping[str, str], *, resource: str = "", id_token: bool = False, monitors: bool = False
    ) -> Caller:
        """Header names are in lower case. `resource` is "/mcp" there, so that the challenge leads a host to sign in.

        With `id_token`, a token must be an ID token for the console. The role `monitor` is refused unless `monitors`.

        Raises `NotAuthenticated`, or `StoreUnavailable` if a token is new and the database is down.
        """
        if not self.required:
            return self._joined(ADMIN, headers, resource) if self._workspaces.all else ADMIN
        scheme, _, secret = headers.get("authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer" or not (secret := secret.strip()):
            message = (
                "Send a key or token as `Authorization: Bearer …`. An admin makes keys with `waybill keys create`."
            )
            raise self._refusal(message, resource, None, error=None)
        digest = digest_of(secret)
        if hmac.compare_digest(digest, self._admin):
            working_for(ADMIN.id)
            return self._joined(ADMIN, headers, resource) if self._workspaces.all else ADMIN
        if secret.startswith(PREFIX) or not self._tokens.issuers:
            key = self._keys.find(digest) or await self._keys.find_new(digest)
            if key is None:
                raise self._refusal("The key is unknown or has been revoked. Ask an admin for a key.", resource, None)
            if key.is_expired(now := now_us()):
                raise self._refusal("The key has expired. Ask an admin for a new one.", resource, key.caller)
            self._keys.note_use(key, now)
            caller = key.caller
            if caller.organisation and self._acting:
                try:
                    caller = await self._acting(caller, headers)
                except TokenRefused as refused:
                    raise self._refusal(str(refused), resource, caller) from None
        else:
            try:
                caller = await self._tokens.caller_for(secret, digest, id_token=id_token)
            except InsufficientScope as refused:
                raise self._refusal(str(refused), resource, None, error=_LACKS_SCOPE) from None
            except TokenRefused as refused:
                raise self._refusal(str(refused), resource, None) from None
        if caller.role is CallerRole.MONITOR and not monitors:
            message = "The role monitor may read /metrics and nothing else. Ask an admin for a key with another role."
            raise self._refusal(message, resource, caller, error=_LACKS_SCOPE)
        self._revocations.track_request(caller.credential_id)
        working_for(caller.id)
        return self._joined(caller, headers, resource) if self._workspaces.all else caller

    async def caller(self, caller_id: str, credential_id: str | None = None) -> Caller | None:
        """A caller's current rights, for work that outlives its request. `None` if it has no credential left.

        The rights come from the given key while it is valid, else from the caller's newest key or latest token.
        """
        if caller_id == ADMIN.id:
            return ADMIN
        now = now_us()
        keys = [key for key in self._keys.of_caller(caller_id) if key.caller.role is not CallerRole.MONITOR]
        if living := [key for key in keys if not key.is_expired(now)]:
            return next((key for key in living if key.id == credential_id), living[-1]).caller
        seen = await self._tokens.last_seen(caller_id) if self._tokens.issuers else None
        if seen is None or seen.role is CallerRole.MONITOR:
            return None
        return self._workspaces.join(replace(seen, credential_id=credential_id or ""))

    def _joined(self, caller: Caller, headers: Mapping[str, str], resource: str) -> Caller:
        try:
            return self._workspaces.join(caller, headers.get(HEADER, ""))
        except NotAMember as refused:
            raise self._refusal(str(refused), resource, caller, error=_LACKS_SCOPE) from None

    def _refusal(
        self, message: str, resource: str, known: Caller | None, *, error: str | None = "invalid_token"
    ) -> NotAuthenticated:
        facts = {"callerId": known.id, "credentialId": known.credential_id} if known else {}
        self._audit.record(None, "auth.refuse", resource, outcome="refused", reason=message.partition(". ")[0], **facts)
        parameters = ['realm="waybill"', *([f'error="{error}"'] if error else [])]
        if self._tokens.issuers:
            parameters.append(f'resource_metadata="{self._base_url}{RESOURCE_METADATA}{resource}"')
        if self.scopes:
            parameters.append(f'scope="{" ".join(self.scopes)}"')
        return NotAuthenticated(message, f"Bearer {', '.join(parameters)}", 403 if error == _LACKS_SCOPE else 401)
