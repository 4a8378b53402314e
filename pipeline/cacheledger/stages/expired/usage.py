"""The usage rows of a lake that has expired days.

The parts of an expired day are replaced by placeholders with the same statistics, whose only rows are its `duplicates`
remnant. A nearby day therefore has the same digests, and the same calls, as before the expiry.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date
from typing import override

import polars as pl

from cacheledger.lake.expired import ExpiredDay, read_remnants
from cacheledger.lake.lake import Lake, Query, select_all_rows
from cacheledger.lake.part_records import UNDATED_MATCH_DAYS, FileState, Part, PartDayStatistics
from cacheledger.stages.expired.hashes import CALL_KEY, hash_keys
from cacheledger.stages.normalize.day_index import PartsByDay, collect_kinds, list_parts
from cacheledger.stages.normalize.rewrites import UsageReader
from cacheledger.tables.contracts import get_contract

_COUNTED_ROW_SCHEMA = {"key": pl.String, "is_undated": pl.Boolean, "record_count": pl.Int64}


def index_parts_by_day(parts: list[Part], expired: Mapping[date, ExpiredDay]) -> PartsByDay:
    """Return the `parts` that each day is built from, with placeholders for the days in `expired`."""
    parts_by_day: dict[date, list[tuple[Part, PartDayStatistics]]] = {}
    for part in parts:
        for day, statistics in part.days.items():
            parts_by_day.setdefault(day, []).append((part, statistics))
    for day, (_, expiry) in expired.items():
        parts_by_day[day] = [
            (_make_placeholder(day, index, statistics), statistics)
            for index, statistics in enumerate(expiry.statistics)
        ]
    return {day: entries for day, entries in parts_by_day.items() if entries}


class RetainedUsageReader(UsageReader):
    """Also omits the late rows of expired days, and the rows of other days that repeat a call of an expired day."""

    def __init__(
        self,
        lake: Lake,
        generations: Mapping[int, FileState],
        parts_by_day: PartsByDay,
        expired: Mapping[date, ExpiredDay],
    ) -> None:
        """Prepare to read `parts_by_day`, which `index_parts_by_day` has returned for `expired`."""
        super().__init__(lake, generations, parts_by_day)
        self.expired_days = set(expired)
        self._expired = expired
        self._counted_rows_by_day: dict[date, pl.DataFrame] = {}
        self._counted_rows_lock = threading.Lock()

    @override
    def read_usage(self, part: Part, query: Query = select_all_rows) -> pl.DataFrame:
        if not part.origin_id:
            return query(self._scan_placeholder(part)).collect()
        if not self.expired_days:
            return super().read_usage(part, query)
        predicates = [pl.col("day") != day for day in sorted(self.expired_days.intersection(part.days))]
        for day in part.days.keys() - self.expired_days:
            for (is_undated,), counted_rows in self._find_counted_rows(day).group_by("is_undated"):
                is_counted = CALL_KEY.is_in(counted_rows["key"].implode()) & (pl.col("is_undated") == is_undated)
                predicates.append(~(is_counted & (pl.col("day") == day)).fill_null(False))
        return super().read_usage(part, lambda rows: query(rows.filter(predicates) if predicates else rows))

    @override
    def count_omitted_records(self, days: Iterable[date]) -> Counter[date]:
        record_counts = Counter({day: int(self._find_counted_rows(day)["record_count"].sum()) for day in days})
        return super().count_omitted_records(record_counts) + record_counts

    def _scan_placeholder(self, part: Part) -> pl.LazyFrame:
        """Return the rows of the `duplicates` remnant that belong to the placeholder `part`."""
        contract = get_contract("usage")
        days = [day for day in part.days if self._expired[day].expiry.dependent_days]
        for rows in read_remnants(self.lake, days, "duplicates"):
            return contract.add_missing_columns(rows.lazy().filter(part_index=part.first_line).drop("part_index"))
        return contract.create_empty().lazy()

    def _find_counted_rows(self, day: date) -> pl.DataFrame:
        """Return the columns in `_COUNTED_ROW_SCHEMA` of each row of `day` whose call an expired day has counted."""
        with self._counted_rows_lock:
            if day not in self._counted_rows_by_day:
                self._counted_rows_by_day[day] = self._match_expired_calls(day)
            return self._counted_rows_by_day[day]

    def _match_expired_calls(self, day: date) -> pl.DataFrame:
        """Compare the keys of `day` with the `hashes` remnant of each expired day that can have its duplicates."""
        distances = {
            other_day: distance
            for other_day in self.expired_days
            if (distance := abs(other_day - day).days) <= UNDATED_MATCH_DAYS
            if distance == 1 or "undated" in collect_kinds(self._parts_by_day, [day, other_day])
        }

        def select_keys(rows: pl.LazyFrame) -> pl.LazyFrame:
            return rows.filter(day=day).select(CALL_KEY.alias("key"), "is_undated", "record_count").drop_nulls("key")

        counted_rows = [pl.DataFrame(schema=_COUNTED_ROW_SCHEMA)]
        for part in list_parts(self._parts_by_day, [day]) if distances else ():
            rows = super().read_usage(part, select_keys)
            hashes, is_counted = hash_keys(rows["key"]), pl.repeat(False, len(rows), eager=True)
            for other_day, distance in distances.items():
                for calls in read_remnants(self.lake, [other_day], "hashes"):
                    is_counted |= hashes.is_in(calls["call_hash"].implode()) & (rows["is_undated"] | (distance == 1))
                    is_counted |= hashes.is_in(calls.filter("is_undated")["call_hash"].implode())
            counted_rows.append(rows.filter(is_counted))
        return pl.concat(counted_rows)


def _make_placeholder(day: date, index: int, statistics: PartDayStatistics) -> Part:
    """Return the placeholder for the part at `index` among those of the expired `day`. It has no `origin_id`."""
    return Part(
        id=f"{day}-{index}",
        origin_id="",
        source="",
        files=[""],
        generations={},
        first_line=index,
        normalizer_digest="",
        days={day: statistics},
    )
