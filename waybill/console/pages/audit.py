"""The audit log."""

from starlette.responses import Response

from waybill.console.lists import through_last_day
from waybill.console.visit import Visit

_FILTERS = ("caller", "action", "target", "outcome", "since", "until")


async def search(visit: Visit) -> Response:
    asked = visit.asked(*_FILTERS)
    page = await visit.call("GET /audit", _query(asked) | visit.asked("cursor") | {"limit": 50})
    return visit.show("audit.html", page=page, asked=asked)


async def export(visit: Visit) -> Response:
    response: Response = await visit.call("GET /audit/export", _query(visit.asked(*_FILTERS)))
    response.headers["Content-Disposition"] = 'attachment; filename="audit.jsonl"'
    return response


def _query(asked: dict[str, str]) -> dict[str, object]:
    return {**through_last_day(asked), "partial": True}
