"""The interface of a client's binding: it sends a request, and yields each JSON value of the reply."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from a2a_wire.agent import Call
from a2a_wire.dialect import Dialect, RepairCallback
from a2a_wire.documents import MAX_VALUES, Document
from a2a_wire.errors import Oversized
from a2a_wire.operations import Operation
from a2a_wire.types import Model
from agent_cards.model import AgentInterface

Channels: TypeAlias = Callable[[str], Awaitable[tuple[Any, Any]]]
"""Gives a `grpc.aio.Channel` to a URL, and the metadata (pairs, or a mapping) that carries our credential."""


@dataclass(slots=True)
class SizeLimit:
    """The most bytes and values that a call's next reply or event may have. The reader lowers them after the first."""

    size: int
    values: int

    def allow_repeat(self, size: int) -> None:
        """An agent's first reply may repeat this many bytes that it was sent or has said, with all their values."""
        self.values += size // 2

    def too_many_values(self) -> Oversized:
        return Oversized(f"The agent sent a reply or event of more than {self.values:,} values (`limits.values`).")

    def check(self, size: int) -> None:
        if size > self.size:
            raise self.error()

    def error(self) -> Oversized:
        return Oversized(f"The agent sent a reply or event of more than {self.size:,} bytes (`limits.event_bytes`).")


@dataclass(frozen=True)
class Link:
    interface: AgentInterface
    dialect: Dialect
    on_repair: RepairCallback
    max_event: int
    max_depth: int
    max_task: int = 0
    """The limit on a snapshot of a whole task, where that is more than `max_event`."""
    max_values: int = MAX_VALUES

    def report(self, call: Call, kind: str) -> None:
        """Notes a repair of the call's latest frame."""
        self.on_repair(kind)
        if kind not in call.repairs:
            call.repairs += (kind,)
        if call.capture:
            call.capture.repaired(kind)

    def params(self, operation: Operation, request: Model) -> Document:
        params = self.dialect.encoding.write_request(operation, request)
        if self.tenant:
            params["tenant"] = self.tenant
        return params

    @property
    def tenant(self) -> str:
        return self.interface.tenant if self.dialect.version == "1.0" else ""

    def size_limit(self, *, snapshot: bool) -> SizeLimit:
        return SizeLimit(max(self.max_task, self.max_event) if snapshot else self.max_event, self.max_values)

    def too_deep(self) -> Oversized:
        return Oversized(
            f"The agent sent a reply or event nested more than {self.max_depth} levels deep (`limits.nesting`)."
        )


class Reply(NamedTuple):
    """A result, out of its envelope."""

    value: Any
    size: int
    seq: int | None = None


class Transport(Protocol):
    def exchange(
        self, operation: Operation, request: Model, call: Call, limit: SizeLimit
    ) -> AsyncGenerator[Reply, None]: ...
