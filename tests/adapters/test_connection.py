import asyncio
import contextlib
import sys

import pytest
from mcp import types

from a2a_wire.errors import NotDelivered
from adapters.servers.connection import McpConnection
from adapters.servers.elicitation import ElicitationRouter
from registry.settings import AgentSettings
from tests.support.waiting import eventually

QUESTION = types.ElicitRequestFormParams(message="Sure?", requested_schema={"type": "object", "properties": {}})
SHORT_LIVED = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        break
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "x", "version": "1"}}
    answer = {"result": hello} if request["method"] == "initialize" else {"error": {"code": -32601, "message": "No."}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


async def test_a_child_that_keeps_stopping_is_restarted_ever_more_slowly(caplog):
    settings = AgentSettings(mcp={"command": [sys.executable, "-S", "-c", SHORT_LIVED]})
    async with contextlib.aclosing(McpConnection("flaky", settings, None, 10_000)) as connection:
        with pytest.raises(NotDelivered):
            await connection.tools()

        def pauses():
            return [record.args[1] for record in caplog.records if record.name == "adapters.children.supervisor"]

        await eventually(lambda: len(pauses()) >= 3)
    assert pauses()[:3] == pytest.approx([0.25, 0.5, 1], rel=0.27)


class Caller:
    """A call in flight over 2025 stdio, where a question arrives outside any call's context."""

    def __init__(self, router):
        self.asked, self.end = [], asyncio.Event()
        self.task = asyncio.create_task(self._call(router))

    async def _call(self, router):
        async def ask(question):
            self.asked.append(question)
            return types.ElicitResult(action="accept")

        async with router.call("tool", ask):
            await self.end.wait()


@pytest.fixture
async def held():
    """Two calls, and a question from one of them."""
    router = ElicitationRouter()
    callers = [Caller(router), Caller(router)]
    question = asyncio.create_task(router.route(None, QUESTION))
    await asyncio.sleep(0)
    yield router, *callers, question
    for task in (question, *(caller.task for caller in callers)):
        task.cancel()


async def test_a_question_waits_until_only_one_call_can_have_asked_it(held):
    _, first, second, question = held
    first.end.set()
    assert ((await question).action, first.asked, second.asked) == ("accept", [], [QUESTION])


async def test_a_question_that_may_be_a_cancelled_calls_goes_to_nobody(held):
    _, first, second, question = held
    first.task.cancel()
    assert (type(await question), second.asked) == (types.ErrorData, [])


async def test_questions_that_cross_are_not_guessed_at(held):
    router, first, second, _ = held
    assert type(await router.route(None, QUESTION)) is types.ErrorData
    assert first.asked == second.asked == []
