"""Decide whether a saving holds for the traffic as it is now, and how many months of traffic it covers.

Time is measured on the days of the subject's own tenants, so that other tenants' logs cannot change the result.
"""

from datetime import date

import polars as pl

from cacheledger.lake.lake import Lake
from cacheledger.reporting.advice.period import DAYS_PER_MONTH

RECENT_DAYS = 7  # traffic can be weekly
NOT_RECURRING_REASON = "the extra cost has ended"

# Random arrivals have a gap of this many mean intervals with a probability of 5%.
_SIGNIFICANT_INTERVAL_COUNT = 3

_day, _requests = pl.col("day"), pl.col("requests")
_first_day, _last_day = pl.col("first_day").first(), pl.col("last_day").first()
_mean_interval_days = ((_day.max() - _day.min()).dt.total_days() / (_day.n_unique() - 1)).fill_nan(None)

# Over the days of one subject: whether a day has enough calls to be representative. Today is usually incomplete.
IS_FULL_DAY = _requests * 2 >= _requests.median()


def read_tenant_spans(lake: Lake, days: list[date]) -> pl.DataFrame:
    """Return each `tenant`'s `first_day` and `last_day` among `days` of `lake`, and its mean `interval_days`."""
    tenant_days = lake.read_mart("tenant_daily", days, ["tenant", "day"])
    return tenant_days.group_by("tenant").agg(
        first_day=_day.min(), last_day=_day.max(), interval_days=_mean_interval_days.fill_null(1)
    )


def add_tenant_spans(rows: pl.DataFrame, tenant_spans: pl.DataFrame) -> pl.DataFrame:
    """Add to `rows` the union of the `tenant_spans` of the names in their list `tenants`."""
    members = rows.select("tenants").unique().with_columns(tenant="tenants").explode("tenant")
    member_spans = members.join(tenant_spans, on="tenant")
    spans = member_spans.group_by("tenants").agg(pl.col("first_day", "interval_days").min(), pl.col("last_day").max())
    return rows.join(spans, on="tenants", maintain_order="left")


def count_months(is_excluded: pl.Expr | None = None) -> pl.Expr:
    """Aggregate one subject's daily rows with tenant spans to the months that they cover, less the days `is_excluded`.

    The time before the subject's first day counts, unless the subject is evidently new.
    """
    idle_days = (_day.min() - _first_day).dt.total_days()
    start_day = pl.when(idle_days >= _SIGNIFICANT_INTERVAL_COUNT * _mean_interval_days).then(_day.min())
    day_count = (_last_day - start_day.otherwise(_first_day)).dt.total_days() + pl.col("interval_days").first()
    return (day_count if is_excluded is None else day_count - is_excluded.sum()) / DAYS_PER_MONTH


def is_recurring(is_saving_day: pl.Expr) -> pl.Expr:
    """Aggregate one subject's daily rows with tenant spans and `requests` to whether its saving will recur.

    It will not if the days for which `is_saving_day` are not recent, or are one run of consecutive days that has ended.
    """
    saving_day = pl.when(is_saving_day).then(_day)
    days_since_saving = (_last_day - saving_day.max()).dt.total_days()
    is_single_run = (saving_day.max() - saving_day.min()).dt.total_days() < is_saving_day.sum()
    has_ended = (days_since_saving > 1) | (IS_FULL_DAY & (_day > saving_day.max())).any()
    return ((days_since_saving <= RECENT_DAYS) & ~(is_single_run & has_ended)).fill_null(False)
