"""Registers, changes, refreshes and removes agents. Each refusal is a `Problem`, and each change is audited."""

import contextlib
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from foundation.api import Problem
from foundation.audit import Audit
from foundation.callers import Caller
from foundation.workspaces.directory import Workspaces
from registry import policy
from registry.addresses import host_of
from registry.audited_settings import audited_values, differing
from registry.card_versions import blank_card, with_card, with_held_card_serving
from registry.credentials import BOUND_SETTINGS, bound
from registry.directory import Registry
from registry.discovery import NoCard
from registry.names import names_for
from registry.records import AgentRecord, CardVerdict, CheckedCard, HeldCard
from registry.settings import AgentOptions, AgentSettings
from registry.sources import CardSources, LoadedCard
from registry.status import StatusStore
from registry.store import AgentStore, NameTaken, RecordChange

_NAMES_TRIED = 20


def new_record(name: str, settings: AgentSettings, **facts: Any) -> AgentRecord:
    """A record for a new agent, with no card yet."""
    record = AgentRecord(
        id=secrets.token_hex(12), name=name, settings=settings, card=blank_card(name), version=0, last_version=0
    )
    return bound(record, None).replace(**facts)


class Registrar:
    def __init__(
        self,
        registry: Registry,
        sources: CardSources,
        store: AgentStore,
        status_store: StatusStore,
        workspaces: Workspaces,
        audit: Audit,
    ) -> None:
        self._registry = registry
        self._sources = sources
        self._store = store
        self._status_store = status_store
        self._workspaces = workspaces
        self._audit = audit

    async def register(self, caller: Caller, name: str | None, settings: AgentSettings) -> AgentRecord:
        """Loads the agent's card and stores the agent. With no `name`, one is made from the card's."""
        policy.check_options(caller, settings)
        await self._workspaces.check_exists(settings.workspace)
        if name and self._registry.named(name):
            raise _taken(name)
        if not caller.is_admin:
            policy.check_agent_limit(caller, self._registry.registered())
        record = new_record(name or next(names_for(host_of(settings.address or ""))), settings)
        record = policy.trusting(caller, policy.owned(caller, record))
        loaded = await self.load_card(record)
        card = loaded.checked_card.card
        names = [name] if name else names_for(card.name)
        return await self.add_with_card(caller, bound(record, card), loaded, names)

    async def load_card(self, record: AgentRecord) -> LoadedCard:
        """Loads the card from the source in the record's settings. Raises a 422 `Problem` if there is no usable one."""
        try:
            return await self._sources.load_card(record, self._registry.http(record))
        except NoCard as error:
            problems = error.reading.problems if error.reading else []
            listed = [{"path": problem.path, "message": problem.message} for problem in problems]
            raise Problem(422, str(error), problems=listed) from None

    async def add_with_card(
        self, caller: Caller | None, record: AgentRecord, loaded: LoadedCard, names: Iterable[str]
    ) -> AgentRecord:
        """Stores a new record with its first card, under the first of `names` that is free."""
        _check_signature(record.settings, loaded.checked_card)
        record = with_card(record, loaded.checked_card)
        free = (name for name in names if not self._registry.named(name))
        for _, name in zip(range(_NAMES_TRIED), free, strict=False):
            with contextlib.suppress(NameTaken):  # Another request, or node, was quicker.
                record = await self._registry.add(record.replace(name=name), loaded.original)
                values = audited_values(record, differing(record.settings))
                self._record_audit(caller, "agent.register", record, source=record.source, values=values)
                if loaded.url:
                    await self._status_store.record_refresh(record.id, loaded.url, loaded.etag)
                return record
        raise _taken(record.name)

    async def change(
        self,
        caller: Caller,
        record: AgentRecord,
        options: AgentOptions,
        check: Callable[[AgentRecord], None] = lambda _: None,
    ) -> AgentRecord:
        """Applies the options. A new source's card is loaded first; a publisher's may be held for approval.

        `check` is given the stored record in the transaction that changes it, and may raise a `Problem`.
        """
        policy.check_options(caller, options)
        await self._workspaces.check_exists(options.workspace)
        given = options.model_fields_set
        wanted = policy.changed(caller, record, options)
        loaded = None
        if not wanted.settings.same_source(record.settings):
            loaded = await self.load_card(bound(wanted, None, given))
            _check_signature(wanted.settings, loaded.checked_card)

        def change(current: AgentRecord) -> AgentRecord:
            _check_same_source(record, current)
            check(current)
            after = policy.changed(caller, current, options)
            after = bound(after, loaded.checked_card.card if loaded else after.card, given)
            return with_card(after, loaded.checked_card, approved=caller.is_admin) if loaded else after

        after = await self._apply(caller, record, change, loaded)
        self._record_audit(caller, "agent.change", after, settings=sorted(given), values=audited_values(after, given))
        return after

    async def set_weights(self, caller: Caller, record: AgentRecord, weights: Mapping[str, int]) -> AgentRecord:
        """Contacts no backend, so it works whatever state they are in."""
        _, after = await self._registry.update(record.id, lambda current: policy.reweighted(caller, current, weights))
        self._record_audit(caller, "agent.change", after, settings=["backends"], weights=dict(weights))
        return after

    async def refresh(self, caller: Caller | None, record: AgentRecord) -> AgentRecord:
        """Reads the card again. If that fails the old one keeps serving, and the agent's status says why."""
        try:
            return await self.reload_from(caller, record, record)
        except Problem as problem:
            await self._status_store.record_refresh_error(record.id, problem.detail)
            raise

    async def refresh_if_changed(self, record: AgentRecord) -> None:
        if record.settings.card is not None and not record.signature.is_outdated:
            return
        status = (await self._status_store.of([record.id]))[record.id]
        if await self._sources.is_current(record, status, self._registry.http(record)):
            await self._status_store.record_refresh(record.id, status.card_url, status.etag)
        else:
            await self.refresh(None, record)

    async def reload_from(self, caller: Caller | None, record: AgentRecord, wanted: AgentRecord) -> AgentRecord:
        """Loads the card from the source in `wanted`'s settings, and stores both that card and that source."""
        loaded = await self.load_card(wanted)
        if record.has_card and record.signature.is_outdated:
            await self._verify_again(record, loaded)
        source = {name: getattr(wanted.settings, name) for name in ("url", "card", "signature")}

        def change(current: AgentRecord) -> AgentRecord:
            _check_same_source(record, current)
            return _with_loaded_card(current.replace(settings=current.settings.model_copy(update=source)), loaded)

        return await self._apply(caller, record, change, loaded)

    async def change_with_card(self, record: AgentRecord, declare: RecordChange) -> bool:
        """Stores a change of source together with the new card, so that the agent is never without one.

        False if another node was quicker.
        """
        loaded, is_first = await self.load_card(declare(record)), False

        def change(current: AgentRecord) -> AgentRecord:
            nonlocal is_first
            after = declare(current)
            is_first = not after.has_card
            return _with_loaded_card(after, loaded) if is_first else after

        await self._apply(None, record, change, loaded)
        return is_first

    async def approve(self, caller: Caller, record: AgentRecord, version: int | None) -> AgentRecord:
        """Lets the held card serve. `version` makes sure that it is the one that the admin looked at."""

        def change(current: AgentRecord) -> AgentRecord:
            held = _held(current, version)
            _check_signature(current.settings, held.checked_card)
            return with_held_card_serving(current, held).replace(verdict=_verdict(caller, "approved", held))

        _, after = await self._registry.update(record.id, change)
        self._record_audit(caller, "agent.approve", after, version=after.version)
        return after

    async def refuse(self, caller: Caller, record: AgentRecord, version: int | None) -> AgentRecord:
        """Keeps the card that serves. The held one is not held again while the agent goes on publishing it."""

        def change(current: AgentRecord) -> AgentRecord:
            held = _held(current, version)
            return current.replace(held=None, refused=held, verdict=_verdict(caller, "refused", held))

        _, after = await self._registry.update(record.id, change)
        self._record_audit(caller, "agent.refuse", after, version=after.last_version)
        return after

    async def reconsider(self, caller: Caller, record: AgentRecord) -> AgentRecord:
        """Holds the refused card again."""

        def change(current: AgentRecord) -> AgentRecord:
            if current.removed or current.refused is None:
                raise Problem(409, f"{current.name} has no refused card.")
            return current.replace(held=current.refused, refused=None)

        _, after = await self._registry.update(record.id, change)
        self._record_audit(caller, "agent.hold", after, version=after.last_version)
        return after

    async def remove(self, caller: Caller | None, record: AgentRecord) -> None:
        before, after = await self._registry.update(record.id, lambda current: current.replace(removed=True, held=None))
        if not before.removed:
            self._record_audit(caller, "agent.remove", after)

    async def _verify_again(self, record: AgentRecord, loaded: LoadedCard) -> None:
        """Judges the card that serves by the present rules. That is no change of the card's, so nothing is held."""
        original = await self._store.original(record.id, record.version)
        if original is None:
            return
        signature = await self._sources.verify(record, original, loaded.served_from, self._registry.http(record))
        if signature.status == "untrusted":  # Its key cannot be had now, so nothing has been learnt.
            return
        before, after = await self._registry.update(
            record.id,
            lambda current: current.replace(signature=signature) if current.version == record.version else current,
        )
        if after.signature.status != before.signature.status:
            self._record_audit(None, "agent.card", after, version=after.version, signature=signature.status)

    async def _apply(
        self, caller: Caller | None, record: AgentRecord, change: RecordChange, loaded: LoadedCard | None
    ) -> AgentRecord:
        before, after = await self._registry.update(record.id, change, loaded.original if loaded else b"")
        if loaded:
            await self._status_store.record_refresh(record.id, loaded.url, loaded.etag)
        if after.last_version > before.last_version:
            self._record_audit(caller, "agent.hold" if after.held else "agent.card", after, version=after.last_version)
        return after

    def _record_audit(self, caller: Caller | None, action: str, record: AgentRecord, **facts: Any) -> None:
        self._audit.record(caller, action, record.name, agentId=record.id, **facts)


