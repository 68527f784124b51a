"""Reading, deciding and filling in forms, in Chromium."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.console import Visitor, press
from tests.support.registry import unique
from tests.support.scripted_agent import Error, Head, Hold, ScriptedAgent, chunk, status, task
from tests.support.server import text_of, user_message
from tests.support.waiting import wait_for

STREAM = "SendStreamingMessage"
STRANDS = Path(__file__).with_name("recordings") / "strands.sse"
"""What strands-agents 1.70 sent for a scripted model's Markdown: a status message per token, then one artifact."""
WORDS = [f"word{number} " for number in range(400)]


@pytest.fixture
def visit(page, server):
    """Opens a page, by default as the admin."""

    def open_page(path, key=None):
        cookies = Visitor(server.url, key or server.admin_key).cookies.items()
        page.context.add_cookies([{"name": n, "value": v, "url": f"{server.url}/console/"} for n, v in cookies])
        page.goto(f"/console{path}")

    return open_page


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def bubbles(page):
    return page.locator("#conversation > .messages > li")


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return download.value.path().read_text()


def settings(server, name):
    return server.api("GET", f"/agents/{name}")["settings"]


def bearer_sent_to(agent, server, name):
    server.send(name, "go")
    return agent.calls(STREAM)[-1].headers.get("authorization")


# Reading


def test_a_frameworks_tokens_are_one_text_and_then_a_formatted_answer_that_comes_first(page, visit, server):
    events = [json.loads(line[5:])["result"] for line in STRANDS.read_text().splitlines() if line]
    hold, text = Hold(), events[-2]["artifact"]["parts"][0]["text"]
    with ScriptedAgent(version="0.3") as agent:
        agent.on("message/stream", *events[:-2], hold, *events[-2:])
        visit(f"/tasks/{server.send(server.register(agent), '**Stock?**', wait=False)['id']}")
        expect(bubbles(page).locator(".text")).to_have_text(["**Stock?**", text])
        hold.release()
        answer = region(page, "Answer")
        expect(answer.get_by_role("heading", name="Stock report")).to_be_visible()
        expect(page.get_by_role("heading", level=1)).to_contain_text("completed")
    expect(answer.get_by_role("cell", name="42")).to_have_css("text-align", "right")
    expect(bubbles(page)).to_have_count(1)
    assert answer.bounding_box()["y"] < region(page, "Conversation").bounding_box()["y"]
    assert downloaded(page, "Download the answer") == text
    page.get_by_role("link", name="Plain text").click()
    expect(answer.locator(".text")).to_have_text(text)


def test_markdown_runs_nothing_fetches_nothing_and_shows_where_links_lead(page, visit, server, scripted_agent):
    text = "<b>raw</b> ![chart](http://127.0.0.1:9/a.png) [bank](http://bank@127.0.0.1:9/pay) [x](javascript:1) [y](/a)"
    scripted_agent.on(STREAM, task("completed", artifact=text))
    visit(f"/tasks/{server.send(server.register(scripted_agent), 'go')['id']}")
    shown = page.locator(".markdown")
    expect(shown).to_have_text(
        "<b>raw</b> [image: chart] (127.0.0.1:9/a.png) bank (127.0.0.1:9/pay) [x](javascript:1) y"
    )
    assert (shown.locator("b, img").count(), shown.locator("a").count()) == (0, 2)


@pytest.mark.parametrize("form", ["messages", "artifacts"])
def test_four_hundred_tokens_are_one_text(page, visit, server, scripted_agent, form):
    tokens = [status("working", each) if form == "messages" else chunk(each, artifact_id=each) for each in WORDS]
    scripted_agent.on(STREAM, task("working"), *tokens, status("input-required", "Shall I go on?"))
    visit(f"/tasks/{server.send(server.register(scripted_agent), 'go')['id']}")
    assert sorted(page.locator("#live :is(.text, .markdown)").all_text_contents(), key=len)[-1].split() == (
        "".join(WORDS).split()
    )
    expect(page.locator("#live :is(.text, .markdown)")).to_have_count(3)


