"""The API of keys, callers and the audit log, and the metadata that tells an OAuth client where to sign in."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator
from starlette.responses import Response, StreamingResponse

from foundation.access.erasure import Erasure
from foundation.access.issuers import RESOURCE_METADATA, Issuer
from foundation.access.keys import Keys, StoredKey
from foundation.access.revoker import KeyRevoker, RevokeQuery
from foundation.api import ADMINS, CALLERS, PUBLIC, ApiModel, Endpoint, Line, Problem
from foundation.audit import Audit, AuditEntries, AuditPage, AuditQuery
from foundation.caller_store import caller_exists, list_callers
from foundation.callers import ADMIN, Caller, CallerRole
from foundation.database import Database
from foundation.schema import now_us
from foundation.times import from_time, to_time
from foundation.workspaces.directory import Workspaces
from foundation.workspaces.settings import WorkspaceName

_NO_KEY = "No key has that id. `waybill keys list` shows them."

CallerName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=128)]
AgentName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9-]{0,31}$")]


class NewKey(ApiModel):
    caller: CallerName
    role: CallerRole = CallerRole.CALLER
    agents: Annotated[list[AgentName], Field(max_length=1000)] | None = None
    """The only agents that the key may use. Left out, it may use all."""
    requires_parent: bool = False
    acts_for: AgentName | None = None
    """The agent whose key this is. What it delegates from one of that agent's tasks acts for the task's caller."""
    workspace: WorkspaceName | None = None
    expires_at: datetime | None = None

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if not self.caller.isprintable():
            raise ValueError("caller: must be one line of printable text")
        if self.role is CallerRole.ADMIN and self.agents is not None:
            raise ValueError("agents: an admin cannot be confined, since it can make keys. Choose another role")
        if self.expires_at and not (now_us() < from_time(self.expires_at) and self.expires_at.year < 9999):
            raise ValueError("expiresAt: must be in the future, and before the year 9999")
        return self


class KeyChange(ApiModel):
    agents: Annotated[list[AgentName], Field(max_length=1000)] | None = None
    """The only agents that the key may use from now on."""
    workspace: WorkspaceName | None = None
    """Null takes the key out of its workspace."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.agents is None and self.model_fields_set != {"workspace"}:
            raise ValueError("give `agents` as a list, or `workspace`, or both")
        return self


class KeyView(ApiModel):
    id: str
    caller: str
    caller_id: str
    role: CallerRole
    agents: list[str] | None
    requires_parent: bool
    acts_for: str | None
    workspace: str | None
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None


class CreatedKey(KeyView):
    key: str
    """Shown this once."""


class KeyList(ApiModel):
    keys: list[KeyView]


class CallerView(ApiModel):
    id: str
    name: str
    label: str
    """How it is shown to people."""
    issuer: str | None
    """Absent for a caller who holds keys."""
    created_at: datetime


class CallerQuery(ApiModel):
    name: Line | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Line = ""


class CallerPage(ApiModel):
    callers: list[CallerView]
    next: str | None


class Identity(ApiModel):
    id: str
    name: str
    label: str
    role: CallerRole
    workspaces: list[str]


def key_endpoints(keys: Keys, revoker: KeyRevoker, workspaces: Workspaces) -> list[Endpoint]:
    async def create(caller: Caller, body: NewKey) -> CreatedKey:
        """Makes a key. A second key for a caller's name is the same caller, with the same tasks."""
        await workspaces.check_exists(body.workspace)
        key, secret = await keys.create(
            caller,
            body.caller,
            body.role,
            agents=body.agents,
            requires_parent=body.requires_parent,
            acts_for=body.acts_for,
            workspace=body.workspace,
            expires_at=from_time(body.expires_at) if body.expires_at else None,
        )
        return CreatedKey(**_view_fields(key), key=secret)

    async def list_all() -> KeyList:
        """Lists the keys, oldest first."""
        return KeyList(keys=[KeyView(**_view_fields(key)) for key in keys.all()])

    async def change(caller: Caller, id: str, body: KeyChange) -> KeyView:
        """Changes the agents that a key is confined to, or its workspace. Its secret stays the same."""
        await keys.load([id])
        await workspaces.check_exists(body.workspace)
        if (key := keys.get(id)) and key.caller.is_admin and body.agents is not None:
            raise Problem(409, "An admin's key cannot be confined, since it can make keys. Make one with another role.")
        if body.agents is not None:
            key = await keys.confine(caller, id, body.agents)
        if "workspace" in body.model_fields_set:
            key = await keys.move(caller, id, body.workspace)
        if key is None:
            raise Problem(404, _NO_KEY)
        return KeyView(**_view_fields(key))

    async def revoke(caller: Caller, id: str, query: RevokeQuery) -> None:
        """Revokes a key, and ends its open streams. With `cancelTasks`, its unfinished tasks end too."""
        if not await revoker.revoke(caller, id, query):
            raise Problem(404, _NO_KEY)

    return [
        Endpoint("POST", "/api/v1/keys", create, ADMINS, 201),
        Endpoint("GET", "/api/v1/keys", list_all, ADMINS),
        Endpoint("PATCH", "/api/v1/keys/{id}", change, ADMINS),
        Endpoint("DELETE", "/api/v1/keys/{id}", revoke, ADMINS, 204),
    ]


