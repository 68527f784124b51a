"""The file store's tables."""

from sqlalchemy import BigInteger, Boolean, Column, Index, LargeBinary, String, Table, false, text

from foundation.content.columns import ContentName
from foundation.schema import metadata

_DUE = text("sweep_at IS NOT NULL")

# A row is written before its bytes and deleted after them, so a crash leaves no bytes that the sweep does not know.
blobs = Table(
    "blobs",
    metadata,
    Column("id", String, primary_key=True),
    Column("caller_id", String, nullable=False),
    Column("sha256", ContentName),  # Null while the bytes are being written or deleted.
    Column("size", BigInteger, nullable=False),  # While they are being written, the room set aside for them.
    Column("name", ContentName, nullable=False),
    Column("media_type", ContentName, nullable=False),
    Column("in_database", Boolean, nullable=False),
    Column("encrypted", Boolean, nullable=False, server_default=false()),
    Column("stored_as", String, index=True),  # The id that its bytes have, if they have been converted.
    Column("sweep_at", BigInteger),  # When it is deleted, unless a task is tied to it. 0 once that is certain.
    Index("ix_blobs_content", "caller_id", "sha256"),
    Index("ix_blobs_due", "sweep_at", sqlite_where=_DUE, postgresql_where=_DUE),
)

ties = Table(
    "blob_ties",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("blob_id", String, primary_key=True, index=True),
    sqlite_with_rowid=False,
)

# What each caller's blobs add up to.
totals = Table(
    "blob_totals",
    metadata,
    Column("caller_id", String, primary_key=True),
    Column("bytes", BigInteger, nullable=False),
)

chunks = Table(
    "blob_chunks",
    metadata,
    Column("blob_id", String, primary_key=True),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("content", LargeBinary, nullable=False),
)
