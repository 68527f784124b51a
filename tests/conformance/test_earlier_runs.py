"""What a baseline, and the registry's earlier failures, make of a later run."""

from conformance.baseline import Baseline
from conformance.earlier import with_earlier_failures, with_one_exchange_a_check
from tests.conformance.faults import LIST, STREAM, bare_error, ignoring
from tests.conformance.reference import REST, RPC, Fault, ReferenceAgent
from tests.conformance.running import judged

NO_CARD = {"card_reply": lambda _, reply: setattr(reply, "body", b"<html>")}


def no_id_in_streams():
    """A read-only run sees no stream, so there `jsonrpc.id` passes."""
    return Fault(reply=lambda call, reply: call.op == STREAM and reply.body.pop("id"))


async def report_on(fault=None, **options):
    async with ReferenceAgent(fault) as agent:
        return await judged(agent, **options)


def failed(report):
    return [result.id for result in report.standing("fail")]


def after(earlier, report):
    return with_earlier_failures(report, earlier, failed(earlier), earlier.started_at)


async def test_a_known_failure_on_another_interface_is_new():
    fault = ignoring(LIST, "status")
    fault.dialects = (RPC, REST)
    report = Baseline(failures={"list.filters": ["JSONRPC 1.0"]}).applied_to(await report_on(fault))
    [result] = report.standing("fail")
    assert [(each.interface, each.known) for each in result.failures] == [
        ("HTTP+JSON 1.0", False),
        ("JSONRPC 1.0", True),
    ]


async def test_a_partial_run_neither_calls_a_known_failure_fixed_nor_drops_it():
    baseline = Baseline(failures={"jsonrpc.id": ["JSONRPC 1.0"], "list.filters": ["JSONRPC 1.0"]})
    for options in ({"read_only": True}, {"only": ["cancel"]}):
        report = await report_on(no_id_in_streams(), **options)
        assert (baseline.applied_to(report).fixed, baseline.updated_by(report)) == ({}, baseline)
    whole = await report_on()
    assert (baseline.applied_to(whole).fixed, baseline.updated_by(whole).failures) == (baseline.failures, {})


async def test_a_known_fault_in_the_card_does_not_excuse_a_card_that_cannot_be_used():
    assert not Baseline(failures={"card.valid": ["card"]}).applied_to(await report_on(Fault(**NO_CARD))).passed


async def test_a_failure_stands_through_runs_that_could_not_have_seen_it():
    first = latest = await report_on(no_id_in_streams())
    for report in (await report_on(Fault(**NO_CARD)), await report_on(no_id_in_streams(), read_only=True)):
        latest = after(latest, report)
    [result] = latest.standing("fail")
    assert (result.id, result.failures[0].failed_at) == ("jsonrpc.id", first.started_at)
    assert "SendStreamingMessage" in result.failures[0].request
    assert after(latest, await report_on()).passed


async def test_a_read_only_run_clears_what_it_can_see_and_a_failure_outlasts_its_report():
    earlier, report = await report_on(bare_error(500, lambda call: not call.op)), await report_on(read_only=True)
    assert after(earlier, report).passed
    assert failed(with_earlier_failures(report, None, ["send.reply"], earlier.started_at)) == ["send.reply"]


async def test_a_kept_report_has_one_exchange_for_each_check():
    fault = ignoring(LIST, "status")
    fault.dialects = (RPC, REST)
    [result] = with_one_exchange_a_check(await report_on(fault)).standing("fail")
    assert [bool(each.reply) for each in result.failures] == [True, False]
