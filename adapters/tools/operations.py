"""Runs a tool's operations on the gateway as the host's caller. Returns the unfinished task if the wait runs out."""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal, NamedTuple, Self, TypeAlias

import anyio

from a2a_wire.agent import Agent, Call, Stream
from a2a_wire.errors import A2AError, AgentNotFound, InternalError, InvalidParams, Unavailable, UnsupportedOperation
from a2a_wire.excerpts import excerpt, whole
from a2a_wire.lifecycle import RESTING
from a2a_wire.server.body import no_room
from a2a_wire.types import (
    CancelRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendRequest,
    StatusUpdate,
    SubscribeRequest,
    Task,
    TaskPage,
    TaskState,
    TaskStatus,
)
from adapters.tools import arguments, resources
from adapters.tools.host import Host, as_registered
from adapters.tools.output import TaskOutput
from foundation.api import Problem
from foundation.database import StoreUnavailable
from gateway.answer import needs_history
from gateway.core import Gateway
from gateway.delegation.extension import KEY
from registry.directory import Registry
from registry.records import AgentRecord

ReportProgress: TypeAlias = Callable[[TaskStatus], Awaitable[None]]


_EXCERPT_BYTES = 2 * 1024 * 1024
"""How much of a large task a result is made from. It is well above what a result can show."""
_LISTED_BYTES = 16 * 1024


class AgentTask(NamedTuple):
    agent: AgentRecord
    task: Task

    @classmethod
    async def of(cls, agent: AgentRecord, task: Task, room: int = _EXCERPT_BYTES) -> Self:
        """Adds the agent's name to the task's metadata, as the gateway does in a listing across agents."""
        task = await excerpt(task, room)
        metadata = task.metadata or {}
        return cls(agent, task.replace(metadata=metadata | {KEY: metadata.get(KEY, {}) | {"agent": agent.name}}))


