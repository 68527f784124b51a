"""Ranks by meaning. Cards are embedded in the background, and no model or matrix work runs on the event loop."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Final, TypeVar

from agent_cards.model import AgentCard
from foundation.background import Background
from foundation.database import Database, StoreUnavailable
from registry.search.embedding import Embedder, Vectors
from registry.search.index import Ranking
from registry.search.passages import Passages
from registry.search.store import EmbeddingStore
from registry.search.vectors import UNRELATED, VectorTable

logger = logging.getLogger(__name__)

T = TypeVar("T")

_AGENTS_PER_READ: Final = 256
_AGENTS_PER_WRITE: Final = 8
_SHORT_BACKLOG: Final = 256
_BACKLOG_WAIT_SECONDS: Final = 2.0
_PRUNE_SECONDS: Final = 3600


class SemanticRanker:
    def __init__(
        self, embedder: Embedder, store: EmbeddingStore, cards: ThreadPoolExecutor, queries: ThreadPoolExecutor
    ) -> None:
        """Each executor has one thread. Cards are embedded on their own, so that no query waits behind them."""
        self._embedder = embedder
        self._store = store
        self._cards = cards
        self._queries = queries
        self._table = VectorTable(embedder.dimensions)  # Belongs to the queries' thread.
        self._passages: dict[str, Passages] = {}
        # An agent waits in the first until the store has been asked for it, and in the second if that lacks a text.
        self._to_read: dict[str, Passages] = {}
        self._to_embed: dict[str, Passages] = {}
        self._changed = asyncio.Event()
        self._caught_up = asyncio.Event()
        self._caught_up.set()

    def put(self, agent_id: str, card: AgentCard, examples: Sequence[str]) -> None:
        passages = Passages.of(card, examples)
        if passages != self._passages.get(agent_id):
            self.remove(agent_id)
            self._passages[agent_id] = self._to_read[agent_id] = passages
            self._caught_up.clear()
            self._changed.set()

    def remove(self, agent_id: str) -> None:
        self._to_read.pop(agent_id, None)
        self._to_embed.pop(agent_id, None)
        if self._passages.pop(agent_id, None):
            self._queries.submit(self._table.remove, agent_id)

    async def caught_up(self) -> None:
        await self._caught_up.wait()

    async def embed_query(self, text: str) -> Vectors | None:
        # Whoever has just registered an agent expects to find it. A long backlog is not worth waiting for.
        if 0 < len(self._to_read) + len(self._to_embed) <= _SHORT_BACKLOG:
            with suppress(TimeoutError):
                async with asyncio.timeout(_BACKLOG_WAIT_SECONDS):
                    await self.caught_up()
        return await _on(self._queries, self._embedder.query, text)

    async def rank(self, query: Vectors, keywords: Mapping[str, float], top_keyword: float) -> Ranking:
        return await _on(self._queries, self._table.rank, query, keywords, top_keyword)

    async def skills(self, agent_ids: Sequence[str], query: Vectors) -> dict[str, str]:
        """The nearest skill of each agent that has a related one."""
        skill_ids = {each: list(self._passages[each].skills) for each in agent_ids if each in self._passages}

        def nearest() -> dict[str, str]:
            found = {}
            for agent_id, ids in skill_ids.items():
                rows = zip(self._table.cosines(agent_id, query), ids, strict=False)
                if related := [(cosine, skill_id) for cosine, skill_id in rows if skill_id and cosine > UNRELATED]:
                    found[agent_id] = max(related)[1]
            return found

        return await _on(self._queries, nearest)

    def start(self, background: Background) -> None:
        async def prune_later() -> None:
            await asyncio.sleep(_PRUNE_SECONDS)  # Until the agents have been put, every text looks unused.
            background.every(_PRUNE_SECONDS, self._prune)

        background.when(self._changed, self._catch_up)
        background.spawn(prune_later())

    async def _prune(self) -> None:
        await self._store.prune([text for passages in self._passages.values() for text in passages.texts])

    async def _catch_up(self) -> None:
        """The newest agent goes first, so that it does not wait out a backlog."""
        while self._to_read or self._to_embed:
            await (self._read_some() if self._to_read else self._embed_some())
        self._caught_up.set()

    async def _read_some(self) -> None:
        batch = _newest(self._to_read, _AGENTS_PER_READ)
        stored = await self._stored(_texts(batch))
        random.shuffle(batch)  # Nodes that start together then embed different agents, and read each other's.
        self._to_embed.update(self._settle(self._to_read, batch, stored))

    async def _embed_some(self) -> None:
        batch = _newest(self._to_embed, _AGENTS_PER_WRITE)
        texts = _texts(batch)
        vectors, made = await self._stored(texts), {}
        for text in texts - vectors.keys():
            try:
                made[text] = await _on(self._cards, self._embedder.passage, text)
            except Exception:
                logger.exception("A card could not be embedded, so its agent is found by keyword only.")
        self._settle(self._to_embed, batch, vectors | made)
        if made:
            with suppress(StoreUnavailable):  # Then the next start makes them again.
                await self._store.add(made)

    async def _stored(self, texts: set[str]) -> dict[str, bytes]:
        """The store only saves work, so search does without it during an outage."""
        try:
            return await self._store.read(texts)
        except StoreUnavailable:
            return {}

    def _settle(
        self, queue: dict[str, Passages], batch: list[tuple[str, Passages]], embeddings: Mapping[str, bytes]
    ) -> dict[str, Passages]:
        """Takes the batch off its queue and into the table, and returns the agents that lack an embedding."""
        complete, lacking = dict[str, Passages](), dict[str, Passages]()
        for agent_id, passages in batch:
            if queue.get(agent_id) is passages:  # Else it has been changed or removed meanwhile.
                del queue[agent_id]
                (complete if all(text in embeddings for text in passages.texts) else lacking)[agent_id] = passages

        def fill_table() -> None:
            for agent_id, passages in complete.items():
                self._table.put(agent_id, passages.vectors(embeddings))

        self._queries.submit(fill_table)
        return lacking


@asynccontextmanager
async def open_ranker(model: str, database: Database) -> AsyncIterator[SemanticRanker]:
    embedder = await asyncio.to_thread(Embedder, model)
    store = EmbeddingStore(database, embedder.fingerprint)
    with ThreadPoolExecutor(1, "search-cards") as cards, ThreadPoolExecutor(1, "search-queries") as queries:
        ranker, background = SemanticRanker(embedder, store, cards, queries), Background()
        ranker.start(background)
        try:
            yield ranker
        finally:
            await background.close()


def _newest(queue: dict[str, Passages], count: int) -> list[tuple[str, Passages]]:
    return list(islice(reversed(queue.items()), count))


def _texts(batch: list[tuple[str, Passages]]) -> set[str]:
    return {text for _, passages in batch for text in passages.texts}


async def _on(executor: ThreadPoolExecutor, work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(executor, work, *arguments)
