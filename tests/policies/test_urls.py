"""Policies with a `url`: a real OPA, and a scripted one that misbehaves."""

import contextlib
import re
import shutil
import subprocess

import httpx2
import pytest

from tests.policies.planting import STREAM, decisions, is_stored, new_card, reason_of, sent_text
from tests.support.programs import ROOT, missing
from tests.support.scripted_agent import CUT, Error, Head, Hold, ScriptedAgent, chunk, status, task
from tests.support.server import state_of, text_of, user_message
from tests.support.waiting import wait_for

DECIDE = "POST /decide"
ALLOW = {"result": {"action": "allow"}}


@pytest.fixture
def opa(tmp_path, ports):
    """It runs the policy that the manual shows."""
    program = shutil.which("opa", path=ROOT / ".venv-opa" / "bin") or shutil.which("opa")
    (tmp_path / "waybill.rego").write_text(
        re.findall("```rego\n(.*?)```", (ROOT / "docs/guides/policies.md").read_text(), re.S)[0]
    )
    address = f"127.0.0.1:{ports['opa']}"
    command = [
        program or missing("OPA is not installed."),
        "run",
        "--server",
        "--skip-version-check",
        "--addr",
        address,
    ]
    with subprocess.Popen([*command, "--log-level", "error", "waybill.rego"], cwd=tmp_path) as process:

        def ready():
            assert process.poll() is None
            with contextlib.suppress(httpx2.TransportError):
                return httpx2.get(f"http://{address}/health", trust_env=False).is_success

        try:
            yield wait_for(ready, "OPA")
        finally:
            process.kill()


@pytest.fixture
def decider(ports):
    with ScriptedAgent(port=ports["asking"]) as started:
        yield started


def test_opa_allows_denies_rewrites_and_holds(opa, gateway, scripted_agent, under):
    name, card = under("opa"), new_card()
    scripted_agent.on(STREAM, task("completed", "Bluebird is done.", artifact="Bluebird flies."))

    done = gateway.send(name, "Hello.")
    assert (sent_text(scripted_agent), text_of(done)) == ("Hello.", "the project flies.")
    assert done["status"]["message"]["parts"] == [{"text": "the project is done."}]

    denied = gateway.send(name, f"Her salary goes to {card}.")
    assert (state_of(denied), reason_of(denied)) == ("rejected", "policy")
    assert "Salaries stay inside the company." in denied["status"]["message"]["parts"][0]["text"]
    assert not is_stored(gateway, card)

    rewritten = gateway.send(name, "How is Bluebird?")
    assert sent_text(scripted_agent) == "How is the project?"
    assert decisions(gateway, rewritten) == [("send", "rewrite"), ("result", "rewrite")]

    held = gateway.send(name, "Sign the contract.")
    assert (state_of(held), len(scripted_agent.calls(STREAM))) == ("auth-required", 2)
    gateway.api("POST", f"/tasks/{held['id']}/approve")
    gateway.wait_for_state(name, held["id"], "completed")
    assert sent_text(scripted_agent) == "Sign the contract."

    with ScriptedAgent() as streaming:
        tokens = [chunk(text, append=number > 0) for number, text in enumerate(["Her s", "al", "ary is ", card])]
        streaming.on(STREAM, task("working"), *tokens, status("completed")).on("CancelTask", task("canceled"))
        stopped = gateway.send(gateway.register(streaming, "opa-streaming"), "Hello.")
    assert (state_of(stopped), reason_of(stopped), text_of(stopped)) == ("failed", "policy", "Her sal")


def test_the_url_is_told_who_sends_what_to_whom(decider, gateway, scripted_agent, under):
    decider.on(DECIDE, ALLOW)
    scripted_agent.on(STREAM, task("completed"))
    name = under("patient")
    gateway.api("PUT", "/workspaces/finance", {})
    done = gateway.send(name, "Hello.", key=gateway.key("ann", workspace="finance"), metadata={"team": "red"})
    about = {"phase": "send", "caller": "ann", "workspace": "finance", "agent": name, "taskId": done["id"]}
    assert decider.calls(DECIDE)[0].json == {
        "input": about | {"before": "", "parts": [{"text": "Hello."}], "metadata": {"team": "red"}}
    }
    gateway.call(name, "SendMessage", {"message": user_message("Hi.", metadata={"a": 2}), "metadata": {"a": 1}})
    assert decider.calls(DECIDE)[1].json["input"]["metadata"] == {"a": 1, "a (2)": 2}


@pytest.mark.parametrize(
    "answer", [Hold(), CUT, Head(500), {}, b"<html>", {"result": True}, {"result": {"action": "rewrite"}}]
)
def test_a_url_with_no_usable_answer_fails_closed(decider, gateway, scripted_agent, under, answer):
    decider.on(DECIDE, answer)
    denied = gateway.send(under("closed"), "Hello.")
    assert (state_of(denied), reason_of(denied), scripted_agent.calls(STREAM)) == ("rejected", "policy", [])


def test_one_that_fails_open_says_so(gateway, scripted_agent, under):
    scripted_agent.on(STREAM, task("completed"))
    done = gateway.send(under("open"), "Hello.")
    assert (state_of(done), decisions(gateway, done)) == ("completed", [("send", "allow")])


def test_a_crash_loses_neither_a_decision_under_way_nor_a_held_result(decider, gateway, scripted_agent, under):
    first, hold, card = under("none"), Hold(), new_card()
    decider.on(DECIDE, hold).on(DECIDE, {"result": {"action": "rewrite", "parts": [{"text": "Rewritten."}]}})
    scripted_agent.on(STREAM, task("completed", artifact=card)).on(STREAM, Error(-32603)).on(STREAM, task("completed"))
    held = gateway.send(holder := under("hold"), "Go.")
    sent = gateway.send(first, "Hello.", wait=False, metadata={"waybill": {"fallback": [under("patient")]}})
    hold.wait_until_reached()
    gateway.restart(kill=True)
    gateway.wait_for_state(first, sent["id"], "completed")
    assert (sent_text(scripted_agent), len(scripted_agent.calls(STREAM))) == ("Rewritten.", 3)
    assert decisions(gateway, sent) == [("send", "rewrite")]
    gateway.api("POST", f"/tasks/{held['id']}/approve")
    assert text_of(gateway.wait_for_state(holder, held["id"], "completed")) == card
