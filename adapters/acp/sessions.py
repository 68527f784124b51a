"""The open sessions of an ACP agent: one for each conversation, a bounded number, and none idle for long."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

import acp
from pydantic import BaseModel, ValidationError

from a2a_wire.errors import Unreadable
from adapters.acp.process import AcpProcess
from adapters.children.supervisor import ChildSupervisor
from foundation.background import Background

_CLOSE_SECONDS = 10


class SessionRecord(BaseModel):
    """What the store keeps of a conversation's session, for the next process or node that serves it."""

    id: str = ""
    holder: str = ""
    """The `Session.token` that had the last turn."""
    usd: float = 0
    tokens: int = 0
    """Its totals so far. An agent reports these, and a task is charged the difference."""


@dataclass(eq=False)
class Session:
    process: AcpProcess
    id: str = ""
    """Empty until it is opened."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    idle_since: float | None = None
    """`None` while it is in use."""
    ignores_cancel: bool = False


class Sessions:
    def __init__(self, supervisor: ChildSupervisor[AcpProcess], most: int, idle_seconds: float) -> None:
        self._supervisor = supervisor
        self._most = most
        self._idle_seconds = idle_seconds
        self._process: AcpProcess | None = None
        self._open: dict[str, Session] = {}
        """Those of `_process`, by conversation."""
        self._unclosed = 0
        """Sessions that are no longer used and that the agent did not close. They count until it is restarted."""
        self._must_restart = False
        """A turn has ignored its cancel. Only a restart ends it, and that waits for the other turns."""
        self._released = asyncio.Event()
        self._background = Background()
        self._sweeping = False

    @contextlib.asynccontextmanager
    async def use(self, conversation: str, waiting: Callable[[str], None]) -> AsyncIterator[Session]:
        """One task at a time has a conversation's session. `waiting` is told why a task must wait."""
        session = await self._reserve(conversation, waiting)
        try:
            yield session
        finally:
            self._release(conversation, session)

    async def open(self, session: Session, stored: SessionRecord, say: Callable[[str], None]) -> SessionRecord:
        """Gives the record from now on."""
        process = session.process
        if session.id and stored.holder == session.token:
            return stored
        await self._close(session)  # Another node has had a turn since, or the conversation has been deleted.
        if stored.id and not self._is_open(stored.id) and await process.load_session(stored.id):
            record = stored
        else:
            if stored.id:
                say("The agent could not load this conversation's earlier turns, so it starts a new session.")
            record = SessionRecord(id=(await process.agent.new_session(cwd=process.cwd)).session_id)
        if not record.id or self._is_open(record.id):
            raise Unreadable("The ACP agent gave this conversation a session id that is empty, or another's.")
        session.id = record.id
        return record.model_copy(update={"holder": session.token})

    async def aclose(self) -> None:
        await self._background.close()

    def _is_open(self, session_id: str) -> bool:
        return any(session.id == session_id for session in self._open.values())

    async def _reserve(self, conversation: str, waiting: Callable[[str], None]) -> Session:
        if not self._sweeping:
            self._sweeping = True
            self._background.every(min(self._idle_seconds, 30), self._close_idle)
        told = ""
        while True:
            process = await self._supervisor.connected()
            if process is not self._process:
                self._process, self._open, self._unclosed, self._must_restart = process, {}, 0, False
            session, idle = self._open.get(conversation), self._idle()
            if session and session.idle_since is not None:
                session.idle_since = None
                return session
            if session is None and len(self._open) + self._unclosed < self._most:
                return self._open.setdefault(conversation, Session(process))
            if session is None and idle and process.session_capabilities.close is not None:
                await self._evict(idle[0])
            elif len(idle) == len(self._open):
                self._supervisor.restart(process)
            else:
                why = "Waiting for this conversation's earlier task." if session else "Waiting for a free session."
                if why != told:
                    waiting(told := why)
                await self._released.wait()

    def _release(self, conversation: str, session: Session) -> None:
        session.idle_since = asyncio.get_running_loop().time()
        if session.process is self._process and (session.ignores_cancel or not session.id):
            del self._open[conversation]
            self._unclosed += bool(session.id)
            self._must_restart |= session.ignores_cancel
        if session.process is self._process and self._must_restart and len(self._idle()) == len(self._open):
            self._supervisor.restart(session.process)
        self._released.set()
        self._released = asyncio.Event()

    def _idle(self) -> list[str]:
        """The conversations whose sessions are not in use, the longest idle first."""
        since = {name: each.idle_since for name, each in self._open.items() if each.idle_since is not None}
        return sorted(since, key=since.__getitem__)

    async def _close_idle(self) -> None:
        """An agent that cannot close a session is restarted once all of them are due."""
        latest = asyncio.get_running_loop().time() - self._idle_seconds

        def due() -> list[str]:
            return [name for name in self._idle() if (self._open[name].idle_since or 0) <= latest]

        while (process := self._process) and not process.ended.is_set() and (names := due()):
            if process.session_capabilities.close is None:
                if len(names) == len(self._open):
                    self._supervisor.restart(process)
                return
            await self._evict(names[0])

    async def _evict(self, conversation: str) -> None:
        session = self._open[conversation]
        session.idle_since = None
        try:
            await self._close(session)
        finally:
            self._release(conversation, session)

    async def _close(self, session: Session) -> None:
        process, closed = session.process, not session.id
        try:
            if session.id and process.session_capabilities.close is not None:
                with contextlib.suppress(acp.RequestError, ValidationError, ConnectionError, TimeoutError):
                    await asyncio.wait_for(process.agent.close_session(session.id), _CLOSE_SECONDS)
                    closed = True
        finally:
            session.id = ""
            self._unclosed += not closed and process is self._process
