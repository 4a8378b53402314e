"""The spend, forecast and budgets of a report's last month."""

from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

import polars as pl

from cacheledger.common.dates import format_month, list_days, list_month_days
from cacheledger.stages.alerts.budget_spend import SpendForecaster
from cacheledger.stages.alerts.budgets import compute_budget_usage
from cacheledger.stages.planning import LakeSnapshot

_FORECAST_LOOKBACK = timedelta(days=30)


@dataclass
class BudgetStatus:
    """Spend against budget in the report's last month, from its first day even if the report starts later.

    `budget_usd` is the selected tenant's budget, or else the overall budget. `tenant_budgets` has a row for each tenant
    with a budget, by descending `utilization`, which is null for an unknown cost. It is empty if a tenant is selected.
    """

    month_start: date
    remaining_days: int
    spent_usd: Decimal | None
    forecast_usd: float | None
    budget_usd: Decimal | None
    tenant_budgets: pl.DataFrame


def list_forecast_days(last_day: date) -> list[date]:
    """Return the days whose spend `compute_budget_status` needs, for a report that ends on `last_day`."""
    return list_days(last_day.replace(day=1) - _FORECAST_LOOKBACK, last_day)


def compute_budget_status(
    snapshot: LakeSnapshot, spend: pl.DataFrame, last_day: date, tenant: str | None
) -> BudgetStatus:
    """Return the status of the month of `last_day`.

    Args:
        snapshot: Supplies the budgets and credits.
        spend: The columns of `read_tenant_spend` on `list_forecast_days`. An unknown `cost_usd` is null.
        last_day: The last reported day.
        tenant: The only tenant in `spend`, or None for all tenants.
    """
    month = format_month(last_day)
    month_start, *_, month_end = list_month_days(month)
    month_spend = spend.filter(pl.col("day") >= month_start)
    spent_usd = Decimal(month_spend["cost_usd"].sum()) if month_spend["cost_usd"].count() else None

    forecast_usd = None
    if spent_usd is not None:
        cost_by_day = dict(spend.group_by("day").agg(pl.sum("recurring_usd")).iter_rows())
        recurring_costs = {day: float(cost_by_day.get(day, 0)) for day in list_days(min(cost_by_day), last_day)}
        # A tenant's forecast must not depend on the size of a credit.
        forecast_usd = SpendForecaster(snapshot.lake, month).forecast_total(
            recurring_costs, float(spent_usd), tenant, has_credits=tenant is None
        )

    budgets = compute_budget_usage(snapshot, month, month_spend)
    selected_budget = budgets.filter(pl.col("tenant").eq_missing(tenant))["budget_usd"]
    tenant_budgets = budgets.drop_nulls("tenant") if tenant is None else budgets.clear()
    unpriced_tenants = month_spend.filter(pl.col("cost_usd").count().over("tenant") == 0)["tenant"]
    tenant_budgets = tenant_budgets.with_columns(
        pl.when(~pl.col("tenant").is_in(unpriced_tenants.implode())).then("cost_usd")
    )
    utilization = pl.col("cost_usd").cast(pl.Float64) / pl.col("budget_usd").cast(pl.Float64)
    return BudgetStatus(
        month_start=month_start,
        remaining_days=(month_end - last_day).days,
        spent_usd=spent_usd,
        forecast_usd=forecast_usd,
        budget_usd=selected_budget[0] if len(selected_budget) else None,
        tenant_budgets=tenant_budgets.with_columns(utilization=utilization).sort(
            -pl.col("utilization"), nulls_last=True, maintain_order=True
        ),
    )
