"""An OpenAI-compatible chat endpoint as an agent."""

import base64
import json

import pytest

from tests.conformance.running import assert_conforms
from tests.support.loopback import free_port
from tests.support.scripted_agent import CUT, Head, Hold
from tests.support.server import error_of, state_of, text_of, user_message

COMPLETE = "POST /v1/chat/completions"
STREAM = Head(200, {"content-type": "text/event-stream"})
KEY = "the-key-of-the-chat-endpoint"
DONE = b"data: [DONE]\n\n"


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


def delta(finish_reason=None, **said):
    return event(choices=[{"index": 0, "delta": said, "finish_reason": finish_reason}])


def answer(text):
    usage = event(choices=[], usage={"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12})
    return STREAM, delta(role="assistant", content=""), delta(content=text), delta("stop"), usage, DONE


def register(server, llm, *, path="/v1", chat=(), **settings):
    source = {"url": llm.url + path, "model": "small", **dict(chat)}
    return server.register(None, chat=source, auth={"bearer": KEY}, **settings)


def said(task):
    return task["status"]["message"]["parts"][0]["text"]


def prompt_of(llm):
    return [(each["role"], each["content"]) for each in llm.calls(COMPLETE)[-1].json["messages"]]


@pytest.fixture
def llm(scripted_agent):
    return scripted_agent


@pytest.mark.parametrize("path", ["/v1/", "/v1/chat/completions"])
def test_the_answer_streams_and_its_tokens_are_counted(server, llm, path):
    hold = Hold()
    llm.on(COMPLETE, STREAM, delta(content="A list "), hold, *answer("of goods.")[1:])
    name = register(server, llm, path=path, chat={"system": "Be brief."}, headers={"X-Session": "{context}"})
    events = server.stream(name, "What is a waybill?")
    task_id = next(events).data["task"]["id"]
    assert any("A list " in str(each.data) for each in events)
    hold.release()
    task = server.wait_for_state(name, task_id, "completed")
    assert (text_of(task), task["metadata"]["waybill"]["usage"]["tokens"]) == ("A list of goods.", 12)
    request = llm.calls(COMPLETE)[0]
    assert (request.json["model"], request.headers["authorization"]) == ("small", f"Bearer {KEY}")
    assert request.headers["x-session"] == request.headers["waybill-context"]
    assert prompt_of(llm) == [("system", "Be brief."), ("user", "What is a waybill?")]
    assert "Be brief" not in json.dumps(server.api("GET", f"/agents/{name}", key=server.key()))


def test_each_caller_can_have_a_token_of_its_own(server, llm):
    llm.on(COMPLETE, *answer("Hi.")).on("POST /token", {"access_token": "for-one-caller", "expires_in": 60})
    llm.on("GET /v1/models", Head(401))  # A probe has no caller, and so no token.
    exchange = {"tokenUrl": f"{llm.url}/token", "clientId": "waybill", "clientSecret": KEY, "subject": "identity"}
    name = server.register(None, chat={"url": f"{llm.url}/v1", "model": "small"}, auth={"exchange": exchange})
    assert text_of(server.send(name, "hello")) == "Hi."
    assert llm.calls(COMPLETE)[0].headers["authorization"] == "Bearer for-one-caller"


def test_a_conversation_is_remembered_after_a_crash_for_its_own_caller_and_without_what_was_denied(start_server, llm):
    server = start_server()
    llm.on(COMPLETE, lambda request: answer(request.json["messages"][-1]["content"].upper()))
    name, key = register(server, llm, chat={"turns": 2}), server.key()
    for text in ("one", "two", "three"):
        server.send(name, text, contextId="talk", key=key)
    server.api("PATCH", f"/agents/{name}", {"approval": True})
    server.api("POST", f"/tasks/{server.send(name, 'secret', contextId='talk', key=key)['id']}/deny")
    server.api("PATCH", f"/agents/{name}", {"approval": False})
    server.restart(kill=True)
    server.send(name, "four", contextId="talk", key=key)
    remembered = [("user", "two"), ("assistant", "TWO"), ("user", "three"), ("assistant", "THREE")]
    assert prompt_of(llm) == [*remembered, ("user", "four")]
    server.send(name, "five", contextId="talk")
    assert prompt_of(llm) == [("user", "five")]


def test_data_and_files_become_what_the_api_takes(server, llm):
    llm.on(COMPLETE, {"choices": [{"message": {"content": "Not streamed."}}]})
    name, notes = register(server, llm), base64.b64encode("\ufeffé".encode()).decode()
    parts = [
        {"data": {"n": 2}},
        {"raw": notes, "filename": "a.txt", "mediaType": "text/plain; charset=utf-8"},
        {"raw": "AAAA", "mediaType": "image/png"},
        {"raw": "AAAA", "filename": "a.pdf"},
    ]
    assert text_of(server.send(name, "", parts=parts)) == "Not streamed."
    assert prompt_of(llm)[0][1] == [
        {"type": "text", "text": '{"n": 2}'},
        {"type": "text", "text": "a.txt:\né"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}},
    ]
    linked = user_message("", parts=[{"url": f"{llm.url}/a.zip"}])
    assert error_of(server.rpc(name, "SendMessage", {"message": linked})) == "CONTENT_TYPE_NOT_SUPPORTED"


def test_a_chat_clients_uploads_go_by_content_and_its_picture_by_any_address(server, llm):
    def upload(name, content, **headers):
        file_id = server.request("POST", "/api/v1/files", content=content, headers=headers).json()["id"]
        return {"type": "file", "file": {"file_id": file_id, "filename": name}}

    llm.on(COMPLETE, *answer("Seen."))
    picture = {"type": "image_url", "image_url": {"url": f"{llm.url}/picture?id=3"}}
    content = [upload("a.txt", b"notes"), upload("", b"\0\0\0", **{"content-type": "image/png"}), picture]
    body = {"model": register(server, llm), "messages": [{"role": "user", "content": content}]}
    assert server.request("POST", "/v1/chat/completions", json=body).json()["usage"]["total_tokens"] == 12
    assert prompt_of(llm)[0][1] == [
        {"type": "text", "text": "a.txt:\nnotes"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        picture,
    ]


def test_a_link_that_has_expired_is_its_callers_fault(server, llm):
    name, upload = register(server, llm, approval=True), server.request("POST", "/api/v1/files", content=b"a").json()
    held = server.send(name, "", parts=[{"url": upload["url"], "filename": "a.txt"}])["id"]
    parts = server.api("GET", f"/tasks/{held}")["pending"]["parts"]
    server.api("POST", f"/tasks/{held}/deny")
    reply = server.rpc(register(server, llm), "SendMessage", {"message": user_message("", parts=parts)})
    assert (error_of(reply), "has expired" in reply["error"]["message"]) == ("INVALID_PARAMS", True)


def test_a_chat_clients_conversation_keeps_to_its_workspace_and_its_policies(start_server, llm):
    config = 'encrypt_content = true\n[workspaces.finance]\n[policies.mail]\ndetect = ["email"]\naction = "redact"'
    server = start_server(config=config)
    llm.on(COMPLETE, *answer("Ask bo@example.com."))
    name, member = register(server, llm, workspace="finance"), server.key(workspace="finance")
    assert server.request("GET", "/v1/models", key=server.key()).json()["data"] == []
    messages = [{"role": "system", "content": "I am al@example.com."}]
    for text in ("Whom?", "Again?"):
        messages.append({"role": "user", "content": text})
        body = {"model": name, "messages": messages}
        reply = server.request("POST", "/v1/chat/completions", json=body, key=member).json()
        messages.append(reply["choices"][0]["message"])
    assert prompt_of(llm) == [("user", "Whom?"), ("assistant", "Ask [redacted: email]."), ("user", "Again?")]
    asked = server.get_task(name, task_id := reply["waybill"]["task_id"], key=member)["history"][0]
    assert asked["metadata"]["systemPrompt"] == "I am [redacted: email]."
    task = server.api("GET", f"/tasks/{task_id}")
    assert (task["workspace"], task["spent"]["tokens"]) == ("finance", 12)


@pytest.mark.parametrize(
    ("steps", "state", "words"),
    [
        ([Head(401), {"error": {"message": KEY}}], "failed", "refused our credential"),
        ([Head(400), {"error": {"message": f"Too long for {KEY}."}}], "failed", "HTTP 400: Too long for"),
        ([Head(404), b"No."], "failed", "usually ends in /v1"),
        ([Head(500), f"Oops, {KEY}".encode()], "failed", "HTTP 500"),
        ([STREAM, delta(content="Half"), CUT], "failed", "broke"),
        ([STREAM, delta(content="Half")], "failed", "before the end of its answer"),
        ([STREAM, event(error={"message": "Overloaded."})], "failed", "Overloaded."),
        ([b"<html>A page</html>"], "failed", "not a completion"),
        ([STREAM, delta("stop", refusal="I cannot."), DONE], "rejected", "I cannot."),
        ([STREAM, delta("length", content="Half"), DONE], "completed", "cut short"),
    ],
)
def test_an_answer_that_goes_wrong_says_how_and_is_not_asked_for_again(server, llm, steps, state, words):
    llm.on(COMPLETE, *steps)
    task = server.send(register(server, llm), "hello")
    assert (state_of(task), len(llm.calls(COMPLETE))) == (state, 1)
    assert words in said(task)
    assert KEY not in json.dumps(task)


def test_a_busy_endpoint_is_asked_again_and_one_that_is_down_falls_back(server, llm, name):
    llm.on(COMPLETE, Head(429)).on(COMPLETE, *answer("Now."))
    model = register(server, llm)
    assert text_of(server.send(model, "hello")) == "Now."
    llm.stop()
    assert text_of(server.send(model, "hello", metadata={"waybill": {"fallback": [name]}})) == "hello"


def test_a_cancel_hangs_up(server, llm):
    def without_end(request):
        try:
            while True:
                yield b": thinking\n\n"
        finally:
            hung_up.reached.set()

    hung_up = Hold()
    llm.on(COMPLETE, STREAM, delta(content="Well"), without_end)
    name = register(server, llm)
    task = server.send(name, "hello", wait=False)
    assert state_of(server.call(name, "CancelTask", {"id": task["id"]})) == "canceled"
    hung_up.wait_until_reached()


def test_an_endpoint_that_is_down_refuses_the_key_or_is_barred_by_the_egress_guard_is_not_registered(start_server, llm):
    def refusal(url, key=None):
        body = {"name": "model", "chat": {"url": url, "model": "small"}}
        return server.request("POST", "/api/v1/agents", json=body, key=key).json()["detail"]

    server = start_server()
    assert "egress" in refusal(f"{llm.url}/v1", server.key(role="publisher"))
    assert llm.requests == []
    assert "could not be reached" in refusal(f"http://127.0.0.1:{free_port()}/v1")
    llm.on("GET /v1/models", Head(401))
    assert "refused our credential" in refusal(f"{llm.url}/v1")


async def test_it_passes_the_conformance_suite_through_the_gateway(server, llm):
    def by_prompt(request):
        scripts = {"long": (STREAM, delta(content="Well"), Hold()), "fail": (Head(400), b"No.")}
        return scripts.get(str(request.json["messages"][-1]["content"])) or answer("Hi.")

    llm.on(COMPLETE, by_prompt)
    await assert_conforms(server, register(server, llm), {"prompt": "hello", "long": "long", "failure": "fail"})
