"""How many tasks wait for each agent. An admin is told of all of them, and anybody else of their own."""

from datetime import datetime
from functools import partial

from foundation.api import ApiModel
from foundation.callers import Caller
from foundation.database import Database
from foundation.times import to_time
from gateway.store import queue
from gateway.store.listing import Selection
from gateway.tasks import Tasks


class AgentQueue(ApiModel):
    agent: str
    tasks: int
    callers: int
    since: datetime
    """When the task that has waited longest joined."""


class QueueList(ApiModel):
    queues: list[AgentQueue]
    """The longest first. An empty one is left out."""


class QueueReads:
    def __init__(self, tasks: Tasks, database: Database) -> None:
        self._tasks = tasks
        self._database = database

    async def show(self, caller: Caller) -> QueueList:
        """Counts the queued tasks that you may see, by the agent that they wait for."""
        own = Selection(caller_ids=None if caller.is_admin else [caller.id], agent_ids=self._tasks.agents_of(caller))
        found = await self._database.read(partial(queue.backlogs, where=own.conditions()))
        return QueueList(
            queues=[
                AgentQueue(agent=self._tasks.name_of(agent_id), tasks=tasks, callers=callers, since=to_time(since))
                for agent_id, tasks, callers, since in found
            ]
        )
