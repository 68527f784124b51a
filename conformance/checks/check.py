"""What a check is: a requirement, and a pure function that raises `Fail` or `Skip`, or returns for a pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any

from conformance.exchange import ProbeExchange, WireTranscript
from conformance.protocol import BINDINGS, Error, Interface, WireFormat
from conformance.report import Level


class Fail(Exception):
    def __init__(self, detail: str, transcript: WireTranscript | None = None) -> None:
        super().__init__(detail)
        self.transcript = transcript


class Needs(IntEnum):
    """The evidence that a check needs: the card alone, read-only requests, or messages."""

    CARD = 0
    READ_ONLY = 1
    MESSAGES = 2


@dataclass(frozen=True)
class Check:
    id: str
    level: Level
    section: str | None
    """In spec 1.0.1; None if only 0.3 asks for it."""
    legacy_section: str | None
    """In spec 0.3; None if it asks for no such thing."""
    requirement: str
    fix: str
    needs: Needs
    bindings: Sequence[str]
    judge: Callable[[Any], None]
    """Takes the `Evidence` of one interface or, in `card` and `bindings`, the whole `AgentEvidence`."""

    @property
    def cited(self) -> str:
        return self.section or f"0.3: {self.legacy_section}"

    @property
    def cited_for_legacy(self) -> str | None:
        return self.legacy_section and f"0.3: {self.legacy_section}"

    def section_for(self, interface: Interface) -> str | None:
        """None where the check does not apply."""
        if interface.binding not in self.bindings:
            return None
        return self.cited_for_legacy if interface.legacy else self.section


def _check(
    level: Level,
    check_id: str,
    sections: tuple[str | None, str | None],
    requirement: str,
    *,
    fix: str,
    needs: Needs = Needs.MESSAGES,
    bindings: Sequence[str] = BINDINGS,
) -> Callable[[Callable[[Any], None]], Check]:
    return lambda judge: Check(check_id, level, *sections, requirement, fix, needs, bindings, judge)


must = partial(_check, Level.MUST)
should = partial(_check, Level.SHOULD)


def require(holds: object, detail: str, transcript: WireTranscript | None = None) -> None:
    if not holds:
        raise Fail(detail, transcript)


def expect(exchange: ProbeExchange, *errors: Error, sent: str = "") -> None:
    """Requires that the call was refused with one of the errors. A failure names the first, and what was `sent`."""
    wanted = errors[0].name
    if exchange.interface.encoding is not WireFormat.V03_PROTO:
        wanted += f" ({errors[0].code_in(exchange.interface.binding)})"
    detail = f"{sent or exchange.subject} got {exchange.summary}, not {wanted}."
    require(exchange.refused_with(*errors), detail, exchange)


def expect_success(exchange: ProbeExchange) -> None:
    require(exchange.accepted, f"{exchange.subject} got {exchange.summary}.", exchange)
