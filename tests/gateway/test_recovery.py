"""Tasks outlive the process that was carrying them, and any node answers for any task."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psycopg
import pytest

from tests.support.scripted_agent import Head, Hold, chunk, status, task
from tests.support.server import Server, state_of, text_of, user_message
from tests.support.waiting import PATIENCE, wait_for

STREAM = "SendStreamingMessage"
CONFIG = 'egress = { allow = ["127.0.0.1"] }'


def reason_of(ended):
    return ended["metadata"]["waybill"]["terminationReason"]


def take(events, until):
    taken = []
    for event in events:
        taken.append(event)
        if until in str(event.data):
            return taken
    raise AssertionError(f"The stream ended without {until!r}: {taken}")


def test_after_a_kill_every_task_and_push_resumes_and_nothing_runs_twice(
    start_server, database_url, sdk_agent, scripted_agent
):
    server, slow = start_server(database=database_url, config=CONFIG), f"slow {uuid.uuid4()}"
    name, mute, careful = (
        server.register(sdk_agent),
        server.register(scripted_agent),
        server.register(scripted_agent, idempotent=True),
    )
    scripted_agent.on(STREAM, Hold()).on(STREAM, Hold()).on(STREAM, task("completed")).on("POST /hook", Hold()).on(
        "POST /hook", Head(200)
    )
    seen = take(stream := server.stream(name, slow), "before")
    asked = server.send(name, "ask")
    unknown, repeatable = server.send(mute, "hi", wait=False), server.send(careful, "hi", wait=False)
    hook = {"taskPushNotificationConfig": {"url": f"{scripted_agent.url}/hook"}}
    server.call(name, "SendMessage", {"message": user_message("hi"), "configuration": hook})
    scripted_agent.wait_for_call("POST /hook")

    server.kill()
    stream.close()
    sdk_agent.release(slow.split()[1])
    server.start()

    task_id = seen[0].data["task"]["id"]
    seen += server.subscribe(name, task_id, after=seen[-1].id)
    assert [event.id for event in seen] == list(range(1, len(seen) + 1))
    assert text_of(server.wait_for_state(name, task_id, "completed")) == "before after"
    assert len(sdk_agent.heard(slow)) == 1
    assert text_of(server.send(name, "red", taskId=asked["id"])) == "You chose red"
    assert reason_of(server.wait_for_state(mute, unknown["id"], "failed")) == "delivery_unknown"
    server.wait_for_state(careful, repeatable["id"], "completed")
    assert len(scripted_agent.calls(STREAM)) == 3
    wait_for(lambda: "COMPLETED" in scripted_agent.calls("POST /hook")[-1].body.decode())


def test_sigterm_waits_for_a_message_in_flight_and_tells_streams_to_come_back(start_server, scripted_agent):
    server, hold = start_server(), Hold()
    name = server.register(scripted_agent)
    scripted_agent.on(STREAM, hold, task("working"), Hold()).on("GetTask", task("completed", artifact="done"))
    stream = server.stream(name, "hi")
    task_id = next(stream).data["task"]["id"]
    server.process.terminate()
    with contextlib.suppress(httpx2.TransportError):
        wait_for(lambda: server.http.get("/readyz").status_code == 503)
    hold.release()
    assert "shutting down" in list(stream)[-1].data["error"]["message"]
    assert server.process.wait(30) == 0
    assert text_of(server.start().wait_for_state(name, task_id, "completed")) == "done"


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, postgres):
    database = postgres.new_database()
    servers = [Server(tmp_path_factory.mktemp("node"), database=database, config=CONFIG) for _ in range(2)]
    try:
        for server in servers:  # Together, so that both try to migrate.
            server.start(wait=False)
        yield [server.wait_until_ready() for server in servers]
    finally:
        for server in servers:
            server.close()


def register(nodes, agent):
    name = nodes[0].register(agent)
    wait_for(lambda: nodes[1].request("GET", f"/api/v1/agents/{name}").is_success)
    return name


def test_any_node_answers_for_any_task(nodes, sdk_agent):
    (one, two), name = nodes, register(nodes, sdk_agent)
    asked = one.send(name, "ask")
    watching = one.subscribe(name, asked["id"])
    assert next(watching).data["task"] == two.get_task(name, asked["id"])
    assert text_of(two.send(name, "red", taskId=asked["id"])) == "You chose red"
    assert state_of(list(watching)[-1].data["statusUpdate"]) == "completed"

    slow = f"slow {uuid.uuid4()}"
    seen = take(stream := one.stream(name, slow), "before")
    assert state_of(two.call(name, "CancelTask", {"id": seen[0].data["task"]["id"]})) == "canceled"
    assert state_of(list(stream)[-1].data["statusUpdate"]) == "canceled"


def test_a_commit_wakes_another_node_only_if_that_has_had_a_reader(nodes, sdk_agent):
    (one, two), name = nodes, register(nodes, sdk_agent)
    with psycopg.connect(one.env["WAYBILL_DATABASE"], autocommit=True) as listener:
        for channel in ["", *(row[0] for row in listener.execute("SELECT id FROM nodes").fetchall())]:
            listener.execute(f'LISTEN "waybill{channel}"')
        unwatched, watched = one.send(name, "ask"), one.send(name, "ask")
        watching = two.subscribe(name, watched["id"], after=0)
        next(watching)
        for each in unwatched, watched:
            assert text_of(one.send(name, "red", taskId=each["id"])) == "You chose red"
        assert state_of(list(watching)[-1].data["statusUpdate"]) == "completed"
        for notice in listener.notifies(timeout=PATIENCE):  # They arrive in the order of their commits.
            assert unwatched["id"] not in notice.payload
            if watched["id"] in notice.payload:
                break
        assert watched["id"] in notice.payload


def test_a_node_that_cannot_store_that_it_reads_a_task_still_streams_it(nodes, sdk_agent):
    (one, two), name = nodes, register(nodes, sdk_agent)
    asked = one.send(name, "ask")
    with psycopg.connect(one.env["WAYBILL_DATABASE"], autocommit=True) as admin:
        admin.execute(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;"
            "CREATE TRIGGER refuse BEFORE UPDATE OF readers ON tasks EXECUTE FUNCTION refuse()"
        )
        try:
            stream = two.subscribe(name, asked["id"], after=0)
            seen = ThreadPoolExecutor(1).submit(take, stream, "INPUT_REQUIRED").result(PATIENCE)
        finally:
            admin.execute("DROP FUNCTION refuse CASCADE")
    one.send(name, "red", taskId=asked["id"])
    assert [*seen, *stream] == list(one.subscribe(name, asked["id"], after=0))


def test_a_message_sent_to_two_nodes_at_once_runs_once(nodes, sdk_agent):
    name = register(nodes, sdk_agent)
    for _ in range(10):
        text = str(uuid.uuid4())
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda node, text=text: node.send(name, text, messageId=text), nodes * 2))
        assert all(answer == answers[0] for answer in answers)
        assert len(sdk_agent.heard(text)) == 1


def test_a_paused_nodes_task_is_taken_over_and_it_cannot_write_when_it_wakes(nodes, scripted_agent):
    (one, two), name, old, new = nodes, register(nodes, scripted_agent), Hold(), Hold()
    scripted_agent.on(STREAM, task("working"), chunk("a"), old, chunk("zombie", append=True), status("failed"))
    scripted_agent.on("SubscribeToTask", task("working", artifact=["a", "b"]), new, status("completed"))
    seen = take(stream := one.stream(name, "hi"), "'a'")
    task_id = seen[0].data["task"]["id"]
    one.pause()
    try:
        new.wait_until_reached()
        old.release()
    finally:
        one.resume()
    seen += take(stream, "'b'")
    wait_for(lambda: "lost its lease" in one.logs)
    new.release()
    seen += stream
    assert seen == list(two.subscribe(name, task_id, after=0))
    assert text_of(two.wait_for_state(name, task_id, "completed")) == "ab"


def test_a_database_that_is_down_gives_503_and_nothing_acknowledged_is_lost(nodes, postgres, sdk_agent):
    (one, two), name, slow = nodes, register(nodes, sdk_agent), f"slow {uuid.uuid4()}"
    seen = take(stream := one.stream(name, slow), "before")
    postgres.stop(crash=True)
    try:
        sdk_agent.release(slow.split()[1])
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": user_message("hi")}}
        refused = two.request("POST", f"/agents/{name}", json=body, headers={"A2A-Version": "1.0"})
        assert (refused.status_code, "database" in refused.text) == (503, True)
    finally:
        postgres.start()
    seen += stream
    two.wait_until_ready()
    assert seen == list(two.subscribe(name, seen[0].data["task"]["id"], after=0))
    assert state_of(seen[-1].data["statusUpdate"]) == "completed"
    assert state_of(two.send(name, "hi")) == "completed"


def test_a_reader_that_stalls_delays_nobody_and_then_gets_everything(each_server, scripted_agent):
    name, hold = each_server.register(scripted_agent), Hold()
    pieces = [chunk(f"{n:08}" * 1000, append=n > 0) for n in range(2000)]
    scripted_agent.on(STREAM, task("working"), hold, *pieces, status("completed"))
    stalled = each_server.stream(name, "hi")
    task_id = next(stalled).data["task"]["id"]
    hold.release()
    wait_for(lambda: each_server.call(name, "ListTasks", {"status": "TASK_STATE_COMPLETED"})["tasks"])
    texts = [
        e.data["artifactUpdate"]["artifact"]["parts"][0]["text"][:8] for e in stalled if "artifactUpdate" in e.data
    ]
    assert texts == [f"{n:08}" for n in range(2000)], task_id


def test_a_follow_up_to_a_task_that_is_being_taken_over_is_sent_once(start_server, scripted_agent):
    server, hold = start_server(), Hold()
    name = server.register(scripted_agent)
    scripted_agent.on(STREAM, task("working"), Hold()).on(STREAM, hold, status("completed"))
    scripted_agent.on("SendMessage", task("working")).on("GetTask", task("working"))
    task_id = server.wait_for_state(name, server.send(name, "one", wait=False)["id"], "working")["id"]
    server.api("POST", f"/tasks/{task_id}/pause")
    server.send(name, "two", wait=False, taskId=task_id)
    server.restart(kill=True).api("POST", f"/tasks/{task_id}/resume")
    hold.wait_until_reached()
    server.api("POST", f"/tasks/{task_id}/resume")  # Any command has the runner look at the turn again.
    hold.release()
    server.wait_for_state(name, task_id, "completed")
    assert (len(scripted_agent.calls(STREAM)), scripted_agent.calls("SendMessage")) == (2, [])
