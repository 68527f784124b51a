"""Registers, changes, refreshes and removes agents. Each refusal is a `Problem`, and each change is audited."""

import contextlib
import secrets
from collections.abc import Iterable
from typing import Any

from foundation.api import Problem
from foundation.audit import Audit
from foundation.callers import Caller
from registry import policy
from registry.access import bind
from registry.addresses import host_of
from registry.directory import Registry
from registry.discovery import NoCard
from registry.editions import blank_card, serving, with_edition
from registry.names import names_for
from registry.records import AgentRecord, AgentSettings, Edition
from registry.settings import AgentOptions
from registry.sources import CardSources, Obtained
from registry.status import StatusBoard
from registry.store import Change, Taken

_NAMES_TRIED = 20


def draft(name: str, settings: AgentSettings, **facts: Any) -> AgentRecord:
    """A new agent, which has no card yet."""
    start = {"card": blank_card(name), "version": 0, "last_version": 0, "binding": bind(settings, None)}
    return AgentRecord(id=secrets.token_hex(12), name=name, settings=settings, **start | facts)


class Registrar:
    def __init__(self, registry: Registry, sources: CardSources, board: StatusBoard, audit: Audit) -> None:
        self._registry = registry
        self._sources = sources
        self._board = board
        self._audit = audit

    async def register(self, caller: Caller, name: str | None, settings: AgentSettings) -> AgentRecord:
        """With no name, one is made from the card's."""
        policy.check_options(caller, settings)
        if name and self._registry.named(name):
            raise _taken(name)
        if not caller.is_admin:
            policy.check_allowance(caller, self._registry.living())
        record = draft(
            name or next(names_for(host_of(settings.address or ""))),
            settings,
            publisher=None if caller.is_admin else caller.id,
            trusted_host=policy.trusted_host(caller, settings),
        )
        obtained = await self.obtain(record)
        card = obtained.edition.card
        names = [name] if name else names_for(card.name)
        return await self.admit(caller, record.replace(binding=bind(settings, card)), obtained, names)

    async def obtain(self, record: AgentRecord) -> Obtained:
        """The card that the record's settings lead to now."""
        try:
            return await self._sources.obtain(record, self._registry.http(record))
        except NoCard as error:
            problems = error.reading.problems if error.reading else []
            listed = [{"path": problem.path, "message": problem.message} for problem in problems]
            raise Problem(422, str(error), problems=listed) from None

    async def admit(
        self, caller: Caller | None, record: AgentRecord, obtained: Obtained, names: Iterable[str]
    ) -> AgentRecord:
        """Adds a draft with its first card, under the first of `names` that is free."""
        _check_signature(record.settings, obtained.edition)
        record = with_edition(record, obtained.edition)
        free = (name for name in names if not self._registry.named(name))
        for _, name in zip(range(_NAMES_TRIED), free, strict=False):
            with contextlib.suppress(Taken):  # Another request, or node, was quicker.
                record = await self._registry.add(record.replace(name=name), obtained.original)
                self._note(caller, "agent.register", record, source=record.source)
                if obtained.url:
                    await self._board.note_refresh(record.id, obtained.url, obtained.etag)
                return record
        raise _taken(record.name)

    async def change(self, caller: Caller, record: AgentRecord, options: AgentOptions) -> AgentRecord:
        """A new source is read first. From a publisher, its card may be held like any other change."""
        policy.check_options(caller, options)
        rebind = "auth" in options.model_fields_set
        wanted = policy.changed(caller, record, options)
        obtained = None
        if not wanted.settings.same_source(record.settings):
            obtained = await self.obtain(wanted.replace(binding=bind(wanted.settings, None)) if rebind else wanted)
            _check_signature(wanted.settings, obtained.edition)

        def change(current: AgentRecord) -> AgentRecord:
            _check_unmoved(record, current)
            after = policy.changed(caller, current, options)
            if rebind:
                after = after.replace(binding=bind(after.settings, obtained.edition.card if obtained else after.card))
            return with_edition(after, obtained.edition, approved=caller.is_admin) if obtained else after

        after = await self._apply(caller, record, change, obtained)
        self._note(caller, "agent.change", after, settings=sorted(options.model_fields_set))
        return after

    async def refresh(self, caller: Caller | None, record: AgentRecord) -> AgentRecord:
        """Reads the card again. If that fails the old one keeps serving, and the agent's status says why."""
        try:
            return await self.move(caller, record, record)
        except Problem as problem:
            await self._board.note_refresh_error(record.id, problem.detail)
            raise

    async def refresh_if_changed(self, record: AgentRecord) -> None:
        if record.settings.card is not None:
            return
        status = (await self._board.of([record.id]))[record.id]
        if await self._sources.is_current(record, status, self._registry.http(record)):
            await self._board.note_refresh(record.id, status.card_url, status.etag)
        else:
            await self.refresh(None, record)

    async def move(self, caller: Caller | None, record: AgentRecord, wanted: AgentRecord) -> AgentRecord:
        """Takes the card from the source that `wanted` names, and that source with it."""
        obtained = await self.obtain(wanted)
        source = {name: getattr(wanted.settings, name) for name in ("url", "card", "signature")}

        def change(current: AgentRecord) -> AgentRecord:
            _check_unmoved(record, current)
            after = current.replace(settings=current.settings.model_copy(update=source))
            if not after.has_card and after.settings.auth:
                after = after.replace(binding=bind(after.settings, obtained.edition.card))
            after = with_edition(after, obtained.edition)
            _check_signature(after.settings, after.edition)
            return after

        return await self._apply(caller, record, change, obtained)

    async def approve(self, caller: Caller, record: AgentRecord, version: int | None) -> AgentRecord:
        """Lets the held card serve. `version` makes sure that it is the one that the admin looked at."""

        def change(current: AgentRecord) -> AgentRecord:
            if current.removed or current.held is None:
                raise Problem(409, f"{current.name} has no card waiting for approval.")
            if version not in (None, current.held.version):
                raise Problem(409, f"The card that is held is now version {current.held.version}. Look at that one.")
            _check_signature(current.settings, current.held.edition)
            return serving(current, current.held)

        _, after = await self._registry.update(record.id, change)
        self._note(caller, "agent.approve", after, version=after.version)
        return after

    async def remove(self, caller: Caller | None, record: AgentRecord) -> None:
        before, after = await self._registry.update(record.id, lambda current: current.replace(removed=True, held=None))
        if not before.removed:
            self._note(caller, "agent.remove", after)

    async def _apply(
        self, caller: Caller | None, record: AgentRecord, change: Change, obtained: Obtained | None
    ) -> AgentRecord:
        before, after = await self._registry.update(record.id, change, obtained.original if obtained else b"")
        if obtained:
            await self._board.note_refresh(record.id, obtained.url, obtained.etag)
        if after.last_version > before.last_version:
            self._note(caller, "agent.hold" if after.held else "agent.card", after, version=after.last_version)
        return after

    def _note(self, caller: Caller | None, action: str, record: AgentRecord, **facts: Any) -> None:
        self._audit.record(caller, action, record.name, agentId=record.id, **facts)


def _taken(name: str) -> Problem:
    return Problem(409, f"There is already an agent named {name}. Choose another name, or remove that one first.")


def _check_unmoved(record: AgentRecord, current: AgentRecord) -> None:
    """A card is fetched outside any transaction, and must not be given to an agent that has moved since."""
    if current.removed or not current.settings.same_source(record.settings):
        raise Problem(409, f"{record.name} was changed or removed meanwhile. Look at it, and try again.")


def _check_signature(settings: AgentSettings, edition: Edition) -> None:
    signature = edition.signature
    if settings.signature.require and signature.status != "verified":
        reason = f" ({signature.detail})" if signature.detail else ""
        raise Problem(
            422,
            f"`signature.require` asks for a verified card, and this one is {signature.status}{reason}. "
            "Have it signed, or pin the signer's public key in `signature.keys`.",
        )
