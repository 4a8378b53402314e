"""The `credit_running_out`, `credit_expiring` and `commitment_shortfall` rules."""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from cacheledger.common.formatting import format_count, format_usd
from cacheledger.rates.fixed_costs import DAILY_PERIODS
from cacheledger.stages.alerts.month import LOOKBACK_DAYS, MonthView
from cacheledger.stages.alerts.rule import Alert, AlertRule, create_alert

_CREDIT_WINDOW_DAYS = 7
_SERIES_KEY = ["name", "period"]
_PERIOD_KEY = [*_SERIES_KEY, "period_first_day"]

_remaining_usd, _daily_usd = pl.col("remaining_usd"), pl.col("daily_usd")
_remaining_days, _threshold = pl.col("remaining_days"), pl.col("threshold")


def _find_low_credits(view: MonthView, rule: AlertRule) -> Iterator[Alert]:
    """Yield an alert for each day on which a credit has `threshold` of its amount left, or enough for `days` days."""
    rows = _read_progress(view, rule, "credit", _PERIOD_KEY, _CREDIT_WINDOW_DAYS)
    if rows is None:
        return
    is_low = _remaining_usd <= _threshold * pl.col("period_amount_usd")
    is_nearly_spent = _remaining_usd <= _daily_usd * pl.min_horizontal("days", _remaining_days)
    was_spent_earlier = (_remaining_usd <= 0) & (pl.col("used_usd") == 0)
    rows = rows.filter(is_low | is_nearly_spent, ~was_spent_earlier, ~pl.col("period").is_in(DAILY_PERIODS))
    for row in rows.iter_rows(named=True):
        remaining_usd, daily_usd, amount = row["remaining_usd"], row["daily_usd"], format_usd(row["period_amount_usd"])
        if remaining_usd <= 0:
            finding = f"of {amount} is spent"
        else:
            finding = f"has {format_usd(remaining_usd)} of {amount} left"
            if daily_usd > 0:
                duration = format_count(max(round(remaining_usd / daily_usd), 1), "day")
                finding += f", about {duration} at {format_usd(daily_usd)} a day"
        message = f"The credit {row['name']} {finding}. Further cost is billed in full."
        at_stake_usd = daily_usd * row["days"]  # what the credit has been covering
        yield create_alert(row, row["name"], remaining_usd / row["period_amount_usd"], message, at_stake_usd)


def _find_expiring_credits(view: MonthView, rule: AlertRule) -> Iterator[Alert]:
    """Yield an alert for each of a credit's last `days` days on which over `threshold` of it will expire unspent."""
    rows = _read_progress(view, rule, "credit", _PERIOD_KEY, _CREDIT_WINDOW_DAYS)
    if rows is None:
        return
    rows = rows.filter(
        pl.col("period").is_in(["year", "once"]),
        _remaining_days < pl.col("days"),
        pl.col("forecast_remaining_usd") > _threshold * pl.col("period_amount_usd"),
        ~pl.col("is_reached"),
    )
    for row in rows.iter_rows(named=True):
        unspent_usd = row["forecast_remaining_usd"]
        message = (
            f"The credit {row['name']} expires after {row['period_last_day']} and has "
            f"{format_usd(row['remaining_usd'])} left. At the recent rate, {format_usd(unspent_usd)} will be unspent."
        )
        yield create_alert(row, row["name"], unspent_usd / row["period_amount_usd"], message, unspent_usd)


