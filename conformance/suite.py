"""A whole run: find the card, probe each interface, judge, report."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any, Final

from agent_cards.model import AgentCard
from conformance.checks import CHECKS, matching
from conformance.checks.check import Check, Needs
from conformance.clients import ProbeClients, host_of, is_loopback
from conformance.evidence import AgentEvidence, CardCopy, Evidence, Probe
from conformance.options import Options
from conformance.probes.card import CardFinder
from conformance.probes.plan import run_probes
from conformance.probes.receiver import open_receiver
from conformance.probes.session import ProbeSession
from conformance.protocol import BINDINGS, Interface
from conformance.redaction import Secrets
from conformance.report import CannotRun, ConformanceReport, RunError
from conformance.transport.interface import InterfaceClient
from conformance.verdicts import TRANSCRIPT_CHARACTERS, labels, result_of

_MAX_INTERFACES: Final = 12
_JUDGED_AS: Final = {"1.0": "1.0", "0.3": "0.3", "0.2": "0.3"}


async def judge(
    source: str | bytes | Mapping[str, Any],
    callers: ProbeClients,
    options: Options | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> ConformanceReport:
    """Judges the agent at a URL (its card's, or one that the card is below), or the one that a card describes.

    Raises CannotRun for a check that does not exist. Whatever else stops the run is the report's `error`.
    """
    options, secrets = options or Options(), Secrets()
    started_at, clock = datetime.now(UTC), time.monotonic()
    chosen = {check.id for pattern in options.only for check in _named(pattern)}
    checks = [check for check in CHECKS if check.id in chosen or not chosen]
    waivers = {check.id: reason for pattern, reason in options.waivers.items() for check in _named(pattern)}
    needs = max(check.needs for check in checks)
    options = options.model_copy(update={"read_only": options.read_only or needs < Needs.MESSAGES})

    agent, card, error = AgentEvidence([]), None, None
    notes: list[str] = []
    try:
        agent.cards = await CardFinder(callers, secrets, options.timeout).find(source)
        card = next((copy.reading.card for copy in agent.cards if copy.reading.card), None)
        if card and needs > Needs.CARD:
            notes = await _gather(agent, card, callers, options, progress, secrets)
    except CannotRun as reason:
        request, reply = (secrets.clean(text, TRANSCRIPT_CHARACTERS) for text in (reason.request, reason.reply))
        error = RunError(detail=secrets.clean(str(reason)), request=request, reply=reply)

    # Long replies take a while to judge, and the suite may be running inside a server.
    judging = (result_of(each, agent, secrets, waivers.get(each.id)) for each in checks if agent.cards)
    results = await asyncio.to_thread(list, judging)
    sent = [each for seen in agent.interfaces for each in seen.log if each.call.message]
    address = agent.cards[0].url if agent.cards else source
    partial = _why_partial(agent, card, options)
    return ConformanceReport(
        agent=secrets.clean(card.name if card else "An agent with no usable card", 200),
        source=secrets.clean(_without_secrets(address) if isinstance(address, str) else "a given card"),
        started_at=started_at,
        seconds=round(time.monotonic() - clock, 2),
        read_only=options.read_only,
        interfaces=[secrets.clean(label) for label in labels(agent)],
        messages_sent=len(sent),
        messages_accepted=sum(each.accepted for each in sent),
        error=error,
        partial_reason=partial and secrets.clean(partial),
        notes=[secrets.clean(note) for note in dict.fromkeys(notes)],
        checks=results,
    )


def _without_secrets(url: str) -> str:
    return re.sub("//[^/]*@", "//", url).partition("?")[0]


def _why_partial(agent: AgentEvidence, card: AgentCard | None, options: Options) -> str | None:
    if card is None:
        return "The card cannot be used, so no interface was judged."
    if options.only:
        return "Only the chosen checks were run."
    if options.read_only:
        return "No message was sent, so the checks that need one were skipped."
    for seen in agent.interfaces:
        if reason := seen.stopped or seen.omitted.get(Probe.SEND):
            return f"{seen.interface.dialect}: {reason}"
    return None


def _named(pattern: str) -> list[Check]:
    if found := matching(pattern):
        return found
    close = get_close_matches(pattern, [check.id for check in CHECKS], n=1)
    advice = f"Did you mean {close[0]}?" if close else "`waybill conformance --list` shows them all."
    raise CannotRun(f"No check is called {pattern!r}. {advice}")


async def _gather(
    agent: AgentEvidence,
    card: AgentCard,
    callers: ProbeClients,
    options: Options,
    progress: Callable[[int, int], None],
    secrets: Secrets,
) -> list[str]:
    """Probes each interface into `agent`. Returns notes for the report."""
    notes: list[str] = []
    required = [extension.uri for extension in card.capabilities.extensions if extension.required]
    if required:
        notes.append("The suite declared the extensions that the card requires, without implementing them.")
    transports = []
    for interface in _interfaces(agent.cards, notes):
        try:
            transports.append(InterfaceClient(interface, options, secrets, required))
        except ImportError:
            notes.append(f"{interface.dialect} was not judged: install Waybill again with `[grpc]`.")
    if not transports:
        raise CannotRun(" ".join(["The card declares no interface that can be judged.", *notes]))

    local = [
        options.webhook_url is not None or is_loopback(host_of(transport.interface.url)) for transport in transports
    ]
    async with AsyncExitStack() as stack:
        wanted = any(local) and options.webhook_host and not options.read_only
        receiver = await stack.enter_async_context(open_receiver(options)) if wanted else None
        agent.interfaces = [Evidence(transport.interface, card, options) for transport in transports]
        sessions = [
            ProbeSession(seen, transport, callers, receiver if reaches else None)
            for seen, transport, reaches in zip(agent.interfaces, transports, local, strict=True)
        ]
        if left := await run_probes(sessions, progress):
            notes.append(f"These tasks could not be canceled, and may still be running: {', '.join(left)}.")

    if not any(seen.usable for seen in agent.interfaces):
        first = agent.interfaces[0]
        raise CannotRun(first.stopped, first.log[0].request, first.log[0].reply)
    notes += [f"{seen.interface.dialect}: {seen.stopped}" for seen in agent.interfaces if seen.stopped]
    if any(each.call.message and not each.answered for seen in agent.interfaces for each in seen.log):
        notes.append("A message got no answer in time. If it started a task, that task may still be running.")
    return notes


def _interfaces(copies: Sequence[CardCopy], notes: list[str]) -> Iterator[Interface]:
    declared = [each for copy in copies if copy.reading.card for each in copy.reading.card.supported_interfaces]
    found: dict[Interface, Interface] = {}
    for each in declared:
        version = _JUDGED_AS.get(each.protocol_version)
        if version is None or each.protocol_binding not in BINDINGS:
            notes.append(
                f"{each.protocol_binding} {each.protocol_version} was not judged: the suite does not speak it."
            )
            continue
        if version != each.protocol_version:
            notes.append(f"An interface in version {each.protocol_version} was judged as {version}.")
        tenant = each.tenant if version == "1.0" else ""
        same = Interface(each.url.rstrip("/"), each.protocol_binding, version, tenant)
        found.setdefault(same, Interface(each.url, each.protocol_binding, version, tenant))
    if len(found) > _MAX_INTERFACES:
        notes.append(f"Only the first {_MAX_INTERFACES} of {len(found)} interfaces were judged.")
    yield from list(found.values())[:_MAX_INTERFACES]
