"""A log line for a task that has ended, or that an agent has failed and the next one gets."""

import logging

from a2a_wire.types import TaskState
from gateway.machine.records import TaskRecord
from gateway.reasons import FAILURES, Ending
from gateway.runtime.writer import Observer
from registry.directory import Registry

log = logging.getLogger(__name__)


class EndingLog(Observer):
    """A line costs too much to write for every task, so only failures and the gateway's own verdicts are `info`."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def journalled(self, task: TaskRecord, events: int, *, ended: bool) -> None:
        if not ended:
            return
        level = logging.INFO if task.reason or task.state in FAILURES else logging.DEBUG
        if log.isEnabledFor(level):
            fields = self._fields(task, task.leg.agent_id, task.state, task.reason)
            log.log(level, "A task has ended.", extra={"fields": fields})

    def fell_back(self, task: TaskRecord, agent_id: str, ending: Ending) -> None:
        fields = self._fields(task, agent_id, ending.state, ending.reason)
        log.info("An agent did not serve a task, which goes to its fallback.", extra={"fields": fields})

    def _fields(self, task: TaskRecord, active_id: str, state: TaskState, reason: str | None) -> dict[str, str | None]:
        agent, active = self._registry.get(task.agent_id), self._registry.get(active_id)
        return {
            "task_id": task.id,
            "agent": agent.name if agent else None,
            "active_agent": active.name if active and active is not agent else None,
            "state": state.word,
            "reason": reason,
        }