def _find_shortfalls(view: MonthView, rule: AlertRule) -> Iterator[Alert]:
    """Yield an alert for each day on which a commitment's forecast spend is below `threshold` of its amount.

    A forecast needs `days` days of history. On the last day of a period, any shortfall is reported.
    """
    rows = _read_progress(view, rule, "commitment", _SERIES_KEY, LOOKBACK_DAYS)
    if rows is None:
        return
    is_behind = pl.col("forecast_remaining_usd") > (1 - _threshold) * pl.col("period_amount_usd")
    is_forecast_short = is_behind & (pl.col("history_days") >= pl.col("days")) & (pl.col("unmeasured_days") == 0)
    for row in rows.filter(~pl.col("is_reached"), is_forecast_short | (_remaining_days == 0)).iter_rows(named=True):
        shortfall_usd = row["forecast_remaining_usd"]
        forecast_fraction = 1 - shortfall_usd / row["period_amount_usd"]
        yield create_alert(row, row["name"], forecast_fraction, _describe_shortfall(row), shortfall_usd)


def _describe_shortfall(row: dict[str, Any]) -> str:
    progress = (
        f"The commitment {row['name']} has reached {format_usd(row['period_used_usd'])} of "
        f"{format_usd(row['period_amount_usd'])}, due on {row['period_last_day']}."
    )
    shortfall = format_usd(row["forecast_remaining_usd"])
    if row["unmeasured_days"]:
        day_count = format_count(row["unmeasured_days"], "day")
        return f"{progress} No shortfall is allocated, because the spend of {day_count} is unknown."
    if not row["remaining_days"]:
        return f"{progress} The shortfall of {shortfall} goes to (unused)."
    required_usd = format_usd(row["remaining_usd"] / row["remaining_days"])
    return (
        f"{progress} At {format_usd(row['daily_usd'])} a day it is heading for a shortfall of {shortfall}; "
        f"it needs {required_usd} a day."
    )


def _read_progress(
    view: MonthView, rule: AlertRule, kind: str, window_key: list[str], window_days: int
) -> pl.DataFrame | None:
    """Return the month's `fixed_cost_daily` rows of `kind` with forecasts and the settings of `rule`, if there are any.

    `daily_usd` is the mean use in the last `window_days` rows with equal `window_key`, of which there are
    `history_days`. `is_reached` is whether the period's amount has been used by the end of the month.
    `forecast_remaining_usd` is what is left at the end of the period at that rate, or null if it has no end.
    """
    if kind not in view.fixed_costs["kind"]:
        return None
    rows = pl.concat([view.lake.read_mart("fixed_cost_daily", [view.previous_month]), view.fixed_costs])
    rows = rows.filter(pl.col("period_amount_usd") > 0, kind=kind).with_columns(
        pl.selectors.decimal().cast(pl.Float64),
        tenant=pl.lit(None, pl.String),
        remaining_usd=(pl.col("period_amount_usd") - pl.col("period_used_usd")).cast(pl.Float64),
        remaining_days=(pl.col("period_last_day") - pl.col("day")).dt.total_days(),
    )
    rows = rows.with_columns(
        daily_usd=pl.col("used_usd").rolling_mean(window_days, min_samples=1).round(9).over(window_key),
        history_days=pl.col("day").cum_count().over(window_key),
        is_reached=(_remaining_usd <= 0).any().over(_PERIOD_KEY),
    )
    rows = rows.with_columns(forecast_remaining_usd=_remaining_usd - _daily_usd * _remaining_days)
    return rule.apply_rule_settings(view.drop_lookback_rows(rows), view)


def _create_rule(
    name: str, find_alerts: Callable[[MonthView, AlertRule], Iterator[Alert]], threshold: float, days: int
) -> AlertRule:
    defaults = {"threshold": threshold, "days": days, "min_usd": 0.0}
    return AlertRule(
        name, find_alerts, defaults, has_fractional_threshold=True, needs_published_days=False, is_cumulative=True
    )


CREDIT_RUNNING_OUT = _create_rule("credit_running_out", _find_low_credits, threshold=0.1, days=14)
CREDIT_EXPIRING = _create_rule("credit_expiring", _find_expiring_credits, threshold=0.05, days=28)
COMMITMENT_SHORTFALL = _create_rule("commitment_shortfall", _find_shortfalls, threshold=0.95, days=3)
