"""Webhooks hear every event, in order, whether or not the agent can push."""

import pytest

from tests.support.scripted_agent import Head, Hold, ScriptedAgent
from tests.support.server import state_of, user_message
from tests.support.waiting import wait_for

HOOK = "POST /hook"


@pytest.fixture
def receiver(scripted_agent):
    return scripted_agent


def send_with_hook(server, name, text, url, **config):
    configuration = {"taskPushNotificationConfig": {"url": f"{url}/hook", **config}}
    return server.call(name, "SendMessage", {"message": user_message(text), "configuration": configuration})["task"]


def posts(receiver, count):
    return wait_for(lambda: len(found := receiver.calls(HOOK)) >= count and found, f"{count} notifications")


def test_a_webhook_gets_the_journal_in_order_with_its_token_and_authentication(each_server, sdk_agent, receiver):
    name = each_server.register(sdk_agent)
    receiver.on(HOOK, Head(200)).on(HOOK, Head(503)).on(HOOK, Head(200))
    auth = {"scheme": "Bearer", "credentials": "hook-secret"}
    done = send_with_hook(each_server, name, "chunks 3", receiver.url, token="tok", authentication=auth)
    journal = [event.data for event in each_server.subscribe(name, done["id"], after=0)]
    calls = posts(receiver, len(journal) + 1)
    assert [call.json for call in calls] == [*journal[:2], *journal[1:]]
    assert {(c.headers["authorization"], c.headers["x-a2a-notification-token"]) for c in calls} == {
        ("Bearer hook-secret", "tok")
    }


def test_a_caller_of_version_0_3_is_posted_whole_tasks_in_0_3(server, sdk_agent, receiver):
    receiver.on(HOOK, Head(200))
    said = {"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "chunks 2"}]}
    params = {"message": said, "configuration": {"pushNotificationConfig": {"url": f"{receiver.url}/hook"}}}
    done = server.call(server.register(sdk_agent), "message/send", params, headers={"A2A-Version": "0.3"})
    wait_for(lambda: [call.json for call in receiver.calls(HOOK)][-1:] == [done])


def test_configs_are_kept_listed_and_deleted_and_a_deleted_one_hears_no_more(each_server, sdk_agent, receiver):
    name = each_server.register(sdk_agent)
    receiver.on(HOOK, Head(200))
    task_id = each_server.send(name, "ask")["id"]
    gone, kept = ({"taskId": task_id, "id": word} for word in ("gone", "kept"))
    made = each_server.call(name, "CreateTaskPushNotificationConfig", kept | {"url": f"{receiver.url}/hook"})
    each_server.call(name, "CreateTaskPushNotificationConfig", gone | {"url": f"{receiver.url}/gone"})
    first = each_server.call(name, "ListTaskPushNotificationConfigs", {"taskId": task_id, "pageSize": 1})
    rest = each_server.call(
        name, "ListTaskPushNotificationConfigs", {"taskId": task_id, "pageToken": first["nextPageToken"]}
    )
    assert rest["configs"] == [made] == [each_server.call(name, "GetTaskPushNotificationConfig", kept)]
    for _ in range(2):
        each_server.call(name, "DeleteTaskPushNotificationConfig", gone)
    assert each_server.rpc(name, "GetTaskPushNotificationConfig", gone)["error"]["code"] == -32001
    each_server.send(name, "red", taskId=task_id)
    assert state_of(posts(receiver, 3)[-1].json["statusUpdate"]) == "completed"
    assert receiver.calls("POST /gone") == []


def test_a_dead_webhook_delays_nobody_else(server, sdk_agent, receiver):
    name = server.register(sdk_agent)
    receiver.on(HOOK, Head(200))
    with ScriptedAgent() as dead:
        dead.on(HOOK, Hold())
        for _ in range(20):
            send_with_hook(server, name, "hi", dead.url)
        send_with_hook(server, name, "hi", receiver.url)
        assert state_of(posts(receiver, 4)[-1].json["statusUpdate"]) == "completed"
        assert len({call.json["task"]["id"] for call in dead.calls(HOOK)}) == len(dead.calls(HOOK))


@pytest.mark.parametrize(
    "config",
    [
        {"url": "file:///etc/passwd"},
        {"url": "http://127.0.0.2:1/"},
        {"url": "http://127.0.0.1:1/", "token": "a\r\nb: c"},
    ],
)
def test_a_webhook_that_could_never_be_called_is_refused(server, sdk_agent, config):
    params = {"message": user_message("hi"), "configuration": {"taskPushNotificationConfig": config}}
    assert server.rpc(server.register(sdk_agent), "SendMessage", params)["error"]["code"] == -32602
