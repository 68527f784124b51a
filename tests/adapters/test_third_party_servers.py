"""The MCP project's reference servers, called as agents by the official A2A client."""

import asyncio
import json
import shutil
import uuid

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_data_part, new_text_part
from a2a.types import GetTaskRequest, Message, Role, SendMessageRequest, TaskState

from tests.support.programs import ROOT, missing
from tests.support.server import Server


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files").resolve()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, folder):
    programs = ROOT / ".node" / "node_modules" / ".bin"
    if not (shutil.which("node") and programs.exists()):
        missing("The npm servers are not installed. Run scripts/test with Node.js on PATH.")
    config = f"""
        agents.files.mcp.command = {json.dumps([str(programs / "mcp-server-filesystem"), str(folder)])}
        agents.everything.mcp.command = {json.dumps([str(programs / "mcp-server-everything")])}
    """
    with Server(tmp_path_factory.mktemp("gateway"), config=config) as started:
        yield started


async def send(gateway, agent, part, *, binding="JSONRPC", task_id=""):
    """The task at the end of the turn, and the status messages on the way."""
    async with httpx.AsyncClient(headers=gateway.headers(), timeout=60, trust_env=False) as http:
        config = ClientConfig(httpx_client=http, supported_protocol_bindings=[binding])
        client = await create_client(gateway.agent_url(agent), config)
        message = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[part], task_id=task_id)
        events = [event async for event in client.send_message(SendMessageRequest(message=message))]
        task = await client.get_task(GetTaskRequest(id=events[0].task.id))
    return task, [part.text for event in events for part in event.status_update.status.message.parts if part.text]


def calling(tool, **arguments):
    return new_data_part({"tool": tool, "arguments": arguments})


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_the_filesystem_server_writes_reads_and_fails(gateway, folder, binding):
    path = folder / f"{uuid.uuid4().hex}.txt"
    await send(gateway, "files", calling("write_file", path=str(path), content="héllo"), binding=binding)
    assert path.read_text(encoding="utf-8") == "héllo"
    task, _ = await send(gateway, "files", calling("read_text_file", path=str(path)), binding=binding)
    assert (task.status.state, task.artifacts[0].parts[0].text) == (TaskState.TASK_STATE_COMPLETED, "héllo")
    task, said = await send(gateway, "files", calling("read_text_file", path=f"{path}.gone"), binding=binding)
    assert (task.status.state, "ENOENT" in said[-1]) == (TaskState.TASK_STATE_FAILED, True)


async def test_the_everything_server_reports_progress_and_draws(gateway):
    _, said = await send(gateway, "everything", calling("trigger-long-running-operation", duration=0.3, steps=3))
    assert said[:2] == ["1 of 3", "2 of 3"]
    task, _ = await send(gateway, "everything", calling("get-tiny-image"))
    assert any(part.raw.startswith(b"\x89PNG") for part in task.artifacts[0].parts)


async def test_the_everything_server_asks_a_question(gateway):
    task, _ = await send(gateway, "everything", calling("trigger-elicitation-request"))
    assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    task, _ = await send(gateway, "everything", new_text_part("Ada"), task_id=task.id)
    assert any("Ada" in part.text for part in task.artifacts[0].parts)


async def test_the_everything_servers_tool_that_runs_only_as_a_task_asks_each_caller_its_own_question(gateway):
    async def research(topic):
        task, said = await send(gateway, "everything", calling("simulate-research-query", topic=topic, ambiguous=True))
        assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        assert (f'"{topic}"' in said[-1], any(text.endswith("...") for text in said)) == (True, True)
        task, _ = await send(gateway, "everything", new_text_part(f"about {topic}"), task_id=task.id)
        return task.artifacts[0].parts[0].text.splitlines()[0]

    titles = await asyncio.gather(research("bolts"), research("nuts"))
    assert titles == ["# Research Report: bolts (about bolts)", "# Research Report: nuts (about nuts)"]
