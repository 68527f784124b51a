"""The `chats` table: one row for each conversation, so that any node can carry it on."""

from functools import partial
from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from adapters.completions.conversations import ChatRecord, ChatState, LastReply, RequestEnd, RetrySigns, take_request
from adapters.completions.fingerprints import Fingerprints
from foundation.database import Database
from foundation.schema import now_us
from gateway.store.tables import chats

_MOST_ALIKE = 100
"""Of one caller's conversations with the same history, only the latest are looked at."""


class ChatStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def begin(self, fingerprints: Fingerprints, signs: RetrySigns) -> ChatRecord:
        """Records a request before its message is sent, so that a retry finds it whatever happens next."""
        return await self._database.write(partial(_begin, fingerprints=fingerprints, signs=signs), serial=True)

    async def replied(self, chat: ChatRecord, history: bytes, reply: LastReply) -> None:
        """`history` is the fingerprint of the request with its reply."""

        def change(connection: Connection) -> None:
            if now := _same_request(connection, chat):
                state = now.state.replace(end=RequestEnd.REPLIED, reply=reply)
                _save(connection, now._replace(replied=history, at=now_us(), state=state))

        await self._database.write(change, serial=True)

    async def ended(self, chat: ChatRecord, end: RequestEnd) -> None:
        """For an attempt that gives no reply. It has no effect once there has been another."""

        def change(connection: Connection) -> None:
            now = _same_request(connection, chat)
            if now and now.state.attempt == chat.state.attempt and now.state.end is None:
                _save(connection, now._replace(at=now_us(), state=now.state.replace(end=end)))

        await self._database.write(change, serial=True)


def _begin(connection: Connection, fingerprints: Fingerprints, signs: RetrySigns) -> ChatRecord:
    matches = [
        chats.c.asked == fingerprints.asked,
        *([chats.c.replied == fingerprints.earlier] if fingerprints.earlier else []),
    ]
    queries = [select(chats).where(each).order_by(chats.c.at.desc()).limit(_MOST_ALIKE) for each in matches]
    known = [_record(row) for query in queries for row in connection.execute(query)]
    chat = take_request(known, fingerprints, signs, now_us())
    _save(connection, chat)
    return chat


def _same_request(connection: Connection, chat: ChatRecord) -> ChatRecord | None:
    row = connection.execute(select(chats).where(chats.c.context_id == chat.context_id)).first()
    return now if row and (now := _record(row)).state.message_id == chat.state.message_id else None


def _save(connection: Connection, chat: ChatRecord) -> None:
    values = chat._asdict() | {"state": chat.state.to_json()}
    if not connection.execute(update(chats).where(chats.c.context_id == chat.context_id).values(values)).rowcount:
        connection.execute(insert(chats), values)


def _record(row: Row[Any]) -> ChatRecord:
    return ChatRecord(row.context_id, row.asked, row.replied, row.at, ChatState.model_validate_json(row.state))
