"""Writes policies' decisions to the audit log, in the commit that adds them to their task."""

from collections.abc import Iterable
from typing import Final

from sqlalchemy import Connection

from foundation import audit
from gateway.machine.records import PolicyDecision, TaskRecord

AUDIT_ACTION: Final = "policy.decide"


def write(connection: Connection, task: TaskRecord, decisions: Iterable[PolicyDecision]) -> None:
    entries = []
    for each in decisions:
        facts: dict[str, audit.Fact] = {"policy": each.policy, "phase": each.phase, "reason": each.reason}
        entries.append(audit.new_entry(task.caller, AUDIT_ACTION, each.agent, each.action, facts | {"taskId": task.id}))
    audit.write_entries(connection, entries)
