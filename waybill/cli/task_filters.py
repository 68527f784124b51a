"""The options that choose tasks, for `tasks list` and `tasks replay`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from waybill.client import GatewayClient

CallerOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this caller's.")]
StateOption = Annotated[str | None, typer.Option(help="Only those in this state, such as input-required.")]
ContextOption = Annotated[str | None, typer.Option(metavar="ID", help="Only this conversation's.")]


def task_filters(*, agent: str | None, caller: str | None, state: str | None, context: str | None) -> dict[str, Any]:
    """The options as `GET /api/v1/tasks` takes them."""
    state = state and state.lower().replace("_", "-").removeprefix("task-state-").replace("cancelled", "canceled")
    return {"agent": agent, "caller": caller, "state": state, "contextId": context}


def find_tasks(
    client: GatewayClient, filters: dict[str, Any], limit: int, wanted: Callable[[Any], bool] = bool
) -> tuple[list[Any], str | None]:
    """The most recently updated first, and a cursor if there are more."""
    tasks, cursor = list[Any](), None
    while len(tasks) < limit:
        page = client.get("/api/v1/tasks", **filters, limit=min(limit - len(tasks), 200), cursor=cursor)
        tasks += filter(wanted, page["tasks"])
        if not (cursor := page["next"]):
            break
    return tasks, cursor
