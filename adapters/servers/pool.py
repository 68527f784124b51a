"""The MCP servers that are registered as agents, and the lifetimes of their connections."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from a2a_wire.agent import Agent
from agent_cards.model import AgentCard
from foundation.outbound import HttpClient
from gateway.limits import Limits
from registry.records import AgentRecord, AgentSettings

if TYPE_CHECKING:  # They bring in the MCP SDK, which a gateway with no such agent should not wait for at its start.
    from adapters.servers.agent import McpAgent
    from adapters.servers.link import Link

_FAREWELL_SECONDS = 5
"""For the gateway to cancel a removed agent's tasks, so that they end with that as their reason."""


class McpServers:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._links: dict[str, Link] = {}
        """By the agent's name, since a child is started for its card before anything calls the agent."""
        self._agents: dict[str, McpAgent] = {}
        self._retiring: dict[Link, asyncio.Task[None]] = {}

    async def describe(self, name: str, settings: AgentSettings, http: HttpClient) -> AgentCard:
        """Raises `LinkError`."""
        link = self._links.get(name)
        if (link and link.serves(settings)) or settings.address is None:  # Only the config file gives a command.
            return await self._link(name, settings, http).card()
        # These settings may yet be refused, so they neither displace a connection nor leave one behind.
        async with contextlib.aclosing(self._new_link(name, settings, http)) as trial:
            return await trial.card()

    def connect(self, record: AgentRecord, http: HttpClient) -> Agent:
        from adapters.servers.agent import McpAgent

        if record.removed:  # It is only asked to cancel, and its name may be another agent's by now.
            unused = self._new_link(record.name, record.settings, http)
            return self._agents.get(record.id) or McpAgent(unused, self._limits)
        link = self._link(record.name, record.settings, http)
        agent = self._agents.setdefault(record.id, McpAgent(link, self._limits))
        agent.link = link
        return agent

    def changed(self, record: AgentRecord) -> None:
        """Lets go of a server whose agent has been removed, or now leads elsewhere."""
        link = self._links.get(record.name)
        heirs = [agent_id for agent_id, agent in self._agents.items() if agent.link is link and agent_id != record.id]
        if link and not heirs and (record.removed or not link.serves(record.settings)):
            self._retire(self._links.pop(record.name), _FAREWELL_SECONDS if record.removed else None)

    async def aclose(self) -> None:
        for retiring in self._retiring.values():
            retiring.cancel()
        await asyncio.gather(*map(self._close, [*self._links.values(), *self._retiring]))

    def _link(self, name: str, settings: AgentSettings, http: HttpClient) -> "Link":
        if name in self._links and not self._links[name].serves(settings):
            self._retire(self._links.pop(name), None)
        if name not in self._links:
            self._links[name] = self._new_link(name, settings, http)
        return self._links[name]

    def _new_link(self, name: str, settings: AgentSettings, http: HttpClient) -> "Link":
        from adapters.servers.link import Link

        return Link(name, settings, http, self._limits.event_bytes)

    def _retire(self, link: "Link", seconds: float | None) -> None:
        async def close_when_idle() -> None:
            if calls := self._calls_on(link):
                await asyncio.wait(calls, timeout=seconds)
            await self._close(link)
            del self._retiring[link]

        self._retiring[link] = asyncio.create_task(close_when_idle(), name=f"retire mcp {link.name}")

    async def _close(self, link: "Link") -> None:
        calls = self._calls_on(link)
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        await link.aclose()

    def _calls_on(self, link: "Link") -> list[asyncio.Task[None]]:
        return [call for agent in self._agents.values() for call in agent.calls_on(link)]
