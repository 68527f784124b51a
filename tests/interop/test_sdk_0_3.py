"""The real a2a-sdk 0.3.26, in its own environment, as a caller of the gateway and as an agent behind it."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import side_python
from tests.support.sdk_peers import AgentProcess
from tests.support.server import clean_environment, state_of, text_of, user_message
from tests.support.waiting import PATIENCE

PROGRAMS = Path(__file__).parent / "a2a03"
BINDINGS = ["JSONRPC", "HTTP+JSON", "GRPC"]


def test_it_calls_a_1_0_agent_through_the_gateway_on_every_binding(server, sdk_agent):
    name = server.register(sdk_agent)
    arguments = [server.agent_url(name), f"127.0.0.1:{server.grpc_port}", name, server.key()]
    command = [side_python("a2a03"), PROGRAMS / "client.py", *arguments]
    run = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=2 * PATIENCE)
    assert run.returncode == 0, run.stderr
    seen = json.loads(run.stdout)
    for binding, not_found in zip(BINDINGS, ["-32001", "404", "NOT_FOUND"], strict=True):
        assert not_found in seen[binding].pop("error")
        assert seen[binding] == {
            "echoed": True,
            "chunks": "0 1 2 ",
            "asked": ["input-required", "Which colour?"],
            "answered": ["completed", "You chose red"],
            "hook": True,
            "canceled": ["canceled", "canceled"],
        }


@pytest.fixture(scope="module")
def old_agent(tmp_path_factory):
    with AgentProcess(tmp_path_factory.mktemp("old"), side_python("a2a03"), PROGRAMS / "agent.py") as agent:
        yield agent


@pytest.mark.parametrize("follow", ["stream", "poll"])
@pytest.mark.parametrize("binding", BINDINGS)
def test_it_serves_a_1_0_caller_through_the_gateway(server, old_agent, binding, follow):
    if binding == "JSONRPC":
        name = server.register(old_agent, follow=follow)  # By the card that it publishes itself.
    else:
        card = old_agent.card(("0.3", binding))
        name = server.api(
            "POST", "/agents", {"name": f"old-{binding[:4].lower()}-{follow}", "card": card, "follow": follow}
        )["name"]

    parts = [{"text": "echo"}, {"raw": "AP8+/w==", "filename": "a.bin", "mediaType": "a/b"}, {"data": {"n": 1.5}}]
    echoed = server.call(name, "SendMessage", {"message": user_message("", parts=parts)})["task"]
    assert (state_of(echoed), echoed["artifacts"][0]["parts"]) == ("completed", parts)

    first, *_ = (event.data for event in server.stream(name, "ask"))
    assert state_of(server.get_task(name, first["task"]["id"])) == "input-required"
    answered = server.send(name, "red", taskId=first["task"]["id"])
    assert (state_of(answered), text_of(answered)) == ("completed", "You chose red")

    slow = server.send(name, "slow", wait=False)
    server.wait_for_state(name, slow["id"], "working")
    assert state_of(server.call(name, "CancelTask", {"id": slow["id"]})) == "canceled"
    assert server.api("GET", f"/agents/{name}")["repairs"] == {}
