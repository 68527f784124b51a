"""Applies an agent's `usage` setting to its events."""

from a2a_wire.lifecycle import TERMINAL
from a2a_wire.types import Event, StatusUpdate
from gateway.delegation.extension import KEY, AgentReport, Usage
from gateway.delegation.terms import MICRO
from gateway.machine.state import Machine


def with_framework_usage(machine: Machine, event: Event, report: AgentReport | None) -> AgentReport | None:
    """`report` is what the event has under `metadata.waybill`, whose own `usage` comes first."""
    reader = machine.agent.usage
    if reader and (usage := (report and report.usage) or _total(machine, event)):
        return (report or AgentReport()).replace(usage=reader.priced(usage))
    return report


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


def _total(machine: Machine, event: Event) -> Usage | None:
    reader, leg = machine.agent.usage, machine.task.leg
    so_far = Usage(tokens=leg.tokens, usd=leg.usd and leg.usd / MICRO)
    return reader.total(event, so_far, machine.outline.has_heard) if reader else None
