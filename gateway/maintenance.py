"""Periodic work: pruning old tasks and files, waking those of removed agents, and ending stalled trees."""

import asyncio
import contextlib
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
from gateway.machine.records import Command, TaskRecord
from gateway.reasons import Ending, Reason, canceled, failed
from gateway.retention import Retention
from gateway.rules.idempotency import WINDOW_US
from gateway.runtime.node import Node
from gateway.store import backends, captures, inbox, maintenance, queue, trees
from gateway.store.tables import tasks
from gateway.store.task_counts import TaskCounts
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
        task_counts: TaskCounts,
        blobs: Blobs,
        *,
        retention_days: float,
        limits: Limits,
    ) -> None:
        self._node = node
        self._database = database
        self._registry = registry
        self._task_counts = task_counts
        self._blobs = blobs
        self._retention = retention_days * 86400
        self._expiry = Retention(database, registry, retention_days)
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
        """Cancels and deletes a caller's tasks, those that act for it and all below them, and deletes its files."""
        theirs = (tasks.c.caller_id == caller_id) | (tasks.c.subject_id == caller_id)
        await self._end(theirs, canceled(None, "The task's caller has been erased."))
        await self._let_settle([theirs])
        while task_ids := await self._database.read(partial(maintenance.delegated_for, caller_id=caller_id)):
            groups = _in_groups(task_ids)
            for group in groups:
                await self._end(group, canceled(Reason.PARENT_ENDED, "A task above this one has been erased."))
            await self._let_settle(groups)
            for group in groups:
                await self._delete(group)
        await self._delete(theirs)
        await self._blobs.erase_caller(caller_id)

    async def delete_tree(self, top: TaskRecord) -> bool:
        """False, with nothing deleted, if any task is unfinished. The top goes last, so the call can be repeated."""
        itself, below = tasks.c.id == top.id, trees.below(top)
        is_open = (itself | below) & tasks.c.ended_at.is_(None)
        if await self._database.read(partial(maintenance.any_task, which=is_open)):
            return False
        await self._let_settle([itself | below])
        await self._delete(below)
        await self._delete(itself)
        await self._blobs.sweep()
        return True

    async def cancel_tasks_of_key(self, holder: Caller) -> None:
        task_ids = await self._database.read(partial(maintenance.started_with, holder=holder))
        ending = canceled(None, "The key that the task was started with has been revoked.")
        for group in _in_groups(task_ids):
            await self._end(group, ending)

    def _agent_changed(self, agent: AgentRecord) -> None:
        if agent.removed:
            self._node.agent_changed(agent.id)
            self._removal.set()

    async def _prune(self) -> None:
        now = now_us()
        async for task_ids in self._expiry.expired(now):
            await self._delete(tasks.c.id.in_(task_ids))
        await self._until_none(partial(maintenance.delete_idempotency_keys, before=now - WINDOW_US))
        idle_since = now - max(WINDOW_US, int(self._retention * MICRO))
        await self._until_none(partial(maintenance.delete_empty_chats, before=idle_since))
        await self._until_none(partial(backends.delete_results, before=now - backends.RESULTS_KEPT))
        await self._until_none(partial(captures.delete_expired, now=now))
        await self._database.write(partial(maintenance.delete_waits, before=now))
        await self._blobs.sweep()

    async def _delete(self, which: ColumnElement[bool]) -> None:
        """A batch passes over the rows that another node has locked, so this goes on until none is left."""
        while await self._database.read(partial(maintenance.any_task, which=which)):
            await self._database.write(partial(maintenance.delete_tasks, which=which, task_counts=self._task_counts))
            await asyncio.sleep(0.01)

    async def _let_settle(self, groups: list[ColumnElement[bool]]) -> None:
        """Waits, though not for ever, until these tasks have ended and their agents have been told."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ERASE_SECONDS):
                for which in groups:
                    while await self._database.read(partial(maintenance.any_active, which=which)):
                        await asyncio.sleep(0.1)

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


def _in_groups(task_ids: list[str]) -> list[ColumnElement[bool]]:
    starts = range(0, len(task_ids), _CANCELS_AT_ONCE)
    return [tasks.c.id.in_(task_ids[start : start + _CANCELS_AT_ONCE]) for start in starts]
