"""A workspace's limits, and the usage that is kept of every task."""

import csv
import io
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import pytest

from foundation.times import from_time
from gateway.delegation.terms import Allowance, Spending
from gateway.rules.months import Month, month_of
from tests.support.scripted_agent import ScriptedAgent, task
from tests.support.server import error_of, state_of, user_message
from tests.support.waiting import wait_for


def spent(server, workspace):
    month = server.api("GET", f"/workspaces/{workspace}/usage")["spent"]
    return month["usd"], month["tasks"]


def usage(server, query, key=None):
    return {row.pop("key"): row for row in server.api("GET", f"/usage?{query}", key=key)["rows"]}


def row(tasks, *, failed=0, usd=None, tokens=None, unreported=0):
    return {"tasks": tasks, "failed": failed, "usd": usd, "tokens": tokens, "unreported": unreported}


def said(ended):
    return ended["status"]["message"]["parts"][0]["text"]


def reporting(**reported):
    return task("completed", artifact="done", metadata={"waybill": reported})


def test_200_racing_tasks_of_a_dollar_on_two_nodes_spend_exactly_a_month_of_50(start_server, postgres_url, worker):
    with ScriptedAgent() as receiver:
        receiver.on("POST /alerts", b"")
        config = f"""
            egress.allow = ["127.0.0.1"]
            limits.requests_per_second = 0
            alerts.ops = {{ url = "{receiver.url}/alerts", events = ["budget.warning"] }}
            agents.worker = {{ url = "{worker.url}", price_usd = 1 }}
        """
        nodes = [start_server(database=postgres_url, config=config) for _ in range(2)]
        nodes[0].api("PUT", "/workspaces/finance", {"monthlyUsd": 50})
        keys = [nodes[0].key(workspace="finance") for _ in range(5)]
        wait_for(lambda: nodes[1].api("GET", "/workspaces")["workspaces"], "the other node to hear of the workspace")
        with ThreadPoolExecutor(64) as pool:
            ended = list(pool.map(lambda n: nodes[n % 2].send("worker", "go", key=keys[n % 5]), range(200)))

        assert Counter(map(state_of, ended)) == {"completed": 50, "rejected": 150}
        assert len(worker.calls("SendMessage")) == 50
        assert spent(nodes[1], "finance") == (50, 50)
        assert usage(nodes[0], "by=workspace") == {"finance": row(200, failed=150, usd=50)}
        rejected = next(each for each in ended if state_of(each) == "rejected")
        assert nodes[0].api("GET", f"/tasks/{rejected['id']}")["terminationReason"] == "budget"
        assert f"resets on {nodes[0].api('GET', '/workspaces/finance/usage')['resetsOn']}" in said(rejected)

        receiver.wait_for_call("POST /alerts")
        (alert,) = (call.json["data"] for call in receiver.calls("POST /alerts"))
        assert (alert["workspace"], alert["unit"], alert["spent"], alert["budget"]) == ("finance", "usd", 40, 50)

        erased = nodes[0].api("GET", "/me", key=keys[0])
        nodes[1].api("DELETE", f"/callers/{erased['id']}")
        assert usage(nodes[0], "by=caller")["(erased)"]["tasks"] == 40
        assert usage(nodes[0], "by=workspace") == {"finance": row(200, failed=150, usd=50)}


@pytest.mark.parametrize(
    ("at", "resets"),
    [("2030-01-31T23:59:59.999999", "2030-02-01"), ("2030-02-01", "2030-03-01"), ("2030-12-31", "2031-01-01")],
)
def test_a_refusal_says_when_the_month_ends(at, resets):
    month = Month("w", month_of(from_time(datetime.fromisoformat(at))), Allowance(usd=10**7), Spending(usd=9_500_000))
    assert month.refuse_price(500_000) is None
    assert "$0.5 left of $10 " in month.refuse_price(500_001).text
    assert f"resets on {resets}" in month.refuse_price(500_001).text


