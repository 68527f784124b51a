"""`capture_seconds`: what is kept of an exchange, and what never is."""

import base64
import json
import re

import pytest
from sqlalchemy import func, insert, select

from a2a_wire.capture import END_FRAMES, FRAME_BYTES, Capture
from a2a_wire.framing import SseFramer
from foundation.credentials import STARS
from gateway.capture.credentials import CredentialFinder
from gateway.capture.redaction import redacted_reply
from gateway.repairs import REPAIRS
from gateway.store import captures
from gateway.store.maintenance import delete_tasks
from gateway.store.tables import captures as table
from gateway.store.tables import tasks
from gateway.store.task_counts import TaskCounts
from tests.support.programs import ROOT
from tests.support.scripted_agent import CUT, Head, Hold, chunk, message, status, task
from tests.support.server import text_of
from tests.support.waiting import wait_for

SEND = "SendStreamingMessage"
SECRET = "s3cr3t/of+the-agent-0123456789"


def wire_of(server, task, **options):
    return server.api("GET", f"/tasks/{task['id']}/wire", **options)


def texts(exchange):
    return [frame["text"] for frame in exchange["reply"]["frames"]]


def sse(result):
    return b"data: %b\n\n" % json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}).encode()


def captured(*chunks):
    capture, framer = Capture(lambda: 0), SseFramer(1 << 30)
    capture.replied(200, [("X-Note", "ann@example.com")])
    for data in chunks:
        list(capture.feed(framer, data))
    return capture


def kept(capture, *, screened=False):
    return redacted_reply(capture, capture.frames(), CredentialFinder([SECRET]), screened=screened)


def test_a_stream_is_kept_byte_for_byte_with_each_frames_repairs(each_server, scripted_agent):
    odd = b": hello\r\n\r\nevent: x\r\n" + sse({"status_update": status("working")["statusUpdate"]})
    frames = [odd, sse(message("Hi")), sse(chunk("a", append=True))]
    scripted_agent.on(SEND, b"".join(frames)[:50], b"".join(frames)[50:] + b"data: {", CUT)
    scripted_agent.on("SubscribeToTask", task("completed", artifact="a"))
    done = each_server.send(each_server.register(scripted_agent, captureSeconds=60), "Hello")
    wire = wait_for(lambda: (found := wire_of(each_server, done))["exchanges"][-1]["seconds"] and found)

    first, second = wire["exchanges"]
    assert first["request"]["body"]["text"].count("Hello") == 1
    assert texts(first) == [*(frame.decode() for frame in frames), "data: {"]
    repairs = [frame["repairs"] for frame in first["reply"]["frames"]]
    assert repairs == [["wrapper", "no_task_first"], ["message_in_task"], ["append_to_nothing"], []]
    assert (first["repairs"], "LinkBroken" in first["outcome"]) == (["stream_broke"], True)
    assert (second["number"], second["operation"]) == (2, "subscribe")
    assert wire["repairs"] == ["wrapper", "no_task_first", "message_in_task", "append_to_nothing", "stream_broke"]


def test_without_capture_a_task_still_lists_its_repairs(server, scripted_agent):
    scripted_agent.on(
        SEND, task(), chunk("a", append=True), {"statusUpdate": {"taskId": "remote-task", "status": "completed"}}
    )
    done = server.send(server.register(scripted_agent), "Hello")
    assert {"append_to_nothing", "shape"} <= set(server.api("GET", f"/tasks/{done['id']}")["repairs"])
    wire = wire_of(server, done)
    assert (wire["exchanges"], "capture_seconds=3600" in wire["note"]) == ([], True)


