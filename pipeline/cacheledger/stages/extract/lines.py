"""Reading of a source file as numbered lines, in bounded memory, from the offset at which the last run stopped."""

import io
import sys
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from contextlib import suppress
from typing import IO, Any, NamedTuple

import xxhash
from isal import igzip, isal_zlib

BLOCK_BYTES = 1 << 20
MAX_RECORD_BYTES = 64 << 20
MAX_COMPRESSION_LAYERS = 2  # Firehose compresses the records of CloudWatch, which are already compressed
TOO_LARGE_SENTINEL = b"\0too large"  # replaces the text of a record over `MAX_RECORD_BYTES`

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_DECOMPRESSION_ERRORS: tuple[Any, ...] = (igzip.BadGzipFile, isal_zlib.error, zstd.ZstdError)

type _Decompressor = Callable[[IO[bytes]], Any]


class TextBatch(NamedTuple):
    """The texts of consecutive records, and the number of the line on which each starts."""

    line_numbers: Sequence[int]
    texts: list[bytes]
    block: bytes | None = None  # if set, it has every text except the first, and only whole lines


class BlockReader:
    """Reads the first `size` bytes of `stream` in blocks, or all of it decompressed if it is gzip or Zstandard.

    Each `line_terminator` is converted to a line feed. Reading stops at `end_offset` in the decompressed bytes.

    Attributes:
        reject_reason: Set when a truncated or corrupt archive has ended the reading early.
    """

    def __init__(
        self, stream: IO[bytes], size: int, line_terminator: bytes = b"\n", end_offset: int = sys.maxsize
    ) -> None:
        self.reject_reason: str | None = None
        self._line_terminator = line_terminator
        decompressors = _find_decompressors(stream)
        if len(decompressors) > MAX_COMPRESSION_LAYERS:
            self.reject_reason = f"damaged: the archive is compressed more than {MAX_COMPRESSION_LAYERS} times"
        content = _open_decompressed(stream, decompressors)
        self._read_chunk: Callable[[int], bytes] = content.read1 if decompressors else content.read
        # The limit of `size` excludes bytes that are appended during the read.
        self._remaining_bytes = end_offset if decompressors else min(size, end_offset)

    def read_block(self, max_bytes: int | None = None) -> bytes:
        """Return up to `max_bytes` bytes, by default `BLOCK_BYTES`, with each line terminator converted to LF."""
        chunks = []
        missing_bytes = min(max_bytes or BLOCK_BYTES, self._remaining_bytes)
        try:
            while missing_bytes and not self.reject_reason and (chunk := self._read_chunk(missing_bytes)):
                chunks.append(chunk)
                missing_bytes -= len(chunk)
        except EOFError:
            self.reject_reason = "truncated: the archive ends early"
        except _DECOMPRESSION_ERRORS:
            self.reject_reason = "damaged: the archive cannot be decompressed from here"
        block = b"".join(chunks)
        self._remaining_bytes -= len(block)
        return block if self._line_terminator == b"\n" else block.replace(self._line_terminator, b"\n")


class RecordBuffer:
    """Accumulates a record that spans blocks. Above `MAX_RECORD_BYTES`, it retains only the size."""

    def __init__(self) -> None:
        self.size = 0
        self._chunks: list[bytes] = []

    @property
    def text(self) -> bytes:
        """The buffered bytes, or `TOO_LARGE_SENTINEL`."""
        return TOO_LARGE_SENTINEL if self.size > MAX_RECORD_BYTES else b"".join(self._chunks)

    def append_chunk(self, chunk: bytes) -> None:
        """Add `chunk` to the end of the record."""
        self.size += len(chunk)
        if self.size <= MAX_RECORD_BYTES:
            self._chunks.append(chunk)
        else:
            self._chunks.clear()

    def pop_text(self) -> bytes:
        """Return `text` and empty the buffer."""
        text = self.text
        self.size = 0
        self._chunks.clear()
        return text


