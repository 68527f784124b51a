"""Files on an agent's own origin are downloaded through the gateway, by the task's caller alone."""

from tests.support.scripted_agent import Head, task


def gives(agent, *urls):
    agent.on(
        "SendStreamingMessage",
        task("completed", artifacts=[{"artifactId": "a", "parts": [{"url": url} for url in urls]}]),
    )


def links(done):
    return [part["url"] for part in done["artifacts"][0]["parts"]]


def test_a_file_is_fetched_with_the_agents_credential_for_its_caller_only(each_server, scripted_agent):
    name, key = each_server.register(scripted_agent, auth={"bearer": "agent-secret"}), each_server.key()
    gives(scripted_agent, f"{scripted_agent.url}/files/remote-task/a.html", "https://elsewhere.example/b")
    scripted_agent.on("GET /files/remote-task/a.html", Head(302, {"location": "/real"}))
    scripted_agent.on("GET /real", Head(200, {"content-type": "text/html"}), b"<script>")
    ours, theirs = links(each_server.send(name, "hi", key=key))
    assert ours.startswith(each_server.url) and "remote-task" not in ours
    assert theirs == "https://elsewhere.example/b"
    download = each_server.request("GET", ours, key=key)
    assert (download.content, download.headers["content-disposition"]) == (b"<script>", "attachment")
    assert scripted_agent.calls("GET /real")[0].headers["authorization"] == "Bearer agent-secret"
    assert each_server.request("GET", ours, key=each_server.key()).status_code == 404
    assert each_server.request("GET", ours, key="").status_code == 401


def test_the_relay_is_no_way_to_browse_the_agent_with_the_gateways_credential(server, scripted_agent):
    name, own = server.register(scripted_agent), f"{scripted_agent.url}/admin"
    gives(scripted_agent, own, f"{scripted_agent.url}/x/../tasks", f"{scripted_agent.url}/missing")
    echoed, listing, missing = links(server.send(name, "", parts=[{"url": own}]))
    assert echoed == own
    assert server.request("GET", listing).status_code == 403
    assert server.request("GET", missing).status_code == 404
