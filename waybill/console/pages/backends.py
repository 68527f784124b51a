"""Changing the weights of an agent's backends."""

from starlette.responses import Response

from foundation.api import Problem
from registry.views import AgentView
from waybill.console.forms import whole_number
from waybill.console.visit import Visit

_SET = "POST /agents/{name}/weights"


async def set_weights(visit: Visit) -> Response:
    """Sends only the weights that were changed, so that an older tab undoes nobody's change to the others."""
    visit.require(_SET)
    weights = {}
    for url in visit.ticked("backend"):
        typed = visit.typed(f"weight {url}")
        if (weight := whole_number(typed)) is None:
            raise Problem(400, "A weight must be a whole number, from 0 to 1,000,000.")
        if typed != visit.typed(f"was {url}"):
            weights[url] = weight
    if weights:
        agent: AgentView = await visit.call("GET /agents/{name}")
        if agent.backends and not any(weights.get(each.url, each.weight) for each in agent.backends):
            visit.warn("With every weight at 0, no backend takes a new conversation.", "Set them all the same")
        await visit.call(_SET, {"weights": weights})
    return visit.go(f"/agents/{visit.request.path_params['name']}", done="weights" if weights else "unchanged")
