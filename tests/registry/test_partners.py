"""Two real gateways pair, each behind a certificate from a private CA."""

import contextlib
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jwt
import pytest
import trustme
from joserfc import jwt as signing

from agent_cards.keys import new_key
from foundation.api import Problem
from foundation.caller_store import PARTNERS
from foundation.callers import ADMIN
from foundation.schema import now_us
from registry import policy
from registry.partners import store
from registry.partners.accepting import default_name
from registry.partners.invitations import Invitation, Redemption
from registry.registrar import new_record
from registry.settings import AgentOptions, AgentSettings
from registry.succession import latest_key, public_jwk, sign_succession
from tests.support.console import Visitor
from tests.support.provider import Provider
from tests.support.registry import unique
from tests.support.scripted_agent import ScriptedAgent, task
from tests.support.server import Server, error_of, state_of, text_of
from tests.support.trust import trust_on
from tests.support.waiting import wait_for
from tests.trust.stage import trusting as trusts_issuer

QUIET = """
    limits.requests_per_second = 0
    registry = { refresh_seconds = 0, probe_seconds = 0 }
"""
OTHER_KEY = public_jwk(new_key())


class Organisations(NamedTuple):
    acme: Server
    globex: Server
    ca: Path

    def cli(self, server, *arguments):
        return server.cli(*arguments, env={"SSL_CERT_FILE": str(self.ca)})

    def invite(self, *agents, name="globex", **options):
        return self.acme.api(
            "POST", "/partners", {"name": name, "agents": agents, "ca": self.ca.read_text(), **options}
        )

    def accept(self, code, **options):
        return self.globex.request("POST", "/api/v1/catalogs", json={"code": code, "name": "acme", **options})


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider")) as running:
        yield running


@pytest.fixture(scope="module")
def started(tmp_path_factory, sdk_agent, provider):
    folder, authority, trusting = tmp_path_factory.mktemp("partners"), trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    config = QUIET + 'tls = { certificate = "../server.pem", key = "../server.pem" }\n'
    with (
        Server(folder / "acme", config=f'{config}agents.quotes.url = "{sdk_agent.url}"', verify=trusting) as acme,
        Server(folder / "globex", config=config + trusts_issuer(provider), verify=trusting) as globex,
    ):
        yield Organisations(acme, globex, folder / "ca.pem")


@pytest.fixture
def both(started):
    yield started
    for each in started.globex.api("GET", "/catalogs")["catalogs"]:
        started.globex.api("DELETE", f"/catalogs/{each['name']}")
    for each in started.acme.api("GET", "/callers")["callers"]:
        if each["issuer"] == PARTNERS:
            started.acme.api("DELETE", f"/callers/{each['id']}")


def listed(server, key):
    entries = server.request("GET", "/.well-known/ard.json", key=key).json()["entries"]
    return [each["identifier"].rpartition(":")[2] for each in entries if "/agents/" in each["url"]]


def imported(server, catalog="acme"):
    return [each["name"] for each in server.api("GET", f"/agents?catalog={catalog}")["agents"]]


def redeem(server, code, signing_key=OTHER_KEY):
    secret = Invitation.from_code(code).secret.get_secret_value()
    body = {"secret": secret, "url": "https://globex.example", "signingKey": signing_key}
    return server.request("POST", "/api/v1/invitations/redeem", key="", json=body)


def asking(agent):
    agent.on("SendStreamingMessage", lambda request: task("input-required", "Which?", id=unique()))
    return agent.on("CancelTask", lambda request: task("canceled", id=request.params["id"]))


def verifying(agent, server, name):
    """Has the agent answer with the claims that it has verified, with PyJWT, against its own gateway's keys."""
    keys = jwt.PyJWKSet.from_dict(server.request("GET", "/.well-known/jwks.json").json())

    def answer(request):
        statement = request.headers["waybill-identity"]
        key = keys[jwt.get_unverified_header(statement)["kid"]]
        claims = jwt.decode(statement, key, ["ES256"], issuer=server.url, audience=server.agent_url(name))
        return task("completed", id=unique(), artifacts=[{"artifactId": "claims", "parts": [{"data": claims}]}])

    return server.register(agent.on("SendStreamingMessage", answer), name, identity="signed")


def claims_in(answered):
    return answered["artifacts"][0]["parts"][0]["data"]


def chain(claims):
    return [(claims.get("name"), claims.get("org")), *(chain(claims["act"]) if "act" in claims else [])]


