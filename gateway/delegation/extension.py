"""The delegation extension, `urn:waybill:delegation:v1`: the documented keys of `metadata.waybill`."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Final, Literal, TypeAlias

from pydantic import ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

from a2a_wire.errors import InvalidParams
from a2a_wire.types import Metadata, Model, SendRequest
from foundation.validation import BoundedModel

KEY: Final = "waybill"
PERSON: Final = "human"
"""Stands for a person where an agent's name is expected."""

MOST_DOLLARS: Final = 1e9
MOST_QUANTITY: Final = 10**15

DelegationKind: TypeAlias = Literal["subtask", "handoff", "workflow_step"]
Dollars: TypeAlias = Annotated[float, Field(ge=0, le=MOST_DOLLARS)]
Quantity: TypeAlias = Annotated[int, Field(ge=0, le=MOST_QUANTITY)]
Prose: TypeAlias = Annotated[str, Field(max_length=2000)]
ShortName: TypeAlias = Annotated[str, Field(min_length=1, max_length=200)]
Fallbacks: TypeAlias = Annotated[tuple[ShortName, ...], Field(max_length=10)]


class _ExtensionModel(Model, BoundedModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Budget(_ExtensionModel):
    model_config = ConfigDict(extra="forbid")  # A misspelt limit would be no limit.

    usd: Dollars | None = None
    tokens: Quantity | None = None
    tasks: Quantity | None = None


class Usage(_ExtensionModel):
    usd: Dollars | None = None
    tokens: Quantity | None = None


class Handoff(_ExtensionModel):
    to: ShortName
    context: Literal["full", "summary", "none"] = "full"
    summary: str = ""


class DelegationRequest(_ExtensionModel):
    """What a caller may send with a message."""

    parent: Annotated[str, Field(max_length=8192)] = ""
    kind: DelegationKind = "subtask"
    reason: Prose = ""
    stop_condition: Prose = ""
    deadline_seconds: Annotated[float, Field(ge=0, le=1e9)] | None = None
    budget: Budget = Budget()
    max_depth: Quantity | None = None
    max_children: Quantity | None = None
    result_schema: dict[str, Any] | bool | None = None
    fallback: Fallbacks = ()
    handoff: Handoff | None = None
    if_seq: Quantity | None = None
    backend: SkipJsonSchema[Prose] = ""
    unknown_keys: SkipJsonSchema[tuple[str, ...]] = ()
    """Set by `read_request`."""


class AgentReport(_ExtensionModel):
    """What an agent may send with an event."""

    usage: Usage | None = None
    handoff: Handoff | None = None
    fallback: Fallbacks = ()
    unknown_keys: SkipJsonSchema[tuple[str, ...]] = ()
    """Set by `read_report`."""


def _keys_of(*models: type[Model]) -> frozenset[str]:
    return frozenset(key for model in models for name in model.model_fields for key in (name, to_camel(name)))


NO_REQUEST: Final = DelegationRequest()

_MOST_UNKNOWN_KEYS = 10
_FIRST_MESSAGE_KEYS = ("budget", "deadline_seconds", "max_depth", "max_children", "result_schema", "backend")
# A message or an event may be a copy of one of ours, or come from another gateway.
_WRITTEN_BY_GATEWAYS = frozenset({"terminationReason", "activeAgent", "agent", "answeredBy", "error", "warnings"})
_REQUEST_KEYS = _keys_of(DelegationRequest) | _WRITTEN_BY_GATEWAYS
_REPORT_KEYS = _REQUEST_KEYS | _keys_of(AgentReport)
_NESTED_KEYS = {"usage": _keys_of(Usage), "handoff": _keys_of(Handoff)}


def read_request(request: SendRequest) -> DelegationRequest:
    """From the message's metadata, or else the request's. Raises `InvalidParams`."""
    for metadata in (request.message.metadata, request.metadata):
        if metadata and (keys := metadata.get(KEY)) is not None:
            try:
                return DelegationRequest.model_validate(keys).replace(unknown_keys=_unknown(keys, _REQUEST_KEYS))
            except ValidationError as error:
                raise InvalidParams(describe(error)) from None
    return NO_REQUEST


def read_report(*places: Metadata | None) -> AgentReport | None:
    """Merges what an event's metadata and its message's hold. Raises `ValidationError` for a malformed key."""
    if not any(places):
        return None
    keys = {k: v for place in places if place and isinstance(place.get(KEY), dict) for k, v in place[KEY].items()}
    return AgentReport.model_validate(keys).replace(unknown_keys=_unknown(keys, _REPORT_KEYS)) if keys else None


def warnings_about(unknown_keys: tuple[str, ...], sender: str) -> tuple[str, ...]:
    return tuple(
        f"{sender} sent metadata.{KEY}.{key}, which is not a key that the gateway reads, so it has no effect."
        for key in unknown_keys
    )


def request_warnings(request: SendRequest, asked: DelegationRequest, *, follows_up: bool) -> tuple[str, ...]:
    """A sentence for each key that has no effect, because it is unknown or is not read where it was sent."""
    if asked is NO_REQUEST:
        return ()
    misplaced: dict[str, str] = {}
    if not follows_up:
        misplaced = dict.fromkeys(("handoff", "if_seq"), "on a follow-up")
    elif not asked.parent:  # Another gateway sends its token and its remaining limits with every message.
        misplaced = dict.fromkeys(_FIRST_MESSAGE_KEYS, "on a task's first message")
    if follows_up and not asked.handoff:
        misplaced["fallback"] = "on a task's first message or with a handoff"
    warnings = [
        f"The caller sent metadata.{KEY}.{to_camel(name)}, which is read only {where}, so it has no effect here."
        for name, where in misplaced.items()
        if getattr(asked, name) != getattr(NO_REQUEST, name)
    ]
    inner, outer = ((metadata or {}).get(KEY) for metadata in (request.message.metadata, request.metadata))
    if inner is not None and outer and outer != inner:
        warnings.append(
            f"The caller sent metadata.{KEY} on the message and on the request. Only the message's is read."
        )
    return (*warnings_about(asked.unknown_keys, "The caller"), *warnings)


def _unknown(keys: Metadata, known: frozenset[str]) -> tuple[str, ...]:
    def paths() -> Iterator[str]:
        for key, value in keys.items():
            if key not in known:
                yield key[:64]
            elif key in _NESTED_KEYS and isinstance(value, dict):
                yield from (f"{key}.{inner[:64]}" for inner in value if inner not in _NESTED_KEYS[key])

    return tuple(islice(paths(), _MOST_UNKNOWN_KEYS))


def describe(error: ValidationError) -> str:
    first = error.errors()[0]
    unknown = "A budget has only usd, tokens and tasks" if first["type"] == "extra_forbidden" else ""
    return f"{'.'.join(['metadata', KEY, *map(str, first['loc'])])[:200]}: {unknown or first['msg']}."


def without_ours(metadata: Metadata | None) -> Metadata | None:
    """The same object if it has no `waybill` key, so that `is` tells whether anything was dropped."""
    if not metadata or KEY not in metadata:
        return metadata
    return {key: value for key, value in metadata.items() if key != KEY} or None
