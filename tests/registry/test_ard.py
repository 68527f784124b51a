"""Publishing to other organisations, and following their catalogs."""

import pytest

from tests.support.registry import add_card, card_of, names, refusal, show
from tests.support.scripted_agent import Head, ScriptedAgent
from tests.support.server import Server, state_of, text_of
from tests.support.waiting import wait_for

AGENT = "application/a2a-agent-card+json"
MANIFEST = "GET /.well-known/ard.json"


def listed(server, path="/.well-known/ard.json", key=""):
    entries = server.request("GET", path, key=key).json()["entries"]
    return [entry["identifier"].rpartition(":")[2] for entry in entries if entry["type"] == AGENT]


def test_two_organisations_find_and_call_each_others_public_agents_and_no_others(start_server, sdk_agent):
    def offer(gateway, name):
        """Gives the config with which the other organisation follows this one."""
        gateway.register(sdk_agent, f"{name}desk", visibility="public")
        gateway.register(sdk_agent, "payroll")
        key = gateway.key("partner", agents=[f"{name}desk"])
        return f'catalogs.{name} = {{ url = "{gateway.url}", auth.bearer = "{key}", signature.require = true }}'

    north = start_server()
    south = start_server(config=offer(north, "north"))
    north.config.write_text(offer(south, "south"))
    gateways = {"north": north.restart(), "south": south}
    pairs = [("north", "south"), ("south", "north")]

    for ours, theirs in pairs * 2:  # Twice, since a loop would show on the second reading.
        gateway, imported = gateways[ours], f"{theirs}-{theirs}desk"
        gateway.api("POST", f"/catalogs/{theirs}/refresh")
        key = gateway.key()

        assert set(names(gateway, key=key)) == {f"{ours}desk", "payroll", imported}
        assert names(gateway, key=key, q="repeats", catalog=theirs) == [imported]
        assert show(gateway, imported, key=key)["origin"]["origin"] == gateways[theirs].url
        assert listed(gateway) == [f"{ours}desk"]
        question = gateway.send(imported, "ask", key=key)
        assert state_of(question) == "input-required"
        assert "blue" in text_of(gateway.send(imported, "blue", key=key, taskId=question["id"]))

    assert refusal(north, "PATCH", "/agents/south-southdesk", {"visibility": "public"})[0] == 409
    north.api("PATCH", "/agents/south-southdesk", {"examples": ["Where is my okapi?"]})
    north.api("POST", "/catalogs/south/refresh")
    assert names(north, q="okapi") == ["south-southdesk"]
    south.api("POST", "/signing-keys")
    assert north.api("POST", "/agents/south-southdesk/refresh")["held"] is None
    north.api("PATCH", "/agents/northdesk", {"visibility": "internal"})
    assert south.api("POST", "/catalogs/north/refresh")["agents"] == 0
    north.config.write_text("")
    assert show(north.restart(), "south-southdesk")["disabled"]
    assert names(north, q="okapi") == ["south-southdesk"]


