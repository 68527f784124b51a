"""An ACP agent on the official SDK. A prompt's first word says what it does, and any other is recalled with the rest.

It keeps its sessions as files in its folder. With the argument `basic` it can neither load nor close one.
"""

import asyncio
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import acp
from acp import schema

BASIC = "basic" in sys.argv
OPTIONS = [
    schema.PermissionOption(option_id="once", name="Allow once", kind="allow_once"),
    schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
]


class Agent:
    def __init__(self):
        self.canceled = {}
        """For each open session."""

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, client_capabilities=None, **_):
        self.offered = client_capabilities
        closes = schema.SessionCapabilities(close=schema.SessionCloseCapabilities())
        can = schema.AgentCapabilities(load_session=True, session_capabilities=closes)
        info = schema.Implementation(name="joiner", version="3.1")
        return schema.InitializeResponse(protocol_version=1, agent_capabilities=None if BASIC else can, agent_info=info)

    async def new_session(self, cwd, **_):
        session = uuid.uuid4().hex
        Path(session).write_text("[]")
        self.canceled[session] = asyncio.Event()
        return schema.NewSessionResponse(session_id=session)

    async def load_session(self, session_id, **_):
        for said in json.loads(Path(session_id).read_text()):
            await self.say(session_id, f"replayed {said}")
        self.canceled[session_id] = asyncio.Event()
        return schema.LoadSessionResponse()

    async def close_session(self, session_id, **_):
        del self.canceled[session_id]
        note(f"closed {session_id}")

    async def cancel(self, session_id, **_):
        self.canceled[session_id].set()

    async def prompt(self, session_id, prompt, **_):
        self.canceled[session_id].clear()
        text = " ".join(getattr(block, "text", None) or Path(urlsplit(block.uri).path).read_text() for block in prompt)
        said = [*json.loads(Path(session_id).read_text()), text]
        Path(session_id).write_text(json.dumps(said))
        word, _, rest = text.partition(" ")
        if action := getattr(self, f"do_{word}", None):
            return schema.PromptResponse(stop_reason=await action(session_id, rest) or "end_turn")
        await self.update(session_id, schema.AgentThoughtChunk(content=schema.TextContentBlock(text="Hm.")))
        step = schema.PlanEntry(content="Recall", priority="high", status="in_progress")
        await self.update(session_id, schema.AgentPlanUpdate(entries=[step]))
        for chunk in ("You said: ", ", ".join(said)):
            await self.say(session_id, chunk)
        cost, tokens = schema.Cost(amount=len(said) / 4, currency="USD"), {"totalTokens": len(said) * 100}
        await self.update(session_id, schema.UsageUpdate(used=1, size=2, cost=cost, cumulative_usage=tokens))
        return schema.PromptResponse(stop_reason="end_turn")

    async def do_edit(self, session, name):
        diff = schema.FileEditToolCallContent(path=str(Path(name).absolute()), new_text="new\n")
        start = schema.ToolCallStart(tool_call_id=name, title=f"Write {name}", kind="edit", content=[diff])
        await self.update(session, start)
        call = schema.ToolCallUpdate(tool_call_id=name)
        outcome = (await self.client.request_permission(session_id=session, tool_call=call, options=OPTIONS)).outcome
        note(f"{name} {outcome.outcome}")
        if allowed := getattr(outcome, "option_id", None) == "once":
            Path(name).write_text("new\n")
        status = "completed" if allowed else "failed"
        await self.update(session, schema.ToolCallProgress(tool_call_id=name, status=status))
        await self.say(session, "Written." if allowed else "Left alone.")

    async def do_toil(self, session, name):
        await self.say(session, "Toiling.")
        await self.canceled[session].wait()
        note(f"{name} canceled")
        return "cancelled"

    async def do_hang(self, session, _):
        await self.say(session, "Toiling.")
        await asyncio.Event().wait()

    async def do_stop(self, session, reason):
        return reason

    async def do_fail(self, session, _):
        raise acp.RequestError.internal_error({"details": "The glue is dry."})

    async def do_whoami(self, session, also):
        try:
            read = await self.client.read_text_file(session_id=session, path=__file__)
        except acp.RequestError as error:
            read = str(error)
        offered = [self.offered.fs.read_text_file, self.offered.fs.write_text_file, self.offered.terminal]
        child = subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 600"]).pid if also == "child" else None
        found = {"pid": os.getpid(), "child": child, "session": session, "open": len(self.canceled)}
        await self.say(session, json.dumps(found | {"env": list(os.environ), "offered": offered, "read": read}))

    async def say(self, session, text):
        await self.update(session, schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)))

    async def update(self, session, update):
        await self.client.session_update(session_id=session, update=update)


def note(line):
    with Path("log").open("a") as log:
        print(line, file=log)


if __name__ == "__main__":
    print("A banner, which is no JSON.", flush=True)
    asyncio.run(acp.run_agent(Agent(), use_unstable_protocol=True))
