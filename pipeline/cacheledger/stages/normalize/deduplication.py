"""Streaming of a batch of days from the lake as distinct calls, in bounded memory.

A first pass, in `day_context`, reads only keys. The second pass, here, streams the rows through each rule of
`duplicate_rules` in turn. A rule passes most rows through, and spills its candidates to disk to merge them by shard.
"""

from collections.abc import Iterable, Iterator
from datetime import date
from functools import partial

import polars as pl

from cacheledger.lake.lake import Query
from cacheledger.stages.normalize.containers import drop_repeated_container_fees
from cacheledger.stages.normalize.day_context import BatchContext, list_segments
from cacheledger.stages.normalize.day_index import PartsByDay, count_records, count_rows
from cacheledger.stages.normalize.duplicate_rules import ID_RULE, DuplicateRule
from cacheledger.stages.normalize.merging import DEFAULTED_LABELS, apply_label_defaults
from cacheledger.stages.normalize.record_counts import count_records_by
from cacheledger.stages.normalize.record_kinds import IS_CALL
from cacheledger.stages.normalize.rewrites import UsageReader
from cacheledger.tables.contracts import get_contract
from cacheledger.tables.sorted_hashes import is_in_sorted
from cacheledger.tables.spill import SpillBuffer, copy_strings, count_shards

CHUNK_ROWS = 250_000

_USAGE_ROW_WEIGHT = 3  # usage rows are wide, so a shard holds fewer of them
_USAGE_COLUMNS = list(get_contract("usage").columns)
_IS_ON_VIEW_DAY = pl.col("day") == pl.col("view_day")
_EXCLUDED_RECORD_COLUMNS = [
    "day",
    "source_file",
    "line",
    "record_count",
    "outcome",
    "reason",
    "tenant",
    "route",
    "tags",
    "provider",
    "model",
]