def test_a_task_that_reaches_no_agent_is_given_back(company, workspace, worker):
    name = workspace(monthlyUsd=3, monthlyTasks=1)
    key, guarded = company.key(workspace=name), company.register(worker, approval=True, priceUsd=3)
    held = company.send(guarded, "go", key=key, wait=False)
    assert spent(company, name) == (3, 1)
    assert usage(company, f"workspace={name}") == usage(company, "", key) == {name: row(1, usd=3)}
    assert "`monthly_tasks`" in said(company.send(guarded, "go", key=key))
    wait_for(lambda: company.api("GET", f"/tasks/{held['id']}")["hold"], "the hold")
    company.api("POST", f"/tasks/{held['id']}/deny")
    assert spent(company, name) == (0, 0)

    with ScriptedAgent() as gone:
        away = company.register(gone, priceUsd=2, queueSeconds=0.05)
    assert state_of(company.send(away, "go", key=key)) == "failed"
    assert spent(company, name) == (0, 0)
    assert usage(company, f"workspace={name}") == {name: row(3, failed=3, usd=0, tokens=0)}


def test_handoffs_and_fallbacks_pay_at_the_same_door(company, workspace, worker, scripted_agent):
    name = workspace(monthlyUsd=4)
    key = company.key(workspace=name)
    dear, cheap = (company.register(worker, priceUsd=price) for price in (5, 1))
    fallen = company.send(dear, "go", key=key, metadata={"waybill": {"fallback": [cheap]}})
    assert (state_of(fallen), spent(company, name)) == ("completed", (1, 1))

    scripted_agent.on("SendStreamingMessage", reporting(handoff={"to": dear}))
    first = company.register(scripted_agent, priceUsd=2)
    assert "`monthly_usd`" in said(company.send(first, "go", key=key))
    assert spent(company, name) == (3, 2)
    assert usage(company, f"by=agent&workspace={name}") == {
        dear: row(1, usd=0, tokens=0),
        cheap: row(0, usd=1),
        first: row(1, failed=1, usd=2),
    }


def test_a_tree_is_charged_to_the_workspace_of_its_root(company, workspace, worker, scripted_agent):
    payer, other = workspace(openTasks=2), workspace(monthlyTasks=0)
    scripted_agent.on("SendStreamingMessage", task("input-required", "Which?"))
    asking, priced = company.register(scripted_agent), company.register(worker, priceUsd=2)
    company.send(asking, "go", key=company.key(workspace=payer))
    token = scripted_agent.calls("SendStreamingMessage")[0].params["message"]["metadata"]["waybill"]["parent"]

    child = company.send(priced, "go", key=company.key(workspace=other), metadata={"waybill": {"parent": token}})
    assert (state_of(child), spent(company, payer), spent(company, other)) == ("completed", (2, 2), (0, 0))

    more = [
        company.rpc(asking, "SendMessage", {"message": user_message("go")}, key=company.key(workspace=payer))
        for _ in range(2)
    ]
    assert list(map(error_of, more)) == [None, "RATE_LIMITED"]


def test_a_tree_and_its_usage_do_not_name_another_workspaces_agent(company, workspace, worker, scripted_agent):
    payer, other = workspace(), workspace()
    scripted_agent.on("SendStreamingMessage", task("input-required", "Which?"))
    asking, owned = company.register(scripted_agent), company.register(worker, priceUsd=2, workspace=other)
    root = company.send(asking, "go", key=(key := company.key(workspace=payer)))
    token = scripted_agent.calls("SendStreamingMessage")[0].params["message"]["metadata"]["waybill"]["parent"]
    company.send(owned, "go", key=company.key(workspace=other), metadata={"waybill": {"parent": token}})

    assert usage(company, "by=agent", key) == {asking: row(1), "(hidden)": row(1, usd=2)}
    assert set(usage(company, f"by=agent&workspace={payer}")) == {asking, owned}
    for path in (f"/api/v1/tasks/{root['id']}/{view}" for view in ("tree", "export")):
        assert [owned in company.request("GET", path, key=each).text for each in (key, None)] == [False, True]


