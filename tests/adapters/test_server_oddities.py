"""MCP servers that page, type or run their tools in less usual ways."""

import json
from typing import Literal

import pytest
from mcp import types
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

from adapters.servers.card import signature
from adapters.servers.schemas import ValueSchema
from tests.support.loopback import Served
from tests.support.scripted_agent import Error, Head
from tests.support.server import state_of

TASK = {"taskId": "job", "createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z", "ttl": None}


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


@pytest.fixture
def mcp(scripted_agent):
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "x", "version": "1"},
    }
    scripted_agent.on("initialize", Head(200, {"mcp-session-id": "one"}), hello)
    return scripted_agent.on("notifications/initialized", Head(202)).on("GET /", Head(405))


def register(server, mcp):
    return server.register(None, mcp={"url": f"{mcp.url}/"})


@pytest.mark.parametrize(
    ("second", "names"),
    [
        ({"tools": [tool("b")]}, ["a", "b"]),
        ({"tools": [tool("a")], "nextCursor": ""}, ["a"]),
        (Error(-32602, "Invalid cursor"), ["a"]),
    ],
    ids=["a real cursor", "starts again", "refused"],
)
def test_an_empty_cursor_is_followed_once(server, mcp, second, names):
    first = {"tools": [tool("a")], "nextCursor": ""}
    mcp.on("tools/list", lambda request: second if "cursor" in (request.params or {}) else first)
    card = server.api("GET", f"/agents/{register(server, mcp)}")["card"]
    assert [skill["id"] for skill in card["skills"]] == names
    assert [(call.params or {}).get("cursor") for call in mcp.calls("tools/list")][:2] == [None, ""]


@pytest.fixture
def job(server, mcp):
    """Starts a call of a tool that runs only as a task."""
    mcp.on("tools/list", {"tools": [tool("job", execution={"taskSupport": "required"})]})
    mcp.on("tools/call", {"task": TASK | {"status": "working"}})
    name = register(server, mcp)
    return lambda **options: (name, server.send(name, '{"tool": "job"}', **options))


def test_a_cancel_cancels_the_servers_task(server, mcp, job):
    mcp.on("tasks/get", TASK | {"status": "working"})
    name, task = job(wait=False)
    mcp.wait_for_call("tasks/get")
    server.call(name, "CancelTask", {"id": task["id"]})
    assert mcp.wait_for_call("tasks/cancel").params["taskId"] == "job"


@pytest.mark.parametrize(
    ("polled", "words"),
    [
        (TASK | {"status": "failed", "statusMessage": "Out of ink."}, "failed: Out of ink."),
        (TASK | {"status": "cancelled"}, "was canceled"),
        (Head(404), "not run again"),
    ],
)
def test_a_servers_task_that_fails_or_is_forgotten_is_not_run_again(mcp, job, polled, words):
    mcp.on("tasks/get", polled)
    _, task = job()
    assert (state_of(task), len(mcp.calls("tools/call"))) == ("failed", 1)
    assert words in task["status"]["message"]["parts"][0]["text"]


@pytest.mark.parametrize(("path", "words"), [("/sse", "speaks HTTP+SSE at this URL"), ("/mcp", "Check its path")])
def test_a_server_on_the_old_transport_is_named_as_such(server, path, words):
    with Served(MCPServer("old", log_level="ERROR").sse_app()) as old:
        refusal = server.request("POST", "/api/v1/agents", json={"name": "old", "mcp": {"url": old.url + path}})
    assert words in refusal.json()["detail"]
    assert "Streamable HTTP" in refusal.json()["detail"]


class Node(BaseModel):
    size: int | None = None
    ratio: float = 1
    level: Literal[1, 2] = 1
    pair: tuple[int, float] = (0, 0)
    counts: dict[str, int] = {}
    children: list["Node"] | None = None


class Arguments(BaseModel):
    root: Node
    limit: int | None = None


def test_integers_are_restored_wherever_pydantics_schema_allows_them():
    leaf = {"size": 2.0, "ratio": 2.0, "level": 2.0, "pair": [2.0, 2.0], "counts": {"a": 2.0}, "unknown": 2.0}
    given = ValueSchema(Arguments.model_json_schema()).with_integers({"root": {"children": [leaf]}, "limit": 2.0})
    wanted = {"size": 2, "ratio": 2.0, "level": 2, "pair": [2, 2.0], "counts": {"a": 2}, "unknown": 2.0}
    assert json.dumps(given) == json.dumps({"root": {"children": [wanted]}, "limit": 2})


@pytest.mark.parametrize(
    ("schema", "shown", "sent"),
    [
        ({"type": ["integer", "null"]}, "integer | null", "2"),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "integer | null", "2"),
        ({"allOf": [{"$ref": "#/definitions/a~1b"}]}, "integer", "2"),
        ({"enum": [1, 2]}, "integer", "2"),
        ({"type": "number"}, "number", "2.0"),
        ({"$ref": "#/properties/n"}, "any", "2.0"),
        ({"$ref": "other.json#/n"}, "any", "2.0"),
        ({"type": 7, "anyOf": "none", "$ref": "#/nowhere/0"}, "any", "2.0"),
        (True, "any", "2.0"),
    ],
)
def test_the_card_shows_the_type_that_is_sent(schema, shown, sent):
    root = {"type": "object", "properties": {"n": schema}, "definitions": {"a/b": {"type": "integer"}}}
    assert signature(types.Tool(name="f", input_schema=root)) == f"f(n?: {shown})"
    assert str(ValueSchema(root).with_integers({"n": 2.0})["n"]) == sent
