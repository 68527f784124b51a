"""Counts what waits in the inbox of the person who is signed in."""

from gateway.api.views import TaskList
from waybill.console.visit import Visit

_MOST_COUNTED = 100


async def count(visit: Visit) -> str:
    """What this person can decide on, as `3` or `100+`. Empty for nothing."""
    if not visit.may("POST /tasks/{task_id}/approve"):
        return ""
    page: TaskList = await visit.call("GET /tasks", {"held": True, "limit": _MOST_COUNTED})
    number = sum(task.may_decide for task in page.tasks)
    if visit.may("POST /agents/{name}/approve"):
        number += sum(agent.held is not None for agent in visit.site.registry.registered())
    return f"{number}+" if page.next else str(number or "")
