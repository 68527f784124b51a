"""The manual's tables say what the code does."""

from conformance.checks import CHECKS
from conformance.unchecked import UNCHECKED
from tests.conformance.faults import FAULTS
from tests.support.programs import ROOT

MANUAL = (ROOT / "docs/reference/conformance.md").read_text(encoding="utf-8")


def rows_under(heading):
    section = MANUAL.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [line for line in section.splitlines() if line.startswith("|")][2:]


def test_every_check_is_listed_once():
    assert len({check.id for check in CHECKS}) == len(CHECKS)
    assert rows_under("The checks") == [
        f"| `{check.id}` | {check.level} | {check.section or ''} | {check.legacy_section or ''} | {check.requirement} |"
        for check in CHECKS
    ]


def test_every_requirement_that_cannot_be_seen_is_listed():
    assert rows_under("What cannot be seen from outside") == [f"| {' | '.join(each)} |" for each in UNCHECKED]


def test_the_counts_are_current():
    assert f"{len(CHECKS)} checks" in MANUAL
    assert f"{len(FAULTS)} faulty agents" in MANUAL
