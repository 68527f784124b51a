"""The card, its caching and its signatures."""

import re
from collections.abc import Iterator
from typing import Any

from joserfc import jws
from joserfc.errors import JoseError
from joserfc.util import urlsafe_b64encode

from agent_cards.canonical import spec_form
from agent_cards.reading import CardProblem
from agent_cards.signatures import SignatureStatus, verify_card
from conformance.checks.check import Fail, Needs, must, require, should
from conformance.evidence import AgentEvidence, CardCopy, Skip
from conformance.protocol import BINDINGS
from conformance.views import at, list_at, text_at


def _served(agent: AgentEvidence) -> list[CardCopy]:
    if copies := [copy for copy in agent.cards if copy.url]:
        return copies
    raise Skip("The card was given as a document, not fetched.")


def _declared(agent: AgentEvidence) -> Iterator[tuple[CardCopy, Any]]:
    found = [(copy, each) for copy in agent.cards for each in list_at(copy.reading.document, "supportedInterfaces")]
    if not found:
        raise Skip("The card has no supportedInterfaces.")
    yield from found


def _signed(agent: AgentEvidence) -> list[CardCopy]:
    """The signed copies that are written for 1.0. Version 0.3 says neither what is signed nor how keys are named."""
    copies = [copy for copy in agent.cards if list_at(copy.reading.document, "supportedInterfaces")]
    if signed := [copy for copy in copies if copy.signature_headers]:
        return signed
    raise Skip("The card for 1.0 is not signed, which it need not be.")


def _is_about_a_media_type(problem: CardProblem) -> bool:
    return "is not a media type" in problem.message


def is_fault(problem: CardProblem) -> bool:
    """Whether the problem breaks a MUST. The spec calls modes media types, but demands only that they be strings."""
    return not (problem.advice or _is_about_a_media_type(problem))


@must(
    "card.valid",
    ("4.4.1, 8.1", "5.5"),
    "The card is JSON, with every field that its version requires, each of the right type.",
    fix="Correct the fields named. `waybill card check` lists them all.",
    needs=Needs.CARD,
)
def valid(agent: AgentEvidence) -> None:
    for copy in agent.cards:
        for frame in copy.page.frames:
            require(not frame.problem, f"The card is not JSON: {frame.problem}.", copy.page)
        faults = [f"{each.path} {each.message}" for each in copy.reading.problems if is_fault(each)]
        more = f" (and {len(faults) - 3} more)" if len(faults) > 3 else ""
        require(not faults, f"In the card, {'. '.join(faults[:3])}{more}.", copy.page)


@should(
    "card.media-types",
    ("4.4.1", "5.5"),
    "The card's input and output modes are media types.",
    fix='Write "text/plain", not "text".',
    needs=Needs.CARD,
)
def media_types(agent: AgentEvidence) -> None:
    for copy in agent.cards:
        for problem in filter(_is_about_a_media_type, copy.reading.problems):
            raise Fail(f"In the card, {problem.path} {problem.message}.", copy.page)


@should(
    "card.location",
    ("8.2, 14.3", "5.3"),
    "A card at a well-known address is at agent-card.json, not the older agent.json.",
    fix="Serve the card at /.well-known/agent-card.json too.",
    needs=Needs.CARD,
)
def location(agent: AgentEvidence) -> None:
    copy = _served(agent)[0]
    if "/.well-known/" not in (copy.url or ""):
        raise Skip("The card's own URL was given.")
    require("/.well-known/agent.json" not in (copy.url or ""), f"The card was found at {copy.url}.", copy.page)


@must(
    "card.preferred-transport",
    (None, "5.6.1"),
    "A 0.3 card says which transport its main URL speaks.",
    fix='Add "preferredTransport", such as "JSONRPC".',
    needs=Needs.CARD,
)
def preferred_transport(agent: AgentEvidence) -> None:
    copies = [copy for copy in agent.cards if text_at(copy.reading.document, "protocolVersion").startswith("0.3")]
    if not copies:
        raise Skip("The card is not written for 0.3.")
    for copy in copies:
        require(at(copy.reading.document, "preferredTransport"), "The card has no preferredTransport.", copy.page)


@should(
    "card.version-numbers",
    ("3.6", None),
    "Interfaces give their protocol version without a patch number.",
    fix='Write "1.0", not "1.0.1".',
    needs=Needs.CARD,
)
def version_numbers(agent: AgentEvidence) -> None:
    for copy, interface in _declared(agent):
        version = text_at(interface, "protocolVersion")
        require(version.count(".") < 2, f"An interface has the protocolVersion {version!r}.", copy.page)


