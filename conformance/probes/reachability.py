"""Finds out whether an interface answers in A2A, and lets the caller in."""

from conformance.evidence import Probe, Skip, declares
from conformance.exchange import ProbeExchange
from conformance.probes.session import ProbeSession, message, new_id
from conformance.protocol import JSONRPC, Error, Op
from conformance.views import at

_PROXY_ERRORS = (502, 503, 504)


async def check_reachable(session: ProbeSession) -> None:
    """Asks for a task that does not exist. Raises Skip if the interface is unreachable or refuses the caller."""
    seen = session.seen
    reply = await session.ask(Probe.GET_UNKNOWN, Op.GET, {"id": new_id()})
    if not reply.answered:
        seen.absent = True
        raise Skip(f"{seen.interface.url} could not be reached: {reply.failure}.")
    if reply.denied and session.callers.first:
        raise Skip(
            f"{seen.interface.url} refused the request: it got {reply.summary}. Check the credential; it is sent only"
            " to the card's own host and to each --also-host."
        )
    if reply.denied or (reply.rejected_caller and seen.card.security_requirements and not session.callers.first):
        raise Skip(f"{seen.interface.url} asks for a credential. Pass --bearer or --header.")
    if reply.throttled:
        raise Skip(f"{seen.interface.url} is limiting the rate of requests. Try again later.")
    if await _is_absent(session, reply) and not await _has_another_operation(session, reply):
        seen.absent = True
        raise Skip(f"{seen.interface.url} does not answer in {seen.interface.dialect}: GetTask got {reply.summary}.")
    seen.usable = True


async def _has_another_operation(session: ProbeSession, reply: ProbeExchange) -> bool:
    """Whether an interface that cannot get a task answers anything else in A2A. Sends a message only if it may."""
    if reply.status in _PROXY_ERRORS or reply.named_as(Error.VERSION_NOT_SUPPORTED):
        return False
    canceled = await session.ask(None, Op.CANCEL, {"id": new_id()})
    if canceled.events or canceled.named_as(Error.TASK_NOT_FOUND):
        return True
    for op in () if session.seen.options.read_only else (Op.SEND, Op.STREAM):
        if declares(session.seen.card, op) and (await session.ask(None, op, message(session.scenario.prompt))).events:
            return True
    return False


async def _is_absent(session: ProbeSession, reply: ProbeExchange) -> bool:
    if reply.unimplemented or reply.status in _PROXY_ERRORS or reply.named_as(Error.VERSION_NOT_SUPPORTED):
        return True
    if session.seen.interface.binding == JSONRPC:
        enveloped = any(at(frame.json, key) for frame in reply.frames for key in ("jsonrpc", "result", "error"))
        return reply.bare_http_error or not enveloped
    if reply.status == 404 and not reply.named_as(Error.TASK_NOT_FOUND):
        # Either the task or the route is missing. A send with nothing in it tells which, and can start nothing.
        return (await session.ask(None, Op.SEND, {}, body=b"{}")).unimplemented
    return reply.accepted and not reply.results
