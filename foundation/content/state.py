"""Whether a store encrypts its content. The store decides, not each node, so that no node can write past it."""

from typing import Final, NamedTuple

from sqlalchemy import BigInteger, Boolean, Column, Connection, Integer, String, Table, select, update

from foundation.content.columns import cipher_of
from foundation.schema import metadata, now_us

FIRST_STEP: Final = ""
LAST_STEP: Final = "~files"
"""Sorts after the name of every table."""

# One row.
encryption = Table(
    "content_encryption",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("encrypted", Boolean, nullable=False),
    Column("wanted_until", BigInteger, nullable=False),  # Renewed by the nodes that have `encrypt_content = true`.
    Column("step", String),  # The table that is being converted. NULL once everything has the form that is wanted.
    Column("last_key", String),  # The primary key of the last row done there, as JSON.
)


class EncryptionState(NamedTuple):
    encrypted: bool
    wanted_until: int
    step: str | None
    last_key: str | None


def read_state(connection: Connection) -> EncryptionState:
    return EncryptionState(*connection.execute(select(*encryption.c[EncryptionState._fields])).one())


def follow(connection: Connection) -> EncryptionState:
    """Has this node write what the store wants. On PostgreSQL, `hold_format` does that in every transaction."""
    state, cipher = read_state(connection), cipher_of(connection.dialect)
    cipher.encrypts, cipher.is_converting = state.encrypted, state.step is not None
    return state


def switch(connection: Connection, *, encrypted: bool, wanted_until: int) -> bool:
    """No other write may be under way. False if nothing changed, as when another node still wants encryption."""
    change = update(encryption).where(encryption.c.encrypted != encrypted)
    if not encrypted:
        change = change.where(encryption.c.wanted_until < now_us())
    values = {"encrypted": encrypted, "wanted_until": wanted_until, "step": FIRST_STEP, "last_key": None}
    return connection.execute(change.values(values)).rowcount == 1


def renew(connection: Connection, until: int) -> None:
    connection.execute(update(encryption).where(encryption.c.wanted_until < until).values(wanted_until=until))


def move_on(connection: Connection, step: str | None, last_key: str | None = None) -> None:
    connection.execute(update(encryption).values(step=step, last_key=last_key))
