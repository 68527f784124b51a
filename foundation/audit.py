"""The record of who did what, and who was refused. It holds no message content and no secret."""

import asyncio
import json
import logging
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Final, TypeAlias

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Index,
    Integer,
    String,
    Table,
    bindparam,
    delete,
    func,
    or_,
    select,
)

from foundation.api import ApiModel, Line
from foundation.background import Background
from foundation.caller_store import LABEL, callers, has_in_name, is_called, labels_of
from foundation.callers import Caller
from foundation.content.columns import ContentBytes
from foundation.database import Database
from foundation.rates import RateLimiter
from foundation.schema import metadata, now_us
from foundation.statements import Prepared
from foundation.times import from_time, to_time

log = logging.getLogger(__name__)

Fact: TypeAlias = str | float | bool | Sequence[str] | Mapping[str, Any] | None
Entry: TypeAlias = dict[str, Any]
"""A row of the log, ready to be written."""

MOST_COUNTED: Final = 10_000

_ANONYMOUS_PER_SECOND = 10
_ROWS_PER_PRUNE = 1000
# Characters that a database refuses, and any key that was pasted in place of a name or an id.
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]|wb_[\w-]{43}")

# Callers appear by id alone, so erasing one takes its name out of the whole record.
entries = Table(
    "audit",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("caller_id", String),
    Column("credential_id", String),
    Column("action", String, nullable=False),
    Column("target", String, nullable=False),
    Column("outcome", String, nullable=False),
    Column("facts", ContentBytes, nullable=False),
    Index(None, "caller_id", "id"),
)
_INSERT = Prepared(entries.insert())
_OF_A_KEY = ("key.", "partner.")
"""The families whose target is a key's id. Their fact `callerId` says whose key it is."""


class AuditSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    retention_days: Annotated[float, Field(ge=0, le=36500)] = 90
    """0 keeps entries for ever."""


class AuditQuery(ApiModel):
    caller: Line | None = None
    """A caller's name or id."""
    action: Line | None = None
    """An action such as `key.create`, or a family such as `key`."""
    target: Line | None = None
    partial: bool = False
    """`caller`, `action` and `target` match any part of a text, in any case. A key is then found by its name too."""
    outcome: Line | None = None
    since: datetime | None = None
    until: datetime | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Annotated[int, Field(ge=0, lt=1 << 63)] | None = None


class AuditEntry(ApiModel):
    id: int
    at: datetime
    caller: str | None
    caller_label: str | None
    caller_id: str | None
    credential_id: str | None
    action: str
    target: str
    target_label: str | None
    """The name of a key's holder, if the target is a key and its holder has not been erased."""
    outcome: str
    facts: dict[str, Any]


class AuditEntries(ApiModel):
    entries: list[AuditEntry]
    next: str | None


class AuditPage(AuditEntries):
    total: int
    """How many entries match, on all pages, up to 10,000."""
    total_is_capped: bool
    """More than `total` match."""


class Audit:
    def __init__(self, database: Database, settings: AuditSettings) -> None:
        self._database = database
        self._retention_us = int(settings.retention_days * 86400e6)
        self._anonymous = RateLimiter(_ANONYMOUS_PER_SECOND)
        self._skipped = 0
        self._lost = 0

    def record(self, caller: Caller | None, action: str, target: str, *, outcome: str = "ok", **facts: Fact) -> None:
        """Writes an entry with the next group commit, without waiting for it."""
        if caller is None and outcome != "ok":  # Anyone can cause these, so they must not be able to fill the disk.
            if self._anonymous.take(""):
                self._skipped += 1
                return
            if self._skipped:
                facts["skippedBefore"], self._skipped = self._skipped, 0
        entry = new_entry(caller, action, target, outcome, facts)
        self._database.write_with(write_entries, entry).add_done_callback(self._written)

    def record_in(
        self,
        connection: Connection,
        caller: Caller | None,
        action: str,
        target: str,
        *,
        outcome: str = "ok",
        **facts: Fact,
    ) -> None:
        """Writes an entry in the caller's transaction, so it is committed only if the change is."""
        write_entries(connection, [new_entry(caller, action, target, outcome, facts)])

    async def query(self, query: AuditQuery) -> AuditEntries:
        """Newest first."""
        return await self._database.read(lambda connection: _page(connection, query, _conditions(connection, query)))

    async def counted(self, query: AuditQuery) -> AuditPage:
        return await self._database.read(partial(_counted_page, query=query))

    def start(self, background: Background) -> None:
        if self._retention_us:
            background.every(600, lambda: self.prune(now_us() - self._retention_us))

    async def prune(self, before_us: int) -> None:
        while await self._database.write(partial(_prune, before_us)):
            await asyncio.sleep(0.05)

    def _written(self, write: asyncio.Future[None]) -> None:
        if write.cancelled() or write.exception():
            self._lost += 1
        elif self._lost:
            log.error("%d audit entries were lost while the database refused writes.", self._lost)
            lost, self._lost = self._lost, 0
            self.record(None, "audit.gap", "", entries=lost)


