"""/api/v1/signing-keys."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from agent_cards.keys import id_of
from foundation.api import ADMINS, ApiModel, Endpoint
from foundation.audit import Audit
from foundation.callers import Caller
from registry.signing import Signer
from registry.views import optional_time


class Rotation(ApiModel):
    overlap_days: Annotated[float, Field(ge=0, le=365)] = 7
    """How long earlier keys keep signing beside the new one. 0 withdraws them at once."""


class SigningKeyView(ApiModel):
    kid: str
    retires_at: datetime | None


class SigningKeyList(ApiModel):
    keys: list[SigningKeyView]


class SigningKeyApi:
    def __init__(self, signer: Signer, audit: Audit) -> None:
        self._signer = signer
        self._audit = audit

    def endpoints(self) -> list[Endpoint]:
        return [Endpoint("POST", "/api/v1/signing-keys", self.rotate, ADMINS, status=201)]

    async def rotate(self, caller: Caller, body: Rotation) -> SigningKeyList:
        """Makes a new key for signing cards."""
        keys = [
            SigningKeyView(kid=id_of(each.key), retires_at=optional_time(each.retires_at))
            for each in await self._signer.rotate(body.overlap_days)
        ]
        self._audit.record(caller, "signing-key.rotate", keys[0].kid, overlapDays=body.overlap_days)
        return SigningKeyList(keys=keys)
