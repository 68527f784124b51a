"""Each task's summary and word hashes, which are filled in the background, and an index of unsuccessful tasks."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "summaries",
        sa.Column("task_id", sa.String(), nullable=False),
        sa.Column("summary", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("task_id", name="pk_summaries"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "task_words",
        sa.Column("task_id", sa.String(), nullable=False),
        sa.Column("hashes", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("task_id", name="pk_task_words"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "summary_position",
        sa.Column("id", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("task_id", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_summary_position"),
    )
    op.execute("INSERT INTO summary_position VALUES (1, '')")
    where = sa.text("state IN ('failed', 'canceled', 'rejected')")
    columns = ["updated_at", "state", "reason"]
    op.create_index("ix_tasks_unsuccessful", "tasks", columns, sqlite_where=where, postgresql_where=where)
