"""The conversations of chat clients."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "chats",
        sa.Column("context_id", sa.String(), nullable=False),
        sa.Column("asked", sa.LargeBinary(), nullable=False),
        sa.Column("replied", sa.LargeBinary()),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("context_id", name="pk_chats"),
    )
    op.create_index("ix_chats_asked", "chats", ["asked", "at"])
    op.create_index("ix_chats_replied", "chats", ["replied", "at"])
    op.create_index("ix_chats_at", "chats", ["at"])
