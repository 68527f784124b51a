"""One agent's cached A2A and HTTP clients, for its current endpoints and its former ones."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol, TypeAlias

from a2a_wire.agent import Agent
from a2a_wire.client import choose_interface
from agent_cards.model import AgentInterface
from foundation.outbound import ExtraHeaders, HttpClient, Outbound
from registry.addresses import host_of
from registry.former import former_at
from registry.headers import NO_CONVERSATION, filled, fixed_parts
from registry.records import AgentRecord, CredentialBinding, FormerEndpoint, HeaderBinding

OnRepair: TypeAlias = Callable[[str], None]
_Access: TypeAlias = tuple[tuple[str, ...], CredentialBinding | None, HeaderBinding | None]
"""Trusted hosts, a credential and headers: all that tells one HTTP client from another."""
_MOST_CLIENTS = 1024


class Connect(Protocol):
    def __call__(
        self, record: AgentRecord, interface: AgentInterface | None, http: HttpClient, on_repair: OnRepair
    ) -> Agent:
        """With no interface, uses the agent's connector, or raises NotDelivered if it has none."""


class AgentConnections:
    """Made for one revision of a record. HTTP clients, with their OAuth tokens, carry over from the one before."""

    def __init__(
        self, record: AgentRecord, outbound: Outbound, connect: Connect, previous: "AgentConnections | None" = None
    ) -> None:
        self.record = record
        self._outbound = outbound
        self._connect = connect
        self._agents: dict[tuple[str, ...] | None, Agent] = {}
        self._in_use = [_access(record), *map(_access, record.former)]
        self._clients: list[tuple[_Access, HttpClient]] = (
            [pair for pair in previous._clients if pair[0] in self._in_use] if previous else []
        )

    @cached_property
    def interface(self) -> AgentInterface | None:
        return None if self.record.settings.local else choose_interface(self.record.card)

    def agent(self, interface: AgentInterface | None, on_repair: OnRepair, address: str = "") -> Agent:
        interface = interface or self.interface
        key = (*_key(interface), address) if interface else None
        if key not in self._agents:
            if len(self._agents) >= _MOST_CLIENTS:  # Replicas' addresses come and go with no new revision.
                self._agents.clear()
            self._agents[key] = self.new_agent(interface, on_repair, address)
        return self._agents[key]

    def new_agent(self, interface: AgentInterface | None, on_repair: OnRepair, address: str = "") -> Agent:
        former = interface and former_at(self.record, interface.url)
        http = self.http(former or self.record)
        if interface and address:
            http = http.at_address(host_of(interface.url), address)
        return self._connect(self.record, interface, http, on_repair)

    def http(self, owner: AgentRecord | FormerEndpoint) -> HttpClient:
        """A client with the owner's trusted host and credential. One for a change not yet stored is not cached."""
        access = _access(owner)
        client = next((client for known, client in self._clients if known == access), None)
        if client is None:
            binding = owner.binding
            client = self._outbound.client(
                trusted_host=owner.trusted_hosts,
                credential=binding.credential if binding else None,
                credential_origins=binding.origins if binding else (),
                extra_headers=_extra_headers(owner.header_binding) if owner.header_binding else None,
            )
            if access in self._in_use:
                self._clients.append((access, client))
        return client


def _key(interface: AgentInterface) -> tuple[str, ...]:
    return interface.url, interface.protocol_binding, interface.protocol_version, interface.tenant


def _access(owner: AgentRecord | FormerEndpoint) -> _Access:
    return owner.trusted_hosts, owner.binding, owner.header_binding


def _extra_headers(binding: HeaderBinding) -> ExtraHeaders:
    return ExtraHeaders(filled(binding.headers, NO_CONVERSATION), binding.origins, fixed_parts(binding.headers))