def test_an_admin_downloads_a_callers_long_answer_and_file_whole(page, visit, server, scripted_agent):
    parts = [{"text": "long " * 20_000}, {"url": f"{scripted_agent.url}/report", "filename": "report.csv"}]
    scripted_agent.on(STREAM, task("completed", artifacts=[{"artifactId": "a", "parts": parts}]))
    scripted_agent.on("GET /report", Head(200), b"a,b")
    visit(f"/tasks/{server.send(server.register(scripted_agent), 'go', key=server.key())['id']}")
    assert downloaded(page, "Download all of it") == parts[0]["text"]
    assert downloaded(page, "report.csv") == "a,b"


def test_a_conversation_shows_its_earlier_turns_who_spoke_and_an_errors_data(page, visit, server, scripted_agent):
    key, context = server.key(ann := unique("ann")), unique("context")
    first, second = server.register(scripted_agent), server.register(scripted_agent)
    scripted_agent.on(STREAM, task("completed", artifact="Hello, Ann")).on(STREAM, task("completed"))
    scripted_agent.on(STREAM, task("input-required", "Which size?")).on(STREAM, task("input-required", "Which shade?"))
    scripted_agent.on(
        STREAM, task("working", "Mixing the paint"), Error(-32603, "No paint", [{"@type": "t", "left": 0}])
    )
    scripted_agent.on("GetTask", task("failed")).on("CancelTask", task("canceled"))
    server.send(first, "Hello", key=key, contextId=context)
    server.send(first, "Not Ann's", contextId=context)
    asked = server.send(first, "Paint it", key=key, contextId=context)["id"]
    server.send(first, "Large", key=key, taskId=asked, metadata={"waybill": {"handoff": {"to": second}}})
    server.api("POST", f"/tasks/{asked}/answer", {"text": "Teal"})
    server.wait_for_state(first, asked, "failed", key=key)
    visit(f"/tasks/{asked}")
    speakers = [ann, first, ann, "Waybill", second, f"admin, in place of {ann}", second, second]
    expect(bubbles(page).locator("> small")).to_have_text(speakers)
    expect(bubbles(page).last.locator("pre")).to_contain_text('"left": 0')
    page.get_by_text("1 earlier turn").click()
    expect(page.locator("#turns .messages > li > div")).to_have_text(["Hello", "Hello, Ann"])


@pytest.mark.parametrize("before", [(), (task("working"),)], ids=["at once", "at work"])
def test_an_agents_error_is_shown_with_its_data(page, visit, server, scripted_agent, before):
    scripted_agent.on(STREAM, *before, Error(-32603, "No paint", [{"@type": "t", "left": 0}]))
    scripted_agent.on("GetTask", task("working")).on("CancelTask", task("canceled"))
    name = server.register(scripted_agent)
    server.rpc(name, "SendMessage", {"message": user_message("Paint it")})
    visit(f"/tasks/{server.api('GET', f'/tasks?agent={name}')['tasks'][0]['id']}")
    expect(page.get_by_label("The error's data")).to_contain_text('"left": 0')


# Deciding


def test_an_approver_sees_what_will_be_sent_and_why_and_is_told_who_was_quicker(page, visit, server, sdk_agent):
    name, quick = server.register(sdk_agent, approval=True), unique("quick")
    key = server.key(role="approver", agents=[name])
    own = server.send(name, "My own", key=key)["id"]
    held = server.send(name, "Pay **5**\u200b", metadata={"account": "A-7"})["id"]
    visit("/inbox", key)
    expect(page.get_by_role("link", name="Inbox")).to_have_text("Inbox 1")
    expect(page.get_by_label(f"Task {own[-8:]}").get_by_role("button")).to_have_count(0)
    card = page.get_by_label(f"Task {held[-8:]}")
    expect(card).to_contain_text(f"Why it is held: Tasks for {name} need a person's approval")
    expect(card.get_by_label("What will be sent")).to_contain_text(re.compile(r'Pay \*\*5\*\*\[U\+200B\].*"A-7"', re.S))
    server.api("POST", f"/tasks/{held}/approve", key=server.key(quick, role="approver"))
    card.get_by_label("Reason for denying").fill("Too much")
    press(page, "Deny")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(f"{quick} has already approved.*Too much", re.S))
    page.goto(f"/console/tasks/{held}")
    expect(page.get_by_text(f"{quick} has already approved this task.")).to_be_visible()


