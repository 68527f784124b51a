"""One connection to an MCP server, which every call shares, and which is made again when it ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import TypeVar, cast

import httpx2
from mcp import Client, MCPError, types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from a2a_wire.errors import LinkBroken, LinkError, NotDelivered, Unreadable
from adapters.children.supervisor import ChildSupervisor
from adapters.excerpts import line
from adapters.servers import transports
from adapters.servers.card import card_of
from adapters.servers.elicitation import AskCaller, ElicitationRouter
from adapters.servers.mapping import ToolChoice
from adapters.servers.task_calls import admit_created_task, call_as_task, needs_task
from agent_cards.model import AgentCard
from foundation.outbound import HttpClient
from registry.local_sources import McpSource
from registry.settings import AgentSettings

T = TypeVar("T")

_START_SECONDS = 60  # `npx` may have a package to fetch.
_LIST_SECONDS = 20
_MOST_PAGES = 100
_OLD_TRANSPORT = (
    "That is the transport of MCP 2024-11-05, which the gateway does not speak. "
    "Give the server's Streamable HTTP URL, which usually ends in /mcp, or start the server as a `command`."
)


class _ClientSession:
    def __init__(self, source: McpSource, http: HttpClient, max_reply: int) -> None:
        self.ended = asyncio.Event()
        self.router = ElicitationRouter()
        self.tools: dict[str, types.Tool] | None = None
        self.client = Client(
            transports.remote(source.url, http, max_reply) if source.url else transports.child(source, self.ended.set),
            client_info=types.Implementation(name="waybill", version=version("a2a-waybill")),
            elicitation_callback=self.router.route,
            message_handler=self._on_message,
            input_required_max_rounds=1000,
            validate_tool_results=False,  # That would run the server's own schema, patterns and all, in our process.
            cache=None,
            middleware=[admit_created_task],
        )

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools = None


class McpConnection:
    """Connects on first use. A child process that stops is restarted with back-off; a URL is retried on next use."""

    def __init__(self, name: str, settings: AgentSettings, http: HttpClient, max_reply: int) -> None:
        assert settings.mcp
        self.name = name
        self.source = settings.mcp
        self._http = http
        self._max_reply = max_reply
        is_child = self.source.command is not None
        seconds = _START_SECONDS if is_child else _LIST_SECONDS
        self._supervisor = ChildSupervisor(
            name, "MCP server", self._open, _unreachable, is_child=is_child, start_seconds=seconds
        )

    async def card(self) -> AgentCard:
        try:
            tools = await self.tools(fresh=True)
        except NotDelivered as failure:
            raise await self._with_hint(failure) from None
        client = (await self._supervisor.connected()).client
        about = client.instructions or ""
        return card_of(self.name, client.server_info, about, client.protocol_version, list(tools.values()))

    async def tools(self, *, fresh: bool = False) -> dict[str, types.Tool]:
        """The allowed tools, by name. Raises `LinkError`."""

        async def listed(session: _ClientSession) -> dict[str, types.Tool]:
            if fresh or session.tools is None:
                session.tools = await self._list(session.client)
            return session.tools

        try:
            return await self._in_session(listed)
        except (MCPError, TimeoutError, ValidationError) as error:
            raise _unreachable(error) from None

    async def call(
        self, choice: ToolChoice, trace: Mapping[str, str], progress: ProgressFnT, ask: AskCaller
    ) -> types.CallToolResult:
        """Raises `MCPError` for the server's refusal, and `LinkError`. A call that may have begun is never repeated."""
        tool = (await self.tools()).get(choice.tool)
        as_task = tool is not None and needs_task(tool)

        async def called(session: _ClientSession) -> types.CallToolResult:
            async with session.router.call(choice.tool, ask, as_task=as_task) as created:
                meta = cast(types.RequestParamsMeta, dict(trace))
                if as_task:
                    params = types.CallToolRequestParams(name=choice.tool, arguments=choice.arguments, _meta=meta)
                    return await call_as_task(session.client.session, params, progress, created)
                return await session.client.call_tool(choice.tool, choice.arguments, None, progress, meta=meta)

        try:
            return await self._in_session(called)
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError):
                raise _unreachable(error) from None
            cause = f" ({line(str(error.__cause__), 200)})" if error.__cause__ else ""
            raise LinkBroken(
                f"The MCP server stopped or hung up during the call{cause}. "
                "The call may have had effects, so it is not run again."
            ) from None
        except ValidationError as error:
            raise Unreadable(f"The MCP server's result is malformed: {error.errors()[0]['msg']}.") from None

    async def aclose(self) -> None:
        await self._supervisor.aclose()

    async def _with_hint(self, failure: NotDelivered) -> NotDelivered:
        if self.source.url and await transports.is_http_with_sse(self.source.url, self._http):
            return NotDelivered(f"It speaks HTTP+SSE at this URL. {_OLD_TRANSPORT}")
        if self.source.url and str(failure).endswith("Not Found"):
            return NotDelivered(f"Nothing speaks MCP at this URL. Check its path. /sse is HTTP+SSE. {_OLD_TRANSPORT}")
        return failure

    async def _in_session(self, request: Callable[[_ClientSession], Awaitable[T]]) -> T:
        session = await self._supervisor.connected()
        try:
            return await request(session)
        except SessionNotFoundError:  # A server that has forgotten the session ran nothing.
            session.ended.set()
            return await request(await self._supervisor.connected())

    async def _list(self, client: Client) -> dict[str, types.Tool]:
        """A cursor is opaque, so an empty one is followed too. A server that meant "no more" repeats or refuses it."""
        tools: list[types.Tool] = []
        cursors: list[str | None] = [None]
        async with asyncio.timeout(_LIST_SECONDS):
            for _ in range(_MOST_PAGES):
                try:
                    page = await client.list_tools(cursor=cursors[-1])
                except MCPError as error:
                    if cursors[-1] != "" or isinstance(error, ConnectionClosedError | SessionNotFoundError):
                        raise
                    break
                tools += page.tools
                if page.next_cursor in cursors:
                    break
                cursors.append(page.next_cursor)
        allowed = self.source.tools
        return {tool.name: tool for tool in tools if allowed is None or tool.name in allowed}

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[_ClientSession]:
        session = _ClientSession(self.source, self._http, self._max_reply)
        async with session.client:
            yield session


def _unreachable(error: BaseException) -> LinkError:
    """The `LinkError` for a failure that came before any tool was called."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, LinkError):
            return cause
        cause = cause.__cause__
    if isinstance(error, TimeoutError):
        return NotDelivered("The MCP server did not answer in time.")
    if isinstance(error, ConnectionClosedError) and error.__cause__ is None:
        return NotDelivered("The MCP server stopped before it answered. A child's own output is in the gateway's log.")
    return NotDelivered(f"The MCP server failed: {line(str(error.__cause__ or error), 300)}")
