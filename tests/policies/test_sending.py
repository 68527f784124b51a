"""Policies on what goes to an agent, through a real server."""

import base64
import contextlib
import json
import signal
import sqlite3
import time

import pytest

from tests.policies.planting import CUT_CARD, STREAM, decisions, is_stored, new_card, reached, reason_of, sent_text
from tests.support.mcp_hosts import MODERN, Host, tool_of
from tests.support.scripted_agent import Error, Head, ScriptedAgent, chunk, status, task
from tests.support.sdk_peers import SdkCaller
from tests.support.server import error_of, state_of, user_message
from tests.support.waiting import wait_for
from tests.support.wire import each_dialect
from waybill.locations import STORE

DONE, ASKS = task("completed", artifact="done"), task("input-required", "Which card?")


def file_part(text):
    return {"raw": base64.b64encode(text.encode()).decode(), "filename": "cards.csv"}


@each_dialect()
async def test_a_card_number_reaches_neither_the_agent_nor_the_store(gateway, scripted_agent, under, dialect):
    name, card = under("redact"), new_card()
    scripted_agent.on(STREAM, DONE)
    path, headers = f"/agents/{name}/.well-known/agent-card.json", {"authorization": f"Bearer {gateway.admin_key}"}
    parts = ["Pay ", card[:3], card[3:], " now.", {"data": {"card": int(card)}}, file_part(f"id,{card}")]
    metadata = {"note": card, "waybill": {"reason": card, card: 1}}
    agent_card = gateway.request("GET", path, headers={"A2A-Version": "1.0"}).json()
    async with SdkCaller(agent_card, dialect, headers | {"waybill-agent": name}) as caller:
        done = await caller.send(*parts, metadata=metadata)
        await caller.stream(*parts, metadata=metadata)
    assert (state_of(done), sent_text(scripted_agent)) == ("completed", f"Pay {CUT_CARD} now.")
    assert not reached(scripted_agent, card)
    assert not is_stored(gateway, card)


async def test_nor_does_one_from_an_mcp_host_or_a_chat_client(gateway, scripted_agent, under):
    name, card = under("redact"), new_card()
    scripted_agent.on(STREAM, DONE)
    host = Host(gateway, gateway.key(agents=[name]), MODERN)
    await host.call(tool_of(name), message=card)
    await host.call("delegate", agent=name, message=card)
    chat = {"model": name, "messages": [{"role": "user", "content": card}]}
    assert gateway.request("POST", "/v1/chat/completions", json=chat).is_success
    assert [CUT_CARD in call.body.decode() for call in scripted_agent.calls(STREAM)] == [True] * 3
    assert not reached(scripted_agent, card)
    assert not is_stored(gateway, card)


def test_nor_one_in_a_follow_up_an_admins_answer_or_a_cancel(gateway, scripted_agent, under):
    name, card, key = under("redact"), new_card(), gateway.key()
    scripted_agent.on(STREAM, ASKS).on(STREAM, task("working"), status("input-required", "And?"))
    scripted_agent.on("CancelTask", task("canceled"))
    asked = gateway.send(name, "Pay.", key=key)
    gateway.send(name, card, taskId=asked["id"], key=key)
    gateway.api("POST", f"/tasks/{asked['id']}/answer", {"text": card, "data": [card]})
    scripted_agent.wait_for_call(STREAM, 3)
    assert (sent_text(scripted_agent), is_stored(gateway, card)) == (CUT_CARD, False)
    gateway.call(name, "CancelTask", {"id": asked["id"], "metadata": {"why": card}}, key=key)
    assert scripted_agent.calls("CancelTask")
    assert not (reached(scripted_agent, card) or is_stored(gateway, card))


def test_a_decision_is_in_the_task_and_the_audit_log_and_a_repeat_joins(gateway, scripted_agent, under):
    name, card = under("redact"), new_card()
    scripted_agent.on(STREAM, DONE)
    params = {"message": user_message(card)}
    first, again = (gateway.call(name, "SendMessage", params)["task"] for _ in range(2))
    assert (first["id"], decisions(gateway, first)) == (again["id"], [("send", "redact")])
    (entry,) = gateway.api("GET", f"/audit?action=policy&target={name}")["entries"]
    facts = {"policy": "redact", "phase": "send", "reason": "Found: card_number.", "taskId": first["id"]}
    assert (entry["outcome"], entry["facts"]) == ("redact", facts)


