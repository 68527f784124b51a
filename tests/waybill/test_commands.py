"""`waybill send`, `tasks` and `db`, against a real server."""

import base64
import json
import os
import pty
import shutil
import stat
import subprocess
import uuid

import pytest

from tests.support.loopback import free_port
from tests.support.scripted_agent import chunk, status, task
from tests.support.server import WAYBILL, Server, clean_environment, state_of, text_of
from tests.support.waiting import PATIENCE, wait_for
from waybill.client import GatewayClient


@pytest.fixture(scope="module")
def agent(server, sdk_agent):
    return server.register(sdk_agent)


def launch(server, *arguments, **streams):
    env = clean_environment(**server.env)
    return subprocess.Popen([*WAYBILL, *arguments], env=env, stdout=subprocess.PIPE, text=True, **streams)


@pytest.mark.parametrize(
    ("text", "code", "answer", "remark"),
    [
        ("chunks 3", 0, "0 1 2 \n", "[completed]"),
        ("direct hello", 0, "hello\n", ""),
        ("fail", 1, "", "[failed] It went wrong."),
        ("reject", 1, "", "[rejected] Not for me."),
        ("error", 1, "", "asked for an error"),
        ("auth", 3, "", "[auth-required] Sign in first."),
    ],
)
def test_send_prints_the_answer_and_exits_by_the_outcome(waybill, agent, text, code, answer, remark):
    result = waybill("send", agent, text)
    assert (result.exit_code, result.stdout) == (code, answer)
    assert remark in result.stderr


def test_off_a_terminal_a_question_comes_with_the_command_that_answers_it(waybill, agent):
    asked = waybill("send", agent, "ask")
    assert asked.exit_code == 3
    assert "Which colour?" in asked.stderr
    answered = waybill("send", agent, "red", "--task", asked.stderr.split("--task ")[1].strip())
    assert (answered.exit_code, answered.stdout) == (0, "You chose red\n")
    assert "Which colour?" not in answered.stderr


def test_a_task_that_waits_for_approval_is_not_said_to_take_a_message(waybill, server, agent, sdk_agent):
    held = waybill("send", server.register(sdk_agent, approval=True), "hello")
    assert (held.exit_code, "waybill tasks watch" in held.stderr, "--task" in held.stderr) == (3, True, False)
    assert "'Done' --task" in waybill("send", agent, "auth").stderr


def test_in_one_log_the_answer_and_the_outcome_have_a_line_each(waybill, agent):
    assert waybill("send", agent, "hello").output.endswith("\nhello\n[completed]\n")


def test_on_a_terminal_a_question_is_asked(server, agent):
    keyboard, terminal = pty.openpty()
    with launch(server, "send", agent, "ask", stdin=terminal, stderr=terminal) as process:
        os.close(terminal)
        screen = b""
        while not screen.endswith(b"> "):
            screen += os.read(keyboard, 1000)
        os.write(keyboard, b"green\n")
        assert process.communicate(timeout=PATIENCE)[0] == "You chose green\n"
    os.close(keyboard)
    assert (process.returncode, b"Which colour?" in screen) == (0, True)


