"""`Agent`: A2A's eleven operations as one protocol. Servers call it, clients implement it, and so does the gateway."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http.cookies import SimpleCookie
from typing import Literal, Protocol, TypeAlias

from a2a_wire.capture import Capture
from a2a_wire.types import (
    CancelRequest,
    GetTaskRequest,
    ListPushConfigsRequest,
    ListTasksRequest,
    Message,
    PushConfig,
    PushConfigPage,
    PushConfigRequest,
    SendRequest,
    Streamed,
    SubscribeRequest,
    Task,
    TaskPage,
)
from agent_cards.model import AgentCard

Version: TypeAlias = Literal["1.0", "0.3"]
Stream: TypeAlias = AsyncGenerator[Streamed, None]
"""An error that comes before the first event is raised by the first step, so that a server can answer with it."""


class Room(Protocol):
    """One request's part of a budget of memory, in bytes. It starts empty."""

    weight: int

    async def grow(self, weight: int) -> None:
        """Waits until it is at least this large. Raises `TimeoutError` if that takes too long."""

    def resize(self, weight: int) -> None:
        """Never waits."""


class Memory(Protocol):
    """A small value that lasts as long as one conversation with one agent, on every node."""

    async def read(self) -> bytes | None: ...

    async def write(self, value: bytes) -> None: ...


@dataclass(slots=True)
class Call:
    """A request's service parameters, sent as HTTP headers or gRPC metadata (spec 3.2.6)."""

    version: Version = "1.0"
    """Set by a server: the caller's protocol version, which is also used for its webhooks."""
    extensions: tuple[str, ...] = ()
    last_event_id: int | None = None
    idempotency_key: str = ""
    trace: Mapping[str, str] = field(default_factory=dict)
    """The W3C `traceparent`, `tracestate` and `baggage` headers, where present."""
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    """Further headers for a client to send, with their names in lower case."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """For a client: the values among `headers` that must not show in an error."""
    received: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Set by a server: all of the request's headers, its credential included. A client never sends these."""
    any_card: bool = False
    """Set by a server: `extended_card` is to give the public card if there is no other, as 0.3's gRPC asks."""
    room: Room | None = field(default=None, compare=False)
    """From a server, the request's: a callee that keeps the message, and counts it itself, shrinks this by as much.
    For a client, where to count a large reply until the next is asked for."""
    known_bytes: int = 0
    """For a client: the size of the task so far, which the agent's first reply may repeat."""
    earlier_turns: Callable[[int], Awaitable[list[Message]]] | None = field(default=None, compare=False)
    """For an agent in this process: reads up to so many of the conversation's earlier requests, with their answers."""
    activated: tuple[str, ...] = ()
    """An output: the extensions that the callee activated, set before it returns or yields its first event."""
    cookies: SimpleCookie | None = None
    """The way back: what an HTTP reply set, if anything."""
    memory: Memory | None = field(default=None, repr=False, compare=False)
    """For an agent in the gateway's own process, which has no cookies."""
    repairs: tuple[str, ...] = ()
    """An output of a client: each kind of repair that the replies have needed so far."""
    capture: Capture | None = field(default=None, repr=False, compare=False)
    """For a client: where to keep the bytes that it sends and receives."""


class Agent(Protocol):
    async def send(self, request: SendRequest, call: Call) -> Task | Message: ...

    def stream(self, request: SendRequest, call: Call) -> Stream: ...

    async def get_task(self, request: GetTaskRequest, call: Call) -> Task: ...

    async def list_tasks(self, request: ListTasksRequest, call: Call) -> TaskPage: ...

    async def cancel_task(self, request: CancelRequest, call: Call) -> Task: ...

    def subscribe(self, request: SubscribeRequest, call: Call) -> Stream: ...

    async def create_push_config(self, request: PushConfig, call: Call) -> PushConfig: ...

    async def get_push_config(self, request: PushConfigRequest, call: Call) -> PushConfig: ...

    async def list_push_configs(self, request: ListPushConfigsRequest, call: Call) -> PushConfigPage: ...

    async def delete_push_config(self, request: PushConfigRequest, call: Call) -> None: ...

    async def extended_card(self, call: Call) -> AgentCard: ...
