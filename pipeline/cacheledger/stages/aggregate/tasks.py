"""Aggregate calls by task, or by session where they have no task.

A segment is a summary of consecutive calls of one task. Segments combine: calls into days, and days into months.
"""

from collections.abc import Iterator

import polars as pl

from cacheledger.tables.contracts import PROMPT_TOKENS, Contract, TableChunk
from cacheledger.tables.rollups import sum_or_null
from cacheledger.tables.spill import SpillingAggregator, hash_columns


class TaskAggregator:
    """Combines calls by the key of `mart`, spilling to `shard_count` shards if they exceed the memory limit."""

    def __init__(self, mart: Contract, shard_count: int) -> None:
        self._mart = mart
        self._segments = SpillingAggregator(
            shard_count, hash_columns(mart.key), lambda segments: combine_tasks(segments, mart.key)
        )

    def add_calls(self, calls: pl.DataFrame) -> None:
        """Add each of the priced `calls` that has a `task_id` or `session_id` as a segment of one turn."""
        if calls["task_id"].null_count() == calls["session_id"].null_count() == len(calls):
            return
        segments = calls.select(
            "day",
            "tenant",
            "route",
            "cost_usd",
            task=pl.coalesce("task_id", "session_id"),
            turns="requests",
            started_at="timestamp",
            ended_at="timestamp",
            first_context_tokens=PROMPT_TOKENS,
            peak_context_tokens=PROMPT_TOKENS,
            last_context_tokens=PROMPT_TOKENS,
        )
        self._segments.add_rows(combine_tasks(segments.drop_nulls("task"), self._mart.key))

    def iter_chunks(self) -> Iterator[TableChunk]:
        """Yield the rows of the mart in chunks."""
        return map(self._mart.make_chunk, self._segments.iter_chunks())


def combine_tasks(segments: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """Combine the `segments` that have equal `key` columns into one, with the route of the earliest.

    The order of `segments` does not matter: of calls with equal timestamps, the smaller prompt counts as the earlier.
    """
    started_at, ended_at, turn_count = pl.col("started_at"), pl.col("ended_at"), pl.col("turns")
    first_tokens, last_tokens = pl.col("first_context_tokens"), pl.col("last_context_tokens")
    is_first, is_last = started_at == started_at.min(), ended_at == ended_at.max()
    groups = segments.lazy().group_by(key)
    tasks = groups.agg(
        pl.col("route").filter(is_first).min(),
        turn_count.sum(),
        sum_or_null("cost_usd"),
        started_at.min(),
        ended_at.max(),
        first_tokens.filter(is_first).min(),
        pl.col("peak_context_tokens").max(),
        last_tokens.filter(is_last).max(),
    )
    growth_per_turn = pl.when(turn_count > 1).then((last_tokens - first_tokens) / (turn_count - 1))
    return tasks.with_columns(growth_per_turn=growth_per_turn).collect()
