"""Finds tasks and posts commands to them. Its callers decide who may do so."""

from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection

from a2a_wire.agent import Stream
from a2a_wire.errors import A2AError, TaskNotFound
from a2a_wire.types import ListTasksRequest, Task, TaskPage
from foundation.callers import Caller
from foundation.database import Database
from foundation.times import from_time
from gateway.delegation.terms import Allowance
from gateway.feed import Feed
from gateway.limits import Limits
from gateway.machine.legs import not_cancelable
from gateway.machine.records import Command, TaskRecord
from gateway.replies import rest_of_task, until_done
from gateway.runtime.node import Node
from gateway.store import accounts, inbox, journal, listing, task_secrets, trees
from gateway.store.codec import Codec, Encoded
from gateway.store.listing import Selection
from gateway.store.snapshots import Snapshots
from gateway.store.summaries import Summaries
from gateway.store.tables import task_locks
from gateway.user_tokens import UserTokens
from registry.authorization import Access
from registry.directory import Registry

PAGE_BYTES = 3 * 1024 * 1024
"""With its envelope, a page stays under the 4 MiB that a gRPC client accepts by default."""
HIDDEN_AGENT = "(hidden)"
_PAGE_SIZE = 50
_COMMAND_SECONDS = 15


def not_found(task_id: str) -> TaskNotFound:
    """The same for a task that does not exist and for one that is somebody else's."""
    return TaskNotFound(f"Task not found: {task_id[:64]!r}.", metadata={"taskId": task_id[:64]})


