"""Each workspace's limits in the store: what it has spent in a month, and how many of its tasks are unfinished.

Whatever calls this is a `serial` write. So no two nodes check or charge at once, which makes the limits exact and
leaves nothing to deadlock over.
"""

from datetime import date

from sqlalchemy import Connection, exists, select, update

from a2a_wire.errors import Forbidden, RateLimited
from foundation.database import Database
from foundation.workspaces.directory import Workspaces
from gateway.delegation.terms import MICRO, Allowance, Spending
from gateway.machine.records import TaskRecord
from gateway.rules.months import Month, day_of, month_of
from gateway.store.alerts import WARN_AT_PERCENT, TaskAlerts
from gateway.store.capacity import OpenTasks
from gateway.store.tables import tasks, workspace_months

_MONTHS = workspace_months.c


async def has_open_tasks(database: Database, workspace: str) -> bool:
    query = select(exists().where(tasks.c.workspace == workspace, tasks.c.ended_at.is_(None)))
    return bool(await database.read(lambda connection: connection.scalar(query)))


class WorkspaceLimits:
    def __init__(self, database: Database, workspaces: Workspaces, alerts: TaskAlerts) -> None:
        self._workspaces = workspaces
        self._alerts = alerts
        self._open = OpenTasks(tasks.c.workspace, several_nodes=database.shared, always_exact=True)
        insert = database.insert(workspace_months)
        sums = {name: _MONTHS[name] + insert.excluded[name] for name in ("usd", "tasks")}
        upsert = insert.on_conflict_do_update(index_elements=list(workspace_months.primary_key), set_=sums)
        self._charge = upsert.returning(*_MONTHS["usd", "tasks", "warned_usd", "warned_tasks"])

    def month(self, connection: Connection, workspace: str, first_day: date) -> Month:
        """Any connection may read this."""
        query = select(_MONTHS.usd, _MONTHS.tasks).where(
            _MONTHS.workspace == workspace, _MONTHS.month == day_of(first_day)
        )
        row = connection.execute(query).first()
        spent = Spending(usd=row.usd, tasks=row.tasks) if row else Spending()
        return Month(workspace, first_day, self._limit_of(workspace), spent)

    def binding(self, connection: Connection, workspace: str, task: TaskRecord) -> Month | None:
        """The month that the task counts in, if the workspace has a monthly limit."""
        is_limited = self._limit_of(workspace) != Allowance()
        return self.month(connection, workspace, month_of(task.created_at)) if is_limited else None

    def refuse_unknown(self, workspace: str) -> Forbidden | None:
        """A key can outlast a workspace of the config file, and must not spend once its limits are gone."""
        if workspace in self._workspaces.all:
            return None
        return Forbidden(f"Your workspace, {workspace}, does not exist. Ask an admin to restore it, or move your key.")

    def refuse_open(self, connection: Connection, workspace: str, unstored: int) -> RateLimited | None:
        """`unstored` is the workspace's tasks that this transaction has admitted, and has yet to insert."""
        most = self._workspaces.settings_of(workspace).open_tasks
        if most and self._open.is_full(connection, workspace, most, unstored):
            text = f"The workspace {workspace} has {most} unfinished tasks, its limit (`open_tasks`). Try again later."
            return RateLimited(text, retry_after=1)
        return None

    def opened(self, connection: Connection, task: TaskRecord) -> None:
        self._open.take(task.workspace)
        self.charge(connection, task, usd=task.spent.usd, count=int(task.progress.counted))

    def charge(self, connection: Connection, task: TaskRecord, *, usd: int, count: int = 0) -> None:
        """A refund is negative. Spending is counted whether or not there is a limit, since one may be set later."""
        if not (usd or count):
            return
        workspace, first_day = task.workspace, month_of(task.created_at)
        key = {"workspace": workspace, "month": day_of(first_day)}
        row = connection.execute(self._charge, {**key, "usd": usd, "tasks": count}).one()
        month = Month(workspace, first_day, self._limit_of(workspace), Spending(usd=row.usd, tasks=row.tasks))
        for unit, warned_of in (("usd", row.warned_usd), ("tasks", row.warned_tasks)):
            limit = getattr(month.limit, unit)
            is_near = limit and limit != warned_of and getattr(month.spent, unit) * 100 >= limit * WARN_AT_PERCENT
            if is_near and self._alerts.month_nearly_spent(connection, month, unit):
                connection.execute(update(workspace_months).filter_by(**key).values({f"warned_{unit}": limit}))

    def _limit_of(self, workspace: str) -> Allowance:
        settings = self._workspaces.settings_of(workspace)
        usd = None if settings.monthly_usd is None else round(settings.monthly_usd * MICRO)
        return Allowance(usd=usd, tasks=settings.monthly_tasks)
