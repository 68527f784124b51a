"""The registry's background work: probes, card refreshes, and forgetting the secrets of removed agents."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from foundation.api import Problem
from foundation.database import StoreUnavailable
from foundation.schema import now_us
from registry.directory import Registry
from registry.records import AgentRecord, AgentSettings
from registry.status import Duty, StatusBoard

log = logging.getLogger(__name__)

Visit: TypeAlias = Callable[[AgentRecord], Awaitable[object]]

AT_ONCE = 16
"""Per node and duty. No more start in a second either, so a large registry makes rounds longer, not dearer."""
_GRACE_US = 3600 * 10**6


async def make_rounds(registry: Registry, board: StatusBoard, duty: Duty, every: float, visit: Visit) -> None:
    """Visits each enabled agent `every` so many seconds. The nodes share the agents by claiming them."""

    async def one(record: AgentRecord) -> None:
        try:
            with contextlib.suppress(Problem, StoreUnavailable):  # The first is on the agent's status already.
                await visit(record)
        except Exception:
            log.exception("The %s of the agent %s failed.", duty, record.name)

    running: set[asyncio.Task[None]] = set()
    async with asyncio.TaskGroup() as group:
        while every:
            await asyncio.sleep(min(max(every / 2, 0.05), 1))
            with contextlib.suppress(StoreUnavailable):
                for record in map(registry.get, await board.claim(duty, every, AT_ONCE - len(running))):
                    if record and record.has_card and not (record.removed or record.settings.disabled):
                        task = group.create_task(one(record))
                        running.add(task)
                        task.add_done_callback(running.discard)


async def forget_removed(registry: Registry) -> None:
    """A removed agent keeps its credential for an hour, so that its tasks can be cancelled."""
    while True:
        for record in registry.removed():
            if record.holds_secrets and record.updated_at < now_us() - _GRACE_US:
                with contextlib.suppress(StoreUnavailable):
                    await registry.update(record.id, forgotten)
        await asyncio.sleep(60)


def forgotten(record: AgentRecord) -> AgentRecord:
    return record.replace(settings=AgentSettings(card={}), binding=None, trusted_host=None)
