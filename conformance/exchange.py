"""Records one request and its reply, unmodified."""

import asyncio
import json
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

from a2a_wire.media_types import bare_type
from conformance.protocol import ERROR_INFO, GRPC, JSONRPC, Error, Interface, Op
from conformance.shapes import SchemaViolation, violations
from conformance.views import ObservedEvent, at, event_in, list_at, text_at


@dataclass(frozen=True)
class ProbeRequest:
    op: Op
    params: Mapping[str, Any]
    """As 1.0 spells them; `transport.dialects` translates."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """An empty value removes a header that would otherwise be sent."""
    body: bytes | None = None
    """A body to send as it is, in place of one made from the parameters."""

    @property
    def message(self) -> Mapping[str, Any]:
        """Empty unless the call carries one."""
        found: Mapping[str, Any] = self.params.get("message", {})
        return found


@dataclass(frozen=True)
class RecordedFrame:
    """A body, or one event of a stream."""

    text: str
    json: Any = None
    problem: str = ""
    """Why it is not JSON."""

    @classmethod
    def parse(cls, raw: bytes) -> "RecordedFrame":
        try:
            text = raw.decode()
            return cls(text, json.loads(text, parse_constant=_refuse_constant))
        except (ValueError, RecursionError) as error:
            return cls(raw.decode(errors="backslashreplace"), problem=str(error))


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


@dataclass(frozen=True)
class ErrorReply:
    code: Any
    """The JSON-RPC code, the HTTP status or the name of the gRPC status."""
    message: str
    details: Any = None

    @property
    def info(self) -> Any:
        details = self.details if isinstance(self.details, list) else []
        return next((detail for detail in details if at(detail, "@type") == ERROR_INFO), None)

    @property
    def reason(self) -> str:
        return text_at(self.info, "reason")

    def __str__(self) -> str:
        code = " ".join(str(part) for part in (self.code, self.reason) if part not in (None, ""))
        named = f"the error {code}" if code else "an error with no code"
        return f"{named} ({self.message.rstrip('.')})" if self.message else named


@dataclass(eq=False)
class WireTranscript:
    """The request and reply that a report shows for a failure."""

    request: str = ""
    status: int | None = None
    """The HTTP status; None over gRPC."""
    headers: dict[str, str] = field(default_factory=dict)
    frames: list[RecordedFrame] = field(default_factory=list)

    @property
    def media_type(self) -> str:
        return bare_type(self.headers.get("content-type", ""))

    @property
    def reply(self) -> str:
        shown = ("content-type", "www-authenticate", "cache-control", "etag")
        head = [f"HTTP {self.status}"] if self.status else []
        head += [f"{name}: {self.headers[name]}" for name in shown if name in self.headers]
        prefix = "data: " if self.media_type == "text/event-stream" else ""
        return "\n\n".join(filter(None, ["\n".join(head), *(prefix + frame.text for frame in self.frames)]))


@dataclass(kw_only=True, eq=False)
class ProbeExchange(WireTranscript):
    interface: Interface
    call: ProbeRequest
    request_id: str | None = None
    refusal: ErrorReply | None = None
    results: list[Any] = field(default_factory=list)
    """The frames that are no error, out of their envelopes."""
    _successes: list[RecordedFrame] = field(default_factory=list)
    events: list[ObservedEvent] = field(default_factory=list)
    ended: bool = False
    """The agent ended its reply, as opposed to the suite hanging up or the connection breaking."""
    failure: str = ""
    timed_out: bool = False
    oversized: bool = False
    started_at: float = field(default_factory=time.monotonic)
    finished_at: float = math.inf
    begun: asyncio.Event = field(default_factory=asyncio.Event)
    """Set at the first frame, or when there will be none."""

    def add(self, frame: RecordedFrame) -> None:
        self.frames.append(frame)
        self.begun.set()
        binding, error = self.interface.binding, at(frame.json, "error")
        failed = self.status is not None and not 200 <= self.status < 300
        if binding == JSONRPC and (isinstance(error, dict) or (error is not None and not failed)):
            self.refusal = ErrorReply(at(error, "code"), text_at(error, "message"), at(error, "data"))
        elif failed or error is not None:
            # Once a stream has begun, the status is 200 and only the body can say which error it is.
            code = self.status if failed else at(error, "code")
            message = text_at(error, "message") or text_at(frame.json, "message")
            self.refusal = ErrorReply(code, message, at(error, "details"))
        elif not frame.problem:
            result = at(frame.json, "result") if binding == JSONRPC else frame.json
            self.results.append(result)
            self._successes.append(frame)
            self.events += _events(self.call.op, result)

    @property
    def reply(self) -> str:
        if self.interface.binding == GRPC and self.refusal:
            status = {"code": self.refusal.code, "message": self.refusal.message, "details": self.refusal.details}
            return f"{super().reply}\n\ngRPC status {json.dumps(status)}".strip()
        return super().reply or self.failure or "(nothing)"

    @cached_property
    def violations(self) -> list[tuple[SchemaViolation, WireTranscript]]:
        """Each schema violation, with a transcript of just its frame. Read it only once the exchange is over."""
        return [
            (violation, WireTranscript(self.request, self.status, self.headers, [frame]))
            for frame, result in zip(self._successes, self.results, strict=True)
            for violation in violations(self.interface.encoding, self.call.op, result)
        ]

    @property
    def answered(self) -> bool:
        return bool(self.frames or self.refusal or self.ended)

    @property
    def accepted(self) -> bool:
        return bool(self.results) or (self.ended and self.refusal is None)

    @property
    def result(self) -> Any:
        return self.results[0] if self.results else None

    @property
    def task(self) -> ObservedEvent | None:
        """The latest event that carries the task's state."""
        return next((event for event in reversed(self.events) if event.kind in ("task", "statusUpdate")), None)

    @property
    def denied(self) -> bool:
        """Refused for its credential, with an HTTP or gRPC status."""
        code = self.refusal.code if self.refusal else None
        return self.status in (401, 403) or code in ("UNAUTHENTICATED", "PERMISSION_DENIED")

    @property
    def rejected_caller(self) -> bool:
        """Refused before the request was looked at. In JSON-RPC that may be any error code of the agent's own."""
        ordinary = self.crashed or self.unimplemented or self.refused_with(*Error)
        return self.denied or (self.refusal is not None and not self.accepted and not ordinary)

    @property
    def throttled(self) -> bool:
        return self.status == 429 or (self.refusal is not None and self.refusal.code == "RESOURCE_EXHAUSTED")

    @property
    def crashed(self) -> bool:
        """Refused as the server's fault, not the request's."""
        codes = (-32603, 500, 502, 503, 504, "INTERNAL", "UNKNOWN", "UNAVAILABLE")
        return self.refusal is not None and self.refusal.code in codes

    @property
    def bare_http_error(self) -> bool:
        """Refused with an HTTP status and no error of the binding's, as a web framework or a proxy does."""
        if self.status is None or 200 <= self.status < 300:
            return False
        return not any(isinstance(at(frame.json, "error"), dict) for frame in self.frames)

    def named_as(self, *errors: Error) -> bool:
        """Whether this is unmistakably one of the errors, by its JSON-RPC code or its reason."""
        refusal = self.refusal
        return refusal is not None and any(refusal.code == e.value.jsonrpc or refusal.reason == e.name for e in errors)

    def refused_with(self, *errors: Error) -> bool:
        """Whether this is one of the errors. Whether its code and reason agree is a check of its own."""
        if self.refusal is None or self.accepted:
            return False
        binding = self.interface.binding
        named = Error.__members__.get(self.refusal.reason)
        if binding != JSONRPC and named and named.is_a2a:
            return named in errors
        if binding != JSONRPC and self.interface.legacy and Error.TASK_NOT_FOUND not in errors:
            return not (self.crashed or self.denied)  # 0.3 has no table of statuses for these bindings.
        return any(self.refusal.code == error.code_in(binding) for error in errors)

    @property
    def unimplemented(self) -> bool:
        """The operation itself is missing. A bare 404 says so only where no task was named."""
        if self.refusal is None or self.refusal.reason not in ("", "METHOD_NOT_FOUND"):
            return False
        names_a_task = "id" in self.call.params or "taskId" in (self.call.message or self.call.params)
        no_route = self.status == 404 and not names_a_task
        return no_route or self.refusal.code in (-32601, "UNIMPLEMENTED", 405, 501)

    @property
    def outcome(self) -> tuple[Any, str] | None:
        """The kind of error, for comparing two replies; None for a success."""
        return (self.refusal.code, self.refusal.reason) if self.refusal else None

    @property
    def summary(self) -> str:
        """What came back, to finish the sentence "got …"."""
        if self.bare_http_error:
            return f"HTTP {self.status} with no {'JSON-RPC' if self.interface.binding == JSONRPC else 'A2A'} error"
        if self.refusal and not self.accepted:
            return str(self.refusal)
        if self.task:
            return f"a task that is {self.task.state_word}"
        if self.events:
            return self.events[0].described
        if self.results:
            return "a successful reply"
        return "a reply that cannot be read" if self.frames else "an empty reply" if self.ended else "no answer"

    @property
    def subject(self) -> str:
        """What was sent, to begin a sentence."""
        return "The request" if self.call.body else self.call.op.value


def _events(op: Op, result: Any) -> list[ObservedEvent]:
    if op in (Op.GET, Op.CANCEL):
        return [ObservedEvent("task", result)] if isinstance(result, dict) else []
    if op is Op.LIST:
        return [ObservedEvent("task", task) for task in list_at(result, "tasks")]
    event = event_in(result) if op.sends or op.streams else None
    return [event] if event else []
