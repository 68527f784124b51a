"""Loads an agent's card from its source (a URL, an inline card or a connector), and verifies its signature."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from pydantic_core import to_json

from a2a_wire.errors import LinkError
from agent_cards.model import AgentCard
from agent_cards.reading import Reading, read_card
from foundation.outbound import HttpClient
from registry.backends import at_backends
from registry.connections import Connect
from registry.discovery import NoCard, fetch_card, is_unchanged
from registry.endpoints import at_endpoint, off_dead_port
from registry.records import AgentRecord, CheckedCard, Signature, SpecViolation
from registry.settings import AgentSettings
from registry.status import AgentStatus
from registry.verification import verify_signature

Describe: TypeAlias = Callable[[AgentRecord, HttpClient], Awaitable[AgentCard]]
"""Asks the connector of an agent that does not speak A2A for its card. Raises `LinkError`."""


@dataclass(frozen=True)
class LoadedCard:
    checked_card: CheckedCard
    original: bytes
    """The card as it was published."""
    url: str | None = None
    etag: str | None = None
    served_from: str | None = None


class CardSources:
    def __init__(self, describe: Describe, connect: Connect, card_bytes: Callable[[], int]) -> None:
        self._connect = connect
        self._describe = describe
        self._limit = card_bytes

    async def load_card(self, record: AgentRecord, http: HttpClient) -> LoadedCard:
        """Raises NoCard."""
        settings = record.settings
        if settings.pool:
            return await self._load_from_backends(settings, http)
        if settings.url:
            found = await fetch_card(http, settings.url, limit=self._limit(), endpoint=settings.endpoint)
            signature = await verify_signature(found.reading, settings.signature, found.served_from, http)
            checked_card = _checked_card(found.reading, signature, settings.endpoint)
            if not settings.endpoint:
                checked_card = await off_dead_port(
                    checked_card,
                    record.checked_card,
                    found.served_from,
                    lambda at: self._connect(record, at, http, lambda _: None),
                )
            return LoadedCard(checked_card, found.body, found.url, found.etag, found.served_from)
        if settings.card is not None:
            original = to_json(settings.card)
            if len(original) > (most := self._limit()):
                raise NoCard(f"The card is larger than {most} bytes. Shorten it, or raise `limits.card_bytes`.")
            reading = await asyncio.to_thread(read_card, settings.card, endpoint=settings.endpoint)
            signature = await verify_signature(reading, settings.signature, None, http)
            return LoadedCard(_checked_card(reading, signature, settings.endpoint), original)
        assert settings.local
        try:
            card = await self._describe(record, http)
        except LinkError as error:
            raise NoCard(f"Cannot use {settings.local.what}: {str(error).rstrip('.')}.") from None
        return LoadedCard(CheckedCard(card=card), to_json(card.to_dict()))

    async def _load_from_backends(self, settings: AgentSettings, http: HttpClient) -> LoadedCard:
        """From the heaviest backend that has a card, so a canary's serves only once the canary has most of the work."""
        failures = []
        with_weight = [each for each in settings.pool if each.weight]
        for backend in sorted(with_weight or settings.pool, key=lambda each: -each.weight):
            try:
                found = await fetch_card(http, backend.url, limit=self._limit())
            except NoCard as failure:
                failures.append(failure)
                continue
            signature = await verify_signature(found.reading, settings.signature, found.served_from, http)
            checked_card = _checked_card(found.reading, signature, None)
            if (card := at_backends(checked_card.card, backend.url, settings.pool)) is None:
                raise NoCard("Backends are called over JSON-RPC or HTTP+JSON, and the card offers neither.")
            checked_card = checked_card.model_copy(update={"card": card})
            return LoadedCard(checked_card, found.body, found.url, found.etag, found.served_from)
        raise failures[0]

    async def verify(
        self, record: AgentRecord, original: bytes, served_from: str | None, http: HttpClient
    ) -> Signature:
        """Judges a stored card's signature."""
        reading = await asyncio.to_thread(read_card, original)
        return await verify_signature(reading, record.settings.signature, served_from, http)

    async def is_current(self, record: AgentRecord, status: AgentStatus, http: HttpClient) -> bool:
        """Whether the agent says that its card has not changed.

        A card that is held, or whose signature is in doubt, is always fetched again: its key set may have come back.
        """
        settled = record.has_card and not record.held and record.signature.status in ("verified", "partial", "unsigned")
        if record.signature.is_outdated or not (settled and record.settings.url and status.card_url and status.etag):
            return False
        return await is_unchanged(http, status.card_url, status.etag, limit=self._limit())


def _checked_card(reading: Reading, signature: Signature, endpoint: str | None) -> CheckedCard:
    if reading.card is None:
        raise NoCard(f"This is not a usable agent card: {reading.refusal}.", reading)
    problems = tuple(SpecViolation(path=problem.path, message=problem.message) for problem in reading.problems)
    card = at_endpoint(reading.card, endpoint) if endpoint else reading.card
    return CheckedCard(card=card, problems=problems, signature=signature)
