"""What get, list and send cost with 1,000 tasks stored and with 1,000,000: `python -m benchmarks.large_store`.

A thousand tasks are sent through each server. In the large store, their rows are then copied under older ids and
times, all for the same caller and agent. The two servers are measured alternately, and the figures are their CPU time.

With `--search`, it gives instead how long each kind of search takes in the large store, by the clock and in CPU.
"""

import argparse
import asyncio
import contextlib
import random
import statistics
import tempfile
import time
from collections import defaultdict

from sqlalchemy import BigInteger, Column, MetaData, String, Table, func, insert, select, true, update

from benchmarks.loads import WrongReply, blocking_tasks, call, lasting, session_with
from benchmarks.peers import NO_RATE_LIMIT
from benchmarks.targets import Target, cpu_seconds, run_module
from foundation import audit
from foundation.engines import postgres_engine, sqlite_engine
from foundation.times import to_time
from gateway.store import tables
from tests.support.postgres import Cluster, find_postgres
from tests.support.server import Server, state_of
from tests.support.waiting import wait_for
from waybill.locations import STORE
from waybill.terminal import print_table

SENT = 1000
_TIMES = ("at", "created_at", "updated_at", "touched_at", "ended_at")
_SEARCHED = (tables.tasks, tables.summaries, tables.task_words)
_COPIED = (*_SEARCHED, tables.events, tables.commands, tables.idempotency, tables.contexts, audit.entries)
_PREFIX = 8
_US_PER_PREFIX = 65_536_000
_WORDS = "Please check whether this invoice from our supplier matches the order and its delivery note"


def multiply(engine, times, copied_tables=_COPIED):
    """Copies the stored tasks, and gives all ids. A copy's id differs from its original's in the first digits only."""
    copies = Table("copies", MetaData(), Column("prefix", String), Column("age", BigInteger), prefixes=["TEMPORARY"])
    is_sqlite = engine.dialect.name == "sqlite"

    def copied(column):
        if column.name in ("id", "task_id", "context_id"):
            return copies.c.prefix + func.substr(column, _PREFIX + 1)
        if column.name == "key":
            return func.randomblob(20) if is_sqlite else func.sha256(func.uuid_send(func.gen_random_uuid()))
        return column - copies.c.age if column.name in _TIMES else column

    with engine.begin() as connection:
        copies.create(connection)
        first = connection.scalar(select(func.min(tables.tasks.c.id)))
        for steps in range(1, times):  # An id begins with the time, so each is moved back with its task.
            prefix = f"{int(first[:_PREFIX], 16) - steps:0{_PREFIX}x}"
            connection.execute(insert(copies).values(prefix=prefix, age=steps * _US_PER_PREFIX))
        connection.execute(update(tables.summary_position).values(task_id=first))
        for table in copied_tables:
            columns = [column for column in table.c if column is not audit.entries.c.id]
            rows = select(*map(copied, columns)).select_from(copies.join(table, true())).order_by(copies.c.prefix)
            connection.execute(insert(table).from_select(columns, rows))
        connection.execute(update(tables.task_counts).values(tasks=tables.task_counts.c.tasks * times))
        if not is_sqlite:
            connection.exec_driver_sql("ANALYZE")  # As autovacuum would have.
        return list(connection.scalars(select(tables.tasks.c.id)))


async def gets(target, iterations, ids):
    async def get(session):
        task = await call(session, target, "GetTask", {"id": (task_id := random.choice(ids))})
        return task["id"][_PREFIX:] == task_id[_PREFIX:] and state_of(task) == "completed"

    return await _repeat(target, iterations, get)


async def lists(target, iterations, ids):
    async def first_page(session):
        page = await call(session, target, "ListTasks", {})
        return len(page["tasks"]) == 50 and page["totalSize"] >= len(ids)

    return await _repeat(target, iterations, first_page)


async def sends(target, iterations, ids):
    return len(await blocking_tasks(target, iterations))


async def _repeat(target, iterations, request):
    count = 0
    async with session_with(target) as session:
        for _ in iterations:
            if not await request(session):
                raise WrongReply(request.__name__)
            count += 1
    return count


@contextlib.contextmanager
def store_of(size, agent, cluster=None, *, sent=SENT):
    with _filled(size, agent, cluster, sent, _COPIED) as (_, target, ids):
        yield target, ids


