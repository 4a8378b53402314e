"""Conversion of parsed calls to frames of the `raw` table."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import msgspec
import polars as pl
from msgspec.structs import astuple

from cacheledger.responses.exclusions import RecordExcludedError, RecordRejectedError
from cacheledger.responses.summary import Summary, build_response_columns
from cacheledger.stages.extract.prompts import PromptColumnBuilder
from cacheledger.stages.extract.records import CallResult, Record, compute_line_hash
from cacheledger.tables.contracts import get_contract

NOT_UTF8_REASON = "not_utf8: the line is not UTF-8 text"

_RAW_CONTRACT = get_contract("raw")
_RECORD_FIELDS = Record.__struct_fields__
# Each slice selects one column from the field values of many records, concatenated.
_SLICE_BY_COLUMN = {
    name: slice(index, None, len(_RECORD_FIELDS))
    for index, name in enumerate(_RECORD_FIELDS)
    if name in _RAW_CONTRACT.columns or name == "request"
}
_EMPTY_SUMMARY = Summary()
_PACK_ROW_COUNT = 500  # Python objects are fastest to copy and free while they are in the CPU cache
_MAX_BUFFERED_BYTES = 8 << 20  # a usage object is a view that keeps its whole line in memory
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Origin(NamedTuple):
    """The file from which rows were read. Every field except `labels` is a column of `raw`."""

    source_file: str
    generation: int
    generation_id: int
    path_date: date | None
    file_date: date
    read_at: datetime
    labels: dict[str, str]  # from the path and the format; they apply to records that lack them


class Reject(NamedTuple):
    """A rejected record that has no labels."""

    line_number: int
    reason: str


class RawRowBuilder:
    """Accumulates calls from any number of files, and builds one frame of raw rows from them."""

    def __init__(self, load_digest_key: Callable[[], bytes] | None = None) -> None:
        """Digest requests with the key that `load_digest_key` returns, or ignore them if it is None."""
        self._prompts = PromptColumnBuilder(load_digest_key) if load_digest_key else None
        self._origins: list[tuple[int, Origin]] = []  # each with the index of its first row
        self._row_count = 0
        self._packed_frames: list[pl.DataFrame] = []
        self._packed_usages: list[bytes] = []  # for each packed frame, its usage objects separated by NUL
        self._reset_buffers()

    def __len__(self) -> int:
        return self._row_count

    def set_origin(self, origin: Origin) -> None:
        """Attribute the rows that are added next to `origin`."""
        if not self._origins or self._origins[-1][1] is not origin:
            self._origins.append((self._row_count, origin))

    def add_calls(
        self,
        line_numbers: Sequence[int],
        texts: Sequence[bytes],
        records: Sequence[Record],
        results: Sequence[CallResult],
        record_counts: Sequence[int] | None = None,
    ) -> None:
        """Add one row for each index of the parallel sequences `line_numbers`, `texts`, `records` and `results`.

        Each row stands for its item of `record_counts`, or else for one record.
        """
        self._record_counts += record_counts or [1] * len(texts)
        self._line_numbers += line_numbers
        self._texts += texts
        self._records += records
        self._results += results
        self._row_count += len(texts)
        if len(self._texts) < _PACK_ROW_COUNT:
            self._buffered_bytes += sum(map(len, texts))
        if len(self._texts) >= _PACK_ROW_COUNT or self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self._pack_buffers()

    def add_rejects(self, rejects: list[Reject]) -> None:
        """Add one row for each of `rejects`."""
        self.add_calls(
            line_numbers=[reject.line_number for reject in rejects],
            texts=[b""] * len(rejects),
            records=[Record()] * len(rejects),
            results=[RecordRejectedError(reject.reason) for reject in rejects],
        )

    def build_frame(self) -> pl.DataFrame:
        """Return all rows added, with the schema of `raw`."""
        if self._texts:
            self._pack_buffers()
        usage = pl.Series(self._packed_usages).cast(pl.String).str.split("\0").explode()
        if (usage == "").any():
            usage = usage.replace("", None)
        rows = pl.concat(self._packed_frames, how="diagonal", rechunk=True)
        return add_origin_columns(rows.with_columns(usage=usage), self._origins)

    def _reset_buffers(self) -> None:
        self._line_numbers: list[int] = []
        self._record_counts: list[int] = []
        self._texts: list[bytes] = []
        self._records: list[Record] = []
        self._results: list[CallResult] = []
        self._buffered_bytes = 0

    def _pack_buffers(self) -> None:
        """Move the buffered Python objects into a frame, omitting columns that are entirely null."""
        columns = _build_columns(self._records, self._results, self._texts)
        requests = columns.pop("request")
        if self._prompts and any(requests):
            self._prompts.fill_columns(columns, requests)
        self._packed_usages.append(b"\0".join(columns.pop("usage")))  # JSON cannot contain NUL
        series = [_create_string_series(name, values) for name, values in columns.items() if _has_any_value(values)]
        series += pl.Series("line", self._line_numbers, pl.Int64), pl.Series("record_count", self._record_counts)
        self._packed_frames.append(pl.DataFrame(series))
        self._reset_buffers()


def add_origin_columns(rows: pl.DataFrame, origins: list[tuple[int, Origin]]) -> pl.DataFrame:
    """Complete `rows` to the schema of `raw` from `origins`, each of which comes with the index of its first row."""
    first_row_indexes = pl.Series([row_index for row_index, _ in origins])
    origin_indexes = first_row_indexes.search_sorted(pl.int_range(len(rows), eager=True), side="right") - 1
    origin_schema = {name: _RAW_CONTRACT.schema[name] for name in Origin._fields[:-1]}
    origin_rows = pl.DataFrame([origin[:-1] for _, origin in origins], origin_schema, orient="row")
    rows = rows.with_columns(origin_rows[origin_indexes].get_columns())
    rows = _RAW_CONTRACT.add_missing_columns(rows.lazy()).collect(engine="in-memory")
    for label in {label for _, origin in origins for label in origin.labels}:
        path_values = pl.Series([origin.labels.get(label) for _, origin in origins], dtype=pl.String)
        rows = rows.with_columns(pl.col(label).replace("", None).fill_null(path_values.gather(origin_indexes)))
    return rows


def _build_columns(records: list[Record], results: list[Any], texts: list[bytes]) -> dict[str, list[Any]]:
    """Return the values of each column. A step that few calls need is skipped if none of these calls needs it."""
    field_values: list[Any] = reduce(iadd, map(astuple, records), [])
    columns = {name: field_values[column_slice] for name, column_slice in _SLICE_BY_COLUMN.items()}
    summaries = results
    if any(issubclass(result_type, RecordExcludedError) for result_type in set(map(type, results))):
        columns["outcome"] = [result.outcome if isinstance(result, RecordExcludedError) else None for result in results]
        columns["reason"] = [str(result) if isinstance(result, RecordExcludedError) else None for result in results]
        summaries = [_EMPTY_SUMMARY if isinstance(result, RecordExcludedError) else result for result in results]
    columns |= build_response_columns(summaries)
    response_ids, request_ids = columns["response_id"], columns["request_id"]
    if not (all(response_ids) or all(request_ids)):
        columns["line_hash"] = [
            None if summary is _EMPTY_SUMMARY or response_id or request_id else compute_line_hash(text)
            for summary, response_id, request_id, text in zip(summaries, response_ids, request_ids, texts, strict=True)
        ]
    for name in ("tags", "facts"):
        if _has_any_value(columns[name]):
            columns[name] = [_encode_sorted(value).decode() if value else None for value in columns[name]]
    return columns


def _has_any_value(values: Sequence[Any]) -> bool:
    return values[0] is not None or values.count(None) < len(values)


def _create_string_series(name: str, values: Sequence[Any]) -> pl.Series:
    """Convert `values` to strings. Ids and timestamps can be numbers, and only mixed types are converted in Python."""
    with suppress(TypeError, OverflowError):
        first_value = next(filter(None, values), None)
        if isinstance(first_value, int):
            return pl.Series(name, values, pl.Int64).cast(pl.String)
        return pl.Series(name, values, pl.String)
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)
