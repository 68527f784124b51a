"""`waybill mock`: scripts, recordings, and the agent that plays them."""

import asyncio
import contextlib
import json
import subprocess
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from a2a.types import GetTaskRequest
from a2a.utils.errors import A2AError

from a2a_wire.agent import Call
from a2a_wire.errors import LinkBroken, Unavailable
from a2a_wire.lifecycle import RESTING
from a2a_wire.types import ArtifactUpdate, Message, Part, Role, Task
from a2a_wire.v1 import read_event
from agent_cards.model import AgentInterface
from tests.support.loopback import Served, free_port
from tests.support.programs import ROOT
from tests.support.scripted_agent import chunk, status, task
from tests.support.sdk_peers import SdkCaller
from tests.support.server import WAYBILL, clean_environment, state_of, text_of
from tests.support.waiting import PATIENCE, eventually
from tests.support.wire import each_dialect, open_clients, saying
from waybill.demo.prices import price_server
from waybill.demo.suppliers import supplier_app
from waybill.mock.agent import MockTasks
from waybill.mock.recorded import script_of
from waybill.mock.script import Script, read_script
from waybill.mock.server import serve_mock
from waybill.recordings import RecordedEvent, Recording
from waybill.terminal import Failure

EXAMPLE = ROOT / "examples/mock/supplier.toml"


async def card_at(url):
    async with httpx2.AsyncClient(trust_env=False) as http:
        return (await http.get(f"{url}/.well-known/agent-card.json", headers={"A2A-Version": "1.0"})).json()


@contextlib.asynccontextmanager
async def serving(script):
    async with serve_mock(script, host="127.0.0.1", port=0, log=lambda _: None) as url:
        yield url


@pytest.fixture(scope="module")
async def example():
    async with serving(read_script(EXAMPLE)) as url:
        yield url


