"""Checks a coding agent that a gateway of its own starts, and drives over ACP."""

import json
import tempfile
import uuid
from pathlib import Path
from typing import Any

from examples.frameworks.harness.checks import Services, check
from examples.frameworks.harness.clients import run_command
from examples.frameworks.harness.model import in_stock
from examples.frameworks.harness.programs import variables_in
from waybill.client import GatewayClient
from waybill.demo.gateway import start_gateway


def check_coder(services: Services, script: Path) -> str:
    """It must remember a conversation, also once its session has been closed, and edit only with permission."""
    model = services.model
    model.refused.clear()
    with tempfile.TemporaryDirectory(prefix="waybill-example-") as home:
        (project := Path(home, "project")).mkdir()
        variables = variables_in(home, script) | {"MODEL_URL": model.url, **model.as_proxy}
        config = f"[agents.coder.acp]\ncommand = {json.dumps(['sh', str(script)])}\ncwd = {json.dumps(str(project))}\n"
        config += "sessions = 1\n" + "".join(f"env.{name} = {json.dumps(value)}\n" for name, value in variables.items())
        with start_gateway(config) as gateway:
            caller = gateway.admin()
            check(run_command(caller, "agents", "refresh", "coder").returncode == 0, gateway.log())
            context = str(uuid.uuid4())
            _check_answer(_send(caller, "Is P-1 there?", "--context", context), in_stock(["P-1"]))
            _check_answer(_send(caller, "And P-2?", "--context", context), in_stock(["P-1", "P-2"]))
            _check_edit(caller, project / "order.txt")
            _check_answer(_send(caller, "And P-3?", "--context", context), in_stock(["P-1", "P-2", "P-3"]))
    check(not model.refused, f"It tried to reach {', '.join(model.refused)}. Turn that off in offline.env.")
    return "remembers three turns, and edits only with permission"


def _check_edit(caller: GatewayClient, file: Path) -> None:
    file.write_text("steel\n", encoding="utf-8")
    for option, expected in (("Reject", "steel\n"), ("Allow once", "zinc\n")):
        task = _send(caller, f"Change steel to zinc in {file}")["task"]
        check(task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED", f"It did not ask: {task['status']}")
        check(file.read_text(encoding="utf-8") == "steel\n", "It changed the file before it had an answer.")
        answer = _send(caller, option, "--task", task["id"])["answer"]
        check(file.read_text(encoding="utf-8") == expected, f"After {option!r} the file should hold {expected!r}.")
        check(len(answer["files"]) == (expected == "zinc\n"), f"After {option!r} its diffs were {answer['files']}.")


def _check_answer(record: Any, expected: str) -> None:
    check(record["answer"]["text"] == expected, f"It should say {expected!r}: {record['task']}")
    check("usage" in record["task"].get("metadata", {}).get("waybill", {}), "Its tokens were not reported.")


def _send(caller: GatewayClient, text: str, *options: str) -> Any:
    """Gives the gateway's record of the task."""
    sent = run_command(caller, "send", "coder", text, *options)
    tasks = caller.get("/api/v1/tasks")["tasks"]
    check(bool(tasks), f"`waybill send` made no task: {sent.stderr}")
    return caller.get(f"/api/v1/tasks/{tasks[0]['id']}")
