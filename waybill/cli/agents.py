"""`waybill agents`: register, find and manage agents."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from waybill.cli.client import Client, connect, segment
from waybill.cli.output import Failure, JsonOption, note, one_line, print_fields, print_json, print_table, say, warn

app = typer.Typer(help="Register, find and manage agents.", no_args_is_help=True)

Json: TypeAlias = dict[str, Any]
Name: TypeAlias = Annotated[str, typer.Argument(metavar="NAME")]
Filters: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(
        "--filter",
        metavar="KEY=VALUE",
        help="tag, media_type, capability, provider, health, signature, conformance, visibility, catalog or held.",
    ),
]
_SETTING_HELP = "A setting as in the config file, such as approval=true or auth.api_key=@key.txt (@ reads a file)."
_WARNINGS_SHOWN = 8


@app.command()
def add(
    source: Annotated[str, typer.Argument(metavar="URL|FILE", help="A host, a base URL, a card's URL or a card file.")],
    name: Annotated[str | None, typer.Option(help="By default, made from the card.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Show its card, and list it, without a key.")] = False,
    bearer: Annotated[str | None, typer.Option(metavar="TOKEN|@FILE", help="The agent's own bearer token.")] = None,
    mcp: Annotated[bool, typer.Option("--mcp", help="The URL is an MCP server, to be offered as an agent.")] = False,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SETTING_HELP)] = None,
    as_json: JsonOption = False,
) -> None:
    """Register an agent."""
    given = [*(["visibility=public"] if public else []), *([f"auth.bearer={bearer}"] if bearer else [])]
    body = _settings([*given, *(settings or [])], {"mcp": {"url": source}} if mcp else _source(source))
    agent = connect().post("/api/v1/agents", body | ({"name": name} if name is not None else {}))
    _report(agent, f"Registered {agent['name']} at {agent['url']}", as_json)
    if not as_json:
        note(f'Try it: waybill send {agent["name"]} "Hello"')


@app.command("list")
def list_agents(filters: Filters = None, as_json: JsonOption = False) -> None:
    """List the agents that you may use."""
    agents = list(_pages(connect(), _pairs(filters)))
    if as_json:
        print_json({"agents": agents, "next": None})
    elif agents:
        rows = [(a["name"], _state(a), a["visibility"], _origin(a), a["card"]["description"]) for a in agents]
        print_table(["name", "state", "visibility", "from", "description"], rows)
    else:
        note("No agent matches." if filters else "No agents yet. Register one: waybill agents add URL")


@app.command()
def search(
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="What you need, in plain words.")],
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 10,
    filters: Filters = None,
    as_json: JsonOption = False,
) -> None:
    """Find agents for a job, best match first."""
    page = connect().request("GET", "/api/v1/agents", query=_pairs(filters) | {"q": " ".join(text), "limit": limit})
    if as_json:
        print_json(page)
    elif page["agents"]:
        rows = [
            (a["name"], _state(a), (a["match"] or {}).get("skill"), a["card"]["description"]) for a in page["agents"]
        ]
        print_table(["name", "state", "skill", "description"], rows)
    else:
        note("No agent matches. Try other words, or `waybill agents list`.")


@app.command()
def show(name: Name, as_json: JsonOption = False) -> None:
    """Show an agent: its skills, health, signature and whatever needs attention."""
    agent = connect().get(_path(name))
    if as_json:
        return print_json(agent)
    card, health, signature, verdict = agent["card"], agent["health"], agent["signature"], agent["conformance"]
    auth = (agent["settings"] or {}).get("auth")
    interfaces = card["supportedInterfaces"]
    print_fields(
        {
            "Name": agent["name"],
            "Title": one_line(f"{card['name']} {card['version']}"),
            "Description": one_line(card["description"], 400),
            "URL": agent["url"],
            "State": _state(agent) + (f", {health['latencyMs']:g} ms" if health["latencyMs"] is not None else ""),
            "Last error": health["lastError"] and one_line(f"{health['lastError']} {health['lastErrorAt'] or ''}"),
            "Visibility": agent["visibility"],
            "From": _origin(agent),
            "Endpoints": "\n".join(one_line(" ".join(map(str, each.values()))) for each in interfaces),
            "Credential": auth and f"{', '.join(auth['kinds']) or 'a private CA'}, for {', '.join(auth['origins'])}",
            "Signature": signature["status"] + (f", by {one_line(signature['signer'])}" if signature["signer"] else ""),
            "Conformance": verdict and _verdict(verdict),
            "Repairs": ", ".join(f"{kind} ({count})" for kind, count in agent["repairs"].items()),
            "Skills": "\n".join(one_line(f"{each['id']}: {each['description']}", 160) for each in card["skills"]),
        }
    )
    if agent["held"]:
        say(f"\nVersion {agent['held']['version']} of the card is held:", bold=True)
        _print_changes(agent["held"]["changes"])
    for warning in agent["warnings"]:
        warn(one_line(warning))
    return None


@app.command("set")
def change(
    name: Name,
    settings: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...", help=_SETTING_HELP)],
    as_json: JsonOption = False,
) -> None:
    """Change an agent's settings."""
    _report(connect().patch(_path(name), _settings(settings, {})), f"Changed {name}.", as_json)


