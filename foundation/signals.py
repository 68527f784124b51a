"""Wakes the other nodes that share a PostgreSQL store, through LISTEN and NOTIFY."""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from sqlalchemy import Connection, Engine

from foundation.engines import StoreError
from foundation.sockets import cut
from foundation.statements import execute

if TYPE_CHECKING:
    from psycopg import AsyncConnection

log = logging.getLogger(__name__)

SignalListener: TypeAlias = Callable[[str | None], None]
"""Gets the key of what changed, or `None` when signals may have been missed and everything must be read again."""

_CHANNEL = "waybill"
_BEAT = "beat"
_KEYS_PER_SIGNAL = 100  # A payload holds 8,000 bytes.
_PROOF_SECONDS = 5
_MOST_UNHEARD = 3
_BEATS_TO_A_RELOAD = 30


class Signals:
    """Notifications between nodes. A node does not receive its own, and on SQLite there are none."""

    def __init__(self, engine: Engine) -> None:
        self._url = engine.url
        self._shared = engine.dialect.name == "postgresql"
        self.node_id = secrets.token_hex(8)
        self._listeners: dict[str, list[SignalListener]] = defaultdict(list)
        self._cached: set[str] = set()
        self._listening: AsyncConnection[Any] | None = None
        self._beats = self._unheard = 0
        self._is_deaf = False

    def listen(self, topic: str, listener: SignalListener, *, cached: bool = False) -> None:
        """A topic that every node has `cached` is also read again every half minute, whatever has been heard."""
        self._listeners[topic].append(listener)
        if cached:
            self._cached.add(topic)

    def send(self, connection: Connection, topic: str, keys: Sequence[str], *, to: str = "") -> None:
        """Signals one node, or else all, when `connection` commits. A key is an id: up to 64 characters, with no space.

        PostgreSQL commits the transactions that signal one at a time, so a hot path signals only whom it must.
        """
        if self._shared:
            for start in range(0, len(keys), _KEYS_PER_SIGNAL):
                payload = " ".join([self.node_id, topic, *keys[start : start + _KEYS_PER_SIGNAL]])
                execute(connection, "SELECT pg_notify(?, ?)", [(_CHANNEL + to, payload)])

    def missed(self) -> None:
        """Tells every listener that signals may have been lost, so that it reloads its state."""
        for topic in list(self._listeners):
            self._notify(topic, [None])

    async def prove(self) -> None:
        """PostgreSQL only. Raises `StoreError` unless what one connection notifies arrives at another."""
        import psycopg

        try:
            async with await self._connect() as listening, await self._connect() as sending:
                await listening.execute(f"LISTEN {_CHANNEL}")
                await sending.execute("SELECT pg_notify(%s, %s)", [_CHANNEL, f"{self.node_id} {_BEAT}"])
                heard = [notice async for notice in listening.notifies(timeout=_PROOF_SECONDS, stop_after=1)]
        except psycopg.errors.ReadOnlySqlTransaction:
            raise StoreError("The database is a standby. Name the primary in `database`, or list both.") from None
        except psycopg.Error as error:
            raise StoreError(f"Cannot open the database: {error}") from None
        if not heard:
            raise StoreError(
                f"A NOTIFY did not come back from the database in {_PROOF_SECONDS} s, so nodes could not hear of each "
                "other's changes. A pooler in transaction mode does this. Connect directly, or use session mode "
                "(PgBouncer's pool_mode = session)."
            )

    async def run(self) -> None:
        """PostgreSQL only. Listens until it is cancelled."""
        import psycopg

        while True:
            try:
                async with await self._connect() as connection:
                    self._listening, self._unheard = connection, 0
                    await connection.execute(f'LISTEN "{_CHANNEL}{self.node_id}"')
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    self.missed()
                    async for notice in connection.notifies():
                        self._hear(notice.payload)
            except psycopg.Error:
                await asyncio.sleep(0.25)

    async def beat(self, run: Callable[[Callable[[Connection], None]], Awaitable[None]]) -> None:
        """Call every second. Sends a signal, so that there is always something to hear, and catches up if none is.

        `run` calls its argument with one of the node's ordinary connections.
        """
        self._beats += 1
        if self._beats % _BEATS_TO_A_RELOAD == 0:
            for topic in self._cached:
                self._notify(topic, [None])
        if self._unheard >= _MOST_UNHEARD:
            if not self._is_deaf:
                log.warning("No NOTIFY arrives from the database. Until one does, this node polls for changes.")
            self._is_deaf, self._unheard = True, 0
            self.missed()
            if self._listening:
                cut(self._listening)
        await run(lambda connection: self.send(connection, _BEAT, [""], to=self.node_id))
        self._unheard += 1

    async def _connect(self) -> "AsyncConnection[Any]":
        from psycopg import AsyncConnection

        conninfo = str(self._url.query["conninfo"])
        return await AsyncConnection.connect(conninfo, password=self._url.password, autocommit=True)

    def _hear(self, payload: str) -> None:
        if self._is_deaf:
            log.info("NOTIFY arrives from the database again.")
        self._is_deaf, self._unheard = False, 0
        sender, _, news = payload.partition(" ")
        if sender != self.node_id:
            topic, *keys = news.split(" ")
            self._notify(topic, keys)

    def _notify(self, topic: str, keys: Sequence[str | None]) -> None:
        for listener in self._listeners.get(topic, ()):
            for key in keys:
                try:
                    listener(key)
                except Exception:  # One failing listener must not stop later signals, such as revocations.
                    log.exception("A listener to %r failed.", topic)