def caller_endpoints(database: Database, erasure: Erasure) -> list[Endpoint]:
    async def me(caller: Caller) -> Identity:
        """Says whom the credential stands for."""
        return Identity(
            id=caller.id, name=caller.name, label=caller.label, role=caller.role, workspaces=list(caller.workspaces)
        )

    async def list_all(query: CallerQuery) -> CallerPage:
        """Lists the callers: those given a key, and those who have brought a token."""
        rows = await list_callers(database, name=query.name, after=query.cursor, limit=query.limit + 1)
        shown = [
            CallerView(
                id=row.id,
                name=row.name,
                label=row.display_name or row.name,
                issuer=row.issuer or None,
                created_at=to_time(row.created_at),
            )
            for row in rows[: query.limit]
        ]
        return CallerPage(callers=shown, next=shown[-1].id if len(rows) > query.limit else None)

    async def erase(caller: Caller, id: str) -> None:
        """Erases a caller: its keys, its tasks and its name."""
        if id in (ADMIN.id, caller.id):
            raise Problem(409, "Neither the built-in admin nor you yourself can be erased. Use another admin's key.")
        if not await caller_exists(database, id):
            raise Problem(404, "No caller has that id. `waybill keys callers` shows them.")
        await erasure.erase(caller, id)

    return [
        Endpoint("GET", "/api/v1/me", me, CALLERS),
        Endpoint("GET", "/api/v1/callers", list_all, ADMINS),
        Endpoint("DELETE", "/api/v1/callers/{id}", erase, ADMINS, 204),
    ]


def audit_endpoints(audit: Audit) -> list[Endpoint]:
    async def page(query: AuditQuery) -> AuditPage:
        """Reads the audit log, newest first."""
        return await audit.counted(query)

    async def export(query: AuditQuery) -> Response:
        """Exports every matching entry as JSON Lines, newest first."""

        async def lines(found: AuditEntries) -> AsyncIterator[str]:
            while True:
                yield "".join(f"{entry.model_dump_json(ensure_ascii=True)}\n" for entry in found.entries)
                if found.next is None:
                    return
                found = await audit.query(query.model_copy(update={"limit": 1000, "cursor": int(found.next)}))

        return StreamingResponse(lines(await audit.query(query)), media_type="application/jsonl")

    return [Endpoint("GET", "/api/v1/audit", page, ADMINS), Endpoint("GET", "/api/v1/audit/export", export, ADMINS)]


def metadata_endpoints(base_url: str, issuers: Sequence[Issuer], scopes: Sequence[str]) -> list[Endpoint]:
    def endpoint(resource: str) -> Endpoint:
        async def describe() -> dict[str, Any]:
            """Names the issuers whose tokens are accepted (RFC 9728)."""
            if not issuers:
                raise Problem(404, "This gateway trusts no OAuth issuer. Use a key, as `Authorization: Bearer …`.")
            return {
                "resource": base_url + resource,
                "resource_name": "Waybill",
                "authorization_servers": await asyncio.gather(*(issuer.exact_url() for issuer in issuers)),
                "bearer_methods_supported": ["header"],
                **({"scopes_supported": list(scopes)} if scopes else {}),
            }

        return Endpoint("GET", RESOURCE_METADATA + resource, describe, PUBLIC)

    return [endpoint(""), endpoint("/mcp")]


def _view_fields(key: StoredKey) -> dict[str, Any]:
    return {
        "id": key.id,
        "caller": key.caller.name,
        "caller_id": key.caller.id,
        "role": key.caller.role,
        "agents": None if key.agents is None else sorted(key.agents),
        "requires_parent": key.caller.requires_parent,
        "acts_for": key.acts_for,
        "workspace": key.caller.workspace or None,
        "created_at": to_time(key.created_at),
        "expires_at": to_time(key.expires_at) if key.expires_at else None,
        "last_used_at": to_time(key.last_used_at) if key.last_used_at else None,
    }
