"""Build the `data_quality` mart: counts of unpriced calls, skipped records and schema drift, by reason."""

from collections.abc import Iterator

import polars as pl

from cacheledger.tables.contracts import Contract, TableChunk
from cacheledger.tables.spill import SpillingAggregator, hash_columns

# Begins the `detail` of an unpriced record that has a cost, and lacks only its sell price.
SELL_PRICE_PREFIX = "sell price: "


class DataQualityAggregator:
    """Counts records by the key of `mart`, spilling to `shard_count` shards if the counts exceed the memory limit."""

    def __init__(self, mart: Contract, shard_count: int) -> None:
        self._mart = mart
        self._counts = SpillingAggregator(
            shard_count, hash_columns(mart.key), lambda counts: counts.group_by(mart.key).sum()
        )

    def add_unpriced(self, rows: pl.DataFrame) -> None:
        """Count the `rows` that have an `unpriced_reason` or a `sell_unpriced_reason`, once each."""
        if rows["sell_unpriced_reason"].null_count() < len(rows):
            sell_reason = SELL_PRICE_PREFIX + pl.col("sell_unpriced_reason")
            rows = rows.with_columns(pl.coalesce("unpriced_reason", sell_reason))
        self._count_details(rows, "unpriced", "unpriced_reason")

    def add_skipped(self, records: pl.DataFrame) -> None:
        """Count the skipped `records` by `reason`."""
        self._count_details(records, "skipped", "reason", pl.col("record_count"))

    def add_drift(self, calls: pl.DataFrame) -> None:
        """Count each of `calls` once for every comma-separated item of its `drift`."""
        self._count_details(calls, "drift", "drift")

    def iter_chunks(self) -> Iterator[TableChunk]:
        """Yield the rows of the mart in chunks."""
        return map(self._mart.make_chunk, self._counts.iter_chunks())

    def _count_details(self, rows: pl.DataFrame, kind: str, detail_column: str, weight: pl.Expr | int = 1) -> None:
        """Count each non-null value of `detail_column` in `rows` under `kind`, as `weight` records."""
        if rows[detail_column].null_count() == len(rows):
            return
        details = rows.select(
            "day", "tenant", "provider", "model", kind=pl.lit(kind), detail=detail_column, records=weight
        )
        details = details.drop_nulls("detail")
        if kind == "drift":
            details = details.with_columns(pl.col("detail").str.split(",")).explode("detail")
        self._counts.add_rows(self._mart.conform_frame(details.group_by(self._mart.key).sum()))