class LineReader:
    """Iterates over the terminated lines of `blocks`, one `TextBatch` per block.

    Attributes:
        offset: The number of bytes consumed, which excludes `tail`.
        line_count: The number of lines before `offset`.
        checksum: The hash of the bytes before `offset`.
    """

    def __init__(self, blocks: BlockReader, block_bytes: int | None = None) -> None:
        """Read `blocks` in blocks of `block_bytes`, or else of `BLOCK_BYTES`."""
        self.blocks, self._block_bytes = blocks, block_bytes
        self.offset = self.line_count = 0
        self._hasher = xxhash.xxh3_64()
        self.checksum = self._hasher.hexdigest()
        self._buffer = RecordBuffer()
        self._is_mid_line = False

    def __iter__(self) -> Iterator[TextBatch]:
        while block := self.blocks.read_block(self._block_bytes):
            terminated_bytes = block.rfind(b"\n") + 1
            if terminated_bytes:
                yield self._consume_lines(block, terminated_bytes)
            remainder = block[terminated_bytes:]
            self._hasher.update(remainder)
            self._buffer.append_chunk(remainder)

    @property
    def tail(self) -> bytes:
        """The bytes read after the last line terminator."""
        return self._buffer.text

    @property
    def content_size(self) -> int:
        """The number of bytes read, including `tail`."""
        return self.offset + self._buffer.size

    @property
    def content_checksum(self) -> str:
        """The hash of the bytes read, including `tail`."""
        return self._hasher.hexdigest()

    def resume_reading(self, offset: int, line_count: int, checksum: str) -> bool:
        """Skip `offset` bytes, which are `line_count` lines, and return whether they still match `checksum`."""
        self.skip_bytes(offset)
        self.line_count = line_count
        return self.offset == offset and self.checksum == checksum

    def skip_bytes(self, end_offset: int = sys.maxsize) -> None:
        """Advance to `end_offset` or the end of the file, updating `checksum` but not `line_count`."""
        while self.offset < end_offset:
            block = self.blocks.read_block(min(BLOCK_BYTES, end_offset - self.offset))
            if not block:
                break
            self._hasher.update(block)
            self.offset += len(block)
            self._is_mid_line = not block.endswith(b"\n")
        self.checksum = self._hasher.hexdigest()

    def consume_tail(self) -> None:
        """Count `tail` as a complete line, so that the next run does not read it again."""
        self._consume_buffer()
        self.line_count += 1

    def _consume_lines(self, block: bytes, terminated_bytes: int) -> TextBatch:
        """Return the lines in the first `terminated_bytes` of `block`. The first line continues the buffered one."""
        texts = io.BytesIO(block).readlines()
        if terminated_bytes < len(block):
            texts.pop()
        self._hasher.update(memoryview(block)[:terminated_bytes])
        whole_lines = block[len(texts[0]) : terminated_bytes]
        self.offset += len(whole_lines)
        self._buffer.append_chunk(texts[0])
        texts[0] = self._consume_buffer()
        if self._is_mid_line and texts[0].isspace():
            del texts[0]  # the terminator of a line that an earlier run consumed as its tail
        self._is_mid_line = False
        first_line_number = self.line_count + 1
        self.line_count += len(texts)
        return TextBatch(range(first_line_number, self.line_count + 1), texts, whole_lines)

    def _consume_buffer(self) -> bytes:
        """Advance `offset` and `checksum` past the buffered line, and return it."""
        self.offset += self._buffer.size
        self.checksum = self._hasher.hexdigest()
        return self._buffer.pop_text()


def is_compressed(stream: IO[bytes]) -> bool:
    """Return whether `stream` is gzip or Zstandard."""
    return bool(_find_decompressors(stream))


def _find_decompressors(stream: IO[bytes]) -> list[_Decompressor]:
    """Return the decompressor of each layer of `stream`, outermost first, up to one more than the limit."""
    decompressors: list[_Decompressor] = []
    with suppress(EOFError, *_DECOMPRESSION_ERRORS):  # `read_block` reports the error
        while len(decompressors) <= MAX_COMPRESSION_LAYERS:
            magic = _open_decompressed(stream, decompressors).read(len(_ZSTD_MAGIC))
            if not magic.startswith((_GZIP_MAGIC, _ZSTD_MAGIC)):
                break
            decompressors.append(zstd.ZstdFile if magic == _ZSTD_MAGIC else igzip.open)
    return decompressors


def _open_decompressed(stream: IO[bytes], decompressors: list[_Decompressor]) -> Any:
    """Return the content of `stream` from its start, after each of `decompressors`."""
    stream.seek(0)
    for decompress in decompressors:
        stream = decompress(stream)
    return stream