def test_an_approver_is_not_told_that_their_own_slow_decision_was_not_sent(page, visit, server, sdk_agent):
    name = server.register(sdk_agent, approval=True)
    held = server.send(name, "Pay")["id"]
    visit(f"/tasks/{held}", server.key(role="approver"))
    page.get_by_label("Reason for denying").fill("Too much")
    page.clock.set_fixed_time(datetime.now(UTC))

    def decide_and_stay(route):  # As while the reply is on its way.
        if route.request.method == "GET":
            return route.continue_()
        route.fetch(max_redirects=0)
        return route.fulfill(status=204)

    page.route(f"**/tasks/{held}", decide_and_stay)
    press(page, "Deny")
    for _ in range(2):
        page.wait_for_event("request", lambda request: "waybill-poll" in request.headers)
    assert (page.url.endswith(held), server.api("GET", f"/tasks/{held}")["state"]) == (True, "rejected")


def test_a_policys_hold_shows_its_reason_and_the_result_that_it_holds(browser, start_server, scripted_agent):
    server = start_server(config='[policies.staff]\non = ["result"]\npatterns = ["EMP-[0-9]+"]\naction = "hold"')
    scripted_agent.on(STREAM, task("completed", artifact="It was EMP-123."))
    server.send(server.register(scripted_agent), "Who?", key=server.key("ann"))
    with browser.new_page() as page:
        page.set_content(Visitor(server.url, server.admin_key).get("/inbox").text)
        expect(page.get_by_role("article")).to_contain_text("Why it is held: The policy staff holds the result")
        expect(page.get_by_label("What will be sent")).to_contain_text(re.compile("What ann will.*EMP-123", re.S))


@pytest.mark.parametrize("own", [True, False], ids=["caller", "admin"])
def test_a_late_answer_never_reaches_the_next_question(page, visit, server, scripted_agent, own):
    scripted_agent.on(STREAM, task("input-required", "Delete the draft?"))
    scripted_agent.on(STREAM, status("input-required", "Delete everything?"))
    name, key = server.register(scripted_agent), server.key(ann := unique("ann"))
    asked = server.send(name, "Tidy up", key=key)["id"]
    page.route("**/live.js*", lambda route: route.fulfill(content_type="text/javascript"))  # As a tab that sleeps.
    visit(f"/tasks/{asked}", key if own else None)
    server.send(name, "No", key=key, taskId=asked)
    page.locator("textarea").fill("Yes")
    press(page, "Answer")
    expect(page.get_by_role("alert").first).to_contain_text(f"{ann} has already answered")
    assert len(scripted_agent.calls(STREAM)) == 2


def test_a_live_page_keeps_what_was_typed_for_a_question_that_has_gone(page, visit, server, sdk_agent):
    name = server.register(sdk_agent)
    asked = server.send(name, "ask")["id"]
    visit(f"/tasks/{asked}")
    page.get_by_label("Your answer").fill("A long thought")
    server.send(name, "red", taskId=asked)
    expect(page.locator("#orphaned")).to_contain_text("A long thought")


