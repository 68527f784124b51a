"""The MCP host that made a request: its caller, the options in its URL, and its capabilities."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Self, TypeAlias

from mcp.server.context import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.datastructures import QueryParams

from a2a_wire.headers import TRACE
from adapters.settings import LONGEST_WAIT
from foundation.callers import Caller
from foundation.fair_share import Claim

McpContext: TypeAlias = ServerRequestContext[Any, Any]

TASKS_EXTENSION: Final = "io.modelcontextprotocol/tasks"
_LONGEST_TRACE_VALUE = 16_384


class HostWaits:
    """The waits of one request. In a 2025 session, the SDK lets a call run on after its connection has closed."""

    def __init__(self) -> None:
        self._open: set[asyncio.Timeout] = set()
        self._ended = False

    @contextlib.asynccontextmanager
    async def until(self, deadline: float) -> AsyncIterator[None]:
        """As `asyncio.timeout_at`, but `end` cuts it short."""
        async with asyncio.timeout_at(0 if self._ended else deadline) as timeout:
            self._open.add(timeout)
            try:
                yield
            finally:
                self._open.remove(timeout)

    def end(self) -> None:
        self._ended = True
        for timeout in self._open:
            if not timeout.expired():
                timeout.reschedule(0)


@dataclass(frozen=True, slots=True)
class Host:
    caller: Caller
    wait: float
    """The longest that a call may keep this host waiting."""
    agents: frozenset[str] | None = None
    """The agents that it asked for. `None` is all that the caller may use."""
    cancels: bool = False
    """Whether a tool call that it cancels takes its tasks with it."""
    room: Claim | None = field(default=None, compare=False)
    waits: HostWaits = field(default_factory=HostWaits, compare=False)

    @classmethod
    def from_url(cls, caller: Caller, query: QueryParams, default_wait: float) -> Self:
        """Raises `ValueError`, whose text is for the person who typed the URL."""
        names = {as_registered(name) for value in query.getlist("agents") for name in value.split(",")} - {""}
        if "agents" in query and not names:
            raise ValueError("`agents` in the URL is empty. Name some, as in /mcp?agents=billing,support, or drop it.")
        try:
            wait = float(query.get("wait", default_wait))
        except ValueError:
            wait = -1
        if not 0 <= wait <= LONGEST_WAIT:
            raise ValueError(f"`wait` in the URL must be seconds from 0 to {LONGEST_WAIT}, as in /mcp?wait=4.")
        if (on_cancel := query.get("on_cancel", "continue")) not in ("cancel", "continue"):
            raise ValueError("`on_cancel` in the URL must be cancel or continue, as in /mcp?on_cancel=cancel.")
        return cls(caller, wait, frozenset(names) or None, cancels=on_cancel == "cancel")

    def wants(self, agent_name: str) -> bool:
        return self.agents is None or agent_name in self.agents

    def wait_limit(self, asked: float | None) -> float:
        """The seconds to wait. A model may shorten the host's wait but not lengthen it: the host would time out."""
        return self.wait if asked is None else min(asked, self.wait)


@dataclass(frozen=True, slots=True)
class HostCapabilities:
    modern: bool
    """Whether it speaks 2026-07-28 or later, where a question is a result and not a request."""
    forms: bool
    urls: bool
    tasks: bool

    @classmethod
    def of(cls, context: McpContext) -> Self:
        modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        declared = context.session.client_capabilities
        elicitation = declared.elicitation if declared and (modern or context.session.can_send_request) else None
        return cls(
            modern=modern,
            # An empty capability means forms: that is how 2025-06-18, which has no other mode, declares it.
            forms=elicitation is not None and (elicitation.form is not None or elicitation.url is None),
            urls=elicitation is not None and elicitation.url is not None,
            tasks=modern and declared is not None and TASKS_EXTENSION in (declared.extensions or {}),
        )


def as_registered(agent_name: str) -> str:
    """Normalises an agent's name, which people and models also write with underscores or capitals."""
    return agent_name.strip().lower().replace("_", "-")


def trace_of(context: McpContext) -> dict[str, str]:
    """The W3C trace context, from `_meta` or else the HTTP headers. Baggage is a list, so both are kept."""
    places: list[Mapping[str, Any]] = [context.meta or {}, context.request.headers if context.request else {}]
    trace = {}
    for key in TRACE:
        if values := [value for place in places if _fits_a_header(value := place.get(key))]:
            trace[key] = ",".join(dict.fromkeys(map(str, values))) if key == "baggage" else str(values[0])
    return trace


def _fits_a_header(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= _LONGEST_TRACE_VALUE and value.isascii() and value.isprintable()
