"""Probes the interface that an agent declares, without starting any work."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from a2a_wire.agent import Call
from a2a_wire.client.version_0_1 import SPEAKS_0_1, knows_only_0_1
from a2a_wire.errors import A2AError, CredentialRefused, InternalError, LinkError, Unavailable
from agent_cards.interfaces import OLDER_VERSIONS
from agent_cards.model import JSONRPC
from registry.directory import Registry
from registry.endpoints import probe_request
from registry.identity import GATEWAY, Statements
from registry.records import AgentRecord
from registry.replicas import ProbeResult, Replica
from registry.sources import Describe
from registry.status import HealthState, StatusStore

_BEST_FIRST = ("up", "refused", "unknown", "down")
_NO_WEIGHT = "Every backend has weight 0, so no new conversation can start."


def best_probe(probes: Sequence[ProbeResult]) -> ProbeResult:
    """Several replicas are as well as the best of them."""
    return min(probes, key=lambda probe: (_BEST_FIRST.index(probe.state), probe.error is not None))


class Prober:
    def __init__(
        self, registry: Registry, status_store: StatusStore, describe: Describe, statements: Statements
    ) -> None:
        self._statements = statements
        self._registry = registry
        self._status_store = status_store
        self._describe = describe

    async def probe(self, record: AgentRecord, seconds: float = 5, *, thorough: bool = False) -> None:
        """An agent is also checked for A2A 0.1 if it was not up before, or with `thorough`."""
        if replicas := await self.probe_replicas(record, seconds):
            with_weight = [replica.probe for replica in replicas if replica.backend.weight]
            state, latency_ms, error = best_probe(with_weight) if with_weight else ProbeResult("down", None, _NO_WEIGHT)
        else:
            state, latency_ms, error = await self._probe(record, None, seconds)
        if (state == "up" or (state == "down" and thorough)) and await self._speaks_0_1(record, seconds, thorough):
            state, latency_ms, error = "down", None, SPEAKS_0_1
        await self._status_store.record_probe(record.id, state, latency_ms, error)

    async def probe_replicas(self, record: AgentRecord, seconds: float = 5) -> list[Replica]:
        """Finds and probes the replicas of an agent that has backends, for this node's choice among them."""
        replicas = self._registry.replicas

        async def probed(replica: Replica) -> Replica:
            replicas.note_probe(record, replica, probe := await self._probe(record, replica, seconds))
            return replica._replace(probe=probe)

        await replicas.resolve(record)
        return await asyncio.gather(*map(probed, replicas.of(record)))

    async def _probe(self, record: AgentRecord, replica: Replica | None, seconds: float) -> ProbeResult:
        started = time.perf_counter()
        state, error = await self._outcome(record, replica, seconds)
        return ProbeResult(state, None if state == "down" else round((time.perf_counter() - started) * 1000, 1), error)

    async def _outcome(
        self, record: AgentRecord, replica: Replica | None, seconds: float
    ) -> tuple[HealthState, str | None]:
        try:
            async with asyncio.timeout(seconds):
                await self._ask(record, replica)
        except TimeoutError:
            return "down", f"The agent did not answer within {seconds:g} s."
        except CredentialRefused as error:
            if record.binding and record.binding.credential.exchange:  # A probe has no caller, and so no token.
                return "up", None
            return "refused", str(error)
        except (LinkError, Unavailable) as error:
            return "down", str(error)
        except InternalError as error:
            return "up", str(error)
        except A2AError as error:
            # "No such task" is the right answer, and any other in A2A's terms shows that the agent is there.
            if error.message == SPEAKS_0_1:
                return "down", SPEAKS_0_1
        return "up", None

    async def _speaks_0_1(self, record: AgentRecord, seconds: float, thorough: bool) -> bool:
        """0.1 has the same `tasks/get` as 0.3, so the usual probe cannot tell them apart."""
        at = self._registry.interface_of(record)
        if not (at and at.protocol_binding == JSONRPC and at.protocol_version in OLDER_VERSIONS):
            return False
        if not thorough and (await self._status_store.of([record.id]))[record.id].state == "up":
            return False
        http = self._registry.http(record, at.url).with_headers(self._statements.headers(record, GATEWAY), [at.url])
        return await knows_only_0_1(partial(http.request, "POST", at.url), seconds)

    async def _ask(self, record: AgentRecord, replica: Replica | None) -> None:
        if record.settings.local:
            await self._describe(record, self._registry.http(record))
        else:
            headers = self._statements.headers(record, GATEWAY)
            call = Call(extensions=record.settings.extensions, headers=headers, secrets=tuple(headers.values()))
            await self._registry.connect_for_probe(record, replica).get_task(probe_request(), call)
