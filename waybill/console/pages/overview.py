"""The overview: an admin's is of every task, and anyone else's is of their own."""

from functools import partial

from starlette.responses import Response

from foundation.api import Problem
from foundation.schema import now_us
from foundation.times import to_time
from gateway.store import statistics
from waybill.console.visit import Visit

_PERIODS = {"hour": (3600, 30), "day": (86400, 48), "week": (7 * 86400, 42), "month": (30 * 86400, 30)}
"""Seconds, and bars in the chart."""


async def show(visit: Visit) -> Response:
    period = visit.asked("period")["period"] or "day"
    if period not in _PERIODS:
        raise Problem(400, f"The period must be one of {', '.join(_PERIODS)}.")
    (seconds, bars), gateway, caller, now = _PERIODS[period], visit.site.gateway, visit.caller, now_us()
    summary = await visit.site.database.read(
        partial(
            statistics.summarise,
            since=now - seconds * 10**6,
            until=now,
            slices=bars,
            caller_id=None if caller.is_admin else caller.id,
            agent_ids=gateway.tasks.agents_of(caller),
        )
    )

    def tasks_url(since: int = summary.since, until: int = now + 1, **filters: str) -> str:
        """The list of just those tasks that a figure counts."""
        return visit.url("/tasks", since=to_time(since).isoformat(), until=to_time(until).isoformat(), **filters)

    return visit.show(
        "overview.html",
        summary=summary,
        period=period,
        periods=_PERIODS,
        name_of=gateway.tasks.name_of,
        at=to_time,
        tasks_url=tasks_url,
    )
