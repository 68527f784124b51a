"""However an agent gives its answer, the API, MCP, the command line and the console all show the same one."""

import base64
import gzip
import io
import uuid
import zipfile
from contextlib import closing

import pytest

from a2a_wire.types import Artifact, Part
from gateway.answer import content_of, read_artifacts
from tests.support.console import Visitor
from tests.support.mcp_hosts import MODERN, Host, tool_of
from tests.support.scripted_agent import Hold, chunk, message, status, task
from tests.support.server import state_of
from tests.support.team import STREAM, Team, hands
from tests.support.waiting import wait_for
from tests.waybill.test_commands import launch

pytestmark = pytest.mark.anyio

PICTURE = [b"\x89PNG\r\n\x1a\n\x00\x01", b"\xff" * 7, b"end"]
THOUGHT = {"text": "It may be 1", "metadata": {"adk_thought": True}}


def parts(*given, append=False, last=False, artifact_id="answer", **fields):
    update = chunk("", append=append, last=last, artifact_id=artifact_id)
    update["artifactUpdate"]["artifact"] |= {"parts": list(given), **fields}
    return update


def saying(state, *given):
    update = status(state, str(uuid.uuid4()))
    update["statusUpdate"]["status"]["message"]["parts"] = list(given)
    return update


def raw(content, **fields):
    return {"raw": base64.b64encode(content).decode(), **fields}


def named(*texts, last=False):
    return [parts({"text": text}, artifact_id=str(uuid.uuid4()), name="reply", last=last) for text in texts]


def polled(*updates):
    return task("completed", artifacts=[update["artifactUpdate"]["artifact"] for update in updates])


def token(text, **metadata):
    return {"message": message(text, "one")["message"] | {"parts": [{"text": text, "metadata": metadata}]}}


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(zipfile.ZipInfo(name), name)
    return content.getvalue()


def history(*texts, message_id=None):
    return task("completed", history=[message(text, message_id)["message"] for text in texts])


FINISHED = named("One.", "Two.", last=True)
TEXTS = {
    "tokens whose metadata differ": ([token("Ship", index=0), token("ping", index=1)], "Shipping"),
    "an artifact marked as thinking": (
        [parts({"text": THOUGHT["text"]}, metadata=THOUGHT["metadata"]), *named("42")],
        "42",
    ),
    "one chunk, then the whole": (named("42", "42"), "42"),
    "finished chunks, then the whole": ([*named("4"), *named("2", "42", last=True)], "42"),
    "two finished artifacts of one name": ([*FINISHED, polled(*FINISHED)], "One.\n\nTwo."),
    "a name under fresh ids in a snapshot": ([polled(*named("4", "2"))], "42"),
    "a message for each token": ([message(token, "one") for token in ("Ship ", "it ", "now")], "Ship it now"),
    "a token twice": ([message(token, "one") for token in ("ha", "ha", "!")], "haha!"),
    "working messages": ([status("working", "Do not "), status("working", "ship it")], "Do not ship it"),
    "working messages, then silence": ([status("working", "A"), status("working", "B"), status("working")], "AB"),
    "thinking in an artifact": ([parts(THOUGHT, {"text": "42"})], "42"),
    "thinking in progress": ([saying("working", THOUGHT), status("working", "42")], "42"),
    "thinking in the closing message": ([saying("completed", THOUGHT, {"text": "42"})], "42"),
    "an artifact of thinking alone": ([parts(THOUGHT), status("completed", "42")], "42"),
    "progress, then a closing message": ([status("working", "Looking."), status("completed", "42")], "42"),
    "progress, then a message in the history": ([status("working", "Looking."), history("Looking.", "42")], "42"),
    "chunks in the history": ([history("4", "2", message_id="one")], "42"),
    "progress between chunks": ([chunk("4"), status("working", "Half."), chunk("2", append=True)], "42"),
    "an artifact and a closing remark": ([chunk("42"), status("completed", "Done.")], "42"),
    "a name under fresh ids": (named("ha", "ha", "!"), "haha!"),
    "chunks, then the whole": (named("4", "2", "42"), "42"),
    "two artifacts": ([chunk("One."), chunk("Two.", artifact_id="other")], "One.\n\nTwo."),
    "two artifacts in turns": ([chunk("1"), chunk("3", artifact_id="b"), chunk("2", append=True)], "12\n\n3"),
}
FILES = {
    "a picture in three chunks": (
        [
            parts(raw(PICTURE[0], filename="a.png", mediaType="image/png")),
            parts(raw(PICTURE[1], filename="a.png", mediaType="image/png"), append=True),
            parts(raw(PICTURE[2]), append=True),
        ],
        {"a.png": b"".join(PICTURE)},
    ),
    "text with a file name": ([parts({"text": "a,é\n", "filename": "a.csv"})], {"a.csv": "a,é\n".encode()}),
    "two files": (
        [parts(raw(b"\0a", filename="a.bin"), raw(b"\0b", filename="b.bin"))],
        {"a.bin": b"\0a", "b.bin": b"\0b"},
    ),
}