def written(tmp_path, text):
    (path := tmp_path / "mock.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


async def test_a_task_of_the_demos_supplier_is_mocked_for_the_official_client_and_the_suite(server, waybill, tmp_path):
    port = free_port()
    with Served(lambda: price_server().streamable_http_app(), factory=True) as prices:
        app = supplier_app("Baltic Steel", "Bolts.", f"http://127.0.0.1:{port}", f"{prices.url}/mcp")
        with Served(app, port=port) as supplier:
            agent = server.register(supplier)
            real = server.send(agent, "zinc", taskId=server.send(agent, "Quote 500 bolts")["id"])
    command = [*WAYBILL, "mock", "--from-task", real["id"], "--port", "0"]
    with subprocess.Popen(command, env=clean_environment(**server.env), stdout=subprocess.PIPE, text=True) as mock:
        try:
            url = mock.stdout.readline().strip()
            card = await card_at(url)
            async with SdkCaller(card, ("1.0", "JSONRPC")) as caller:
                asked = await caller.send("Quote 500 bolts")
                done = await caller.send("zinc", taskId=asked["id"])
            judged = await asyncio.to_thread(waybill, "conformance", url)
        finally:
            mock.terminate()
        assert mock.wait(PATIENCE) == 0
    assert (card["name"], card["skills"][0]["id"]) == ("Baltic Steel", "quote")
    assert asked["status"]["message"]["parts"] == [{"text": "Which finish: zinc or stainless?"}]
    assert (state_of(done), done["artifacts"]) == ("completed", real["artifacts"])
    assert judged.exit_code == 0, judged.stdout

    assert waybill("mock", "--from-task", real["id"], "--write", tmp_path / "baltic.toml").exit_code == 0
    steps = read_script(tmp_path / "baltic.toml").reply[0].steps
    assert [step.action for step in steps] == ["working", "ask", "working", "text", "text", "text", "complete"]
    assert sum(step.wait for step in steps[2:]) >= 0.4  # The supplier sleeps between its chunks.
    assert "exists already" in waybill("mock", "--from-task", real["id"], "--write", tmp_path / "baltic.toml").stderr


async def test_a_script_passes_the_suite_with_every_kind_of_reply(example, waybill, tmp_path):
    scenario = 'prompt = "nuts"\nlong = "slow"\nquestion = "quote"\nfailure = "refund"\ndirect = "hello"'
    judged = await asyncio.to_thread(waybill, "conformance", example, "--scenario", written(tmp_path, scenario))
    assert judged.exit_code == 0, judged.stdout


@each_dialect()
async def test_a_cut_breaks_the_stream_and_the_task_goes_on(example, dialect):
    card = await card_at(example)
    offered = map(AgentInterface.model_validate, card["supportedInterfaces"])
    interface = next(each for each in offered if (each.protocol_version, each.protocol_binding) == dialect)
    events = []
    async with open_clients() as connect:
        with pytest.raises((LinkBroken, Unavailable)):
            async for streamed in connect(interface).stream(saying("Where is ORDER 12?"), Call()):
                events.append(streamed.event)
    assert events[-1].artifact.parts == [Part(text="Checking. ")]
    async with SdkCaller(card, dialect) as caller:

        async def finished():
            found = await caller.call("get_task", GetTaskRequest(id=events[0].id))
            return state_of(found) == "completed" and found

        assert text_of(await eventually(finished)) == "Checking. It has shipped."


async def test_a_script_branches_on_an_answer_fails_and_refuses(tmp_path):
    (tmp_path / "terms.txt").write_bytes(b"Net 30")
    text = """
        [[reply]]
        when = "Straße  1"
        ask = "Sure?"
        [[reply]]
        pattern = "^yes$"
        file = "terms.txt"
        [[reply]]
        when = "crash"
        error = "It broke."
    """
    script = read_script(written(tmp_path, text))
    async with serving(script) as url, SdkCaller(await card_at(url), ("1.0", "HTTP+JSON")) as caller:
        yes, no = [await caller.send(word, taskId=(await caller.send("STRASSE 1"))["id"]) for word in ("Yes", "No")]
        with pytest.raises(A2AError, match="It broke"):
            await caller.send("crash")
    assert yes["artifacts"][0]["parts"] == [{"raw": "TmV0IDMw", "filename": "terms.txt", "mediaType": "text/plain"}]
    assert (state_of(yes), state_of(no)) == ("completed", "rejected")


async def test_recordings_keep_nulls_files_usage_failures_and_direct_replies(server, waybill, scripted_agent, tmp_path):
    odd = chunk('a "b"\x7f\\\n')
    file = {"url": f"{scripted_agent.url}/a.txt", "filename": "a.txt"}
    odd["artifactUpdate"]["artifact"]["parts"] += [{"data": {"none": None, "big": 2**70}}, file]
    usage = {"waybill": {"usage": {"usd": 0.5, "tokens": 7}}}
    scripted_agent.on("GET /a.txt", b"hello")
    scripted_agent.on("SendStreamingMessage", task(), odd, status("failed", "Out of stock.", metadata=usage))
    scripted_agent.on(
        "SendStreamingMessage", {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "Hi"}]}}
    )
    agent = server.register(scripted_agent)
    for text in ("order nuts", "order"):
        server.send(agent, text)
    ids = [each["id"] for each in server.api("GET", f"/tasks?agent={agent}")["tasks"]]
    assert waybill("mock", *(f"--from-task={each}" for each in ids), "--write", tmp_path / "m.toml").exit_code == 0

    tasks = MockTasks(read_script(tmp_path / "m.toml"), lambda _: None)
    played, direct = [
        await tasks.take(Message(message_id="m", role=Role.USER, parts=[Part(text=text)]))
        for text in ("order nuts", "order")
    ]
    await eventually(lambda: played.status.message)
    shown = played.snapshot().to_dict()
    inline = {"raw": "aGVsbG8=", "filename": "a.txt"}
    assert shown["artifacts"][0]["parts"] == [*odd["artifactUpdate"]["artifact"]["parts"][:2], inline]
    assert (state_of(shown), shown["metadata"]) == ("failed", usage)
    assert direct.parts == [Part(text="Hi")]


