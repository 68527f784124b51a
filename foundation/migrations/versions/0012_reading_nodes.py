"""Which nodes are told of a task's commits."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("readers", sa.String(), nullable=False, server_default=""))
