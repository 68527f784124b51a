"""Brings committed events to whoever is reading a task.

A reader that keeps up is handed them from memory. One that falls behind, or whose task is written on another node,
reads the journal, so it delays nobody, and holds one page, which counts against the memory budget.
"""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Self

from a2a_wire.errors import A2AError, TaskNotFound, Unauthenticated, Unavailable
from foundation.database import Database, StoreUnavailable, persist
from foundation.fair_share import Claim
from gateway.machine.records import CommandOutcome
from gateway.rules.fold import JournalEntry
from gateway.store import journal, reading_nodes, rows
from gateway.store.pages import Pages
from gateway.store.tables import task_locks

_BUFFER_BYTES = 256 * 1024
_POLL_SECONDS = 1


class FeedReader:
    """Receives one task's new entries until it is closed. Use it in a `with` block."""

    def __init__(
        self, feed: "Feed", task_id: str, credential_id: str, after: int, command: int | None, *, new: bool
    ) -> None:
        self._feed = feed
        self.task_id = task_id
        self.credential_id = credential_id
        self.seq = after
        self.command = command
        self.outcome: CommandOutcome | None = None
        """What has come of `command`, as of the entries returned so far."""
        self.prompt = True
        """Whoever reads waits for no client meanwhile. Otherwise a large event is not handed over from memory."""
        self._claim: Claim | None = None
        self._given: list[JournalEntry] = []
        self._buffer: list[JournalEntry] = []
        self._bytes = 0
        self._behind = not new
        self._stop: A2AError | None = None
        self._has_news = False
        self._waiting: asyncio.Future[None] | None = None
        self._poll: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._drop_given()
        if self._poll:
            self._poll.cancel()
        self._feed.forget(self)

    @property
    def caught_up(self) -> bool:
        return not self._behind and not self._buffer

    async def next(self) -> list[JournalEntry]:
        """Waits for the next entries and gives them in order. The list is empty if only `outcome` has changed.

        The next call empties it.
        """
        self._drop_given()
        if self.caught_up and not self._has_news:
            self._waiting = asyncio.get_running_loop().create_future()
            await self._waiting
        self._has_news = False
        if self._stop:
            raise self._stop
        entries = [entry for entry in self._buffer if entry.seq > self.seq]
        self._buffer, self._bytes = [], 0
        if self._behind or (entries and entries[-1].seq != self.seq + len(entries)):
            entries = await self._read_journal()
        self.seq += len(entries)
        self._given = entries
        return entries

    def pace(self, seq: int) -> list[JournalEntry]:
        """From here on the entries go to a client. Gives those that it has after `seq`, unless they are large."""
        self.prompt = False
        unused = [entry for entry in self._given if entry.seq > seq]
        if (self._claim and self._claim.weight) or self._bytes + sum([entry.size for entry in unused]) > _BUFFER_BYTES:
            self.seq, unused = seq, []
            self._drop_given()
            self.fall_behind()
        return unused

    def _drop_given(self) -> None:
        self._given.clear()
        if self._claim:
            self._claim.release()

    def hear(self, entries: Sequence[JournalEntry], outcomes: Mapping[int, CommandOutcome], size: int) -> None:
        if self._behind or ((self._buffer or not self.prompt) and self._bytes + size > _BUFFER_BYTES):
            self.fall_behind()
            return
        self._buffer += entries
        self._bytes += size
        if self.command is not None and self.command in outcomes:
            self.outcome = outcomes[self.command]
        self._wake()

    def fall_behind(self) -> None:
        self._buffer, self._bytes, self._behind = [], 0, True
        self._wake()

    def poll_later(self) -> None:
        """Reads the journal again in a second. Each read asks anew, so this replaces the poll that was waiting."""
        if self._poll:
            self._poll.cancel()
        self._poll = asyncio.get_running_loop().call_later(_POLL_SECONDS, self.fall_behind)

    def stop(self, why: A2AError) -> None:
        self._stop = why
        self._wake()

    def _wake(self) -> None:
        self._has_news = True
        if self._waiting and not self._waiting.done():
            self._waiting.set_result(None)

    async def _read_journal(self) -> list[JournalEntry]:
        self._behind = False  # First, so that whatever is committed during the read is heard.
        try:
            return await persist(self._read_page)
        except asyncio.CancelledError:
            self._behind = True
            raise

    async def _read_page(self) -> list[JournalEntry]:
        head = await self._feed.head(self)
        entries = []
        if unread := range(self.seq + 1, head.last_seq + 1):
            events, self._claim = await self._feed.pages.read(self.task_id, unread, prompt=self.prompt)
            entries = [rows.read_entry(event) for event in events]
        self.outcome = head.outcome or self.outcome
        self._behind |= len(entries) < len(unread)
        return entries