@pytest.mark.parametrize(
    "auth",
    [
        {"bearer": SECRET},
        {"apiKey": {"value": SECRET, "name": "k", "location": "query"}},
        {"basic": {"username": "ann", "password": SECRET}},
    ],
    ids=["bearer", "query", "basic"],
)
def test_no_credential_is_kept_even_if_the_agent_echoes_them_all(server, scripted_agent, auth):
    def echo(request):
        said = json.dumps([request.path, request.headers, request.params, SECRET])
        yield Head(200, {"Set-Cookie": "session=cookie-0123456789", "X-Echo": SECRET})
        yield from (task(), chunk(said + " cookie-0123456789"), status("completed"))

    settings = {"auth": auth, "identity": "signed", "forwardHeaders": ["X-Mine"], "headers": {"X-Team": "team-0123456"}}
    agent = server.register(scripted_agent.on(SEND, echo), captureSeconds=60, **settings)
    upload = server.request("POST", "/api/v1/files?name=a", content=b"a").json()["url"]
    done = server.send(agent, "", parts=[{"url": upload}], headers={"X-Mine": "mine-0123456789"})

    sent, wire = scripted_agent.calls(SEND)[0], wire_of(server, done)
    said = sent.params["message"]
    secrets = [
        *("s3cr3t", "cookie-0123", "mine-0123", "team-0123", base64.b64encode(f"ann:{SECRET}".encode()).decode()),
        sent.headers["waybill-identity"].rpartition(".")[2],
        said["metadata"]["waybill"]["parent"].rpartition(".")[2],
        said["parts"][0]["url"].rpartition("/")[2],
    ]
    assert [secret for secret in secrets if secret in json.dumps(wire)] == []
    assert "s3cr3t" in text_of(done) and STARS in texts(wire["exchanges"][0])[1]


def test_an_echo_in_pieces_or_in_escapes_is_withheld_and_a_cut_leaves_no_start_of_one():
    pieces = ["It is ", *re.findall("...", SECRET), " Bye."]
    reply = kept(captured(*(sse(chunk(piece)) for piece in pieces)))
    assert [bool(frame.withheld) for frame in reply.frames] == [False, *[True] * 10, False]

    escaped = sse(chunk("@")).replace(b"@", "".join(f"\\u{ord(each):04x}" for each in SECRET).encode())
    assert kept(captured(escaped)).frames[0].withheld
    (cut,) = kept(captured(b"data: " + b"x" * (FRAME_BYTES - 14) + SECRET.encode() + b"\n\n")).frames
    assert (cut.cut, cut.text[-3:], cut.size) == (True, "xxx", FRAME_BYTES + 24)


def test_a_screened_reply_keeps_only_the_protocols_own_words():
    data = {"data": {"ann@example.com": 4111111111111111}}
    odd = {"message": {"role": "ROLE_AGENT", "parts": [{"text": "ann@"}, data], "messageId": "example.com"}}
    reply = kept(captured(sse(odd), b"data: ann@example.com\n\n"), screened=True)
    assert not re.search("ann|example|4111", reply.model_dump_json())
    outline = {"role": "ROLE_AGENT", "parts": [{"text": "…"}, {"…": "…"}], "messageId": "…"}
    assert json.loads(reply.frames[0].text)["result"] == {"message": outline}


def test_a_long_stream_keeps_both_its_ends():
    frames = kept(captured(*(b"data: %d\n\n" % number for number in range(2000)))).frames
    assert (len(frames), frames[0].text, frames[-1].text) == (2 * END_FRAMES, "data: 0\n\n", "data: 1999\n\n")
    assert [(place, frame.omitted_before) for place, frame in enumerate(frames) if frame.omitted_before] == [
        (250, 1500)
    ]


def test_a_publisher_reads_only_its_own_agents_part_of_a_task(server, scripted_agent, sdk_agent):
    publisher, caller = server.key(role="publisher"), server.key()
    body = {"url": scripted_agent.url, "name": "captured-first", "captureSeconds": 60}
    server.api("POST", "/agents", body, key=publisher)
    handoff = {"waybill": {"handoff": {"to": server.register(sdk_agent, captureSeconds=60)}}}
    scripted_agent.on(SEND, task(), status("completed", metadata=handoff))
    done = server.send("captured-first", "hello", key=caller)
    assert len({each["agent"] for each in wire_of(server, done)["exchanges"]}) == 2
    assert {each["agent"] for each in wire_of(server, done, key=publisher)["exchanges"]} == {"captured-first"}
    assert server.request("GET", f"/api/v1/tasks/{done['id']}/wire", key=caller).status_code == 403


