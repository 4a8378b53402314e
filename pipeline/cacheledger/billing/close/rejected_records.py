"""The limit on rejected records in a month that is closed. Their calls are in no total, so nobody is charged."""

from collections import Counter
from collections.abc import Iterator
from datetime import date
from decimal import Decimal

import polars as pl

from cacheledger.common.dates import list_month_days
from cacheledger.common.formatting import format_count
from cacheledger.lake.records import Balance
from cacheledger.lake.rejects import count_rejects
from cacheledger.stages.normalize.day_index import list_parts
from cacheledger.stages.planning import LakeSnapshot

_MAX_REJECTED_FRACTION = Decimal("0.001")


def find_excess_rejects(snapshot: LakeSnapshot, month: str) -> Iterator[str]:
    """Yield a message if more than `_MAX_REJECTED_FRACTION` of the records of `month` in `snapshot` are rejected.

    The records of a log without any date count for every month before the log was written.
    """
    days = list_month_days(month)
    balance = sum((snapshot.commits[day].balance for day in days if day in snapshot.commits), Balance())
    undated_counts = _count_undated_rejects(snapshot, days[-1])
    rejected_count, record_count = (count + undated_counts.total() for count in (balance.rejected, balance.records))
    if rejected_count <= record_count * _MAX_REJECTED_FRACTION:
        return
    dated_counts = count_rejects(snapshot.lake, days).group_by("source_file").agg(pl.sum("records")).sort("source_file")
    counts_by_file = Counter(dict(dated_counts.iter_rows())) + undated_counts
    examples = "".join(f", with {count:,} in {name}" for name, count in counts_by_file.most_common(1))
    undated_note = f"; {undated_counts.total():,} have no date, and may belong to it" if undated_counts else ""
    yield (
        f"it has {format_count(rejected_count, 'rejected record')} of {record_count:,}, which is over "
        f"{_MAX_REJECTED_FRACTION:.1%}{examples}{undated_note}; `cacheledger status` and the rejects table give the "
        "lines and reasons; correct the logs, or pass --accept-rejected"
    )


def _count_undated_rejects(snapshot: LakeSnapshot, last_day: date) -> Counter[str]:
    """Return, by file, the rejected records that are on a day after `last_day` only by its modification time."""
    days = [
        day
        for day, commit in snapshot.commits.items()
        if day > last_day and commit.balance.rejected and day not in snapshot.expired
    ]
    has_own_day = pl.col("timestamp").dt.convert_time_zone(snapshot.lake.zone.key).dt.date() == pl.col("day")
    is_counted = (pl.col("outcome") == "rejected") & pl.col("day").is_in(days)

    def count_by_file(rows: pl.LazyFrame) -> pl.LazyFrame:
        files = rows.group_by("source_file").agg(
            count=pl.col("record_count").filter(is_counted).sum(), has_date=has_own_day.any()
        )
        return files.filter(~pl.col("has_date")).select("source_file", "count")

    counts: Counter[str] = Counter()
    for part in list_parts(snapshot.parts_by_day, days):
        counts += Counter(dict(snapshot.usage.read_usage(part, count_by_file).iter_rows()))
    return counts
