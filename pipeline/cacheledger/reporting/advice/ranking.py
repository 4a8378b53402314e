"""Collect the advice of every kind, group like changes, and rank them by saving."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import date, timedelta
from functools import lru_cache
from itertools import chain
from math import fsum

import polars as pl

from cacheledger.common.formatting import format_count
from cacheledger.reporting.advice.cache_policy import review_cache_policies
from cacheledger.reporting.advice.explicit_caches import review_explicit_caches
from cacheledger.reporting.advice.model import FLOAT_DECIMALS, MIN_SAVING_USD, Advice, Review
from cacheledger.reporting.advice.prompt_fixes.review import add_prompt_fixes
from cacheledger.reporting.advice.recency import RECENT_DAYS, read_tenant_spans
from cacheledger.stages.planning import LakeSnapshot

MIN_LISTED_SAVING_USD = 1  # a month, in the review of all tenants


def review_period(snapshot: LakeSnapshot, days: list[date], tenant: str | None = None) -> Review:
    """Review the calls on the published `days` of `snapshot`.

    If `tenant` is given, review only the traffic that it shares with no other tenant. Otherwise leave out the changes
    below `MIN_LISTED_SAVING_USD`, and the tenants that have no calls in the last `RECENT_DAYS`.
    """
    entries = _collect_entries(snapshot, tuple(days)) if days else []
    if tenant is not None:
        entries = [entry for entry in entries if entry.tenants == [tenant]]
    elif entries:
        is_active = pl.col("last_day") >= days[-1] - timedelta(RECENT_DAYS)
        active_tenants = set(read_tenant_spans(snapshot.lake, days).filter(is_active)["tenant"])
        entries = [entry for entry in entries if not active_tenants.isdisjoint(entry.tenants)]

    like_changes, unchanged_routes = defaultdict(list), defaultdict(list)
    for entry in entries:
        if entry.saving_usd_per_month:
            like_changes[entry.traffic, entry.action].append(entry)
        else:
            unchanged_routes[entry.traffic, *entry.tenants].append(entry)
    changes = sorted(
        map(_merge_entries, like_changes.values()),
        key=lambda entry: (-entry.saving_usd_per_month, entry.tenant, entry.subject, entry.action),
    )
    unchanged_entries = sorted(
        chain.from_iterable(map(_merge_mixed_route, unchanged_routes.values())), key=_get_cost_order
    )
    min_saving_usd = MIN_LISTED_SAVING_USD if tenant is None else MIN_SAVING_USD
    advice = [entry for entry in changes if entry.saving_usd_per_month >= min_saving_usd]
    return Review(
        days,
        advice,
        withheld=[entry for entry in unchanged_entries if entry.withheld_reason],
        kept=[entry for entry in unchanged_entries if not entry.withheld_reason],
        trivial_count=len(changes) - len(advice),
    )


@lru_cache(maxsize=1)  # a caller can review one period for each of several tenants
def _collect_entries(snapshot: LakeSnapshot, days: tuple[date, ...]) -> list[Advice]:
    """Return the advice for each subject on `days` of `snapshot`."""
    entries = [*review_cache_policies(snapshot, list(days)), *review_explicit_caches(snapshot, list(days))]
    return add_prompt_fixes(entries, snapshot, days)


def _merge_mixed_route(entries: list[Advice]) -> list[Advice]:
    """Return the rounded `entries`, which are the unchanged subjects of one route.

    If only some have a `withheld_reason`, the route's policy is not known to be optimal, so all become one entry with
    the reason of the most expensive of those.
    """
    entries = sorted(entries, key=lambda entry: (not entry.withheld_reason, _get_cost_order(entry)))
    if entries[0].withheld_reason and not entries[-1].withheld_reason:
        return [_merge_entries(entries)]
    return [_merge_entries([entry]) for entry in entries]


def _get_cost_order(entry: Advice) -> tuple[float, str, str]:
    return -entry.cost_usd_per_month, entry.tenant, entry.subject


def _merge_entries(entries: list[Advice]) -> Advice:
    """Return one entry with the rounded sums of `entries`, which have equal `traffic` and `action`."""
    first_entry, tenants = entries[0], sorted({tenant for entry in entries for tenant in entry.tenants})
    has_one_tenant_name = all(entry.tenants == tenants for entry in entries)
    has_one_subject = all(entry.subject == first_entry.subject for entry in entries)
    alternatives = [entry.alternatives_usd_per_month for entry in entries]
    cost_usd = fsum(entry.cost_usd_per_month for entry in entries)
    return replace(
        first_entry,
        tenant=first_entry.tenant if has_one_tenant_name else format_count(len(tenants), "tenant"),
        tenants=tenants,
        subject=first_entry.subject if has_one_subject else f"{first_entry.traffic} with many prefixes",
        saving_usd_per_month=_sum_floats(entry.saving_usd_per_month for entry in entries),
        saving_low_usd_per_month=_sum_floats(entry.saving_low_usd_per_month for entry in entries),
        saving_high_usd_per_month=_sum_floats(entry.saving_high_usd_per_month for entry in entries),
        cost_usd_per_month=_sum_floats([cost_usd]),
        replay_error=_sum_floats(entry.replay_error * entry.cost_usd_per_month / (cost_usd or 1) for entry in entries),
        alternatives_usd_per_month={
            policy: _sum_floats(costs[policy] for costs in alternatives)
            for policy in alternatives[0]
            if all(policy in costs for costs in alternatives)
        },
    )


def _sum_floats(values: Iterable[float]) -> float:
    """Return the sum of `values`, rounded to `FLOAT_DECIMALS` and never -0.0."""
    return round(fsum(values), FLOAT_DECIMALS) or 0.0