class CallDeduplicator:
    """Reads the calls of a batch of days, each exactly once, including those with a duplicate on another day.

    Attributes:
        usage: Reads the parts.
        parts_by_day: The parts of every day of the lake.
        days: The days of the batch.
        shard_count: The number of shards that the largest day needs.
        duplicates_digests: For each day, a digest of the other days' rows that may duplicate its calls.
        duplicate_counts: For each day, the number of records that are replaced, or that `iter_chunks` has merged.
    """

    def __init__(self, usage: UsageReader, parts_by_day: PartsByDay, days: list[date]) -> None:
        """Run the first pass over the sorted `days`, whose parts are listed in `parts_by_day` and read by `usage`."""
        self.usage, self.parts_by_day = usage, parts_by_day
        self.days = days
        self.duplicate_counts = usage.count_omitted_records(days)
        self.shard_count = count_shards(max((count_records(parts_by_day, day) for day in days), default=0))
        self._context = BatchContext(usage, parts_by_day, days)
        self.duplicates_digests = self._context.digests

    def iter_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the distinct calls with label defaults applied, in frames large enough to price efficiently."""
        frames = drop_repeated_container_fees(self._iter_distinct_calls(), partial(self.query_logged_calls, self.days))
        if sum(count_rows(self.parts_by_day, day) for day in self.days) > CHUNK_ROWS:
            # A full part reaches this minimum by itself, so it is not copied.
            return _coalesce_frames(frames, min_row_count=CHUNK_ROWS // 2)
        # A small batch is one sorted chunk, so that its files are byte-identical in whatever order its logs arrived.
        chunks = _coalesce_frames(frames, min_row_count=CHUNK_ROWS + 1)
        return (calls.sort("timestamp", "source_file", "line", "generation", "request_id") for calls in chunks)

    def query_logged_calls(self, days: list[date], query: Query) -> Iterator[pl.DataFrame]:
        """Yield the result of `query` on each part's calls, including duplicates. `days` can be outside the batch."""
        return (segment.read_rows(self.usage, IS_CALL, query) for segment in list_segments(self.parts_by_day, days))

    def iter_excluded_records(self) -> Iterator[pl.DataFrame]:
        """Yield the rejected and skipped records of the batch."""

        def select_columns(rows: pl.LazyFrame) -> pl.LazyFrame:
            return rows.with_columns(DEFAULTED_LABELS).select(_EXCLUDED_RECORD_COLUMNS)

        frames = (
            segment.read_rows(self.usage, ~IS_CALL, select_columns)
            for segment in self._context.segments_with_excluded_records
        )
        return _coalesce_frames(map(copy_strings, frames), min_row_count=CHUNK_ROWS + 1)

    def _iter_distinct_calls(self) -> Iterator[pl.DataFrame]:
        """Run the second pass: yield each call of the batch once, and update `duplicate_counts`."""
        frames: Iterable[pl.DataFrame] = map(self._count_repeats, self._context.iter_rows())
        for rule in self._context.rules:
            frames = self._apply_rule(rule, frames)
        return (apply_label_defaults(calls.filter(_IS_ON_VIEW_DAY).select(_USAGE_COLUMNS)) for calls in frames)

    def _count_repeats(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the repeats that the calls among `rows` stand for to `duplicate_counts`, and return `rows`."""
        calls = rows.select(pl.col("day", "record_count").filter(_IS_ON_VIEW_DAY, IS_CALL, pl.col("record_count") > 1))
        self.duplicate_counts.update(count_records_by(calls.with_columns(pl.col("record_count") - 1), "day"))
        return rows

    def _apply_rule(self, rule: DuplicateRule, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the rows of `frames` that are not candidates for `rule`, and then its result on the candidates."""
        spill_buffer = SpillBuffer(count_shards(_USAGE_ROW_WEIGHT * self._estimate_candidate_count(rule)), rule.key)
        for rows in frames:
            is_candidate = self._find_candidates(rule, rows)
            if is_candidate.any():
                spill_buffer.add_rows(rows if is_candidate.all() else copy_strings(rows.filter(is_candidate)))
            if not is_candidate.all():
                yield rows.filter(~is_candidate)
        for candidates in spill_buffer.iter_chunks():
            if not candidates.is_empty():
                calls = rule.apply(candidates)
                self.duplicate_counts.update(_count_calls_by_day(candidates))
                self.duplicate_counts.subtract(_count_calls_by_day(calls))
                yield calls

    def _find_candidates(self, rule: DuplicateRule, rows: pl.DataFrame) -> pl.Series:
        """Return whether `rule` can change each of `rows`."""
        keys = rows.select(rule.key).to_series()
        if rule is ID_RULE:
            # The copies of a span can have inherited a response id that the first pass saw only once.
            return is_in_sorted(keys, self._context.repeated_id_hashes) | rows["is_span_copy"]
        return keys.is_not_null()

    def _estimate_candidate_count(self, rule: DuplicateRule) -> int:
        if rule is ID_RULE:
            return 2 * len(self._context.repeated_id_hashes)  # each repeat, and the row that it repeats
        return sum(count_rows(self.parts_by_day, day) for day in self.days) + self._context.context_row_count


def _count_calls_by_day(rows: pl.DataFrame) -> dict[date, int]:
    """Return the number of calls that each day has in its own view among `rows`."""
    return dict(rows.select(pl.col("day").filter(_IS_ON_VIEW_DAY, IS_CALL)).to_series().value_counts().iter_rows())


def _coalesce_frames(frames: Iterable[pl.DataFrame], min_row_count: int) -> Iterator[pl.DataFrame]:
    """Concatenate consecutive `frames`, so that each result but the last has at least `min_row_count` rows."""
    buffered_frames: list[pl.DataFrame] = []
    for frame in frames:
        if not frame.is_empty():
            buffered_frames.append(frame)
        if sum(map(len, buffered_frames)) >= min_row_count:
            yield pl.concat(buffered_frames, rechunk=True)
            buffered_frames = []
    if buffered_frames:
        yield pl.concat(buffered_frames, rechunk=True)
