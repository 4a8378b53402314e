"""The rows that a rewritten file has replaced.

A row of a later generation replaces the earlier row with the same id and time, or, without ids, the one with the same
time, model and counts. Replaced rows stay in `raw/`, and count again if the later generation is forgotten.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cache
from typing import NamedTuple

import polars as pl

from cacheledger.lake.catalog.model import find_previous_ids
from cacheledger.lake.lake import Lake, Query, select_all_rows
from cacheledger.lake.part_records import FileState, Part
from cacheledger.stages.normalize.day_index import PartsByDay, list_parts
from cacheledger.stages.normalize.duplicates import ONLY_ID
from cacheledger.stages.normalize.record_counts import REPEAT_PERIOD_SECONDS, TRANSCRIPT_PRODUCERS, count_records_by
from cacheledger.stages.normalize.record_kinds import IS_CALL
from cacheledger.tables.contracts import TOKEN_COLUMNS

_MODEL_AND_COUNTS = pl.concat_str(pl.col("model", *TOKEN_COLUMNS).cast(pl.String).fill_null(""), separator=" ")
# Which lines of a transcript have their own row depends on when it was read, so its replies match within a period.
_IS_TRANSCRIPT_REPLY = pl.col("producer").is_in(TRANSCRIPT_PRODUCERS) & pl.col("weak_key").is_null()
_TIME = (
    pl.when(_IS_TRANSCRIPT_REPLY)
    .then(pl.col("timestamp").dt.truncate(f"{REPEAT_PERIOD_SECONDS}s"))
    .otherwise("timestamp")
)
_KEY = pl.struct("first_id", _TIME, id=ONLY_ID, content=pl.when(ONLY_ID.is_null()).then(_MODEL_AND_COUNTS))
_HAS_KEY = pl.col("timestamp").is_not_null() & (ONLY_ID.is_not_null() | IS_CALL)
_REPLACED_SCHEMA = {
    "day": pl.Date,
    "part_id": pl.String,
    "row_index": pl.UInt32,
    "generation_id": pl.Int64,
    "record_count": pl.Int64,
}


class _Version(NamedTuple):
    """A generation's index among those that were written over each other, and the id of the first of them."""

    first_id: int
    version_index: int


