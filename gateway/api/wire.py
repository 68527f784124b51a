"""A task's captured exchanges, for admins and for the publisher of the agent that each was with."""

import contextlib
from functools import partial

from pydantic import ValidationError

from foundation.audit import Audit
from foundation.callers import Caller
from foundation.database import Database
from foundation.schema import now_us
from gateway.api.problems import as_problems
from gateway.capture.recorder import Recorder
from gateway.capture.views import TaskWire, WireExchange
from gateway.machine.records import TaskRecord
from gateway.store import captures
from gateway.tasks import Tasks
from registry.authorization import Access
from registry.directory import Registry
from registry.records import AgentRecord


class WireReads:
    def __init__(self, tasks: Tasks, database: Database, registry: Registry, recorder: Recorder, audit: Audit) -> None:
        self._tasks = tasks
        self._database = database
        self._registry = registry
        self._recorder = recorder
        self._audit = audit

    def may_read(self, caller: Caller, task: TaskRecord) -> bool:
        return bool(self._agents(caller, task))

    @as_problems
    async def wire(self, caller: Caller, task_id: str) -> TaskWire:
        """Gives a task's raw exchanges with your agents, if they have `capture_seconds`, without any credential."""
        task = await self._tasks.find(task_id, partial(self.may_read, caller))
        agents = self._agents(caller, task)
        await self._recorder.store(task.id)
        exchanges = []
        for number, agent_id, stored in await self._database.read(
            partial(captures.read, task_id=task.id, now=now_us())
        ):
            if agent_id in agents:
                with contextlib.suppress(ValidationError):  # A damaged row leaves a gap in the numbers.
                    exchanges.append(WireExchange.model_validate_json(stored).model_copy(update={"number": number}))
        if exchanges:
            self._audit.record(caller, "task.wire", exchanges[0].agent, taskId=task.id)
        note = "" if exchanges else _why_none(next(iter(agents.values())))
        return TaskWire(task_id=task.id, repairs=list(task.progress.repairs), exchanges=exchanges, note=note)

    def _agents(self, caller: Caller, task: TaskRecord) -> dict[str, AgentRecord]:
        """Those of the task's agents whose exchanges the caller may read."""
        agents = filter(None, [self._registry.get(leg.agent_id) for leg in task.progress.legs])
        return {agent.id: agent for agent in agents if self._registry.authorize(caller, Access.MANAGE, agent)}


def _why_none(agent: AgentRecord) -> str:
    if agent.settings.local:
        return f"{agent.name} is not called over A2A, so nothing is captured."
    if not agent.settings.capture_seconds:
        return f"Nothing was captured. For new tasks, run `waybill agents set {agent.name} capture_seconds=3600`."
    return "Nothing is kept: the task has made no call since `capture_seconds` was set, or its exchanges have expired."
