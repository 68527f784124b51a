"""Agents of the config file, and several nodes."""

import json

from tests.support.registry import add_card, card_of, names, refusal, show, wait_until
from tests.support.scripted_agent import ScriptedAgent, task
from tests.support.server import state_of
from tests.support.waiting import wait_for


def test_a_dead_agent_does_not_stop_the_start_and_is_taken_up_when_it_answers(start_server, sdk_agent, tmp_path):
    late = ScriptedAgent().on("SendStreamingMessage", task("completed"))
    (tmp_path / "card.json").write_text(json.dumps(card_of("Filed")), encoding="utf-8-sig")
    config = f"""
        agents.alive.url = "{sdk_agent.url}"
        agents.late = {{ url = "{late.url}", auth.bearer = {{ env = "LATE_TOKEN" }} }}
        agents.filed.card = {{ file = "../card.json" }}
    """
    server = start_server(config=config, env={"LATE_TOKEN": "from-the-environment"})

    assert state_of(server.send("alive", "hello")) == "completed"
    assert names(server, key=server.key()) == ["alive", "filed"]
    assert show(server, "late")["health"]["state"] == "down"
    assert "has not served its card yet" in server.rpc("late", "GetTask", {"id": "x"})["error"]["message"]

    with late:
        wait_until(server, "late", lambda agent: agent["cardVersion"] == 1)
        assert state_of(server.send("late", "hello")) == "completed"
        assert late.requests[-1].headers["authorization"] == "Bearer from-the-environment"


def test_a_configured_agent_keeps_its_id_as_the_file_changes(start_server, scripted_agent, sdk_agent):
    def restart(config):
        server.config.write_text(config)
        server.restart()

    stays = f'agents.stays.url = "{sdk_agent.url}"\n'
    both = stays + f'agents.goes.url = "{sdk_agent.url}"\nagents.moves.url = "{sdk_agent.url}"'
    server = start_server(config=both)
    ids = {name: show(server, name)["id"] for name in names(server)}
    assert refusal(server, "DELETE", "/agents/stays")[0] == 409
    assert refusal(server, "PATCH", "/agents/stays", {"approval": True})[0] == 409
    server.api("PATCH", "/agents/stays", {"disabled": True})

    restart(stays + f'agents.moves.url = "{scripted_agent.url}"')
    assert show(server, "moves")["card"]["name"] == "Scripted"
    assert show(server, "stays")["disabled"]
    assert show(server, "goes")["disabled"]
    assert refusal(server, "PATCH", "/agents/goes", {"disabled": False})[0] == 409

    restart(stays + f'agents.goes.url = "{sdk_agent.url}"')
    assert {name: show(server, name)["id"] for name in names(server)} == ids
    assert state_of(server.send("goes", "hello")) == "completed"
    server.api("DELETE", "/agents/moves")


def test_nodes_share_agents_keys_and_changes_even_across_a_database_restart(
    start_server, postgres, postgres_url, sdk_agent
):
    one, two = (start_server(database=postgres_url, config=f'agents.both.url = "{sdk_agent.url}"') for _ in range(2))

    def key_set(node):
        return node.request("GET", "/.well-known/jwks.json").json()

    assert show(one, "both")["id"] == show(two, "both")["id"]
    assert key_set(one) == key_set(two)

    name = add_card(one, card_of("Shared", "Tunes pianos."))["name"]
    wait_for(lambda: names(two, q="pianos") == [name], "the other node to find the agent")
    two.api("PATCH", f"/agents/{name}", {"disabled": True})
    wait_until(one, name, lambda agent: agent["disabled"])
    one.api("POST", "/signing-keys")
    wait_for(lambda: key_set(two) == key_set(one), "the other node to have the new key")

    two.pause()
    postgres.restart()
    wait_for(lambda: one.request("DELETE", f"/api/v1/agents/{name}").status_code in (204, 404), "the removal")
    two.resume()
    wait_for(lambda: names(two) == ["both"], "the node that missed the signal to catch up")
