"""Keeps the registry in step with the `[agents]` tables of the config file."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Mapping
from functools import partial

from agent_cards.model import AgentCard
from foundation.api import Problem
from foundation.audit import Audit
from foundation.background import Background
from foundation.backoff import backoff
from foundation.callers import ADMIN
from foundation.database import StoreUnavailable
from registry import policy
from registry.audited_settings import audited_values, differing
from registry.backends import at_backends, keeping_weights
from registry.credentials import BOUND_SETTINGS, bound
from registry.directory import Registry
from registry.records import AgentRecord
from registry.registrar import Registrar, new_record
from registry.settings import AgentSettings
from registry.store import NameTaken, RecordChange

log = logging.getLogger(__name__)

_AT_ONCE = 32
_LONGEST_PAUSE = 12  # 15 s at most, with the jitter.


class ConfiguredAgents:
    def __init__(
        self, tables: Mapping[str, AgentSettings], registry: Registry, registrar: Registrar, audit: Audit
    ) -> None:
        self._tables = tables
        self._registry = registry
        self._registrar = registrar
        self._audit = audit
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._first_tries: list[asyncio.Task[None]] = []
        self._retries: list[asyncio.Task[None]] = []
        self._serving = False

    async def declare(self) -> None:
        """Stores what the file says, at start without contacting any agent. An agent keeps its id, by its name."""
        new = [name for name in self._tables if not self._registry.named(name)]
        if not all(await asyncio.gather(*map(self._add, new))):
            await self._registry.catch_up()  # A node that started with this one added some.
        changes = []
        for record in self._registry.registered():
            settings = self._tables.get(record.name)
            if settings and (record.publisher or record.listing):
                log.error("[agents.%s] is ignored: a publisher or a catalog has that name. Rename it.", record.name)
            elif settings and _configured(settings, record) != record:
                changes.append(self._change(record, partial(_configured, settings)))
            elif not settings and record.source == "config" and not record.retired:
                log.warning("%s has left the config file, and is disabled. Put it back, or remove it.", record.name)
                changes.append(self._change(record, policy.retired))
        await asyncio.gather(*changes)
        for record in self._registry.registered():
            if of_owner := self._registry.authorizer.warning_of_owner(record):
                log.warning("%s: %s", record.name, of_owner)

    async def reload(self, tables: Mapping[str, AgentSettings], background: Background) -> None:
        self._tables = tables
        await self.declare()
        for job in self._retries:
            job.cancel()
        self.start(background)

    def start(self, background: Background) -> None:
        """Fetches the cards, and keeps trying those that have never come. After a reload, fetches only those."""
        refresh, self._serving, self._first_tries, self._retries = not self._serving, True, [], []
        for record in self._records():
            if (refresh and record.settings.card is None) or not record.has_card:
                self._first_tries.append(background.spawn(self._fetch_card(record, first=True)))
            if not record.has_card:
                self._retries.append(background.spawn(self._retry(record.id, self._first_tries[-1])))

    async def tried(self) -> None:
        """Waits until each configured agent's card has been requested once, successfully or not."""
        if self._first_tries:
            await asyncio.wait(self._first_tries)

    async def _retry(self, agent_id: str, first_try: asyncio.Task[None]) -> None:
        await asyncio.wait([first_try])
        for failures in itertools.count(1):
            await asyncio.sleep(backoff(failures, 0.5, _LONGEST_PAUSE, key=agent_id))
            record = self._registry.get(agent_id)
            if record is None or record.has_card or record.retired:
                return
            await self._fetch_card(record)

    def _records(self) -> list[AgentRecord]:
        records = filter(None, map(self._registry.named, self._tables))
        return [record for record in records if record.source == "config"]

    async def _add(self, name: str) -> bool:
        settings = self._tables[name]
        try:
            record = await self._registry.add(policy.trusting(ADMIN, new_record(name, settings, source="config")))
        except NameTaken:
            return False
        values = audited_values(record, differing(settings))
        self._audit.record(None, "agent.register", name, agentId=record.id, source="config", values=values)
        return True

    async def _change(self, record: AgentRecord, change: RecordChange) -> None:
        changed = False
        if self._serving and record.has_card and _can_be_asked_first(change(record)):
            with contextlib.suppress(Problem):  # It then waits for its card, as it would after a restart.
                async with self._slots:
                    changed = await self._registrar.change_with_card(record, change)
        before, after = await self._registry.update(record.id, change)
        if changed or after is not before:
            values = audited_values(after, differing(after.settings, record.settings))
            self._audit.record(None, "agent.change", record.name, agentId=record.id, source="config", values=values)

    async def _fetch_card(self, record: AgentRecord, *, first: bool = False) -> None:
        if record.settings.disabled:
            return
        async with self._slots:
            with contextlib.suppress(StoreUnavailable):
                try:
                    await self._registrar.refresh(None, record)
                except Problem as problem:
                    if first:
                        log.warning("[agents.%s] will be tried again. %s", record.name, problem.detail)


def _can_be_asked_first(changed: AgentRecord) -> bool:
    """Whether a changed agent needs a card that can be read while it serves. A new command replaces its process."""
    settings = changed.settings
    return not (changed.has_card or settings.disabled or settings.program)


def _card_for_backends(record: AgentRecord, settings: AgentSettings) -> AgentCard | None:
    """The serving card at the file's new backends, so that a rollout never leaves the agent without one."""
    old = record.settings
    if not (record.has_card and settings.pool and (old.url or old.backends) and settings.signature == old.signature):
        return None
    return at_backends(record.card, old.addresses[0], settings.pool)


def _configured(settings: AgentSettings, record: AgentRecord) -> AgentRecord:
    old = record.settings
    after = keeping_weights(record, policy.declared(record, settings)).replace(source="config")
    if not settings.same_source(old):
        if card := _card_for_backends(record, settings):
            return bound(policy.trusting(ADMIN, after.replace(card=card, held=None, conformance=None)), card)
        # The old card stays for the tasks that are running, but no new task starts until the new one has come.
        return bound(policy.trusting(ADMIN, after.replace(version=0, held=None, conformance=None)), None)
    moved = settings.auth_origins != old.auth_origins
    given = [name for name in BOUND_SETTINGS if moved or getattr(settings, name) != getattr(old, name)]
    return bound(after, record.card if record.has_card else None, given)
