"""The registry's periodic jobs: health probes, card refreshes, and erasing the secrets of removed agents."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from foundation.api import Problem
from foundation.background import Background
from foundation.schema import now_us
from registry.directory import Registry
from registry.records import AgentRecord
from registry.settings import AgentSettings
from registry.status import JobKind, StatusStore

AgentJob: TypeAlias = Callable[[AgentRecord], Awaitable[object]]

AT_ONCE = 16
"""Jobs of one kind that a node runs at once, or starts in a second. A large registry takes longer, at the same load."""
REPLICA_SECONDS = 5
_GRACE_US = 3600 * 10**6


class AgentScheduler:
    """Runs a job for each enabled agent every so many seconds. A node claims an agent first, so only one runs it."""

    def __init__(
        self, registry: Registry, status_store: StatusStore, kind: JobKind, every: float, job: AgentJob
    ) -> None:
        self._registry = registry
        self._status_store = status_store
        self._kind: JobKind = kind
        self._every = every
        self._job = job
        self._running: set[str] = set()

    def start(self, background: Background) -> None:
        if self._every:
            background.every(min(max(self._every / 2, 0.05), 1), lambda: self._step(background))

    async def _step(self, background: Background) -> None:
        for agent_id in await self._status_store.claim(self._kind, self._every, AT_ONCE - len(self._running)):
            record = self._registry.get(agent_id)
            if record and record.has_card and not (record.settings.disabled or agent_id in self._running):
                self._running.add(agent_id)
                background.spawn(self._run(record))

    async def _run(self, record: AgentRecord) -> None:
        try:
            with contextlib.suppress(Problem):  # The job has recorded it in the agent's status.
                await self._job(record)
        finally:
            self._running.remove(record.id)


class ReplicaScheduler:
    """Runs a job every few seconds for each agent that has backends. Every node does, to have its own view of them."""

    def __init__(self, registry: Registry, every: float, job: AgentJob) -> None:
        self._registry = registry
        self._every = every
        self._job = job
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._starts = asyncio.Lock()

    def start(self, background: Background) -> None:
        def watch(record: AgentRecord) -> None:
            watcher = self._watchers.get(record.id)
            if _has_replicas(record) and (watcher is None or watcher.done()):
                self._watchers[record.id] = background.spawn(self._watch(record.id))

        self._registry.on_change(watch)
        for record in self._registry.registered():
            watch(record)

    async def _watch(self, agent_id: str) -> None:
        await self._take_turn()
        while (record := self._registry.get(agent_id)) and _has_replicas(record):
            self._registry.replicas.forget_others(record)
            await self._job(record)
            await asyncio.sleep(self._every)
            await self._take_turn()
        del self._watchers[agent_id]

    async def _take_turn(self) -> None:
        async with self._starts:
            await asyncio.sleep(1 / AT_ONCE)


def _has_replicas(record: AgentRecord) -> bool:
    return bool(record.settings.pool) and record.has_card and not (record.removed or record.settings.disabled)


async def erase_removed_secrets(registry: Registry) -> None:
    """A removed agent keeps its credential for an hour, so that its tasks can be cancelled."""
    for record in registry.removed():
        if record.holds_secrets and record.updated_at < now_us() - _GRACE_US:
            await registry.update(record.id, without_secrets)


def without_secrets(record: AgentRecord) -> AgentRecord:
    return record.replace(
        settings=AgentSettings(card={}),
        binding=None,
        header_binding=None,
        trusted_host=None,
        trusted_endpoint_host=None,
        trusted_backend_hosts=(),
        former=(),
    )
