"""With `encrypt_content`, nothing that a caller or an agent has said can be read from the store or a backup."""

import base64
import contextlib
import hashlib
import json
import shutil
import sqlite3
import subprocess
import uuid

import pytest
from sqlalchemy import insert, select, text

from foundation import encryption
from foundation.content import conversion, state
from foundation.content.cipher import MARK
from foundation.content.columns import DAMAGED
from foundation.database import Database
from foundation.encryption import ContentEncryption
from foundation.engines import postgres_engine
from gateway.store.tables import contexts
from registry.conformance_store import ConformanceStore
from tests.support.postgres import find_postgres
from tests.support.scripted_agent import Error, chunk, message, status, task
from tests.support.server import state_of, text_of
from tests.support.team import Team
from tests.support.waiting import wait_for

PLANT = "xyzzyplugh"
FILE = PLANT.encode() * 30_000
KEY = bytes(32)


def plant(team):
    """Says PLANT in every way that reaches the store. Gives a function that checks that all of it can still be read."""
    server, key, name, tag = team.server, team.key, team.member(captureSeconds=600), uuid.uuid4().hex[:8]
    context, hook = f"{PLANT}-{tag}", {"id": PLANT, "url": f"{team.agent.url}/{PLANT}"}

    def send(words, *steps, agent=name, more=(), **fields):
        team.scripts[said := f"{PLANT} {words} {tag}"] = [list(steps)]
        return server.send(agent, "", key=key, parts=[*more, {"text": said}], **fields)

    kind = {"Content-Type": f"text/{PLANT}"}
    upload = server.request("POST", f"/api/v1/files?name={PLANT}{tag}", key=key, content=FILE, headers=kind).json()
    parts = [{"url": upload["url"]}, {"raw": base64.b64encode(FILE).decode()}, {"data": {PLANT: PLANT}}]
    linked = {"artifactId": "f", "parts": [{"url": f"{team.agent.url}/{PLANT}"}]}
    steps = task(context=PLANT, artifacts=[linked]), chunk(PLANT, context=PLANT), status("completed", context=PLANT)
    same = {"messageId": str(uuid.uuid4()), "contextId": context, "metadata": {"waybill": {"reason": PLANT}}}
    done = send("done", *steps, more=parts, **same)
    asking = send("asking", task("input-required", PLANT, id=PLANT))
    send("direct", message(PLANT))
    team.scripts[PLANT] = [[Error(-32602, PLANT)]] * 2  # It is tried again without a context id.
    with pytest.raises(AssertionError, match=PLANT):
        server.send(name, PLANT, key=key)
    denied = send("held", agent=team.member(approval=True), wait=False)
    team.show_when(denied, hold="approval")
    assert team.act(denied, "deny", {"reason": PLANT}).is_success
    server.call(name, "CreateTaskPushNotificationConfig", {"taskId": done["id"], **hook}, key=key)

    def check():
        assert server.get_task(name, done["id"], key=key) == done and text_of(done) == PLANT
        assert PLANT in json.dumps(server.api("GET", f"/tasks/{done['id']}/wire")["exchanges"][0]["reply"])
        assert send("done", more=parts, **same)["id"] == done["id"]
        assert PLANT in json.dumps(team.show(denied)["task"]["status"])
        assert state_of(server.get_task(name, asking["id"], key=key)) == "input-required"
        ranged = server.request("GET", upload["url"], key=key, headers={"Range": "bytes=65530-131080"})
        assert (ranged.content, ranged.headers["ETag"]) == (FILE[65530:131081], f'"{upload["sha256"]}"')
        named = {"taskId": done["id"], "id": PLANT}
        assert server.call(name, "GetTaskPushNotificationConfig", named, key=key)["url"] == hook["url"]
        row = server.api("GET", f"/tasks?contextId={context}", key=key)["tasks"][-1]
        assert row["contextId"] == context and PLANT in row["summary"]
        wait_for(lambda: server.api("GET", f"/tasks?q={PLANT}+{tag}", key=key)["total"] == 4)
        team.scripts["again"] = [[task("completed", context=PLANT)]]
        server.send(name, "again", key=key, contextId=context)
        assert team.deliveries({"text": "again"})[-1].params["message"]["contextId"] == PLANT

    return check


def traces(server, *more):
    """The places that show PLANT, in any encoding that the store uses, or the plain hash of the planted file."""
    places = {path.name: path.read_bytes() for path in [*server.data_dir.rglob("*"), *more] if path.is_file()}
    if url := server.env.get("WAYBILL_DATABASE"):
        places["dump"] = subprocess.run([find_postgres() / "pg_dump", url], capture_output=True, check=True).stdout
    forms = [PLANT.encode(), base64.b64encode(FILE[:30]), hashlib.sha256(FILE).hexdigest().encode()]
    forms += [form.hex().encode() for form in forms]
    return [name for name, content in places.items() if any(form in content for form in forms)]


def stored_events(server):
    with contextlib.closing(sqlite3.connect(server.data_dir / "waybill.db")) as store:
        return set(store.execute("SELECT * FROM events"))


def restart(server, until, **variables):
    seen = server.logs.count(until)
    server.env |= variables
    server.restart()
    wait_for(lambda: server.logs.count(until) > seen, until)


