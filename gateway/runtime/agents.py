"""The registry's agents, as the machine sees them."""

from a2a_wire.errors import A2AError
from agent_cards.model import AgentInterface
from gateway.delegation.terms import MICRO
from gateway.delegation.tokens import DelegationTokens
from gateway.limits import Limits
from gateway.machine.agents import AgentInfo, BackendInfo
from gateway.machine.records import Target, TaskRecord
from gateway.policies.service import Policies
from gateway.rules.usage import UsageReader
from registry.addresses import origin_of
from registry.directory import Registry
from registry.records import AgentRecord


class RegistryAgents:
    """Implements the machine's `Agents` from the registry, with a cache."""

    def __init__(
        self,
        registry: Registry,
        tokens: DelegationTokens,
        policies: Policies,
        *,
        base_url: str,
        limits: Limits,
        several_nodes: bool,
    ) -> None:
        self._registry = registry
        self._tokens = tokens
        self._policies = policies
        self._base_url = base_url
        self._limits = limits
        self._several_nodes = several_nodes
        self._known: dict[str, AgentInfo] = {}
        registry.on_change(self._forget)
        registry.replicas.on_change(self._forget)

    def get(self, agent_id: str) -> AgentInfo | None:
        known = self._known.get(agent_id)
        if known is None and (record := self._registry.get(agent_id)):
            known = self._known[agent_id] = self._describe(record)
        return known

    def find(self, name: str, task: TaskRecord) -> AgentInfo | None:
        try:
            return self.get(self._registry.find(name, task.caller).id)
        except A2AError:
            return None

    def forget_all(self) -> None:
        self._known.clear()

    def _forget(self, record: AgentRecord) -> None:
        self._known.pop(record.id, None)

    def _describe(self, record: AgentRecord) -> AgentInfo:
        settings, card, at = record.settings, record.card, self._registry.interface_of(record)
        backends = tuple(
            BackendInfo(_target(interface, settings.extensions, address), backend.weight, not probe.failed)
            for backend, interface, address, probe in self._registry.replicas.of(record)
        )
        addresses = [*(interface.url for interface in card.supported_interfaces), settings.url or ""]
        rules = self._policies.rules(record.name, "send")
        return AgentInfo(
            id=record.id,
            name=record.name,
            target=_target(at, settings.extensions) if at else Target(extensions=settings.extensions),
            backends=backends,
            follow=settings.follow or ("stream" if card.capabilities.streaming else "poll"),
            max_tasks=settings.max_tasks or self._limits.agent_tasks,
            trail_name=self._tokens.trail_name(record.id),
            price=round((settings.price_usd or 0) * MICRO),
            is_free=settings.price_usd == 0,
            usage=UsageReader(**dict(settings.usage)) if settings.usage else None,
            queue_seconds=settings.queue_seconds or 0,
            removed=record.removed,
            disabled=settings.disabled,
            approval=settings.approval,
            policies=rules.version if rules else "",
            idempotent=settings.idempotent,
            takes_context=not settings.own_contexts and record.refuses_context_in != record.version,
            is_local=settings.local is not None,
            stays_on_node=self._several_nodes and settings.local is not None,
            origins=frozenset(map(origin_of, addresses)),
            files_url=f"{self._base_url}/agents/{record.name}/files",
            gateway_url=self._base_url,
        )


def _target(at: AgentInterface, extensions: tuple[str, ...], address: str = "") -> Target:
    return Target(at.url, at.protocol_binding, at.protocol_version, at.tenant, extensions, address)


def interface_at(target: Target) -> AgentInterface:
    return AgentInterface(
        url=target.url, protocol_binding=target.binding, protocol_version=target.version, tenant=target.tenant
    )
