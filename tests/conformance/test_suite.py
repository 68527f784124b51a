"""A run is honest about what it saw, considerate of the agent, and discreet."""

import asyncio
import json
import random

import pytest

from conformance.report import CannotRun, ConformanceReport
from tests.conformance.faults import GET, LIST, SEND, STREAM, editing, objects, on, refuse
from tests.conformance.reference import ALICE, ENDED, GRPC, OLD, REST, RPC, Fault, ReferenceAgent
from tests.conformance.running import judged, with_verdict
from tests.support.loopback import free_port


def messages(agent):
    return [call for call in agent.calls if "message" in call.params]


def running(agent):
    return [stored for stored in agent.tasks.values() if stored.task["status"]["state"] not in ENDED]


async def test_a_plain_run_starts_three_tasks_and_counts_every_message():
    async with ReferenceAgent() as agent:
        report = await judged(agent, scenario={})
    assert len(agent.tasks) == report.messages_accepted == 3
    assert report.messages_sent == len(messages(agent))


async def test_what_was_not_provoked_is_skipped_with_the_way_to_provoke_it():
    async with ReferenceAgent() as agent:
        skipped = with_verdict(await judged(agent, scenario={}, tokens=[ALICE]), "skip")
    assert "`long`" in skipped["cancel.running"].detail
    assert "`question`" in skipped["send.follow-up"].detail
    assert "--other-bearer" in skipped["isolation.tasks"].detail


async def test_an_agent_that_returns_only_messages_passes_no_task_check():
    async with ReferenceAgent() as agent:
        report = await judged(agent, scenario={"prompt": "direct"})
    assert report.passed
    assert {"get.task", "stream.order", "list.paging", "push.delivery"} <= set(with_verdict(report, "skip"))


async def test_an_agent_that_speaks_only_0_3_is_not_held_to_1_0():
    async with ReferenceAgent(Fault(dialects=(OLD,), card_reply=lambda _, reply: reply.headers.clear())) as agent:
        report = await judged(agent)
    assert with_verdict(report, "fail") == {}
    assert {"card.etag", "list.order", "version.default"} <= set(with_verdict(report, "skip"))


@pytest.mark.parametrize("options", [{"read_only": True}, {"only": ["jsonrpc", "version.*"]}])
async def test_no_message_is_sent_when_read_only_or_when_no_chosen_check_needs_one(options):
    async with ReferenceAgent(Fault(dialects=(RPC, REST, OLD))) as agent:
        report = await judged(agent, **options)
    assert messages(agent) == []
    assert report.messages_sent == 0
    assert "jsonrpc.parse-error" in with_verdict(report, "pass")
    assert "send.reply" not in with_verdict(report, "pass")


async def test_checks_of_the_card_call_no_interface():
    async with ReferenceAgent() as agent:
        report = await judged(agent, only=["card.etag"])
    assert [result.id for result in report.checks] == ["card.etag"]
    assert agent.calls == []


async def test_nothing_is_left_running_or_waiting():
    async with ReferenceAgent() as agent:
        report = await judged(agent, scenario={"prompt": "question", "authorization": "authorization", "long": "long"})
    assert len(agent.tasks) == 4
    assert running(agent) == []
    assert not any("running" in note for note in report.notes)


async def test_an_interrupted_run_still_cancels_its_tasks():
    reached = asyncio.Event()
    async with ReferenceAgent(on("GetTaskPushNotificationConfig", lambda _: running(agent) and reached.set())) as agent:
        run = asyncio.create_task(judged(agent))
        await reached.wait()
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
    assert running(agent) == []


async def test_tasks_that_cannot_be_canceled_are_named():
    async with ReferenceAgent(on("CancelTask", lambda _: refuse("TASK_NOT_CANCELABLE"))) as agent:
        report = await judged(agent)
    assert running(agent)
    assert all(stored.task["id"] in " ".join(report.notes) for stored in running(agent))


async def test_tasks_that_the_suite_did_not_start_are_left_alone():
    async with ReferenceAgent(on("CancelTask", lambda _: refuse("TASK_NOT_CANCELABLE"))) as agent:
        await judged(agent)
        earlier = running(agent)
        agent.fault = Fault()
        await judged(agent)
    assert running(agent) == earlier != []


async def test_a_waiver_lets_the_run_pass_and_the_failure_still_shows():
    async with ReferenceAgent(on(LIST, lambda call: call.params.pop("status", None))) as agent:
        strict, lenient = await judged(agent), await judged(agent, waivers={"list": "Fixed next month"})
    assert (strict.passed, lenient.passed) == (False, True)
    assert with_verdict(lenient, "fail")["list.filters"].waiver == "Fixed next month"
    assert lenient.counts["waived"] == 1


async def test_a_violation_in_a_stream_is_shown_with_the_event_that_holds_it():
    async with ReferenceAgent(editing("append", lambda update: update.update(lastChunk="yes"))) as agent:
        [failure] = with_verdict(await judged(agent), "fail")["data.types"].failures
    assert "$.artifactUpdate.lastChunk is 'yes'" in failure.detail
    assert failure.reply.count("data: ") == failure.reply.count('"lastChunk": "yes"') == 1


async def test_a_mistyped_check_is_refused_before_anything_is_sent():
    async with ReferenceAgent() as agent:
        with pytest.raises(CannotRun, match=r"Did you mean stream\.order"):
            await judged(agent, waivers={"stream.ordre": "typo"})
    assert agent.calls == []


