"""Turns the forms on an agent's page into changes. Each form sends what it showed, and only what differs is saved."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic.alias_generators import to_camel

from foundation.api import Problem
from foundation.callers import Caller
from foundation.credentials import REVEAL, Credential
from foundation.schema import now_us
from registry import policy
from registry.addresses import origin_of, typed_url
from registry.records import AgentRecord
from registry.settings import AgentSettings
from registry.views import shown_settings
from waybill.console.visit import Visit

SWITCHES = {
    "approval": "A person approves each task",
    "hold_cards": "Hold every change of its card",
    "pinned": "Always list it as an MCP tool",
    "visibility": "Publish its card to anyone",
    "disabled": "Refuse new tasks",
}
_SECRETS = {
    "bearer": ("a bearer token", ""),
    "apiKey": ("an API key", "value"),
    "basic": ("a new password", "password"),
    "oauth": ("a new client secret", "clientSecret"),
    "exchange": ("a new client secret", "clientSecret"),
}
"""For each kind of credential: how the form offers it, and the field that holds its secret."""
_NEED_ONLY_A_SECRET = ("bearer", "apiKey")
_HIDDEN_QUERY = "?…"


@dataclass(frozen=True)
class SettingsForms:
    switches: dict[str, tuple[str, bool]]
    """The label and the state of each that the caller may change."""
    addresses: list[str]
    credentials: dict[str, str]
    was: dict[str, Any]
    """The settings as the forms show them, before anything that was typed."""
    can_remove: bool
    speaks_a2a: bool
    """Otherwise it has no wire to capture, and the conformance suite is not offered."""


def forms(visit: Visit, record: AgentRecord) -> SettingsForms:
    """After a refusal, they have the person's own changes on top of the settings as they are now."""
    now, source = shown_settings(record), _address_setting(record.settings)
    was = {name: now[name] for name in (*map(to_camel, SWITCHES), source, "auth")}
    mine = _switched(visit) if visit.typed("act") == "configure" else {}
    addresses = _addresses(source, now[source]) if policy.may_change(visit.caller, record, source) else []
    if visit.typed("act") == "connect" and _moved(visit, source):
        addresses = [visit.typed(f"address-{number}") for number in range(len(addresses))]
        if not (visit.refusal and "changed" in visit.refusal.members):  # Else the person has now been told.
            was[source] = _was(visit)[source]
    held = record.settings.auth.kinds if record.settings.auth else []
    offered = {kind: label for kind, (label, _) in _SECRETS.items() if kind in (*_NEED_ONLY_A_SECRET, *held)}
    return SettingsForms(
        switches={
            name: (label, _is_on((was | mine)[to_camel(name)]))
            for name, label in SWITCHES.items()
            if policy.may_change(visit.caller, record, name)
        },
        addresses=addresses,
        credentials=offered if policy.may_change(visit.caller, record, "auth") and not record.settings.program else {},
        was=was,
        can_remove=record.source == "api" or record.retired,
        speaks_a2a=record.settings.local is None,
    )


def switch_changes(visit: Visit, record: AgentRecord) -> dict[str, Any]:
    now, switched = shown_settings(record), _switched(visit)
    if switched.get("visibility") == "internal" and any(holder.organisation for holder in key_holders(visit, record)):
        switched["visibility"] = "partners"  # Or it would leave their catalogs too.
    return _unless_changed(visit, {name: value for name, value in switched.items() if value != now[name]})


def key_holders(visit: Visit, record: AgentRecord) -> list[Caller]:
    """The caller of each working key that names the agent."""
    keys = [key for key in visit.site.keys.all() if not key.is_expired(now_us())]
    return [key.caller for key in keys if record.id in (key.caller.agent_id, *(key.agents or {}).values())]


def connection_changes(visit: Visit, record: AgentRecord) -> dict[str, Any]:
    settings, kind, secret = record.settings, visit.typed("auth"), visit.typed_secret()
    source, changes = _address_setting(settings), dict[str, Any]()
    moved = _moved(visit, source)
    if moved:
        changes[source] = _at(settings, source, moved)
    new_origin = next(_new_origins(settings, moved), "")
    if kind in _SECRETS and secret:
        changes["auth"] = _with_secret(settings.auth, kind, secret, is_moving=bool(new_origin))
    elif secret or kind in _SECRETS:
        raise Problem(400, "Choose what kind of credential this is." if secret else "Type the new credential.")
    elif settings.auth and (kind == "none" or new_origin):
        changes["auth"] = None
    if new_origin and settings.headers:
        changes["headers"] = {}
    if lost := list(_lost(settings, changes)):
        what = " and ".join(lost)
        if new_origin:
            warning = f"Its {what} cannot follow it to {new_origin}: a secret goes only where it was given for."
            visit.warn(f"{warning} The agent may then refuse every call.", "Move it all the same")
        else:
            visit.warn(f"This deletes its {what}. The agent may then refuse every call.", "Save all the same")
    return _unless_changed(visit, changes)


