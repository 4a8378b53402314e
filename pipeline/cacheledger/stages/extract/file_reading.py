"""Reading of the records of one file, for each kind of layout."""

import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import IO, NamedTuple

import polars as pl

from cacheledger.common.spreadsheet import Header
from cacheledger.settings.sources import Source
from cacheledger.stages.extract.csv_parsing import CsvParser, CsvSection
from cacheledger.stages.extract.decoding import FileDecoder
from cacheledger.stages.extract.documents import DocumentReader
from cacheledger.stages.extract.format_detection import Layout, UnreadableFileError
from cacheledger.stages.extract.formats.flat import FLAT, convert_flat_table
from cacheledger.stages.extract.json_text import PADDING, is_complete_json
from cacheledger.stages.extract.lines import BlockReader, LineReader, TextBatch
from cacheledger.stages.extract.rows import Origin, RawRowBuilder, Reject, add_origin_columns
from cacheledger.stages.extract.tables import ParquetReader, TableSchema, encode_table_rows

_FRAME_ROWS = 32_768


class Stripe(NamedTuple):
    """Every `block_step`th block of a file, starting at `first_block`. Stripe 0 also has the end of the file.

    With `boundaries`, which are `block_step - 1` ascending byte offsets, each stripe of a JSON file has the blocks
    that end in one byte range instead. The ranges are numbered from the last, which has the end of the file.
    """

    first_block: int
    block_step: int
    boundaries: tuple[int, ...] = ()

    def has_block(self, block_index: int, end_offset: int) -> bool:
        """Return whether this stripe has the block with `block_index`, which ends at `end_offset` of its file."""
        if self.boundaries:
            return len(self.boundaries) - bisect_left(self.boundaries, end_offset) == self.first_block
        return block_index % self.block_step == self.first_block


class RowSink:
    """Buffers the raw rows of any number of files, and passes them to `on_frame` in frames.

    Attributes:
        origin: The file of the rows that are added next.
    """

    origin: Origin

    def __init__(self, on_frame: Callable[[pl.DataFrame], None], load_digest_key: Callable[[], bytes] | None) -> None:
        """Digest requests with the key that `load_digest_key` returns, or ignore them if it is None."""
        self._on_frame, self._load_digest_key = on_frame, load_digest_key
        self._builder = RawRowBuilder(load_digest_key)

    def get_builder(self) -> RawRowBuilder:
        """Return the builder to which to add the next rows of `origin`."""
        if len(self._builder) >= _FRAME_ROWS:
            self.flush_rows()
        self._builder.set_origin(self.origin)
        return self._builder

    def add_frame(self, rows: pl.DataFrame) -> None:
        """Pass `rows`, which have some columns of `raw`, to `on_frame` after the rows that are buffered."""
        self.flush_rows()
        self._on_frame(add_origin_columns(rows, [(0, self.origin)]))

    def flush_rows(self) -> None:
        """Pass the buffered rows to `on_frame`."""
        if self._builder:
            self._on_frame(self._builder.build_frame())
        self._builder = RawRowBuilder(self._load_digest_key)


