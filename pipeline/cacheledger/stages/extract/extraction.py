"""Extraction of the new content of source files, in parallel batches, into parts that the catalog lists."""

import logging
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from cacheledger.common.concurrency import disable_cyclic_gc, map_in_processes
from cacheledger.common.errors import TransientError
from cacheledger.common.failures import Failure
from cacheledger.common.fingerprints import compute_fingerprint
from cacheledger.lake.catalog.model import Catalog
from cacheledger.lake.digest_key import load_digest_key
from cacheledger.lake.lake import Lake
from cacheledger.lake.part_records import Part, Withdrawal
from cacheledger.settings.sources import Source
from cacheledger.stages.extract.batches import Batch, count_workers, estimate_bytes, plan_batches
from cacheledger.stages.extract.change_detection import filter_unread_files
from cacheledger.stages.extract.format_detection import UnreadableFileError, UnrecognizedFormatError
from cacheledger.stages.extract.generations import GenerationIndex
from cacheledger.stages.extract.listing import SourceFile, make_source_failure
from cacheledger.stages.extract.read_planning import ReadProgress, apply_progress
from cacheledger.stages.extract.reading import SourceReader
from cacheledger.stages.extract.source_moves import follow_moved_sources
from cacheledger.stages.normalize.parts import write_part
from cacheledger.storage.stores import prefetch_files, split_location

logger = logging.getLogger(__name__)

PART_ROWS = 131_072


class BatchResult(Struct):
    """The parts that one stripe of a batch wrote, and the outcome for each file, by name."""

    parts: list[Part]
    progress: dict[str, ReadProgress]
    failures: dict[str, Failure]


@dataclass
class ExtractionResult:
    """The numbers of files and records that were read, and the files that were skipped or failed."""

    file_count: int = 0
    record_count: int = 0
    unrecognized_files: list[str] = field(default_factory=list)
    rewritten_ids: list[int] = field(default_factory=list)  # the generations that were written over an earlier one
    failures: list[Failure] = field(default_factory=list)


class _PartWriteError(TransientError):
    """Wraps an `OSError` from writing the lake, so that `read_files` does not attribute it to a source file."""


def extract_files(
    lake: Lake,
    files: list[SourceFile],
    sources: dict[str, Source],
    max_workers: int | None = None,
    on_progress: Callable[[int, int], None] = lambda completed_bytes, total_bytes: None,
) -> ExtractionResult:
    """Read the new content of `files` into raw and usage parts, and add the parts to the catalog of `lake`.

    Args:
        lake: The lake to write.
        files: The unread files. Those that another run reads first are skipped.
        sources: The settings of each configured source, by id.
        max_workers: The maximum number of processes, or None for the default.
        on_progress: Called with the completed and total bytes, both estimated, at the start and after each batch.
    """
    result = ExtractionResult()
    # The lock serializes runs with the same files, so the second has nothing to read. `commit_batch` detects others.
    file_list_digest = compute_fingerprint([file.name for file in files])
    with lake.acquire_lock(f"extract-{file_list_digest[:2]}"):
        while files:
            catalog, files = load_unread_files(lake, files, sources)
            if not files:
                break
            total_bytes = estimate_bytes(files, catalog)
            worker_count = count_workers(files, catalog, max_workers)
            batches = list(plan_batches(files, catalog, catalog.resolve_sources(sources), worker_count))
            stripes = [(batch, stripe_index) for batch in batches for stripe_index in range(batch.stripe_count)]
            index = create_index(lake, catalog)
            stripe_results = map_in_processes(partial(extract_stripe, lake, index), stripes, worker_count)

            files = []  # those to read again
            completed_bytes = 0
            on_progress(completed_bytes, total_bytes)
            for batch in batches:
                batch_results = list(islice(stripe_results, batch.stripe_count))
                is_committed = commit_batch(lake, index, batch, batch_results, sources)
                files += _record_batch(batch, batch_results, result) if is_committed else batch.files
                completed_bytes += estimate_bytes(batch.files, catalog)
                on_progress(completed_bytes, total_bytes)
            next(stripe_results, None)  # exhausting the iterator shuts down the worker processes
            max_workers = 1  # a file that is still growing would give each stripe different content again
    logger.info(
        "Extracted %d records from %d files; unrecognized files: %d, failed files: %d",
        result.record_count,
        result.file_count,
        len(result.unrecognized_files),
        len(result.failures),
    )
    return result


def read_files(reader: SourceReader, files: list[SourceFile]) -> tuple[dict[str, ReadProgress], dict[str, Failure]]:
    """Read the new content of each of `files` with `reader`.

    Returns:
        The progress of each file that was read or skipped, and the failure of each other file, both by name.
    """
    progress, failures = {}, {}
    for file, open_file in zip(files, prefetch_files([file.path for file in files]), strict=True):
        try:
            with open_file() as stream:
                progress[file.name] = reader.read_file(file, stream)
        except (OSError, UnreadableFileError) as error:
            if isinstance(error, UnrecognizedFormatError) and not file.is_expected_log:
                progress[file.name] = reader.planner.skip_file(file)
            else:
                failures[file.name] = make_source_failure(file.path, getattr(error, "strerror", None) or error)
    return progress, failures


def load_unread_files(
    lake: Lake, files: list[SourceFile], sources: dict[str, Source]
) -> tuple[Catalog, list[SourceFile]]:
    """Return the catalog of `lake`, and those of `files` that are unread according to it and to `sources`."""
    with lake.edit_catalog() as catalog:
        pass  # the catalog is now repaired, so that no committed row is read again
    files = [_refresh_shrunken_file(file, catalog) for file in files]
    return catalog, filter_unread_files(files, catalog, catalog.resolve_sources(sources))