def test_files_data_and_the_context_reach_the_agent_and_come_back(waybill, agent, tmp_path):
    (tmp_path / "plan.png").write_bytes(b"\x00\xff")
    attached = ["--file", tmp_path / "plan.png", "--data", '{"sizes": ["S"]}', "--context", "mine"]
    result = waybill("send", agent, "-", *attached, "--json", "--save", tmp_path / "out", input="\ufeffsee")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert events[0]["task"]["contextId"] == "mine"
    assert next(event for event in events if "artifactUpdate" in event)["artifactUpdate"]["artifact"]["parts"] == [
        {"text": "see"},
        {"raw": base64.b64encode(b"\x00\xff").decode(), "filename": "plan.png", "mediaType": "image/png"},
        {"data": {"sizes": ["S"]}, "mediaType": "application/json"},
    ]
    assert (tmp_path / "out/plan.png").read_bytes() == b"\x00\xff"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["send", "nobody", "hi"], "nobody"),
        (["send", "AGENT"], "nothing to send"),
        (["send", "AGENT", "hi", "--data", "{count: 2}"], "--data is not JSON"),
        (["send", "AGENT", "hi", "--data", "NaN"], "--data is not JSON"),
        (["send", "AGENT", "hi", "--file", "absent.pdf"], "Cannot read absent.pdf"),
        (["send", "AGENT", "hi", "--task", "absent"], "absent"),
        (["send", "AGENT", "caf\udce9"], "UTF-8"),
        (["tasks", "show", "absent"], "absent"),
        (["tasks", "watch", "absent"], "absent"),
        (["tasks", "cancel", "absent"], "absent"),
        (["tasks", "list", "--state", "sleeping"], "input-required"),
        (["db", "backup", "no/such/folder/copy.db"], "Cannot copy"),
        (["db", "backup", "."], "exists"),
    ],
)
def test_a_mistake_is_one_message(waybill, agent, words, said):
    result = waybill(*[agent if word == "AGENT" else word for word in words])
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ")
    assert said in result.stderr


def test_a_missing_server_and_a_wrong_key_say_what_to_set(waybill):
    assert "waybill serve" in waybill("tasks", "list", env={"WAYBILL_URL": f"http://127.0.0.1:{free_port()}"}).stderr
    assert "Set WAYBILL_KEY" in waybill("send", "any", "hi", env={"WAYBILL_KEY": "wrong"}).stderr


def test_an_agent_cannot_drive_the_terminal(waybill, server, scripted_agent):
    hostile = "\x1b]52;c;eA==\x07\x9b2J[red]"
    scripted_agent.on("SendStreamingMessage", task(), chunk(hostile), status("failed", hostile))
    name = server.register(scripted_agent)
    sent = waybill("send", name, "hi")
    task_id = sent.stderr.split()[1]
    for result in (sent, waybill("tasks", "show", task_id), waybill("tasks", "watch", task_id)):
        assert result.output.count(r"\x1b]52;c;eA==\x07\x9b2J[red]") == 2


def test_tasks_are_listed_shown_and_cancelled(waybill, server, sdk_agent):
    name = server.register(sdk_agent)
    done, running = server.send(name, "hello"), server.send(name, f"slow {uuid.uuid4()}", wait=False)
    listed = waybill("tasks", "list", "--agent", name).stdout.splitlines()
    assert [line.split()[0] for line in listed] == ["TASK", running["id"], done["id"]]
    completed = json.loads(waybill("tasks", "list", "--agent", name, "--state", "Completed", "--json").stdout)
    assert [each["id"] for each in completed["tasks"]] == [done["id"]]
    assert all(word in waybill("tasks", "show", done["id"]).stdout for word in (name, "completed", "hello"))
    assert waybill("tasks", "wait", running["id"], done["id"], "--any").exit_code == 0
    assert waybill("tasks", "wait", running["id"], done["id"], "--seconds", "0").exit_code == 1
    assert waybill("tasks", "cancel", running["id"]).exit_code == 0
    watched = waybill("tasks", "watch", running["id"])
    assert (watched.exit_code, "[canceled]" in watched.stderr) == (1, True)


def test_send_and_watch_resume_across_a_crash_with_no_gap_or_repeat(start_server, sdk_agent):
    server, gate = start_server(), uuid.uuid4().hex
    with launch(server, "send", server.register(sdk_agent), f"slow {gate}", stderr=subprocess.PIPE) as send:
        task_id = send.stderr.readline().split()[1]
        wait_for(lambda: server.api("GET", f"/tasks/{task_id}")["answer"]["text"] == "before ")
        with launch(server, "tasks", "watch", task_id, stderr=subprocess.PIPE) as watch:
            assert watch.stderr.readline().split()[1] == task_id
            server.kill()
            sdk_agent.release(gate)
            server.start()
            assert [(each.stdout.read().strip(), each.wait()) for each in (send, watch)] == [("before after", 0)] * 2


