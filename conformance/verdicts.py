"""Runs the checks over the evidence. No I/O."""

from collections.abc import Iterator

from conformance.checks import ACROSS_INTERFACES, OF_EACH_INTERFACE
from conformance.checks.check import Check, Fail, Needs
from conformance.evidence import Dossier, Evidence, Skip
from conformance.redaction import Secrets
from conformance.report import Outcome, Result, Verdict

_EXHIBIT_CHARACTERS = 3000


def labels(dossier: Dossier) -> list[str]:
    """A name for each interface: its dialect, with its address where two share one."""
    interfaces = [seen.interface for seen in dossier.interfaces]
    dialects = [each.dialect for each in interfaces]
    return [
        each.dialect if dialects.count(each.dialect) == 1 else f"{each.dialect} at {each.url} {each.tenant}".strip()
        for each in interfaces
    ]


def result_of(check: Check, dossier: Dossier, secrets: Secrets, waiver: str | None) -> Result:
    outcomes = list(_outcomes(check, dossier, secrets))
    found = {outcome.verdict for outcome in outcomes}
    verdict = next((each for each in (Verdict.FAIL, Verdict.PASS) if each in found), Verdict.SKIP)
    telling = [outcome for outcome in outcomes if outcome.verdict is verdict]
    if not outcomes:
        detail = "This is a rule of another version or binding than those judged."
    elif verdict is Verdict.SKIP:
        detail = telling[0].detail
    else:
        where = ", ".join(outcome.interface for outcome in telling)
        detail = f"{where}: {telling[0].detail}" if verdict is Verdict.FAIL else f"Passed: {where}."
    return Result(
        id=check.id,
        level=check.level,
        section=check.cited,
        verdict=verdict,
        detail=detail,
        requirement=check.requirement,
        fix=check.fix,
        waiver=secrets.clean(waiver) if waiver is not None and verdict is Verdict.FAIL else None,
        outcomes=outcomes,
    )


def _outcomes(check: Check, dossier: Dossier, secrets: Secrets) -> Iterator[Outcome]:
    if check not in OF_EACH_INTERFACE:
        if section := check.cited_for_legacy if dossier.legacy else check.cited:
            yield _outcome(check, dossier, "bindings" if check in ACROSS_INTERFACES else "card", section, secrets)
        return
    for seen, label in zip(dossier.interfaces, labels(dossier), strict=True):
        if section := check.section_for(seen.interface):
            yield _outcome(check, seen, secrets.clean(label), section, secrets)


def _outcome(check: Check, subject: Dossier | Evidence, label: str, section: str, secrets: Secrets) -> Outcome:
    try:
        if isinstance(subject, Evidence):
            if not subject.usable and check.id != "interface.reachable":
                raise Skip(subject.stopped)
            if subject.options.read_only and check.needs is Needs.MESSAGES:
                raise Skip("This takes a message, and the run is read-only.")
        check.judge(subject)
    except Skip as skip:
        return Outcome(interface=label, section=section, verdict=Verdict.SKIP, detail=secrets.clean(str(skip)))
    except Fail as fail:
        request, reply = (fail.exhibit.request, fail.exhibit.reply) if fail.exhibit else ("", "")
        return Outcome(
            interface=label,
            section=section,
            verdict=Verdict.FAIL,
            detail=secrets.clean(str(fail)),
            request=secrets.clean(request, _EXHIBIT_CHARACTERS),
            reply=secrets.clean(reply, _EXHIBIT_CHARACTERS),
        )
    return Outcome(interface=label, section=section, verdict=Verdict.PASS)
