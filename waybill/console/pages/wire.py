"""A task's raw exchanges with its agents, and turning their capture on and off."""

from uuid import UUID

from starlette.responses import Response

from foundation.api import Problem
from gateway.capture.views import TaskWire
from waybill.console.visit import Visit

_CAPTURE_SECONDS = 3600


async def find(visit: Visit) -> Response:
    """A publisher reads the wire of other people's tasks, whose pages are closed to it."""
    try:
        return visit.go(f"/tasks/{UUID(visit.asked('task')['task'])}/wire")
    except ValueError:
        raise Problem(400, "That is not a task's whole id. Its caller finds that on the task's page.") from None


async def show(visit: Visit) -> Response:
    wire: TaskWire = await visit.call("GET /tasks/{task_id}/wire")
    task = await visit.site.gateway.tasks.find(wire.task_id, lambda _: True)
    has_page = visit.caller.is_admin or visit.site.gateway.tasks.belongs_to(visit.caller, task)
    number = visit.asked("exchange")["exchange"]
    chosen = next((each for each in wire.exchanges if str(each.number) == number), next(iter(wire.exchanges), None))
    return visit.show("wire.html", wire=wire, exchange=chosen, has_page=has_page)


async def capture(visit: Visit) -> Response:
    seconds = _CAPTURE_SECONDS if visit.typed("act") == "start" else None
    await visit.call("PATCH /agents/{name}", {"capture_seconds": seconds})
    return visit.go(f"/agents/{visit.request.path_params['name']}", done="configure")
