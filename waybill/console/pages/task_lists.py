"""Lists of tasks: those that a search finds, and those in the queue."""

import contextlib
from typing import get_args

from starlette.responses import Response

from foundation.api import Problem
from gateway.api.reads import StateGroup, StateWord
from gateway.api.views import TaskList
from gateway.reasons import Reason
from registry.views import AgentView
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


async def queue(visit: Visit) -> Response:
    asked = visit.asked("agent")
    queues = (await visit.call("GET /queue")).queues
    page: TaskList = await visit.call("GET /tasks", asked | visit.asked("cursor") | {"state": "queued"})
    names = [each.agent for each in queues]
    return visit.show("queue.html", queues=queues, agents=await _agents(visit, names), page=page, asked=asked)


async def _agents(visit: Visit, names: list[str]) -> dict[str, AgentView]:
    found = {}
    for name in names:
        with contextlib.suppress(Problem):  # A task may have been handed to an agent that its caller cannot see.
            found[name] = await visit.call("GET /agents/{name}", name=name)
    return found
