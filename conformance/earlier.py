"""Prepares a report for keeping: an earlier run's failures stand in it until their checks pass."""

from collections.abc import Collection
from datetime import datetime

from conformance.report import CheckResult, CheckVerdict, ConformanceReport, InterfaceResult


def with_earlier_failures(
    report: ConformanceReport, earlier: ConformanceReport | None, failed: Collection[str], failed_at: datetime
) -> ConformanceReport:
    """`failed` names the checks that stood as failed. `earlier` has their exchanges, unless it was lost."""
    details = {result.id: result.failures for result in earlier.checks} if earlier else {}
    checks = [
        _carry(result, details.get(result.id) or _without_details(result), report, failed_at)
        if result.id in failed
        else result
        for result in report.checks
    ]
    return report.model_copy(update={"checks": checks})


def _carry(
    result: CheckResult, failures: list[InterfaceResult], report: ConformanceReport, failed_at: datetime
) -> CheckResult:
    standing = {
        failure.place: failure.model_copy(update={"failed_at": failure.failed_at or failed_at})
        for failure in failures
        if _stands(failure, result.verdict_at(failure.place), report)
    }
    outcomes = [standing.pop(outcome.place, outcome) for outcome in result.outcomes]
    return result.with_outcomes([*outcomes, *standing.values()])


def _stands(failure: InterfaceResult, now: CheckVerdict | None, report: ConformanceReport) -> bool:
    match now:
        case CheckVerdict.FAIL:
            return False  # The new failure takes its place.
        case CheckVerdict.PASS:
            return failure.needs_messages and report.read_only
        case CheckVerdict.SKIP:
            return True
        case None:  # The interface is gone or the rule does not bind it, unless the card could not be used.
            return not report.interfaces


def _without_details(result: CheckResult) -> list[InterfaceResult]:
    lost = {"verdict": CheckVerdict.FAIL, "detail": "The exchange of the earlier failure was not kept."}
    return [outcome.model_copy(update=lost) for outcome in result.outcomes]


def with_one_exchange_a_check(report: ConformanceReport) -> ConformanceReport:
    """Bounds a report's size, whatever the number of interfaces."""

    def trimmed(result: CheckResult) -> CheckResult:
        kept = next(iter(result.failures), None)
        bare = {"request": "", "reply": ""}
        return result.with_outcomes(
            [each if each is kept else each.model_copy(update=bare) for each in result.outcomes]
        )

    return report.model_copy(update={"checks": [trimmed(result) for result in report.checks]})
