"""Allocation of a row's list cost to its cost components. The ledger stores the total, and FOCUS requires the split."""

from datetime import date
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from cacheledger.common.dates import get_day_start
from cacheledger.rates.quote import NoRateError, Quote, get_quote
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.rates.selection import PricingContext
from cacheledger.tables.contracts import MONEY, ZERO_USD


class RatedComponent(NamedTuple):
    """A cost component that rates price: the rate that represents it, and its token column if it has one."""

    rate_name: str
    token_column: str | None


RATED_COMPONENTS = {
    "input": RatedComponent("input", "uncached_input_tokens"),
    "cache_read": RatedComponent("cache_read", "cache_read_tokens"),
    "cache_write": RatedComponent("cache_write_5m", "cache_write_tokens"),
    "output": RatedComponent("output", "output_tokens"),
    "tool": RatedComponent("web_search_per_1k", None),
    "storage": RatedComponent("storage_per_hour", None),
}
_QUOTE_COLUMNS = ["day", "tenant", "provider", "model", "service_tier"]
_ALLOCATION_SCALE = 12  # decimal digits kept from floating-point arithmetic


def add_component_list_costs(costs: pl.DataFrame, rate_catalog: RateCatalog, zone: ZoneInfo) -> pl.DataFrame:
    """Add a `<component>_list_usd` column to `costs` for each of `RATED_COMPONENTS`.

    The new columns and `other_cost_usd` sum exactly to `list_cost_usd`. For a model that has no list price, they equal
    the components' costs.

    Args:
        costs: Rows of `cost_daily`. Their order is not preserved.
        rate_catalog: Supplies the list and contracted rates that weight the allocation.
        zone: The lake's time zone. A row uses the rates effective at the start of its day.
    """
    costs = costs.with_columns(**{f"{component}_list_usd": f"{component}_cost_usd" for component in RATED_COMPONENTS})
    differs_from_list = (pl.col("list_cost_usd") != pl.col("cost_usd")).fill_null(False)
    contracted_costs = costs.filter(differs_from_list)
    if contracted_costs.is_empty():
        return costs

    weights = _compute_weights(contracted_costs, rate_catalog, zone)
    list_costs = _allocate_totals(contracted_costs["list_cost_usd"] - contracted_costs["other_cost_usd"], weights)
    return pl.concat([costs.filter(~differs_from_list), contracted_costs.with_columns(list_costs.get_columns())])


def _allocate_totals(totals: pl.Series, weights: pl.DataFrame) -> pl.DataFrame:
    """Split each of `totals` in proportion to its row of `weights`. The largest weight gets the rounding remainder."""
    total = pl.lit(totals)
    row_sum = pl.sum_horizontal(*RATED_COMPONENTS)
    shares = weights.select((pl.col(component) / row_sum).fill_nan(0) for component in RATED_COMPONENTS)
    amounts = shares.select((pl.all() * total.cast(pl.Float64)).round(_ALLOCATION_SCALE))
    amounts = amounts.select(pl.all().cast(pl.Decimal(MONEY.precision, _ALLOCATION_SCALE)).cast(MONEY))
    largest_index = weights.select(pl.concat_list(*RATED_COMPONENTS).list.arg_max()).to_series()
    remainder = total - row_sum
    return amounts.select(
        (pl.col(component) + pl.when(largest_index == index).then(remainder).otherwise(ZERO_USD)).alias(
            f"{component}_list_usd"
        )
        for index, component in enumerate(RATED_COMPONENTS)
    )


def _compute_weights(costs: pl.DataFrame, rate_catalog: RateCatalog, zone: ZoneInfo) -> pl.DataFrame:
    """Estimate each component's cost at list rates, with one column per component.

    The estimate scales the contracted cost, which preserves the effect of long-prompt tiers and cache TTLs.
    """
    weights = {}
    for component, (_, token_column) in RATED_COMPONENTS.items():
        contracted_price = pl.col(f"{component}_contracted_price")
        implied_quantity = pl.col(f"{component}_cost_usd").cast(pl.Float64) / contracted_price
        # The cost of a component that is free, or under a subscription, implies no quantity, so its tokens are used.
        quantity = (
            pl.when(contracted_price > 0, pl.col("subscription").is_null())
            .then(implied_quantity)
            .otherwise(token_column or 0)
        )
        weights[component] = (quantity * pl.col(f"{component}_list_price")).fill_null(0)
    return costs.hstack(_look_up_unit_prices(costs, rate_catalog, zone)).select(**weights)


def _look_up_unit_prices(costs: pl.DataFrame, rate_catalog: RateCatalog, zone: ZoneInfo) -> pl.DataFrame:
    """Return the `<component>_list_price` and `<component>_contracted_price` columns for the rows of `costs`."""
    prices_by_quote: dict[object, list[float]] = {}
    day_starts = {day: get_day_start(day, zone) for day in costs["day"].unique()}

    def get_row_prices(
        day: date, tenant: str | None, provider: str | None, model: str | None, tier: str
    ) -> list[float]:
        context = PricingContext(provider or "", model or "", day_starts[day], tier, tenant=tenant)
        quote = get_quote(rate_catalog, context)
        quote_key = (provider, model, tier, *map(id, quote.rows))
        if quote_key not in prices_by_quote:
            prices_by_quote[quote_key] = [
                price
                for rate_name, _ in RATED_COMPONENTS.values()
                for price in _get_list_and_contracted_price(quote, rate_name)
            ]
        return prices_by_quote[quote_key]

    schema = {
        f"{component}_{basis}_price": pl.Float64 for component in RATED_COMPONENTS for basis in ("list", "contracted")
    }
    # Tenants without rates of their own share a quote.
    contract_tenants = list({row.tenant for row in rate_catalog.user_defined.list_rows() if row.tenant})
    keys = costs.select(_QUOTE_COLUMNS).with_columns(pl.when(pl.col("tenant").is_in(contract_tenants)).then("tenant"))
    distinct_keys = keys.unique()
    prices = pl.DataFrame([get_row_prices(*row) for row in distinct_keys.iter_rows()], schema, orient="row")
    rows = keys.join(distinct_keys.hstack(prices), on=_QUOTE_COLUMNS, nulls_equal=True, maintain_order="left")
    return rows.select(prices.columns)


def _get_list_and_contracted_price(quote: Quote, rate_name: str) -> tuple[float, float]:
    """Return both unit prices of `rate_name`. If either is missing, return equal prices, which do not scale a cost."""
    try:
        return float(quote.build_list_quote().get_unit_price(rate_name)), float(quote.get_unit_price(rate_name))
    except NoRateError:
        return 1.0, 1.0
