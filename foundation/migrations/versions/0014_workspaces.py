"""The workspaces that are made through the API, a key's workspace, and the one that pays for a task."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "workspaces",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("settings", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_workspaces"),
    )
    op.add_column("keys", sa.Column("workspace", sa.String()))
    op.add_column("tasks", sa.Column("workspace", sa.String()))
    is_open = sa.text("workspace IS NOT NULL AND ended_at IS NULL")
    op.create_index("ix_tasks_workspace", "tasks", ["workspace"], sqlite_where=is_open, postgresql_where=is_open)
