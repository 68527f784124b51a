"""Agents as models, called by the official `openai` client."""

import base64
import contextlib
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from tests.support.loopback import Served, free_port
from tests.support.scripted_agent import Error, Hold, chunk, status, task
from tests.support.server import state_of
from tests.support.waiting import PATIENCE, wait_for
from waybill.demo.prices import price_server
from waybill.demo.suppliers import supplier_app

SEND = "SendStreamingMessage"
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def client_of(server, key, **options):
    http = httpx2.Client(trust_env=False, verify=False, **options)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, http_client=http, timeout=PATIENCE)


def user(content):
    return {"role": "user", "content": content}


class Chat:
    """Keeps a history, as a chat program does."""

    def __init__(self, client, model, *, stream=False):
        self.client, self.model, self.stream, self.messages = client, model, stream, []

    def say(self, content):
        self.messages.append(user(content))
        return self.reply()

    def regenerate(self):
        self.messages.pop()
        return self.reply()

    def reply(self):
        got = self.client.chat.completions.create(model=self.model, messages=self.messages, stream=self.stream)
        if self.stream:
            chunks = list(got)
            text, facts = "".join(each.choices[0].delta.content or "" for each in chunks), chunks[-1].waybill
        else:
            text, facts = got.choices[0].message.content, got.waybill
        self.facts, self.task, self.context = facts, facts["task_id"], facts["context_id"]
        self.messages.append({"role": "assistant", "content": text.strip()})
        return text


@pytest.fixture
def client(server):
    with client_of(server, server.key()) as opened:
        yield opened


def test_the_demos_supplier_asks_its_question_and_quotes_in_one_task(server, client):
    port = free_port()
    with Served(lambda: price_server().streamable_http_app(), factory=True) as prices:
        app = supplier_app("Baltic Steel", "Bolts.", f"http://127.0.0.1:{port}", f"{prices.url}/mcp")
        with Served(app, port=port) as supplier:
            model = server.register(supplier)
            for stream in (False, True):
                chat = Chat(client, model, stream=stream)
                chat.messages.append({"role": "system", "content": "It is 9 o'clock."})
                assert chat.say("Quote 500 bolts") == "Which finish: zinc or stainless?"
                asked = chat.task
                chat.messages[0]["content"] = "It is 10 o'clock."
                assert chat.say("zinc") == "500 zinc bolts at $0.09 each\nTotal $45.00, delivered in 8 days\n"
                assert (chat.task, chat.facts["state"]) == (asked, "completed")
                assert chat.facts["data"] == {"usd": 45, "days": 8}


def test_the_models_are_the_callers_agents(server, name, key, agent):
    other, client = server.register(agent), client_of(server, key)
    assert [model.id for model in client.models.list()] == [name]
    assert client.models.retrieve(name.upper()).id == name
    with pytest.raises(openai.NotFoundError) as refused:
        Chat(client, other).say("hello")
    assert refused.value.code == "model_not_found"
    with pytest.raises(openai.AuthenticationError):
        client_of(server, "wrong").models.list()


def test_a_conversation_goes_on_is_regenerated_and_ends_at_an_edit(each_server, agent):
    chat = Chat(client_of(each_server, each_server.key()), each_server.register(agent))
    chat.say("one\r\n")
    first, context = chat.task, chat.context
    chat.messages[0] = user([{"type": "text", "text": "one"}])
    assert (chat.say("two"), chat.context) == ("two", context)
    second = chat.task
    assert (chat.regenerate(), chat.context) == ("two", context)
    assert len({first, second, chat.task}) == 3
    assert (chat.say("three"), chat.context) == ("three", context)

    del chat.messages[-2:]
    heard = chat.say("four")
    assert chat.context != context
    assert "User: one\n\nAssistant: one\n\nUser: two" in heard
    assert heard.endswith("four")


def test_another_caller_with_the_same_history_cannot_answer_the_question(server, client, name):
    chat, other = Chat(client, name), Chat(client_of(server, server.key()), name)
    chat.say("ask")
    asked, other.messages = chat.task, list(chat.messages)
    other.say("red")
    assert (other.task, other.context) != (asked, chat.context)
    assert (chat.say("blue"), chat.task) == ("You chose blue", asked)


def test_a_chat_outlives_one_nodes_crash_and_is_given_time_at_the_others_stop(start_server, postgres_url, agent):
    one, two = start_server(database=postgres_url), start_server(database=postgres_url)
    name, key, word = one.register(agent), one.key(), uuid.uuid4().hex
    chat, slow = Chat(client_of(one, key), name), [user(f"slow {word}")]
    chat.say("ask")
    asked = chat.task
    assert next(chat.client.chat.completions.create(model=name, messages=slow, stream=True)).choices[0].delta.content
    one.kill()
    agent.release(word)
    chat.client = client_of(two, key)
    assert (chat.say("blue"), chat.task) == ("You chose blue", asked)
    retry = {"x-stainless-retry-count": "1"}
    again = chat.client.chat.completions.create(model=name, messages=slow, extra_headers=retry)
    assert (again.choices[0].message.content, len(agent.heard(f"slow {word}"))) == ("before after", 1)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(chat.say, f"slow last-{word}")
        agent.wait_to_hear(f"slow last-{word}")
        two.process.terminate()
        wait_for(lambda: "Stopping." in two.logs, "the stop to begin")
        agent.release(f"last-{word}")
        assert waiting.result() == "before after"