def test_a_store_is_converted_and_then_shows_nothing_until_it_is_converted_back(
    start_server, database_url, scripted_agent, tmp_path
):
    server = start_server(database=database_url, config='egress.allow = ["127.0.0.1"]\nlimits.requests_per_second = 0')
    team = Team(server, scripted_agent)
    check_older = plant(team)
    deleted = team.send(team.member(), [task("completed", PLANT * 5000)])
    server.api("DELETE", f"/tasks/{deleted['id']}")
    assert traces(server)

    restart(server, "content is now encrypted", WAYBILL_ENCRYPT_CONTENT="true")
    assert traces(server) == []
    check_newer = plant(team)
    check_older()
    check_newer()
    assert traces(server) == []
    if database_url:
        return

    assert server.cli("db", "backup", tmp_path / "copy.db").returncode == 0
    assert traces(server, tmp_path / "copy.db") == []
    server.stop()
    old_key = (server.data_dir / "secret.key").read_text().strip()
    shutil.rmtree(server.data_dir / "files")
    shutil.copy(tmp_path / "copy.db", server.data_dir / "waybill.db")
    keys = {"WAYBILL_SECRET_KEY": "another-secret-key-0123456789", "WAYBILL_PREVIOUS_SECRET_KEY": old_key}
    before = stored_events(server)
    restart(server, "Waybill is serving", **keys)
    check_older()
    assert before and before <= stored_events(server)  # The new key has rewritten none.
    restart(server, "content is now decrypted", WAYBILL_ENCRYPT_CONTENT="false")
    check_older()
    check_newer()
    assert traces(server)


def remember(context_id, remote):
    row = {"context_id": context_id, "caller_id": "alice", "agent_id": "desk", "remote": remote}
    return lambda connection: connection.execute(insert(contexts), row).close()


def stored(connection):
    return connection.execute(text("SELECT context_id, remote FROM contexts")).all()


def readable(connection):
    return dict(connection.execute(select(contexts.c.context_id, contexts.c.remote)).all())


async def test_a_conversion_goes_on_from_where_it_stopped_and_both_forms_are_found(database, monkeypatch):
    monkeypatch.setattr(conversion, "ROWS_AT_ONCE", 2)
    names = {f"name {number}": b"old" for number in range(5)} | {"\x02odd": b"old", str(uuid.uuid4()): b""}
    for name, remote in names.items():
        await database.write(remember(name, remote))
    await ContentEncryption(database, KEY, True).prepare()
    await database.write(remember("name 4", b"new"))
    while not await database.read(lambda each: (now := state.read_state(each)).step == "contexts" and now.last_key):
        await database.write(conversion.convert_page)
    assert {remote[:2] for _, remote in await database.read(stored)} >= {MARK, b"ol"}
    for name in names:
        query = select(contexts.c.context_id).where(contexts.c.context_id == name)
        assert await database.read(lambda connection, query=query: connection.scalar(query)) == name

    await ContentEncryption(database, KEY, None).prepare()
    while await database.write(conversion.convert_page):
        pass
    rows = await database.read(stored)
    assert len(rows) == len(names) and not any(word in str(rows) for word in ("name", "odd", "old", "new"))
    assert await database.read(readable) == names | {"name 4": b"new"}


async def test_a_value_that_has_been_altered_is_read_as_damaged(database):
    await ContentEncryption(database, KEY, True).prepare()
    await database.write(remember("one", b"words"))
    ((_, value),) = await database.read(stored)
    altered = {"value": value[:-1] + bytes([value[-1] ^ 1])}
    await database.write(lambda each: each.execute(text("UPDATE contexts SET remote = :value"), altered).close())
    assert await database.read(readable) == {"one": DAMAGED}


async def test_a_conformance_report_is_encrypted_since_it_quotes_the_agent(database):
    await ContentEncryption(database, KEY, True).prepare()
    runs = ConformanceStore(database)
    await runs.finish("desk", await runs.claim("desk", 0), PLANT.encode(), judged=True)
    rows = await database.read(lambda connection: connection.execute(text("SELECT * FROM conformance_runs")).all())
    assert PLANT not in str(rows) and (await runs.latest("desk"))[1:] == (PLANT.encode(),) * 2
    assert await runs.claim("desk", 0)


async def test_every_node_encrypts_for_as_long_as_one_wants_it(postgres_url, monkeypatch):
    first, second = (Database(postgres_engine(postgres_url)) for _ in range(2))
    async with first.open(), second.open():
        await ContentEncryption(second, KEY, None).prepare()
        await ContentEncryption(first, KEY, True).prepare()
        await second.write(remember("unset", b"words"))
        await ContentEncryption(second, KEY, False).prepare()
        await second.write(remember("against", b"words"))
        assert [remote[:2] for _, remote in await first.read(stored)] == [MARK, MARK]

        lapsed = (await first.read(state.read_state)).wanted_until + 1
        for module in (encryption, state):
            monkeypatch.setattr(module, "now_us", lambda: lapsed)
        await ContentEncryption(second, KEY, False).prepare()
        while await first.write(conversion.convert_page) and await second.write(conversion.convert_page):
            pass
        assert sorted(await first.read(stored)) == [("against", b"words"), ("unset", b"words")]
