"""The CPU that detectors and encryption add to a task, as ratios from one run: `python -m benchmarks.safeguards`.

A gateway for each setting runs beside one with none. They take turns at blocking tasks, in many short rounds and a
shuffled order, and each round's CPU is divided by the plain gateway's in the same round. The median is reported.
"""

import argparse
import asyncio
import contextlib
import random
import statistics

from benchmarks.loads import blocking_tasks, lasting, until_indexed
from benchmarks.peers import waybill
from benchmarks.targets import run_module
from waybill.terminal import print_table

_DETECT = 'detect = ["secret", "email", "card_number", "iban"]'
SETTINGS = {
    "none": "",
    "detectors on send": f"policies.all = {{ {_DETECT} }}",
    "detectors on send and result": f'policies.all = {{ {_DETECT}, on = ["send", "result"] }}',
    "encrypt_content": "encrypt_content = true",
}
_SENTENCE = "Please look into order 20417 from 3 March, which has not arrived, and tell the customer when it will. "


def cpu_per_task(target, seconds, prose):
    before = target.cpu_seconds()
    count = len(asyncio.run(blocking_tasks(target, lasting(seconds), words=prose)))
    asyncio.run(until_indexed(target))
    return (target.cpu_seconds() - before) / count


def run(names, rounds, seconds, prose):
    """Gives the CPU seconds per task of each round, by setting."""
    samples, rng = {name: [] for name in names}, random.Random(0)
    with run_module("benchmarks.stub_agent") as agent, contextlib.ExitStack() as stack:
        targets = {name: stack.enter_context(waybill(agent.url, config=SETTINGS[name])) for name in names}
        for target in targets.values():
            cpu_per_task(target, seconds, prose)  # To warm up.
        for _ in range(rounds):
            for name in rng.sample(names, len(names)):
                samples[name].append(cpu_per_task(targets[name], seconds, prose))
    return samples


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.safeguards", description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=1.5, help="how long a round loads each gateway")
    parser.add_argument("--characters", type=int, default=500, help="of prose in each message, and in each answer")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2.")
    prose = (_SENTENCE * (options.characters // len(_SENTENCE) + 1))[: options.characters]
    samples, rows = run(list(SETTINGS), options.rounds, options.seconds, prose), []
    for name, taken in samples.items():
        ratios = [each / plain for each, plain in zip(taken, samples["none"], strict=True)]
        low, median, high = statistics.quantiles(ratios, method="inclusive")
        rows.append([name, f"{statistics.median(taken) * 1e6:,.0f}", f"{median:.3f}", f"{low:.3f} to {high:.3f}"])
    print_table(["setting", "CPU per task (µs)", "ratio to none", "middle half of the rounds"], rows)


if __name__ == "__main__":
    main()