def test_a_conversation_is_deleted_with_its_last_task(server, client, name):
    def rows():
        with contextlib.closing(sqlite3.connect(server.data_dir / "waybill.db")) as store:
            return store.execute("SELECT * FROM chats WHERE context_id = ?", [chat.context]).fetchall()

    chat = Chat(client, name)
    chat.say("private words")
    assert len(rows()) == 1
    assert "private" not in str(rows())
    server.api("DELETE", f"/callers/{server.api('GET', '/me', key=client.api_key)['id']}")
    assert rows() == []


def test_a_retry_after_a_lost_reply_joins_the_task_and_asking_again_does_not(server, agent, name, key):
    lost, word = [], uuid.uuid4().hex

    def lose_the_first(response):
        if not lost:
            lost.append(response.read())
            raise httpx2.ReadError("The connection broke.")

    client = client_of(server, key, event_hooks={"response": [lose_the_first]})
    assert (Chat(client, name).say(word), len(lost), len(agent.heard(word))) == (word, 1, 1)
    Chat(client, name).say(word)
    assert len(agent.heard(word)) == 2


def test_a_client_that_leaves_cancels_nothing_and_gets_the_same_task_when_it_comes_back(server, agent, name, key):
    word = uuid.uuid4().hex
    body = {"model": name, "messages": [user(f"slow {word}")]}
    with server.http.stream("POST", "/v1/chat/completions", json=body | {"stream": True}, headers=server.headers(key)):
        pass
    agent.release(word)
    reply = server.request("POST", "/v1/chat/completions", json=body, key=key).json()
    assert (reply["choices"][0]["message"]["content"], len(agent.heard(f"slow {word}"))) == ("before after", 1)


@both_ways
@pytest.mark.parametrize(
    ("said", "http", "code", "words"),
    [("fail", 424, "failed", "It went wrong."), ("reject", 422, "rejected", "Not for me.")],
)
def test_a_task_that_ends_badly_is_an_error_that_is_not_retried(server, name, key, stream, said, http, code, words):
    sent = []
    with pytest.raises(openai.APIStatusError) as failure:
        Chat(client_of(server, key, event_hooks={"request": [sent.append]}), name, stream=stream).say(said)
    body = failure.value.body
    assert (failure.value.status_code, failure.value.code, len(sent)) == (http, code, 1)
    assert body["message"] == f"{words} (Task {body['task_id']})"
    assert state_of(server.get_task(name, body["task_id"], key=key)) == code


def test_a_failure_in_mid_stream_has_the_reason_and_the_task(server, client, scripted_agent):
    hold = Hold()
    scripted_agent.on(SEND, task(), chunk("Half"), hold, b"data: nonsense\n\n")
    model = server.register(scripted_agent)
    chunks = client.chat.completions.create(model=model, messages=[user("go")], stream=True)
    assert next(chunks).choices[0].delta.content == "Half"
    hold.release()
    with pytest.raises(openai.APIError) as failure:
        list(chunks)
    assert failure.value.code == "invalid_agent_response"
    assert state_of(server.get_task(model, failure.value.body["task_id"], key=client.api_key)) == "failed"


@both_ways
def test_a_held_task_says_so_and_its_result_comes_after_the_approval(server, client, agent, stream):
    word = uuid.uuid4().hex
    chat = Chat(client, server.register(agent, approval=True), stream=stream)
    assert "need a person's approval" in chat.say(word)
    held = chat.task
    chat.regenerate()
    assert (held in chat.say("Well?"), chat.task, chat.facts["held"], agent.heard(word)) == (True, held, True, [])
    server.api("POST", f"/tasks/{held}/approve")
    assert (chat.say("And now?"), chat.task, len(agent.heard(word))) == (word, held, 1)

    chat.say("more")
    server.api("POST", f"/tasks/{chat.task}/deny", {"reason": "Too dear."})
    with pytest.raises(openai.PermissionDeniedError, match="Too dear") as denied:
        chat.say("Well?")
    assert denied.value.code == "denied"
    chat.say("something else")
    assert chat.facts["held"]


