"""The registered agents that the gateway runs itself, and the lifetimes of their connectors."""

import asyncio
import contextlib
import os
from collections.abc import Mapping

from a2a_wire.agent import Agent
from adapters.local.agent import LocalAgent
from adapters.local.connector import Connector, MakeConnector
from agent_cards.model import AgentCard
from foundation.outbound import HttpClient
from gateway.limits import Limits
from registry.records import AgentRecord
from registry.settings import AgentSettings

_REMOVAL_GRACE_SECONDS = 5
"""How long a removed agent's connector stays open, so that its tasks are cancelled rather than broken."""


class LocalAgents:
    def __init__(self, table: Mapping[str, MakeConnector], limits: Limits) -> None:
        """`table` is by the name of the setting that is an agent's source."""
        self._table = table
        self._limits = limits
        self._connectors: dict[str, tuple[AgentSettings, Connector]] = {}
        """By the agent's name, since a child is started for its card before anything calls the agent."""
        self._agents: dict[str, LocalAgent] = {}
        self._retiring: dict[Connector, asyncio.Task[None]] = {}

    async def describe(self, record: AgentRecord, http: HttpClient) -> AgentCard:
        """Raises `LinkError`."""
        if self._serves(record) or record.settings.program:  # Only the config file gives a program.
            return await self._connector(record, http).card()
        # These settings may yet be refused, so they neither displace a connector nor leave one behind.
        async with contextlib.aclosing(self._new_connector(record, http)) as temporary:
            return await temporary.card()

    def connect(self, record: AgentRecord, http: HttpClient) -> Agent:
        if record.removed:  # It is only asked to cancel, and its name may be another agent's by now.
            unused = self._new_connector(record, http)
            return self._agents.get(record.id) or LocalAgent(record.name, unused, self._limits)
        connector = self._connector(record, http)
        agent = self._agents.setdefault(record.id, LocalAgent(record.name, connector, self._limits))
        agent.connector, agent.secrets = connector, _secrets_of(record.settings)
        return agent

    def changed(self, record: AgentRecord) -> None:
        """Closes the connector of an agent that was removed, left the config file, or is reached in another way."""
        if record.name not in self._connectors:
            return
        _, connector = self._connectors[record.name]
        users = {agent_id for agent_id, agent in self._agents.items() if agent.connector is connector}
        if users <= {record.id} and (record.removed or record.retired or not self._serves(record)):
            self._retire(record.name, _REMOVAL_GRACE_SECONDS if record.removed else None)

    async def aclose(self) -> None:
        for retiring in self._retiring.values():
            retiring.cancel()
        serving = [connector for _, connector in self._connectors.values()]
        await asyncio.gather(*map(self._close, [*serving, *self._retiring]))

    def _serves(self, record: AgentRecord) -> bool:
        if record.name not in self._connectors:
            return False
        made_for, wanted = self._connectors[record.name][0], record.settings
        return (made_for.local, made_for.auth, made_for.headers) == (wanted.local, wanted.auth, wanted.headers)

    def _connector(self, record: AgentRecord, http: HttpClient) -> Connector:
        if not self._serves(record):
            if record.name in self._connectors:
                self._retire(record.name, None)
            self._connectors[record.name] = record.settings, self._new_connector(record, http)
        return self._connectors[record.name][1]

    def _new_connector(self, record: AgentRecord, http: HttpClient) -> Connector:
        return self._table[record.settings.source](record, http)

    def _retire(self, name: str, seconds: float | None) -> None:
        _, connector = self._connectors.pop(name)

        async def close_when_idle() -> None:
            if work := self._work_on(connector):
                await asyncio.wait(work, timeout=seconds)
            await self._close(connector)
            del self._retiring[connector]

        self._retiring[connector] = asyncio.create_task(close_when_idle(), name=f"retire the connector of {name}")

    async def _close(self, connector: Connector) -> None:
        work = self._work_on(connector)
        for working in work:
            working.cancel()
        await asyncio.gather(*work, return_exceptions=True)
        await connector.aclose()

    def _work_on(self, connector: Connector) -> list[asyncio.Task[None]]:
        return [working for agent in self._agents.values() for working in agent.work_on(connector)]


def _secrets_of(settings: AgentSettings) -> list[str]:
    """The values in its `env`, but for paths such as `HOME` and `PATH`, without which an error is hard to read."""
    values = [value.get_secret_value() for value in settings.local.variables] if settings.local else []
    return [each for each in values if not (each.startswith("/") and os.access(each.split(os.pathsep)[0], os.F_OK))]
