"""Whether the store encrypts its content, the form and place of each blob, and the callers of deleted parents."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_table(
        "content_encryption",
        sa.Column("id", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("encrypted", sa.Boolean(), nullable=False),
        sa.Column("wanted_until", sa.BigInteger(), nullable=False),
        sa.Column("step", sa.String()),
        sa.Column("last_key", sa.String()),
        sa.PrimaryKeyConstraint("id", name="pk_content_encryption"),
    )
    op.execute("INSERT INTO content_encryption (id, encrypted, wanted_until) VALUES (1, false, 0)")
    op.add_column("blobs", sa.Column("encrypted", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("blobs", sa.Column("stored_as", sa.String()))
    op.create_index("ix_blobs_stored_as", "blobs", ["stored_as"])
    op.create_table(
        "expired_parents",
        sa.Column("root_id", sa.String(), nullable=False),
        sa.Column("task_id", sa.String(), nullable=False),
        sa.Column("caller_id", sa.String(), nullable=False),
        sa.Column("subject_id", sa.String()),
        sa.PrimaryKeyConstraint("root_id", "task_id", name="pk_expired_parents"),
    )
