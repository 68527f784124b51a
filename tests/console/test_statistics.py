from functools import partial

from gateway.store.statistics import summarise
from gateway.store.tables import tasks

SECOND = 10**6


async def store(database, *rows):
    blank = {column.name: column.type.python_type() for column in tasks.c if not column.nullable}
    blank |= {column.name: None for column in tasks.c if column.nullable} | {
        "context_id": "",
        "terms": b"",
        "progress": b"",
    }
    blank |= {"caller_id": "me", "agent_id": "a", "seq": 1, "state": "completed"}
    await database.write(lambda connection: connection.execute(tasks.insert(), [blank | row for row in rows]).close())


def ended(number, **fields):
    at = number * SECOND
    return {"id": f"task-{number}", "updated_at": at, "ended_at": at, "spent_usd": number * 10_000, **fields}


async def summary_of(database, **options):
    return await database.read(partial(summarise, **{"since": 0, "until": 100 * SECOND, "slices": 2, **options}))


async def test_percentiles_and_volume_are_of_the_period_or_of_its_newest_tasks(database):
    await store(database, *map(ended, range(1, 121)))
    whole, newest = await summary_of(database), await summary_of(database, most=20)
    assert (whole.total.seconds, whole.agents["a"].cost, whole.cut_short) == ((50, 95), (0.5, 0.95), False)
    assert [each.tasks for each in whole.volume] == [50, 50]
    assert (newest.total.tasks, newest.since, newest.cut_short) == (20, 81 * SECOND, True)


async def test_failures_have_reasons_and_delegated_spending_counts_once(database):
    await store(
        database,
        ended(10, state="failed", reason="budget"),
        ended(4, path="task-10/", agent_id="b", state="failed"),
        ended(2, caller_id="other", state="failed", reason="budget"),
        ended(1, state="working", ended_at=None, spent_usd=0),
    )
    every = await summary_of(database)
    assert (every.failures, every.total.usd, every.total.open) == ([("budget", 2), ("failed", 1)], 0.12, 1)
    assert (await summary_of(database, caller_id="me")).total.tasks == 3
    assert (await summary_of(database, agent_ids=["b"])).total.usd == 0.04
