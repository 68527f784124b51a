"""Which agents exist and who may use them. Every node answers from memory, and hears of the other nodes' changes."""

import asyncio
import logging
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Protocol, TypeAlias

from a2a_wire.agent import Agent
from a2a_wire.errors import AgentNotFound, Unavailable
from foundation.background import Background
from foundation.callers import Caller
from foundation.outbound import HttpClient, Outbound
from registry.finder import Finder
from registry.policy import manages
from registry.records import AgentRecord, Binding
from registry.search import Hit
from registry.status import StatusBoard
from registry.store import AgentStore, Change

log = logging.getLogger(__name__)

Listener: TypeAlias = Callable[[AgentRecord], None]

_NAME = attrgetter("name")


class Connect(Protocol):
    def __call__(self, record: AgentRecord, http: HttpClient, on_repair: Callable[[str], None]) -> Agent:
        """Raises NotDelivered if the card has no interface that can be called."""


class Registry:
    def __init__(
        self,
        store: AgentStore,
        board: StatusBoard,
        finder: Finder,
        outbound: Outbound,
        connect: Connect,
        *,
        require_conformance: bool = False,
    ) -> None:
        self._store = store
        self._board = board
        self._finder = finder
        self._outbound = outbound
        self._connect = connect
        self._require_conformance = require_conformance
        self._by_id: dict[str, AgentRecord] = {}
        self._by_name: dict[str, AgentRecord] = {}
        self._in_order: list[AgentRecord] | None = None
        self._agents: dict[str, tuple[int, Agent]] = {}
        self._clients: dict[str, tuple[tuple[str | None, Binding | None], HttpClient]] = {}
        self._listeners: list[Listener] = [finder.note]
        self._stale: set[str | None] = set()
        self._signalled = asyncio.Event()
        store.listen(self._mark_stale)

    def find(self, name: str, caller: Caller) -> AgentRecord:
        """Raises AgentNotFound, in the same words whether there is no such agent or it is not this caller's to use."""
        record = self._by_name.get(name)
        if record is None or not self.may_use(caller, record):
            raise AgentNotFound(f"There is no agent {name[:64]!r} that you may use. `waybill agents list` shows them.")
        if not record.has_card:
            raise Unavailable(f"{name} has not served its card yet. `waybill agents show {name}` says why.")
        return record

    def get(self, agent_id: str) -> AgentRecord | None:
        """Removed agents too."""
        return self._by_id.get(agent_id)

    def named(self, name: str) -> AgentRecord | None:
        return self._by_name.get(name)

    def living(self, after: str = "") -> list[AgentRecord]:
        """By name, from the first that comes after this one."""
        if self._in_order is None:
            self._in_order = sorted(self._by_name.values(), key=_NAME)
        return self._in_order[bisect_right(self._in_order, after, key=_NAME) :]

    def removed(self) -> list[AgentRecord]:
        return [record for record in self._by_id.values() if record.removed]

    def may_use(self, caller: Caller, record: AgentRecord) -> bool:
        return caller.may_use(record.id, record.name) and (self.is_listed(record) or manages(caller, record))

    def offers(self, caller: Caller, record: AgentRecord) -> bool:
        """Whether the agent would take a new task from this caller."""
        return record.has_card and not record.settings.disabled and self.may_use(caller, record)

    def is_listed(self, record: AgentRecord) -> bool:
        """An unlisted agent exists only for its publisher and the admins."""
        if self._require_conformance and record.publisher:
            return record.conformance is not None and record.conformance.passed
        return True

    def is_public(self, record: AgentRecord) -> bool:
        settings = record.settings
        return settings.visibility == "public" and record.has_card and not settings.disabled and self.is_listed(record)

    async def search(self, caller: Caller, text: str, limit: int) -> list[tuple[AgentRecord, Hit]]:
        return await self.search_among(partial(self.offers, caller), text, limit)

    async def search_among(
        self, allowed: Callable[[AgentRecord], bool], text: str, limit: int
    ) -> list[tuple[AgentRecord, Hit]]:
        """Best match first."""

        def wanted(agent_id: str) -> bool:
            record = self._by_id[agent_id]
            return not record.removed and allowed(record)

        return [(self._by_id[hit.agent_id], hit) for hit in await self._finder.search(text, wanted, limit)]

    def connect(self, record: AgentRecord) -> Agent:
        revision, agent = self._agents.get(record.id, (0, None))
        if agent is None or revision != record.revision:
            agent = self._connect(record, self.http(record), partial(self.count_repair, record.id))
            self._agents[record.id] = (record.revision, agent)
        return agent

    def http(self, record: AgentRecord) -> HttpClient:
        """A client with the agent's trusted host and credential. It is kept, with its OAuth token, while they last."""
        access, client = self._clients.get(record.id, (None, None))
        if client is None or access != (record.trusted_host, record.binding):
            binding = record.binding
            client = self._outbound.client(
                trusted_host=record.trusted_host,
                credential=binding.credential if binding else None,
                credential_origins=binding.origins if binding else (),
            )
            if record.id in self._by_id:
                self._clients[record.id] = ((record.trusted_host, binding), client)
        return client

    def count_repair(self, agent_id: str, kind: str) -> None:
        self._board.count_repair(agent_id, kind)

    def on_change(self, listener: Listener) -> None:
        """Calls `listener` with each new revision of any agent, whichever node made it."""
        self._listeners.append(listener)

    async def add(self, record: AgentRecord, original: bytes = b"") -> AgentRecord:
        """Raises Taken."""
        try:
            record = await self._store.add(record, original)
        except BaseException:
            self._mark_stale(record.id)  # It may have been committed all the same.
            raise
        self._take([record])
        return record

    async def update(self, agent_id: str, change: Change, original: bytes = b"") -> tuple[AgentRecord, AgentRecord]:
        """Gives the record before and after."""
        try:
            before, after = await self._store.update(agent_id, change, original)
        except BaseException:
            self._mark_stale(agent_id)
            raise
        self._take([after])
        return before, after

    async def load(self) -> None:
        self._take(await self._store.load_all())

    async def catch_up(self) -> None:
        """Reads whatever this node has missed."""
        stored = await self._store.revisions()
        known = {agent_id: record.revision for agent_id, record in self._by_id.items()}
        self._take(await self._store.load([each for each, revision in stored.items() if revision > known.get(each, 0)]))

    def start(self, background: Background) -> None:
        """Follows the other nodes' changes."""
        background.when(self._signalled, self._load_stale)

    async def _load_stale(self) -> None:
        stale, self._stale = self._stale, set()
        try:
            if None in stale:
                await self.catch_up()
            else:
                self._take(await self._store.load(list(filter(None, stale))))
        except Exception:
            self._stale.add(None)
            raise

    def _mark_stale(self, agent_id: str | None) -> None:
        self._stale.add(agent_id)
        self._signalled.set()

    def _take(self, records: Iterable[AgentRecord]) -> None:
        for record in records:
            known = self._by_id.get(record.id)
            if known and known.revision >= record.revision:
                continue
            self._by_id[record.id], self._in_order = record, None
            if record.removed:
                if known and self._by_name.get(record.name) is known:
                    del self._by_name[record.name]
                self._agents.pop(record.id, None)
                self._clients.pop(record.id, None)
            else:
                self._by_name[record.name] = record
            for listener in self._listeners:
                try:
                    listener(record)
                except Exception:
                    log.exception("A listener failed on a change to the agent %s.", record.name)
