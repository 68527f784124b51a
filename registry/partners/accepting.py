"""The accepting gateway's side of a pairing: it checks the inviter's signing key, and exchanges the code for a key."""

import asyncio

import aiohttp
from pydantic import SecretStr

from a2a_wire.client.responses import read_short
from agent_cards.keys import BadKey, read_keys
from foundation.api import Problem
from foundation.credentials import REVEAL, Credential, Tls
from foundation.outbound import FetchError, HttpClient, Outbound
from registry.addresses import host_of, origin_of
from registry.partners.invitations import CODE_GONE, REDEEM_PATH, Invitation, PartnerKey, Redemption
from registry.settings import CatalogSettings, SignaturePolicy
from registry.signing import KEY_SET_PATH, Signer
from registry.succession import latest_key, public_jwk, successions_in
from registry.verification import KEY_SET_BYTES

_SECONDS = 20
_REPLY_BYTES = 4096
_GENERIC_LABELS = frozenset({"www", "api", "a2a", "agents", "gateway", "waybill", "localhost"})


def default_name(invitation: Invitation) -> str:
    """`acme` for agents.acme.example, and `partner` where the host has no name."""
    labels = [label for label in host_of(invitation.url).split(".") if label not in _GENERIC_LABELS]
    name = labels[0][:16].rstrip("-") if labels else ""
    return name if name[:1].isalpha() and name.isascii() and name.replace("-", "").isalnum() else "partner"


class Acceptor:
    def __init__(self, outbound: Outbound, signer: Signer, base_url: str) -> None:
        self._outbound = outbound
        self._signer = signer
        self._base_url = base_url

    async def accept(self, invitation: Invitation) -> CatalogSettings:
        """Spends the code, and gives the inviter's catalog with its key and its pinned signer."""
        if invitation.url == self._base_url:
            raise Problem(409, "This gateway made that code. Accept it on the partner's gateway.")
        tls = Tls(ca=invitation.ca) if invitation.ca else None
        http = self._outbound.client(
            trusted_host=host_of(invitation.url),
            credential=Credential(tls=tls) if tls else None,
            credential_origins=[origin_of(invitation.url)],
        )
        signature = await _pinned_signer(http, invitation)
        key = await self._redeem(http, invitation)
        return CatalogSettings(url=invitation.url, auth=key.model_copy(update={"tls": tls}), signature=signature)

    async def _redeem(self, http: HttpClient, invitation: Invitation) -> Credential:
        own_key = public_jwk(self._signer.newest_key())
        redemption = Redemption(secret=invitation.secret, url=self._base_url, signing_key=own_key)
        body, headers = redemption.model_dump_json(context=REVEAL).encode(), {"Content-Type": "application/json"}
        try:
            async with (
                asyncio.timeout(_SECONDS),
                await http.request("POST", invitation.url + REDEEM_PATH, headers=headers, body=body) as response,
            ):
                if response.status == 410:
                    raise Problem(410, CODE_GONE)
                if response.status != 200:
                    raise Problem(422, f"{invitation.url} answered {response.status} to the code. Try again later.")
                reply = await read_short(response, _REPLY_BYTES)
                return Credential(bearer=SecretStr(PartnerKey.model_validate_json(reply).key))
        except (aiohttp.ClientError, OSError, ValueError):
            raise Problem(
                422, f"No key came back from {invitation.url}. Try again, and if the code is spent, ask for a new one."
            ) from None


async def _pinned_signer(http: HttpClient, invitation: Invitation) -> SignaturePolicy:
    """The code's key, or the one that has succeeded it since. The gateway at the code's URL must publish it."""
    try:
        fetched = await http.fetch(invitation.url + KEY_SET_PATH, limit=KEY_SET_BYTES, timeout=_SECONDS)
    except FetchError as error:
        advice = " If its certificate is from a private CA, give that as --ca." if "certificate" in str(error) else ""
        raise Problem(422, f"{str(error).rstrip('.')}. The code has not been used.{advice}") from None
    if fetched.status != 200:
        raise Problem(422, f"{invitation.url} answered {fetched.status} for its key set. The code has not been used.")
    key = await asyncio.to_thread(latest_key, read_keys(invitation.signing_key)[0], successions_in(fetched.body))
    try:
        published = [each.thumbprint() for each in await asyncio.to_thread(read_keys, fetched.body)]
    except BadKey:
        published = []
    if key.thumbprint() not in published:
        raise Problem(
            422,
            f"{invitation.url} did not make this code: it has another signing key. Tell the code's sender.",
        )
    return SignaturePolicy(require=True, keys=(public_jwk(key),), follow_rotation=True)
