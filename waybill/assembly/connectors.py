"""The table of connectors: how an agent is reached, by the setting that is its source."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from adapters.local.connector import Connector, MakeConnector
from adapters.local.pool import LocalAgents
from foundation.outbound import HttpClient
from gateway.limits import Limits
from registry.records import AgentRecord
from waybill.settings import Settings


@contextlib.asynccontextmanager
async def open_local_agents(settings: Settings) -> AsyncIterator[LocalAgents]:
    """`url`, `backends` and `card` speak A2A and need no connector. Each row imports its SDK when it is first used."""
    table: dict[str, MakeConnector] = {
        "mcp": partial(_mcp, settings.limits),
        "chat": partial(_chat, settings.limits),
    }
    async with contextlib.aclosing(LocalAgents(table, settings.limits)) as agents:
        yield agents


def _mcp(limits: Limits, record: AgentRecord, http: HttpClient) -> Connector:
    from adapters.servers.connector import McpConnector

    return McpConnector(record, http, limits)


def _chat(limits: Limits, record: AgentRecord, http: HttpClient) -> Connector:
    from adapters.chat.connector import ChatConnector

    return ChatConnector(record, http, limits)
