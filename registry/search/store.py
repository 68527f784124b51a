"""Embeddings in the database, so that a text is embedded once for all nodes and restarts."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Final, TypeVar

from sqlalchemy import Connection, delete, select

from foundation.database import Database
from foundation.schema import now_us
from registry.tables import embeddings

T = TypeVar("T")

_TEXTS_PER_QUERY: Final = 500
_ALWAYS_KEPT_US: Final = 86_400 * 10**6


class EmbeddingStore:
    """The embeddings of one model. A row holds a hash of its text, not the text."""

    def __init__(self, database: Database, model: str) -> None:
        self._database = database
        self._model = model

    async def read(self, texts: Collection[str]) -> dict[str, bytes]:
        """The vector of each text that has one."""

        def query(connection: Connection) -> dict[str, bytes]:
            by_hash = {_hash(text): text for text in texts}
            ours = select(embeddings.c.text_hash, embeddings.c.vector).where(embeddings.c.model == self._model)
            found = (connection.execute(ours.where(embeddings.c.text_hash.in_(page))) for page in _pages([*by_hash]))
            return {by_hash[row.text_hash]: row.vector for rows in found for row in rows}

        return await self._database.read(query)

    async def add(self, vectors: Mapping[str, bytes]) -> None:
        shared = {"model": self._model, "made_at": now_us()}
        # Sorted, so that two nodes that add the same texts do not deadlock.
        rows = [{"text_hash": _hash(text), "vector": vectors[text], **shared} for text in sorted(vectors)]
        statement = self._database.insert(embeddings).on_conflict_do_nothing()
        await self._database.write(lambda connection: connection.execute(statement, rows).close())

    async def prune(self, used: Collection[str]) -> None:
        """Deletes the vectors of other texts and other models, but for the last day's: another node may be ahead."""
        old = embeddings.c.made_at < now_us() - _ALWAYS_KEPT_US

        def find_unused(connection: Connection) -> dict[str, list[str]]:
            kept, unused = set(map(_hash, used)), dict[str, list[str]]()
            for row in connection.execute(select(embeddings.c.model, embeddings.c.text_hash).where(old)):
                if row.model != self._model or row.text_hash not in kept:
                    unused.setdefault(row.model, []).append(row.text_hash)
            return unused

        for model, hashes in (await self._database.read(find_unused)).items():
            for page in _pages(sorted(hashes)):
                await self._delete(model, page)

    async def _delete(self, model: str, hashes: Sequence[str]) -> None:
        statement = delete(embeddings).where(embeddings.c.model == model, embeddings.c.text_hash.in_(hashes))
        await self._database.write(lambda connection: connection.execute(statement).close())


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _pages(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _TEXTS_PER_QUERY] for start in range(0, len(items), _TEXTS_PER_QUERY))
