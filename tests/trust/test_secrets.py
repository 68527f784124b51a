"""Plants every kind of secret, makes things fail around each, and looks for them everywhere that they must not be."""

import base64
import contextlib
import json

import trustme

from registry.partners.invitations import Invitation
from tests.support.collector import Collector
from tests.support.console import Visitor
from tests.support.provider import CLIENT_SECRET
from tests.support.scripted_agent import CARD, CUT, Error, Head, ScriptedAgent, task
from tests.support.server import user_message
from tests.support.waiting import wait_for
from tests.trust.stage import SIGNING_KEY, trusting

STREAM = "SendStreamingMessage"
PLANTED = {
    kind: f"{kind}-planted-7c41e9b2d05f"
    for kind in (
        "bearer",
        "header",
        "query",
        "cookie",
        "password",
        "catalog",
        "claim",
        "followed",
        "invitation",
        "partner",
        "console",
        "forwarded",
        "hook",
        "push",
        "admin",
        "seal",
        "aws-key",
        "aws-session",
        "printed",
        "exchanger",
        "exchanged",
        "refresh",
    )
}
_QUOTED = ("authorization", "cookie", "x-key", "x-case", "x-copy", "waybill-identity", "x-amz-security-token")


def quoting(request):
    """What a careless agent puts in an error: the request that it got."""
    kept = {name: value for name, value in request.headers.items() if name in _QUOTED}
    return f"Refused {request.path} with {kept}"


MISHAPS = [
    task("completed"),
    lambda request: [Head(401, {"content-type": "text/plain"}), quoting(request).encode()],
    lambda request: [Head(500, {"content-type": "text/plain"}), quoting(request).encode()],
    lambda request: [Head(200, {"content-type": "text/html"}), quoting(request).encode()],
    lambda request: Error(-32602, quoting(request)),
    lambda request: [task("working"), Error(-32603, quoting(request))],
    CUT,
]


def exchanging(request):
    """A token endpoint that grants one short-lived token after another, and quotes the request when it refuses."""
    if b"refresh_token=" in request.body:
        return [Head(400), {"error": "invalid_grant", "error_description": f"{quoting(request)} {request.body}"}]
    return [{"access_token": PLANTED["exchanged"], "refresh_token": PLANTED["refresh"], "expires_in": 0.001}]


def credentials(provider, certificate, issuer):
    key_pair = {"cert": certificate.cert_chain_pems[0].bytes(), "key": certificate.private_key_pem.bytes()}
    client_key, aws = json.dumps(provider.client_key.as_dict(private=True)), {"region": "a", "accessKeyId": "AKID"}
    exchange = {"clientId": "gateway", "clientSecret": PLANTED["exchanger"], "tokenUrl": f"{issuer.url}/token"}
    return {
        "bearer": {"bearer": PLANTED["bearer"]},
        "exchange": {"exchange": exchange | {"method": "client_secret_post"}},  # Second, so its caller has a token.
        **{
            place: {"apiKey": {"value": PLANTED[place], "location": place, "name": "X-Key"}}
            for place in ("header", "query", "cookie")
        },
        "basic": {"basic": {"username": "gateway", "password": PLANTED["password"]}},
        "oauth": {"oauth": {"clientId": "gateway", "clientSecret": CLIENT_SECRET, "tokenUrl": provider.token_url}},
        "signed": {"oauth": {"clientId": "gateway", "privateKey": client_key, "tokenUrl": provider.token_url}},
        "aws": {"aws": aws | {"secretAccessKey": PLANTED["aws-key"], "sessionToken": PLANTED["aws-session"]}},
        "command": {"command": ["cat", "token"]},  # The API refuses it, so the config file has this agent.
        "tls": {"tls": {name: pem.decode() for name, pem in key_pair.items()}},
    }


