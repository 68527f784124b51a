"""Search quality on a labelled set, and speed with many agents.

    python -m benchmarks.search recall FOLDER [--model NAME] [--examples 0 3 5]
    python -m benchmarks.search speed FOLDER [--model NAME] [--agents 10000] [--distinct] [--store FILE]

FOLDER holds agents.jsonl ({name, description}) and queries.jsonl ({query, agent}). For --examples it also holds
examples.jsonl ({query, agent}), which may share no request with queries.jsonl. With --store, a run embeds only what an
earlier one has not. The speed run's cards repeat the set's texts, so few are embedded, though a query reads three
vectors for each agent all the same. --distinct makes every text differ, as a first start with real cards finds them.
"""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from sqlalchemy import func, select

from agent_cards.model import AgentCapabilities, AgentCard, AgentSkill
from foundation.database import Database
from foundation.engines import sqlite_engine
from registry.search import SearchSettings, open_search
from registry.status import StatusStore
from registry.tables import embeddings


def card(agent, skills):
    return AgentCard(
        name=agent["name"],
        description=agent["description"],
        version="1",
        supported_interfaces=[],
        capabilities=AgentCapabilities(),
        default_input_modes=[],
        default_output_modes=[],
        skills=[AgentSkill(id=each["name"], tags=[], **each) for each in skills],
    )


def everyone(agent_id):
    return True


def read(folder, name):
    return [json.loads(line) for line in (folder / f"{name}.jsonl").read_bytes().splitlines()]


def letters(text):
    return "".join(filter(str.isalnum, text.casefold()))


async def recall(options, search, find_failing, database):
    agents, queries = read(options.folder, "agents"), read(options.folder, "queries")
    examples = read(options.folder, "examples") if any(options.examples) else []
    if both := {letters(each["query"]) for each in examples} & {letters(each["query"]) for each in queries}:
        raise SystemExit(f"{len(both)} examples are among the queries. Take them out of one file.")
    for count in options.examples:
        for agent in agents:
            own = [each["query"] for each in examples if each["agent"] == agent["name"]]
            search.put(agent["name"], agent["name"], card(agent, [agent]), own[:count])
        await search.caught_up()
        found = 0
        for each in queries:
            hits = await search.search(each["query"], everyone, 5, find_failing)
            found += each["agent"] in [hit.agent_id for hit in hits]
        print(f"recall@5, {count} examples: {found / len(queries):.3f} ({len(queries)} queries, {len(agents)} agents)")


async def speed(options, search, find_failing, database):
    agents, queries, rng = read(options.folder, "agents"), read(options.folder, "queries"), random.Random(0)
    rows = select(func.count()).select_from(embeddings)
    before = await database.read(lambda connection: connection.scalar(rows))
    wall, cpu = time.perf_counter(), time.process_time()
    for number in range(options.agents):
        suffix = f" {number}" if options.distinct else ""
        own, *skills = ({**each, "description": each["description"] + suffix} for each in rng.sample(agents, 3))
        search.put(str(number), f"agent-{number}", card(own, skills))
    print(
        f"indexing {options.agents} agents: {time.perf_counter() - wall:.1f} s, CPU {time.process_time() - cpu:.1f} s"
    )
    if options.model:
        wall, cpu = time.perf_counter(), time.process_time()
        await search.caught_up()
        await search.search("first", everyone, 1, find_failing)
        made = await database.read(lambda connection: connection.scalar(rows)) - before
        print(f"vectors ({made} new): {time.perf_counter() - wall:.1f} s, CPU {time.process_time() - cpu:.1f} s")
    times = {"wall": [], "CPU": []}
    for each in rng.sample(queries, min(len(queries), 200)):
        wall, cpu = time.perf_counter(), time.process_time()
        await search.search(each["query"], everyone, 20, find_failing)
        times["wall"].append((time.perf_counter() - wall) * 1000)
        times["CPU"].append((time.process_time() - cpu) * 1000)
    for clock, taken in times.items():
        median, p95 = statistics.median(taken), statistics.quantiles(taken, n=20)[-1]
        print(f"query, {clock}: median {median:.1f} ms, p95 {p95:.1f} ms")


async def run(options, store):
    async with (
        Database(sqlite_engine(store, "process")).open() as database,
        open_search(SearchSettings(model=options.model), database) as search,
    ):
        measure = recall if options.measure == "recall" else speed
        await measure(options, search, StatusStore(database, None).failing, database)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["recall", "speed"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--examples", type=int, nargs="+", default=[0], help="how many each agent is given")
    parser.add_argument("--agents", type=int, default=10_000)
    parser.add_argument("--distinct", action="store_true")
    parser.add_argument("--store", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(options, options.store or Path(folder, "waybill.db")))


if __name__ == "__main__":
    main()