@contextlib.contextmanager
def _filled(size, agent, cluster, sent, copied_tables, *, encrypted=False):
    """For searches, one task in each `sent` is rejected for its budget."""
    options = {"database": cluster and cluster.new_database(), "env": {"WAYBILL_ENCRYPT_CONTENT": str(encrypted)}}
    with tempfile.TemporaryDirectory() as folder, Server(folder, config=NO_RATE_LIMIT, **options) as server:
        url, key = server.agent_url(server.register(agent.url)), server.key()
        target, is_for_search = Target(url, server.process.pid, server.headers(key)), copied_tables is _SEARCHED
        asyncio.run(blocking_tasks(target, range(sent - is_for_search), words=_WORDS))
        if is_for_search:
            priced = server.register(agent.url, priceUsd=2)
            server.send(priced, _WORDS, key=key, metadata={"waybill": {"budget": {"usd": 1}}})
        wait_for(lambda: server.api("GET", "/tasks?q=invoice")["total"] == sent)
        server.stop()
        engine = postgres_engine(options["database"]) if cluster else sqlite_engine(server.data_dir / STORE)
        ids = multiply(engine, size // sent, copied_tables)
        engine.dispose()
        yield server, Target(url, server.start().process.pid, target.headers), ids


def searches(size, agent, cluster=None, *, sent=SENT, encrypted=False, rounds=5):
    """Gives each search's total, median seconds and mean seconds of CPU, as an admin."""
    with _filled(size, agent, cluster, sent, _SEARCHED, encrypted=encrypted) as (server, target, ids):
        newest = server.api("GET", "/tasks?state=completed")["tasks"][0]
        rare = server.api("GET", "/tasks?reason=budget")["tasks"][0]["agent"]
        long_ago = to_time(int(sorted(ids)[size // 10][:_PREFIX], 16) * _US_PER_PREFIX).isoformat()
        queries = {
            "no filter": {},
            "a word that no task has": {"q": "quince"},
            "a word in 1 task of 1,000": {"q": newest["summary"][-12:]},
            "two words in every task": {"q": "supplier invoice"},
            "a short id": {"q": newest["id"][-8:]},
            "an agent with 1 task in 1,000": {"agent": rare},
            "an agent with no tasks": {"agent": server.register(agent.url)},
            "a rare agent and a word": {"agent": rare, "q": "invoice"},
            "a reason": {"reason": "budget"},
            "a reason and a word": {"reason": "budget", "q": "invoice"},
            "a word, in the oldest tenth": {"q": "invoice", "until": long_ago},
        }
        figures = {}
        for name, query in queries.items():
            took, before = [], _used(target, cluster)
            for _ in range(rounds):
                began = time.perf_counter()
                total = server.request("GET", "/api/v1/tasks", params=query).json()["total"]
                took.append(time.perf_counter() - began)
            figures[name] = total, statistics.median(took), (_used(target, cluster) - before) / rounds
        return figures


def _used(target, cluster):
    return target.cpu_seconds() + (cpu_seconds(cluster.pid) if cluster else 0)


def run(sizes, rounds, seconds, cluster=None):
    """Gives the median microseconds of CPU by load and size. PostgreSQL's are counted in."""
    samples = defaultdict(lambda: defaultdict(list))
    with run_module("benchmarks.stub_agent") as agent, contextlib.ExitStack() as stack:
        stores = {size: stack.enter_context(store_of(size, agent, cluster)) for size in sizes}
        for name, load in {"get": gets, "list": lists, "send": sends}.items():  # Sending, last, grows the stores.
            for size, (target, ids) in [*stores.items()] * rounds:
                before = _used(target, cluster)
                count = asyncio.run(load(target, lasting(seconds), ids))
                samples[name][size].append((_used(target, cluster) - before) / count * 1e6)
    return {name: [statistics.median(taken[size]) for size in sizes] for name, taken in samples.items()}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_store", description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000, help="in the large store; a million take 3 GB")
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--search", action="store_true")
    parser.add_argument("--encrypted", action="store_true", help="search a store that has encrypt_content")
    options = parser.parse_args()
    with Cluster(find_postgres(), durable=True) if options.postgres else contextlib.nullcontext() as cluster:
        if options.search:
            with run_module("benchmarks.stub_agent") as agent:
                found = searches(options.tasks, agent, cluster, encrypted=options.encrypted)
            rows = [
                [name, f"{total:,}", *(f"{each * 1000:,.0f}" for each in took)]
                for name, (total, *took) in found.items()
            ]
            print_table(["search", "total", "ms", "ms of CPU"], rows)
            return
        figures = run([SENT, options.tasks], rounds=5, seconds=1.5, cluster=cluster)
    rows = [
        [name, f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.2f}"] for name, (small, large) in figures.items()
    ]
    print_table(["microseconds of CPU", f"{SENT:,} tasks", f"{options.tasks:,} tasks", "ratio"], rows)


if __name__ == "__main__":
    main()
