"""A seeded slice of the simulation, and the proof that its checker can fail."""

import subprocess
import sys

import pytest

from benchmarks.simulation.breakages import BREAKAGES, OF_BACKENDS, OF_POLICIES, OF_QUEUES, OF_TOKENS, OF_WORKSPACES
from benchmarks.simulation.mutation import Mutation
from benchmarks.simulation.reach import every_transition
from benchmarks.simulation.run import run_seeds
from benchmarks.simulation.world import World
from gateway.machine import journal


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def summary():
    return run_seeds(range(1, 221))


def test_no_guarantee_is_broken(summary):
    assert not summary.failures, str(summary.failures[0])
    assert summary.tasks > 5000
    assert summary.faults.total() > summary.tasks / 10


@pytest.mark.parametrize(
    "seed",
    [2251, 12302, 21279, 34610, 38859, 42303, 45361, 1430, 70908, 72562, 110583, 116868, 132747],
    ids=[
        "paused-repeat",
        "question-behind-paused-follow-up",
        "another-question-before-the-answer",
        "ended-while-paused",
        "token-between-legs",
        "person-after-a-long-wait",
        "two-questions-behind",
        "found-elsewhere-after-the-end",
        "hold-repeated-after-a-refusal",
        "question-after-an-unseen-sign-in",
        "back-with-a-long-history",
        "unreachable-while-it-moved-on",
        "refused-slowly-twice",
    ],
)
def test_a_world_that_once_broke_a_guarantee_keeps_them_all(seed):
    assert not World(seed).run()


def test_every_transition_is_reached(summary):
    missed = every_transition() - summary.reached
    for seed in range(221, 2000, 25):  # A change to the machine moves the rarest ones to other seeds.
        if missed:
            missed -= run_seeds(range(seed, seed + 25)).reached
    assert not missed


@pytest.mark.parametrize("name", BREAKAGES)
def test_a_breakage_is_caught(name):
    with BREAKAGES[name].applied():
        seeds = range(3, 1500, 3) if name in OF_BACKENDS else range(1, 2000, 4) if name in OF_QUEUES else range(1, 500)
        seeds = range(4, 2500, 5) if name in OF_TOKENS else range(5, 3500, 7) if name in OF_POLICIES else seeds
        seeds = range(2, 3500, 7) if name in OF_WORKSPACES else seeds
        failures = run_seeds(seeds, stop_at_failure=True).failures
    assert failures
    assert failures[0].violation.rule != "no exception", str(failures[0])
    assert not World(failures[0].seed).run(), "This seed fails without the breakage too."


def test_a_breakage_that_no_longer_applies_is_an_error():
    with pytest.raises(LookupError, match="no longer has"), Mutation(journal.add, "not in its source", "").applied():
        pass


def test_a_failure_prints_a_seed_that_replays_it_in_another_process():
    simulation = ("-m", "benchmarks.simulation", "--breakage", "hole-in-journal")
    run = python(*simulation, "--tasks", "1", "--seed", "7")
    assert run.returncode == 1
    heading, *trace = run.stdout.split("\n\n")[0].splitlines()
    _, seed, _, task, *_ = heading.replace(",", "").split()

    replay = python(*simulation, "--replay", seed, "--task", task)
    assert replay.returncode == 1
    assert trace
    assert "\n".join(trace) in replay.stdout


def test_the_checker_imports_nothing_of_the_gateways():
    loaded = python("-c", "import sys, benchmarks.simulation.checker; print(*sys.modules)").stdout.split()
    assert "benchmarks.simulation.checker.endings" in loaded
    assert not {name.partition(".")[0] for name in loaded} & {
        "gateway",
        "a2a_wire",
        "foundation",
        "registry",
        "pydantic",
    }