def create_index(lake: Lake, catalog: Catalog) -> GenerationIndex:
    """Return the index of the generations in the `catalog` of `lake`."""
    commits = lake.read_commits().values() if lake.read_expired_days() else []
    expired_ids = [entry for commit in commits if commit.expiry for entry in commit.expiry.generation_ids]
    return GenerationIndex(catalog, expired_ids, lake.pseudonymizer)


def _refresh_shrunken_file(file: SourceFile, catalog: Catalog) -> SourceFile:
    """Return `file` as it is now, if `catalog` has more of it than was listed. Another run can have read it since."""
    state = catalog.files.get(file.name)
    if not state or state.content_size <= file.size:
        return file
    store, key = split_location(file.path)
    entry = store.stat(key)
    return file._replace(size=entry.size, modified_at=entry.modified_at, version=entry.version) if entry else file


@disable_cyclic_gc()
def extract_stripe(lake: Lake, index: GenerationIndex, stripe: tuple[Batch, int]) -> BatchResult:
    """Read `stripe`, a batch and a stripe index, into parts of `lake`. Each is normalized while it is in memory."""
    batch, stripe_index = stripe
    parts: list[Part] = []
    frames: list[pl.DataFrame] = []

    def write_buffered_frames(continued_ids: Set[int] = frozenset()) -> None:
        """Write `frames` as a part. The generations with `continued_ids` have rows that belong to a later part."""
        raw_rows = pl.concat(frames, rechunk=True)
        frames.clear()
        states, withdrawals = {}, []
        for generation_id in raw_rows["generation_id"].unique():
            progress = reader.progress_by_id[generation_id]
            is_last_part = stripe_index == 0 and generation_id not in continued_ids
            states[generation_id] = progress.state if is_last_part else replace(progress.state, reader_digest="")
            withdrawals += progress.withdrawals
        try:
            parts.append(write_part(lake, raw_rows, batch.source_id, batch.source, states, withdrawals=withdrawals))
        except OSError as error:
            raise _PartWriteError from error

    def buffer_frame(frame: pl.DataFrame) -> None:
        # A full part waits for the next frame, which shows whether its last file has ended.
        if sum(map(len, frames)) >= PART_ROWS:
            write_buffered_frames(set(frame["generation_id"].unique()))
        frames.append(frame)

    @cache
    def load_key() -> bytes:
        try:
            return load_digest_key(lake)
        except OSError as error:
            raise _PartWriteError from error

    reader = SourceReader(
        batch.source, index, buffer_frame, stripe_index, batch.stripe_count, load_key, batch.boundaries
    )
    try:
        progress, failures = read_files(reader, batch.files)
        reader.flush_rows()
        if frames:
            write_buffered_frames()
    except _PartWriteError as error:
        raise error.__cause__ or error from None
    return BatchResult(parts, progress, failures)


def commit_batch(
    lake: Lake, index: GenerationIndex, batch: Batch, stripe_results: list[BatchResult], sources: dict[str, Source]
) -> bool:
    """Add the `stripe_results` of `batch`, which was planned from `index` and the configured `sources`, to `lake`.

    Returns:
        False if the parts were discarded, because another run read one of the files or the stripes saw different
        content.
    """
    # Stripe 0 is added last, because its last part declares the file read.
    parts = [part for stripe_result in reversed(stripe_results) for part in stripe_result.parts]
    progress = list(stripe_results[0].progress.values())
    with lake.edit_catalog() as catalog:
        if _has_conflict(index, batch, catalog, stripe_results):
            lake.discard_parts(parts)
            return False
        # The new parts can hold rows that a file yielded before it failed.
        new_rows = Catalog(parts=parts)
        read_ids = {entry.state.id for entry in progress}
        new_rows.withdraw_rows(Withdrawal(entry) for part in parts for entry in part.generations.keys() - read_ids)
        follow_moved_sources(catalog, progress, batch.source, sources)
        apply_progress(catalog, progress)
        catalog.sources[batch.source_id] = batch.source
        lake.add_parts(catalog, new_rows.parts)
    return True


def _has_conflict(index: GenerationIndex, batch: Batch, catalog: Catalog, stripe_results: list[BatchResult]) -> bool:
    """Return whether the `stripe_results` of `batch` disagree, or rest on states that `catalog` has since changed."""
    progress = stripe_results[0].progress
    current_states = filter(None, (catalog.files.get(file.name) for file in batch.files))
    return (
        any(stripe_result.progress != progress for stripe_result in stripe_results)
        or any(index.states.get(state.id) != state for state in current_states)
        or any(catalog.generations.get(state.id) != state for entry in progress.values() for state in entry.old_states)
    )


def _record_batch(batch: Batch, stripe_results: list[BatchResult], result: ExtractionResult) -> list[SourceFile]:
    """Add the committed `stripe_results` of `batch` to `result`, and return the files that must be read again."""
    progress = stripe_results[0].progress
    parts = [part for stripe_result in stripe_results for part in stripe_result.parts]
    unrecognized_files = [name for name, entry in progress.items() if not entry.state.layout]
    result.file_count += len(progress) - len(unrecognized_files)
    result.unrecognized_files += unrecognized_files
    result.rewritten_ids += [entry.state.id for entry in progress.values() if entry.is_new and entry.state.previous_id]
    result.record_count += sum(day.record_count for part in parts for day in part.days.values())
    result.failures += stripe_results[0].failures.values()
    return [file for file in batch.files if file.name in progress and progress[file.name].state.version != file.version]
