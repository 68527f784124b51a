"""The audit log, and the policies' decisions in it."""

from typing import get_args

from starlette.responses import Response

from gateway.machine.records import PolicyAction
from gateway.store.decisions import AUDIT_ACTION
from waybill.console.lists import through_last_day
from waybill.console.visit import Visit

_FILTERS = ("caller", "action", "target", "outcome", "since", "until")


async def search(visit: Visit) -> Response:
    asked = visit.asked(*_FILTERS)
    page = await visit.call("GET /audit", _query(asked) | visit.asked("cursor") | {"limit": 50})
    return visit.show("audit.html", page=page, asked=asked)


async def decisions(visit: Visit) -> Response:
    asked = visit.asked("caller", "target", "outcome", "since", "until")
    page = await visit.call("GET /audit", _query(asked) | visit.asked("cursor") | {"action": AUDIT_ACTION, "limit": 50})
    return visit.show("policies.html", page=page, asked=asked, actions=get_args(PolicyAction), action=AUDIT_ACTION)


async def export(visit: Visit) -> Response:
    response: Response = await visit.call("GET /audit/export", _query(visit.asked(*_FILTERS)))
    response.headers["Content-Disposition"] = 'attachment; filename="audit.jsonl"'
    return response


def _query(asked: dict[str, str]) -> dict[str, object]:
    return {**through_last_day(asked), "partial": True}
