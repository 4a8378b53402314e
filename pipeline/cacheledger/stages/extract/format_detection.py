"""Detection of a file's layout and of its records' format, from the start of the file."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Literal, NamedTuple, override

from cacheledger.common.errors import TerminalError
from cacheledger.common.spreadsheet import Header, find_header
from cacheledger.settings.sources import Source
from cacheledger.stages.extract.documents import DocumentReader
from cacheledger.stages.extract.formats import FORMATS
from cacheledger.stages.extract.formats.base import Format
from cacheledger.stages.extract.identification import has_token_count, identify_record, is_token_count_name
from cacheledger.stages.extract.json_text import BOM, is_complete_json, split_concatenated_objects
from cacheledger.stages.extract.lines import TOO_LARGE_SENTINEL, BlockReader, LineReader
from cacheledger.stages.extract.nesting import is_too_deep
from cacheledger.stages.extract.tables import ParquetReader, TableSchema, list_table_schemas

type LayoutKind = Literal["lines", "array", "documents", "csv", "parquet"]

_HEAD_BYTES = 64 << 10
_SAMPLE_SIZE = 20  # the number of recognized records that determine the format
_TRANSCRIPT_SAMPLE_SIZE = 3  # an agent writes many small files, and nothing else writes to them
_MAX_EXAMINED_RECORDS = 2000
_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
_PARQUET_MAGIC = b"PAR1"
_ARRAY_START_PATTERN = re.compile(rb"\[\s*[\[{\]]")
# An object that continues on the next line. A lone brace followed by another brace is a truncated line instead.
_MULTILINE_OBJECT_PATTERN = re.compile(rb"\{\s*\n(?!\s*\{)|\{.*[,{[]\s*\n[ \t]+\S")
_MULTILINE_SEARCH_BYTES = 1000
# Spreadsheets on macOS can end rows with CR alone, and still use LF within a cell.
_CR_TERMINATOR_PATTERN = re.compile(rb"[^\r\n]*+\r++[^\n]")
_MIN_COUNT_COLUMNS = 2
_UNRECOGNIZED_MESSAGE = (
    "its format was not recognized; expected JSON with a `response` or a provider's usage, the log of a supported "
    "gateway, tracing library or coding agent, or a table with `input` and `output` columns"
)


class UnreadableFileError(TerminalError):
    """No record can be read from a source file. The message follows the file's path."""


class UnrecognizedFormatError(UnreadableFileError):
    """A source file is in none of the supported formats, and shows no token counts."""


class Layout(NamedTuple):
    """How a file delimits its records, and their format. The catalog stores its string form."""

    kind: LayoutKind
    format: Format
    is_mixed: bool = False  # the first records have several formats
    table_schema: TableSchema | None = None
    csv_header: Header | None = None
    line_terminator: bytes = b"\n"

    @override
    def __str__(self) -> str:
        return f"{self.format.name} ({self.kind})"

    @property
    def is_resumable(self) -> bool:
        """Whether records can be appended to the file."""
        return self.kind in ("lines", "csv")

    @property
    def is_divisible(self) -> bool:
        """Whether stripes share the work of the file. Each would parse all of a CSV file or a stateful format."""
        return self.kind != "csv" and not self.format.create_file_parser


class _Sample(NamedTuple):
    """What the first records of a file show."""

    format_counts: Counter[str]  # by name
    has_valid_json: bool
    has_unrecognized_record: bool


def detect_layout(stream: IO[bytes], size: int, source: Source, line_terminator: bytes = b"\n") -> Layout:
    """Detect the layout of the `size` bytes in `stream`, a file of `source` whose lines end in `line_terminator`.

    Raises:
        UnrecognizedFormatError: The file is in no supported format.
        UnreadableFileError: The file is corrupt, or is in no supported format although it has token counts.
    """
    blocks = BlockReader(stream, size, line_terminator)
    head = blocks.read_block(_HEAD_BYTES)
    content = head.removeprefix(BOM).lstrip()
    default_format = FORMATS[source.format or "capture"]
    if not content:
        if blocks.reject_reason:
            raise UnreadableFileError(blocks.reject_reason.partition(": ")[2])
        return Layout("lines", default_format)
    if head.startswith(_UTF16_BOMS):
        has_usage = _shows_usage(head.decode("utf-16", "replace").encode())
        raise _create_format_error("it is UTF-16 text; save it as UTF-8", has_usage=has_usage)
    if head.startswith(_PARQUET_MAGIC):
        return _detect_parquet_layout(stream, source)
    if _CR_TERMINATOR_PATTERN.match(head):
        return detect_layout(stream, size, source, b"\r")._replace(line_terminator=b"\r")

    kind = _detect_json_layout_kind(content, _iter_lines(stream, size, line_terminator))
    is_whole_file = len(head) < _HEAD_BYTES
    texts: Iterable[bytes]
    if kind == "lines":
        if not content.startswith(b"{") and (csv_layout := _detect_csv_layout(head, source)):
            return csv_layout
        texts = head.splitlines() if is_whole_file else _iter_lines(stream, size, line_terminator)
    elif kind == "documents" and is_whole_file and is_complete_json(content):
        texts = [content]  # one small response per file is common, and needs no bracket scan
    else:
        documents = DocumentReader(BlockReader(stream, size), is_array=kind == "array")
        texts = (text for batch in documents for text in batch.texts)

    sample = _sample_records(texts, source)
    if source.format and sample.has_valid_json:
        return Layout(kind, default_format)
    if sample.format_counts:
        [(format_name, _)] = sample.format_counts.most_common(1)
        return Layout(kind, FORMATS[format_name], len(sample.format_counts) > 1)
    # A file with only invalid records or empty pages is still a log if it starts like one.
    is_json_start = kind == "array" or content.startswith(b"{") or (content.startswith(b"[") and is_too_deep(content))
    if is_json_start and not sample.has_unrecognized_record:
        return Layout(kind, default_format)
    raise _create_format_error(_UNRECOGNIZED_MESSAGE, has_usage=_shows_usage(head))


