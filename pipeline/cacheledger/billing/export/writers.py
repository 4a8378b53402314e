"""CSV formatting, and atomic writing of a CSV or Parquet file from chunks."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from cacheledger.storage.atomic_file import replace_atomically

_FORMULA_PREFIX_PATTERN = r"^(\s*[=+\-@]|[\t\r])"


def format_csv(rows: pl.DataFrame, *, include_header: bool = True) -> str:
    """Return `rows` as CSV with the values of `format_csv_cells`, and a header line if `include_header` is true."""
    return format_csv_cells(rows).write_csv(include_header=include_header)


def format_csv_cells(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with their decimals and timestamps as text.

    Decimals keep every significant digit. Text that a spreadsheet would evaluate as a formula gets a leading
    apostrophe.
    """
    has_formula = rows.select(pl.col(pl.String).unique().str.contains(_FORMULA_PREFIX_PATTERN).any())
    formula_columns = [column.name for column in has_formula if column.item()]
    decimal_columns = [name for name, dtype in rows.schema.items() if isinstance(dtype, pl.Decimal) and dtype.scale]
    decimals = pl.selectors.by_name(decimal_columns).as_expr()
    return rows.with_columns(
        pl.selectors.by_name(formula_columns).str.replace(_FORMULA_PREFIX_PATTERN, "'${1}"),
        decimals.cast(pl.String).str.strip_chars_end("0"),
        pl.col(pl.Datetime(time_zone="*")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"),
    ).with_columns(pl.when(decimals.str.ends_with(".")).then(decimals + "0").otherwise(decimals))


def write_chunks(path: Path, schema: pl.Schema, chunks: Iterable[pl.DataFrame], *, is_parquet: bool) -> int:
    """Write `chunks`, which have `schema`, to `path` atomically, and return the row count.

    The format is Parquet if `is_parquet` is true, and CSV otherwise.
    """
    empty_frame = schema.to_frame()
    row_count = 0
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if is_parquet:
            import pyarrow.parquet as pq  # slow to import, and CSV does not need it

            with pq.ParquetWriter(file, empty_frame.to_arrow().schema, compression="zstd") as writer:
                for chunk in chunks:
                    writer.write_table(chunk.to_arrow())
                    row_count += len(chunk)
        else:
            file.write(format_csv(empty_frame).encode())
            for chunk in chunks:
                file.write(format_csv(chunk, include_header=False).encode())
                row_count += len(chunk)
    return row_count


def is_directory_path(path: Path) -> bool:
    """Return whether `path` is a directory, or does not exist and has no suffix."""
    return path.is_dir() or not (path.suffix or path.exists())
