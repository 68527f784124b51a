"""Waybill, judged by its own command, as a real process in front of a real agent."""

import asyncio
import json

import pytest

from tests.conformance.reference import ALICE, SCENARIO, ReferenceAgent
from tests.support.sdk_agent import SdkAgent
from tests.support.server import Server, run_waybill

DIALECTS = {f"{binding} {version}" for binding in ("JSONRPC", "HTTP+JSON", "GRPC") for version in ("1.0", "0.3")}
SDK_SCENARIO = {
    "prompt": "chunks 3",
    "long": "slow forever",
    "question": "ask",
    "failure": "fail",
    "direct": "direct hello",
    "authorization": "auth",
}
NEVER_APPLY = {"tls.required", "tls.hsts", "capability.no-streaming", "capability.no-push"}
"""The server is on loopback, and Waybill always streams and pushes."""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    # 0.3's gRPC has no tenant, so only the default agent's card offers it.
    config = 'default_agent = "default"\negress = { allow = ["127.0.0.1"] }\nlimits = { requests_per_second = 0 }'
    with Server(tmp_path_factory.mktemp("gateway"), config=config, grpc=True) as server:
        yield server


def judge_through(gateway, name, url, scenario, folder, **settings):
    gateway.api("POST", "/agents", {"name": name, "url": url, **settings})
    try:
        path = folder / "scenario.toml"
        path.write_text("\n".join(f'{key} = "{text}"' for key, text in scenario.items()))
        keys = {"A2A_BEARER": gateway.key(), "A2A_OTHER_BEARER": gateway.key()}
        address = f"{gateway.url}/agents/{name}/"
        done = run_waybill("conformance", address, "--scenario", path, "--grace", 20, "--json", env=keys, timeout=150)
    finally:
        gateway.api("DELETE", f"/agents/{name}")
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def assert_passes_everything(report, dialects, inapplicable):
    outcomes = [(check["id"], outcome) for check in report["checks"] for outcome in check["outcomes"]]
    failures = [{"id": name, **outcome} for name, outcome in outcomes if outcome["verdict"] == "fail"]
    assert not failures, json.dumps(failures, indent=1)
    assert set(report["interfaces"]) == dialects
    skipped = {check["id"]: check["detail"] for check in report["checks"] if check["verdict"] == "skip"}
    assert {name: why for name, why in skipped.items() if name not in NEVER_APPLY | inapplicable} == {}


async def test_waybill_passes_every_check_in_all_six_dialects(gateway, tmp_path):
    async with ReferenceAgent() as agent:
        report = await asyncio.to_thread(
            judge_through, gateway, "default", agent.url, SCENARIO, tmp_path, auth={"bearer": ALICE}
        )
    assert_passes_everything(report, DIALECTS, {"capability.no-extended-card"})


def test_waybill_passes_in_front_of_an_sdk_agent_that_can_neither_stream_nor_push(gateway, tmp_path):
    with SdkAgent(streaming=False, default_input_modes=["*/*"]) as agent:  # It echoes whatever it is given.
        report = judge_through(gateway, "other", agent.url, SDK_SCENARIO, tmp_path)
    of_the_agent = {"capability.extended-card", "auth.extended-card", "extension.required", "send.media-type"}
    # A polled artifact may be whole by the time that it is first seen.
    assert_passes_everything(report, DIALECTS - {"GRPC 0.3"}, of_the_agent | {"artifact.chunks"})
