"""Commands and ACP agents as agents: real processes behind a real gateway."""

import base64
import json
import signal
import sys
import uuid
from pathlib import Path
from unittest.mock import AsyncMock

import psutil
import pytest

from a2a_wire.errors import NotDelivered
from a2a_wire.types import Part
from adapters.children.program import Program
from adapters.local.connector import Connector
from adapters.local.files import InputFolder
from adapters.local.pool import LocalAgents
from gateway.limits import Limits
from registry.policy import retired
from registry.registrar import new_record
from registry.settings import AgentSettings
from tests.adapters.test_servers import is_gone, said
from tests.conformance.running import assert_conforms
from tests.support.mcp_hosts import MODERN, Host
from tests.support.programs import ROOT
from tests.support.server import Server, error_of, state_of, text_of, user_message
from tests.support.waiting import eventually, wait_for

ACP_AGENT = [sys.executable, str(ROOT / "tests" / "support" / "acp_agent.py")]
SCRIPT = r"""#!/bin/sh
read -r word rest
case $word in
fail) echo half; echo "No such part." >&2; exit 3 ;;
toil) sh -c "trap '' TERM; sleep 600" & echo "$$ $! $TASK_INPUT"; wait ;;
leave) sleep 600 & echo $! ;;
flood) yes ;;
quiet) echo Working. >&2 ;;
env) env | cut -d= -f1 ;;
trace) set -x; test "$GIVEN" = "$PATH" ;;
count) ls "$TASK_INPUT" | wc -l; ls -i "$TASK_INPUT" | awk '{print $1}' | sort -u | wc -l ;;
swap) rmdir "$TASK_OUTPUT"; ln -s "$PWD" "$TASK_OUTPUT" ;;
deep) mkdir -p "$TASK_OUTPUT/$rest"; echo "$TASK_OUTPUT" >"$TASK_OUTPUT/$rest/where" ;;
files) cd "$TASK_INPUT"; ls; cat; mkdir "$TASK_OUTPUT/sub"; cat ./* >"$TASK_OUTPUT/sub/all.txt"
       ln -s "$0" "$TASK_OUTPUT/link"; ln -s "$PWD" "$TASK_OUTPUT/folder"; mkfifo "$TASK_OUTPUT/pipe" ;;
*) printf '%s|%s|%s\n' "$#" "$word" "$rest" ;;
esac
"""


def acp_table(name, *arguments, more=""):
    return f'[agents.{name}.acp]\ncommand = {json.dumps([*ACP_AGENT, *arguments])}\ncwd = "repo"\n{more}\n'


def prepare(folder):
    (folder / "repo").mkdir(parents=True)
    (folder / "report.sh").write_text(SCRIPT)
    (folder / "report.sh").chmod(0o755)
    (folder / "odd.sh").write_text("#!/no/such/shell\n")
    (folder / "odd.sh").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    config = 'egress = { allow = ["127.0.0.1"] }\nlimits = { requests_per_second = 0 }\n'
    config += '[agents.report]\ncommand = ["./report.sh"]\n'
    config += '[agents.narrow.command]\nrun = ["./report.sh"]\nprocesses = 1\noutput_bytes = 100_000\n'
    config += 'env = { GIVEN = "a-secret-token", PATH = "/usr/bin:/bin" }\n'
    config += '[agents.hasty.command]\nrun = ["./report.sh"]\nseconds = 0.2\n'
    config += '[agents.absent]\ncommand = ["./absent.sh"]\n[agents.odd]\ncommand = ["./odd.sh"]\n'
    config += acp_table("coder", more="sessions = 3")
    with Server(prepare(tmp_path_factory.mktemp("gateway")), config=config) as started:
        wait_for(lambda: started.api("GET", "/agents/coder")["card"]["version"] == "3.1", "the ACP agent's card")
        yield started


def new_id():
    return str(uuid.uuid4())


