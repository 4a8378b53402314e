"""Sampling of large tables. Great Expectations needs pandas, which takes a gigabyte per million rows."""

import math

import polars as pl

from cacheledger.tables.spill import hash_columns

MAX_SAMPLE_ROWS = 100_000
_MAX_SCREENED_ROWS = 5000
_MAX_DISTINCT_VALUES = 20_000


def sample_rows(rows: pl.DataFrame, step: int, exhaustive_columns: set[str]) -> pl.DataFrame:
    """Return every `step`-th of `rows`, and the rows that keep range and null checks exact.

    Those are the rows with each column's minimum, maximum and first null. Each text column in `exhaustive_columns`
    also keeps one row per distinct value.
    """
    if step <= 1 or rows.is_empty():
        return rows
    selectors = [pl.int_range(0, pl.len(), step, dtype=pl.UInt32)]
    for name, dtype in rows.schema.items():
        column = pl.col(name)
        if rows[name].has_nulls():
            selectors.append(column.is_null().arg_max())
        if dtype != pl.String:
            selectors += [column.arg_min(), column.arg_max()]
        elif name in exhaustive_columns:
            selectors.append(column.arg_unique().head(_MAX_DISTINCT_VALUES))
    index_lists = rows.select(selector.implode().alias(str(index)) for index, selector in enumerate(selectors)).row(0)
    return rows[sorted({index for indexes in index_lists for index in indexes if index is not None})]


def select_screening_rows(rows: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """Return a small sample of `rows` that violates a contract with `key` if and only if `rows` do."""
    if key and rows.select(hash_columns(key).n_unique()).item() < len(rows):
        return rows
    return sample_rows(rows, math.ceil(len(rows) / _MAX_SCREENED_ROWS), set())
