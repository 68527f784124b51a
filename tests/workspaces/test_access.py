"""Who may see, call, manage and decide, once there are workspaces."""

import base64
import json
import signal

from tests.support.server import error_of, state_of, user_message
from tests.support.waiting import wait_for
from tests.trust.stage import mcp_request


def ways_to(server, agent, key):
    """Each route by which the credential learns of the agent."""
    tool = mcp_request("tools/list", {})
    answers = {
        "api": server.request("GET", f"/api/v1/agents/{agent}", key=key),
        "card": server.request("GET", f"/agents/{agent}/.well-known/agent-card.json", key=key),
        "list": server.request("GET", "/api/v1/agents?limit=1000", key=key),
        "search": server.request("GET", "/api/v1/agents?q=beans&limit=1000", key=key),
        "metrics": server.request("GET", "/metrics", key=key),
        "mcp": server.request("POST", f"/mcp?agents={agent}", key=key, **tool),
    }
    names = (agent, agent.replace("-", "_"))
    found = {way for way, answer in answers.items() if answer.is_success and any(n in answer.text for n in names)}
    called = server.rpc(agent, "SendMessage", {"message": user_message("hi")}, key=key)
    return found | ({"a2a"} if "result" in called else set())


EVERY_WAY = {"api", "card", "list", "search", "metrics", "mcp", "a2a"}


def payer(server, task):
    return server.api("GET", f"/tasks/{task['id']}")["workspace"]


def test_a_workspaces_agent_is_hidden_from_all_who_have_not_been_granted_it(company, provider, workspace, worker):
    finance, legal = workspace(), workspace()
    agent = company.register(worker, workspace=finance, visibility="public")
    granted = workspace(agents=[agent[:-2].upper() + "*"])
    wait_for(lambda: "search" in ways_to(company, agent, None), "the agent to be indexed")

    members = [company.key(workspace=finance), provider.token("fay", roles=[finance])]
    for key in (*members, company.key(workspace=granted), company.key(agents=[agent])):
        assert ways_to(company, agent, key) == EVERY_WAY
    others = [company.key(), company.key(workspace=legal), company.key(workspace=legal, agents=[agent])]
    for key in (*others, provider.token("lee", roles=[legal]), ""):
        assert ways_to(company, agent, key) == set()
    assert agent not in company.request("GET", "/ard/agents", key="").text

    company.api("DELETE", f"/agents/{agent}")
    assert agent not in company.request("GET", "/metrics", key=others[0]).text


def test_a_workspace_that_lists_agents_uses_no_others_even_by_a_fallback(company, workspace, worker):
    listed, other = company.register(worker), company.register(worker)
    key = company.key(workspace=workspace(agents=[listed]))
    assert "a2a" in ways_to(company, other, company.key(workspace=workspace()))
    assert ways_to(company, other, key) == set()

    company.api("PATCH", f"/agents/{listed}", {"priceUsd": 2})
    asked = {"waybill": {"budget": {"usd": 1}, "fallback": [other]}}
    assert state_of(company.send(listed, "hi", key=key, metadata=asked)) == "rejected"


def test_any_publisher_of_a_workspace_manages_its_agents_and_no_other_does(company, workspace, worker):
    finance, legal = workspace(), workspace()
    ann, bob, lee = (company.key(role="publisher", workspace=name) for name in (finance, finance, legal))
    made = company.api("POST", "/agents", {"url": worker.url}, key=ann)
    assert made["workspace"] == finance
    assert state_of(company.send(made["name"], "hi", key=company.key(workspace=finance))) == "completed"

    def change(key, **settings):
        return company.request("PATCH", f"/api/v1/agents/{made['name']}", key=key, json=settings).status_code

    assert [change(key, approval=True) for key in (bob, lee)] == [200, 404]
    assert [change(bob, workspace=name) for name in (legal, None)] == [403, 403]
    assert change(None, workspace="nowhere") == 400
    assert change(None, workspace=legal) == 200
    assert [change(key, approval=False) for key in (ann, lee)] == [404, 200]


def test_a_publisher_cannot_take_the_price_off_an_agent_that_an_admin_gave_its_workspace(company, workspace, worker):
    finance = workspace()
    given, moved = company.register(worker, priceUsd=1, workspace=finance), company.register(worker, priceUsd=1)
    company.api("PATCH", f"/agents/{moved}", {"workspace": finance})
    key = company.key(role="publisher", workspace=finance)
    for path in (f"/api/v1/agents/{given}", f"/api/v1/agents/{moved}"):
        changes = ({"priceUsd": 0}, {"maxTasks": 5})
        assert [company.request("PATCH", path, key=key, json=each).status_code for each in changes] == [403, 200]


def test_a_workspaces_approvers_decide_its_tasks_and_its_members_see_only_their_own(company, workspace, worker):
    finance, legal = workspace(), workspace()
    shared, owned = (company.register(worker, approval=True, workspace=name) for name in (None, legal))
    senders = [(shared, {"workspace": finance}), (shared, {}), (owned, {"agents": [owned]})]
    held = [company.send(agent, "hi", wait=False, key=company.key(**terms))["id"] for agent, terms in senders]
    wait_for(lambda: all(company.api("GET", f"/tasks/{each}")["hold"] for each in held), "the holds")
    assert company.request("GET", f"/api/v1/tasks/{held[0]}", key=company.key(workspace=finance)).status_code == 404

    approvers = [company.key(role="approver", workspace=name) for name in (finance, None, legal)]
    for key, theirs in zip(approvers, held, strict=True):
        inbox = {task["id"] for task in company.api("GET", "/tasks?held=true", key=key)["tasks"]}
        assert inbox & set(held) == {theirs}
    for key, theirs in zip(approvers, held, strict=True):
        decided = {each: company.request("POST", f"/api/v1/tasks/{each}/approve", key=key) for each in held}
        assert [each for each, answer in decided.items() if answer.status_code != 404] == [theirs]
        assert decided[theirs].is_success