@pytest.fixture
def agent_that_sends(server, scripted_agent):
    return lambda events: server.register(scripted_agent.on(STREAM, task("working"), *events, status("completed")))


@pytest.fixture
def team(server, scripted_agent):
    return Team(server, scripted_agent)


async def assert_answer_everywhere(server, waybill, key, task_id, text):
    assert server.api("GET", f"/tasks/{task_id}")["answer"] == {"text": text, "data": None, "files": []}
    host = Host(server, key, MODERN)
    assert (await host.call("get_task", task_id=task_id)).fields["text"] == text
    assert (await host.read(f"waybill://tasks/{task_id}/text"))["text"] == text
    watched, shown = waybill("tasks", "watch", task_id), waybill("tasks", "show", task_id)
    assert watched.stdout == f"{text}\n"
    assert shown.stdout.endswith(f"\nAnswer\n{text}\n")
    with closing(Visitor(server.url, key)) as visitor:
        page = visitor.get(f"/tasks/{task_id}").text
    assert f">{text.splitlines()[0]}</p>" in page.partition('id="result"')[2].partition("</section>")[0]
    assert THOUGHT["text"] not in watched.output + shown.output


@pytest.mark.parametrize("case", TEXTS)
async def test_the_text_is_the_same_everywhere(server, waybill, agent_that_sends, case):
    events, text = TEXTS[case]
    name, key = agent_that_sends(events), server.key()

    asked = await Host(server, key, MODERN).call(tool_of(name), message="Well?")
    sent = waybill("send", name, "Well?")

    assert asked.fields["text"] == text
    assert sent.stdout == f"{text}\n"
    assert THOUGHT["text"] not in sent.output + str(asked.result)
    await assert_answer_everywhere(server, waybill, key, asked.fields["task_id"], text)


@pytest.mark.parametrize("case", FILES)
async def test_each_file_is_one_file_everywhere(server, waybill, agent_that_sends, tmp_path, case):
    events, files = FILES[case]
    name, host = agent_that_sends(events), Host(server, server.key(), MODERN)
    fields = (await host.call(tool_of(name), message="Well?")).fields
    task_id = fields["task_id"]

    read = {file["name"]: await host.read(file["url"]) for file in fields["files"]}
    assert {
        name: each["text"].encode() if "text" in each else base64.b64decode(each["blob"]) for name, each in read.items()
    } == files
    answer = server.api("GET", f"/tasks/{task_id}")["answer"]
    assert (answer["text"], fields["text"]) == ("", "")
    assert {file["name"]: server.request("GET", file["url"]).content for file in answer["files"]} == files
    assert server.request("GET", f"/api/v1/tasks/{task_id}/answer/files/{len(files)}").status_code == 404
    for number, words in enumerate([("send", name, "Well?"), ("tasks", "show", task_id), ("tasks", "watch", task_id)]):
        waybill(*words, "--save", tmp_path / str(number))
        assert {path.name: path.read_bytes() for path in (tmp_path / str(number)).iterdir()} == files