class FileReader:
    """Adds one `stripe` of the `size` bytes in `stream`, a file of `source` with `layout`, to `sink`."""

    def __init__(
        self, stream: IO[bytes], size: int, layout: Layout, source: Source, sink: RowSink, stripe: Stripe
    ) -> None:
        self._stream, self._size, self._layout, self._sink, self._stripe = stream, size, layout, sink, stripe
        self._decoder = FileDecoder(layout.format, source, is_mixed=layout.is_mixed)

    def read_records(self, lines: LineReader) -> tuple[LineReader, bool]:
        """Read the records from the position of `lines`.

        Returns:
            A reader that is positioned after the last complete record, and whether an incomplete one follows.

        Raises:
            UnreadableFileError: The file is corrupt, or has token counts but no call.
        """
        layout, start_offset = self._layout, lines.offset
        if layout.table_schema and layout.csv_header:
            lines, is_incomplete = self._read_csv(lines, layout.table_schema, layout.csv_header)
        elif layout.kind == "lines":
            is_incomplete = self._read_json_lines(lines)
        else:
            lines.skip_bytes()  # these layouts are always read whole, and `lines` only computes the checksum
            self._stream.seek(0)
            is_incomplete = self._read_parquet(layout.table_schema) if layout.table_schema else self._read_documents()
        line_number = self._decoder.unread_usage_line
        if line_number and not self._decoder.has_call and not self._has_earlier_call(start_offset):
            raise UnreadableFileError(
                f"line {line_number} has token counts, but no record is a call in the {layout.format.name} format"
            )
        return lines, is_incomplete

    def _read_json_lines(self, lines: LineReader) -> bool:
        """Read one record per line, and return whether the file ends within a record."""
        if self._decoder.is_stateful and lines.offset:
            for batch in self._iter_earlier_batches(lines.offset):
                self._decoder.decode_batch(batch, None)
        self._add_batches(lines)
        if is_complete_json(lines.tail):
            self._add_tail(lines.line_count + 1, lines.tail)
            lines.consume_tail()
        return self._add_tail(lines.line_count + 1, lines.tail, lines.blocks.reject_reason)

    def _read_documents(self) -> bool:
        """Read an array or a series of documents, and return whether the file ends within a record or the array."""
        is_array = self._layout.kind == "array"
        if not is_array:
            blocks = BlockReader(self._stream, self._size)
            first_block = blocks.read_block()
            if not blocks.read_block(1) and is_complete_json(first_block):  # a single document needs no splitting
                self._add_tail(1, first_block)
                return False
        documents = DocumentReader(BlockReader(self._stream, self._size), is_array=is_array)
        self._add_batches(documents)
        reject_reason = documents.blocks.reject_reason
        if not reject_reason and documents.is_unbalanced and not documents.tail:
            reject_reason = "malformed_json: the brackets do not balance"
        line_number = documents.tail_line_number if documents.tail else documents.line_number
        return self._add_tail(line_number, documents.tail, reject_reason)

    def _read_csv(self, lines: LineReader, schema: TableSchema, header: Header) -> tuple[LineReader, bool]:
        """Read CSV rows, and return the same as `read_records`. An unterminated row counts, but is read again later."""
        parser = CsvParser(schema, header, cache(lambda: self._find_date_order(schema, header)))
        for batch in self._iter_earlier_batches(lines.offset):
            parser.split_batch(batch)  # finds the header that applies to the new rows
        for sections in self._select_stripe(map(parser.split_batch, lines)):
            self._add_sections(sections, parser)

        open_line_count, open_byte_count = parser.splitter.open_line_count, parser.splitter.open_byte_count
        reject_reason = lines.blocks.reject_reason
        tail = lines.tail if lines.tail.strip(PADDING) and not reject_reason else b""
        if self._stripe.first_block == 0:
            self._add_sections(parser.split_tail(lines.line_count + 1, tail), parser)
        self._add_tail(lines.line_count + 1, b"", reject_reason)
        if not open_line_count:
            return lines, bool(tail or reject_reason)
        row_start = self._open_lines()
        row_start.skip_bytes(lines.offset - open_byte_count)
        row_start.line_count = lines.line_count - open_line_count
        return row_start, True

    def _read_parquet(self, schema: TableSchema) -> bool:
        """Read a Parquet file, and return False because it cannot be incomplete."""
        try:
            for table in self._select_stripe(ParquetReader(self._stream).iter_tables(schema)):
                self._add_table(table)
        except OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException:
            raise UnreadableFileError(
                "it is a Parquet file that is corrupt or has a column of an unsupported type"
            ) from None
        return False

    def _find_date_order(self, schema: TableSchema, header: Header) -> bool | None:
        """Return whether the day is first in the earliest dates of the CSV file that show it, or None if none does."""
        parser = CsvParser(schema, header, lambda: None)
        for batch in self._iter_earlier_batches(sys.maxsize):
            for section in parser.split_batch(batch):
                if (is_day_first := parser.infer_date_order(section)) is not None:
                    return is_day_first
        return None

    def _has_earlier_call(self, end_offset: int) -> bool:
        """Return whether there can be a call before `end_offset`, where this run started."""
        if self._layout.kind != "lines" or self._decoder.is_stateful:
            return end_offset > 0 and not self._decoder.is_stateful
        for batch in self._iter_earlier_batches(end_offset):
            self._decoder.decode_batch(batch, None)
            if self._decoder.has_call:
                return True
        return False

    def _open_lines(self, end_offset: int = sys.maxsize) -> LineReader:
        return LineReader(BlockReader(self._stream, self._size, self._layout.line_terminator, end_offset))

    def _iter_earlier_batches(self, end_offset: int) -> Iterator[TextBatch]:
        """Yield the lines before `end_offset`, without moving the stream for the reader that is in progress."""
        if not end_offset:
            return
        position = self._stream.tell()
        try:
            lines = self._open_lines(end_offset)
            yield from lines
            if lines.tail:
                yield TextBatch([lines.line_count + 1], [lines.tail])
        finally:
            self._stream.seek(position)

    def _select_stripe[T](self, blocks: Iterable[T]) -> Iterator[T]:
        return islice(blocks, self._stripe.first_block, None, self._stripe.block_step)

    def _add_batches(self, batches: Iterable[TextBatch]) -> None:
        """Add the records of this stripe's `batches`. A stateful format also parses those of the other stripes."""
        for index, batch in enumerate(batches):
            if self._stripe.has_block(index, self._stream.tell()):
                self._decoder.decode_batch(batch, self._sink.get_builder())
            elif self._decoder.is_stateful:
                self._decoder.decode_batch(batch, None)

    def _add_tail(self, line_number: int, tail: bytes, reject_reason: str | None = None) -> bool:
        """Add a reject for `reject_reason`, or else the record in `tail`. Return False if there is neither.

        A truncated `tail` is rejected in this run, and read again when the file grows.
        """
        if not reject_reason and not tail.strip(PADDING):
            return False
        if self._stripe.first_block == 0:
            if reject_reason:
                self._sink.get_builder().add_rejects([Reject(line_number, reject_reason)])
            else:
                self._decoder.decode_batch(TextBatch([line_number], [tail]), self._sink.get_builder())
        return True

    def _add_sections(self, sections: list[CsvSection], parser: CsvParser) -> None:
        for section in sections:
            table, rejects = parser.parse_section(section)
            self._add_table(table)
            if rejects:
                self._sink.get_builder().add_rejects(rejects)

    def _add_table(self, table: pl.DataFrame) -> None:
        """Add the rows of `table`. Flat rows are converted by column, and any others are parsed as JSON."""
        if table.is_empty():
            return
        if self._layout.format is FLAT:
            self._sink.add_frame(convert_flat_table(table))
        else:
            self._decoder.decode_batch(encode_table_rows(table), self._sink.get_builder())
