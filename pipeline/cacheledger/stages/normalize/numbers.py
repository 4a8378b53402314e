"""Vectorized extraction of the numbers from many JSON objects.

The shape of an object is its JSON text with each number replaced by a placeholder. This module is 2.8 times as fast as
Polars regular expressions, and unlike `str.json_decode` it does not fail a whole column on one mistyped value.
"""

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

NUMBER_PLACEHOLDER = "\x01"  # replaces a number in a shape; JSON cannot contain this character unescaped

type _Bytes = NDArray[np.uint8]
type _Indexes = NDArray[np.intp]
type _Floats = NDArray[np.float64]

_SPACE, _QUOTE, _COLON, _MINUS, _ZERO = b' ":-0'
_BATCH_ROWS = 4096  # small enough for a batch to stay in the CPU cache
_WORD_BYTES = 8
_BYTE_HIGH_BIT = 128
# For each step that merges adjacent groups of digits: the bytes per group, and the mask of every second group.
_DIGIT_MERGE_STEPS = ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0x00000000FFFFFFFF))


class Numbers(NamedTuple):
    """A column of JSON objects, split into shapes and numbers.

    Attributes:
        shapes: The distinct shapes.
        shape: For each object, the index of its shape in `shapes`.
        value_offset: For each object, the index of its first number in `values`.
        values: The numbers of all objects, in order.
    """

    shapes: list[str]
    shape_index: pl.Series
    value_offset: pl.Series
    values: pl.Series


class _BatchNumbers(NamedTuple):
    """The dictionary-encoded shape and the number count of each object in a batch, and all its numbers."""

    shapes: pa.Array
    value_counts: _Indexes
    values: _Floats


class _NumberSpans(NamedTuple):
    """The start offset, exclusive end offset and value of each number in a buffer."""

    starts: _Indexes
    ends: _Indexes
    values: _Floats


def extract_numbers(texts: pl.Series) -> Numbers:
    """Split each JSON object in `texts` into its shape and its numbers. `texts` must be non-empty and have no nulls."""
    batches = [_extract_batch(texts.slice(start, _BATCH_ROWS)) for start in range(0, len(texts), _BATCH_ROWS)]
    shapes = pa.chunked_array([batch.shapes for batch in batches]).unify_dictionaries().combine_chunks()
    value_counts = np.concatenate([batch.value_counts for batch in batches])
    return Numbers(
        shapes.dictionary.to_pylist(),
        pl.Series(shapes.indices),
        value_offset=pl.Series(np.cumsum(value_counts) - value_counts, dtype=pl.UInt32),
        values=pl.Series(np.concatenate([batch.values for batch in batches])),
    )


def _extract_batch(texts: pl.Series) -> _BatchNumbers:
    """Split `texts` into shapes and numbers by scanning their Arrow data as one buffer."""
    array = texts.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offset_buffer, data_buffer = array.buffers()
    row_offsets = np.frombuffer(offset_buffer, np.int64)[array.offset : array.offset + len(array) + 1]
    # The padding stops scans at both ends, and lets a whole word be read at the last number.
    content = memoryview(data_buffer)[row_offsets[0] : row_offsets[-1]]
    buffer = np.frombuffer(bytearray().join((b"{", content, b"}" * _WORD_BYTES)), np.uint8)
    row_offsets = row_offsets - row_offsets[0] + 1

    # Overwrite the first byte of each number with the placeholder, and remove its other bytes.
    starts, ends, values = _find_numbers(buffer)
    buffer[starts] = ord(NUMBER_PLACEHOLDER)
    retained_slices = _copy_slices(buffer, np.append(0, ends), np.append(starts + 1, len(buffer)))
    _, _, shape_data = retained_slices.buffers()

    first_value_indexes = np.searchsorted(starts, row_offsets)
    removed_byte_counts = np.append(0, np.cumsum(ends - starts - 1))
    shape_offsets = row_offsets - removed_byte_counts[first_value_indexes]
    shapes = pa.LargeStringArray.from_buffers(len(array), pa.py_buffer(shape_offsets), shape_data)
    return _BatchNumbers(shapes.dictionary_encode(), np.diff(first_value_indexes), values)


def _find_numbers(buffer: _Bytes) -> _NumberSpans:
    """Find the object values in `buffer` that are numbers, or quoted numbers as in Protobuf's JSON."""
    colon_offsets = np.flatnonzero(buffer == _COLON)
    follows_key = buffer.take(_skip_whitespace(buffer, colon_offsets, step=-1)) == _QUOTE
    starts = _skip_whitespace(buffer, colon_offsets, step=1)
    is_quoted = buffer.take(starts) == _QUOTE
    first_bytes = buffer.take(starts + is_quoted)
    number_indexes = np.flatnonzero(follows_key & (_is_digit(first_bytes) | (first_bytes == _MINUS)))
    starts, is_quoted = starts.take(number_indexes), is_quoted.take(number_indexes)

    ends, values = _parse_numbers(buffer, starts + is_quoted)
    if not is_quoted.any():
        return _NumberSpans(starts, ends, values)
    is_number = ~is_quoted | (buffer[ends] == _QUOTE)  # false for a string that only starts with digits, such as "5m"
    return _NumberSpans(starts[is_number], (ends + is_quoted)[is_number], values[is_number])


