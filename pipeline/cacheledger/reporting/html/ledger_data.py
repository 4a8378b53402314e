"""The data of the report on all tenants, which shows the provider's costs."""

from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property
from typing import override

import polars as pl

from cacheledger.common.dates import ONE_DAY, format_month, list_days, list_month_days
from cacheledger.lake.records import Balance
from cacheledger.lake.rejects import REJECT_RULE, count_rejects
from cacheledger.lake.selection import Selection
from cacheledger.reporting.advice.model import Advice
from cacheledger.reporting.advice.period import list_published_days
from cacheledger.reporting.advice.prompt_fixes.review import compute_route_hit_rates
from cacheledger.reporting.advice.ranking import review_period
from cacheledger.reporting.fixed_costs import FixedCostSummary, read_fixed_costs, summarize_fixed_costs
from cacheledger.reporting.html.budget_status import BudgetStatus, compute_budget_status, list_forecast_days
from cacheledger.reporting.html.report_data import LOOKBACK, ReportData, sort_descending
from cacheledger.stages.alerts.budget_spend import read_tenant_spend
from cacheledger.stages.alerts.distinct_conditions import list_distinct_conditions
from cacheledger.stages.comparison.periods import Comparison, compare_periods
from cacheledger.stages.planning import LakeSnapshot
from cacheledger.tables.contracts import COMPONENT_COLUMNS, ZERO_USD

_MAX_ACTIONS = 3  # advice and urgent alerts together
_DAYS_PER_WEEK = 7
_MAX_COMPARED_DAYS = 4 * _DAYS_PER_WEEK


