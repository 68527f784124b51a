"""MCP servers as agents: real servers, on both generations of the official SDK, behind a real gateway."""

import base64
import contextlib
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from a2a.types import CancelTaskRequest

from tests.conformance.running import assert_conforms
from tests.support.loopback import free_port
from tests.support.mcp_hosts import MODERN, Host
from tests.support.programs import ROOT, side_python
from tests.support.sdk_peers import SdkCaller
from tests.support.server import Server, state_of, text_of
from tests.support.waiting import eventually, wait_for
from tests.support.wire import each_dialect

WORKSHOP = str(ROOT / "tests" / "support" / "mcp_workshop.py")
EVERY_KIND = pytest.mark.parametrize("kind", ["new-child", "old-child", "new-remote", "old-remote"])


def calling(tool, **arguments):
    return json.dumps({"tool": tool, "arguments": arguments})


def said(task):
    return task["status"]["message"]["parts"][0]["text"]


def data_of(task):
    return next(part["data"] for part in task["artifacts"][0]["parts"] if "data" in part)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def serving(python, port):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([python, WORKSHOP, str(port)]) as process:
        try:
            wait_for(listens, "the MCP server")
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def child_table(name, python=sys.executable, more=""):
    return f"[agents.{name}.mcp]\ncommand = {json.dumps([str(python), WORKSHOP])}\n{more}\n"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    old = side_python("mcp1")
    with serving(sys.executable, free_port()) as new_url, serving(old, free_port()) as old_url:
        config = child_table("new-child", more='env = { GIVEN = "a gift" }\ndefault_tool = "shout"')
        config += child_table("old-child", old)
        config += f'[agents.new-remote.mcp]\nurl = "{new_url}"\n[agents.old-remote.mcp]\nurl = "{old_url}"\n'
        config += f'[agents.narrow.mcp]\nurl = "{new_url}"\ntools = ["shout"]\n'
        config += '[agents.absent.mcp]\ncommand = ["no-such-mcp-server"]\n'
        config += '[egress]\nallow = ["127.0.0.1"]\n[limits]\nrequests_per_second = 0\n'
        options = {"config": config, "env": {"NOT_GIVEN": "a secret"}, "grpc": True}
        with Server(tmp_path_factory.mktemp("gateway"), **options) as started:
            yield started


@EVERY_KIND
def test_the_card_has_a_skill_for_each_tool_and_no_command(gateway, kind):
    card = gateway.request("GET", f"/agents/{kind}/.well-known/agent-card.json").json()
    skills = {skill["id"]: skill["description"] for skill in card["skills"]}
    assert skills["add"] == "add(a: integer, b: integer) Adds two numbers."
    assert "mcp_workshop" not in json.dumps(card)


async def test_it_passes_the_conformance_suite_through_the_gateway(gateway):
    await assert_conforms(gateway, "new-child", {"prompt": "hi", "failure": calling("jam")})


@EVERY_KIND
def test_text_structure_and_images_become_parts(gateway, kind):
    task = gateway.send(kind, "", parts=[{"data": {"tool": "add", "arguments": {"a": 2**53, "b": 1}}}])
    assert (state_of(task), data_of(task), json.loads(text_of(task))) == ("completed", *[{"total": 2**53 + 1}] * 2)
    (part,) = gateway.send(kind, calling("draw"))["artifacts"][0]["parts"]
    assert (part["mediaType"], base64.b64decode(part["raw"])) == ("image/png", b"a picture")


@EVERY_KIND
def test_a_tools_error_fails_the_task(gateway, kind):
    task = gateway.send(kind, calling("jam"))
    assert state_of(task) == "failed"
    assert "The drill is jammed." in said(task)


@EVERY_KIND
def test_progress_is_status_and_cancel_cancels(gateway, kind, tmp_path):
    log = tmp_path / "log"
    events = gateway.stream(kind, calling("toil", log=str(log)))
    update = next(event.data["statusUpdate"] for event in events if "sanding" in str(event.data.get("statusUpdate")))
    assert state_of(update) == "working"
    assert state_of(gateway.call(kind, "CancelTask", {"id": update["taskId"]})) == "canceled"
    wait_for(lambda: log.read_text() == "started\ncancelled\n", "the tool to be cancelled")