def test_a_signed_in_user_reaches_a_partners_agent_through_an_orchestrator(both, provider):
    acme, globex, ca = both
    with ScriptedAgent() as planner, ScriptedAgent() as payroll:
        verifying(payroll, acme, "payroll")
        code = both.cli(acme, "partners", "invite", "Globex", "--agent", "payroll", "--ca", ca).stdout
        accepted = both.cli(globex, "partners", "accept", code, "--name", "acme", "--identity", "signed")
        assert accepted.stdout == f"Paired with {acme.url} as acme. Its agents here: acme-payroll.\n", accepted.stderr

        planners_key = globex.key("planner", actsFor="planner")

        def plan(request):
            parent = request.params["message"]["metadata"]["waybill"]["parent"]
            child = globex.send("acme-payroll", "Pay?", key=planners_key, metadata={"waybill": {"parent": parent}})
            return task("completed", id=unique(), artifacts=child["artifacts"])

        globex.register(planner.on("SendStreamingMessage", plan), "planner")
        alice = claims_in(globex.send("planner", "hello", key=provider.token("alice")))
        assert chain(alice) == [("alice", "globex"), ("globex", "globex"), ("planner", "globex")]

        globex.api("POST", "/signing-keys", {"overlapDays": 0})
        globex.api("POST", "/signing-keys", {"overlapDays": 7})
        again, bob = (claims_in(globex.send("acme-payroll", "", key=provider.token(name))) for name in ("alice", "bob"))
        local = claims_in(acme.send("payroll", "hello", key=acme.key("alice")))
    assert (again["sub"], chain(local)) == (alice["sub"], [("alice", None)])
    assert len({alice["sub"], bob["sub"], local["sub"]}) == 3


def test_a_partner_speaks_only_for_its_own_users_and_only_with_its_pinned_key(both, scripted_agent):
    acme, (first, second, forger) = both.acme, (new_key() for _ in range(3))
    name = verifying(scripted_agent, acme, unique())
    key = redeem(acme, both.invite(name)["code"], public_jwk(first)).json()["key"]
    local = acme.api("POST", "/keys", {"caller": "boss"})

    def stating(signer, successions="", **claims):
        header = {"typ": "waybill-identity+jwt", "alg": "ES256", "kid": signer.kid}
        claims = {"iss": "https://globex.example", "exp": time.time() + 300, "sub": local["callerId"]} | claims
        return {"Waybill-Identity": signing.encode(header, claims, signer), "Waybill-Successions": successions}

    def told(headers, key=key):
        return claims_in(acme.send(name, "hello", key=key, headers=headers))

    claims = told(stating(first, name="boss", org="initech"))
    assert claims["sub"].startswith(claims["act"]["sub"] + ":") and local["callerId"] not in str(claims)
    assert chain(claims) == [("boss", "globex/initech"), ("globex", "globex")]
    rivals_name = acme.send(name, "hello", key=key, headers=stating(first, name="hooli"))
    assert acme.api("GET", f"/tasks/{rivals_name['id']}")["actsFor"] == "hooli (user of globex)"
    assert chain(told({})) == [("globex", "globex")]
    assert chain(told(stating(first), local["key"])) == [("boss", None)]
    handed = acme.api("POST", "/partners", {"name": "hooli", "agents": [name], "key": True})["key"]
    assert chain(told(stating(first), handed)) == [("hooli", "hooli")]

    assert told(stating(second, sign_succession(first, second)))["sub"] == claims["sub"]
    assert told(stating(second))["sub"] == told(stating(first))["sub"] == claims["sub"]
    deep = {"sub": "a"}
    for _ in range(40):
        deep = {"sub": "a", "act": deep}
    refused = [
        stating(forger),
        stating(forger, sign_succession(first, forger)),
        stating(second, iss="https://initech.example"),
        stating(second, exp=time.time() - 100),
        stating(second, act=deep),
        {"Waybill-Identity": "forged"},
    ]
    assert {acme.request("GET", "/api/v1/me", key=key, headers=each).status_code for each in refused} == {401}


