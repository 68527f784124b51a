"""Search as a running gateway uses it: the keyword index, and the model if one is set."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Sequence
from contextlib import asynccontextmanager
from itertools import islice
from typing import TYPE_CHECKING, Final, TypeAlias

from agent_cards.model import AgentCard
from foundation.database import Database
from registry.search.index import Allowed, Hit, Ranking, SearchIndex, WeightedTerms
from registry.search.settings import ModelUnavailable, SearchSettings

if TYPE_CHECKING:
    from registry.search.semantic import SemanticRanker

FindFailing: TypeAlias = Callable[[Sequence[str]], Awaitable[Container[str]]]
"""Which of these agents a call would fail at now."""

# Not only a tie-break, since two deployments of one agent seldom have exactly the same card.
_FAILING_SHARE: Final = 0.9
_AGENTS_PER_HEALTH_CHECK: Final = 200


class Search:
    """Use it from the event loop. `put` and `remove` return at once."""

    def __init__(self, ranker: "SemanticRanker | None" = None) -> None:
        self._index = SearchIndex()
        self._ranker = ranker

    def put(self, agent_id: str, name: str, card: AgentCard, examples: Sequence[str] = ()) -> None:
        self._index.put(agent_id, name, card, examples)
        if self._ranker:
            self._ranker.put(agent_id, card, examples)

    def remove(self, agent_id: str) -> None:
        self._index.remove(agent_id)
        if self._ranker:
            self._ranker.remove(agent_id)

    async def caught_up(self) -> None:
        """Waits until every card has been embedded."""
        if self._ranker:
            await self._ranker.caught_up()

    async def search(self, text: str, allowed: Allowed, limit: int, find_failing: FindFailing) -> list[Hit]:
        """The best matches among the agents that are allowed, best first."""
        index, ranker = self._index, self._ranker
        query = index.query(text)
        if ranker:
            vector, scores = await asyncio.gather(ranker.embed_query(text), self._keyword_scores(query))
        else:
            vector, scores = None, await self._keyword_scores(query)

        # Scores are a share of the best allowed one, so that they do not tell of a better match that is hidden.
        by_keyword = sorted(scores, key=scores.__getitem__, reverse=True)
        top = next((scores[agent_id] for agent_id in by_keyword if allowed(agent_id)), 1.0)
        if ranker and vector is not None:
            ranking = await ranker.rank(vector, scores, top)
        else:
            ranking = ((agent_id, scores[agent_id] / top) for agent_id in by_keyword)

        # An agent whose name is the whole query comes first, whatever the scores say.
        named = index.named(text)
        first = await _best(index.among(((agent_id, 1.0) for agent_id in named), allowed), limit, find_failing)
        others = index.among((each for each in ranking if each[0] not in named), allowed)
        best = [(agent_id, 1.0) for agent_id, _ in first] + await _best(others, limit - len(first), find_failing)

        skills = await ranker.skills([each for each, _ in best], vector) if ranker and vector is not None else {}
        return [Hit(agent_id, score, skills.get(agent_id) or index.skill(agent_id, query)) for agent_id, score in best]

    async def _keyword_scores(self, query: WeightedTerms) -> dict[str, float]:
        scores: dict[str, float] = {}
        for term, weight in query.items():
            await asyncio.sleep(0)  # Streams get a turn between terms.
            self._index.add_scores(term, weight, scores)
        return scores


async def _best(ranking: Ranking, limit: int, find_failing: FindFailing) -> list[tuple[str, float]]:
    """The first `limit`, once failing agents' scores are lowered. Whichever is then first has the top score."""
    best: list[tuple[str, float]] = []
    count, top = min(limit, _AGENTS_PER_HEALTH_CHECK), 0.0
    while batch := list(islice(ranking, count)):
        failing = await find_failing([agent_id for agent_id, _ in batch])
        best += [(agent_id, score * _FAILING_SHARE if agent_id in failing else score) for agent_id, score in batch]
        best = sorted(best, key=lambda each: -each[1])[:limit]
        count, top = _AGENTS_PER_HEALTH_CHECK, max(top, batch[0][1])
        if len(best) == limit and best[-1][1] >= batch[-1][1]:  # No later agent can get in.
            break
    return [(agent_id, score / best[0][1] * top) for agent_id, score in best]


@asynccontextmanager
async def open_search(settings: SearchSettings, database: Database) -> AsyncIterator[Search]:
    """Raises ModelUnavailable."""
    if not settings.model:
        yield Search()
        return
    try:
        from registry.search.semantic import open_ranker
    except ModuleNotFoundError as error:
        raise ModelUnavailable(
            f"search.model needs the `semantic` extra ({error.name} is missing). "
            "Install Waybill again with `[semantic]`, or remove the setting."
        ) from error
    async with open_ranker(settings.model, database) as ranker:
        yield Search(ranker)
