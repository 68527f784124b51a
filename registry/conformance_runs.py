"""Runs the conformance suite on a registered agent, and keeps the latest result. The suite is passed in."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from foundation.api import ADMINS, PUBLISHERS, ApiModel, Endpoint, Problem
from foundation.audit import Audit
from foundation.background import Background
from foundation.callers import Caller
from foundation.database import StoreUnavailable
from foundation.schema import now_us
from foundation.times import to_time
from registry.api import AGENT, managed
from registry.conformance_store import ConformanceStore, StoredRun
from registry.directory import Registry
from registry.records import AgentRecord, ConformanceResult

_LONGEST_SECONDS = 600
_ANSWER_SECONDS = 20


class ConformanceRunRequest(ApiModel):
    read_only: bool = False
    """Send the agent no message."""
    prompt: Annotated[str, Field(min_length=1, max_length=10_000)] | None = None
    """What to say to the agent, in place of the suite's own harmless request."""
    fresh: bool = False
    """Forget earlier failures. Otherwise each stands until its check passes."""


@dataclass(frozen=True)
class SuiteResult:
    failed: tuple[str, ...]
    """The ids of the MUST checks that failed, now or in an earlier run, and have not passed since."""
    partial: bool
    report: dict[str, Any]


class SuiteError(Exception):
    """The suite could not run. The text says why."""

    def __init__(self, detail: str, report: dict[str, Any]) -> None:
        super().__init__(detail)
        self.report = report


RunSuite: TypeAlias = Callable[[AgentRecord, ConformanceRunRequest, dict[str, Any] | None], Awaitable[SuiteResult]]
"""Also takes the report behind the agent's present verdict."""


class ConformanceRunView(ApiModel):
    state: Literal["running", "pass", "fail", "error"]
    started_at: datetime
    partial: bool = False
    """The run left checks out, as a read-only one does."""
    error: str | None = None
    report: dict[str, Any] | None = None
    """As `waybill conformance --json` prints it, with the earlier failures that still stand."""
    previous: dict[str, Any] | None = None
    """While this run has no verdict: the report of the last one that had."""


class ConformanceRuns:
    def __init__(
        self, store: ConformanceStore, registry: Registry, audit: Audit, background: Background, run_suite: RunSuite
    ) -> None:
        self._store = store
        self._registry = registry
        self._audit = audit
        self._run_suite = run_suite
        self._background = background

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("POST", AGENT + "/conformance", self.start, ADMINS),
            Endpoint("GET", AGENT + "/conformance", self.latest, PUBLISHERS),
        ]

    async def start(self, caller: Caller, name: str, body: ConformanceRunRequest) -> ConformanceRunView:
        """Runs the conformance suite on an agent. A long run is answered as `running`, and goes on."""
        record = managed(self._registry, caller, name)
        if record.settings.local or not record.has_card:
            raise Problem(409, f"{name} has no A2A endpoint to test. `waybill agents show {name}` says what it has.")
        if record.unserved:
            state = "held" if record.held else "refused"
            raise Problem(
                409, f"The suite would judge the card that is {state}, not the one serving. Approve it first."
            )
        started_at = await self._store.claim(record.id, _abandoned_before())
        if started_at is None:  # Messages to an agent may cost money, so there is one run at a time across all nodes.
            raise Problem(409, f"The suite is already running on {record.name}. Wait for its result.")
        self._audit.record(caller, "agent.test", name, agentId=record.id, readOnly=body.read_only, fresh=body.fresh)
        await asyncio.wait([self._background.spawn(self._run(record, body, started_at))], timeout=_ANSWER_SECONDS)
        return await self.latest(caller, name)

    async def latest(self, caller: Caller, name: str) -> ConformanceRunView:
        """Gives the latest run of the conformance suite on an agent."""
        record = managed(self._registry, caller, name)
        row = await self._store.latest(record.id)
        if row is None:
            raise Problem(404, f"{name} has not been tested. An admin can run `waybill agents test {name}`.")
        if row.outcome:
            run = ConformanceRunView.model_validate_json(row.outcome)
        elif row.started_at < _abandoned_before():
            run = _interrupted(row.started_at)
        else:
            run = ConformanceRunView(state="running", started_at=to_time(row.started_at))
        if run.state in ("running", "error") and record.conformance:
            run.previous = _judged_report(row)
        # A run that an older release stored has no `partial` of its own.
        run.partial |= run.state != "error" and bool(run.report and run.report["readOnly"])
        return run

    async def _run(self, record: AgentRecord, request: ConformanceRunRequest, started_at: int) -> None:
        outcome = _interrupted(started_at)
        try:
            async with asyncio.timeout(_LONGEST_SECONDS):
                # Another node may have stored a verdict that this one has not loaded yet.
                await self._registry.catch_up()
                verdict = (self._registry.get(record.id) or record).conformance
                earlier = _judged_report(await self._store.latest(record.id))
                result = await self._run_suite(record.replace(conformance=verdict), request, earlier)
            passed = not result.failed
            summary = ConformanceResult(
                passed=passed,
                failed=result.failed,
                read_only=request.read_only,
                partial=result.partial,
                always_partial=result.partial and (request.fresh or verdict is None or verdict.always_partial),
                version=record.version,
                ran_at=started_at,
            )
            await self._registry.update(
                record.id,
                lambda now: now.replace(conformance=summary) if now.settings.same_source(record.settings) else now,
            )
            outcome = ConformanceRunView(
                state="pass" if passed else "fail",
                started_at=outcome.started_at,
                partial=result.partial,
                report=result.report,
            )
        except SuiteError as error:
            outcome.error, outcome.report = str(error), error.report
        except TimeoutError:
            outcome.error = f"The suite did not finish within {_LONGEST_SECONDS} s. Try it with `readOnly`."
        finally:
            with contextlib.suppress(StoreUnavailable):
                stored = outcome.model_dump_json().encode()
                await self._store.finish(record.id, started_at, stored, judged=outcome.state != "error")


def _judged_report(row: StoredRun | None) -> dict[str, Any] | None:
    return ConformanceRunView.model_validate_json(row.judged).report if row and row.judged else None


def _abandoned_before() -> int:
    return now_us() - (_LONGEST_SECONDS + 30) * 10**6


def _interrupted(started_at: int) -> ConformanceRunView:
    return ConformanceRunView(
        state="error", started_at=to_time(started_at), error="The run was interrupted. Start it again."
    )