def test_an_open_stream_is_shown_and_so_is_its_cancel(server, scripted_agent):
    scripted_agent.on(SEND, task(), Hold()).on("CancelTask", task("canceled"))
    agent = server.register(scripted_agent, captureSeconds=60)
    started = server.send(agent, "Hello", wait=False)
    (opened,) = wait_for(
        lambda: [each for each in wire_of(server, started)["exchanges"] if each["reply"] and texts(each)]
    )
    assert (opened["seconds"], "still open" in opened["outcome"]) == (None, True)
    server.call(agent, "CancelTask", {"id": started["id"]})
    wait_for(lambda: "gateway closed it" in wire_of(server, started)["exchanges"][0]["outcome"])
    assert "CANCELED" in texts(wire_of(server, started)["exchanges"][1])[0]


def test_what_was_stored_outlives_a_crash_and_the_next_exchange_follows_it(start_server, scripted_agent):
    server = start_server()
    scripted_agent.on(SEND, task(), chunk("a"), Hold()).on("SubscribeToTask", task("completed", artifact="ab"))
    agent = server.register(scripted_agent, captureSeconds=60)
    started = server.send(agent, "Hello", wait=False)
    wait_for(lambda: server.get_task(agent, started["id"]).get("artifacts"))
    (before,) = wire_of(server, started)["exchanges"]
    server.restart(kill=True).wait_for_state(agent, started["id"], "completed")
    first, second = wire_of(server, started)["exchanges"]
    assert (first, len(texts(first)), second["operation"]) == (before, 2, "subscribe")


def test_an_expired_exchange_is_not_shown(server, scripted_agent):
    done = server.send(server.register(scripted_agent.on(SEND, task("completed")), captureSeconds=0.5), "Hello")
    wait_for(lambda: "expired" in wire_of(server, done)["note"])


async def test_a_task_keeps_its_first_and_last_exchanges_until_they_expire_or_it_goes(database):
    def check(connection):
        add_task(connection, "t")
        rows = [captures.StoredCapture(f"{n}", "t", "a", 100 + n, b"{}", True) for n in range(50)]
        captures.save(connection, [*rows, captures.StoredCapture("x", "deleted", "a", 999, b"{}", True)])
        assert [row.number for row in captures.read(connection, "t", 0)] == [*range(1, 21), *range(31, 51)]
        assert (captures.delete_expired(connection, 109), captures.delete_expired(connection, 109)) == (10, 0)
        assert connection.scalar(select(func.count()).select_from(table)) == 30
        delete_tasks(connection, tasks.c.id == "t", TaskCounts(database))
        assert connection.scalar(select(func.count()).select_from(table)) == 0

    await database.write(check)


def add_task(connection, task_id):
    blanks = {str: "", int: 0, bool: False}
    row = {
        column.name: blanks.get(getattr(column.type, "impl", column.type).python_type, b"")
        for column in tasks.c
        if not column.nullable
    }
    connection.execute(insert(tasks), row | {"id": task_id})


def test_every_kind_of_repair_has_its_sentence():
    sources = [*(ROOT / "a2a_wire").rglob("*.py"), *(ROOT / "gateway").rglob("*.py")]
    calls = [
        line
        for path in sources
        for line in re.findall(r"(?:repaired|report|kinds\.add)\((?:call, )?\".*", path.read_text())
    ]
    assert {kind for line in calls for kind in re.findall(r'"([a-z_0-9]+)"', line)} == set(REPAIRS)