def test_a_backup_of_a_live_store_restores_with_its_secret_key(waybill, server, agent, tmp_path):
    done = server.send(agent, "keep me")
    restored = Server(tmp_path / "restored", config="registry = { probe_seconds = 0, refresh_seconds = 0 }")
    restored.data_dir.mkdir()
    result = waybill("db", "backup", restored.data_dir / "waybill.db")
    assert str(server.data_dir / "secret.key") in result.stderr
    assert [stat.S_IMODE(path.stat().st_mode) for path in restored.data_dir.iterdir()] == [0o600]
    shutil.copy(server.data_dir / "secret.key", restored.data_dir)
    with restored:
        again = restored.get_task(agent, done["id"])
    assert (state_of(again), text_of(again)) == ("completed", "keep me")


def test_a_held_task_is_approved_or_denied(waybill, server, sdk_agent):
    name = server.register(sdk_agent, approval=True)
    good, bad = (server.send(name, text)["id"] for text in ("good", "bad"))
    assert waybill("tasks", "list", "--held", "--agent", name).stdout.count("awaiting approval") == 2
    assert waybill("tasks", "approve", good).exit_code == 0
    assert waybill("tasks", "watch", good).stdout == "good\n"
    assert "rejected (denied)" in waybill("tasks", "deny", bad, "--reason", "Too dear.").stdout
    assert "Too dear." in waybill("tasks", "show", bad).stdout


def test_an_operator_steers_a_callers_task(waybill, server, agent):
    key = server.key()
    asking, stuck = (server.send(agent, "ask", key=key)["id"] for _ in range(2))
    assert "paused" in waybill("tasks", "pause", asking).stdout
    assert "paused" not in waybill("tasks", "resume", asking).stdout
    assert json.loads(waybill("tasks", "budget", asking, "--usd", "1.5", "--json").stdout)["budget"]["usd"] == 1.5
    waybill("tasks", "answer", asking, "red")
    assert text_of(server.wait_for_state(agent, asking, "completed", key=key)) == "You chose red"
    assert "with a person" in waybill("tasks", "take-over", stuck).stdout
    waybill("tasks", "finish", stuck, "By hand")
    assert text_of(server.wait_for_state(agent, stuck, "completed", key=key)) == "By hand"


def test_a_tree_shows_what_was_delegated(waybill, server, agent, sdk_agent):
    text = f"slow {uuid.uuid4()}"
    lead = server.register(sdk_agent)
    root = server.send(lead, text, wait=False)["id"]
    token = sdk_agent.wait_to_hear(text).message["metadata"]["waybill"]["parent"]
    first, second = (
        server.send(agent, said, metadata={"waybill": {"parent": token, "reason": f"to {said}"}})["id"]
        for said in ("echo", "fail")
    )
    lines = waybill("tasks", "tree", root).stdout.splitlines()
    assert lines[0].startswith(f"{lead}  working") and lines[0].endswith(root)
    assert lines[1].startswith(f"├─ {agent}  completed  subtask") and lines[1].endswith(first)
    assert lines[3].startswith(f"└─ {agent}  failed") and lines[3].endswith(second)
    assert [line.strip("│ ") for line in lines[2:3] + lines[4:]] == [
        "reason: to echo",
        "reason: to fail",
        "status: It went wrong.",
    ]
    assert [child["id"] for child in json.loads(waybill("tasks", "tree", root, "--export").stdout)["children"]] == [
        first,
        second,
    ]
    waybill("tasks", "cancel", root)


def test_send_and_show_print_the_warnings_stored_with_a_task(waybill, agent, monkeypatch):
    get = GatewayClient.get
    monkeypatch.setattr(GatewayClient, "get", lambda *given: get(*given) | {"warnings": ["`cost_usd` is not known."]})

    sent = waybill("send", agent, "chunks 1")
    shown = waybill("tasks", "show", sent.stderr.split()[1])

    assert (sent.exit_code, sent.stdout) == (0, "0 \n")
    assert all("Warning: `cost_usd` is not known." in result.stderr for result in (sent, shown))
