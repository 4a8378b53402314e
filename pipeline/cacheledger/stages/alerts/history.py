"""Daily traffic aggregates and lagged baselines, for the rules that compare a day with earlier days."""

from collections.abc import Iterable

import polars as pl

from cacheledger.common.dates import ONE_DAY
from cacheledger.stages.alerts.month import LOOKBACK_DAYS, MonthView
from cacheledger.stages.alerts.rule import AlertRule
from cacheledger.tables.contracts import PROMPT_TOKENS, TOKEN_COLUMNS
from cacheledger.tables.rollups import TRAFFIC_KEY
from cacheledger.tables.spill import hash_columns

ROUTE_KEY = ["tenant", "route"]
DAY_ROUTE_KEY = ["day", *ROUTE_KEY]
TWO_WEEK_LAGS = range(1, 15)
SAME_WEEKDAY_LAGS = range(7, LOOKBACK_DAYS + 1, 7)
MIN_BASELINE_DAYS = 3

_REQUEST_COLUMNS = ["requests", "cacheable_requests"]
_COST_COLUMNS = [
    "cost_usd",
    "input_cost_usd",
    "cache_write_cost_usd",
    "output_cost_usd",
    "storage_cost_usd",
    "cache_savings_usd",
]
_CAUSES_BY_MISS_KIND = {"burst": ["concurrent_write"], "cold": ["cold_start", "ttl_expired"]}
_MISS_COLUMNS_BY_MEASURE = {"requests": "requests", "tokens": "missed_tokens", "usd": "wasted_usd"}

# A route has low traffic on a day if it is below any of these limits.
_MIN_REQUESTS = 10
_MIN_RATIO_TO_MEDIAN = 0.5  # the day's requests, over their two-week median
_MIN_PREVIOUS_DAY_RATIO = 0.1  # the previous day's requests, over the day's


def build_model_traffic(view: MonthView) -> pl.DataFrame:
    """Return the tokens, costs and cache misses of `view` by day, tenant, route and model, with the lookback days.

    Misses are in columns such as `burst_requests`, `burst_usd` and `cold_tokens`. Amounts remain decimals, so that
    later sums do not depend on row order.
    """
    days = view.days_with_lookback
    costs = view.read_mart("cost_daily", days, [*TRAFFIC_KEY, *_REQUEST_COLUMNS, *TOKEN_COLUMNS, *_COST_COLUMNS])
    misses = view.read_mart("cache_misses", days, [*TRAFFIC_KEY, "cause", *_MISS_COLUMNS_BY_MEASURE.values()])
    measures_by_kind = [
        pl.when(pl.col("cause").is_in(causes)).then(column).alias(f"{kind}_{measure}")
        for kind, causes in _CAUSES_BY_MISS_KIND.items()
        for measure, column in _MISS_COLUMNS_BY_MEASURE.items()
    ]
    miss_sums = _sum_by_key(misses.select(*TRAFFIC_KEY, "wasted_usd", *measures_by_kind), TRAFFIC_KEY)
    rows = _sum_by_key(costs, TRAFFIC_KEY).join(miss_sums, on=TRAFFIC_KEY, how="left", nulls_equal=True)
    return rows.with_columns(pl.selectors.numeric().fill_null(strategy="zero"), prompt_tokens=PROMPT_TOKENS)


def build_route_traffic(view: MonthView) -> pl.DataFrame:
    """Return the result of `build_model_traffic` for `view`, summed by day, tenant and route."""
    return _sum_by_key(view.compute_once(build_model_traffic), DAY_ROUTE_KEY)