def new_credential(kind: str, secret: str) -> dict[str, Any]:
    return _with_secret(None, kind if kind in _NEED_ONLY_A_SECRET else "bearer", secret, is_moving=False)


def _was(visit: Visit) -> dict[str, Any]:
    try:
        was = json.loads(visit.typed("was") or "{}")
    except (ValueError, RecursionError):
        was = None
    return was if isinstance(was, dict) else {}


def _unless_changed(visit: Visit, changes: dict[str, Any]) -> dict[str, Any]:
    read = {name: value for name, value in _was(visit).items() if name in changes}
    return changes | {"ifSettings": read} if changes else {}


def _is_on(value: object) -> bool:
    return value in (True, "public")


def _switched(visit: Visit) -> dict[str, Any]:
    """The switches that the form showed, and that the person has flipped."""
    was, flipped = _was(visit), dict[str, Any]()
    for name in SWITCHES.keys() & visit.ticked("shown"):
        if (key := to_camel(name)) in was and (on := bool(visit.typed(name))) != _is_on(was[key]):
            flipped[key] = ("public" if on else "internal") if name == "visibility" else on
    return flipped


def _address_setting(settings: AgentSettings) -> str:
    return "endpoint" if settings.card is not None else settings.source


def _addresses(source: str, value: Any) -> list[str]:
    """The URLs in a setting as the API shows it. A program has none."""
    if source in ("url", "endpoint"):
        return [value or ""]
    tables = value if isinstance(value, list) else [value]
    return [table["url"] for table in tables if isinstance(table, dict) and table.get("url")]


def _moved(visit: Visit, source: str) -> dict[int, str]:
    """The addresses that the person has edited, by their place in the form."""
    was = _was(visit)
    shown = enumerate(_addresses(source, was[source]) if source in was else [])
    return {
        at: typed
        for at, url in shown
        if f"address-{at}" in visit.form and (typed := visit.typed(f"address-{at}")) != url
    }


def _at(settings: AgentSettings, source: str, moved: dict[int, str]) -> Any:
    """The setting with these addresses. A table keeps all else that it holds."""
    if any(_HIDDEN_QUERY in url for url in moved.values()):
        raise Problem(400, "The address has a query that is not shown, since it may be a secret. Type it in full.")
    if source != "endpoint" and not all(moved.values()):
        raise Problem(400, "The address must be filled in.")
    value = settings.model_dump(mode="json", include={source}, context=REVEAL)[source]
    if isinstance(value, list):
        return [table | {"url": moved.get(at, table["url"])} for at, table in enumerate(value)]
    return value | {"url": moved[0]} if isinstance(value, dict) else moved[0] or None


def _new_origins(settings: AgentSettings, moved: dict[int, str]) -> Iterator[str]:
    for url in filter(None, moved.values()):
        try:
            origin = origin_of(typed_url(url))
        except ValueError as error:
            raise Problem(400, f"The address {error}.") from None
        if origin not in policy.origins_of(settings):
            yield origin


def _with_secret(auth: Credential | None, kind: str, secret: str, *, is_moving: bool) -> dict[str, Any]:
    """The credential with a new secret. What the form does not show stays, but no other secret follows a move."""
    old = auth.model_dump(mode="json", exclude_none=True, context=REVEAL) if auth else {}
    field = _SECRETS[kind][1]
    if is_moving:
        kept = {"tls": {"ca": ca}} if (ca := old.get("tls", {}).get("ca")) else {}
    else:
        kept = old if kind in old else {name: old[name] for name in old.keys() & {"tls"}}
    return kept | {kind: old.get(kind, {}) | {field: secret} if field else secret}


def _lost(settings: AgentSettings, changes: dict[str, Any]) -> Iterator[str]:
    if "auth" in changes and settings.auth:
        if changes["auth"] is None:
            yield "credential"
        else:
            kept = {*changes["auth"], *(["mtls"] if "cert" in changes["auth"].get("tls", {}) else [])}
            if gone := [kind for kind in settings.auth.kinds if kind not in kept]:
                yield f"present credential ({', '.join(gone)})"
    if "headers" in changes:
        yield "headers"
