"""Reaches a remote agent in whichever dialect its card offers.

A client raises `A2AError` if the agent returns an error, and `LinkError` if no usable reply comes. It has no time-out.
It repairs shapes and encodings. The order and meaning of events are for its caller to judge.
"""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

from a2a_wire.agent import Agent
from a2a_wire.client.http import Http, JsonRpcTransport, RestTransport
from a2a_wire.client.remote import RemoteAgent
from a2a_wire.client.transport import Channels, Link, Transport
from a2a_wire.dialect import Dialect, RepairCallback
from a2a_wire.dialects import DIALECTS, served_version
from a2a_wire.errors import NotDelivered
from agent_cards.model import GRPC, JSONRPC, AgentCard, AgentInterface

__all__ = ["Channels", "Http", "choose_interface", "connect", "max_snapshot_bytes"]


def choose_interface(card: AgentCard) -> AgentInterface | None:
    """The newest version that we speak and, within it, the card's own order (spec 8.3.2), except that gRPC comes last.

    gRPC carries every number as a double, so it cannot keep a large integer exact.
    """
    spoken = [
        (interface, dialect)
        for interface in card.supported_interfaces
        if (dialect := _dialect(interface)) and (dialect.binding != GRPC or _has_grpc())
    ]
    best = min(spoken, key=lambda pair: (pair[1].version != DIALECTS[0].version, pair[1].binding == GRPC), default=None)
    return best[0] if best else None


def connect(
    interface: AgentInterface,
    *,
    http: Http,
    channels: Channels,
    on_repair: RepairCallback,
    max_event: int,
    max_depth: int,
    max_task: int = 0,
    max_values: int = Link.max_values,
    renew: Callable[[], bool] | None = None,
) -> Agent:
    """Opens no connection. `max_event` bounds one reply, or one event of a stream, in bytes after decompression.

    `max_task`, if larger, takes its place for a snapshot of a whole task: the reply to a get, a cancel or a send, and
    the first event of a subscription or of a follow-up's stream. The gRPC `channels` must accept that much too.

    `renew` drops a token that a gRPC agent has refused, and says whether another can be had.
    """
    dialect = _dialect(interface)
    if dialect is None:
        raise NotDelivered(f"A2A {interface.protocol_version} over {interface.protocol_binding} is not supported.")
    link = Link(interface, dialect, on_repair, max_event, max_depth, max_task, max_values)
    transport: Transport
    if dialect.binding != GRPC:
        transport = (JsonRpcTransport if dialect.binding == JSONRPC else RestTransport)(link, http)
    elif _has_grpc():
        from a2a_wire.client.grpc import GrpcTransport

        transport = GrpcTransport(link, channels, renew)
    else:
        raise NotDelivered("The agent speaks gRPC, which needs the grpc extra. Install Waybill again with `[grpc]`.")
    return RemoteAgent(link, transport)


def max_snapshot_bytes(task_bytes: int) -> int:
    """A `max_task` for tasks of this stored size. It allows for indentation, escapes and 0.3's doubled base64."""
    return task_bytes * 3 // 2


@cache
def _has_grpc() -> bool:
    return find_spec("grpc") is not None


def _dialect(interface: AgentInterface) -> Dialect | None:
    wanted = (served_version(interface.protocol_version), interface.protocol_binding)
    return next((dialect for dialect in DIALECTS if (dialect.version, dialect.binding) == wanted), None)