class TestPublishing:
    @pytest.fixture
    def shop(self, refreshing):
        skill = {"id": "wx", "name": "Weather", "description": "D", "tags": ["sky"], "examples": ["Rain?", "Wind?"]}
        add_card(
            refreshing, card_of("Forecaster", "Weather forecasts.", skills=[skill]), name="wx", visibility="public"
        )
        add_card(
            refreshing, card_of("Almanac", "Past weather.", tags=["sky", "past"]), name="past", visibility="public"
        )
        add_card(refreshing, card_of("Secret", "Secret weather."), name="secret")
        add_card(refreshing, card_of("Off", "No weather."), name="off", visibility="public", disabled=True)
        return refreshing

    def test_both_manifests_list_the_public_agents_whoever_asks(self, shop):
        for path in ("/.well-known/ard.json", "/.well-known/ai-catalog.json"):
            assert listed(shop, path) == listed(shop, path, key=None) == ["past", "wx"]
        assert listed(shop, key=shop.key(agents=["wx", "secret"])) == ["wx"]

        _, entry, registry = shop.request("GET", "/.well-known/ard.json", key="").json()["entries"]
        assert shop.http.get(entry["url"]).json()["name"] == entry["displayName"] == "Forecaster"
        assert entry["representativeQueries"] == ["Rain?", "Wind?"]
        assert registry["url"] == shop.url + "/ard"

    def test_a_single_example_is_published(self, refreshing):
        skill = {"id": "wx", "name": "Weather", "description": "D", "tags": ["sky"], "examples": ["Rain?"]}
        add_card(refreshing, card_of("Forecaster", skills=[skill]), visibility="public")
        entry, _ = refreshing.request("GET", "/.well-known/ard.json", key="").json()["entries"]
        assert entry["representativeQueries"] == ["Rain?"]

    def test_search_ranks_filters_and_pages(self, shop):
        def search(text, filter=None, **more):
            return shop.http.post("/ard/search", json={"query": {"text": text, "filter": filter or {}}, **more}).json()

        first = search("weather forecasts", pageSize=1)
        second = search("weather forecasts", pageSize=1, pageToken=first["pageToken"])

        assert [(each["displayName"], each["score"]) for each in first["results"]] == [("Forecaster", 100)]
        assert ([each["displayName"] for each in second["results"]], "pageToken" in second) == (["Almanac"], False)
        assert len(search("weather", {"tags": "past", "publisher": ["127.0.0.1"]})["results"]) == 1
        assert search("weather", {"type": ["application/mcp-server-card+json"]})["results"] == []
        assert search("secret")["results"] == []
        assert search(" ")["errorCode"] == "INVALID_ARGUMENT"

    def test_explore_counts_by_facet(self, shop):
        body = {"resultType": {"facets": [{"field": "tags", "limit": 1}]}}
        facets = shop.http.post("/ard/explore", json=body).json()["facets"]
        assert facets == {"tags": {"buckets": [{"value": "sky", "count": 2}], "otherCount": 1}}

    def test_the_list_filters_and_orders(self, shop):
        def titles(**params):
            answer = shop.http.get("/ard/agents", params=params).json()
            return answer.get("errorCode") or [item["displayName"] for item in answer["items"]]

        assert titles(orderBy="displayName DESC") == ["Forecaster", "Almanac"]
        assert titles(filter=f"type = '{AGENT}' AND displayName = alma and createdAfter > '2020-01-01'") == ["Almanac"]
        assert titles(filter="updatedAfter > '9999-01-01T00:00:00Z'") == []
        for wrong in ({"filter": "colour = red"}, {"filter": "type ="}, {"orderBy": "size"}, {"pageToken": "x"}):
            assert titles(**wrong) == "INVALID_ARGUMENT"


@pytest.fixture(scope="module")
def following(tmp_path_factory):
    """A server that follows two scripted catalogs, `partner` and `other`."""
    with ScriptedAgent() as partner, ScriptedAgent() as other:
        for each in (partner, other):
            each.answer = [{"entries": []}]
            each.on(MANIFEST, lambda _, each=each: each.answer)
        config = f"""
            catalogs.partner = {{ url = "{partner.url}/.well-known/ard.json", auth.bearer = "for-the-partner" }}
            catalogs.other.url = "{other.url}"
            registry.refresh_seconds = 0.3
        """
        with Server(tmp_path_factory.mktemp("following"), config=config) as server:
            yield server, partner, other


