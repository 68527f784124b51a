"""One run of an ACP agent's program, and the gateway's side of its connection."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self, cast

import acp
from acp import schema
from pydantic import ValidationError

from a2a_wire.errors import LinkError, NotDelivered
from adapters.acp.transport import ChildTransport
from adapters.acp.turns import CANCELLED, PromptTurn
from adapters.children.program import Child, Program
from adapters.excerpts import line
from adapters.local.files import temporary_folder

_SIGN_IN = acp.RequestError.auth_required().code


class _Client:
    """All that the agent may ask of the gateway. The SDK refuses the rest, files and terminals among it."""

    def __init__(self, turns: dict[str, PromptTurn]) -> None:
        self._turns = turns

    async def session_update(self, session_id: str, update: object, **meta: Any) -> None:
        if turn := self._turns.get(session_id):  # There is none while a session that is loaded replays its history.
            await turn.update(update)

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **meta: Any
    ) -> schema.RequestPermissionResponse:
        turn = self._turns.get(session_id)
        return await turn.permit(tool_call, options) if turn else CANCELLED


class AcpProcess:
    hello: schema.InitializeResponse

    def __init__(self, child: Child, cwd: str, scratch: Path, max_message: int) -> None:
        self.ended = asyncio.Event()
        self.cwd = cwd
        self.scratch = scratch
        """For the files of callers' messages."""
        self.turns: dict[str, PromptTurn] = {}
        """Those that are running, by their session's id."""
        self.transport = ChildTransport(child, max_message, self.ended)
        self.agent = acp.connect_to_agent(cast(acp.Client, _Client(self.turns)), self.transport)

    @classmethod
    @contextlib.asynccontextmanager
    async def start(cls, program: Program, max_message: int) -> AsyncIterator[Self]:
        async with temporary_folder() as scratch, program.start(scratch=scratch) as child:
            process = cls(child, str(program.cwd), scratch, max_message)
            exit_watch = asyncio.create_task(child.wait())
            exit_watch.add_done_callback(lambda _: process.ended.set())
            try:
                await process._initialize()
                yield process
            finally:
                exit_watch.cancel()
                await process.agent.close()

    @property
    def capabilities(self) -> schema.AgentCapabilities:
        return self.hello.agent_capabilities or schema.AgentCapabilities()

    @property
    def session_capabilities(self) -> schema.SessionCapabilities:
        return self.capabilities.session_capabilities or schema.SessionCapabilities()

    @property
    def prompt_capabilities(self) -> schema.PromptCapabilities:
        return self.capabilities.prompt_capabilities or schema.PromptCapabilities()

    async def load_session(self, session_id: str) -> bool:
        """Whether the agent has it again. Resuming is the same as loading, without the replay."""
        with contextlib.suppress(acp.RequestError):
            if self.session_capabilities.resume is not None:
                await self.agent.resume_session(session_id=session_id, cwd=self.cwd, mcp_servers=[])
                return True
            if self.capabilities.load_session:
                await self.agent.load_session(session_id=session_id, cwd=self.cwd, mcp_servers=[])
                return True
        return False

    async def _initialize(self) -> None:
        ours = schema.Implementation(name="waybill", version=version("a2a-waybill"))
        self.hello = await self.agent.initialize(acp.PROTOCOL_VERSION, client_info=ours)
        if (theirs := self.hello.protocol_version) != acp.PROTOCOL_VERSION:
            raise NotDelivered(f"It speaks version {theirs} of ACP, and the gateway version {acp.PROTOCOL_VERSION}.")


def refusal(error: acp.RequestError) -> str:
    if error.code == _SIGN_IN:
        return "The ACP agent is not signed in. Sign it in as the gateway's user, or give it `HOME` or a key in `env`."
    details = error.data.get("details") if isinstance(error.data, dict) else error.data
    return f"The ACP agent failed: {line(f'{error}: {details}' if isinstance(details, str) else str(error), 1000)}"


def failed_start(error: BaseException) -> LinkError:
    match error:
        case LinkError():
            return error
        case acp.RequestError():
            return NotDelivered(refusal(error))
        case TimeoutError():
            return NotDelivered("The ACP agent did not answer in time. Check that its command starts it in ACP mode.")
        case ValidationError():
            return NotDelivered("The program's first answer is not ACP's.")
    return NotDelivered("Its program stopped before it answered. Its own output is in the gateway's log.")
