"""The bytes that a caller sends and gets over HTTP."""

import asyncio
import gzip
import json

import httpx2
import pytest

from a2a_wire import errors
from a2a_wire.server.sse import EventStream
from a2a_wire.types import (
    ListTasksRequest,
    Part,
    PushConfig,
    PushConfigPage,
    Role,
    StatusUpdate,
    Streamed,
    Task,
    TaskPage,
    TaskState,
    TaskStatus,
)
from tests.support.waiting import PATIENCE
from tests.support.wire import MAX_BYTES, serving

TASK = Task(id="t1", context_id="c1", status=TaskStatus(state=TaskState.COMPLETED))
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
OLD_MESSAGE = {"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hi"}]}
NO_VERSION = {"a2a-version": ""}


def envelope(method="SendMessage", params=None):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": {"message": MESSAGE} if params is None else params}


@pytest.fixture
async def http(endpoint, canned):
    canned.answer = TASK
    headers = {"a2a-version": "1.0", "content-type": "application/json"}
    async with httpx2.AsyncClient(base_url=endpoint.url, headers=headers, trust_env=False, verify=False) as client:
        yield client


async def test_json_rpc_answers_with_or_without_the_slash_and_adds_nothing(http, endpoint):
    for url in (endpoint.url, endpoint.url + "/"):
        reply = await http.post(url, json=envelope() | {"extra": 1})
        assert reply.json() == {"jsonrpc": "2.0", "id": 7, "result": {"task": TASK.to_dict()}}


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (b"", -32700, "not valid JSON"),
        (b'{"a": NaN}', -32700, "not valid JSON"),
        (b'{"a": 1e999}', -32700, "out of range"),
        (b'{"a": "\xff"}', -32700, "not valid JSON"),
        (b'{"a": "\\ud83d"}', -32700, "not valid JSON"),
        (b"[" * 10_000, -32600, "nested"),
        ([envelope()], -32600, "Batches"),
        (envelope() | {"jsonrpc": "1.0"}, -32600, "2.0"),
        (envelope() | {"id": {}}, -32600, "id should"),
        (envelope() | {"method": 1}, -32600, "method should"),
        (envelope("Shout"), -32601, "SendMessage"),
        (envelope("tasks/send"), -32601, "A2A 0.1"),
        (envelope("message/send"), -32009, "A2A-Version: 0.3"),
        (envelope(params=[]), -32602, "params should"),
        (envelope(params={}), -32602, "message is required"),
        (envelope("GetTask", {"id": 5}), -32602, "id should be a valid string"),
        (envelope("GetTask", {"id": "t", "historyLength": True}), -32602, "historyLength should"),
        (envelope("ListTasks", {"pageSize": -1}), -32602, "pageSize should"),
        (envelope("ListTasks", {"statusTimestampAfter": 5}), -32602, "statusTimestampAfter should"),
        (envelope("CreateTaskPushNotificationConfig", {"url": "u"}), -32602, "taskId is required"),
        (envelope("CreateTaskPushNotificationConfig", {"taskId": "t", "url": "u", "token": "a\nb"}), -32602, "token"),
        (envelope(params={"message": MESSAGE, "configuration": {"returnImmediately": "yes"}}), -32602, "boolean"),
        *(
            (envelope(params={"message": MESSAGE | change}), -32602, words)
            for change, words in [
                ({"parts": []}, "message.parts needs at least one part"),
                ({"parts": "hi"}, "message.parts should be an array"),
                ({"parts": [{}]}, "message.parts[0] is wrong: a part holds exactly one"),
                ({"parts": [{"text": "a", "url": "b"}]}, "exactly one"),
                ({"parts": [{"raw": "not base64!"}]}, "message.parts[0].raw is not base64"),
                ({"role": "ROLE_UNSPECIFIED"}, "message.role should be ROLE_USER"),
                ({"messageId": ""}, "message.messageId must not be empty"),
                ({"metadata": []}, "message.metadata should be an object"),
            ]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_request_is_told_what_is_wrong(http, canned, body, code, words):
    reply = await http.post("", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (reply.status_code, reply.json()["error"]["code"]) == (200, code)
    assert words in reply.json()["error"]["message"]
    assert canned.heard == []


async def test_protojson_s_other_spellings_are_accepted(http, canned):
    parts = [{"raw": "AP8-_w", "media_type": None}, {"data": {"n": 9007199254740993, "x": None}}]
    message = {"message_id": "m", "role": 1, "parts": parts, "contextId": None, "new": 1}
    body = json.dumps({"message": message, "configuration": None})
    assert (await http.post("/message:send", content=body.encode("utf-8-sig"))).status_code == 200
    heard = canned.heard[0][0].message
    assert (heard.role, heard.parts) == (Role.USER, [Part(raw="AP8+/w=="), Part(data=parts[1]["data"])])
    canned.answer = TaskPage(tasks=[], next_page_token="", page_size=0, total_size=0)
    await http.get("tasks?status=TASK_STATE_UNSPECIFIED&page_size=3")
    assert canned.heard[1][0] == ListTasksRequest(page_size=3)


@pytest.mark.parametrize(
    ("header", "query", "code"),
    [("1.0.7", "", None), ("", "?A2A-Version=1.0", None), ("", "", -32009), ("0.3", "", -32009), ("9.9", "", -32009)],
)
async def test_the_version_comes_from_the_header_or_the_query(http, endpoint, header, query, code):
    reply = await http.post(endpoint.url + query, json=envelope(), headers={"a2a-version": header})
    assert reply.json().get("error", {}).get("code") == code
    assert code is None or "A2A-Version: 1.0" in reply.json()["error"]["message"]
    assert (await http.get("tasks/t1" + query, headers={"a2a-version": header})).status_code == (400 if code else 200)


@pytest.mark.parametrize(("configuration", "blocks"), [(None, True), ({}, True), ({"blocking": False}, False)])
async def test_a_0_3_send_blocks_by_default(http, canned, configuration, blocks):
    params = {"message": OLD_MESSAGE, "configuration": configuration}
    reply = await http.post("", json=envelope("message/send", params), headers=NO_VERSION)
    assert reply.json()["result"] == {"kind": "task", "id": "t1", "contextId": "c1", "status": {"state": "completed"}}
    assert canned.heard[0][0].configuration.return_immediately is not blocks


@pytest.mark.parametrize(("asked", "kept", "found"), [(None, "a", True), ("b", "t1", True), ("b", "a", False)])
async def test_a_0_3_push_config_needs_no_id(http, canned, asked, kept, found):
    config = PushConfig(url="u", id=kept, task_id="t1")
    answers = iter([errors.TaskNotFound("No such config."), PushConfigPage(configs=[config])])

    async def answer(call):
        if isinstance(step := next(answers), Exception):
            raise step
        return step

    canned.answer = answer
    params = {"id": "t1", "pushNotificationConfigId": asked}
    reply = await http.post("", json=envelope("tasks/pushNotificationConfig/get", params), headers=NO_VERSION)
    expected = {"taskId": "t1", "pushNotificationConfig": {"url": "u", "id": kept}}
    assert reply.json().get("result") == (expected if found else None)


@pytest.mark.parametrize(
    ("refusal", "status", "header"),
    [
        (errors.Unauthenticated("", metadata={"challenge": "Bearer x"}), 401, ("www-authenticate", "Bearer x")),
        (errors.Forbidden(""), 403, None),
        (errors.AgentNotFound(""), 404, None),
        (errors.RateLimited("", retry_after=0.2), 429, ("retry-after", "1")),
        (errors.Unavailable("", retry_after=5), 503, ("retry-after", "5")),
    ],
)
async def test_a_refusal_has_its_http_status_in_both_bindings(http, canned, refusal, status, header):
    canned.refusal = refusal
    rpc, rest = await http.post("", json=envelope()), await http.get("tasks/t1")
    assert (rpc.json()["jsonrpc"], rest.json()["error"]["code"]) == ("2.0", status)
    for reply in (rpc, rest):
        assert reply.status_code == status
        assert header is None or reply.headers[header[0]] == header[1]


async def test_a_body_is_limited_however_it_is_sent(http, canned):
    async def chunks():
        for _ in range(5):
            yield b" " * (MAX_BYTES // 4)

    zipped = {"content-encoding": "gzip"}
    body = json.dumps(envelope()).encode()
    assert "result" in (await http.post("", content=gzip.compress(body), headers=zipped)).json()
    assert (await http.post("", content=gzip.compress(body + b" " * MAX_BYTES), headers=zipped)).status_code == 413
    assert (await http.post("", content=chunks())).status_code == 413
    for broken in (body, gzip.compress(body)[:-4]):
        assert (await http.post("", content=broken, headers=zipped)).json()["error"]["code"] == -32700
    for headers in ({"content-encoding": "br"}, {"content-type": "text/plain"}):
        assert (await http.post("", content=body, headers=headers)).json()["error"]["code"] == -32005


async def test_rest_answers_in_the_media_type_that_it_was_asked_in(http):
    for media_type in ("application/json", "application/a2a+json"):
        reply = await http.post("/message:send", json={"message": MESSAGE}, headers={"content-type": media_type})
        assert (reply.status_code, reply.headers["content-type"]) == (200, media_type)


async def test_a_wrong_path_or_verb_says_what_would_work(http, endpoint):
    assert "POST /message:send" in (await http.post("message")).json()["error"]["message"]
    for path in ("", "/message:send", "tasks/t1:cancel"):
        reply = await http.get(path)
        assert (reply.status_code, reply.headers["allow"]) == (405, "POST")
    hint = await http.get(endpoint.url.removesuffix("x") + ".well-known/agent-card.json")
    assert hint.status_code == 404
    assert "/agents/NAME/" in hint.text


async def test_the_card_and_files_are_left_to_other_routes(http, canned):
    for path in (".well-known/agent-card.json", "files/tasks"):
        assert (await http.get(path)).status_code == 404
    assert canned.visitors == []


async def test_subscribe_takes_either_verb_and_fails_before_the_stream_opens(http, canned):
    canned.answer = errors.TaskNotFound("Gone.")
    for verb in ("GET", "POST"):
        reply = await http.request(verb, "tasks/t1:subscribe")
        assert (reply.status_code, reply.json()["error"]["details"][0]["reason"]) == (404, "TASK_NOT_FOUND")
    reply = await http.post("tasks/t1:subscribe", headers={"last-event-id": "soon"})
    assert "Last-Event-ID" in reply.json()["error"]["message"]


async def test_a_0_3_client_gets_an_early_error_as_an_event_unless_it_has_a_status(http, canned):
    request = {"json": envelope("tasks/resubscribe", {"id": "t1"}), "headers": NO_VERSION}
    canned.answer = errors.TaskNotFound("Gone.")
    reply = await http.post("", **request)
    assert reply.headers["content-type"] == "text/event-stream"
    assert json.loads(reply.text.removeprefix("data: "))["error"]["code"] == -32001
    canned.answer = errors.RateLimited("Slower.")
    assert (await http.post("", **request)).status_code == 429


@pytest.mark.parametrize("part", [{"kind": "video", "text": "a"}, {"type": "video", "text": "a"}, {"kind": "file"}])
async def test_a_0_3_part_is_what_its_kind_says(http, part):
    params = {"message": OLD_MESSAGE | {"parts": [part]}}
    reply = await http.post("", json=envelope("message/send", params), headers=NO_VERSION)
    assert "message.parts[0] has the kind" in reply.json()["error"]["message"]


async def test_the_update_that_ends_a_0_3_turn_is_final(http, canned):
    canned.answer = [Streamed(StatusUpdate(task_id="t1", context_id="c1", status=TASK.status), 3, True)]
    reply = await http.post("", json=envelope("tasks/resubscribe", {"id": "t1"}), headers=NO_VERSION)
    event_id, data = reply.text.strip().splitlines()
    assert (event_id, json.loads(data.removeprefix("data: "))["result"]["final"]) == ("id: 3", True)


async def test_a_silent_stream_opens_and_is_kept_alive(http, canned):
    async def answer(call):
        await asyncio.Future()
        yield

    canned.answer = answer
    async with (
        serving(canned.directory, keep_alive=0.01) as quick,
        http.stream("GET", f"{quick.url}/tasks/t1:subscribe", timeout=PATIENCE) as reply,
    ):
        lines = reply.aiter_lines()
        assert [await anext(lines) for _ in range(4)] == [": keep-alive", ""] * 2


async def test_a_reader_that_takes_nothing_has_its_stream_ended(http, canned, monkeypatch):
    monkeypatch.setattr("a2a_wire.server.sse.STALL_SECONDS", 0.05)
    ended = asyncio.Event()

    async def answer(call):
        try:
            while True:
                yield Streamed(TASK.replace(metadata={"filler": "x" * 50_000}))
        finally:
            ended.set()

    canned.answer = answer
    async with (
        serving(canned.directory, keep_alive=0.01) as quick,
        http.stream("GET", f"{quick.url}/tasks/t1:subscribe"),
    ):
        await asyncio.wait_for(ended.wait(), PATIENCE)


async def test_a_streams_closing_error_does_not_wait_for_ever_on_a_reader_that_takes_nothing(monkeypatch):
    monkeypatch.setattr("a2a_wire.server.sse.STALL_SECONDS", 0.05)
    offered = []

    async def stalled(message):
        offered.append(message)
        if message["type"] == "http.response.body":
            await asyncio.Event().wait()

    await asyncio.wait_for(EventStream(None, stalled, dict, 15).close(b"the error"), PATIENCE)
    assert offered[-1]["body"] == b"the error"


async def test_a_slow_reader_holds_its_stream_back(http, canned):
    made = 0

    async def answer(call):
        nonlocal made
        for made in range(5000):
            yield Streamed(TASK.replace(metadata={"filler": "x" * 50_000}), made)

    canned.answer = answer
    async with http.stream("GET", "tasks/t1:subscribe"):
        canned.answer = TASK
        seen = None
        while seen != made:
            seen = made
            await http.get("tasks/t1")
        assert made < 1000