def test_a_reported_cost_takes_the_place_of_the_price_and_can_close_the_month(company, workspace, scripted_agent):
    name = workspace(monthlyUsd=2)
    scripted_agent.on("SendStreamingMessage", reporting(usage={"usd": 2.5, "tokens": 70}))
    key, agent = company.key(workspace=name), company.register(scripted_agent, priceUsd=1)
    assert [state_of(company.send(agent, "go", key=key)) for _ in range(2)] == ["completed", "rejected"]

    month = company.api("GET", f"/workspaces/{name}/usage", key=key)
    assert (month["spent"]["usd"], month["limit"]["usd"]) == (2.5, 2)
    assert [date.fromisoformat(day["key"]).day for day in month["days"][:28]] == list(range(1, 29))
    assert [(day["tasks"], day["usd"], day["tokens"]) for day in month["days"] if day["tasks"]] == [(2, 2.5, 70)]


def test_what_nobody_reported_is_not_shown_as_zero(company, worker):
    key, silent, free = company.key(), company.register(worker), company.register(worker, priceUsd=0)
    ended = [company.api("GET", f"/tasks/{company.send(agent, 'go', key=key)['id']}") for agent in (silent, free)]
    assert [each["legs"][0]["unreported"] for each in ended] == [True, False]
    assert usage(company, "by=agent", key) == {silent: row(1, unreported=1), free: row(1, usd=0)}
    today = datetime.fromisoformat(ended[0]["createdAt"]).astimezone(UTC).date()
    assert usage(company, f"until={today}", key) == {}
    assert usage(company, f"since={today}T23:00:00Z", key)["(none)"]["tasks"] == 2

    printed = company.cli("usage", "--by", "agent", env={"WAYBILL_KEY": key, "WAYBILL_URL": company.url}).stdout
    assert [silent, "1", "0", "unreported", "unreported", "1"] in map(str.split, printed.splitlines())


def test_a_member_sees_its_workspaces_sums_and_no_other_callers_row(company, workspace, worker):
    name, agent = workspace(), company.register(worker, priceUsd=1)
    ann, bob = company.key(f"ann-{name}", workspace=name), company.key(workspace=name)
    for key in (ann, bob, company.key()):
        company.send(agent, "go", key=key)
    assert usage(company, "by=agent", ann) == {agent: row(2, usd=2)}
    assert usage(company, "by=caller", ann) == {f"ann-{name}": row(1, usd=1)}
    assert usage(company, f"workspace={name}", company.key()) == {}


def test_a_name_in_csv_is_never_a_formula(company, workspace, worker):
    name, agent = workspace(), company.register(worker)
    for caller in ('=HYPERLINK("x")', "@SUM(A1)", "-2+3", 'Zoë, "Z";=1+1'):
        company.send(agent, "go", key=company.key(caller, workspace=name))
    printed = company.cli("usage", "--by", "caller", "--workspace", name, "--csv").stdout
    header, *rows = csv.reader(io.StringIO(printed.removeprefix("\ufeff")))
    assert header == ["caller", "tasks", "failed", "usd", "tokens", "unreported"]
    assert [each[0] for each in rows] == ["'-2+3", '\'=HYPERLINK("x")', "'@SUM(A1)", 'Zoë, "Z";\'=1+1']
    assert rows[0][1:] == ["1", "0", "", "", "1"]


def test_usage_outlives_its_tasks(start_server, worker):
    server = start_server(config="retention_days = 0.000001")
    agent = server.register(worker, priceUsd=1)
    done = server.send(agent, "go")
    wait_for(lambda: server.request("GET", f"/api/v1/tasks/{done['id']}").status_code == 404, "the task's deletion")
    assert usage(server, "by=agent") == {agent: row(1, usd=1)}
