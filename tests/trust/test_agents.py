"""A real server presents each kind of credential to an agent on the official SDK."""

import ssl

import trustme
from a2a.types import AgentInterface

from tests.support.loopback import free_port
from tests.support.provider import AUDIENCE, CLIENT_SECRET
from tests.support.scripted_agent import Head, task
from tests.support.sdk_agent import SdkAgent
from tests.support.server import state_of, text_of
from tests.support.waiting import PATIENCE, wait_for


def test_mutual_tls_with_a_private_ca_covers_the_card_and_the_calls(server, tmp_path):
    authority, port = trustme.CA(), free_port()
    url, own = f"https://127.0.0.1:{port}", authority.issue_cert("gateway.test")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "agent.pem")
    serving = {"ssl_certfile": tmp_path / "agent.pem", "ssl_ca_certs": str(tmp_path / "ca.pem")}
    interface = AgentInterface(url=f"{url}/", protocol_binding="JSONRPC", protocol_version="1.0")
    ca = {"ca": authority.cert_pem.bytes().decode()}
    pair = {"cert": own.cert_chain_pems[0].bytes().decode(), "key": own.private_key_pem.bytes().decode()}

    with SdkAgent(port=port, serving=serving | {"ssl_cert_reqs": ssl.CERT_REQUIRED}, supported_interfaces=[interface]):
        for lacking in ({}, {"auth": {"tls": ca}}, {"auth": {"tls": pair}}):
            assert server.request("POST", "/api/v1/agents", json={"url": url, **lacking}).is_error
        assert text_of(server.send(server.register(url, auth={"tls": ca | pair}), "hello")) == "hello"
        oauth = {"clientId": "gateway", "clientSecret": CLIENT_SECRET}
        both = server.register(url, auth={"tls": ca | pair, "oauth": oauth})
        assert "declares no token URL" in str(server.request("GET", f"/api/v1/agents/{both}").json()["warnings"])


def test_an_oauth_token_is_got_from_the_cards_endpoint_once_and_again_after_a_401(server, provider, scripted_agent):
    flows = {"clientCredentials": {"tokenUrl": provider.token_url, "scopes": {}}}
    scripted_agent.card["securitySchemes"] = {"oauth": {"oauth2SecurityScheme": {"flows": flows}}}
    for script in (task("completed", id="1"), task("completed", id="2"), Head(401), task("completed", id="3")):
        scripted_agent.on("SendStreamingMessage", script)
    auth = {"oauth": {"clientId": "gateway", "clientSecret": CLIENT_SECRET, "audience": AUDIENCE}}
    name, key = server.register(scripted_agent, auth=auth), server.key()

    assert [state_of(server.send(name, "go", key=key)) for _ in range(3)] == ["completed"] * 3
    first, second, refused, renewed = (
        call.headers["authorization"] for call in scripted_agent.calls("SendStreamingMessage")
    )
    assert first == second == refused != renewed
    assert key not in str(scripted_agent.requests)


def test_the_card_that_names_the_token_endpoint_is_fetched_with_the_rest_of_the_credential(
    server, provider, scripted_agent
):
    flows = {"clientCredentials": {"tokenUrl": provider.token_url, "scopes": {}}}
    scripted_agent.card["securitySchemes"] = {"oauth": {"oauth2SecurityScheme": {"flows": flows}}}
    scripted_agent.on("SendStreamingMessage", task("completed"))
    auth = {"apiKey": "the-agents-key", "oauth": {"clientId": "gateway", "clientSecret": CLIENT_SECRET}}

    assert state_of(server.send(server.register(scripted_agent, auth=auth), "go")) == "completed"
    assert {request.headers.get("x-api-key") for request in scripted_agent.requests} == {"the-agents-key"}
    assert scripted_agent.calls("SendStreamingMessage")[0].headers["authorization"].startswith("Bearer ")


def test_the_secret_key_is_changed_node_by_node(start_server, postgres_url, scripted_agent):
    old, new = "the-old-secret-key-0123456789", "the-new-secret-key-0123456789"
    scripted_agent.on("SendStreamingMessage", task("completed"))
    last = start_server(database=postgres_url, env={"WAYBILL_SECRET_KEY": old})
    first = start_server(database=postgres_url, env={"WAYBILL_SECRET_KEY": new, "WAYBILL_PREVIOUS_SECRET_KEY": old})

    def token_sent(node, name):
        wait_for(lambda: node.request("GET", f"/api/v1/agents/{name}").is_success)
        node.send(name, "go")
        return scripted_agent.calls("SendStreamingMessage")[-1].headers["authorization"].removeprefix("Bearer ")

    for name, writer, reader in [("by-first", first, last), ("by-last", last, first)]:
        writer.register(scripted_agent, name, auth={"bearer": f"token-{name}"})
        assert token_sent(reader, name) == f"token-{name}"

    assert last.stop() == 0
    wait_for(lambda: "can be removed" in first.logs)
    last.env["WAYBILL_SECRET_KEY"] = new
    assert [token_sent(last.start(), "by-first"), token_sent(last, "by-last")] == ["token-by-first", "token-by-last"]
    assert "Traceback" not in first.logs + last.logs


def test_a_stored_credential_is_carried_over_to_a_new_secret_key(start_server, scripted_agent):
    old, new = "the-old-secret-key-0123456789", "the-new-secret-key-0123456789"
    scripted_agent.on("SendStreamingMessage", task("completed"))
    server = start_server(env={"WAYBILL_SECRET_KEY": old})
    name = server.register(scripted_agent, auth={"bearer": "the-agents-token"})
    server.stop()
    server.env["WAYBILL_SECRET_KEY"] = new
    assert server.start(wait=False).process.wait(PATIENCE) == 1
    assert "WAYBILL_PREVIOUS_SECRET_KEY" in server.logs

    server.env["WAYBILL_PREVIOUS_SECRET_KEY"] = old
    server.start().stop()
    del server.env["WAYBILL_PREVIOUS_SECRET_KEY"]
    server.start().send(name, "go")
    assert scripted_agent.calls("SendStreamingMessage")[0].headers["authorization"] == "Bearer the-agents-token"