@EVERY_KIND
def test_elicitation_is_a_question_that_stands_until_the_answer_fits(gateway, kind):
    task = gateway.send(kind, calling("paint", thing="door"))
    assert (state_of(task), said(task)) == ("input-required", "How many coats for the door?")
    refused = gateway.rpc(
        kind,
        "SendMessage",
        {"message": {"messageId": "m", "role": "ROLE_USER", "taskId": task["id"], "parts": [{"text": "many"}]}},
    )
    assert "coats must be of type integer" in refused["error"]["message"]
    assert text_of(gateway.send(kind, "2", taskId=task["id"])) == "door: 2 coats"


@EVERY_KIND
def test_each_question_reaches_the_caller_whose_call_asked_it(gateway, kind):
    gateway.send(kind, calling("paint", thing="first"))
    things = [f"thing {number}" for number in range(4)]
    with ThreadPoolExecutor() as pool:
        tasks = list(pool.map(lambda thing: gateway.send(kind, calling("paint", thing=thing)), things))
    assert [said(task) for task in tasks] == [f"How many coats for the {thing}?" for thing in things]


def test_a_visit_to_a_web_page_is_auth_required(gateway, tmp_path):
    task = gateway.send("old-child", calling("unlock", permit=str(tmp_path / "permit")))
    assert (state_of(task), "https://permits.invalid/" in said(task)) == ("auth-required", True)
    (tmp_path / "permit").touch()
    assert text_of(gateway.send("old-child", "done", taskId=task["id"])) == "open"


def test_the_trace_context_reaches_the_tool(gateway):
    headers = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    assert "ab" * 16 in text_of(gateway.send("old-child", calling("trace"), headers=headers))


@each_dialect("dialect")
async def test_a_server_is_called_answered_and_cancelled_in_every_dialect(gateway, dialect, tmp_path):
    card = gateway.request("GET", "/agents/old-child/.well-known/agent-card.json", headers={"A2A-Version": "1.0"})
    headers = {"authorization": f"Bearer {gateway.admin_key}", "waybill-agent": "old-child"}
    async with SdkCaller(card.json(), dialect, headers) as caller:
        assert data_of(await caller.send({"data": {"tool": "add", "arguments": {"a": 2, "b": 3}}})) == {"total": 5}
        (part,) = (await caller.send(calling("draw")))["artifacts"][0]["parts"]
        assert (part["mediaType"], base64.b64decode(part["raw"])) == ("image/png", b"a picture")
        jammed = await caller.send(calling("jam"))
        assert (state_of(jammed), "The drill is jammed." in said(jammed)) == ("failed", True)

        question = (await caller.stream(calling("paint", thing="door")))[-1]["statusUpdate"]
        assert (state_of(question), said(question)) == ("input-required", "How many coats for the door?")
        # The official client holds every number as a double.
        assert text_of(await caller.send({"data": {"coats": 2}}, taskId=question["taskId"])) == "door: 2 coats"

        log = tmp_path / "log"
        toil = await caller.send(calling("toil", log=str(log)), configuration={"returnImmediately": True})
        async with contextlib.aclosing(caller.subscribe(toil["id"])) as events:
            await anext(event async for event in events if "sanding" in str(event))
        assert state_of(await caller.call("cancel_task", CancelTaskRequest(id=toil["id"]))) == "canceled"
        await eventually(lambda: log.read_text() == "started\ncancelled\n")


def test_removing_an_agent_cancels_its_calls(gateway, tmp_path):
    log, url = tmp_path / "log", gateway.api("GET", "/agents/new-remote")["settings"]["mcp"]["url"]
    gateway.api("POST", "/agents", {"name": "brief", "mcp": {"url": url}})
    task = gateway.send("brief", calling("toil", log=str(log)), wait=False)
    wait_for(lambda: log.exists() and log.read_text())
    gateway.api("DELETE", "/agents/brief")
    wait_for(lambda: log.read_text() == "started\ncancelled\n", "the tool to be cancelled")
    wait_for(lambda: "agent_removed" in str(gateway.api("GET", f"/tasks/{task['id']}")), "the task to end")


def test_a_question_can_be_declined(gateway):
    task = gateway.send("old-child", calling("paint", thing="door"))
    assert "met with decline" in said(gateway.send("old-child", '{"action": "decline"}', taskId=task["id"]))


def test_plain_text_goes_to_the_default_or_sole_tool_and_otherwise_the_task_asks(gateway):
    assert text_of(gateway.send("new-child", "hey")) == text_of(gateway.send("narrow", "hey")) == "HEY"
    task = gateway.send("new-remote", '{"a": 1, "b": 2}')
    assert state_of(task) == "input-required"
    assert "- add(a: integer, b: integer)" in said(task)
    assert data_of(gateway.send("new-remote", calling("add", a=1, b=2), taskId=task["id"])) == {"total": 3}


