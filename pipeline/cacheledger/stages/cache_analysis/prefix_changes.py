"""Reclassify the first use of a prefix key as `prefix_changed` if it replaced a key whose entry had not expired."""

from collections.abc import Iterator

import polars as pl

from cacheledger.stages.cache_analysis.cache_rates import CacheRateExpressions
from cacheledger.stages.cache_analysis.call_history import MS_PER_SECOND
from cacheledger.stages.cache_analysis.miss_aggregates import MISS_AGGREGATE_COLUMNS, MISS_MEASURES
from cacheledger.stages.cache_analysis.misses import CAUSE, price_misses
from cacheledger.tables.rollups import TRAFFIC_KEY
from cacheledger.tables.spill import SpillBuffer, hash_columns

# On a route with more keys than this in a day, such as one for each document, a new key does not replace another.
_MAX_KEYS_PER_PROMPT = 3

_INTERVAL_KEY = ["group_hash", "partition_hash", "session_hash"]
_sequence_hash, _ttl_seconds, _version_hash = pl.col("sequence_hash"), pl.col("ttl_seconds"), pl.col("version_hash")


class PrefixChangeDetector:
    """Finds prefix keys that replace one another, in a timeline of `shard_count` shards.

    Such keys are in different timeline shards. The detector therefore buffers each key's interval of use, and
    reshards the intervals by `sequence_hash`, which identifies a `TRAFFIC_KEY`, a partition and a session.
    """

    def __init__(self, shard_count: int) -> None:
        self._intervals = SpillBuffer(shard_count, _sequence_hash)

    def add_calls(self, calls: pl.DataFrame, groups: pl.DataFrame, rates: CacheRateExpressions) -> None:
        """Buffer each key's interval in diagnosed `calls`, with labels from `groups` and its cold start at `rates`."""
        # `build_cache_misses` handles keys that are used once and outside a session.
        is_candidate = (pl.col("basis") == "prefix_key") & (~pl.col("is_only_call") | (pl.col("session_hash") != 0))
        candidates = calls.lazy().filter(is_candidate)
        intervals = candidates.group_by(_INTERVAL_KEY).agg(
            _ttl_seconds.max(),
            _version_hash.min(),
            start_ms=pl.col("timestamp_ms").min(),
            end_ms=pl.col("timestamp_ms").max(),
        )
        is_inferred_cold_start = (pl.col("cause") == "cold_start") & pl.col("reported_cause").is_null()
        cold_starts = price_misses(calls.filter(is_candidate, is_inferred_cold_start), rates).lazy()
        intervals = (
            intervals.join(cold_starts.unique(_INTERVAL_KEY, keep="first"), on=_INTERVAL_KEY, how="left")
            .join(groups.lazy().select("group_hash", *TRAFFIC_KEY), on="group_hash")
            .with_columns(sequence_hash=hash_columns([*TRAFFIC_KEY, "partition_hash", "session_hash"]))
        )
        self._intervals.add_rows(intervals.collect())

    def iter_corrections(self) -> Iterator[pl.DataFrame]:
        """Yield partial aggregates that add misses to `prefix_changed` and subtract them from `cold_start`."""
        idle_ms = pl.col("start_ms") - pl.col("end_ms").shift()
        is_same_sequence = _sequence_hash == _sequence_hash.shift()
        starts_before_expiry = is_same_sequence & idle_ms.is_between(0, _ttl_seconds.shift() * MS_PER_SECOND)
        is_single_prompt = (pl.col("session_hash") != 0) | (pl.len().over(_sequence_hash) <= _MAX_KEYS_PER_PROMPT)
        is_replacement = starts_before_expiry & (is_single_prompt | (_version_hash != _version_hash.shift()))
        for intervals in self._intervals.iter_chunks():
            replacements = _merge_intervals(intervals).filter(is_replacement)
            cold_starts = replacements.drop_nulls("cause").select(MISS_AGGREGATE_COLUMNS)
            yield cold_starts.with_columns(cause=pl.lit("prefix_changed", CAUSE))
            yield cold_starts.with_columns(-pl.col(MISS_MEASURES))


def _merge_intervals(intervals: pl.DataFrame) -> pl.DataFrame:
    """Merge the `intervals` that one key has in several time windows, and sort them by sequence and start."""
    intervals = intervals.with_columns(pl.col("end_ms", "ttl_seconds").max().over(_INTERVAL_KEY))
    intervals = intervals.sort(_sequence_hash, "start_ms", "group_hash")
    return intervals.filter(pl.struct(_INTERVAL_KEY).is_first_distinct())
