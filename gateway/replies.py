"""Builds a caller's reply or stream from the journal, so that it is the same on any node and after a restart."""

import asyncio
import contextlib
from functools import partial
from typing import Self

from a2a_wire.agent import Call, Stream
from a2a_wire.lifecycle import RESTING, TERMINAL
from a2a_wire.types import Message, Streamed, Task, TaskState
from foundation.database import persist
from gateway.feed import FeedReader
from gateway.rules.fold import Fold, JournalEntry
from gateway.store.admission import StoredMessage
from gateway.store.outlines import SMALL_TASK_BYTES
from gateway.store.snapshots import Snapshots

_QUEUED_SECONDS = 2


class Turn:
    """One message of a task, from when it is recorded until the task ends or asks. Read it in a `with` block."""

    def __init__(
        self, reader: FeedReader, snapshots: Snapshots, stored: StoredMessage, call: Call, state: TaskState
    ) -> None:
        """`state` is the task's at the reader's place, which for a repeat is the task's last event."""
        self.task_id = stored.task_id
        self.repeated = stored.repeated
        self._reader = reader
        self._snapshots = snapshots
        self._is_first = stored.number == 0
        self._call = call
        self._seq, self._state = reader.seq, state
        self._fold = None if reader.seq else Fold()
        """A new task is folded as it is heard, which spares it a read of the store for as long as it is small."""
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    async def reply(self, *, wait: bool, history_length: int | None) -> Task | Message:
        """Gives the task or the agent's direct message, or raises its error. `wait` waits for the turn to end."""
        entries = await self._begin(eager=not wait)
        while not (direct := self._direct_reply()):
            rested = self._take(entries, until_rest=True)
            if rested or not wait or (self._has_begun and self._state in RESTING):
                self._reader.pace(self._reader.seq)
                return await self._task(history_length)
            entries = await self._reader.next()
        return direct

    async def stream(self, history_length: int | None) -> Stream:
        await self._begin(eager=True)
        if direct := self._direct_reply():
            yield Streamed(direct, final=True)
            return
        entries, is_resting = self._reader.pace(self._seq), self._state in RESTING
        yield Streamed(await self._task(history_length), self._seq, is_resting)
        self._fold = None
        while not is_resting:
            entries.reverse()
            while entries and not is_resting:
                is_resting = entries[-1].is_resting
                yield _streamed(entries, final=is_resting, is_last=is_resting)
            entries = [] if is_resting else await self._reader.next()

    def _take(self, entries: list[JournalEntry], *, until_rest: bool = False) -> bool:
        """True if it stopped at an entry at which the task ends or asks."""
        for entry in entries:
            state = entry.state
            self._seq, self._state, self._size = entry.seq, state or self._state, self._size + entry.size
            if self._size > SMALL_TASK_BYTES:
                self._fold = None
            elif self._fold:
                self._fold.add(entry)
            if until_rest and state in RESTING:
                return True
        return False

    async def _task(self, history_length: int | None) -> Task:
        if self._fold:
            return self._fold.task(history_length)
        return await persist(partial(self._snapshots.at, self.task_id, self._seq, history_length))

    @property
    def _start(self) -> int:
        """The event that holds the turn's message. 0 while that is not known."""
        outcome = self._reader.outcome
        return 1 if self._is_first else outcome.start if outcome else 0

    @property
    def _has_begun(self) -> bool:
        return 0 < self._start <= self._seq

    def _direct_reply(self) -> Message | None:
        outcome = self._reader.outcome
        if outcome is None:
            return None
        self._call.activated = outcome.activated
        if outcome.fault:
            raise outcome.fault.error()
        return outcome.reply

    async def _begin(self, *, eager: bool) -> list[JournalEntry]:
        """Follows the journal up to the turn's message, and gives the entries read beyond it.

        A repeat is shown the task as it is now. An `eager` caller does not wait for a turn that is queued.
        """
        reader = self._reader
        while True:
            queued = eager and not self._is_first and self._state not in RESTING and reader.caught_up
            try:
                entries = await (_soon(reader) if queued else reader.next())
            except TimeoutError:
                return []
            upto = len(entries) if self.repeated or not self._start else max(0, self._start - self._seq)
            self._take(entries[:upto])
            if self._direct_reply() or (self._has_begun and (reader.caught_up or not self.repeated)):
                del entries[:upto]
                return entries


async def _soon(reader: FeedReader) -> list[JournalEntry]:
    async with asyncio.timeout(_QUEUED_SECONDS):
        return await reader.next()


async def rest_of_task(reader: FeedReader, last_seq: int | None) -> Stream:
    """The events after the reader's place, until the task ends. `last_seq` is its last, if it has ended already."""
    reader.prompt = False
    while last_seq is None or reader.seq < last_seq:
        entries = await reader.next()
        entries.reverse()
        while entries:
            ends = entries[-1].state in TERMINAL
            final = ends or (len(entries) == 1 and entries[0].is_resting and reader.caught_up)
            yield _streamed(entries, final=final, is_last=ends)
            if ends:
                return


def _streamed(entries: list[JournalEntry], *, final: bool, is_last: bool) -> Streamed:
    """Takes the entry off the end of the list, so that nothing holds it while the stream waits for the next."""
    entry = entries.pop()
    return Streamed(entry.event, entry.seq, final, entry.written, bool(entries) and not is_last)


async def until_done(reader: FeedReader, seconds: float) -> None:
    """Waits for the reader's command to be carried out, and raises its error. A time-out does not undo it."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while reader.outcome is None:
                await reader.next()
    if reader.outcome and reader.outcome.fault:
        raise reader.outcome.fault.error()
