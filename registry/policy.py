"""Who may change what about an agent, and what its settings become. Each refusal is a `Problem`."""

from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from foundation.api import Problem
from foundation.callers import Caller
from registry.addresses import host_of, origin_of
from registry.backends import with_weights
from registry.records import AgentRecord
from registry.settings import ADDRESS_SETTINGS, SOURCES, AgentOptions, AgentSettings

PUBLISHER_AGENTS = 1000
_ADMINS_ONLY = frozenset({"retention_days", "pinned", "identity", "forward_headers"})
_CONTROLS = frozenset({"approval", "price_usd", "usage"})
_CHANGEABLE_BY_API = {
    "config": frozenset({"disabled"}),
    "catalog": frozenset(
        {
            "disabled",
            "follow",
            "extensions",
            "examples",
            "identity",
            "forward_headers",
            "idempotent",
            "own_contexts",
            "approval",
            "hold_cards",
            "pinned",
            "max_tasks",
            "queue_seconds",
            "capture_seconds",
            "price_usd",
            "usage",
            "workspace",
            "retention_days",
        }
    ),
}


def owned(caller: Caller, record: AgentRecord) -> AgentRecord:
    """A new record, with its owner. A publisher's agent belongs to the publisher's workspace, if it has one."""
    settings = record.settings
    if caller.is_admin:
        return record.replace(locked=_controls(settings))
    if len(caller.workspaces) > 1 and not settings.workspace:
        raise Problem(
            400, f"Say which of your workspaces owns the agent, as `workspace`: {', '.join(caller.workspaces)}."
        )
    owner = settings.workspace or caller.workspace or None
    return record.replace(publisher=caller.id, settings=settings.model_copy(update={"workspace": owner}))


def trusting(caller: Caller, record: AgentRecord, given: Set[str] = ADDRESS_SETTINGS) -> AgentRecord:
    """The record after this caller has given these settings. A host that an admin typed is exempt from `egress`."""

    def trusted(address: str | None) -> str | None:
        return host_of(address) if caller.is_admin and address else None

    if SOURCES & given:
        hosts = tuple(filter(None, (trusted(each.url) for each in record.settings.backends or ())))
        record = record.replace(trusted_host=trusted(record.settings.address), trusted_backend_hosts=hosts)
    if "endpoint" in given:
        record = record.replace(trusted_endpoint_host=trusted(record.settings.endpoint))
    return record


def check_options(caller: Caller, options: AgentOptions) -> None:
    if options.program:
        raise Problem(400, "A `command` starts a program, so it is accepted from the config file only.")
    if options.auth and (reason := options.auth.needs_config_file):
        raise Problem(400, f"{reason}, so it is accepted from the config file only.")
    if options.auth and options.auth.exchange and not caller.is_admin:
        raise Problem(403, "Only an admin may set `auth.exchange`, since it is sent callers' own tokens.")
    if not caller.is_admin and (reserved := [name for name in _ADMINS_ONLY if getattr(options, name)]):
        raise Problem(403, f"Only an admin may set {_listed(reserved)}.")
    if not caller.is_admin and options.workspace and options.workspace not in caller.workspaces:
        raise Problem(403, f"You are not in the workspace {options.workspace}, so you cannot give it an agent.")


def check_agent_limit(publisher: Caller, registered: Iterable[AgentRecord]) -> None:
    """Limits a publisher's agents, since every node holds every agent in memory."""
    if sum(record.publisher == publisher.id for record in registered) >= PUBLISHER_AGENTS:
        raise Problem(403, f"A publisher may have {PUBLISHER_AGENTS:,} agents. Remove one first, or ask an admin.")


def may_change(caller: Caller, record: AgentRecord, name: str) -> bool:
    """Whether a caller who manages the agent may give this setting any other value."""
    try:
        _check_change(caller, record, {name})
    except Problem:
        return False
    return caller.is_admin or name not in _ADMINS_ONLY


def check_removal(record: AgentRecord) -> None:
    if record.source != "api" and not record.retired:
        raise Problem(409, f"{_declared(record)}, and would come back. Disable it instead, or take it out there.")


