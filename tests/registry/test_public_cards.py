"""The cards that the gateway serves."""

import httpx2
import pytest

from agent_cards.keys import read_keys
from agent_cards.reading import read_card
from agent_cards.signatures import verify_card
from tests.support.registry import add_card, card_of

V1 = {"A2A-Version": "1.0"}


def fetch(server, name, headers=None, key=None):
    return server.request("GET", f"/agents/{name}/.well-known/agent-card.json", key=key, headers=headers)


def key_set(server):
    return server.request("GET", "/.well-known/jwks.json", key="").json()


def test_the_card_has_the_agents_skills_and_the_gateways_dialects_and_schemes(server):
    skill = {"id": "s", "name": "S", "description": "D", "tags": ["t"]}
    own = card_of(
        "Worker",
        skills=[skill | {"securityRequirements": [{"schemes": {"theirs": {}}}]}],
        securitySchemes={"theirs": {"mtlsSecurityScheme": {}}},
        capabilities={"extensions": [{"uri": "urn:theirs"}]},
    )
    name = add_card(server, own)["name"]
    response = fetch(server, name, V1)
    card = response.json()

    assert card["skills"] == [skill]
    assert {
        (each["protocolVersion"], each["protocolBinding"], each["url"]) for each in card["supportedInterfaces"]
    } == {
        (version, binding, f"127.0.0.1:{server.grpc_port}" if binding == "GRPC" else server.agent_url(name))
        for version in ("1.0", "0.3")
        for binding in ("JSONRPC", "HTTP+JSON", "GRPC")
        if (version, binding) != ("0.3", "GRPC")
    } | {("1.0", "JSONRPC", server.api("GET", f"/agents/{name}")["url"])}
    assert card["supportedInterfaces"][0]["url"] == server.agent_url(name)
    assert list(card["securitySchemes"]) == ["bearer"]
    assert card["capabilities"]["streaming"] and card["capabilities"]["pushNotifications"]
    assert [each["uri"] for each in card["capabilities"]["extensions"]] == [
        "urn:theirs",
        "urn:waybill:resume:v1",
        "urn:waybill:delegation:v1",
    ]
    assert "agent.invalid" not in response.text
    assert read_card(card).conformant


def test_the_card_is_pure_for_a_client_that_names_its_version_and_compatible_otherwise(server):
    name = add_card(server)["name"]

    assert "url" not in fetch(server, name, V1).json()
    assert fetch(server, name).json()["url"] == server.agent_url(name)
    assert "A2A-Version" in fetch(server, name).headers["vary"]


def test_a_card_can_be_revalidated_until_it_changes(server):
    name = add_card(server)["name"]
    first = fetch(server, name)
    known = {"If-None-Match": first.headers["etag"]}

    assert first.headers["cache-control"] == "private, max-age=60"
    assert fetch(server, name, known).status_code == 304
    assert fetch(server, name, known | V1).status_code == 200
    server.api("PATCH", f"/agents/{name}", {"card": card_of("Renamed"), "visibility": "public"})
    assert fetch(server, name, known).json()["name"] == "Renamed"
    assert fetch(server, name).headers["cache-control"] == "public, max-age=60"


def test_only_a_public_card_needs_no_key_and_an_internal_one_looks_like_none(server):
    public, internal = add_card(server, visibility="public")["name"], add_card(server)["name"]
    confined = server.key(agents=[public])

    assert fetch(server, public, key="").status_code == 200
    assert fetch(server, internal, key="").status_code == 401
    assert fetch(server, internal, key="").text == fetch(server, "no-such-agent", key="").text
    assert fetch(server, internal, key=confined).status_code == 404


def test_the_root_card_is_the_default_agents_once_that_is_registered(refreshing, server):
    assert refreshing.request("GET", "/.well-known/agent-card.json").status_code == 404
    add_card(refreshing, name="front-door", visibility="public")

    for path in ("/.well-known/agent-card.json", "/.well-known/agent.json"):
        assert refreshing.request("GET", path, key="").json()["url"] == refreshing.agent_url("front-door")
    assert "default_agent" in server.request("GET", "/.well-known/agent-card.json").json()["detail"]


def test_cards_follow_public_url_and_declare_no_scheme_where_none_applies(start_server):
    server = start_server(config='public_url = "https://localhost/edge/"', args=["--no-auth"])
    server.api("POST", "/agents", {"name": "worker", "card": card_of("Worker"), "visibility": "public"}, key="")
    card = fetch(server, "worker", V1, key="").json()
    entry = server.request("GET", "/.well-known/ard.json", key="").json()["entries"][0]

    assert {each["url"].rstrip("/") for each in card["supportedInterfaces"]} == {"https://localhost/edge/agents/worker"}
    assert "securitySchemes" not in card
    assert entry["identifier"] == "urn:air:localhost:edge:worker"


@pytest.mark.parametrize("headers", [V1, {}], ids=["pure", "compatible"])
def test_both_forms_of_the_card_are_signed_with_a_published_key(server, headers):
    card = fetch(server, add_card(server)["name"], headers).json()
    keys = key_set(server)

    assert all("d" not in key for key in keys["keys"])
    assert verify_card(card, read_keys(keys)).status == "verified"
    assert verify_card(card | {"name": "Forged"}, read_keys(keys)).status == "invalid"


@pytest.mark.parametrize("headers", [V1, {}], ids=["pure", "compatible"])
async def test_the_official_sdk_verifies_the_gateways_card(server, headers):
    from a2a.client import A2ACardResolver
    from a2a.utils.signing import create_signature_verifier
    from jwt import PyJWKSet

    name = add_card(server, visibility="public")["name"]
    keys = PyJWKSet.from_dict(key_set(server))
    verifier = create_signature_verifier(lambda kid, _: keys[kid], ["ES256"])

    async with httpx2.AsyncClient(headers=headers, trust_env=False) as http:
        card = await A2ACardResolver(http, server.agent_url(name)).get_agent_card(signature_verifier=verifier)

    assert card.name == "Worker"


def test_a_rotation_signs_with_both_keys_until_the_old_one_is_withdrawn(refreshing):
    name = add_card(refreshing)["name"]
    before, old = fetch(refreshing, name), read_keys(key_set(refreshing))

    assert len(refreshing.api("POST", "/signing-keys")["keys"]) == 2
    card = fetch(refreshing, name, {"If-None-Match": before.headers["etag"]}).json()
    assert verify_card(card, old).status == "verified"
    assert len(verify_card(card, read_keys(key_set(refreshing))).signers) == 2

    refreshing.api("POST", "/signing-keys", {"overlapDays": 0})
    assert len(key_set(refreshing)["keys"]) == 1
    assert verify_card(fetch(refreshing, name).json(), old).status == "untrusted"


def test_a_page_on_another_origin_reads_a_public_card_and_its_keys_but_no_internal_one(server):
    page = {"Origin": "https://page.example"}
    public, internal = (
        f"/agents/{add_card(server, visibility=each)['name']}/.well-known/agent-card.json"
        for each in ("public", "internal")
    )
    asking = page | {"Access-Control-Request-Method": "GET", "Access-Control-Request-Headers": "a2a-version"}
    preflight = server.request("OPTIONS", public, key="", headers=asking)

    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (204, "*")
    assert "a2a-version" in preflight.headers["access-control-allow-headers"].lower()
    for path in (public, "/.well-known/jwks.json"):
        assert server.request("GET", path, key="", headers=page).headers["access-control-allow-origin"] == "*"
    assert "access-control-allow-origin" not in server.request("GET", internal, headers=page).headers
