"""What pages show to whom, and what their forms do."""

import json
import re
import uuid

import pytest

from tests.support.console import Visitor
from tests.support.scripted_agent import Head, task
from tests.support.server import text_of
from tests.support.waiting import wait_for


@pytest.fixture
def admin(server):
    return Visitor(server.url, server.admin_key)


@pytest.mark.parametrize("role", ["caller", "publisher", "approver"])
def test_a_role_may_do_here_what_it_may_do_at_the_api(server, sdk_agent, role):
    name, visitor = server.register(sdk_agent), Visitor(server.url, server.key(role=role))
    foreign = f"/tasks/{server.send(name, 'ask')['id']}"
    assert {visitor.get(path).status_code for path in ("/keys", "/audit", "/audit/export")} == {403}
    assert visitor.get("/register").status_code == (200 if role == "publisher" else 403)
    assert {visitor.get(foreign + path).status_code for path in ("", "/events", "/export", "/parts/m0-0")} == {404}
    assert visitor.submit("/keys", caller="me", role="admin").status_code == 403
    for act in ("remove", "configure", "test"):
        assert visitor.submit(f"/agents/{name}", act=act, disabled="on").status_code == 403
    for act in ("cancel", "reply", "answer", "approve", "pause", "take-over"):
        assert visitor.submit(foreign, act=act, text="mine").status_code in (403, 404)
    assert name not in visitor.get("/tasks").text + visitor.get("").text
    assert sdk_agent.url not in visitor.get(f"/agents/{name}").text


def test_an_agents_files_are_only_ever_downloads(server, admin, scripted_agent):
    parts = [
        {"raw": "PHN2Zy8+", "mediaType": "image/svg+xml", "filename": 'a"\r\n.svg'},
        {"url": f"{scripted_agent.url}/report", "filename": "report.html"},
        {"url": "javascript:alert(1)"},
    ]
    scripted_agent.on("SendStreamingMessage", task("completed", artifacts=[{"artifactId": "a", "parts": parts}]))
    scripted_agent.on("GET /report", Head(200, {"Content-Type": "text/html"}), b"<b>report</b>")
    page = admin.get(f"/tasks/{server.send(server.register(scripted_agent), 'go')['id']}").text
    assert 'href="javascript' not in page
    files = [admin.get(path) for path in re.findall(r'href="/console(/tasks/[^"]+/parts/[^"]+)"', page)]
    assert [file.content for file in files] == [b"<svg/>", b"<b>report</b>"]
    for file in files:
        assert file.headers["content-type"] == "application/octet-stream"
        assert file.headers["content-disposition"].startswith("attachment")


def test_an_upload_is_downloaded_by_whoever_may_read_its_task(server, admin, scripted_agent):
    key, name = server.key(), server.register(scripted_agent, approval=True)
    url = server.request("POST", "/api/v1/files", key=key, content=b"minutes").json()["url"]
    path = f"/tasks/{server.send(name, '', key=key, parts=[{'url': url}])['id']}/parts/m0-0"
    assert Visitor(server.url, key).get(path).content == b"minutes"
    assert admin.get(path).content == server.request("GET", url).content == b"minutes"
    assert Visitor(server.url, server.key(role="approver")).get(path, follow_redirects=True).content == b"minutes"
    assert Visitor(server.url, server.key()).get(path).status_code == 404
    assert server.api("GET", "/audit?action=file.download")["entries"][0]["target"] == url.rpartition("/")[2]


def test_a_long_task_makes_a_short_page_on_both_stores(each_server, sdk_agent):
    admin, name = Visitor(each_server.url, each_server.admin_key), each_server.register(sdk_agent)
    large, long = (each_server.send(name, text)["id"] for text in ("é" * 1_000_000, "chunks 60"))
    page = admin.get(f"/tasks/{large}").text
    assert "This is only the start" in page
    assert len(page) < 200_000
    assert 'id="event-1"' not in admin.get(f"/tasks/{long}").text
    assert 'id="event-1"' in admin.get(f"/tasks/{long}?upto=20").text
    assert name in admin.get("?period=hour").text


def test_an_operator_answers_takes_over_and_finishes(server, admin, sdk_agent):
    name, key = server.register(sdk_agent), server.key()
    answered, taken = (server.send(name, "ask", key=key)["id"] for _ in range(2))
    admin.submit(f"/tasks/{answered}", act="answer", text="teal")
    assert text_of(server.wait_for_state(name, answered, "completed", key=key)) == "You chose teal"
    for act in ("pause", "resume", "budget", "take-over"):
        assert admin.submit(f"/tasks/{taken}", act=act, usd="2").status_code == 303
    assert f"finish-{taken}" in admin.get("/inbox").text
    admin.submit(f"/tasks/{taken}", act="finish", text="By\r\nhand", state="completed")
    assert text_of(server.get_task(name, taken, key=key)) == "By\nhand"


