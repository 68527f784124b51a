"""Updates the search index from changed records, in short slices so that the event loop is never blocked for long."""

import asyncio
import time
from collections.abc import Callable, Sequence

from foundation.background import Background
from foundation.database import StoreUnavailable
from registry.records import AgentRecord
from registry.search import Hit, Search
from registry.status import StatusStore

_SLICE_SECONDS = 0.005


class SearchIndexer:
    def __init__(self, search: Search, status_store: StatusStore) -> None:
        self._search = search
        self._status_store = status_store
        self._waiting: dict[str, AgentRecord] = {}
        self._indexed: dict[str, tuple[int, tuple[str, ...]]] = {}
        self._enqueued = asyncio.Event()

    def enqueue(self, record: AgentRecord) -> None:
        self._waiting[record.id] = record
        self._enqueued.set()

    async def search(self, text: str, allowed: Callable[[str], bool], limit: int) -> list[Hit]:
        """Searches, after indexing every record that was enqueued before the call."""
        await self._catch_up()
        return await self._search.search(text, allowed, limit, self._failing)

    def start(self, background: Background) -> None:
        background.when(self._enqueued, self._catch_up)

    async def _failing(self, ids: Sequence[str]) -> set[str]:
        try:
            return await self._status_store.failing(ids)
        except StoreUnavailable:  # The rest of a search needs no store.
            return set()

    async def _catch_up(self) -> None:
        while self._waiting:
            end = time.monotonic() + _SLICE_SECONDS
            while self._waiting and time.monotonic() < end:
                self._index(self._waiting.popitem()[1])
            await asyncio.sleep(0)

    def _index(self, record: AgentRecord) -> None:
        state = (record.version, record.settings.examples)
        if record.removed:
            self._indexed.pop(record.id, None)
            self._search.remove(record.id)
        elif self._indexed.get(record.id) != state:
            self._indexed[record.id] = state
            self._search.put(record.id, record.name, record.card, record.settings.examples)
