"""Keeps each task's summary and the hashes of its words. It works in the background, so a send pays nothing for it."""

import asyncio
import binascii
import contextlib
import hashlib
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from sqlalchemy import Connection, exists, func, select, update

from foundation.background import Background
from foundation.database import Database
from foundation.schema import now_us
from foundation.statements import Prepared
from gateway.rules.summary import request_text, short_id, summary_of, words_of
from gateway.store.codec import without_files
from gateway.store.rows import first_id_at, is_task_id
from gateway.store.tables import commands, summaries, summary_position, task_words, tasks

_EVERY_SECONDS = 30
_SEARCH_WAITS_SECONDS = 0.3
_LATE_US = 60 * 1_000_000
"""How long after the time in its id a task may reach the store, from a node that is slow or whose clock is behind."""
_TASKS_AT_ONCE = 200
_BYTES_AT_ONCE = 2 * 1024 * 1024


class Summaries:
    def __init__(self, database: Database, key: bytes) -> None:
        self._database = database
        self._hash = lru_cache(maxsize=4096)(partial(_hash, key))
        self._add_summaries = Prepared(database.insert(summaries).on_conflict_do_nothing())
        self._add_words = Prepared(database.insert(task_words).on_conflict_do_nothing())
        self._sooner = asyncio.Event()
        self._next_pass = asyncio.Event()
        """Set at the end of the next pass that begins."""

    def start(self, background: Background) -> None:
        background.every(_EVERY_SECONDS, self._pass, sooner=self._sooner)

    async def of(self, task_ids: Sequence[str]) -> dict[str, str]:
        query = select(summaries).where(summaries.c.task_id.in_(task_ids))
        stored = await self._database.read(lambda connection: connection.execute(query).all())
        found = {row.task_id: row.summary.decode() for row in stored}
        texts = await self._requests([task_id for task_id in task_ids if task_id not in found])
        return found | {task_id: summary_of(text) for task_id, text in texts.items()}

    async def hashes_for(self, search: str) -> list[str]:
        """What `listing.search` takes. Waits a moment for the newest tasks to become searchable."""
        self._sooner.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._next_pass.wait(), _SEARCH_WAITS_SECONDS)
        search = search.strip().lower()
        return [self._hash(word) for word in ([short_id(search)] if is_task_id(search) else words_of(search))]

    async def _pass(self) -> None:
        """Several nodes may do this at once. The stored position is an id before which no task is left to do."""
        done, self._next_pass = self._next_pass, asyncio.Event()
        try:
            position = first_id_at(now_us() - _LATE_US)
            stored = after = await self._database.read(_position)
            while found := await self._database.read(partial(_left_to_do, after=after)):
                texts = await self._requests([row.id for row in found if row.seq or row.ended_at])
                added = await self._add(texts) if texts else ()
                position = min([position, *(row.id for row in found if row.id not in added)])
                if len(found) < _TASKS_AT_ONCE:
                    break
                after = found[-1].id
            if last := await self._database.read(partial(_last_between, after=stored, before=position)):
                await self._database.write(partial(_advance, position=last))
        finally:
            done.set()

    async def _requests(self, task_ids: Sequence[str]) -> dict[str, str]:
        texts: dict[str, str] = {}
        while task_ids:
            texts |= await self._database.read(partial(_first_requests, task_ids=task_ids))
            task_ids = [task_id for task_id in task_ids if task_id not in texts]
        return texts

    async def _add(self, texts: dict[str, str]) -> set[str]:
        """Leaves out the tasks that are gone, and those that another node is writing or deleting."""
        words = {
            task_id: " ".join(sorted(map(self._hash, [*words_of(text), short_id(task_id)])))
            for task_id, text in texts.items()
        }

        def add(connection: Connection) -> set[str]:
            present = select(tasks.c.id).where(tasks.c.id.in_(texts)).with_for_update(skip_locked=True)
            ids = list(connection.scalars(present))
            lines = [{"task_id": task_id, "summary": summary_of(texts[task_id]).encode()} for task_id in ids]
            self._add_summaries.run(connection, lines)
            self._add_words.run(connection, [{"task_id": task_id, "hashes": words[task_id]} for task_id in ids])
            return set(ids)

        return await self._database.write(add)


def _hash(key: bytes, word: str) -> str:
    return binascii.b2a_base64(hashlib.blake2s(word.encode(), key=key, digest_size=6).digest())[:6].decode()


def _position(connection: Connection) -> str:
    return str(connection.scalar(select(summary_position.c.task_id)))


def _last_between(connection: Connection, after: str, before: str) -> str | None:
    last: str | None = connection.scalar(select(func.max(tasks.c.id)).where(tasks.c.id > after, tasks.c.id < before))
    return last


def _advance(connection: Connection, position: str) -> None:
    connection.execute(update(summary_position).values(task_id=position))


def _left_to_do(connection: Connection, after: str) -> Sequence[Any]:
    is_done = exists().where(task_words.c.task_id == tasks.c.id, task_words.c.task_id >= after)
    query = select(tasks.c.id, tasks.c.seq, tasks.c.ended_at).where(tasks.c.id >= after, ~is_done)
    return connection.execute(query.order_by(tasks.c.id).limit(_TASKS_AT_ONCE)).all()


def _first_requests(connection: Connection, task_ids: Sequence[str]) -> dict[str, str]:
    """The text of as many of these tasks' first messages as fit in memory together, and of one at least."""

    def read(what: Any, ids: Sequence[str]) -> dict[str, Any]:
        query = select(commands.c.task_id, what).where(commands.c.number == 0, commands.c.task_id.in_(ids))
        return dict(connection.execute(query).all())

    sizes, total = read(func.length(commands.c.payload), task_ids), 0
    fitting = task_ids[:1]
    for count, task_id in enumerate(task_ids, 1):
        if (total := total + sizes.get(task_id, 0)) <= _BYTES_AT_ONCE:
            fitting = task_ids[:count]
    payloads = read(commands.c.payload, fitting)
    return {task_id: request_text(without_files(payloads.get(task_id, b""))) for task_id in fitting}
