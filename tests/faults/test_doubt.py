"""What a caller is told about a message whose fate is in doubt is true, and no doubt is made needlessly."""

import contextlib
import json
import resource
import sqlite3
from http.client import HTTPConnection

import httpx2
import pytest

from tests.support.scripted_agent import CUT, Head, task
from tests.support.server import Server, state_of, user_message
from tests.support.waiting import PATIENCE, wait_for

STREAM = "SendStreamingMessage"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("node"), config="limits = { unreachable_seconds = 1 }") as started:
        yield started


def sending(message):
    return {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}


@pytest.mark.parametrize("later", [429, 401])
def test_a_retry_that_is_turned_away_does_not_prove_that_the_first_attempt_was(node, scripted_agent, later):
    name = node.register(scripted_agent, idempotent=True)
    scripted_agent.on(STREAM, CUT).on(STREAM, Head(later))
    assert node.send(name, "hi")["metadata"]["waybill"]["terminationReason"] == "delivery_unknown"


def test_an_idempotent_agent_that_dies_with_the_message_is_waited_for(server, scripted_agent):
    name = server.register(scripted_agent, idempotent=True)
    scripted_agent.on(STREAM, CUT).on(STREAM, Head(429, {"retry-after": "3"})).on(STREAM, task("completed"))
    assert state_of(server.send(name, "hi")) == "completed"


def test_a_message_that_is_being_stored_at_sigterm_is_sent_after_the_restart(node, scripted_agent):
    name, message = node.register(scripted_agent.on(STREAM, task("completed"))), user_message("late")
    node.send(name, "first")
    store = sqlite3.connect(node.data_dir / "waybill.db", timeout=PATIENCE)
    with contextlib.closing(store), contextlib.closing(HTTPConnection("127.0.0.1", node.port)) as caller:
        store.execute("BEGIN IMMEDIATE")  # The gateway's writer waits behind this.
        caller.request("POST", f"/agents/{name}", json.dumps(sending(message)), node.headers() | {"A2A-Version": "1.0"})
        node.http.get("/healthz")
        node.process.terminate()
        with contextlib.suppress(httpx2.TransportError):
            wait_for(lambda: node.http.get("/readyz").status_code == 503)
        store.rollback()
        assert node.process.wait(PATIENCE) == 0
    assert state_of(node.start().call(name, "SendMessage", {"message": message})["task"]) == "completed"
    assert len(scripted_agent.calls(STREAM)) == 2


def test_a_full_disk_gives_503_and_the_refused_message_can_be_sent_again(node, scripted_agent):
    name, message = node.register(scripted_agent.on(STREAM, task("completed"))), user_message("refused")
    kept = node.send(name, "kept")
    before = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        refused = node.request("POST", f"/agents/{name}", json=sending(message), headers={"A2A-Version": "1.0"})
        assert (refused.status_code, "full" in refused.text, "retry-after" in refused.headers) == (503, True, True)
        assert node.get_task(name, kept["id"]) == kept
        assert [node.http.get(path).status_code for path in ("/readyz", "/healthz")] == [503, 200]
    finally:
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, before)
    node.wait_until_ready()  # With no traffic, as behind a balancer that has taken it out.
    assert len(scripted_agent.calls(STREAM)) == 1
    assert state_of(node.call(name, "SendMessage", {"message": message})["task"]) == "completed"
