"""`waybill mcp`: the MCP endpoint over stdio."""

import signal
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlencode

import typer

from waybill.client import connect
from waybill.terminal import Failure


def command(
    agent: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            help="Offer this A2A agent with no server running, on a store of its own. May be repeated. "
            "WAYBILL_AGENT_KEY, if set, is sent to it as a bearer token.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Offer only this agent of the gateway's. May be repeated.")
    ] = None,
    wait: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0, max=3600, help="Return a handle after this long. The default is 45."),
    ] = None,
    root: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", exists=True, file_okay=False, help="Let the model send and save files in here."),
    ] = None,
    on_cancel: Annotated[
        Literal["continue", "cancel"], typer.Option(help="What becomes of a task when the host cancels its call.")
    ] = "continue",
) -> None:
    """Offer agents as MCP tools over stdio, for hosts that start a command."""
    import asyncio

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Otherwise the thread that reads standard input would hold on.
    if agent and only:
        raise Failure("--only picks among a running gateway's agents, and --agent needs no gateway. Give one.", 2)
    if agent:
        from waybill.cli.mcp_standalone import serve_standalone

        asyncio.run(serve_standalone(agent, wait, root, cancels=on_cancel == "cancel"))
    else:
        options = {"agents": ",".join(only) if only else None, "wait": wait, "on_cancel": on_cancel}
        asyncio.run(_relay(urlencode({name: value for name, value in options.items() if value is not None}), root))


async def _relay(query: str, root: Path | None) -> None:
    client = connect()
    client.get("/api/v1/agents", limit=1)  # A missing gateway or a wrong key is said now, in the host's log.

    import httpx2

    from adapters.relay import relay_stdio
    from adapters.root import RootFolder
    from waybill.cli.files import GatewayFiles

    async with httpx2.AsyncClient(
        headers=client.headers,
        timeout=httpx2.Timeout(None, connect=10),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
        trust_env=client.may_use_proxy,
    ) as http:
        await relay_stdio(http, f"{client.url}/mcp?{query}", RootFolder(root, GatewayFiles(client)) if root else None)
