"""Runs the checks over the evidence. No I/O."""

from collections.abc import Iterator

from conformance.causes import shared_cause
from conformance.checks import ACROSS_INTERFACES, OF_EACH_INTERFACE
from conformance.checks.check import Check, Fail, Needs
from conformance.evidence import AgentEvidence, Evidence, Skip
from conformance.exchange import ProbeExchange
from conformance.redaction import Secrets
from conformance.report import CheckResult, CheckVerdict, InterfaceResult

TRANSCRIPT_CHARACTERS = 3000


def labels(agent: AgentEvidence) -> list[str]:
    """A name for each interface: its dialect, with its address where two share one."""
    interfaces = [seen.interface for seen in agent.interfaces]
    dialects = [each.dialect for each in interfaces]
    return [
        each.dialect if dialects.count(each.dialect) == 1 else f"{each.dialect} at {each.url} {each.tenant}".strip()
        for each in interfaces
    ]


def result_of(check: Check, agent: AgentEvidence, secrets: Secrets, waiver: str | None) -> CheckResult:
    outcomes = list(_outcomes(check, agent, secrets))
    failed = any(outcome.verdict is CheckVerdict.FAIL for outcome in outcomes)
    return CheckResult(
        id=check.id,
        level=check.level,
        section=check.cited,
        verdict=CheckVerdict.SKIP,
        detail="",
        requirement=check.requirement,
        fix=check.fix,
        waiver=secrets.clean(waiver) if waiver is not None and failed else None,
        outcomes=[],
    ).with_outcomes(outcomes)


def _outcomes(check: Check, agent: AgentEvidence, secrets: Secrets) -> Iterator[InterfaceResult]:
    if check not in OF_EACH_INTERFACE:
        if section := check.cited_for_legacy if agent.legacy else check.cited:
            yield _outcome(check, agent, "bindings" if check in ACROSS_INTERFACES else "card", section, secrets)
        return
    for seen, label in zip(agent.interfaces, labels(agent), strict=True):
        if section := check.section_for(seen.interface):
            yield _outcome(check, seen, secrets.clean(label), section, secrets)


def _outcome(
    check: Check, subject: AgentEvidence | Evidence, label: str, section: str, secrets: Secrets
) -> InterfaceResult:
    try:
        if isinstance(subject, Evidence):
            if not subject.usable and check.id != "interface.reachable":
                raise Skip(subject.stopped)
            if subject.options.read_only and check.needs is Needs.MESSAGES:
                raise Skip("This takes a message, and the run is read-only.")
        check.judge(subject)
    except Skip as skip:
        return InterfaceResult(
            interface=label, section=section, verdict=CheckVerdict.SKIP, detail=secrets.clean(str(skip))
        )
    except Fail as fail:
        request, reply = (fail.transcript.request, fail.transcript.reply) if fail.transcript else ("", "")
        exchange = fail.transcript if isinstance(fail.transcript, ProbeExchange) else None
        return InterfaceResult(
            interface=label,
            section=section,
            verdict=CheckVerdict.FAIL,
            detail=secrets.clean(str(fail)),
            request=secrets.clean(request, TRANSCRIPT_CHARACTERS),
            reply=secrets.clean(reply, TRANSCRIPT_CHARACTERS),
            cause=shared_cause(check, exchange) if exchange else None,
            needs_messages=exchange is not None and _follows_a_message(exchange, subject),
        )
    return InterfaceResult(interface=label, section=section, verdict=CheckVerdict.PASS)


def _follows_a_message(exchange: ProbeExchange, subject: AgentEvidence | Evidence) -> bool:
    interfaces = subject.interfaces if isinstance(subject, AgentEvidence) else [subject]
    log = next((seen.log for seen in interfaces if exchange in seen.log), [exchange])
    return any(each.call.message for each in log[: log.index(exchange) + 1])