def test_one_more_agent_is_shared_with_no_new_secret_and_a_partner_is_removed(both, sdk_agent):
    acme, globex, _ = both
    orders, code = acme.register(sdk_agent), both.invite("quotes")["code"]
    assert both.accept(code).json()["agents"] == 1
    assert text_of(globex.send("acme-quotes", "hello")) == "hello"
    assert globex.api("GET", "/agents/acme-quotes")["signature"]["status"] == "verified"
    assert both.accept(code).status_code == 410

    assert both.cli(acme, "partners", "set", "globex", "--add", orders).returncode == 0
    assert globex.api("POST", "/catalogs/acme/refresh")["agents"] == 2
    assert text_of(globex.send(f"acme-{orders}", "again")) == "again"
    assert f"{orders}, quotes" in both.cli(acme, "partners", "list").stdout

    assert both.cli(globex, "partners", "remove", "acme").returncode == 0
    assert imported(globex) == globex.api("GET", "/catalogs")["catalogs"] == []


def test_a_partner_with_a_key_sees_just_its_agents_and_nobody_else_sees_them(both, sdk_agent):
    acme = both.acme
    theirs, public = acme.register(sdk_agent), acme.register(sdk_agent, visibility="public")
    made = acme.api("POST", "/partners", {"name": "initech", "agents": ["quotes"], "key": True})
    rival = acme.api("POST", "/partners", {"name": "hooli", "agents": [theirs], "key": True})["key"]
    assert (made["catalogUrl"], made["code"], made["state"]) == (f"{acme.url}/.well-known/ard.json", None, "active")
    assert acme.api("GET", "/agents/quotes")["visibility"] == "partners"

    assert (listed(acme, made["key"]), listed(acme, rival)) == (["quotes"], [theirs])
    assert listed(acme, "") == listed(acme, acme.key()) == listed(acme, acme.admin_key) == [public]
    cards = [acme.request("GET", "/agents/quotes/.well-known/agent-card.json", key=key) for key in ("", rival)]
    assert [each.status_code for each in cards] == [401, 404]
    assert acme.api("GET", "/me", key=made["key"])["label"] == "initech (partner)"
    assert [each["label"] for each in acme.api("GET", "/callers?name=initech")["callers"]] == ["initech (partner)"]
    sent = acme.send("quotes", "hello", key=made["key"])
    assert error_of(acme.rpc("quotes", "GetTask", {"id": sent["id"]}, key=acme.key("initech"))) == "TASK_NOT_FOUND"

    acme.api("PATCH", f"/keys/{made['keyId']}", {"agents": [theirs]})
    assert listed(acme, made["key"]) == [theirs]
    assert "error" in acme.rpc("quotes", "GetTask", {"id": sent["id"]}, key=made["key"])
    assert acme.api("PATCH", "/agents/quotes", {"visibility": "internal"})["visibility"] == "internal"


def test_an_agent_that_takes_a_shared_agents_name_is_not_shared_with_the_next_change(both, sdk_agent):
    acme, name = both.acme, both.acme.register(sdk_agent)
    key = acme.api("POST", "/partners", {"name": "initech", "agents": [name], "key": True})["key"]
    acme.api("DELETE", f"/agents/{name}")
    acme.register(sdk_agent, name)
    assert both.cli(acme, "partners", "set", "initech", "--add", "quotes").stdout == "initech may use quotes.\n"
    assert (listed(acme, key), acme.api("GET", f"/agents/{name}")["visibility"]) == (["quotes"], "internal")


def test_a_removed_partners_name_gets_its_tasks_back_only_if_that_is_asked_for(both):
    acme = both.acme

    def invite(**options):
        body = {"name": "initech", "agents": ["quotes"], "key": True, **options}
        return acme.request("POST", "/api/v1/partners", json=body)

    def sees_task(invited):
        return "result" in acme.rpc("quotes", "GetTask", {"id": sent["id"]}, key=invited.json()["key"])

    sent = acme.send("quotes", "hello", key=invite().json()["key"])
    acme.api("DELETE", "/partners/initech")
    assert "was a partner before" in invite().text
    assert sees_task(invite(renew=True))
    acme.api("DELETE", f"/callers/{acme.api('GET', '/callers?name=initech (partner)')['callers'][0]['id']}")
    assert not sees_task(invite())


