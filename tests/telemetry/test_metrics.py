"""/metrics of a real server, read with Prometheus's own parser."""

import re
import uuid

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import ROOT
from tests.support.scripted_agent import ScriptedAgent, status, task
from tests.support.waiting import wait_for


class Scrape:
    def __init__(self, server, key=None):
        response = server.request("GET", "/metrics", key=key)
        assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
        self.text = response.text
        self.families = list(text_string_to_metric_families(response.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def __call__(self, name, **labels):
        wanted = labels.items()
        return sum(
            each.value for each in self.samples if each.name == f"waybill_{name}" and wanted <= each.labels.items()
        )

    def values_of(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}


def test_calls_and_tasks_are_counted_by_agent_method_state_and_reason(server, sdk_agent):
    name, before = server.register(sdk_agent), Scrape(server)
    server.send(name, "hello")
    server.send(name, "fail")
    list(server.stream(name, "chunks 5"))
    list(server.stream(name, "error"))
    server.rpc(name, "GetTask", {"id": "nothing"})
    server.http.post(
        f"/agents/{name}",
        headers=server.headers(),
        json={"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": "nothing"}},
    )

    after = Scrape(server)
    assert after("requests_total", agent=name, method="SendMessage", reason="") == 2
    assert after("requests_total", agent=name, method="SendStreamingMessage", reason="") == 1
    assert after("requests_total", agent=name, method="SendStreamingMessage", reason="ContentTypeNotSupported") == 1
    assert after("requests_total", agent=name, method="GetTask", reason="TaskNotFound") == 2
    assert after("tasks_total", agent=name, state="completed", reason="") == 2
    assert after("tasks_total", agent=name, state="failed", reason="") == 2
    assert after("task_duration_seconds_count", agent=name) == 4
    assert after("task_duration_seconds_sum", agent=name) > 0
    assert after("request_duration_seconds_count") - before("request_duration_seconds_count") >= 6
    assert after("events_total") - before("events_total") >= 10
    assert after("store_up") == 1


def test_the_gateways_own_verdict_is_the_reason(server):
    with ScriptedAgent() as agent:
        name = server.register(agent)
    server.send(name, "hello", metadata={"waybill": {"deadlineSeconds": 0.05}})
    assert Scrape(server)("tasks_total", agent=name, state="failed", reason="deadline") == 1


def test_spending_is_counted(server, scripted_agent):
    usage = {"waybill": {"usage": {"usd": 0.25, "tokens": 40}}}
    name = server.register(scripted_agent.on("SendStreamingMessage", task(), status("completed", metadata=usage)))
    server.send(name, "hello")
    scrape = Scrape(server)
    assert (scrape("spent_usd_total", agent=name), scrape("spent_tokens_total", agent=name)) == (0.25, 40)


def test_nothing_that_a_caller_makes_up_becomes_a_label(server, sdk_agent):
    invented, before = f"x{uuid.uuid4().hex[:12]}", Scrape(server)
    server.rpc(invented, "GetTask", {"id": "a"})
    server.rpc(invented, "GetTask", {"id": "a"}, key="")
    server.rpc(server.register(sdk_agent), invented)

    after = Scrape(server)
    assert invented not in after.text
    for reason in ("AgentNotFound", "Unauthenticated"):
        assert after("refusals_total", reason=reason) == before("refusals_total", reason=reason) + 1


def test_metrics_need_a_key_and_show_only_its_agents(server, sdk_agent):
    mine, other = server.register(sdk_agent), server.register(sdk_agent)
    server.send(mine, "hello"), server.send(other, "hello")
    assert server.request("GET", "/metrics", key="").status_code == 401
    assert Scrape(server, server.key(agents=[mine])).values_of("agent") == {mine}
    assert {mine, other} <= Scrape(server, server.key()).values_of("agent")


def test_counters_start_at_zero_so_that_a_first_failure_is_a_rise(server, sdk_agent):
    name = server.register(sdk_agent)

    def series():
        samples = [each for each in Scrape(server).samples if each.labels.get("agent") == name]
        return {(each.name, *sorted(each.labels.items())): each.value for each in samples if "_up" not in each.name}

    before = series()
    assert set(before.values()) == {0}
    server.send(name, "fail")
    after = series()
    assert after.keys() == before.keys()
    assert after["waybill_tasks_total", ("agent", name), ("reason", ""), ("state", "failed")] == 1


def test_health_and_held_tasks_are_shown_to_a_monitor(each_server, sdk_agent):
    server, key = each_server, each_server.key(role="monitor")
    with ScriptedAgent() as agent:
        gone = server.register(agent)
    name = server.register(sdk_agent, approval=True)
    held = [server.send(name, "hello") for _ in range(3)]
    server.api("POST", f"/tasks/{held[0]['id']}/take-over")
    server.api("POST", f"/tasks/{held[1]['id']}/deny")
    server.request("POST", f"/api/v1/agents/{gone}/refresh")

    def health():
        samples = Scrape(server, key).samples
        return {each.labels["agent"]: each.value for each in samples if each.name == "waybill_agent_up"}

    wait_for(lambda: {name: 1, gone: 0}.items() <= health().items(), "the probes")
    scrape = Scrape(server, key)
    assert [scrape("tasks_held", agent=name, hold=hold) for hold in ("approval", "person")] == [1, 1]


def test_a_confined_key_sees_no_spending_nor_a_count_that_gives_it_away(server, scripted_agent):
    usage = {"waybill": {"usage": {"usd": 0.25, "tokens": 40}}}
    scripted_agent.on("SendStreamingMessage", task(), status("completed", metadata=usage))
    reporting, priced = server.register(scripted_agent), server.register(scripted_agent, priceUsd=2)
    server.send(reporting, "hello"), server.send(priced, "hello")
    scrape = Scrape(server, server.key(agents=[reporting, priced]))
    assert scrape("tasks_total", agent=reporting) == 1
    assert [each for each in scrape.samples if "spent" in each.name] == []
    assert {each.name for each in scrape.samples if each.labels.get("agent") == priced} <= {"waybill_agent_up"}


def test_an_agents_own_failure_is_logged_even_if_a_fallback_serves(server, sdk_agent):
    name, spare = server.register(sdk_agent), server.register(sdk_agent)
    done, failed = server.send(name, "hello"), server.send(name, "fail")
    moved = server.send(name, "error", metadata={"waybill": {"fallback": [spare]}})
    wait_for(lambda: f"active_agent={spare}" in server.logs)
    assert f"A task has ended. task_id={failed['id']} agent={name} state=failed\n" in server.logs
    assert f"goes to its fallback. task_id={moved['id']} agent={name} state=failed" in server.logs
    assert done["id"] not in server.logs


def test_every_metric_is_in_the_manual(server):
    served = set(re.findall(r"^# TYPE (waybill_\w+)", Scrape(server).text, re.MULTILINE))
    assert (
        set(re.findall(r"^\| `(waybill_\w+)`", (ROOT / "docs/reference/telemetry.md").read_text(), re.MULTILINE))
        == served
    )


def test_agents_beyond_the_limit_share_a_label(start_server, sdk_agent):
    server = start_server(config="metrics_agents = 2")
    for name in "abcd":
        server.send(server.register(sdk_agent, name), "hello")
    scrape = Scrape(server)
    assert {name: scrape("tasks_total", agent=name) for name in scrape.values_of("agent")} == {
        "a": 1,
        "b": 1,
        "_other": 2,
    }


def test_any_worker_reports_for_all_and_a_dead_ones_counts_stay(start_server, postgres_url, sdk_agent):
    server = start_server(database=postgres_url, args=["--workers", 2], config=f'agents.echo.url = "{sdk_agent.url}"')
    wait_for(lambda: "is serving" in server.logs, "both workers")
    children = psutil.Process(server.process.pid).children()
    first, second = [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    wait_for(lambda: 'waybill_tasks_total{agent="echo",reason="",state="failed"} 0.0' in Scrape(server).text)
    first.suspend()
    wait_for(lambda: "result" in server.rpc("echo", "ListTasks"), "the worker to know the agent")
    server.send("echo", "hello")
    second.kill()
    first.resume()
    wait_for(lambda: "Starting another" in server.logs)
    wait_for(lambda: "result" in server.rpc("echo", "ListTasks"), "the worker to know the agent")
    server.send("echo", "hello")

    assert Scrape(server)("tasks_total", agent="echo", state="completed") == 2
    assert server.stop() == 0
