"""Messages as tool calls and replies to forms, and a tool's results and questions as parts. No I/O."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from mcp import types
from pydantic import ValidationError
from pydantic_core import from_json

from a2a_wire.documents import MAX_VALUES, TooManyValues, count_values, standard_base64
from a2a_wire.errors import InvalidParams, Unreadable
from a2a_wire.types import Message, Part
from adapters.excerpts import line
from adapters.servers.card import HOW_TO_CHOOSE, properties_of, required_of, signature
from adapters.servers.schemas import ValueSchema

_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_KINDS: Mapping[object, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}


class ToolChoice(NamedTuple):
    tool: str
    arguments: dict[str, Any]


def choose(message: Message, tools: Mapping[str, types.Tool], default: str | None) -> ToolChoice | list[Part]:
    """The call that a message asks for, or else the question to ask back. Arguments never imply a tool."""
    named = next((found for found in _objects(message) if "tool" in found), None)
    if named is None:
        tool = tools.get(default) if default else next(iter(tools.values())) if len(tools) == 1 else None
        only_text = all(part.text is not None for part in message.parts)
        if tool and only_text and (argument := _sole_string(tool)):
            return ToolChoice(tool.name, {argument: _text(message)})
        problem = "Which tool?"
    elif not isinstance(named["tool"], str) or named["tool"] not in tools:
        problem = f"There is no tool {line(str(named['tool']), 80)!r}."
    elif not isinstance(arguments := named.get("arguments") or {}, dict):
        problem = "`arguments` must be an object."
    else:
        return ToolChoice(named["tool"], ValueSchema(tools[named["tool"]].input_schema).with_integers(arguments))
    menu = "\n".join(f"- {signature(tool)} {line(tool.description or '', 200)}".rstrip() for tool in tools.values())
    schemas = [{"tool": tool.name, "inputSchema": tool.input_schema} for tool in tools.values()]
    return [Part(text=f"{problem} {HOW_TO_CHOOSE}\n{menu}"), Part(data={"tools": schemas})]


def parts_of(result: types.CallToolResult) -> list[Part]:
    parts = [_part(block) for block in result.content]
    return parts if result.structured_content is None else [*parts, Part(data=result.structured_content)]


def question(asked: types.ElicitRequestParams) -> list[Part]:
    if isinstance(asked, types.ElicitRequestURLParams):
        return [Part(text=f"{asked.message}\nOpen {asked.url} and then reply."), Part(data={"url": asked.url})]
    fields = properties_of(asked.requested_schema)
    how = f"\nAnswer with a JSON object of: {', '.join(fields)}." if len(fields) > 1 else ""
    return [Part(text=asked.message + how), Part(data={"requestedSchema": asked.requested_schema})]


def required_url_elicitations(error: types.ErrorData) -> list[types.ElicitRequestURLParams]:
    if error.code == types.URL_ELICITATION_REQUIRED:
        with contextlib.suppress(ValidationError):
            return types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
    return []


def reply(message: Message, asked: types.ElicitRequestParams) -> types.ElicitResult:
    """Raises `InvalidParams` for an answer that does not fit the form, so that the question stands."""
    given = next(iter(_objects(message)), None)
    fields = properties_of(asked.requested_schema) if isinstance(asked, types.ElicitRequestFormParams) else {}
    if given in ({"action": "decline"}, {"action": "cancel"}) and "action" not in fields:
        return types.ElicitResult(action=given["action"])
    if isinstance(asked, types.ElicitRequestURLParams):
        return types.ElicitResult(action="accept")
    required, form = asked.requested_schema.get("required") or [], ValueSchema(asked.requested_schema)
    if not fields:
        return _confirmation(_text(message).strip().lower(), given)
    if given is None:
        names = list(fields) if len(fields) == 1 else required
        if len(names) != 1 or not (text := _text(message)):
            raise InvalidParams(f"Answer with a JSON object of: {', '.join(fields)}.")
        given = {names[0]: _typed(text, form.field(str(names[0])).sole_type)}
    given = form.with_integers(given)
    if missing := [str(name) for name in required if name not in given]:
        raise InvalidParams(f"The answer lacks {', '.join(missing)}.")
    for name, value in given.items():
        _check(name, value, fields)
    try:
        return types.ElicitResult(action="accept", content=given)
    except ValidationError:
        raise InvalidParams("An answer holds only text, numbers, booleans and lists of text.") from None


def _confirmation(words: str, given: object) -> types.ElicitResult:
    """A form with no fields is accepted only by a plain yes, or by an empty object with no other words."""
    agreed = True if given == {} and words in ("", "{}") else _YES_OR_NO.get(words)
    if agreed is None:
        raise InvalidParams("Answer yes or no.")
    return types.ElicitResult(action="accept", content={}) if agreed else types.ElicitResult(action="decline")


def _check(name: str, value: object, fields: Mapping[str, Mapping[str, object]]) -> None:
    if name not in fields:
        raise InvalidParams(f"The form has no field {line(name, 80)!r}. It has {', '.join(fields)}.")
    kind, options = str(fields[name].get("type")), fields[name].get("enum")
    if kind in _KINDS and type(value) not in _KINDS[kind]:
        raise InvalidParams(f"{name} must be of type {kind}.")
    if isinstance(options, list) and value not in options:
        raise InvalidParams(f"{name} must be one of {', '.join(map(str, options))}.")


def _typed(text: str, kind: str | None) -> object:
    if kind == "boolean":
        return _YES_OR_NO.get(text.strip().lower(), text)
    if kind in ("integer", "number", "array"):
        with contextlib.suppress(ValueError):
            return _json_in(text)
    return text


def _json_in(text: str) -> Any:
    """Raises `ValueError` for what is not JSON, or holds too many values."""
    try:
        count_values(data := text.encode(), MAX_VALUES)
    except TooManyValues:
        raise ValueError("too many values") from None
    return from_json(data, allow_inf_nan=False)


def _text(message: Message) -> str:
    return "\n".join(part.text for part in message.parts if part.text)


def _objects(message: Message) -> list[dict[str, Any]]:
    """The JSON objects in a message: its data parts, then its texts."""
    values = [part.data for part in message.parts if part.has_data]
    for part in message.parts:
        with contextlib.suppress(ValueError):
            values.append(_json_in((part.text or "").removeprefix("\ufeff")))
    return [value for value in values if isinstance(value, dict)]


def _sole_string(tool: types.Tool) -> str | None:
    names = required_of(tool) or list(properties_of(tool.input_schema))
    return (
        names[0] if len(names) == 1 and ValueSchema(tool.input_schema).field(names[0]).sole_type == "string" else None
    )


def _part(block: types.ContentBlock) -> Part:
    match block:
        case types.TextContent():
            return Part(text=block.text)
        case types.ImageContent() | types.AudioContent():
            return Part(raw=_base64(block.data), media_type=block.mime_type)
        case types.ResourceLink():
            return Part(url=block.uri, filename=block.name, media_type=block.mime_type or "")
    resource = block.resource
    about: dict[str, Any] = {"media_type": resource.mime_type or "", "metadata": {"uri": resource.uri}}
    if isinstance(resource, types.TextResourceContents):
        return Part(text=resource.text, **about)
    return Part(raw=_base64(resource.blob), filename=resource.uri.rpartition("/")[2], **about)


def _base64(text: str) -> str:
    if (standard := standard_base64(text)) is None:
        raise Unreadable("The tool's result holds a file that is not in base64.")
    return standard
