"""/api/v1/catalogs."""

import asyncio
import contextlib
from typing import Literal, Self

from pydantic import model_validator

from foundation.api import ADMINS, ApiModel, Endpoint, Problem
from foundation.audit import Audit
from foundation.callers import Caller
from foundation.credentials import Secret
from registry.addresses import base_of
from registry.ard.catalogs import Catalogs
from registry.ard.following import Catalog, CatalogReading
from registry.ard.store import CatalogStore
from registry.fields import Url
from registry.partners.accepting import Acceptor, default_name
from registry.partners.invitations import Authority, Invitation
from registry.settings import CatalogName, CatalogOptions, CatalogSettings

_CATALOGS = "/api/v1/catalogs"
_FIRST_READING_SECONDS = 15
_IN_A_CODE = frozenset({"url", "auth", "signature"})


class NewCatalog(CatalogOptions):
    name: CatalogName | None = None
    url: Url | None = None
    code: Secret | None = None
    """An invitation, in place of `url`, `auth` and `signature`."""
    ca: Authority | None = None
    """The private CA of the inviter's certificate, if the code does not carry it."""

    @model_validator(mode="after")
    def _code_or_url(self) -> Self:
        if self.code and _IN_A_CODE & self.model_fields_set:
            raise ValueError("`code` takes the place of `url`, `auth` and `signature`")
        if not (self.code or (self.name and self.url)):
            raise ValueError("give `code`, or `name` and `url`")
        if self.ca and not self.code:
            raise ValueError("`ca` goes with `code`. With `url`, give it as `auth.tls.ca`")
        return self


class CatalogView(CatalogReading):
    source: Literal["config", "api"]


class CatalogList(ApiModel):
    catalogs: list[CatalogView]


class CatalogApi:
    def __init__(self, catalogs: Catalogs, store: CatalogStore, acceptor: Acceptor, audit: Audit) -> None:
        self._catalogs = catalogs
        self._store = store
        self._acceptor = acceptor
        self._audit = audit

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("POST", _CATALOGS, self.add, ADMINS, status=201),
            Endpoint("GET", _CATALOGS, self.show, ADMINS),
            Endpoint("DELETE", _CATALOGS + "/{name}", self.remove, ADMINS, status=204),
            Endpoint("POST", _CATALOGS + "/{name}/refresh", self.refresh, ADMINS),
        ]

    async def add(self, caller: Caller, body: NewCatalog) -> CatalogView:
        """Follows a catalog, given its URL or an invitation's code."""
        await self._catalogs.load()
        options = {name: getattr(body, name) for name in body.model_fields_set & CatalogOptions.model_fields.keys()}
        try:
            if body.code:
                name = await self._accept(_invitation(body.code.get_secret_value(), body.ca), body.name, options)
            else:
                name = body.name or ""
                await self._add(name, CatalogSettings(url=body.url or "", **options))
        finally:
            self._catalogs.mark_stale()  # A write that failed may have been committed all the same.
        self._audit.record(caller, "catalog.add", name, invited=bool(body.code))
        await self._catalogs.load()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_READING_SECONDS):
                await self._catalogs.tried(name)
        return self._view(self._named(name))

    async def show(self) -> CatalogList:
        """Lists the catalogs that are followed, with the entries that could not be taken."""
        return CatalogList(catalogs=[self._view(catalog) for catalog in self._catalogs.followed.values()])

    async def remove(self, caller: Caller, name: str) -> None:
        """Stops following a catalog. Its agents are removed, and their running tasks are cancelled."""
        self._check_not_in_file(name)

        def forget(table: CatalogSettings | None) -> None:
            if table is None:
                raise _no_catalog(name)

        try:
            await self._store.change(name, forget)
        finally:
            self._catalogs.mark_stale()
        self._audit.record(caller, "catalog.remove", name)
        await self._catalogs.load()

    async def refresh(self, name: str) -> CatalogView:
        """Reads a catalog now."""
        await self._catalogs.load()
        await (catalog := self._named(name)).read()
        return self._view(catalog)

    async def _add(self, name: str, settings: CatalogSettings) -> None:
        self._check_not_in_file(name)

        def insert(table: CatalogSettings | None) -> CatalogSettings:
            if table:
                raise _taken(name)
            return settings

        await self._store.change(name, insert)

    async def _accept(self, invitation: Invitation, name: str | None, options: dict[str, object]) -> str:
        """Refuses what it can before the code is spent. A second code from one gateway replaces the first one's key."""
        followed, base = self._catalogs.followed, base_of(invitation.url)
        known = [each for each, catalog in followed.items() if base_of(catalog.settings.url) == base]
        name = name or next(iter(known), default_name(invitation))
        for each in (name, *known):
            self._check_not_in_file(each)
        if known and name not in known:
            raise Problem(409, f"{invitation.url} is followed already, as {known[0]}. Accept it under that name.")
        if name in followed and not known:
            raise _taken(name)
        granted = await self._acceptor.accept(invitation)

        def replace(table: CatalogSettings | None) -> CatalogSettings:
            if table and base_of(table.url) != base:
                raise Problem(409, f"Another catalog took the name {name} meanwhile. Ask for a new code.")
            return (table or granted).model_copy(update={each: getattr(granted, each) for each in _IN_A_CODE} | options)

        await self._store.change(name, replace)
        return name

    def _named(self, name: str) -> Catalog:
        if name not in self._catalogs.followed:
            raise _no_catalog(name)
        return self._catalogs.followed[name]

    def _view(self, catalog: Catalog) -> CatalogView:
        reading = catalog.view()
        return CatalogView(**dict(reading), source="config" if reading.name in self._catalogs.in_file else "api")

    def _check_not_in_file(self, name: str) -> None:
        if name in self._catalogs.in_file:
            raise Problem(409, f"{name} comes from [catalogs.{name}] in the config file. Take it out there first.")


def _invitation(code: str, ca: str | None) -> Invitation:
    try:
        invitation = Invitation.from_code(code)
    except ValueError as error:
        raise Problem(400, str(error)) from None
    return invitation.model_copy(update={"ca": ca or invitation.ca})


def _taken(name: str) -> Problem:
    return Problem(409, f"There is already a catalog named {name}. Choose another name, or remove that one first.")


def _no_catalog(name: str) -> Problem:
    return Problem(404, f"No catalog is named {name[:64]!r}. `waybill agents catalogs` shows them.")
