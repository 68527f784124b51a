"""The conformance suite, run by the gateway on a registered agent."""

import asyncio

from tests.conformance.faults import bare_error, ignoring
from tests.conformance.reference import ALICE, Fault, ReferenceAgent
from tests.support.console import Visitor
from tests.support.registry import add_card, names, refusal, show
from tests.support.scripted_agent import task
from tests.support.waiting import wait_for


def run(server, name, **options):
    path = f"/agents/{name}/conformance"
    server.api("POST", path, options)
    return wait_for(lambda: (latest := server.api("GET", path))["state"] != "running" and latest, "the run to end")


def test_a_failure_is_stored_shown_and_searchable_with_the_credential_hidden(each_server, scripted_agent):
    scripted_agent.on("GetTask", task("completed"))  # Even for a task that does not exist.
    name = each_server.register(scripted_agent, auth={"bearer": "the-agents-secret"})
    assert refusal(each_server, "GET", f"/agents/{name}/conformance")[0] == 404
    before = len(scripted_agent.requests)

    result = run(each_server, name, readOnly=True)

    assert result["state"] == "fail"
    assert "the-agents-secret" not in str(result)
    assert "Bearer the-agents-secret" in [
        each.headers.get("authorization") for each in scripted_agent.requests[before:]
    ]
    assert not scripted_agent.calls("SendMessage")
    assert show(each_server, name)["conformance"]["failed"]
    assert name in names(each_server, conformance="fail")
    assert each_server.cli("agents", "test", name, "--read-only").returncode == 1


async def test_a_failure_stands_until_its_check_passes_and_a_partial_run_says_so(each_server):
    server = each_server

    def check(agent):
        name = server.api("POST", "/agents", {"url": agent.url, "auth": {"bearer": ALICE}})["name"]
        assert run(server, name)["state"] == "fail"

        agent.fault = bare_error(503, lambda call: True)
        unjudged = run(server, name)
        assert (unjudged["state"], unjudged["previous"]["passed"]) == ("error", False)
        assert "HTTP 503" in unjudged["report"]["error"]["reply"]
        page = Visitor(server.url, server.admin_key).get(f"/agents/{name}/conformance").text
        assert all(words in page for words in ("could not judge the agent", "Something broke", "list.filters"))
        assert "--webhook-url" not in page

        agent.fault = Fault()
        careful = run(server, name, readOnly=True)
        [standing] = [each for each in careful["report"]["checks"] if each["standing"] == "fail"]
        assert (careful["state"], careful["partial"], standing["id"]) == ("fail", True, "list.filters")
        assert "ListTasks" in standing["outcomes"][0]["request"]
        assert show(server, name)["conformance"]["failed"] == ["list.filters"]

        assert run(server, name).items() >= {"state": "pass", "partial": False}.items()
        agent.fault = ignoring("ListTasks", "status")
        assert run(server, name)["state"] == "fail"
        done = server.cli("agents", "test", name, "--read-only", "--fresh")
        assert (done.returncode, done.stdout.splitlines()[0]) == (0, "Passed in part: no MUST failed.")
        assert show(server, name)["conformance"].items() >= {"passed": True, "partial": True}.items()
        server.api("DELETE", f"/agents/{name}")

    async with ReferenceAgent(ignoring("ListTasks", "status")) as agent:
        await asyncio.to_thread(check, agent)


def test_the_suite_goes_through_the_egress_guard(refreshing, scripted_agent):
    name = add_card(refreshing, scripted_agent.card)["name"]

    result = run(refreshing, name)

    assert (result["state"], scripted_agent.requests) == ("error", [])
    assert show(refreshing, name)["conformance"] is None


def test_a_publishers_agent_can_be_kept_unlisted_until_it_passes(start_server, sdk_agent, scripted_agent):
    strict = start_server(config='registry.require_conformance = true\negress.allow = ["127.0.0.1"]')
    publisher, caller = strict.key(role="publisher"), strict.key()
    strict.api("POST", "/agents", {"name": "new", "url": sdk_agent.url, "visibility": "public"}, key=publisher)

    def shown_to_others():
        card = strict.request("GET", "/agents/new/.well-known/agent-card.json", key="")
        return (
            names(strict, key=caller) == ["new"],
            card.is_success,
            strict.http.get("/ard/agents").json()["total"] == 1,
        )

    assert shown_to_others() == (False, False, False)
    assert names(strict, key=publisher) == ["new"]
    assert refusal(strict, "POST", "/agents/new/conformance", key=publisher)[0] == 403

    def after_run(**options):
        assert strict.api("POST", "/agents/new/conformance", options)["state"] == "pass"
        found = [each for each in ("pass", "partial") if strict.api("GET", f"/agents?conformance={each}")["agents"]]
        return found, shown_to_others()

    assert after_run(readOnly=True) == (["partial"], (False, False, False))
    assert after_run() == after_run(readOnly=True) == (["pass"], (True, True, True))

    strict.api("PATCH", "/agents/new", {"url": scripted_agent.url}, key=publisher)
    assert shown_to_others() == (False, False, False)
