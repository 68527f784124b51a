"""The last conformance run that gave a verdict, kept while later runs are under way or cannot judge the agent."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("conformance_runs", sa.Column("judged", sa.LargeBinary()))
    op.execute("UPDATE conformance_runs SET judged = outcome")
