"""Policies on what comes back, through a real server."""

import json

import pytest

from tests.policies.planting import CUT_CARD, STREAM, decisions, is_stored, new_card, reason_of
from tests.support.scripted_agent import CUT, Error, Head, Hold, chunk, message, status, task
from tests.support.server import state_of, text_of, user_message
from tests.support.waiting import wait_for

WAYS = {
    "appended": lambda text, number: chunk(text, append=number > 0),
    "fresh-ids": lambda text, number: chunk(text, artifact_id=f"token-{number}"),
    "statuses": lambda text, number: status(
        "working", status={"state": "TASK_STATE_WORKING", **message(text, f"m{number}")}
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_match_in_chunks_is_caught_and_the_stream_still_streams(gateway, scripted_agent, under, way):
    card, hold = new_card(), Hold()
    first, *rest = (WAYS[way](text, number) for number, text in enumerate(["Hello, ", card[:3], card[3:], "!"]))
    scripted_agent.on(STREAM, task("working"), first, rest[0], hold, *rest[1:], status("completed"))
    events = gateway.stream(under("redact"), "Go.")
    opening = next(events).data["task"]
    assert "Hello, " in json.dumps(next(events).data)
    hold.release()
    assert card[3:] not in json.dumps(list(events))
    shown = gateway.api("GET", f"/tasks/{opening['id']}")
    assert shown["answer"]["text"].replace("\n", "") == f"Hello, {CUT_CARD}!"
    assert decisions(gateway, opening) == [("result", "redact")]
    assert not is_stored(gateway, card)


def test_half_a_match_is_not_journalled_when_the_stream_breaks_or_a_poll_sees_it(gateway, scripted_agent, under):
    card = new_card()
    half = task("working", artifact=["It is ", card[:12]])
    scripted_agent.on(STREAM, task("working"), chunk("It is "), chunk(card[:12], append=True), CUT)
    scripted_agent.on("GetTask", half).on("GetTask", task("completed", artifact=["It is ", card[:12], card[12:]]))
    assert text_of(gateway.send(under("redact"), "Go.")) == f"It is {CUT_CARD}"
    assert not is_stored(gateway, card[:12])


def test_a_capture_of_the_wire_holds_no_match(gateway, scripted_agent, under):
    card = new_card()
    scripted_agent.on(STREAM, task("working"), chunk(card[:3]), chunk(card[3:], append=True), status("completed"))
    done = gateway.send(under("redact", captureSeconds=60), card)
    assert CUT_CARD in json.dumps(wait_for(lambda: gateway.api("GET", f"/tasks/{done['id']}/wire")["exchanges"]))
    assert not is_stored(gateway, card)


def test_a_direct_reply_stays_a_message(gateway, scripted_agent, under):
    card = new_card()
    scripted_agent.on(STREAM, message(card[:3], "reply"), message(card[3:], "reply"))
    assert gateway.send(under("redact"), "Go.")["parts"] == [{"text": CUT_CARD}]
    assert not is_stored(gateway, card)


@pytest.mark.parametrize("policy", ["redact", "hold"])
def test_an_error_is_redacted_and_an_unreadable_reply_is_not_quoted(gateway, scripted_agent, under, policy):
    name, card = under(policy), new_card()
    scripted_agent.on(STREAM, Error(-32603, f"Bad card {card}", [{"@type": "x", "card": card}]))
    scripted_agent.on(STREAM, Head(200, {"content-type": "application/json"}), f"<p>{card}".encode())
    assert CUT_CARD in gateway.rpc(name, "SendMessage", {"message": user_message("Go.")})["error"]["message"]
    assert reason_of(gateway.send(name, "Go.")) == "invalid_agent_response"
    assert not is_stored(gateway, card)


@pytest.mark.parametrize("at_once", [True, False])
def test_a_denied_result_fails_the_task_and_stops_the_agent(gateway, scripted_agent, under, at_once):
    card = new_card()
    events = [task("working", artifact=f"{card}, ")] if at_once else [task("working"), chunk(f"{card}, ")]
    scripted_agent.on(STREAM, *events, Hold()).on("CancelTask", task("canceled", artifact=card))
    denied = gateway.send(under("deny"), "Go.")
    assert (state_of(denied), reason_of(denied)) == ("failed", "policy")
    scripted_agent.wait_for_call("CancelTask")
    assert not is_stored(gateway, card)


@pytest.mark.parametrize("direct", [True, False])
def test_a_held_result_is_shown_to_its_caller_only_once_it_is_approved(gateway, scripted_agent, under, direct):
    name, card, key, approver = under("hold"), new_card(), gateway.key(), gateway.key(role="approver")
    events = [task("working"), chunk(card[:3]), chunk(card[3:], append=True), status("completed")]
    scripted_agent.on(STREAM, *([message(card)] if direct else events))
    held = gateway.send(name, "Go.", key=key)
    path = f"/tasks/{held['id']}"
    assert state_of(held) == "auth-required"
    assert card[3:] not in json.dumps([gateway.api("GET", path + more, key=key) for more in ("", "/export")])
    assert card[3:] in json.dumps(gateway.api("GET", path, key=approver)["pendingResult"])
    if direct:
        shown = gateway.cli("tasks", "show", held["id"]).stdout
        assert f"the caller is shown\n{card}" in shown
        assert f"hold: hold on result for {name}. Found: card_number." in shown
    assert gateway.request("POST", f"/api/v1{path}/approve", key=approver).is_success
    gateway.wait_for_state(name, held["id"], "completed", key=key)
    assert gateway.api("GET", path, key=key)["answer"]["text"] == card


@pytest.mark.parametrize(("policy", "served"), [("redact", 200), ("deny", 403)])
def test_a_relayed_file_is_read_as_it_is_downloaded(gateway, scripted_agent, under, policy, served):
    card, artifacts = new_card(), [{"artifactId": "file", "parts": [{"url": f"{scripted_agent.url}/cards.csv"}]}]
    scripted_agent.on(STREAM, task("completed", artifacts=artifacts)).on("GET /cards.csv", Head(), card.encode())
    done = gateway.send(under(policy), "Go.")
    response = gateway.request("GET", done["artifacts"][0]["parts"][0]["url"], headers={"Range": "bytes=4-"})
    assert (response.status_code, response.text == CUT_CARD) == (served, served == 200)
    assert decisions(gateway, done) == [("result", policy)]


def test_an_agents_ids_and_the_name_that_it_hands_off_to_are_read(gateway, scripted_agent, under):
    card = new_card()
    closing = {"state": "TASK_STATE_COMPLETED", **message("Done.", f"m-{card}")}
    handoff = status("completed", status=closing, metadata={"waybill": {"handoff": {"to": card}}})
    scripted_agent.on(STREAM, task("working"), chunk("Here, ", artifact_id=f"statement-{card}"), handoff)
    assert text_of(gateway.send(under("redact"), "Go.", referenceTaskIds=[card])) == "Here, "
    assert not is_stored(gateway, card)


def test_what_a_person_writes_to_the_caller_is_a_result(gateway, scripted_agent, under):
    card, key = new_card(), gateway.key()
    scripted_agent.on(STREAM, task("input-required", "Who?")).on("CancelTask", task("canceled"))
    redacted, denied = (gateway.send(under(policy), "Go.", key=key) for policy in ("redact", "deny"))
    for each in redacted, denied:
        gateway.api("POST", f"/tasks/{each['id']}/take-over")
    assert gateway.api("POST", f"/tasks/{redacted['id']}/finish", {"text": card})["answer"]["text"] == CUT_CARD
    assert gateway.request("POST", f"/api/v1/tasks/{denied['id']}/finish", json={"text": card}).status_code == 403
    assert gateway.api("POST", f"/tasks/{denied['id']}/finish", {"text": "No."})["answer"]["text"] == "No."
    assert decisions(gateway, redacted) + decisions(gateway, denied) == [("result", "redact"), ("result", "deny")]
    held = gateway.send(under("redact", approval=True), "Go.", key=key)
    assert CUT_CARD in json.dumps(gateway.api("POST", f"/tasks/{held['id']}/deny", {"reason": card}))
    assert not is_stored(gateway, card)


@pytest.mark.parametrize("way", ["denied by the policy", "deny", "cancel", "take-over", "approve"])
def test_what_a_result_has_cost_is_charged_once_even_if_nobody_is_shown_it(gateway, scripted_agent, under, way):
    first, second = (message(text)["message"] | {"metadata": {"used": 10}} for text in (f"{new_card()}?!", "Done."))
    working = status("working")
    working["statusUpdate"]["status"] |= {"message": first}
    is_held = way != "denied by the policy"
    before = [task("working"), working, working] if is_held else []
    scripted_agent.on(STREAM, *before, task("completed", history=[first, second])).on("CancelTask", task("canceled"))
    gateway.api("PUT", f"/workspaces/{(workspace := f'w{new_card()[-6:]}')}", {})
    name = under(
        "hold" if is_held else "deny", usage={"tokens": "used", "perMessage": True, "usdPerMillionTokens": 1e5}
    )
    sent = gateway.send(name, "Go.", key=gateway.key(workspace=workspace))
    if is_held:
        gateway.api("POST", f"/tasks/{sent['id']}/{way}", {})
    spent = gateway.api("GET", f"/tasks/{sent['id']}")["spent"]
    assert (spent["tokens"], spent["usd"]) == (20, 2)
    assert gateway.api("GET", f"/workspaces/{workspace}/usage")["spent"]["usd"] == 2


@pytest.mark.parametrize("streamed", [True, False])
def test_tokens_are_cut_though_the_whole_answer_follows_them(gateway, scripted_agent, under, streamed):
    card = new_card()
    tokens, closing = [card[:3], card[3:]], {"state": "TASK_STATE_COMPLETED", **message(card, "whole")}
    if streamed:
        events = [task("working"), *map(WAYS["statuses"], tokens, range(2)), status("completed", status=closing)]
    else:
        history = [message(text, f"m{number}")["message"] for number, text in enumerate(tokens)]
        events = [task(status=closing, history=history)]
    scripted_agent.on(STREAM, *events)
    done = gateway.send(under("redact"), "Go.")
    assert done["status"]["message"]["parts"] == [{"text": CUT_CARD}]
    assert card[3:] not in json.dumps(done)
    assert not is_stored(gateway, card)
