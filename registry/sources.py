"""Gets the card that an agent's settings lead to (by URL, as given, or from MCP), and judges its signature."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from pydantic_core import to_json

from a2a_wire.errors import LinkError
from agent_cards.model import AgentCard
from agent_cards.reading import Reading, read_card
from foundation.outbound import HttpClient
from registry.discovery import NoCard, fetch_card, is_unchanged
from registry.records import AgentRecord, AgentSettings, Departure, Edition, Signature
from registry.status import Status
from registry.verification import judge_signature

DescribeMcp: TypeAlias = Callable[[str, AgentSettings, HttpClient], Awaitable[AgentCard]]


@dataclass(frozen=True)
class Obtained:
    edition: Edition
    original: bytes
    """The card as it was published."""
    url: str | None = None
    etag: str | None = None


class CardSources:
    def __init__(self, describe_mcp: DescribeMcp, card_bytes: int) -> None:
        self._describe_mcp = describe_mcp
        self._limit = card_bytes

    async def obtain(self, record: AgentRecord, http: HttpClient) -> Obtained:
        """Raises NoCard."""
        settings = record.settings
        if settings.url:
            found = await fetch_card(http, settings.url, limit=self._limit)
            signature = await judge_signature(found.reading, settings.signature, found.served_from, http)
            return Obtained(_edition(found.reading, signature), found.body, found.url, found.etag)
        if settings.card is not None:
            original = to_json(settings.card)
            if len(original) > self._limit:
                raise NoCard(f"The card is larger than {self._limit} bytes. Shorten it, or raise `limits.card_bytes`.")
            reading = await asyncio.to_thread(read_card, settings.card)
            signature = await judge_signature(reading, settings.signature, None, http)
            return Obtained(_edition(reading, signature), original)
        try:
            card = await self._describe_mcp(record.name, settings, http)
        except LinkError as error:
            raise NoCard(f"Cannot list the MCP server's tools: {str(error).rstrip('.')}.") from None
        return Obtained(Edition(card=card), to_json(card.to_dict()))

    async def is_current(self, record: AgentRecord, status: Status, http: HttpClient) -> bool:
        """Whether the agent says that its card has not changed.

        A card that is held, or whose signature is in doubt, is always judged afresh: its key set may have come back.
        """
        settled = record.has_card and not record.held and record.signature.status in ("verified", "unsigned")
        if not (settled and record.settings.url and status.card_url and status.etag):
            return False
        return await is_unchanged(http, status.card_url, status.etag, limit=self._limit)


def _edition(reading: Reading, signature: Signature) -> Edition:
    if reading.card is None:
        raise NoCard(f"This is not a usable agent card: {reading.refusal}.", reading)
    problems = tuple(Departure(path=problem.path, message=problem.message) for problem in reading.problems)
    return Edition(card=reading.card, problems=problems, signature=signature)
