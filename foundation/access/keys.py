"""Callers' keys: stored as hashes, checked from memory, and kept in step on every node."""

import asyncio
import contextlib
import hashlib
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    LargeBinary,
    String,
    Table,
    bindparam,
    delete,
    func,
    select,
    update,
)

from foundation.audit import Audit
from foundation.background import Background
from foundation.caller_store import KEYS, PARTNERS, callers, ensure_caller
from foundation.callers import Caller, CallerRole, Grant
from foundation.database import Database, StoreUnavailable
from foundation.rates import RateLimiter
from foundation.schema import metadata, now_us
from foundation.times import to_time

PREFIX = "wb_"

_TOPIC = "keys"
_SAVE_USE_SECONDS = 30

keys = Table(
    "keys",
    metadata,
    Column("id", String, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("caller_id", String, nullable=False, index=True),
    Column("role", String, nullable=False),
    Column("confined", Boolean, nullable=False),
    Column("requires_parent", Boolean, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger),
    Column("last_used_at", BigInteger),
    Column("acts_for", String),  # An agent's name.
    Column("acts_for_id", String),  # NULL until an agent takes the name.
    Column("workspace", String),
)
key_agents = Table(
    "key_agents",
    metadata,
    Column("key_id", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("agent_id", String),  # NULL until an agent takes the name.
)


@dataclass(slots=True)
class StoredKey:
    id: str
    digest: bytes
    caller: Caller
    agents: Mapping[str, str | None] | None
    """The agent names that the key may use, each with the id that it is bound to. `None` is every agent."""
    created_at: int
    expires_at: int | None
    last_used_at: int | None
    acts_for: str | None = None
    """The name of the agent whose key it is. `caller.agent_id` is the id that this is bound to."""

    def is_expired(self, now: int) -> bool:
        return self.expires_at is not None and self.expires_at <= now


def digest_of(secret: str) -> bytes:
    """A key has 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


class Keys:
    def __init__(self, database: Database, audit: Audit, on_revoked: Callable[[str, bool], None]) -> None:
        """`on_revoked` is called with the id of each key that ends, on any node, and whether it expired."""
        self._database = database
        self._audit = audit
        self._on_revoked = on_revoked
        self._agent_id: Callable[[str], str | None] = lambda name: None
        self._by_id: dict[str, StoredKey] = {}
        self._by_digest: dict[bytes, StoredKey] = {}
        self._by_caller: dict[str, dict[str, StoredKey]] = {}
        self._unbound: set[str] = set()
        self._expiries: dict[str, asyncio.TimerHandle] = {}
        self._used: set[str] = set()
        self._stale: set[str | None] = set()
        self._bindings: list[dict[str, str]] = []
        self._wake = asyncio.Event()
        self._loading = asyncio.Lock()
        self._look_ups = RateLimiter(20)
        database.signals.listen(_TOPIC, self._mark_stale, cached=True)

    def find(self, digest: bytes) -> StoredKey | None:
        return self._by_digest.get(digest)

    async def find_new(self, digest: bytes) -> StoredKey | None:
        """Looks in the store for a key that another node has just created and not yet announced."""
        if self._database.shared and not self._look_ups.take(""):
            with contextlib.suppress(StoreUnavailable):
                stored = select(keys.c.id).where(keys.c.digest == digest)
                if key_id := await self._database.read(lambda connection: connection.scalar(stored)):
                    await self.load([key_id])
        return self.find(digest)

    def get(self, key_id: str) -> StoredKey | None:
        return self._by_id.get(key_id)

    def of_caller(self, caller_id: str) -> list[StoredKey]:
        return sorted(self._by_caller.get(caller_id, {}).values(), key=lambda key: key.created_at)

    def all(self) -> list[StoredKey]:
        return sorted(self._by_id.values(), key=lambda key: (key.created_at, key.id))

    def note_use(self, key: StoredKey, now: int) -> None:
        key.last_used_at = now
        self._used.add(key.id)

    async def create(
        self,
        by: Caller,
        name: str,
        role: CallerRole = CallerRole.CALLER,
        *,
        agents: Collection[str] | None = None,
        requires_parent: bool = False,
        acts_for: str | None = None,
        workspace: str | None = None,
        expires_at: int | None = None,
        issuer: str = KEYS,
        also: Callable[[Connection, str, str], None] | None = None,
    ) -> tuple[StoredKey, str]:
        """Returns the key and its secret, which is not stored. Keys made for the same name share one caller.

        `also` runs in the same transaction, with the key's id and its caller's, while that caller's row is locked.
        """
        key_id, secret = secrets.token_hex(8), _new_secret()
        bound = {agent: self._agent_id(agent) for agent in agents or ()}
        holder = {"acts_for": acts_for, "acts_for_id": acts_for and self._agent_id(acts_for)}

        def insert(connection: Connection) -> StoredKey:
            caller_id = ensure_caller(self._database, connection, issuer, name)
            row = {"id": key_id, "digest": digest_of(secret), "caller_id": caller_id, "role": role.value}
            terms = {"confined": agents is not None, "requires_parent": requires_parent, "expires_at": expires_at}
            connection.execute(keys.insert().values(**row, **terms, **holder, workspace=workspace, created_at=now_us()))
            if bound:
                rows = [{"key_id": key_id, "name": agent, "agent_id": id} for agent, id in bound.items()]
                connection.execute(key_agents.insert(), rows)
            names = None if agents is None else list(bound)
            facts: dict[str, Any] = {"role": role, "agents": names} | ({"actsFor": acts_for} if acts_for else {})
            facts |= {"workspace": workspace} if workspace else {}
            facts |= {"expiresAt": to_time(expires_at).isoformat(timespec="seconds")} if expires_at else {}
            self._audit.record_in(connection, by, "key.create", key_id, callerId=caller_id, **facts)
            if also:
                also(connection, key_id, caller_id)
            self._database.signals.send(connection, _TOPIC, [key_id])
            return _read([key_id], connection)[0]

        async with self._loading:
            self._cache(key := await self._database.write(insert))
        self.bind_pending()
        return key, secret

    async def confine(self, by: Caller, key_id: str, agents: Collection[str]) -> StoredKey | None:
        """Replaces a key's agents, binding each name to the agent that has it now. `None` if there is no such key."""
        bound = {agent: self._agent_id(agent) for agent in agents}

        def write(connection: Connection) -> str | None:
            if not (caller_id := _update(connection, key_id, confined=True)):
                return None
            earlier = delete(key_agents).where(key_agents.c.key_id == key_id)
            kept = dict(connection.execute(earlier.returning(key_agents.c.name, key_agents.c.agent_id)).all())
            if bound:
                rows = [
                    {"key_id": key_id, "name": name, "agent_id": id or kept.get(name)} for name, id in bound.items()
                ]
                connection.execute(key_agents.insert(), rows)
            self._audit.record_in(connection, by, "key.change", key_id, callerId=caller_id, agents=list(bound))
            return key_id

        return await self._change(write)

    async def move(self, by: Caller, key_id: str, workspace: str | None) -> StoredKey | None:
        """Puts a key in a workspace, or in none. Gives `None` if there is no such key."""

        def write(connection: Connection) -> str | None:
            if not (caller_id := _update(connection, key_id, workspace=workspace)):
                return None
            self._audit.record_in(connection, by, "key.change", key_id, callerId=caller_id, workspace=workspace)
            return key_id

        return await self._change(write)

    async def replace_secret(self, choose: Callable[[Connection], str | None]) -> str | None:
        """Gives a new secret to the key whose id `choose` returns, in the same transaction. The old one ends."""
        secret = _new_secret()

        def write(connection: Connection) -> str | None:
            if key_id := choose(connection):
                connection.execute(update(keys).where(keys.c.id == key_id).values(digest=digest_of(secret)))
            return key_id

        return secret if await self._change(write) else None

    async def revoke(self, by: Caller, key_ids: Collection[str]) -> int:
        """Deletes the keys, and returns how many of them existed."""

        def remove(connection: Connection) -> int:
            connection.execute(delete(key_agents).where(key_agents.c.key_id.in_(key_ids)))
            gone = connection.execute(delete(keys).where(keys.c.id.in_(key_ids)).returning(keys.c.id, keys.c.caller_id))
            for key_id, caller_id in (rows := gone.all()):
                self._audit.record_in(connection, by, "key.revoke", key_id, callerId=caller_id)
            self._database.signals.send(connection, _TOPIC, [key_id for key_id, _ in rows])
            return len(rows)

        async with self._loading:
            try:
                count = await self._database.write(remove)
            except BaseException:  # It may have been committed all the same.
                self._mark_stale(None)
                raise
            for key_id in key_ids:
                self._evict(key_id)
        return count

    def resolve_agents_with(self, agent_id: Callable[[str], str | None]) -> None:
        """Sets the function that gives the id of the registered agent with a given name."""
        self._agent_id = agent_id
        self.bind_pending()

    def bind_pending(self) -> None:
        """Permanently binds each key's unbound agent names to the agents that now have those names."""
        for key in [self._by_id[key_id] for key_id in self._unbound]:
            given = key.agents or {}
            found = {name: id for name, bound in given.items() if not bound and (id := self._agent_id(name))}
            if found:
                agents = {**given, **found}
                key = replace(key, agents=agents, caller=replace(key.caller, agents=_grant(agents)))
            if key.acts_for and not key.caller.agent_id and (agent_id := self._agent_id(key.acts_for)):
                found[key.acts_for] = agent_id
                key = replace(key, caller=replace(key.caller, agent_id=agent_id))
            if found:
                self._cache(key)
                self._bindings += [{"key": key.id, "given": name, "agent": id} for name, id in found.items()]
                self._wake.set()

    async def load(self, key_ids: Collection[str] | None = None) -> None:
        async with self._loading:
            stored = {key.id: key for key in await self._database.read(partial(_read, key_ids))}
            for key_id in set(self._by_id if key_ids is None else key_ids) - stored.keys():
                self._evict(key_id)
            for key in stored.values():
                self._cache(key)
        self.bind_pending()

    def start(self, background: Background) -> None:
        background.every(_SAVE_USE_SECONDS, self._sync, sooner=self._wake)

    async def close(self) -> None:
        for timer in self._expiries.values():
            timer.cancel()
        with contextlib.suppress(StoreUnavailable):
            await self._save()

    async def _change(self, write: Callable[[Connection], str | None]) -> StoredKey | None:
        """`write` returns the id of the key that it has changed, if any."""

        def change(connection: Connection) -> StoredKey | None:
            if (key_id := write(connection)) is None:
                return None
            self._database.signals.send(connection, _TOPIC, [key_id])
            return next(iter(_read([key_id], connection)), None)

        async with self._loading:
            try:
                key = await self._database.write(change)
            except BaseException:  # It may have been committed all the same.
                self._mark_stale(None)
                raise
            if key:
                self._cache(key)
        return key

    async def _sync(self) -> None:
        """Reloads the keys that other nodes changed, and saves new bindings and last-use times."""
        stale, self._stale = self._stale, set()
        try:
            if stale:
                await self.load(None if None in stale else list(filter(None, stale)))
            await self._save()
        except StoreUnavailable:
            self._stale |= stale
            await asyncio.sleep(0.25)
            self._wake.set()

    async def _save(self) -> None:
        bindings, used = list(self._bindings), set(self._used)
        uses = [{"key": id, "at": key.last_used_at} for id in sorted(used) if (key := self._by_id.get(id))]

        def write(connection: Connection) -> None:
            if bindings:
                grant = key_agents.c
                waiting = grant.key_id == bindparam("key"), grant.name == bindparam("given"), grant.agent_id.is_(None)
                connection.execute(update(key_agents).where(*waiting).values(agent_id=bindparam("agent")), bindings)
                held = (
                    keys.c.id == bindparam("key"),
                    keys.c.acts_for == bindparam("given"),
                    keys.c.acts_for_id.is_(None),
                )
                connection.execute(update(keys).where(*held).values(acts_for_id=bindparam("agent")), bindings)
                self._database.signals.send(connection, _TOPIC, list({binding["key"] for binding in bindings}))
            if uses:
                earlier = keys.c.id == bindparam("key"), func.coalesce(keys.c.last_used_at, 0) < bindparam("at")
                connection.execute(update(keys).where(*earlier).values(last_used_at=bindparam("at")), uses)

        if bindings or uses:
            await self._database.write(write)
        del self._bindings[: len(bindings)]
        self._used -= used

    def _mark_stale(self, key_id: str | None) -> None:
        self._stale.add(key_id)
        self._wake.set()

    def _cache(self, key: StoredKey) -> None:
        if known := self._by_id.get(key.id):
            key.last_used_at = max(known.last_used_at or 0, key.last_used_at or 0) or None
            if known.digest != key.digest:
                del self._by_digest[known.digest]
                self._on_revoked(key.id, False)
        elif key.expires_at is not None and (left := key.expires_at - now_us()) > 0:
            self._expiries[key.id] = asyncio.get_running_loop().call_later(left / 1e6, self._on_revoked, key.id, True)
        self._by_id[key.id] = self._by_digest[key.digest] = self._by_caller.setdefault(key.caller.id, {})[key.id] = key
        if (key.agents and not all(key.agents.values())) or (key.acts_for and not key.caller.agent_id):
            self._unbound.add(key.id)
        else:
            self._unbound.discard(key.id)

    def _evict(self, key_id: str) -> None:
        if key := self._by_id.pop(key_id, None):
            del self._by_digest[key.digest], self._by_caller[key.caller.id][key_id]
            if not self._by_caller[key.caller.id]:
                del self._by_caller[key.caller.id]
            self._unbound.discard(key_id)
            if timer := self._expiries.pop(key_id, None):
                timer.cancel()
            self._on_revoked(key_id, False)


def _new_secret() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def _grant(agents: Mapping[str, str | None]) -> Grant:
    return Grant(frozenset(filter(None, agents.values())), frozenset(name for name, id in agents.items() if not id))


def _update(connection: Connection, key_id: str, **values: object) -> str | None:
    """Gives the id of the key's caller, or `None` if there is no such key."""
    changed = update(keys).where(keys.c.id == key_id).values(values)
    caller_id: str | None = connection.scalar(changed.returning(keys.c.caller_id))
    return caller_id


def _read(key_ids: Iterable[str] | None, connection: Connection) -> list[StoredKey]:
    found = (
        select(keys, callers.c.name, callers.c.issuer, key_agents.c.name.label("agent"), key_agents.c.agent_id)
        .join(callers, callers.c.id == keys.c.caller_id)
        .outerjoin(key_agents, key_agents.c.key_id == keys.c.id)
    )
    rows = connection.execute(found if key_ids is None else found.where(keys.c.id.in_(key_ids))).all()
    given: dict[str, dict[str, str | None]] = defaultdict(dict)
    for row in rows:
        if row.agent is not None:
            given[row.id][row.agent] = row.agent_id
    read = []
    for row in {row.id: row for row in rows}.values():
        agents = given[row.id] if row.confined else None
        grant = None if agents is None else _grant(agents)
        caller = Caller(
            row.caller_id, row.name, CallerRole(row.role), row.id, row.requires_parent, grant, row.acts_for_id or ""
        )
        if row.workspace:
            caller = replace(caller, workspaces=(row.workspace,))
        if row.issuer == PARTNERS:
            caller = replace(caller, organisation=row.name)
        read.append(
            StoredKey(
                row.id, row.digest, caller, agents, row.created_at, row.expires_at, row.last_used_at, row.acts_for
            )
        )
    return read
