"""What a task, an event and an open stream cost in each peer, in one run: `python -m benchmarks.cost`.

Each measure has many short rounds, in which the peers take turns in a shuffled order. So a busy moment of the machine,
or what one peer leaves the disk to do, falls on all of them alike. The median is reported.
"""

import argparse
import asyncio
import contextlib
import json
import random
import statistics
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks.loads import blocking_tasks, held_streams, lasting, streamed_events, token_streams, until_indexed
from benchmarks.peers import PEERS
from benchmarks.stub_agent import TOKENS_A_SECOND
from benchmarks.targets import NotInstalled, cpu_seconds, run_module
from foundation.open_files import raise_open_file_limit
from waybill.terminal import print_table

FIGURES = {
    "task": "CPU per blocking task (µs)",
    "database": "PostgreSQL's CPU per task (µs)",
    "rate": "tasks a second",
    "latency": "added latency (µs)",
    "event-2000": "CPU per event, of 2,000 (µs)",
    "event-20000": "CPU per event, of 20,000 (µs)",
    "token": "CPU per token, at 20 a second (µs)",
    "token-delay": "a token's added delay, 99th percentile (µs)",
    "stream": "memory per held stream (KiB)",
    "busy-latency": "a send while they are held (µs)",
    "idle": "idle memory (MiB)",
    "ready": "time until ready (ms)",
}


async def tasks(target, seconds):
    pids = {"task": target.pid} | ({"database": target.database_pid} if target.database_pid else {})
    await until_indexed(target)
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    connections = 32 * target.workers
    took = await blocking_tasks(target, lasting(seconds), connections)
    await until_indexed(target)
    cpu = {name: (cpu_seconds(pid) - before[name]) / len(took) * 1e6 for name, pid in pids.items()}
    return cpu | {"rate": connections / statistics.mean(took)}


async def latency(target, seconds):
    return statistics.median(await blocking_tasks(target, lasting(seconds), connections=1)) * 1e6


async def added_latency(agent, target, seconds):
    return {"latency": await latency(target, seconds / 2) - await latency(agent, seconds / 10)}


async def events(target, seconds):
    figures = {}
    for chunks in (2_000, 20_000) if target.streams else ():
        before = target.cpu_seconds()
        count = await streamed_events(target, lasting(seconds / 2), chunks)
        figures[f"event-{chunks}"] = (target.cpu_seconds() - before) / count * 1e6
    return figures


async def tokens(agent, streams, target, seconds):
    if not target.streams:
        return {}
    count, before = round(2 * seconds * TOKENS_A_SECOND), target.cpu_seconds()
    delays = await token_streams(target, streams, count)
    cpu, direct = target.cpu_seconds() - before, await token_streams(agent, streams, count // 3)
    added = statistics.quantiles(delays, n=100)[98] - statistics.quantiles(direct, n=100)[98]
    return {"token": cpu / len(delays) * 1e6, "token-delay": added * 1e6}


async def memory(target, streams):
    """Memory per open stream. It needs a fresh process, since memory freed by earlier work would hide the growth."""
    figures = {"ready": target.ready_seconds * 1000, "idle": target.memory() / 2**20}
    if target.streams and streams:
        await streamed_events(target, range(3), chunks=1)
        before = target.memory()
        async with held_streams(target, streams):
            figures["busy-latency"] = await latency(target, 2)
            figures["stream"] = (target.memory() - before) / streams / 1024
    return figures


def run(peers, rounds, seconds, streams, paced_streams):
    """Gives each figure's samples by peer. A peer that is not installed has none."""
    samples = {peer: defaultdict(list) for peer in peers}

    def keep(peer, figures):
        print(peer, {name: round(value, 1) for name, value in figures.items()}, file=sys.stderr)
        for name, value in figures.items():
            samples[peer][name].append(value)

    with run_module("benchmarks.stub_agent") as agent, contextlib.ExitStack() as stack:
        for peer in peers:
            with contextlib.suppress(NotInstalled), PEERS[peer](agent.url) as target:
                keep(peer, asyncio.run(memory(target, streams)))
        targets = {}
        for peer in filter(samples.get, peers):
            targets[peer] = target = stack.enter_context(PEERS[peer](agent.url))
            keep(peer, asyncio.run(memory(target, streams=0)))
            asyncio.run(blocking_tasks(target, lasting(1)))  # To warm up.
        rng = random.Random(0)
        measures = dict.fromkeys((tasks, partial(added_latency, agent), events), rounds)
        for measure, times in (measures | {partial(tokens, agent, paced_streams): (rounds + 2) // 3}).items():
            for _ in range(times):
                for peer in rng.sample(list(targets), len(targets)):
                    keep(peer, asyncio.run(measure(targets[peer], seconds)))
    return samples


def report(figures):
    ran = [peer for peer in figures if figures[peer]]
    rows = [
        [title, *(f"{figures[peer][name]:,.0f}" if name in figures[peer] else "" for peer in ran)]
        for name, title in FIGURES.items()
    ]
    print_table(["", *ran], [row for row in rows if any(row[1:])])
    if missing := [peer for peer in figures if peer not in ran]:
        print(f"Not installed, so left out: {', '.join(missing)}.")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=1.5, help="how long a round loads each peer with tasks")
    parser.add_argument("--streams", type=int, default=5000, help="how many to hold open")
    parser.add_argument("--token-streams", type=int, default=100, help="how many bring 20 tokens a second at once")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here, for benchmarks.chart")
    options = parser.parse_args()
    raise_open_file_limit()
    samples = run(options.peers, options.rounds, options.seconds, options.streams, options.token_streams)
    figures = {peer: {name: statistics.median(taken) for name, taken in of.items()} for peer, of in samples.items()}
    report(figures)
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