class Feed:
    def __init__(self, database: Database, pages: Pages) -> None:
        self.database = database
        self.pages = pages
        self._readers: dict[str, set[FeedReader]] = {}
        self._closed = False
        database.signals.listen(reading_nodes.TOPIC, self.changed)

    def read(
        self, task_id: str, credential_id: str, *, after: int = 0, command: int | None = None, new: bool = False
    ) -> FeedReader:
        """`new` says that the task has no journal yet, which spares a look at it."""
        reader = FeedReader(self, task_id, credential_id, after, command, new=new)
        if self._closed:
            reader.stop(_closing(task_id))
        self._readers.setdefault(task_id, set()).add(reader)
        return reader

    async def head(self, reader: FeedReader) -> journal.JournalHead:
        """The end of a reader's journal. Whichever node commits anything after it will tell this one.

        That takes a write. While the store refuses it, the reader polls.
        """
        database, node_id = self.database, self.database.signals.node_id
        task_id, command = reader.task_id, reader.command
        while head := await database.read(partial(journal.head, task_id=task_id, command=command)):
            is_final = head.has_ended and (command is None or head.outcome)
            if not database.shared or is_final or node_id in head.readers:
                return head
            try:
                await database.write(
                    partial(reading_nodes.add, task_id=task_id, node_id=node_id), locks=task_locks(task_id)
                )
            except StoreUnavailable:
                reader.poll_later()
                return head
        raise TaskNotFound(f"Task {task_id} has been deleted.")

    @property
    def has_blocking_readers(self) -> bool:
        """Whether a caller waits for one reply, as opposed to reading a stream."""
        return any(reader.prompt for readers in self._readers.values() for reader in readers)

    def forget(self, reader: FeedReader) -> None:
        readers = self._readers[reader.task_id]
        readers.remove(reader)
        if not readers:
            del self._readers[reader.task_id]

    def publish(self, task_id: str, entries: Sequence[JournalEntry], outcomes: Mapping[int, CommandOutcome]) -> None:
        size = sum([entry.size for entry in entries])
        for reader in self._readers.get(task_id, ()):
            reader.hear(entries, outcomes, size)

    def changed(self, task_id: str | None) -> None:
        """Sends a task's readers to the journal, after a write that was not published here. `None` is every task."""
        for readers in self._readers.values() if task_id is None else [self._readers.get(task_id, set())]:
            for reader in readers:
                reader.fall_behind()

    def revoke(self, credential_id: str, expired: bool) -> None:
        for readers in self._readers.values():
            for reader in readers:
                if reader.credential_id == credential_id:
                    reader.stop(_credential_ended(reader.task_id, expired))

    def close(self) -> None:
        self._closed = True
        for task_id, readers in self._readers.items():
            for reader in readers:
                reader.stop(_closing(task_id))


def _credential_ended(task_id: str, expired: bool) -> A2AError:
    return Unauthenticated(
        f"The credential has {'expired' if expired else 'been revoked'}. "
        f"Task {task_id} goes on: get it or subscribe to it with a new credential, and do not send the message again.",
        metadata={"taskId": task_id, "challenge": 'Bearer error="invalid_token"'},
    )


def _closing(task_id: str) -> A2AError:
    return Unavailable(
        f"This node is shutting down. Task {task_id} goes on: subscribe to it, or repeat the message.",
        metadata={"taskId": task_id},
        retry_after=1,
    )
