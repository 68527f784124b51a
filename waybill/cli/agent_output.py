"""How `waybill agents` shows an agent."""

import json

from waybill.cli.agent_input import Json
from waybill.terminal import note, one_line, print_fields, print_json, print_table, say, warn

_WARNINGS_SHOWN = 8


def print_agent(agent: Json) -> None:
    card, health, signature, verdict = agent["card"], agent["health"], agent["signature"], agent["conformance"]
    auth = (agent["settings"] or {}).get("auth")
    interfaces = card["supportedInterfaces"]
    print_fields(
        {
            "Name": agent["name"],
            "Title": one_line(f"{card['name']} {card['version']}"),
            "Description": one_line(card["description"], 400),
            "URL": agent["url"],
            "State": state_of(agent) + (f", {health['latencyMs']:g} ms" if health["latencyMs"] is not None else ""),
            "Last error": health["lastError"] and one_line(f"{health['lastError']} {health['lastErrorAt'] or ''}"),
            "Visibility": agent["visibility"],
            "From": origin_of(agent),
            "Endpoints": "\n".join(one_line(" ".join(map(str, each.values()))) for each in interfaces),
            "Credential": auth and f"{', '.join(auth['kinds']) or 'a private CA'}, for {', '.join(auth['origins'])}",
            "Headers": ", ".join((agent["settings"] or {}).get("headers", ())),
            "Signature": signature["status"] + (f", by {one_line(signature['signer'])}" if signature["signer"] else ""),
            "Conformance": verdict and _verdict(verdict),
            "Repairs": ", ".join(f"{kind} ({count})" for kind, count in agent["repairs"].items()),
            "Skills": "\n".join(one_line(f"{each['id']}: {each['description']}", 160) for each in card["skills"]),
            "Examples": "\n".join(one_line(each, 160) for each in (agent["settings"] or {}).get("examples", ())),
        }
    )
    if agent.get("backends"):
        say("")
        print_backends(agent["backends"])
    if agent["held"]:
        say(f"\nVersion {agent['held']['version']} of the card is held:", bold=True)
        print_changes(agent["held"]["changes"])
        for warning in agent["held"]["warnings"]:
            warn(one_line(f"If it is approved: {warning}"))
    for warning in agent["warnings"]:
        warn(one_line(warning))


def print_backends(backends: list[Json]) -> None:
    total, rows = sum(each["weight"] or 0 for each in backends), list[tuple[object, ...]]()
    for each in backends:
        weight, ended, p95 = each["weight"], each["endedTasks"], each["p95Seconds"]
        rows.append(
            (
                each["url"],
                each["label"],
                "removed" if weight is None else f"{weight} ({weight / (total or 1):.0%})",
                each["health"],
                str(each["openTasks"]),
                f"{each['failureRate']:.1%} of {ended}" if ended else None,
                None if p95 is None else f"{p95:.2f} s",
            )
        )
        rows += [
            (f"at {replica['address']}", None, None, replica["health"], str(replica["openTasks"]), None, None)
            for replica in each["replicas"]
        ]
    print_table(["backend", "label", "weight", "health", "open", "failed", "p95"], rows)


def next_step_for(agent: Json) -> str:
    """Whether a send would work, as far as the probe could tell, and what to do next."""
    name, state = agent["name"], agent["health"]["state"]
    if state in ("down", "refused"):
        return f"A send would fail now. When that is put right, check it: waybill agents refresh {name}"
    return ("It answered a probe. " if state == "up" else "") + f'Try it: waybill send {name} "Hello"'


def state_of(agent: Json) -> str:
    return "disabled" if agent["disabled"] else str(agent["health"]["state"])


def _verdict(verdict: Json) -> str:
    passed = "partial pass" if verdict["partial"] else "pass"
    outcome = passed if verdict["passed"] else f"fail: {', '.join(verdict['failed'])}"
    return f"{outcome} ({'read-only, ' if verdict['readOnly'] else ''}card version {verdict['cardVersion']})"


def origin_of(agent: Json) -> str:
    return str(agent["origin"]["origin"] if agent["origin"] else agent["source"])


def report(agent: Json, done: str, as_json: bool) -> None:
    if as_json:
        return print_json(agent)
    say(done)
    for warning in agent["warnings"][:_WARNINGS_SHOWN]:
        warn(one_line(warning))
    if more := agent["warnings"][_WARNINGS_SHOWN:]:
        note(f"And {len(more)} more: waybill agents show {agent['name']}")
    return None


def print_changes(changes: list[Json]) -> None:
    for each in changes:
        for sign, value, color in (("-", each["old"], "red"), ("+", each["new"], "green")):
            if value is not None:
                say("  " + one_line(f"{sign} {each['path']}: {json.dumps(value, ensure_ascii=False)}"), color=color)


def warn_of_catalog(catalog: Json) -> None:
    skipped = (f"{each['identifier']}: {each['reason']}" for each in catalog["skipped"])
    for problem in filter(None, [catalog["error"], *skipped]):
        warn(one_line(f"{catalog['name']}: {problem}"))