def _with_loaded_card(record: AgentRecord, loaded: LoadedCard) -> AgentRecord:
    if not record.has_card:
        given = [name for name in BOUND_SETTINGS if getattr(record.settings, name)]
        record = bound(record, loaded.checked_card.card, given)
    record = with_card(record, loaded.checked_card)
    if not record.held:
        _check_signature(record.settings, record.checked_card)
    return record


def _held(record: AgentRecord, version: int | None) -> HeldCard:
    """The card to decide on. Whoever comes second is told who was first."""
    held, verdict = record.held, record.verdict
    if held and not record.removed and version in (None, held.version):
        return held
    if verdict and version in (None, verdict.version):
        said = f"{verdict.by} has {verdict.outcome} version {verdict.version}"
        raise Problem(409, f"{record.name} has no such card waiting for approval: {said}.")
    if held:
        raise Problem(409, f"The card that is held is now version {held.version}. Look at that one.")
    raise Problem(409, f"{record.name} has no card waiting for approval.")


def _verdict(caller: Caller, outcome: Literal["approved", "refused"], held: HeldCard) -> CardVerdict:
    return CardVerdict(version=held.version, outcome=outcome, by=caller.label)


def _taken(name: str) -> Problem:
    return Problem(409, f"There is already an agent named {name}. Choose another name, or remove that one first.")


def _check_same_source(record: AgentRecord, current: AgentRecord) -> None:
    """Refuses a card whose agent was removed or given another source while the card was being fetched."""
    if current.removed or not current.settings.same_source(record.settings):
        raise Problem(409, f"{record.name} was changed or removed meanwhile. Look at it, and try again.")


def _check_signature(settings: AgentSettings, checked_card: CheckedCard) -> None:
    signature = checked_card.signature
    if settings.signature.require and signature.status != "verified":
        reason = f" ({signature.detail})" if signature.detail else ""
        raise Problem(
            422,
            f"`signature.require` asks for a verified card, and this one is {signature.status}{reason}. "
            "Have it signed, or pin the signer's public key in `signature.keys`.",
        )
