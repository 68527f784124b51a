"""Registering, listing, changing and removing agents, through a real server."""

import json
from pathlib import Path

import pytest

from tests.support.registry import add_card, card_of, names, refusal, show, unique, wait_until
from tests.support.scripted_agent import CARD, Head, task
from tests.support.server import state_of, text_of

SAMPLES = Path(__file__).parents[3] / "shared" / "cards"


def test_an_agent_registered_by_url_is_shown_with_its_card_and_health(each_server, sdk_agent):
    name = unique()
    response = each_server.request("POST", "/api/v1/agents", json={"name": name, "url": sdk_agent.url})
    agent = response.json()

    assert response.status_code == 201
    assert agent["url"] == f"{each_server.url}/agents/{name}/"
    assert agent["card"]["supportedInterfaces"][0]["url"] == sdk_agent.url + "/"
    assert (agent["health"]["state"], agent["signature"]["status"]) == ("up", "unsigned")
    assert agent["health"]["latencyMs"] > 0
    assert name in names(each_server)


@pytest.mark.parametrize(
    ("served_at", "typed"),
    [
        ("/.well-known/agent-card.json", "127.0.0.1:{port}"),
        ("/.well-known/agent-card.json", " HTTP://127.0.0.1:{port}/ "),
        ("/.well-known/agent-card.json", "http://127.0.0.1:{port}/.well-known/agent.json"),
        ("/.well-known/agent.json", "http://127.0.0.1:{port}"),
        ("/.well-known/agent.json", "http://127.0.0.1:{port}/.well-known/agent-card.json/"),
        ("/team/a/.well-known/agent-card.json", "http://127.0.0.1:{port}/team/a/"),
        ("/cards/mine.json", "http://127.0.0.1:{port}/cards/mine.json"),
        ("/v1/card", "http://127.0.0.1:{port}/v1/card"),
    ],
)
def test_a_card_is_found_from_any_address_that_people_type(server, scripted_agent, served_at, typed):
    if f"GET {served_at}" != CARD:
        scripted_agent.on(CARD, Head(404))
    scripted_agent.on(f"GET {served_at}", b"\xef\xbb\xbf" + json.dumps(scripted_agent.card, indent=1).encode())

    name = server.register(typed.format(port=scripted_agent.port))

    assert show(server, name)["card"]["name"] == "Scripted"


def test_a_path_with_no_card_never_gets_the_card_at_the_root(server, scripted_agent):
    status, detail = refusal(server, "POST", "/agents", {"url": scripted_agent.url + "/mistyped"})
    assert status == 422
    assert "/mistyped/.well-known/agent-card.json answered 404" in detail


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([Head(401)], "needs a credential"),
        ([Head(503)], "answered 503"),
        ([b"<html>Welcome</html>"], "web page"),
        ([{"name": "No endpoint", "skills": []}], "not a usable agent card"),
        ([b" " * (1 << 21)], "larger than the limit"),
    ],
    ids=["401", "503", "html", "no-endpoint", "huge"],
)
def test_an_address_with_no_usable_card_is_refused_with_the_reason(server, scripted_agent, steps, said):
    scripted_agent.on(CARD, *steps)
    status, detail = refusal(server, "POST", "/agents", {"url": scripted_agent.url})
    assert status == 422
    assert said in detail


