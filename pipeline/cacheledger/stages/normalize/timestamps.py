"""Parsing of logged timestamps: ISO 8601, Unix time in seconds to nanoseconds, and spreadsheet formats."""

from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pyarrow as pa

from cacheledger.common.dates import parse_timestamp
from cacheledger.tables.contracts import TIMESTAMP

_NAIVE_FORMATS = (
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%d %I:%M:%S %p",
    "%Y-%m-%d %I:%M %p",
)
_MAX_TEXT_LENGTH = 64

# A plausible Unix time has 10 digits in seconds, 13 in milliseconds, 16 in microseconds and 19 in nanoseconds.
_SECONDS_LIMIT = 1e11
_MILLISECONDS_LIMIT = 1e14
_MICROSECONDS_LIMIT = 1e17
_DATE_NUMBER_RANGE = (1e4, 1e8)  # a spreadsheet's serial date or YYYYMMDD, not a Unix time
_MAX_UNIX_MICROSECONDS = 250_000_000_000_000_000  # before the year 10000, which `datetime` cannot represent


def parse_timestamps(texts: pl.Series, timezone: str) -> pl.Series:
    """Parse `texts` to UTC timestamps, with null for an invalid text. A text without an offset is in `timezone`."""
    with suppress(pa.ArrowInvalid):  # PyArrow is ten times as fast, but fails unless every text is ISO with an offset
        return pl.Series(texts.to_arrow().cast(pa.timestamp("us", "UTC")))
    timestamps = texts.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False, cache=False)
    for parse_texts in (_parse_unix_times, _parse_naive_times, _parse_other_formats):
        if timestamps.null_count() == texts.null_count():
            break
        unparsed_indexes = (timestamps.is_null() & texts.is_not_null()).arg_true()
        timestamps = timestamps.scatter(unparsed_indexes, parse_texts(texts.gather(unparsed_indexes), timezone))
    return timestamps


def _parse_unix_times(texts: pl.Series, _timezone: str) -> pl.Series:
    """Parse the `texts` that are Unix times, inferring the unit of each from its magnitude."""
    number = pl.first().cast(pl.Float64, strict=False)
    integer = pl.first().cast(pl.Int64, strict=False)  # a float cannot hold nanoseconds exactly
    microseconds = (
        pl.when(number.abs().is_between(*_DATE_NUMBER_RANGE))
        .then(None)
        .when(number < _SECONDS_LIMIT)
        .then((number * 1e6).round().cast(pl.Int64, strict=False))
        .when(number < _MILLISECONDS_LIMIT)
        .then((number * 1e3).round().cast(pl.Int64, strict=False))
        .when(number < _MICROSECONDS_LIMIT)
        .then(number.cast(pl.Int64, strict=False))
        .otherwise(pl.coalesce(integer // 1000, (number / 1e3).cast(pl.Int64, strict=False)))
    )
    return texts.to_frame().select(microseconds.clip(0, _MAX_UNIX_MICROSECONDS).cast(TIMESTAMP)).to_series()


def _parse_naive_times(texts: pl.Series, timezone: str) -> pl.Series:
    """Parse the `texts` that are in one of `_NAIVE_FORMATS`, as local times in `timezone`."""
    naive_times = pl.repeat(None, len(texts), dtype=pl.Datetime("us"), eager=True)
    for time_format in _NAIVE_FORMATS:
        if naive_times.has_nulls():
            naive_times = naive_times.fill_null(texts.str.to_datetime(time_format, time_unit="us", strict=False))
    local_times = naive_times.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
    return local_times.dt.convert_time_zone("UTC")


def _parse_other_formats(texts: pl.Series, timezone: str) -> pl.Series:
    """Parse each distinct value of `texts` in Python, which is slow but accepts the most formats."""

    def parse_text(text: str) -> datetime | None:
        try:
            timestamp = parse_timestamp(text[:_MAX_TEXT_LENGTH])
            return timestamp.replace(tzinfo=timestamp.tzinfo or ZoneInfo(timezone)).astimezone(UTC)
        except ValueError, OverflowError:
            return None

    timestamps_by_text = {text: parse_text(text) for text in texts.unique()}
    return pl.Series([timestamps_by_text[text] for text in texts], dtype=TIMESTAMP)
