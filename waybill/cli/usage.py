"""`waybill usage`: what has been used, and by whom."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any

import typer

from waybill.client import connect
from waybill.terminal import Failure, JsonOption, note, print_json, print_table


class UsageKey(StrEnum):
    WORKSPACE = "workspace"
    CALLER = "caller"
    AGENT = "agent"
    DAY = "day"


def command(
    by: Annotated[UsageKey, typer.Option(case_sensitive=False, help="What each row is.")] = UsageKey.WORKSPACE,
    month: Annotated[str, typer.Option(metavar="YYYY-MM", help="By default this month, in UTC.")] = "",
    workspace: Annotated[str | None, typer.Option(metavar="NAME", help="Only what this one paid for.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a month's tasks and spending."""
    if as_csv and as_json:
        raise Failure("Give --csv or --json, and not both.")
    first = _first_day(month)
    until = (first + timedelta(days=31)).replace(day=1)
    query = {"by": by.value, "since": first.isoformat(), "until": until.isoformat(), "workspace": workspace}
    if as_csv:
        with connect().open("GET", "/api/v1/usage", query=query | {"format": "csv"}) as response:
            return typer.echo(response.read(), nl=False)
    found = connect().get("/api/v1/usage", **query)
    if as_json:
        return print_json(found)
    if not found["rows"]:
        return note(f"No task was started in {first:%Y-%m}{f' by a workspace named {workspace}' if workspace else ''}.")
    places = 6 if any(row["usd"] and round(row["usd"], 2) != row["usd"] for row in found["rows"]) else 2
    rows = [_row(row, places) for row in found["rows"]]
    print_table([by.value, "tasks", "failed", "usd", "tokens", "unreported"], rows)
    if any(row["unreported"] for row in found["rows"]):
        note("Some agents reported nothing, so the sums are too low. Give each a `price_usd` or a `usage` setting.")
    return None


def _first_day(month: str) -> datetime:
    try:
        first = datetime.strptime(month.strip() or f"{datetime.now(UTC):%Y-%m}", "%Y-%m").replace(tzinfo=UTC)
    except ValueError:
        first = None
    if first is None or not 2000 <= first.year < 3000:
        raise Failure("Write --month as a year and a month, as in 2030-01.")
    return first


def _row(row: dict[str, Any], places: int) -> list[object]:
    usd = "unreported" if row["usd"] is None else f"{row['usd']:.{places}f}"
    tokens = "unreported" if row["tokens"] is None else row["tokens"]
    return [row["key"], row["tasks"], row["failed"], usd, tokens, row["unreported"]]