def test_the_pin_follows_rotations_before_and_after_the_code_is_used(both):
    acme, globex, _ = both

    def rotate():
        return acme.api("POST", "/signing-keys", {"overlapDays": 0})["keys"][0]["kid"]

    code = both.invite("quotes")["code"]
    rotate()
    assert both.accept(code).json()["agents"] == 1
    rotate()
    newest = rotate()
    agent = globex.api("POST", "/agents/acme-quotes/refresh")
    assert (agent["held"], agent["signature"]["status"]) == (None, "verified")
    assert newest in agent["signature"]["signer"]

    globex.api("POST", "/catalogs/acme/refresh")
    settings = lambda: globex.api("GET", "/agents/acme-quotes")["settings"]  # noqa: E731
    wait_for(lambda: [key["kid"] for key in settings()["signature"]["keys"]] == [newest], "the pin to move")
    assert text_of(globex.send("acme-quotes", "hello")) == "hello"


def test_a_refusal_says_why_and_leaves_the_code_good(both):
    acme, globex, _ = both
    code = both.invite("quotes")["code"]
    invitation = Invitation.from_code(code)
    globex.api("POST", "/catalogs", {"name": "taken", "url": globex.url})
    refusals = [
        (both.accept(code[:-20]), "incomplete"),
        (both.accept(invitation.model_copy(update={"ca": None}).to_code()), "--ca"),
        (both.accept(invitation.model_copy(update={"signing_key": OTHER_KEY}).to_code()), "another signing key"),
        (both.accept(code, name="taken"), "already a catalog"),
        (acme.request("POST", "/api/v1/catalogs", json={"code": code}), "This gateway made"),
        (acme.request("POST", "/api/v1/partners", json={"name": "globex", "agents": ["quotes"]}), "--renew"),
        (acme.request("POST", "/api/v1/partners", json={"name": "other", "agents": ["nothing"]}), "no agent"),
    ]
    assert [(words, answer.text) for answer, words in refusals if words not in answer.json()["detail"]] == []
    assert both.accept(code).json()["agents"] == 1
    passed_on = globex.request("POST", "/api/v1/partners", json={"name": "third", "agents": ["acme-quotes"]})
    assert "not yours to share" in passed_on.text


def test_a_renewed_key_replaces_the_old_one_once_its_code_is_used_and_tasks_carry_on(both, scripted_agent):
    acme, globex, _ = both
    name = acme.register(asking(scripted_agent))
    old_key = redeem(acme, both.invite(name)["code"]).json()["key"]
    lost, code = (both.invite(name, renew=True)["code"] for _ in range(2))
    assert (redeem(acme, lost).status_code, listed(acme, old_key)) == (410, [name])
    assert both.accept(code).status_code == 201
    assert acme.request("GET", "/api/v1/me", key=old_key).status_code == 401

    asked = globex.send(f"acme-{name}", "hello")
    assert both.accept(both.invite(name, renew=True)["code"]).json()["agents"] == 1
    assert state_of(globex.call(f"acme-{name}", "CancelTask", {"id": asked["id"]})) == "canceled"
    wait_for(lambda: scripted_agent.calls("CancelTask"), "the cancel to reach the partner's agent")


def test_revoking_cancels_the_keys_tasks_only_if_asked_and_no_others(both, scripted_agent):
    acme, name = both.acme, both.acme.register(asking(scripted_agent))
    kept, revoked = (acme.api("POST", "/keys", {"caller": "twice"}) for _ in range(2))
    partner = acme.api("POST", "/partners", {"name": "initech", "agents": [name], "key": True})
    tasks = [acme.send(name, "hello", key=each["key"])["id"] for each in (kept, revoked, partner)]

    def states():
        return [state_of(acme.api("GET", f"/tasks/{each}")["task"]) for each in tasks]

    acme.api("DELETE", f"/keys/{kept['id']}")
    acme.api("DELETE", f"/keys/{revoked['id']}?cancelTasks=true")
    assert both.cli(acme, "partners", "remove", "initech", "--cancel-tasks").returncode == 0
    wait_for(lambda: len(scripted_agent.calls("CancelTask")) == 2, "the agent to be told")
    assert states() == ["input-required", "canceled", "canceled"]
    assert acme.request("GET", "/api/v1/me", key=partner["key"]).status_code == 401