def add_expected_misses(rows: pl.DataFrame, view: MonthView) -> pl.DataFrame:
    """Add `is_low_traffic`, `expected_miss_tokens` and `expected_miss_usd` to `rows` of the route traffic of `view`.

    Cache entries expire when traffic is low, and are then rewritten by a burst of concurrent calls, so neither kind
    of miss is an anomaly. A burst is also expected if it affects fewer than half of the day's calls.
    """
    requests = pl.col("requests")
    rows = add_lagged_aggregates(
        rows,
        TWO_WEEK_LAGS,
        view.compute_once(build_route_traffic),
        median_requests=requests.median(),
        previous_day_requests=(requests * (pl.col("lag_days") == 1)).sum(),
    )
    is_low_traffic = (
        (requests < _MIN_REQUESTS)
        | (requests < pl.col("median_requests") * _MIN_RATIO_TO_MEDIAN)
        | (pl.col("previous_day_requests") < requests * _MIN_PREVIOUS_DAY_RATIO)
    )
    rows = rows.with_columns(is_low_traffic=is_low_traffic.fill_null(False))
    is_burst_expected = pl.col("is_low_traffic") | (pl.col("burst_requests") * 2 < requests)

    def sum_expected_misses(measure: str) -> pl.Expr:
        burst_misses = pl.when(is_burst_expected).then(f"burst_{measure}").otherwise(0)
        cold_misses = pl.when("is_low_traffic").then(f"cold_{measure}").otherwise(0)
        return burst_misses + cold_misses

    return rows.with_columns(
        expected_miss_tokens=sum_expected_misses("tokens"), expected_miss_usd=sum_expected_misses("usd")
    )


def add_lagged_aggregates(
    rows: pl.DataFrame, lags: Iterable[int], history: pl.DataFrame, **aggregates: pl.Expr
) -> pl.DataFrame:
    """Add to each row aggregates of the same tenant and route on earlier days.

    Args:
        rows: Rows with the columns of `DAY_ROUTE_KEY`.
        lags: The earlier days to aggregate, as numbers of days before the row's `day`.
        history: The rows of the earlier days.
        **aggregates: The columns to add. An expression can use the columns of `history`, and `lag_days`. Its value
            is null if `history` has none of the earlier days.
    """
    input_columns = {name for aggregate in aggregates.values() for name in aggregate.meta.root_names()} - {"lag_days"}
    routes = rows.lazy().select(ROUTE_KEY).unique()
    lagged_aggregates = (
        history.lazy()
        .select(*DAY_ROUTE_KEY, *input_columns)
        .join(routes, on=ROUTE_KEY, nulls_equal=True)
        .join(pl.LazyFrame({"lag_days": list(lags)}), how="cross")
        .with_columns(day=pl.col("day") + pl.col("lag_days") * pl.lit(ONE_DAY))
        .group_by(DAY_ROUTE_KEY)
        .agg(**aggregates)
        .collect()
    )
    return rows.join(lagged_aggregates, on=DAY_ROUTE_KEY, how="left", nulls_equal=True)


def sum_by_scope(rows: pl.DataFrame, view: MonthView, rule: AlertRule, *extra_key: str) -> pl.DataFrame:
    """Sum `rows` by day, scope and the columns of `extra_key`.

    A scope is a whole tenant, which gets a null `route`, or a route that the settings of `view` name for `rule`.
    """
    tenant_rows = rows.with_columns(route=pl.lit(None, pl.String))
    route_rows = rows.filter(pl.col("route").is_in(list_configured_routes(view, rule)))
    return _sum_by_key(pl.concat([tenant_rows, route_rows]), [*DAY_ROUTE_KEY, *extra_key])


def list_configured_routes(view: MonthView, rule: AlertRule) -> list[str]:
    """Return the routes that the settings of `view` name for `rule`."""
    return [entry.route for entry in view.settings.alerts if entry.rule == rule.name and entry.route]


def cast_decimals_to_float(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with every decimal column cast to Float64."""
    return rows.with_columns(pl.selectors.decimal().cast(pl.Float64))


def _sum_by_key(rows: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """Sum the numeric columns by `key`. Rows with a unique key, the majority with many tenants, bypass grouping."""
    numeric_columns = pl.selectors.numeric()
    has_duplicate_key = rows.select(hash_columns(key).is_duplicated()).to_series()
    sums = rows.filter(has_duplicate_key).group_by(key).agg(numeric_columns.sum())
    unique_rows = rows.select(sums.columns).filter(~has_duplicate_key)
    return pl.concat([sums, unique_rows.with_columns(numeric_columns.fill_null(strategy="zero"))])