def new_entry(caller: Caller | None, action: str, target: str, outcome: str, facts: dict[str, Fact]) -> Entry:
    return {
        "at": now_us(),
        "caller_id": caller.id if caller else None,
        "credential_id": caller.credential_id if caller else None,
        "action": action,
        "target": _UNSTORABLE.sub("?", target[:256]),
        "outcome": outcome,
        "facts": json.dumps(
            {name: _UNSTORABLE.sub("?", fact[:256]) if isinstance(fact, str) else fact for name, fact in facts.items()}
        ).encode(),
    }


def write_entries(connection: Connection, rows: list[Entry]) -> list[None]:
    _INSERT.run(connection, rows)
    return [None] * len(rows)


def _prune(before_us: int, connection: Connection) -> int:
    oldest = select(entries.c.id).order_by(entries.c.id).limit(_ROWS_PER_PRUNE)
    return connection.execute(delete(entries).where(entries.c.id.in_(oldest), entries.c.at < before_us)).rowcount


def _counted_page(connection: Connection, query: AuditQuery) -> AuditPage:
    page = _page(connection, query, where := _conditions(connection, query))
    total = len(page.entries)
    if page.next or query.cursor is not None:
        some = select(entries.c.id).where(*where).limit(MOST_COUNTED + 1)
        total = connection.execute(select(func.count()).select_from(some.subquery())).scalar_one()
    return AuditPage(**dict(page), total=min(total, MOST_COUNTED), total_is_capped=total > MOST_COUNTED)


def _page(connection: Connection, query: AuditQuery, where: list[ColumnElement[bool]]) -> AuditEntries:
    chosen = select(entries, callers.c.name.label("caller"), LABEL.label("caller_label")).where(*where)
    chosen = chosen.outerjoin(callers, callers.c.id == entries.c.caller_id)
    if query.cursor is not None:
        chosen = chosen.where(entries.c.id < query.cursor)
    rows = connection.execute(chosen.order_by(entries.c.id.desc()).limit(query.limit + 1)).mappings().all()
    found = [
        AuditEntry.model_validate(
            {**row, "at": to_time(row["at"]), "facts": json.loads(row["facts"]), "target_label": None}
        )
        for row in rows[: query.limit]
    ]
    if of_keys := [entry for entry in found if entry.action.startswith(_OF_A_KEY) and "callerId" in entry.facts]:
        labels = labels_of(connection, [entry.facts["callerId"] for entry in of_keys])
        for entry in of_keys:
            entry.target_label = labels.get(entry.facts["callerId"])
    return AuditEntries(entries=found, next=str(found[-1].id) if len(rows) > query.limit else None)


def _conditions(connection: Connection, query: AuditQuery) -> list[ColumnElement[bool]]:
    entry, where = entries.c, list[ColumnElement[bool]]()
    if query.caller is not None:
        named = select(callers.c.id).where((has_in_name if query.partial else is_called)(query.caller)).correlate(None)
        where.append((entry.caller_id == query.caller) | entry.caller_id.in_(named))
    if query.action is not None and query.partial:
        where.append(entry.action.icontains(query.action, autoescape=True))
    elif query.action is not None:
        where.append((entry.action == query.action) | entry.action.startswith(f"{query.action}.", autoescape=True))
    if query.target is not None and query.partial:
        where.append(entry.target.icontains(query.target, autoescape=True) | _is_key_of(connection, query.target))
    elif query.target is not None:
        where.append(entry.target == query.target)
    if query.outcome is not None:
        where.append(entry.outcome == query.outcome)
    if query.since is not None:
        where.append(entry.at >= from_time(query.since))
    if query.until is not None:
        where.append(entry.at < from_time(query.until))
    return where


def _is_key_of(connection: Connection, text: str) -> ColumnElement[bool]:
    """Selects the entries about keys whose holder has the text in its name. Facts may be encrypted, so SQL cannot."""
    key_ids = set[str]()
    if holders := set(connection.scalars(select(callers.c.id).where(has_in_name(text)))):
        of_keys = select(entries.c.target, entries.c.facts).where(or_(*map(entries.c.action.startswith, _OF_A_KEY)))
        key_ids = {key for key, facts in connection.execute(of_keys) if json.loads(facts).get("callerId") in holders}
    return entries.c.target.in_(bindparam("key_ids", list(key_ids), literal_execute=True))
