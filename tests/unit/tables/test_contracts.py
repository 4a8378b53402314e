"""`Contract.add_missing_columns` restores the columns that a file omits."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cacheledger.tables.contracts import MONEY, Column, Contract

CONTRACT = Contract(
    name="calls",
    columns={
        "line": Column("int", about=""),
        "images": Column("int", about="", default=0),
        "cost_usd": Column("money", about=""),
        "tenant": Column("text", about=""),
    },
)


@pytest.mark.parametrize("row_count", [0, 2])
def test_add_missing_columns_fills_defaults_in_contract_order(row_count):
    rows = pl.LazyFrame({"tenant": ["acme", None], "extra": [True, False], "line": [1, 2]}).head(row_count)

    actual = CONTRACT.add_missing_columns(rows).collect()

    expected = pl.DataFrame([(1, 0, None, "acme"), (2, 0, None, None)], CONTRACT.schema, orient="row")
    assert_frame_equal(actual, expected.head(row_count))


def test_add_missing_columns_keeps_type_and_nulls_of_existing_column():
    rows = pl.LazyFrame({"images": pl.Series([3, None], dtype=pl.Int32)})

    actual = CONTRACT.add_missing_columns(rows).collect()

    assert actual["images"].to_list() == [3, None]
    assert actual.dtypes == [pl.Int64, pl.Int32, MONEY, pl.String]


def test_add_missing_columns_reverses_drop_default_columns():
    rows = pl.DataFrame([(1, 0, None, "acme"), (2, 0, None, None)], CONTRACT.schema, orient="row")

    sparse_rows = CONTRACT.drop_default_columns(rows)

    assert sparse_rows.columns == ["line", "tenant"]
    assert_frame_equal(CONTRACT.add_missing_columns(sparse_rows.lazy()).collect(), rows)


def test_add_missing_columns_keeps_pushdown_into_parquet_scan(tmp_path):
    path = tmp_path / "calls.parquet"
    pl.DataFrame({"line": [1, 2, 3], "tenant": ["a", "b", "c"], "extra": [7, 8, 9]}).write_parquet(path)

    query = CONTRACT.add_missing_columns(pl.scan_parquet(path)).filter(pl.col("line") > 1).select("line", "images")

    plan = query.explain()
    assert "PROJECT 1/3 COLUMNS" in plan
    assert 'SELECTION: col("line") > 1' in plan
    assert query.collect().rows() == [(2, 0), (3, 0)]
