"""Series of dated rows: rows with the same key that follow one another in time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from itertools import chain, pairwise

from cacheledger.common.dates import MAX_TIMESTAMP
from cacheledger.common.errors import InputError
from cacheledger.rates.rows import DatedRow, RateRow, format_timestamp


def group_into_series[T: DatedRow](rows: Iterable[T], get_key: Callable[[T], Hashable]) -> list[list[T]]:
    """Group `rows` by the result of `get_key`, and sort each group by start date."""
    series_by_key = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.start):
        series_by_key[get_key(row)].append(row)
    return list(series_by_key.values())


def resolve_end_dates[T: DatedRow](rows: Iterable[T], get_key: Callable[[T], Hashable]) -> list[T]:
    """Return `rows`, grouped by `get_key`, with each open-ended row ending where an open-ended successor starts.

    Raises:
        InputError: Two rows with the same key overlap in any other way.
    """
    resolved_rows = []
    for series in group_into_series(rows, get_key):
        for row, next_row in pairwise(series):
            if row.end == next_row.end == MAX_TIMESTAMP and row.start < next_row.start:
                row = replace(row, end=next_row.start)
            if row.end > next_row.start:
                raise InputError(
                    f"{next_row.location}: overlaps {row.location} from {format_timestamp(next_row.start)}; "
                    "end the earlier row with effective_to, or remove one"
                )
            resolved_rows.append(row)
        resolved_rows.append(series[-1])
    return resolved_rows


def merge_contiguous_rows(rows: Iterable[RateRow]) -> list[RateRow]:
    """Return `rows` with each run of contiguous rows of one series that have equal rates merged into one row."""
    merged_rows: list[RateRow] = []
    for row in chain.from_iterable(group_into_series(rows, lambda row: row.series_key)):
        if merged_rows and _is_continuation(merged_rows[-1], row):
            merged_rows[-1] = replace(merged_rows[-1], end=row.end)
        else:
            merged_rows.append(row)
    return merged_rows


def _is_continuation(previous_row: RateRow, row: RateRow) -> bool:
    """Return whether `row` starts where `previous_row` ends, in the same series and with the same rates."""
    return (
        previous_row.series_key == row.series_key and previous_row.end == row.start and previous_row.rates == row.rates
    )
