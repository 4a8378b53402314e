"""The first pass of deduplication: find the context of each day of a batch, reading only key hashes.

A day's context is the rows of other days that share a key with one of its rows, and the rows of adjacent days that
share a key with those. Each day is deduplicated with exactly its own context, so its calls do not depend on the batch.
"""

from collections.abc import Iterable, Iterator
from datetime import date
from functools import reduce
from operator import or_
from typing import NamedTuple

import polars as pl

from cacheledger.common.concurrency import map_in_threads
from cacheledger.common.dates import include_adjacent_days
from cacheledger.common.fingerprints import compute_fingerprint
from cacheledger.lake.lake import Query, select_all_rows
from cacheledger.lake.part_records import UNDATED_MATCH_DAYS, Part
from cacheledger.stages.normalize.day_index import PartsByDay, collect_kinds, list_parts, select_distant_parts
from cacheledger.stages.normalize.duplicate_rules import ID_RULE, list_rules
from cacheledger.stages.normalize.merging import build_working_columns
from cacheledger.stages.normalize.record_kinds import IS_CALL, PREDICATE_BY_KIND
from cacheledger.stages.normalize.rewrites import UsageReader
from cacheledger.tables.sorted_hashes import is_in_sorted, select_duplicates
from cacheledger.tables.spill import copy_strings

_READER_THREAD_COUNT = 2
_ROW_KEY = ["segment_index", "row_index"]
_DISTANCE_DAYS = (pl.col("day") - pl.col("view_day")).dt.total_days().abs()


class Segment(NamedTuple):
    """The rows that `part` has on the sorted `days`."""

    part: Part
    days: list[date]

    @property
    def record_count(self) -> int:
        """The number of records that the rows stand for."""
        return sum(self.part.days[day].record_count for day in self.part.days.keys() & self.days)

    def read_rows(self, usage: UsageReader, predicate: pl.Expr, query: Query = select_all_rows) -> pl.DataFrame:
        """Return the result of `query` on the rows of the segment in `usage` that satisfy `predicate`."""
        if not self.part.days.keys() <= set(self.days):
            predicate &= pl.col("day").is_between(self.days[0], self.days[-1]) & pl.col("day").is_in(self.days)
        return usage.read_usage(self.part, lambda rows: query(rows.filter(predicate)))


def list_segments(parts_by_day: PartsByDay, days: list[date]) -> list[Segment]:
    """Return a segment for each part in `parts_by_day` that has records on the sorted `days`."""
    return [Segment(part, days) for part in list_parts(parts_by_day, days)]


