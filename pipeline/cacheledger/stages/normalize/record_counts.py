"""The records that a row stands for, which are more than one if extraction has counted repeats."""

from collections import Counter
from typing import Any

import polars as pl

REPEAT_PERIOD_SECONDS = 15 * 60  # a record and its repeats are in one such period, counted from the Unix epoch
TRANSCRIPT_PRODUCERS = ["claude_code", "codex", "gemini_cli", "openai_realtime"]  # only these have repeats


def count_records_by(rows: pl.DataFrame, column: str) -> Counter[Any]:
    """Return the number of records that `rows` stand for, by their value of `column`."""
    return Counter(dict(rows.group_by(column).agg(pl.sum("record_count")).iter_rows()))


def expand_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each record that `rows` stand for. They must be calls or rejects, whose lines are known."""
    line = pl.col("line")
    return rows.with_columns(line=pl.int_ranges(line, line + pl.col("record_count")), record_count=1).explode("line")
