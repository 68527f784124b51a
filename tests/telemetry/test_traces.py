"""Spans as a collector on loopback receives them over OTLP, and the log of the same server."""

import json
import secrets

import pytest

from tests.support.collector import Collector
from tests.support.loopback import free_port
from tests.support.scripted_agent import Hold, status, task
from tests.support.server import Server, state_of
from tests.support.waiting import wait_for
from waybill.assembly.tracing import open_tracer

STREAM = "SendStreamingMessage"
CALLERS_SPAN = "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def collector():
    with Collector() as started:
        yield started


@pytest.fixture(scope="module")
def traced(tmp_path_factory, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}
    config = 'log_format = "json"\nlog_level = "debug"'
    with Server(tmp_path_factory.mktemp("traced"), env=env, config=config) as started:
        yield started


@pytest.fixture
def trace_id():
    return secrets.token_hex(16)


def within(trace_id, flags="01"):
    return {"traceparent": f"00-{trace_id}-{CALLERS_SPAN}-{flags}"}


def only(spans, kind):
    [span] = [span for span in spans if span.kind == kind]
    return span


def test_the_callers_trace_goes_on_to_the_agent(traced, collector, sdk_agent, trace_id):
    name = traced.register(sdk_agent)
    done = traced.send(name, trace_id, headers=within(trace_id) | {"tracestate": "a=b", "baggage": "c=d"})

    spans = collector.trace(trace_id, 2)
    served, sent, heard = only(spans, "server"), only(spans, "client"), sdk_agent.wait_to_hear(trace_id).headers
    assert (served.parent, sent.parent) == (CALLERS_SPAN, served.id)
    assert (heard["traceparent"], heard["tracestate"]) == (f"00-{trace_id}-{sent.id}-01", "a=b")
    assert heard["baggage"].endswith(",c=d")
    for span, method in ((served, "SendMessage"), (sent, STREAM)):
        assert (span.name, span.service, span.failed) == (method, "waybill", False)
        assert span.attributes == {
            "a2a.method.name": method,
            "a2a.protocol.version": "1.0",
            "a2a.message.id": done["history"][0]["messageId"],
            "a2a.task.id": done["id"],
            "a2a.task.state": "completed",
            "gen_ai.conversation.id": done["contextId"],
            "gen_ai.agent.name": name,
        }


@pytest.mark.parametrize("passes_headers", [True, False], ids=["by headers", "by the token alone"])
def test_a_delegation_tree_is_one_trace(traced, collector, scripted_agent, trace_id, passes_headers):
    names = [traced.register(scripted_agent) for _ in range(3)]

    def delegate(request):
        message = request.params["message"]
        if (depth := int(message["parts"][0]["text"]) + 1) < len(names):
            headers = {name: request.headers[name] for name in ("traceparent", "baggage")}
            token = {"waybill": {"parent": message["metadata"]["waybill"]["parent"]}}
            traced.send(names[depth], str(depth), **{"headers": headers} if passes_headers else {"metadata": token})
        return task("completed")

    scripted_agent.on(STREAM, delegate)
    traced.send(names[0], "0", headers=within(trace_id))

    below, chain, at = {span.parent: span for span in collector.trace(trace_id, 6)}, [], CALLERS_SPAN
    while span := below.get(at):
        chain.append((span.attributes["gen_ai.agent.name"], span.kind))
        at = span.id
    assert chain == [(name, kind) for name in names for kind in ("server", "client")]


def test_a_child_of_a_task_that_no_node_holds_joins_its_trace(traced, collector, sdk_agent, trace_id):
    traced.send(traced.register(sdk_agent), f"ask {trace_id}", headers=within(trace_id))
    parent = only(collector.trace(trace_id, 2), "server")
    token = sdk_agent.wait_to_hear(f"ask {trace_id}").message["metadata"]["waybill"]["parent"]
    traced.send(traced.register(sdk_agent), "hello", metadata={"waybill": {"parent": token}})
    assert {span.kind for span in collector.trace(trace_id, 4) if span.parent == parent.id} == {"client", "server"}


def test_the_agents_span_outlasts_a_call_that_did_not_wait(traced, collector, scripted_agent, trace_id):
    hold = Hold()
    name = traced.register(scripted_agent.on(STREAM, task("working"), hold, status("failed")))
    traced.send(name, "hello", wait=False, headers=within(trace_id))
    assert [(span.kind, span.failed) for span in collector.trace(trace_id, 1)] == [("server", False)]
    hold.release()
    sent = only(collector.trace(trace_id, 2), "client")
    assert (sent.failed, sent.attributes["error.type"], sent.attributes["a2a.task.state"]) == (True, "failed", "failed")