class BatchContext:
    """The rows that can be duplicates of the calls of a batch of days.

    Attributes:
        rules: The rules that apply to the batch.
        batch_segments: The segments of the batch's own days.
        segments_with_excluded_records: Those of `batch_segments` that have rejected or skipped records.
        repeated_id_hashes: The sorted keys of `ID_RULE` that may occur more than once, with one entry per repeat.
        context_row_count: The total size of the days' contexts.
        digests: For each day, a digest of the statistics of each part and day that has rows in its context.
    """

    def __init__(self, usage: UsageReader, parts_by_day: PartsByDay, days: list[date]) -> None:
        """Find the contexts of the sorted `days`, whose parts are listed in `parts_by_day` and read by `usage`."""
        self._usage, self._parts_by_day, self._days = usage, parts_by_day, days
        distant_parts = select_distant_parts(parts_by_day, days)
        self._kinds = collect_kinds(parts_by_day, {*include_adjacent_days(days), *distant_parts})
        self.rules = list_rules(self._kinds, usage.lake.info.timezone)
        self._key_columns = [rule.name for rule in self.rules]

        self.batch_segments = list_segments(parts_by_day, days)
        adjacent_segments = list_segments(parts_by_day, sorted(include_adjacent_days(days) - set(days)))
        self._segments = [
            *self.batch_segments,
            *adjacent_segments,
            *list_segments(distant_parts, sorted(distant_parts)),
        ]
        adjacent_indexes = range(len(self.batch_segments), len(self.batch_segments) + len(adjacent_segments))

        self._context = self._find_context(self._read_shared_keys(adjacent_indexes))
        self.context_row_count = len(self._context)
        self.digests = self._compute_digests()

    def iter_rows(self) -> Iterator[pl.DataFrame]:
        """Yield the batch's calls and spans with their working columns, and a copy of each row of each context."""
        contexts = self._context.partition_by("segment_index", as_dict=True)
        for index, segment in enumerate(self._segments):
            is_in_batch, context = index < len(self.batch_segments), contexts.get((index,))
            if not is_in_batch and context is None:
                continue
            rows = self._read_rows(segment)
            if is_in_batch:
                yield rows
            if context is not None:
                yield _select_context(rows, context)

    def iter_context_rows(self) -> Iterator[tuple[Part, pl.DataFrame]]:
        """Yield each part that has rows in a context, with those rows and their `view_day`."""
        for (index,), context in self._context.partition_by("segment_index", as_dict=True).items():
            segment = self._segments[index]
            yield segment.part, _select_context(self._read_rows(segment), context)

    def _read_rows(self, segment: Segment, query: Query = select_all_rows) -> pl.DataFrame:
        """Return the result of `query` on the calls and spans of `segment`. A `row_index` refers to these rows."""
        predicate = IS_CALL | PREDICATE_BY_KIND["span"] if "span" in self._kinds else IS_CALL
        working_columns = build_working_columns(self._kinds)
        return segment.read_rows(self._usage, predicate, lambda rows: query(rows.with_columns(working_columns)))

    def _read_keys(self, segment_indexes: Iterable[int]) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yield each of `segment_indexes` with the `day`, `record_count`, `is_undated` and link keys of its rows."""
        columns = {rule.name: rule.link_key for rule in self.rules}
        columns["is_undated"] = pl.col("is_undated") if "undated" in self._kinds else pl.lit(False)

        def read_segment_keys(index: int) -> tuple[int, pl.DataFrame]:
            return index, self._read_rows(
                self._segments[index], lambda rows: rows.select("day", "record_count", **columns)
            )

        return map_in_threads(read_segment_keys, segment_indexes, _READER_THREAD_COUNT)

    def _read_shared_keys(self, adjacent_indexes: range) -> list[pl.DataFrame]:
        """Return the keys of a superset of the rows that are in a context, or that link a day to its context.

        This also sets `segments_with_excluded_records` and `repeated_id_hashes`.
        """
        batch_keys = dict(self._read_keys(range(len(self.batch_segments))))
        self.segments_with_excluded_records = [
            segment
            for segment, keys in zip(self.batch_segments, batch_keys.values(), strict=True)
            if keys.drop_nulls(ID_RULE.name)["record_count"].sum() < segment.record_count
        ]
        batch_hashes = _sort_hashes(batch_keys.values(), self._key_columns)
        outer_keys = self._filter_keys(self._read_keys(adjacent_indexes), batch_hashes)
        if outer_keys and len(self.rules) > 1:
            linked_hashes = batch_hashes.to_frame().merge_sorted(
                _sort_hashes(outer_keys, self._key_columns).to_frame(), key="hash"
            )
            outer_keys = self._filter_keys(self._read_keys(adjacent_indexes), linked_hashes.to_series())
        outer_keys += self._filter_keys(
            self._read_keys(range(adjacent_indexes.stop, len(self._segments))), batch_hashes
        )

        id_hashes = batch_hashes if len(self.rules) == 1 else _sort_hashes(batch_keys.values(), [ID_RULE.name])
        outer_id_hashes = _sort_hashes(outer_keys, [ID_RULE.name])
        self.repeated_id_hashes = pl.concat([select_duplicates(id_hashes), outer_id_hashes]).sort()

        shared_hashes = _sort_hashes(outer_keys, self._key_columns)
        if len(self._days) > 1:
            shared_hashes = pl.concat([shared_hashes, select_duplicates(batch_hashes)]).sort()
        return [*self._filter_keys(batch_keys.items(), shared_hashes), *outer_keys]

    def _filter_keys(self, segment_keys: Iterable[tuple[int, pl.DataFrame]], hashes: pl.Series) -> list[pl.DataFrame]:
        """Return the rows of `segment_keys` that have a key in the sorted `hashes`, with the `_ROW_KEY` columns."""
        matches = []
        for segment_index, keys in segment_keys:
            is_match = reduce(or_, (is_in_sorted(keys[name], hashes) for name in self._key_columns))
            if is_match.any():
                indexed_keys = keys.with_row_index("row_index").filter(is_match)
                matches.append(indexed_keys.with_columns(segment_index=pl.lit(segment_index, pl.UInt32)))
        return matches

    def _find_context(self, shared_keys: list[pl.DataFrame]) -> pl.DataFrame:
        """Return the `view_day`, `_ROW_KEY` and `day` of each row of each day's context, found in `shared_keys`."""
        if not shared_keys:
            return pl.DataFrame(schema={"view_day": pl.Date, "day": pl.Date, **dict.fromkeys(_ROW_KEY, pl.UInt32)})
        keys = (
            pl.concat(shared_keys)
            .unpivot(self._key_columns, index=[*_ROW_KEY, "day", "is_undated"], variable_name="rule", value_name="key")
            .drop_nulls("key")
            .with_columns(pl.col("is_undated") & (pl.col("rule") == ID_RULE.name))
        )
        # The batch can have rules that one of its days would not have alone.
        day_rules = pl.DataFrame(
            [(day, name) for day in self._days for name in self._list_rule_names(day)],
            {"view_day": pl.Date, "rule": pl.String},
            orient="row",
        )
        context = _follow_links(keys.rename({"day": "view_day"}), keys, day_rules)
        if len(self.rules) > 1:
            keys = keys.with_columns(is_undated=False)
            links = context.filter(_DISTANCE_DAYS == 1).join(keys, on=_ROW_KEY)
            context = pl.concat([context, _follow_links(links, keys, day_rules)]).unique()
        return context.sort("view_day", *_ROW_KEY)

    def _list_rule_names(self, day: date) -> list[str]:
        kinds = collect_kinds(self._parts_by_day, include_adjacent_days([day]))
        return [rule.name for rule in self.rules if rule.kinds <= kinds]

    def _compute_digests(self) -> dict[date, str]:
        digests_by_day: dict[date, set[str]] = {day: set() for day in self._days}
        for view_day, day, segment_index in self._context.select("view_day", "day", "segment_index").unique().rows():
            digests_by_day[view_day].add(self._segments[segment_index].part.days[day].digest)
        return {day: compute_fingerprint(sorted(digests)) for day, digests in digests_by_day.items()}


