"""Parquet encoding of marts and of the pipeline's internal files.

PyArrow is imported inside the functions, so that a run with nothing to build does not spend time on importing it.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import polars as pl

from cacheledger.tables.contracts import COMPONENT_COLUMNS, COST_COLUMNS, DETAIL_COLUMNS, Contract

_ID_COLUMNS = ("request_id", "response_id")
# Dictionary encoding only costs time for values that rarely repeat, and for counts that are nearly always zero.
_NON_DICTIONARY_COLUMNS = {
    *_ID_COLUMNS,
    "timestamp",
    "line",
    "task",
    "usage",
    "prompt_outline",
    "prompt_nodes",
    *DETAIL_COLUMNS,
    *(name for name in COST_COLUMNS if name not in COMPONENT_COLUMNS),
}
_WRITER_OPTIONS = {"store_schema": False, "write_batch_size": 16_384, "max_rows_per_page": 1 << 20}
_ZSTD_OPTIONS = {"compression": "zstd", "compression_level": 1}
_MULTI_DAY_ROW_GROUP_SIZE = 8192  # small enough that one day can be read without the rest of its file


def encode_parquet(frame: pl.DataFrame) -> bytes:
    """Return `frame` as the content of a Parquet file, encoded by Polars."""
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression_level=1)
    return buffer.getvalue()


def write_internal_file(rows: pl.DataFrame, path: Path, metadata: dict[str, bytes] | None = None) -> None:
    """Write `rows` to `path` with delta encodings, which some BI tools cannot read. Only the pipeline reads the file.

    A raw file has `metadata`. Any other file is not compressed: after delta encoding it consists mainly of ids, which
    compress poorly.
    """
    import pyarrow.parquet as pq

    integer_columns = rows.select(pl.selectors.integer() | pl.selectors.temporal()).columns
    encodings = dict.fromkeys(integer_columns, "DELTA_BINARY_PACKED") | dict.fromkeys(_ID_COLUMNS, "DELTA_BYTE_ARRAY")
    has_multiple_days = "day" in rows and rows["day"].n_unique() > 1
    table = _convert_to_arrow(rows)
    with pq.ParquetWriter(
        path,
        table.schema,
        use_dictionary=[name for name in rows.columns if name not in _NON_DICTIONARY_COLUMNS and name not in encodings],
        column_encoding=encodings,
        write_statistics=["day"],
        **_WRITER_OPTIONS,
        **(_ZSTD_OPTIONS if metadata else {"compression": "none"}),
    ) as writer:
        writer.write_table(table, row_group_size=_MULTI_DAY_ROW_GROUP_SIZE if has_multiple_days else None)
        writer.add_key_value_metadata(metadata or {})


def encode_mart(mart: Contract, chunks: Iterable[pl.DataFrame]) -> bytes:
    """Return `chunks`, conformed to the contract `mart`, as the content of one Parquet file."""
    buffer = io.BytesIO()
    with open_mart_writer(mart, buffer) as append_rows:
        for chunk in chunks:
            append_rows(mart.conform_frame(chunk))
    return buffer.getvalue()


@contextmanager
def open_mart_writer(mart: Contract, file: Path | IO[bytes]) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that appends a frame with the schema of `mart` to the Parquet `file`."""
    import pyarrow.parquet as pq

    with pq.ParquetWriter(
        file,
        schema=_get_arrow_schema(tuple(mart.schema.items())),
        # A mart with a key has sorted labels and sums that rarely repeat, which are smaller without dictionaries.
        use_dictionary=[] if mart.key else [name for name in mart.columns if name not in _NON_DICTIONARY_COLUMNS],
        write_statistics=["day", "month", "timestamp"],
        **_WRITER_OPTIONS,
        **_ZSTD_OPTIONS,
    ) as writer:

        def append_rows(rows: pl.DataFrame) -> None:
            if not rows.is_empty():
                writer.write_table(_convert_to_arrow(rows))

        yield append_rows


@cache
def _get_arrow_schema(columns: tuple[tuple[str, pl.DataType], ...]) -> Any:
    """Return the Arrow schema of `columns`. It is cached, because a backfill writes thousands of small files."""
    return _convert_to_arrow(pl.DataFrame(schema=dict(columns))).schema


def _convert_to_arrow(rows: pl.DataFrame) -> Any:
    """Return `rows` as an Arrow table that uses string views, so that no string is copied."""
    return rows.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