def changed(caller: Caller, record: AgentRecord, options: AgentOptions) -> AgentRecord:
    """The record with the options that were given. Its card and its binding are still the old ones."""
    given = {name: getattr(options, name) for name in options.model_fields_set}
    if any(given.get(name) is not None for name in SOURCES):
        given = dict.fromkeys(SOURCES) | given
    differing = {name for name, value in given.items() if value != getattr(record.settings, name)}
    _check_change(caller, record, differing - _sharing(record, given))
    settings = _settings(dict(record.settings) | given)
    if "workspace" in differing and not (settings.workspace or caller.is_admin):
        raise Problem(403, f"Only an admin may take {record.name} out of its workspace, which opens it to others.")
    if settings.auth and "auth" not in given and not origins_of(settings) <= origins_of(record.settings):
        raise Problem(400, "A credential goes only where it was given for. Give `auth` again with this, or as null.")
    if settings.headers and "headers" not in given and not origins_of(settings) <= origins_of(record.settings):
        raise Problem(400, "Headers go only where they were given for. Give `headers` again with this, or as {}.")

    if caller.is_admin and (record.publisher or settings.workspace or record.source != "api"):
        undecided = {name for name in given if given[name] == AgentOptions.model_fields[name].default}
        record = record.replace(locked=record.locked.union(given) - undecided)
    if caller.is_admin and "workspace" in differing and record.source == "api" and not record.publisher:
        record = record.replace(locked=record.locked | _controls(settings))
    conformance = record.conformance if settings.same_address(record.settings) else None
    record = record.replace(settings=settings, conformance=conformance)
    return trusting(caller, record, given.keys() if caller.is_admin else differing)


def reweighted(caller: Caller, record: AgentRecord, weights: Mapping[str, int]) -> AgentRecord:
    """The record with these weights for its backends. A configured agent's may be set too, to roll a canary back."""
    _check_change(caller, record, set() if caller.is_admin else {"backends"})
    if caller.is_admin and (record.publisher or (record.settings.workspace and record.source == "api")):
        record = record.replace(locked=record.locked | {"backends"})
    return with_weights(record, weights)


def declared(record: AgentRecord, settings: AgentSettings) -> AgentRecord:
    """The record with the settings of its config table or catalog entry, except those that an admin has locked."""
    if settings.visibility == "public":  # Sharing an agent with a partner does not keep the file from publishing it.
        record = record.replace(locked=record.locked - {"visibility"})
    decided = {name: getattr(record.settings, name) for name in record.locked}
    return record.replace(settings=settings.model_copy(update=decided), retired=False)


def retired(record: AgentRecord) -> AgentRecord:
    return record.replace(retired=True, settings=record.settings.model_copy(update={"disabled": True}))


def _controls(settings: AgentSettings) -> frozenset[str]:
    """What a workspace's publishers must not undo about an agent that an admin has given it."""
    return frozenset(name for name in _ADMINS_ONLY | _CONTROLS if settings.workspace and getattr(settings, name))


def _sharing(record: AgentRecord, given: Mapping[str, Any]) -> set[str]:
    """A configured agent may be shared with partners, and taken back, though only the file can make it public."""
    private = "public" not in (record.settings.visibility, given.get("visibility"))
    return {"visibility"} if record.source == "config" and private else set()


def _check_change(caller: Caller, record: AgentRecord, names: set[str]) -> None:
    if record.retired:
        raise Problem(409, f"{record.name} has left the config file. Put it back there, or remove it.")
    if record.source != "api" and (closed := names - _CHANGEABLE_BY_API[record.source]):
        raise Problem(409, f"{_declared(record)}, so {_listed(closed)} cannot be changed here.")
    if not caller.is_admin and (decided := names & record.locked):
        raise Problem(403, f"An admin has decided {_listed(decided)} for {record.name}. Ask one to change it.")


def _settings(fields: dict[str, Any]) -> AgentSettings:
    try:
        return AgentSettings(**fields)
    except ValidationError as error:
        raise Problem.invalid(error) from None


def origins_of(settings: AgentSettings) -> set[str]:
    """Where these settings let a credential and headers go."""
    return {
        origin_of(address) for address in (*settings.addresses, settings.endpoint, *settings.auth_origins) if address
    }


def _declared(record: AgentRecord) -> str:
    place = f"the catalog {record.listing.catalog}" if record.listing else f"[agents.{record.name}] in the config file"
    return f"{record.name} comes from {place}"


def _listed(names: Collection[str]) -> str:
    return ", ".join(f"`{to_camel(name)}`" for name in sorted(names))
