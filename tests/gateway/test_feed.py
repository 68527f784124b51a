"""A feed's readers, apart from any server."""

import asyncio
from types import SimpleNamespace

from foundation.database import StoreUnavailable
from gateway.feed import Feed
from gateway.store.journal import JournalHead


class RefusingStore:
    """Shared with other nodes. It answers reads with a task that has no new event, and refuses every write."""

    shared = True
    signals = SimpleNamespace(node_id="this", listen=lambda *_: None)

    async def read(self, query):
        return JournalHead(0, None, "another", has_ended=False)

    async def write(self, change, locks):
        raise StoreUnavailable


async def test_a_reader_that_must_poll_has_one_poll_waiting_however_often_it_has_read(monkeypatch):
    timers, loop = [], asyncio.get_running_loop()
    call_later = loop.call_later
    monkeypatch.setattr(loop, "call_later", lambda *call: timers.append(timer := call_later(*call)) or timer)
    feed = Feed(RefusingStore(), None)
    with feed.read("task", "key") as reader:
        for _ in range(5):
            feed.changed("task")
            assert await reader.next() == []
        assert sum(not timer.cancelled() for timer in timers) == 1
    assert all(timer.cancelled() for timer in timers)
