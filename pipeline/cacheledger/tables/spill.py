"""Buffers that partition rows into shards, and spill them to temporary files when they exceed a memory limit."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from operator import xor
from pathlib import Path
from threading import Lock
from typing import override

import polars as pl

from cacheledger.storage.temporary_directory import LockedTemporaryDirectory
from cacheledger.tables.contracts import is_constant

SHARD_ROWS = 350_000

_MEMORY_LIMIT_BYTES = 32_000_000
# Above this shard count the memory limit grows in proportion, so that the spill files do not keep shrinking.
_SHARDS_PER_MEMORY_LIMIT = 100


def count_shards(row_count: int) -> int:
    """Return the number of shards that splits `row_count` rows into fewer than `SHARD_ROWS` each, on average."""
    return row_count // SHARD_ROWS + 1


def hash_columns(columns: list[str]) -> pl.Expr:
    """Return the hash of `columns`, or a constant if there are none. It is three times as fast as that of a struct."""
    return reduce(xor, (pl.col(name).hash(seed) for seed, name in enumerate(columns)), pl.lit(0, pl.UInt64))


def copy_strings(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the strings of `rows`. A filtered frame otherwise keeps all string buffers of its source in memory."""
    return rows.with_columns(pl.col(pl.String) + "")


class SpillBuffer:
    """Collects rows and returns them by shard. Within a shard, rows keep the order in which they were added.

    The buffer is falsy until a frame is added. With only one shard, it never spills.
    """

    def __init__(self, shard_count: int, shard_key: pl.Expr) -> None:
        """Assign each row to the shard whose index is its `shard_key`, a hash, modulo `shard_count`."""
        self.shard_count = shard_count
        self._shard_index = shard_key % shard_count
        self._memory_limit_bytes = _MEMORY_LIMIT_BYTES * max(1, shard_count / _SHARDS_PER_MEMORY_LIMIT)
        self._lock = Lock()
        self._buffered_frames: list[pl.DataFrame] = []
        self._spilled_scans: dict[int, list[pl.LazyFrame]] = defaultdict(list)
        self._spill_directory: LockedTemporaryDirectory | None = None

    def __bool__(self) -> bool:
        return bool(self._buffered_frames)

    def add_rows(self, rows: pl.DataFrame) -> None:
        """Add `rows`, after freeing memory if the earlier rows exceed the limit. This method is thread-safe."""
        with self._lock:
            if self.shard_count > 1 and self._estimate_buffered_bytes() > self._memory_limit_bytes:
                self._free_memory()
            self._buffered_frames.append(rows)

    def scan_shard(self, shard_index: int) -> pl.LazyFrame:
        """Scan the spilled and buffered rows of the shard `shard_index`."""
        return pl.concat(self._list_shard_scans(shard_index))

    def collect_shard(self, shard_index: int) -> pl.DataFrame:
        """Read the rows of the shard `shard_index` into memory."""
        return self.scan_shard(shard_index).collect()

    def iter_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield all rows: one frame per shard if any were spilled, or else a single frame."""
        if self._spill_directory:
            yield from map(self.collect_shard, range(self.shard_count))
        elif self._buffered_frames:
            yield self._combine_frames(self._buffered_frames)

    def _combine_frames(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(frames)

    def _list_shard_scans(self, shard_index: int) -> list[pl.LazyFrame]:
        """Return a scan of each spill file of the shard, and then of its rows in each buffered frame."""
        buffered_scans = [frame.lazy().filter(self._shard_index == shard_index) for frame in self._buffered_frames]
        return [*self._spilled_scans[shard_index], *buffered_scans]

    def _estimate_buffered_bytes(self) -> float:
        return sum(frame.estimated_size() for frame in self._buffered_frames)

    def _free_memory(self) -> None:
        """Spill the buffered rows to disk, as one new Arrow IPC file for each shard that has any."""
        self._spill_directory = self._spill_directory or LockedTemporaryDirectory()
        rows = pl.concat(self._buffered_frames)
        # Constant columns are restored by the scan. The first column is always written, to preserve the row count.
        constants = _find_constant_columns(rows.drop(rows.columns[0]))
        varying_rows = rows.with_columns(_shard_index=self._shard_index).drop(constants)
        shards = varying_rows.partition_by("_shard_index", as_dict=True, include_key=False)
        for (shard_index,), shard_rows in shards.items():
            scans = self._spilled_scans[shard_index]
            path = Path(self._spill_directory.name, f"{shard_index}-{len(scans)}.arrow")
            try:
                shard_rows.write_ipc(path)
            except OSError as error:
                raise OSError(f"{path}: {error}. Set TMPDIR to change the directory for temporary files") from None
            scans.append(pl.scan_ipc(path, glob=False).with_columns(**constants).select(rows.columns))
        self._buffered_frames = []


class SpillingAggregator(SpillBuffer):
    """A buffer of partial aggregates, which merges them in memory and spills only if that frees too little.

    `collect_shard` and `iter_chunks` return merged rows. `scan_shard` returns them unmerged.
    """

    def __init__(
        self,
        shard_count: int,
        shard_key: pl.Expr,
        merge: Callable[[pl.DataFrame], pl.DataFrame],
        memory_limit_factor: int = 1,
    ) -> None:
        """Create an empty aggregator.

        Args:
            shard_count: The number of shards.
            shard_key: A hash that is equal for all rows that `merge` combines.
            merge: Combines partial aggregates. It must keep their columns, because it is applied to its own results.
            memory_limit_factor: Multiplies the memory limit until the first spill.
        """
        super().__init__(shard_count, shard_key)
        self._merge = merge
        self._post_spill_limit_bytes = self._memory_limit_bytes
        self._memory_limit_bytes *= memory_limit_factor

    @override
    def collect_shard(self, shard_index: int) -> pl.DataFrame:
        """Aggregate the shard `shard_index` incrementally, because a skewed key can make it exceed `SHARD_ROWS`."""
        frames: list[pl.DataFrame] = []
        for scan in self._list_shard_scans(shard_index):
            frames.append(scan.collect())
            unmerged_row_count = sum(map(len, frames[1:]))
            if unmerged_row_count > max(len(frames[0]), SHARD_ROWS):
                frames = [self._combine_frames(frames)]
        return self._combine_frames(frames)

    @override
    def _combine_frames(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        return self._merge(pl.concat(frames)).select(frames[0].columns)

    @override
    def _free_memory(self) -> None:
        """Merge the buffered rows unless a spill has happened, and spill them if they exceed half of the limit."""
        if not self._spill_directory:
            self._buffered_frames = [self._combine_frames(self._buffered_frames)]
        if self._estimate_buffered_bytes() > self._memory_limit_bytes / 2:
            super()._free_memory()
            self._memory_limit_bytes = self._post_spill_limit_bytes


def _find_constant_columns(rows: pl.DataFrame) -> dict[str, pl.Expr]:
    """Return a literal, by column name, for each column of `rows` that is all null or all zero, as many are."""
    return {
        column.name: pl.lit(column[0], column.dtype)
        for column in rows
        if len(column) and (is_constant(column, None) or (column.dtype.is_numeric() and is_constant(column, 0)))
    }