def test_on_several_nodes_a_code_is_good_once_and_every_node_follows(both, start_server, postgres_url, sdk_agent):
    first, second = nodes = [start_server(database=postgres_url, config=QUIET) for _ in range(2)]
    name = first.register(sdk_agent)
    wait_for(lambda: second.request("GET", f"/api/v1/agents/{name}").is_success, "the agent")
    with ThreadPoolExecutor(12) as threads:
        body = {"name": "racer", "agents": [name]}
        invited = list(threads.map(lambda node: node.request("POST", "/api/v1/partners", json=body), nodes * 2))
        assert sorted(each.status_code for each in invited) == [201, 409, 409, 409]
        code = next(each.json()["code"] for each in invited if each.is_success)
        answers = list(threads.map(lambda node: redeem(node, code), nodes * 6))
    assert sorted(each.status_code for each in answers) == [200] + [410] * 11
    key = next(each.json()["key"] for each in answers if each.is_success)
    assert [text_of(node.send(name, "hello", key=key)) for node in nodes] == ["hello"] * 2
    first.api("PATCH", "/partners/racer", {"agents": []})
    wait_for(lambda: listed(second, key) == [], "the other node to narrow the key")

    first.api("POST", "/catalogs", {"code": both.invite("quotes")["code"], "name": "acme"})
    wait_for(lambda: imported(second) and second.api("GET", "/catalogs")["catalogs"], "the other node to follow")
    assert text_of(second.send("acme-quotes", "hello")) == "hello"
    assert text_of(first.restart(kill=True).send("acme-quotes", "hello")) == "hello"
    second.api("DELETE", "/catalogs/acme")
    wait_for(lambda: imported(first) == first.api("GET", "/catalogs")["catalogs"] == [], "the other node to stop")


async def test_a_code_is_not_good_after_a_day_or_once_its_key_is_revoked(database, tmp_path, monkeypatch):
    async with trust_on(database, tmp_path) as trust:
        partners = store.PartnerStore(database, trust.keys, trust.audit)
        codes = {name: await partners.add(ADMIN, name, ["quotes"], with_code=True) for name in ("a", "b", "c")}

        async def is_good(name, hours_later):
            monkeypatch.setattr(store, "now_us", lambda: now_us() + int(hours_later * 3600e6))
            redemption = Redemption(secret=codes[name], url="https://globex.example", signing_key=OTHER_KEY)
            return await partners.redeem(redemption) is not None

        await trust.keys.revoke(ADMIN, [(await partners.named("c")).key_id])
        assert [await is_good("a", 23.9), await is_good("b", 24.1), await is_good("c", 0)] == [True, False, False]


def test_saving_a_shared_agent_in_the_console_keeps_it_shared(server, sdk_agent):
    name = server.register(sdk_agent, visibility="partners")
    with contextlib.closing(Visitor(server.url, server.admin_key)) as admin:
        was = '{"approval": false, "visibility": "partners"}'
        admin.submit(f"/agents/{name}", act="configure", approval="on", shown=["approval", "visibility"], was=was)
    settings = server.api("GET", f"/agents/{name}")["settings"]
    assert (settings["approval"], settings["visibility"]) == (True, "partners")


def test_a_configured_agent_stays_shared_until_the_file_makes_it_public():
    in_file = AgentSettings(url="https://quotes.example")
    shared = policy.changed(ADMIN, new_record("quotes", in_file, source="config"), AgentOptions(visibility="partners"))
    assert policy.declared(shared, in_file).settings.visibility == "partners"
    assert policy.declared(shared, in_file.model_copy(update={"visibility": "public"})).settings.visibility == "public"
    with pytest.raises(Problem, match="cannot be changed here"):
        policy.changed(ADMIN, shared, AgentOptions(visibility="public"))


def test_only_an_unbroken_line_of_successions_moves_a_pin():
    first, second, third, forger = (new_key() for _ in range(4))
    line = [sign_succession(first, second), sign_succession(second, third)]
    assert latest_key(first, [None, "a.b.c", sign_succession(forger, forger), *line]).kid == third.kid
    assert latest_key(first, line[1:]).kid == first.kid
    assert latest_key(second, [sign_succession(first, forger)]).kid == second.kid


def test_a_code_survives_mail_and_carries_no_private_key():
    authority = trustme.CA()
    pem = authority.cert_pem.bytes().decode()
    saved = "\ufeff" + (authority.private_key_pem.bytes().decode() + pem).replace("\n", "\r\n")
    code = Invitation(url="https://agents.acme.example/", secret="s", signing_key=OTHER_KEY, ca=saved).to_code()
    read = Invitation.from_code('"' + "\r\n  ".join(code[at : at + 70] for at in range(0, len(code), 70)) + '"\n')
    assert (read.url, read.ca, default_name(read)) == ("https://agents.acme.example", pem, "acme")
    with pytest.raises(ValueError, match="changed"):
        Invitation.from_code(code[:30] + code[30:34].swapcase() + code[34:])
