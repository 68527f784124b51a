"""One small world: a few agents and a few dozen tasks, run from a seed until nothing is left to happen."""

import traceback
from dataclasses import replace

from a2a_wire.lifecycle import INTERRUPTED
from benchmarks.simulation import policies
from benchmarks.simulation.agents import Server
from benchmarks.simulation.callers import Callers
from benchmarks.simulation.checker import Violation, check
from benchmarks.simulation.faults import Faults
from benchmarks.simulation.habits import draw_habits
from benchmarks.simulation.network import Network
from benchmarks.simulation.nodes import Cluster
from benchmarks.simulation.people import People
from benchmarks.simulation.registry import Registry
from benchmarks.simulation.remote_task import RemoteTask
from benchmarks.simulation.scene import BUSY_SECONDS, Scene
from benchmarks.simulation.store import Row, Store
from benchmarks.simulation.work import Work
from gateway.machine.agents import AgentInfo, BackendInfo
from gateway.machine.records import Hold, Target
from gateway.rules.usage import UsageReader

_AGENTS = ("a", "b", "c", "d", "e")
_BURSTS = 8
_MOST_STEPS = 20_000


class World:
    def __init__(self, seed: int) -> None:
        scene = self.scene = Scene(seed)
        self._store = Store(scene)
        self._cluster = Cluster(scene, self._store, Registry(scene), Network(scene))
        self._callers = Callers(scene, self._store, self._cluster, _AGENTS)
        self._people = People(scene, self._store)
        self._work = Work(scene, _AGENTS, self._delegate)
        self._faults = Faults(scene, self._cluster, self._work)
        self._store.on_events = self._notice
        for name in _AGENTS:
            self._add_agent(name)
        for _ in range(_BURSTS):  # Tasks come in bursts, so that they compete for room and share their faults.
            at = scene.dice.seconds(0, BUSY_SECONDS)
            for _ in range(scene.dice.pick((1, 2, 3, 6))):
                scene.clock.after(at + scene.dice.lag(), self._start)

    def run(self) -> list[Violation]:
        try:
            came_to_rest = self.scene.clock.run(_MOST_STEPS)
        except Exception:
            return [Violation("no exception", self._last_task(), traceback.format_exc(limit=-4))]
        if not came_to_rest:
            return [Violation("comes to rest", self._last_task(), f"Still busy after {_MOST_STEPS:,} steps.")]
        for row in self._store.rows.values():
            task, evidence = row.task, row.evidence
            evidence.state, evidence.reason, evidence.is_held = task.state.word, str(task.reason or ""), bool(row.node)
        return check(self.scene.evidence)

    def _last_task(self) -> str:
        return self.scene.trace.steps[-1][1]

    def _add_agent(self, name: str) -> None:
        dice = self.scene.dice
        agent = AgentInfo(
            id=name,
            name=name,
            trail_name=f"here:{name}",
            target=Target(f"http://{name}", extensions=("urn:agent",) * dice.chance(0.2)),
            follow=dice.pick(("stream", "stream", "stream", "stream", "poll", "block")),
            max_tasks=dice.pick((1, 2, 10_000, 10_000, 10_000)),
            price=dice.pick((0, 0, 1_000_000, 1_000_000, 2_500_000)),
            approval=dice.chance(0.08),
            idempotent=dice.chance(0.3),
            stays_on_node=(is_local := dice.chance(0.05)),
            is_local=is_local,
            files_url=f"http://gateway/agents/{name}/files",
        )
        habits, targets = draw_habits(dice), [agent.target]
        if self.scene.has_backends and dice.chance(0.7):
            targets += [agent.target._replace(url=f"http://{name}-{number}") for number in "xy"[: dice.pick((1, 2))]]
            agent = replace(agent, backends=tuple(BackendInfo(each, dice.pick((0, 1, 1, 1, 9))) for each in targets))
        if self.scene.has_workspace and dice.chance(0.5):  # It never reports there, so each closing status waits.
            agent = replace(agent, usage=UsageReader(tokens="metrics.total_tokens"))
        if self.scene.has_queues and dice.chance(0.8):
            agent = replace(agent, queue_seconds=dice.pick((2, 10, 30)))
        if self.scene.has_policies:
            agent, self.scene.evidence.on_result[name] = (
                replace(agent, policies=dice.pick(policies.ON_SEND)),
                dice.pick(policies.ON_RESULT),
            )
            if dice.chance(0.3):
                self.scene.clock.after(dice.seconds(0, BUSY_SECONDS), self._reload_policy, name)
        self._cluster.registry.put(agent)
        for target in targets:
            server = Server(self.scene, name, habits, self._work, idempotent=agent.idempotent)
            self._cluster.network.listeners[target.url] = server

    def _reload_policy(self, name: str) -> None:
        self._cluster.registry.change(name, policies=self.scene.dice.pick(policies.ON_SEND))

    def _start(self) -> None:
        self._show(self._callers.start())

    def _go_on(self, earlier: Row) -> None:
        self._show(self._callers.start(after=earlier))

    def _delegate(self, remote: RemoteTask) -> None:
        self._show(self._callers.delegate(remote))

    def _show(self, row: Row | None) -> None:
        if row:
            self._people.see_task(row)
            self._faults.see_task(row)

    def _notice(self, row: Row) -> None:
        """Tells whoever a task has come to wait for."""
        task = row.task
        if task.hold is Hold.APPROVAL:
            self._people.see_approval(row)
        elif task.hold is Hold.PERSON:
            self._people.see_person(row)
            self._callers.see_person(row)
        elif task.state in INTERRUPTED:
            self._callers.see_question(row)
        elif task.ended_at and self.scene.has_backends and not task.path and self.scene.dice.chance(0.4):
            self.scene.clock.after(self.scene.dice.seconds(0.01, 1), self._go_on, row)
