"""Compare the storage cost of Gemini's explicit caches with what their reads save."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import Any

import polars as pl

from cacheledger.common.formatting import format_subject
from cacheledger.reporting.advice.model import MIN_SAVING_USD, Advice
from cacheledger.reporting.advice.policies import NO_CACHE
from cacheledger.reporting.advice.recency import (
    NOT_RECURRING_REASON,
    add_tenant_spans,
    count_months,
    is_recurring,
    read_tenant_spans,
)
from cacheledger.stages.planning import LakeSnapshot

_SUBJECT_KEY = ["tenant", "provider", "model"]
_AMOUNTS = ["storage_cost_usd", "cache_read_cost_usd", "cache_savings_usd"]
# A response does not name the cache that it read, so reads by other tenants cannot be attributed.
_STOP_ACTION = "Stop storing the cache, unless another tenant reads it: storage costs more than the reads save."


def review_explicit_caches(snapshot: LakeSnapshot, days: list[date]) -> Iterator[Advice]:
    """Yield the advice for each tenant and model that has a storage cost on `days` of `snapshot`."""
    storage_days = [day for day in days if snapshot.commits[day].storage_usd]
    if not storage_days:
        return
    subject_days = _sum_by_day(pl.concat(snapshot.lake.query_mart("cost_daily", storage_days, _sum_by_day)).lazy())
    subject_days = subject_days.filter(pl.col("storage_cost_usd") > 0).with_columns(tenants=pl.concat_list("tenant"))
    spanned_days = add_tenant_spans(subject_days.collect(), read_tenant_spans(snapshot.lake, days))
    subjects = spanned_days.group_by(_SUBJECT_KEY).agg(
        pl.col(_AMOUNTS).sum().cast(pl.Float64) / count_months(),
        is_recurring_loss=is_recurring(pl.col("cache_savings_usd") < 0),
    )
    yield from map(_build_advice, subjects.iter_rows(named=True))


def _sum_by_day(costs: pl.LazyFrame) -> pl.LazyFrame:
    return costs.group_by("day", *_SUBJECT_KEY).agg(pl.col("requests", *_AMOUNTS).sum())


def _build_advice(row: dict[str, Any]) -> Advice:
    """Return the advice for the subject whose labels and monthly `_AMOUNTS` are in `row`."""
    traffic = f"{format_subject(row['provider'], row['model'])} stored caches"
    cost_usd, loss_usd = row["storage_cost_usd"] + row["cache_read_cost_usd"], -row["cache_savings_usd"]
    advice = Advice(
        tenant=row["tenant"],
        tenants=[row["tenant"]],
        traffic=traffic,
        subject=traffic,
        cost_usd_per_month=cost_usd,
        alternatives_usd_per_month={NO_CACHE.name: cost_usd - loss_usd},
    )
    if loss_usd < MIN_SAVING_USD:
        return advice
    if not row["is_recurring_loss"]:
        return replace(advice, withheld_reason=NOT_RECURRING_REASON)
    return replace(
        advice,
        action=_STOP_ACTION,
        policy=NO_CACHE.name,
        saving_usd_per_month=loss_usd,
        saving_low_usd_per_month=loss_usd,
        saving_high_usd_per_month=loss_usd,
    )
