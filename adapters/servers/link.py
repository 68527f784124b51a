"""One connection to an MCP server, which every call shares, and which is made again when it ends."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import TypeVar, cast

import httpx2
from mcp import Client, MCPError, types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from a2a_wire.errors import LinkBroken, LinkError, NotDelivered, Unreadable
from adapters.excerpts import line
from adapters.servers import transports
from adapters.servers.card import card_of
from adapters.servers.mapping import Choice
from adapters.servers.switchboard import Ask, Switchboard
from agent_cards.model import AgentCard
from foundation.outbound import HttpClient
from registry.records import AgentSettings, McpSource

log = logging.getLogger(__name__)

T = TypeVar("T")

_START_SECONDS = 60  # `npx` may have a package to fetch.
_LIST_SECONDS = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_MOST_PAGES = 100


class _Connection:
    def __init__(self, source: McpSource, http: HttpClient, max_reply: int) -> None:
        self.ended = asyncio.Event()
        self.switchboard = Switchboard()
        self.tools: dict[str, types.Tool] | None = None
        self.client = Client(
            transports.remote(source.url, http, max_reply) if source.url else transports.child(source, self.ended.set),
            client_info=types.Implementation(name="waybill", version=version("a2a-waybill")),
            elicitation_callback=self.switchboard.put_through,
            message_handler=self._hear,
            input_required_max_rounds=1000,
            validate_tool_results=False,  # That would run the server's own schema, patterns and all, in our process.
            cache=None,
        )

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools = None


class Link:
    """A child that has once run is restarted with back-off. Anything else is tried again when it is next needed."""

    def __init__(self, name: str, settings: AgentSettings, http: HttpClient, max_reply: int) -> None:
        assert settings.mcp
        self.name = name
        self.source = settings.mcp
        self._auth = settings.auth
        self._http = http
        self._max_reply = max_reply
        self._keeper: asyncio.Task[None] | None = None
        self._attempt: asyncio.Future[_Connection | LinkError] | None = None

    def serves(self, settings: AgentSettings) -> bool:
        return (settings.mcp, settings.auth) == (self.source, self._auth)

    async def card(self) -> AgentCard:
        tools = await self.tools(fresh=True)
        client = (await self._connected()).client
        about = client.instructions or ""
        return card_of(self.name, client.server_info, about, client.protocol_version, list(tools.values()))

    async def tools(self, *, fresh: bool = False) -> dict[str, types.Tool]:
        """Those that may be called, by name. Raises `LinkError`."""

        async def listed(connection: _Connection) -> dict[str, types.Tool]:
            if fresh or connection.tools is None:
                connection.tools = await self._list(connection.client)
            return connection.tools

        try:
            return await self._in_session(listed)
        except (MCPError, TimeoutError, ValidationError) as error:
            raise _unreachable(error) from None

    async def call(
        self, choice: Choice, trace: Mapping[str, str], progress: ProgressFnT, ask: Ask
    ) -> types.CallToolResult:
        """Raises `MCPError` for the server's refusal, and `LinkError`. A call that may have begun is never repeated."""

        async def called(connection: _Connection) -> types.CallToolResult:
            async with connection.switchboard.call(choice.tool, ask):
                meta = cast(types.RequestParamsMeta, dict(trace))
                return await connection.client.call_tool(choice.tool, choice.arguments, None, progress, meta=meta)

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
        if keeper := self._keeper:
            keeper.cancel()
            await asyncio.wait([keeper])

    async def _in_session(self, request: Callable[[_Connection], Awaitable[T]]) -> T:
        connection = await self._connected()
        try:
            return await request(connection)
        except SessionNotFoundError:  # A server that has forgotten the session ran nothing.
            connection.ended.set()
            return await request(await self._connected())

    async def _list(self, client: Client) -> dict[str, types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        async with asyncio.timeout(_LIST_SECONDS):
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
        allowed = self.source.tools
        return {tool.name: tool for tool in tools if allowed is None or tool.name in allowed}

    async def _connected(self) -> _Connection:
        while True:
            if self._attempt is None or self._keeper is None or self._keeper.done():
                self._attempt = asyncio.get_running_loop().create_future()
                self._keeper = asyncio.create_task(self._keep(), name=f"mcp {self.name}", context=contextvars.Context())
            outcome = await asyncio.shield(self._attempt)
            if isinstance(outcome, LinkError):
                raise type(outcome)(str(outcome))
            if not outcome.ended.is_set():
                return outcome
            await asyncio.sleep(0)  # The keeper is about to see that it has ended.

    async def _keep(self) -> None:
        """Owns the connection, which the SDK needs opened and closed by one task."""
        loop = asyncio.get_running_loop()
        pause, has_run = _FIRST_PAUSE, False
        try:
            while True:
                started = loop.time()
                if await self._connect_and_hold():
                    has_run = True
                elif self.source.url or not has_run:
                    return
                if self.source.command:
                    pause = _FIRST_PAUSE if loop.time() - started > _LONGEST_PAUSE else pause
                    log.warning("The MCP server %s has stopped. It restarts in %g s.", self.name, pause)
                    if pause > 2:  # Too long to keep a call waiting.
                        self._settle(NotDelivered(f"The MCP server keeps stopping. It restarts within {pause:g} s."))
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)
                self._expect()
        finally:
            self._settle(NotDelivered("The connection to the MCP server has been closed."))

    async def _connect_and_hold(self) -> bool:
        """Gives whether there was a connection."""
        connection, opened = _Connection(self.source, self._http, self._max_reply), False
        try:
            async with asyncio.timeout(_START_SECONDS if self.source.command else _LIST_SECONDS) as starting:
                async with connection.client:
                    starting.reschedule(None)
                    opened = True
                    self._settle(connection)
                    try:
                        await connection.ended.wait()
                    finally:
                        self._expect()
                        starting.reschedule(asyncio.get_running_loop().time() + 3)  # For the server's goodbye.
        except Exception as error:
            if not opened:
                self._settle(_unreachable(error))
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        return opened

    def _expect(self) -> None:
        if self._attempt is None or self._attempt.done():
            self._attempt = asyncio.get_running_loop().create_future()

    def _settle(self, outcome: _Connection | LinkError) -> None:
        if self._attempt and not self._attempt.done():
            self._attempt.set_result(outcome)


def _unreachable(error: BaseException) -> LinkError:
    """For a failure before any tool was called."""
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
    return NotDelivered(f"Cannot use the MCP server: {line(str(error.__cause__ or error), 300)}")