@app.command()
def disable(name: Name, as_json: JsonOption = False) -> None:
    """Refuse new tasks for an agent. Those that are running finish."""
    _report(connect().patch(_path(name), {"disabled": True}), f"Disabled {name}.", as_json)


@app.command()
def enable(name: Name, as_json: JsonOption = False) -> None:
    """Let a disabled agent take tasks again."""
    _report(connect().patch(_path(name), {"disabled": False}), f"Enabled {name}.", as_json)


@app.command()
def refresh(name: Name, as_json: JsonOption = False) -> None:
    """Fetch an agent's card again, and probe the agent."""
    agent = connect().post(_path(name) + "/refresh")
    _report(agent, f"Refreshed {name}: {_state(agent)}, with version {agent['cardVersion']} of its card.", as_json)


@app.command()
def versions(name: Name, as_json: JsonOption = False) -> None:
    """Show how an agent's card has changed."""
    answer = connect().get(_path(name) + "/versions")
    if as_json:
        return print_json(answer)
    for each in answer["versions"]:
        say(f"Version {each['version']}, {each['state']}, seen {each['seenAt'][:19]}Z", bold=True)
        _print_changes(each["changes"])
    return None


@app.command()
def approve(
    name: Name,
    version: Annotated[int | None, typer.Option(help="The held version that you looked at with `show`.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Let the card that is held for an agent serve."""
    client = connect()
    if version is None and (held := client.get(_path(name))["held"]):
        version = held["version"]
        if not as_json:
            _print_changes(held["changes"])
    agent = client.post(_path(name) + "/approve", {"version": version})
    _report(agent, f"Version {agent['cardVersion']} of {name}'s card is serving.", as_json)


@app.command()
def test(
    name: Name,
    read_only: Annotated[bool, typer.Option("--read-only", help="Send the agent no message.")] = False,
    prompt: Annotated[str | None, typer.Option(help="What to say to the agent.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Have the gateway run the conformance suite on an agent. Exits 1 if a MUST fails, 2 if it could not run."""
    client, path = connect(), _path(name) + "/conformance"
    run = client.post(path, {"readOnly": read_only, "prompt": prompt})
    while run["state"] == "running":
        time.sleep(1)
        run = client.get(path)
    if run["state"] == "error":
        raise Failure(run["error"], exit_code=2)
    report = run["report"]
    if as_json:
        print_json(report)
    else:
        if failed := [check for check in report["checks"] if check["verdict"] == "fail"]:
            print_table(["failed", "level", "detail"], [(each["id"], each["level"], each["detail"]) for each in failed])
        for remark in report["notes"]:
            note(remark)
        counts = ", ".join(f"{count} {standing}" for standing, count in report["counts"].items() if count)
        say(f"{name}: {run['state']} ({counts}). Messages sent: {report['messagesSent']}.", bold=True)
    raise typer.Exit(0 if run["state"] == "pass" else 1)


@app.command()
def remove(name: Name, as_json: JsonOption = False) -> None:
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
        return note("No catalog is followed. Add [catalogs.NAME] to the config file.")
    rows = [(each["name"], each["agents"], (each["readAt"] or "never")[:19], each["url"]) for each in followed]
    print_table(["name", "agents", "read", "url"], rows)
    for each in followed:
        for problem in filter(None, [each["error"], *(f"{s['identifier']}: {s['reason']}" for s in each["skipped"])]):
            warn(one_line(f"{each['name']}: {problem}"))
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


def _path(name: str) -> str:
    return f"/api/v1/agents/{segment(name.lower())}"


def _pages(client: Client, query: Json) -> Iterator[Json]:
    cursor: str | None = ""
    while cursor is not None:
        page = client.request("GET", "/api/v1/agents", query=query | {"limit": 500, "cursor": cursor})
        yield from page["agents"]
        cursor = page["next"]


def _source(text: str) -> Json:
    from os.path import isfile

    looks_like_a_file = text.startswith((".", "/", "~")) or ("/" not in text and text.lower().endswith(".json"))
    if "://" in text or not (looks_like_a_file or isfile(text)):  # noqa: PTH113 (Path.is_file raises on a long name.)
        return {"url": text}
    from agent_cards.document import Unusable, parse

    try:
        card = parse(Path(text).expanduser().read_bytes())
    except OSError as error:
        raise Failure(f"Cannot read {text}: {error.strerror}. Give a card file, or the agent's URL.") from None
    except Unusable as error:
        raise Failure(f"{text} is not an agent card: {error}.") from None
    if not isinstance(card, dict):
        raise Failure(f"{text} is not an agent card, which is one JSON object.")
    return {"card": card}


def _pairs(texts: list[str] | None) -> Json:
    pairs = [text.partition("=") for text in texts or ()]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise Failure("Write each as KEY=VALUE, as in visibility=public.")
    return {key.strip().replace("-", "_"): value for key, _, value in pairs}


def _settings(texts: list[str], body: Json) -> Json:
    for path, text in _pairs(texts).items():
        *tables, key = path.split(".")
        table = body
        for each in tables:
            if not isinstance(table := table.setdefault(each, {}), dict):
                raise Failure(f"{path} is set twice. Give the table whole, or key by key.")
        table[key] = _value(text, is_text=tables[:1] == ["auth"] and key != "scopes")
    return body


def _value(text: str, *, is_text: bool) -> Any:
    """JSON if it reads as that, except for a secret, which may happen to be all digits."""
    if text.startswith("@"):
        try:
            return Path(text[1:]).expanduser().read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise Failure(f"Cannot read {text[1:]}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise Failure(f"{text[1:]} is not UTF-8 text. Save it as that.") from None
    try:
        return text if is_text else json.loads(text, parse_constant=str)
    except ValueError:
        return text


def _state(agent: Json) -> str:
    return "disabled" if agent["disabled"] else str(agent["health"]["state"])


def _verdict(verdict: Json) -> str:
    outcome = "pass" if verdict["passed"] else f"fail: {', '.join(verdict['failed'])}"
    return f"{outcome} ({'read-only, ' if verdict['readOnly'] else ''}card version {verdict['cardVersion']})"


def _origin(agent: Json) -> str:
    return str(agent["origin"]["origin"] if agent["origin"] else agent["source"])


def _report(agent: Json, done: str, as_json: bool) -> None:
    if as_json:
        return print_json(agent)
    say(done)
    for warning in agent["warnings"][:_WARNINGS_SHOWN]:
        warn(one_line(warning))
    if more := agent["warnings"][_WARNINGS_SHOWN:]:
        note(f"And {len(more)} more: waybill agents show {agent['name']}")
    return None


def _print_changes(changes: list[Json]) -> None:
    for each in changes:
        for sign, value, color in (("-", each["old"], "red"), ("+", each["new"], "green")):
            if value is not None:
                say("  " + one_line(f"{sign} {each['path']}: {json.dumps(value, ensure_ascii=False)}"), color=color)
