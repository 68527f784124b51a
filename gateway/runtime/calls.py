"""Makes the calls that the machine asks for, and reports what comes of each."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import aclosing
from functools import lru_cache, partial
from typing import Any, TypeAlias

from a2a_wire.agent import Agent, Call, Stream
from a2a_wire.client.room import UNCOUNTED_BYTES
from a2a_wire.errors import A2AError, AgentBusy, CredentialRefused, LinkError, NotDelivered, TooLarge
from a2a_wire.excerpts import whole
from a2a_wire.operations import Operation
from a2a_wire.types import CancelRequest, GetTaskRequest, Message, Metadata, SendRequest, Streamed, SubscribeRequest
from agent_cards.model import GRPC
from foundation.database import Database, persist
from foundation.fair_share import Claim, FairShare
from foundation.schema import now_us
from gateway.capture.recorder import Recorder
from gateway.delegation.contracts import Contracts
from gateway.delegation.extension import KEY
from gateway.delegation.terms import MICRO, Allowance, remaining
from gateway.delegation.tokens import Claims, DelegationTokens, with_baggage
from gateway.files.links import FileLinks
from gateway.forwarding import ForwardedHeaders
from gateway.machine.agents import Agents
from gateway.machine.effects import Action, CallAgent, LookUp, Screen, Validate
from gateway.machine.inputs import CallResult, CircuitOpen, Ended, Failed, LookedUp, Received, TimedOut, Validated
from gateway.machine.records import TaskRecord
from gateway.machine.results import results_of
from gateway.machine.transitions import Gate
from gateway.runtime.agents import interface_at
from gateway.runtime.circuit import Circuit
from gateway.runtime.conversations import Conversations, url_of
from gateway.runtime.screening import OnResult, ResultScreen, Screening
from gateway.store import accounts, backends, journal
from gateway.store.earlier_turns import earlier_turns
from gateway.store.snapshots import Snapshots
from gateway.user_tokens import UserTokens
from registry.directory import Registry
from registry.identity import Statements
from registry.records import AgentRecord

log = logging.getLogger(__name__)

Propagate: TypeAlias = Callable[[TaskRecord, CallAgent, Mapping[str, str]], Mapping[str, str]]
"""Gives the trace headers for a message that is about to be sent, from those that it was received with."""

_CONTEXT_POLLS = 100


class Calls:
    def __init__(
        self,
        database: Database,
        snapshots: Snapshots,
        registry: Registry,
        agents: Agents,
        tokens: DelegationTokens,
        contracts: Contracts,
        conversations: Conversations,
        statements: Statements,
        forwarded: ForwardedHeaders,
        user_tokens: UserTokens,
        recorder: Recorder,
        links: FileLinks,
        screening: Screening,
        propagate: Propagate | None,
        reply_bytes: int,
    ) -> None:
        self._database = database
        self._snapshots = snapshots
        self._registry = registry
        self._agents = agents
        self._tokens = tokens
        self._contracts = contracts
        self._conversations = conversations
        self._statements = statements
        self._forwarded = forwarded
        self._user_tokens = user_tokens
        self._recorder = recorder
        self._links = links
        self._screening = screening
        self._propagate = propagate
        self._replies = FairShare(reply_bytes, negligible=UNCOUNTED_BYTES)
        self._circuits: defaultdict[tuple[str, str, str], Circuit] = defaultdict(Circuit)

    async def make(self, action: Action, task: TaskRecord, trace: Mapping[str, str], report: OnResult) -> None:
        results = None
        try:
            match action:
                case CallAgent():
                    if self._screening.policies.settings:
                        results = self._screening.of_results(action, task, report)
                    with Claim(self._replies, task.caller_id) as room:
                        await self._call_agent(action, task, trace, report, room, results)
                case LookUp():
                    report(await self._look_up(action, task))
                case Screen():
                    report(await self._screening.screen(action, task))
                case Validate():
                    report(Validated(action.call, await persist(partial(self._breach, action, task))))
        except Exception as error:
            if not isinstance(error, A2AError | LinkError):
                log.exception("A call for task %s met a fault in the gateway.", task.id)
            elif results:
                error = await results.error(error)
            self._recorder.failed(task.id, action.call, error)
            report(Failed(action.call, error))

    def set_budget(self, reply_bytes: int) -> None:
        self._replies.set_capacity(reply_bytes)

    def count_repair(self, agent_id: str, kind: str) -> None:
        self._registry.count_repair(agent_id, kind)

    def show_repairs(self, task_id: str, result: CallResult, kinds: list[str]) -> None:
        """Marks what the machine has repaired of a result in the call's capture, if it has one."""
        self._recorder.repaired(task_id, result.call, kinds, in_frame=isinstance(result, Received))

    async def _call_agent(
        self,
        action: CallAgent,
        task: TaskRecord,
        trace: Mapping[str, str],
        report: OnResult,
        room: Claim,
        results: ResultScreen | None,
        refused: str = "",
    ) -> None:
        """`refused` is an exchanged token that the agent has just refused, in which case this is the second try."""
        circuit = self._circuits[action.agent_id, action.target.url, action.target.address]
        call = Call(extensions=action.extensions, known_bytes=task.size, room=room)
        if action.gate is not Gate.ALWAYS and not circuit.allows(task.caller_id, retry=action.gate is Gate.AS_RETRY):
            raise CircuitOpen("its last calls have all failed, so it is being left alone for a moment")
        record, request = self._registry.get(action.agent_id), action.request
        assert record is not None
        if results:
            request = results.with_whole_history(request)
        call.headers = headers = await self._conversations.headers(record, task, action)
        if record.settings.identity or record.settings.forward_headers:
            about_caller = await self._about_caller(record, task, action)
            headers |= about_caller
            call.secrets += tuple(about_caller.values())
        user_token = ""
        if record.binding or record.former:
            user_token = await self._user_tokens.for_task(task, record, url_of(action, record), refused)
        if user_token:
            headers["authorization"] = f"Bearer {user_token}"
            call.secrets += (user_token,)
        if action.is_repeat and action.target.binding != GRPC:  # A balancer may tie each connection to one replica.
            headers["connection"] = "close"
        if not action.target.url:
            call.earlier_turns = partial(self._earlier_turns, task, record)
            call.memory = self._conversations.memory(task, record)
        elif record.settings.capture_seconds:
            self._recorder.start(task.id, record, action, call)
        agent = self._connect(record, action)
        if isinstance(request, SendRequest):
            message = request.message
            if any(part.url for part in message.parts):
                message = await persist(partial(self._links.signed, task.id, message))
            request, token = self._with_token(request, message, task, action)
            call.trace = with_baggage(self._propagate(task, action, trace) if self._propagate else trace, token)
        if isinstance(request, SubscribeRequest):
            stream = agent.subscribe(request, call)
        elif isinstance(request, SendRequest) and action.operation is Operation.STREAM:
            stream = agent.stream(request, call)
        else:
            stream = _one_answer(agent, request, call)
        async with aclosing(stream):
            try:
                streamed = await _first_event(stream, action, circuit, task.caller_id)
            except CredentialRefused:
                if refused or not user_token:
                    raise
                await self._call_agent(action, task, trace, report, room, results, user_token)
                return
            if call.cookies:
                await self._conversations.keep_cookies(task, action, call.cookies)
            if action.omits_context:
                await self._conversations.note_context_refused(record.id)
            if results:
                passing, streamed = results.pass_on(streamed, stream, call), None
                await passing
            while streamed:
                if pause := report(Received(action.call, streamed.event, call.activated, call.repairs)):
                    await pause
                del streamed  # It may be large, and the next long in coming.
                streamed = await anext(stream, None)
        report(Ended(action.call))

    async def _earlier_turns(self, task: TaskRecord, record: AgentRecord, most: int) -> list[Message]:
        turns = await earlier_turns(self._database, self._snapshots, task, record.id, most)
        return await self._screening.earlier_turns(turns, task, record.name)

    async def _about_caller(self, record: AgentRecord, task: TaskRecord, action: CallAgent) -> dict[str, str]:
        forwarded = (
            await self._forwarded.of(task.id, record, url_of(action, record)) if record.settings.forward_headers else {}
        )
        return forwarded | self._statements.headers(record, task.caller)

    def _connect(self, record: AgentRecord, action: CallAgent) -> Agent:
        agent = self._agents.get(action.agent_id)
        assert agent is not None
        is_current = action.target == agent.target or not action.target.url
        return self._registry.connect(
            record, None if is_current else interface_at(action.target), action.target.address
        )

    def _with_token(
        self, request: SendRequest, message: Message, task: TaskRecord, action: CallAgent
    ) -> tuple[SendRequest, str]:
        """Puts `message` in the request, with the task's delegation token and the budget and time that remain."""
        terms, metadata = task.terms, message.metadata or {}
        trail = (*terms.trail, self._tokens.trail_name(action.agent_id))
        limits = terms.max_depth, terms.max_children, terms.deadline, action.left or Allowance()
        claims, budget = _shared_claims(self._tokens.gateway, trail, *limits)
        notes: dict[str, Any] = {"parent": self._tokens.issue(claims.replace(task=task.id)), "budget": budget}
        if terms.deadline is not None:
            notes["deadlineSeconds"] = round(max(0, terms.deadline - now_us()) / MICRO, 3)
        message = message.replace(metadata=metadata | {KEY: notes | metadata.get(KEY, {})})
        return request.replace(message=message), notes["parent"]

    async def _look_up(self, action: LookUp, task: TaskRecord) -> LookedUp:
        left, context, references = task.budget.less(task.spent), "", {}
        if action.needs_context:
            context = await self._remote_context(task, action.agent_id)
        home = ""
        if action.needs_backend:
            home, context = await self._home(task, action)
        if task.path or task.leg.handoff:
            left = remaining(await persist(partial(self._database.read, partial(accounts.lineage, task=task))))
        if action.references:
            query = partial(journal.remote_tasks, task=task, agent_id=action.agent_id, task_ids=action.references)
            references = await persist(partial(self._database.read, query))
        briefing = None
        if action.briefing:
            briefing = await persist(partial(self._snapshots.briefing, task.id, action.briefing))
        return LookedUp(action.call, left, context, references, briefing, home)

    async def _home(self, task: TaskRecord, action: LookUp) -> tuple[str, str]:
        """The conversation's backend and its context there. Another node may have been first to find that replica."""
        home = context = ""
        if action.needs_context:
            query = partial(backends.home, task=task, agent_id=action.agent_id)
            home, context = await persist(partial(self._database.read, query))
        if record := self._registry.get(action.agent_id):
            await self._registry.replicas.resolve_unless_known(record, address=home.partition(" ")[2])
        return home, context

    async def _breach(self, action: Validate, task: TaskRecord) -> str | None:
        try:
            async with whole(await self._snapshots.at(task.id, action.seq)) as shown:
                return await self._contracts.breach(task.caller_id, action.schema, results_of(shown, action))
        except TooLarge as error:
            return f"The result cannot be checked against the resultSchema. {error.message}"

    async def _remote_context(self, task: TaskRecord, agent_id: str) -> str:
        """Gives the agent's id for the context. Waits a few seconds if an earlier task is about to learn that id."""
        query = partial(journal.remote_context, task=task, agent_id=agent_id)
        for _ in range(_CONTEXT_POLLS):
            if (found := await persist(partial(self._database.read, query))) is not None:
                return found
            await asyncio.sleep(0.05)
        return ""


