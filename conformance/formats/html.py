"""One page that needs no other file, no script and no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from conformance.formats import cost, headline, tally
from conformance.report import ConformanceReport


def write(report: ConformanceReport) -> str:
    templates = Environment(
        loader=PackageLoader("conformance.formats", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("report.html")
    return page.render(report=report, headline=headline(report), tally=tally(report), cost=cost(report))