def first_output(gateway, agent, text, **message):
    """Starts a task, and gives its id and the first chunk of its answer."""
    task_id = gateway.send(agent, text, wait=False, **message)["id"]
    return task_id, wait_for(lambda: text_of(gateway.get_task(agent, task_id)), "the task's first output")


def whoami(gateway, agent="coder", also="", **message):
    return json.loads(text_of(gateway.send(agent, f"whoami {also}", **message)))


def noted(gateway, line):
    log = gateway.folder / "repo" / "log"
    wait_for(lambda: log.exists() and line in log.read_text().splitlines(), f"the agent to note {line!r}")


def history_of(task):
    return [part.get("text") for message in task["history"] for part in message["parts"]]


def usage_of(task):
    return task["metadata"]["waybill"]["usage"]


def file_part(name, content):
    return {"raw": base64.b64encode(content).decode(), "filename": name}


class TestCommand:
    def test_a_callers_text_is_its_input_and_reaches_no_shell_or_argument(self, gateway):
        task = gateway.send("report", "é $(touch made) `touch made`; --help")
        assert (state_of(task), text_of(task)) == ("completed", "0|é|$(touch made) `touch made`; --help\n")
        assert not (gateway.folder / "made").exists()

    def test_it_need_not_read_a_large_input(self, gateway):
        assert text_of(gateway.send("report", "a b\n" + "x" * 2_000_000)) == "0|a|b\n"

    def test_its_exit_status_fails_the_task_in_its_own_words(self, gateway):
        task = gateway.send("report", "fail")
        assert (state_of(task), text_of(task)) == ("failed", "half\n")
        assert said(task) == "The command exited with status 3.\nNo such part."

    def test_standard_error_is_progress_and_never_the_answer(self, gateway):
        task = gateway.send("report", "quiet")
        assert "Working." in history_of(task)
        assert gateway.api("GET", f"/tasks/{task['id']}")["answer"]["text"] == "The command succeeded, with no output."

    def test_files_go_in_and_out_through_its_folder(self, gateway):
        upload = gateway.request("POST", "/api/v1/files", content=b"C").json()["url"]
        parts = [{"text": "files"}, file_part("../../a b.txt", b"A"), file_part("a_b.txt", b"B"), {"data": {"n": 1}}]
        parts += [{"url": upload, "filename": "-up"}, {"url": (own := gateway.config.as_uri())}]
        answer, made = gateway.send("report", "", parts=parts)["artifacts"]
        lines = "".join(part["text"] for part in answer["parts"]).splitlines()
        assert lines == ["a_b-2.txt", "a_b.txt", "up", '{"n": 1}', own]
        assert made["parts"] == [file_part("sub/all.txt", b"BAC") | {"mediaType": "text/plain"}]

    def test_an_upload_that_is_named_many_times_takes_its_room_once(self, gateway):
        upload = {"url": gateway.request("POST", "/api/v1/files", content=b"C").json()["url"]}
        assert text_of(gateway.send("report", "", parts=[{"text": "count"}, *[upload] * 3])).split() == ["3", "1"]

    def test_an_output_folder_that_has_become_a_link_gives_no_files(self, gateway):
        assert said(gateway.send("report", "swap")) == "The command succeeded, with no output."

    def test_folders_of_any_depth_are_read_and_deleted(self, gateway):
        (made,) = gateway.send("report", "deep " + "a/" * 1100)["artifacts"]
        assert not Path(base64.b64decode(made["parts"][0]["raw"]).decode().strip()).parent.exists()

    def test_its_secrets_are_not_in_its_progress_or_failure_and_its_paths_are(self, gateway):
        task = gateway.send("narrow", "trace")
        assert "test ********** = /usr/bin:/bin" in said(task)
        assert "a-secret" not in json.dumps(task)

    def test_it_gets_only_its_own_variables(self, gateway):
        names = set(text_of(gateway.send("narrow", "env")).split()) - {"PWD", "SHLVL", "_"}
        assert names == {"GIVEN", "PATH", "TASK_INPUT", "TASK_OUTPUT"}

    def test_a_cancel_ends_its_group_and_frees_its_place(self, gateway):
        task_id, output = first_output(gateway, "narrow", "toil")
        *pids, folder = output.split()
        behind = gateway.send("narrow", "a b", wait=False)
        assert state_of(gateway.get_task("narrow", behind["id"])) == "submitted"
        assert state_of(gateway.call("narrow", "CancelTask", {"id": task_id})) == "canceled"
        gateway.wait_for_state("narrow", behind["id"], "completed")
        wait_for(lambda: all(is_gone(int(pid)) for pid in pids), "its group to end")
        assert not Path(folder).parent.exists()

    def test_what_it_leaves_running_ends_with_it(self, gateway):
        pid = int(text_of(gateway.send("report", "leave")))
        wait_for(lambda: is_gone(pid), "its child to end")

    def test_its_time_and_output_are_bounded(self, gateway):
        assert said(gateway.send("hasty", "toil")) == "The command was stopped at its limit of 0.2 s."
        assert said(gateway.send("narrow", "flood")) == "The command wrote more than its `output_bytes`, 100,000."

    def test_a_missing_program_is_named(self, gateway):
        assert "./absent.sh cannot be run" in gateway.logs
        assert "run odd.sh: No such file or directory. If it is a script, check" in said(gateway.send("odd", "a"))


