"""MCP hosts on the official SDKs, behind one face."""

import asyncio
import contextlib
import json
from typing import Literal, NamedTuple

import httpx2
from mcp import Client, Method, types
from mcp.client.extension import ClientExtension, ResultClaim
from mcp.client.streamable_http import streamable_http_client
from pydantic import ConfigDict

from tests.support.waiting import PATIENCE

MODERN = "2026-07-28"


@contextlib.asynccontextmanager
async def mcp_client(server, key=None, *, query="", headers=None, transport=None, **options):
    """The SDK 2.x client, connected over HTTP. `mode="legacy"` makes it speak 2025-11-25."""
    headers = server.headers(key) | (headers or {})
    async with (
        httpx2.AsyncClient(
            headers=headers, timeout=PATIENCE, trust_env=False, verify=False, transport=transport
        ) as http,
        Client(streamable_http_client(f"{server.url}/mcp{query}", http_client=http), cache=None, **options) as client,
    ):
        yield client


def tool_of(agent_name):
    return "ask_" + agent_name.replace("-", "_")


def typing(answer):
    return {"action": "accept", "content": {"answer": answer}}


class Answered(NamedTuple):
    result: dict
    progress: list
    asked: list
    """The elicitations that the person saw."""

    @property
    def fields(self):
        return self.result["structuredContent"]

    @property
    def text(self):
        return self.result["content"][0]["text"]

    @property
    def is_error(self):
        return self.result.get("isError", False)

    def blocks(self, kind):
        return [block for block in self.result["content"] if block["type"] == kind]


class Host:
    """Connects afresh for each request. `sdk1` is a running mcp1_host.py; without it, SDK 2.x is used."""

    def __init__(self, server, key, version, sdk1=None):
        self.server, self.key, self.version, self.sdk1 = server, key, version, sdk1

    async def call(self, tool, *, replies=None, query="", **arguments):
        """With `replies`, the host has elicitation, and the person gives those in turn."""
        return await self._request("call_tool", {"name": tool, "arguments": arguments}, replies, query)

    async def tools(self, query=""):
        return {tool["name"]: tool for tool in (await self._request("list_tools", {}, None, query)).result["tools"]}

    async def read(self, uri):
        return (await self._request("read_resource", {"uri": uri}, None, "")).result["contents"][0]

    async def _request(self, method, params, replies, query):
        if self.sdk1:
            job = {"url": f"{self.server.url}/mcp{query}", "headers": self.server.headers(self.key)}
            job |= {"version": self.version, "replies": replies, "method": method, "params": params}
            print(json.dumps(job), file=self.sdk1.stdin, flush=True)
            answer = json.loads(await asyncio.to_thread(self.sdk1.stdout.readline))
            assert isinstance(answer, list), answer
            return Answered(*answer)
        progress, asked = [], []

        async def elicit(context, request):
            asked.append(_wire(request))
            return types.ElicitResult(**replies[len(asked) - 1])

        async def note(step, total, message):
            progress.append(message)

        options = {"elicitation_callback": None if replies is None else elicit}
        mode = "auto" if self.version == MODERN else "legacy"
        async with mcp_client(self.server, self.key, query=query, mode=mode, **options) as client:
            assert client.protocol_version == self.version
            options = {"progress_callback": note} if method == "call_tool" else {}
            return Answered(_wire(await getattr(client, method)(**params, **options)), progress, asked)


def _wire(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class _Open(types.Result):
    model_config = ConfigDict(extra="allow")


class CreatedTask(_Open):
    result_type: Literal["task"]
    task_id: str
    status: str


class _TaskParams(types.RequestParams):
    task_id: str
    input_responses: dict | None = None


class Tasks(ClientExtension):
    """Declares the Tasks extension, which the SDK lacks. The test drives each task itself."""

    identifier = "io.modelcontextprotocol/tasks"

    def claims(self):
        return [ResultClaim(result_type="task", model=CreatedTask, resolve=None)]

    @staticmethod
    async def call(client, tool, **arguments):
        return await client.session.call_tool(tool, arguments, allow_claimed=True)

    @staticmethod
    async def request(client, verb, task_id, **params):
        method = Method(f"tasks/{verb}", _TaskParams, _Open, name_param="taskId")
        return _wire(await client.request(method, _TaskParams(task_id=task_id, **params)))
