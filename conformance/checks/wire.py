"""Checks of envelopes and spelling, on every reply that the probes received."""

import json

from conformance.checks.check import Needs, expect, must, require, should
from conformance.evidence import Evidence, Probe, Skip
from conformance.protocol import JSONRPC, REST, Error, Op
from conformance.shapes import Rule
from conformance.views import at

_HTTP = (JSONRPC, REST)


@must(
    "interface.reachable",
    ("8.3.1", "5.6.2"),
    "Each declared interface answers at its URL, in the binding and version declared.",
    fix="Serve the interface at that URL, or correct the card.",
    needs=Needs.READ_ONLY,
)
def reachable(seen: Evidence) -> None:
    require(not seen.absent, seen.stopped, seen.probes.get(Probe.GET_UNKNOWN))
    if not seen.usable:
        raise Skip(seen.stopped)


@must(
    "interface.answers",
    ("3.3.2", "7"),
    "Every request gets a reply or an error.",
    fix="Answer each request, with an error if need be, instead of hanging or dropping the connection.",
    needs=Needs.READ_ONLY,
)
def answers(seen: Evidence) -> None:
    for each in seen.log:
        # Work may simply be slow, and a subscription may be quiet.
        still_working = each.timed_out and each.call.op.sends
        require(
            not each.failure or still_working or each.frames, f"{each.subject} got no answer: {each.failure}.", each
        )


@must(
    "interface.operations",
    ("3.1", "11.1.2"),
    "The core operations exist: send, get, cancel and, in 1.0, list.",
    fix="Implement the operation, under the name or path in the spec's method table.",
    needs=Needs.READ_ONLY,
)
def operations(seen: Evidence) -> None:
    for each in seen.any_of(Probe.GET_UNKNOWN, Probe.CANCEL_UNKNOWN, Probe.LIST, Probe.SEND):
        unsupported = each.call.op is Op.LIST and each.named_as(Error.UNSUPPORTED_OPERATION)
        missing = seen.lacks_operation(each) or unsupported
        require(not missing, f"{each.call.op} is not implemented at this URL: it got {each.summary}.", each)


@must(
    "http.media-type",
    ("9.1", "3.2"),
    "Replies are labelled application/json, in JSON-RPC and in 0.3's HTTP+JSON.",
    fix="Set Content-Type on every reply, errors included.",
    needs=Needs.READ_ONLY,
    bindings=_HTTP,
)
def media_type(seen: Evidence) -> None:
    if seen.interface.binding == REST and not seen.interface.legacy:
        raise Skip("HTTP+JSON 1.0 only advises a media type: see http.a2a-media-type.")
    for each in seen.answers:
        if not each.call.op.streams and each.frames and each.frames[0].text:
            require(each.media_type == "application/json", f"Content-Type is {each.media_type or 'missing'}.", each)


@should(
    "http.a2a-media-type",
    ("11.1", None),
    "HTTP+JSON answers in application/a2a+json.",
    fix="Answer in application/a2a+json, at least to callers who ask for it.",
    needs=Needs.READ_ONLY,
    bindings=[REST],
)
def a2a_media_type(seen: Evidence) -> None:
    for each in seen.any_of(Probe.GET_UNKNOWN, Probe.LIST, Probe.SEND, Probe.GET):
        require(each.media_type == "application/a2a+json", f"Content-Type is {each.media_type or 'missing'}.", each)


@must(
    "data.readable",
    ("14.1.1", "11.1.5"),
    "Every reply and event is valid JSON in UTF-8 or, over gRPC, the declared protobuf message.",
    fix="Use a standard serialiser: no NaN, no byte order mark, one JSON value to a body or event.",
    needs=Needs.READ_ONLY,
)
def readable(seen: Evidence) -> None:
    for each in seen.answers:
        for frame in each.frames:
            bodiless = each.call.op is Op.PUSH_DELETE and seen.interface.binding == REST and not frame.text
            require(bodiless or not frame.problem, f"The parser cannot read the reply ({frame.problem}).", each)


@must(
    "jsonrpc.envelope",
    ("9.1", "6.11.2"),
    'A JSON-RPC reply says "jsonrpc": "2.0" and holds a result or an error, never both.',
    fix="Wrap every reply, and every event of a stream, in a JSON-RPC 2.0 response object.",
    needs=Needs.READ_ONLY,
    bindings=[JSONRPC],
)
def envelope(seen: Evidence) -> None:
    for each in seen.answers:
        for body in (frame.json for frame in each.frames if not frame.problem):
            require(at(body, "jsonrpc") == "2.0", 'The reply lacks "jsonrpc": "2.0".', each)
            require(("result" in body) != ("error" in body), "The reply needs exactly one of result and error.", each)


@must(
    "jsonrpc.id",
    ("9.1", "6.11.2"),
    "A JSON-RPC reply carries the id of its request, or null if that could not be read.",
    fix="Copy the request's id, with its type, into every reply and every event.",
    needs=Needs.READ_ONLY,
    bindings=[JSONRPC],
)
def same_id(seen: Evidence) -> None:
    for each in seen.answers:
        wanted = None if each is seen.probes.get(Probe.NOT_JSON) else each.request_id or 1
        allowed = (wanted, None) if each is seen.probes.get(Probe.NOT_A_REQUEST) else (wanted,)
        for frame in each.frames:
            if isinstance(frame.json, dict):
                require("id" in frame.json, "The reply has no id.", each)
                found = frame.json["id"]
                require(found in allowed, f"The reply's id is {json.dumps(found)}, not {json.dumps(wanted)}.", each)


