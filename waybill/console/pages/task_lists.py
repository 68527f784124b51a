"""Finding tasks."""

from typing import get_args

from starlette.responses import Response

from gateway.api.reads import StateGroup, StateWord
from gateway.api.views import TaskList
from gateway.reasons import Reason
from waybill.console.lists import through_last_day
from waybill.console.visit import Visit

_FILTERS = ("q", "agent", "agent_id", "caller", "state", "reason", "since", "until", "context_id")


async def search(visit: Visit) -> Response:
    asked = visit.asked(*_FILTERS)
    page: TaskList = await visit.call(
        "GET /tasks", through_last_day(asked) | {"agent": asked["agent"].lower()} | visit.asked("cursor")
    )
    states = [*get_args(StateGroup), *get_args(StateWord)]
    return visit.show("tasks.html", page=page, asked=asked, states=states, reasons=["none", *sorted(Reason)])
