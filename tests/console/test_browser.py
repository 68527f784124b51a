"""The console as people use it, in Chromium."""

import uuid

from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from tests.support.console import press, sign_in
from tests.support.loopback import Served
from tests.support.scripted_agent import Hold, ScriptedAgent, chunk, status, task
from tests.support.server import text_of

STREAM = "SendStreamingMessage"
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def test_a_person_registers_finds_and_talks_to_an_agent(page, server):
    name, first, second = f"florist-{uuid.uuid4().hex[:6]}", Hold(), Hold()
    with ScriptedAgent("Florist", description=f"Arranges peonies. {MARKUP}") as agent:
        agent.on(STREAM, task("working"), first, status("input-required", f"Which colour? {MARKUP}"))
        rest = chunk("peonies", append=True), status("completed")
        agent.on(STREAM, status("working"), chunk("Twelve red "), second, *rest)

        sign_in(page, server.admin_key, "/agents")
        page.get_by_role("link", name="Register an agent").click()
        page.get_by_label("URL").fill(agent.url)
        page.get_by_label("Name").fill(name)
        press(page, "Register")
        expect(page.get_by_text(f"{server.url}/agents/{name}/", exact=True)).to_be_visible()

        page.goto("/console/agents")
        page.get_by_role("searchbox").fill("who can arrange a peony")
        page.keyboard.press("Enter")
        page.wait_for_url("**/agents?q=*")
        expect(page.locator(".tiles > li").first).to_contain_text(MARKUP)
        page.get_by_role("link", name="Florist").click()
        page.get_by_role("link", name="Try it").click()
        page.get_by_label("Attach files").set_input_files({"name": "é.txt", "mimeType": "text/plain", "buffer": b"hi"})
        page.get_by_label("Message").fill("A bouquet")
        page.get_by_label("Message").press("Control+Enter")

        state = page.get_by_role("heading", level=1).get_by_role("status")
        expect(state).to_have_text("working")
        first.release()
        expect(page.get_by_label("Conversation")).to_contain_text(f"Which colour? {MARKUP}")
        page.get_by_label("Your answer").fill("Red")
        took = page.locator("dt:text('Time') + dd")
        expect(took).not_to_have_text(took.inner_text())  # The page updates itself, and keeps what is being typed.
        expect(page.get_by_label("Your answer")).to_be_focused()
        press(page, "Answer")

        artifact = page.locator(".artifact .markdown")
        expect(artifact).to_have_text("Twelve red")
        page.locator("#event-1 summary").click()
        second.release()
        expect(artifact).to_have_text("Twelve red peonies")
        expect(state).to_have_text("completed")
        expect(page.locator("#event-1 pre")).to_be_visible()
        assert page.locator("main img, main script").count() == 0
        assert [call.params["message"]["parts"] for call in agent.calls(STREAM)] == [
            [{"text": "A bouquet"}, {"raw": "aGk=", "filename": "é.txt", "mediaType": "text/plain"}],
            [{"text": "Red"}],
        ]


def test_an_approver_lets_a_task_go_from_the_inbox(page, server, sdk_agent):
    name, text = server.register(sdk_agent, approval=True), f"Refund {uuid.uuid4()}"
    held = server.send(name, text)
    sign_in(page, server.key(role="approver", agents=[name]))
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("article")).to_contain_text(text)
    assert not sdk_agent.heard(text)
    press(page, "Approve")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert text_of(server.wait_for_state(name, held["id"], "completed")) == text


def test_the_tree_grows_on_the_page_and_is_cancelled_as_one(page, server, scripted_agent):
    scripted_agent.on(STREAM, task("working"), Hold()).on("CancelTask", task("canceled"))
    planner, paid, slow = (server.register(scripted_agent, priceUsd=price) for price in (None, 0.25, None))
    root = server.send(planner, "Plan", wait=False)
    token = scripted_agent.wait_for_call(STREAM).params["message"]["metadata"]["waybill"]["parent"]
    sign_in(page, server.admin_key, f"/tasks/{root['id']}")

    scripted_agent.on(STREAM, task("completed")).on(STREAM, task("working"), Hold())
    server.send(paid, "Part", metadata={"waybill": {"parent": token, "reason": "Find the price"}})
    server.send(slow, "Part", wait=False, metadata={"waybill": {"parent": token}})
    lanes = page.get_by_role("region", name="Timeline").get_by_role("listitem")
    expect(lanes).to_contain_text([planner, paid, slow])
    expect(lanes).to_contain_text(["at least $0.25", "Find the price", "unreported"])
    expect(page.locator(".facts")).to_contain_text("at least $0.25, 2 tasks")
    whole, part = (lanes.nth(row).locator("rect").bounding_box() for row in (0, 1))
    assert whole["x"] < part["x"]
    assert part["width"] < whole["width"]

    page.get_by_text("Lower the budget").click()
    page.get_by_label("Tasks", exact=True).fill("1")
    press(page, "Lower")
    expect(page.get_by_role("alert")).to_contain_text("already spent 2 tasks")

    press(page, "Cancel task")
    expect(lanes).to_contain_text(["canceled", "completed", "canceled"])