@must(
    "jsonrpc.parse-error",
    ("9.5", "8.1"),
    "A body that is not JSON gets error -32700.",
    fix="Catch the parser's failure and answer with a JSON-RPC error.",
    needs=Needs.READ_ONLY,
    bindings=[JSONRPC],
)
def parse_error(seen: Evidence) -> None:
    expect(seen[Probe.NOT_JSON], Error.PARSE_ERROR, sent="A body that is not JSON")


@must(
    "jsonrpc.invalid-request",
    ("9.5", "8.1"),
    "JSON that is not a request gets error -32600.",
    fix="Validate the envelope before looking the method up.",
    needs=Needs.READ_ONLY,
    bindings=[JSONRPC],
)
def invalid_request(seen: Evidence) -> None:
    expect(seen[Probe.NOT_A_REQUEST], Error.INVALID_REQUEST, sent="A request with no method")


@must(
    "jsonrpc.unknown-method",
    ("9.5", "8.1"),
    "An unknown method gets error -32601.",
    fix="Answer -32601 for any method outside the spec's table.",
    needs=Needs.READ_ONLY,
    bindings=[JSONRPC],
)
def unknown_method(seen: Evidence) -> None:
    expect(seen[Probe.UNKNOWN_METHOD], Error.METHOD_NOT_FOUND, sent="A made-up method")


@must(
    "jsonrpc.invalid-params",
    ("9.5", "8.1"),
    "A call without a required parameter gets error -32602; in 1.0, a missing task id may count as unknown.",
    fix="Validate parameters before using them, and answer -32602.",
    needs=Needs.READ_ONLY,
    bindings=[JSONRPC],
)
def invalid_params(seen: Evidence) -> None:
    # ProtoJSON reads a missing id as an empty one, and 5.7 only advises refusing that as invalid.
    also = () if seen.interface.legacy else (Error.TASK_NOT_FOUND,)
    expect(seen[Probe.BAD_PARAMS], Error.INVALID_PARAMS, *also, sent="GetTask with no id")


def _keeps(seen: Evidence, rule: Rule) -> None:
    judged = [each for each in seen.answers if not each.call.body]
    seen.some((each for each in judged if each.events), "The agent returned no task or message.")
    for each in judged:
        for violation, transcript in each.violations:
            require(violation.rule is not rule, f"In the result of {each.call.op}, {violation.text}.", transcript)


@must(
    "data.required",
    ("5.7", "11.1.5"),
    "Required fields are present, and required lists are not empty.",
    fix="Set the field on every such object.",
)
def required(seen: Evidence) -> None:
    _keeps(seen, Rule.REQUIRED)


@must(
    "data.types",
    ("4", "11.1.5"),
    "Each field has the type that the data model gives it.",
    fix="Write the field with its declared type; bytes are base64. In 0.3, leave a field out instead of writing null.",
    bindings=_HTTP,
)
def types(seen: Evidence) -> None:
    _keeps(seen, Rule.TYPE)


@must(
    "data.camel-case",
    ("5.5", "11.1.5"),
    "Field names are camelCase.",
    fix="Serialise with JSON names, not the proto's or the language's own.",
    bindings=_HTTP,
)
def camel_case(seen: Evidence) -> None:
    _keeps(seen, Rule.NAME)


@must(
    "data.enums",
    ("5.5", "11.1.5"),
    "States and roles are spelled as the version in use spells them.",
    fix="Write TASK_STATE_WORKING and ROLE_AGENT in 1.0, and working and agent in 0.3's JSON-RPC.",
)
def enums(seen: Evidence) -> None:
    _keeps(seen, Rule.ENUM)


@must(
    "data.one-of",
    ("4.1.6", "6.5"),
    "A part, a reply and an event each hold exactly one of their alternatives.",
    fix='In 1.0 wrap results, as in {"task": …}; in 0.3\'s JSON-RPC name them with "kind".',
)
def one_of(seen: Evidence) -> None:
    _keeps(seen, Rule.ONE_OF)


@must(
    "data.timestamps",
    ("5.6.1", "6.2"),
    "Timestamps are ISO 8601; in 1.0, in UTC with a Z.",
    fix="Convert to UTC and write Z, not +00:00 or nothing.",
    bindings=_HTTP,
)
def timestamps(seen: Evidence) -> None:
    stamped = (event for each in seen.log for event in each.events if at(event.body, "status", "timestamp"))
    seen.some(stamped, "No status had a timestamp.")
    _keeps(seen, Rule.TIMESTAMP)


@should(
    "data.unknown-fields",
    ("5.7", None),
    "A request's unknown fields are ignored.",
    fix="Parse requests leniently, so that callers on a later version still work.",
    needs=Needs.READ_ONLY,
    bindings=_HTTP,
)
def unknown_fields(seen: Evidence) -> None:
    plain, extended = seen[Probe.CANCEL_UNKNOWN], seen[Probe.UNKNOWN_FIELD]
    require(plain.outcome == extended.outcome, f"An extra field turned the reply into {extended.summary}.", extended)