LARGE = "a,b\n" * 600_000


@pytest.mark.parametrize("case", ["thinking", "a text file", "a file", "a handoff"])
async def test_the_answer_is_found_behind_something_large(server, team, case):
    name, text = team.member(), "42" * (1000 if case == "a handoff" else 1)
    large = {
        "thinking": THOUGHT | {"text": LARGE},
        "a text file": {"text": LARGE, "filename": "a.csv"},
        "a file": raw(LARGE.encode(), filename="a.csv"),
    }
    if case in large:
        done = team.send(name, [task("working"), parts(large[case]), chunk(text, append=True), status("completed")])
    else:
        first = [task("working"), chunk(LARGE), hands(team.member(), context="none")[-1]]
        done = team.send(name, first, [task("completed", artifact=text)])

    shown = (await Host(server, team.key, MODERN).call("get_task", task_id=done["id"])).fields
    answer = team.show(done)["answer"]
    assert (shown["text"], answer["text"]) == (text, text)
    assert "there may be more text" in shown["note"]
    names = ["a.csv"] if "file" in case else []
    assert [(file["name"], file.get("text")) for file in shown["files"]] == [(each, None) for each in names]
    assert [server.request("GET", file["url"]).text for file in answer["files"]] == [LARGE] * len(names)


async def test_the_first_chunk_of_a_large_picture_is_not_taken_for_all_of_it(server, agent_that_sends):
    first, rest = raw(PICTURE[0], filename="a.png", mediaType="image/png"), raw(LARGE.encode())
    name = agent_that_sends([parts(first), parts(rest, append=True)])
    asked = await Host(server, server.key(), MODERN).call(tool_of(name), message="Well?")
    assert asked.blocks("image") == []
    assert [link.get("size") for link in asked.blocks("resource_link") if link["name"] == "a.png"] == [None]
    assert server.api("GET", f"/tasks/{asked.fields['task_id']}")["answer"]["files"][0]["size"] is None


async def test_a_file_whose_name_tells_nothing_is_text_if_its_content_is(server, agent_that_sends):
    name = agent_that_sends([parts(raw(b"all:\n\tcc\n", filename="Makefile"), raw(b"\0\1", filename="core"))])
    fields = (await Host(server, server.key(), MODERN).call(tool_of(name), message="Well?")).fields
    assert [file.get("text") for file in fields["files"]] == ["all:\n\tcc\n", None]


def test_a_direct_reply_names_the_context_in_which_to_go_on(server, waybill, scripted_agent):
    name = server.register(scripted_agent.on(STREAM, message("Hello.")))
    first = waybill("send", name, "one")
    waybill("send", name, "two", "--context", first.stderr.removeprefix("context ").strip())
    assert first.stdout == "Hello.\n"
    assert len({call.params["message"]["contextId"] for call in scripted_agent.calls(STREAM)}) == 1


def test_pictures_without_names_stay_apart(server, agent_that_sends):
    picture = raw(PICTURE[0], mediaType="image/png")
    done = server.send(agent_that_sends([parts(picture, picture)]), "Draw two.")
    assert [file["size"] for file in server.api("GET", f"/tasks/{done['id']}")["answer"]["files"]] == [10, 10]


ZIP = zipped("a", "b")
SECOND_MEMBER = ZIP.rindex(b"PK\3\4")


@pytest.mark.parametrize(
    ("sent", "files"),
    [
        ([ZIP, ZIP], [ZIP, ZIP]),
        ([ZIP[:SECOND_MEMBER], ZIP[SECOND_MEMBER:], ZIP], [ZIP, ZIP]),
        ([PICTURE[0], ZIP], [PICTURE[0], ZIP]),
        ([gzip.compress(b"a", mtime=0)] * 2, [gzip.compress(b"a", mtime=0)] * 2),
    ],
    ids=["zip", "zip in members", "picture and zip", "gzip"],
)
def test_archives_without_names_stay_apart(sent, files):
    (passage,) = read_artifacts([Artifact(artifact_id="a", parts=[Part(**raw(content)) for content in sent])])
    assert list(map(content_of, passage.parts)) == files


