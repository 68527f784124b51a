"""Takes a caller's message in: checks it, settles its terms and records it. Nothing is sent before it is stored."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from weakref import WeakValueDictionary

from a2a_wire.agent import Call
from a2a_wire.errors import A2AError, InvalidParams, RateLimited, TaskNotFound, Unavailable, UnsupportedOperation
from a2a_wire.types import Message, SendRequest, TaskState
from foundation import audit
from foundation.callers import Caller
from foundation.schema import now_us
from gateway.delegation import extension
from gateway.delegation.acting import acting_for
from gateway.delegation.contracts import Contracts
from gateway.delegation.extension import KEY, PERSON, DelegationRequest
from gateway.delegation.tokens import DelegationTokens, split_baggage
from gateway.feed import Feed
from gateway.files.links import FileLinks
from gateway.files.routes import FileRoutes
from gateway.forwarding import ForwardedHeaders
from gateway.limits import Limits
from gateway.machine.admission import new_task
from gateway.machine.agents import Agents
from gateway.machine.records import Command, TaskRecord, Verdict
from gateway.machine.translation import sanitized
from gateway.policies.service import Policies
from gateway.push import Pusher
from gateway.replies import Turn
from gateway.rules.idempotency import idempotency_keys
from gateway.runtime.node import Node
from gateway.store import journal
from gateway.store.admission import Admission, Admissions, InLine, NewTask, StoredMessage
from gateway.store.codec import Codec
from gateway.store.rows import new_id
from gateway.store.snapshots import Snapshots
from gateway.user_tokens import UserTokens
from registry.authorization import Access
from registry.backends import serving_backends
from registry.directory import Registry, no_such_agent
from registry.records import AgentRecord

_LONGEST_ID = 512
_MOST_REFERENCES = 100
_SLOT_SECONDS = 3
_ASK_AGAIN_SECONDS = 0.05


class Intake:
    def __init__(
        self,
        *,
        node: Node,
        admissions: Admissions,
        feed: Feed,
        codec: Codec,
        snapshots: Snapshots,
        pusher: Pusher,
        registry: Registry,
        agents: Agents,
        tokens: DelegationTokens,
        contracts: Contracts,
        links: FileLinks,
        files: FileRoutes,
        policies: Policies,
        salt: bytes,
        forwarded: ForwardedHeaders,
        user_tokens: UserTokens,
        limits: Limits,
    ) -> None:
        self._node = node
        self._admissions = admissions
        self._feed = feed
        self._codec = codec
        self._snapshots = snapshots
        self._pusher = pusher
        self._registry = registry
        self._agents = agents
        self._tokens = tokens
        self._contracts = contracts
        self._links = links
        self._files = files
        self._policies = policies
        self._salt = salt.hex()
        self._forwarded = forwarded
        self._user_tokens = user_tokens
        self._limits = limits
        self._in_line: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._takes_roots = True

    def refuse_new_roots(self) -> None:
        """From now on takes only what the tasks at work may need: follow-ups, and tasks that they delegate."""
        self._takes_roots = False

    async def take(
        self,
        caller: Caller,
        agent: AgentRecord,
        request: SendRequest,
        call: Call,
        task: TaskRecord | None,
        *,
        always_task: bool = False,
        answered_by: str = "",
    ) -> Turn:
        """`task` is the one that the message follows up. The turn goes on whether or not anybody reads it.

        `answered_by` names the person who speaks in the caller's place.
        """
        _check_ids(request.message)
        asked, (token, trace) = extension.read_request(request), split_baggage(call.trace)
        if self._node.leaving or not (self._takes_roots or task or asked.parent or token):
            raise Unavailable("This node is shutting down. Send the message again.", retry_after=1)
        acting = caller
        if caller.agent_id and (asked.parent or token):
            acting = await self._acting(caller, agent, asked.parent or token)
        if task:
            _check_same_asker(acting, task)
        else:
            caller = self._registry.authorizer.paying(acting, agent) if len(acting.workspaces) > 1 else acting
        renews = task is not None and task.progress.needs_token and not asked.handoff
        if renews and not caller.token:
            raise UnsupportedOperation("The task waits for its caller's access token. Only a message with it helps.")
        # An agent may use one message id for two people, and must not be given the one's task for the other.
        sender = " ".join(party.id for party in caller.chain()) if caller.acts_for else caller.id
        as_sent, verdict, screened_id = request, None, ""
        if self._policies.settings and (rules := self._policies.rules(self._recipient(agent, task, asked), "send")):
            screened_id = new_id() if rules.remote and not task else ""
            inspection = self._policies.inspect(
                rules, task.caller if task else caller, task.id if task else screened_id
            )
            read = partial(self._files.read, caller.id, caller)
            request = await inspection.request(request, self._links.refs(request.message), read)
            asked, verdict = extension.read_request(request).replace(parent=asked.parent), inspection.verdict()
            sender += self._salt  # Otherwise what was redacted could be found from its key, by guessing.
        keys = idempotency_keys(sender, task.agent_id if task else agent.id, as_sent, call.idempotency_key)
        webhook = as_sent.configuration.task_push_notification_config
        command = Command(
            kind="message",
            request=_as_stored(request, answered_by),
            extensions=call.extensions,
            trace=trace,
            always_task=always_task,
            handoff=asked.handoff if task else None,
            fallback=asked.fallback,
            if_seq=asked.if_seq,
            renews=renews,
            verdict=verdict,
            warnings=extension.request_warnings(request, asked, follows_up=task is not None),
        )
        sealed = self._pusher.seal(webhook, call.version) if webhook else None
        secrets = self._forwarded.seal(self._known_agents(agent, task, asked), call.received)
        secrets |= self._user_tokens.seal(caller, task)
        names_files = any(part.url for message in (request.message, as_sent.message) for part in message.parts)
        attachments = await self._links.attachments(caller, request.message, as_sent.message) if names_files else None
        encoded = await self._codec.encode(caller.id, command.to_json())
        turn_to_write = partial(self._feed.database.turn_to_write, caller.id, len(encoded.stored))
        if task:
            self._check_follow_up(caller, task, request, asked)
            entry = _sent(caller, agent, task.id, task.caller)
            with await turn_to_write():
                stored = await self._admit(
                    Admission(task.id, command, encoded, keys, entry, sealed, None, attachments, secrets)
                )
            return await self._join(stored, caller, call, task)
        if asked.result_schema is not None:
            await self._contracts.check_schema(caller.id, asked.result_schema)

        async def open_task() -> Turn:
            with await turn_to_write():
                # Nothing is awaited from here to the store's queue, so tasks are stored in the order of their ids.
                task_id = screened_id or new_id()
                new = self._new_task(task_id, caller, agent, request.message, asked, asked.parent or token, verdict)
                entry = _sent(caller, agent, task_id, caller)
                reader = self._feed.read(task_id, caller.credential_id, command=0, new=True)
                try:
                    stored = await self._admit(
                        Admission(task_id, command, encoded, keys, entry, sealed, new, attachments, secrets)
                    )
                except BaseException:
                    reader.close()
                    raise
            if stored.repeated:
                reader.close()
                return await self._join(stored, caller, call)
            if call.room:  # The task's runner counts the message from here on.
                call.room.resize(call.room.weight - stored.weight)
            return Turn(reader, self._snapshots, stored, call, TaskState.SUBMITTED)

        try:
            return await open_task()
        except InLine as full:
            return await self._wait_for_slot(caller.id, agent.id, open_task, str(full))

    def is_screened(self, agent: AgentRecord, task: TaskRecord) -> bool:
        """Whether a policy covers what is sent to the agent that has the task."""
        return self._policies.rules(self._recipient(agent, task, extension.NO_REQUEST), "send") is not None

    async def _acting(self, caller: Caller, agent: AgentRecord, token: str) -> Caller:
        """The caller with whom it acts for, if anybody. Raises `AgentNotFound` if they may not use the agent."""
        claims, ours = self._tokens.read(token)
        parent = await self._feed.database.read(partial(journal.record, task_id=claims.task)) if ours else None
        if parent is None or parent.damaged or parent.ended_at or parent.progress.move:
            return caller
        holder = parent.leg.agent_id
        caller = acting_for(caller, claims, self._tokens.trail_name(holder), holder, parent.caller)
        if not self._registry.authorize(caller, Access.CALL, agent):
            raise no_such_agent(agent.name)
        return caller

    def _recipient(self, agent: AgentRecord, task: TaskRecord | None, asked: DelegationRequest) -> str:
        """The name of the agent that a message is for. While a person has the task, that is its first agent."""
        if task is None:
            return agent.name
        handed_to = self._registry.named(asked.handoff.to) if asked.handoff else None
        return (handed_to or self._registry.get(task.leg.agent_id) or agent).name

    def _known_agents(
        self, agent: AgentRecord, task: TaskRecord | None, asked: DelegationRequest
    ) -> list[AgentRecord | None]:
        """Those that a message is known to be for, now or after a handoff or a fallback that it names."""
        names = (*asked.fallback, asked.handoff.to) if asked.handoff else asked.fallback
        return [agent, self._registry.get(task.leg.agent_id) if task else None, *map(self._registry.named, names)]

    async def _wait_for_slot(
        self, caller_id: str, agent_id: str, open_task: Callable[[], Awaitable[Turn]], refusal: str
    ) -> Turn:
        """Asks again for a few seconds, since any node may free a slot. One of a caller's messages asks at a time."""
        loop = asyncio.get_running_loop()
        until = loop.time() + _SLOT_SECONDS
        async with self._in_line.setdefault((caller_id, agent_id), asyncio.Lock()):
            while loop.time() < until and not self._node.leaving:
                with contextlib.suppress(InLine):
                    return await open_task()
                await asyncio.sleep(_ASK_AGAIN_SECONDS)
        raise RateLimited(refusal, retry_after=1)

    async def _join(self, stored: StoredMessage, caller: Caller, call: Call, before: TaskRecord | None = None) -> Turn:
        """`before` is the task as it was read before the message was stored."""
        if stored.repeated or before is None:
            before = await self._feed.database.read(partial(journal.record, task_id=stored.task_id))
        if before is None:
            raise TaskNotFound(f"Task {stored.task_id} has been deleted.")
        reader = self._feed.read(stored.task_id, caller.credential_id, after=before.seq, command=stored.number)
        return Turn(reader, self._snapshots, stored, call, before.state)

    def _admit(self, admission: Admission) -> asyncio.Future[StoredMessage]:
        """Stores the message and then starts or wakes its task, even if the caller disconnects meanwhile."""

        def begin(admitted: asyncio.Future[StoredMessage]) -> None:
            if error := admitted.exception():
                if not waiter.done():
                    waiter.set_exception(error)
                return
            stored = admitted.result()
            if stored.task:
                self._node.run(stored.task, admission.command, stored.weight)
            elif not stored.repeated:
                self._node.wake([stored.task_id])
            if not waiter.done():
                waiter.set_result(stored)

        admitted = self._admissions.admit(admission)
        admitted.add_done_callback(begin)
        waiter: asyncio.Future[StoredMessage] = admitted.get_loop().create_future()
        return waiter

    def _new_task(
        self,
        task_id: str,
        caller: Caller,
        record: AgentRecord,
        message: Message,
        asked: DelegationRequest,
        token: str,
        verdict: Verdict | None,
    ) -> NewTask:
        parent, agent = self._tokens.read(token) if token else None, self._agents.get(record.id)
        assert agent is not None
        context_id, now = message.context_id or new_id(), now_us() // 1000 * 1000
        if asked.backend and not self._registry.authorize(caller, Access.MANAGE, record):
            raise InvalidParams("metadata.waybill.backend is for admins and the agent's publisher. Leave it out.")
        only = _chosen_backends(record, asked.backend) if asked.backend else ()
        make = partial(new_task, task_id, context_id, caller, agent, asked, parent, self._limits, now, only, verdict)
        return NewTask(make, agent, parent.claims.task if parent and parent.ours else "", caller.workspace)

    def _check_follow_up(
        self, caller: Caller, task: TaskRecord, request: SendRequest, asked: DelegationRequest
    ) -> None:
        if request.message.context_id not in ("", task.context_id):
            raise InvalidParams(f"Task {task.id} is in context {task.context_id}. Give that contextId, or none.")
        if not asked.handoff:
            return
        # The machine checks each move against the key that started the task, which may allow more than this one.
        started_by = task.terms.caller
        is_elsewhere = started_by.workspace not in (caller.workspaces or ("",))
        is_other_key = is_elsewhere or caller.agents not in (None, started_by.grant)
        if is_other_key or not asked.fallback:
            self._check_usable(caller, asked.handoff.to, "handoff.to")
        for name in asked.fallback if is_other_key else ():
            self._check_usable(caller, name, "fallback")

    def _check_usable(self, caller: Caller, name: str, key: str) -> None:
        if name != PERSON:
            try:
                self._registry.find(name, caller)
            except A2AError as error:
                raise InvalidParams(f"metadata.waybill.{key}: {error.message}") from None