class TestAcp:
    def test_a_conversation_is_a_session_that_no_other_caller_shares(self, gateway):
        context = new_id()
        first = gateway.send("coder", "one", contextId=context)
        assert "Plan:\n[>] Recall" in history_of(first)
        assert text_of(gateway.send("coder", "other", contextId=context, key=gateway.key())) == "You said: other"
        second = gateway.send("coder", "two", contextId=context)
        assert (text_of(first), text_of(second)) == ("You said: one", "You said: one, two")
        assert usage_of(first) == usage_of(second) == {"usd": 0.25, "tokens": 100}

    def test_a_file_is_edited_only_once_an_option_has_allowed_it(self, gateway):
        task = gateway.send("coder", "edit a.txt")
        assert (state_of(task), text_of(task)) == ("input-required", "")
        assert said(task).splitlines()[0] == "Permission is needed for: Write a.txt (edit)"
        for unclear in ("yes", "allow", "do not allow once"):
            reply = gateway.rpc("coder", "SendMessage", {"message": user_message(unclear, taskId=task["id"])})
            assert (error_of(reply), "Reject (reject)" in reply["error"]["message"]) == ("INVALID_PARAMS", True)
        assert not (gateway.folder / "repo/a.txt").exists()
        gateway.send("coder", " allow ONCE\r\n", taskId=task["id"])
        answer = gateway.api("GET", f"/tasks/{task['id']}")["answer"]
        assert (answer["text"], len(answer["files"])) == ("Written.", 1)
        assert "--- /dev/null\n+++ a.txt\n@@ -0,0 +1 @@\n+new\n" in text_of(gateway.get_task("coder", task["id"]))
        assert (gateway.folder / "repo/a.txt").read_text() == "new\n"

    def test_an_edit_that_is_rejected_leaves_no_diff(self, gateway):
        task = gateway.send("coder", "reject", taskId=gateway.send("coder", "edit b.txt")["id"])
        assert (state_of(task), text_of(task)) == ("completed", "Left alone.")

    @pytest.mark.parametrize("version", [MODERN, "2025-11-25"])
    async def test_a_permission_reaches_an_mcp_host_as_a_form(self, gateway, version):
        reply = {"action": "accept", "content": {"option": "once"}}
        answer = await Host(gateway, None, version).call("ask_coder", message=f"edit {version}", replies=[reply])
        assert answer.fields["text"] == "Written."
        assert answer.asked[0]["requestedSchema"]["properties"] == {
            "option": {
                "type": "string",
                "title": "Permission",
                "enum": ["once", "reject"],
                "enumNames": ["Allow once", "Reject"],
            }
        }

    def test_a_cancel_ends_the_turn_and_the_next_in_its_conversation_then_starts(self, gateway):
        context = new_id()
        task_id, _ = first_output(gateway, "coder", "toil c", contextId=context)
        behind = gateway.send("coder", "next", wait=False, contextId=context)
        assert state_of(gateway.call("coder", "CancelTask", {"id": task_id})) == "canceled"
        assert text_of(gateway.wait_for_state("coder", behind["id"], "completed")) == "You said: toil c, next"
        noted(gateway, "c canceled")

    def test_a_cancel_refuses_the_permission_that_stands(self, gateway):
        gateway.call("coder", "CancelTask", {"id": gateway.send("coder", "edit d.txt")["id"]})
        noted(gateway, "d.txt cancelled")

    @pytest.mark.parametrize(
        ("prompt", "state", "words"),
        [
            ("stop refusal", "rejected", "refused"),
            ("stop max_tokens", "failed", "limit of tokens"),
            ("stop end_turn", "completed", "no answer"),
            ("fail", "failed", "The glue is dry."),
        ],
    )
    def test_the_end_of_a_turn_decides_the_state(self, gateway, prompt, state, words):
        task = gateway.send("coder", prompt)
        assert (state_of(task), words in said(task)) == (state, True)

    def test_a_file_is_given_as_a_link_and_a_callers_url_only_as_text(self, gateway):
        parts = [{"text": "see"}, file_part("a.txt", b"inside"), {"url": (own := gateway.config.as_uri())}]
        assert text_of(gateway.send("coder", "", parts=parts)) == f"You said: see inside {own}"

    def test_it_is_offered_no_files_terminal_or_variables(self, gateway):
        found = whoami(gateway)
        assert (any(found["offered"]), found["read"]) == (False, "Method not found")
        assert set(found["env"]) - {"LC_CTYPE"} == {"PATH"}

    def test_sessions_are_bounded_and_one_that_was_closed_is_loaded_again(self, gateway):
        context = new_id()
        session = whoami(gateway, contextId=context)["session"]
        assert [whoami(gateway)["open"] for _ in range(4)][-2:] == [3, 3]
        noted(gateway, f"closed {session}")
        assert text_of(gateway.send("coder", "back", contextId=context)) == "You said: whoami , back"

    def test_a_process_that_dies_fails_its_tasks_and_its_sessions_are_loaded_again(self, gateway):
        context, pid = new_id(), whoami(gateway)["pid"]
        task_id, _ = first_output(gateway, "coder", "toil", contextId=context)
        asking = gateway.send("coder", "edit e.txt")
        psutil.Process(pid).kill()
        assert "not run again" in said(gateway.wait_for_state("coder", task_id, "failed"))
        assert "not run again" in said(gateway.wait_for_state("coder", asking["id"], "failed"))
        assert text_of(gateway.send("coder", "again", contextId=context)) == "You said: toil, again"


