"""Which nodes have had a reader of a task, so that a commit wakes those and no others.

A node adds itself under the lock of the task's row, which every commit takes. So a commit either finds it there, or is
in the journal when the node reads that next.
"""

from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import Connection, update

from foundation.signals import Signals
from gateway.store.tables import tasks

TOPIC = "task"


def add(connection: Connection, task_id: str, node_id: str) -> None:
    missing = (tasks.c.id == task_id) & ~tasks.c.readers.contains(node_id)
    connection.execute(update(tasks).where(missing).values(readers=tasks.c.readers + f" {node_id}"))


def tell(connection: Connection, signals: Signals, readers: Mapping[str, str]) -> None:
    """`readers` has that column for each task that has changed."""
    by_node = defaultdict(list)
    for task_id, node_ids in readers.items():
        for node_id in node_ids.split():
            by_node[node_id].append(task_id)
    by_node.pop(signals.node_id, None)
    for node_id, task_ids in by_node.items():
        signals.send(connection, TOPIC, task_ids, to=node_id)
