"""Where every A2A request comes in, whatever its dialect: who is calling, how often, and for which agent."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from weakref import WeakValueDictionary

from a2a_wire.agent import Agent
from a2a_wire.errors import A2AError, AgentNotFound, Forbidden, RateLimited, Unauthenticated
from foundation.audit import Audit
from foundation.authentication import Authenticator, NotAuthenticated
from foundation.callers import Caller
from foundation.fair_share import Claim, FairShare
from foundation.rates import Throttle
from gateway.core import Gateway
from gateway.outages import outage_as_error
from registry.authorization import Access
from registry.directory import Registry

_UNSIZED_READS = 2
"""At once, for each caller."""


@dataclass(frozen=True)
class AgentResolver:
    """Gives a request's handler, as an `a2a_wire.server.Directory`."""

    gateway: Gateway
    registry: Registry
    audit: Audit
    authenticator: Authenticator
    throttle: Throttle
    incoming: FairShare
    default_agent: str | None
    reads: WeakValueDictionary[tuple[str, bool], asyncio.Semaphore] = field(default_factory=WeakValueDictionary)

    async def __call__(self, headers: Mapping[str, str]) -> "KnownRequester":
        try:
            return KnownRequester(self, await self._admit(headers))
        except A2AError as error:
            self.gateway.metrics.refused(type(error).__name__)
            raise

    def agent(self, name: str | None, caller: Caller) -> Agent:
        try:
            return self._find(name or self.default_agent, caller)
        except A2AError as error:
            self.gateway.metrics.refused(type(error).__name__)
            raise

    async def _admit(self, headers: Mapping[str, str]) -> Caller:
        try:
            with outage_as_error():
                caller = await self.authenticator.authenticate(headers)
        except NotAuthenticated as refused:
            kind = Unauthenticated if refused.status == 401 else Forbidden
            raise kind(refused.message, metadata={"challenge": refused.challenge}) from None
        if throttled := self.throttle.admit(caller.id, caller.workspaces):
            raise RateLimited(throttled.message, retry_after=throttled.retry_after)
        return caller

    def _find(self, name: str | None, caller: Caller) -> Agent:
        if not name:
            raise AgentNotFound("Name the agent as the request's tenant, or in `waybill-agent` metadata.")
        try:
            return self.gateway.agent(self.registry.find(name, caller, needs_card=False), caller)
        except AgentNotFound:
            # A task keeps its URL, even once the agent that it was started with has handed it on and been removed.
            removed = [
                agent
                for agent in self.registry.removed()
                if agent.name == name and self.registry.authorize(caller, Access.CALL, agent)
            ]
            if removed:
                return self.gateway.agent(max(removed, key=attrgetter("updated_at")), caller)
            self.audit.record(caller, "agent.call", name, outcome="refused")
            raise


@dataclass(slots=True)
class KnownRequester:
    """The wire's `Requester`."""

    resolver: AgentResolver
    caller: Caller

    async def agent(self, name: str | None) -> Agent:
        return self.resolver.agent(name, self.caller)

    def room(self) -> Claim:
        return Claim(self.resolver.incoming, self.caller.id)

    def turn_to_read(self, *, sends: bool) -> asyncio.Semaphore:
        """Sends queue apart, so that a caller can cancel a task while its large messages wait for room."""
        return self.resolver.reads.setdefault((self.caller.id, sends), asyncio.Semaphore(_UNSIZED_READS))
