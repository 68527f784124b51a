"""`waybill agents`: register, find and manage agents."""

import time
from collections.abc import Iterator
from typing import Annotated, TypeAlias

import typer

from waybill.cli.agent_input import Json, read_pairs, read_settings, read_sources, read_weights
from waybill.cli.agent_output import (
    next_step_for,
    origin_of,
    print_agent,
    print_backends,
    print_changes,
    report,
    state_of,
    warn_of_catalog,
)
from waybill.cli.conformance import VerboseOption, print_report
from waybill.client import GatewayClient, connect, segment
from waybill.terminal import CANNOT_RUN, Failure, JsonOption, note, print_json, print_table, say

app = typer.Typer(help="Register, find and manage agents.", no_args_is_help=True)

NameArgument: TypeAlias = Annotated[str, typer.Argument(metavar="NAME")]
FiltersOption: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(
        "--filter",
        metavar="KEY=VALUE",
        help="tag, media_type, capability, provider, health, signature, conformance, visibility, catalog or held.",
    ),
]
VersionOption: TypeAlias = Annotated[int | None, typer.Option(help="The held version that you looked at with `show`.")]
_SETTING_HELP = "A setting as in the config file, such as approval=true or auth.api_key=@key.txt (@ reads a file)."


@app.command()
def add(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="URL|FILE...", help="A host, a base URL, a card's URL or a card file. Several URLs are backends."
        ),
    ],
    name: Annotated[str | None, typer.Option(help="By default, made from the card.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Show its card, and list it, without a key.")] = False,
    bearer: Annotated[str | None, typer.Option(metavar="TOKEN|@FILE", help="The agent's own bearer token.")] = None,
    mcp: Annotated[bool, typer.Option("--mcp", help="The URL is an MCP server, to be offered as an agent.")] = False,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SETTING_HELP)] = None,
    as_json: JsonOption = False,
) -> None:
    """Register an agent."""
    given = [*(["visibility=public"] if public else []), *([f"auth.bearer={bearer}"] if bearer else [])]
    body = read_settings([*given, *(settings or [])], read_sources(sources, mcp=mcp))
    agent = connect().post("/api/v1/agents", body | ({"name": name} if name is not None else {}))
    report(agent, f"Registered {agent['name']} at {agent['url']}", as_json)
    if not as_json:
        note(next_step_for(agent))


@app.command("list")
def list_agents(filters: FiltersOption = None, as_json: JsonOption = False) -> None:
    """List the agents that you may use."""
    agents = list(_pages(connect(), read_pairs(filters)))
    if as_json:
        print_json({"agents": agents, "next": None})
    elif agents:
        rows = [(a["name"], state_of(a), a["visibility"], origin_of(a), a["card"]["description"]) for a in agents]
        print_table(["name", "state", "visibility", "from", "description"], rows)
    else:
        note("No agent matches." if filters else "No agents yet. Register one: waybill agents add URL")


@app.command()
def search(
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="What you need, in plain words.")],
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 10,
    filters: FiltersOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find agents for a job, best match first."""
    page = connect().request("GET", "/api/v1/agents", query=read_pairs(filters) | {"q": " ".join(text), "limit": limit})
    if as_json:
        print_json(page)
    elif page["agents"]:
        rows = [
            (a["name"], state_of(a), (a["match"] or {}).get("skill"), a["card"]["description"]) for a in page["agents"]
        ]
        print_table(["name", "state", "skill", "description"], rows)
    else:
        note("No agent matches. Try other words, or `waybill agents list`.")


@app.command()
def show(name: NameArgument, as_json: JsonOption = False) -> None:
    """Show an agent: its skills, health, backends, signature and whatever needs attention."""
    agent = connect().get(_path(name))
    if as_json:
        return print_json(agent)
    return print_agent(agent)


@app.command("set")
def change(
    name: NameArgument,
    settings: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...", help=_SETTING_HELP)],
    expected: Annotated[
        list[str] | None,
        typer.Option("--if", metavar="KEY=VALUE", help="Change nothing unless this setting still has this value."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Change an agent's settings."""
    body = read_settings(settings, {"ifSettings": read_settings(expected, {})} if expected else {})
    report(connect().patch(_path(name), body), f"Changed {name}.", as_json)


