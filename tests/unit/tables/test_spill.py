"""`SpillBuffer` and `SpillingAggregator` return the same rows in memory and after spilling."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cacheledger.tables import spill
from cacheledger.tables.spill import SpillBuffer, SpillingAggregator, hash_columns

SHARD_COUNT = 4


def make_frames(key_count):
    """Return ten frames of 100 rows. The last two columns are constant, so spill files omit them."""
    rows = pl.select(
        key=pl.int_range(1000) % key_count,
        amount=pl.int_range(1000),
        zero=pl.lit(0, pl.Int64),
        null=pl.lit(None, pl.String),
    )
    return list(rows.iter_slices(100))


def sum_by_key(rows):
    return rows.group_by("key").agg(pl.col("null").first(), pl.col("amount", "zero").sum())


def aggregate_frames(frames, memory_limit_factor=1):
    aggregator = SpillingAggregator(SHARD_COUNT, hash_columns(["key"]), sum_by_key, memory_limit_factor)
    for frame in frames:
        aggregator.add_rows(frame)
    return list(aggregator.iter_chunks())


@pytest.mark.parametrize(
    ("memory_limit_bytes", "memory_limit_factor", "key_count", "expected_chunk_count"),
    [
        pytest.param(10**6, 1, 500, 1, id="below-limit"),
        pytest.param(5000, 1, 5, 1, id="merge-avoids-spill"),
        pytest.param(5000, 1, 500, SHARD_COUNT, id="spills-after-merge"),
        pytest.param(5000, 100, 500, 1, id="factor-avoids-spill"),
        pytest.param(0, 1, 1, SHARD_COUNT, id="skewed-key-leaves-empty-shards"),
    ],
)
def test_aggregator_returns_one_total_per_key(
    monkeypatch, memory_limit_bytes, memory_limit_factor, key_count, expected_chunk_count
):
    monkeypatch.setattr(spill, "_MEMORY_LIMIT_BYTES", memory_limit_bytes)
    monkeypatch.setattr(spill, "SHARD_ROWS", 2)
    frames = make_frames(key_count)

    chunks = aggregate_frames(frames, memory_limit_factor)

    assert len(chunks) == expected_chunk_count
    expected = sum_by_key(pl.concat(frames)).select(frames[0].columns)
    assert_frame_equal(pl.concat(chunks), expected, check_row_order=False)


def test_aggregator_yields_no_chunk_without_rows():
    assert aggregate_frames([]) == []


def test_buffer_keeps_row_order_within_shard_after_spill(monkeypatch):
    monkeypatch.setattr(spill, "_MEMORY_LIMIT_BYTES", 0)
    frames = make_frames(key_count=SHARD_COUNT)
    buffer = SpillBuffer(SHARD_COUNT, pl.col("key"))

    for frame in frames:
        buffer.add_rows(frame)

    for shard_index in range(SHARD_COUNT):
        assert_frame_equal(buffer.collect_shard(shard_index), pl.concat(frames).filter(key=shard_index))
