"""The work that is asked of a peer. Each load checks every reply, and gives how many units it did."""

import asyncio
import json
import uuid

import aiohttp

from benchmarks.stub_agent import chunk_text
from tests.support.server import state_of, text_of, user_message


class WrongReply(Exception):
    pass


async def blocking_tasks(target, count, connections=32):
    remaining = iter(range(count))

    async def caller(session):
        for _ in remaining:
            text = f"task {uuid.uuid4()}"
            async with session.post(target.url, json=_call("SendMessage", text)) as response:
                reply = await response.json()
            task = reply.get("result", {}).get("task")
            if not task or state_of(task) != "completed" or text_of(task) != text:
                raise WrongReply(reply)

    async with _session(target) as session:
        await asyncio.gather(*(caller(session) for _ in range(connections)))
    return count


async def streamed_events(target, count, chunks):
    """Streams of `chunks` chunks, one after another, until there have been `count` chunks."""
    streams, expected = max(count // chunks, 1), "".join(map(chunk_text, range(chunks)))
    async with _session(target) as session:
        for _ in range(streams):
            async with session.post(target.url, json=_call("SendStreamingMessage", str(chunks))) as response:
                lines = (await response.read()).splitlines()
            events = [json.loads(line[5:]).get("result", {}) for line in lines if line.startswith(b"data:")]
            artifacts = [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
            end = events[-1].get("statusUpdate") if events else None
            if len(artifacts) != chunks or text_of({"artifacts": artifacts}) != expected:
                raise WrongReply(f"{len(artifacts)} chunks arrived, not the {chunks} that were sent: {lines[-3:]}")
            if not end or state_of(end) != "completed":
                raise WrongReply(lines[-3:])
    return streams * chunks


def _session(target):
    return aiohttp.ClientSession(headers={"A2A-Version": "1.0"} | target.headers)


def _call(method, text):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": user_message(text)}}