def test_an_open_page_signs_out_when_its_key_is_revoked(page, server, sdk_agent):
    made, name = server.api("POST", "/keys", {"caller": str(uuid.uuid4())}), server.register(sdk_agent)
    sign_in(page, made["key"], f"/tasks/{server.send(name, 'ask', key=made['key'])['id']}")
    server.api("DELETE", f"/keys/{made['id']}")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_person_signs_in_at_an_issuer_and_comes_back_to_the_page_they_wanted(browser, with_issuer):
    with browser.new_page() as page:
        page.goto(f"{with_issuer.url}/console/tasks?state=failed")
        page.get_by_role("link", name="Continue with corp").click()
        page.get_by_label("Subject").fill("analyst")
        press(page, "Continue")
        expect(page).to_have_url(f"{with_issuer.url}/console/tasks?state=failed")
        expect(page.get_by_role("banner")).to_contain_text("analyst (corp) caller")


def test_another_sites_form_does_nothing_and_injected_markup_would_not_run(browser, server):
    caller = str(uuid.uuid4())
    with browser.new_page(base_url=server.url) as page:
        sign_in(page, server.admin_key, "/keys")
        inject = """markup => new Promise(resolve => {
            document.addEventListener("securitypolicyviolation", event => resolve(event.violatedDirective));
            window.alert = () => resolve("it ran");
            document.body.insertAdjacentHTML("beforeend", markup);
        })"""
        assert page.evaluate(inject, MARKUP) == "script-src-attr"

        # Another port is the same site, so the cookie is sent. This form even has the session's token.
        fields = {"token": page.locator("[name=token]").first.input_value(), "caller": caller}
        inputs = "".join(f'<input name="{name}" value="{value}">' for name, value in fields.items())
        form = f'<form method="post" action="{server.url}/console/keys">{inputs}<button>Go</button></form>'
        with Served(HTMLResponse(form), lifespan="off") as elsewhere:
            page.goto(elsewhere.url)
            press(page, "Go")
            expect(page.get_by_role("alert")).to_contain_text("sent from another site")
    assert caller not in [key["caller"] for key in server.api("GET", "/keys")["keys"]]


def test_the_keyboard_skips_to_the_content_and_shows_where_it_is(page, server):
    sign_in(page, server.admin_key, "/agents")
    page.reload()
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("Register an agent")
    expect(page.locator(":focus")).to_have_css("outline-style", "solid")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{server.url}/console/register")


def test_no_page_is_wider_than_a_phone(page, server, sdk_agent):
    name = server.register(sdk_agent)
    sent = server.send(name, "x" * 500)
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, server.admin_key)
    sections = page.locator(".rail nav a").evaluate_all("all => all.map(a => a.pathname.slice('/console'.length))")
    agent, sent_at = f"/agents/{name}", f"/tasks/{sent['id']}"
    assert "/queue" in sections
    for path in (*sections, "/register", agent, f"{agent}/try", sent_at, f"{sent_at}/wire"):
        assert page.goto(f"/console{path}").ok
        assert page.locator("html").evaluate("root => root.scrollWidth") <= 360, path


def test_a_conformance_report_shows_each_failure_and_can_be_downloaded(page, server, scripted_agent):
    scripted_agent.on("GetTask", task("completed", MARKUP))  # Even for a task that does not exist.
    name = server.register(scripted_agent, auth={"bearer": "the-agents-secret"})
    sign_in(page, server.admin_key, f"/agents/{name}")
    press(page, "Run the suite")
    page.get_by_role("link", name="See the report").click()

    expect(page.get_by_text("This run is partial.")).to_be_visible()
    failure = page.locator("section", has=page.get_by_text("get.unknown-task", exact=True))
    for words in ("not TASK_NOT_FOUND", "Authorization: [hidden]", MARKUP, "Fix: Answer TaskNotFoundError."):
        expect(failure).to_contain_text(words)
    expect(page.locator("section", has=page.get_by_role("heading", name="Warnings"))).to_contain_text("card.etag")
    page.get_by_text("This takes a message").click()
    expect(page.get_by_text("send.reply", exact=True)).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    saved = download.value.path().read_text()
    assert ("get.unknown-task" in saved, "the-agents-secret" in saved) == (True, False)
