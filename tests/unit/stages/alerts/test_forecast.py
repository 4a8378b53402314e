"""The forecast of a month's total cost."""

from datetime import date

from cacheledger.common.dates import list_days
from cacheledger.stages.alerts.forecast import forecast_month_total


def test_forecast_month_total_models_weekends_and_does_not_extrapolate_single_spike():
    days = list_days(date(2026, 11, 16), date(2026, 12, 11))
    daily_costs = {day: 10.0 if day.weekday() < 5 else 2.0 for day in days}

    assert forecast_month_total(daily_costs, "2026-12") == 23 * 10 + 8 * 2
    assert forecast_month_total(daily_costs | {date(2026, 12, 10): 110.0}, "2026-12") == 23 * 10 + 8 * 2 + 100
    assert forecast_month_total(daily_costs, "2026-11") == 11 * 10 + 4 * 2
    assert forecast_month_total(daily_costs, "2027-01") is None
    assert forecast_month_total({date(2026, 12, 1): 5.0}, "2026-12") is None
