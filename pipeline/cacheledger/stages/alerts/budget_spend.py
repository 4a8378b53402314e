"""The daily spend that budgets are compared with, and its forecast."""

from collections import defaultdict
from datetime import date
from functools import cached_property
from typing import NamedTuple

import polars as pl

from cacheledger.common.dates import list_month_days
from cacheledger.lake.lake import Lake, Query
from cacheledger.rates.fixed_costs import DAILY_PERIODS
from cacheledger.rates.rows import WILDCARD
from cacheledger.stages.alerts.budget_limits import BudgetIndex
from cacheledger.stages.alerts.forecast import forecast_month_total
from cacheledger.tables.rollups import sum_or_null

RECURRING_KINDS = ["subscription", "shared"]
_SCOPE_COLUMNS = pl.selectors.by_name("tenant") | pl.selectors.starts_with("label_")


def read_tenant_spend(lake: Lake, days: list[date]) -> pl.DataFrame:
    """Return each `tenant`'s spend in `lake` on each `day` of `days`.

    `cost_usd` is the allocated cost of the calls plus all allocations, as in `tenant_monthly.total_cost_usd`, or null
    if unknown. `recurring_usd` omits credits and the shortfalls of commitments, which a forecast must not extrapolate.
    """
    calls = lake.read_mart("tenant_daily", days, ["day", "tenant", "allocated_cost_usd"])
    allocations = lake.read_mart("allocations", days, ["day", "tenant", "kind", "amount_usd"])
    amount_usd, is_recurring = pl.col("amount_usd"), pl.col("kind").is_in(RECURRING_KINDS).fill_null(True)
    rows = pl.concat([calls.rename({"allocated_cost_usd": "amount_usd"}), allocations], how="diagonal")
    return rows.group_by("day", "tenant").agg(
        cost_usd=sum_or_null("amount_usd"), recurring_usd=amount_usd.filter(is_recurring).sum()
    )


