"""Each limit refuses quickly and says why, against callers and against agents."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.scripted_agent import CUT, Head, Hold, chunk, status, task
from tests.support.server import Server, state_of, user_message
from tests.support.waiting import wait_for

STREAM = "SendStreamingMessage"
CONFIG = """
egress = { allow = ["127.0.0.1"] }
retention_days = 0.0001
[limits]
requests_per_second = 0
open_tasks = 3
event_bytes = 20_000
task_bytes = 100_000
working_seconds = 6
waiting_seconds = 6
reply_seconds = 3
unreachable_seconds = 1
push_attempts = 2
"""


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("strict"), config=CONFIG) as server:
        yield server


def reason_of(ended):
    return ended["metadata"]["waybill"]["terminationReason"]


def post(server, name, key, text="hi"):
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": user_message(text)}}
    return server.request("POST", f"/agents/{name}", key=key, json=body, headers={"A2A-Version": "1.0"})


def test_open_tasks_are_capped_per_caller_and_a_place_is_freed_when_one_ends(strict, sdk_agent):
    name, key = strict.register(sdk_agent), strict.key()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: post(strict, name, key, "ask"), range(8)))
    admitted = [answer for answer in answers if answer.status_code == 200]
    assert 0 < len(admitted) <= 3
    assert {(a.status_code, a.headers["retry-after"]) for a in answers if a not in admitted} == {(429, "1")}
    assert post(strict, name, strict.key()).status_code == 200
    strict.call(name, "CancelTask", {"id": admitted[0].json()["result"]["task"]["id"]}, key=key)
    assert post(strict, name, key).status_code == 200


def test_an_agents_cap_holds_across_callers(each_server, sdk_agent):
    name = each_server.register(sdk_agent, maxTasks=2)
    assert [post(each_server, name, each_server.key(), "ask").status_code for _ in range(3)] == [200, 200, 429]


def bomb():
    event = json.dumps({"jsonrpc": "2.0", "id": 1, "result": chunk("x" * 5_000_000)})
    return [Head(200, {"content-encoding": "gzip"}), gzip.compress(f"data: {event}\n\n".encode())]


@pytest.mark.parametrize(
    "script",
    [
        [task("working"), chunk("x" * 30_000), Hold()],
        [task("working"), *[chunk("x" * 10_000, append=True)] * 20, Hold()],
        [task("working"), status("working", metadata=json.loads('{"a":' * 100 + "1" + "}" * 100)), Hold()],
        bomb(),
    ],
    ids=["event", "task", "nesting", "compressed"],
)
def test_an_agent_that_sends_too_much_fails_its_task(strict, scripted_agent, script):
    scripted_agent.on(STREAM, *script)
    ended = strict.send(strict.register(scripted_agent), "hi", key=strict.key())
    assert reason_of(ended) == "limit"
    assert len(json.dumps(ended)) < 110_000


def test_no_task_hangs_for_ever_and_its_agent_is_told(strict, scripted_agent):
    name = strict.register(scripted_agent)
    scripts = {
        "works": [task("working", id="works"), Hold()],
        "asks": [task("input-required", id="asks")],
        "is mute": [Hold()],
        "vanishes": [task("working", id="vanishes"), CUT],
    }
    scripted_agent.on(STREAM, lambda request: scripts[request.params["message"]["parts"][0]["text"]])
    scripted_agent.on("GetTask", Head(503)).on("CancelTask", task("canceled"))
    keys = {text: strict.key() for text in scripts}
    ids = {text: strict.send(name, text, wait=False, key=key)["id"] for text, key in keys.items()}
    with ThreadPoolExecutor(4) as pool:
        ends = pool.map(lambda text: list(strict.subscribe(name, ids[text], after=0, key=keys[text]))[-1], scripts)
    assert [reason_of(end.data["statusUpdate"]) for end in ends] == [
        "deadline",
        "deadline",
        "stalled",
        "agent_unreachable",
    ]
    wait_for(lambda: {"works", "asks"} <= {call.params["id"] for call in scripted_agent.calls("CancelTask")})


def test_a_webhook_is_given_up_after_its_attempts(strict, sdk_agent, scripted_agent):
    scripted_agent.on("POST /hook", Head(500))
    configuration = {"taskPushNotificationConfig": {"url": f"{scripted_agent.url}/hook"}}
    params = {"message": user_message("hi"), "configuration": configuration}
    done = strict.call(strict.register(sdk_agent), "SendMessage", params, key=strict.key())["task"]
    wait_for(lambda: f"{done['id']} failed 2 times" in strict.logs)
    assert len(scripted_agent.calls("POST /hook")) == 2


def test_finished_tasks_are_pruned_after_the_retention(strict, sdk_agent):
    name, key = strict.register(sdk_agent), strict.key()
    done = strict.send(name, "hi", key=key)
    assert state_of(strict.get_task(name, done["id"], key=key)) == "completed"
    wait_for(lambda: strict.rpc(name, "GetTask", {"id": done["id"]}, key=key).get("error", {}).get("code") == -32001)
