"""A `Call` to and from HTTP headers or gRPC metadata (spec 3.2.6). Names are in lower case."""

from collections.abc import Iterable, Mapping
from typing import Final

from a2a_wire.agent import Call
from a2a_wire.dialect import Dialect
from a2a_wire.dialects import DIALECTS
from a2a_wire.documents import quote
from a2a_wire.errors import InvalidParams

VERSION: Final = "a2a-version"
TRACE: Final = ("traceparent", "tracestate", "baggage")
LAST_EVENT_ID: Final = "last-event-id"
FIRST_EVENT_ID: Final = "first-event-id"
"""gRPC has no id per event, so a stream's initial metadata gives the first one's. The rest count up from it."""

_IDEMPOTENCY_KEY: Final = "idempotency-key"
_EXTENSIONS: Final = tuple(dict.fromkeys(name for dialect in DIALECTS for name in dialect.extension_headers))
_LISTS: Final = frozenset({*_EXTENSIONS, "tracestate", "baggage", "accept"})


def gather(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Joins the repeats of a header that is a list. Of any other, the first counts."""
    headers: dict[str, str] = {}
    for name, value in pairs:
        if name not in headers:
            headers[name] = value
        elif name in _LISTS:
            headers[name] += "," + value
    return headers


def event_id(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 18 else None


def read_extensions(headers: Mapping[str, str]) -> tuple[str, ...]:
    listed = [uri.strip() for name in _EXTENSIONS if name in headers for uri in headers[name].split(",")]
    return tuple(dict.fromkeys(filter(None, listed))) if listed else ()


def write_extensions(dialect: Dialect, extensions: tuple[str, ...]) -> dict[str, str]:
    listed = ",".join(filter(is_header_safe, extensions))
    return dict.fromkeys(dialect.extension_headers, listed) if listed else {}


def read_trace(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in TRACE if name in headers}


def read_call(dialect: Dialect, headers: Mapping[str, str]) -> Call:
    last_event_id = None
    if stated := headers.get(LAST_EVENT_ID, "").strip():
        last_event_id = event_id(stated)
        if last_event_id is None:
            raise InvalidParams(f"Last-Event-ID is {quote(stated)}. Send the id of the last event that you received.")
    return Call(
        version=dialect.version,
        extensions=read_extensions(headers),
        last_event_id=last_event_id,
        idempotency_key=headers.get(_IDEMPOTENCY_KEY, ""),
        trace=read_trace(headers),
        received=headers,
    )


def write_call(dialect: Dialect, call: Call) -> dict[str, str]:
    headers = {name: value for name, value in call.trace.items() if is_header_safe(value)}
    headers[VERSION] = dialect.version
    if call.headers:
        headers |= call.headers
    if call.extensions:
        headers |= write_extensions(dialect, call.extensions)
    if call.last_event_id is not None:
        headers[LAST_EVENT_ID] = str(call.last_event_id)
    if call.idempotency_key and is_header_safe(call.idempotency_key):
        headers[_IDEMPOTENCY_KEY] = call.idempotency_key
    return headers


def is_header_safe(value: str) -> bool:
    return value.isascii() and value.isprintable()