def test_a_held_card_is_shown_and_approved(server, admin, scripted_agent):
    name = server.register(scripted_agent)
    path = f"/agents/{name}"
    admin.submit(path, act="configure", pinned="on", shown="pinned", was='{"pinned": false}')
    assert server.api("GET", path)["settings"]["pinned"]
    scripted_agent.card["description"] = "Now something else."
    scripted_agent.card["supportedInterfaces"][0]["url"] = f"http://localhost:{scripted_agent.port}/"
    admin.submit(path, act="refresh")
    page = admin.get(path).text
    assert "Version 2 of the card is held" in page
    assert "<ins>&#34;Now something else.&#34;</ins>" in page
    assert server.api("GET", path)["card"]["description"] != "Now something else."
    admin.submit(path, act="approve_card", version="2", confirmed="yes")
    assert server.api("GET", path)["card"]["description"] == "Now something else."
    admin.submit(path, act="remove")
    assert admin.get(path).status_code == 404


def test_the_conformance_suite_runs_from_an_agents_page(server, admin, sdk_agent):
    path = f"/agents/{server.register(sdk_agent)}"
    assert "It has not been tested" in admin.get(path).text
    admin.submit(path, act="test")
    wait_for(lambda: "with no messages sent" in admin.get(path).text, "the suite's result")


def test_a_key_is_shown_once_and_revoked(server, admin):
    caller = str(uuid.uuid4())
    key = re.search(r"Key</small><code>(.+?)<", admin.submit("/keys", caller=caller, role="approver", days="7").text)[1]
    assert server.api("GET", "/me", key=key)["role"] == "approver"
    listed = admin.get("/keys", params={"caller": caller}).text
    assert key not in listed
    admin.submit("/keys", act="revoke", id=re.search(r'name="id" value="(.+?)"', listed)[1])
    assert server.request("GET", "/api/v1/me", key=key).status_code == 401
    assert "<code>key.revoke</code>" in admin.get("/audit?action=key").text


def test_a_refused_form_says_why_and_keeps_all_but_the_secret(admin, sdk_agent):
    response = admin.submit("/register", url=sdk_agent.url, name="Not a name", secret="planted-secret")
    assert response.status_code == 400
    assert "The name must be" in response.text
    assert 'value="Not a name"' in response.text
    assert "planted-secret" not in response.text


def test_a_form_that_is_refused_unread_or_from_an_earlier_session_says_what_became_of_it(server, admin, sdk_agent):
    path = f"/agents/{server.register(sdk_agent)}/try"
    stale = admin.post(path, data={"token": "earlier", "text": "Worth keeping"}, files={"files": ("a.txt", b"a")})
    assert stale.status_code == 403
    assert "Worth keeping</textarea>" in stale.text and "attach them again" in stale.text
    crowded = admin.submit(path, text="Lost", files=[("files", (f"{number}.txt", b"a")) for number in range(21)])
    assert crowded.status_code == 400 and "What you typed could not be kept" in crowded.text


def test_an_address_changes_inside_a_table_and_leaves_the_rest_of_it(server, admin, scripted_agent):
    backends = [{"url": scripted_agent.url, "weight": 3, "label": "v2"}]
    name = server.api("POST", "/agents", {"backends": backends, "headers": {"X-Tenant": "acme"}})["name"]
    before, moved = (
        server.api("GET", f"/agents/{name}")["settings"],
        f"{scripted_agent.url}/.well-known/agent-card.json",
    )
    form = {"act": "connect", "was": json.dumps({"backends": backends}), "address-0": moved}
    assert admin.submit(f"/agents/{name}", **form).status_code == 303
    assert server.api("GET", f"/agents/{name}")["settings"] == before | {"backends": [backends[0] | {"url": moved}]}


def test_a_persons_reason_is_shown_as_it_was_typed(server, admin, sdk_agent):
    held = server.send(server.register(sdk_agent, approval=True), "go")["id"]
    admin.submit(f"/tasks/{held}", act="deny", reason="Not with --force or `url`")
    assert "Denied by admin. Not with --force or `url`</p>" in admin.get(f"/tasks/{held}").text


def test_bad_input_gets_a_page_that_explains(server, admin, sdk_agent):
    trying = f"/agents/{server.register(sdk_agent)}/try"
    paths = ["?period=x", "/tasks?state=x", "/tasks?cursor=x", "/tasks/%00", "/agents?tag=%00", "/audit?cursor=x"]
    answers = [
        *map(admin.get, paths),
        admin.submit(trying),
        admin.submit(trying, text="hello", context="\0"),
        admin.submit("/keys", caller="a", days="1e99"),
        admin.post("/keys", content=b"x", headers={"Content-Type": "multipart/form-data; boundary=y"}),
        admin.post("/sign-in", data={"key": "k" * 40_000}),
    ]
    for answer in answers:
        assert 400 <= answer.status_code < 500, answer.request
        assert 'role="alert"' in answer.text
