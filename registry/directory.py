"""Which agents exist and who may use them. Every node answers from memory, and hears of the other nodes' changes."""

import asyncio
import logging
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import TypeAlias

from a2a_wire.agent import Agent
from a2a_wire.errors import AgentNotFound, Unavailable
from agent_cards.model import AgentInterface
from foundation.background import Background
from foundation.callers import Caller
from foundation.outbound import HttpClient, Outbound
from foundation.schema import now_us
from registry.authorization import Access, Authorizer
from registry.connections import AgentConnections, Connect
from registry.credentials import covers
from registry.former import former_at, former_on_origin, with_former, without_former
from registry.headers import filled, per_conversation
from registry.indexer import SearchIndexer
from registry.records import AgentRecord, FormerEndpoint
from registry.replicas import Replica, Replicas
from registry.search import Hit
from registry.status import StatusStore
from registry.store import AgentStore, RecordChange

log = logging.getLogger(__name__)

ChangeListener: TypeAlias = Callable[[AgentRecord], None]

_NAME = attrgetter("name")


def no_such_agent(name: str) -> AgentNotFound:
    return AgentNotFound(f"There is no agent {name[:64]!r} that you may use. `waybill agents list` shows them.")


def no_card_yet(name: str) -> Unavailable:
    return Unavailable(f"{name} has not served its card yet. `waybill agents show {name}` says why.")


def _serves(record: AgentRecord) -> bool:
    return record.has_card and not record.settings.disabled