def provoke(server, name, agent, auth, key):
    """Gives every answer that the gateway made."""
    hook = {
        "url": f"{agent.url}/hook",
        "token": PLANTED["hook"],
        "authentication": {"scheme": "Bearer", "credentials": PLANTED["push"]},
    }
    body = {"name": name, "url": agent.url, "auth": auth, "identity": "signed", "forwardHeaders": ["X-Case", "X-Copy"]}
    body["captureSeconds"] = 600
    headers = {"X-Case": PLANTED["forwarded"], "X-Copy": key}
    answers = [server.request("POST", "/api/v1/agents", json=body | wrong).text for wrong in ({"follow": 1}, {})]
    agent.on("POST /hook", lambda request: [Head(500), quoting(request).encode()])
    for method in ("GetTask", "SubscribeToTask"):
        agent.on(method, lambda request: Error(-32001, quoting(request)))
    agent.on(STREAM, lambda request: [MISHAPS[int(request.params["message"]["parts"][0]["text"])]])
    for number in range(len(MISHAPS)):
        params = {"message": user_message(str(number)), "configuration": {"taskPushNotificationConfig": hook}}
        answers.append(json.dumps(server.rpc(name, "SendMessage", params, key=key, headers=headers)))
    agent.on(CARD, lambda request: [Head(403), quoting(request).encode()])
    answers.append(server.request("POST", f"/api/v1/agents/{name}/refresh").text)
    answers.append(server.request("POST", f"/api/v1/agents/{name}/conformance", json={"readOnly": True}).text)
    return answers


def pair_with(server, other):
    """Pairs both ways with a careless gateway, failing at each step first. Gives the answers and the secrets."""
    other.on("GET /paired/.well-known/jwks.json", {"keys": [SIGNING_KEY]})
    other.on("GET /paired/.well-known/ard.json", lambda request: [Head(403), quoting(request).encode()])
    redeem = "POST /paired/api/v1/invitations/redeem"
    other.on(redeem, lambda request: [Head(500), request.body])
    other.on(redeem, {"key": [PLANTED["partner"]]})
    other.on(redeem, {"key": PLANTED["partner"]})
    theirs = Invitation(url=f"{other.url}/paired", secret=PLANTED["invitation"], signing_key=SIGNING_KEY).to_code()
    bodies = [{"code": theirs[:-9]}, {"code": theirs, "url": other.url}, *[{"code": theirs, "name": "paired"}] * 3]
    bodies += [{"name": "followed", "url": other.url, "auth": {"bearer": PLANTED["followed"]}}] * 2
    answers = [server.request("POST", "/api/v1/catalogs", json=body) for body in bodies]

    ours = server.api("POST", "/partners", {"name": "invited", "agents": ["bearer"]})["code"]
    secret = Invitation.from_code(ours).secret.get_secret_value()
    redemption = {"secret": secret, "url": other.url, "signingKey": SIGNING_KEY}
    wrong, right, again = (
        server.request("POST", "/api/v1/invitations/redeem", key="", json=redemption | change)
        for change in ({"signingKey": {}}, {}, {})
    )
    answers += [wrong, again, server.request("POST", "/api/v1/catalogs", json={"code": ours, "name": "own"})]
    assert [each.status_code for each in answers] == [400, 400, 422, 422, 201, 201, 409, 400, 410, 409]
    handed = server.api("POST", "/partners", {"name": "handed", "agents": ["bearer"], "key": True})["key"]
    return [each.text for each in answers], [theirs, ours, secret, right.json()["key"], handed]


def look_around(server, names):
    paths = ["/metrics", "/.well-known/ard.json", "/.well-known/jwks.json", "/api/v1/partners"]
    paths += [f"/api/v1/{each}" for each in ("agents", "catalogs", "keys", "callers", "audit/export", "tasks")]
    paths += [f"/agents/{name}/.well-known/agent-card.json" for name in names]
    tasks = [each["id"] for each in server.api("GET", "/tasks?limit=100")["tasks"]]
    paths += [f"/api/v1/tasks/{task_id}/{below}" for task_id in tasks for below in ("export", "wire")]
    answers = [server.request("GET", path) for path in paths]
    with contextlib.closing(Visitor(server.url, server.admin_key)) as visitor:
        answers += [visitor.get(page) for page in ("/audit", "/keys", *(f"/agents/{name}" for name in names))]
        assert [str(answer.url) for answer in answers if not answer.is_success] == []
        return [*(answer.text for answer in answers), str(visitor.cookies)]


