"""The alerts about tasks. Each is added in the transaction that makes it true, and quotes no message."""

from collections.abc import Callable

from sqlalchemy import Connection

from foundation.alerts.formats import Alert
from foundation.alerts.outbox import AlertOutbox
from foundation.alerts.settings import AlertType
from gateway.delegation.terms import MICRO, Spending
from gateway.machine.records import Hold, TaskRecord
from gateway.rules.months import Month, month_after
from gateway.store import journal

WARN_AT_PERCENT = 80


class TaskAlerts:
    def __init__(self, outbox: AlertOutbox, name_of: Callable[[str], str]) -> None:
        self._outbox = outbox
        self._name_of = name_of

    def held(self, connection: Connection, task: TaskRecord, hold: str, active_agent_id: str | None) -> None:
        if self._outbox.wants(AlertType.TASK_HELD):
            agent = self._name_of(active_agent_id or task.agent_id)
            how = "waits for approval" if hold == Hold.APPROVAL else "has been handed to a person"
            self._add(connection, AlertType.TASK_HELD, task, f"A task for {agent} {how}.", agent=agent, hold=hold)

    def charged(self, connection: Connection, root_id: str, amount: Spending) -> None:
        """Call it once `amount` has been added to the spending of a tree's root."""
        if self._wants_warning(amount) and (root := journal.record(connection, root_id)):
            self._warn_of_budget(connection, root, amount)

    def opened(self, connection: Connection, root: TaskRecord) -> None:
        """For a new root, which has so far spent its first agent's price."""
        if self._wants_warning(root.spent):
            self._warn_of_budget(connection, root, root.spent)

    def month_nearly_spent(self, connection: Connection, month: Month, unit: str) -> bool:
        """`unit` is `usd` or `tasks`. False if nobody receives such alerts."""
        if not self._outbox.wants(AlertType.BUDGET_WARNING):
            return False
        spent, limit, scale = getattr(month.spent, unit), getattr(month.limit, unit), MICRO if unit == "usd" else 1
        resets_on, amounts = month_after(month.first_day), {"spent": spent / scale, "budget": limit / scale}
        alert = Alert(
            type=AlertType.BUDGET_WARNING,
            subject=f"workspace {month.workspace}",
            summary=f"The workspace {month.workspace} has used {spent * 100 // limit}% of its monthly_{unit}.",
            detail=f"The limit resets on {resets_on}.",
            page="/",
            facts={"workspace": month.workspace, "unit": unit, **amounts, "resetsOn": str(resets_on)},
        )
        self._outbox.add(connection, alert)
        return True

    def _wants_warning(self, amount: Spending) -> bool:
        return (amount.usd > 0 or amount.tokens > 0) and self._outbox.wants(AlertType.BUDGET_WARNING)

    def _warn_of_budget(self, connection: Connection, root: TaskRecord, added: Spending) -> None:
        for unit, scale in (("usd", MICRO), ("tokens", 1)):
            budget, spent, last = (getattr(each, unit) for each in (root.budget, root.spent, added))
            if budget and (spent - last) * 100 < budget * WARN_AT_PERCENT <= spent * 100:
                agent, of_what = self._name_of(root.agent_id), "dollars" if unit == "usd" else unit
                summary = f"A task for {agent} has spent {spent * 100 // budget}% of its budget in {of_what}."
                amounts = {"unit": unit, "spent": spent / scale, "budget": budget / scale}
                self._add(connection, AlertType.BUDGET_WARNING, root, summary, agent=agent, **amounts)

    def _add(self, connection: Connection, kind: AlertType, task: TaskRecord, summary: str, **facts: object) -> None:
        caller = task.caller
        alert = Alert(
            type=kind,
            subject=task.id,
            summary=summary,
            detail=f"Its caller is {caller.label}.",
            page=f"/tasks/{task.id}",
            facts={"taskId": task.id, "caller": caller.name, **facts},
        )
        self._outbox.add(connection, alert)
