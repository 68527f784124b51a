"""`waybill tasks replay`, against a real server."""

import json
import uuid

import pytest

from tests.support.scripted_agent import Error, Hold, ScriptedAgent, chunk, message, status, task
from tests.support.server import user_message

SEND = "SendStreamingMessage"


def answering(agent, *texts):
    """Each call starts a task of its own, with the next of these answers."""
    for text in texts:
        agent.on(SEND, task(), chunk(text), status("completed"))
    return agent


@pytest.fixture
def changed():
    with ScriptedAgent() as agent:
        yield agent


def sent_to(agent):
    return [call.params["message"] for call in agent.calls(SEND)]


def test_a_replay_against_a_changed_agent_shows_the_change(server, waybill, scripted_agent, changed):
    old = server.register(answering(scripted_agent, "Same", "Total\n$45\n"), priceUsd=0.25)
    new = server.register(answering(changed, "Same", "Total\n$54\n"), priceUsd=0.5)
    first = server.send(old, "one")
    second = server.send(old, "two", contextId=first["contextId"])

    unasked = waybill("tasks", "replay", "--from", old, "--agent", new)
    assert (unasked.exit_code, sent_to(changed)) == (2, [])
    assert "starts 2 real tasks" in unasked.stderr

    replayed = waybill("tasks", "replay", "--from", old, "--state", "Completed", "--since", "1h", "--agent", new, "-y")
    assert replayed.exit_code == 1
    for expected in (f"same    {first['id']}", f"CHANGED {second['id']}", "- $45", "+ $54", "1 of 2", "$0.5 → $1"):
        assert expected in replayed.stdout
    assert [each["parts"][0]["text"] for each in sent_to(changed)] == ["one", "two"]
    assert sent_to(changed)[1]["contextId"] == "remote-context"
    assert waybill("tasks", "replay", second["id"], "--agent", new, "-y", "--state-only").exit_code == 0
    assert "No task that can be replayed" in waybill("tasks", "replay", "--from", new, "--agent", old, "-y").stderr


@pytest.mark.parametrize(("text", "answer"), [("ask", "You chose red"), ("auth", "authorized")])
def test_answers_are_sent_again_when_the_new_task_asks(server, waybill, sdk_agent, text, answer):
    agent, key = server.register(sdk_agent), server.key()
    asked = server.send(agent, text, key=key)
    server.send(agent, "red", taskId=asked["id"], key=key)
    replayed = waybill("tasks", "replay", asked["id"], "--agent", agent, "-y", "--json")
    (row,) = json.loads(replayed.stdout)["replays"]
    assert (replayed.exit_code, row["differences"], row["after"]["answer"]) == (0, [], answer)
    assert row["after"]["id"] != asked["id"]


@pytest.mark.parametrize(
    ("steps", "state", "differences"),
    [
        ([message("Yes")], "completed", []),
        ([Error(-32602, "No such thing")], "failed", ["state", "answer"]),
        ([task("input-required", "Sure?")], "input-required", ["state", "answer"]),
        ([task(), Hold()], "working", ["state", "answer"]),
    ],
)
def test_any_outcome_is_compared_and_no_task_is_left_open(
    server, waybill, scripted_agent, changed, steps, state, differences
):
    original = server.send(server.register(answering(scripted_agent, "Yes")), "Well?")
    new = server.register(changed.on(SEND, *steps).on("CancelTask", task("canceled")))
    seconds = 1 if state == "working" else 60
    replayed = waybill("tasks", "replay", original["id"], "--agent", new, "-y", "--json", "--seconds", seconds)
    (row,) = json.loads(replayed.stdout)["replays"]
    assert (row["after"]["state"] in (state, "submitted"), row["differences"]) == (True, differences)
    assert server.api("GET", f"/tasks/{row['after']['id']}")["endedAt"]


def test_a_replay_reaches_a_backend_that_has_no_weight(server, waybill, scripted_agent, changed):
    agent = f"agent-{uuid.uuid4().hex[:8]}"
    backends = [
        answering(scripted_agent, "old").url,
        {"url": answering(changed, "new").url, "weight": 0, "label": "v2"},
    ]
    server.api("POST", "/agents", {"name": agent, "backends": backends})
    key = server.key()
    upload = server.request("POST", "/api/v1/files?name=a.txt", content=b"hello").json()["url"]
    original = server.send(agent, "", parts=[{"url": upload}])

    replayed = waybill("tasks", "replay", original["id"], "--agent", agent, "--backend", "v2", "-y")
    assert (replayed.exit_code, len(sent_to(scripted_agent))) == (1, 1)
    assert "+ new" in replayed.stdout
    assert sent_to(changed)[0]["parts"][0]["url"].startswith(f"{server.url}/files/")

    unknown = waybill("tasks", "replay", original["id"], "--agent", agent, "--backend", "v3", "-y")
    assert (unknown.exit_code, "has no backend 'v3'" in unknown.stderr) == (2, True)
    chosen = {"message": user_message("hi", metadata={"waybill": {"backend": "v2"}})}
    assert "admins and the agent's publisher" in server.rpc(agent, "SendMessage", chosen, key=key)["error"]["message"]


def test_another_callers_upload_is_sent_again(server, waybill, scripted_agent):
    downloads = []

    def reading(request):
        downloads.append(server.http.get(request.params["message"]["parts"][0]["url"]))
        return [task("completed", artifact="Read")]

    agent, key = server.register(scripted_agent.on(SEND, reading)), server.key()
    csv = {"Content-Type": "text/csv"}
    upload = server.request("POST", "/api/v1/files?name=a.csv", content=b"1,2", headers=csv, key=key).json()["url"]
    original = server.send(agent, "", parts=[{"url": upload, "filename": "a.csv"}], key=key)
    replayed = waybill("tasks", "replay", original["id"], "--agent", agent, "-y")
    assert replayed.exit_code == 0, replayed.stderr
    first, again = ((it.content, it.headers["content-type"], it.headers["content-disposition"]) for it in downloads)
    assert (again, again[0]) == (first, b"1,2")