def test_no_secret_reaches_a_log_an_error_a_card_a_trace_or_the_store(start_server, provider, tmp_path):
    certificate = trustme.CA().issue_cert("gateway.test")
    with contextlib.ExitStack() as stack:
        collector, catalog = stack.enter_context(Collector()), stack.enter_context(ScriptedAgent())
        catalog.on("GET /.well-known/ard.json", lambda request: [Head(403), quoting(request).encode()])
        issuer = stack.enter_context(ScriptedAgent()).on("POST /token", exchanging)
        agents = {name: stack.enter_context(ScriptedAgent()) for name in credentials(provider, certificate, issuer)}
        (printed := tmp_path / "token").write_text(PLANTED["printed"])
        config = f"""
            log_level = "debug"
            egress.allow = ["127.0.0.1"]
            limits = {{ requests_per_second = 0, push_attempts = 1 }}
            catalogs.partner = {{ url = "{catalog.url}", auth.bearer = "{PLANTED["catalog"]}" }}
            agents.command.url = "{agents["command"].url}"
            agents.command.identity = "signed"
            agents.command.auth.command = ["cat", "{printed}"]
            {trusting(provider)}
            client_id = "console"
            client_secret = "{PLANTED["console"]}"
        """
        env = {"WAYBILL_ADMIN_KEY": PLANTED["admin"], "WAYBILL_SECRET_KEY": PLANTED["seal"]}
        server = start_server(config=config, env=env | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
        keys, refused = [server.key(), provider.token()], provider.token(aud="urn:example:other")
        wait_for(lambda: server.request("GET", "/agents/command/.well-known/agent-card.json").is_success)

        answers = [server.request("GET", "/api/v1/me", key=refused).text]
        answers.append(server.request("GET", "/api/v1/me", key=provider.token(tenant=PLANTED["claim"])).text)
        server.rpc(keys[0], "ListTasks")  # A key where the agent's name belongs, which only its typist may see again.
        for number, (name, auth) in enumerate(credentials(provider, certificate, issuer).items()):
            answers += provoke(server, name, agents[name], auth, keys[number % 2])
        wait_for(lambda: all(agent.calls("POST /hook") for agent in agents.values()), "the webhooks")
        said, handed_out = pair_with(server, catalog)
        answers += said + look_around(server, agents)
        assert server.stop() == 0

    sent = str([agent.requests for agent in (*agents.values(), catalog)])
    granted = agents["oauth"].calls(STREAM)[0].headers["authorization"].removeprefix("Bearer ")
    pair = base64.b64encode(f"gateway:{PLANTED['password']}".encode()).decode()
    private_key = certificate.private_key_pem.bytes().decode().splitlines()[1]
    secrets = [*PLANTED.values(), *keys, *handed_out, refused, CLIENT_SECRET, granted, pair, private_key]
    secrets += {call.headers["waybill-identity"] for agent in agents.values() for call in agent.calls(STREAM)}
    secrets += [
        provider.client_key.as_dict(private=True)["d"],
        agents["signed"].calls(STREAM)[0].headers["authorization"][7:],
    ]
    # The search below means something only if the secrets were really in play.
    assert all(
        PLANTED[kind] in sent
        for kind in ("bearer", "header", "query", "cookie", "catalog", "forwarded", "hook", "push")
    )
    assert [PLANTED[kind] in sent for kind in ("aws-session", "printed", "aws-key")] == [True, True, False]
    assert all(PLANTED[kind] in sent for kind in ("followed", "invitation", "partner"))
    assert [PLANTED[kind] in sent for kind in ("exchanged", "exchanger", "refresh")] == [True, False, False]
    assert all(secret in str(issuer.requests) for secret in (PLANTED["exchanger"], PLANTED["refresh"], keys[1]))
    assert (pair in sent, "Refused" in str(answers), bool(collector.spans())) == (True, True, True)
    assert [key for key in (*keys, PLANTED["admin"]) if key in sent] == []

    places = {
        "an answer": "\n".join(answers).encode(),
        "the log": server.logs.encode(),
        "a trace": b"".join(request.body for request in collector.requests),
        **{path.name: path.read_bytes() for path in server.data_dir.rglob("*") if path.is_file()},
    }
    assert "waybill.db" in places
    assert [(where, secret) for where, held in places.items() for secret in secrets if secret.encode() in held] == []
