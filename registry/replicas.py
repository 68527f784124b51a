"""The replicas of agents that have backends, as this node sees them: their addresses, and their last probes.

A backend is one replica or, with `resolve`, one for each address of its name. None of this is stored, since another
node's DNS and network may show something else.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from agent_cards.model import AgentInterface
from foundation.outbound import Outbound
from registry.addresses import host_of
from registry.backends import serving_backends
from registry.records import FAILING, AgentRecord
from registry.settings import BackendSettings
from registry.status import HealthState

MOST_ADDRESSES = 64
_RESOLVE_SECONDS = 3


class ProbeResult(NamedTuple):
    state: HealthState = "unknown"
    latency_ms: float | None = None
    error: str | None = None

    @property
    def failed(self) -> bool:
        return self.state in FAILING


class Replica(NamedTuple):
    backend: BackendSettings
    interface: AgentInterface
    address: str
    """The IP address to connect to. Empty if that is left to the backend's name."""
    probe: ProbeResult

    @property
    def key(self) -> tuple[str, str]:
        return self.interface.url, self.address


@dataclass(slots=True)
class _Seen:
    addresses: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By host, once it has been looked up."""
    probes: dict[tuple[str, str], ProbeResult] = field(default_factory=dict)


class Replicas:
    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._seen: dict[str, _Seen] = {}
        self._listeners: list[Callable[[AgentRecord], None]] = []

    def of(self, record: AgentRecord) -> list[Replica]:
        """A backend whose name has no known address is one replica, called by name, so that its calls say why."""
        seen, replicas = self._seen.get(record.id) or _Seen(), []
        for backend, interface in serving_backends(record):
            addresses = seen.addresses.get(host_of(backend.url)) if record.settings.resolve else None
            for address in addresses or ("",):
                replicas.append(
                    Replica(backend, interface, address, seen.probes.get((interface.url, address), ProbeResult()))
                )
        return replicas

    def on_change(self, listener: Callable[[AgentRecord], None]) -> None:
        """Calls `listener` when an agent's replicas have changed, or one has failed a probe or recovered."""
        self._listeners.append(listener)

    async def resolve(self, record: AgentRecord) -> None:
        """Looks up the backends' names. One that gives no answer keeps the addresses that it had."""
        if record.settings.resolve:
            hosts = {host_of(each.url) for each in record.settings.pool}
            await asyncio.gather(*(self._resolve(record, host) for host in hosts))

    async def resolve_unless_known(self, record: AgentRecord, address: str) -> None:
        """For a choice among the replicas, which needs every name's addresses, and perhaps one that is new."""
        if record.settings.resolve:
            known = self._seen.get(record.id, _Seen()).addresses
            is_missing = address and not any(address in each for each in known.values())
            if is_missing or any(host_of(each.url) not in known for each in record.settings.pool):
                await self.resolve(record)

    def note_probe(self, record: AgentRecord, replica: Replica, probe: ProbeResult) -> None:
        probes = self._seen.setdefault(record.id, _Seen()).probes
        before, probes[replica.key] = probes.get(replica.key, ProbeResult()), probe
        if before.failed != probe.failed:
            self._changed(record)

    def forget_others(self, record: AgentRecord) -> None:
        """Drops what is known of names and replicas that the agent no longer has."""
        if record.removed or not record.settings.pool:
            self._seen.pop(record.id, None)
        elif seen := self._seen.get(record.id):
            hosts = {host_of(each.url) for each in record.settings.pool}
            seen.addresses = {host: found for host, found in seen.addresses.items() if host in hosts}
            seen.probes = {replica.key: replica.probe for replica in self.of(record)}

    async def _resolve(self, record: AgentRecord, host: str) -> None:
        found: tuple[str, ...] = ()
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_RESOLVE_SECONDS):
                found = await self._outbound.addresses(host, trusted=host in record.trusted_hosts)
        known = self._seen.setdefault(record.id, _Seen()).addresses
        before = known.get(host, ())
        known[host] = found[:MOST_ADDRESSES] or before
        if known[host] != before:
            self._changed(record)

    def _changed(self, record: AgentRecord) -> None:
        for listener in self._listeners:
            listener(record)
