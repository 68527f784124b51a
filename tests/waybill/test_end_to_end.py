"""The main job, with official clients at one end, an agent on the official SDK at the other, and a real process."""

import contextlib
import itertools
import re
from subprocess import PIPE, Popen

import httpx
import httpx2
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_message_text, new_text_message
from a2a.types import GetTaskRequest, Role, SendMessageRequest, TaskState
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.server import WAYBILL, clean_environment, run_waybill
from tests.support.waiting import PATIENCE


@contextlib.asynccontextmanager
async def a2a_client(server, agent, key):
    async with httpx.AsyncClient(headers=server.headers(key), timeout=PATIENCE, trust_env=False) as http:
        yield await create_client(server.agent_url(agent), ClientConfig(httpx_client=http))


@contextlib.asynccontextmanager
async def mcp_client(server, key):
    async with (
        httpx2.AsyncClient(headers=server.headers(key), timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http)) as client,
    ):
        yield client


async def turn(client, text, task_id=None):
    message = new_text_message(text, task_id=task_id, role=Role.ROLE_USER)
    return [event async for event in client.send_message(SendMessageRequest(message=message))]


async def test_two_turn_tasks_over_a2a_and_mcp_are_read_again_after_a_restart(start_server, database_url, sdk_agent):
    server = start_server(database=database_url)
    server.register(sdk_agent, "painter")
    key = server.key()

    async with a2a_client(server, "painter", key) as client:
        first = await turn(client, "ask")
        task_id, question = first[0].task.id, first[-1].status_update.status
        assert question.state == TaskState.TASK_STATE_INPUT_REQUIRED
        assert get_message_text(question.message) == "Which colour?"
        second = await turn(client, "red", task_id)
        chunks = [event.artifact_update.artifact for event in second if event.HasField("artifact_update")]
        assert [get_artifact_text(chunk) for chunk in chunks] == ["You chose red"]
        assert second[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
        before = await client.get_task(GetTaskRequest(id=task_id))

    async with mcp_client(server, key) as host:
        asked = (await host.call_tool("ask_painter", {"message": "ask"})).structured_content
        assert asked["state"] == "input-required"
        assert "Which colour?" in asked["text"]
        answer = {"message": "blue", "task_id": asked["task_id"]}
        answered = (await host.call_tool("ask_painter", answer)).structured_content
        assert (answered["state"], answered["text"]) == ("completed", "You chose blue")

    assert task_id not in [received.task_id for received in sdk_agent.received]
    assert not any(key in str(received.headers) for received in sdk_agent.received)

    server.restart()
    async with a2a_client(server, "painter", key) as client:
        after = await client.get_task(GetTaskRequest(id=task_id))
    assert after == before
    assert [get_message_text(message) for message in after.history] == ["ask", "Which colour?", "red"]
    async with mcp_client(server, key) as host:
        assert (await host.call_tool("get_task", {"task_id": asked["task_id"]})).structured_content == answered
    assert "Traceback" not in server.logs


def test_the_demo_ignores_the_users_settings_stays_up_when_asked_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "waybill.toml").write_text("not toml")
    theirs = {"WAYBILL_DATABASE": "postgresql://127.0.0.1:1/mine", "HTTP_PROXY": "http://127.0.0.1:1"}
    env, pipes = clean_environment(TMPDIR=str(tmp_path), **theirs), {"stdout": PIPE, "stderr": PIPE, "text": True}
    with Popen([*WAYBILL, "demo", "--keep"], cwd=tmp_path, env=env, **pipes) as demo:
        try:
            story = "".join(itertools.takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            for shown in ("input-required", "Total $55.00", "baltic, at $45.00", "ask_baltic", "Done."):
                assert shown in story
            folder = re.search("WAYBILL_DATA_DIR=(.*)", story)[1]
            quote = run_waybill("send", "acme", "Quote 2000 nuts", env={"WAYBILL_DATA_DIR": folder})
            assert "Total $80.00" in quote.stdout
        finally:
            demo.terminate()
        assert (demo.stderr.read(), demo.wait()) == ("Starting…\n", 0)
    assert [path.name for path in tmp_path.iterdir()] == ["waybill.toml"]
