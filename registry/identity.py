"""`Waybill-Identity`: the signed statement that tells an agent who is asking, and through whom."""

import hmac
import time
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jws import extract_compact
from pydantic import BaseModel, Field, ValidationError

from agent_cards.keys import Key, algorithm_of, id_of
from foundation.api import Line
from foundation.callers import Caller
from registry.records import AgentRecord
from registry.signing import Signer

HEADER = "waybill-identity"
SUCCESSIONS_HEADER = "waybill-successions"
"""The last few signing keys' signatures of the next, by which a partner that cannot reach us moves its pin."""
SUCCESSIONS_SENT = 8
GATEWAY = Caller("waybill", "waybill")
"""Who asks in a call that the gateway makes for itself, such as a health probe."""

_TYPE = "waybill-identity+jwt"  # The same keys sign cards, and neither may pass for the other (RFC 8725, 3.11).
_LIFE_SECONDS = 300
_REUSE_SECONDS = 180
_CLOCK_SKEW_SECONDS = 60
_MOST_KEPT = 10_000
_MOST_BYTES = 8192


class Party(BaseModel):
    """One who is asking. `act` is the party that made the call for it, and so on back (RFC 8693, 4.1)."""

    sub: Annotated[Line, Field(min_length=1)]
    name: Line = ""
    idp: Line = ""
    org: Line = ""
    act: "Party | None" = None

    def parties(self) -> list["Party"]:
        """From the one who made the call back to the one for whom it was made."""
        actors, actor = [], self.act
        while actor:
            actors.append(actor)
            actor = actor.act
        return [*actors, self]


class BadStatement(Exception):
    """The text says why, and quotes nothing from the statement."""


class UnknownSigningKey(BadStatement):
    """Its gateway may have a new key."""


class _Signed(NamedTuple):
    statement: str
    reuse_until: float


class Statements:
    def __init__(self, signer: Signer, base_url: str, pseudonym_key: bytes) -> None:
        self._signer = signer
        self._base_url = base_url
        self._pseudonym_key = pseudonym_key
        self._signed: dict[tuple[object, ...], _Signed] = {}

    def headers(self, agent: AgentRecord, caller: Caller) -> dict[str, str]:
        """Empty unless the agent has `identity`."""
        if not agent.settings.identity:
            return {}
        headers = {HEADER: self.statement(agent, caller)}
        if _is_at_partner(agent) and self._signer.successions:
            headers[SUCCESSIONS_HEADER] = ",".join(self._signer.successions[-SUCCESSIONS_SENT:])
        return headers

    def statement(self, agent: AgentRecord, caller: Caller) -> str:
        """One signature serves a caller's calls to an agent for a few minutes."""
        key = self._signer.newest_key() if _is_at_partner(agent) else self._signer.best_known_key(_LIFE_SECONDS)
        now = time.time()
        parties = [_claims_of(party) for party in caller.chain()]
        about = (id_of(key), agent.id, agent.settings.identity, *(tuple(party.items()) for party in parties))
        signed = self._signed.get(about)
        if signed is None or signed.reuse_until <= now:
            is_hidden = agent.settings.identity == "pseudonymous" and caller is not GATEWAY
            claims = {"sub": self._pseudonym(agent, parties[-1]["sub"])} if is_hidden else _nested(parties)
            audience = f"{self._base_url}/agents/{agent.name}"
            claims |= {"iss": self._base_url, "aud": audience, "iat": int(now), "exp": int(now) + _LIFE_SECONDS}
            header = {"typ": _TYPE, "alg": algorithm_of(key), "kid": id_of(key)}
            if len(self._signed) >= _MOST_KEPT:
                self._signed.clear()
            signed = self._signed[about] = _Signed(jwt.encode(header, claims, key), now + _REUSE_SECONDS)
        return signed.statement

    def _pseudonym(self, agent: AgentRecord, caller_id: str) -> str:
        return hmac.digest(self._pseudonym_key, f"{agent.id} {caller_id}".encode(), "sha256")[:16].hex()


def verify_statement(statement: str, keys: Iterable[Key], *, issuer: str, audience: str | None) -> Party:
    """Checks a statement against a gateway's public keys and public URL. Raises `BadStatement`.

    `audience` is the agent's URL at that gateway. `None` accepts a statement that was made for any of its agents.
    """
    if len(statement) > _MOST_BYTES:
        raise BadStatement(f"The identity statement is longer than {_MOST_BYTES:,} bytes.")
    try:
        header = extract_compact(statement.encode()).headers()
        key = next((key for key in keys if id_of(key) == header.get("kid")), None)
        if key is None:
            raise UnknownSigningKey("The identity statement is signed with a key that its gateway is not known by.")
        claims = jwt.decode(statement, key, algorithms=[algorithm_of(key)]).claims
        expires_at = float(claims["exp"])
    except (JoseError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise BadStatement("The identity statement is malformed, or its signature is wrong.") from None
    if header.get("typ") != _TYPE:
        raise BadStatement(f"The identity statement's `typ` is not {_TYPE}.")
    if claims.get("iss") != issuer:
        raise BadStatement(f"The identity statement's `iss` is not {issuer}.")
    if audience is not None and claims.get("aud") != audience:
        raise BadStatement(f"The identity statement's `aud` is not {audience}.")
    if not expires_at + _CLOCK_SKEW_SECONDS > time.time():
        raise BadStatement("The identity statement has expired.")
    try:
        return Party.model_validate(claims)
    except ValidationError:
        raise BadStatement("The identity statement's `sub`, `name` or `act` is malformed.") from None


def _is_at_partner(agent: AgentRecord) -> bool:
    """Two gateways that have paired pin each other's newest key."""
    return agent.listing is not None and agent.settings.signature.follow_rotation


def _claims_of(party: Caller) -> dict[str, str]:
    claims = {"sub": party.id, "name": party.display_name or party.name, "idp": party.issuer, "org": party.organisation}
    claims["workspace"] = party.workspace
    return {name: value for name, value in claims.items() if value}


def _nested(parties: list[dict[str, str]]) -> dict[str, Any]:
    """The last party is the subject. The first is the outermost `act`, and each earlier actor is one level deeper."""
    *actors, subject = parties
    act: dict[str, Any] = {}
    for actor in reversed(actors):
        act = {"act": actor | act}
    return subject | act
