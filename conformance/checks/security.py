"""Transport security, authentication, and keeping callers apart."""

from conformance.checks.check import Needs, must, require, should
from conformance.clients import host_of, is_loopback
from conformance.evidence import Evidence, Probe, Skip
from conformance.exchange import ProbeExchange
from conformance.protocol import JSONRPC, REST, Error

_ANONYMOUS = (Probe.ANONYMOUS_GET, Probe.ANONYMOUS_CANCEL, Probe.ANONYMOUS_LIST, Probe.ANONYMOUS_SEND)


def _require_refused(reply: ProbeExchange, what: str) -> None:
    """Fails if the agent acted on the request: it succeeded, or got one of A2A's own errors."""
    looked = reply.accepted or any(reply.refused_with(error) for error in Error if error.is_a2a)
    require(reply.rejected_caller or not looked, f"{what} got {reply.summary}.", reply)


def _was_refused(reply: ProbeExchange) -> None:
    if not reply.rejected_caller:
        raise Skip(f"The request got {reply.summary}, which does not show whether the credential was checked.")


@must(
    "tls.required",
    ("7.1", "4.1"),
    "An interface outside loopback is served over TLS.",
    fix="Serve it over HTTPS, and say so in the card. Waive this check for a test deployment.",
    needs=Needs.READ_ONLY,
)
def tls(seen: Evidence) -> None:
    url = seen.interface.url
    scheme = url.lower().partition("://")[0]
    if scheme == "https":
        return
    if is_loopback(host_of(url)):
        raise Skip("An agent on loopback is no production deployment.")
    require(scheme != "http", f"{url} is not encrypted.", seen[Probe.GET_UNKNOWN])
    raise Skip("The address does not say whether it uses TLS.")


@should(
    "tls.hsts",
    ("13.4", None),
    "HTTPS replies carry Strict-Transport-Security.",
    fix="Add the header at the server or its proxy.",
    needs=Needs.READ_ONLY,
    bindings=(JSONRPC, REST),
)
def hsts(seen: Evidence) -> None:
    if not seen.interface.url.lower().startswith("https://"):
        raise Skip("The interface is not served over HTTPS.")
    reply = seen[Probe.GET_UNKNOWN]
    require("strict-transport-security" in reply.headers, "There is no Strict-Transport-Security header.", reply)


@must(
    "auth.required",
    ("7.4", "4.4"),
    "Where the card requires authentication, a request without credentials is refused.",
    fix="Authenticate every operation, before looking at the request.",
    needs=Needs.READ_ONLY,
)
def required(seen: Evidence) -> None:
    for each in seen.any_of(*_ANONYMOUS):
        if not each.unimplemented:
            _require_refused(each, f"{each.call.op} without credentials")
    _was_refused(seen[Probe.ANONYMOUS_GET])


@must(
    "auth.verified",
    ("3.3.2", "4.4"),
    "A made-up credential is refused.",
    fix="Verify the credential; its presence is not enough.",
    needs=Needs.READ_ONLY,
)
def verified(seen: Evidence) -> None:
    reply = seen[Probe.WRONG_CREDENTIAL]
    _require_refused(reply, "A made-up credential")
    _was_refused(reply)


@should(
    "auth.status",
    ("7.4", "4.4"),
    "Missing credentials get HTTP 401 or gRPC UNAUTHENTICATED, or in JSON-RPC an error code of the agent's own.",
    fix="Answer 401 or UNAUTHENTICATED, so that clients know to sign in.",
    needs=Needs.READ_ONLY,
)
def status(seen: Evidence) -> None:
    reply = seen[Probe.ANONYMOUS_GET]
    if not reply.rejected_caller or reply.refusal is None:
        raise Skip("The request was not refused.")
    own_code = seen.interface.binding == JSONRPC and isinstance(reply.refusal.code, int) and reply.refusal.code < 0
    allowed = (401, 403) if seen.interface.legacy else (401,)
    fitting = reply.status in allowed or reply.refusal.code == "UNAUTHENTICATED" or own_code
    require(fitting, f"Missing credentials got {reply.summary}.", reply)


@should(
    "auth.challenge",
    ("3.3.2, 7.4", "4.4"),
    "A 401 says which scheme to use.",
    fix="Add a WWW-Authenticate header.",
    needs=Needs.READ_ONLY,
    bindings=(JSONRPC, REST),
)
def challenge(seen: Evidence) -> None:
    reply = seen[Probe.ANONYMOUS_GET]
    if reply.status != 401:
        raise Skip("The agent did not answer 401.")
    require(reply.headers.get("www-authenticate"), "The 401 has no WWW-Authenticate header.", reply)


@must(
    "auth.extended-card",
    ("13.3", "7.10"),
    "The extended card is given only to authenticated callers.",
    fix="Require credentials for the extended card.",
    needs=Needs.READ_ONLY,
)
def extended_card(seen: Evidence) -> None:
    if seen.interface.dialect == "GRPC 0.3":
        raise Skip("In 0.3's gRPC, the same call gives the public card.")
    reply = seen[Probe.ANONYMOUS_CARD]
    require(not reply.accepted, "The extended card was given to a caller without credentials.", reply)


@must(
    "isolation.tasks",
    ("13.1", None),
    "One caller cannot get, cancel, follow or write to another's task.",
    fix="Record each task's owner, and check it before anything else in every operation.",
)
def tasks(seen: Evidence) -> None:
    unknown = (Probe.GET_UNKNOWN, Probe.CANCEL_UNKNOWN, Probe.SUBSCRIBE_UNKNOWN, Probe.SEND_UNKNOWN_TASK)
    for_no_task = {each.call.op: each.outcome for each in seen.any_of(*unknown)}
    for each in seen.any_of(Probe.OTHER_GET, Probe.OTHER_CANCEL, Probe.OTHER_SUBSCRIBE, Probe.OTHER_SEND):
        alike = each.outcome is not None and each.outcome == for_no_task.get(each.call.op)
        kept_out = alike or each.rejected_caller or each.refused_with(Error.TASK_NOT_FOUND) or each.crashed
        require(kept_out, f"The second caller's {each.call.op} on the first's task got {each.summary}.", each)


@must(
    "isolation.listing",
    ("13.1", None),
    "One caller's listing holds none of another's tasks.",
    fix="Filter every listing by the caller.",
)
def listing(seen: Evidence) -> None:
    page = seen[Probe.OTHER_LIST]
    if not page.accepted and not page.rejected_caller:
        raise Skip(f"ListTasks got {page.summary}.")
    listed = [task.task_id for task in page.events]
    require(seen.task(Probe.SEND).task_id not in listed, "The second caller's listing shows the first's task.", page)


@must(
    "isolation.webhooks",
    ("3.1.8, 13.1", None),
    "One caller cannot read another's push configs.",
    fix="Check the task's owner in the config operations too.",
)
def webhooks(seen: Evidence) -> None:
    reply = seen[Probe.OTHER_PUSH]
    require(not reply.accepted, "The second caller read the first's config.", reply)


@should(
    "isolation.existence",
    ("3.3.2", None),
    "Another caller's task looks the same as one that does not exist.",
    fix="Answer TaskNotFoundError in both cases.",
)
def existence(seen: Evidence) -> None:
    hidden, absent = seen[Probe.OTHER_GET], seen[Probe.OTHER_UNKNOWN]
    detail = f"Another caller's task got {hidden.summary}, and an unknown id got {absent.summary}."
    require(hidden.outcome == absent.outcome, detail, hidden)
