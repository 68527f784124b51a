"""/api/v1/partners, and the route at which another gateway exchanges its code for a key."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from foundation.access.keys import Keys
from foundation.access.revoker import KeyRevoker, RevokeQuery
from foundation.api import ADMINS, PUBLIC, ApiModel, Endpoint, Problem
from foundation.audit import Audit
from foundation.callers import Caller
from foundation.schema import now_us
from registry.api import visible
from registry.directory import Registry
from registry.partners.invitations import CODE_GONE, REDEEM_PATH, Authority, Invitation, PartnerKey, Redemption
from registry.partners.store import Partner, PartnerStore, already_invited
from registry.records import AgentRecord
from registry.registrar import Registrar
from registry.settings import AgentOptions, CheckedAgentName
from registry.signing import Signer
from registry.succession import public_jwk
from registry.views import optional_time

_PARTNERS = "/api/v1/partners"


class NewPartner(ApiModel):
    name: CheckedAgentName
    agents: Annotated[list[CheckedAgentName], Field(min_length=1, max_length=1000)]
    key: bool = False
    """Gives a key in place of a code, for a partner that does not run Waybill."""
    ca: Authority | None = None
    """The private CA of this gateway's certificate, which the code then carries."""
    renew: bool = False
    """The name is or was a partner's, which gets a new key and keeps its tasks."""

    @model_validator(mode="after")
    def _ca_needs_a_code(self) -> Self:
        if self.key and self.ca:
            raise ValueError("`ca` travels in a code, so it does not go with `key`. Hand the partner the certificate")
        return self


class PartnerChange(ApiModel):
    agents: Annotated[list[CheckedAgentName], Field(max_length=1000)]
    """All that it may use from now on."""


class PartnerView(ApiModel):
    name: str
    state: Literal["invited", "expired", "active"]
    agents: list[str]
    key_id: str
    url: str | None
    """The public URL that its gateway gave when it accepted."""
    code_expires_at: datetime | None
    accepted_at: datetime | None
    last_used_at: datetime | None


class InvitedPartner(PartnerView):
    code: str | None
    key: str | None
    """This or `code`, shown this once."""
    catalog_url: str


class PartnerList(ApiModel):
    partners: list[PartnerView]