def test_log_changes_nothing(gateway, scripted_agent, under):
    scripted_agent.on(STREAM, DONE)
    done = gateway.send(under("log"), card := new_card())
    assert (sent_text(scripted_agent), decisions(gateway, done)) == (card, [("send", "log")])
    assert reached(scripted_agent, card)
    assert is_stored(gateway, card)


def test_a_denied_task_is_rejected_uncharged_and_tries_no_fallback(gateway, scripted_agent, under):
    card, asked = new_card(), {"waybill": {"fallback": [under("none")]}}
    denied = gateway.send(under("deny", priceUsd=1), card, metadata=asked)
    assert (state_of(denied), reason_of(denied)) == ("rejected", "policy")
    assert gateway.api("GET", f"/tasks/{denied['id']}")["spent"]["usd"] == 0
    assert not scripted_agent.calls(STREAM)
    assert not is_stored(gateway, card)


def test_a_denied_follow_up_leaves_the_task_waiting(gateway, scripted_agent, under):
    name, card = under("deny"), new_card()
    scripted_agent.on(STREAM, ASKS).on(STREAM, DONE)
    asked = gateway.send(name, "Pay.")
    refused = gateway.rpc(name, "SendMessage", {"message": user_message(card, taskId=asked["id"])})
    assert "The policy deny denies this message" in refused["error"]["message"]
    assert state_of(gateway.send(name, "By cash.", taskId=asked["id"])) == "completed"
    assert decisions(gateway, asked) == [("send", "deny")]
    assert not (reached(scripted_agent, card) or is_stored(gateway, card))


def test_each_held_message_waits_in_the_inbox_for_its_own_approval(gateway, scripted_agent, under):
    name, fields = under("hold"), {}
    scripted_agent.on(STREAM, ASKS).on(STREAM, DONE)
    for card, then in (new_card(), "input-required"), (new_card(), "completed"):
        held = gateway.send(name, card, **fields)
        assert [each["id"] for each in gateway.api("GET", f"/tasks?held=true&agent={name}")["tasks"]] == [held["id"]]
        assert gateway.api("GET", f"/tasks/{held['id']}")["pending"]["parts"] == [{"text": card}]
        assert not reached(scripted_agent, card)
        gateway.api("POST", f"/tasks/{held['id']}/approve")
        gateway.wait_for_state(name, held["id"], then)
        assert sent_text(scripted_agent) == card
        fields = {"taskId": held["id"]}


@pytest.mark.parametrize("way", ["handoff", "fallback", "caller"])
def test_a_stricter_second_agent_is_not_sent_what_the_first_was(gateway, scripted_agent, under, way):
    card, strict = new_card(), under("redact")
    handoff = {"waybill": {"handoff": {"to": strict, "summary": card}}}
    last = {
        "handoff": status("completed", metadata=handoff),
        "fallback": status("rejected"),
        "caller": status("input-required", "Who else?"),
    }
    scripted_agent.on(STREAM, ASKS).on(STREAM, DONE)
    with ScriptedAgent() as lax:
        tokens = [
            status("working", card[:3]),
            status("working", card[3:]),
            chunk(card[:3]),
            chunk(card[3:], append=True),
        ]
        name = gateway.register(lax.on(STREAM, task("working"), *tokens, last[way]))
        sent = gateway.send(name, card, metadata={"note": card, "waybill": {"fallback": [strict], "reason": card}})
        if way == "caller":
            gateway.send(name, f"Use {card}.", taskId=sent["id"], metadata=handoff)
        assert reached(lax, card)
    assert state_of(gateway.send(name, "Go on.", taskId=sent["id"])) == "completed"
    assert len(scripted_agent.calls(STREAM)) == 2
    assert not reached(scripted_agent, card)


def test_a_fallback_whose_policy_denies_ends_the_task_and_one_that_holds_waits(gateway, scripted_agent, under):
    scripted_agent.on(STREAM, Error(-32603))
    name, card = under("none"), new_card()
    denied, held = (
        gateway.send(name, card, metadata={"waybill": {"fallback": [under(policy), name]}})
        for policy in ("deny", "hold")
    )
    assert (state_of(denied), reason_of(denied), state_of(held)) == ("rejected", "policy", "auth-required")
    assert len(scripted_agent.calls(STREAM)) == 2


