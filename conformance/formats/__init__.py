"""A report, written for people and for CI. Its JSON form is the model's own."""

from conformance.report import ConformanceReport, counted


def headline(report: ConformanceReport) -> str:
    """The result in one sentence."""
    counts = report.counts
    if report.error:
        return "Nothing could be judged." if not report.checks else "No interface could be judged."
    failures = counted(counts["fail"], "new MUST failure" if counts["known"] else "MUST failure")
    if not report.passed:
        return f"Failed: {failures}, from {counted(len(report.causes), 'cause')}."
    excused = " and ".join(name for name, key in (("waivers", "waived"), ("the baseline", "known")) if counts[key])
    run = "Passed in part" if report.partial else "Passed"
    return f"{run}: no MUST failed{f', {excused} aside' if excused else ''}."


def tally(report: ConformanceReport) -> list[tuple[str, int, str]]:
    """Each standing, its count and the words for it. Waivers and the baseline are left out where there is none."""
    words = {"pass": "passed", "fail": "MUST failed", "warn": "SHOULD failed"}
    words |= {"waived": "waived", "known": "in the baseline", "skip": "skipped"}
    return [(key, count, words[key]) for key, count in report.counts.items() if count or key not in ("waived", "known")]


def cost(report: ConformanceReport) -> str:
    sent = f"Messages sent: {report.messages_sent}, of which the agent took {report.messages_accepted}."
    return f"{sent if report.messages_sent else 'No message was sent.'} The run took {report.seconds:.1f} s."