def _sent(caller: Caller, agent: AgentRecord, task_id: str, tasks_caller: Caller) -> audit.Entry:
    facts: dict[str, audit.Fact] = {"taskId": task_id}
    if tasks_caller.acts_for:
        facts["actsForId"] = tasks_caller.first_asker.id
    return audit.new_entry(caller, "task.send", agent.name, "ok", facts)


def _chosen_backends(agent: AgentRecord, name: str) -> tuple[str, ...]:
    serving = serving_backends(agent) if agent.settings.backends else []
    if not (urls := tuple(interface.url for backend, interface in serving if backend.is_named(name))):
        known = ", ".join(dict.fromkeys(backend.label or backend.url for backend, _ in serving))
        raise InvalidParams(f"{agent.name} has no backend {name[:200]!r}. It has {known or 'no `backends`'}.")
    return urls


def _check_same_asker(sender: Caller, task: TaskRecord) -> None:
    """The agent is told of the task's caller with every message, so it would take one person's words for another's."""
    if sender.acts_for and task.caller.acts_for and sender.first_asker.id != task.caller.first_asker.id:
        raise InvalidParams(f"Task {task.id} acts for somebody else than this message does. Start a new task.")


def _check_ids(message: Message) -> None:
    if len(message.context_id) > _LONGEST_ID or not message.context_id.isprintable():
        raise InvalidParams(f"A contextId is printable text of up to {_LONGEST_ID} characters.")
    if len(message.reference_task_ids) > _MOST_REFERENCES:
        raise InvalidParams(f"A message may refer to {_MOST_REFERENCES} tasks.")


def _as_stored(request: SendRequest, answered_by: str) -> SendRequest:
    """The request without its webhook, which is sealed elsewhere, and without `metadata.waybill`."""
    configuration, message = request.configuration, sanitized(request.message)
    if configuration.task_push_notification_config:
        configuration = configuration.replace(task_push_notification_config=None)
    if answered_by:
        message = message.replace(metadata=(message.metadata or {}) | {KEY: {"answeredBy": answered_by}})
    metadata = extension.without_ours(request.metadata)
    return request.replace(message=message, configuration=configuration, metadata=metadata)
