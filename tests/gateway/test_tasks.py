"""A task's life, through a real server and an agent on the official SDK, on both stores."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.scripted_agent import Error, Hold, chunk, message, status, task
from tests.support.sdk_agent import SdkAgent
from tests.support.server import state_of, text_of, user_message
from tests.support.waiting import wait_for


def unique(word):
    return f"{word} {uuid.uuid4().hex}"


def kinds(events):
    return [next(iter(event.data)) for event in events]


@pytest.fixture(scope="module")
def quiet_agent():
    with SdkAgent(streaming=False) as agent:
        yield agent


@pytest.fixture(params=["stream", "poll", "block"])
def followed(request, server, sdk_agent, quiet_agent):
    if request.param == "poll":
        return server.register(quiet_agent)
    return server.register(sdk_agent, follow=request.param)


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("hi", "completed"),
        ("ask", "input-required"),
        ("auth", "auth-required"),
        ("fail", "failed"),
        ("reject", "rejected"),
    ],
)
def test_a_blocking_send_returns_when_the_task_ends_or_asks(server, followed, text, state):
    sent = server.send(followed, text)
    assert state_of(sent) == state
    assert server.get_task(followed, sent["id"]) == sent


def test_a_question_is_answered_in_a_second_turn(server, followed):
    asked = server.send(followed, "ask")
    done = server.send(followed, "red", taskId=asked["id"])
    assert (done["id"], state_of(done), text_of(done)) == (asked["id"], "completed", "You chose red")
    assert [said["parts"][0]["text"] for said in done["history"]] == ["ask", "Which colour?", "red"]


def test_every_agent_can_be_streamed(server, followed):
    events = list(server.stream(followed, "chunks 3"))
    assert kinds(events)[0] == "task"
    assert [event.id for event in events] == list(range(1, len(events) + 1))
    parts = [
        part["text"]
        for e in events
        if "artifactUpdate" in e.data
        for part in e.data["artifactUpdate"]["artifact"]["parts"]
    ]
    assert parts == ["0 ", "1 ", "2 "]
    assert state_of(events[-1].data["statusUpdate"]) == "completed"


def test_a_follow_ups_stream_opens_with_the_task_at_work(each_server, sdk_agent):
    name = each_server.register(sdk_agent)
    first = list(each_server.stream(name, "ask"))
    second = list(each_server.stream(name, "blue", taskId=first[0].data["task"]["id"]))
    assert state_of(second[0].data["task"]) == "working"
    assert [event.id for event in first + second] == list(range(1, len(first + second) + 1))
    assert state_of(second[-1].data["statusUpdate"]) == "completed"


def test_a_direct_reply_stays_a_message_and_leaves_no_task(server, followed):
    reply = server.send(followed, "direct hello")
    assert reply["parts"] == [{"text": "hello"}]
    assert "taskId" not in reply
    assert kinds(server.stream(followed, "direct hello")) == ["message"]
    assert server.call(followed, "ListTasks")["tasks"] == []


def test_an_agents_error_stays_that_error(server, followed):
    assert server.rpc(followed, "SendMessage", {"message": user_message("error")})["error"]["code"] == -32005


@pytest.mark.parametrize("late", [message("at last"), Error(-32005, "at last")], ids=["message", "error"])
def test_a_late_reply_is_a_task_only_for_a_caller_who_was_shown_one(server, scripted_agent, late):
    name, hold = server.register(scripted_agent), Hold()
    scripted_agent.on("SendStreamingMessage", hold, late)
    params = {"message": user_message("hi")}
    with ThreadPoolExecutor() as pool:
        blocking = pool.submit(server.rpc, name, "SendMessage", params)
        hold.wait_until_reached()
        shown = server.call(name, "SendMessage", params | {"configuration": {"returnImmediately": True}})["task"]
        hold.release()
        answer = blocking.result()
    assert state_of(shown) == "submitted"
    assert "at last" in json.dumps(answer.get("error") or answer["result"]["message"])
    ended = server.wait_for_state(name, shown["id"], "failed" if isinstance(late, Error) else "completed")
    assert "at last" in ended["status"]["message"]["parts"][0]["text"]


def test_a_caller_who_leaves_cancels_nothing_and_resumes_exactly(each_server, sdk_agent):
    name, text = each_server.register(sdk_agent), unique("slow")
    stream = each_server.stream(name, text)
    first = next(stream)
    stream.close()
    task_id = first.data["task"]["id"]
    sdk_agent.release(text.split()[1])
    assert text_of(each_server.wait_for_state(name, task_id, "completed")) == "before after"
    everything = list(each_server.subscribe(name, task_id, after=0))
    assert everything[0] == first
    for seen in range(len(everything) + 1):
        assert list(each_server.subscribe(name, task_id, after=seen)) == everything[seen:]
    assert next(each_server.subscribe(name, task_id)).data["error"]["code"] == -32004


def test_a_subscription_opens_with_the_task_and_stays_open_across_a_question(each_server, sdk_agent):
    name = each_server.register(sdk_agent)
    asked = each_server.send(name, "ask")
    watching = each_server.subscribe(name, asked["id"])
    opening = next(watching)
    assert opening.data["task"] == asked
    each_server.send(name, "green", taskId=asked["id"])
    rest = list(watching)
    assert [event.id for event in rest] == list(range(opening.id + 1, opening.id + 1 + len(rest)))
    assert state_of(rest[-1].data["statusUpdate"]) == "completed"


@pytest.mark.parametrize("word", ["slow", "ask"])
def test_a_cancel_reaches_the_agent(each_server, sdk_agent, word):
    name, text = each_server.register(sdk_agent), unique(word)
    sent = each_server.send(name, text, wait=word == "ask")
    assert state_of(each_server.call(name, "CancelTask", {"id": sent["id"]})) == "canceled"
    wait_for(lambda: sdk_agent.wait_to_hear(text).task_id in sdk_agent.canceled)
    assert each_server.rpc(name, "CancelTask", {"id": sent["id"]})["error"]["code"] == -32002


def test_a_cancel_before_the_agents_first_reply_is_sent_later(each_server, scripted_agent):
    name, hold = each_server.register(scripted_agent), Hold()
    scripted_agent.on("SendStreamingMessage", hold, task("working"), Hold()).on("CancelTask", task("canceled"))
    sent = each_server.send(name, "hi", wait=False)
    assert state_of(each_server.call(name, "CancelTask", {"id": sent["id"]})) == "canceled"
    hold.release()
    assert scripted_agent.wait_for_call("CancelTask").params["id"] == "remote-task"


def test_an_agent_may_refuse_a_cancel(server, scripted_agent):
    name, hold = server.register(scripted_agent), Hold()
    scripted_agent.on("SendStreamingMessage", task("working"), hold, status("completed"))
    scripted_agent.on("CancelTask", Error(-32002, "remote-task must finish"))
    task_id = server.wait_for_state(name, server.send(name, "hi", wait=False)["id"], "working")["id"]
    error = server.rpc(name, "CancelTask", {"id": task_id})["error"]
    assert (error["code"], error["message"]) == (-32002, f"{task_id} must finish")
    hold.release()
    server.wait_for_state(name, task_id, "completed")


def test_a_finished_task_refuses_a_follow_up_and_points_to_its_context(server, sdk_agent):
    name = server.register(sdk_agent)
    done = server.send(name, "hi")
    error = server.rpc(name, "SendMessage", {"message": user_message("more", taskId=done["id"])})["error"]
    assert error["code"] == -32004
    assert done["contextId"] in error["message"]


def test_an_authorization_settled_out_of_band_resumes_the_task(server, sdk_agent, quiet_agent):
    for agent in (sdk_agent, quiet_agent):
        name, text = server.register(agent), unique("auth-wait")
        held = server.send(name, text)
        assert state_of(held) == "auth-required"
        agent.release(text.split()[1])
        assert text_of(server.wait_for_state(name, held["id"], "completed")) == "authorized"


def test_a_follow_up_reaches_an_agent_that_is_still_at_work(each_server, scripted_agent):
    name, hold = each_server.register(scripted_agent), Hold()
    scripted_agent.on("SendStreamingMessage", task("working"), hold, chunk("both"), status("completed"))
    scripted_agent.on("SendMessage", task("working"))
    task_id = each_server.wait_for_state(name, each_server.send(name, "one", wait=False)["id"], "working")["id"]
    each_server.send(name, "two", wait=False, taskId=task_id)
    assert scripted_agent.wait_for_call("SendMessage").params["message"]["taskId"] == "remote-task"
    hold.release()
    done = each_server.wait_for_state(name, task_id, "completed")
    assert [said["parts"][0]["text"] for said in done["history"]] == ["one", "two"]
    assert text_of(done) == "both"


def test_lists_are_newest_first_and_filter_and_page(each_server, sdk_agent):
    name, context = each_server.register(sdk_agent), str(uuid.uuid4())
    sent = [each_server.send(name, text, contextId=context) for text in ("a", "ask", "b")] + [
        each_server.send(name, "c")
    ]

    def listed(**params):
        return each_server.call(name, "ListTasks", params)

    first = listed(pageSize=3)
    second = listed(pageSize=3, pageToken=first["nextPageToken"])
    assert [each["id"] for each in first["tasks"] + second["tasks"]] == [each["id"] for each in reversed(sent)]
    assert (first["totalSize"], second["totalSize"], second["nextPageToken"]) == (4, 4, "")
    assert not any("artifacts" in each for each in first["tasks"])
    assert listed(contextId=context)["totalSize"] == 3
    assert [each["id"] for each in listed(status="TASK_STATE_INPUT_REQUIRED")["tasks"]] == [sent[1]["id"]]
    assert listed(statusTimestampAfter=sent[2]["status"]["timestamp"])["totalSize"] == 2
    newest = listed(includeArtifacts=True, historyLength=0)["tasks"][0]
    assert (text_of(newest), "history" in newest) == ("c", False)
    assert each_server.rpc(name, "ListTasks", {"pageToken": "nonsense"})["error"]["code"] == -32602


@pytest.mark.parametrize("task_id", ["nope", "a\0b", "\0" * 36, "cee7b576-9fab-447a-a8f9-3e734ed88b7a", "x" * 10_000])
def test_any_unknown_id_is_not_found(each_server, sdk_agent, task_id):
    name = each_server.register(sdk_agent)
    for method in ("GetTask", "CancelTask", "SubscribeToTask"):
        assert each_server.rpc(name, method, {"id": task_id})["error"]["code"] == -32001
    assert (
        each_server.rpc(name, "SendMessage", {"message": user_message("hi", taskId=task_id)})["error"]["code"] == -32001
    )


def test_a_disabled_agent_finishes_its_tasks_and_a_removed_one_has_them_canceled(each_server, sdk_agent):
    name, slow = each_server.register(sdk_agent), unique("slow")
    asked, waiting = each_server.send(name, "ask"), each_server.send(name, "ask")
    working = each_server.send(name, slow, wait=False)
    each_server.api("PATCH", f"/agents/{name}", {"disabled": True})
    assert "disabled" in each_server.rpc(name, "SendMessage", {"message": user_message("hi")})["error"]["message"]
    assert state_of(each_server.send(name, "red", taskId=asked["id"])) == "completed"
    each_server.api("DELETE", f"/agents/{name}")
    for each in (waiting, working):
        wait_for(
            lambda each=each: each_server.api("GET", f"/tasks/{each['id']}")["terminationReason"] == "agent_removed"
        )
    wait_for(lambda: sdk_agent.wait_to_hear(slow).task_id in sdk_agent.canceled)
    assert len(each_server.api("GET", f"/tasks?agent={name}")["tasks"]) == 3
