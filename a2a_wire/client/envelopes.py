"""Parses a frame, and takes its results out of their JSON-RPC envelopes. No I/O."""

import json
from collections.abc import Iterator
from typing import Any, Final

from a2a_wire.agent import Call
from a2a_wire.client.failures import classify_error, error_in
from a2a_wire.client.transport import Link, SizeLimit
from a2a_wire.documents import Document, TooDeep, TooManyValues, parse, quote
from a2a_wire.errors import InternalError, LinkBroken, Unreadable
from a2a_wire.framing import Frame
from a2a_wire.v1 import EVENTS
from agent_cards.model import JSONRPC

_KEEP_ALIVES: Final = frozenset(
    {b"ping", b"heartbeat", b"keepalive", b"keep-alive", b"open", b"connected", b"done", b"end", b"close"}
)
"""Names and contents of SSE events that only keep a stream alive, or mark its start or end."""
_RESULT_KEYS: Final = frozenset({"result", "Result", "status", "artifact", "parts", *EVENTS})


def results_in(frame: Frame, link: Link, call: Call, limit: SizeLimit, *, lists: bool) -> Iterator[Any]:
    """`lists`: a JSON array is one result, and not a stream of them."""
    try:
        values = _values(frame.data, link, call, limit.values)
    except TooManyValues:
        raise limit.too_many_values() from None
    except TooDeep:
        raise link.too_deep() from None
    except ValueError as error:
        if frame.event == b"error":
            raise InternalError(quote(frame.data) if frame.data else "The agent reported an error.") from None
        if frame.event in _KEEP_ALIVES or frame.data.lower().strip(b"[]") in _KEEP_ALIVES:
            link.report(call, "chatter")
            return
        if frame.unfinished:
            raise LinkBroken("The agent's stream ended in the middle of an event.") from None
        raise Unreadable(f"The agent's reply is not JSON ({error}). It sent: {quote(frame.data)}") from None
    for value in values:
        if frame.event == b"error" and not (type(value) is dict and _holds_result(value)):
            raise classify_error(error_in(value, 200) or InternalError(quote(value)))
        if frame.event in _KEEP_ALIVES and not (type(value) is dict and (_holds_result(value) or value.get("error"))):
            link.report(call, "chatter")
        elif type(result := _open(value, link, call)) is list and not lists:
            link.report(call, "framing")
            yield from (_open(item, link, call) for item in result) if result is value else result
        else:
            yield result


def _holds_result(value: Document) -> bool:
    """Whether the value holds an A2A result, as even an event named `done` or `error` may."""
    return any(isinstance(value.get(key), dict | list) and value[key] for key in _RESULT_KEYS)


def _values(text: bytes, link: Link, call: Call, most: int) -> list[Any]:
    try:
        value = parse(text, link.max_depth, most)
    except ValueError:
        return _loose_values(text, link, call, most)
    if type(value) is str and value.startswith("{"):
        link.report(call, "encoding")  # Serialised twice.
        return [parse(value.encode(), link.max_depth, most)]
    return [value]


def _loose_values(text: bytes, link: Link, call: Call, most: int) -> list[Any]:
    """Parses near-JSON: several values in a row, a raw line break in a string, or half of a surrogate pair."""
    source = text.decode().strip()
    decoder = json.JSONDecoder(strict=False)
    values: list[Any] = []
    position = 0
    while position < len(source):
        if len(values) == most:
            raise TooManyValues
        try:
            value, position = decoder.raw_decode(source, position)
        except RecursionError:
            raise TooDeep from None
        # JavaScript leaves half a pair behind where it cuts a string inside an emoji. UTF-8 has no way to hold it.
        written = json.dumps(value, ensure_ascii=False, allow_nan=False)
        whole = written.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        values.append(parse(whole.encode(), link.max_depth))
        while source[position : position + 1].isspace():
            position += 1
    if not values:
        raise ValueError("it is empty")
    link.report(call, "framing" if len(values) > 1 else "encoding")
    return values


def _open(value: Any, link: Link, call: Call) -> Any:
    enveloped = link.dialect.binding == JSONRPC
    if type(value) is not dict:
        return value
    if "result" in value and not value.get("error") and type(value.get("status")) is not dict:
        if not enveloped or len(value) != 3 or "jsonrpc" not in value:
            link.report(call, "envelope")
        return value["result"]
    if (value.get("error") or value.get("Error")) and not _holds_result(value):
        raise classify_error(error_in(value, 200) or InternalError(quote(value)))
    if enveloped:
        link.report(call, "envelope")
    return value
