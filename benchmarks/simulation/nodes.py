"""Two gateway nodes that take tasks up, and that crash, freeze, drain and come back."""

from collections.abc import Callable
from typing import Any

from benchmarks.simulation.network import Network
from benchmarks.simulation.registry import Registry
from benchmarks.simulation.runner import Runner
from benchmarks.simulation.scene import LIMITS, Scene
from benchmarks.simulation.store import Row, Store
from gateway.machine.inputs import Admitted, Drain, InboxRead, Recovered, Tick
from gateway.machine.records import TaskRecord
from gateway.machine.state import Machine
from gateway.rules.outline import Outline


class Node:
    """One process, from its start to its death."""

    def __init__(self, cluster: "Cluster") -> None:
        self.scene, self.store, self.network = cluster.scene, cluster.store, cluster.network
        self.name = f"node{self.scene.dice.number()}"
        self._cluster = cluster
        self._clock = self.scene.clock
        self._runners: dict[str, Runner] = {}
        self._backlog: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self._frozen = self._draining = self._dead = False

    @property
    def takes_tasks(self) -> bool:
        return not (self._frozen or self._draining or self._dead)

    def after(self, delay: int, step: Callable[..., object], *arguments: Any) -> None:
        """For a step in this process: it waits while the process is frozen, and is lost if the process dies."""
        self._clock.after(delay, self._run, step, arguments)

    def _run(self, step: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        if self._frozen:
            self._backlog.append((step, arguments))
        elif not self._dead:
            step(*arguments)

    # Tasks

    def start(self, row: Row, task: TaskRecord) -> None:
        """For a task that this node has just stored."""
        runner = self._run_machine(row, task, Outline())
        runner.take(Admitted())
        self._catch_up(runner, 0)

    def claim(self, row: Row) -> None:
        if self.store.claim(row, self.name):
            self.after(self.scene.dice.lag(), self._take_up, row, self.store.record(row), self.store.inbox(row, 0))

    def _take_up(self, row: Row, task: TaskRecord, inbox: InboxRead) -> None:
        if task.epoch != row.task.epoch:
            return
        damaged = self.scene.strikes(0.003)
        if damaged:
            self.scene.note_fault("damaged_row", task.id)
            row.evidence.mishaps.append((self._clock.now, "damage"))
        runner = self._run_machine(row, task, Outline(self.store.entries(row)))
        runner.take(Recovered(inbox, damaged))
        self._catch_up(runner, inbox.last)

    def _run_machine(self, row: Row, task: TaskRecord, outline: Outline) -> Runner:
        if earlier := self._runners.get(task.id):
            earlier.stop()
        machine = Machine(
            task, outline, row.commands[task.progress.turn], LIMITS, self._cluster.registry, self._clock.now
        )
        runner = self._runners[task.id] = Runner(self, row, machine)
        return runner

    def _catch_up(self, runner: Runner, seen: int) -> None:
        """With what has happened while the task was on its way here."""
        if runner.row.task.commands > seen:
            runner.notify_commands()
        if self._draining:
            runner.take(Drain())

    def notify_commands(self, task_id: str) -> None:
        if runner := self._runners.get(task_id):
            runner.notify_commands()

    def tick_all(self) -> None:
        for runner in list(self._runners.values()):
            runner.take(Tick())

    def forget(self, runner: Runner) -> None:
        if self._runners.get(runner.row.task.id) is runner:
            del self._runners[runner.row.task.id]

    # Faults

    def crash(self, kind: str = "crash") -> None:
        if not self._dead:
            self.scene.note_fault(kind, where=self.name)
            self._exit(lease=self.scene.dice.seconds(0.05, 3))

    def drain(self) -> None:
        self.scene.note_fault("drain", where=self.name)
        self._note_mishap("drain")
        self._draining = True
        for runner in list(self._runners.values()):
            runner.take(Drain())
        self._clock.after(self.scene.dice.seconds(0.5, 3), self._exit, 0)

    def freeze(self) -> None:
        self.scene.note_fault("freeze", where=self.name)
        self._note_mishap("freeze")
        self._frozen = True
        length, lease = self.scene.dice.seconds(0.1, 5), self.scene.dice.seconds(1, 3)
        if lease < length:
            self._clock.after(lease, self._lose_tasks)
        self._clock.after(length, self._thaw)

    def _thaw(self) -> None:
        backlog, self._backlog, self._frozen = self._backlog, [], False
        for step, arguments in backlog:
            self._clock.after(0, self._run, step, arguments)
        self.after(self.scene.dice.lag(), self._renew_lease)

    def _renew_lease(self) -> None:
        for runner in [runner for runner in self._runners.values() if runner.is_fenced]:
            runner.stop()
        self._cluster.offer_all()

    def _exit(self, lease: int) -> None:
        if self._dead:
            return
        self._dead = True
        for runner in list(self._runners.values()):
            runner.stop()
        self._clock.after(lease, self._lose_tasks)
        self._clock.after(self.scene.dice.seconds(0.05, 2), self._cluster.replace, self)

    def _lose_tasks(self) -> None:
        self._note_mishap("crash")
        self.store.evict(self.name)

    def _note_mishap(self, kind: str) -> None:
        for row in self.store.rows.values():
            if row.node == self.name:
                row.evidence.mishaps.append((self._clock.now, kind))


class Cluster:
    def __init__(self, scene: Scene, store: Store, registry: Registry, network: Network) -> None:
        self.scene, self.store, self.registry, self.network = scene, store, registry, network
        self._nodes = [Node(self), Node(self)]
        store.on_due = self._signal

    def any_node(self) -> Node | None:
        nodes = [node for node in self._nodes if node.takes_tasks]
        return self.scene.dice.pick(nodes) if nodes else None

    def replace(self, node: Node) -> None:
        self._nodes[self._nodes.index(node)] = Node(self)
        self.offer_all()

    def offer_all(self) -> None:
        for row in self.store.rows.values():
            self._offer(row)

    def agents_changed(self) -> None:
        for node in self._nodes:
            node.after(self.scene.dice.lag(), node.tick_all)

    def _signal(self, row: Row) -> None:
        clock, dice = self.scene.clock, self.scene.dice
        if row.node:
            for node in self._nodes:
                if node.name == row.node:
                    node.after(dice.lag(), node.notify_commands, row.task.id)
        elif row.wake_at is not None:
            clock.after(max(0, row.wake_at - clock.now) + dice.lag(), self._offer, row)

    def _offer(self, row: Row) -> None:
        if row.node is None and row.wake_at is not None and (node := self.any_node()):
            node.claim(row)
