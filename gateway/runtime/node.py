"""Runs this node's tasks: renews its lease, owns a runner for each task, and claims tasks that no node holds."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Collection
from functools import partial

from foundation.background import Background
from foundation.backoff import backoff
from foundation.callers import working_for
from foundation.database import Database, StoreUnavailable, persist
from foundation.fair_share import Claim, FairShare
from foundation.schema import now_us
from foundation.telemetry import working_on
from gateway.delegation.terms import MICRO
from gateway.limits import Limits
from gateway.machine.agents import Agents
from gateway.machine.inputs import Admitted, Drain, Recovered, Tick
from gateway.machine.records import Command, InboxItem, TaskRecord
from gateway.machine.state import Machine
from gateway.rules.outline import Outline
from gateway.runtime.calls import Calls
from gateway.runtime.runner import Runner
from gateway.runtime.writer import TaskWriter
from gateway.store import inbox, leases
from gateway.store.commits import Fenced
from gateway.store.tables import task_locks

log = logging.getLogger(__name__)

_CLAIMS_AT_ONCE = 200
_MOST_CRASHES = 3
_STEADY_SECONDS = 3
"""After an outage every lease has run out, so a node gives the others this long to renew before it evicts anyone."""


class Node:
    def __init__(
        self,
        node_id: str,
        database: Database,
        writer: TaskWriter,
        calls: Calls,
        agents: Agents,
        limits: Limits,
        incoming: FairShare,
    ) -> None:
        self.id = node_id
        self._database = database
        self._writer = writer
        self._calls = calls
        self._agents = agents
        self._limits = limits
        self._incoming = incoming
        self._runners: dict[str, Runner] = {}
        self._running: dict[asyncio.Task[None], TaskRecord] = {}
        self._crashes: Counter[str] = Counter()
        self._background = Background()
        self._steady_since = time.monotonic()
        self._orphans: dict[str, int] = {}
        self.leaving = False
        database.signals.listen(inbox.TOPIC, self._notify_runners)

    async def start(self) -> None:
        if not self._database.shared:  # The file's lock proves that whoever held these tasks is gone.
            await self._database.write(partial(leases.evict, everyone=True))
        await self._database.write(partial(leases.renew, node_id=self.id))
        if self._database.shared:
            self._background.every(1, self._renew)
        self._background.every(0.5, self._claim_due)
        self._background.every(3, self._release_orphans)

    async def stop(self, seconds: float) -> None:
        """Waits up to `seconds` for messages in flight to be answered, then leaves every task to the other nodes."""
        if self.leaving:
            return
        self.leaving = True
        for runner in self._runners.values():
            runner.give(Drain())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._database.flush()  # A task that is being stored needs a runner to say that it is unsent.
                while self._running:
                    await asyncio.wait(self._running)
        for running in self._running:
            running.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        await self._background.close()
        with contextlib.suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(2):
                await self._database.write(partial(leases.release_node, node_id=self.id))

    @property
    def held(self) -> int:
        return len(self._running)

    def run(self, task: TaskRecord, first: Command | None = None, weight: int = 0) -> None:
        """Starts a runner for a task that this node holds. `first` is the task's message, if the task is new.

        The message's `weight` counts against its caller's share of memory for as long as the task is held here.
        """
        room = Claim(self._incoming, task.caller_id)
        room.resize(weight)
        running = asyncio.create_task(self._run(task, first, room))
        self._running[running] = task
        running.add_done_callback(self._running.pop)

    def wake(self, task_ids: Collection[str]) -> None:
        """Tells each task's runner to read its new commands, and claims the tasks that have no runner."""
        for task_id in task_ids:
            self._notify_runners(task_id)
        if free := [task_id for task_id in task_ids if task_id not in self._runners]:
            self._background.spawn(self._claim(free[:_CLAIMS_AT_ONCE]))  # The next round takes any more.

    def agent_changed(self, agent_id: str) -> None:
        for runner in self._runners.values():
            if runner.machine.task.leg.agent_id == agent_id:
                runner.give(Tick())

    def _notify_runners(self, task_id: str | None) -> None:
        for runner in self._runners.values() if task_id is None else filter(None, [self._runners.get(task_id)]):
            runner.notify_commands()

    async def _run(self, task: TaskRecord, first: Command | None, room: Claim) -> None:
        runner, outlines, committed = None, self._writer.outlines, False
        working_for(task.caller_id)
        try:
            opening: Admitted | Recovered
            if first:
                outline, turn, opening = outlines.begin(task, Outline()), InboxItem(0, first), Admitted()
            else:
                outline, turn, opening = await self._recover(task)
            working_on(task.id, turn.command.trace)
            machine = Machine(task, outline, turn, self._limits, self._agents, now_us())
            runner = self._runners[task.id] = Runner(machine, self._writer, self._calls, self.wake, room)
            runner.give(opening)
            runner.has_commands = not first  # One may have come during the load, when there was no runner to tell.
            if self.leaving:
                runner.give(Drain())
            del first, turn, opening  # The machine drops the message once it is delivered.
            await runner.run()
            committed = outline.seq == task.seq and not machine.effects.entries
            self._crashes.pop(task.id, None)
        except Fenced:
            self._writer.dropped(task.id)
        except Exception:
            self._after_crash(task)
            return
        finally:
            room.release()
            outlines.give_back(task, committed=committed)
            if runner and self._runners.get(task.id) is runner:
                del self._runners[task.id]
        if runner and runner.has_commands:  # A command came as the task was being let go.
            self.wake([task.id])

    async def _recover(self, task: TaskRecord) -> tuple[Outline, InboxItem, Recovered]:
        agent_id = task.progress.move.agent_id if task.progress.move else task.leg.agent_id
        for _ in range(20):  # An agent that another node has just registered may not be known here yet.
            if not agent_id or self._agents.get(agent_id):
                break
            await asyncio.sleep(0.25)
        return await self._writer.recover(task, give_up=self._crashes[task.id] >= _MOST_CRASHES)

    def _after_crash(self, task: TaskRecord) -> None:
        """Releases the task, to be claimed again after a back-off. After `_MOST_CRASHES`, its next runner fails it."""
        self._crashes[task.id] += 1
        log.exception("The runner of task %s failed (failure %d).", task.id, self._crashes[task.id])
        self._writer.dropped(task.id)
        wake_at = now_us() + int(backoff(self._crashes[task.id], 0.1, 3600, key=task.id) * MICRO)
        release_task = partial(leases.release_task, task_id=task.id, epoch=task.epoch, wake_at=wake_at)
        self._background.spawn(persist(partial(self._database.write, release_task)))

    async def _claim(self, task_ids: Collection[str] | None) -> int:
        if self.leaving:
            return 0
        claim = partial(leases.claim, node_id=self.id, task_ids=task_ids, limit=_CLAIMS_AT_ONCE)
        claimed = await self._database.write(claim, locks=task_locks(*task_ids or ()))
        for task in claimed:
            self.run(task)
        return len(claimed)

    async def _claim_due(self) -> None:
        while await self._claim(None) == _CLAIMS_AT_ONCE:
            pass

    async def _renew(self) -> None:
        began = time.monotonic()
        if not self._writer.lease_is_sure:
            self._steady_since = began
        try:
            kept = await self._database.write(partial(leases.renew, node_id=self.id))
        except StoreUnavailable:
            self._steady_since = time.monotonic()
            raise
        if not kept:
            log.warning("This node lost its lease. Other nodes may have taken its tasks.")
            self._notify_runners(None)
        self._writer.lease_until = began + leases.LEASE_SECONDS / 2
        if began - self._steady_since >= _STEADY_SECONDS:
            await self._database.write(leases.evict)

    async def _release_orphans(self) -> None:
        """Releases tasks that this node holds but has no runner for, as after a commit whose reply was lost."""
        held = await self._database.read(partial(leases.held_by, node_id=self.id))
        running = {(task.id, task.epoch) for task in self._running.values()}
        before, self._orphans = self._orphans, dict(held.items() - running)
        for task_id, epoch in before.items() & self._orphans.items():
            await self._database.write(partial(leases.release_task, task_id=task_id, epoch=epoch))
