"""Recording a message before it is sent: as a new task, as a task's next turn, or as a repeat of an earlier one."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, update

from a2a_wire.documents import weigh
from a2a_wire.errors import A2AError, RateLimited, TaskNotFound, Unavailable
from foundation import audit
from foundation.content.columns import ContentHash, cipher_of
from foundation.database import Database
from foundation.schema import now_us
from foundation.statements import Lookup, Prepared
from gateway.blobs.rows import tie
from gateway.limits import Limits
from gateway.machine.admission import no_room, reserve_first_leg
from gateway.machine.agents import AgentInfo
from gateway.machine.effects import QueueEntry
from gateway.machine.journal import finished
from gateway.machine.records import Command, TaskRecord
from gateway.rules.idempotency import WINDOW_US
from gateway.store import accounts, files, inbox, journal, queue, rows, task_secrets
from gateway.store.alerts import TaskAlerts
from gateway.store.capacity import EXACT_UP_TO, AgentSlots, OpenTasks, SlotAnswer
from gateway.store.codec import Encoded
from gateway.store.files import Attachments
from gateway.store.tables import commands, idempotency, task_locks, tasks
from gateway.store.webhooks import SealedWebhook, save_webhook
from gateway.store.workspace_limits import WorkspaceLimits

_WORKSPACES = "workspaces"
_SEEN = Lookup(*idempotency.c)
_NEW_TASKS, _NEW_COMMANDS, _NEW_KEYS = (Prepared(insert(table)) for table in (tasks, commands, idempotency))


class InLine(Exception):
    """The agent is full, and the caller is in line for a slot as long as it keeps asking."""


class NewTask(NamedTuple):
    make: Callable[[], TaskRecord]
    """Admission changes the task, and its transaction may be run again, so each run makes its own."""
    agent: AgentInfo
    parent_id: str
    workspace: str
    """Its caller's, which pays unless the task has a parent."""


@dataclass(slots=True)
class Admission:
    task_id: str
    command: Command
    encoded: Encoded
    keys: list[bytes]
    """A message that shares one with an earlier message joins that, whatever has changed since."""
    entry: audit.Entry
    """For the audit log, which has it if and only if the message is stored."""
    webhook: SealedWebhook | None = None
    new: NewTask | None = None
    """A follow-up has none."""
    attachments: Attachments | None = None
    secrets: Mapping[str, bytes] | None = None
    """Sealed values to keep until the task ends, by name."""


class StoredMessage(NamedTuple):
    """Names the command that a message became."""

    task_id: str
    number: int
    repeated: bool = False
    task: TaskRecord | None = None
    """A new task as it was stored, held by this node."""
    weight: int = 0
    """What that task's message counts for in the budget of memory."""