def test_an_artifacts_name_does_not_join_it_to_an_earlier_turns(team):
    name = team.member()
    asked = team.send(name, [task("working"), *named("Ship ", "Monday"), status("input-required", "Or?")])
    team.follow_up(asked, name, "Later.", [status("working"), *named("Ship ", "Friday"), status("completed")])
    assert team.show(asked)["answer"]["text"] == "Ship Monday\n\nShip Friday"


def test_what_an_artifact_is_marked_as_holds_in_a_large_task(team):
    thinking = parts({"text": LARGE}, metadata=THOUGHT["metadata"])
    done = team.send(team.member(), [task("working"), thinking, *FINISHED, status("completed")])
    assert team.show(done)["answer"]["text"] == "One.\n\nTwo."


async def test_a_persons_text_replaces_the_abandoned_artifact(server, waybill, team):
    name, text = team.member(), str(uuid.uuid4())
    team.scripts[text] = [[task("working"), chunk("Half of"), Hold()]]
    with launch(server, "send", name, text) as send:
        sent = wait_for(lambda: server.api("GET", f"/tasks?agent={name}")["tasks"])[0]
        wait_for(lambda: team.show(sent)["answer"]["text"] == "Half of")
        team.act(sent, "take-over")
        team.act(sent, "finish", {"text": "By hand."})
        assert send.stdout.read() == "By hand.\n"

    await assert_answer_everywhere(server, waybill, server.admin_key, sent["id"], "By hand.")
    assert len(team.show(sent)["task"]["artifacts"]) == 2


@pytest.mark.parametrize(
    "second",
    [
        [task("completed", artifact="42")],
        [task("working"), status("working", "4"), status("working", "2"), status("completed")],
    ],
)
async def test_after_a_handoff_the_answer_is_the_last_agents(server, waybill, team, second):
    done = team.send(team.member(), hands(team.member()), second)
    assert done["artifacts"][0]["parts"] == [{"text": "notes"}]
    await assert_answer_everywhere(server, waybill, team.key, done["id"], "42")


def test_an_earlier_turns_messages_are_not_in_the_answer(team):
    name = team.member()
    asked = team.send(name, [task("working", "Looking."), status("input-required", "Which?")])
    assert team.show(asked)["answer"]["text"] == ""
    team.follow_up(asked, name, "This.", [status("working", "4"), status("working", "2"), status("completed")])
    assert team.show(asked)["answer"]["text"] == "42"


def test_a_briefing_has_whole_files_and_no_thinking(team):
    handoff = status("completed", metadata={"waybill": {"handoff": {"to": team.member()}}})
    first = [task("working"), parts(THOUGHT, {"text": "42"}, artifact_id="sum"), *FILES["a picture in three chunks"][0]]
    done = team.send(team.member(), [*first, handoff], [task("completed")])
    assert team.deliveries(done)[1].params["message"]["parts"][:-1] == [
        {"text": "artifact sum: 42\n"},
        {"text": "artifact answer: \n"},
        raw(b"".join(PICTURE), filename="a.png", mediaType="image/png"),
    ]


@pytest.mark.parametrize(
    "events",
    [
        [parts(THOUGHT, {"text": '{"n": 2}'})],
        named('{"n"', ": 2}"),
        [status("working", '{"n"'), status("working", ": 2}")],
    ],
)
def test_a_contract_is_held_against_the_answer(team, events):
    script = [task("working"), *events, status("completed")]
    assert state_of(team.send(team.member(), script, resultSchema={"required": ["n"], "type": "object"})) == "completed"
    assert state_of(team.send(team.member(), script, resultSchema={"required": ["m"], "type": "object"})) == "failed"
