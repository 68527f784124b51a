"""The two ways to an MCP server: a child process, and Streamable HTTP through the egress guard."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

import aiohttp
import anyio
import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from a2a_wire.errors import CredentialRefused
from a2a_wire.framing import SseFramer, TooLong
from adapters.children.program import Program
from foundation.outbound import HttpClient
from registry.local_sources import McpSource

if TYPE_CHECKING:  # The SDK has no public name for it.
    from mcp.client._transport import TransportStreams


@contextlib.asynccontextmanager
async def child(source: McpSource, on_end: Callable[[], None]) -> AsyncIterator["TransportStreams"]:
    async with stdio_client(_parameters(source), errlog=sys.stderr) as (incoming, outgoing):
        passed_on, received = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def watch() -> None:
            with passed_on, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in incoming:
                    await passed_on.send(message)
            on_end()

        watching = asyncio.create_task(watch())
        try:
            yield received, outgoing
        finally:
            watching.cancel()
            received.close()


@contextlib.asynccontextmanager
async def remote(url: str, http: HttpClient, max_reply: int) -> AsyncIterator["TransportStreams"]:
    async with (
        httpx2.AsyncClient(
            transport=_CheckedTransport(http.httpx_transport(), max_reply), timeout=None, trust_env=False
        ) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=max_reply, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def is_http_with_sse(url: str, http: HttpClient) -> bool:
    """The specification's test for the old transport: a GET opens a stream, whose first event is `endpoint`."""
    with contextlib.suppress(aiohttp.ClientError, OSError, TooLong):
        async with asyncio.timeout(2), await http.request("GET", url, headers={"accept": "text/event-stream"}) as reply:
            framer = SseFramer(4096)
            while reply.content_type == "text/event-stream" and (chunk := await reply.content.readany()):
                for frame in framer.feed(chunk):
                    return frame.event == b"endpoint"
    return False


def _parameters(source: McpSource) -> StdioServerParameters:
    program = Program.find(source.command or [""], source.env, source.cwd)
    # On Windows the SDK puts the child in a job object, which ends with the gateway.
    command, *arguments = program.command if sys.platform == "win32" else program.watched()
    return StdioServerParameters(command=command, args=arguments, env=program.env, cwd=program.cwd)


class _CheckedTransport(httpx2.AsyncBaseTransport):
    """Does what the SDK does not: limits a JSON reply, and tells a refused credential from other failures."""

    def __init__(self, inner: httpx2.AsyncBaseTransport, max_reply: int) -> None:
        self._inner = inner
        self._max_reply = max_reply

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await self._inner.handle_async_request(request)
        if response.status_code in (401, 403):
            await response.aclose()
            why = f"The MCP server answered {response.status_code}. Check the agent's `auth` setting."
            raise httpx2.ConnectError(why) from CredentialRefused(why)
        if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            return response
        body = bytearray()
        async with contextlib.aclosing(response):
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > self._max_reply:
                    raise httpx2.ReadError(f"The reply is larger than {self._max_reply:,} bytes.")
        return httpx2.Response(response.status_code, headers=response.headers, content=bytes(body))
