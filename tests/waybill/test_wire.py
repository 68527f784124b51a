"""`waybill tasks wire`, in every dialect."""

import asyncio
import base64
import json
import shutil
import subprocess
import uuid

import httpx2
import pytest

from a2a_wire import protobuf
from a2a_wire.dialects import dialect_of
from a2a_wire.operations import Operation
from tests.support.programs import missing
from tests.support.scripted_agent import Head
from tests.support.server import clean_environment, user_message
from tests.support.waiting import PATIENCE
from tests.support.wire import each_dialect
from waybill.mock.script import Script
from waybill.mock.server import serve_mock

SAID = "it's $(not) `a command`\n\\ é"
TOKEN = "token-of-the-agent"


@pytest.fixture(scope="module")
async def mock():
    script = Script.model_validate({"reply": [{"when": SAID, "text": f"In stock, {TOKEN}"}]})
    async with (
        serve_mock(script, host="127.0.0.1", port=0, log=lambda _: None) as url,
        httpx2.AsyncClient(trust_env=False) as http,
    ):
        yield (await http.get(f"{url}/.well-known/agent-card.json", headers={"A2A-Version": "1.0"})).json()


@each_dialect()
async def test_the_wire_is_shown_and_curl_repeats_it(server, waybill, mock, dialect):
    shutil.which("curl") or missing("curl is not installed.")
    (interface,) = [
        it for it in mock["supportedInterfaces"] if (it["protocolVersion"], it["protocolBinding"]) == dialect
    ]
    origin = "http://" + interface["url"].removeprefix("http://")
    settings = {"card": mock | {"supportedInterfaces": [interface]}, "auth": {"bearer": TOKEN}, "authOrigins": [origin]}

    def run():
        agent = server.api(
            "POST", "/agents", {"name": f"wire-{uuid.uuid4().hex[:8]}", "captureSeconds": 60, **settings}
        )
        task_id = server.send(agent["name"], SAID)["id"]
        shown, as_json, curl = (
            waybill("tasks", "wire", task_id, *flags).stdout for flags in ([], ["--json"], ["--curl"])
        )
        env = clean_environment(A2A_AUTHORIZATION=TOKEN)
        return (
            shown,
            json.loads(as_json),
            curl,
            subprocess.run(["sh", "-c", curl], env=env, capture_output=True, timeout=PATIENCE),
        )

    shown, wire, curl, repeated = await asyncio.to_thread(run)
    assert f"A2A {dialect[0]} {dialect[1]}" in shown and "In stock, **********" in shown
    assert 'Bearer \'"${A2A_AUTHORIZATION?}"' in curl and TOKEN not in shown + curl
    assert b"In stock" in repeated.stdout, repeated
    if dialect[1] == "GRPC":
        raw = base64.b64decode(wire["exchanges"][0]["reply"]["frames"][2]["base64"])
        decoded = protobuf.decode(raw, protobuf.rpcs_of(dialect_of(*dialect))[Operation.STREAM].response, 64)
        assert decoded["artifactUpdate"]["artifact"]["parts"] == [{"text": "In stock, " + "*" * len(TOKEN)}]


def test_an_error_page_is_shown_as_text(server, waybill, scripted_agent):
    scripted_agent.on("SendStreamingMessage", Head(400, {"content-type": "text/html"}), b"<h1>\x1b[2J\xff No</h1>")
    agent = server.register(scripted_agent, captureSeconds=60)
    server.rpc(agent, "SendMessage", {"message": user_message("Hello")})
    (listed,) = server.api("GET", f"/tasks?agent={agent}")["tasks"]
    shown = waybill("tasks", "wire", listed["id"]).stdout
    assert "< 400" in shown and "<h1>\\x1b[2J\ufffd No</h1>" in shown and "It failed with" in shown
    assert "no exchange 7. It has 1" in waybill("tasks", "wire", listed["id"], "--exchange", 7).stderr