def test_a_person_in_two_workspaces_chooses_which_pays(company, provider, workspace, worker):
    first, second, other = workspace("a"), workspace("b"), workspace()
    shared, owned = company.register(worker, identity="signed"), company.register(worker, workspace=second)
    token = provider.token("pat", roles=[second, first])
    assert company.api("GET", "/me", key=token)["workspaces"] == [first, second]
    assert [payer(company, company.send(agent, "hi", key=token)) for agent in (shared, owned)] == [first, second]

    assert (
        payer(company, company.send(shared, "hi", key=token, headers={"Waybill-Workspace": second.upper()})) == second
    )
    statement = worker.calls("SendMessage")[-1].headers["waybill-identity"].split(".")[1]
    assert json.loads(base64.urlsafe_b64decode(statement + "=="))["workspace"] == second

    hello = {"message": user_message("hi")}
    assert "error" in company.rpc(owned, "SendMessage", hello, key=token, headers={"Waybill-Workspace": first})
    refused = company.request("GET", "/api/v1/me", key=token, headers={"Waybill-Workspace": other})
    assert (refused.status_code, f"You are in {first}, {second}." in refused.text) == (403, True)


def test_a_workspaces_members_share_its_rate(company, workspace, worker):
    agent, slow = company.register(worker), workspace(requestsPerSecond=0.001)
    keys = [company.key(workspace=slow), company.key(workspace=slow), company.key()]
    answers = [company.rpc(agent, "SendMessage", {"message": user_message("hi")}, key=key) for key in keys]
    assert [error_of(answer) for answer in answers] == [None, "RATE_LIMITED", None]
    assert slow in answers[1]["error"]["message"]


def test_a_workspace_is_removed_only_once_it_has_no_agents_keys_or_unfinished_tasks(company, workspace, worker):
    name = workspace()
    path, agent = f"/api/v1/workspaces/{name}", company.register(worker, workspace=name)
    key = company.api("POST", "/keys", {"caller": "app", "workspace": name})
    assert [each["name"] for each in company.api("GET", "/workspaces", key=key["key"])["workspaces"]] == [name]
    assert company.request("GET", path, key=company.key()).status_code == 404

    assert agent in company.request("DELETE", path).json()["detail"]
    company.api("DELETE", f"/agents/{agent}")
    assert key["id"] in company.request("DELETE", path).json()["detail"]
    held = company.send(company.register(worker, approval=True), "hi", wait=False, key=key["key"])
    assert company.api("PATCH", f"/keys/{key['id']}", {"workspace": None})["workspace"] is None
    assert "unfinished tasks" in company.request("DELETE", path).json()["detail"]
    company.api("POST", f"/tasks/{held['id']}/cancel")
    assert company.request("DELETE", path).status_code == 204
    assert company.request("POST", "/api/v1/keys", json={"caller": "app", "workspace": name}).status_code == 400


def test_the_config_files_workspaces_are_reloaded_and_reach_tokens_that_are_in_use(company, provider):
    token, before = provider.token("ada", roles="Audit Team"), company.config.read_text()
    for added, expected in (('[workspaces.audit]\ngroups = ["Audit Team"]', ["audit"]), ("", [])):
        assert company.api("GET", "/me", key=token)["workspaces"] != expected
        company.config.write_text(before + added)
        company.process.send_signal(signal.SIGHUP)
        wait_for(lambda now=expected: company.api("GET", "/me", key=token)["workspaces"] == now, "the reload")
        if added:
            assert company.request("PUT", "/api/v1/workspaces/audit", json={}).status_code == 409


def test_a_key_whose_workspace_has_left_the_config_file_cannot_spend(company, worker):
    before = company.config.read_text()

    def reload(added):
        seen = company.logs.count("Reloaded")
        company.config.write_text(before + added)
        company.process.send_signal(signal.SIGHUP)
        wait_for(lambda: company.logs.count("Reloaded") > seen, "the reload")

    reload("[workspaces.leaving]\nmonthly_usd = 1")
    key, agent = company.key(workspace="leaving"), company.register(worker, workspace="leaving", priceUsd=1)
    done = company.send(agent, "hi", key=key)
    reload("")
    refused = company.rpc(agent, "SendMessage", {"message": user_message("hi")}, key=key)
    assert (error_of(refused), "leaving, does not exist" in refused["error"]["message"]) == ("FORBIDDEN", True)
    assert company.get_task(agent, done["id"], key=key) == done
    assert "leaving, does not exist" in company.api("GET", f"/agents/{agent}")["warnings"][0]
    assert f"{agent}: Its workspace, leaving, does not exist" in company.logs


def test_the_command_changes_only_the_settings_that_it_is_given(company, workspace):
    name = workspace(requestsPerSecond=5)
    done = company.cli("workspaces", "set", name.upper(), "--agent", "acme-*", "--unset", "requests-per-second")
    assert done.returncode == 0, done.stderr
    stored = company.api("GET", f"/workspaces/{name}")
    assert (stored["groups"], stored["agents"], stored["requestsPerSecond"]) == ([name], ["acme-*"], None)
