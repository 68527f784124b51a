"""Holds the captures of this node's calls, and stores them each second. No task waits for it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Final

from a2a_wire.agent import Call
from a2a_wire.capture import Capture, RawFrame
from a2a_wire.errors import A2AError, LinkError
from a2a_wire.operations import Operation
from foundation.background import Background
from foundation.database import Database, StoreUnavailable
from foundation.schema import now_us
from foundation.times import to_time
from gateway.capture.credentials import CredentialFinder, secrets_in
from gateway.capture.redaction import redacted_reply, redacted_request
from gateway.capture.views import WireExchange
from gateway.delegation.terms import MICRO
from gateway.machine.effects import CallAgent
from gateway.machine.inputs import CallId
from gateway.machine.records import Target
from gateway.store import captures
from gateway.store.captures import StoredCapture
from gateway.store.rows import new_id
from registry.directory import Registry
from registry.records import AgentRecord

log = logging.getLogger(__name__)

MOST_CALLS: Final = 1000
"""That one node captures at a time. Further calls are made without."""
_CALLS_AT_ONCE: Final = 20
_LONGEST_ERROR: Final = 2000


def _stopwatch() -> Callable[[], float]:
    started = time.monotonic()
    return lambda: time.monotonic() - started


@dataclass(eq=False)
class _CapturedCall:
    task_id: str
    agent: AgentRecord
    call: CallId
    operation: Operation
    target: Target
    secrets: set[str]
    is_screened: bool
    capture: Capture = field(default_factory=lambda: Capture(_stopwatch()))
    id: str = field(default_factory=new_id)
    started_at: int = field(default_factory=now_us)
    seconds: float | None = None
    error: tuple[str, str] | None = None
    """Its kind and its text."""
    stored_changes: int = 0
    is_new: bool = True

    @property
    def has_changed(self) -> bool:
        return self.capture.changes != self.stored_changes

    @property
    def expires_at(self) -> int:
        return self.started_at + int((self.agent.settings.capture_seconds or 0) * MICRO)


class Recorder:
    """`is_screened` says whether a policy may change or hold back the results of the agent of this name."""

    def __init__(self, database: Database, registry: Registry, is_screened: Callable[[str], bool]) -> None:
        self._database = database
        self._registry = registry
        self._is_screened = is_screened
        self._calls: list[_CapturedCall] = []
        self._open: dict[tuple[str, CallId], _CapturedCall] = {}
        self._storing = asyncio.Lock()
        self._background: Background | None = None
        self._is_full = False

    def start(self, task_id: str, agent: AgentRecord, action: CallAgent, call: Call) -> None:
        """Captures the call until the asyncio task that makes it ends."""
        if len(self._calls) >= MOST_CALLS:
            if not self._is_full:
                log.warning("%d calls are being captured, which is the most. Further ones are not.", MOST_CALLS)
            self._is_full = True
            return
        if self._background is None:
            self._background = Background()
            self._background.every(1, self.store)
        secrets = {*call.secrets, *self._registry.http(agent, action.target.url).secrets}
        captured = _CapturedCall(
            task_id, agent, action.call, action.operation, action.target, secrets, self._is_screened(agent.name)
        )
        call.capture = captured.capture
        self._calls.append(captured)
        self._open[task_id, action.call] = captured
        job = asyncio.current_task()
        assert job is not None
        job.add_done_callback(lambda _: self._end(captured))

    def repaired(self, task_id: str, call: CallId, kinds: Iterable[str], *, in_frame: bool) -> None:
        if captured := self._open.get((task_id, call)):
            for kind in kinds:
                captured.capture.repaired(kind, in_frame=in_frame)

    def failed(self, task_id: str, call: CallId, error: Exception) -> None:
        if captured := self._open.get((task_id, call)):
            text = str(error) if isinstance(error, A2AError | LinkError) else "The gateway's log has the cause."
            captured.error = type(error).__name__, text[: 2 * _LONGEST_ERROR]

    async def store(self, task_id: str = "") -> None:
        """Stores what has changed, of one task or of all."""
        async with self._storing:
            changed = [each for each in self._calls if each.has_changed and task_id in ("", each.task_id)]
            for start in range(0, len(changed), _CALLS_AT_ONCE):
                await self._store(changed[start : start + _CALLS_AT_ONCE])
            self._calls = [each for each in self._calls if each.seconds is None or each.has_changed]
            self._is_full &= len(self._calls) > MOST_CALLS // 2

    async def close(self) -> None:
        if self._background:
            await self._background.close()
            with contextlib.suppress(StoreUnavailable):
                await self.store()

    def _end(self, captured: _CapturedCall) -> None:
        self._open.pop((captured.task_id, captured.call), None)
        captured.seconds = captured.capture.clock()
        captured.capture.changes += 1

    async def _store(self, changed: list[_CapturedCall]) -> None:
        for each in changed:
            each.secrets.update(self._registry.http(each.agent, each.target.url).secrets)
            each.is_screened |= self._is_screened(each.agent.name)
        # The calls go on while a thread works on these copies.
        copies = [
            (replace(each, capture=copy(each.capture), secrets=set(each.secrets)), each.capture.frames())
            for each in changed
        ]
        wanted = [(each, frames) for each, frames in copies if each.capture.url and each.expires_at > now_us()]
        rows = await asyncio.to_thread(lambda: [_as_stored(each, frames) for each, frames in wanted])
        await self._database.write(partial(captures.save, changed=rows))
        for each, (stored, _) in zip(changed, copies, strict=True):
            each.stored_changes, each.is_new = stored.capture.changes, each.is_new and not stored.capture.url


def _as_stored(call: _CapturedCall, frames: list[RawFrame]) -> StoredCapture:
    capture, finder = call.capture, CredentialFinder([*call.secrets, *secrets_in(call.capture)])
    exchange = WireExchange(
        agent=call.agent.name,
        operation=call.operation,
        version=call.target.version,
        binding=call.target.binding,
        started_at=to_time(call.started_at),
        expires_at=to_time(call.expires_at),
        seconds=call.seconds and round(call.seconds, 4),
        request=redacted_request(capture, finder),
        reply=redacted_reply(capture, frames, finder, screened=call.is_screened),
        repairs=list(capture.repairs),
        outcome=_outcome(call, finder),
    )
    written = exchange.model_dump_json(exclude_defaults=True).encode()
    return StoredCapture(call.id, call.task_id, call.agent.id, call.expires_at, written, call.is_new)


def _outcome(call: _CapturedCall, finder: CredentialFinder) -> str:
    if call.error:
        kind, text = call.error
        said = "Its text is withheld, since it may quote the agent." if call.is_screened else finder.text(text)
        return f"It failed with {kind}: {said[:_LONGEST_ERROR]}"
    if call.capture.is_complete:
        return "The agent ended its reply."
    if call.seconds is None:
        return "It was still open when this was stored."
    return "The gateway closed it before the agent did, so whatever the agent sent later was not read."
