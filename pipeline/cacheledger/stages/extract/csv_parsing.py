"""Parsing of the rows of a CSV file into tables of strings."""

import csv
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

from cacheledger.common.dates import is_day_first
from cacheledger.common.labels import LABELS
from cacheledger.common.spreadsheet import Header, normalize_column_name
from cacheledger.stages.extract.csv_fast_path import RegularRowParser
from cacheledger.stages.extract.csv_rows import UNCLOSED_QUOTE_SENTINEL, RowSplitter
from cacheledger.stages.extract.lines import MAX_RECORD_BYTES, TOO_LARGE_SENTINEL, TextBatch
from cacheledger.stages.extract.rows import NOT_UTF8_REASON, Reject
from cacheledger.stages.extract.tables import TableSchema

_REASON_BY_SENTINEL = {
    TOO_LARGE_SENTINEL: f"too_large: the row is over {MAX_RECORD_BYTES >> 20} MB",
    UNCLOSED_QUOTE_SENTINEL: "malformed_csv: a quote is never closed",
}
_MAX_NAME_LENGTH = 256
_COMMENT_OR_TOTAL_PATTERN = re.compile(r"(?i)#|(grand )?total:?$")
_AMOUNT_PATTERN = re.compile(r"-?\$?[\d.,]+")
_LOCALE_DATE_PATTERN = r"^(\d{1,2})[/.-](\d{1,2})[/.-](\d{4})\b"
_ZERO_FRACTION_PATTERN = r"[.,]0{1,2}"

csv.field_size_limit(MAX_RECORD_BYTES)


@dataclass
class CsvSection:
    """Consecutive rows, and the normalized header that precedes them. `fast_parser` is set if every row is regular."""

    header: list[str]
    fast_parser: RegularRowParser | None
    line_numbers: list[int]
    texts: list[bytes]


