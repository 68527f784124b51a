"""Authenticates callers by token. Each is cached until it expires, and verified again after a minute."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection, select, update

from foundation.access.claims import Rights, TokenRefused, TokenSubject
from foundation.access.issuers import Issuer, claimed_issuer, unverified_claims
from foundation.caller_store import callers, ensure_caller
from foundation.callers import Caller, Grant, name_in_label
from foundation.database import Database

_CACHE_SECONDS = 60


@dataclass(slots=True)
class _CachedToken:
    caller: Caller
    until: float
    expiry: asyncio.TimerHandle


class Tokens:
    def __init__(
        self, database: Database, issuers: Mapping[str, Issuer], on_revoked: Callable[[str, bool], None]
    ) -> None:
        self.issuers = issuers
        self._by_url = {issuer.id: issuer for issuer in issuers.values()}
        self._database = database
        self._on_revoked = on_revoked
        self._verified: dict[bytes, _CachedToken] = {}

    async def caller_for(self, token: str, digest: bytes, *, id_token: bool = False) -> Caller:
        if id_token:  # Cached separately, so that it is never accepted as an access token.
            digest += b"id"
        if (known := self._verified.get(digest)) and time.time() < known.until:
            return known.caller
        if not (claims := unverified_claims(token)):
            raise TokenRefused("The credential is neither a key of this gateway nor a JWT from one of its issuers.")
        if (issuer := self._by_url.get(claimed_issuer(claims))) is None:
            raise TokenRefused("The token's `iss` claim names no issuer that this gateway trusts.")
        bearer, expires_at = await issuer.verify(token, id_token=id_token)
        if known is None or not known.until or digest not in self._verified:
            stored = await self._database.write(partial(self._store_caller, issuer, bearer))
            caller = replace(stored, credential_id=f"token-{digest[-12:].hex()}", token="" if id_token else token)
            if (known := self._verified.get(digest)) is None:
                expiry = asyncio.get_running_loop().call_later(expires_at - time.time(), self._evict, digest, True)
                known = self._verified[digest] = _CachedToken(caller, 0, expiry)
            known.caller = caller
        known.until = min(expires_at, time.time() + _CACHE_SECONDS)
        return known.caller

    async def last_seen(self, caller_id: str) -> Caller | None:
        """A caller with the rights of its latest token, if its issuer is still trusted."""
        stored = select(callers).where(callers.c.id == caller_id, callers.c.issuer.in_(self._by_url))
        row = await self._database.read(lambda connection: connection.execute(stored).first())
        if row is None:
            return None
        subject = TokenSubject(row.name, Rights.model_validate_json(row.rights), name_in_label(row.display_name))
        return _caller(row.id, self._by_url[row.issuer], subject)

    def forget(self, caller_id: str | None) -> None:
        """Evicts an erased caller's tokens. With `None`, every token's caller is looked up again at its next use."""
        for digest, known in list(self._verified.items()):
            if caller_id is None:
                known.until = 0
            elif caller_id == known.caller.id:
                self._evict(digest)

    def close(self) -> None:
        for known in self._verified.values():
            known.expiry.cancel()

    def _evict(self, digest: bytes, expired: bool = False) -> None:
        known = self._verified.pop(digest)
        known.expiry.cancel()
        self._on_revoked(known.caller.credential_id, expired)

    def _store_caller(self, issuer: Issuer, bearer: TokenSubject, connection: Connection) -> Caller:
        caller_id = ensure_caller(self._database, connection, issuer.id, bearer.name)
        this_one = callers.c.id == caller_id
        if not bearer.display_name:  # Many issuers put a name in ID tokens alone, so the last one stands.
            label = connection.scalar(select(callers.c.display_name).where(this_one))
            bearer = bearer._replace(display_name=name_in_label(label))
        caller, rights = _caller(caller_id, issuer, bearer), bearer.rights.model_dump_json().encode()
        connection.execute(update(callers).where(this_one).values(rights=rights, display_name=caller.label))
        return caller


def _caller(caller_id: str, issuer: Issuer, subject: TokenSubject) -> Caller:
    name, rights, display_name = subject
    grant = None if rights.agents is None else Grant(names=frozenset(rights.agents))
    return Caller(
        caller_id,
        name,
        rights.role,
        agents=grant,
        issuer=issuer.name,
        display_name=display_name or name,
        groups=frozenset(rights.groups),
    )
