"""A workspace's monthly limits. Days and months are UTC's, and a task counts in the one in which it was started."""

from datetime import date, timedelta
from typing import Final, NamedTuple

from gateway.delegation.terms import MICRO, Allowance, Spending
from gateway.reasons import Ending, Reason, rejected

DAY: Final = 86400 * MICRO
_EPOCH: Final = date(1970, 1, 1)


def date_of(day: int) -> date:
    """Days are stored as their number since 1970."""
    return _EPOCH + timedelta(days=day)


def day_of(when: date) -> int:
    return (when - _EPOCH).days


def month_of(at: int) -> date:
    """The first day of the month of a time in microseconds."""
    return date_of(at // DAY).replace(day=1)


def month_after(first: date) -> date:
    return (first + timedelta(days=31)).replace(day=1)


class Month(NamedTuple):
    """What a workspace may spend in a month, and has spent. It has no limit on tokens."""

    workspace: str
    first_day: date
    limit: Allowance
    spent: Spending

    def refuse_task(self) -> Ending | None:
        if self.limit.less(self.spent).tasks == 0:
            return self._refusal(f"has started its {self.limit.tasks:,} tasks (`monthly_tasks`)")
        return None

    def refuse_price(self, price: int) -> Ending | None:
        """With nothing left, an agent that has no price is refused too, since it may report a cost."""
        limit, left = self.limit.usd, self.limit.less(self.spent).usd
        if limit is not None and left is not None and (price > left or left == 0):
            return self._refusal(f"has {_dollars(left)} left of {_dollars(limit)} (`monthly_usd`), too little for this")
        return None

    def _refusal(self, what: str) -> Ending:
        first, resets = self.first_day, month_after(self.first_day)
        text = f"For {first:%Y-%m}, the workspace {self.workspace} {what}. The limit resets on {resets} at 00:00 UTC."
        return rejected(Reason.BUDGET, text)


def _dollars(amount: int) -> str:
    return f"${amount / MICRO:,.6f}".rstrip("0").rstrip(".")