@both_ways
def test_a_turn_shows_only_what_is_new_and_a_refused_answer_can_be_corrected(server, client, scripted_agent, stream):
    def used(tokens):
        return {"metadata": {"waybill": {"usage": {"tokens": tokens}}}}

    scripted_agent.on(SEND, task(), chunk("I will edit it."), status("input-required", "May I?", **used(5)))
    scripted_agent.on(SEND, Error(-32602, "Answer yes or no."))
    scripted_agent.on(SEND, status("working"), chunk("Edited.", append=True), status("completed", **used(12)))
    scripted_agent.on("GetTask", task("input-required", "May I?", artifact="I will edit it."))
    chat = Chat(client, server.register(scripted_agent), stream=stream)
    assert chat.say("edit") == "I will edit it.\n\nMay I?"
    with pytest.raises(openai.BadRequestError, match=f"Answer yes or no.*{chat.task}"):
        chat.say("perhaps")
    options = {
        "model": chat.model,
        "messages": [*chat.messages, user("yes")],
        "stream_options": {"include_usage": True},
    }
    if stream:
        with client.chat.completions.stream(**options) as events:
            done = events.get_final_completion()
    else:
        done = client.chat.completions.create(**options)
    assert (done.choices[0].message.content, done.usage.total_tokens) == ("Edited.", 7)
    assert scripted_agent.calls(SEND)[-1].params["message"]["parts"] == [{"text": "yes"}]


def test_an_answer_is_never_taken_for_a_question_that_its_user_has_not_seen(server, client, scripted_agent):
    scripted_agent.on(SEND, task("input-required", "Read it?"))
    scripted_agent.on(SEND, status("working"), status("input-required", "Delete it?"))
    chat = Chat(client, server.register(scripted_agent))
    chat.say("tidy")
    server.api("POST", f"/tasks/{chat.task}/answer", {"text": "no"})
    wait_for(lambda: "Delete it?" in str(server.get_task(chat.model, chat.task, key=client.api_key)["status"]), "it")
    assert chat.say("yes").endswith("gone on without it.\n\nDelete it?")
    assert len(scripted_agent.calls(SEND)) == 2


def test_an_answer_to_a_task_that_was_canceled_starts_another_with_the_question(server, client, name):
    chat = Chat(client, name)
    chat.say("ask")
    asked = chat.task
    server.api("POST", f"/tasks/{asked}/cancel")
    assert "Assistant: Which colour?" in chat.say("blue")
    assert chat.task != asked


def test_pictures_and_files_reach_the_agent_and_come_back(server, agent, name, key):
    png, pdf, word = base64.b64encode(b"\x89PNG picture").decode(), base64.b64encode(b"%PDF").decode(), uuid.uuid4().hex
    upload = server.request("POST", "/api/v1/files?name=big.csv", key=key, content=b"a,b").json()
    chat = Chat(client_of(server, key), name)
    reply = chat.say(
        [
            {"type": "text", "text": word},
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}},
            {"type": "file", "file": {"file_data": pdf, "filename": "a](b.pdf"}},
            {"type": "file", "file": {"file_id": upload["id"], "filename": "big.csv"}},
        ]
    )
    _, picture, document, linked = agent.wait_to_hear(word).message["parts"]
    assert picture == {"raw": png, "mediaType": "image/png"}
    assert document == {"raw": pdf, "filename": "a](b.pdf", "mediaType": "application/pdf"}
    assert linked["url"].startswith(f"{server.url}/files/{chat.task}/")
    link = f"{server.url}/api/v1/tasks/{chat.task}/answer/files/1"
    files = [f"![file](data:image/png;base64,{png})", f"[a\\](b.pdf]({link})", f"[big.csv]({upload['url']})"]
    assert reply.split("\n\n") == [word, *files]
    assert server.request("GET", link, key=key).content == b"%PDF"


@both_ways
def test_a_large_answer_comes_whole_and_its_conversation_goes_on(client, name, stream):
    chat, text = Chat(client, name, stream=stream), "large é " * 100_000
    assert chat.say(text) == text
    assert chat.say("more") == "more"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"messages": []}, "must be the user's"),
        ({"messages": [user("a"), {"role": "assistant", "content": "b"}]}, "must be the user's"),
        ({"messages": [user("a"), user(" ")]}, "must be the user's"),
        ({"messages": [user(7)]}, "messages.0.content"),
        ({"messages": [user([{"type": "video"}])]}, "messages.0.content.0 has the type"),
        ({"messages": [user([{"type": "image_url", "image_url": {"url": "cat.png"}}])]}, "http, https or data URL"),
        ({"messages": [user([{"type": "file", "file": {"file_data": "!"}}])]}, "not in base64"),
        ({"messages": [user([{"type": "file", "file": {"file_id": "file-abc"}}])]}, "file_id"),
        ({"messages": [user("a")], "n": 2}, "n must be 1"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(server, name, body, words):
    response = server.request("POST", "/v1/chat/completions", json={"model": name} | body)
    assert (response.status_code, response.headers["x-should-retry"]) == (400, "false")
    assert words in response.json()["error"]["message"]