@pytest.mark.parametrize(("start", "cause"), [(b"#!/bin/sh\r\n", "line endings"), (b"\xef\xbb\xbf#!/bin/sh\n", "mark")])
def test_a_script_that_was_saved_on_windows_is_told_so(tmp_path, start, cause):
    (tmp_path / "run").write_bytes(start)
    (tmp_path / "run").chmod(0o755)
    with pytest.raises(NotDelivered, match=cause):
        Program.find(["./run"], {}, str(tmp_path))


@pytest.mark.parametrize("source", [{"command": ["true"]}, {"acp": {"command": ["true"], "cwd": "."}}])
def test_the_api_neither_takes_a_program_nor_shows_one(gateway, source):
    for method, path, body in [("POST", "", {"name": "new"} | source), ("PATCH", "/report", source)]:
        refused = gateway.request(method, f"/api/v1/agents{path}", json=body)
        assert (refused.status_code, "config file only" in refused.text) == (400, True)
    shown = json.dumps([gateway.api("GET", f"/agents/{name}") for name in ("report", "coder")])
    assert "report.sh" not in shown
    assert "acp_agent" not in shown


@pytest.mark.parametrize(
    ("agent", "scenario"),
    [
        ("report", {"prompt": "a b", "long": "toil", "failure": "fail"}),
        ("coder", {"prompt": "hi", "long": "toil", "failure": "fail", "question": "edit z", "answer": "once"}),
    ],
    ids=["command", "acp"],
)
async def test_each_kind_passes_the_conformance_suite(gateway, agent, scenario):
    await assert_conforms(gateway, agent, scenario)


