"""Counting of the records that only repeat an earlier one, which most lines of a transcript do.

One row stands for a record and its repeats, and has their number as its `record_count`. They are in the same quarter
hour, and so on the same day in every time zone. The repeats of a call are its duplicates, on consecutive lines.
"""

import math
from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter

from msgspec.structs import replace

from cacheledger.common.labels import MIN_UNIQUE_ID_LENGTH
from cacheledger.responses.exclusions import RecordSkippedError
from cacheledger.responses.summary import RawTimestamp, Summary
from cacheledger.stages.extract.records import CallResult, Record
from cacheledger.stages.normalize.record_counts import REPEAT_PERIOD_SECONDS

type ParsedRecord = tuple[int, bytes, Record, CallResult]  # the line number and the text come first

_get_summary_fields = attrgetter(*Summary.__struct_fields__)


def count_repeats(records: Iterable[ParsedRecord]) -> tuple[list[ParsedRecord], list[int]]:
    """Return those of `records` that repeat no earlier one, and the number of records that each stands for."""
    distinct_records: list[ParsedRecord] = []
    record_counts: list[int] = []
    indexes: dict[object, int] = {}  # in `distinct_records`, by key, for the current period
    period_end = previous_time = 0.0
    for parsed in records:
        _, _, record, result = parsed
        time = _parse_unix_time(record.timestamp)
        # A call has the time of its earliest duplicate, so an earlier time also starts a period.
        if not previous_time <= time < period_end:
            period_end, indexes = (time // REPEAT_PERIOD_SECONDS + 1) * REPEAT_PERIOD_SECONDS, {}
        previous_time = time
        key = result if isinstance(result, RecordSkippedError) else getattr(result, "id", None)
        index = indexes.get(key)
        if index is not None and _is_repeat(parsed, distinct_records[index], record_counts[index]):
            record_counts[index] += 1
        else:
            indexes[key] = len(distinct_records)
            distinct_records.append(parsed)
            record_counts.append(1)
    return distinct_records, record_counts


def _parse_unix_time(timestamp: RawTimestamp) -> float:
    """Return the Unix time of `timestamp`, or NaN, which is in no period, unless it is ISO 8601 text."""
    try:
        return datetime.fromisoformat(timestamp).timestamp() if isinstance(timestamp, str) else math.nan
    except ValueError, OverflowError:
        return math.nan


def _is_repeat(parsed: ParsedRecord, first_parsed: ParsedRecord, record_count: int) -> bool:
    """Return whether `parsed` repeats `first_parsed`, which has its key and stands for `record_count` records."""
    line_number, _, record, result = parsed
    first_line_number, _, first_record, first_result = first_parsed
    if record.producer or replace(record, timestamp=first_record.timestamp) != first_record:
        return False  # a record that names its producer is in another format than its file
    return isinstance(result, RecordSkippedError) or (
        isinstance(result, Summary)
        and len(str(result.id).strip()) >= MIN_UNIQUE_ID_LENGTH
        and line_number == first_line_number + record_count
        and _get_summary_fields(result) == _get_summary_fields(first_result)
    )
