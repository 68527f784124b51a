"""The form of errors, and versions."""

import json

from conformance.checks.check import Needs, expect, must, require, should
from conformance.evidence import Evidence, Probe, Skip
from conformance.exchange import ErrorReply, ProbeExchange
from conformance.protocol import ERROR_DOMAIN, GRPC, JSONRPC, REST, Error
from conformance.views import at, text_at

_A2A_ERRORS = (
    *(Probe.GET_UNKNOWN, Probe.CANCEL_UNKNOWN, Probe.SUBSCRIBE_UNKNOWN, Probe.PUSH_GET_UNKNOWN, Probe.VERSION_UNKNOWN),
    *(Probe.CANCEL_FINISHED, Probe.SUBSCRIBE_FINISHED, Probe.SEND_FINISHED, Probe.SEND_UNKNOWN_TASK),
)
"""Probes whose proper answer is one of A2A's own errors."""


def _refusals(exchanges: list[ProbeExchange]) -> list[tuple[ProbeExchange, ErrorReply]]:
    if found := [(each, each.refusal) for each in exchanges if each.refusal]:
        return found
    raise Skip("The agent returned no such error.")


@must(
    "error.form",
    ("3.3.2", "6.12"),
    "An error has a code and a message, where the binding puts them.",
    fix='Answer {"error": {"code": …, "message": "…"}}; in HTTP+JSON the code is the HTTP status.',
    needs=Needs.READ_ONLY,
)
def form(seen: Evidence) -> None:
    binding = seen.interface.binding
    if seen.interface.legacy and binding != JSONRPC:
        raise Skip("0.3 gives errors no form in this binding.")
    for each, refusal in _refusals(seen.answers):
        error = at(each.frames[-1].json, "error") if each.frames else None
        if binding != GRPC:
            require(isinstance(error, dict), "The reply has no error object.", each)
            require(type(at(error, "code")) is int, "The error's code is not an integer.", each)
            require(at(error, "code") == refusal.code, f"The error's code is not the status, {refusal.code}.", each)
        require(refusal.message if binding == GRPC else text_at(error, "message"), "The error has no message.", each)


@must(
    "error.details",
    ("3.3.2", None),
    "An error's details are a list of objects, each with an @type.",
    fix="Put further facts in a list of typed objects, such as google.rpc.ErrorInfo, or leave them out.",
    needs=Needs.READ_ONLY,
    bindings=(JSONRPC, REST),
)
def details(seen: Evidence) -> None:
    for each, refusal in _refusals([each for each in seen.answers if each.refusal and each.refusal.details]):
        typed = isinstance(refusal.details, list) and all(text_at(detail, "@type") for detail in refusal.details)
        require(typed, "The error's details are not a list of objects with an @type.", each)


def _named(seen: Evidence) -> None:
    a2a = [error for error in Error if error.is_a2a]
    # A bare 400 could be a mere validation error, so only the probes that call for an A2A error count.
    for each, refusal in _refusals([each for each in seen.any_of(*_A2A_ERRORS) if each.refused_with(*a2a)]):
        require(refusal.info, f"There is no google.rpc.ErrorInfo in {refusal}.", each)
        domain = text_at(refusal.info, "domain")
        require(domain == ERROR_DOMAIN, f"The ErrorInfo's domain is {domain!r}, not {ERROR_DOMAIN!r}.", each)
        require(refusal.reason in Error.__members__, f"The reason {refusal.reason!r} names no A2A error.", each)


@must(
    "error.info",
    ("10.6, 11.6", None),
    "Over gRPC and HTTP+JSON, an A2A error carries an ErrorInfo with its reason and A2A's domain.",
    fix='Add a google.rpc.ErrorInfo detail, with a reason such as TASK_NOT_FOUND and the domain "a2a-protocol.org".',
    needs=Needs.READ_ONLY,
    bindings=(REST, GRPC),
)
def info(seen: Evidence) -> None:
    _named(seen)


@should(
    "error.jsonrpc-info",
    ("9.5", None),
    "Over JSON-RPC, an A2A error carries an ErrorInfo too.",
    fix="Put a google.rpc.ErrorInfo in error.data.",
    needs=Needs.READ_ONLY,
    bindings=[JSONRPC],
)
def jsonrpc_info(seen: Evidence) -> None:
    _named(seen)


@must(
    "error.codes",
    ("5.4", None),
    "Each A2A error has the code or status that the spec's table gives it.",
    fix="Map errors by the table in section 5.4.",
    needs=Needs.READ_ONLY,
)
def codes(seen: Evidence) -> None:
    a2a = {error.name: error for error in Error if error.is_a2a}
    for each, refusal in _refusals([each for each in seen.answers if each.refusal and each.refusal.reason in a2a]):
        wanted = a2a[refusal.reason].code_in(seen.interface.binding)
        require(refusal.code == wanted, f"{refusal.reason} came as {refusal.code}, not {wanted}.", each)


@should(
    "error.names-parameter",
    ("3.3.2", None),
    "A validation error says which parameter was wrong.",
    fix="Name the parameter in the message, or in a google.rpc.BadRequest.",
    needs=Needs.READ_ONLY,
)
def names_parameter(seen: Evidence) -> None:
    refused = [each for each in seen.any_of(Probe.LIST_BAD_SIZE, Probe.SEND_EMPTY) if not each.unimplemented]
    refused = [each for each in refused if not (each.bare_http_error or each.named_as(Error.UNSUPPORTED_OPERATION))]
    for each, refusal in _refusals(refused):
        name, word = ("parts", "part") if each.call.op.sends else ("pageSize", "size")
        said = f"{refusal.message} {json.dumps(refusal.details)}".lower()
        require(word in said, f"There is no mention of {name} in {refusal}.", each)


@must(
    "version.unsupported",
    ("3.6.2", None),
    "A version that the interface does not speak gets VersionNotSupportedError.",
    fix="Read A2A-Version, from the headers or gRPC metadata, before doing anything else.",
    needs=Needs.READ_ONLY,
)
def unsupported(seen: Evidence) -> None:
    expect(seen[Probe.VERSION_UNKNOWN], Error.VERSION_NOT_SUPPORTED, sent="Version 99.0")


@must(
    "version.patch",
    ("3.6", None),
    "A patch number in A2A-Version makes no difference.",
    fix="Compare only the major and minor numbers.",
    needs=Needs.READ_ONLY,
)
def patch(seen: Evidence) -> None:
    plain, patched = seen[Probe.GET_UNKNOWN], seen[Probe.VERSION_PATCH]
    require(plain.outcome == patched.outcome, f"Version 1.0.99 got {patched.summary}, unlike 1.0.", patched)


@must(
    "version.default",
    ("3.6.2", None),
    "A request that names no version is taken for 0.3, so a 1.0 call without one is not served.",
    fix="Treat a missing A2A-Version as 0.3: answer VersionNotSupportedError, or that 0.3 has no such method.",
    needs=Needs.READ_ONLY,
    bindings=(JSONRPC, REST),
)
def default(seen: Evidence) -> None:
    plain, bare = seen[Probe.GET_UNKNOWN], seen[Probe.VERSION_ABSENT]
    if not plain.named_as(Error.TASK_NOT_FOUND):
        raise Skip("The agent's answer for an unknown task cannot be told from a refusal of the version.")
    require(plain.outcome != bare.outcome, f"A request with no version was served as 1.0: it got {bare.summary}.", bare)
