"""What earlier releases stored opens, whole, in this one."""

import json

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import adapters.tools.handles  # noqa: F401
import waybill.assembly  # noqa: F401 - between them, these declare every table
from foundation.schema import metadata
from tests.stores.keep import CONFIG, ENVIRONMENT, FOLDER, agent_at, kept_revisions, restore
from tests.support.scripted_agent import chunk, status
from tests.support.server import Server, state_of, text_of
from tests.support.team import STREAM


async def test_the_migrations_build_exactly_the_declared_tables(database):
    assert (
        await database.read(lambda connection: compare_metadata(MigrationContext.configure(connection), metadata)) == []
    )


@pytest.mark.parametrize("revision", kept_revisions())
def test_a_store_from_each_release_opens_and_its_tasks_go_on(tmp_path, revision):
    kept = json.loads((FOLDER / f"{revision}.json").read_text())
    server, key, tasks = Server(tmp_path, config=CONFIG, env=ENVIRONMENT), kept["key"], kept["tasks"]
    restore(revision, server)
    # The first store did not note its agent's port. Its tasks follow the agent to a new one.
    with agent_at(kept.get("port")) as scripted_agent, server:
        for name, task in tasks.items():
            assert server.api("GET", f"/tasks/{task['id']}", key=key)["task"] == task
            assert server.api("GET", f"/tasks/{task['id']}/export", key=key)["events"] == kept["events"][name]
        tree = server.api("GET", f"/tasks/{tasks['asked']['id']}/tree", key=key)
        assert ([child["reason"] for child in tree["children"]], tree["spent"]["usd"]) == (["check"], 0.25)
        assert server.call("careful", "ListTasks", {"pageSize": 1}, key=key)["totalSize"] == 2
        assert "task.approve" in {entry["action"] for entry in server.api("GET", "/audit")["entries"]}

        hook = {"taskId": tasks["asked"]["id"], "id": "hook"}
        assert server.call("supplier", "GetTaskPushNotificationConfig", hook, key=key)["token"] == "the-hooks-token"
        # The webhook's port may be somebody else's by now.
        server.call("supplier", "DeleteTaskPushNotificationConfig", hook, key=key)
        if "port" not in kept:
            server.api("PATCH", "/agents/supplier", {"url": scripted_agent.url, "auth": None})
        scripted_agent.on(STREAM, chunk("500 bolts"), status("completed"))
        assert text_of(server.send("supplier", "500", key=key, taskId=tasks["asked"]["id"])) == "500 bolts"
        assert scripted_agent.calls(STREAM)[0].params["message"]["taskId"] == "remote-task"
        assert server.api("POST", f"/tasks/{tasks['held']['id']}/deny")["state"] == "rejected"
        assert (
            state_of(server.api("POST", f"/tasks/{tasks['withPerson']['id']}/finish", {"text": "Sorry."})["task"])
            == "completed"
        )


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*-encrypted.sql")))
def test_an_encrypted_store_from_each_release_is_read_searched_and_summed_as_before(tmp_path, name):
    kept, script = json.loads((FOLDER / f"{name}.json").read_text()), (FOLDER / f"{name}.sql").read_text().lower()
    assert "overdue" in json.dumps(kept) and "overdue" not in script and b"overdue".hex() not in script
    server = Server(tmp_path, config=CONFIG, env=ENVIRONMENT)
    restore(name, server)
    with server:
        assert {path: server.api("GET", path, key=kept["key"]) for path in kept["answers"]} == kept["answers"]
