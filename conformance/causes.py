"""Recognizes the replies that fail many checks at once, so that a report can show them as one thing to fix."""

from conformance.checks.check import Check
from conformance.exchange import ProbeExchange
from conformance.protocol import JSONRPC
from conformance.report import SharedCause


def shared_cause(check: Check, exchange: ProbeExchange) -> SharedCause | None:
    """None if the failure is the check's own. Holds none of the agent's text."""
    if check.id.startswith("tls."):  # These show an exchange only as an example.
        return None
    error = "JSON-RPC error" if exchange.interface.binding == JSONRPC else "A2A error"
    if exchange.bare_http_error and exchange.crashed:
        return SharedCause(
            summary=f"Some requests crash the agent, which then answers HTTP {exchange.status} with no {error}.",
            fix=f"Catch the exception, which the agent's log will name, and answer with the fitting {error}.",
        )
    if exchange.bare_http_error:
        body = "a JSON body" if exchange.frames and not exchange.frames[0].problem else "a body that is not JSON"
        return SharedCause(
            summary=f"Some requests are refused with HTTP {exchange.status} and {body}, but no {error}.",
            fix=f"Serve every operation at the card's URL, and turn the web framework's refusals into {error}s.",
        )
    if exchange.crashed:
        return SharedCause(
            summary="Some requests end in an internal error.",
            fix="Find the exception in the agent's log, and answer with the error that each check names.",
        )
    if exchange.unimplemented and not exchange.call.body:
        return SharedCause(
            summary=f"{exchange.call.op} is not implemented.",
            fix="Implement the operation, or stop declaring its capability.",
        )
    return None
