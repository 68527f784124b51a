"""`waybill keys`: who may call the gateway."""

from datetime import UTC, datetime
from typing import Annotated, Any, TypeAlias

import typer

from foundation.callers import CallerRole
from waybill.cli.times import read_time, show_time
from waybill.client import GatewayClient, connect, segment
from waybill.terminal import Failure, JsonOption, note, print_json, print_table, say

app = typer.Typer(help="Make, list and revoke callers' keys, and erase callers.", no_args_is_help=True)

CancelOption: TypeAlias = Annotated[
    bool, typer.Option("--cancel-tasks", help="Also cancel the unfinished tasks that were started with the key.")
]


@app.command()
def create(
    caller: Annotated[str, typer.Argument(help="Whose key it is. A second key for a name shares its tasks.")],
    role: Annotated[
        CallerRole,
        typer.Option(case_sensitive=False, help="What it may do beside calling agents. A monitor only reads /metrics."),
    ] = CallerRole.CALLER,
    agents: Annotated[
        list[str] | None, typer.Option("--agent", "--agents", metavar="NAME", help="Confine it to these agents.")
    ] = None,
    expires: Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 12h, 90d or 2030-01-31.")] = None,
    requires_parent: Annotated[
        bool, typer.Option("--requires-parent", help="For an agent's key: it may only delegate from a running task.")
    ] = False,
    acts_for: Annotated[
        str | None,
        typer.Option(metavar="AGENT", help="For this agent's key: what it delegates acts for its task's caller."),
    ] = None,
    workspace: Annotated[str | None, typer.Option(metavar="NAME", help="The workspace that it is in.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a key. It is shown this once."""
    body = {
        "caller": caller,
        "role": role.value,
        "agents": agents and agent_names(agents),
        "requiresParent": requires_parent,
        **({"actsFor": acts_for.strip().lower()} if acts_for else {}),
        **({"workspace": workspace} if workspace else {}),
        "expiresAt": read_time(expires, "--expires", ahead=True),
    }
    made = connect().post("/api/v1/keys", body)
    if as_json:
        return print_json(made)
    note(f"Key {made['id']} for {made['caller']} ({made['role']}). Keep it now: it is not shown again.")
    return say(made["key"])


@app.command("list")
def list_keys(as_json: JsonOption = False) -> None:
    """List the keys, oldest first."""
    found = connect().get("/api/v1/keys")
    if as_json:
        print_json(found)
    elif not found["keys"]:
        note("There are no keys yet. Make one with `waybill keys create CALLER`.")
    else:
        print_table(["id", "caller", "role", "expires", "last used", "agents"], map(_row, found["keys"]))


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="From `waybill keys list`.")],
    cancel_tasks: CancelOption = False,
    as_json: JsonOption = False,
) -> None:
    """Revoke a key and end its open streams. Its caller's tasks stay."""
    if key_id.strip().startswith("wb_"):  # In a URL it would reach logs.
        raise Failure("That is the key itself. Give its id, from `waybill keys list`.")
    connect().request("DELETE", f"/api/v1/keys/{segment(key_id.lower())}", query={"cancelTasks": cancel_tasks or None})
    if as_json:
        print_json({"id": key_id, "revoked": True})
    else:
        say(f"Revoked {key_id}.")


@app.command()
def callers(as_json: JsonOption = False) -> None:
    """List the callers: those given a key, and those who have brought a token."""
    found = sorted(_callers(connect()), key=lambda caller: caller["label"])
    if as_json:
        print_json({"callers": found})
    else:
        rows = [(each["id"], each["label"], show_time(each["createdAt"]), each["issuer"] or "keys") for each in found]
        print_table(["id", "name", "since", "signs in with"], rows)


@app.command()
def erase(
    caller: Annotated[str, typer.Argument(help="A name or id from `waybill keys callers`.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Erase a caller for good: its keys, its tasks and its name."""
    client = connect()
    named = _callers(client, caller.strip()) if caller.strip() else []
    if len(named) > 1:
        raise Failure(f"{len(named)} callers are named {caller}. Give an id, from `waybill keys callers`.")
    if not yes:
        typer.confirm(f"Erase {caller!r} and all its tasks?", abort=True, err=True)
    caller_id = named[0]["id"] if named else caller
    client.delete(f"/api/v1/callers/{segment(caller_id)}")
    if as_json:
        print_json({"id": caller_id, "erased": True})
    else:
        say(f"Erased {caller}.")


def agent_names(given: list[str]) -> list[str]:
    return [name for each in given for name in each.lower().replace(",", " ").split()]


def _callers(client: GatewayClient, name: str | None = None) -> list[dict[str, Any]]:
    page = client.get("/api/v1/callers", name=name, limit=1000)
    found = list(page["callers"])
    while page["next"]:
        page = client.get("/api/v1/callers", name=name, limit=1000, cursor=page["next"])
        found += page["callers"]
    return found


def _row(key: dict[str, Any]) -> list[str]:
    expired = key["expiresAt"] and datetime.fromisoformat(key["expiresAt"]) <= datetime.now(UTC)
    return [
        key["id"],
        key["caller"],
        key["role"]
        + (", needs a parent" if key["requiresParent"] else "")
        + (f", acts for {key['actsFor']}" if key.get("actsFor") else "")
        + (f", in {key['workspace']}" if key.get("workspace") else ""),
        "expired" if expired else show_time(key["expiresAt"]) or "never",
        show_time(key["lastUsedAt"]) or "never",
        "all" if key["agents"] is None else ", ".join(key["agents"]) or "none",
    ]
