"""Checksums of tables that ignore row order, for comparing a stored table with its rebuild."""

from collections.abc import Callable, Iterable
from typing import IO, NamedTuple

import polars as pl
import pyarrow.parquet as pq

from cacheledger.common.formatting import format_count

# What reading a missing or corrupt Parquet file can raise.
READ_ERRORS = (OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException)

_BATCH_ROWS = 262_144
# The name of the hash of whole rows. A message shows it when each column is equal but the rows are not.
_WHOLE_ROWS = "its rows"


class TableChecksum(NamedTuple):
    """A table's row count, and the sum of the hashes of each column and of whole rows."""

    row_count: int
    hash_sums: dict[str, int]


def compute_frame_checksum(rows: pl.DataFrame) -> TableChecksum:
    """Return the checksum of `rows`."""
    return TableChecksum(len(rows), _sum_hashes(rows.columns, [rows]))


def compute_parquet_checksum(file: IO[bytes]) -> TableChecksum:
    """Return the checksum of the Parquet `file`, which is read in batches."""
    parquet_file = pq.ParquetFile(file)
    batches = map(pl.DataFrame, parquet_file.iter_batches(_BATCH_ROWS))
    return TableChecksum(parquet_file.metadata.num_rows, _sum_hashes(parquet_file.schema_arrow.names, batches))


def describe_difference(key: str, read_checksum: Callable[[], TableChecksum], expected: TableChecksum) -> str | None:
    """Return an error message for the file at `key` if `read_checksum` fails or does not return `expected`."""
    try:
        actual = read_checksum()
    except FileNotFoundError:
        return f"{key} is missing"
    except READ_ERRORS:
        return f"{key} is corrupt"
    if actual == expected:
        return None
    if actual.row_count != expected.row_count:
        return f"{key} has {format_count(actual.row_count, 'row')}, and a rebuild has {expected.row_count:,}"
    differing_columns = [
        name
        for name in actual.hash_sums | expected.hash_sums
        if name != _WHOLE_ROWS and actual.hash_sums.get(name) != expected.hash_sums.get(name)
    ]
    return f"{key} differs from a rebuild in {', '.join(differing_columns) or _WHOLE_ROWS}"


def _sum_hashes(columns: list[str], batches: Iterable[pl.DataFrame]) -> dict[str, int]:
    """Return the sum over `batches` of the hashes of each of `columns`, and of whole rows."""
    hash_sums = dict.fromkeys([*columns, _WHOLE_ROWS], 0)
    for batch in batches:
        hashes = batch.select(pl.all().hash(), pl.struct(pl.all()).hash().alias(_WHOLE_ROWS))
        for name, batch_sum in hashes.select(pl.all().cast(pl.Int128).sum()).row(0, named=True).items():
            hash_sums[name] += batch_sum
    return hash_sums
