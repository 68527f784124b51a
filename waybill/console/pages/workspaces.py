"""Workspaces, and what they use against their limits."""

from datetime import UTC, date, datetime, timedelta

from starlette.responses import Response

from foundation.workspaces.settings import WorkspaceSettings
from gateway.api.usage import MonthView, UsageTable
from registry.workspace_api import WorkspaceView
from waybill.console import usage_chart
from waybill.console.visit import Visit

_WORKSPACE = "/workspaces/{name}"
_LIMITS = ("monthly_usd", "monthly_tasks", "open_tasks", "requests_per_second")


async def names(visit: Visit) -> list[str]:
    """The workspaces that a form offers: all to an admin, and their own to anyone else."""
    return [each.name for each in (await visit.call("GET /workspaces")).workspaces]


async def overview(visit: Visit) -> Response:
    workspaces: list[WorkspaceView] = (await visit.call("GET /workspaces")).workspaces
    months = {}
    if visit.caller.agents is None:  # A confined key is shown only its own usage.
        months = {each.name: await visit.call(f"GET {_WORKSPACE}/usage", name=each.name) for each in workspaces}
    return visit.show("workspaces.html", workspaces=workspaces, months=months)


async def show(visit: Visit) -> Response:
    workspace: WorkspaceView = await visit.call(f"GET {_WORKSPACE}")
    month: MonthView = await visit.call(f"GET {_WORKSPACE}/usage", visit.asked("month"))
    by = "caller" if visit.asked("by")["by"] == "caller" else "agent"
    usage: UsageTable = await visit.call("GET /usage", _query(month) | {"by": by})
    first, today = date.fromisoformat(f"{month.month}-01"), datetime.now(UTC).date()
    return visit.show(
        "workspace.html",
        workspace=workspace,
        month=month,
        first=first,
        earlier=f"{first - timedelta(days=1):%Y-%m}",
        later=f"{month.resets_on:%Y-%m}" if month.resets_on <= today else "",
        dollars=usage_chart.draw(month.days, "usd", month.limit.usd, str(today)),
        tasks=usage_chart.draw(month.days, "tasks", month.limit.tasks, str(today)),
        by=by,
        rows=sorted(usage.rows, key=lambda row: (-(row.usd or 0), -row.tasks)),
    )


async def export(visit: Visit) -> Response:
    month: MonthView = await visit.call(f"GET {_WORKSPACE}/usage", visit.asked("month"))
    usage: UsageTable = await visit.call("GET /usage", _query(month) | visit.asked("by") | {"format": "csv"})
    exported = await usage.response()
    assert exported is not None
    return exported


async def set_limits(visit: Visit) -> Response:
    """Changes only the limits that were edited, so that an older tab undoes nobody's change to the others."""
    now: WorkspaceView = await visit.call(f"GET {_WORKSPACE}")
    edited = {name: visit.typed(name) for name in _LIMITS if visit.typed(name) != visit.typed(f"was_{name}")}
    if visit.may(f"PUT {_WORKSPACE}") and edited:
        spent = (await visit.call(f"GET {_WORKSPACE}/usage")).spent
        if _is_used_up(edited.get("monthly_usd"), spent.usd) or _is_used_up(edited.get("monthly_tasks"), spent.tasks):
            visit.warn(f"{now.name} has already used that much this month, so new tasks will be rejected.", "Set it")
    await visit.call(
        f"PUT {_WORKSPACE}", {name: getattr(now, name) for name in WorkspaceSettings.model_fields} | edited
    )
    return visit.go(f"/workspaces/{now.name}", done="configure")


def _is_used_up(typed: str | None, spent: float) -> bool:
    try:
        return 0 <= float(typed or "") <= spent
    except ValueError:  # There is no limit, or the API will say what is wrong with it.
        return False


def _query(month: MonthView) -> dict[str, str]:
    return {"workspace": month.workspace, "since": f"{month.month}-01", "until": str(month.resets_on)}
