"""Writes a small store with this release, for every later release to open.

    python -m tests.stores.keep

Run it once for each new migration. The result is named after the migration, and is never written again.
"""

import json
import sqlite3
import tempfile
from pathlib import Path

from tests.support.scripted_agent import Head, ScriptedAgent, chunk, message, status, task
from tests.support.server import Server, user_message

FOLDER = Path(__file__).parent
ENVIRONMENT = {
    "WAYBILL_ADMIN_KEY": "the-admin-key-of-the-kept-stores-0123456789",
    "WAYBILL_SECRET_KEY": "the-secret-key-of-the-kept-stores-0123456789",
}
# A kept store grows old, and nothing in it may be pruned or time out for that.
CONFIG = """
retention_days = 36500
audit = { retention_days = 0 }
egress = { allow = ["127.0.0.1"] }
limits = { waiting_seconds = 1e10 }
registry = { refresh_seconds = 0, probe_seconds = 0 }
"""
STREAM = "SendStreamingMessage"


def fill(server, agent):
    """Gives what a later release must find."""
    server.register(agent, "supplier", auth={"bearer": "the-agents-secret"}, priceUsd=0.25)
    server.register(agent, "careful", approval=True)
    key = server.key("buyer")
    agent.on(STREAM, task("input-required", "How many?"))
    agent.on(STREAM, task("working"), chunk("4 "), chunk("euros", append=True), status("completed", "Done."))
    agent.on(STREAM, task("completed", metadata={"waybill": {"handoff": {"to": "human"}}}))
    agent.on(STREAM, message("Hello.")).on("POST /hook", Head(200))
    hook = {"url": f"{agent.url}/hook", "id": "hook", "token": "the-hooks-token"}
    params = {
        "message": user_message("Quote bolts", contextId="order-7"),
        "configuration": {"taskPushNotificationConfig": hook},
    }
    asked = server.call("supplier", "SendMessage", params, key=key)["task"]
    token = agent.calls(STREAM)[0].params["message"]["metadata"]["waybill"]["parent"]
    parts = [{"data": {"exact": 9007199254740993}}, {"raw": "AAEC"}]
    child = server.send("careful", "", key=key, parts=parts, metadata={"waybill": {"parent": token, "reason": "check"}})
    server.api("POST", f"/tasks/{child['id']}/approve")
    server.wait_for_state("careful", child["id"], "completed", key=key)
    with_person = server.send("supplier", "Complain", key=key, wait=False)
    server.send("supplier", "Greet", key=key)
    held = server.send("careful", "Spend", key=key)
    ids = {"asked": asked["id"], "child": child["id"], "withPerson": with_person["id"], "held": held["id"]}
    exports = {name: server.api("GET", f"/tasks/{task_id}/export") for name, task_id in ids.items()}
    tasks = {name: server.api("GET", f"/tasks/{task_id}")["task"] for name, task_id in ids.items()}
    return {"key": key, "tasks": tasks, "events": {name: tree["events"] for name, tree in exports.items()}}


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedAgent() as agent,
        Server(folder, config=CONFIG, env=ENVIRONMENT) as server,
    ):
        expected = fill(server, agent)
        server.stop()
        store = sqlite3.connect(server.data_dir / "waybill.db")
        (revision,) = store.execute("SELECT version_num FROM alembic_version").fetchone()
        with (FOLDER / f"{revision}.sql").open("x") as dump:
            dump.writelines(f"{line.rstrip()}\n" for statement in store.iterdump() for line in statement.splitlines())
        (FOLDER / f"{revision}.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
