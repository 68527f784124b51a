"""Alembic runs this file. `migrate` hands it an open transaction."""

from alembic import context

if __name__ != "foundation.migrations.env":  # Alembic loads it under another name; an import must do nothing.
    context.configure(connection=context.config.attributes["connection"])
    context.run_migrations()
