"""`Connector`: all that has to be written to offer a kind of program as an agent."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from a2a_wire.agent import Call
from a2a_wire.types import Message
from adapters.local.tasks import LocalTask
from agent_cards.model import AgentCard
from foundation.outbound import HttpClient
from registry.records import AgentRecord


class Connector(Protocol):
    """Serves one agent until its source, `auth` or `headers` change."""

    async def card(self) -> AgentCard:
        """Also the health probe, so it starts no work. Raises `LinkError`."""

    async def accept(self, message: Message) -> None:
        """Called before a task is made. Raises an `A2AError` to refuse it, or `NotDelivered` to have it retried."""

    async def work(self, task: LocalTask, message: Message, call: Call) -> None:
        """Does a task. Returning completes it, a `LinkError` fails it in those words, and a cancel cancels this."""

    async def aclose(self) -> None: ...


class ForwardingConnector:
    """Marks a connector that passes each task on to a server, and calls `task.start` once the server has taken it.

    A `LinkError` before that is the send's own, so the gateway retries, queues or falls back as for a remote agent.
    """


MakeConnector: TypeAlias = Callable[[AgentRecord, HttpClient], Connector]
"""Does no I/O: a connector connects on first use."""