class CsvParser:
    """Parses the CSV file with `schema` whose first header is `header`. A later header can reorder the columns.

    `split_batch` must receive all lines in order, and `parse_section` any of its results.

    Attributes:
        splitter: Joins the lines into rows.
    """

    def __init__(self, schema: TableSchema, header: Header, find_date_order: Callable[[], bool | None]) -> None:
        """`find_date_order` returns whether the file's dates have the day first, or None if no date shows it."""
        self.splitter = RowSplitter(header.delimiter, lambda index: index in self._label_indexes)
        self._schema, self._first_header, self._find_date_order = schema, header, find_date_order
        self._set_header(header.columns)
        # In every header, a cell ends with the last ASCII word of this name. Other rows need no further test.
        required_name = max((schema.header_names[column] for column in schema.columns.required), key=len)
        last_word = ["", *re.findall("[a-z]+", required_name)][-1].encode()
        separator = re.escape(header.delimiter.encode())
        cell_end = rb'(?!"+:)[^a-z%s]*+(?:%s|$)' % (separator, separator)  # a key in a JSON cell does not match
        self._header_cell_pattern = re.compile(last_word + cell_end)

    def split_batch(self, batch: TextBatch) -> list[CsvSection]:
        """Return the rows that end in the lines of `batch`, without titles and headers."""
        batch = self._remove_titles(batch)
        fast_parser = self._fast_parser
        if fast_parser and not self.splitter.open_line_count and all(map(fast_parser.match_row, batch.texts)):
            return [CsvSection(self._header, fast_parser, list(batch.line_numbers), batch.texts)]
        return self._split_sections(self.splitter.iter_rows(batch))

    def split_tail(self, line_number: int, tail: bytes) -> list[CsvSection]:
        """Return the remaining rows at the end of the file. `tail` is the unterminated line `line_number`, or empty."""
        batch = self._remove_titles(TextBatch([line_number], [tail]) if tail else TextBatch([], []))
        return self._split_sections(self.splitter.iter_rows(batch, is_last=True))

    def parse_section(self, section: CsvSection) -> tuple[pl.DataFrame, list[Reject]]:
        """Return the valid rows of `section` with a `line` column, and its rejects."""
        table, rejects = self._parse_cells(section)
        return self._normalize_dates(self._normalize_counts(table)), rejects

    def infer_date_order(self, section: CsvSection) -> bool | None:
        """Return whether the dates in `section` have the day first, or None if they do not show one order."""
        return _infer_date_order(self._extract_locale_dates(self._parse_cells(section)[0]))

    def _set_header(self, header: list[str]) -> None:
        """Make the normalized `header` apply to the next rows. None of them is regular if it repeats a column."""
        self._header, self._fast_parser = header, None
        columns, indexes = self._schema.columns, self._schema.find_column_indexes(header) or {}
        # These columns hold a label, a count or the timestamp, and so are not free text.
        label_names = set(map(self._schema.header_names.get, (*LABELS, *columns.counts, columns.timestamp)))
        self._label_indexes = {index for index, name in enumerate(header) if name in label_names}
        if not _has_repeated_column(header, indexes):
            numeric_column = next(name for name in columns.required if name in (columns.timestamp, *columns.counts))
            self._fast_parser = RegularRowParser(self._first_header.delimiter, len(header), indexes[numeric_column])

    def _remove_titles(self, batch: TextBatch) -> TextBatch:
        """Return the lines of `batch` that follow the first header."""
        start = bisect_right(batch.line_numbers, self._first_header.line_number)
        return TextBatch(batch.line_numbers[start:], batch.texts[start:])

    def _split_sections(self, rows: Iterator[tuple[int, bytes]]) -> list[CsvSection]:
        """Split the numbered `rows` at each header. It takes effect before `splitter` reads the next row."""
        sections = [CsvSection(self._header, self._fast_parser, [], [])]
        for line_number, text in rows:
            is_regular = self._fast_parser and self._fast_parser.match_row(text)
            if is_regular or not (header := self._parse_header(text)):
                section = sections[-1]
                section.line_numbers.append(line_number)
                section.texts.append(text)
                if not is_regular:
                    section.fast_parser = None
            elif header != self._header:
                self._set_header(header)
                sections.append(CsvSection(header, self._fast_parser, [], []))
        return [section for section in sections if section.texts]

    def _parse_header(self, text: bytes) -> list[str] | None:
        """Return the normalized cells of the row `text` if it is a header."""
        if not self._header_cell_pattern.search(text.lower()):
            return None
        cells = next(self._iter_cells([text]))
        if isinstance(cells, str):
            return None
        header = [normalize_column_name(cell) if len(cell) < _MAX_NAME_LENGTH else "" for cell in cells]
        return header if self._schema.find_column_indexes(header) else None

    def _parse_cells(self, section: CsvSection) -> tuple[pl.DataFrame, list[Reject]]:
        """Return the stripped cells of the valid rows of `section` with a `line` column, and its rejects."""
        column_indexes = self._schema.find_column_indexes(section.header) or {}
        table = section.fast_parser.read_columns(section.texts, column_indexes) if section.fast_parser else None
        line_numbers, rejects = section.line_numbers, list[Reject]()
        if table is None:
            table, line_numbers, rejects = self._parse_each_row(section, column_indexes)
        stripped_cells = pl.all().str.strip_chars().replace("", None)
        return table.select(stripped_cells, line=pl.Series(line_numbers, dtype=pl.Int64)), rejects

    def _parse_each_row(
        self, section: CsvSection, column_indexes: dict[str, int]
    ) -> tuple[pl.DataFrame, list[int], list[Reject]]:
        """Return the cells at `column_indexes` and the line number of each valid row of `section`, and its rejects.

        Blank rows, comments and totals are ignored.
        """
        header = section.header
        min_cell_count = max(column_indexes.values()) + 1
        has_repeated_column = _has_repeated_column(header, column_indexes)
        line_numbers, rows, rejects = [], [], []
        for line_number, cells in zip(section.line_numbers, self._iter_cells(section.texts), strict=True):
            if isinstance(cells, str):
                rejects.append(Reject(line_number, cells))
            elif not "".join(cells).strip(" \t\x1a") or (
                _COMMENT_OR_TOTAL_PATTERN.match(cells[0]) and not self._is_complete_row(cells, column_indexes)
            ):
                continue
            elif has_repeated_column:
                rejects.append(Reject(line_number, "malformed_csv: the header repeats a column"))
            elif len(cells) < min_cell_count or any(cells[len(header) :]):
                reason = f"malformed_csv: {len(cells)} cells where the header has {len(header)}"
                rejects.append(Reject(line_number, reason))
            else:
                line_numbers.append(line_number)
                rows.append(cells)

        columns = list(zip(*rows, strict=False)) or [()] * min_cell_count
        cells_by_column = {name: columns[index] for name, index in column_indexes.items()}
        return pl.DataFrame(cells_by_column, dict.fromkeys(cells_by_column, pl.String)), line_numbers, rejects

    def _is_complete_row(self, cells: list[str], column_indexes: dict[str, int]) -> bool:
        """Return whether `cells`, which start like a comment or a total, are a record.

        A comment has no counts. A total has counts and can have costs, but leaves the other columns blank.
        """
        if len(cells) <= max(column_indexes.values()):
            return False
        count_columns = self._schema.columns.counts
        if cells[0].startswith("#"):
            return any(
                cells[index].strip()[:1].isdigit() for name, index in column_indexes.items() if name in count_columns
            )
        label_columns = (*LABELS, self._schema.columns.timestamp)
        other_cells = {
            name: cells[index].strip() for name, index in column_indexes.items() if index and name not in count_columns
        }
        return not other_cells or any(
            cell and (name in label_columns or not _AMOUNT_PATTERN.fullmatch(cell))
            for name, cell in other_cells.items()
        )

    def _iter_cells(self, texts: list[bytes]) -> Iterator[list[str] | str]:
        """Yield the cells of each of the rows `texts`, or else its reject reason."""
        pending_rows: list[str] = []
        reader = csv.reader(
            iter(pending_rows.pop, None), delimiter=self._first_header.delimiter, skipinitialspace=True, strict=True
        )
        for text in texts:
            try:
                if text.startswith(b"\0") and text in _REASON_BY_SENTINEL:
                    yield _REASON_BY_SENTINEL[text]
                    continue
                pending_rows.append(text.decode().removeprefix("\ufeff"))
                yield next(reader)
            except UnicodeDecodeError:
                yield NOT_UTF8_REASON
            except IndexError:  # the reader requested a continuation of the row
                yield _REASON_BY_SENTINEL[UNCLOSED_QUOTE_SENTINEL]
            except csv.Error as error:
                yield f"malformed_csv: {error}"

    def _normalize_counts(self, table: pl.DataFrame) -> pl.DataFrame:
        """Remove thousands separators from the counts in `table`, and convert a decimal comma to a point.

        Counts are integers, so a separator before three digits groups thousands. The exception is a point in a
        comma-delimited file, where 1.000 means one.
        """
        separator = r"[,'\s\u2019]" if self._first_header.delimiter == "," else r"[.,'\s\u2019]"
        grouped_pattern = rf"^[1-9]\d{{0,2}}({separator}\d{{2,3}})*{separator}\d{{3}}({_ZERO_FRACTION_PATTERN})?$"
        counts = pl.col(name for name in self._schema.columns.counts if name in table)
        without_separators = counts.str.replace(f"{_ZERO_FRACTION_PATTERN}$", "").str.replace_all(separator, "")
        with_decimal_point = counts.str.replace(",", ".", literal=True)
        return table.with_columns(
            pl.when(counts.str.contains(grouped_pattern)).then(without_separators).otherwise(with_decimal_point)
        )

    def _normalize_dates(self, table: pl.DataFrame) -> pl.DataFrame:
        """Rewrite the day/month/year or month/day/year dates in `table` as year-month-day, if the order is known."""
        dates = self._extract_locale_dates(table)
        if not dates:
            return table
        if (has_day_first := _infer_date_order(dates)) is None and (has_day_first := self._find_date_order()) is None:
            return table
        replacement = "$3-$2-$1" if has_day_first else "$3-$1-$2"
        return table.with_columns(pl.col(self._schema.columns.timestamp).str.replace(_LOCALE_DATE_PATTERN, replacement))

    def _extract_locale_dates(self, table: pl.DataFrame) -> list[str]:
        """Return the distinct dates in `table` that end in the year."""
        timestamps = table.get_column(self._schema.columns.timestamp, default=pl.Series(dtype=pl.String))
        return timestamps.str.extract(_LOCALE_DATE_PATTERN, 0).drop_nulls().unique().to_list()


def _has_repeated_column(header: list[str], column_indexes: dict[str, int]) -> bool:
    return any(header.count(header[index]) > 1 for index in column_indexes.values())


def _infer_date_order(dates: list[str]) -> bool | None:
    """Return whether `dates` have the day first, or None if they are all ambiguous or disagree."""
    orders = set(map(is_day_first, dates)) - {None}
    return orders.pop() if len(orders) == 1 else None
