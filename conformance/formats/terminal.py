"""The report as lines of text, each with a colour: a summary, then each cause of failure, then the rest in brief."""

from collections.abc import Iterator
from typing import TypeAlias

from conformance.formats import cost, headline, tally
from conformance.report import CheckResult, ConformanceReport, FailureCause, counted

ColouredLine: TypeAlias = tuple[str, str | None]

_QUIET = "bright_black"
_BRIEF_CHARACTERS = 240
_BRIEF_SKIPS = 5
_CAUSES_ON_A_SCREEN = 3


def lines(report: ConformanceReport, *, verbose: bool = False) -> Iterator[ColouredLine]:
    verdict = headline(report), "red" if not report.passed else "yellow" if report.partial else "green"
    yield verdict
    yield "  ".join(filter(None, [report.agent, report.source, ", ".join(report.interfaces)])), None
    if report.checks:
        yield ", ".join(f"{count} {words}" for _, count, words in tally(report)) + ".", None
    if report.error:
        yield f"\n{report.error.detail}", "red"
        yield from _exchange(report.error.request, report.error.reply, verbose=True)
    elif report.partial_reason:
        yield f"This run is partial. {report.partial_reason}", "yellow"
    if len(report.causes) > _CAUSES_ON_A_SCREEN:
        yield "", None
        for cause in report.causes:
            yield f"  - {cause.summary}{f' ({len(cause.checks)} checks)' if cause.checks[1:] else ''}", None

    for cause in report.causes:
        if not (report.error and cause.checks == ["interface.reachable"]):  # The error has shown it.
            yield from _cause(cause, report.results_of(cause), verbose)
    yield from _others(report, verbose)
    yield from _skips(report, verbose)
    yield "", None
    for note in report.notes:
        yield f"Note: {note}", "yellow"
    yield cost(report) + ("" if verbose else " Add -v for every check and whole exchanges."), None
    yield verdict


def _exchange(request: str, reply: str, *, verbose: bool) -> Iterator[ColouredLine]:
    """In brief, each side is one line: its first, and its body."""
    for mark, transcript in (">", request), ("<", reply):
        if verbose:
            yield from ((f"  {mark} {line}", _QUIET) for line in transcript.splitlines() if line)
        elif transcript:
            head, _, body = transcript.partition("\n\n")
            text = " ".join([head.partition("\n")[0], *body.split()])
            yield f"  {mark} {text[:_BRIEF_CHARACTERS]}{' …' if text[_BRIEF_CHARACTERS:] else ''}", _QUIET


def _cause(cause: FailureCause, results: list[CheckResult], verbose: bool) -> Iterator[ColouredLine]:
    yield f"\nFAIL  {cause.summary}", "red"
    for result in results:
        first = result.failures[0]
        yield f"  {_cited(result)}: {first.detail if len(results) > 1 else result.requirement}", None
        if first.failed_at:
            yield f"  It failed on {first.failed_at:%Y-%m-%d}, and this run did not judge it again.", "yellow"
        if verbose:
            yield from _exchanges(result)
    if not verbose:
        yield from _exchange(results[0].failures[0].request, results[0].failures[0].reply, verbose=False)
    yield f"  Fix: {cause.fix}", None


def _others(report: ConformanceReport, verbose: bool) -> Iterator[ColouredLine]:
    """Everything that does not fail the run, a line each."""
    shown = [result for standing in ("warn", "waived", "known") for result in report.standing(standing)]
    if shown or report.fixed or verbose:
        yield "", None
    for check, places in report.fixed.items():
        yield (
            f"FIXED  {check} ({', '.join(places)}) now passes. Run --write-baseline to record that.",
            "green",
        )
    for result in shown:
        if verbose or result.standing != "known":
            detail = result.failures[0].detail + (f" Waived: {result.waiver}" if result.waiver is not None else "")
            yield f"{result.standing.upper()}  {_cited(result)}: {detail}", "cyan" if result.waiver else "yellow"
        if verbose:
            yield from _exchanges(result)
            yield f"  Fix: {result.fix}", None
    if not verbose and (known := report.standing("known")):
        yield f"KNOWN  {', '.join(result.id for result in known)}", "cyan"
    for result in report.standing("pass") if verbose else ():
        yield f"PASS  {result.id:<32}{result.requirement}", "green"


def _skips(report: ConformanceReport, verbose: bool) -> Iterator[ColouredLine]:
    skips = report.skips
    if not skips or (report.error and not verbose):
        return
    yield "\nSkipped", "blue"
    for reason, ids in skips if verbose else skips[:_BRIEF_SKIPS]:
        yield f"  {len(ids):>3}  {reason}", None
        if verbose:
            yield f"       {', '.join(ids)}", _QUIET
    if not verbose and (rest := skips[_BRIEF_SKIPS:]):
        yield f"  {sum(len(ids) for _, ids in rest):>3}  For {counted(len(rest), 'other reason')}.", None


def _cited(result: CheckResult) -> str:
    places = ", ".join(outcome.interface for outcome in result.failures if not (outcome.known and result.blocks))
    return f"{result.id} (spec {result.failures[0].section}; {places})"


def _exchanges(result: CheckResult) -> Iterator[ColouredLine]:
    for outcome in result.failures:
        if outcome is not result.failures[0]:
            yield f"  {outcome.interface}: {outcome.detail}", None
        yield from _exchange(outcome.request, outcome.reply, verbose=True)
