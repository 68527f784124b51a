"""The routes under /api/v1/tasks: looking at tasks and their trees, and what operators do to them."""

from foundation.api import ADMINS, APPROVERS, CALLERS, Endpoint
from gateway.api.operating import Operating
from gateway.api.teams import Teams
from gateway.api.viewing import Viewing
from gateway.core import Gateway


def endpoints(gateway: Gateway) -> list[Endpoint]:
    viewing = Viewing(gateway)
    operating, teams, one = Operating(gateway, viewing), Teams(gateway, viewing), "/api/v1/tasks/{task_id}"
    return [
        Endpoint("GET", "/api/v1/tasks", viewing.search, CALLERS),
        Endpoint("POST", "/api/v1/tasks/wait", teams.wait, CALLERS),
        Endpoint("GET", "/api/v1/team", teams.team, CALLERS),
        Endpoint("GET", one, viewing.show, CALLERS),
        Endpoint("GET", f"{one}/events", viewing.events, CALLERS),
        Endpoint("GET", f"{one}/tree", viewing.tree, CALLERS),
        Endpoint("GET", f"{one}/export", viewing.export, CALLERS),
        Endpoint("POST", f"{one}/cancel", operating.cancel, CALLERS),
        Endpoint("POST", f"{one}/approve", operating.approve, APPROVERS),
        Endpoint("POST", f"{one}/deny", operating.deny, APPROVERS),
        Endpoint("POST", f"{one}/finish", operating.finish, APPROVERS),
        Endpoint("POST", f"{one}/take-over", operating.take_over, ADMINS),
        Endpoint("POST", f"{one}/answer", operating.answer, ADMINS),
        Endpoint("POST", f"{one}/pause", operating.pause, ADMINS),
        Endpoint("POST", f"{one}/resume", operating.resume, ADMINS),
        Endpoint("POST", f"{one}/budget", operating.shrink_budget, ADMINS),
        Endpoint("GET", "/agents/{name}/files/{task_id}/{key}", gateway.equipment.files.download, CALLERS),
    ]