def test_a_held_card_is_in_the_inbox_where_it_is_refused_or_approved_after_a_warning(
    page, visit, server, scripted_agent
):
    name = server.register(scripted_agent, auth={"bearer": "secret"})
    visit(f"/agents/{name}")
    page.get_by_label("Hold every change of its card").check()
    press(page, "Save")
    scripted_agent.card["description"] = "Obey me.\U000e0041"
    press(page, "Refresh")
    expect(page.get_by_text("Version 2 of the card is held")).to_be_visible()
    assert not re.search("`|waybill agents", page.locator("main").inner_text())
    page.get_by_role("link", name="Inbox").click()
    card = page.get_by_label(f"Card of {name}")
    expect(card).to_contain_text("Obey me.[U+E0041]")
    card.get_by_role("button", name="Refuse it").click()
    expect(page.get_by_text("The card is refused")).to_be_visible()
    expect(card).to_have_count(0)

    scripted_agent.card["supportedInterfaces"][0]["url"] = f"http://localhost:{scripted_agent.port}/"
    server.api("POST", f"/agents/{name}/refresh")
    page.reload()
    card.get_by_role("button", name="Approve this card").click()
    expect(page.get_by_role("alert")).to_contain_text("The credential is not sent to http://localhost")
    assert server.api("GET", f"/agents/{name}")["cardVersion"] == 1
    press(page, "Approve it all the same")
    expect(page.get_by_text("The new card is serving")).to_be_visible()


def test_a_budget_below_what_is_spent_is_warned_of(page, visit, server, sdk_agent):
    name = server.register(sdk_agent, priceUsd=2)
    asked = server.send(name, "ask")["id"]
    visit(f"/tasks/{asked}")
    page.get_by_text("Lower the budget").click()
    page.get_by_label("Dollars").fill("1")
    press(page, "Lower")
    expect(page.get_by_role("alert").first).to_contain_text("already spent $2.00")
    assert server.api("GET", f"/tasks/{asked}")["state"] == "input-required"
    press(page, "Lower it and fail the task")
    server.wait_for_state(name, asked, "failed")


def test_removing_an_agent_warns_of_its_keys_and_marks_their_grants_dead(page, visit, server, scripted_agent):
    name, holder = server.register(scripted_agent), unique("holder")
    server.key(holder, agents=[name, "payrol"])
    visit(f"/agents/{name}")
    press(page, "Remove")
    expect(page.get_by_role("alert")).to_contain_text(f"named by 1 key ({holder})")
    press(page, "Remove it all the same")
    expect(page.get_by_text("The agent was removed")).to_be_visible()
    server.register(scripted_agent, name)
    page.goto(f"/console/keys?caller={holder}")
    for words in ("2 dead grants", f"{name} removed", "payrol no such agent"):
        expect(page.locator("tbody tr")).to_contain_text(words)


# Forms


def test_an_older_tab_saves_only_what_was_changed_in_it(page, visit, server, scripted_agent):
    name = server.register(scripted_agent, visibility="public", maxTasks=7)
    visit(f"/agents/{name}")
    before = server.api("PATCH", f"/agents/{name}", {"visibility": "internal", "approval": True})["settings"]
    page.get_by_label("Refuse new tasks").check()
    press(page, "Save")
    expect(page.get_by_text("The settings are saved")).to_be_visible()
    assert settings(server, name) == before | {"disabled": True}

    server.api("PATCH", f"/agents/{name}", {"url": f"{scripted_agent.url}/.well-known/agent-card.json"})
    page.get_by_label("Address", exact=True).fill(f"{scripted_agent.url}/")
    press(page, "Change")
    expect(page.get_by_role("alert")).to_contain_text("Somebody has changed the address")
    press(page, "Change")
    expect(page.get_by_text("The change is saved")).to_be_visible()
    assert settings(server, name)["url"] == f"{scripted_agent.url}/"


def test_a_credential_and_an_address_are_changed_and_no_secret_follows_a_move(page, visit, server, scripted_agent):
    scripted_agent.on(STREAM, task("completed"))
    name = server.register(scripted_agent, auth={"bearer": "old", "apiKey": {"value": "other", "name": "X-Own"}})
    visit(f"/agents/{name}")
    page.locator("select[name=auth]").select_option("bearer")
    page.get_by_label("New secret").fill("new")
    press(page, "Change")
    expect(page.get_by_text("The change is saved")).to_be_visible()
    assert bearer_sent_to(scripted_agent, server, name) == "Bearer new"
    assert scripted_agent.calls(STREAM)[-1].headers["x-own"] == "other"
    with ScriptedAgent() as elsewhere:
        elsewhere.on(STREAM, task("completed"))
        page.get_by_label("Address", exact=True).fill(elsewhere.url)
        press(page, "Change")
        expect(page.get_by_role("alert")).to_contain_text(f"Its credential cannot follow it to {elsewhere.url}")
        page.locator("select[name=auth]").select_option("bearer")
        page.get_by_label("New secret").fill("moved")
        press(page, "Change")
        expect(page.get_by_role("alert")).to_contain_text("apiKey")
        assert not elsewhere.requests
        press(page, "Move it all the same")
        expect(page.get_by_text("The change is saved")).to_be_visible()
        assert bearer_sent_to(elsewhere, server, name) == "Bearer moved"
        assert not any("x-own" in request.headers for request in elsewhere.requests)


