"""What has been used. An admin sees all of it, a member its workspaces' sums, and everybody their own."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection
from datetime import date, datetime
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import StringConstraints
from sqlalchemy import Connection
from starlette.responses import Response

from foundation.api import CALLERS, ApiModel, Endpoint, Problem, Streamable
from foundation.caller_store import labels_of
from foundation.callers import Caller
from foundation.database import Database
from foundation.schema import now_us
from foundation.times import from_time
from foundation.workspaces.directory import Workspaces, no_such_workspace
from foundation.workspaces.settings import WorkspaceName
from gateway.api.views import Amount
from gateway.delegation.terms import MICRO
from gateway.rules.months import DAY, date_of, day_of, month_after, month_of
from gateway.store import usage
from gateway.store.usage import UsageSelection, UsageSums
from gateway.store.workspace_limits import WorkspaceLimits
from gateway.tasks import Tasks

_COLUMNS = {"workspace": "workspace", "caller": "caller_id", "agent": "agent_id", "day": "day"}
_FORMULA = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


class UsageQuery(ApiModel):
    by: Literal["workspace", "caller", "agent", "day"] = "workspace"
    since: datetime | None = None
    """From the UTC day that this is in."""
    until: datetime | None = None
    """The days that begin before this."""
    workspace: WorkspaceName | None = None
    format: Literal["json", "csv"] = "json"


class UsageRow(ApiModel):
    key: str
    tasks: int
    failed: int
    """Failed or rejected."""
    usd: float | None
    """Null, and never 0, if agents have worked and nothing is known of the cost. So is `tokens`."""
    tokens: int | None
    unreported: int
    """How often an agent with no price took a task and reported nothing."""

    @classmethod
    def of(cls, key: str, sums: UsageSums) -> Self:
        usd = None if sums.without_usd and not sums.usd else sums.usd / MICRO
        tokens = None if sums.without_tokens and not sums.tokens else sums.tokens
        return cls(key=key, tasks=sums.tasks, failed=sums.failed, usd=usd, tokens=tokens, unreported=sums.unreported)


class UsageTable(Streamable):
    rows: list[UsageRow]


class MonthQuery(ApiModel):
    month: Annotated[str, StringConstraints(pattern=r"^2[0-9]{3}-(0[1-9]|1[0-2])$")] | None = None
    """As 2030-01. By default, this month."""


class MonthView(ApiModel):
    workspace: str
    month: str
    resets_on: date
    limit: Amount
    spent: Amount
    """What counts against the limits. Unlike `days`, it leaves out the tasks that ended without reaching an agent."""
    days: list[UsageRow]
    """Every day of the month, in order. Its `key` is its date."""


class UsageReports:
    def __init__(self, database: Database, workspaces: Workspaces, limits: WorkspaceLimits, tasks: Tasks) -> None:
        self._database = database
        self._workspaces = workspaces
        self._limits = limits
        self._tasks = tasks

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET", "/api/v1/usage", self.table, CALLERS),
            Endpoint("GET", "/api/v1/workspaces/{name}/usage", self.month, CALLERS),
        ]

    async def table(self, caller: Caller, query: UsageQuery) -> UsageTable:
        """Sums tasks, and what they have spent so far, by workspace, caller, agent or day."""
        sees_workspaces = query.by != "caller" and caller.agents is None
        selection = UsageSelection(
            first_day=from_time(query.since) // DAY if query.since else None,
            end_day=-(-from_time(query.until) // DAY) if query.until else None,
            workspace=query.workspace,
            caller_id=None if caller.is_admin else caller.id,
            or_workspaces=caller.workspaces if sees_workspaces else (),
            agent_ids=self._tasks.agents_of(caller),
        )
        found = await self._database.read(partial(usage.read, by=_COLUMNS[query.by], selection=selection))
        name_of = await self._namer(caller, query.by, found)
        named: dict[str, UsageSums] = {}
        for key, sums in found.items():  # A name stands for every agent that has had it.
            named[name_of(key)] = sums.plus(named.get(name_of(key), UsageSums()))
        rows = [UsageRow.of(name, named[name]) for name in sorted(named)]
        table = UsageTable(rows=rows)
        return table.written_by(partial(_as_csv, query.by, rows)) if query.format == "csv" else table

    async def month(self, caller: Caller, name: str, query: MonthQuery) -> MonthView:
        """Gives a workspace's month day by day, with its limits and what counts against them."""
        if (name := name.strip().lower()) not in self._workspaces.shown_to(caller):
            raise Problem(404, no_such_workspace(name))
        if caller.agents is not None:
            raise Problem(403, "A credential that is confined to some agents is shown only its own usage.")
        first = date.fromisoformat(f"{query.month}-01") if query.month else month_of(now_us())
        days = range(day_of(first), day_of(month_after(first)))
        selection = UsageSelection(first_day=days.start, end_day=days.stop, workspace=name)
        found = await self._database.read(partial(usage.read, by="day", selection=selection))
        month = await self._database.read(partial(self._limits.month, workspace=name, first_day=first))
        return MonthView(
            workspace=name,
            month=f"{first:%Y-%m}",
            resets_on=month_after(first),
            limit=Amount.of(month.limit),
            spent=Amount(usd=month.spent.usd / MICRO, tokens=None, tasks=month.spent.tasks),
            days=[UsageRow.of(str(date_of(day)), found.get(str(day), UsageSums())) for day in days],
        )

    async def _namer(self, caller: Caller, by: str, keys: Collection[str]) -> Callable[[str], str]:
        if by == "caller":
            labels = await self._database.read(partial(_labels, caller_ids=list(keys)))
            return lambda caller_id: labels.get(caller_id, "(erased)")
        if by == "day":
            return lambda day: str(date_of(int(day)))
        if by == "agent":
            return partial(self._tasks.name_shown_to, caller)
        return lambda workspace: workspace or "(none)"


def _labels(connection: Connection, caller_ids: list[str]) -> dict[str, str]:
    """Callers who are shown alike are told apart by their ids."""
    labels = labels_of(connection, caller_ids)
    uses = Counter(labels.values())
    return {each: label if uses[label] == 1 else f"{label} {each}" for each, label in labels.items()}


async def _as_csv(by: str, rows: list[UsageRow]) -> Response:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([by, "tasks", "failed", "usd", "tokens", "unreported"])
    writer.writerows([_as_text(row.key), row.tasks, row.failed, row.usd, row.tokens, row.unreported] for row in rows)
    headers = {"Cache-Control": "no-store", "Content-Disposition": 'attachment; filename="usage.csv"'}
    return Response(text.getvalue().encode("utf-8-sig"), headers=headers, media_type="text/csv")  # Excel needs the BOM.


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula, also where it splits lines at semicolons."""
    return _FORMULA.sub("'", cell)
