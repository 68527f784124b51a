"""Carries a call to an agent and its events back, late, and now and then not at all."""

from collections.abc import Callable
from typing import Any, Protocol

from a2a_wire.errors import AgentBusy, CredentialRefused, LinkBroken, NotDelivered, Oversized, Unreadable
from a2a_wire.operations import Operation
from a2a_wire.types import Event, GetTaskRequest, Message, SendRequest, Task
from benchmarks.simulation.clock import SECOND
from benchmarks.simulation.dice import weighted
from benchmarks.simulation.evidence import SECRET, Exchange, Sent, TaskEvidence
from benchmarks.simulation.scene import Scene
from gateway.machine.effects import CallAgent
from gateway.machine.inputs import CallResult, CircuitOpen, Ended, Failed, Received, TimedOut
from gateway.machine.transitions import Gate

_OPERATIONS: dict[Operation, Any] = {
    Operation.SEND: "send",
    Operation.STREAM: "send",
    Operation.GET_TASK: "get",
    Operation.SUBSCRIBE: "subscribe",
    Operation.CANCEL_TASK: "cancel",
}
_BEFORE_ARRIVAL: dict[str, Callable[[], Exception]] = {
    "no_connection": lambda: NotDelivered("No connection."),
    "circuit_open": lambda: CircuitOpen("The circuit is open."),
    "throttled": lambda: AgentBusy("429.", retry_after=0.5),
    "credential_refused": lambda: CredentialRefused("401."),
    "request_lost": lambda: LinkBroken("The connection broke."),
    "gateway_bug": lambda: RuntimeError("A bug."),
}
_IN_PLACE_OF_AN_EVENT: dict[str, Callable[[], Exception] | None] = {
    "cut": lambda: LinkBroken("The connection broke."),
    "garbled": lambda: Unreadable("<html>"),
    "oversized": lambda: Oversized("Too large."),
    "silence": None,
}
_FAULTS = weighted(
    {"no_connection": 8, "throttled": 3, "credential_refused": 1, "request_lost": 8, "gateway_bug": 1}
    | {"cut": 30, "garbled": 3, "oversized": 1, "silence": 5}
)


class Listener(Protocol):
    links: list["Link"]

    def handle(self, link: "Link") -> None: ...


class Network:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.listeners: dict[str, Listener] = {}
        """By address. An agent that is down is not here."""

    def call(
        self, action: CallAgent, task: TaskEvidence, after: Callable[..., None], take: Callable[[CallResult], None]
    ) -> "Link":
        """`after` schedules a step on the calling node, and `take` gets the call's results there."""
        scene, link = self._scene, Link(self._scene, action, task, after, take)
        follows_fault = any(exchange.fault for exchange in task.exchanges[-3:-1])  # Troubles come in runs.
        if scene.strikes(0.5 if _is_rare(action, task) else 0.12 if follows_fault else 0.05):
            link.plan_fault(scene.dice.pick(_FAULTS))
        scene.clock.after(scene.dice.lag(), self._arrive, link)
        return link

    def take_down(self, address: str) -> Listener | None:
        listener = self.listeners.pop(address, None)
        for link in listener.links if listener else ():
            if link.is_open:
                link.exchange.fault = link.exchange.fault or "cut"
                link.fail(LinkBroken("The agent went away."))
        return listener

    def _arrive(self, link: "Link") -> None:
        listener = self.listeners.get(link.exchange.address)
        if listener is None:
            is_shed = link.action.gate is not Gate.ALWAYS and self._scene.dice.chance(0.2)
            link.exchange.fault = "circuit_open" if is_shed else "no_connection"
            link.fail(_BEFORE_ARRIVAL[link.exchange.fault]())
        elif link.planned_fault in _BEFORE_ARRIVAL:
            link.strike(_BEFORE_ARRIVAL[link.planned_fault])
        else:
            listener.links.append(link)
            listener.handle(link)