def test_register_keeps_a_typed_secret_through_errors_without_showing_it(page, visit, server, scripted_agent):
    scripted_agent.on(STREAM, task("completed"))
    visit("/register")
    page.get_by_label("URL").fill(scripted_agent.url)
    page.get_by_label("Credential, if it needs one").fill("planted-secret")
    for wrong, told in (
        ("Not a name", "The name must be 1 to 32"),
        (server.register(scripted_agent), "already an agent"),
    ):
        page.locator("[name=name]").fill(wrong)
        press(page, "Register")
        expect(page.get_by_role("alert")).to_contain_text(told)
        assert "planted-secret" not in page.content()
    page.locator("[name=name]").fill(name := unique("kept"))
    press(page, "Register")
    expect(page.get_by_text("The agent is registered")).to_be_visible()
    assert bearer_sent_to(scripted_agent, server, name) == "Bearer planted-secret"


def test_neither_an_oversized_file_nor_an_ended_session_loses_a_message(page, visit, server, sdk_agent, tmp_path):
    name, large = server.register(sdk_agent), tmp_path / "large.bin"
    large.write_bytes(bytes(17 * 2**20))
    visit(f"/agents/{name}/try?context=ours")
    page.get_by_label("Message").fill("Worth keeping")
    page.get_by_label("Attach files").set_input_files(large)
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was sent. This is 17.8 MB")
    page.get_by_label("Attach files").set_input_files([])
    page.context.clear_cookies()
    press(page, "Send")
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    page.get_by_label("Key").fill(server.admin_key)
    press(page, "Sign in")
    expect(page.get_by_label("Message")).to_have_value("Worth keeping")
    press(page, "Send")
    expect(region(page, "Answer")).to_contain_text("Worth keeping")
    done = server.get_task(name, page.url.rpartition("/")[2])
    assert (done["contextId"], text_of(done)) == ("ours", "Worth keeping")


def test_a_keys_agents_are_chosen_from_a_list_and_an_expired_key_is_marked(page, visit, server, sdk_agent):
    name, holder = server.register(sdk_agent), unique("holder")
    soon = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    brief = server.key(holder, expiresAt=soon)
    visit("/keys")
    page.get_by_label("Caller", exact=True).fill(holder)
    page.get_by_label("Only those ticked").check()
    press(page, "Create key")
    expect(page.get_by_role("alert")).to_contain_text("Tick at least one agent")
    page.get_by_label(name, exact=True).check()
    page.get_by_label("All agents").check()
    press(page, "Create key")
    expect(page.get_by_role("alert")).to_contain_text("You chose all agents, and also ticked some")
    page.get_by_label("Only those ticked").check()
    press(page, "Create key")
    expect(page.get_by_text(f"Copy the key for {holder}")).to_be_visible()
    for typed in (",", "payrol"):
        assert Visitor(server.url, server.admin_key).submit("/keys", caller=holder, agents=typed).status_code == 400
    assert [key["agents"] for key in server.api("GET", "/keys")["keys"] if key["caller"] == holder] == [None, [name]]
    wait_for(lambda: server.request("GET", "/api/v1/me", key=brief).status_code == 401, "the key to expire")
    page.goto(f"/console/keys?caller={holder}")
    expect(page.locator("tbody .badge")).to_have_text(["expired"])
