"""`waybill partners`: share agents with another organisation, and use theirs."""

import sys
from pathlib import Path
from typing import Annotated, Any, TypeAlias
from urllib.parse import urlsplit

import typer

from registry.addresses import is_loopback
from waybill.cli.agent_input import read_file
from waybill.cli.agent_output import warn_of_catalog
from waybill.cli.keys import CancelOption, agent_names
from waybill.cli.times import show_time
from waybill.client import connect, segment
from waybill.terminal import Failure, JsonOption, note, print_json, print_table, say, warn

app = typer.Typer(help="Share agents with another organisation, and use theirs.", no_args_is_help=True)

PartnerArgument: TypeAlias = Annotated[str, typer.Argument(metavar="NAME", help="What the partner is called here.")]


@app.command()
def invite(
    name: PartnerArgument,
    agents: Annotated[list[str], typer.Option("--agent", metavar="NAME", help="An agent to share. Repeatable.")],
    key: Annotated[bool, typer.Option("--key", help="They do not run Waybill: give a key and a catalog URL.")] = False,
    ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="This gateway's private CA, for the code to carry.")
    ] = None,
    renew: Annotated[bool, typer.Option("--renew", help="NAME is or was a partner: give it a new key.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a code for another gateway to accept. It is good once, for a day."""
    body = {"name": _name(name), "agents": agent_names(agents), "key": key, "renew": renew}
    made = connect().post("/api/v1/partners", body | ({"ca": read_file(str(ca))} if ca else {}))
    address = urlsplit(made["catalogUrl"])
    if is_loopback(address.hostname or ""):
        warn(f"Only this machine can reach {address.netloc}. For a partner elsewhere, set `public_url` first.")
    elif address.scheme == "http":
        warn("`public_url` is not https, so the partner's key and messages can be read on their way.")
    if as_json:
        return print_json(made)
    if key:
        note(f"Give {made['name']} this catalog URL and this key, which is not shown again.")
        return say(f"{made['catalogUrl']}\n{made['key']}")
    note(f"Send {made['name']} this code privately, for `waybill partners accept CODE`. It is good once, for a day.")
    return say(made["code"])


@app.command()
def accept(
    code: Annotated[str, typer.Argument(help="From `waybill partners invite`. @FILE reads a file, and - the input.")],
    name: Annotated[
        str | None, typer.Option(help="What their agents' names start with here. By default, made from their host.")
    ] = None,
    ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Their private CA, if the code does not carry it.")
    ] = None,
    identity: Annotated[
        str | None, typer.Option(metavar="signed|pseudonymous", help="Tell their agents which of your users is asking.")
    ] = None,
    approval: Annotated[
        bool | None, typer.Option("--approval/--no-approval", help="A person approves each task for their agents.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Accept an invitation. Their agent A becomes NAME-A here."""
    given = {
        "code": sys.stdin.read() if code == "-" else read_file(code[1:]) if code.startswith("@") else code,
        "name": name and _name(name),
        "ca": read_file(str(ca)) if ca else None,
        "identity": identity and identity.lower(),
        "approval": approval,
    }
    client = connect()
    catalog = client.post("/api/v1/catalogs", {field: value for field, value in given.items() if value is not None})
    if as_json:
        return print_json(catalog)
    names = [each["name"] for each in client.get("/api/v1/agents", catalog=catalog["name"], limit=1000)["agents"]]
    say(f"Paired with {catalog['url']} as {catalog['name']}. Its agents here: {', '.join(names) or 'none yet'}.")
    return warn_of_catalog(catalog)


@app.command("list")
def list_partners(as_json: JsonOption = False) -> None:
    """List the partners that use your agents, and those whose agents you use."""
    partners, catalogs = _both_ways()
    if as_json:
        return print_json({"partners": partners, "catalogs": catalogs})
    if not (partners or catalogs):
        return note("There are no partners yet. Invite one with `waybill partners invite NAME --agent AGENT`.")
    rows = [
        *(
            (each["name"], "uses yours", each["state"], show_time(each["lastUsedAt"]), ", ".join(each["agents"]))
            for each in partners
        ),
        *(
            (each["name"], "shares theirs", "failing" if each["error"] else "active", "", each["agents"])
            for each in catalogs
        ),
    ]
    print_table(["name", "partner", "state", "last call", "agents"], rows)
    for each in catalogs:
        warn_of_catalog(each)
    return None


@app.command("set")
def set_agents(
    name: PartnerArgument,
    agents: Annotated[list[str] | None, typer.Option("--agent", metavar="NAME", help="Share just these.")] = None,
    add: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Share this agent too.")] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Stop sharing this agent.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Change which agents a partner may use. It needs no new secret."""
    if not (agents or add or drop):
        raise Failure("Say what to change, with --agent, --add or --drop.")
    client, dropped = connect(), set(agent_names(drop or []))
    found = [each for each in client.get("/api/v1/partners")["partners"] if each["name"] == _name(name)]
    if not found:
        raise Failure(f"No agents are shared with a partner named {name}. `waybill partners list` shows them.")
    wanted = {*(agent_names(agents) if agents else found[0]["agents"]), *agent_names(add or [])}
    if unknown := dropped - wanted:
        raise Failure(f"{', '.join(sorted(unknown))} is not shared with {name}. `waybill partners list` shows what is.")
    partner = client.patch(f"/api/v1/partners/{segment(_name(name))}", {"agents": sorted(wanted - dropped)})
    if as_json:
        return print_json(partner)
    return say(f"{partner['name']} may use {', '.join(partner['agents']) or 'no agent'}.")


@app.command()
def remove(name: PartnerArgument, cancel_tasks: CancelOption = False, as_json: JsonOption = False) -> None:
    """End a partnership, both ways: revoke their key, and remove the agents that came from them."""
    client, name = connect(), _name(name)
    invited, followed = (any(each["name"] == name for each in found) for found in _both_ways())
    if not (invited or followed):
        raise Failure(f"No partner is named {name}. `waybill partners list` shows them.")
    if invited:
        client.request("DELETE", f"/api/v1/partners/{segment(name)}", query={"cancelTasks": cancel_tasks})
    if followed:
        client.delete(f"/api/v1/catalogs/{segment(name)}")
    if as_json:
        print_json({"name": name, "removed": True})
    else:
        say(f"Removed {name}.")


def _both_ways() -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    client = connect()
    partners, catalogs = client.get("/api/v1/partners")["partners"], client.get("/api/v1/catalogs")["catalogs"]
    return partners, [each for each in catalogs if each["source"] == "api"]


def _name(typed: str) -> str:
    return typed.strip().lower()
