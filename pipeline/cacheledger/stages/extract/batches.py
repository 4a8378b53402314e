"""Division of the unread files into batches, and of a large file into stripes."""

import heapq
import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from cacheledger.common.concurrency import get_worker_count
from cacheledger.lake.catalog.model import Catalog
from cacheledger.settings.sources import Source
from cacheledger.stages.extract.format_detection import UnreadableFileError, detect_layout
from cacheledger.stages.extract.listing import SourceFile
from cacheledger.storage.stores import split_location

BATCH_BYTES = 256 << 20
MIN_BYTES_PER_PROCESS = 32 << 20  # reading less takes less time than starting a process
_FILE_OVERHEAD_BYTES = 32 << 10  # opening a file takes as long as reading this many bytes
_COMPRESSION_RATIO = 6
_MAX_WORKER_LOAD_RATIO = 1.1  # relative to an equal share; a file that would exceed it is split into stripes


class Batch(NamedTuple):
    """Files of one source that are committed to the catalog together, and read by `stripe_count` workers."""

    source_id: str
    source: Source
    files: list[SourceFile]
    stripe_count: int = 1
    boundaries: tuple[int, ...] = ()  # see `Stripe`


def estimate_bytes(files: Iterable[SourceFile], catalog: Catalog) -> int:
    """Estimate the work to read `files`, as decompressed bytes that are new since `catalog` plus a cost per file."""
    total_bytes = 0
    for file in files:
        total_bytes += _FILE_OVERHEAD_BYTES
        state = catalog.files.get(file.name)
        if file.name.endswith((".gz", ".zst", ".zstd")):
            total_bytes += file.size * _COMPRESSION_RATIO
        elif state and state.offset < file.size:
            total_bytes += file.size - state.offset
        else:
            total_bytes += file.size
    return total_bytes


def count_workers(files: list[SourceFile], catalog: Catalog, max_workers: int | None) -> int:
    """Return the number of processes, up to `max_workers`, for the content of `files` that is new since `catalog`."""
    return get_worker_count(max_workers) if estimate_bytes(files, catalog) > MIN_BYTES_PER_PROCESS else 1


def plan_batches(
    files: list[SourceFile], catalog: Catalog, sources: dict[str, Source], worker_count: int
) -> Iterator[Batch]:
    """Group small `files` into batches. A file that would leave other workers idle gets one stripe per worker."""
    bytes_per_worker = estimate_bytes(files, catalog) // worker_count
    target_bytes = BATCH_BYTES
    if worker_count > 1:
        batches_per_worker = max(2, math.ceil(bytes_per_worker / BATCH_BYTES))  # equal, so that all finish together
        target_bytes = max(bytes_per_worker, MIN_BYTES_PER_PROCESS) // batches_per_worker
    worker_loads = [0] * worker_count  # a min-heap, because the first idle worker takes the next batch
    get_source_id = attrgetter("source")
    for source_id, source_files in groupby(sorted(files, key=get_source_id), get_source_id):
        source = sources[source_id]
        batch_files: list[SourceFile] = []
        batch_bytes = 0
        for file in source_files:
            file_bytes = estimate_bytes([file], catalog)
            is_overload = worker_loads[0] + file_bytes > bytes_per_worker * _MAX_WORKER_LOAD_RATIO
            if worker_count > 1 and file_bytes > MIN_BYTES_PER_PROCESS and is_overload and _is_divisible(file, source):
                worker_loads = [load + file_bytes // worker_count for load in worker_loads]
                yield Batch(source_id, source, [file], stripe_count=worker_count)
                continue
            heapq.heapreplace(worker_loads, worker_loads[0] + file_bytes)
            batch_files.append(file)
            batch_bytes += file_bytes
            if batch_bytes >= target_bytes:
                yield Batch(source_id, source, batch_files)
                batch_files, batch_bytes = [], 0
        if batch_files:
            yield Batch(source_id, source, batch_files)


def _is_divisible(file: SourceFile, source: Source) -> bool:
    """Return whether stripes share the work of `file`, a file of `source`."""
    store, key = split_location(file.path)
    try:
        with store.open(key) as stream:
            layout = detect_layout(stream, file.size, source)
    except OSError, UnreadableFileError:
        return False  # reading the file reports the error
    return layout.is_divisible
