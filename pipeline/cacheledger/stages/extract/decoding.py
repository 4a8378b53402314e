"""Decoding of the JSON records of one file into calls."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from cacheledger.responses.exclusions import RecordExcludedError
from cacheledger.responses.summary import Summary, get_usage_objects
from cacheledger.settings.sources import Source
from cacheledger.stages.extract.fast_path import decode_fast_path
from cacheledger.stages.extract.formats.base import NOT_A_CALL, Format, KnownRecordSkippedError, RecordParser
from cacheledger.stages.extract.formats.field_mapping import apply_field_mapping
from cacheledger.stages.extract.identification import has_token_count, identify_record
from cacheledger.stages.extract.json_text import BOM
from cacheledger.stages.extract.lines import TextBatch
from cacheledger.stages.extract.nesting import can_have_too_deep_line, find_too_deep_indexes
from cacheledger.stages.extract.record_parsing import NOT_UTF8_SENTINEL, TOO_DEEP_SENTINEL, parse_or_exclude_record
from cacheledger.stages.extract.records import Call
from cacheledger.stages.extract.repeats import ParsedRecord, count_repeats
from cacheledger.stages.extract.rows import RawRowBuilder

_EMPTY_USAGE_BYTES = len("{}")


class FileDecoder:
    """Parses the records of one file of `source`, which are mostly in `format`.

    A record in which `format` finds no usage is identified, and parsed again if it is a page or has another format.
    If `is_mixed`, each record is identified first, which is slower.

    Attributes:
        has_call: Whether any record so far had usage.
        unread_usage_line: The first line that has token counts and was not recognized as a call, or None.
    """

    def __init__(self, format: Format, source: Source, *, is_mixed: bool = False) -> None:
        self.has_call = False
        self.unread_usage_line: int | None = None
        self._format, self._source, self._is_mixed = format, source, is_mixed
        self._parsers: dict[str, RecordParser] = {}  # by format name
        self._parse_record = self._get_parser(format)
        self._decode_simple_record = None if is_mixed or source.fields else format.decode_simple_record

    @property
    def is_stateful(self) -> bool:
        """Whether a record's calls depend on the earlier records, so that `decode_batch` must receive them all."""
        return self._format.create_file_parser is not None

    def decode_batch(self, batch: TextBatch, builder: RawRowBuilder | None) -> None:
        """Add a row to `builder` for each call and each excluded record in `batch`. None discards the rows."""
        texts = _replace_undecodable_texts(batch)
        simple_records = decode_fast_path(texts, self._decode_simple_record)
        self.has_call = self.has_call or any(simple_records)
        if all(simple_records):
            if builder is not None:
                responses = [record.response for record in simple_records]
                builder.add_calls(batch.line_numbers, texts, simple_records, responses)
            return
        rows: list[ParsedRecord] = []
        parse_record = self._parse_record
        for line_number, text, record in zip(batch.line_numbers, texts, simple_records, strict=True):
            if record:
                rows.append((line_number, text, record, record.response))
                continue
            text = text.removeprefix(BOM)
            calls = None if self._is_mixed else parse_or_exclude_record(text, parse_record)
            if calls and len(calls) == 1 and self.has_call:  # the common case needs no further function call
                [(record, result)] = calls
                if type(result) is KnownRecordSkippedError or len(getattr(result, "usage", b"")) > _EMPTY_USAGE_BYTES:
                    rows.append((line_number, text, record, result))
                    continue
            self._add_rows(line_number, text, calls, rows)
        if rows and builder is not None:
            rows, record_counts = count_repeats(rows) if self._format.is_transcript else (rows, None)
            line_numbers, row_texts, records, results = zip(*rows, strict=True)
            builder.add_calls(line_numbers, row_texts, records, results, record_counts)

    def _add_rows(self, line_number: int, text: bytes, calls: Sequence[Call] | None, rows: list[ParsedRecord]) -> None:
        """Append the calls in `text`, which starts on `line_number`, to `rows`.

        `calls` are those that the file's format finds in `text`, or None if the file is mixed.
        """
        has_usage = calls is not None and _has_usage(calls)
        if not has_usage and (calls is None or _can_be_misidentified(text, calls)):
            _, format, nested_texts = identify_record(text, self._source)
            if nested_texts is not None:
                for nested_text in nested_texts:
                    calls = None if self._is_mixed else parse_or_exclude_record(nested_text, self._parse_record)
                    self._add_rows(line_number, nested_text, calls, rows)
                return
            if format and format.name != self._format.name and not self._source.format:
                calls = parse_or_exclude_record(text, self._get_parser(format))
                for record, _ in calls:
                    record.producer = record.producer or format.name
            elif calls is None:
                calls = parse_or_exclude_record(text, self._parse_record)
            has_usage = _has_usage(calls)
            is_first_candidate = not (has_usage or self.has_call or self.unread_usage_line)
            if is_first_candidate and _is_unread_usage(text, calls, format or self._format):
                self.unread_usage_line = line_number
        if has_usage:
            self.has_call = True
        for record, result in calls or ():
            rows.append((line_number, text, record, result))

    def _get_parser(self, format: Format) -> RecordParser:
        """Return this file's parser for `format`, which applies the source's `fields`."""
        if format.name not in self._parsers:
            parse_record = format.create_file_parser() if format.create_file_parser else format.parse_record
            if format.derives_tenant and "{tenant}" in self._source.path:
                parse_record = partial(_parse_without_tenant, parse_record)
            self._parsers[format.name] = apply_field_mapping(format, parse_record, self._source.fields)
        return self._parsers[format.name]


