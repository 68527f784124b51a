"""The gateway's tables. Times are microseconds by the gateway's clock, and money is millionths of a dollar."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, String, Table, false, text

from foundation.content.columns import ContentBytes, ContentHash, ContentName
from foundation.database import RowLocks
from foundation.schema import metadata
from foundation.statements import Lookup

UNSUCCESSFUL = "state IN ('failed', 'canceled', 'rejected')"
"""A query must have these very words for SQLite to use their index."""
HANDED = "active_agent_id <> agent_id AND active_agent_id <> ''"
"""Likewise."""


def _partial(name: str, where: str, *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


tasks = Table(
    "tasks",
    metadata,
    Column("id", String, primary_key=True),
    Column("caller_id", String, nullable=False),
    Column("agent_id", String, nullable=False),
    Column("context_id", ContentName, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("terms", ContentBytes, nullable=False),
    Column("subject_id", String),  # The caller who first asked, if the task acts for one.
    Column("workspace", String),  # The one that pays.
    # Written by the task's one writer.
    Column("state", String, nullable=False),
    Column("reason", String),  # Why the gateway ended it.
    Column("hold", String),  # What keeps it from its agent: an approval, or a person who has taken it.
    # Where it takes up room: empty with a person, between legs and in a queue.
    # A plain task that ended in format 0001 has none.
    Column("active_agent_id", String),
    Column("seq", Integer, nullable=False),  # The last event. At 0 there is no task yet for a caller to see.
    Column("size", BigInteger, nullable=False),
    Column("updated_at", BigInteger, nullable=False),  # The last status.
    Column("touched_at", BigInteger, nullable=False),  # The last event of any kind.
    Column("ended_at", BigInteger),
    Column("progress", ContentBytes, nullable=False),
    Column("version", Integer, nullable=False),  # Counts commits, so that one whose reply was lost can be repeated.
    # Who that writer is.
    Column("node", String),
    Column("epoch", Integer, nullable=False),
    Column("wake_at", BigInteger),
    # Written by anyone, under the row's lock.
    Column("commands", Integer, nullable=False),  # The number of the last command.
    Column("inbox_bytes", BigInteger, nullable=False, server_default="0"),  # Callers' content that is not journalled.
    Column("readers", String, nullable=False, server_default=""),  # The nodes to tell of a commit, with spaces between.
    Column("pushed", Boolean, nullable=False),
    Column("has_secrets", Boolean, nullable=False, server_default=false()),
    Column("paused", Boolean, nullable=False),
    Column("root_id", String),
    Column("path", String, nullable=False),  # The ancestors' ids from the root down, each followed by a slash.
    Column("children", Integer, nullable=False),
    Column("budget_usd", BigInteger),
    Column("budget_tokens", BigInteger),
    Column("budget_tasks", BigInteger),
    Column("spent_usd", BigInteger, nullable=False),  # By the task and everything below it.
    Column("spent_tokens", BigInteger, nullable=False),
    Column("spent_tasks", BigInteger, nullable=False),
    Index("ix_tasks_caller", "caller_id", "updated_at"),
    Index("ix_tasks_agent", "caller_id", "agent_id", "updated_at"),
    Index("ix_tasks_context", "context_id", "caller_id", "agent_id"),
    Index("ix_tasks_updated", "updated_at"),
    _partial("ix_tasks_open", "ended_at IS NULL", "caller_id", "agent_id", "state", "ended_at"),
    _partial("ix_tasks_active", "ended_at IS NULL", "active_agent_id"),
    _partial("ix_tasks_handed", HANDED, "active_agent_id"),
    _partial("ix_tasks_held", "node IS NOT NULL", "node"),
    _partial("ix_tasks_due", "wake_at IS NOT NULL", "wake_at"),
    _partial("ix_tasks_tree", "root_id IS NOT NULL", "root_id"),
    _partial("ix_tasks_subject", "subject_id IS NOT NULL", "subject_id"),
    _partial("ix_tasks_unsuccessful", UNSUCCESSFUL, "updated_at", "state", "reason"),
    _partial("ix_tasks_workspace", "workspace IS NOT NULL AND ended_at IS NULL", "workspace"),
)

summaries = Table(
    "summaries",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("summary", ContentBytes, nullable=False),
    sqlite_with_rowid=False,
)

# A search reads all of this table, so it holds nothing else.
task_words = Table(
    "task_words",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("hashes", String, nullable=False),  # Keyed and sorted, with spaces between.
    sqlite_with_rowid=False,
)

# One row. Every task with a lower id has its summary and its words.
summary_position = Table(
    "summary_position",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("task_id", String, nullable=False),
)

_TASK_ROWS = Lookup(tasks.c.id)


def task_locks(*task_ids: str) -> RowLocks:
    """For a write that locks these tasks' rows, or rows that belong to them."""
    return RowLocks(_TASK_ROWS, task_ids)


