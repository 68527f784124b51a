"""Migrates a store to this release's schema. Safe when several nodes start at once."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine, func, select

from foundation.content.columns import cipher_of
from foundation.engines import StoreError
from foundation.statements import execute

_ADVISORY_LOCK = int.from_bytes(b"waybill")
_FORMAT = "SELECT version_num, encrypted, step IS NOT NULL FROM alembic_version, content_encryption"


def migrate(engine: Engine) -> str:
    """Gives the format that the store now has."""
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]  # Newest first.
    with engine.begin() as connection:
        if engine.dialect.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        else:
            connection.exec_driver_sql("BEGIN")  # The driver opens no transaction for DDL by itself.
        current = MigrationContext.configure(connection).get_current_revision()
        if current is not None and current not in known:
            raise StoreError(
                f"The store was written by a newer release of Waybill (format {current}) and has not been touched. "
                "Upgrade Waybill, or restore a backup made by this release."
            )
        if engine.dialect.name == "postgresql" and current not in (None, known[0]):
            connection.exec_driver_sql("LOCK TABLE alembic_version")  # Waits for every caller of `hold_format`.
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
    if engine.dialect.name == "sqlite":
        with engine.connect() as connection:  # WAL mode changes the file, so it is set after the version check.
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
    return known[0]


def hold_format(connection: Connection) -> str:
    """PostgreSQL only. Gives the store's format, and has this node encrypt content if the store does.

    Neither can change until this transaction ends.
    """
    cipher = cipher_of(connection.dialect)
    ((found, cipher.encrypts, cipher.is_converting),) = execute(connection, _FORMAT, [()])
    return str(found)


def stop_writes(connection: Connection) -> None:
    """Waits for every caller of `hold_format`, and keeps out the next until this transaction ends."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL lock_timeout = '2s'")  # Or else a dump would stop all nodes' writes.
        connection.exec_driver_sql("LOCK TABLE alembic_version")
