"""Search as a running gateway uses it: the keyword index, and the model if one is set."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from agent_cards.model import AgentCard
from registry.search.index import Allowed, Hit, SearchIndex
from registry.search.settings import ModelUnavailable, SearchSettings

if TYPE_CHECKING:
    from registry.search.semantic import SemanticRanker


class Search:
    """Use it from the event loop. `put` and `remove` return at once."""

    def __init__(self, ranker: "SemanticRanker | None" = None) -> None:
        self._index = SearchIndex()
        self._ranker = ranker

    def put(self, agent_id: str, name: str, card: AgentCard) -> None:
        self._index.put(agent_id, name, card)
        if self._ranker:
            self._ranker.put(agent_id, card)

    def remove(self, agent_id: str) -> None:
        self._index.remove(agent_id)
        if self._ranker:
            self._ranker.remove(agent_id)

    async def caught_up(self) -> None:
        """Waits until every card has been embedded."""
        if self._ranker:
            await self._ranker.caught_up()

    async def search(self, text: str, allowed: Allowed, limit: int) -> list[Hit]:
        """The best matches among the agents that are allowed, best first."""
        index, ranker = self._index, self._ranker
        vector = await ranker.embed_query(text) if ranker else None
        query = index.query(text)
        scores: dict[str, float] = {}
        for term, weight in query.items():
            index.add_scores(term, weight, scores)
            await asyncio.sleep(0)  # Streams get a turn between terms.
        scores = index.scaled(scores, allowed)
        if ranker and vector is not None:
            scores = await ranker.blend(vector, scores)

        best = index.best(text, scores, allowed, limit)
        hits = [Hit(agent_id, score, index.skill(agent_id, query)) for agent_id, score in best]
        if ranker and vector is not None:
            skills = await ranker.skills([hit.agent_id for hit in hits], vector)
            hits = [hit._replace(skill_id=skills.get(hit.agent_id, hit.skill_id)) for hit in hits]
        return hits


@asynccontextmanager
async def open_search(settings: SearchSettings) -> AsyncIterator[Search]:
    """Raises ModelUnavailable."""
    if not settings.model:
        yield Search()
        return
    try:
        from registry.search.semantic import open_ranker
    except ModuleNotFoundError as error:
        raise ModelUnavailable(
            f"search.model needs the `semantic` extra ({error.name} is missing). "
            "Run `pip install 'a2a-waybill[semantic]'`, or remove the setting."
        ) from error
    async with open_ranker(settings.model) as ranker:
        yield Search(ranker)