def test_each_turn_of_a_stream_ends_with_its_state(traced, collector, sdk_agent, trace_id):
    name = traced.register(sdk_agent)
    first, *_ = traced.stream(name, "ask", headers=within(trace_id))
    list(traced.stream(name, "blue", taskId=first.data["task"]["id"], headers=within(trace_id)))
    states = sorted(span.attributes["a2a.task.state"] for span in collector.trace(trace_id, 4))
    assert states == ["completed", "completed", "input-required", "input-required"]


def test_an_error_is_named_by_its_type(traced, collector, sdk_agent, trace_id):
    traced.rpc(traced.register(sdk_agent), "GetTask", {"id": "nothing"}, headers=within(trace_id))
    [span] = collector.trace(trace_id, 1)
    assert (span.name, span.failed, span.attributes["error.type"]) == ("GetTask", True, "TaskNotFound")


@pytest.mark.parametrize("headers", [{}, {"traceparent": "nonsense"}])
def test_a_call_with_no_usable_trace_starts_one(traced, collector, sdk_agent, trace_id, headers):
    traced.send(traced.register(sdk_agent), trace_id, headers=headers)
    started = sdk_agent.wait_to_hear(trace_id).headers["traceparent"].split("-")[1]
    assert only(collector.trace(started, 2), "server").parent == ""


def test_a_trace_that_is_not_sampled_is_passed_on_and_not_exported(traced, collector, sdk_agent, trace_id):
    name, later = traced.register(sdk_agent), secrets.token_hex(16)
    traced.send(name, trace_id, headers=within(trace_id, "00"))
    traced.send(name, "hello", headers=within(later))
    collector.trace(later, 2)
    assert sdk_agent.wait_to_hear(trace_id).headers["traceparent"].startswith(f"00-{trace_id}")
    assert trace_id not in {span.trace for span in collector.spans()}


def test_without_tracing_the_callers_header_passes_unchanged(server, sdk_agent, trace_id):
    server.send(server.register(sdk_agent), trace_id, headers=within(trace_id))
    assert sdk_agent.wait_to_hear(trace_id).headers["traceparent"] == within(trace_id)["traceparent"]


def test_no_content_reaches_a_span_a_metric_or_the_log(traced, collector, scripted_agent, trace_id):
    secret = secrets.token_hex(8)
    scripted_agent.on(STREAM, task("failed", secret, artifact=secret)).on(STREAM, f"data: {secret}\n\n".encode())
    name = traced.register(scripted_agent)
    for _ in range(2):
        assert state_of(traced.send(name, secret, headers=within(trace_id), metadata={"note": secret})) == "failed"
    collector.trace(trace_id, 4)
    assert not any(secret.encode() in request.body for request in collector.requests)
    assert secret not in traced.logs + traced.request("GET", "/metrics").text


def test_the_log_names_the_task_and_its_trace(traced, sdk_agent, trace_id):
    name = traced.register(sdk_agent)
    done = traced.send(name, "hello", headers=within(trace_id))
    [line] = [json.loads(line) for line in traced.logs.splitlines() if done["id"] in line]
    expected = {"level": "debug", "task_id": done["id"], "trace_id": trace_id, "agent": name, "state": "completed"}
    assert expected.items() <= line.items()


def test_by_default_only_a_task_that_the_gateway_ends_is_logged(server, sdk_agent, trace_id):
    name = server.register(sdk_agent)
    done = server.send(name, "hello")
    late = server.send(name, "slow never", headers=within(trace_id), metadata={"waybill": {"deadlineSeconds": 0.05}})
    [line] = [line for line in server.logs.splitlines() if late["id"] in line]
    expected = {"INFO", f"task_id={late['id']}", f"trace_id={trace_id}", f"agent={name}", "reason=deadline"}
    assert expected <= set(line.split())
    assert done["id"] not in server.logs


def test_a_collector_that_is_down_fails_no_task_and_no_stop(start_server, sdk_agent):
    server = start_server(env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"})
    assert state_of(server.send(server.register(sdk_agent), "hello")) == "completed"
    assert server.stop() == 0


def test_spans_are_flushed_at_the_end_under_the_operators_service_name(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{collector.url}/v1/traces")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "edge")
    with open_tracer() as tracer:
        tracer.start_span("last").end()
    assert wait_for(lambda: [span.service for span in collector.spans() if span.name == "last"]) == ["edge"]


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("OTEL_SDK_DISABLED", "true", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_TRACES_EXPORTER", "zipkin", "OTEL_TRACES_EXPORTER=otlp"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "http/protobuf"),
    ],
)
def test_tracing_stays_off_when_it_is_disabled_or_cannot_work(collector, monkeypatch, caplog, name, value, warning):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv(name, value)
    with open_tracer() as tracer:
        assert tracer is None
    assert warning in caplog.text and bool(warning) == bool(caplog.text)
