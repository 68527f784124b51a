"""Finding things in the console, and its pages for backends, the queue, partners, workspaces, policies and the wire."""

import re
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.console import press, sign_in
from tests.support.registry import unique
from tests.support.scripted_agent import Hold, ScriptedAgent, chunk, status, task
from tests.support.server import Server
from tests.support.waiting import wait_for

STREAM = "SendStreamingMessage"
CONFIG = """
[egress]
allow = ["127.0.0.1"]

[limits]
requests_per_second = 0

[policies.addresses]
agents = ["guarded-*"]
detect = ["email"]

[policies.numbers]
agents = ["guarded-*"]
patterns = ["EMP-[0-9]{6}"]
action = "deny"
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("panels"), config=CONFIG) as started:
        yield started


@pytest.fixture
def agent(scripted_agent):
    """It ends a task in the state that the message begins with, and otherwise completes it."""

    def answer(request):
        word = request.params["message"]["parts"][0]["text"].split()[0]
        return [task(word if word in ("failed", "rejected", "input-required") else "completed", id=str(uuid.uuid4()))]

    return scripted_agent.on(STREAM, answer)


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def expect_total(page, text):
    expect(page.get_by_role("navigation", name="Pages").locator("span")).to_have_text(text)


def test_a_task_is_found_by_its_words_short_id_date_and_reason(page, server, agent):
    name, key, today = server.register(agent), server.key(), datetime.now(UTC).date()
    wanted = server.send(name, "Refund <b>invoice</b> 4711", key=key)["id"]
    server.send(server.register(agent, priceUsd=2), "Too dear", key=key, metadata={"waybill": {"budget": {"usd": 1}}})
    sign_in(page, key, "/tasks")
    rows = page.locator("tbody th a")

    for words in ("4711 INVOICE", wanted[-8:]):
        page.get_by_label("Search").fill(words)
        press(page, "Filter")
        expect(rows).to_have_text(["Refund <b>invoice</b> 4711"])
    rows.click()
    page.locator(".back").click()
    expect(page.get_by_label("Search")).to_have_value(wanted[-8:])

    follow(page, "Clear the filters")
    page.get_by_label("Reason").select_option("budget")
    page.get_by_label("From (UTC)").fill(str(today))
    page.get_by_label("To (UTC)").fill(str(datetime.now(UTC).date()))
    press(page, "Filter")
    expect(rows).to_have_text(["Too dear"])
    page.get_by_label("To (UTC)").fill(str(today - timedelta(days=1)))
    press(page, "Filter")
    expect(page.get_by_text("No task matches")).to_be_visible()


def test_each_figure_of_the_overview_opens_as_many_tasks_as_it_counts(page, server, agent):
    name, dear, key = server.register(agent), server.register(agent, priceUsd=2), server.key()
    for text in ("done", "failed", "rejected", "input-required"):
        server.send(name, text, key=key)
    server.send(dear, "Too dear", key=key, metadata={"waybill": {"budget": {"usd": 1}}})
    server.api("DELETE", f"/agents/{dear}")
    server.send(server.register(agent, dear), "To another agent of the same name", key=key)
    sign_in(page, key)
    links = page.locator("main a[href*='/tasks?']").evaluate_all(
        "all => all.map(a => [a.textContent, a.getAttribute('href')])"
    )
    server.send(name, "failed later", key=key)

    counted = [
        (int(found[1]), href) for text, href in links if (found := re.search(r"(?:^|UTC: )(\d+)( task| unfin|$)", text))
    ]
    assert [number for number, _ in counted[:3]] == [6, 1, 3]
    assert len(counted) >= 13
    for number, href in counted:
        assert page.request.get(href).text().count("clipped request") == number, href
    page.locator(".share", has_text="Rejected by the agent").get_by_role("link").click()
    expect(page.locator("tbody th a")).to_have_text(["rejected"])


def test_a_list_has_a_total_and_a_way_back(page, server, agent):
    tag = unique("tag")
    card = agent.card | {"skills": [agent.card["skills"][0] | {"tags": [tag]}]}
    for number in range(61):
        server.api("POST", "/agents", {"name": f"{tag}-{number:02}", "card": card, "disabled": True})
    sign_in(page, server.admin_key, f"/agents?tag={tag}")
    for link, number in (("Next page", 2), ("Next page", 3), ("Previous page", 2), ("Previous page", 1)):
        follow(page, link)
        expect_total(page, f"61 agents · Page {number}")
        expect(page.locator(".tiles code").first).to_have_text(f"{tag}-{30 * (number - 1):02}")
    page.goto(f"/console/audit?target={tag}")
    follow(page, "Next page")
    expect_total(page, "61 entries · Page 2")


def test_the_audit_log_takes_part_of_a_name_and_shows_keys_names_and_new_values(page, server, agent):
    name, holder = server.register(agent), unique("Payroll")
    server.api("PATCH", f"/agents/{name}", {"maxTasks": 7, "auth": {"bearer": "planted-secret"}})
    made = server.api("POST", "/keys", {"caller": holder})
    server.api("DELETE", f"/keys/{made['id']}")
    sign_in(page, server.admin_key, "/audit")

    page.get_by_label("Target").fill(holder[2:].upper())
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_contain_text([f"key.revoke {holder}", f"key.create {holder}"])
    page.get_by_label("Target").fill(name[-6:])
    page.get_by_label("Action").fill("CHANGE")
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_contain_text(["maxTasks: 7"])
    assert "planted-secret" not in page.content()
    page.get_by_label("From (UTC)").fill("2999-01-01")
    press(page, "Filter")
    expect(page.get_by_text("No entry matches")).to_be_visible()


def test_backends_show_their_figures_and_only_the_weights_that_were_edited_change(page, server, agent):
    name = unique("pooled")
    with ScriptedAgent() as canary:
        backends = [{"url": agent.url, "weight": 9, "label": "stable"}, {"url": canary.url, "weight": 0, "label": "v2"}]
        server.api("POST", "/agents", {"name": name, "backends": backends})
        for text in ("done", "failed"):
            server.send(name, text)
        sign_in(page, server.admin_key, f"/agents/{name}")
        expect(page.get_by_role("group", name="stable")).to_contain_text("100% · 0 open · 1 of 2 failed")

        server.api("POST", f"/agents/{name}/weights", {"weights": {"stable": 3}})  # By somebody else, meanwhile.
        page.get_by_role("group", name="v2").get_by_label("Weight").fill("1")
        press(page, "Set the weights")
        expect(page.get_by_role("group", name="v2")).to_contain_text("25%")
        for backend in ("stable", "v2"):
            page.get_by_role("group", name=backend).get_by_label("Weight").fill("0")
        press(page, "Set the weights")
        expect(page.get_by_role("alert")).to_contain_text("no backend takes a new conversation")
        press(page, "Set them all the same")
        expect(page.get_by_text("The weights are set")).to_be_visible()
    assert "Backends" not in as_another(page, server.key(), f"/agents/{name}")


def as_another(page, key, path):
    page.context.clear_cookies()
    sign_in(page, key, path)
    return page.locator("main").inner_text()


def test_the_queue_shows_an_admin_all_that_waits_and_a_caller_their_own(page, server, scripted_agent):
    scripted_agent.on(STREAM, task("working"), hold := Hold())
    name, key = server.register(scripted_agent, maxTasks=1, queueSeconds=300), server.key()
    server.send(name, "At work", wait=False)
    hold.wait_until_reached()
    for text, sender in (("Theirs", None), ("Mine", key)):
        server.send(name, text, wait=False, key=sender)
    wait_for(lambda: server.api("GET", "/tasks?state=queued")["total"] == 2, "both to be queued")

    sign_in(page, server.admin_key, "/queue")
    queue = page.get_by_role("row").filter(has=page.get_by_role("link", name=name))
    expect(queue.get_by_role("cell")).to_have_text(["up", "2", "2", re.compile("now|ago"), "5 min", "1"])
    follow(page, "2")
    expect(page.locator(".request a")).to_have_text(["Mine", "Theirs"])
    assert "Theirs" not in as_another(page, key, "/queue")
    expect(queue.get_by_role("cell")).to_have_text(["up", "1", "1", re.compile("now|ago"), *["\N{EN DASH}"] * 2])


def test_a_partner_is_invited_given_other_agents_and_removed(page, server, agent):
    partner, (first, second, third) = unique("acme"), (server.register(agent) for _ in range(3))
    sign_in(page, server.admin_key, "/partners")
    page.get_by_label("Name").fill(partner)
    press(page, "Invite")
    expect(page.get_by_role("alert")).to_contain_text("Choose at least one agent")
    page.get_by_label(first).check()
    page.get_by_label("give a key").check()
    press(page, "Invite")
    key = page.locator(".copy code").first.inner_text()

    def usable():
        return {each["name"] for each in server.api("GET", "/agents", key=key)["agents"]}

    assert usable() == {first}
    page.locator(".back").click()
    follow(page, partner)
    server.api("PATCH", f"/partners/{partner}", {"agents": [first, third]})  # By somebody else, meanwhile.
    page.get_by_label(first).uncheck()
    page.get_by_label(second).check()
    press(page, "Save")
    expect(page.get_by_label(third)).to_be_checked()
    assert usable() == {second, third}
    server.send(second, "From a partner", key=key)
    follow(page, "Its tasks")
    expect(page.locator(".request a")).to_have_text(["From a partner"])
    page.go_back()
    press(page, "Remove")
    expect(page.get_by_role("status")).to_have_text("The partner is removed.")
    assert server.request("GET", "/api/v1/me", key=key).status_code == 401


def test_another_gateways_invitation_is_accepted_and_its_catalog_dropped(page, server, start_server, agent):
    inviter = start_server()
    code = inviter.api("POST", "/partners", {"name": "us", "agents": [inviter.register(agent, "bolts")]})["code"]
    sign_in(page, server.admin_key, "/partners")
    press(page, "Accept")
    expect(page.get_by_role("alert")).to_have_text("The code must be filled in.")
    page.get_by_label("Code").fill(code)
    page.get_by_label("Prefix").fill("them")
    press(page, "Accept")
    expect(page.get_by_role("region", name="Catalogs")).to_contain_text("1 agent, read")
    assert server.api("GET", "/agents/them-bolts")["source"] == "catalog"
    press(page, "Stop following")
    expect(page.get_by_role("region", name="Catalogs")).to_contain_text("None yet")


def test_a_workspace_charts_its_usage_against_its_limits_and_never_shows_unreported_as_free(page, server, agent):
    name, other = unique("finance"), unique("legal")
    server.api("PUT", f"/workspaces/{name}", {"monthlyUsd": 10, "groups": ["Finance"]})
    server.api("PUT", f"/workspaces/{other}", {})
    key, silent, priced = server.key(workspace=name), server.register(agent), server.register(agent, priceUsd=5)
    unpriced = server.send(silent, "done", key=key)["id"]
    assert "no cost reported" in as_another(page, key, "")
    page.goto(f"/console/tasks/{unpriced}")
    expect(page.locator(".facts")).to_contain_text("Spentunreported")
    assert other not in as_another(page, key, "/workspaces")
    expect(page.locator(".tiles")).to_contain_text("Unreported of $10.00")

    server.send(priced, "done", key=key)
    follow(page, name)
    spent = page.get_by_role("region", name="Spent")
    expect(spent).to_contain_text("At least $5.00 of $10.00")
    expect(spent.locator(".unreported")).to_have_count(1)
    bar, limit = spent.locator(".chart .busy").last, spent.locator(".limit")
    assert float(bar.get_attribute("height")) == pytest.approx((100 - float(limit.get_attribute("y1"))) / 2, abs=0.1)
    expect(page.locator("tbody td:nth-child(4)")).to_have_text(["$5.00", "unreported"])
    expect(page.get_by_role("button", name="Save the limits")).to_have_count(0)
    with page.expect_download() as download:
        follow(page, "Export")
    assert f'"{priced}",1,0,5.0' in download.value.path().read_text()

    as_another(page, server.admin_key, f"/workspaces/{name}")
    page.get_by_label("Dollars a month").fill("4")
    press(page, "Save the limits")
    expect(page.get_by_role("alert")).to_contain_text("new tasks will be rejected")
    press(page, "Set it")
    expect(spent).to_contain_text("used up")
    assert server.api("GET", f"/workspaces/{name}")["groups"] == ["Finance"]


def test_policy_decisions_are_listed_and_lead_to_their_task(page, server, agent):
    name = server.register(agent, unique("guarded"))
    for text in ("Write to ann@example.com", "About EMP-123456"):
        server.send(name, text)
    sign_in(page, server.admin_key, "/policies")
    expect(page.locator("tbody tr")).to_contain_text(["deny numbers", "redact addresses"])
    assert not re.search("ann@|123456", page.locator("main").inner_text())
    page.get_by_role("combobox", name="Decision").select_option("redact")
    press(page, "Filter")
    expect_total(page, "1 decision")
    page.locator("tbody a").click()
    expect(page.get_by_role("region", name="Policy decisions")).to_contain_text(f"addresses, on a message to {name}")


def test_a_tasks_wire_shows_each_repair_and_no_credential_and_the_task_can_be_deleted(page, server, scripted_agent):
    scripted_agent.on(STREAM, chunk("<script>alert(1)</script>"), status("completed"))
    publisher = server.key(role="publisher")
    settings = {"name": (name := unique("odd")), "url": scripted_agent.url, "auth": {"bearer": "planted-secret"}}
    server.api("POST", "/agents", settings, key=publisher)
    sign_in(page, publisher, f"/agents/{name}")
    press(page, "Start capturing")
    expect(page.get_by_role("region", name="Wire")).to_contain_text("kept for 1 h")
    task_id = server.send(name, "Hello", key=(caller := server.key()))["id"]

    page.get_by_label("A task's whole id").fill(task_id)
    press(page, "Show its wire")
    expect(page.get_by_role("region", name="Request")).to_contain_text(STREAM)
    for words in ("repaired: no task first", "<script>alert(1)</script>"):
        expect(page.get_by_role("region", name="Reply")).to_contain_text(words)
    assert "planted-secret" not in page.content()

    assert "See the wire" in as_another(page, server.admin_key, f"/tasks/{task_id}")
    assert "See the wire" not in as_another(page, caller, f"/tasks/{task_id}")
    expect(page.get_by_role("region", name="Repairs")).to_contain_text("where a Task must come first")
    press(page, "Delete the task")
    expect(page.get_by_role("status")).to_have_text("The task is deleted.")
    assert server.request("GET", f"/api/v1/tasks/{task_id}").status_code == 404


def test_a_key_and_an_agent_are_put_in_a_workspace_which_their_pages_name(page, server, agent):
    workspace, name = unique("sales"), unique("ledger")
    server.api("PUT", f"/workspaces/{workspace}", {})
    sign_in(page, server.admin_key, "/register")
    page.get_by_label("URL").fill(agent.url)
    page.locator("[name=name]").fill(name)
    page.get_by_label("Workspace").select_option(workspace)
    press(page, "Register")
    expect(page.locator(".facts")).to_contain_text(workspace)
    follow(page, "Keys")
    page.get_by_label("Caller", exact=True).fill(name)
    page.get_by_label("Workspace").select_option(workspace)
    press(page, "Create key")
    expect(page.get_by_role("row", name=name)).to_contain_text(f"caller in {workspace}")
    assert server.api("GET", f"/agents/{name}", key=page.locator(".copy code").inner_text())["workspace"] == workspace


def test_an_agent_that_is_no_longer_published_stays_in_its_partners_catalogs(page, server, agent):
    shared, unshared = (server.register(agent, visibility="public") for _ in range(2))
    server.api("POST", "/partners", {"name": unique("acme"), "agents": [shared], "key": True})
    sign_in(page, server.admin_key)
    for name, visibility in ((shared, "partners"), (unshared, "internal")):
        page.goto(f"/console/agents/{name}")
        page.get_by_label("Publish its card to anyone").uncheck()
        press(page, "Save")
        expect(page.get_by_text("The settings are saved")).to_be_visible()
        assert server.api("GET", f"/agents/{name}")["visibility"] == visibility
