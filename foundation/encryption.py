"""Carries out `encrypt_content`: switches the store, and converts what it already holds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from sqlalchemy import Connection

from foundation.background import Background
from foundation.content import state
from foundation.content.columns import cipher_of
from foundation.content.conversion import convert_page
from foundation.database import Database, StoreUnavailable
from foundation.engines import StoreError, compact
from foundation.migrations import stop_writes
from foundation.schema import now_us

log = logging.getLogger(__name__)

CHECK_SECONDS = 10.0
_WANTED_CHECKS = 6
"""A node's wish for encryption outlasts it by this many checks, which is time enough for a restart."""
_PAUSE_SECONDS = 0.01
_AFTER_FAILED_COMPACTION_SECONDS = 3600


class ContentEncryption:
    def __init__(self, database: Database, key: bytes, wanted: bool | None) -> None:
        """With `wanted` as `None`, the node does as the store does."""
        self._database = database
        self._wanted = wanted
        self._cipher = cipher_of(database.engine.dialect)
        self._cipher.unlock(key)

    async def prepare(self) -> None:
        """Call it before any content is written. Raises `StoreError`."""
        try:
            await self._follow_setting()
        except StoreUnavailable:
            raise StoreError(
                "Cannot apply `encrypt_content`, because the database is down or a backup is running. Try again."
            ) from None
        if self._cipher.encrypts and self._wanted is None:
            log.warning("This store encrypts its content, so this node does too. Set `encrypt_content = true`.")
        if self._cipher.encrypts and self._wanted is False:
            log.warning(
                "Content stays encrypted until a minute after the last node with `encrypt_content` has stopped."
            )

    def start(self, background: Background, convert_files: Callable[[], Awaitable[bool]]) -> None:
        """`convert_files` gives whether it has left no file to do."""
        cipher = self._cipher
        if self._database.shared and self._wanted is not None and (self._wanted or cipher.encrypts):
            background.every(CHECK_SECONDS, self._follow_setting)
        if cipher.encrypts or cipher.is_converting:
            background.every(CHECK_SECONDS, partial(self._convert, convert_files))

    async def _follow_setting(self) -> None:
        database, wanted = self._database, self._wanted
        now = await database.write(state.follow)
        until = now_us() + int(_WANTED_CHECKS * CHECK_SECONDS * 1e6) if wanted and database.shared else 0
        if wanted not in (None, now.encrypted) and (wanted or now.wanted_until < now_us()):
            if await database.run_alone(partial(_switch, encrypted=bool(wanted), wanted_until=until)):
                log.warning("Stored content is being %s in the background.", "encrypted" if wanted else "decrypted")
            await database.write(state.follow)
        elif until:
            await database.write(partial(state.renew, until=until), serial=True)

    async def _convert(self, convert_files: Callable[[], Awaitable[bool]]) -> None:
        if not self._cipher.is_converting:
            return
        while await self._database.write(convert_page, serial=True):
            await asyncio.sleep(_PAUSE_SECONDS)
        before = await self._database.read(state.read_state)
        if before.step != state.LAST_STEP or not await convert_files():
            return
        if before.encrypted and not self._database.shared and not await self._compact():
            return
        if await self._database.write(partial(_finish, encrypted=before.encrypted), serial=True):
            log.info("All stored content is now %s.", "encrypted" if before.encrypted else "decrypted")

    async def _compact(self) -> bool:
        try:
            return await self._database.run_alone(compact)
        except StoreUnavailable as error:
            log.error(
                "The store's file still has unencrypted content in its free space, because it cannot be rebuilt: %s. "
                "That needs room for two more copies. It is tried again in an hour, and at each start.",
                error.__cause__,
            )
            await asyncio.sleep(_AFTER_FAILED_COMPACTION_SECONDS)
            return False


def _switch(connection: Connection, *, encrypted: bool, wanted_until: int) -> bool:
    stop_writes(connection)
    return state.switch(connection, encrypted=encrypted, wanted_until=wanted_until)


def _finish(connection: Connection, *, encrypted: bool) -> bool:
    now = state.read_state(connection)
    if is_done := (now.encrypted, now.step) == (encrypted, state.LAST_STEP):
        state.move_on(connection, None)
    state.follow(connection)
    return is_done
