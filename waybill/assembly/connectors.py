"""The table of connectors: how an agent is reached, by the setting that is its source."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from importlib.util import find_spec

from a2a_wire import client
from a2a_wire.agent import Agent
from a2a_wire.errors import NotDelivered
from adapters.local.connector import Connector, MakeConnector
from adapters.local.files import OpenLink
from adapters.local.pool import LocalAgents
from agent_cards.model import AgentInterface
from foundation.outbound import HttpClient
from gateway.core import Gateway
from gateway.files.download import Download
from gateway.limits import Limits
from registry.connections import OnRepair
from registry.records import AgentRecord
from registry.redaction import RedactingAgent
from waybill.settings import Settings


@contextlib.asynccontextmanager
async def open_local_agents(settings: Settings, gateway: asyncio.Future[Gateway]) -> AsyncIterator[LocalAgents]:
    """`url`, `backends` and `card` speak A2A and need no connector. Each row imports its SDK when it is first used.

    `gateway` is built later, since it needs the registry and the registry needs these.
    """

    async def open_link(url: str) -> Download | None:
        return await (await asyncio.shield(gateway)).files.open_link(url)

    table: dict[str, MakeConnector] = {
        "mcp": partial(_mcp, settings.limits),
        "chat": partial(_chat, settings.limits, open_link),
        "acp": partial(_acp, settings.limits, open_link),
        "command": partial(_command, open_link),
    }
    async with contextlib.aclosing(LocalAgents(table, settings.limits)) as agents:
        yield agents


def connect_agent(
    limits: Limits,
    local_agents: LocalAgents,
    record: AgentRecord,
    interface: AgentInterface | None,
    http: HttpClient,
    on_repair: OnRepair,
) -> Agent:
    """A local agent by its row in the table, and any other by the A2A client for the interface."""
    if interface is None and record.settings.local:
        return local_agents.connect(record, http)
    if interface is None:
        raise NotDelivered("The agent's card has no interface that this installation can call. gRPC needs an extra.")
    agent = client.connect(
        interface,
        http=http,
        channels=http.grpc_channel,
        renew=http.forget_token,
        on_repair=on_repair,
        max_event=limits.event_bytes,
        max_task=client.max_snapshot_bytes(limits.task_bytes),
        max_depth=limits.nesting,
        max_values=limits.values,
    )
    tells_of_callers = record.settings.identity or record.settings.forward_headers
    has_secrets = record.binding or record.header_binding or record.former or tells_of_callers
    return RedactingAgent(agent, http.conceal) if has_secrets else agent


def _mcp(limits: Limits, record: AgentRecord, http: HttpClient) -> Connector:
    from adapters.servers.connector import McpConnector

    return McpConnector(record, http, limits)


def _chat(limits: Limits, open_link: OpenLink, record: AgentRecord, http: HttpClient) -> Connector:
    from adapters.chat.connector import ChatConnector

    return ChatConnector(record, http, limits, open_link)


def _acp(limits: Limits, open_link: OpenLink, record: AgentRecord, http: HttpClient) -> Connector:
    if find_spec("acp") is None:
        raise NotDelivered("It needs the acp extra. Install Waybill again with `[acp]`.")
    from adapters.acp.connector import AcpConnector

    return AcpConnector(record, limits, open_link)


def _command(open_link: OpenLink, record: AgentRecord, http: HttpClient) -> Connector:
    from adapters.commands.connector import CommandConnector

    return CommandConnector(record, open_link)
