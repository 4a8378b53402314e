"""Extraction of one large file by independent tasks, each of which parses one byte range as a stripe.

The tasks share a plan in staging, and store their results beside it. The one that completes the results commits them
all, so the catalog never has only some ranges. Each task scans the whole file, which gives it the line numbers, and
proves by a checksum that all tasks saw the same content.
"""

import logging
import math
from contextlib import suppress
from typing import NamedTuple
from uuid import uuid4

from msgspec import Struct

from cacheledger.lake.catalog.model import Catalog
from cacheledger.lake.keys import STAGING_DIRECTORY
from cacheledger.lake.lake import Lake
from cacheledger.lake.part_records import FileState
from cacheledger.settings.sources import Source
from cacheledger.stages.extract.batches import Batch
from cacheledger.stages.extract.extraction import (
    BatchResult,
    commit_batch,
    create_index,
    extract_stripe,
    load_unread_files,
)
from cacheledger.stages.extract.format_detection import UnreadableFileError, detect_layout
from cacheledger.stages.extract.generations import FileContent, GenerationIndex, is_in_file
from cacheledger.stages.extract.lines import is_compressed
from cacheledger.stages.extract.listing import SourceFile
from cacheledger.stages.extract.read_planning import ReadPlanner
from cacheledger.storage.stores import split_location

logger = logging.getLogger(__name__)

RANGE_BYTES = 512 << 20  # per task; with less, starting the tasks is a large part of their time
_MAX_RANGES_PER_FILE = 16  # with more, scanning the file takes longer than parsing a range
_MAX_RANGES = 64


class ByteRange(NamedTuple):
    """The stripe `stripe_index` of the plan `plan_id`: about the bytes `start` to `end` of the file `file_name`."""

    plan_id: str
    stripe_index: int
    file_name: str
    start: int
    end: int


class _Plan(Struct):
    """What the tasks for one file must agree on: the file as it was listed, and the fields of a `GenerationIndex`."""

    size: int
    modified_at: float
    version: str
    line_terminator: bytes
    boundaries: tuple[int, ...]
    source_id: str
    source: Source
    generations: dict[int, FileState]
    ids_with_rows: set[int]
    revision: int

    def create_batch(self, file: SourceFile) -> Batch:
        """Return the batch that reads `file` up to its planned size."""
        file = file._replace(source=self.source_id, size=self.size, modified_at=self.modified_at, version=self.version)
        return Batch(self.source_id, self.source, [file], len(self.boundaries) + 1, self.boundaries)


def plan_byte_ranges(lake: Lake, files: list[SourceFile], sources: dict[str, Source]) -> list[ByteRange]:
    """Store a plan in `lake` for each of the unread `files` of `sources` that is split, and return the ranges."""
    large_files = [file for file in files if file.size > RANGE_BYTES]
    if not large_files:
        return []
    catalog, large_files = load_unread_files(lake, large_files, sources)
    index, sources = create_index(lake, catalog), catalog.resolve_sources(sources)
    max_range_count = min(_MAX_RANGES_PER_FILE, _MAX_RANGES // max(1, len(large_files)))
    ranges = []
    for file in large_files:
        start, line_terminator = _find_divisible_content(file, sources[file.source], index)
        range_count = min(math.ceil((file.size - start) / RANGE_BYTES), max_range_count)
        if range_count < 2:
            continue
        offsets = [start + (file.size - start) * number // range_count for number in range(range_count + 1)]
        plan = _Plan(
            size=file.size,
            modified_at=file.modified_at,
            version=file.version,
            line_terminator=line_terminator,
            boundaries=tuple(offsets[1:-1]),
            source_id=file.source,
            source=sources[file.source],
            generations=index.states,
            ids_with_rows=index.ids_with_rows,
            revision=index.revision,
        )
        plan_id = uuid4().hex
        with lake.acquire_lock():
            lake.write_record(_get_plan_key(plan_id), plan)
        ranges += [
            ByteRange(plan_id, range_count - 1 - number, file.name, offsets[number], offsets[number + 1])
            for number in range(range_count)
        ]
    return ranges


def extract_byte_range(lake: Lake, byte_range: ByteRange, file: SourceFile | None, sources: dict[str, Source]) -> bool:
    """Read `byte_range` into `lake`, and commit all ranges of its plan if it is the last. This can be repeated.

    Args:
        lake: The lake that has the plan.
        byte_range: The range to read.
        file: The range's file as it is listed now, or None if it is gone or another run has read it.
        sources: The settings of each configured source, by id.

    Returns:
        False if the plan has ended and this call did not commit it. The caller must then read what is still unread.
    """
    plan_id = byte_range.plan_id
    plan = lake.read_record(_get_plan_key(plan_id), _Plan)
    if not plan:
        return False
    index = GenerationIndex(Catalog(generations=plan.generations), plan.ids_with_rows, lake.pseudonymizer)
    index.revision, index.id_seed = plan.revision, plan_id
    result = BatchResult([], {}, {})
    if file:
        result = extract_stripe(lake, index, (plan.create_batch(file), byte_range.stripe_index))
        record_count = sum(day.record_count for part in result.parts for day in part.days.values())
        logger.info("Read %d records from bytes %d to %d of %s", record_count, *byte_range[-2:], file.name)

    result_keys = [_get_result_key(plan_id, number) for number in range(len(plan.boundaries) + 1)]
    with lake.acquire_lock():
        has_plan = lake.has_file(_get_plan_key(plan_id))
        if has_plan and not lake.has_file(result_keys[byte_range.stripe_index]):
            lake.write_record(result_keys[byte_range.stripe_index], result)
        else:
            lake.discard_parts(result.parts)
        if not has_plan:
            return False
        results = list(filter(None, (lake.read_record(key, BatchResult) for key in result_keys)))
        if len(results) < len(result_keys):
            logger.info("%d of %d ranges are read; the last one commits them", len(results), len(result_keys))
            return True
        # A second attempt to commit would find a conflict with the first, and discard the committed parts.
        lake.delete_files(_get_plan_key(plan_id))
        lake.delete_files(*result_keys)

    progress = results[0].progress.get(byte_range.file_name)
    if not (file and progress and is_in_file(progress.state, file.path, plan.line_terminator)):
        lake.discard_parts(part for entry in results for part in entry.parts)  # a rotated copy can have been read
    elif commit_batch(lake, index, plan.create_batch(file), results, sources):
        logger.info("Committed %d ranges of %s", len(results), file.name)
        return True
    logger.info("Discarded the ranges of %s, which has changed, failed or been read", byte_range.file_name)
    return False


def _find_divisible_content(file: SourceFile, source: Source, index: GenerationIndex) -> tuple[int, bytes]:
    """Return the offset at which `file` of `source` continues a generation in `index`, and its line terminator.

    The offset is the file's size if the file cannot be split.
    """
    store, key = split_location(file.path)
    with suppress(OSError, UnreadableFileError), store.open(key) as stream:  # reading the file reports the error
        layout = detect_layout(stream, file.size, source)
        if layout.is_divisible and not layout.table_schema and not is_compressed(stream):
            content = FileContent(stream, file.size, layout.line_terminator)
            plan = ReadPlanner(source, index).plan_read(file, content, str(layout), is_resumable=layout.is_resumable)
            if plan.lines:
                return plan.lines.offset, layout.line_terminator
    return file.size, b"\n"


def _get_plan_key(plan_id: str) -> str:
    return f"{STAGING_DIRECTORY}/{plan_id}/plan.json"


def _get_result_key(plan_id: str, stripe_index: int) -> str:
    return f"{STAGING_DIRECTORY}/{plan_id}/range-{stripe_index}.json"
