"""An agent's conformance report, and its downloads."""

import re
from typing import TYPE_CHECKING

from starlette.responses import Response

from foundation.api import Problem
from registry.conformance_runs import ConformanceRunView
from waybill.console.visit import Visit

if TYPE_CHECKING:
    from conformance.report import ConformanceReport

_RUN = "/agents/{name}/conformance"


async def show(visit: Visit) -> Response:
    from conformance.formats import cost, headline, tally

    run: ConformanceRunView = await visit.call(f"GET {_RUN}")
    agent = await visit.call("GET /agents/{name}")
    report = _report(run)
    summary = report and {"headline": headline(report), "tally": tally(report), "cost": cost(report)}
    stopped_by = run.report.get("error") if run.report else None
    return visit.show(
        "conformance.html", agent=agent, run=run, stopped_by=stopped_by, report=report, summary=summary, worded=_worded
    )


async def run_again(visit: Visit) -> Response:
    await visit.call(f"POST {_RUN}", {"read_only": not visit.typed("messages"), "fresh": bool(visit.typed("fresh"))})
    return visit.go(_RUN.format_map(visit.request.path_params))


async def download(visit: Visit) -> Response:
    from conformance.formats import html, junit

    report = _report(await visit.call(f"GET {_RUN}"))
    if report is None:
        raise Problem(404, "There is no report yet. Wait for the run to end.")
    match extension := visit.request.path_params["extension"]:
        case "html":
            text = html.write(report)
        case "xml":
            text = junit.write(report)
        case "json":
            text = report.model_dump_json(indent=2)
        case _:
            raise Problem(404, "A report can be downloaded as HTML, JSON or JUnit XML.")
    saved_as = {"Content-Disposition": f'attachment; filename="conformance.{extension}"'}
    return Response(text, headers=saved_as, media_type="application/octet-stream")


def _worded(text: str) -> str:
    """Leaves out the sentences that advise a command, a flag or a scenario file, none of which the page has."""
    first, *rest = re.split(r"(?<=\.) ", text)
    return " ".join([first, *(sentence for sentence in rest if not re.search("`| --", sentence))])


def _report(run: ConformanceRunView) -> "ConformanceReport | None":
    """The report behind the agent's verdict or, if it has none, that of the run which could not judge it."""
    from conformance.report import ConformanceReport

    stored = run.previous or run.report
    return ConformanceReport.model_validate(stored) if stored else None
