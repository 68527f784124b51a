"""What a binding does for a client: it carries a request, and hands back each JSON value that answers it."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from a2a_wire.agent import Call
from a2a_wire.dialect import Dialect, Report
from a2a_wire.documents import Document
from a2a_wire.errors import Oversized
from a2a_wire.operations import Operation
from a2a_wire.types import Model
from agent_cards.model import AgentInterface

Channels: TypeAlias = Callable[[str], Awaitable[tuple[Any, Any]]]
"""Gives a `grpc.aio.Channel` to a URL, and the metadata (pairs, or a mapping) that carries our credential."""


@dataclass(frozen=True)
class Link:
    interface: AgentInterface
    dialect: Dialect
    report: Report
    max_event: int
    max_depth: int

    def params(self, operation: Operation, request: Model) -> Document:
        params = self.dialect.encoding.write_request(operation, request)
        if self.tenant:
            params["tenant"] = self.tenant
        return params

    @property
    def tenant(self) -> str:
        return self.interface.tenant if self.dialect.version == "1.0" else ""

    def too_large(self) -> Oversized:
        return Oversized(f"The agent sent a reply or event of more than {self.max_event:,} bytes.")

    def too_deep(self) -> Oversized:
        return Oversized(f"The agent sent a reply or event nested more than {self.max_depth} levels deep.")


class Reply(NamedTuple):
    """A result, out of its envelope."""

    value: Any
    size: int
    seq: int | None = None


class Transport(Protocol):
    def exchange(self, operation: Operation, request: Model, call: Call) -> AsyncGenerator[Reply, None]: ...
