"""CPU per task and per streamed event, for each peer in the same run.

Peers take turns in each round, so that a busy moment of the machine falls on all of them. The median is reported.
"""

import argparse
import asyncio
import contextlib
import functools
import json
import statistics
import time
from collections import defaultdict

from benchmarks.loads import blocking_tasks, streamed_events
from benchmarks.peers import PEERS, run_module
from waybill.cli.output import print_table

# A measure's name, its load, and how many units make one round.
MEASURES = {
    "task": (blocking_tasks, 2_000),
    "event-of-2000": (functools.partial(streamed_events, chunks=2_000), 20_000),
    "event-of-20000": (functools.partial(streamed_events, chunks=20_000), 20_000),
}


def measure(load, count, target):
    cpu, wall = target.cpu_seconds(), time.perf_counter()
    done = asyncio.run(load(target, count))
    return (target.cpu_seconds() - cpu) / done * 1e6, done / (time.perf_counter() - wall)


def run(peers, measures, rounds):
    with contextlib.ExitStack() as stack:
        agent = stack.enter_context(run_module("benchmarks.stub_agent"))
        targets = {name: stack.enter_context(PEERS[name](agent.url)) for name in peers}
        for name in measures:
            load, count = MEASURES[name]
            samples = defaultdict(list)
            for target in targets.values():
                measure(load, count // 10, target)  # To warm up.
            for _ in range(rounds):
                for peer, target in targets.items():
                    samples[peer].append(measure(load, count, target))
            for peer, taken in samples.items():
                cpu, rate = zip(*taken, strict=True)
                yield {
                    "measure": name,
                    "peer": peer,
                    "cpuMicroseconds": statistics.median(cpu),
                    "range": [min(cpu), max(cpu)],
                    "perSecond": statistics.median(rate),
                }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["relay", "waybill"])
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    results = list(run(options.peers, options.measures, options.rounds))
    if options.json:
        print(json.dumps(results))
        return
    first = {result["measure"]: result["cpuMicroseconds"] for result in reversed(results)}
    print_table(
        ["measure", "peer", "cpu (microseconds)", "range", f"to {options.peers[0]}", "per second"],
        [
            [
                result["measure"],
                result["peer"],
                f"{result['cpuMicroseconds']:,.1f}",
                "{:,.0f} to {:,.0f}".format(*result["range"]),
                f"{result['cpuMicroseconds'] / first[result['measure']]:.1f}x",
                f"{result['perSecond']:,.0f}",
            ]
            for result in results
        ],
    )


if __name__ == "__main__":
    main()
