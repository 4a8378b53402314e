"""The `context_limit`, `context_growth` and `task_budget` rules: limits on prompt size and task cost."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from cacheledger.common.formatting import format_count, format_subject, format_usd
from cacheledger.stages.alerts.history import DAY_ROUTE_KEY, cast_decimals_to_float
from cacheledger.stages.alerts.month import MonthView
from cacheledger.stages.alerts.rule import NO_ROUTE_SUBJECT, Alert, AlertRule, create_alert
from cacheledger.tables.contracts import ZERO_USD
from cacheledger.tables.rollups import TRAFFIC_KEY
from cacheledger.tables.spill import copy_strings, hash_columns

_TASK_KEY = ["tenant", "task"]
_TASK_COLUMNS = ["day", *_TASK_KEY, "route", "turns", "cost_usd", "first_context_tokens", "last_context_tokens"]
_threshold = pl.col("threshold")


class _TaskViolations(NamedTuple):
    """The rows, one for each task and day, that violate `context_growth` and `task_budget`."""

    context_growth: pl.DataFrame
    task_budget: pl.DataFrame


def _find_prompts_near_limit(view: MonthView, rule: AlertRule) -> Iterator[Alert]:
    """Yield an alert for each day, route and model whose largest prompt fills `threshold` of the context window."""
    peak_tokens, window_tokens = pl.col("peak_context_tokens"), pl.col("context_window_tokens")
    columns = [*TRAFFIC_KEY, "cost_usd", "peak_context_tokens", "context_window_tokens"]
    # A successful call whose prompt fills the whole window shows that the recorded window size is too small.
    prefixes = view.read_mart("prefix_daily", view.days, columns).filter(peak_tokens < window_tokens)
    peaks = prefixes.group_by(TRAFFIC_KEY).agg(peak_tokens.max(), window_tokens.max(), pl.col("cost_usd").sum())
    peaks = cast_decimals_to_float(peaks).with_columns(utilization=peak_tokens / window_tokens)
    for row in rule.apply_rule_settings(peaks, view).filter(pl.col("utilization") >= _threshold).iter_rows(named=True):
        subject = format_subject(row["route"], row["provider"], row["model"])
        utilization, cost_usd = row["utilization"], row["cost_usd"]
        message = (
            f"{row['tenant']}: a prompt on {subject} reached {row['peak_context_tokens']:,} tokens, {utilization:.0%} "
            f"of the {row['context_window_tokens']:,} that the model takes. This traffic cost {format_usd(cost_usd)}, "
            "and calls past the limit fail. Compact or trim the context sooner."
        )
        yield create_alert(row, subject, utilization, message, cost_usd)


def _find_growing_contexts(view: MonthView, rule: AlertRule) -> Iterator[Alert]:
    """Yield an alert for each day and route with tasks whose context grows by over `threshold` tokens per turn."""
    fastest_tasks = (
        view.compute_once(_scan_task_violations)
        .context_growth.sort("tokens_per_turn", "task")
        .group_by(DAY_ROUTE_KEY)
        .agg(pl.exclude("day_cost_usd").last(), pl.col("day_cost_usd").sum(), task_count=pl.len())
    )
    for row in cast_decimals_to_float(fastest_tasks).iter_rows(named=True):
        subject = row["route"] or NO_ROUTE_SUBJECT
        growth_rate, cost_usd = row["tokens_per_turn"], row["day_cost_usd"]
        message = (
            f"{row['tenant']}: the context of {format_count(row['task_count'], 'task')} on {subject} grew by more than "
            f"{row['threshold']:,.0f} tokens a turn, at a cost of {format_usd(cost_usd)}. The fastest, {row['task']}, "
            f"went from {row['first_context_tokens']:,} to {row['last_context_tokens']:,} in {row['turns']:,} turns. "
            "Trim tool results, or compact the history."
        )
        yield create_alert(row, subject, growth_rate, message, cost_usd)


def _find_tasks_over_budget(view: MonthView, rule: AlertRule) -> Iterator[Alert]:
    """Yield an alert for each task on the day when its cumulative cost first exceeds `threshold` by `min_usd`."""
    for row in view.compute_once(_scan_task_violations).task_budget.iter_rows(named=True):
        cost_usd, budget_usd = row["latest_cost_usd"], row["threshold"]
        overrun_usd = cost_usd - budget_usd
        message = (
            f"{row['tenant']}: task {row['task']} has cost {format_usd(cost_usd)} in "
            f"{format_count(row['latest_turns'], 'turn')}, {format_usd(overrun_usd)} over the {format_usd(budget_usd)} "
            "allowed for one. Check it for a loop, and cap its turns."
        )
        yield create_alert(row, row["task"], row["cost_usd"], message, overrun_usd)


def _scan_task_violations(view: MonthView) -> _TaskViolations:
    """Evaluate both task rules in one chunked pass, because there can be as many tasks as calls."""
    turns, cost_usd = pl.col("turns"), pl.col("cost_usd")
    context_growth = pl.col("last_context_tokens") - pl.col("first_context_tokens")
    is_growing = (turns > 1) & (turns >= pl.col("min_requests")) & (pl.col("tokens_per_turn") > _threshold)
    limit_usd = _threshold + pl.col("min_usd")

    growth_chunks, budget_chunks = [], []
    for chunk in view.iter_chunks("task_daily", view.days_with_lookback, _TASK_KEY, _TASK_COLUMNS):
        tasks = view.drop_lookback_rows(_accumulate_task_days(chunk))
        tasks = tasks.with_columns(tokens_per_turn=context_growth / (turns - 1))
        growth_chunks.append(copy_strings(CONTEXT_GROWTH.apply_rule_settings(tasks, view).filter(is_growing)))
        tasks = TASK_BUDGET.apply_rule_settings(tasks, view).filter(cost_usd.cast(pl.Float64) > limit_usd)
        tasks = cast_decimals_to_float(tasks.with_columns(previous_cost_usd=cost_usd - pl.col("day_cost_usd")))
        budget_chunks.append(copy_strings(tasks.filter(pl.col("previous_cost_usd") <= limit_usd)))
    return _TaskViolations(pl.concat(growth_chunks), pl.concat(budget_chunks))


def _accumulate_task_days(task_days: pl.DataFrame) -> pl.DataFrame:
    """Make each row of `task_days` cumulative from its task's first day.

    `day_cost_usd` is the cost of the day alone. `latest_cost_usd` and `latest_turns` are the sums over all days.
    """
    cost_usd = pl.col("cost_usd").fill_null(ZERO_USD)
    rows = task_days.with_columns(
        cost_usd=cost_usd, day_cost_usd=cost_usd, latest_cost_usd=cost_usd, latest_turns="turns"
    )
    is_multi_day = rows.select(hash_columns(_TASK_KEY).is_duplicated()).to_series()  # a collision is harmless
    multi_day_rows = (
        rows.filter(is_multi_day)
        .sort("day")
        .with_columns(
            pl.col("turns", "cost_usd").cum_sum().over(_TASK_KEY),
            pl.col("latest_turns", "latest_cost_usd").sum().over(_TASK_KEY),
            pl.col("route", "first_context_tokens").first().over(_TASK_KEY),
        )
    )
    return pl.concat([rows.filter(~is_multi_day), multi_day_rows])


CONTEXT_LIMIT = AlertRule(
    "context_limit",
    _find_prompts_near_limit,
    {"threshold": 0.8, "min_usd": 1.0},
    supports_route=True,
    has_fractional_threshold=True,
)
CONTEXT_GROWTH = AlertRule(
    "context_growth",
    _find_growing_contexts,
    {"threshold": 5000.0, "min_requests": 10, "min_usd": 5.0},
    supports_route=True,
    needs_all_tenants=True,
)
TASK_BUDGET = AlertRule(
    "task_budget",
    _find_tasks_over_budget,
    {"threshold": 25.0, "min_usd": 0.0},
    supports_route=True,
    needs_all_tenants=True,
    is_cumulative=True,
)
