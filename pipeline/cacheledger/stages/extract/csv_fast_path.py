"""The fast path for CSV, on which Polars parses the rows that need no further test.

A row is regular if it follows RFC 4180, has as many cells as its header, and has a number or a date in a column that
requires one. It is therefore not malformed, blank or a header. It must also not start like a comment or a total.
"""

import re

import polars as pl

_REGULAR_START_PATTERN = '(?![ "]*+(?i:\ufeff|#|total|grand total))'


class RegularRowParser:
    """Parses regular rows, which have `cell_count` cells separated by `delimiter`.

    Attributes:
        match_row: Returns a match if a text is one regular row, with its line terminator.
    """

    def __init__(self, delimiter: str, cell_count: int, numeric_index: int) -> None:
        """`numeric_index` is the index of the column that has a count or a timestamp."""
        self._delimiter = delimiter
        self._header_line = f"{delimiter.join(map(str, range(cell_count)))}\n".encode()
        separator = re.escape(delimiter)
        cell = rf'(?:"[^"]*+(?:""[^"]*+)*+"|[^"\r\n{separator}]*+)'
        number_start = rf'(?="*+(?:\d++[./"\r\n{separator}]|\d{{4}}-\d))'
        leading_cells = f"(?:{cell}{separator}){{{numeric_index}}}"
        trailing_cells = f"(?:{separator}{cell}){{{cell_count - numeric_index - 1}}}"
        pattern = rf"{_REGULAR_START_PATTERN}{leading_cells}{number_start}{cell}{trailing_cells}\r?\n"
        self.match_row = re.compile(pattern.encode()).fullmatch

    def read_columns(self, texts: list[bytes], column_indexes: dict[str, int]) -> pl.DataFrame | None:
        """Return the columns at `column_indexes` of the regular rows `texts`, or None if they are not UTF-8."""
        # Without a header, Polars could take the start of the first row for the signature of a compression format.
        content = b"".join([self._header_line, *texts])
        used_indexes = sorted(set(column_indexes.values()))
        try:
            table = pl.read_csv(content, separator=self._delimiter, columns=used_indexes, infer_schema=False)
        except pl.exceptions.ComputeError:
            return None
        return pl.DataFrame({name: table[str(index)] for name, index in column_indexes.items()})
