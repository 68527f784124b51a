"""What the spec allows is no failure, and no request is blamed for another."""

import asyncio
import json

import pytest

from tests.conformance import faults
from tests.conformance.faults import (
    CANCEL,
    GET,
    PUSH_CREATE,
    PUSH_DELETE,
    PUSH_LIST,
    SEND,
    STREAM,
    SUBSCRIBE,
    editing,
    instead,
    objects,
    on,
    refuse,
    replying,
    signing,
    stored,
    stream,
)
from tests.conformance.reference import ENDED, OLD, Fault, ReferenceAgent
from tests.conformance.running import judged, with_verdict

ON_OLD = {"dialects": (OLD,)}


def as_signed_v03_card(card):
    faults.as_v03_card(card)
    card["preferredTransport"] = "JSONRPC"


def back_to_submitted(events):
    working = events[1]["statusUpdate"]
    again = working | {"status": working["status"] | {"state": "TASK_STATE_SUBMITTED"}}
    return [*events[:2], {"statusUpdate": again}, *events[2:]]


def deleting_once(call):
    if stored(call) and call.params["id"] not in stored(call).configs:
        refuse("TASK_NOT_FOUND")


def looking_for_the_task_first(call):
    if "PushNotification" in call.op and "authorization" in call.headers and not stored(call):
        refuse("TASK_NOT_FOUND")


def purging(call):
    if stored(call) and stored(call).task["status"]["state"] in ENDED - {"TASK_STATE_CANCELED"}:
        refuse("TASK_NOT_FOUND")


# fmt: off
ALLOWED = [
    ("card.valid", "a mode that is a bare word", Fault(card=lambda card: card.update(defaultOutputModes=["text"]))),
    ("signature.header", "a 0.3 signature with no kid",
     Fault(card=as_signed_v03_card, sign=signing({"kid": None}), **ON_OLD)),
    ("push.delete-twice", "not found the second time", on(PUSH_DELETE, deleting_once)),
    ("push.create", "a private webhook refused with an internal error",
     on(PUSH_CREATE, lambda call: refuse("internal"))),
    ("push.list", "left out in 0.3", on(PUSH_LIST, lambda call: refuse("method"), **ON_OLD)),
    ("subscribe.follows", "left out in 0.3", on(SUBSCRIBE, lambda call: refuse("method"), **ON_OLD)),
    ("stream.order", "submitted after working", stream(back_to_submitted)),
    ("stream.final-flag", "never set",
     replying(lambda reply: [each.update(final=False) for each in objects(reply.body, "final")], **ON_OLD)),
    ("capability.no-push", "the task is looked for first",
     Fault(request=looking_for_the_task_first, declares={"pushNotifications": False})),
    ("send.finished-task", "any error in 0.3", instead(SEND, "UNSUPPORTED_OPERATION", "internal", **ON_OLD)),
    ("cancel.finished-task", "the task as it was, in 0.3",
     instead(CANCEL, "TASK_NOT_CANCELABLE", lambda call: stored(call).task, **ON_OLD)),
    ("get.task", "purged once it has ended", on(GET, purging)),
    ("jsonrpc.invalid-params", "no id, so no such task", instead(GET, "params", "TASK_NOT_FOUND")),
    ("auth.verified", "refused as an invalid request", instead(None, "unauthenticated", "request")),
    ("list.artifacts", "never included", editing("artifacts", lambda task: task.pop("artifacts"), "ListTasks")),
]
# fmt: on


@pytest.mark.parametrize(("check", "name", "fault"), ALLOWED, ids=[f"{check}: {name}" for check, name, _ in ALLOWED])
async def test_what_the_spec_allows_fails_no_must(check, name, fault):
    async with ReferenceAgent(fault) as agent:
        report = await judged(agent)
    assert [result.detail for result in report.checks if result.blocks] == []
    assert report.passed
    assert check in {result.id for result in report.checks}


async def test_an_agent_that_takes_a_private_webhook_and_never_calls_it_is_not_blamed():
    async with ReferenceAgent(Fault(webhook=lambda post: post.body.clear())) as agent:
        report = await judged(agent, only=["push.delivery"], grace=0.3)
    assert "--webhook-url" in with_verdict(report, "skip")["push.delivery"].detail


async def test_an_interface_with_one_working_method_has_that_one_judged():
    def only_streams(call):
        if call.op != STREAM:
            refuse("method")

    async with ReferenceAgent(Fault(request=only_streams, **ON_OLD)) as agent:
        report, careful = await judged(agent, scenario={}), await judged(agent, read_only=True)
    assert (report.error, report.partial) == (None, True)
    assert "interface.operations" in with_verdict(report, "fail")
    assert {"stream.final-flag", "data.required"} <= set(with_verdict(report, "pass"))
    assert (careful.error is not None, careful.messages_sent) == (True, 0)


async def test_the_request_after_a_crash_is_not_reported_as_unanswered():
    async def serve(reader, writer):
        """As uvicorn does after an exception, it answers 500 and then drops the connection without having said so."""
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
        found = b'"GetTask"' in body
        reply = json.dumps({"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "No."}}) if found else "Oh."
        writer.write(f"HTTP/1.1 {200 if found else 500} X\r\ncontent-length: {len(reply)}\r\n\r\n{reply}".encode())
        await reader.read(1)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with ReferenceAgent(Fault(origin=origin)) as agent:
            report = await judged(agent, read_only=True)
    assert "interface.answers" in with_verdict(report, "pass")
    assert "cancel.unknown-task" in with_verdict(report, "fail")
