"""The embeddings of agents' texts."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "embeddings",
        sa.Column("model", sa.String(32), primary_key=True),
        sa.Column("text_hash", sa.String(64), primary_key=True),
        sa.Column("made_at", sa.BigInteger(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
    )