class Registry:
    def __init__(
        self,
        store: AgentStore,
        status_store: StatusStore,
        indexer: SearchIndexer,
        outbound: Outbound,
        connect: Connect,
        authorizer: Authorizer,
    ) -> None:
        self._store = store
        self._status_store = status_store
        self._indexer = indexer
        self._outbound = outbound
        self._connect = connect
        self.authorizer = authorizer
        self.authorize = authorizer.authorize
        self._by_id: dict[str, AgentRecord] = {}
        self._by_name: dict[str, AgentRecord] = {}
        self._in_order: list[AgentRecord] | None = None
        self._connections: dict[str, AgentConnections] = {}
        self.replicas = Replicas(outbound)
        self._listeners: list[ChangeListener] = [indexer.enqueue, self.replicas.forget_others]
        self._stale: set[str | None] = set()
        self._signalled = asyncio.Event()
        store.listen(self._mark_stale)

    def find(self, name: str, caller: Caller, *, needs_card: bool = True) -> AgentRecord:
        """Raises AgentNotFound, in the same words whether there is no such agent or it is not this caller's to use.

        Its earlier tasks need no card, and stay within reach while a changed source has yet to give one.
        """
        record = self._by_name.get(name)
        if record is None or not self.authorize(caller, Access.CALL, record):
            raise no_such_agent(name)
        if needs_card and not record.has_card:
            raise no_card_yet(name)
        return record

    def get(self, agent_id: str) -> AgentRecord | None:
        """The agent with this id, even if it has been removed."""
        return self._by_id.get(agent_id)

    def named(self, name: str) -> AgentRecord | None:
        return self._by_name.get(name)

    def registered(self, after: str = "") -> list[AgentRecord]:
        """The agents that have not been removed, sorted by name, starting after the name `after`."""
        if self._in_order is None:
            self._in_order = sorted(self._by_name.values(), key=_NAME)
        return self._in_order[bisect_right(self._in_order, after, key=_NAME) :]

    def removed(self) -> list[AgentRecord]:
        return [record for record in self._by_id.values() if record.removed]

    def offers(self, caller: Caller, record: AgentRecord) -> bool:
        """Whether the agent would take a new task from this caller."""
        return _serves(record) and self.authorize(caller, Access.CALL, record)

    def is_public(self, record: AgentRecord) -> bool:
        return self.is_in_catalog_of(None, record)

    def is_in_catalog_of(self, caller: Caller | None, record: AgentRecord) -> bool:
        return _serves(record) and self.authorize(caller, Access.DISCOVER, record)

    async def search(self, caller: Caller, text: str, limit: int) -> list[tuple[AgentRecord, Hit]]:
        return await self.search_among(partial(self.offers, caller), text, limit)

    async def search_among(
        self, allowed: Callable[[AgentRecord], bool], text: str, limit: int
    ) -> list[tuple[AgentRecord, Hit]]:
        """Best match first."""

        def wanted(agent_id: str) -> bool:
            record = self._by_id[agent_id]
            return not record.removed and allowed(record)

        return [(self._by_id[hit.agent_id], hit) for hit in await self._indexer.search(text, wanted, limit)]

    def interface_of(self, record: AgentRecord) -> AgentInterface | None:
        """The interface that new tasks go to. None with a connector, or if the card has none that can be called."""
        return self._connections_of(record).interface

    def connect(self, record: AgentRecord, interface: AgentInterface | None = None, address: str = "") -> Agent:
        """A cached client for `interface`, by default the current one. Raises NotDelivered if it cannot be called.

        A former endpoint is called with the trusted host and the credential that it had. `address` is a replica's.
        """
        return self._connections_of(record).agent(interface, partial(self.count_repair, record.id), address)

    def connect_to_any(self, record: AgentRecord) -> Agent:
        """For a call that belongs to no conversation. Of several backends, it goes to the heaviest that is healthy."""
        replicas = self.replicas.of(record)
        best = max(replicas, key=lambda each: (not each.probe.failed, each.backend.weight), default=None)
        return self.connect(record, best.interface, best.address) if best else self.connect(record)

    def connect_for_probe(self, record: AgentRecord, replica: Replica | None = None) -> Agent:
        """As `connect`, but its repairs are not counted: the counts describe callers' traffic."""
        connections = self._connections_of(record)
        interface, address = (replica.interface, replica.address) if replica else (connections.interface, "")
        return connections.new_agent(interface, lambda _: None, address)

    def http(self, record: AgentRecord, url: str | None = None) -> HttpClient:
        """A client with the agent's trusted host and credential, or former ones if `url` is on an origin it left."""
        former = former_on_origin(record, url) if url and record.former else None
        return self.http_of(record, former or record)

    def http_of(self, record: AgentRecord, owner: AgentRecord | FormerEndpoint) -> HttpClient:
        """A client with the trusted host and credential of the agent itself, or of one of its former endpoints."""
        return self._connections_of(self._by_id.get(record.id, record)).http(owner)

    def conversation_headers(self, record: AgentRecord, url: str, conversation: str) -> dict[str, str]:
        """Those of the agent's `headers` that name the conversation, if they were given for this endpoint."""
        binding = (former_at(record, url) or record).header_binding
        return filled(per_conversation(binding.headers), conversation) if binding and covers(binding, url) else {}

    async def forget_former(self, agent_id: str, retired_before: int) -> None:
        """Erases the former endpoints, and their credentials, that were retired before this time in microseconds."""
        record = self._by_id.get(agent_id)
        if record and without_former(record, retired_before).former != record.former:
            await self.update(agent_id, lambda current: without_former(current, retired_before))

    def reconnect(self) -> None:
        """Makes each agent's client anew at its next call. Calls that are under way keep theirs."""
        for agent_id, previous in self._connections.items():
            self._connections[agent_id] = AgentConnections(previous.record, self._outbound, self._connect, previous)

    def count_repair(self, agent_id: str, kind: str) -> None:
        self._status_store.count_repair(agent_id, kind)

    def on_change(self, listener: ChangeListener) -> None:
        """Calls `listener` with each new revision of any agent, whichever node made it."""
        self._listeners.append(listener)

    async def add(self, record: AgentRecord, original: bytes = b"") -> AgentRecord:
        """Raises NameTaken."""
        try:
            record = await self._store.add(record, original)
        except BaseException:
            self._mark_stale(record.id)  # It may have been committed all the same.
            raise
        self._remember([record])
        return record

    async def update(
        self, agent_id: str, change: RecordChange, original: bytes = b""
    ) -> tuple[AgentRecord, AgentRecord]:
        """Applies `change` in a transaction, and returns the record before and after."""
        try:
            before, after = await self._store.update(
                agent_id, lambda current: with_former(current, change(current), now_us()), original
            )
        except BaseException:
            self._mark_stale(agent_id)
            raise
        self._remember([after])
        return before, after

    async def load(self) -> None:
        self._remember(await self._store.load_all())

    async def catch_up(self) -> None:
        """Loads every record whose stored revision is newer than this node's."""
        stored = await self._store.revisions()
        known = {agent_id: record.revision for agent_id, record in self._by_id.items()}
        self._remember(
            await self._store.load([each for each, revision in stored.items() if revision > known.get(each, 0)])
        )

    def start(self, background: Background) -> None:
        """Starts loading the changes that other nodes announce."""
        background.when(self._signalled, self._load_stale)

    def _connections_of(self, record: AgentRecord) -> AgentConnections:
        """Only those of a stored agent's latest revision are cached."""
        connections = self._connections.get(record.id)
        if connections is None or connections.record.revision != record.revision:
            connections = AgentConnections(record, self._outbound, self._connect, connections)
            if (known := self._by_id.get(record.id)) and known.revision == record.revision:
                self._connections[record.id] = connections
        return connections

    async def _load_stale(self) -> None:
        stale, self._stale = self._stale, set()
        try:
            if None in stale:
                await self.catch_up()
            else:
                self._remember(await self._store.load(list(filter(None, stale))))
        except Exception:
            self._stale.add(None)
            raise

    def _mark_stale(self, agent_id: str | None) -> None:
        self._stale.add(agent_id)
        self._signalled.set()

    def _remember(self, records: Iterable[AgentRecord]) -> None:
        for record in records:
            known = self._by_id.get(record.id)
            if known and known.revision >= record.revision:
                continue
            self._by_id[record.id], self._in_order = record, None
            if previous := self._connections.pop(record.id, None):
                self._connections[record.id] = AgentConnections(record, self._outbound, self._connect, previous)
            if record.removed:
                if known and self._by_name.get(record.name) is known:
                    del self._by_name[record.name]
            else:
                self._by_name[record.name] = record
            for listener in self._listeners:
                try:
                    listener(record)
                except Exception:
                    log.exception("A listener failed on a change to the agent %s.", record.name)
