"""Usage by day, and what each workspace has spent in each month."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    sums = ("tasks", "failed", "usd", "tokens", "unreported", "without_usd", "without_tokens")
    op.create_table(
        "usage",
        sa.Column("day", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("workspace", sa.String(), nullable=False),
        sa.Column("caller_id", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("shard", sa.Integer(), nullable=False, autoincrement=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in sums),
        sa.PrimaryKeyConstraint("day", "workspace", "caller_id", "agent_id", "shard", name="pk_usage"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "workspace_months",
        sa.Column("workspace", sa.String(), nullable=False),
        sa.Column("month", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("usd", sa.BigInteger(), nullable=False),
        sa.Column("tasks", sa.BigInteger(), nullable=False),
        sa.Column("warned_usd", sa.BigInteger()),
        sa.Column("warned_tasks", sa.BigInteger()),
        sa.PrimaryKeyConstraint("workspace", "month", name="pk_workspace_months"),
    )