def test_a_tool_outside_the_allow_list_is_neither_shown_nor_called(gateway):
    assert [skill["id"] for skill in gateway.api("GET", "/agents/narrow")["card"]["skills"]] == ["shout"]
    task = gateway.send("narrow", calling("add", a=1, b=2))
    assert (state_of(task), said(task)[:23]) == ("input-required", "There is no tool 'add'.")


async def test_a_host_reaches_a_server_through_both_bridges_with_the_servers_own_form(gateway):
    call = {"tool": "paint", "arguments": {"thing": "gate"}}
    reply = {"action": "accept", "content": {"coats": 3}}
    answer = await Host(gateway, None, MODERN).call("ask_old_child", message="", data=call, replies=[reply])
    assert answer.fields["text"] == "gate: 3 coats"
    assert list(answer.asked[0]["requestedSchema"]["properties"]) == ["coats"]


@pytest.mark.parametrize("version", [MODERN, "2025-11-25"])
async def test_a_form_whose_answer_is_refused_leaves_the_model_the_question_and_its_task(gateway, version):
    host, reply = Host(gateway, None, version), {"action": "accept", "content": {"coats": "many"}}
    refused = await host.call("ask_old_child", message=calling("paint", thing="gate"), replies=[reply])
    assert (refused.is_error, refused.fields["state"]) == (True, "input-required")
    assert "coats must be of type integer" in refused.fields["note"]
    done = await host.call("ask_old_child", message="3", data={}, task_id=refused.fields["task_id"])
    assert done.fields["text"] == "gate: 3 coats"


def test_a_child_gets_only_its_own_variables_and_a_path(gateway):
    found = data_of(gateway.send("new-child", calling("whoami")))
    assert set(found["variables"]) - {"LC_CTYPE"} == {"GIVEN", "PATH"}  # Python sets LC_CTYPE itself.
    assert found["given"] == "a gift"


def test_a_missing_program_is_named(gateway):
    assert "no-such-mcp-server is not on PATH" in gateway.logs


def test_a_crash_fails_the_call_without_repeating_it_and_the_child_restarts(gateway, tmp_path):
    log = tmp_path / "log"
    pid = data_of(gateway.send("old-child", calling("whoami")))["pid"]
    task = gateway.send("old-child", calling("toil", log=str(log)), wait=False)
    wait_for(lambda: log.exists() and log.read_text())
    psutil.Process(pid).kill()
    assert "not run again" in said(gateway.wait_for_state("old-child", task["id"], "failed"))
    assert data_of(gateway.send("old-child", calling("whoami")))["pid"] != pid
    assert log.read_text() == "started\n"


def test_a_remote_server_is_registered_by_the_api_and_may_restart(gateway):
    port, old = free_port(), side_python("mcp1")
    with serving(old, port) as url:
        gateway.api("POST", "/agents", {"name": "restless", "mcp": {"url": url}})
        assert text_of(gateway.send("restless", calling("shout", text="a"))) == "A"
    with serving(old, port):
        assert text_of(gateway.send("restless", calling("shout", text="b"))) == "B"


def test_a_refused_credential_is_named(gateway, server):
    source = {"name": "inner", "mcp": {"url": f"{server.url}/mcp"}}
    assert "answered 401" in gateway.request("POST", "/api/v1/agents", json=source).json()["detail"]
    gateway.api("POST", "/agents", source | {"auth": {"bearer": server.key()}})
    assert data_of(gateway.send("inner", calling("list_tasks"))) == {"tasks": []}


def test_children_die_with_a_killed_gateway_and_their_calls_are_not_run_again(start_server, tmp_path):
    gateway, log = start_server(config=child_table("shop")), tmp_path / "log"
    pids = data_of(gateway.send("shop", calling("dig_in"))).values()
    events = gateway.stream("shop", calling("toil", log=str(log)))
    task_id = next(event.data["statusUpdate"] for event in events if "sanding" in str(event.data))["taskId"]
    gateway.kill()
    wait_for(lambda: all(map(is_gone, pids)), "the child and its own child to end")
    failed = gateway.start().wait_for_state("shop", task_id, "failed")
    assert failed["metadata"]["waybill"]["terminationReason"] == "agent_lost_task"
    assert log.read_text().count("started") == 1

    pids = data_of(gateway.send("shop", calling("dig_in"))).values()
    assert gateway.stop() == 0
    wait_for(lambda: all(map(is_gone, pids)), "the children to end with a gateway that stops")
