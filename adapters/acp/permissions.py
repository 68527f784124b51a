"""A request for permission as a question, and the caller's answer as one of its options. No I/O."""

import json
from collections.abc import Sequence

from acp import schema

from a2a_wire.errors import InvalidParams
from a2a_wire.types import Message, Part
from adapters.acp.content import diff_part, diffs_in
from adapters.excerpts import line

_FIELD = "option"
_SHOWN = 4000


def question(call: schema.ToolCallUpdate, options: Sequence[schema.PermissionOption], cwd: str) -> list[Part]:
    """The form has no default. Its text says what would be done, and the data part has the whole tool call."""
    details = "".join(diff_part(edit, cwd).text or "" for edit in diffs_in(call))
    if call.raw_input and not (details and call.kind == "edit"):
        details = f"{json.dumps(call.raw_input, ensure_ascii=False)}\n{details}"
    if len(details) > _SHOWN:
        details = f"{details[:_SHOWN]}\n[{len(details) - _SHOWN:,} more characters are in the task's data part.]"
    what = line(call.title or "a tool call", 500) + (f" ({call.kind})" if call.kind else "")
    choice = {
        "type": "string",
        "title": "Permission",
        "enum": [option.option_id for option in options],
        "enumNames": [option.name for option in options],
    }
    data = {
        "requestedSchema": {"type": "object", "properties": {_FIELD: choice}, "required": [_FIELD]},
        "options": [option.model_dump(mode="json", by_alias=True, exclude_none=True) for option in options],
        "toolCall": call.model_dump(mode="json", by_alias=True, exclude_none=True),
    }
    text = "\n".join(filter(None, [f"Permission is needed for: {what}", details.rstrip(), _how(options)]))
    return [Part(text=text), Part(data=data)]


def chosen(message: Message, options: Sequence[schema.PermissionOption]) -> schema.PermissionOption:
    """Raises `InvalidParams` unless all of the answer names one option, by its id or its name."""
    found = {index for part in message.parts if part.text != "" for index in _named(_said(part), options)}
    if len(found) != 1 or (index := found.pop()) is None:
        raise InvalidParams(f"That is not one of the options. {_how(options)}")
    return options[index]


def _said(part: Part) -> object:
    if isinstance(part.data, dict):
        return part.data.get(_FIELD)
    return part.data if part.has_data else part.text


def _named(said: object, options: Sequence[schema.PermissionOption]) -> Sequence[int | None]:
    """The places of the options that it may mean, or else `None`. An exact id means only its own."""
    if not isinstance(said, str):
        return [None]
    exact = [index for index, option in enumerate(options) if option.option_id == said]
    near = [index for index, each in enumerate(options) if _plain(said) in map(_plain, (each.option_id, each.name))]
    return exact or near or [None]


def _plain(text: str) -> str:
    return " ".join(text.removeprefix("\ufeff").casefold().split())


def _how(options: Sequence[schema.PermissionOption]) -> str:
    listed = ", ".join(f"{line(option.name, 200)} ({line(option.option_id, 100)})" for option in options)
    return f"Answer with a name or an id: {listed}."
