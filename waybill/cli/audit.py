"""`waybill audit`: who did what, and who was refused."""

from typing import Annotated, Any

import typer

from waybill.cli.times import read_time, show_time
from waybill.client import connect
from waybill.terminal import JsonOption, note, print_json, print_table

app = typer.Typer(help="Read and export the audit log.", no_args_is_help=True)

CallerOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this caller's, by name or id.")]
ActionOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Such as key.create, or key for all of that family.")
]
TargetOption = Annotated[str | None, typer.Option(metavar="NAME", help="An agent's name, or a key's or caller's id.")]
PartialOption = Annotated[
    bool, typer.Option("--partial", "-p", help="Match any part of a caller, action, target or key's name, in any case.")
]
OutcomeOption = Annotated[str | None, typer.Option(metavar="WORD", help="Such as ok or refused.")]
TimeOption = Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 2h (ago) or 2030-01-31.")]


@app.command("list")
def list_entries(
    caller: CallerOption = None,
    action: ActionOption = None,
    target: TargetOption = None,
    outcome: OutcomeOption = None,
    since: TimeOption = None,
    until: TimeOption = None,
    partial: PartialOption = False,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to show.")] = 50,
    as_json: JsonOption = False,
) -> None:
    """Show the latest entries, newest first."""
    query = _filters(caller, action, target, outcome, since, until, partial)
    page = connect().get("/api/v1/audit", limit=limit, **query)
    if as_json:
        print_json(page)
    elif not page["entries"]:
        is_exact = (caller or action or target) and not partial
        note("No entry matches." + (" With --partial, a part of a name is enough." if is_exact else ""))
    else:
        print_table(["time", "caller", "action", "target", "outcome", "facts"], map(_row, page["entries"]))
        if page["next"]:
            total = f"{'more than ' * page['totalIsCapped']}{page['total']:,}"
            note(f"These are {len(page['entries']):,} of {total}. Raise --limit, or use `waybill audit export`.")


@app.command()
def export(
    caller: CallerOption = None,
    action: ActionOption = None,
    target: TargetOption = None,
    outcome: OutcomeOption = None,
    since: TimeOption = None,
    until: TimeOption = None,
    partial: PartialOption = False,
) -> None:
    """Print every matching entry as JSON Lines, newest first."""
    query = _filters(caller, action, target, outcome, since, until, partial)
    with connect().open("GET", "/api/v1/audit/export", query=query) as response:
        for lines in response.iter_bytes():
            typer.echo(lines, nl=False)


def _filters(
    caller: str | None,
    action: str | None,
    target: str | None,
    outcome: str | None,
    since: str | None,
    until: str | None,
    partial: bool,
) -> dict[str, str | None]:
    return {
        "caller": caller,
        "action": action and action.lower(),
        "target": target,
        "partial": "true" if partial else None,
        "outcome": outcome and outcome.lower(),
        "since": read_time(since, "--since", ahead=False),
        "until": read_time(until, "--until", ahead=False),
    }


def _row(entry: dict[str, Any]) -> list[str]:
    caller = entry["callerLabel"] or (f"(erased {entry['callerId']})" if entry["callerId"] else "-")
    facts = " ".join(f"{name}={fact}" for name, fact in entry["facts"].items() if fact is not None)
    target = f"{entry['targetLabel']} ({entry['target']})" if entry["targetLabel"] else entry["target"]
    return [show_time(entry["at"]), caller, entry["action"], target, entry["outcome"], facts]