def _select_context(rows: pl.DataFrame, context: pl.DataFrame) -> pl.DataFrame:
    return copy_strings(rows[context["row_index"]]).with_columns(context["view_day"])


def _sort_hashes(frames: Iterable[pl.DataFrame], columns: list[str]) -> pl.Series:
    """Return the non-null values of `columns` in `frames`, sorted."""
    hashes = (keys[name].drop_nulls() for keys in frames for name in columns)
    return pl.concat([pl.Series("hash", dtype=pl.UInt64), *hashes]).sort()


def _follow_links(links: pl.DataFrame, keys: pl.DataFrame, day_rules: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `keys` that have the `key` of one of `links`, on another day within reach of its `view_day`.

    A link is ignored unless `day_rules` has its `view_day` and `rule`.
    """
    links = links.join(day_rules, on=["view_day", "rule"]).select("view_day", "key", is_link_undated="is_undated")
    # Joining distinct values first bounds the size of the join when one key has many rows.
    target_columns = ["key", "day", "is_undated"]
    max_distance = pl.when(pl.col("is_undated") | pl.col("is_link_undated")).then(UNDATED_MATCH_DAYS).otherwise(1)
    targets = links.unique().join(keys.select(target_columns).unique(), on="key")
    targets = targets.filter(_DISTANCE_DAYS.is_between(1, max_distance))
    return targets.join(keys, on=target_columns).select("view_day", "day", *_ROW_KEY).unique()