def test_a_dead_address_is_refused(server, scripted_agent):
    scripted_agent.stop()
    status, detail = refusal(server, "POST", "/agents", {"url": scripted_agent.url})
    assert status == 422
    assert "that the agent is running" in detail


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({}, "exactly one of"),
        ({"url": "a.invalid", "card": {}}, "exactly one of"),
        ({"url": "ftp://a.invalid"}, "http(s) URL"),
        ({"url": "http://[::1"}, "http(s) URL"),
        ({"url": "http://a.invalid:99999"}, "http(s) URL"),
        ({"url": "https://me:secret@a.invalid"}, "as `auth`"),
        ({"url": "a\x00.invalid"}, "control character"),
        ({"url": "a.invalid", "name": "Upper"}, "lower-case"),
        ({"url": "a.invalid", "name": "ok\n"}, "lower-case"),
        ({"url": "a.invalid", "visibilty": "public"}, "visibilty"),
        ({"url": "a.invalid", "auth": {"bearer": {"env": "HOME"}}}, "only the config file"),
        ({"url": "a.invalid", "signature": {"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}}, "public JWK"),
        ({"url": "a.invalid", "signature": {"keys": [{"kty": "EC", "x": {"y": {}}}]}}, "signature.keys"),
        ({"mcp": {"command": ["true"]}}, "config file only"),
        ({"card": "{"}, "card"),
    ],
)
def test_a_wrong_request_is_told_what_is_wrong(server, body, said):
    status, detail = refusal(server, "POST", "/agents", body)
    assert status == 400
    assert said in detail


def test_a_command_cannot_be_slipped_in_by_a_change(server):
    name = add_card(server)["name"]
    assert refusal(server, "PATCH", f"/agents/{name}", {"mcp": {"command": ["true"]}})[0] == 400


def test_a_given_card_is_accepted_and_searchable_though_its_endpoint_cannot_be_called(each_server):
    word = unique("zebra").replace("-", "")
    agent = add_card(each_server, card_of("Counter", f"Counts {word} herds.\x00"))

    assert names(each_server, q=word)[0] == agent["name"]
    assert any("endpoint cannot be called" in warning for warning in agent["warnings"])


def test_examples_find_an_agent_and_are_shown_only_to_those_who_manage_it(each_server):
    word, other = (unique("okapi").replace("-", "") for _ in range(2))
    name, key = add_card(each_server, examples=[f" Where is my {word}? "])["name"], each_server.key()
    assert names(each_server, key=key, q=word)[0] == name
    assert show(each_server, name)["settings"]["examples"] == [f"Where is my {word}?"]
    assert word not in json.dumps(show(each_server, name, key=key))

    for wrong in ([" "], ["x" * 1001], ["x"] * 51, "[one, two]", 5):
        status, detail = refusal(each_server, "PATCH", f"/agents/{name}", {"examples": wrong})
        assert (status, "examples" in detail) == (400, True)
    each_server.api("PATCH", f"/agents/{name}", {"examples": [other]})
    assert names(each_server, q=other)[0] == name
    each_server.api("PATCH", f"/agents/{name}", {"examples": []})
    assert name not in names(each_server, q=f"{word} {other}")


def test_of_two_agents_with_one_card_the_one_that_answers_is_found_first(each_server, sdk_agent):
    word = unique("tapir").replace("-", "")
    dead = add_card(each_server, card_of("Keeper", f"Feeds {word}."), name=unique("a"))
    alive = add_card(each_server, card_of("Keeper", f"Feeds {word}."), name=unique("b"), endpoint=sdk_agent.url)

    assert (dead["health"]["state"], alive["health"]["state"]) == ("down", "up")
    assert names(each_server, q=word, limit=1) == [alive["name"]]
    assert names(each_server, q=word, limit=1, cursor=1) == [dead["name"]]


def test_names_are_derived_in_any_script_and_never_collide(refreshing):
    titles = ["Café PriceFinder", "Café PriceFinder", "天气助手", "Помощник", "???", "x" * 50, "x" * 50]
    derived = [refreshing.api("POST", "/agents", {"card": card_of(title)})["name"] for title in titles]

    assert derived[:4] == ["cafe-price-finder", "cafe-price-finder-2", "tian-qi-zhu-shou", "pomoshchnik"]
    assert derived[4].startswith("agent-")
    assert derived[5:] == ["x" * 32, "x" * 30 + "-2"]


def test_a_name_is_held_until_its_agent_is_removed_and_then_inherits_nothing(each_server):
    first = add_card(each_server)
    name = first["name"]
    key = each_server.key(agents=[name])
    assert refusal(each_server, "POST", "/agents", {"name": name, "card": card_of("Other")})[0] == 409

    each_server.api("DELETE", f"/agents/{name}")
    assert refusal(each_server, "GET", f"/agents/{name}")[0] == 404

    assert add_card(each_server, name=name)["id"] != first["id"]
    assert names(each_server, key=key) == []


def test_pages_cover_every_agent_once(each_server):
    tag = unique("tag")
    added = sorted(add_card(each_server, card_of("Paged", tags=[tag]))["name"] for _ in range(5))
    for search in ("", "&q=paged"):
        seen, cursor = [], ""
        while cursor is not None:
            page = each_server.api("GET", f"/agents?tag={tag}&limit=2&cursor={cursor}{search}")
            seen, cursor = seen + [agent["name"] for agent in page["agents"]], page["next"]
        assert sorted(seen) == added
    assert refusal(each_server, "GET", "/agents?q=paged&cursor=nonsense")[0] == 400


def test_filters_narrow_a_list_and_a_search_and_the_matching_skill_is_shown(refreshing, sdk_agent):
    skills = [
        {"id": "crop", "name": "Crop", "description": "Trims edges.", "tags": ["Photo"], "inputModes": ["image/png"]},
        {"id": "caption", "name": "Caption", "description": "Writes captions for pictures.", "tags": ["text"]},
    ]
    provider = {"organization": "Acme Imaging", "url": "https://acme.invalid"}
    add_card(refreshing, card_of("Pictures", skills=skills, provider=provider), name="pictures", visibility="public")
    add_card(refreshing, card_of("Scribe", "Writes letters."), name="scribe")
    refreshing.register(sdk_agent, "echo")

    for query in ({"tag": "photo"}, {"mediaType": "image/*"}, {"provider": "acme"}, {"visibility": "public"}):
        assert names(refreshing, **query) == names(refreshing, q="writes", **query) == ["pictures"]
    assert names(refreshing, capability="streaming") == names(refreshing, health="up") == ["echo"]
    assert names(refreshing, signature="verified") == names(refreshing, conformance="pass") == []
    assert refreshing.api("GET", "/agents?q=captions")["agents"][0]["match"]["skill"] == "caption"
    assert names(refreshing, q='letters" OR * NEAR(\x00') == ["scribe"]


def test_a_caller_finds_only_what_it_may_use_and_sees_no_settings(server):
    mine, other, off = (add_card(server, card_of("Ledger"))["name"] for _ in range(3))
    server.api("PATCH", f"/agents/{off}", {"disabled": True})
    key = server.key(agents=[mine, off])

    assert names(server, key=key) == names(server, key=key, q="ledger") == [mine]
    assert refusal(server, "GET", f"/agents/{other}", key=key)[0] == 404
    assert show(server, mine, key=key)["settings"] is None


def test_a_change_keeps_the_settings_that_it_does_not_name(each_server):
    name = add_card(each_server, approval=True, maxTasks=5)["name"]

    settings = each_server.api("PATCH", f"/agents/{name}", {"follow": "poll", "maxTasks": None})["settings"]

    assert (settings["approval"], settings["follow"], settings["maxTasks"]) == (True, "poll", None)
    assert refusal(each_server, "PATCH", f"/agents/{name}", {"card": None})[0] == 400


def test_a_disabled_agent_takes_no_new_task_until_it_is_enabled(server, sdk_agent):
    name = server.register(sdk_agent, disabled=True)
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
    assert "error" in server.rpc(name, "SendMessage", {"message": message})

    server.api("PATCH", f"/agents/{name}", {"disabled": False})

    assert "hello" in text_of(server.send(name, "hello"))


def test_repairs_are_counted_on_the_agent(each_server, scripted_agent):
    sloppy = task("completed")
    sloppy["task"]["status"]["state"] = "completed"
    scripted_agent.on("SendStreamingMessage", sloppy)
    name = each_server.register(scripted_agent)

    assert [state_of(each_server.send(name, "go")) for _ in range(3)] == ["completed"] * 3

    wait_until(each_server, name, lambda agent: 3 in agent["repairs"].values(), "three repairs of one kind")


def test_admin_actions_are_audited(server):
    name = add_card(server)["name"]
    server.api("PATCH", f"/agents/{name}", {"disabled": True})
    server.api("DELETE", f"/agents/{name}")
    server.key()  # A later write, so the entries before it are committed.

    entries = server.api("GET", f"/audit?target={name}")["entries"]

    assert [entry["action"] for entry in entries] == ["agent.remove", "agent.change", "agent.register"]


def test_an_audit_entry_has_the_new_settings_and_no_secret(each_server, sdk_agent):
    name = each_server.register(sdk_agent, priceUsd=2)
    change = {"priceUsd": None, "approval": True, "auth": {"bearer": "planted"}, "headers": {"X-Team": "planted"}}
    each_server.api("PATCH", f"/agents/{name}", change)
    each_server.key()  # A later write, so the entries before it are committed.

    listed = each_server.cli("audit", "list", "-p", "--target", name[3:].upper(), "--caller", "DMI", "--json").stdout

    changed, registered = (entry["facts"]["values"] for entry in json.loads(listed)["entries"])
    assert changed.pop("auth")["kinds"] == ["bearer"]
    assert changed == {"approval": True, "headers": ["X-Team"], "priceUsd": None}
    assert (sorted(registered), registered["priceUsd"]) == (["priceUsd", "url"], 2)
    assert "planted" not in listed


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="The sample cards are not here.")
def test_every_sample_card_is_registered_and_served_or_refused_with_a_reason(start_server):
    server = start_server(config="registry = { probe_seconds = 0 }\ndurability = 'process'")
    accepted = 0
    for path in sorted(SAMPLES.glob("*.json")):
        response = server.request("POST", "/api/v1/agents", content=b'{"card": ' + path.read_bytes() + b"}")
        assert response.status_code in (201, 400, 422), path.name
        if response.status_code == 201:
            accepted += 1
            card = server.request("GET", f"/agents/{response.json()['name']}/.well-known/agent-card.json").json()
            assert card["signatures"], path.name

    assert accepted >= 80
