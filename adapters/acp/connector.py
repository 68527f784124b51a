"""The connector for an ACP agent. A conversation is a session, and a task is a prompt turn."""

import asyncio
import contextlib
from contextlib import AbstractAsyncContextManager
from typing import Any

import acp
from acp import schema
from pydantic import ValidationError

from a2a_wire.agent import Call, Memory
from a2a_wire.errors import LinkBroken, Unreadable
from a2a_wire.types import Message, Part
from adapters.acp.content import ContentBlock, inline_block
from adapters.acp.process import AcpProcess, failed_start, refusal
from adapters.acp.sessions import Session, SessionRecord, Sessions
from adapters.acp.turns import PromptTurn
from adapters.children.program import Program
from adapters.children.supervisor import ChildSupervisor
from adapters.excerpts import line
from adapters.local import files
from adapters.local.cards import local_card
from adapters.local.tasks import LocalTask
from agent_cards.model import AgentCard
from gateway.limits import Limits
from registry.records import AgentRecord

_START_SECONDS = 60  # `npx` may have a package to fetch.
_CANCEL_SECONDS = 5


class AcpConnector:
    def __init__(self, record: AgentRecord, limits: Limits, open_link: files.OpenLink) -> None:
        assert record.settings.acp
        self._name = record.name
        self._source = source = record.settings.acp
        self._limits = limits
        self._open_link = open_link
        self._supervisor = ChildSupervisor(
            record.name, "ACP agent", self._start, failed_start, is_child=True, start_seconds=_START_SECONDS
        )
        self._sessions = Sessions(self._supervisor, source.sessions, source.idle_seconds)

    async def card(self) -> AgentCard:
        hello = (await self._supervisor.connected()).hello
        info = hello.agent_info
        title = line(info.title or info.name, 100) if info else ""
        return local_card(
            self._name,
            binding="ACP",
            protocol_version=str(hello.protocol_version),
            title=title,
            description=self._source.description or f"{title or self._name}, an agent that works in a folder of files.",
            version=line(info.version, 50) if info else "",
            input_modes=["text/plain", "application/json", "*/*"],
            output_modes=["text/plain", "text/x-diff", "*/*"],
        )

    async def accept(self, message: Message) -> None:
        await self._supervisor.connected()

    async def work(self, task: LocalTask, message: Message, call: Call) -> None:
        assert call.memory
        task.start()
        async with (
            self._sessions.use(task.context_id, task.progress) as session,
            files.temporary_folder(session.process.scratch) as folder,
        ):
            try:
                inputs = files.InputFolder(folder, self._open_link)
                prompt = [await _block(part, session.process, inputs) for part in message.parts]
                await self._take_turn(task, session, prompt, call.memory)
            except acp.RequestError as error:
                task.fail(refusal(error))
            except ValidationError as error:
                raise Unreadable(f"The ACP agent's answer is malformed: {error.errors()[0]['msg']}.") from None
            except ConnectionError:
                why = "The ACP agent stopped during the task, which may have had effects and is not run again."
                raise LinkBroken(f"{why} {session.process.transport.fault}".strip()) from None

    async def aclose(self) -> None:
        await self._sessions.aclose()
        await self._supervisor.aclose()

    def _start(self) -> AbstractAsyncContextManager[AcpProcess]:
        program = Program.find(self._source.command, self._source.env, self._source.cwd)
        return AcpProcess.start(program, self._limits.event_bytes)

    async def _take_turn(self, task: LocalTask, session: Session, prompt: list[ContentBlock], memory: Memory) -> None:
        stored = SessionRecord.model_validate_json(await memory.read() or "{}")
        record = await self._sessions.open(session, stored, task.progress)
        if record != stored:
            await memory.write(record.model_dump_json().encode())
        turn = session.process.turns[session.id] = PromptTurn(task, session.process.cwd, record.usd, record.tokens)
        try:
            response = await _prompt(session, turn, prompt)
        finally:
            del session.process.turns[session.id]
            if (spent := record.model_copy(update={"usd": turn.usd, "tokens": turn.tokens})) != record:
                await memory.write(spent.model_dump_json().encode())
        turn.end(response)


async def _block(part: Part, process: AcpProcess, folder: files.InputFolder) -> ContentBlock:
    """A caller's own URL is given as text, since an agent opens a `file:` link without asking."""
    if block := inline_block(part, process.prompt_capabilities):
        return block
    if path := await folder.save(part):
        kind = part.media_type or None
        return schema.ResourceContentBlock(type="resource_link", uri=path.as_uri(), name=path.name, mime_type=kind)
    return schema.TextContentBlock(type="text", text=part.url or "")


async def _prompt(session: Session, turn: PromptTurn, prompt: list[ContentBlock]) -> schema.PromptResponse:
    """However this is left, the agent's turn has ended, or the session is marked as one that would not stop."""
    agent = session.process.agent
    prompting = asyncio.create_task(agent.prompt(session_id=session.id, prompt=prompt))
    try:
        endings: list[asyncio.Future[Any]] = [prompting, turn.fault]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if turn.fault.done():
            raise turn.fault.result()
        turn.count(response := prompting.result())
        return response
    finally:
        turn.stop_asking()
        with contextlib.suppress(acp.RequestError, ValidationError, ConnectionError, TimeoutError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                try:
                    if not prompting.done():
                        await agent.cancel(session_id=session.id)
                    await asyncio.shield(prompting)
                finally:
                    session.ignores_cancel = not prompting.done()
                    prompting.cancel()