class LedgerData(ReportData):
    """The report on every tenant of a lake."""

    amount_column = "cost_usd"

    def __init__(self, snapshot: LakeSnapshot, selection: Selection) -> None:
        """Read the costs in `selection`. `snapshot` supplies the settings and the state of each day."""
        self.dimensions = snapshot.lake.schemas.dimensions
        super().__init__(snapshot, selection, ["tenant", "route", "model", "cost_center", *self.dimensions])

    @override
    def _iter_chunks(self, table: str) -> Iterator[pl.DataFrame]:
        yield self._selection.lake.schemas.marts[table].create_empty()
        yield from self._selection.iter_chunks(table)

    @cached_property
    def _allocations(self) -> pl.DataFrame:
        return self._read_table("allocations")

    @cached_property
    def fixed_cost_usd(self) -> Decimal:
        """The sum of the allocations."""
        return Decimal(self._allocations["amount_usd"].sum())

    @cached_property
    def fixed_costs(self) -> FixedCostSummary:
        """The subscriptions, shared costs, credits and commitments."""
        return summarize_fixed_costs(read_fixed_costs(self._selection.lake, self.first_day, self.last_day))

    @cached_property
    def tenant_bills(self) -> pl.DataFrame:
        """Each tenant's `calls_usd`, `fixed_usd`, `total_usd` and `charged_usd`. Empty if all equal its call cost."""
        calls = self._read_table("tenant_daily").select("tenant", "charged_usd", calls_usd="allocated_cost_usd")
        allocations = self._allocations.select("tenant", "charged_usd", fixed_usd="amount_usd")
        bills = pl.concat([calls, allocations], how="diagonal").group_by("tenant").sum().sort("tenant")
        bills = sort_descending(bills.with_columns(total_usd=pl.col("calls_usd") + pl.col("fixed_usd")), "total_usd")
        has_other_amounts = len(allocations) or (bills["charged_usd"] != bills["total_usd"]).any()
        return bills if has_other_amounts else bills.clear()

    @cached_property
    @override
    def daily_amounts(self) -> pl.DataFrame:
        calls = self.tenant_days.unpivot(COMPONENT_COLUMNS, index="day", variable_name="component")
        calls = calls.select("day", pl.col("component").str.strip_suffix("_cost_usd"), amount_usd="value")
        allocations = self._allocations.select("day", component="kind", amount_usd="amount_usd")
        return pl.concat([calls, allocations]).filter(pl.col("amount_usd") != ZERO_USD)

    @cached_property
    @override
    def budget_status(self) -> BudgetStatus:
        spend = read_tenant_spend(self._selection.lake, list_forecast_days(self.last_day))
        return compute_budget_status(self._snapshot, spend, self.last_day, None)

    @cached_property
    def comparison(self) -> Comparison | None:
        """The change from the preceding days to the last reported ones, or None if there are no preceding days."""
        published_days = sorted(day for day in self._snapshot.commits if day <= self.last_day)
        if not published_days:
            return None
        periods = _choose_compared_periods(published_days[0], self.first_day, published_days[-1])
        days, baseline_days = (sorted({*period} & {*published_days}) for period in periods)
        return compare_periods(self._selection.lake, days, baseline_days) if days and baseline_days else None

    @cached_property
    def advice(self) -> list[Advice]:
        """The top recommendations. They use only recent days, because older traffic may no longer apply."""
        return review_period(self._snapshot, self._recent_days).advice[:_MAX_ACTIONS]

    @cached_property
    def route_hit_rates(self) -> pl.DataFrame:
        """The actual, achievable and after-fix hit rates on the days of `advice`."""
        return compute_route_hit_rates(self._snapshot, self._recent_days)

    @cached_property
    def _recent_days(self) -> list[date]:
        return list_published_days(self._snapshot, max(self.first_day, self.last_day - LOOKBACK), self.last_day)

    @cached_property
    def conditions(self) -> pl.DataFrame:
        """The latest alert of each condition, by descending money at stake."""
        return list_distinct_conditions(self._read_table("alerts"))

    @cached_property
    def urgent_conditions(self) -> pl.DataFrame:
        """Recent warnings and critical alerts, one per rule, that fill the action list after `advice`."""
        conditions = self.conditions.filter(pl.col("day") >= self.last_day - LOOKBACK, pl.col("severity") != "info")
        return conditions.unique("rule", keep="first", maintain_order=True).head(_MAX_ACTIONS - len(self.advice))

    @cached_property
    def quality_findings(self) -> pl.DataFrame:
        """The record count of each data quality finding and reject rule, in descending order."""
        record_count = pl.col("records").sum()
        findings = self._read_table("data_quality").group_by("kind", "provider", "model", "detail").agg(record_count)
        reject_counts = count_rejects(self._selection.lake, self._published_days)
        rejects = reject_counts.group_by(detail=REJECT_RULE).agg(record_count, kind=pl.lit("rejected"))
        return sort_descending(pl.concat([findings, rejects], how="diagonal").sort(pl.all()), "records")

    @cached_property
    def balance(self) -> Balance:
        """The record counts by outcome."""
        return sum((self._snapshot.commits[day].balance for day in self._published_days), Balance())

    @cached_property
    def _published_days(self) -> list[date]:
        return sorted(day for day in self._snapshot.commits if self.first_day <= day <= self.last_day)


def _choose_compared_periods(lake_start: date, first_day: date, last_day: date) -> tuple[list[date], list[date]]:
    """Return the last days from `first_day` to `last_day`, and the days before them, from `lake_start` on.

    A whole month is compared with the month before. Other periods have equal lengths, in whole weeks if possible.
    """
    month_days = list_month_days(format_month(last_day))
    previous_month_days = list_month_days(format_month(month_days[0] - ONE_DAY))
    if lake_start <= previous_month_days[0] and first_day <= month_days[0] and last_day == month_days[-1]:
        return month_days, previous_month_days
    day_count = min((last_day - first_day).days + 1, ((last_day - lake_start).days + 1) // 2, _MAX_COMPARED_DAYS)
    if day_count > _DAYS_PER_WEEK:
        day_count -= day_count % _DAYS_PER_WEEK
    days = list_days(last_day - timedelta(2 * day_count - 1), last_day)
    return days[day_count:], days[:day_count]
