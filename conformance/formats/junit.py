"""JUnit XML: a suite for each interface, a case for each check. Only what fails the run is a failure."""

from xml.etree import ElementTree

from conformance.report import CheckResult, CheckVerdict, ConformanceReport, InterfaceResult


def write(report: ConformanceReport) -> str:
    root = ElementTree.Element("testsuites", name=f"A2A conformance: {report.agent}", time=str(report.seconds))
    suites: dict[str, ElementTree.Element] = {}
    if error := report.error:
        suites["agent"] = ElementTree.SubElement(root, "testsuite", name="agent")
        case = ElementTree.SubElement(suites["agent"], "testcase", classname="agent", name="run")
        ElementTree.SubElement(case, "error", message=error.detail).text = f"{error.request}\n\n{error.reply}".strip()
    for result in report.checks:
        nowhere = InterfaceResult(
            interface="agent", section=result.section, verdict=CheckVerdict.SKIP, detail=result.detail
        )
        for outcome in result.outcomes or [nowhere]:
            if outcome.interface not in suites:
                suites[outcome.interface] = ElementTree.SubElement(root, "testsuite", name=outcome.interface)
            _add_case(suites[outcome.interface], result, outcome)
    for element in (root, *suites.values()):
        for count, tag in ("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped"), ("errors", "error"):
            element.set(count, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _add_case(suite: ElementTree.Element, result: CheckResult, outcome: InterfaceResult) -> None:
    case = ElementTree.SubElement(suite, "testcase", classname=outcome.interface, name=result.id)
    if outcome.verdict is CheckVerdict.SKIP:
        ElementTree.SubElement(case, "skipped", message=outcome.detail)
    elif outcome.verdict is CheckVerdict.FAIL:
        heading = f"{result.level}, spec {outcome.section}: {result.requirement}"
        details = "\n\n".join(filter(None, [heading, outcome.request, outcome.reply, f"Fix: {result.fix}"]))
        if result.blocks and not outcome.known:
            ElementTree.SubElement(case, "failure", message=outcome.detail, type=result.level.value).text = details
        else:
            reasons = {"warn": "SHOULD not met", "waived": f"Waived ({result.waiver})"}
            reason = reasons.get(result.standing, "In the baseline")
            ElementTree.SubElement(case, "skipped", message=f"{reason}: {outcome.detail}").text = details