def _parse_numbers(buffer: _Bytes, starts: _Indexes) -> tuple[_Indexes, _Floats]:
    """Return the end offset and the value of the number at each of `starts` in `buffer`."""
    ends, values = _parse_short_integers(buffer, starts)
    next_bytes = buffer.take(ends)
    is_incomplete = reduce(or_, (next_bytes == symbol for symbol in b"-.eE"), _is_digit(next_bytes))
    incomplete_indexes = np.flatnonzero(is_incomplete)
    if len(incomplete_indexes):
        incomplete_starts = starts[incomplete_indexes]
        next_starts = np.append(starts, len(buffer))[incomplete_indexes + 1]
        literals = pl.Series(_copy_slices(buffer, incomplete_starts, next_starts)).str.extract("^[-+.0-9eE]+", 0)
        ends[incomplete_indexes] = incomplete_starts + literals.str.len_bytes().to_numpy()
        # Quoted digits that are not a number, such as a date, become infinity, which the row rules reject as a count.
        values[incomplete_indexes] = literals.cast(pl.Float64, strict=False).fill_null(float("inf")).to_numpy()
    return ends, values


def _parse_short_integers(buffer: _Bytes, starts: _Indexes) -> tuple[_Indexes, _Floats]:
    """Return the end offset and the value of the first eight or fewer digits at each of `starts` in `buffer`.

    The digits are processed as the bytes of one 64-bit word (SWAR), which is much faster than parsing text.
    `1234,"ab` becomes the bytes 0 0 0 0 1 2 3 4, then the pairs 0 0 12 34, then 0 1234, and then 1234.
    """
    overlapping_words = np.ndarray(len(buffer) - _WORD_BYTES + 1, "<u8", buffer, strides=(1,))
    words = overlapping_words[starts] ^ _repeat_byte(_ZERO)
    # Digits are now 0 to 9. Any other byte has its high bit set, or gets it from this addition.
    non_digit_bits = (words | (words + _repeat_byte(_BYTE_HIGH_BIT - 10))) & _repeat_byte(_BYTE_HIGH_BIT)
    digit_counts = np.bitwise_count((non_digit_bits & -non_digit_bits) - 1) // 8  # the bytes below the lowest such bit
    words <<= 64 - 8 * digit_counts
    for group_bytes, mask in _DIGIT_MERGE_STEPS:
        words = (words * 10**group_bytes + (words >> (8 * group_bytes))) & mask
    return starts + digit_counts, words.astype(np.float64)


def _is_digit(characters: _Bytes) -> NDArray[np.bool_]:
    return characters - _ZERO < 10  # the unsigned subtraction wraps around for characters below "0"


def _repeat_byte(byte: int) -> int:
    """Return the 64-bit word that has `byte` in all eight positions."""
    return byte * 0x0101010101010101


def _skip_whitespace(buffer: _Bytes, offsets: _Indexes, step: int) -> _Indexes:
    """Return the offset of the nearest non-whitespace byte after (`step` 1) or before (-1) each of `offsets`."""
    next_offsets = offsets + step
    pending_indexes = np.flatnonzero(buffer.take(next_offsets) <= _SPACE)
    while len(pending_indexes):
        next_offsets[pending_indexes] += step
        pending_indexes = pending_indexes[buffer.take(next_offsets[pending_indexes]) <= _SPACE]
    return next_offsets


def _copy_slices(buffer: _Bytes, starts: _Indexes, ends: _Indexes) -> pa.Array:
    """Return the slices of `buffer` from `starts` to `ends`, which ascend, as a contiguous Arrow string array."""
    boundaries = np.append(np.column_stack([starts, ends]), len(buffer))
    slices_and_gaps = pa.LargeStringArray.from_buffers(
        len(boundaries) - 1, pa.py_buffer(boundaries), pa.py_buffer(buffer)
    )
    slice_indexes = np.arange(0, len(slices_and_gaps), 2, dtype=np.int64)
    # PyArrow would import pandas if `take` received a NumPy array.
    arrow_indexes = pa.Array.from_buffers(pa.int64(), len(slice_indexes), [None, pa.py_buffer(slice_indexes)])
    return slices_and_gaps.take(arrow_indexes)
