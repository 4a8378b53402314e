"""The `low_cache_hit_rate` rule: cacheable traffic has a hit rate below the threshold."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from cacheledger.common.formatting import format_count, format_subject, format_usd
from cacheledger.stages.alerts.history import build_model_traffic
from cacheledger.stages.alerts.merging import merge_minor_alerts
from cacheledger.stages.alerts.month import MonthView
from cacheledger.stages.alerts.rule import Alert, AlertRule, create_alert
from cacheledger.tables.rollups import TRAFFIC_KEY, add_ratios


def _find_low_hit_rates(view: MonthView, rule: AlertRule) -> Iterator[Alert]:
    """Yield an alert for each day, route and model whose cacheable traffic has a hit rate below `threshold`."""
    hit_rate = (
        pl.when(pl.col("metric") == "cache_hit_rate")
        .then("cache_hit_rate")
        .otherwise(pl.col("cache_hit_rate_excl_writes").fill_null(0))
    )
    missed_usd = (pl.col("input_cost_usd") + pl.col("cache_write_cost_usd")).cast(pl.Float64)
    traffic = _select_cacheable_traffic(view, rule).with_columns(hit_rate=hit_rate, missed_usd=missed_usd)
    for row in traffic.filter(pl.col("hit_rate") < pl.col("threshold")).iter_rows(named=True):
        subject = format_subject(row["route"], row["provider"], row["model"])
        rate, threshold = row["hit_rate"], row["threshold"]
        # The cost of that fraction of the missed tokens which must become hits for the rate to reach the threshold.
        at_stake_usd = row["missed_usd"] * (threshold - rate) / (1 - rate or 1)
        if row["cache_read_tokens"] or row["cache_write_tokens"]:
            advice = "Keep the start of the prompt identical between calls."
        else:
            advice = "Nothing was read or written: turn caching on, and put the stable part of the prompt first."
        message = (
            f"{row['tenant']}: {subject} had a cache hit rate of {rate:.0%} over "
            f"{format_count(row['requests'], 'call')}, below {threshold:.0%}. "
            f"Up to {format_usd(at_stake_usd)} was at stake. {advice}"
        )
        yield create_alert(row, subject, rate, message, at_stake_usd)


def _select_cacheable_traffic(view: MonthView, rule: AlertRule) -> pl.DataFrame:
    """Return daily traffic by route and model, where cacheable calls reach `min_requests` and are the majority."""
    traffic = rule.apply_rule_settings(view.drop_lookback_rows(view.compute_once(build_model_traffic)), view)
    cacheable_requests = pl.col("cacheable_requests")
    traffic = traffic.filter(cacheable_requests >= pl.col("min_requests"), cacheable_requests * 2 > pl.col("requests"))
    return add_ratios(traffic).sort(TRAFFIC_KEY)


LOW_CACHE_HIT_RATE = AlertRule(
    "low_cache_hit_rate",
    _find_low_hit_rates,
    {"threshold": 0.8, "min_requests": 20, "min_usd": 10.0, "metric": "cache_hit_rate"},
    supports_route=True,
    has_fractional_threshold=True,
    merge_alerts=partial(merge_minor_alerts, severity="info", finding="had a low cache hit rate"),
)
