"""The input of the alert rules: one month of published marts, and the four weeks before it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any, cast

import polars as pl

from cacheledger.common.dates import ONE_DAY, format_month, list_month_days
from cacheledger.lake.lake import Lake
from cacheledger.lake.mart_files import list_mart_files
from cacheledger.rates.list_files import find_list_prices_directory, read_sync_date
from cacheledger.rates.rows import ExchangeRate
from cacheledger.settings.model import Settings
from cacheledger.tables.rollups import sum_over_dimensions
from cacheledger.tables.sorted_hashes import is_in_sorted, select_duplicates
from cacheledger.tables.spill import SpillBuffer, copy_strings, count_shards, hash_columns

LOOKBACK_DAYS = 28
TENANT_SHARD_ROWS = 400_000
_MAX_SAMPLED_DAYS = 4
_MIN_BYTES_PER_ROW = 20  # approximate, for a task or rollup row in a Parquet file


@dataclass
class MonthView:
    """Read access to the marts of one month, for all tenants or for one shard of them.

    Attributes:
        lake: The lake that holds the marts.
        settings: Supplies the budgets and alert settings.
        name: The month, as YYYY-MM.
        days: The published days of the month.
        lookback_days: The published days among the `LOOKBACK_DAYS` before the month.
        empty_days: The days of the month that have no records and lie between published days.
        overdue_days: The days of the month that are after the last logged day, and whose logs are overdue.
        exchange_rates: The rates of the budgets' currencies, by currency and in date order.
        shard_index: The shard of tenants that the view reads.
        shard_count: The number of shards. With 1, the view reads all tenants.
    """

    lake: Lake
    settings: Settings
    name: str
    days: list[date]
    lookback_days: list[date]
    empty_days: list[date]
    overdue_days: list[date] = field(default_factory=list)
    exchange_rates: dict[str, list[ExchangeRate]] = field(default_factory=dict)
    shard_index: int = 0
    shard_count: int = 1
    _cached_marts: dict[str, pl.DataFrame] = field(default_factory=dict, init=False)
    _cached_results: dict[object, Any] = field(default_factory=dict, init=False)

    @property
    def days_with_lookback(self) -> list[date]:
        """The `lookback_days`, followed by the `days` of the month."""
        return [*self.lookback_days, *self.days]

    @property
    def history_day_count(self) -> int:
        """The number of calendar days from the first of `days_with_lookback` to the last of those and `empty_days`."""
        days = [*self.days_with_lookback, *self.empty_days]
        return (max(days) - days[0]).days if days else 0

    @property
    def previous_month(self) -> str:
        """The month before this one, as YYYY-MM."""
        return format_month(list_month_days(self.name)[0] - ONE_DAY)

    @cached_property
    def fixed_costs(self) -> pl.DataFrame:
        """The month's rows of `fixed_cost_daily`, which can be on days that have no calls."""
        return self.lake.read_mart("fixed_cost_daily", [self.name])

    @property
    def list_prices_date(self) -> date | None:
        """The date on which the list prices in use were synced, if they state one."""
        return read_sync_date(find_list_prices_directory(self.settings.rates))

    def iter_tenant_shards(self) -> Iterator[MonthView]:
        """Yield a view of each shard of tenants, so that memory use does not grow with the number of tenants."""
        shard_count = self._tenant_shard_count
        if shard_count == 1:
            return iter([self])
        return (replace(self, shard_index=index, shard_count=shard_count) for index in range(shard_count))

    def read_mart(self, table: str, days: list[date], columns: list[str] | None = None) -> pl.DataFrame:
        """Return this shard's rows of `table` on `days`, with only `columns` if they are given.

        `cost_daily` is summed over its dimensions, because one tenant can have millions of rows with them.
        """
        if self.shard_count == 1 and not (table == "cost_daily" and self.lake.schemas.dimensions):
            return self.lake.read_mart(table, days, columns)
        return pl.concat(self._query_shard(table, days, columns))

    def iter_chunks(
        self, table: str, days: list[date], key: list[str], columns: list[str] | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield the result of `read_mart` in chunks that fit in memory. Rows with equal `key` share a chunk.

        Rows whose `key` is unique, such as most tasks, are yielded as they are read. Only the others are spilled.
        """
        byte_count = sum(file.size for file in list_mart_files(self.lake, table, days[0], days[-1]).values())
        chunk_count = count_shards(byte_count // _MIN_BYTES_PER_ROW // self.shard_count)
        if chunk_count == 1:
            yield self.read_mart(table, days, columns)
            return
        key_hash, hashes = hash_columns(key).alias("hash"), SpillBuffer(chunk_count, pl.col("hash"))
        for rows in self._query_shard(table, days, key):
            hashes.add_rows(rows.select(key_hash))
        repeats = (select_duplicates(rows.to_series().sort()).unique() for rows in hashes.iter_chunks())
        repeated_hashes, spill_buffer = pl.concat(repeats).sort(), SpillBuffer(chunk_count, key_hash)
        for rows in self._query_shard(table, days, columns):
            is_repeated = is_in_sorted(rows.select(key_hash).to_series(), repeated_hashes)
            spill_buffer.add_rows(copy_strings(rows.filter(is_repeated)))
            yield rows.filter(~is_repeated)
        yield from spill_buffer.iter_chunks()

    def get_month_rows(self, table: str) -> pl.DataFrame:
        """Return the month's rows of `table`, which are cached after the first read."""
        if table not in self._cached_marts:
            self._cached_marts[table] = self.read_mart(table, self.days)
        return self._cached_marts[table]

    def compute_once[T](self, function: Callable[[MonthView], T]) -> T:
        """Return `function(self)`, which is cached so that several rules can share it."""
        if function not in self._cached_results:
            self._cached_results[function] = function(self)
        return cast(T, self._cached_results[function])

    def drop_lookback_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` without those whose `day` is before the month."""
        return rows.filter(pl.col("day") >= date.fromisoformat(f"{self.name}-01"))

    @cached_property
    def _tenant_shard_count(self) -> int:
        """The number of shards that have about `TENANT_SHARD_ROWS` rows of `cost_daily`, from a sample of the days."""
        days = self.days_with_lookback
        sampled_days = days[:: len(days) // _MAX_SAMPLED_DAYS + 1]
        sampled_row_count = len(self.read_mart("cost_daily", sampled_days, ["day"]))
        return sampled_row_count * len(days) // len(sampled_days) // TENANT_SHARD_ROWS + 1

    def _query_shard(self, table: str, days: list[date], columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        """Yield this shard's rows of `table` in chunks."""
        is_in_shard = self.shard_count == 1 or pl.col("tenant").hash() % self.shard_count == self.shard_index

        def select_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
            rows = rows.filter(is_in_shard)
            if table == "cost_daily":
                rows = sum_over_dimensions(rows, self.lake.schemas)
            return rows.select(columns or pl.all())

        return self.lake.query_mart(table, days, select_rows)
