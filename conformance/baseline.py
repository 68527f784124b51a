"""A baseline: the MUST failures that a team already knows of, so that a run fails only on new ones."""

from typing import Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from conformance.checks import OF_THE_CARD
from conformance.report import CheckVerdict, ConformanceReport, Level

_CARD_CHECKS = frozenset(check.id for check in OF_THE_CARD)


class Baseline(BaseModel):
    """It holds no address, time or reply, so its file changes only when a verdict does."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, extra="forbid")

    read_only: bool = False
    """Every failure in it was found without sending a message."""
    failures: dict[str, list[str]]
    """Each check, and where it fails: `card`, `bindings`, or a dialect such as `JSONRPC 1.0`."""

    def applied_to(self, report: ConformanceReport) -> ConformanceReport:
        """The report with this baseline's failures marked as known, and those that now pass listed as fixed."""
        if not report.interfaces and any(result.id not in _CARD_CHECKS for result in report.checks):
            return report  # A known fault in the card must not excuse a card that cannot be used at all.
        checks = []
        for result in report.checks:
            places = self.failures.get(result.id, [])
            outcomes = [
                each.model_copy(update={"known": each.verdict is CheckVerdict.FAIL and each.place in places})
                for each in result.outcomes
            ]
            checks.append(result.with_outcomes(outcomes))
        return report.model_copy(update={"checks": checks, "fixed": self._fixed_in(report)})

    def updated_by(self, report: ConformanceReport) -> Self:
        """The report's failures, and those of this baseline that the run did not judge again."""
        results, fixed = {result.id: result for result in report.checks}, self._fixed_in(report)
        kept = {
            (check, place)
            for check, places in self.failures.items()
            for place in places
            if place not in fixed.get(check, [])
            and (check not in results or not report.interfaces or results[check].verdict_at(place))
        }
        found = {
            (result.id, outcome.place)
            for result in report.checks
            if result.level is Level.MUST and result.waiver is None
            for outcome in result.failures
        }
        failures: dict[str, list[str]] = {}
        for check, place in sorted(kept | found):
            failures.setdefault(check, []).append(place)
        return type(self)(read_only=report.read_only and (self.read_only or not kept), failures=failures)

    def _fixed_in(self, report: ConformanceReport) -> dict[str, list[str]]:
        # A check of every reply can pass in a read-only run just because the faulty reply was never asked for.
        comparable = self.read_only or not report.read_only
        passing = {
            result.id: [at for at in self.failures.get(result.id, []) if result.verdict_at(at) is CheckVerdict.PASS]
            for result in report.checks
            if comparable or result.id in _CARD_CHECKS
        }
        return {check: places for check, places in passing.items() if places}