async def test_files_of_one_name_are_each_saved_at_a_few_looks_at_the_disk(tmp_path, monkeypatch):
    looks, exists = [], Path.exists
    monkeypatch.setattr(Path, "exists", lambda path: looks.append(path) or exists(path))
    folder = InputFolder(tmp_path, None)
    saved = [await folder.save(Part(raw="QQ==", filename=name)) for name in ["a-3.txt", *["a.txt"] * 99]]
    assert ([path.name for path in saved[:4]], len(set(saved))) == (["a-3.txt", "a.txt", "a-2.txt", "a-4.txt"], 100)
    assert len(looks) < 300


def test_a_task_stays_within_reach_after_a_reload_that_breaks_its_command(tmp_path):
    with Server(prepare(tmp_path), config='[agents.report]\ncommand = ["./report.sh"]') as server:
        task_id, _ = first_output(server, "report", "toil")
        server.config.write_text('[agents.report]\ncommand = ["./mistyped"]')
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "[agents.report] will be tried again" in server.logs, "the reload")
        assert error_of(server.rpc("report", "SendMessage", {"message": user_message("a b")})) == "UNAVAILABLE"
        assert state_of(server.get_task("report", task_id)) == "working"
        assert state_of(server.call("report", "CancelTask", {"id": task_id})) == "canceled"


async def test_a_program_whose_table_has_left_the_settings_is_ended():
    connector = AsyncMock(Connector)
    agents = LocalAgents({"command": lambda *_: connector}, Limits())
    record = new_record("report", AgentSettings(command=["true"]), source="config")
    agents.connect(record, None)
    agents.changed(retired(record))
    await eventually(lambda: connector.aclose.await_count, "its connector to be closed")


def test_a_conversation_follows_its_caller_across_nodes_and_no_child_outlives_a_killed_one(tmp_path, postgres_url):
    folder = prepare(tmp_path / "shared")
    config = acp_table("coder").replace('"repo"', f'"{folder}/repo"')
    config += f'[agents.report]\ncommand = ["{folder}/report.sh"]\n'
    with (
        Server(tmp_path / "a", database=postgres_url, config=config) as first,
        Server(tmp_path / "b", database=postgres_url, config=config) as second,
    ):
        context = new_id()
        for node, word in ((first, "one"), (second, "two"), (first, "three")):
            task = node.send("coder", word, contextId=context)
            assert usage_of(task) == {"usd": 0.25, "tokens": 100}
        assert text_of(task) == "You said: one, two, three"
        asking = first.send("coder", "edit a.txt")
        assert "Written." in text_of(second.send("coder", "once", taskId=asking["id"]))

        acp = whoami(first, also="child")
        task_id, output = first_output(first, "report", "toil")
        *pids, inputs = output.split()
        first.kill()
        wait_for(lambda: all(is_gone(int(pid)) for pid in [*pids, acp["pid"], acp["child"]]), "every child to end")
        wait_for(lambda: not Path(inputs).parent.exists(), "the task's folder to be deleted")
        lost = second.wait_for_state("report", task_id, "failed")
        assert lost["metadata"]["waybill"]["terminationReason"] == "agent_lost_task"
        assert text_of(second.send("coder", "four", contextId=context)) == "You said: one, two, three, four"
