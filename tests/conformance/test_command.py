"""`waybill conformance`, as a user runs it."""

import asyncio
import json
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from tests.conformance.faults import editing
from tests.conformance.reference import ALICE, BOB, Fault, ReferenceAgent
from tests.support.loopback import free_port
from tests.support.sdk_agent import SdkAgent
from waybill.cli import app

HOSTILE = "<script>alert(1)</script>\x1b[2J\x00"


async def run(*arguments, **env):
    return await asyncio.to_thread(CliRunner().invoke, app, ["conformance", *map(str, arguments)], env=env)


def faulty():
    """Fails one MUST and one SHOULD, with hostile text in its name and in the offending bytes."""
    return editing(
        "state",
        lambda status: status.update(timestamp=HOSTILE),
        card=lambda card: card.update(name=HOSTILE),
        card_reply=lambda _, reply: reply.headers.pop("ETag"),
    )


async def test_a_correct_agent_exits_0_with_credentials_from_the_environment():
    async with ReferenceAgent() as agent:
        address = agent.url.removeprefix("http://")
        done = await run(address, "--json", A2A_BEARER=ALICE, A2A_OTHER_HEADER=f"Authorization: Bearer {BOB}")
    assert done.exit_code == 0, done.output
    checks = {check["id"]: check for check in json.loads(done.stdout)["checks"]}
    assert checks["isolation.tasks"].items() >= {"level": "MUST", "section": "13.1", "verdict": "pass"}.items()
    assert all(check["detail"] and check["verdict"] in ("pass", "skip") for check in checks.values())


async def test_a_failure_exits_1_and_every_report_shows_it_as_harmless_text(tmp_path):
    junit, html = tmp_path / "report.xml", tmp_path / "report.html"
    async with ReferenceAgent(faulty()) as agent:
        done = await run(agent.url, "--bearer", ALICE, "--junit", junit, "--html", html)
    assert done.exit_code == 1
    for text in (done.stdout, junit.read_text(), html.read_text()):
        assert all(
            word in text for word in ("data.timestamps", "POST http", "Authorization: [hidden]", "Convert to UTC")
        )
        assert not any(word in text for word in (ALICE, "\x1b", "\x00"))
    assert "<script" not in html.read_text()
    assert "&lt;script&gt;" in html.read_text()

    root = ElementTree.parse(junit).getroot()
    assert [case.get("name") for case in root.findall(".//testcase[failure]")] == ["data.timestamps"]
    assert root.get("failures") == "1"
    assert root.find(".//testcase[@name='card.etag']/skipped").get("message").startswith("SHOULD not met")


async def test_a_waived_must_and_a_failed_should_exit_0():
    async with ReferenceAgent(faulty()) as agent:
        done = await run(agent.url, "--bearer", ALICE, "--waive", "data.timestamps=Our clock is odd")
    assert done.exit_code == 0
    assert "Waived: Our clock is odd" in done.stdout
    assert "WARN  card.etag" in done.stdout


async def test_a_scenario_saved_on_windows_is_read_and_the_prompt_flag_wins(tmp_path):
    path = tmp_path / "scenario.toml"
    path.write_bytes('\ufeffprompt = "failure"\r\nlong = "long"\r\n'.encode())
    async with ReferenceAgent() as agent:
        done = await run(agent.url, "--bearer", ALICE, "--scenario", path, "--prompt", "héllo", "--only", "cancel")
    assert "4 passed" in done.stdout
    assert {stored.task["history"][0]["parts"][0]["text"] for stored in agent.tasks.values()} == {"héllo", "long"}


async def test_the_official_sdk_fails_no_must_over_http():
    with SdkAgent() as agent:
        done = await run(agent.url, "--prompt", "chunks 3", "--json")
    failed = {check["id"] for check in json.loads(done.stdout)["checks"] if check["verdict"] == "fail"}
    assert (done.exit_code, failed) == (0, {"card.cache-control", "send.media-type"})


async def test_an_unreachable_agent_is_one_line_and_exit_code_2():
    done = await run(f"http://127.0.0.1:{free_port()}")
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.count("\n") == 1
    assert "Is the agent running" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "scenario", "cause"),
    [
        (["--header", "no colon secret"], "", "Name: value"),
        (["--bearer", "same", "--other-bearer", "same"], "", "two different"),
        (["--timeout", "0"], "", "--timeout"),
        (["--webhook-listen", "nonsense"], "", "--webhook-listen"),
        (["--only", "nothing"], "", "--list"),
        (["--html", "no/such/folder.html"], "", "folder that exists"),
        ([], "lung = 'x'", "'lung' is not one of prompt, long"),
        ([], "long = 5", "'long' has to be"),
        ([], "long = { when = 2026-01-01 }", "'long' has to be"),
        ([], "long = ", "not valid TOML"),
    ],
)
async def test_bad_input_is_named_before_the_agent_is_called(arguments, scenario, cause, tmp_path):
    (path := tmp_path / "scenario.toml").write_text(scenario)
    async with ReferenceAgent(Fault()) as agent:
        done = await run(agent.url, "--scenario", path, *arguments)
    assert (done.exit_code, agent.calls) == (2, [])
    assert cause in done.stderr
    assert "secret" not in done.stderr