def read_scope_spend(lake: Lake, budgets: BudgetIndex, days: list[date], min_daily_usd: float) -> pl.DataFrame:
    """Return the spend of the scopes of `budgets` on `days`, sorted by day.

    Only a budget without labels includes allocations, because those have no label other than the tenant.

    Args:
        lake: The lake to read.
        budgets: Supplies the scopes.
        days: The days to read.
        min_daily_usd: A scope is omitted if its cost before credits is below this on every day.

    Returns:
        The columns of `read_tenant_spend` with a `scope` struct, and `month_to_date_usd`.
    """
    tenant = pl.col("tenant") if budgets.is_by_tenant else pl.lit(None, pl.String).alias("tenant")
    # The labels are renamed, so that no dimension can collide with a column of a rule's settings.
    labels = [pl.col(label).alias(f"label_{index}") for index, label in enumerate(budgets.labels)]
    is_selected = [pl.lit(True)]
    for column, values in zip(("tenant", *budgets.labels), zip(*budgets.scopes, strict=True), strict=True):
        if None not in values:
            is_selected.append(pl.col(column).is_not_null() if WILDCARD in values else pl.col(column).is_in(values))
    sums = (pl.col("cost_usd").sum(), pl.col("cost_usd" if labels else "recurring_usd").sum().alias("recurring_usd"))

    def sum_by_scope(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.filter(is_selected).group_by("day", tenant, *labels).agg(sums)

    def select_large_scopes(rows: pl.LazyFrame) -> pl.LazyFrame:
        is_large = pl.max_horizontal("cost_usd", "recurring_usd").cast(pl.Float64) >= min_daily_usd
        return sum_by_scope(rows).filter(is_large).select(_SCOPE_COLUMNS)

    tenant_spend = None if labels else read_tenant_spend(lake, days).lazy()

    def run_query(query: Query) -> pl.DataFrame:
        if tenant_spend is None:
            return pl.concat(lake.query_mart("cost_daily", days, query))
        return query(tenant_spend).collect()

    # Two passes keep only the few large scopes of a dimension with many values in memory.
    scopes = run_query(select_large_scopes).unique()
    if scopes.is_empty():
        days = []
    spend = run_query(
        lambda rows: sum_by_scope(rows).join(scopes.lazy(), on=scopes.columns, how="semi", nulls_equal=True)
    )
    month_to_date_usd = pl.col("cost_usd").cum_sum().over(*scopes.columns, pl.col("day").dt.month())
    return spend.sort("day").select(
        "day",
        "tenant",
        "cost_usd",
        "recurring_usd",
        scope=pl.struct(_SCOPE_COLUMNS),
        month_to_date_usd=month_to_date_usd,
    )


class _CreditDraw(NamedTuple):
    """What a tenant drew from a credit on one day, its share of the balance, and the days left to draw it."""

    drawn_usd: float
    balance_usd: float
    day_count: int


class SpendForecaster:
    """Forecasts the spend in `month` of `lake`, with the credits that are left."""

    def __init__(self, lake: Lake, month: str) -> None:
        self._lake, self._month = lake, month
        self._days = list_month_days(month)

    def forecast_total(
        self, recurring_costs: dict[date, float], spent_usd: float, tenant: str | None, *, has_credits: bool = True
    ) -> float | None:
        """Return the month's total spend, or None if `recurring_costs` are too few.

        Args:
            recurring_costs: The `recurring_usd` by day, which can start in an earlier month.
            spent_usd: The month's `cost_usd` up to the last of those days.
            tenant: The tenant whose spend it is, or None for all tenants together.
            has_credits: Whether the spend includes allocations. A credit is then expected to pay the same fraction
                of it as on the last day, until the credit is spent or expires.
        """
        total_usd = forecast_month_total(recurring_costs, self._month)
        if total_usd is None:
            return None
        day = max(recurring_costs)
        future_usd = total_usd - sum(recurring_costs.get(month_day, 0) for month_day in self._days)
        credit_usd = 0.0
        if has_credits and day < self._days[-1] and recurring_costs[day]:
            daily_growth = future_usd / (self._days[-1] - day).days / recurring_costs[day]
            for draw in self._credit_draws.get((day, tenant), ()):
                credit_usd += min(draw.balance_usd, draw.drawn_usd * daily_growth * draw.day_count)
        return spent_usd + future_usd - credit_usd

    @cached_property
    def _credit_draws(self) -> dict[tuple[date, str | None], list[_CreditDraw]]:
        """The draws by day and tenant. The tenant None has those of all tenants."""
        credits = self._lake.read_mart("fixed_cost_daily", [self._month]).filter(pl.col("used_usd") > 0, kind="credit")
        draws: dict[tuple[date, str | None], list[_CreditDraw]] = defaultdict(list)
        if credits.is_empty():
            return draws
        allocations = self._lake.read_mart("allocations", self._days).filter(kind="credit")
        shares = allocations.select("day", "name", "tenant", share=pl.col("amount_usd").cast(pl.Float64)).with_columns(
            pl.col("share") / pl.col("share").sum().over("day", "name")
        )
        totals = shares.select("day", "name", tenant=pl.lit(None, pl.String), share=1.0).unique()
        credit_shares = credits.join(pl.concat([shares, totals]), on=["day", "name"]).sort("name", "period_first_day")
        for row in credit_shares.iter_rows(named=True):
            day_count = (self._days[-1] - row["day"]).days
            if row["period"] in DAILY_PERIODS:
                balance_usd = row["period_amount_usd"] * day_count
            else:
                balance_usd = row["period_amount_usd"] - row["period_used_usd"]
                day_count = min(day_count, ((row["period_last_day"] or date.max) - row["day"]).days)
            draw = _CreditDraw(float(row["used_usd"]) * row["share"], float(balance_usd) * row["share"], day_count)
            draws[row["day"], row["tenant"]].append(draw)
        return draws