class UsageReader:
    """Reads the usage rows of `lake`, without those that a later one of `generations` has replaced."""

    def __init__(self, lake: Lake, generations: Mapping[int, FileState], parts_by_day: PartsByDay) -> None:
        """Prepare to read the parts in `parts_by_day`. Only a day with two versions of one file costs extra reads."""
        self.lake = lake
        self.expired_days: set[date] = set()
        self._parts_by_day = parts_by_day
        self._versions = _index_versions(generations)
        self._select_versions = cache(self._find_versions)
        self._replaced_by_day: dict[date, pl.DataFrame] = {}
        self._lock = threading.Lock()

    def read_usage(self, part: Part, query: Query = select_all_rows) -> pl.DataFrame:
        """Return the result of `query` on the usage rows of `part` that have not been replaced.

        The remaining rows of all versions of a file get one `generation_id`, so that identical lines stay distinct.
        """
        first_ids = {entry: self._versions[entry].first_id for entry in part.generations.keys() & self._versions.keys()}
        if not first_ids:
            return self.lake.read_usage(part, query)
        indexes = self.find_replaced_rows(part.days).filter(part_id=part.id)["row_index"]

        def query_current_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
            if not indexes.is_empty():
                rows = rows.filter(~pl.row_index().is_in(indexes.implode()))
            return query(rows.with_columns(pl.col("generation_id").replace(first_ids)))

        return self.lake.read_usage(part, query_current_rows)

    def count_omitted_records(self, days: Iterable[date]) -> Counter[date]:
        """Return the number of records on each of `days` that `read_usage` omits. They count as duplicates."""
        return count_records_by(self.find_replaced_rows(days), "day")

    def count_versions(self, day: date) -> int:
        """Return the number of generations that can replace each other's rows on `day`."""
        return len(self._select_versions(day))

    def find_replaced_rows(self, days: Iterable[date]) -> pl.DataFrame:
        """Return the columns in `_REPLACED_SCHEMA` of each replaced row on `days`."""
        days = [day for day in days if self.count_versions(day)]
        with self._lock:
            if new_days := sorted(set(days) - self._replaced_by_day.keys()):
                rows = self._compare_versions(new_days)
                self._replaced_by_day |= {day: rows.filter(day=day) for day in new_days}
        return pl.concat([pl.DataFrame(schema=_REPLACED_SCHEMA), *(self._replaced_by_day[day] for day in days)])

    def _find_versions(self, day: date) -> dict[int, _Version]:
        """Return the versions that are in the parts of `day` together with another version of the same file, by id."""
        versions_by_file: dict[int, dict[int, _Version]] = defaultdict(dict)
        for part, _ in self._parts_by_day.get(day, ()) if self._versions else ():
            for generation_id in part.generations.keys() & self._versions.keys():
                version = self._versions[generation_id]
                versions_by_file[version.first_id][generation_id] = version
        groups = (versions for versions in versions_by_file.values() if len(versions) > 1)
        return {generation_id: version for versions in groups for generation_id, version in versions.items()}

    def _compare_versions(self, days: list[date]) -> pl.DataFrame:
        """Read the keys of the rows on `days` that are in a version of a file, and return the replaced rows."""
        versions = {entry: version for day in days for entry, version in self._select_versions(day).items()}
        version_rows = pl.LazyFrame(
            [(generation_id, *version) for generation_id, version in versions.items()],
            dict.fromkeys(("generation_id", *_Version._fields), pl.Int64),
            orient="row",
        )

        def select_keys(rows: pl.LazyFrame) -> pl.LazyFrame:
            rows = rows.with_row_index("row_index").filter(_HAS_KEY, pl.col("day").is_in(days))
            return rows.join(version_rows, on="generation_id").select(
                *("day", "row_index", "generation_id", "version_index", "line", "record_count"),
                key=_KEY.hash(1).cast(pl.Int128) * (1 << 62) + _KEY.hash(2),  # too wide to collide
                has_id=ONLY_ID.is_not_null(),
                is_rejected=pl.col("outcome").eq_missing("rejected"),
            )

        rows = pl.concat(
            self.lake.read_usage(part, select_keys).with_columns(part_id=pl.lit(part.id))
            for part in list_parts(self._parts_by_day, days)
            if not versions.keys().isdisjoint(part.generations)
        )
        # Rows without ids are paired one to one. A rejected row replaces only another, so that no call is lost.
        occurrence = pl.int_range(pl.len()).over("key", "generation_id", order_by="line")
        rows = rows.with_columns(occurrence=pl.when(~pl.col("has_id")).then(occurrence))
        index, group = pl.col("version_index"), ("key", "occurrence")
        last_valid_index = pl.when(~pl.col("is_rejected")).then(index).max().over(group)
        last_index = pl.when("is_rejected").then(index.max().over(group)).otherwise(last_valid_index)
        return rows.filter(index < last_index).select(list(_REPLACED_SCHEMA))


def _index_versions(generations: Mapping[int, FileState]) -> dict[int, _Version]:
    """Return the version of each of `generations` that was written over another or has been overwritten, by id."""
    previous_ids = find_previous_ids(generations)
    versions: dict[int, _Version] = {}
    for last_id in previous_ids:
        chain = [last_id]
        while chain[-1] in previous_ids and chain[-1] not in versions:
            chain.append(previous_ids[chain[-1]])
        first_id, first_index = versions.get(chain[-1], _Version(chain[-1], 0))
        for index, generation_id in enumerate(reversed(chain), first_index):
            versions[generation_id] = _Version(first_id, index)
    return versions