class Tasks:
    def __init__(
        self,
        node: Node,
        database: Database,
        feed: Feed,
        codec: Codec,
        snapshots: Snapshots,
        summaries: Summaries,
        registry: Registry,
        user_tokens: UserTokens,
        limits: Limits,
    ) -> None:
        self._node = node
        self._database = database
        self._feed = feed
        self._codec = codec
        self.snapshots = snapshots
        self.summaries = summaries
        self._registry = registry
        self._user_tokens = user_tokens
        self._limits = limits

    def belongs_to(self, caller: Caller, task: TaskRecord) -> bool:
        """A key that is confined to some agents does not see its caller's tasks with the others."""
        agent = self._registry.get(task.agent_id)
        is_allowed = self._registry.authorize(caller, Access.READ_OWN, agent) if agent else caller.agents is None
        return is_allowed and task.caller_id == caller.id

    def approves(self, caller: Caller, task: TaskRecord, agent_id: str) -> bool:
        """Whether the caller is among those who see the task while it is held on its way to this agent."""
        agent = self._registry.get(agent_id)
        return agent is not None and self._registry.authorize(caller, Access.DECIDE, agent, payer=task.workspace)

    def agents_of(self, caller: Caller) -> list[str] | None:
        if caller.agents is None:
            return None
        return [*caller.agents.ids, *(agent.id for agent in map(self._registry.named, caller.agents.names) if agent)]

    def name_of(self, agent_id: str) -> str:
        agent = self._registry.get(agent_id)
        return agent.name if agent else agent_id

    def name_shown_to(self, caller: Caller, agent_id: str) -> str:
        """For others' tasks and sums, which may have reached an agent of a workspace that the caller is not in."""
        agent = self._registry.get(agent_id)
        if agent and agent.settings.workspace and not self._registry.authorize(caller, Access.INSPECT, agent):
            return HIDDEN_AGENT
        return self.name_of(agent_id)

    async def find(self, task_id: str, allowed: Callable[[TaskRecord], bool]) -> TaskRecord:
        return await self._database.read(partial(_find, task_id=task_id, allowed=allowed))

    async def load(
        self, task_id: str, allowed: Callable[[TaskRecord], bool], history_length: int | None = None
    ) -> tuple[TaskRecord, Task]:
        return (await self.snapshots.read(lambda connection: [_find(connection, task_id, allowed)], history_length))[0]

    async def page(
        self, caller: Caller, agent_ids: list[str] | None, request: ListTasksRequest, *, shorten: bool = True
    ) -> tuple[TaskPage, list[TaskRecord]]:
        """With `shorten`, a page ends before the task that would take it past `PAGE_BYTES`."""
        size, after = request.page_size or _PAGE_SIZE, request.status_timestamp_after
        selection = Selection(
            caller_ids=[caller.id],
            agent_ids=agent_ids,
            context_id=request.context_id,
            state=request.status,
            since=from_time(after) if after else None,
        )

        cursor, count = "", 0

        def find(connection: Connection) -> list[TaskRecord]:
            nonlocal cursor, count
            found, cursor = listing.page(connection, selection, request.page_token, size)
            count = len(found)
            return found

        artifacts, most = request.include_artifacts, PAGE_BYTES if shorten else None
        shown = await self.snapshots.read(find, request.history_length, artifacts=artifacts, most_bytes=most)
        is_all = not cursor and not request.page_token
        total = count if is_all else await self._database.read(partial(listing.count, selection=selection))
        if len(shown) < count:
            cursor = listing.cursor_after(shown[-1][0])
        listed = [task.replace(artifacts=task.artifacts or []) if artifacts else task for _, task in shown]
        page = TaskPage(tasks=listed, next_page_token=cursor, page_size=size, total_size=total)
        return page, [record for record, _ in shown]

    async def events(self, caller: Caller, task: TaskRecord, after: int) -> Stream:
        """The events after this one, until the task ends."""
        with self._feed.read(task.id, caller.credential_id, after=after) as reader:
            async for streamed in rest_of_task(reader, task.seq if task.ended_at else None):
                yield streamed
                del streamed  # It may be large, and the next long in coming.

    async def command(self, caller: Caller, task: TaskRecord, command: Command) -> tuple[TaskRecord, Task]:
        """Has the task's machine carry a command out, on whichever node, and gives the task afterwards."""
        if task.ended_at and command.kind == "cancel":
            raise not_cancelable(task)
        content = None
        if command.metadata or command.request:
            content = await self._codec.encode(task.caller_id, command.to_json())
        secrets = self._user_tokens.seal(caller, task)  # The agent may have to be told, as of a cancel.
        post = partial(self._post, task_id=task.id, command=command, content=content, secrets=secrets)
        with await self._database.turn_to_write(caller.id, len(content.stored) if content else 0):
            number = await self._database.write(post, locks=task_locks(task.id))
        if isinstance(number, A2AError):
            raise number
        with self._feed.read(task.id, caller.credential_id, after=task.seq, command=number) as reader:
            self._node.wake([task.id])
            await until_done(reader, _COMMAND_SECONDS)
        return await self.load(task.id, lambda _: True)

    async def set_paused(self, task: TaskRecord, *, paused: bool) -> None:
        change = partial(trees.set_paused, signals=self._database.signals, task=task, paused=paused)
        self._node.wake(await self._database.write(change))

    async def lower_budget(self, caller: Caller, task: TaskRecord, asked: Allowance) -> bool:
        """False, with nothing changed, if any part of `asked` is more than the task has."""
        change = partial(accounts.lower_budget, signals=self._database.signals, task=task, asked=asked)
        if (woken := await self._database.write(change)) is None:
            return False
        self._node.wake(woken)
        await self.command(caller, task, Command(kind="look"))
        return True

    def _post(
        self, connection: Connection, task_id: str, command: Command, content: Encoded | None, secrets: dict[str, bytes]
    ) -> int | A2AError:
        task, signals = journal.record(connection, task_id, lock=True), self._database.signals
        if task is None:
            return not_found(task_id)
        if secrets:
            task_secrets.keep(connection, task_id, secrets)
        if content:
            return inbox.post_counted(connection, signals, task, content, self._limits.task_bytes)
        return inbox.post(connection, signals, task_id, command)


def _find(connection: Connection, task_id: str, allowed: Callable[[TaskRecord], bool]) -> TaskRecord:
    task = journal.record(connection, task_id)
    if task is None or not (task.seq or task.is_direct) or not allowed(task):
        raise not_found(task_id)
    return task
