"""The MCP server: a handler for each method, on the SDK's low-level `Server`, since tools differ by caller."""

import itertools
from importlib.metadata import version
from typing import Any, Final

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.context import CallNext, HandlerResult
from mcp.server.models import InitializationOptions
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import SUBSCRIPTION_ID_META_KEY

from a2a_wire import documents
from a2a_wire.errors import A2AError, InternalError, InvalidParams, TaskNotFound, Unavailable
from a2a_wire.server.body import too_deep
from a2a_wire.types import TaskStatus
from adapters.excerpts import line
from adapters.settings import McpSettings
from adapters.tools import listing, resources
from adapters.tools.calls import Answer, ToolCall
from adapters.tools.changes import Changes
from adapters.tools.errands import Errands
from adapters.tools.extension import TasksExtension
from adapters.tools.handles import Handles
from adapters.tools.host import Context, Host, trace_of
from adapters.tools.outcome import words_of
from adapters.tools.roster import Roster
from foundation.database import Database, StoreUnavailable
from gateway.core import Gateway
from registry.directory import Registry

HOST: Final = "waybill.host"
"""Where the HTTP endpoint leaves the `Host` in a request's ASGI scope."""
_NAME = "waybill"
_FORM_SECONDS = 600
_REPLY_SECONDS = 24 * 3600


class ToolServer(Server[Any]):
    def __init__(
        self,
        gateway: Gateway,
        registry: Registry,
        database: Database,
        settings: McpSettings,
        *,
        state_key: bytes,
        max_depth: int,
    ) -> None:
        super().__init__(
            _NAME,
            title="Waybill",
            version=version("a2a-waybill"),
            instructions=listing.INSTRUCTIONS,
            get_tool_input_schema=lambda _: None,  # No argument travels as a header, so spare each call a listing.
            on_list_tools=self._list_tools,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
            on_subscriptions_listen=self._listen,
        )
        self._gateway = gateway
        self._registry = registry
        self._max_depth = max_depth
        self._several_nodes = database.shared
        self._roster = Roster(registry, settings.listed_agents)
        self._stdio_host: Host | None = None
        self._changes = Changes(self._roster.tools)
        registry.on_change(self._changes.note)
        self._extension = TasksExtension(Handles(database), self._errands)
        self._extension.install(self)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._announce)
        security = RequestStateSecurity(
            keys=[state_key], ttl=_REPLY_SECONDS, bind_principal=lambda context: self._host(context).caller.id
        )
        self.middleware += [self._guard, RequestStateBoundary(security, default_audience=_NAME)]

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """For 2025 hosts, which are told of changes only if this says so, and cannot use the Tasks extension."""
        options = super().create_initialization_options(NotificationOptions(tools_changed=True))
        options.capabilities.extensions = None
        return options

    async def serve_stdio(self, host: Host) -> None:
        self._stdio_host = host
        async with stdio_server() as (incoming, outgoing):
            await self.run(incoming, outgoing, self.create_initialization_options())

    def end_listening(self) -> None:
        self._changes.close()

    def _host(self, context: Context) -> Host:
        host = context.request.scope[HOST] if context.request else self._stdio_host
        assert isinstance(host, Host)
        return host

    def _errands(self, context: Context) -> Errands:
        steps = itertools.count(1)

        async def progress(status: TaskStatus) -> None:
            await context.session.report_progress(next(steps), None, line(words_of(status), 1000) or status.state.word)

        return Errands(self._gateway, self._registry, self._host(context), trace_of(context), progress)

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._roster.tools(self._host(context)))

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> Answer:
        errands = self._errands(context)
        # A 2025 host's reply to a form is lost if it reaches another node, so there it gets no longer than any wait.
        form_seconds = errands.host.wait if self._several_nodes else _FORM_SECONDS
        return await ToolCall(context, errands, self._extension, form_seconds).answer(params)

    async def _list_resources(self, *_: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])

    async def _list_templates(self, *_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=resources.templates())

    async def _read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        try:
            address = resources.Address.parse(params.uri)
            return types.ReadResourceResult(contents=[address.contents(await self._errands(context).outcome(address))])
        except (InvalidParams, TaskNotFound) as error:
            raise MCPError(types.INVALID_PARAMS, error.message, {"uri": params.uri[:2048]}) from None

    async def _announce(self, context: Context, _: object) -> None:
        """Runs for as long as a 2025 session, which cancels it when it ends."""
        async for _ in self._changes.watch(self._host(context)):
            await context.session.send_tool_list_changed()

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        meta = {SUBSCRIPTION_ID_META_KEY: context.request_id}
        changes = self._changes.watch(self._host(context))
        honoured = types.SubscriptionFilter(tools_list_changed=params.notifications.tools_list_changed or None)
        opening = types.SubscriptionsAcknowledgedNotificationParams(notifications=honoured, _meta=meta)
        changed = types.ToolListChangedNotification(params=types.NotificationParams(_meta=meta))
        send = context.session.send_notification
        await send(types.SubscriptionsAcknowledgedNotification(params=opening), context.request_id)
        async for _ in changes:
            if honoured.tools_list_changed:
                await send(changed, context.request_id)
        return types.SubscriptionsListenResult(_meta=meta)

    async def _guard(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Holds every transport to the limit on nesting, and gives a failure outside `tools/call` its MCP code."""
        try:
            documents.check(ctx.params, self._max_depth)
        except documents.TooDeep:
            raise MCPError(types.INVALID_PARAMS, too_deep(self._max_depth).message) from None
        except ValueError:
            raise MCPError(types.INVALID_PARAMS, "The request holds a number that JSON cannot: NaN or 1e999.") from None
        try:
            return await call_next(ctx)
        except (StoreUnavailable, Unavailable, InternalError) as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        except A2AError as error:
            raise MCPError(types.INVALID_PARAMS, error.message) from None
