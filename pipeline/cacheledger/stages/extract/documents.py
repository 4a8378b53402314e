"""Splitting of a JSON array, or of concatenated multi-line JSON documents, into records in bounded memory.

Records are delimited without being parsed, so a malformed record does not affect the others.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cacheledger.stages.extract.lines import BlockReader, RecordBuffer, TextBatch
from cacheledger.stages.extract.nesting import scan_brackets


class _Boundaries(NamedTuple):
    """The offsets in one block at which records start and end, and the line number of each start."""

    starts: list[int]
    ends: list[int]
    line_numbers: list[int]


class DocumentReader:
    """Iterates over the complete records of `blocks`, which are the elements of one array if `is_array`.

    Attributes:
        line_number: The line that the reader has reached.
        tail_line_number: The line on which `tail` starts.
    """

    def __init__(self, blocks: BlockReader, *, is_array: bool) -> None:
        self.blocks = blocks
        self.line_number = self.tail_line_number = 1
        self._depth_between_records = 1 if is_array else 0
        self._depth = 0
        self._is_in_string = self._is_in_escape = False
        self._buffer = RecordBuffer()

    def __iter__(self) -> Iterator[TextBatch]:
        while block := self.blocks.read_block():
            starts, ends, line_numbers = self._find_boundaries(block)
            texts = []
            if self._buffer.size:
                if not ends:
                    self._buffer.append_chunk(block)
                    continue
                self._buffer.append_chunk(block[: ends.pop(0)])
                texts.append(self._buffer.pop_text())
                line_numbers.insert(0, self.tail_line_number)
            texts += [block[start:end] for start, end in zip(starts, ends, strict=False)]
            if len(starts) > len(ends):
                self._buffer.append_chunk(block[starts[-1] :])
                self.tail_line_number = line_numbers.pop()
            yield TextBatch(line_numbers, texts)

    @property
    def tail(self) -> bytes:
        """The bytes read of a record that has started and not ended."""
        return self._buffer.text

    @property
    def is_unbalanced(self) -> bool:
        """Whether the numbers of opening and closing brackets read differ."""
        return self._depth != 0

    def _find_boundaries(self, block: bytes) -> _Boundaries:
        """Scan `block`, continuing from the state in which the previous block ended."""
        if self._is_in_escape:
            block = b"_" + block[1:]  # an escaped character is not a delimiter
        trailing_backslash_count = len(block) - len(block.rstrip(b"\\"))
        self._is_in_escape = trailing_backslash_count % 2 == 1

        brackets = scan_brackets(block, starts_in_string=self._is_in_string)
        self._is_in_string = brackets.ends_in_string
        depths = self._depth + brackets.depths
        if len(depths):
            self._depth = int(depths[-1])
        starts = brackets.offsets[brackets.is_opening & (depths == self._depth_between_records + 1)]
        ends = brackets.offsets[~brackets.is_opening & (depths == self._depth_between_records)] + 1

        newline_offsets = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        line_numbers = self.line_number + np.searchsorted(newline_offsets, starts)
        self.line_number += len(newline_offsets)
        return _Boundaries(starts.tolist(), ends.tolist(), line_numbers.tolist())
