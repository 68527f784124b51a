"""A conversation's earlier turns, from the journal, for an agent that keeps no memory of its own."""

from functools import partial
from typing import Final

from sqlalchemy import Connection, select

from a2a_wire.excerpts import whole
from a2a_wire.types import Message, Part, Role, TaskState
from foundation.database import Database, persist
from gateway.answer import answer_of
from gateway.machine.records import TaskRecord
from gateway.store import rows
from gateway.store.snapshots import Snapshots
from gateway.store.tables import tasks

_MOST_BYTES: Final = 8 * 1024 * 1024


async def earlier_turns(
    database: Database, snapshots: Snapshots, task: TaskRecord, agent_id: str, most: int
) -> list[Message]:
    """The request and the answer of each of the latest tasks, the oldest first."""
    found = await persist(partial(database.read, partial(_completed, task=task, agent_id=agent_id, most=most)))
    turns: list[Message] = []
    size = 0
    for record in found:
        if (size := size + record.size) > _MOST_BYTES:
            break
        async with whole(await persist(partial(snapshots.of, record))) as shown:
            if shown.history and (text := answer_of(shown).text):
                answer = Message(message_id=record.id, role=Role.AGENT, parts=[Part(text=text)])
                turns += [answer, shown.history[0].replace(role=Role.USER)]
    return turns[::-1]


def _completed(connection: Connection, task: TaskRecord, agent_id: str, most: int) -> list[TaskRecord]:
    """Only tasks that this agent alone completed, the latest first.

    Any other may hold what a person or a policy kept from it, or what was meant for another agent.
    """
    query = select(tasks).where(
        tasks.c.context_id == task.context_id,
        tasks.c.caller_id == task.caller_id,
        tasks.c.agent_id == agent_id,
        tasks.c.state == TaskState.COMPLETED.word,
    )
    found = map(rows.read_task, connection.execute(query.order_by(tasks.c.id.desc()).limit(most)))
    return [each for each in found if each.asker_id == task.asker_id and len(each.progress.legs) == 1]
