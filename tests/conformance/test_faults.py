"""Each check catches its fault, and blames nothing else."""

import pytest

from conformance.checks import CHECKS
from tests.conformance.faults import FAULTS
from tests.conformance.reference import GRPC, OLD, REST, RPC, Fault, ReferenceAgent
from tests.conformance.running import judged, with_verdict

WAITED_FOR = ("stream.closes", "push.delivery", "send.immediately")
"""These fail only once the grace has run out, so it is kept short. On a busy machine others may then fail too."""

ALSO_BREAKS = {
    ("signature.header", "no kid"): {"signature.verifies"},
    ("data.readable", "Latin-1"): {"error.form"},
    ("capability.streaming", "declared only"): {
        "subscribe.task-first",
        "subscribe.follows",
        "subscribe.unknown-task",
    },
    ("capability.push", "declared only"): {"push.unknown-task"},
    ("task.unique-id", "one id for all"): {"send.follow-up", "task.stays-ended"},
    ("history.limit", "ignored"): {"history.omitted"},
    ("stream.media-type", "JSON"): {"capability.streaming", "data.readable"},
    ("push.delete", "does nothing"): {"push.stops"},
    ("push.delete-twice", "brings it back"): {"push.stops"},
    ("isolation.tasks", "anyone may get"): {"isolation.existence"},
    ("bindings.same-authentication", "none over gRPC"): {"auth.required", "auth.extended-card"},
}


async def test_a_correct_agent_fails_nothing_and_skips_only_what_does_not_apply():
    async with ReferenceAgent(Fault(dialects=(RPC, REST, GRPC, OLD))) as agent:
        report = await judged(agent)
    assert with_verdict(report, "fail") == {}
    assert set(with_verdict(report, "skip")) == {
        *("capability.no-streaming", "capability.no-push", "capability.no-extended-card"),
        *("card.preferred-transport", "tls.required", "tls.hsts"),
    }


async def test_a_correct_agent_with_no_optional_capability_passes_the_remaining_checks():
    declares = {"streaming": False, "pushNotifications": False, "extendedAgentCard": False}
    async with ReferenceAgent(
        Fault(dialects=(RPC, REST, OLD), declares=declares, origin="https://agent.test")
    ) as agent:
        report = await judged(agent)
    assert with_verdict(report, "fail") == {}
    wanted = {
        "capability.no-streaming",
        "capability.no-push",
        "capability.no-extended-card",
        "tls.required",
        "tls.hsts",
    }
    assert wanted <= set(with_verdict(report, "pass"))


@pytest.mark.parametrize(("check", "name", "fault"), FAULTS, ids=[f"{check}: {name}" for check, name, _ in FAULTS])
async def test_a_fault_is_caught_by_its_check(check, name, fault):
    async with ReferenceAgent(fault) as agent:
        # Only a public webhook has to be called. This agent calls none, so the address is never looked up.
        public = {"webhook_url": "http://hooks.test"} if name == "never sent" else {}
        report = await judged(agent, grace=0.5 if check in WAITED_FOR else 20, **public)
    failed = with_verdict(report, "fail")
    assert check in failed
    assert all(outcome.request and outcome.reply for outcome in failed[check].failures)
    if check not in WAITED_FOR:
        assert set(failed) - {check} == ALSO_BREAKS.get((check, name), set())


def test_every_check_has_a_fault_that_it_catches():
    assert {check for check, _, _ in FAULTS} == {check.id for check in CHECKS}
