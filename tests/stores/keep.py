"""Writes small stores with one release, for every later release to open.

    python -m tests.stores.keep [--release FOLDER]

Run it once for each new migration. It writes these files, each with a .json beside it, and leaves alone any that exist:

    NNNN.sql                        SQLite after a clean stop, with a little of everything
    NNNN-encrypted.sql              the same with `encrypt_content`, and a task that a workspace has paid for
    NNNN-unfinished-sqlite.sql      after `kill -9`, with a task in every unfinished state
    NNNN-unfinished-postgresql.sql  the same on PostgreSQL
"""

import argparse
import contextlib
import json
import re
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.stores.unfinished import fill_and_kill
from tests.support.postgres import Cluster, find_postgres
from tests.support.programs import ROOT
from tests.support.scripted_agent import Head, ScriptedAgent, chunk, message, status, task
from tests.support.server import Server, user_message
from tests.support.team import STREAM
from tests.support.waiting import wait_for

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
registry = { refresh_seconds = 0, probe_seconds = 0 }
[limits]
requests_per_second = 0
waiting_seconds = 1e10
working_seconds = 1e10
reply_seconds = 1e10
unreachable_seconds = 1e10
silence_seconds = 1e10
stall_seconds = 1e10
"""
# No setting lets a task stay in a queue for over a day. So the first digit of its time limit, in hex, becomes a 9.
QUEUED_UNTIL = re.compile("(?<={})31".format(b'"until":'.hex()), re.IGNORECASE)
# A stored task goes on at the address that it began with, so a test must be able to listen there again. These ports are
# below those that other tests are given.
AGENT_PORTS = {"": 14870, "-unfinished-sqlite": 14871, "-unfinished-postgresql": 14872, "-encrypted": 14873}


def revisions(release=ROOT):
    return sorted(path.name.partition("_")[0] for path in (release / "foundation/migrations/versions").glob("*.py"))


def kept_revisions():
    """Those that releases ended on, and the newest, so that its tests fail until its stores have been written."""
    return sorted({path.name[:4] for path in FOLDER.glob("*.sql")} | {revisions()[-1]})


@contextlib.contextmanager
def agent_at(port):
    """A scripted agent at this port. It waits while another test has the port."""
    agent = ScriptedAgent(port=port)

    def listens():
        with contextlib.suppress(OSError):
            return agent.start()

    wait_for(listens, f"port {port} to be free")
    try:
        yield agent
    finally:
        agent.stop()


def fill_and_stop(server, agent):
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
    server.stop()
    events = {name: tree["events"] for name, tree in exports.items()}
    return {"port": agent.port, "key": key, "tasks": tasks, "events": events}


def fill_encrypted(server, agent):
    """Gives a key, and the answers to its requests that a later release must give too."""
    server.api("PUT", "/workspaces/finance", {"monthlyUsd": 50})
    server.register(agent, "ledger", workspace="finance", priceUsd=0.25)
    key = server.key("clerk", workspace="finance")
    agent.on(STREAM, task("working"), chunk("It is "), chunk("overdue", append=True), status("completed"))
    done = server.send("ledger", "Look up invoice 4711", key=key, contextId="order-7")
    wait_for(lambda: server.api("GET", "/tasks?q=invoice", key=key)["tasks"], "the task's words to be indexed")
    paths = ["/tasks?q=invoice", f"/tasks/{done['id']}/export", "/usage?since=2020-01-01", "/workspaces/finance"]
    answers = {path: server.api("GET", path, key=key) for path in paths}
    server.stop()
    return {"key": key, "answers": answers}


def dump(server, database_url):
    """The store as lines of plain SQL."""
    if database_url:
        command = [find_postgres() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", database_url]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        # Comments, psql's own commands and session settings differ between versions of PostgreSQL.
        return [line for line in lines if line and not line.startswith(("--", "\\", "SET "))]
    with contextlib.closing(sqlite3.connect(server.data_dir / "waybill.db")) as store:
        return [line.rstrip() for statement in store.iterdump() for line in statement.splitlines()]


def restore(name, server, database_url=None):
    """Loads a kept store for a server that has not started yet."""
    script = (FOLDER / f"{name}.sql").read_text()
    if database_url:
        with psycopg.connect(database_url) as connection:
            connection.execute(script)
    else:
        server.data_dir.mkdir()
        with contextlib.closing(sqlite3.connect(server.data_dir / "waybill.db")) as store:
            store.executescript(script)


def keep(release, suffix, fill, database_url=None, config=CONFIG):
    path = FOLDER / f"{revisions(release)[-1]}{suffix}.sql"
    if path.exists():
        print(f"{path.name} exists, and is left as it is.")
        return
    environment = ENVIRONMENT | {"PYTHONPATH": str(release)}
    with (
        tempfile.TemporaryDirectory() as folder,
        agent_at(AGENT_PORTS[suffix]) as agent,
        Server(folder, database=database_url, config=config, env=environment) as server,
    ):
        expected = fill(server, agent)
        path.write_text(QUEUED_UNTIL.sub("39", "\n".join(dump(server, database_url))) + "\n")
    path.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n")
    print(f"Wrote {path.name}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--release", type=Path, default=ROOT, help="a checkout of the release; by default this one")
    release = parser.parse_args().release.resolve()
    if not (programs := find_postgres()):
        parser.error("PostgreSQL is not installed, and one of the stores needs it.")
    keep(release, "", fill_and_stop)
    keep(release, "-encrypted", fill_encrypted, config="encrypt_content = true" + CONFIG)
    keep(release, "-unfinished-sqlite", fill_and_kill)
    with Cluster(programs) as cluster:
        keep(release, "-unfinished-postgresql", fill_and_kill, cluster.new_database())


if __name__ == "__main__":
    main()