@lru_cache(maxsize=64)
def _shared_claims(
    gateway: str, trail: tuple[str, ...], depth: int, children: int, deadline: int | None, left: Allowance
) -> tuple[Claims, Metadata]:
    """A token's claims but for its task, and its budget as JSON. Most of an agent's tasks have the same."""
    budget = left.budget()
    claims = Claims(
        gateway=gateway, task="-", trail=trail, max_depth=depth, max_children=children, deadline=deadline, budget=budget
    )
    return claims, budget.to_dict()


async def _one_answer(agent: Agent, request: SendRequest | GetTaskRequest | CancelRequest, call: Call) -> Stream:
    if isinstance(request, SendRequest):
        yield Streamed(await agent.send(request, call))
    elif isinstance(request, GetTaskRequest):
        yield Streamed(await agent.get_task(request, call))
    else:
        yield Streamed(await agent.cancel_task(request, call))


async def _first_event(stream: Stream, action: CallAgent, circuit: Circuit, caller_id: str) -> Streamed | None:
    """Tells the circuit whether the agent was reached. A time-out does not say."""
    try:
        if action.seconds is None:
            first = await anext(stream, None)
        else:
            async with asyncio.timeout(action.seconds):
                first = await anext(stream, None)
    except A2AError:
        circuit.served(caller_id)
        raise
    except LinkError as error:
        if isinstance(error, NotDelivered) and not isinstance(error, AgentBusy):
            circuit.not_reached()
        else:
            circuit.reached()
        raise
    except TimeoutError:
        raise TimedOut("the call timed out") from None
    circuit.served(caller_id)
    return first