def _detect_json_layout_kind(content: bytes, lines: Iterator[bytes]) -> LayoutKind:
    """Return the layout of a file that starts with `content`. `lines` is read only if that is not enough."""
    if not _ARRAY_START_PATTERN.match(content):
        is_multiline = _MULTILINE_OBJECT_PATTERN.match(content[:_MULTILINE_SEARCH_BYTES])
        return "documents" if is_multiline or _is_long_concatenation(content, lines) else "lines"
    # A complete array that is followed by more lines is one record: the events of a stream.
    first_line, _, remainder = content.partition(b"\n")
    if not remainder.strip():  # the first line may continue after `content`
        nonblank_lines = filter(bytes.strip, lines)
        first_line, remainder = next(nonblank_lines, b""), next(nonblank_lines, b"")
    return "lines" if remainder.strip() and is_complete_json(first_line) else "array"


def _is_long_concatenation(content: bytes, lines: Iterator[bytes]) -> bool:
    """Return whether the first of `lines` continues after `content`, and is a series of objects or too large."""
    if not content.startswith(b"{") or b"\n" in content or len(content) < _HEAD_BYTES // 2:
        return False
    if split_concatenated_objects(content):
        return True
    first_line = next(filter(bytes.strip, lines))
    return first_line == TOO_LARGE_SENTINEL or split_concatenated_objects(first_line) is not None


def _iter_lines(stream: IO[bytes], size: int, line_terminator: bytes) -> Iterator[bytes]:
    """Yield every line of `stream` from its start, including an unterminated last line."""
    lines = LineReader(BlockReader(stream, size, line_terminator), _HEAD_BYTES)
    for batch in lines:
        yield from batch.texts
    yield lines.tail


def _sample_records(texts: Iterable[bytes], source: Source) -> _Sample:
    """Identify the first of `texts`, a file of `source`, and the records nested in them."""
    format_counts: Counter[str] = Counter()
    has_valid_json = has_unrecognized_record = False
    for outer_text in islice(texts, _MAX_EXAMINED_RECORDS):
        pending_texts = [] if is_too_deep(outer_text) else [outer_text]
        while pending_texts:
            is_valid, format, nested_texts = identify_record(pending_texts.pop(), source)
            has_valid_json |= is_valid
            if format:
                format_counts[format.name] += 1
            elif nested_texts is not None:
                pending_texts += nested_texts[:_MAX_EXAMINED_RECORDS]
            else:
                has_unrecognized_record |= is_valid
            is_transcript = format and format.is_transcript and len(format_counts) == 1
            sample_size = _TRANSCRIPT_SAMPLE_SIZE if is_transcript else _SAMPLE_SIZE
            if format_counts.total() >= sample_size or (source.format and has_valid_json):
                return _Sample(format_counts, has_valid_json, has_unrecognized_record)
    return _Sample(format_counts, has_valid_json, has_unrecognized_record)


def _detect_csv_layout(head: bytes, source: Source) -> Layout | None:
    """Return the layout of the file of `source` that starts with `head`, or None if no row is a known header."""
    schemas = list_table_schemas(source)
    header = find_header(head.decode("utf-8-sig", "replace"), lambda names: bool(_match_schema(list(names), schemas)))
    schema = header and _match_schema(header.columns, schemas)
    return Layout("csv", schema.format, table_schema=schema, csv_header=header) if schema else None


def _detect_parquet_layout(stream: IO[bytes], source: Source) -> Layout:
    try:
        header = ParquetReader(stream).header
    except OSError, ValueError:
        raise UnreadableFileError("it is a Parquet file that is corrupt or still being written") from None
    if schema := _match_schema(header, list_table_schemas(source)):
        return Layout("parquet", schema.format, table_schema=schema)
    message = "it is a Parquet file without `input` and `output` columns"
    raise _create_format_error(message, has_usage=_has_count_columns(header))


def _match_schema(header: list[str], schemas: list[TableSchema]) -> TableSchema | None:
    """Return the first of `schemas` whose required columns are in the normalized `header`."""
    return next((schema for schema in schemas if schema.find_column_indexes(header)), None)


def _create_format_error(message: str, *, has_usage: bool) -> UnreadableFileError:
    """Return the error with `message` for a file in no format. If it `has_usage`, it is never skipped."""
    return UnreadableFileError(message) if has_usage else UnrecognizedFormatError(message)


def _shows_usage(head: bytes) -> bool:
    """Return whether the file that starts with `head` has token counts, as values or as columns."""
    return has_token_count(head) or find_header(head.decode(errors="replace"), _has_count_columns) is not None


def _has_count_columns(header: Iterable[str]) -> bool:
    return sum(map(is_token_count_name, header)) >= _MIN_COUNT_COLUMNS