class Admissions:
    def __init__(
        self,
        database: Database,
        node_id: str,
        per_agent: AgentSlots,
        per_workspace: WorkspaceLimits,
        limits: Limits,
        alerts: TaskAlerts,
    ) -> None:
        self._database = database
        self._node_id = node_id
        self._per_agent = per_agent
        self._per_workspace = per_workspace
        self._per_caller = OpenTasks(tasks.c.caller_id, several_nodes=database.shared)
        self._limits = limits
        self._alerts = alerts

    def admit(self, admission: Admission) -> asyncio.Future[StoredMessage]:
        new, limits = admission.new, self._limits
        serial = new and (
            new.parent_id
            or new.workspace
            or min(new.agent.max_tasks * limits.agent_share, limits.open_tasks) <= EXACT_UP_TO
        )
        changed_id = new.parent_id if new else admission.task_id
        locks = task_locks(changed_id) if changed_id else None
        return self._database.write_with(self._admit, admission, serial=bool(serial), locks=locks)

    def _admit(self, connection: Connection, admissions: list[Admission]) -> list[StoredMessage | Exception]:
        # Two nodes that admit one message at once collide on its key. The loser is run again, and then finds it.
        now = now_us()
        seen = _earlier(connection, [key for admission in admissions for key in admission.keys], now)
        results: list[StoredMessage | Exception] = []
        new_tasks, new_commands, new_keys = [], [], []
        places: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for admission in admissions:
            result: StoredMessage | Exception | None = next((seen[key] for key in admission.keys if key in seen), None)
            if result is None:
                result = self._record(connection, admission, places)
            if isinstance(result, StoredMessage):
                if result.task:
                    new_tasks.append(rows.new_task_row(result.task, self._node_id))
                    payload, size, blob_ids = admission.encoded
                    new_commands.append({"task_id": result.task_id, "number": 0, "payload": payload})
                    tie(connection, result.task_id, blob_ids)
                    result = result._replace(weight=weigh(payload) + size - len(payload))
                for key in admission.keys:
                    if key not in seen:
                        seen[key] = StoredMessage(result.task_id, result.number, repeated=True)
                        new_keys.append({"key": key, "task_id": result.task_id, "number": result.number, "at": now})
            results.append(result)
        _NEW_TASKS.run(connection, new_tasks)
        _NEW_COMMANDS.run(connection, new_commands)
        _NEW_KEYS.run(connection, new_keys)
        entries = []
        for admission, result in zip(admissions, results, strict=True):
            if isinstance(result, StoredMessage) and admission.webhook:
                save_webhook(connection, result.task_id, admission.webhook, replace=not result.repeated)
            if isinstance(result, StoredMessage) and not result.repeated:
                entries.append(admission.entry)
                if admission.secrets:
                    task_secrets.keep(connection, result.task_id, admission.secrets)
        audit.write_entries(connection, entries)
        return results

    def _record(
        self, connection: Connection, admission: Admission, places: defaultdict[str, Counter[str]]
    ) -> StoredMessage | Exception:
        new, attachments = admission.new, admission.attachments
        if attachments and (missing := files.first_missing(connection, attachments)):
            return files.no_such_upload(missing)
        result = self._open(connection, new, places) if new else self._follow_up(connection, admission)
        if attachments and isinstance(result, StoredMessage):
            files.attach(connection, result.task_id, attachments)
        return result

    def _open(
        self, connection: Connection, new: NewTask, places: defaultdict[str, Counter[str]]
    ) -> StoredMessage | Exception:
        """A caller who names no fallback is told that the agent is disabled, or full with no queue, and gets no task.

        `places` counts this batch's new tasks by caller: under each agent's id, and under "" for all agents. Under
        `_WORKSPACES` it counts them by workspace.
        """
        task, agent, most = new.make(), new.agent, self._limits.open_tasks
        if agent.disabled and not task.progress.fallback:
            return Unavailable(f"{agent.name} has been disabled, and takes no new tasks.")
        if self._per_caller.is_full(connection, task.caller_id, most, places[""][task.caller_id]):
            return RateLimited(
                f"You have {most} unfinished tasks, the limit (`limits.open_tasks`). Finish or cancel one.",
                retry_after=1,
            )
        stays = not (task.progress.fallback or agent.queue_seconds)
        slot = self._per_agent.ask(connection, agent, task.caller_id, places[agent.id], may_wait=stays)
        if (full := slot is not SlotAnswer.FREE) and stays:
            return _no_slot(agent, slot)
        parent, month = journal.record(connection, new.parent_id) if new.parent_id else None, None
        if payer := parent.workspace if parent else new.workspace:
            if not parent and (unknown := self._per_workspace.refuse_unknown(payer)):
                return unknown
            if refusal := self._per_workspace.refuse_open(connection, payer, places[_WORKSPACES][payer]):
                return refusal
            month = self._per_workspace.binding(connection, payer, task)
        above = journal.records(connection, [*parent.ancestors, parent.id], lock=True) if parent else {}
        behind = queue.is_behind(connection, agent, task.caller_id)
        if (charge := reserve_first_leg(task, agent, new.parent_id, above, month, full=full, behind=behind)) and above:
            accounts.charge(connection, above, charge)
            connection.execute(update(tasks).where(tasks.c.id == new.parent_id).values(children=tasks.c.children + 1))
            self._alerts.charged(connection, task.root_id, charge)
        elif task.spent.usd:
            self._alerts.opened(connection, task)
        if payer:
            self._per_workspace.opened(connection, task)
            places[_WORKSPACES][payer] += 1
        self._per_caller.take(task.caller_id)
        places[""][task.caller_id] += 1
        if task.progress.queued:
            queue.join(connection, task, QueueEntry(agent.id, task.leg.started_at, for_room=full))
        elif not task.progress.refusal:
            self._per_agent.take(agent.id)
            places[agent.id][task.caller_id] += 1
        return StoredMessage(task.id, 0, task=task)

    def _follow_up(self, connection: Connection, admission: Admission) -> StoredMessage | A2AError:
        task = journal.record(connection, admission.task_id, lock=True)
        if task is None:
            return TaskNotFound(f"Task not found: {admission.task_id!r}.")
        if task.ended_at:
            return finished(task)
        number = inbox.post_counted(
            connection, self._database.signals, task, admission.encoded, self._limits.task_bytes
        )
        return number if isinstance(number, A2AError) else StoredMessage(task.id, number)


def _no_slot(agent: AgentInfo, slot: SlotAnswer) -> Exception:
    if slot is SlotAnswer.OVER_SHARE:
        text = f"You have your share of {agent.name}'s unfinished tasks (`limits.agent_share`). Finish or cancel one."
        return RateLimited(text, retry_after=1)
    return InLine(no_room(agent).text) if slot is SlotAnswer.WAIT else RateLimited(no_room(agent).text, retry_after=1)


def _earlier(connection: Connection, keys: list[bytes], now: int) -> dict[bytes, StoredMessage]:
    joinable, cipher = {}, cipher_of(connection.dialect)
    for row in _SEEN.run(connection, ContentHash.stored_forms(cipher, keys)):
        outcome = inbox.outcome(connection, row.task_id, row.number)
        # A follow-up that could not be delivered was never attempted, and its caller was told to send it again.
        undelivered = row.number and outcome and outcome.fault and isinstance(outcome.fault.error(), Unavailable)
        if row.at > now - WINDOW_US and not undelivered and journal.record(connection, row.task_id):
            joinable[ContentHash.decrypted(cipher, row.key)] = StoredMessage(row.task_id, row.number, repeated=True)
        else:
            connection.execute(delete(idempotency).where(idempotency.c.key == row.key, idempotency.c.at == row.at))
    return joinable
