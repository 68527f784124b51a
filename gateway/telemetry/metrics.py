"""The Prometheus metrics. No label's value comes from a request, so a caller cannot add a series."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.responses import Response

from foundation.callers import Caller
from foundation.database import Database, StoreUnavailable
from gateway.delegation.terms import MICRO
from gateway.machine.records import TaskRecord
from gateway.runtime.writer import Observer
from gateway.telemetry.gauges import OTHER, read_gauges
from gateway.telemetry.zeros import CALL_SECONDS, TASK_SECONDS, with_zeros
from registry.authorization import Access
from registry.directory import Registry
from registry.records import AgentRecord

_SPENDING = ("waybill_spent_usd", "waybill_spent_tokens")


class Metrics(Observer):
    """Finding a series by its labels costs more than counting, so each is found once."""

    def __init__(self, registry: Registry, database: Database, tasks_held: Callable[[], int], most_agents: int) -> None:
        self._registry = registry
        self._database = database
        self._tasks_held = tasks_held
        self._most_agents = most_agents
        self._labelled: set[str] = set()
        self._new_events = 0
        self._series = self._own = own = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"waybill_{name}_total", text, labels, registry=own)

        def seconds(name: str, text: str, label: str, buckets: Iterable[float]) -> Histogram:
            return Histogram(f"waybill_{name}_duration_seconds", text, [label], registry=own, buckets=[*buckets])

        self._calls = cache(counter("requests", "A2A calls answered.", "agent", "method", "reason").labels)
        self._call_time = cache(seconds("request", "Until a call was answered.", "method", CALL_SECONDS).labels)
        self._refusals = cache(
            counter("refusals", "A2A calls that were refused before they reached an agent.", "reason").labels
        )
        self._tasks = cache(counter("tasks", "Tasks that have ended.", "agent", "state", "reason").labels)
        self._task_time = cache(seconds("task", "From a task's start to its end.", "agent", TASK_SECONDS).labels)
        self._usd = cache(counter("spent_usd", "What ended tasks cost.", "agent").labels)
        self._tokens = cache(counter("spent_tokens", "The tokens that ended tasks reported.", "agent").labels)
        self._events = counter("events", "Events journalled.")
        self._active = Gauge("waybill_tasks_active", "Tasks being carried.", registry=own, multiprocess_mode="livesum")
        self._up = Gauge("waybill_store_up", "1 if the store takes writes.", registry=own, multiprocess_mode="livemin")
        if os.environ.get("PROMETHEUS_MULTIPROC_DIR"):  # Any worker may be the one that is asked, so it adds them all.
            self._series = CollectorRegistry()
            MultiProcessCollector(self._series)  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=own)

    def answered(self, agent: str, method: str, error_type: str, seconds: float) -> None:
        self._calls(self._label(agent), method, error_type).inc()
        self._call_time(method).observe(seconds)

    def refused(self, error_type: str) -> None:
        self._refusals(error_type).inc()

    def journalled(self, task: TaskRecord, events: int, *, ended: bool) -> None:
        self._new_events += events
        if ended and task.ended_at:
            record = self._registry.get(task.agent_id)
            agent = self._label(record.name) if record else OTHER
            self._tasks(agent, task.state.word, task.reason or "").inc()
            self._task_time(agent).observe(max(0, task.ended_at - task.created_at) / MICRO)
            spent = task.own_spending
            if spent.usd or spent.tokens:
                self._usd(agent).inc(spent.usd / MICRO)
                self._tokens(agent).inc(spent.tokens)

    async def sample(self) -> None:
        """Takes down what changes too often to be recorded as it does."""
        self._events.inc(self._new_events)
        self._new_events = 0
        self._active.set(self._tasks_held())
        self._up.set(self._database.available)

    async def show(self, caller: Caller) -> Response:
        """Gives the Prometheus metrics, without the series of agents that the caller may not use."""
        await self.sample()
        counted = await asyncio.to_thread(lambda: list(self._series.collect()))
        labels = self._labels_to_show(counted)
        declared = [] if self._series is self._own else list(self._own.collect())
        families = await asyncio.to_thread(with_zeros, counted, declared, labels)
        if self._database.available:  # The rest matters most during an outage, and must not wait for it.
            with contextlib.suppress(StoreUnavailable):
                families += await self._database.read(partial(read_gauges, self._registry, labels))
        may_see = cache(partial(self._may_see, caller, {agent.name: agent for agent in self._registry.removed()}))
        for family in families:
            family.samples = [
                sample
                for sample in family.samples
                if not sample.name.endswith("_created") and may_see(family.name, sample.labels.get("agent"))
            ]
        text = await asyncio.to_thread(generate_latest, _Collected(families))
        return Response(text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4, "Cache-Control": "no-store"})

    def _label(self, agent: str) -> str:
        if agent not in self._labelled:
            if len(self._labelled) >= self._most_agents:
                return OTHER
            self._labelled.add(agent)
        return agent

    def _labels_to_show(self, counted: Iterable[Metric]) -> set[str]:
        """Those in use, and that of every agent which is sure to get one when it is called."""
        used = {sample.labels["agent"] for family in counted for sample in family.samples if "agent" in sample.labels}
        every = used | {record.name for record in self._registry.registered()}
        return every if len(every) <= self._most_agents else used | {OTHER}

    def _may_see(self, caller: Caller, removed: dict[str, AgentRecord], family: str, agent: str | None) -> bool:
        if agent is None:
            return True
        record = self._registry.named(agent)
        if not caller.is_confined:
            record = record or removed.get(agent)
            return record is None or self._registry.authorize(caller, Access.MONITOR, record)
        if record is None or not self._registry.authorize(caller, Access.MONITOR, record):
            return False
        # All callers' spending is summed here. At an agent with a price, a count of tasks would give it away too.
        return family == "waybill_agent_up" or not (family in _SPENDING or record.settings.price_usd)


@dataclass(frozen=True)
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families
