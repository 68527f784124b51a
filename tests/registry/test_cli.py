"""`waybill agents`, against a real server."""

import json

from tests.support.registry import card_of, refusal, show, unique


def run(server, *arguments):
    result = server.cli("agents", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_an_agent_is_added_found_held_approved_and_removed(server, scripted_agent, tmp_path):
    name, word = unique(), unique("gloves").replace("-", "")
    scripted_agent.card["description"] = f"Knits {word}. \x1b[2J"
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf12345\r\n")

    assert f"/agents/{name}/" in run(
        server, "add", scripted_agent.url, "--name", name, "--bearer", f"@{tmp_path}/token", "--set", "max_tasks=3"
    )
    assert scripted_agent.requests[0].headers["authorization"] == "Bearer 12345"
    assert show(server, name)["settings"]["maxTasks"] == 3
    assert name in run(server, "search", word, "--filter", "health=up")

    (tmp_path / "examples.txt").write_bytes(b"\xef\xbb\xbfMy hands are cold\r\n\r\nMittens, please \r\n")
    run(server, "set", name, f"examples=@{tmp_path}/examples.txt")
    assert show(server, name)["settings"]["examples"] == ["My hands are cold", "Mittens, please"]

    scripted_agent.card = card_of("Moved")
    assert "is held" in server.cli("agents", "refresh", name).stderr
    shown = run(server, "show", name)
    assert '+ $.name: "Moved"' in shown
    assert "Mittens, please" in shown
    assert "\x1b" not in shown
    assert "Version 2" in run(server, "approve", name)

    run(server, "remove", name)
    assert name not in [agent["name"] for agent in json.loads(run(server, "list", "--json"))["agents"]]


def test_a_card_file_is_read_as_it_was_saved_or_refused_with_the_cause(server, tmp_path):
    path = tmp_path / "Card.JSON"
    path.write_text(json.dumps(card_of("Café"), indent=2, ensure_ascii=False), encoding="utf-16", newline="\r\n")
    assert json.loads(run(server, "add", path, "--name", unique(), "--json"))["card"]["name"] == "Café"

    path.write_text('{"name": ')
    for source, said in [(path, "not valid JSON at line 1"), ("missing.json", "Cannot read missing.json")]:
        result = server.cli("agents", "add", source)
        assert result.returncode == 1
        assert said in result.stderr


def test_an_agents_extensions_are_declared_on_its_probes(server, scripted_agent):
    name, uris = unique(), ["https://example.com/ext/v1", "urn:example:two"]
    run(server, "add", scripted_agent.url, "--name", name, "--set", f"extensions={json.dumps(uris)}")

    assert show(server, name)["settings"]["extensions"] == uris
    assert scripted_agent.calls("GetTask")[0].headers["a2a-extensions"] == ",".join(uris)
    for unsafe in (["urn:a,urn:b"], ["urn:a\r\nX-Other: 1"], ["urn:é"], ["plain"], ["urn:" + "x" * 300], uris * 9):
        status, detail = refusal(server, "PATCH", f"/agents/{name}", {"extensions": unsafe})
        assert (status, "extensions" in detail) == (400, True)
