"""The ACP connector in this process, with an agent that can do little and behaves badly."""

import asyncio
import contextlib
import sys

import pytest
from acp import schema

from a2a_wire.agent import Call
from a2a_wire.errors import InvalidParams, LinkBroken, NotDelivered, Unreadable
from a2a_wire.types import Message, Part, Role, TaskState
from adapters.acp import connector as module
from adapters.acp.connector import AcpConnector
from adapters.acp.permissions import chosen
from adapters.acp.transport import read_line
from adapters.acp.turns import CANCELLED, PromptTurn
from adapters.local.tasks import LocalTask
from gateway.answer import answer_of
from gateway.limits import Limits
from registry.records import AgentRecord
from registry.settings import AgentSettings
from tests.adapters.test_servers import is_gone
from tests.support.waiting import eventually

PLAIN_AGENT = """
import json, os, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for number, line in enumerate(sys.stdin):
    request = json.loads(line)
    if request["method"] == "initialize":
        send(id=request["id"], result={"protocolVersion": int(sys.argv[1])})
    elif request["method"] == "session/new":
        send(id=request["id"], result={"sessionId": sys.argv[2] or str(number)})
    elif request["method"] == "session/prompt":
        text = request["params"]["prompt"][0]["text"]
        said = {"type": "text", "text": "x" * 200_000 if text == "flood" else str(os.getpid())}
        update = {"sessionUpdate": "agent_message_chunk", "content": said}
        send(method="session/update", params={"sessionId": request["params"]["sessionId"], "update": update})
        if text != "hang":
            send(id=request["id"], result={"stopReason": "end_turn", "usage": {"totalTokens": 7}})
"""
OPTIONS = [
    schema.PermissionOption(option_id="a", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="b", name="allow", kind="allow_always"),
    schema.PermissionOption(option_id="c", name="No", kind="reject_once"),
]


class Conversation:
    def __init__(self, connector):
        self.connector, self.value = connector, None

    async def read(self):
        return self.value

    async def write(self, value):
        self.value = value

    def start(self, text):
        self.task = LocalTask(str(id(self)), Limits())
        return asyncio.create_task(self.connector.work(self.task, message(Part(text=text)), Call(memory=self)))

    async def pid(self):
        await self.start("hello")
        return int(self.answer)

    @property
    def answer(self):
        return answer_of(self.task.snapshot()).text


def message(*parts):
    return Message(message_id="1", role=Role.USER, parts=list(parts))


@pytest.fixture
async def connect(tmp_path):
    async with contextlib.AsyncExitStack() as stack:

        def connect(version="1", session_id="", **settings):
            command = [sys.executable, "-S", "-c", PLAIN_AGENT, version, session_id]
            settings = AgentSettings(acp={"command": command, "cwd": str(tmp_path), **settings})
            record = AgentRecord.model_construct(name="plain", settings=settings)
            stack.push_async_callback((made := AcpConnector(record, Limits(event_bytes=100_000), None)).aclose)
            return made

        yield connect


async def test_an_agent_that_cannot_close_a_session_is_restarted_for_room_but_never_during_a_turn(connect, monkeypatch):
    monkeypatch.setattr(module, "_CANCEL_SECONDS", 0.01)
    connector = connect(sessions=2)
    first, second, third = (Conversation(connector) for _ in range(3))
    pid = await first.pid()
    assert await second.pid() == await first.pid() == pid
    hanging = second.start("hang")
    await eventually(lambda: second.answer)
    waiting = third.start("hello")
    await eventually(lambda: "free session" in str(third.task.snapshot().status))
    assert not is_gone(pid)
    hanging.cancel()
    await waiting
    assert (int(third.answer) != pid, is_gone(pid)) == (True, True)


async def test_a_turn_that_ignores_its_cancel_is_ended_by_a_restart(connect, monkeypatch):
    monkeypatch.setattr(module, "_CANCEL_SECONDS", 0.01)
    conversation = Conversation(connect())
    hanging = conversation.start("hang")
    pid = int(await eventually(lambda: conversation.answer))
    hanging.cancel()
    await eventually(lambda: is_gone(pid))


async def test_an_idle_session_is_closed_and_its_caller_is_told_if_it_cannot_be_loaded(connect):
    conversation = Conversation(connect(idle_seconds=0.05))
    pid = await conversation.pid()
    await eventually(lambda: is_gone(pid))
    working = conversation.start("hang")
    await eventually(lambda: conversation.answer)
    assert "could not load this conversation's earlier turns" in str(conversation.task.snapshot().status)
    await conversation.connector.aclose()
    with pytest.raises(LinkBroken):
        await working


async def test_two_conversations_are_never_given_one_session(connect):
    connector = connect(session_id="the-only-one")
    await (first := Conversation(connector)).pid()
    with pytest.raises(Unreadable, match="another's"):
        await Conversation(connector).pid()
    await first.pid()


async def test_tokens_beside_the_stop_reason_are_each_turns_own(connect):
    conversation = Conversation(connect())
    for _ in range(2):
        await conversation.pid()
        assert conversation.task.snapshot().metadata == {"waybill": {"usage": {"tokens": 7}}}


async def test_a_message_that_is_too_large_fails_the_task(connect):
    with pytest.raises(LinkBroken, match="more than 100,000 bytes"):
        await Conversation(connect()).start("flood")


async def test_another_version_is_named(connect):
    with pytest.raises(NotDelivered, match="version 2 of ACP"):
        await connect(version="2").card()


async def test_the_answer_to_a_withdrawn_question_does_not_grant_the_next():
    task = LocalTask("c", Limits())
    task.start()
    turn = PromptTurn(task, "/", 0, 0)
    withdrawn = asyncio.create_task(turn.permit(schema.ToolCallUpdate(tool_call_id="1", title="Read"), OPTIONS))
    await eventually(lambda: task.snapshot().status.state is TaskState.INPUT_REQUIRED)
    withdrawn.cancel()
    following = asyncio.create_task(turn.permit(schema.ToolCallUpdate(tool_call_id="2", title="Delete"), OPTIONS))
    await eventually(lambda: len(turn._questions) == 2)
    task.answer(message(Part(text="a")))
    await eventually(lambda: "Delete" in str(task.snapshot().status))
    turn.stop_asking()
    assert await following == CANCELLED


@pytest.mark.parametrize(
    "part", [Part(text="c"), Part(text="\ufeffNO\r\n"), Part(data={"option": "c"}), Part(data="no")]
)
def test_an_option_is_chosen_by_its_id_or_its_name(part):
    assert chosen(message(Part(text=""), part), OPTIONS).option_id == "c"


@pytest.mark.parametrize(
    "parts", [[], [Part(text="Allow")], [Part(data={})], [Part(data=True)], [Part(text="a"), Part(text="Wait, no.")]]
)
def test_an_answer_that_names_no_option_or_several_chooses_none(parts):
    with pytest.raises(InvalidParams):
        chosen(message(*parts), OPTIONS)


def test_a_line_is_read_whatever_its_encoding_and_a_banner_is_not():
    assert read_line(b'\xef\xbb\xbf{"a": "\\ud83d\\ude00 \\ud83d \xff"}\r') == {"a": "\U0001f600 ? \ufffd"}
    assert [read_line(line) for line in (b"Starting", b"", b"[1]", b"[" * 100_000)] == [None] * 4
