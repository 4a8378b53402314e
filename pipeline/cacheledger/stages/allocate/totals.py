"""The contribution of a month's allocations to `tenant_monthly`."""

from collections.abc import Iterable, Iterator

import polars as pl

from cacheledger.common.dates import list_month_days
from cacheledger.lake.lake import Lake
from cacheledger.lake.mart_sums import sum_mart


def add_allocations(chunks: Iterable[pl.DataFrame], lake: Lake, month: str) -> Iterator[pl.DataFrame]:
    """Yield `chunks` of `tenant_monthly` with the allocations of `month` in `lake`, and then the tenants without calls.

    The allocations are added to `total_cost_usd` and `charged_usd`.
    """
    columns = ["tenant", "amount_usd", "charged_usd"]
    sums = sum_mart(lake, "allocations", list_month_days(month), ["tenant"], lambda rows: rows.select(columns))
    for chunk in chunks:
        yield _add_sums(chunk, sums)
        sums = sums.join(chunk, on="tenant", how="anti")
    schema = lake.schemas.marts["tenant_monthly"].schema
    measures = {
        name: pl.lit(None if dtype.is_float() else 0, dtype) for name, dtype in schema.items() if dtype.is_numeric()
    }
    yield _add_sums(sums.select("tenant").sort("tenant").with_columns(month=pl.lit(month), **measures), sums)


def _add_sums(rows: pl.DataFrame, sums: pl.DataFrame) -> pl.DataFrame:
    def add_known_amounts(first: str, second: str) -> pl.Expr:
        return pl.coalesce(pl.col(first) + pl.col(second), first, second)

    return rows.join(sums, on="tenant", how="left", suffix="_of_allocations", maintain_order="left").with_columns(
        total_cost_usd=add_known_amounts("allocated_cost_usd", "amount_usd"),
        charged_usd=add_known_amounts("charged_usd", "charged_usd_of_allocations"),
    )