def test_a_quick_stream_keeps_its_time():
    start, token = datetime(2026, 1, 1, tzinfo=UTC), read_event(json.dumps(chunk("a", append=True)).encode())
    events = [RecordedEvent(start + timedelta(milliseconds=7 * number), token, []) for number in range(1, 301)]
    recording = Recording({"createdAt": start.isoformat()}, Task.model_validate(task()["task"]), events)
    (reply,) = script_of([recording], {}, lambda part: part)["reply"]
    assert sum(step.get("wait", 0) for step in reply["steps"]) == pytest.approx(2.1, abs=0.02)


async def test_only_the_last_chunk_of_an_id_or_a_name_finishes_its_artifact():
    steps = [{"text": "a", "name": "Quote"}, {"text": "b"}, {"text": "c", "artifact": "more", "name": "Quote"}]
    tasks = MockTasks(Script.model_validate({"reply": [{"steps": steps}]}), lambda _: None)
    played = await tasks.take(saying("Hello").message)
    chunks = [each.event async for each in played.follow(RESTING) if isinstance(each.event, ArtifactUpdate)]
    assert [(each.artifact.name, each.append, each.last_chunk) for each in chunks] == [
        ("Quote", False, False),
        ("Quote", True, False),
        ("Quote", False, True),
    ]


async def test_a_task_that_was_handed_on_is_mocked_with_the_same_answer(server, waybill, scripted_agent, tmp_path):
    handoff = {"waybill": {"handoff": {"to": "mocked-second"}}}
    scripted_agent.on("SendStreamingMessage", task(), chunk("A draft"), status("completed", metadata=handoff))
    scripted_agent.on("SendStreamingMessage", task(), chunk("The answer"), status("completed"))
    server.register(scripted_agent, "mocked-second")
    done = server.send(server.register(scripted_agent), "Hello")
    assert waybill("mock", "--from-task", done["id"], "--write", tmp_path / "m.toml").exit_code == 0
    assert [step.text for step in read_script(tmp_path / "m.toml").reply[0].steps if step.text] == ["The answer"]


def test_a_script_saved_on_windows_reads_the_same(tmp_path):
    saved = b"\xef\xbb\xbf" + EXAMPLE.read_bytes().replace(b"\n", b"\r\n")
    assert read_script(written(tmp_path, saved)) == read_script(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs one or more tables that begin with [[reply]]"),
        ('[reply]\ntext = "a"', "in double brackets"),
        (
            '[[reply]]\nsteps = [{ text = "a" }, { Asks = "b" }]',
            "reply 1, step 2, `Asks` is not a key here. The nearest is `ask`",
        ),
        ('[[reply]]\ntext = "a"\nfail = "b"', "reply 1 has both `fail` and `text`"),
        ('[[reply]]\nwhen = "a"', "reply 1 does nothing"),
        ('[[reply]]\npattern = "*a"\ntext = "a"', "`pattern` is not a regular expression"),
        ('[[reply]]\npattern = "a{99999999999}"\ntext = "a"', "`pattern` is not a regular expression"),
        ('[[reply]]\nsteps = [{ when = "a", text = "b" }]', "step 1, `when` belongs to a reply"),
        ("[[reply]]\ndata = { due = 2026-01-01 }", "reply 1, `data` holds a value that is not JSON"),
        ('[[reply]]\nsteps = [{ fail = "" }, { text = "a" }]', "ends the task in step 1"),
        ('[[reply]]\ntext = "a"\n[[reply]]\nwhen = "b"\ntext = "b"', "no `when` or `pattern` in reply 1"),
        ('[[reply]]\nfile = "gone.pdf"', "gone.pdf, which cannot be read"),
        ('[[reply]]\nwait = "2s"\ntext = "a"', "`wait` should be a valid number"),
        ('[[reply]]\ntext = "é"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_wrong_script_is_refused_with_the_place_and_the_cause(tmp_path, text, message):
    with pytest.raises(Failure) as refused:
        read_script(written(tmp_path, text))
    assert message in str(refused.value)
