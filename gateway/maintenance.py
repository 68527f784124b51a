"""Periodic work: pruning old tasks and files, waking those of removed agents, and ending stalled trees."""

import asyncio
from collections.abc import Callable
from functools import partial

from sqlalchemy import ColumnElement, Connection

from foundation.background import Background
from foundation.callers import Caller
from foundation.database import Database
from foundation.schema import now_us
from gateway.blobs.store import Blobs
from gateway.delegation.terms import MICRO
from gateway.limits import Limits
from gateway.machine.records import Command
from gateway.reasons import Ending, Reason, canceled, failed
from gateway.rules.idempotency import WINDOW_US
from gateway.runtime.node import Node
from gateway.store import backends, captures, inbox, maintenance, queue
from gateway.store.tables import tasks
from gateway.store.tallies import Tallies
from registry.directory import Registry
from registry.records import AgentRecord

_ERASE_SECONDS = 20
_CANCELS_AT_ONCE = 200
_SPREAD_SECONDS = 60
"""Ample time for every node to hear of a change to an agent."""


class Maintenance:
    def __init__(
        self,
        node: Node,
        database: Database,
        registry: Registry,
        tallies: Tallies,
        blobs: Blobs,
        *,
        retention_days: float,
        limits: Limits,
    ) -> None:
        self._node = node
        self._database = database
        self._registry = registry
        self._tallies = tallies
        self._blobs = blobs
        self._retention = retention_days * 86400
        self._limits = limits
        self._background = Background()
        self._removal = asyncio.Event()
        registry.on_change(self._agent_changed)

    def start(self) -> None:
        self._background.every(min(60, max(1, self._retention / 10)), self._prune)
        self._background.every(24 * 3600, self._blobs.sweep_orphans)
        self._background.every(30, self._wake_removed, sooner=self._removal)
        self._background.every(min(30, self._limits.stall_seconds / 4), self._end_stalled)
        self._background.every(60, self._forget_former_endpoints)

    async def stop(self) -> None:
        await self._background.close()

    async def erase_caller(self, caller_id: str) -> None:
        """Cancels and deletes a caller's tasks and those that act for it, and deletes its files."""
        theirs = (tasks.c.caller_id == caller_id) | (tasks.c.subject_id == caller_id)
        await self._end(theirs, canceled(None, "The task's caller has been erased."))
        for _ in range(_ERASE_SECONDS * 10):
            if not await self._database.read(partial(maintenance.any_active, which=theirs)):
                break
            await asyncio.sleep(0.1)
        await self._delete(theirs)
        await self._blobs.erase_caller(caller_id)

    async def cancel_tasks_of_key(self, holder: Caller) -> None:
        task_ids = await self._database.read(partial(maintenance.started_with, holder=holder))
        ending = canceled(None, "The key that the task was started with has been revoked.")
        for start in range(0, len(task_ids), _CANCELS_AT_ONCE):
            await self._end(tasks.c.id.in_(task_ids[start : start + _CANCELS_AT_ONCE]), ending)

    def _agent_changed(self, agent: AgentRecord) -> None:
        if agent.removed:
            self._node.agent_changed(agent.id)
            self._removal.set()

    async def _prune(self) -> None:
        now = now_us()
        old = tasks.c.updated_at < now - int(self._retention * MICRO)
        await self._delete(old & tasks.c.ended_at.is_not(None))
        await self._until_none(partial(maintenance.delete_idempotency_keys, before=now - WINDOW_US))
        idle_since = now - max(WINDOW_US, int(self._retention * MICRO))
        await self._until_none(partial(maintenance.delete_empty_chats, before=idle_since))
        await self._until_none(partial(backends.delete_results, before=now - backends.RESULTS_KEPT))
        await self._until_none(partial(captures.delete_expired, now=now))
        await self._database.write(partial(maintenance.delete_waits, before=now))
        await self._blobs.sweep()

    async def _delete(self, which: ColumnElement[bool]) -> None:
        await self._until_none(partial(maintenance.delete_tasks, which=which, tallies=self._tallies))

    async def _until_none(self, batch: Callable[[Connection], int]) -> None:
        while await self._database.write(batch):
            await asyncio.sleep(0.01)  # Small batches with gaps, so that tasks at work never wait long for the writer.

    async def _wake_removed(self) -> None:
        """Wakes the waiting tasks of removed agents, so that each ends or falls back."""
        agents = map(self._registry.get, await self._database.read(maintenance.agents_at_work))
        if removed := [agent.id for agent in agents if agent and agent.removed]:
            await self._post(tasks.c.active_agent_id.in_(removed) | queue.waits_for(removed), Command(kind="look"))

    async def _forget_former_endpoints(self) -> None:
        """Erases an agent's old addresses and credentials once no task from before the change is unfinished."""
        for agent in [agent for agent in self._registry.registered() if agent.former]:
            oldest = await self._database.read(partial(maintenance.oldest_at, agent_id=agent.id))
            await self._registry.forget_former(agent.id, (oldest or now_us()) - _SPREAD_SECONDS * MICRO)

    async def _end_stalled(self) -> None:
        seconds = self._limits.stall_seconds
        if roots := await self._database.read(
            partial(maintenance.stalled_roots, since=now_us() - int(seconds * MICRO))
        ):
            text = f"Nothing has happened in this task or below it for {seconds:g} seconds, and no person is awaited."
            await self._end(tasks.c.id.in_(roots), failed(Reason.STALLED, text))

    async def _end(self, which: ColumnElement[bool], ending: Ending) -> None:
        await self._post(which, Command(kind="end", ending=ending))

    async def _post(self, which: ColumnElement[bool], command: Command) -> None:
        post = partial(inbox.post_to_open, signals=self._database.signals, which=which, command=command)
        self._node.wake(await self._database.write(post))
