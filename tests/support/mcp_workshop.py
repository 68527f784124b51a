"""An MCP server on the official SDK, 1.x or 2.x. It serves stdio, or HTTP on the port that it is given."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Annotated

from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp.types import ElicitRequestURLParams
from pydantic import BaseModel

try:
    from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
    from mcp.server.mcpserver.exceptions import ToolError

    OLD = False
except ImportError:
    from mcp.server.fastmcp import Context, Image
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.server.fastmcp.exceptions import ToolError

    OLD = True

server = MCPServer("Workshop", instructions="Odd jobs.", log_level="ERROR")


class Sum(BaseModel):
    total: int


class Coats(BaseModel):
    coats: int


@server.tool(structured_output=False)
def shout(text: str) -> str:
    """Repeats text in capitals."""
    return text.upper()


@server.tool()
def add(a: int, b: int) -> Sum:
    """Adds two numbers."""
    return Sum(total=a + b)


@server.tool(structured_output=False)
def draw() -> Image:
    return Image(data=b"a picture", format="png")


@server.tool()
def jam() -> str:
    raise ToolError("The drill is jammed.")


@server.tool(structured_output=False)
async def toil(log: str, ctx: Context) -> str:
    """Notes in the file `log` that it started, and later that it was cancelled. Ends when that file is removed."""
    with Path(log).open("a") as file:
        file.write("started\n")
    try:
        await ctx.report_progress(1, 2, "sanding")
        while Path(log).exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        with Path(log).open("a") as file:
            file.write("cancelled\n")
        raise
    return "smooth"


if OLD:

    @server.tool(structured_output=False)
    async def paint(thing: str, ctx: Context) -> str:
        reply = await ctx.elicit(f"How many coats for the {thing}?", Coats)
        if reply.action != "accept":
            raise ToolError(f"The question met with {reply.action}.")
        return f"{thing}: {reply.data.coats} coats"
else:

    def how_many(thing: str) -> Elicit[Coats]:
        return Elicit(f"How many coats for the {thing}?", Coats)

    @server.tool(structured_output=False)
    def paint(thing: str, reply: Annotated[Coats, Resolve(how_many)]) -> str:
        return f"{thing}: {reply.coats} coats"


@server.tool(structured_output=False)
def unlock(permit: str) -> str:
    """Sends the user to a web page, until the file `permit` exists."""
    if not Path(permit).exists():
        visit = ElicitRequestURLParams(mode="url", message="Sign.", url="https://permits.invalid/", elicitationId="1")
        raise UrlElicitationRequiredError([visit])
    return "open"


@server.tool(structured_output=False)
def trace(ctx: Context) -> str:
    return str(ctx.request_context.meta)


@server.tool()
def whoami() -> dict[str, int | list[str] | str]:
    return {"pid": os.getpid(), "variables": sorted(os.environ), "given": os.environ.get("GIVEN", "")}


@server.tool()
def dig_in() -> dict[str, int]:
    """Makes this process outlast its standard input, and gives it a child that ignores SIGTERM."""
    threading.Thread(target=time.sleep, args=[300]).start()
    stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)"
    child = subprocess.Popen([sys.executable, "-c", stubborn], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return {"pid": os.getpid(), "child": child.pid}


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    elif OLD:
        server.settings.port = int(sys.argv[1])
        server.run("streamable-http")
    else:
        server.run("streamable-http", port=int(sys.argv[1]))
