"""Turns a capture into what may be stored: no credential and, where a policy screens results, none of their content."""

import base64
import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, Final

from a2a_wire.capture import Capture, RawFrame
from a2a_wire.documents import BOM, TooDeep
from a2a_wire.framing import framing_of
from a2a_wire.types import Role, TaskState
from foundation.outbound.auth_headers import PREFIX_LENGTH
from gateway.capture.credentials import CredentialFinder
from gateway.capture.views import WireBody, WireFrame, WireReply, WireRequest

BY_POLICY: Final = "A policy screens this agent's results."
AS_ECHO: Final = "It holds a credential, or part of one, that could not be cut out."

_HIDDEN: Final = "…"
_DEEPEST: Final = 12
_NEVER_CHUNKED: Final = frozenset({"parent", "url", "uri", "fileWithUri"})
"""Each holds a whole token or link, which would seem to run on into the next."""
_PROTOCOL_KEYS: Final = frozenset(
    """jsonrpc id result error code message msg task statusUpdate artifactUpdate kind taskId contextId messageId
    artifactId status state timestamp update role parts content text file raw url history artifact artifacts name append
    lastChunk final""".split()  # noqa: SIM905
)
_PROTOCOL_WORDS: Final = frozenset(
    {"2.0", "task", "message", "status-update", "artifact-update", "text", "file", "data", "user", "agent"}
    | {*Role, *TaskState, *(state.word for state in TaskState)}
)


def redacted_request(capture: Capture, finder: CredentialFinder) -> WireRequest:
    """Policies have been applied to a message before it is sent."""
    (body,) = _bodies([capture.request], finder)
    headers = finder.headers(capture.request_headers)
    return WireRequest(method=capture.method, url=finder.url(capture.url), headers=headers, body=body)


def redacted_reply(
    capture: Capture, frames: Sequence[RawFrame], finder: CredentialFinder, *, screened: bool
) -> WireReply | None:
    """A policy's match may be split over frames and calls, or be known to its server alone. So nothing is searched for
    it: a `screened` reply keeps only the protocol's own field names and words.
    """
    if capture.replied_after is None:
        return None
    headers = finder.headers(capture.reply_headers)
    if screened:
        headers = [(name, value) for name, value in headers if name.lower() in ("content-type", "grpc-status")]
    bodies = [_withheld(frame, BY_POLICY) for frame in frames] if screened else _bodies(frames, finder)
    shown = [
        WireFrame(
            **dict(body),
            seconds=round(frame.seconds, 4),
            repairs=list(frame.repairs),
            parsed=frame.is_parsed,
            omitted_before=capture.omitted if place == capture.omitted_after else 0,
        )
        for place, (frame, body) in enumerate(zip(frames, bodies, strict=True))
    ]
    return WireReply(seconds=round(capture.replied_after, 4), status=capture.status, headers=headers, frames=shown)


def _bodies(frames: Sequence[RawFrame], finder: CredentialFinder) -> list[WireBody]:
    bodies, split = [_body(frame, finder) for frame in frames], _with_split_credentials(frames, finder)
    return [
        _withheld(frame, AS_ECHO) if place in split or _has_escaped_credential(body, finder) else body
        for place, (frame, body) in enumerate(zip(frames, bodies, strict=True))
    ]


def _body(frame: RawFrame, finder: CredentialFinder) -> WireBody:
    is_cut = frame.size > len(frame.data)
    if frame.decode:
        data = _masked_protobuf(frame, finder)
        text = finder.text(_protobuf_as_json(frame))
    else:
        data = finder.without(frame.data)
        text = ""
    if is_cut:  # A secret that begins here is too short to have been recognised.
        data = data[:-PREFIX_LENGTH]
    if not frame.decode:
        text = data.decode(errors="ignore" if is_cut else "replace")
    is_text = not frame.decode and (is_cut or text.encode() == data)
    return WireBody(size=frame.size, text=text, base64=None if is_text else base64.b64encode(data).decode(), cut=is_cut)


def _masked_protobuf(frame: RawFrame, finder: CredentialFinder) -> bytes:
    """Each byte of a credential becomes a star, so that the message stays valid. Only decoding tells where one ends."""
    data = frame.data
    for _, text in _strings(_documents_of(frame)):
        for start, end in finder.spans(text):
            data = data.replace(text[start:end], b"*" * (end - start))
    masked = bytearray(data)
    for start, end in finder.spans(data):
        masked[start:end] = b"*" * (end - start)
    return bytes(masked)


def _protobuf_as_json(frame: RawFrame) -> str:
    """Empty if it cannot be decoded, as when it has been cut."""
    assert frame.decode is not None
    try:
        return json.dumps(frame.decode(frame.data), ensure_ascii=False)
    except (ValueError, TooDeep):
        return ""


def _has_escaped_credential(body: WireBody, finder: CredentialFinder) -> bool:
    return any(finder.spans(text) for _, text in _strings(_documents(body.text.encode())))


def _with_split_credentials(frames: Sequence[RawFrame], finder: CredentialFinder) -> set[int]:
    """The places of the frames that hold pieces of a credential, which shows when each field's values are joined."""
    by_key: defaultdict[str, list[tuple[int, bytes]]] = defaultdict(list)
    for place, frame in enumerate(frames):
        for key, text in _strings(_documents_of(frame)):
            by_key[key].append((place, text))
    places: set[int] = set()
    for key, pieces in by_key.items():
        if key in _NEVER_CHUNKED:
            continue
        ends = list(accumulate(len(text) for _, text in pieces))
        for start, end in finder.spans(b"".join(text for _, text in pieces)):
            if len(touched := pieces[bisect_right(ends, start) : bisect_left(ends, end) + 1]) > 1:
                places.update(place for place, _ in touched)
    return places


def _withheld(frame: RawFrame, why: str) -> WireBody:
    text = "\n".join(json.dumps(_outline(each, _DEEPEST), ensure_ascii=False) for each in _documents_of(frame))
    return WireBody(size=frame.size, text=text, withheld=why)


def _documents_of(frame: RawFrame) -> list[Any]:
    return _documents(_protobuf_as_json(frame).encode() if frame.decode else frame.data)


def _documents(data: bytes) -> list[Any]:
    """The JSON in some bytes of a body or a stream, where it is whole."""
    data, documents = data.removeprefix(BOM), []
    framer = framing_of("", data[:64], len(data) + 1)
    for frame in [*framer.feed(data), *framer.end()]:
        try:
            documents.append(json.loads(frame.data, strict=False))
        except (ValueError, RecursionError):
            continue
    return documents


def _strings(value: Any) -> Iterator[tuple[str, bytes]]:
    """Each with the key that it is under."""
    left = [("", value)]
    while left:
        key, value = left.pop()
        if isinstance(value, str):
            yield key, value.encode(errors="replace")
        elif isinstance(value, dict):
            left += reversed(value.items())
        elif isinstance(value, list):
            left += [(key, item) for item in reversed(value)]


def _outline(value: Any, depth: int) -> Any:
    if isinstance(value, dict) and depth:
        known = {key: _outline(inner, depth - 1) for key, inner in value.items() if key in _PROTOCOL_KEYS}
        return known if len(known) == len(value) else known | {_HIDDEN: _HIDDEN}
    if isinstance(value, list) and depth:
        return [_outline(item, depth - 1) for item in value]
    is_ours = value is None or isinstance(value, bool) or (isinstance(value, str) and value in _PROTOCOL_WORDS)
    return value if is_ours else _HIDDEN
