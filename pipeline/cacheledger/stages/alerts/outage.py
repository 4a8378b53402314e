"""The part of `missing_data` that covers all tenants together: logs that have stopped, or are missing for many."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime, timedelta
from math import fsum
from typing import Any

import polars as pl

from cacheledger.common.dates import ONE_DAY, list_days
from cacheledger.common.formatting import format_count, format_usd
from cacheledger.lake.lake import Lake
from cacheledger.lake.records import Commit, MonthRecord
from cacheledger.settings.model import Settings, get_grace_period_end
from cacheledger.stages.alerts.forecast import compute_weekday_baseline
from cacheledger.stages.alerts.history import MIN_BASELINE_DAYS, cast_decimals_to_float
from cacheledger.stages.alerts.month import LOOKBACK_DAYS, MonthView
from cacheledger.stages.alerts.rule import ALL_ROUTES_SUBJECT, Alert, AlertRule, Severity

_ONE_WEEK = timedelta(weeks=1)
_MAX_UNMERGED_TENANTS = 10
_MIN_MERGED_TENANT_FRACTION = 1 / 3  # tenants that are idle at random reach at most a quarter, on average


def list_overdue_days(
    lake: Lake, settings: Settings, last_commit: Commit, records: Iterable[MonthRecord], last_requested_day: date | None
) -> list[date]:
    """Return the days after the last logged day whose grace period has ended, up to `LOOKBACK_DAYS` after it.

    If that day's `last_commit` was built over a week after it, the logs can be a backfill. The days then start a week
    later, and there are none if the logs end with a month or were `LOOKBACK_DAYS` old. That does not apply if
    `last_requested_day` is after the logs, or one of the month `records` shows that they were already overdue.
    """
    last_day = last_commit.day
    first_day, build_delay = last_day + ONE_DAY, last_commit.built_at.astimezone(lake.zone).date() - last_day
    is_expected = first_day <= (last_requested_day or date.min) or any(
        first_day in record.overdue_days for record in records
    )
    if build_delay > _ONE_WEEK and not is_expected:
        if first_day.day == 1 or build_delay.days > LOOKBACK_DAYS:
            return []
        first_day = last_day + _ONE_WEEK
    now = datetime.now(lake.zone)
    days = list_days(first_day, last_day + ONE_DAY * LOOKBACK_DAYS)
    return [day for day in days if get_grace_period_end(day, settings, lake.zone) <= now]


def merge_missing_data(alerts: list[Alert], view: MonthView, rule: AlertRule) -> Iterator[Alert]:
    """Yield the tenants' `alerts`, or instead one alert for a day on which many tenants or all logs are missing."""
    alerts_by_day: dict[date, list[Alert]] = defaultdict(list)
    for alert in alerts:
        alerts_by_day[alert.day].append(alert)
    days_without_logs = {*view.empty_days, *view.overdue_days}
    if not alerts and not days_without_logs:
        return
    totals = _read_totals(view, rule)
    tenant_count = max(totals["tenant_count"], default=0)
    # The total is reported whatever it costs, unless a setting says otherwise.
    total_rule = replace(rule, defaults=rule.defaults | {"min_usd": 0.0})
    total_scope = pl.DataFrame([(None, None)], {"tenant": pl.String, "route": pl.String}, orient="row")
    parameters = total_rule.apply_rule_settings(total_scope, view).to_dicts()
    if not parameters:
        yield from alerts
        return

    for day in {*alerts_by_day, *days_without_logs}:
        day_alerts = alerts_by_day[day]
        tenant_alerts = [alert for alert in day_alerts if alert.subject == ALL_ROUTES_SUBJECT]
        if len(tenant_alerts) > max(_MAX_UNMERGED_TENANTS, tenant_count * _MIN_MERGED_TENANT_FRACTION):
            yield _merge_tenant_alerts(tenant_alerts)._replace(min_usd=parameters[0]["min_usd"])
        elif day in days_without_logs and all(alert.is_minor for alert in day_alerts):
            yield from _find_outage(day, totals, parameters[0], is_overdue=day in view.overdue_days)
        else:
            yield from day_alerts


def describe_missing_cost(missing_usd: float) -> str:
    """Return the end of a message about missing calls. `missing_usd` is zero if they have no per-call cost."""
    cost_sentence = f"About {format_usd(missing_usd)} may be missing from the ledger. " if missing_usd else ""
    return f"{cost_sentence}Check that the logs still arrive; the next run takes in late ones."


def _read_totals(view: MonthView, rule: AlertRule) -> pl.DataFrame:
    """Return the `requests`, `cost_usd` and `tenant_count` by `day` of the tenants for which `rule` is enabled."""
    rows = view.read_mart("tenant_daily", view.days_with_lookback, ["day", "tenant", "requests", "cost_usd"])
    rows = rule.apply_rule_settings(rows.with_columns(route=pl.lit(None, pl.String)), view).filter(
        pl.col("requests") > 0
    )
    return cast_decimals_to_float(rows.group_by("day").agg(pl.sum("requests", "cost_usd"), tenant_count=pl.len()))


def _merge_tenant_alerts(alerts: list[Alert]) -> Alert:
    """Return one alert with the sums of the `alerts` of one day."""
    request_count, min_count = fsum(alert.value for alert in alerts), fsum(alert.threshold for alert in alerts)
    missing_usd = fsum(alert.at_stake_usd or 0 for alert in alerts)
    message = (
        f"{format_count(len(alerts), 'tenant')} logged far fewer calls than usual, {request_count:,.0f} in total. "
        f"{describe_missing_cost(missing_usd)}"
    )
    return Alert(
        alerts[0].day, None, ALL_ROUTES_SUBJECT, request_count, min_count, message, at_stake_usd=missing_usd or None
    )


def _find_outage(day: date, totals: pl.DataFrame, parameters: dict[str, Any], *, is_overdue: bool) -> Iterator[Alert]:
    """Yield an alert if the earlier `totals` predict calls on `day`, which has no logs, given the rule's `parameters`.

    A day that `is_overdue` needs less history than one between published days, which can be a first weekend. It is
    only `info` from a week after the last calls, which is where the overdue days of a possible backfill start.
    """
    totals = totals.filter(pl.col("day") < day)
    if totals.is_empty():
        return
    last_day = max(totals["day"])
    history_days = list_days(min(totals["day"]), last_day)[-LOOKBACK_DAYS:]
    min_history_day_count = MIN_BASELINE_DAYS if is_overdue else _ONE_WEEK.days
    if len(history_days) < min_history_day_count or (day - last_day).days < parameters["days"]:
        return

    def compute_baseline(column: str) -> float:
        values = dict(totals.select("day", column).iter_rows())
        return compute_weekday_baseline({entry: values.get(entry, 0) for entry in history_days}, day.weekday())

    baseline_count, baseline_usd = compute_baseline("requests"), compute_baseline("cost_usd")
    min_count = baseline_count * parameters["threshold"]
    if min_count and baseline_count >= parameters["min_requests"]:
        message = (
            f"No call was logged on {day}, where a {day:%A} usually has {baseline_count:,.0f}; the last calls before "
            f"it are of {last_day}. {describe_missing_cost(baseline_usd)}"
        )
        severity: Severity = "info" if is_overdue and day - last_day >= _ONE_WEEK else "warning"
        yield Alert(
            day, None, ALL_ROUTES_SUBJECT, 0, min_count, message, severity, baseline_usd or None, parameters["min_usd"]
        )
