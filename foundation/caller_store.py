"""The table of callers. A caller is a name at an issuer; after an erasure, that name gets a new id."""

import re
import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    LargeBinary,
    String,
    Table,
    UniqueConstraint,
    func,
    select,
)

from foundation.callers import ADMIN
from foundation.database import Database
from foundation.schema import metadata, now_us

KEYS = ""
"""The issuer of callers who hold keys."""
PARTNERS = "invitation"
"""The issuer of partners, so that none is ever the local caller of the same name."""
BUILT_IN = "waybill"
_IDS_AT_ONCE = 5000

callers = Table(
    "callers",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False),
    Column("issuer", String, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("rights", LargeBinary),  # What the caller's latest token allowed, for work that outlives the token.
    Column("display_name", String),  # `Caller.label`, for a partner or the caller of an issuer.
    UniqueConstraint("name", "issuer"),
)
LABEL = func.coalesce(callers.c.display_name, callers.c.name)
"""How a caller is shown to people."""


def is_called(name: str) -> ColumnElement[bool]:
    """Whether a caller has this name, or is shown as this."""
    return (callers.c.name == name) | (callers.c.display_name == name)


def has_in_name(text: str) -> ColumnElement[bool]:
    """As `is_called`, for a part of a name in any case. Both cases are spelt out, since SQLite folds only ASCII."""
    pattern = "".join(f"(?:{'|'.join(map(re.escape, sorted({each, each.lower(), each.upper()})))})" for each in text)
    return callers.c.name.regexp_match(pattern) | callers.c.display_name.regexp_match(pattern)


def labels_of(connection: Connection, caller_ids: Sequence[str]) -> dict[str, str]:
    """By id. An erased caller has none."""
    labels: dict[str, str] = {}
    for start in range(0, len(caller_ids), _IDS_AT_ONCE):
        query = select(callers.c.id, LABEL).where(callers.c.id.in_(caller_ids[start : start + _IDS_AT_ONCE]))
        labels.update(connection.execute(query).all())
    return labels


def ensure_caller(database: Database, connection: Connection, issuer: str, name: str) -> str:
    """Returns the id of the caller with this name, creating the caller if there is none."""
    new_id = ADMIN.id if issuer == BUILT_IN else new_caller_id()
    new = database.insert(callers).values(id=new_id, name=name, issuer=issuer, created_at=now_us())
    connection.execute(new.on_conflict_do_nothing())
    known = select(callers.c.id).where(callers.c.name == name, callers.c.issuer == issuer)
    return str(connection.execute(known.with_for_update()).scalar_one())


async def list_callers(database: Database, *, name: str | None, after: str, limit: int) -> Sequence[Any]:
    """Rows of `callers` in the order of their ids, without the built-in admin."""
    query = (
        select(callers).where(callers.c.id > after, callers.c.issuer != BUILT_IN).order_by(callers.c.id).limit(limit)
    )
    if name is not None:
        query = query.where(is_called(name))
    return await database.read(lambda connection: connection.execute(query).all())


async def caller_exists(database: Database, caller_id: str) -> bool:
    query = select(callers.c.id).where(callers.c.id == caller_id)
    return await database.read(lambda connection: connection.scalar(query)) is not None


def new_caller_id() -> str:
    return secrets.token_hex(12)