class PartnerApi:
    def __init__(
        self,
        store: PartnerStore,
        keys: Keys,
        revoker: KeyRevoker,
        registry: Registry,
        registrar: Registrar,
        signer: Signer,
        audit: Audit,
        *,
        base_url: str,
        catalog_path: str,
        checks_keys: bool,
    ) -> None:
        self._store = store
        self._keys = keys
        self._revoker = revoker
        self._registry = registry
        self._registrar = registrar
        self._signer = signer
        self._audit = audit
        self._base_url = base_url
        self._catalog_path = catalog_path
        self._checks_keys = checks_keys

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("POST", _PARTNERS, self.invite, ADMINS, status=201),
            Endpoint("GET", _PARTNERS, self.show, ADMINS),
            Endpoint("PATCH", _PARTNERS + "/{name}", self.change, ADMINS),
            Endpoint("DELETE", _PARTNERS + "/{name}", self.remove, ADMINS, status=204),
            Endpoint("POST", REDEEM_PATH, self.redeem, PUBLIC),
        ]

    async def invite(self, caller: Caller, body: NewPartner) -> InvitedPartner:
        """Shares agents with another organisation, and gives the code or the key to hand to it."""
        if not self._checks_keys:
            raise Problem(409, "With --no-auth every caller is an admin, so no partner can be confined. Drop it first.")
        known = await self._store.named(body.name)
        if known and not body.renew:
            raise already_invited(body.name)
        if not body.renew and await self._store.was_removed(body.name):
            raise Problem(
                409,
                f"{body.name} was a partner before. If this is the same organisation, invite it with --renew, and it "
                f"has its old tasks again. If not, choose another name, or run `waybill keys erase` on it first.",
            )
        await self._share(caller, body.agents)
        if known:
            await self._keys.confine(caller, known.key_id, body.agents)
            secret = await self._store.renew(caller, known, with_code=not body.key)
        else:
            secret = await self._store.add(caller, body.name, body.agents, with_code=not body.key)
        signing_key = public_jwk(self._signer.newest_key())
        invitation = Invitation(url=self._base_url, secret=SecretStr(secret), signing_key=signing_key, ca=body.ca)
        return InvitedPartner(
            **dict(await self._view_of(body.name)),
            code=None if body.key else invitation.to_code(),
            key=secret if body.key else None,
            catalog_url=self._base_url + self._catalog_path,
        )

    async def show(self) -> PartnerList:
        """Lists the partners that agents are shared with."""
        return PartnerList(partners=await self._views(await self._store.all()))

    async def change(self, caller: Caller, name: str, body: PartnerChange) -> PartnerView:
        """Changes which agents a partner may use. Its key stays the same."""
        partner = await self._named(name)
        key = self._keys.get(partner.key_id)
        had = (key and key.agents) or {}
        await self._share(caller, [each for each in body.agents if each not in had or self._registry.named(each)])
        await self._keys.confine(caller, partner.key_id, body.agents)
        return await self._view_of(name)

    async def remove(self, caller: Caller, name: str, query: RevokeQuery) -> None:
        """Removes a partner, by revoking its key and its code. With `cancelTasks`, its unfinished tasks end too."""
        await self._revoker.revoke(caller, (await self._named(name)).key_id, query)

    async def redeem(self, body: Redemption) -> PartnerKey:
        """Exchanges an invitation's secret for the partner's key, once. The accepting gateway calls this."""
        if (key := await self._store.redeem(body)) is None:
            self._audit.record(None, "partner.accept", "", outcome="refused")
            raise Problem(410, CODE_GONE)
        return PartnerKey(key=key)

    async def _share(self, caller: Caller, names: list[str]) -> None:
        """Changes no agent unless all can be shared."""
        for record in [_shareable(visible(self._registry, caller, name)) for name in dict.fromkeys(names)]:
            if record.settings.visibility == "internal":
                await self._registrar.change(caller, record, AgentOptions(visibility="partners"))

    async def _named(self, name: str) -> Partner:
        if (partner := await self._store.named(name)) is None:
            raise _no_partner(name)
        return partner

    async def _view_of(self, name: str) -> PartnerView:
        for view in await self._views([await self._named(name)]):
            return view
        raise _no_partner(name)

    async def _views(self, found: list[Partner]) -> list[PartnerView]:
        await self._keys.load([partner.key_id for partner in found])  # Another node may have just changed one.
        return [
            PartnerView(
                name=partner.name,
                state=_state(partner),
                agents=sorted(name for name, bound in (key.agents or {}).items() if self._has_name(bound, name)),
                key_id=key.id,
                url=partner.url,
                code_expires_at=optional_time(partner.code_expires_at),
                accepted_at=optional_time(partner.accepted_at),
                last_used_at=optional_time(key.last_used_at),
            )
            for partner in found
            if (key := self._keys.get(partner.key_id))
        ]

    def _has_name(self, agent_id: str | None, name: str) -> bool:
        """A removed agent is not listed, lest the next change share whichever agent has taken its name."""
        record = self._registry.named(name)
        return agent_id is None or (record is not None and record.id == agent_id)


def _shareable(record: AgentRecord) -> AgentRecord:
    if record.listing:
        raise Problem(409, f"{record.name} comes from the catalog {record.listing.catalog}, and is not yours to share.")
    if record.retired:
        raise Problem(409, f"{record.name} has left the config file. Put it back there before you share it.")
    return record


def _no_partner(name: str) -> Problem:
    return Problem(404, f"No partner is named {name[:64]!r}. `waybill partners list` shows them.")


def _state(partner: Partner) -> Literal["invited", "expired", "active"]:
    if partner.accepted_at:
        return "active"
    return "invited" if (partner.code_expires_at or 0) > now_us() else "expired"
