"""Choose each route's fixes, and merge them with the advice on its cache policy."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from cacheledger.common.formatting import format_subject
from cacheledger.reporting.advice.model import MIN_SAVING_FRACTION, MIN_SAVING_USD, Advice
from cacheledger.reporting.advice.prompt_fixes.fixes import NO_FIXES, Scenario
from cacheledger.reporting.advice.prompt_fixes.simulation import RouteReplay, Usage, replay_routes
from cacheledger.reporting.advice.recency import add_tenant_spans, count_months, is_recurring, read_tenant_spans
from cacheledger.stages.planning import LakeSnapshot

# If the actual cost exceeds the replayed cost by more, the cache misses for a reason that no fix removes.
_MAX_UNEXPLAINED_FRACTION = 0.1
_LABEL_SCHEMA = dict.fromkeys(("tenant", "route", "provider", "model"), pl.String)
_RATE_NAMES = ("hit_rate", "achievable_hit_rate", "after_fix_hit_rate")


class _RouteReview(NamedTuple):
    """The `fixes` of `replay` in the order in which to apply them. Together they are `scenario`."""

    replay: RouteReplay
    fixes: list[Advice]
    scenario: Scenario


def add_prompt_fixes(policy_entries: list[Advice], snapshot: LakeSnapshot, days: tuple[date, ...]) -> list[Advice]:
    """Return `policy_entries` and the fixes for `days` of `snapshot`, with no traffic in both.

    A fix and a change of policy can save the same misses, so only the kind that saves more is kept.
    """
    reviews = [review for review in _review_routes(snapshot, days) if review.fixes]
    indexes_by_traffic = defaultdict(set)
    for index, entry in enumerate(policy_entries):
        for tenant in entry.tenants:
            indexes_by_traffic[tenant, entry.traffic].add(index)
    rivals_by_review = []
    fix_savings_by_rival: dict[int, dict[int, float]] = defaultdict(dict)
    for review_index, (replay, fixes, _) in enumerate(reviews):
        tenant, route, provider, model = replay.labels.values()
        subjects = format_subject(route, provider, model), format_subject(provider, model)  # routes can share a prefix
        rivals_by_review.append({index for traffic in subjects for index in indexes_by_traffic[tenant, traffic]})
        for index in rivals_by_review[-1]:
            fix_savings_by_rival[index][review_index] = sum(fix.saving_usd_per_month for fix in fixes)

    chosen_fixes, replaced_indexes = [], set()
    for review, rivals in zip(reviews, rivals_by_review, strict=True):
        fix_savings = {key: saving for index in rivals for key, saving in fix_savings_by_rival[index].items()}
        if sum(fix_savings.values()) >= sum(policy_entries[index].saving_usd_per_month for index in rivals):
            chosen_fixes += review.fixes
            replaced_indexes |= rivals
    return [entry for index, entry in enumerate(policy_entries) if index not in replaced_indexes] + chosen_fixes


def compute_route_hit_rates(snapshot: LakeSnapshot, days: list[date]) -> pl.DataFrame:
    """Return the hit rates of the calls with logged requests on the unexpired, published `days` of `snapshot`.

    The result has a row for each `tenant`, `route`, `provider` and `model`, by descending `prompt_tokens`. The rates
    are `hit_rate`, `achievable_hit_rate` and `after_fix_hit_rate`.
    """
    rows = []
    for replay, _, scenario in _review_routes(snapshot, tuple(days)):
        actual, fixed = replay.actual.values(), (replay.simulated[scenario] if scenario else replay.actual).values()
        read_tokens, fixed_tokens = (sum(usage.read_tokens for usage in entries) for entries in (actual, fixed))
        prompt_tokens = sum(usage.prompt_tokens for usage in actual)
        rows.append((*replay.labels.values(), prompt_tokens, read_tokens, replay.reusable_tokens, fixed_tokens))
    schema = _LABEL_SCHEMA | dict.fromkeys(("prompt_tokens", *_RATE_NAMES), pl.Int64)
    sums = pl.DataFrame(rows, schema, orient="row").group_by(list(_LABEL_SCHEMA)).sum()
    rates = sums.with_columns(pl.col(_RATE_NAMES) / pl.col("prompt_tokens"))
    return rates.sort(-pl.col("prompt_tokens"), *_LABEL_SCHEMA)


@lru_cache(maxsize=1)  # a report requests the advice and the hit rates of one period
def _review_routes(snapshot: LakeSnapshot, days: tuple[date, ...]) -> list[_RouteReview]:
    replays = replay_routes(snapshot, list(days))
    if not replays:
        return []
    tenant_spans = read_tenant_spans(snapshot.lake, list(days))
    return [_review_route(replay, tenant_spans) for replay in replays]


def _review_route(replay: RouteReplay, tenant_spans: pl.DataFrame) -> _RouteReview:
    """Choose the fixes of `replay` one at a time, and price each after those before it."""
    tenant, route, provider, model = replay.labels.values()
    actual_usd, replayed_usd = _sum_costs(replay.actual), _sum_costs(replay.simulated[NO_FIXES])
    error_usd, traffic = abs(actual_usd - replayed_usd), format_subject(route, provider, model)
    fixes: list[Advice] = []
    scenario, usage_by_day = NO_FIXES, min(replay.actual, replay.simulated[NO_FIXES], key=_sum_costs)
    is_explained = actual_usd <= replayed_usd * (1 + _MAX_UNEXPLAINED_FRACTION)
    while is_explained and (step := next(_iter_steps(replay, scenario, usage_by_day, tenant_spans), None)):
        next_scenario, month_count = step
        cost_usd, fixed_usd = _sum_costs(usage_by_day), _sum_costs(replay.simulated[next_scenario])
        added_fixes = sorted(next_scenario - scenario)
        policy = " + ".join(fix.policy for fix in added_fixes)
        condition = f" Apply it after: {', '.join(entry.policy for entry in fixes)}." if fixes else ""
        fixes.append(
            Advice(
                tenant=tenant,
                tenants=[tenant],
                traffic=traffic,
                subject=traffic,
                action=" ".join(fix.action for fix in added_fixes) + condition,
                policy=policy,
                saving_usd_per_month=(cost_usd - fixed_usd) / month_count,
                saving_low_usd_per_month=max(cost_usd - fixed_usd - error_usd, 0) / month_count,
                saving_high_usd_per_month=(cost_usd - fixed_usd + error_usd) / month_count,
                cost_usd_per_month=(cost_usd if fixes else actual_usd) / month_count,
                replay_error=replayed_usd / actual_usd - 1,
                alternatives_usd_per_month={policy: fixed_usd / month_count},
            )
        )
        scenario, usage_by_day = next_scenario, replay.simulated[next_scenario]
    return _RouteReview(replay, fixes, scenario)


def _iter_steps(
    replay: RouteReplay, scenario: Scenario, usage_by_day: dict[date, Usage], tenant_spans: pl.DataFrame
) -> Iterator[tuple[Scenario, float]]:
    """Yield each extension of `scenario` that will keep costing less than `usage_by_day`, with the months it covers.

    Those with the fewest fixes come first, and among them the cheapest.
    """
    cost_usd = _sum_costs(usage_by_day)
    costs = {entry: _sum_costs(usages) for entry, usages in replay.simulated.items() if entry > scenario}
    for candidate in sorted(costs, key=lambda entry: (len(entry), costs[entry])):
        if costs[candidate] >= cost_usd * (1 - MIN_SAVING_FRACTION):
            continue
        fixed_usages = replay.simulated[candidate]
        rows = [
            (day, usage.requests, fixed_usages[day].cost_usd < usage.cost_usd * (1 - MIN_SAVING_FRACTION))
            for day, usage in usage_by_day.items()
        ]
        route_days = pl.DataFrame(rows, ["day", "requests", "is_saving"], orient="row")
        route_days = add_tenant_spans(route_days.with_columns(tenants=[replay.labels["tenant"]]), tenant_spans)
        will_recur, month_count = route_days.select(
            is_recurring(pl.col("is_saving")).alias("will_recur"), count_months()
        ).row(0)
        if will_recur and cost_usd - costs[candidate] >= MIN_SAVING_USD * month_count:
            yield candidate, month_count


def _sum_costs(usage_by_day: dict[date, Usage]) -> float:
    return sum(usage.cost_usd for usage in usage_by_day.values())
