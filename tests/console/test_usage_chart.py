from gateway.api.usage import UsageRow
from waybill.console.usage_chart import draw


def days(*spent):
    return [
        UsageRow(key=f"2030-01-0{number}", tasks=1, failed=0, usd=usd, tokens=None, unreported=usd is None)
        for number, usd in enumerate(spent, 1)
    ]


def test_totals_run_up_to_today_and_may_pass_the_limit():
    chart = draw(days(2, None, 6, 0), "usd", 4, today="2030-01-03")
    assert [(bar.total, bar.is_short) for bar in chart.bars] == [(2, False), (2, True), (8, False)]
    assert (chart.days, chart.limit_height, chart.bars[-1].height) == (4, 46.3, 92.59)


def test_a_month_of_nothing_and_one_that_has_yet_to_begin_can_be_drawn():
    assert [bar.height for bar in draw(days(0, None), "usd", 0, today="2030-02-01").bars] == [0, 0]
    assert draw(days(0), "tasks", None, today="2029-12-31").bars == []
