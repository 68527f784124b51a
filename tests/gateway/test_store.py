"""The store's queries stay cheap however many finished tasks it holds."""

import re

import pytest
from sqlalchemy import event

from a2a_wire.types import TaskState
from foundation.database import Database
from foundation.engines import sqlite_engine
from gateway.store import leases, listing, maintenance
from gateway.store.capacity import OpenTasks
from gateway.store.listing import Selection
from gateway.store.tables import tasks

MINE = {"caller_ids": ["me"], "agent_ids": ["it"]}
ANY_OPEN = "ix_tasks_(open|active)"  # Either holds the unfinished tasks alone.


def lists(**selection):
    return lambda database: database.read(lambda connection: listing.page(connection, Selection(**selection), "", 50))


def counts(column):
    open_tasks = OpenTasks(column, several_nodes=False)
    return lambda database: database.read(lambda connection: open_tasks.is_full(connection, "it", 1))


@pytest.mark.parametrize(
    ("query", "index"),
    [
        (lists(**MINE), "ix_tasks_agent"),
        (lists(caller_ids=["me"]), "ix_tasks_caller"),
        (lists(**MINE, context_id="chat"), "ix_tasks_context"),
        (lists(**MINE, state=TaskState.WORKING), "ix_tasks_open"),
        (lists(held=True), ANY_OPEN),
        (counts(tasks.c.caller_id), "ix_tasks_open"),
        (counts(tasks.c.active_agent_id), "ix_tasks_active"),
        (lambda database: database.read(maintenance.agents_at_work), "ix_tasks_active"),
        (lambda database: database.read(lambda connection: maintenance.stalled_roots(connection, 1)), ANY_OPEN),
        (lambda database: database.write(lambda connection: leases.claim(connection, "n", None, 1)), "ix_tasks_due"),
    ],
)
async def test_sqlite_finds_tasks_by_the_index_meant_for_it(tmp_path, query, index):
    plans = []

    def explain(connection, cursor, statement, parameters, *_):
        plans.append(cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters).fetchone()[3])

    async with Database(sqlite_engine(tmp_path / "waybill.db", "process")).open() as database:
        event.listen(database.engine, "before_cursor_execute", explain)
        await query(database)
    assert re.search(index, plans[0])


@pytest.mark.parametrize("by", ["handled_by", "agent_ids"])
async def test_sqlite_reads_only_an_agents_own_tasks_to_list_them_for_all_callers(tmp_path, by):
    steps = []

    def explain(connection, cursor, statement, parameters, *_):
        steps.extend(row[3] for row in cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters))

    async with Database(sqlite_engine(tmp_path / "waybill.db", "process")).open() as database:
        event.listen(database.engine, "before_cursor_execute", explain)
        await database.read(lambda connection: listing.counted_page(connection, Selection(**{by: ["it"]}), "", 50))
    assert [step for step in steps if step.startswith("SCAN task")] == []
    assert {"ix_tasks_agent", "ix_tasks_handed"} <= set(" ".join(steps).split())
