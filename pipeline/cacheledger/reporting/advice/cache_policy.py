"""Choose the cheapest cache policy for each subject."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import Any

import polars as pl

from cacheledger.common.formatting import format_subject
from cacheledger.reporting.advice.incidents import find_profitable_routes, flag_outdated_days
from cacheledger.reporting.advice.model import FLOAT_DECIMALS, MIN_SAVING_FRACTION, MIN_SAVING_USD, Advice, name_tenants
from cacheledger.reporting.advice.policies import NO_CACHE, POLICIES, CachePolicy
from cacheledger.reporting.advice.recency import (
    NOT_RECURRING_REASON,
    add_tenant_spans,
    count_months,
    is_recurring,
    read_tenant_spans,
)
from cacheledger.reporting.advice.replay import sum_replays, sum_strictly
from cacheledger.reporting.advice.subjects import replay_subjects
from cacheledger.reporting.advice.survival import add_survival
from cacheledger.stages.cache_analysis.cache_rates import TTL_SECONDS
from cacheledger.stages.cache_analysis.prefixes import POOLED_PREFIX_KEY
from cacheledger.stages.planning import LakeSnapshot

_REPLAY_TOLERANCE = 0.05  # the largest `replay_error` at which timing explains the misses
_UNEXPLAINED = "timing does not explain the misses"
_DAY_KEY = ["subject_hash", "day"]
_LABELS = ["route_hash", "tenants", "route", "provider", "model", "prefix_key"]
_ESTIMATES = ("survival", "survival_low", "survival_high")

_actual_usd = pl.col("actual_usd")


def review_cache_policies(snapshot: LakeSnapshot, days: list[date]) -> Iterator[Advice]:
    """Replay the calls on `days` of `snapshot`, and yield the advice for each subject that has a cache cost."""
    replays = replay_subjects(snapshot, days)
    if replays.is_empty():
        return
    labels = replays.select("subject_hash", *_LABELS).unique("subject_hash")
    labels = add_tenant_spans(labels, read_tenant_spans(snapshot.lake, days))
    subject_days = flag_outdated_days(sum_replays(replays, _DAY_KEY)).join(labels, on="subject_hash")
    month_counts = subject_days.group_by("subject_hash").agg(month_count=count_months(pl.col("is_outdated")))

    current_days = subject_days.filter(~pl.col("is_outdated"))
    daily_costs = _calibrate_costs(replays.join(current_days, on=_DAY_KEY, how="semi"))
    subjects = _sum_days(current_days.join(daily_costs, on=_DAY_KEY)).join(month_counts, on="subject_hash")
    subjects = subjects.with_columns(
        pl.col("actual_usd", "replayed_usd", "^.*: survival.*$") / pl.col("month_count"),
        is_profitable_route=pl.col("route_hash").is_in(find_profitable_routes(replays).implode()),
    )
    yield from map(_choose_policy, subjects.filter(_actual_usd > 0).iter_rows(named=True))


def _calibrate_costs(replays: pl.DataFrame) -> pl.DataFrame:
    """Return the cost `<policy>: <estimate>` of each subject and day in `replays`, for each of the `_ESTIMATES`."""
    costs = {
        f"{policy.name}: {estimate}": pl.col(policy.name) + (1 - pl.col(estimate)) * pl.col(policy.rewrite_column)
        for policy in POLICIES
        for estimate in _ESTIMATES
    }
    return add_survival(replays).select(*_DAY_KEY, **costs).group_by(_DAY_KEY).agg(sum_strictly(pl.all()))


def _sum_days(subject_days: pl.DataFrame) -> pl.DataFrame:
    """Sum `subject_days` by subject, and add `<policy>: is_recurring`."""
    max_cost_usd = _actual_usd * (1 - MIN_SAVING_FRACTION)
    return subject_days.group_by("subject_hash").agg(
        pl.col(_LABELS).first(),
        pl.col("default_ttl_seconds", "min_ttl_seconds").min(),
        sum_strictly(pl.col("actual_usd", "replayed_usd", "^.*: survival.*$")),
        **{
            f"{policy.name}: is_recurring": is_recurring(pl.col(f"{policy.name}: survival") < max_cost_usd)
            for policy in POLICIES
        },
    )


def _choose_policy(row: dict[str, Any]) -> Advice:
    """Return the advice for the subject whose labels and monthly costs are in `row`."""
    actual_usd, traffic = row["actual_usd"], format_subject(row["route"], row["provider"], row["model"])
    costs = {
        policy: round(cost, FLOAT_DECIMALS)
        for policy in POLICIES
        if (cost := row[f"{policy.name}: survival"]) is not None
    }
    advice = Advice(
        tenant=name_tenants(row["tenants"]),
        tenants=row["tenants"],
        traffic=traffic,
        subject=traffic + _describe_prefix(row["prefix_key"]),
        cost_usd_per_month=actual_usd,
        replay_error=row["replayed_usd"] / actual_usd - 1,
        alternatives_usd_per_month={policy.name: cost for policy, cost in costs.items()},
    )
    max_cost_usd = actual_usd - _get_min_saving(actual_usd)
    cheaper_policies = sorted((policy for policy, cost in costs.items() if cost <= max_cost_usd), key=costs.__getitem__)
    is_explained = abs(advice.replay_error) <= _REPLAY_TOLERANCE
    objections = {policy: _find_objection(policy, row, is_explained=is_explained) for policy in cheaper_policies}
    policy = _select_policy([policy for policy, objection in objections.items() if objection is None], row)
    if policy is None:
        return replace(advice, withheld_reason=next(iter(objections.values()), None) if is_explained else _UNEXPLAINED)
    return replace(
        advice,
        action=policy.describe_action(row["default_ttl_seconds"]),
        policy=policy.name,
        saving_usd_per_month=actual_usd - row[f"{policy.name}: survival"],
        saving_low_usd_per_month=actual_usd - row[f"{policy.name}: survival_low"],
        saving_high_usd_per_month=actual_usd - row[f"{policy.name}: survival_high"],
    )


def _get_min_saving(actual_usd: float) -> float:
    """Return the smallest saving that justifies a change to traffic that costs `actual_usd`."""
    return max(actual_usd * MIN_SAVING_FRACTION, MIN_SAVING_USD)


def _select_policy(policies: list[CachePolicy], row: dict[str, Any]) -> CachePolicy | None:
    """Return the best of `policies`, which are sorted by cost, for the subject in `row`.

    Keep-alive requests need a process that holds each prompt, so their worst case must beat the best case of the
    cheapest other policy by enough to justify a change of its own.
    """
    other_policy = next((policy for policy in policies if not policy.keep_alive_seconds), None)
    if other_policy is None:
        return policies[0] if policies else None
    max_cost_usd = row[f"{other_policy.name}: survival_high"] - _get_min_saving(row["actual_usd"])
    keep_alive_policies = (policy for policy in policies if policy.keep_alive_seconds)
    return next(
        (policy for policy in keep_alive_policies if row[f"{policy.name}: survival_low"] <= max_cost_usd), other_policy
    )


def _find_objection(policy: CachePolicy, row: dict[str, Any], *, is_explained: bool) -> str | None:
    """Return why `policy` should not be advised for the subject in `row`, or None if it should.

    `is_explained` is whether timing explains the subject's misses.
    """
    if not row[f"{policy.name}: is_recurring"]:
        return NOT_RECURRING_REASON
    if policy == NO_CACHE:
        return "caching usually saves money on the route" if row["is_profitable_route"] else None
    # If the calls do not follow one another as assumed, only a longer TTL is certain to keep every hit.
    is_longer_ttl = TTL_SECONDS.get(policy.ttl or "", 0) > (row["min_ttl_seconds"] or math.inf)
    return None if is_explained or is_longer_ttl else _UNEXPLAINED


def _describe_prefix(prefix_key: str | None) -> str:
    """Return the text that `prefix_key` adds to the description of a subject."""
    if prefix_key is None:
        return ""
    return " with many prefixes" if prefix_key == POOLED_PREFIX_KEY else f" prefix {prefix_key}"
