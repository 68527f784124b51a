"""Stores partners. A partner is a caller with one confined key, and a row that says how it came by that key."""

import json
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, select, update

from foundation.access.keys import Keys, digest_of, keys
from foundation.api import Problem
from foundation.audit import Audit
from foundation.caller_store import PARTNERS, callers
from foundation.callers import Caller, partners_label
from foundation.database import Database
from foundation.schema import now_us
from registry.partners.invitations import Redemption
from registry.settings import Jwk
from registry.tables import partners

_CODE_SECONDS = 86400


@dataclass(frozen=True)
class Partner:
    name: str
    key_id: str
    code_expires_at: int | None
    """`None` unless a code is waiting to be used."""
    accepted_at: int | None
    url: str | None
    """With `signing_key`, what its gateway said of itself. A partner that was handed a key has neither."""
    signing_key: Jwk | None
    former_key: Jwk | None
    """The one that was pinned until `repinned_at`."""
    repinned_at: int | None


class PartnerStore:
    def __init__(self, database: Database, all_keys: Keys, audit: Audit) -> None:
        self._database = database
        self._keys = all_keys
        self._audit = audit

    async def all(self) -> list[Partner]:
        return await self._read()

    async def named(self, name: str) -> Partner | None:
        return next(iter(await self._read(callers.c.name == name)), None)

    async def with_key(self, key_id: str) -> Partner | None:
        return next(iter(await self._read(partners.c.key_id == key_id)), None)

    async def was_removed(self, name: str) -> bool:
        """Whether a partner of this name has lost its key, and has not been erased."""
        query = select(partners.c.key_id).join(callers, callers.c.id == partners.c.caller_id)
        query = query.where(callers.c.name == name, partners.c.key_id.not_in(select(keys.c.id)))
        return await self._database.read(lambda connection: connection.scalar(query)) is not None

    async def add(self, by: Caller, name: str, agents: Collection[str], *, with_code: bool) -> str:
        """Gives a code's secret, or else the key. Behind a code is a key whose secret nobody has."""
        code = secrets.token_urlsafe(32) if with_code else None

        def insert(connection: Connection, key_id: str, caller_id: str) -> None:
            own = partners.c.caller_id == caller_id
            if connection.scalar(select(keys.c.id).join(partners, partners.c.key_id == keys.c.id).where(own)):
                raise already_invited(name)
            connection.execute(delete(partners).where(own))
            connection.execute(
                update(callers).where(callers.c.id == caller_id).values(display_name=partners_label(name))
            )
            connection.execute(partners.insert().values(caller_id=caller_id, key_id=key_id, **_waiting_for(code)))
            self._audit.record_in(connection, by, "partner.invite", key_id, callerId=caller_id)

        _, key = await self._keys.create(by, name, agents=agents, issuer=PARTNERS, also=insert)
        return code or key

    async def renew(self, by: Caller, partner: Partner, *, with_code: bool) -> str:
        """As `add`. The old key works until the code is used, and any earlier code no longer does."""
        code = secrets.token_urlsafe(32) if with_code else None

        def write(connection: Connection) -> str:
            connection.execute(update(partners).where(partners.c.key_id == partner.key_id).values(_waiting_for(code)))
            caller_id = connection.scalar(select(keys.c.caller_id).where(keys.c.id == partner.key_id))
            self._audit.record_in(connection, by, "partner.invite", partner.key_id, callerId=caller_id, renewed=True)
            return partner.key_id

        if code:
            await self._database.write(write)
            return code
        if (key := await self._keys.replace_secret(write)) is None:
            raise Problem(409, f"{partner.name} was removed meanwhile. Invite it again.")
        return key

    async def redeem(self, redemption: Redemption) -> str | None:
        """Gives the key's new secret, or `None` for a code that is not good. One statement tests and spends it."""
        digest, now, columns = digest_of(redemption.secret.get_secret_value()), now_us(), partners.c
        good = (columns.code_digest == digest) & (columns.code_expires_at > now)
        known = {"url": redemption.url, "signing_key": _text(redemption.signing_key), "accepted_at": now}
        spend = update(partners).where(good, columns.key_id.in_(select(keys.c.id)))
        spend = spend.values(code_digest=None, code_expires_at=None, former_key=None, **known)

        def write(connection: Connection) -> str | None:
            row = connection.execute(spend.returning(columns.key_id, columns.caller_id)).first()
            if row is None:
                return None
            self._audit.record_in(connection, None, "partner.accept", row.key_id, callerId=row.caller_id)
            return str(row.key_id)

        # Anyone may try a code, so a wrong one must not cost a commit.
        exists = await self._database.read(lambda connection: connection.scalar(select(columns.key_id).where(good)))
        return await self._keys.replace_secret(write) if exists else None

    async def repin(self, partner: Partner, key: Jwk) -> None:
        """Does nothing if the pin has moved since `partner` was read."""
        old = _text(partner.signing_key or {})
        unchanged = update(partners).where(partners.c.key_id == partner.key_id, partners.c.signing_key == old)
        moved = unchanged.values(signing_key=_text(key), former_key=old, repinned_at=now_us())
        await self._database.write(lambda connection: connection.execute(moved))

    async def forget(self, caller_id: str) -> None:
        await self._database.write(
            lambda connection: connection.execute(delete(partners).where(partners.c.caller_id == caller_id))
        )

    async def _read(self, *conditions: ColumnElement[bool]) -> list[Partner]:
        """A partner lasts as long as its key, however that is revoked."""
        query = (
            select(partners, callers.c.name)
            .join(keys, keys.c.id == partners.c.key_id)
            .join(callers, callers.c.id == partners.c.caller_id)
            .where(*conditions)
            .order_by(callers.c.name)
        )
        return [
            Partner(
                row.name,
                row.key_id,
                row.code_expires_at,
                row.accepted_at,
                row.url,
                json.loads(row.signing_key) if row.signing_key else None,
                json.loads(row.former_key) if row.former_key else None,
                row.repinned_at,
            )
            for row in await self._database.read(lambda connection: connection.execute(query).all())
        ]


def already_invited(name: str) -> Problem:
    return Problem(409, f"{name} is a partner already. Change it with `waybill partners set`, or invite with --renew.")


def _waiting_for(code: str | None) -> dict[str, Any]:
    if code:
        return {"code_digest": digest_of(code), "code_expires_at": now_us() + _CODE_SECONDS * 1_000_000}
    return dict.fromkeys(("code_digest", "code_expires_at", "url", "signing_key")) | {"accepted_at": now_us()}


def _text(key: Jwk) -> str:
    return json.dumps(key, sort_keys=True)