class Link:
    """One call. The agent writes to it, and the gateway gets what was written in the same order."""

    def __init__(
        self,
        scene: Scene,
        action: CallAgent,
        task: TaskEvidence,
        after: Callable[..., None],
        take: Callable[[CallResult], None],
    ) -> None:
        self.action, self.task = action, task
        self.streams = action.operation in (Operation.STREAM, Operation.SUBSCRIBE)
        self.is_open, self.has_sent = True, False
        self.planned_fault = ""
        self.exchange = exchange_of(action, scene.clock.now)
        self.has_named_task = bool(self.exchange.remote_task)
        self._scene, self._after, self._take = scene, after, take
        self._events_before_fault = self._last_at = 0
        self._is_wanted = True
        task.exchanges.append(self.exchange)
        if action.seconds:
            after(int(action.seconds * SECOND), self._time_out)

    def plan_fault(self, kind: str) -> None:
        self.planned_fault = kind
        self._events_before_fault = self._scene.dice.pick((0, 0, 1, 1, 2, 3)) if self.streams else 0

    def strike(self, error: Callable[[], Exception] | None) -> None:
        self._scene.note_fault(self.planned_fault, self.task.id)
        self.exchange.fault, self.is_open = self.planned_fault, False
        if error:
            self._carry(Failed(self.action.call, error()))

    # The agent's end

    def send(self, event: Event) -> None:
        if self._passes():
            self.exchange.opened_with_message |= isinstance(event, Message) and not self.has_sent
            self.has_named_task |= _names_task(event)
            self.has_sent = True
            self._carry(Received(self.action.call, event, self.action.extensions[:1]))

    def reply(self, event: Event) -> None:
        self.send(event)
        self.end()

    def end(self) -> None:
        if self.is_open:
            self.is_open = False
            self._carry(Ended(self.action.call))

    def fail(self, error: Exception) -> None:
        if self.is_open if self.exchange.fault else self._passes():
            self.is_open = False
            self._carry(Failed(self.action.call, error))

    def _passes(self) -> bool:
        if self.planned_fault and self.is_open:
            if not self._events_before_fault:
                self.strike(_IN_PLACE_OF_AN_EVENT[self.planned_fault])
            self._events_before_fault -= 1
        return self.is_open

    def _carry(self, result: CallResult) -> None:
        now = self._scene.clock.now
        self._last_at = max(self._last_at, now + self._scene.dice.lag())
        self._after(self._last_at - now, self._deliver, result)

    # The gateway's end

    def abort(self) -> None:
        """A request that is on its way still arrives."""
        if self._is_wanted:
            self.exchange.hung_up = self._scene.clock.now
        self.is_open = self._is_wanted = False

    def _deliver(self, result: CallResult) -> None:
        if self._is_wanted:
            exchange = self.exchange
            exchange.replied = exchange.replied or self._scene.clock.now
            if isinstance(result, Received):
                exchange.named_task |= _names_task(result.event)
            else:
                self._is_wanted = False
            self._take(result)

    def _time_out(self) -> None:
        if self._is_wanted and not self.exchange.replied:
            self.abort()
            self.exchange.fault = self.exchange.fault or "silence"
            self._take(Failed(self.action.call, TimedOut("No answer in time.")))


def _is_rare(action: CallAgent, task: TaskEvidence) -> bool:
    """A check of a quiet stream, or one after a refused cancel. At the usual rate, few runs would see one fail."""
    if not isinstance(action.request, GetTaskRequest):
        return False
    return action.request.history_length == 1 or any(each.operation == "cancel" for each in task.exchanges[-2:-1])


def _names_task(event: Event) -> bool:
    return isinstance(event, Task) or (not isinstance(event, Message) and bool(event.task_id))


def exchange_of(action: CallAgent, now: int) -> Exchange:
    request, sent = action.request, None
    if isinstance(request, SendRequest):
        message = request.message
        texts = [part.text or "" for part in message.parts]
        has_secret = any(part.data == SECRET for part in message.parts)
        sent = Sent(
            message.message_id, texts, message.metadata, message.context_id, message.reference_task_ids, has_secret
        )
    remote_task = request.message.task_id if isinstance(request, SendRequest) else request.id
    operation = _OPERATIONS[action.operation]
    return Exchange(now, operation, action.agent_id, action.target.url, remote_task, action.extensions, sent)
