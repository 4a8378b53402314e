"""Joining of the lines of a CSV file into rows. A quoted cell can span any number of lines and blocks."""

import re
from collections import deque
from collections.abc import Callable, Iterator

from cacheledger.stages.extract.lines import RecordBuffer, TextBatch

UNCLOSED_QUOTE_SENTINEL = b"\0unclosed quote"  # replaces the text of a row that does not end

_MAX_LABEL_LINES = 50
_QUOTE = ord('"')


class RowSplitter:
    """Joins the lines of a CSV file, whose cells are separated by `delimiter`, into the texts of rows.

    A quote that is not closed is handled by its column, whose index is passed to `is_label_column`. In a label or a
    count it is a typing error, so only its line is invalid. In any other column it can start a prompt, so the lines
    that follow are never read as rows.

    Attributes:
        open_line_count: The number of lines of a row that has started and not ended.
    """

    def __init__(self, delimiter: str, is_label_column: Callable[[int], bool]) -> None:
        self.open_line_count = 0
        self._is_label_column = is_label_column
        self._buffer = RecordBuffer()
        self._first_line_number = 0
        self._label_lines: list[tuple[int, bytes]] = []  # the open row's lines, while its open quote is in a label
        separator = re.escape(delimiter.encode())
        cell = rb'(?: *+"[^"]*+(?:""[^"]*+)*+"|(?! *"))[^%s]*+' % separator
        self._cell_pattern = re.compile(cell + separator)
        self._closed_cells_pattern = re.compile(rb"(?:%s%s)*+%s" % (cell, separator, cell))
        # The rest of a cell that an earlier line opened. A quote closes it only before a delimiter or the line's end.
        boundary = rb"(?:%s|\r?$)" % separator
        self._cell_end_pattern = re.compile(rb'(?:[^"]++|""|(?P<stray>")(?!%s))*+"%s' % (boundary, boundary))

    @property
    def open_byte_count(self) -> int:
        """The size of the lines that `open_line_count` counts."""
        return self._buffer.size

    def iter_rows(self, batch: TextBatch, *, is_last: bool = False) -> Iterator[tuple[int, bytes]]:
        """Yield the first line number and the text of each row that ends in `batch`. `is_last` ends an open row."""
        queue = deque(zip(batch.line_numbers, batch.texts, strict=True))
        while queue or (is_last and self.open_line_count):
            is_unclosed = not queue or len(self._label_lines) > _MAX_LABEL_LINES
            if is_unclosed:
                queue.extendleft(reversed(self._label_lines[1:]))
            elif not self._append_line(*queue.popleft()):
                if not self._label_lines:
                    self._append_free_text(queue)
                continue
            text = self._buffer.pop_text()
            self.open_line_count = 0
            self._label_lines.clear()
            yield self._first_line_number, UNCLOSED_QUOTE_SENTINEL if is_unclosed else text

    def _append_line(self, line_number: int, text: bytes) -> bool:
        """Add `text`, the line `line_number`, to the open row, and return whether it ends the row."""
        self._buffer.append_chunk(text)
        self.open_line_count += 1
        if self.open_line_count == 1:
            self._first_line_number = line_number
            if self._closed_cells_pattern.fullmatch(text):
                return True
            if self._is_label_column(self._count_closed_cells(text)):
                self._label_lines.append((line_number, text))
            return False
        cell_end = self._cell_end_pattern.match(text) if _QUOTE in text else None
        if self._label_lines and (not cell_end or cell_end["stray"]):
            self._label_lines.append((line_number, text))
            return False
        self._label_lines.clear()
        return bool(cell_end and self._closed_cells_pattern.fullmatch(text, cell_end.end()))

    def _append_free_text(self, queue: deque[tuple[int, bytes]]) -> None:
        """Move the numbered lines of `queue` to the open row, until one closes the open cell, which is not a label."""
        texts = []
        while queue and not (_QUOTE in (text := queue[0][1]) and self._cell_end_pattern.match(text)):
            texts.append(text)
            queue.popleft()
        self._buffer.append_chunk(b"".join(texts))
        self.open_line_count += len(texts)

    def _count_closed_cells(self, text: bytes) -> int:
        """Return the number of cells in the line `text` before the one whose quote is open."""
        cell_count = offset = 0
        while cell := self._cell_pattern.match(text, offset):
            cell_count, offset = cell_count + 1, cell.end()
        return cell_count
