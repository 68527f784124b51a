"""The result of a run. It holds no credential and no control character, so it can be stored and shown as it is."""

from collections import Counter
from datetime import datetime
from enum import StrEnum
from typing import Self

from pydantic import BaseModel, ConfigDict, computed_field
from pydantic.alias_generators import to_camel


class CannotRun(Exception):
    """Nothing could be judged. The text says why, and what to do next."""

    def __init__(self, detail: str, request: str = "", reply: str = "") -> None:
        super().__init__(detail)
        self.request = request
        self.reply = reply


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


class Level(StrEnum):
    MUST = "MUST"
    SHOULD = "SHOULD"


class CheckVerdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    SKIP = "skip"


class _ReportModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, frozen=True)


class SharedCause(_ReportModel):
    """Something that fails every check that meets it, such as a crash."""

    summary: str
    fix: str


class InterfaceResult(_ReportModel):
    """One check on one interface, or on the agent as a whole."""

    interface: str
    section: str
    verdict: CheckVerdict
    detail: str = ""
    request: str = ""
    reply: str = ""
    cause: SharedCause | None = None
    needs_messages: bool = False
    """The failing request is one that a read-only run does not make."""
    known: bool = False
    """The failure is in the baseline."""
    failed_at: datetime | None = None
    """Set if the failure is from an earlier run, and this one did not judge it again."""

    @property
    def place(self) -> str:
        """The interface without its address, which may differ from run to run."""
        return self.interface.partition(" at ")[0]


class CheckResult(_ReportModel):
    """One check. It fails if it failed anywhere, and passes if it passed somewhere and failed nowhere."""

    id: str
    level: Level
    section: str
    verdict: CheckVerdict
    detail: str
    requirement: str
    fix: str
    waiver: str | None = None
    outcomes: list[InterfaceResult]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def standing(self) -> str:
        """The verdict, with failures told apart: `fail` (a MUST), `warn` (a SHOULD), `waived` and `known`."""
        if self.verdict is not CheckVerdict.FAIL:
            return self.verdict.value
        if self.waiver is not None:
            return "waived"
        if self.level is Level.SHOULD:
            return "warn"
        return "known" if all(outcome.known for outcome in self.failures) else "fail"

    @property
    def blocks(self) -> bool:
        return self.standing == "fail"

    @property
    def failures(self) -> list[InterfaceResult]:
        """Those that are not in the baseline come first."""
        failed = (outcome for outcome in self.outcomes if outcome.verdict is CheckVerdict.FAIL)
        return sorted(failed, key=lambda outcome: outcome.known)

    def verdict_at(self, place: str) -> CheckVerdict | None:
        """None if the check does not apply there."""
        return _overall([outcome for outcome in self.outcomes if outcome.place == place])

    def with_outcomes(self, outcomes: list[InterfaceResult]) -> Self:
        """A copy with these outcomes, and the verdict and detail that follow from them."""
        verdict = _overall(outcomes)
        deciding = [outcome for outcome in outcomes if outcome.verdict is verdict]
        where = ", ".join(outcome.interface for outcome in deciding)
        match verdict:
            case None:
                detail = "This is a rule of another version or binding than those judged."
            case CheckVerdict.SKIP:
                detail = deciding[0].detail
            case CheckVerdict.FAIL:
                detail = f"{where}: {deciding[0].detail}"
            case CheckVerdict.PASS:
                detail = f"Passed: {where}."
        return self.model_copy(update={"outcomes": outcomes, "verdict": verdict or CheckVerdict.SKIP, "detail": detail})


def _overall(outcomes: list[InterfaceResult]) -> CheckVerdict | None:
    found = {outcome.verdict for outcome in outcomes}
    return next((each for each in (CheckVerdict.FAIL, CheckVerdict.PASS, CheckVerdict.SKIP) if each in found), None)


class FailureCause(_ReportModel):
    """One thing to fix, and the MUST checks that it fails."""

    summary: str
    fix: str
    checks: list[str]


class RunError(_ReportModel):
    """Why no interface could be judged, with the exchange that shows it if there is one."""

    detail: str
    request: str = ""
    reply: str = ""


class ConformanceReport(_ReportModel):
    agent: str
    source: str
    started_at: datetime
    seconds: float
    read_only: bool
    interfaces: list[str] = []
    messages_sent: int = 0
    """Every message, those that the agent was meant to refuse included."""
    messages_accepted: int = 0
    error: RunError | None = None
    partial_reason: str | None = None
    """Why the run left out checks that a whole run would have made."""
    fixed: dict[str, list[str]] = {}
    """The baseline's failures that now pass: each check, and where."""
    notes: list[str] = []
    checks: list[CheckResult] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """The agent was judged and no MUST failed, waivers and the baseline aside."""
        return self.error is None and not any(result.blocks for result in self.checks)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def partial(self) -> bool:
        return self.read_only or self.partial_reason is not None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counts(self) -> dict[str, int]:
        found = Counter(result.standing for result in self.checks)
        return {standing: found[standing] for standing in ("pass", "fail", "warn", "waived", "known", "skip")}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def causes(self) -> list[FailureCause]:
        """What fails the run, with the cause of most failures first."""
        groups: dict[SharedCause | str, list[CheckResult]] = {}
        for result in self.standing("fail"):
            groups.setdefault(result.failures[0].cause or result.id, []).append(result)
        return [
            FailureCause(summary=cause.summary, fix=cause.fix, checks=[result.id for result in results])
            if isinstance(cause, SharedCause) and len(results) > 1
            else FailureCause(summary=results[0].failures[0].detail, fix=results[0].fix, checks=[results[0].id])
            for cause, results in sorted(groups.items(), key=lambda group: -len(group[1]))
        ]

    def standing(self, standing: str) -> list[CheckResult]:
        return [result for result in self.checks if result.standing == standing]

    def results_of(self, cause: FailureCause) -> list[CheckResult]:
        return [result for result in self.checks if result.id in cause.checks]

    @property
    def skips(self) -> list[tuple[str, list[str]]]:
        """Each reason for a skip, with its checks, the most common first."""
        reasons: dict[str, list[str]] = {}
        for result in self.standing("skip"):
            reasons.setdefault(result.detail, []).append(result.id)
        return sorted(reasons.items(), key=lambda pair: -len(pair[1]))
