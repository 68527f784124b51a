"""The connector for an MCP server. A task is one tool call, with the questions before and during it."""

from collections.abc import Mapping
from functools import partial

from mcp import MCPError, types

from a2a_wire import documents
from a2a_wire.agent import Call
from a2a_wire.errors import ContentTypeNotSupported, Oversized
from a2a_wire.types import Artifact, Message, Part, TaskState
from adapters.local.tasks import LocalTask
from adapters.servers import mapping
from adapters.servers.connection import McpConnection
from agent_cards.model import AgentCard
from foundation.outbound import HttpClient
from gateway.limits import Limits
from registry.records import AgentRecord


class McpConnector:
    def __init__(self, record: AgentRecord, http: HttpClient, limits: Limits) -> None:
        self._connection = McpConnection(record.name, record.settings, http, limits.event_bytes)
        self._limits = limits

    async def card(self) -> AgentCard:
        return await self._connection.card()

    async def accept(self, message: Message) -> None:
        if not any(part.text is not None or part.has_data for part in message.parts):
            raise ContentTypeNotSupported("An MCP server takes text or JSON, and this message has only files.")
        await self._connection.tools()

    async def work(self, task: LocalTask, message: Message, call: Call) -> None:
        try:
            choice = await self._choose(task, message)
            task.start()
            self._finish(task, choice.tool, await self._call(task, choice, call.trace))
        except MCPError as error:
            task.fail(f"The MCP server refused the call: {error.message}")

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def _choose(self, task: LocalTask, message: Message) -> mapping.ToolChoice:
        default = self._connection.source.default_tool
        while True:
            choice = mapping.choose(message, await self._connection.tools(), default)
            if not isinstance(choice, mapping.ToolChoice):  # The server may have gained the tool since it was listed.
                choice = mapping.choose(message, await self._connection.tools(fresh=True), default)
            if isinstance(choice, mapping.ToolChoice):
                return choice
            message = await task.ask(choice, lambda answer: answer)

    async def _call(
        self, task: LocalTask, choice: mapping.ToolChoice, trace: Mapping[str, str]
    ) -> types.CallToolResult:
        while True:
            try:
                return await self._connection.call(choice, trace, partial(_progress, task), partial(_elicit, task))
            except MCPError as error:
                # A 2025 server may refuse a call until the user has been to a web page, and expects it again after.
                replies = [await _elicit(task, asked) for asked in mapping.required_url_elicitations(error.error)]
                if not replies or any(reply.action != "accept" for reply in replies):
                    raise

    def _finish(self, task: LocalTask, tool: str, result: types.CallToolResult) -> None:
        artifact = Artifact(artifact_id="result", name=tool, parts=mapping.parts_of(result))
        try:
            documents.check(result.structured_content, self._limits.nesting)
        except (documents.TooDeep, ValueError):
            raise Oversized("The tool's result is nested too deeply, or holds a number that JSON cannot.") from None
        if len(artifact.to_json()) > self._limits.event_bytes:
            raise Oversized(f"The tool's result is larger than {self._limits.event_bytes:,} bytes. Ask for less.")
        if result.is_error:
            task.end(TaskState.FAILED, artifact.parts or [Part(text=f"The tool {tool} failed, and did not say why.")])
        elif artifact.parts:
            task.add_artifact(artifact)


async def _elicit(task: LocalTask, asked: types.ElicitRequestParams) -> types.ElicitResult:
    state = TaskState.AUTH_REQUIRED if asked.mode == "url" else TaskState.INPUT_REQUIRED
    return await task.ask(mapping.question(asked), lambda answer: mapping.reply(answer, asked), state)


async def _progress(task: LocalTask, progress: float, total: float | None, message: str | None) -> None:
    task.progress(message or (f"{progress:g}" if total is None else f"{progress:g} of {total:g}"))
