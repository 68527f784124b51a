"""`waybill workspaces`: groups of callers that have agents and money of their own."""

from typing import Annotated, Any, TypeAlias

import typer

from waybill.cli.keys import agent_names
from waybill.client import Refused, connect, segment
from waybill.terminal import Failure, JsonOption, note, print_fields, print_json, print_table, say

app = typer.Typer(help="Give each department its own agents and limits.", no_args_is_help=True)

WorkspaceArgument: TypeAlias = Annotated[str, typer.Argument(help="The workspace's name.")]

_LIMITS = {
    "monthlyUsd": "monthly-usd",
    "monthlyTasks": "monthly-tasks",
    "openTasks": "open-tasks",
    "requestsPerSecond": "requests-per-second",
}
_OPTIONS = {"groups": "group", "agents": "agent", **_LIMITS}


@app.command("set")
def set_workspace(
    name: WorkspaceArgument,
    groups: Annotated[
        list[str] | None, typer.Option("--group", metavar="GROUP", help="People in this group are members.")
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option("--agent", metavar="NAME", help="Besides its own, it may use only these. * is any text."),
    ] = None,
    monthly_usd: Annotated[float | None, typer.Option(help="Dollars in a calendar month.")] = None,
    monthly_tasks: Annotated[int | None, typer.Option(help="Tasks in a calendar month.")] = None,
    open_tasks: Annotated[int | None, typer.Option(help="Unfinished tasks at once.")] = None,
    requests_per_second: Annotated[float | None, typer.Option(help="For all of its members together.")] = None,
    unset: Annotated[
        list[str] | None, typer.Option(metavar="OPTION", help="Take a setting away, such as monthly-usd.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a workspace, or change the settings that are given."""
    dropped = {option.strip(" -").lower().replace("_", "-") for option in unset or ()}
    if unknown := dropped - set(_OPTIONS.values()):
        raise Failure(f"--unset takes one of {', '.join(_OPTIONS.values())}, and not {min(unknown)}.")
    client = connect()
    try:
        before = client.get(_path(name))
    except Refused as refused:
        if refused.status != 404:
            raise
        before = {}
    values = (groups, agents and agent_names(agents), monthly_usd, monthly_tasks, open_tasks, requests_per_second)
    given = {field: value for field, value in zip(_OPTIONS, values, strict=True) if value is not None}
    kept = {field: before[field] for field, option in _OPTIONS.items() if field in before and option not in dropped}
    _print(client.request("PUT", _path(name), body=kept | given), as_json)


@app.command("list")
def list_workspaces(as_json: JsonOption = False) -> None:
    """List your workspaces or, for an admin, all of them."""
    found = connect().get("/api/v1/workspaces")
    if as_json:
        print_json(found)
    elif not found["workspaces"]:
        note("There are no workspaces to show. An admin makes one with `waybill workspaces set NAME`.")
    else:
        rows = [(each["name"], each["source"], _limits(each), _granted(each)) for each in found["workspaces"]]
        print_table(["name", "source", "limits", "also uses"], rows)


@app.command()
def show(name: WorkspaceArgument, as_json: JsonOption = False) -> None:
    """Show a workspace."""
    _print(connect().get(_path(name)), as_json)


@app.command()
def remove(name: WorkspaceArgument, as_json: JsonOption = False) -> None:
    """Remove a workspace that has no agents, keys or unfinished tasks."""
    connect().delete(_path(name))
    if as_json:
        print_json({"name": name, "removed": True})
    else:
        say(f"Removed {name}.")


def _path(name: str) -> str:
    return f"/api/v1/workspaces/{segment(name)}"


def _print(workspace: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(workspace)
    return print_fields(
        {
            "name": workspace["name"],
            "source": workspace["source"],
            "groups": ", ".join(workspace["groups"]),
            "owns": ", ".join(workspace["ownAgents"]),
            "also uses": _granted(workspace),
            "limits": _limits(workspace),
        }
    )


def _granted(workspace: dict[str, Any]) -> str:
    agents = workspace["agents"]
    return "every agent that no workspace owns" if agents is None else ", ".join(agents) or "nothing"


def _limits(workspace: dict[str, Any]) -> str:
    limits = {option: workspace[field] for field, option in _LIMITS.items() if workspace[field] is not None}
    return ", ".join(f"{option} {value:.15g}" for option, value in limits.items()) or "none"
