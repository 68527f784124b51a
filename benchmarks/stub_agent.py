"""An A2A 1.0 agent that costs as little as it can, so that a benchmark measures the gateway in front of it.

`SendMessage` completes a task whose artifact repeats the text. `SendStreamingMessage` takes a number as its text and
streams that many chunks, or `hold` and stays at work until the caller leaves. With `tokens N` it streams N chunks at a
model's pace, each of which holds the time when it was sent.

Usage: python -m benchmarks.stub_agent PORT
"""

import asyncio
import json
import sys
import time
import uuid

import uvloop
from aiohttp import web

HOLD = "hold"
TOKENS = "tokens "
TOKENS_A_SECOND = 20


def chunk_text(number):
    return f"chunk {number} "


async def card(request):
    interface = {"url": f"http://{request.host}/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    return web.json_response(
        {
            "name": "stub",
            "description": "Answers at once.",
            "version": "1.0.0",
            "supportedInterfaces": [interface],
            "capabilities": {"streaming": True},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "echo", "name": "Echo", "description": "Repeats a message.", "tags": ["echo"]}],
        }
    )


def pieces(text):
    if text.startswith(TOKENS):
        return (f"{number} {time.monotonic()}" for number in range(int(text.removeprefix(TOKENS))))
    return map(chunk_text, range(int(text))) if text.isdigit() else [text]


def events(text):
    ids = {"taskId": str(uuid.uuid4()), "contextId": str(uuid.uuid4())}
    yield {"task": {"id": ids["taskId"], "contextId": ids["contextId"], "status": {"state": "TASK_STATE_WORKING"}}}
    for number, piece in enumerate(pieces(text)):
        artifact = {"artifactId": "answer", "parts": [{"text": piece}]}
        yield {"artifactUpdate": {**ids, "artifact": artifact, "append": number > 0}}
    yield {"statusUpdate": {**ids, "status": {"state": "TASK_STATE_COMPLETED"}}}


async def rpc(request):
    call = await request.json()
    envelope = {"jsonrpc": "2.0", "id": call["id"]}
    if call["method"] not in ("SendMessage", "SendStreamingMessage"):
        return web.json_response(envelope | {"error": {"code": -32001, "message": "This agent keeps no tasks."}})
    text = call["params"]["message"]["parts"][0]["text"]
    if call["method"] == "SendMessage":
        task = {
            "id": str(uuid.uuid4()),
            "contextId": str(uuid.uuid4()),
            "status": {"state": "TASK_STATE_COMPLETED"},
            "artifacts": [{"artifactId": "answer", "parts": [{"text": text}]}],
        }
        return web.json_response(envelope | {"result": {"task": task}})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for event in events(text):
        await response.write(f"data: {json.dumps(envelope | {'result': event})}\n\n".encode())
        if text == HOLD:
            await asyncio.Event().wait()
        elif text.startswith(TOKENS) and "statusUpdate" not in event:
            await asyncio.sleep(1 / TOKENS_A_SECOND)
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=64 * 2**20)
    app.add_routes([web.get("/.well-known/agent-card.json", card), web.post("/", rpc)])
    options = {"access_log": None, "print": None, "handler_cancellation": True, "backlog": 4096}
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), loop=uvloop.new_event_loop(), **options)