def test_an_upload_goes_by_its_link_if_clean_and_else_as_a_redacted_copy(gateway, scripted_agent, under):
    card, name = new_card(), under("redact")
    scripted_agent.on(STREAM, ASKS)
    path = f"/api/v1/files?name={card}.csv"
    contents = [b"clean", f"id,{card}".encode(), b"\0" + card.encode()]
    parts = [{"url": gateway.request("POST", path, content=each).json()["url"]} for each in contents]
    gateway.send(name, "", parts=parts)
    clean, redacted, unread = scripted_agent.calls(STREAM)[0].params["message"]["parts"]
    download = gateway.http.get(clean["url"])
    assert (download.content, download.headers["content-disposition"]) == (b"clean", "attachment")
    assert base64.b64decode(redacted["raw"]).decode() == f"id,{CUT_CARD}"
    assert unread == {"text": "[redacted: a file that cannot be read]"}
    missing = user_message("", parts=[{"url": f"{gateway.url}/api/v1/files/{'0' * 40}"}])
    assert error_of(gateway.rpc(name, "SendMessage", {"message": missing})) == "INVALID_PARAMS"


@pytest.mark.parametrize("policy", ["redact", "deny"])
def test_the_original_of_a_redacted_upload_is_kept_only_for_minutes(gateway, scripted_agent, under, policy):
    scripted_agent.on(STREAM, DONE)
    cut, used, unused = (gateway.request("POST", "/api/v1/files", content=new_card()).json() for _ in range(3))
    gateway.send(under("none"), "", parts=[{"url": used["url"]}])
    name, params = under(policy), {"message": user_message("", parts=[{"url": each["url"]} for each in (cut, used)])}
    first, again = (gateway.call(name, "SendMessage", params)["task"] for _ in range(2))
    assert first["id"] == again["id"]
    with contextlib.closing(sqlite3.connect(gateway.data_dir / STORE)) as store:
        left = dict(store.execute("SELECT id, sweep_at / 1e6 - ? FROM blobs", [time.time()]))
    assert left[cut["id"]] <= 300 and left[used["id"]] is None and left[unused["id"]] > 80_000


def test_a_relayed_file_is_read_for_the_next_agent(gateway, scripted_agent, under):
    card, strict = new_card(), under("redact")
    scripted_agent.on(STREAM, DONE)
    with ScriptedAgent() as lax:
        artifacts = [{"artifactId": "file", "parts": [{"url": f"{lax.url}/cards.csv"}]}]
        lax.on(STREAM, task("completed", artifacts=artifacts, metadata={"waybill": {"handoff": {"to": strict}}}))
        gateway.send(gateway.register(lax.on("GET /cards.csv", Head(), card.encode())), "Go.")
    parts = scripted_agent.calls(STREAM)[0].params["message"]["parts"]
    assert [base64.b64decode(part["raw"]).decode() for part in parts if "text" not in part] == [CUT_CARD]


def load_policy(gateway, name):
    policy, reloads = f'agents = ["{name.upper()}"]\npatterns = ["45[0-9]+"]', gateway.logs.count("Reloaded the")
    gateway.config.write_text(f"{gateway.config.read_text()}[policies.{name}]\n{policy}\n")
    gateway.process.send_signal(signal.SIGHUP)
    wait_for(lambda: gateway.logs.count("Reloaded the") > reloads)


def test_a_new_policy_covers_the_earlier_turns_that_a_chat_endpoint_is_sent(gateway, scripted_agent):
    card, completions = new_card(), "POST /v1/chat/completions"
    scripted_agent.on(completions, {"choices": [{"message": {"content": "Noted."}, "finish_reason": "stop"}]})
    gateway.api("POST", "/agents", {"name": "model", "chat": {"url": f"{scripted_agent.url}/v1", "model": "m"}})
    first = gateway.send("model", card)
    load_policy(gateway, "model")
    gateway.send("model", "Again.", contextId=first["contextId"])
    said = [each["content"] for each in scripted_agent.calls(completions)[-1].json["messages"]]
    assert said == ["[redacted: pattern 1]", "Noted.", "Again."]


def test_a_policy_that_is_loaded_on_sighup_covers_a_message_that_already_waits(gateway, scripted_agent, under):
    name, card = under("late", approval=True), new_card()
    scripted_agent.on(STREAM, DONE)
    held = gateway.send(name, card)
    load_policy(gateway, name)
    gateway.api("POST", f"/tasks/{held['id']}/approve")
    gateway.wait_for_state(name, held["id"], "completed")
    assert sent_text(scripted_agent) == "[redacted: pattern 1]"
    assert card not in json.dumps(gateway.api("GET", "/audit?action=policy"))
