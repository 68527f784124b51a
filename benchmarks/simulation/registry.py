"""The agents' settings, as the machine asks for them."""

from dataclasses import replace
from typing import Any

from benchmarks.simulation.evidence import AgentSettings
from benchmarks.simulation.scene import Scene
from gateway.machine.agents import AgentInfo
from gateway.machine.records import TaskRecord


class Registry:
    """An agent's id is its name here, which keeps traces short."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._agents: dict[str, AgentInfo] = {}

    def get(self, agent_id: str) -> AgentInfo | None:
        return self._agents.get(agent_id)

    def find(self, name: str, task: TaskRecord) -> AgentInfo | None:
        agent, grant = self._agents.get(name), task.terms.caller.grant
        return agent if agent and not agent.removed and (grant is None or name in grant.ids) else None

    def put(self, agent: AgentInfo) -> None:
        weights = {each.target.url: each.weight for each in agent.backends}
        self._agents[agent.id] = replace(agent, origins=frozenset({agent.target.url, *weights}))
        settings = AgentSettings(
            at=self._scene.clock.now,
            address=agent.target.url,
            price=agent.price,
            max_tasks=agent.max_tasks,
            queue_seconds=agent.queue_seconds,
            extensions=agent.target.extensions,
            approval=agent.approval,
            idempotent=agent.idempotent,
            disabled=agent.disabled,
            removed=agent.removed,
            weights=weights,
            unhealthy=frozenset(each.target.url for each in agent.backends if not each.healthy),
            on_send=agent.policies,
        )
        self._scene.evidence.agents.setdefault(agent.id, []).append(settings)

    def change(self, agent_id: str, **changes: Any) -> None:
        self.put(replace(self._agents[agent_id], **changes))

    def __getitem__(self, agent_id: str) -> AgentInfo:
        return self._agents[agent_id]
