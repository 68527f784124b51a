"""Runs one task's machine on one node, in the order that `gateway/runtime` keeps: read, decide, commit, then call."""

from functools import partial
from typing import TYPE_CHECKING

from a2a_wire.errors import TooLarge
from benchmarks.simulation import policies, tokens
from benchmarks.simulation.network import Link
from benchmarks.simulation.store import Commit, Row
from gateway.machine.decide import decide, take_effects
from gateway.machine.effects import Action, CallAgent, Effects, LookUp, Screen
from gateway.machine.inputs import (
    CallId,
    CallResult,
    Failed,
    Input,
    Received,
    ResultScreened,
    Tick,
    TokenNeeded,
    Validated,
)
from gateway.machine.results import results_of
from gateway.machine.state import Machine

if TYPE_CHECKING:
    from benchmarks.simulation.nodes import Node

_ONE_IN = {LookUp: 40, Screen: 10}
"""How rarely a task is too large to brief an agent with."""


class Runner:
    def __init__(self, node: "Node", row: Row, machine: Machine) -> None:
        self._node = node
        self._scene = node.scene
        self._clock = node.scene.clock
        self._dice = node.scene.dice
        self._store = node.store
        self._machine = machine
        self._links: dict[CallId, Link] = {}
        self._busy = self._has_commands = self._stopped = False
        self._wake_at: int | None = None
        self._timer_at: int | None = None
        self.row = row

    @property
    def is_fenced(self) -> bool:
        return self._machine.task.epoch != self.row.task.epoch

    def take(self, happened: Input) -> None:
        if self._stopped:
            return
        self._scene.trace.note(self.row.task.id, self._node.name, happened)
        decide(self._machine, happened, self._clock.now)
        self._resume()

    def notify_commands(self) -> None:
        self._has_commands = True
        self._resume()

    def stop(self) -> None:
        self._stopped = True
        for link in self._links.values():
            link.abort()
        self._node.forget(self)

    def _resume(self) -> None:
        if self._busy:
            return
        self._busy = True
        if self._dice.chance(0.15):  # The event loop gets to other inputs first.
            self._node.after(self._dice.lag(), self._loop)
        else:
            self._loop()

    def _loop(self) -> None:
        if self._stopped:
            return
        if self._has_commands:
            self._has_commands = False
            self._node.after(self._dice.lag(), self._inbox_read, self._store.inbox(self.row, self._machine.seen))
        else:
            self._write()

    def _inbox_read(self, inbox: Input) -> None:
        self.take(inbox)
        if not self._stopped:
            self._write()

    def _write(self) -> None:
        effects, task = take_effects(self._machine), self._machine.task
        if not effects.changed:
            self._act(effects)
            self._rest()
        elif self._scene.strikes(0.001):
            self._node.crash("crash_before_commit")
        else:
            task.version += 1
            self._clock.after(self._dice.lag(), self._commit, Commit.of(task, effects))

    def _commit(self, commit: Commit) -> None:
        """This happens at the store, whatever has become of the node."""
        holds = self._store.commit(self.row, commit)
        if not self._scene.strikes(0.006):
            self._node.after(self._dice.lag(), self._committed, commit.effects, holds)
        elif self._dice.chance(0.3):
            self._node.crash("crash_after_commit")
        else:
            self._scene.note_fault("commit_reply_lost", self.row.task.id)
            self._node.after(self._dice.seconds(0.05, 0.5), self._commit, commit)

    def _committed(self, effects: Effects, holds: bool) -> None:
        if self._stopped:
            return
        if holds:
            self._act(effects)
            self._loop()
        else:
            self.stop()

    def _rest(self) -> None:
        self._busy = False
        if self._has_commands:
            self._resume()

    def _act(self, effects: Effects) -> None:
        for call in effects.aborted:
            if link := self._links.pop(call, None):
                link.abort()
        for action in effects.actions:
            if self.is_fenced:  # A node sends nothing while its lease is in doubt.
                self.stop()
            elif action.call in self._machine.calls:
                self._start(action)
        self._wake_at = effects.wake_at
        self._set_timer()

    def _start(self, action: Action) -> None:
        node = self._node
        self._scene.trace.note(self.row.task.id, node.name, action)
        if isinstance(action, CallAgent) and tokens.has_lapsed(self._scene, self.row.evidence, action):
            node.after(self._dice.lag(), self.take, Failed(action.call, TokenNeeded("The token has lapsed.")))
        elif isinstance(action, CallAgent):
            take = partial(self._screen_result, action) if self._scene.has_policies else self.take
            self._links[action.call] = node.network.call(action, self.row.evidence, node.after, take)
        elif (
            isinstance(action, LookUp | Screen) and action.briefing and self.row.task.size % _ONE_IN[type(action)] == 0
        ):
            self.row.evidence.mishaps.append((self._clock.now, "too large to hold"))
            node.after(self._dice.lag(), self.take, Failed(action.call, TooLarge("The task is too large to hold.")))
        elif isinstance(action, Screen):
            agent = self._machine.agents.get(action.agent_id)
            assert agent is not None
            screened = policies.screen(action, agent, self._machine.task, self._store, self.row)
            node.after(self._dice.pick((1, 1, 10)) * self._dice.lag(), self.take, screened)
        elif isinstance(action, LookUp):
            node.after(self._dice.lag(), self.take, self._store.look_up(self.row, action))
        else:
            results = results_of(self._store.shown(self.row, action.seq), action)
            breach = None if results and all(results) else "The result does not match its schema."
            node.after(self._dice.lag(), self.take, Validated(action.call, breach))

    def _screen_result(self, action: CallAgent, result: CallResult) -> None:
        """A denied event is passed on too, which the runtime does not do, so the machine alone must keep it out."""
        ruling = self._scene.evidence.on_result[action.agent_id]
        if (
            ruling
            and isinstance(result, Received)
            and (found := policies.decide_on_result(result.event, action.agent_id, ruling))
        ):
            self.take(ResultScreened(result.call, found, (result.event,)))
        self.take(result)

    def _set_timer(self) -> None:
        if self._wake_at is not None and (self._timer_at is None or self._wake_at < self._timer_at):
            self._timer_at = self._wake_at
            self._node.after(max(0, self._wake_at - self._clock.now), self._timer_fired, self._wake_at)

    def _timer_fired(self, at: int) -> None:
        if at != self._timer_at or self._stopped:
            return
        self._timer_at = None
        if self._wake_at is not None and self._wake_at <= self._clock.now:
            self._wake_at = None
            self.take(Tick())
        else:
            self._set_timer()