# Deleted tasks that had others below them, so that erasing their callers still finds those. A row goes with its tree.
expired_parents = Table(
    "expired_parents",
    metadata,
    Column("root_id", String, primary_key=True),
    Column("task_id", String, primary_key=True),
    Column("caller_id", String, nullable=False),
    Column("subject_id", String),
)

task_secrets = Table(
    "task_secrets",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("value", LargeBinary, nullable=False, info={"sealed": True}),
)

captures = Table(
    "captures",
    metadata,
    Column("id", String, primary_key=True),
    Column("task_id", String, nullable=False, index=True),
    Column("agent_id", String, nullable=False),
    Column("number", Integer, nullable=False),
    Column("expires_at", BigInteger, nullable=False, index=True),
    Column("exchange", ContentBytes, nullable=False),  # A `WireExchange`.
)

# How many tasks a caller can see, so that a listing's total needs no count. Nodes keep to shards so as not to queue.
task_counts = Table(
    "tallies",
    metadata,
    Column("caller_id", String, primary_key=True),
    Column("agent_id", String, primary_key=True),
    Column("shard", Integer, primary_key=True, autoincrement=False),
    Column("tasks", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# The tasks that have ended, by the day on which they were started. On PostgreSQL, each process has a shard of its own.
usage = Table(
    "usage",
    metadata,
    Column("day", Integer, primary_key=True, autoincrement=False),  # Since 1970.
    Column("workspace", String, primary_key=True),  # Empty for none.
    Column("caller_id", String, primary_key=True),  # Empty for those who have been erased.
    Column("agent_id", String, primary_key=True),
    Column("shard", Integer, primary_key=True, autoincrement=False),
    Column("tasks", BigInteger, nullable=False),
    Column("failed", BigInteger, nullable=False),
    Column("usd", BigInteger, nullable=False),
    Column("tokens", BigInteger, nullable=False),
    Column("unreported", BigInteger, nullable=False),
    Column("without_usd", BigInteger, nullable=False),
    Column("without_tokens", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

workspace_months = Table(
    "workspace_months",
    metadata,
    Column("workspace", String, primary_key=True),
    Column("month", Integer, primary_key=True, autoincrement=False),  # Its first day, since 1970.
    Column("usd", BigInteger, nullable=False),
    Column("tasks", BigInteger, nullable=False),
    Column("warned_usd", BigInteger),  # The limit that an alert has warned of. A new limit gets a new alert.
    Column("warned_tasks", BigInteger),
)

events = Table(
    "events",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("at", BigInteger, nullable=False),
    Column("is_artifact", Boolean, nullable=False),
    Column("payload", ContentBytes, nullable=False),  # A StreamResponse of A2A 1.0.
    Column("history", ContentBytes),  # Messages that joined the history with this event.
)

commands = Table(
    "commands",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),  # 0 is the message that started the task.
    Column("payload", ContentBytes, nullable=False),
    Column("outcome", ContentBytes),
)

# Idempotency keys: each names the command that the first message with that key became.
idempotency = Table(
    "repeats",
    metadata,
    Column("key", ContentHash, primary_key=True),
    Column("task_id", String, nullable=False),
    Column("number", Integer, nullable=False),
    Column("at", BigInteger, nullable=False, index=True),
    sqlite_with_rowid=False,
)

contexts = Table(
    "contexts",
    metadata,
    Column("context_id", ContentName, primary_key=True),
    Column("caller_id", String, primary_key=True),  # `TaskRecord.asker_id`
    Column("agent_id", String, primary_key=True),
    Column("remote", ContentBytes, nullable=False),
    Column("backend", String),  # The one that has the conversation, if the agent has several.
    sqlite_with_rowid=False,
)

cookie_jars = Table(
    "cookie_jars",
    metadata,
    Column("context_id", ContentName, primary_key=True),
    Column("caller_id", String, primary_key=True),  # `TaskRecord.asker_id`
    Column("agent_id", String, primary_key=True),
    Column("origin", String, primary_key=True),
    Column("jar", LargeBinary, nullable=False, info={"sealed": True}),
)

# The conversations of chat clients, found by keyed hashes of their histories. See `adapters/completions`.
chats = Table(
    "chats",
    metadata,
    Column("context_id", ContentName, primary_key=True),  # As in `tasks`, so that the two can be compared.
    Column("asked", LargeBinary, nullable=False),  # The history in the latest request.
    Column("replied", LargeBinary),  # The history up to the latest reply.
    Column("at", BigInteger, nullable=False),
    Column("state", LargeBinary, nullable=False),
    Index("ix_chats_asked", "asked", "at"),
    Index("ix_chats_replied", "replied", "at"),
    Index("ix_chats_at", "at"),
)

files = Table(
    "files",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("key", ContentName, primary_key=True),
    Column("agent_id", String, nullable=False),
    Column("url", ContentBytes, nullable=False),
    Column("address", String, nullable=False, server_default=""),  # Of the replica that has it.
)

# The legs that have ended within the last hour, at agents that have backends.
backend_results = Table(
    "backend_results",
    metadata,
    Column("ended_at", BigInteger, primary_key=True, autoincrement=False),
    Column("task_id", String, primary_key=True),
    Column("leg", Integer, primary_key=True, autoincrement=False),
    Column("agent_id", String, nullable=False),
    Column("url", String, nullable=False),
    Column("worked", BigInteger, nullable=False),
    Column("failed", Boolean, nullable=False),
    Index("ix_backend_results_agent", "agent_id", "url", "ended_at"),
)

webhooks = Table(
    "webhooks",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("id", ContentName, primary_key=True),
    Column("config", LargeBinary, nullable=False, info={"sealed": True}),
    Column("origin", ContentName, nullable=False),
    Column("version", String, nullable=False),
    Column("seq", Integer, nullable=False),  # The last event delivered: the journal after it is the outbox.
    Column("failures", Integer, nullable=False),
    Column("due_at", BigInteger),
    Column("node", String),
    _partial("ix_webhooks_due", "due_at IS NOT NULL", "due_at"),
)

queue = Table(
    "queue",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("agent_id", String, nullable=False),
    Column("caller_id", String, nullable=False),
    Column("since", BigInteger, nullable=False),  # When its leg opened, which gives its place in its caller's line.
    Column("retry_at", BigInteger, nullable=False),
    Column("turn_at", BigInteger, nullable=False),
    Column("for_room", Boolean, nullable=False),  # The agent was full when it came.
    Column("called", Boolean, nullable=False),
    Index("ix_queue_line", "agent_id", "caller_id", "since", "task_id"),
    Index("ix_queue_room", "agent_id", "for_room", "called"),
)

waits = Table(
    "waits",
    metadata,
    Column("id", String, primary_key=True),
    Column("root_id", String, nullable=False, index=True),
    Column("task_id", String, nullable=False),
    Column("targets", String, nullable=False),  # Task ids, with spaces between.
    Column("needs_all", Boolean, nullable=False),
    Column("until", BigInteger, nullable=False),
)

nodes = Table(
    "nodes",
    metadata,
    Column("id", String, primary_key=True),
    Column("expires_at", BigInteger, nullable=False),  # By the database's clock, which all nodes share.
)
