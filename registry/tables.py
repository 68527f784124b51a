"""The registry's tables."""

from sqlalchemy import BigInteger, Boolean, Column, Float, Integer, LargeBinary, String, Table, Text

from foundation.content.columns import ContentBytes
from foundation.schema import metadata

# Every node holds all of these in memory, so a row is one document. It is sealed if it holds any secret.
agents = Table(
    "agents",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("revision", Integer, nullable=False),
    # Removal sets both to NULL, which frees them.
    Column("name", String(32), unique=True),
    Column("listing", String(64), unique=True),
    Column("plain", LargeBinary),
    Column("sealed", LargeBinary, info={"sealed": True}),
)

card_versions = Table(
    "card_versions",
    metadata,
    Column("agent_id", String(32), primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("seen_at", BigInteger, nullable=False),
    Column("served", Boolean, nullable=False),
    Column("edition", LargeBinary, nullable=False),
    Column("original", LargeBinary, nullable=False),
)

# What changes too often to be part of the record. A node claims a probe or a refresh by moving its `_turn`.
agent_status = Table(
    "agent_status",
    metadata,
    Column("agent_id", String(32), primary_key=True),
    Column("probe_turn", BigInteger, nullable=False, index=True),
    Column("refresh_turn", BigInteger, nullable=False, index=True),
    Column("state", String(16), nullable=False),
    Column("latency_ms", Float),
    Column("probed_at", BigInteger),
    Column("last_error", Text),
    Column("last_error_at", BigInteger),
    Column("refreshed_at", BigInteger),
    Column("refresh_error", Text),
    Column("card_url", Text),
    Column("etag", Text),
)

agent_repairs = Table(
    "agent_repairs",
    metadata,
    Column("agent_id", String(32), primary_key=True),
    Column("kind", String(100), primary_key=True),
    Column("total", BigInteger, nullable=False),
)

conformance_runs = Table(
    "conformance_runs",
    metadata,
    Column("agent_id", String(32), primary_key=True),
    Column("started_at", BigInteger, nullable=False),
    Column("outcome", ContentBytes),  # NULL while the run lasts.
    Column("judged", ContentBytes),  # The outcome of the last run that gave a verdict.
)

# For search by meaning. Any row can be made again from a card.
embeddings = Table(
    "embeddings",
    metadata,
    Column("model", String(32), primary_key=True),
    Column("text_hash", String(64), primary_key=True),
    Column("made_at", BigInteger, nullable=False),
    Column("vector", LargeBinary, nullable=False),
)

signing_keys = Table(
    "signing_keys",
    metadata,
    Column("generation", Integer, primary_key=True, autoincrement=False),
    Column("private_key", LargeBinary, nullable=False, info={"sealed": True}),
    Column("retires_at", BigInteger),
)

# A row outlives its key, so that a pin can be followed from a key that has long been deleted.
key_successions = Table(
    "key_successions",
    metadata,
    Column("generation", Integer, primary_key=True, autoincrement=False),
    Column("succession", Text, nullable=False),
)

# Those that were added through the API.
catalogs = Table(
    "catalogs",
    metadata,
    Column("name", String, primary_key=True),
    Column("sealed", LargeBinary, info={"sealed": True}),  # NULL once removed: every node then removes its agents.
)

partners = Table(
    "partners",
    metadata,
    Column("caller_id", String, primary_key=True),
    Column("key_id", String, nullable=False),
    Column("code_digest", LargeBinary),
    Column("code_expires_at", BigInteger),
    Column("accepted_at", BigInteger),
    Column("url", Text),
    Column("signing_key", Text),
    Column("former_key", Text),
    Column("repinned_at", BigInteger),
)
