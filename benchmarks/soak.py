"""Whether memory stays flat under steady, mixed work: `python -m benchmarks.soak`.

Blocking tasks and streams run without a pause. Tasks are kept for a minute, so pruning runs too.
"""

import argparse
import asyncio
import statistics

from benchmarks.loads import blocking_tasks, lasting, streamed_events
from benchmarks.peers import waybill
from benchmarks.targets import run_module

_WARM_UP = 0.2
"""The share of the run in which caches fill. It is left out of the trend."""


async def work(target, seconds):
    took, chunks = await asyncio.gather(
        blocking_tasks(target, lasting(seconds)), streamed_events(target, lasting(seconds), chunks=100)
    )
    return len(took) + chunks // 100


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    minutes = parser.parse_args().minutes
    tasks, samples, steps = 0, [], 20
    with (
        run_module("benchmarks.stub_agent") as agent,
        waybill(agent.url, config=f"retention_days = {1 / 1440}") as target,
    ):
        for step in range(1, steps + 1):
            tasks += asyncio.run(work(target, minutes * 60 / steps))
            samples.append((tasks, mebibytes := target.memory() / 2**20))
            print(f"{minutes * step / steps:5.1f} min {tasks:10,} tasks {mebibytes:7.1f} MiB", flush=True)
    slope, _ = statistics.linear_regression(*zip(*samples[int(steps * _WARM_UP) :], strict=True))
    print(f"Trend after the warm-up: {slope * 2**20:+.1f} bytes a task.")


if __name__ == "__main__":
    main()