class TaskOperations:
    """The operations available to one MCP request."""

    def __init__(
        self,
        gateway: Gateway,
        registry: Registry,
        host: Host,
        trace: Mapping[str, str],
        headers: Mapping[str, str],
        progress: ReportProgress,
    ) -> None:
        self.host = host
        self.awaited: dict[str, Task | None] = {}
        """The tasks that this request has waited for, each as last seen."""
        self._gateway = gateway
        self._registry = registry
        self._trace = trace
        self._headers = headers
        self._progress = progress

    def find(self, name: str) -> AgentRecord:
        name = as_registered(name)
        if not self.host.wants(name):
            raise AgentNotFound(f"There is no agent {name!r} among those that this host asked for.")
        return self._registry.find(name, self.host.caller, needs_card=False)

    async def search(self, query: str, limit: int) -> list[tuple[AgentRecord, str | None]]:
        """The matching agents, each with the id of its best matching skill."""
        # The host's subset is applied after ranking, so ask for enough hits to include its agents.
        hits = await self._registry.search(self.host.caller, query, limit if self.host.agents is None else 1000)
        return [(record, hit.skill_id) for record, hit in hits if self.host.wants(record.name)][:limit]

    async def ask(self, agent: AgentRecord, asked: arguments.Ask, seconds: float) -> AgentTask:
        parts = [Part(text=asked.message)] if asked.message else []
        if asked.data is not None:
            parts.append(Part(data=asked.data))
        parts += [await self._attachment(file) for file in asked.files]
        message = Message(
            message_id=str(uuid.uuid4()),
            role=Role.USER,
            parts=parts,
            task_id=asked.task_id or "",
            context_id=asked.context_id or "",
            metadata={KEY: asked.delegation} if asked.delegation else None,
        )
        return await self.send(agent, message, seconds)

    async def send(self, agent: AgentRecord, message: Message, seconds: float) -> AgentTask:
        events = self._as_caller(agent).stream(
            SendRequest(message=message), Call(trace=self._trace, received=self._headers, room=self.host.room)
        )
        return await self._follow(agent, events, seconds, lambda status: status.state in RESTING)

    async def get(self, task_id: str) -> AgentTask:
        agent = await self._gateway.owner_of(task_id, self.host.caller)
        return await AgentTask.of(agent, await self._snapshot(agent, task_id))

    async def wait(self, agent_task: AgentTask, seconds: float, *, past_sign_in: bool = False) -> AgentTask:
        """Waits until the task ends or needs input. With `past_sign_in`, its present `auth-required` is ignored."""
        agent, task = agent_task
        self.awaited[task.id] = task
        passing = task.status if past_sign_in and task.status.state is TaskState.AUTH_REQUIRED else None

        def is_idle(status: TaskStatus) -> bool:
            return status.state in RESTING and status != passing

        if seconds <= 0 or is_idle(task.status):
            return agent_task
        events = self._as_caller(agent).subscribe(SubscribeRequest(id=task.id), Call())
        try:
            return await self._follow(agent, events, seconds, is_idle)
        except UnsupportedOperation:  # It ended since it was read.
            return await self.get(task.id)

    async def wait_for_many(self, task_ids: list[str], mode: Literal["any", "all"], seconds: float) -> list[Task]:
        self.awaited |= dict.fromkeys(task_ids)
        tasks = await self._gateway.wait(self.host.caller, list(dict.fromkeys(task_ids)), mode=mode, seconds=seconds)
        return [await excerpt(task, _EXCERPT_BYTES // len(tasks)) for task in tasks]

    async def cancel(self, task_id: str) -> AgentTask:
        agent = await self._gateway.owner_of(task_id, self.host.caller)
        return await AgentTask.of(agent, await self._as_caller(agent).cancel_task(CancelRequest(id=task_id), Call()))

    async def cancel_awaited(self) -> None:
        """Runs although the request has been cancelled."""

        async def cancel(task_id: str) -> None:
            with contextlib.suppress(A2AError, StoreUnavailable):
                await self.cancel(task_id)

        with anyio.CancelScope(shield=True):
            await asyncio.gather(*map(cancel, self.awaited))

    async def page(self, asked: arguments.ListTasks) -> TaskPage:
        request = ListTasksRequest(
            context_id=asked.context_id or "",
            status=TaskState.from_word(asked.state) if asked.state else None,
            page_size=asked.limit,
            page_token=asked.cursor,
            history_length=0,
        )
        if asked.agent is None:
            page = await self._gateway.list_tasks(self.host.caller, request)
            return page.replace(tasks=[await excerpt(task, _LISTED_BYTES) for task in page.tasks])
        agent = self.find(asked.agent)
        page = await self._as_caller(agent).list_tasks(request, Call())
        return page.replace(tasks=[(await AgentTask.of(agent, task, _LISTED_BYTES)).task for task in page.tasks])

    async def output(self, address: resources.ResourceAddress) -> TaskOutput:
        agent = await self._gateway.owner_of(address.task_id, self.host.caller)
        async with whole(await self._snapshot(agent, address.task_id)) as task:
            return TaskOutput.of(task)

    async def file(self, address: resources.ResourceAddress) -> Part:
        """With its content, if the gateway serves it and it is small enough for a result."""
        try:
            part = await self._gateway.files.inline(self.host.caller, address.part(await self.output(address)))
        except Problem as problem:
            raise InvalidParams(problem.detail) from None
        if (room := self.host.room) and not room.grow_at_once(len(part.raw or part.text or "")):
            raise no_room()
        return part

    def _as_caller(self, agent: AgentRecord) -> Agent:
        return self._gateway.agent(agent, self.host.caller, always_task=True)

    async def _snapshot(self, agent: AgentRecord, task_id: str) -> Task:
        """The history is read only if the answer may be in it."""
        get_task = self._as_caller(agent).get_task
        task = await get_task(GetTaskRequest(id=task_id, history_length=0), Call())
        return await get_task(GetTaskRequest(id=task_id), Call()) if needs_history(task) else task

    async def _attachment(self, file: arguments.File) -> Part:
        if not (file.url and file.url.startswith(resources.SCHEME)):
            return file.part()
        address = resources.ResourceAddress.parse(file.url)
        part = address.part(await self.output(address))
        if file.text is not None and file.text != resources.text_of(part):
            raise InvalidParams(f"The text is not that of {file.url}. Give the url alone, or the new text alone.")
        part = part.replace(filename=file.name or part.filename, media_type=file.media_type or part.media_type)
        try:
            return await self._gateway.files.stored(self.host.caller, part)
        except Problem as problem:
            raise InvalidParams(problem.detail) from None

    async def _follow(
        self, agent: AgentRecord, events: Stream, seconds: float, is_idle: Callable[[TaskStatus], bool]
    ) -> AgentTask:
        deadline = asyncio.get_running_loop().time() + seconds
        async with contextlib.aclosing(events):
            # The gateway opens a stream within a second. Until it has, there is no handle to return.
            with anyio.CancelScope(shield=self.host.cancels):
                task = (await anext(events)).event
            if not isinstance(task, Task):
                raise InternalError("The gateway did not open the stream with a task.")
            self.awaited[task.id] = None  # It can be cancelled while a large task is being read.
            task = self.awaited[task.id] = (await AgentTask.of(agent, task)).task
            if is_idle(task.status):
                return await AgentTask.of(agent, task)
            # If the gateway is stopping or its store is down, the task goes on, and the host needs its handle.
            with contextlib.suppress(TimeoutError, Unavailable, StoreUnavailable):
                async with self.host.waits.until(deadline):
                    await self._progress(task.status)
                    async for event, *_ in events:
                        if isinstance(event, Task | StatusUpdate):
                            if is_idle(event.status):
                                break
                            await self._progress(event.status)
        with contextlib.suppress(Unavailable, StoreUnavailable):
            task = await self._snapshot(agent, task.id)
        return await AgentTask.of(agent, task)
