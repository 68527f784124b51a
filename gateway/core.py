"""`Gateway`: what the rest of Waybill sees of this package. It wires the parts, and starts and stops them."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self

from a2a_wire.agent import Agent
from a2a_wire.types import ListTasksRequest, Task, TaskPage
from foundation.alerts.outbox import AlertOutbox
from foundation.audit import Audit
from foundation.background import Background
from foundation.callers import Caller
from foundation.database import Database
from foundation.fair_share import FairShare
from foundation.outbound import Outbound
from foundation.vault import Vault
from foundation.workspaces.directory import Workspaces
from gateway.blobs.store import Blobs
from gateway.capture.recorder import Recorder
from gateway.cards import ExtendedCards
from gateway.delegation.contracts import Contracts
from gateway.delegation.extension import KEY
from gateway.delegation.tokens import DelegationTokens
from gateway.feed import Feed
from gateway.files.links import FileLinks
from gateway.files.relay import FileRelay
from gateway.files.routes import FileRoutes
from gateway.files.screening import RelayScreen
from gateway.files.transfers import Transfers
from gateway.files.uploads import Uploads
from gateway.forwarding import ForwardedHeaders
from gateway.handler import RequestHandler
from gateway.intake import Intake
from gateway.limits import Limits
from gateway.machine.agents import Agents
from gateway.machine.records import TaskRecord
from gateway.maintenance import Maintenance
from gateway.outages import outage_as_error
from gateway.policies.service import Policies
from gateway.policies.settings import PolicySettings
from gateway.push import Pusher
from gateway.runtime.agents import RegistryAgents
from gateway.runtime.calls import Calls
from gateway.runtime.conversations import Conversations
from gateway.runtime.dispatcher import Dispatcher
from gateway.runtime.node import Node
from gateway.runtime.screening import Screening
from gateway.runtime.writer import TaskWriter
from gateway.store.admission import Admissions
from gateway.store.alerts import TaskAlerts
from gateway.store.capacity import AgentSlots
from gateway.store.codec import Codec
from gateway.store.commits import Commits
from gateway.store.outlines import Outlines
from gateway.store.pages import Pages
from gateway.store.snapshots import Snapshots
from gateway.store.summaries import Summaries
from gateway.store.task_counts import TaskCounts
from gateway.store.usage import DailyUsage
from gateway.store.workspace_limits import WorkspaceLimits
from gateway.tasks import Tasks, not_found
from gateway.telemetry.calls import InstrumentedAgent
from gateway.telemetry.endings import EndingLog
from gateway.telemetry.metrics import Metrics
from gateway.user_tokens import UserTokens
from gateway.waiting import Waiting
from registry.authorization import Access
from registry.directory import Registry
from registry.identity import Statements
from registry.public_cards import PublicCards
from registry.records import AgentRecord

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from gateway.telemetry.spans import Tracing

DELIVERY_SECONDS = 5


class Gateway:
    def __init__(
        self,
        *,
        database: Database,
        blobs: Blobs,
        registry: Registry,
        workspaces: Workspaces,
        public_cards: PublicCards,
        statements: Statements,
        outbound: Outbound,
        vault: Vault,
        audit: Audit,
        alerts: AlertOutbox,
        incoming: FairShare,
        limits: Limits,
        base_url: str,
        retention_days: float,
        metrics_agents: int,
        tracer: "Tracer | None",
    ) -> None:
        self._registry, self._audit, self._limits = registry, audit, limits
        node_id, contracts, task_counts = database.signals.node_id, Contracts(), TaskCounts(database)
        per_agent = AgentSlots(limits, several_nodes=database.shared)
        self.tokens = tokens = DelegationTokens(vault.derive("delegation"))
        self.links = links = FileLinks(database, registry, base_url, vault.derive("file links"))
        codec = Codec(blobs)
        self._pages = pages = Pages(database, codec, limits.in_flight_bytes)
        outlines = Outlines(pages)
        snapshots = Snapshots(database, codec, pages, outlines)
        self.feed = feed = Feed(database, pages)
        self._pusher = Pusher(node_id, database, pages, snapshots, outbound, vault, limits)
        self.policies = policies = Policies(outbound, vault.derive("redacted ids"))
        self._agents = agents = RegistryAgents(
            registry, tokens, policies, base_url=base_url, limits=limits, several_nodes=database.shared
        )

        self.metrics = Metrics(registry, database, lambda: self._node.held, metrics_agents)
        self._tracing = _tracing(tracer, database, snapshots, agents, tokens) if tracer else None
        observers = [self.metrics, EndingLog(registry), *filter(None, [self._tracing])]

        task_alerts = TaskAlerts(alerts, lambda agent_id: self.tasks.name_of(agent_id))
        self.usage = DailyUsage(database)
        self.workspace_limits = WorkspaceLimits(database, workspaces, task_alerts)
        self._dispatcher = Dispatcher(database, agents, per_agent, lambda task_ids: self._node.wake(task_ids))
        writer = TaskWriter(
            database,
            codec,
            outlines,
            Commits(database, task_counts, self.usage, per_agent, self.workspace_limits, task_alerts),
            feed,
            observers,
            self._pusher.wake,
            self._dispatcher.committed,
        )
        propagate = self._tracing.propagate if self._tracing else None
        forwarded = ForwardedHeaders(database, vault)
        user_tokens = UserTokens(database, registry, statements, vault)
        self.recorder = Recorder(database, registry, policies.screens_results)
        self.transfers = Transfers()
        uploads, relay = (
            Uploads(blobs, self.transfers),
            FileRelay(registry, statements, user_tokens, limits, self.transfers),
        )
        screen = RelayScreen(policies, self.transfers, lambda task, note: self.tasks.command(task.caller, task, note))
        self.files = FileRoutes(database, registry, audit, uploads, relay, screen, links, base_url)
        self._calls = Calls(
            database,
            snapshots,
            registry,
            agents,
            tokens,
            contracts,
            Conversations(database, registry, vault),
            statements,
            forwarded,
            user_tokens,
            self.recorder,
            links,
            Screening(policies, agents, snapshots, links, self.files, limits),
            propagate,
            limits.in_flight_bytes,
        )
        self._node: Node = Node(node_id, database, writer, self._calls, agents, limits, incoming)
        self.maintenance = Maintenance(
            self._node,
            database,
            registry,
            task_counts,
            blobs,
            retention_days=retention_days,
            limits=limits,
        )

        self.intake = Intake(
            node=self._node,
            admissions=Admissions(database, node_id, per_agent, self.workspace_limits, limits, task_alerts),
            feed=feed,
            codec=codec,
            snapshots=snapshots,
            pusher=self._pusher,
            registry=registry,
            agents=agents,
            tokens=tokens,
            contracts=contracts,
            links=links,
            files=self.files,
            policies=policies,
            salt=vault.derive("idempotency keys"),
            forwarded=forwarded,
            user_tokens=user_tokens,
            limits=limits,
        )
        summaries = Summaries(database, vault.derive("task words"))
        self.tasks = Tasks(self._node, database, feed, codec, snapshots, summaries, registry, user_tokens, limits)
        self.waiting = Waiting(self._node, database, feed)
        self._cards = ExtendedCards(registry, public_cards, statements, user_tokens)
        self._background = Background()

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Self]:
        await self._node.start()
        self._pusher.start()
        self._dispatcher.start()
        self.maintenance.start()
        self.tasks.summaries.start(self._background)
        self._background.every(1, self.metrics.sample)
        try:
            yield self
        finally:
            await self.drain()
            await self._background.close()
            if self._tracing:
                self._tracing.close()

    async def drain(self, seconds: float = DELIVERY_SECONDS) -> None:
        """Refuses new messages, leaves every task to the other nodes or the next start, and ends open streams.

        Messages that are on their way to agents get `seconds` to be answered.
        """
        await self.maintenance.stop()
        await self._dispatcher.stop()
        await self._pusher.stop()
        await self._node.stop(seconds)
        await self.recorder.close()
        self.feed.close()

    def limits_changed(self) -> None:
        """Renews the little that is worked out from the limits and kept."""
        self._pages.set_budget(self._limits.in_flight_bytes)
        self._calls.set_budget(self._limits.in_flight_bytes)
        self._agents.forget_all()

    def set_policies(self, policies: Mapping[str, PolicySettings]) -> None:
        self.policies.configure(policies)
        self._agents.forget_all()

    def agent(self, agent: AgentRecord, caller: Caller, *, always_task: bool = False) -> Agent:
        """`always_task` turns a direct reply or a refusal into a task, for callers that need a task id."""
        handler = RequestHandler(
            agent, caller, self.intake, self.tasks, self._pusher, self._cards, self._audit, always_task=always_task
        )
        return InstrumentedAgent(handler, agent.name, self.metrics, self._tracing)

    async def owner_of(self, task_id: str, caller: Caller) -> AgentRecord:
        """The agent under whose name one of the caller's tasks is found."""
        agent = self._registry.get((await self._own(task_id, caller)).agent_id)
        if agent is None or not self._registry.authorize(caller, Access.CALL, agent):
            raise not_found(task_id)
        return agent

    async def list_tasks(self, caller: Caller, request: ListTasksRequest) -> TaskPage:
        """The caller's tasks with every agent, each with its agent's name as `metadata.waybill.agent`."""
        with outage_as_error():
            page, records = await self.tasks.page(caller, self.tasks.agents_of(caller), request)
        return page.replace(tasks=[self._named(task, record) for task, record in zip(page.tasks, records, strict=True)])

    async def wait(
        self, caller: Caller, task_ids: Sequence[str], *, mode: Literal["any", "all"], seconds: float
    ) -> list[Task]:
        """Waits until any or all of the caller's tasks end or ask something, and gives them all."""
        targets = [await self._own(task_id, caller) for task_id in task_ids]
        await self.waiting.as_caller(caller.credential_id, targets, mode == "all", seconds)
        with outage_as_error():
            loaded = [await self.tasks.load(task.id, lambda _: True) for task in targets]
        return [self._named(shown, record) for record, shown in loaded]

    async def _own(self, task_id: str, caller: Caller) -> TaskRecord:
        with outage_as_error():
            return await self.tasks.find(task_id, lambda task: task.seq > 0 and self.tasks.belongs_to(caller, task))

    def _named(self, task: Task, record: TaskRecord) -> Task:
        metadata = task.metadata or {}
        return task.replace(
            metadata=metadata | {KEY: metadata.get(KEY, {}) | {"agent": self.tasks.name_of(record.agent_id)}}
        )


def _tracing(
    tracer: "Tracer", database: Database, snapshots: Snapshots, agents: Agents, tokens: DelegationTokens
) -> "Tracing":
    from gateway.telemetry.spans import Tracing  # OpenTelemetry is an extra.

    return Tracing(tracer, database, snapshots, agents, tokens)
