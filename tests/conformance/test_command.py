"""`waybill conformance`, as a user runs it."""

import asyncio
import json
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from tests.conformance.faults import LIST, bare_error, editing, ignoring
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
        done = await run(agent.url, "--bearer", ALICE, "-v", "--junit", junit, "--html", html)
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


async def test_a_scenario_file_holds_waivers_with_quoted_or_dotted_names(tmp_path):
    (path := tmp_path / "scenario.toml").write_text('[waivers]\ndata.timestamps = "Odd clock"\n"card.*" = "Later"')
    async with ReferenceAgent(faulty()) as agent:
        done = await run(agent.url, "--bearer", ALICE, "--scenario", path, "--waive", "card.*=Soon", "--json")
    waivers = {check["id"]: check["waiver"] for check in json.loads(done.stdout)["checks"] if check["waiver"]}
    assert (done.exit_code, waivers) == (0, {"data.timestamps": "Odd clock", "card.etag": "Soon"})


async def test_a_baseline_fails_only_on_what_is_new_and_names_what_is_fixed(tmp_path):
    path, junit = tmp_path / "baseline.json", tmp_path / "report.xml"
    async with ReferenceAgent(faulty()) as agent:
        assert (await run(agent.url, "--bearer", ALICE, "--write-baseline", path)).exit_code == 0
        assert json.loads(path.read_text())["failures"] == {"data.timestamps": ["JSONRPC 1.0"]}
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))

        same = await run(agent.url, "--bearer", ALICE, "--baseline", path, "--junit", junit)
        assert (same.exit_code, ElementTree.parse(junit).getroot().get("failures")) == (0, "0")
        assert "KNOWN  data.timestamps" in same.stdout

        agent.fault = ignoring(LIST, "status")
        changed = await run(agent.url, "--bearer", ALICE, "--baseline", path)
    assert changed.exit_code == 1
    assert "FIXED  data.timestamps (JSONRPC 1.0)" in changed.stdout
    assert "list.filters" in changed.stdout


async def test_a_run_that_judges_nothing_shows_the_exchange_writes_every_report_and_no_baseline(tmp_path):
    junit, html, baseline = tmp_path / "report.xml", tmp_path / "report.html", tmp_path / "baseline.json"
    async with ReferenceAgent(bare_error(500, lambda call: True)) as agent:
        shown = await run(agent.url, "--bearer", ALICE, "--write-baseline", baseline)
        done = await run(agent.url, "--bearer", ALICE, "--json", "--junit", junit, "--html", html)
    assert (shown.exit_code, done.exit_code, baseline.exists()) == (2, 2, False)
    assert json.loads(done.stdout)["passed"] is False
    assert ElementTree.parse(junit).getroot().get("errors") == "1"
    for text in (shown.stdout, done.stdout, junit.read_text(), html.read_text()):
        assert all(words in text for words in ("GetTask got HTTP 500 with no JSON-RPC error.", "Something broke"))


async def test_the_summary_comes_first_and_a_crash_is_one_cause():
    async with ReferenceAgent(bare_error(500, lambda call: not call.op)) as agent:
        lines = (await run(agent.url, "--bearer", ALICE)).stdout.splitlines()
    assert lines[0] == lines[-1] == "Failed: 5 MUST failures, from 1 cause."
    assert [line for line in lines if line.startswith("FAIL")] == [
        "FAIL  Some requests crash the agent, which then answers HTTP 500 with no JSON-RPC error."
    ]
    assert len(lines) < 30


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


async def test_an_agent_with_no_card_still_gets_its_reports(tmp_path):
    junit, html = tmp_path / "report.xml", tmp_path / "report.html"
    done = await run(f"http://127.0.0.1:{free_port()}?key=a-secret", "--json", "--junit", junit, "--html", html)
    assert done.exit_code == 2
    for text in (done.stdout, junit.read_text(), html.read_text()):
        assert "Is the agent running" in text
        assert "a-secret" not in text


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
        ([], "waivers = ['push']", "write [waivers]"),
        ([], "[waivers]\npush.delivery = true", "'push.delivery' needs a reason"),
        ([], "[waivers]\npush.delivry = 'typo'", "Did you mean push.delivery"),
        (["--baseline", "no-such-file.json"], "", "--write-baseline"),
        (["--baseline", __file__], "", "not a baseline"),
        (["--baseline", "a", "--write-baseline", "b"], "", "not both"),
    ],
)
async def test_bad_input_is_named_before_the_agent_is_called(arguments, scenario, cause, tmp_path):
    (path := tmp_path / "scenario.toml").write_text(scenario)
    async with ReferenceAgent(Fault()) as agent:
        done = await run(agent.url, "--scenario", path, *arguments)
    assert (done.exit_code, agent.calls) == (2, [])
    assert cause in done.stderr
    assert "secret" not in done.stderr
