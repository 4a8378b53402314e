"""Lookups in the index from each day to the parts that have records on it."""

from collections.abc import Iterable, Mapping
from datetime import date

from cacheledger.common.dates import include_adjacent_days
from cacheledger.lake.part_records import UNDATED_MATCH_DAYS, Part, PartDayStatistics, RecordKind

type PartsByDay = Mapping[date, list[tuple[Part, PartDayStatistics]]]


def count_records(parts_by_day: PartsByDay, day: date) -> int:
    """Return the number of records that the parts in `parts_by_day` have on `day`."""
    return sum(statistics.record_count for _, statistics in parts_by_day.get(day, ()))


def count_rows(parts_by_day: PartsByDay, day: date) -> int:
    """Return the number of rows that stand for the records of `parts_by_day` on `day`."""
    return sum(statistics.record_count - statistics.repeat_count for _, statistics in parts_by_day.get(day, ()))


def list_parts(parts_by_day: PartsByDay, days: list[date]) -> list[Part]:
    """Return the distinct parts in `parts_by_day` that have records on `days`, sorted by first file and line."""
    parts_by_id = {part.id: part for day in days for part, _ in parts_by_day.get(day, ())}
    return sorted(parts_by_id.values(), key=lambda part: (part.files[0], part.first_line))


def collect_kinds(parts_by_day: PartsByDay, days: Iterable[date]) -> set[RecordKind]:
    """Return the kinds of row that the parts in `parts_by_day` have on `days`."""
    return {kind for day in days for _, statistics in parts_by_day.get(day, ()) for kind in statistics.kinds}


def select_distant_parts(parts_by_day: PartsByDay, days: list[date]) -> PartsByDay:
    """Return the entries of `parts_by_day` that are not on or adjacent to `days`, but can hold duplicates of theirs.

    They are within `UNDATED_MATCH_DAYS` of one of `days`, and either they or that day have undated calls.
    """
    undated_days = [day for day in days if "undated" in collect_kinds(parts_by_day, [day])]
    days_near_undated = include_adjacent_days(undated_days, UNDATED_MATCH_DAYS)
    distant_parts = {}
    for day in include_adjacent_days(days, UNDATED_MATCH_DAYS) - include_adjacent_days(days):
        entries = parts_by_day.get(day, ())
        if selected := [entry for entry in entries if day in days_near_undated or "undated" in entry[1].kinds]:
            distant_parts[day] = selected
    return distant_parts