@app.command()
def weights(
    name: NameArgument,
    given: Annotated[
        list[str], typer.Argument(metavar="BACKEND=WEIGHT...", help="A backend's label or URL, as in v2=0.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Set the share of new conversations that backends get. Weight 0 drains one, or rolls a canary back."""
    agent = connect().post(_path(name) + "/weights", {"weights": read_weights(given)})
    report(agent, f"Changed {name}.", as_json)
    if not as_json:
        print_backends(agent["backends"])


@app.command()
def disable(name: NameArgument, as_json: JsonOption = False) -> None:
    """Refuse new tasks for an agent. Those that are running finish."""
    report(connect().patch(_path(name), {"disabled": True}), f"Disabled {name}.", as_json)


@app.command()
def enable(name: NameArgument, as_json: JsonOption = False) -> None:
    """Let a disabled agent take tasks again."""
    report(connect().patch(_path(name), {"disabled": False}), f"Enabled {name}.", as_json)


@app.command()
def refresh(name: NameArgument, as_json: JsonOption = False) -> None:
    """Fetch an agent's card again, and probe the agent."""
    agent = connect().post(_path(name) + "/refresh")
    report(agent, f"Refreshed {name}: {state_of(agent)}, with version {agent['cardVersion']} of its card.", as_json)


@app.command()
def versions(name: NameArgument, as_json: JsonOption = False) -> None:
    """Show how an agent's card has changed."""
    answer = connect().get(_path(name) + "/versions")
    if as_json:
        return print_json(answer)
    for each in answer["versions"]:
        say(f"Version {each['version']}, {each['state']}, seen {each['seenAt'][:19]}Z", bold=True)
        print_changes(each["changes"])
    return None


@app.command()
def approve(
    name: NameArgument,
    version: VersionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let the card that is held for an agent serve."""
    _decide(name, "approve", version, as_json)


@app.command()
def refuse(name: NameArgument, version: VersionOption = None, as_json: JsonOption = False) -> None:
    """Refuse the card that is held for an agent. The one that serves goes on serving."""
    _decide(name, "refuse", version, as_json)


@app.command()
def reconsider(name: NameArgument, as_json: JsonOption = False) -> None:
    """Take the refusal of a card back, so that it is held again."""
    agent = connect().post(_path(name) + "/reconsider")
    report(agent, f"Version {agent['held']['version']} of {name}'s card is held.", as_json)


@app.command()
def test(
    name: NameArgument,
    read_only: Annotated[bool, typer.Option("--read-only", help="Send the agent no message.")] = False,
    prompt: Annotated[str | None, typer.Option(help="What to say to the agent.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget earlier failures that are not judged again.")] = False,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Have the gateway run the conformance suite on an agent. Exits 1 if a MUST fails, 2 if it could not run."""
    from conformance.report import ConformanceReport

    client, path = connect(), _path(name) + "/conformance"
    run = client.post(path, {"readOnly": read_only, "prompt": prompt, "fresh": fresh})
    while run["state"] == "running":
        time.sleep(1)
        run = client.get(path)
    if run["report"]:
        print_report(ConformanceReport.model_validate(run["report"]), as_json=as_json, verbose=verbose)
    if run["state"] == "error":
        raise Failure(run["error"], CANNOT_RUN)
    raise typer.Exit(0 if run["state"] == "pass" else 1)


@app.command()
def remove(name: NameArgument, as_json: JsonOption = False) -> None:
    """Remove an agent. Its running tasks are cancelled, and their history stays."""
    connect().delete(_path(name))
    print_json({"name": name, "removed": True}) if as_json else say(f"Removed {name}.")


@app.command()
def catalogs(
    refresh: Annotated[bool, typer.Option("--refresh", help="Read each of them now.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the other organisations' catalogs that are followed."""
    client = connect()
    followed = client.get("/api/v1/catalogs")["catalogs"]
    if refresh:
        followed = [client.post(f"/api/v1/catalogs/{segment(each['name'])}/refresh") for each in followed]
    if as_json:
        return print_json({"catalogs": followed})
    if not followed:
        return note("No catalog is followed. Use `waybill partners accept`, or [catalogs.NAME] in the config file.")
    rows = [(each["name"], each["agents"], (each["readAt"] or "never")[:19], each["url"]) for each in followed]
    print_table(["name", "agents", "read", "url"], rows)
    for each in followed:
        warn_of_catalog(each)
    return None


@app.command()
def rotate_signing_key(
    overlap_days: Annotated[float, typer.Option(help="How long the old key signs too. 0 withdraws it at once.")] = 7,
    as_json: JsonOption = False,
) -> None:
    """Make a new key for signing the gateway's cards."""
    answer = connect().post("/api/v1/signing-keys", {"overlapDays": overlap_days})
    if as_json:
        return print_json(answer)
    return print_table(["key", "retires"], [(key["kid"], key["retiresAt"]) for key in answer["keys"]])


def _decide(name: str, act: str, version: int | None, as_json: bool) -> None:
    client = connect()
    if version is None and (held := client.get(_path(name))["held"]):
        version = held["version"]
        if not as_json:
            print_changes(held["changes"])
    agent = client.post(f"{_path(name)}/{act}", {"version": version})
    report(agent, f"Version {agent['cardVersion']} of {name}'s card is serving.", as_json)


def _path(name: str) -> str:
    return f"/api/v1/agents/{segment(name.lower())}"


def _pages(client: GatewayClient, query: Json) -> Iterator[Json]:
    cursor: str | None = ""
    while cursor is not None:
        page = client.request("GET", "/api/v1/agents", query=query | {"limit": 500, "cursor": cursor})
        yield from page["agents"]
        cursor = page["next"]
