"""The arguments and options by which the `tasks` commands choose tasks."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from waybill.cli.times import read_time
from waybill.client import GatewayClient

TaskIdArgument = Annotated[str, typer.Argument(metavar="ID", help="The task's id.")]
CallerOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this caller's.")]
StateOption = Annotated[str | None, typer.Option(help="Only those in this state, such as input-required.")]
ContextOption = Annotated[str | None, typer.Option(metavar="ID", help="Only this conversation's.")]
SearchOption = Annotated[
    str | None, typer.Option("--search", "-q", metavar="WORDS", help="Only those with these words, or this short id.")
]
SinceOption = Annotated[str | None, typer.Option(metavar="WHEN", help="Only those updated since: 12h, 2030-01-31.")]
UntilOption = Annotated[str | None, typer.Option(metavar="WHEN", help="Only those last updated before this.")]
ReasonOption = Annotated[str | None, typer.Option(help="Only those that the gateway ended for this, such as budget.")]


def task_filters(
    search: str | None,
    agent: str | None,
    caller: str | None,
    state: str | None,
    context: str | None,
    since: str | None,
    until: str | None,
    reason: str | None,
) -> dict[str, Any]:
    """The options as the parameters of `GET /api/v1/tasks`."""
    state = state and state.lower().replace("_", "-").removeprefix("task-state-").replace("cancelled", "canceled")
    return {
        "q": search and " ".join(search.split()),
        "agent": agent,
        "caller": caller,
        "state": state,
        "contextId": context,
        "since": read_time(since, "--since", ahead=False),
        "until": read_time(until, "--until", ahead=False),
        "reason": reason and reason.strip().lower().replace("-", "_"),
    }


def find_tasks(
    client: GatewayClient, filters: dict[str, Any], limit: int, wanted: Callable[[Any], bool] = bool
) -> dict[str, Any]:
    """As one page of the API's list, however many it takes to find `limit` tasks that are `wanted`."""
    tasks, cursor = list[Any](), None
    while True:
        page: dict[str, Any] = client.get("/api/v1/tasks", **filters, limit=min(limit - len(tasks), 200), cursor=cursor)
        tasks += filter(wanted, page["tasks"])
        if len(tasks) >= limit or not (cursor := page["next"]):
            return page | {"tasks": tasks}
