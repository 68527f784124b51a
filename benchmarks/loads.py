"""The work that is asked of a peer. Every load checks every reply."""

import asyncio
import contextlib
import json
import time
import uuid

import aiohttp

from benchmarks.stub_agent import HOLD, TOKENS, TOKENS_A_SECOND, chunk_text
from tests.support.server import state_of, text_of, user_message
from tests.support.waiting import PATIENCE


class WrongReply(Exception):
    pass


def lasting(seconds):
    """An iterator that makes a load repeat for this long. For a fixed number of iterations, pass `range` instead."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield


async def blocking_tasks(target, iterations, connections=32, *, words="task"):
    """Gives the seconds that each task took."""
    iterations, took = iter(iterations), []

    async def caller(session):
        for _ in iterations:
            text, began = f"{words} {uuid.uuid4()}", time.perf_counter()
            task = (await call(session, target, "SendMessage", {"message": user_message(text)})).get("task")
            took.append(time.perf_counter() - began)
            if not task or state_of(task) != "completed" or text_of(task) != text:
                raise WrongReply(task)

    async with session_with(target) as session:
        await asyncio.gather(*(caller(session) for _ in range(connections)))
    return took


async def until_indexed(target):
    """Has Waybill index its new tasks for search now, as it would within half a minute, so that the work is counted."""
    if not target.tasks_url:
        return
    word = uuid.uuid4().hex
    async with session_with(target) as session:
        await call(session, target, "SendMessage", {"message": user_message(word)})
        while not (await (await session.get(target.tasks_url, params={"q": word})).json())["tasks"]:
            pass  # A search waits a moment for the index.


async def streamed_events(target, iterations, chunks):
    """A stream of `chunks` chunks for each iteration, one after another. Gives the number of chunks."""
    expected, count = "".join(map(chunk_text, range(chunks))), 0
    async with session_with(target) as session:
        for _ in iterations:
            async with _open_stream(session, target, str(chunks)) as response:
                lines = (await response.read()).splitlines()
            events = [json.loads(line[5:]).get("result", {}) for line in lines if line.startswith(b"data:")]
            artifacts = [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
            end = events[-1].get("statusUpdate") if events else None
            if len(artifacts) != chunks or text_of({"artifacts": artifacts}) != expected:
                raise WrongReply(f"{len(artifacts)} chunks arrived, not the {chunks} that were sent: {lines[-3:]}")
            if not end or state_of(end) != "completed":
                raise WrongReply(lines[-3:])
            count += chunks
    return count


async def token_streams(target, streams, tokens):
    """Streams at once, each of `tokens` chunks at a model's pace. Gives the seconds that each chunk was on its way."""
    delays = []

    async def caller(session, number):
        await asyncio.sleep(number / streams * 10 / TOKENS_A_SECOND)  # Real streams are not in step.
        numbers = []
        async with _open_stream(session, target, f"{TOKENS}{tokens}") as response:
            async for line in response.content:
                if line.startswith(b"data:") and (update := json.loads(line[5:])["result"].get("artifactUpdate")):
                    number, sent_at = update["artifact"]["parts"][0]["text"].split()
                    delays.append(time.monotonic() - float(sent_at))
                    numbers.append(int(number))
        if numbers != list(range(tokens)):
            raise WrongReply(f"Of {tokens} chunks, these arrived: {numbers}")

    async with session_with(target) as session:
        await asyncio.gather(*(caller(session, number) for number in range(streams)))
    return delays


@contextlib.asynccontextmanager
async def held_streams(target, count):
    """Keeps streams open whose tasks are at work. All of them must still be open at the end."""
    iterations, responses = iter(range(count)), []

    async def caller(session):
        for _ in iterations:
            responses.append(response := await asyncio.wait_for(_open_stream(session, target, HOLD), PATIENCE))
            line = b""
            while not line.startswith(b"data:"):
                if not (line := await asyncio.wait_for(response.content.readline(), PATIENCE)):
                    raise WrongReply(f"A stream ended before its first event, with status {response.status}.")
            if "task" not in json.loads(line[5:]).get("result", {}):
                raise WrongReply(line)

    async with session_with(target) as session:
        await asyncio.gather(*(caller(session) for _ in range(32)))
        yield
        if ended := sum(bool(response.content.is_eof() or response.content.exception()) for response in responses):
            raise WrongReply(f"{ended} of the {count} streams were not kept open.")


def session_with(target):
    return aiohttp.ClientSession(
        headers={"A2A-Version": "1.0"} | target.headers,
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None),
    )


async def call(session, target, method, params):
    async with session.post(target.url, json=_envelope(method, params)) as response:
        reply = await response.json()
    if "result" not in reply:
        raise WrongReply(reply)
    return reply["result"]


def _open_stream(session, target, text):
    return session.post(target.url, json=_envelope("SendStreamingMessage", {"message": user_message(text)}))


def _envelope(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
