"""The short form of the fault run, and the proof that its checker can fail."""

import asyncio
import copy
import dataclasses
from collections import Counter

import pytest

from benchmarks.faults.balancer import find_nginx
from benchmarks.faults.checker import check, outcome_of
from benchmarks.faults.evidence import COMPLETED, FAILED, Sighting
from benchmarks.faults.jobs import Job, draw_jobs
from benchmarks.faults.mishaps import POSTGRES_FAULTS, SQLITE_FAULTS, draw_faults
from benchmarks.faults.run import Run
from benchmarks.faults.sabotage import SABOTAGE, sabotaged
from benchmarks.faults.site import Site
from tests.support.programs import missing
from tests.support.waiting import PATIENCE

SEED = 1


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as started:
        yield started


def evidence_of(site, jobs, faults=(), patience=PATIENCE):
    async def run():
        async with Run(site, jobs, SEED, patience) as running:
            await running.drive(faults, clients=30)
            assert running.mishaps.done == Counter(faults)
            return await running.gather_evidence()

    return asyncio.run(run())


def assert_guarantees_hold(site, kinds):
    evidence = evidence_of(site, draw_jobs(SEED, 300), draw_faults(SEED, len(kinds), kinds))
    assert check(evidence) == []
    assert Counter(map(outcome_of, evidence.stories))["completed"] > 50  # A gateway that fails them all loses none.


def test_the_guarantees_hold_on_sqlite_under_every_kind_of_fault(tmp_path):
    with Site(tmp_path) as site:
        assert_guarantees_hold(site, SQLITE_FAULTS)


def test_the_guarantees_hold_on_three_nodes_under_every_kind_of_fault(tmp_path, postgres):
    if not find_nginx():
        missing("nginx is not installed.")
    with Site(tmp_path, postgres) as site:
        assert_guarantees_hold(site, POSTGRES_FAULTS)


@pytest.fixture(scope="module")
def sound(site):
    """The evidence of one job that streams, asks and is pushed, with nothing wrong."""
    evidence = evidence_of(site, [Job(0, chunks=3, asks=True, webhook="first")])
    assert (check(evidence), outcome_of(evidence.stories[0])) == ([], "completed")
    return evidence


@pytest.mark.parametrize(("number", "rule"), list(enumerate(SABOTAGE, 1)))
def test_a_gateway_that_breaks_a_guarantee_is_caught(site, sound, number, rule):
    job = Job(number, chunks=4, asks=rule == "hanging", repeats=True, webhook="first")
    with sabotaged(site.nodes[0], rule):
        evidence = evidence_of(site, [job], patience=3 if rule == "hanging" else PATIENCE)
    assert rule in {violation.rule for violation in check(evidence) if violation.job == number}
    if rule == "hanging":  # It would hold up every later run on this site.
        site.nodes[0].api("POST", f"/tasks/{evidence.stories[0].task_id}/cancel")


def shown(story, *seqs):
    story.sightings.append(Sighting([story.journal[seq - 1] for seq in seqs], after=seqs[0] - 1))


def ended(story, **metadata):
    story.final["status"] |= {"state": FAILED, "message": {"parts": [{"text": "It went wrong."}]}}
    story.final["metadata"] = {"waybill": metadata}


def repeat_note(diary, kind):
    diary.append(next(note for note in diary if note["kind"] == kind))


def drop_end(diary):
    diary[:] = [note for note in diary if note.get("status", {}).get("state") != COMPLETED]


@pytest.mark.parametrize(
    ("rule", "falsify"),
    [
        ("lost", lambda story, _: shown(story, 2, 4)),
        ("lost", lambda story, _: story.journal.pop()),
        ("lost", lambda story, _: setattr(story, "final", None)),
        ("doubled", lambda story, _: shown(story, 2, 3, 3)),
        ("reordered", lambda story, _: story.sightings.append(story.sightings[0])),
        ("run twice", lambda _, diary: repeat_note(diary, "start")),
        ("run twice", lambda _, diary: repeat_note(diary, "answer")),
        ("unfaithful", lambda _, diary: drop_end(diary)),
        ("unexplained", lambda story, _: ended(story)),
        ("unexplained", lambda story, _: ended(story, terminationReason="agent_lost_task")),
        ("unexplained", lambda story, _: ended(story, terminationReason="agent_unreachable")),
        ("webhook", lambda story, _: story.posts.reverse()),
        ("webhook", lambda story, _: story.posts.pop()),
    ],
)
def test_what_only_a_client_or_the_agent_could_see_is_caught(sound, rule, falsify):
    evidence = copy.deepcopy(sound)
    falsify(evidence.stories[0], evidence.diary)
    assert rule in {violation.rule for violation in check(evidence)}


def test_an_open_task_that_no_client_knows_of_is_caught(sound):
    assert [violation.rule for violation in check(dataclasses.replace(sound, unfinished=["stray"]))] == ["hanging"]