def _parse_without_tenant(parse_record: RecordParser, text: bytes) -> Sequence[Call]:
    """Return the calls that `parse_record` finds in `text` with no tenant, so that the path's tenant applies."""
    calls = parse_record(text)
    for record, _ in calls:
        record.tenant = None
    return calls


def _has_usage(calls: Sequence[Call]) -> bool:
    """Return whether any of `calls` has a usage object that is not empty."""
    for _, result in calls:
        if isinstance(result, Summary) and len(result.usage or get_usage_objects([result])[0]) > _EMPTY_USAGE_BYTES:
            return True
    return False


def _can_be_misidentified(text: bytes, calls: Sequence[Call]) -> bool:
    """Return whether `text`, whose `calls` have no usage, can have usage in another format.

    Most records of a transcript are skipped, so a skipped record is identified only if it mentions tokens or usage.
    """
    if calls and isinstance(calls[0][1], KnownRecordSkippedError):
        return False
    is_skipped = all(isinstance(result, RecordExcludedError) and result.outcome == "skipped" for _, result in calls)
    return not is_skipped or b"oken" in text or b'"usage' in text


def _is_unread_usage(text: bytes, calls: Sequence[Call], format: Format) -> bool:
    """Return whether `text`, in `format`, has token counts although its `calls` are all skipped as not a call."""
    is_skipped = all(str(result) == str(NOT_A_CALL) for _, result in calls)
    return is_skipped and has_token_count(text, ignores_strings=format.is_transcript)


def _replace_undecodable_texts(batch: TextBatch) -> list[bytes]:
    """Return the texts of `batch`, with a sentinel for each that is nested too deeply or is not UTF-8.

    The decoder checks neither: it has no fixed nesting limit, and does not validate the strings that it skips.
    """
    texts = batch.texts.copy()
    is_block_shallow = batch.block is not None and not can_have_too_deep_line(batch.block)
    for index in find_too_deep_indexes(texts[:1] if is_block_shallow else texts):
        texts[index] = TOO_DEEP_SENTINEL
    if not _is_utf8(texts if batch.block is None else [*texts[:1], batch.block]):
        return [text if text.decode(errors="ignore").encode() == text else NOT_UTF8_SENTINEL for text in texts]
    return texts


def _is_utf8(texts: list[bytes]) -> bool:
    """Return whether all of `texts` are UTF-8."""
    try:
        pl.Series(texts, dtype=pl.Binary).cast(pl.String)  # several times as fast as `bytes.decode`
    except pl.exceptions.ComputeError:
        return False
    return True
