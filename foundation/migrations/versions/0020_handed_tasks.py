"""An index of the tasks that have been handed to another agent than their first."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    is_handed = sa.text("active_agent_id <> agent_id AND active_agent_id <> ''")
    op.create_index("ix_tasks_handed", "tasks", ["active_agent_id"], sqlite_where=is_handed, postgresql_where=is_handed)