@should(
    "card.binding-names",
    ("5.8", None),
    "A binding is one of the spec's three, or is named by a URI.",
    fix="Write JSONRPC, HTTP+JSON or GRPC, or a URI of your own for a custom binding.",
    needs=Needs.CARD,
)
def binding_names(agent: AgentEvidence) -> None:
    for copy, interface in _declared(agent):
        name = text_at(interface, "protocolBinding")
        require(not name or name in BINDINGS or ":" in name, f"An interface has the binding {name!r}.", copy.page)


@should(
    "card.cache-control",
    ("8.6.1", None),
    "The card is served with Cache-Control and a max-age.",
    fix="Add a header such as Cache-Control: max-age=300.",
    needs=Needs.CARD,
)
def cache_control(agent: AgentEvidence) -> None:
    for copy in _served(agent):
        header = copy.page.headers.get("cache-control", "")
        require(re.search(r"\bmax-age=", header, re.I), f"Cache-Control is {header or 'missing'}.", copy.page)


@should(
    "card.etag",
    ("8.6.1", None),
    "The card is served with an ETag that follows its content.",
    fix="Add an ETag made from a hash of the card.",
    needs=Needs.CARD,
)
def etag(agent: AgentEvidence) -> None:
    for copy in _served(agent):
        require(copy.page.headers.get("etag"), "There is no ETag header.", copy.page)


@must(
    "signature.header",
    ("8.4.2", None),
    "A signature's protected header is base64url JSON with alg and kid.",
    fix="Put alg and kid in the protected header.",
    needs=Needs.CARD,
)
def signature_header(agent: AgentEvidence) -> None:
    for copy in _signed(agent):
        for header in copy.signature_headers:
            for name in ("alg", "kid"):
                require(text_at(header, name), f"A signature's protected header has no {name}.", copy.page)


@should(
    "signature.type",
    ("8.4.2", None),
    'A signature\'s typ is "JOSE".',
    fix='Set "typ": "JOSE" in the protected header.',
    needs=Needs.CARD,
)
def signature_type(agent: AgentEvidence) -> None:
    for copy in _signed(agent):
        for header in copy.signature_headers:
            require(at(header, "typ") == "JOSE", f"A signature's typ is {at(header, 'typ')!r}.", copy.page)


@must(
    "signature.verifies",
    ("8.4.2", None),
    "The card's signature matches its content, under the key that it names.",
    fix="Sign the card as it is served, and again after every change.",
    needs=Needs.CARD,
)
def verifies(agent: AgentEvidence) -> None:
    for copy in _signed(agent):
        found = verify_card(copy.reading.document, copy.keys)
        if found.status is SignatureStatus.UNTRUSTED:
            raise Skip("The signing key is in no key set that could be fetched.")
        algorithms = {text_at(header, "alg") for header in copy.signature_headers}
        if all(name.startswith("HS") for name in algorithms):
            raise Skip("The card is signed with a shared secret, which the suite does not have.")
        require(found.status is SignatureStatus.VERIFIED, f"The signature does not verify: {found.detail}.", copy.page)


@must(
    "signature.canonical",
    ("8.4.1", None),
    "What is signed is the spec's canonical form, in which required fields stay even when empty.",
    fix="Drop only the defaults of fields that are neither required nor optional. `waybill card sign` does.",
    needs=Needs.CARD,
)
def canonical(agent: AgentEvidence) -> None:
    verified = [
        copy
        for copy in _signed(agent)
        if "url" not in copy.reading.document
        and verify_card(copy.reading.document, copy.keys).status is SignatureStatus.VERIFIED
    ]
    if not verified:
        raise Skip("No 1.0 card had a signature that verifies.")
    for copy in verified:
        if not _signs_the_spec_form(copy):
            raise Fail("The signature holds only over a form from which empty values were pruned.", copy.page)


def _signs_the_spec_form(copy: CardCopy) -> bool:
    document = copy.reading.document
    payload = urlsafe_b64encode(spec_form(document).payload).decode()
    for signature, header in zip(list_at(document, "signatures"), copy.signature_headers, strict=True):
        token = f"{text_at(signature, 'protected')}.{payload}.{text_at(signature, 'signature')}"
        registry = jws.JWSRegistry(algorithms=[text_at(header, "alg")], strict_check_header=False)
        registry.max_payload_length = len(payload)
        for key in copy.keys:
            try:
                jws.deserialize_compact(token, key, registry=registry)
            except (JoseError, ValueError):
                continue
            return True
    return False
