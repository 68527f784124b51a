"""Lays out a month's usage as running totals under a limit. Heights are in percent of the chart's."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from gateway.api.usage import UsageRow

_HEADROOM = 1.08


class UsageBar(NamedTuple):
    day: UsageRow
    total: float
    height: float
    is_short: bool
    """Some of the day's spending went unreported, so the true total is unknown, and at least this."""


class UsageChart(NamedTuple):
    days: int
    bars: list[UsageBar]
    """One for each day up to today."""
    limit: float | None
    limit_height: float


def draw(days: Sequence[UsageRow], measure: Literal["usd", "tasks"], limit: float | None, today: str) -> UsageChart:
    past = [day for day in days if day.key <= today]
    totals = list(accumulate((day.usd or 0) if measure == "usd" else day.tasks for day in past))
    scale = 100 / (_HEADROOM * max([*totals, limit or 0]) or 1)
    bars = [
        UsageBar(day, total, round(total * scale, 2), measure == "usd" and (day.usd is None or day.unreported > 0))
        for day, total in zip(past, totals, strict=True)
    ]
    return UsageChart(len(days), bars, limit, round((limit or 0) * scale, 2))