async def test_credentials_are_hidden_even_where_the_agent_echoes_them():
    def echo(call, error):
        error.message = f"No such thing for {call.headers.get('authorization')}"
        error.details.append({"who": call.headers.get("authorization", "").replace("/", "%2F")})

    async with ReferenceAgent(Fault(error=echo)) as agent:
        report = await judged(agent)
    assert "No such thing for Bearer [hidden]" in with_verdict(report, "fail")["error.details"].failures[0].reply
    assert "secret" not in report.model_dump_json()


async def test_credentials_do_not_follow_a_card_to_another_host():
    async with ReferenceAgent(Fault(origin="http://agent.test")) as agent:
        assert "--also-host" in (await judged(agent, hosts=["127.0.0.1"])).error.detail
    assert [call.headers.get("authorization") for call in agent.calls] == [None]


@pytest.mark.parametrize(("tokens", "advice"), [([], "Pass --bearer"), (["wrong"], "Check the credential")])
async def test_an_agent_that_refuses_the_caller_is_one_error(tokens, advice):
    async with ReferenceAgent(Fault(dialects=(RPC, GRPC))) as agent:
        report = await judged(agent, tokens=tokens)
    assert advice in report.error.detail
    assert "HTTP 401" in report.error.reply
    assert (report.passed, with_verdict(report, "fail")) == (False, {})


async def test_a_dead_endpoint_behind_a_live_card_is_one_error():
    async with ReferenceAgent(Fault(origin=f"http://127.0.0.1:{free_port()}")) as agent:
        assert "could not be reached" in (await judged(agent)).error.detail


async def test_one_dead_interface_is_one_failure():
    dead = {"url": f"127.0.0.1:{free_port()}", "protocolBinding": "GRPC", "protocolVersion": "1.0"}
    async with ReferenceAgent(Fault(card=lambda card: card["supportedInterfaces"].append(dead))) as agent:
        assert set(with_verdict(await judged(agent), "fail")) == {"interface.reachable"}


async def test_an_agent_that_falls_silent_is_given_up_on():
    async def stall(call, results):
        if call.op != GET and call.op.startswith(("Get", "List", "Delete")):
            await asyncio.Event().wait()
        async for result in results:
            yield result

    async with ReferenceAgent(Fault(around=stall)) as agent:
        report = await judged(agent, timeout=1.5)
    assert "interface.answers" in with_verdict(report, "fail")
    assert "stopped answering" in with_verdict(report, "skip")["send.reply"].detail


async def test_an_endless_stream_is_cut_off_and_not_blamed():
    async def endless(call, results):
        async for result in results:
            yield result
            while call.op == STREAM and "artifactUpdate" in result:
                result["artifactUpdate"]["artifact"]["parts"] = [{"text": "x" * 500_000}]
                yield result
                await asyncio.sleep(0)

    async with ReferenceAgent(Fault(around=endless)) as agent:
        report = await judged(agent, scenario={}, webhook_host=None)
    assert "stream.to-the-end" in with_verdict(report, "skip")


async def test_a_request_that_meets_a_rate_limit_is_tried_again():
    limited = []

    def limit_once(call, reply):
        if not limited:
            limited.append(call)
            reply.status = 429

    async with ReferenceAgent(Fault(reply=limit_once)) as agent:
        assert "get.unknown-task" in with_verdict(await judged(agent, read_only=True), "pass")


async def test_a_refused_webhook_or_context_is_the_agents_right():
    def choosy(call):
        message = call.params.get("message", {})
        known = {stored.task["contextId"] for stored in call.agent.tasks.values()}
        if objects(call.params, "url") or message.get("contextId") not in {None, *known}:
            refuse("params")

    async with ReferenceAgent(Fault(request=choosy)) as agent:
        report = await judged(agent)
    assert with_verdict(report, "fail") == {}
    assert "refused the suite's webhook" in with_verdict(report, "skip")["push.delivery"].detail
    assert {"cancel.running", "stream.order", "context.never-replaced"} <= set(with_verdict(report, "pass"))


@pytest.mark.parametrize("path", ["/", "/rpc", "/.well-known/agent-card.json"])
async def test_the_card_is_found_from_any_address_that_a_user_might_give(path):
    async with ReferenceAgent() as agent:
        report = await judged(agent, source=agent.url + path, only=["card"])
    assert report.source == f"{agent.url}/.well-known/agent-card.json"


@pytest.mark.parametrize("encode", [dict, lambda card: json.dumps(card).encode()])
async def test_a_card_can_be_handed_over_and_the_report_stored(encode):
    async with ReferenceAgent() as agent:
        report = await judged(agent, source=encode(agent.card()), read_only=True)
    assert "card.etag" in with_verdict(report, "skip")
    assert "get.unknown-task" in with_verdict(report, "pass")
    assert ConformanceReport.model_validate_json(report.model_dump_json()) == report


JUNK = [None, True, 0, -1.5, "", "\x00\x1b[2J\ud800", "a/../b c", [], [None], [[]], {}, {"kind": []}, {"state": {}}]


@pytest.mark.parametrize("seed", range(8))
async def test_no_reply_however_garbled_breaks_the_suite(seed):
    chance = random.Random(seed)

    def garble(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            if chance.random() < 0.04:
                value[key] = json.loads(json.dumps(chance.choice(JUNK)))
            else:
                garble(value[key])

    def reply(call, reply):
        if len(call.agent.calls) > 6:
            garble(reply.body)

    fault = Fault(dialects=([RPC, REST, OLD][seed % 3],), reply=reply, webhook=lambda post: garble(post.body))
    async with ReferenceAgent(fault) as agent:
        report = await judged(agent, grace=0.2, timeout=10)
    assert not report.passed
    assert "\\u0000" not in report.model_dump_json().replace("\\\\u0000", "")
    assert any(call.op == SEND for call in agent.calls)
