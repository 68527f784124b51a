"""OpenTelemetry spans: one for each call that is served, and under it one for each message that goes to an agent."""

import contextlib
from collections.abc import Mapping
from functools import partial

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from a2a_wire.agent import Call
from a2a_wire.errors import A2AError
from a2a_wire.lifecycle import INTERRUPTED
from a2a_wire.types import (
    CancelRequest,
    GetTaskRequest,
    Message,
    Model,
    SendRequest,
    StatusUpdate,
    SubscribeRequest,
    Task,
    TaskState,
)
from foundation.database import Database, StoreUnavailable
from gateway.delegation import extension
from gateway.delegation.tokens import DelegationTokens, split_baggage
from gateway.machine.agents import Agents
from gateway.machine.effects import CallAgent
from gateway.machine.records import TaskRecord
from gateway.machine.transitions import Delivery
from gateway.reasons import FAILURES
from gateway.runtime.writer import Observer
from gateway.store import journal
from gateway.store.snapshots import Snapshots
from gateway.telemetry.methods import METHODS

_LONGEST_ID = 512
_W3C = TraceContextTextMapPropagator()


class A2ASpan:
    def __init__(self, span: Span) -> None:
        self._span = span

    def note(self, seen: object) -> None:
        """Takes the ids and the state from a request, a result or an event."""
        match seen:
            case SendRequest(message=message):
                self.set("a2a.message.id", message.message_id)
                self.note_task(message.task_id, message.context_id)
            case Message():
                self.note_task(seen.task_id, seen.context_id)
            case Task():
                self.note_task(seen.id, seen.context_id, seen.status.state)
            case StatusUpdate():
                self.note_task(seen.task_id, seen.context_id, seen.status.state)
            case GetTaskRequest() | CancelRequest() | SubscribeRequest():
                self.note_task(seen.id)
            case _:
                self.note_task(getattr(seen, "task_id", ""))

    def note_task(self, task_id: str, context_id: str = "", state: TaskState | None = None) -> None:
        self.set("a2a.task.id", task_id)
        self.set("gen_ai.conversation.id", context_id)
        self.set("a2a.task.state", state.word if state else "")

    def set(self, name: str, value: str) -> None:
        if value:
            self._span.set_attribute(name, value[:_LONGEST_ID])

    def headers(self, trace: Mapping[str, str]) -> dict[str, str]:
        """`trace` with this span as the parent of what follows."""
        headers = {name: value for name, value in trace.items() if name not in _W3C.fields}
        _W3C.inject(headers, set_span_in_context(self._span))
        return headers

    def end(self, error_type: str = "") -> None:
        """An error's text is left out, since an agent's may quote the message."""
        if error_type:
            self.set("error.type", error_type)
            self._span.set_status(StatusCode.ERROR)
        self._span.end()


class Tracing(Observer):
    def __init__(
        self, tracer: Tracer, database: Database, snapshots: Snapshots, agents: Agents, tokens: DelegationTokens
    ) -> None:
        self._tracer = tracer
        self._database = database
        self._snapshots = snapshots
        self._agents = agents
        self._tokens = tokens
        self._sent: dict[str, A2ASpan] = {}

    async def serve(self, method: str, agent: str, request: Model, call: Call) -> A2ASpan:
        """Starts a call's span, and puts it in `call.trace`, which is stored with the message."""
        parent = call.trace
        if "traceparent" not in parent and isinstance(request, SendRequest):
            with contextlib.suppress(A2AError, StoreUnavailable):  # The handler will meet the same, and say so.
                parent = await self._trace_of_parent_task(request, call)
        span = self._start(method, SpanKind.SERVER, parent, agent, call.version)
        span.note(request)
        call.trace = span.headers(call.trace)
        return span

    def propagate(self, task: TaskRecord, send: CallAgent, trace: Mapping[str, str]) -> Mapping[str, str]:
        """Starts the span of a message to an agent, which lasts until the task ends, asks or moves on."""
        agent = self._agents.get(send.agent_id)
        self._end(task.id)
        method, name = METHODS[send.operation], agent.name if agent else ""
        span = self._sent[task.id] = self._start(method, SpanKind.CLIENT, trace, name, send.target.version)
        if isinstance(send.request, SendRequest):
            span.set("a2a.message.id", send.request.message.message_id)
        span.note_task(task.id, task.context_id)
        return span.headers(trace)

    def dropped(self, task_id: str) -> None:
        self._end(task_id)

    def journalled(self, task: TaskRecord, events: int, *, ended: bool) -> None:
        waits = task.is_held or (task.state in INTERRUPTED and task.progress.delivery is Delivery.ACCEPTED)
        if (ended or waits) and (sent := self._sent.get(task.id)):
            sent.note_task(task.id, state=task.state)
            failed = task.state in FAILURES
            self._end(task.id, (task.reason.value if task.reason else task.state.word) if failed else "")

    def close(self) -> None:
        for task_id in list(self._sent):
            self._end(task_id)

    def _start(self, method: str, kind: SpanKind, parent: Mapping[str, str], agent: str, version: str) -> A2ASpan:
        attributes = {"a2a.method.name": method, "gen_ai.agent.name": agent}
        span = A2ASpan(self._tracer.start_span(method, _W3C.extract(parent), kind, attributes))
        span.set("a2a.protocol.version", version)
        return span

    def _end(self, task_id: str, error_type: str = "") -> None:
        if sent := self._sent.pop(task_id, None):
            sent.end(error_type)

    async def _trace_of_parent_task(self, request: SendRequest, call: Call) -> Mapping[str, str]:
        """An agent that brings its token back, but knows nothing of tracing, still stays in its caller's trace."""
        token = extension.read_request(request).parent or split_baggage(call.trace)[0]
        if not token or not (parent := self._tokens.read(token)).ours:
            return {}
        if sent := self._sent.get(parent.claims.task):
            return sent.headers({})
        task = await self._database.read(partial(journal.record, task_id=parent.claims.task))
        return (await self._snapshots.turn(task)).trace if task else {}