class TestFollowing:
    @pytest.fixture(autouse=True)
    def _start_empty(self, following):
        self.server, self.partner, self.other = following
        self.offer()

    def entry(self, name, **content):
        content = content or {"data": card_of(name)}
        return {"identifier": f"urn:air:partner.invalid:{name}", "displayName": name, "type": AGENT, **content}

    def offer(self, *entries):
        return self.answer({"entries": list(entries)})

    def answer(self, *steps):
        self.partner.answer = list(steps)
        return self.server.api("POST", "/catalogs/partner/refresh")

    def test_agents_come_and_go_with_their_entries_unasked(self):
        self.partner.answer = [{"entries": [self.entry("one"), self.entry("two")]}]
        wait_for(lambda: names(self.server) == ["partner-one", "partner-two"], "both agents")
        self.partner.answer = [{"entries": [self.entry("two")]}]
        wait_for(lambda: names(self.server) == ["partner-two"], "one agent to leave")

    @pytest.mark.parametrize(
        "steps",
        [[Head(503)], [Head(404)], [Head(401)], [b"<html>"], [{"entries": None}], [b"[" * 100_000], [b'"\\ud800"']],
        ids=["503", "404", "401", "html", "no-entries", "deep", "surrogate"],
    )
    def test_a_catalog_that_is_down_drops_nobody(self, steps):
        self.offer(self.entry("one"))
        assert self.answer(*steps)["error"]
        assert names(self.server) == ["partner-one"]

    def test_an_entry_or_a_nested_catalog_that_cannot_be_read_drops_nobody(self):
        self.offer(self.entry("one"))
        self.offer(self.entry("one", url="/missing.json"), self.entry("new", url="mailto:x"), 7, {"type": AGENT})
        assert names(self.server) == ["partner-one"]
        assert self.offer({"type": "application/ai-catalog+json", "url": "/missing.json"})["error"]
        assert names(self.server) == ["partner-one"]

    def test_urn_stands_for_identifier_and_an_entry_with_neither_is_listed_as_skipped(self):
        by_urn, unnamed = self.entry("one"), self.entry("two")
        by_urn["urn"] = by_urn.pop("identifier")
        del unnamed["identifier"]
        (skipped,) = self.offer(by_urn, unnamed)["skipped"]

        assert names(self.server) == ["partner-one"]
        assert (skipped["identifier"], "no `identifier`" in skipped["reason"]) == ("two", True)

    @pytest.mark.parametrize(
        "page",
        [
            [b'<!doctype html><link rel=icon href=x><LINK href="/files/list.json" rel="alternate ARD"><![oops'],
            [Head(200, {"Link": '</style.css>; rel=preload, </files/list.json>; type="x"; rel="ard"'})],
        ],
    )
    def test_a_site_that_links_its_catalog_is_followed(self, page):
        self.other.on("GET /", *page).on("GET /files/list.json", {"entries": [self.entry("linked")]})
        self.other.answer = [Head(404)]
        try:
            assert self.server.api("POST", "/catalogs/other/refresh")["error"] is None
            assert names(self.server) == ["other-linked"]
        finally:
            self.other.answer = [{"entries": []}]
            self.server.api("POST", "/catalogs/other/refresh")

    def test_catalogs_that_list_each_other_neither_loop_nor_multiply(self):
        def nested(**content):
            return {"identifier": "urn:air:partner.invalid:more", "type": "application/ai-catalog+json", **content}

        own = add_card(self.server, visibility="public")
        card = "/.well-known/agent-card.json"
        self.partner.on("GET /team.json", {"entries": [self.entry("deep"), nested(url="/.well-known/ard.json")]})
        entries = [
            self.entry("linked", url=card),
            self.entry("linked", url=card),
            self.entry("alias", url=card),
            self.entry("ours", url=own["url"] + card[1:]),
            self.entry("ours-inline", data=card_of("Ours", url=own["url"])),
            self.entry("others", url=self.other.url + card),
            nested(url="/team.json"),
            nested(url=self.server.url + "/.well-known/ard.json"),
            nested(data={"entries": [self.entry("inline")]}),
        ]
        for _ in range(2):
            assert len(self.offer(*entries)["skipped"]) == 4
            assert names(self.server, catalog="partner") == ["partner-deep", "partner-inline", "partner-linked"]
        self.server.api("DELETE", f"/agents/{own['name']}")

    def test_the_key_goes_to_the_catalogs_origin_only(self):
        with ScriptedAgent() as third:
            self.offer(self.entry("third", url=third.url + "/.well-known/agent-card.json"))
            third.wait_for_call("GetTask")
            assert not any("authorization" in request.headers for request in third.requests)
        assert self.partner.calls(MANIFEST)[-1].headers["authorization"] == "Bearer for-the-partner"

    def test_an_entry_that_moves_is_held_and_an_admins_decisions_last(self):
        self.offer(self.entry("one"))
        before = self.server.api("PATCH", "/agents/partner-one", {"approval": True})

        self.offer(self.entry("one", data=card_of("one", url="https://moved.invalid")))

        after = show(self.server, "partner-one")
        assert (after["id"], after["card"], after["settings"]["approval"]) == (before["id"], before["card"], True)
        assert after["held"]["reasons"] == ["a new endpoint host: https://moved.invalid"]
