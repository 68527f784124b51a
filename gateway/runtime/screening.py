"""Runs policies for the machine: on a message that is about to be sent, and on all that an agent says before the
machine sees it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from a2a_wire.agent import Call, Stream
from a2a_wire.errors import A2AError, LinkBroken, Oversized, Unreadable
from a2a_wire.excerpts import whole
from a2a_wire.types import Event, GetTaskRequest, Message, SendRequest, StatusUpdate, Streamed, TaskState, TaskStatus
from foundation.database import persist
from gateway.files.links import FileLinks
from gateway.files.routes import FileRoutes
from gateway.limits import Limits
from gateway.machine.agents import Agents
from gateway.machine.effects import AgentRequest, CallAgent, Screen
from gateway.machine.events import remote_task_of
from gateway.machine.inputs import CallResult, Received, ResultScreened, Screened
from gateway.machine.outgoing import brief, outgoing_message
from gateway.machine.records import TaskRecord, Verdict
from gateway.machine.sending import NEXT_MESSAGE_SECONDS, SECOND_MESSAGE_SECONDS
from gateway.policies.service import Policies
from gateway.store.snapshots import Snapshots

if TYPE_CHECKING:
    from gateway.policies.inspection import Inspection

OnResult: TypeAlias = Callable[[CallResult], Awaitable[None] | None]
"""Gives something to await if the call is to pause before its next event."""


class Screening:
    def __init__(
        self,
        policies: Policies,
        agents: Agents,
        snapshots: Snapshots,
        links: FileLinks,
        files: FileRoutes,
        limits: Limits,
    ) -> None:
        self.policies = policies
        self._agents = agents
        self._snapshots = snapshots
        self._links = links
        self._files = files
        self._limits = limits

    async def screen(self, action: Screen, task: TaskRecord) -> Screened:
        return await persist(partial(self._screen, action, task))

    def of_results(self, action: CallAgent, task: TaskRecord, report: OnResult) -> "ResultScreen | None":
        agent = self._agents.get(action.agent_id)
        if agent is None or (rules := self.policies.rules(agent.name, "result")) is None:
            return None
        inspection = self.policies.inspect(rules, task.caller, task.id)
        return ResultScreen(inspection, action, report, self._limits, is_first=not task.leg.accepted)

    async def earlier_turns(self, turns: list[Message], task: TaskRecord, agent_name: str) -> list[Message]:
        """The agent has had or said them all, but perhaps before a policy was set. So matches are cut, and no more."""
        if (rules := self.policies.rules(agent_name, "send")) is None:
            return turns
        inspection = self.policies.inspect(rules, task.caller, task.id)
        return [await inspection.redacted(message) for message in turns]

    async def _screen(self, action: Screen, task: TaskRecord) -> Screened:
        agent = self._agents.get(action.agent_id)
        if agent is None or (rules := self.policies.rules(agent.name, "send")) is None:
            return Screened(action.call, Verdict())
        inspection = self.policies.inspect(rules, task.caller, task.id)
        plain = said = action.request.message
        if briefing := action.briefing:
            is_full = briefing.handoff.context == "full"
            async with whole(await self._snapshots.at(task.id, briefing.seq, artifacts=is_full)) as shown:
                plain = said = brief(shown, briefing)
                if is_full:
                    said = brief(await inspection.conversation(shown), briefing)
        request = action.request.replace(message=outgoing_message(task, said))
        files = await self._links.held(task.id, request.message)
        request = await inspection.request(request, files, partial(self._files.read, task.caller_id, None))
        is_changed = request != action.request.replace(message=outgoing_message(task, plain))
        return Screened(action.call, inspection.verdict(), request if is_changed else None)


class ResultScreen:
    """Stands between one call to an agent and the machine."""

    def __init__(
        self, inspection: "Inspection", action: CallAgent, report: OnResult, limits: Limits, *, is_first: bool
    ) -> None:
        self._inspection = inspection
        self._call_id = action.call
        self._report = report
        self._limits = limits
        self._is_first = is_first
        self._remote_task = ""

    @staticmethod
    def with_whole_history(request: AgentRequest) -> AgentRequest:
        """The last few messages might hold only the end of a match."""
        if isinstance(request, SendRequest) and request.configuration.history_length:
            return request.replace(configuration=request.configuration.replace(history_length=None))
        return request.replace(history_length=None) if isinstance(request, GetTaskRequest) else request

    async def pass_on(self, streamed: Streamed | None, stream: Stream, call: Call) -> None:
        """If a task's stream stops short, what waits is dropped: it may be half a match, and a snapshot has it."""
        try:
            if self._is_first and streamed and isinstance(streamed.event, Message):
                said, streamed = await self._direct_reply(streamed.event, stream)
                ready = [event for message in said for event in await self._inspection.event(message)]
                ready += await self._inspection.event(None)
                if not await self._give(ready, call) and streamed is None:
                    return
            while streamed:
                self._remote_task = self._remote_task or remote_task_of(streamed.event)
                if not await self._give(await self._inspection.event(streamed.event), call):
                    return
                del streamed  # It may be large, and the next long in coming.
                streamed = await anext(stream, None)
        except A2AError:
            await self._give(await self._inspection.event(None), call)
            raise
        if not self._remote_task:
            await self._give(await self._inspection.event(None), call)

    async def error(self, error: Exception) -> Exception:
        error = await self._inspection.error(error)
        if decisions := self._inspection.take_decisions():
            self._report(ResultScreened(self._call_id, decisions))
        return error

    async def _direct_reply(self, first: Message, stream: Stream) -> tuple[list[Message], Streamed | None]:
        """Its messages, waited for as the machine would, and the event of a task if one follows them."""
        said, size, seconds = [first], 0, SECOND_MESSAGE_SECONDS
        while True:
            try:
                async with asyncio.timeout(seconds):
                    streamed = await anext(stream, None)
            except TimeoutError:
                return said, None
            except (A2AError, LinkBroken):
                if len(said) > 1:  # What has come may be half of the text.
                    raise Unreadable("a reply that broke off") from None
                return said, None
            if streamed is None or not isinstance(streamed.event, Message):
                return said, streamed
            said.append(streamed.event)
            size, seconds = size + len(streamed.event.to_json()), NEXT_MESSAGE_SECONDS
            if size > self._limits.task_bytes:
                raise Oversized(f"The agent sent messages of more than {self._limits.task_bytes:,} bytes.")

    async def _give(self, events: list[Event], call: Call) -> bool:
        """False if the result is denied. The machine then learns only which task it has to stop."""
        if decisions := self._inspection.take_decisions():
            self._report(ResultScreened(self._call_id, decisions, tuple(events)))
            if any(decision.action == "deny" for decision in decisions):
                blank = TaskStatus(state=TaskState.WORKING)
                self._report(
                    Received(self._call_id, StatusUpdate(task_id=self._remote_task, context_id="", status=blank))
                )
                return False
        for event in events:
            if pause := self._report(Received(self._call_id, event, call.activated, call.repairs)):
                await pause
        return True
