"""Reads what an agent reports that it has spent: under `metadata.waybill`, or where its `usage` setting says."""

import contextlib
from collections.abc import Collection

from pydantic import ValidationError

from a2a_wire.errors import Unreadable
from a2a_wire.lifecycle import TERMINAL
from a2a_wire.types import Event, Message, StatusUpdate, Task
from gateway.delegation import extension
from gateway.delegation.extension import KEY, AgentReport, Usage
from gateway.delegation.terms import MICRO
from gateway.machine.records import Leg, Withheld
from gateway.machine.state import Machine
from gateway.rules.carriers import carriers_of


def read_report(event: Event) -> AgentReport | None:
    message = event.status.message if isinstance(event, Task | StatusUpdate) else None
    try:
        return extension.read_report(message.metadata if message else None, event.metadata)
    except ValidationError as error:
        raise Unreadable(extension.describe(error)) from None


def with_framework_usage(
    machine: Machine, event: Event, report: AgentReport | None, counted: Collection[str] = ()
) -> AgentReport | None:
    """`report` is what the event has under `metadata.waybill`, whose own `usage` comes first.

    `counted` are the ids of messages that have been counted, though they are not in the journal.
    """
    reader = machine.agent.usage
    if reader and (usage := (report and report.usage) or _total(machine, event, counted)):
        return (report or AgentReport()).replace(usage=reader.priced(usage))
    return report


def count_usage(leg: Leg, report: AgentReport | None) -> None:
    """Agents report totals, so a repeated or outdated report changes nothing."""
    if report and (usage := report.usage):
        if usage.usd is not None:
            leg.usd = max(leg.usd or 0, round(usage.usd * MICRO))
        leg.tokens = max(leg.tokens, usage.tokens or 0)


def count_withheld(machine: Machine, withheld: Withheld) -> None:
    """A result that nobody will be shown has been paid for all the same."""
    counted: set[str] = set()
    for event in withheld.events:
        with contextlib.suppress(Unreadable):
            count_usage(machine.task.leg, with_framework_usage(machine, event, read_report(event), counted))
        counted.update(each.message_id for each in carriers_of(event) if isinstance(each, Message))


def is_awaited(machine: Machine, closing: StatusUpdate) -> bool:
    """Whether the task is ending with nothing reported. Some frameworks report only in the finished Task."""
    reader, leg = machine.agent.usage, machine.task.leg
    if not reader or reader.per_message or not (reader.tokens or reader.usd) or closing.status.state not in TERMINAL:
        return False
    return not leg.tokens and leg.usd is None and _total(machine, closing) is None


def with_usage_from(machine: Machine, closing: StatusUpdate, later: Event) -> StatusUpdate:
    """The closing status, as if it had reported what a later event does."""
    metadata = closing.metadata or {}
    if (usage := _total(machine, later)) is None:
        return closing
    ours = metadata[KEY] if isinstance(metadata.get(KEY), dict) else {}
    return closing.replace(metadata=metadata | {KEY: {"usage": usage.model_dump(exclude_none=True)} | ours})


def _total(machine: Machine, event: Event, counted: Collection[str] = ()) -> Usage | None:
    def is_counted(message: Message) -> bool:
        return message.message_id in counted or machine.outline.has_heard(message)

    reader, leg = machine.agent.usage, machine.task.leg
    so_far = Usage(tokens=leg.tokens, usd=leg.usd and leg.usd / MICRO)
    return reader.total(event, so_far, is_counted) if reader else None
