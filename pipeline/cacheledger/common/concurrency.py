"""Parallel execution: processes for JSON decoding, which holds the GIL, and threads for everything else."""

import gc
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from itertools import repeat
from typing import Any

_DEFAULT_MAX_WORKERS = 8  # each worker process uses a few hundred MB
_WORKER_IDLE_TIMEOUT_SECONDS = 10

PROCESS_ENVIRONMENT = {
    # New pages from the operating system are slow, so jemalloc keeps freed memory for the next chunk, on any thread.
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:5000,muzzy_decay_ms:0,narenas:1,oversize_threshold:0",
    # The pipeline multiplies no matrices, and OpenBLAS threads busy-wait when NumPy starts them.
    "OPENBLAS_NUM_THREADS": "1",
}
_WORKER_ENVIRONMENT = {
    **PROCESS_ENVIRONMENT,
    # These two make glibc's allocator keep freed memory too.
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "POLARS_MAX_THREADS": "1",
}

_worker_state: dict[str, bytes] = {}


def get_worker_count(requested_count: int | None) -> int:
    """Return `requested_count`, or the CPU count capped at `_DEFAULT_MAX_WORKERS`."""
    from loky import cpu_count

    return requested_count or min(int(cpu_count()), _DEFAULT_MAX_WORKERS)


def map_in_processes[T, R](function: Callable[[T], R], items: Sequence[T], worker_count: int) -> Iterator[R]:
    """Yield the result of `function` for each of `items`, in order, using up to `worker_count` processes.

    With one worker or fewer than two items, `function` runs in this process. `function` is sent to each process once,
    so it can be a partial with large arguments.
    """
    if worker_count == 1 or len(items) < 2:
        yield from map(function, items)
        return
    # Unlike multiprocessing, loky neither forks Polars' threads nor runs the caller's script again.
    from loky import ProcessPoolExecutor

    process_count = min(worker_count, len(items))
    executor = ProcessPoolExecutor(
        process_count,
        timeout=_WORKER_IDLE_TIMEOUT_SECONDS,
        env=_WORKER_ENVIRONMENT,
        initializer=_store_function,
        initargs=(pickle.dumps(function),),
    )
    try:
        yield from executor.map(_call_function, items)
    finally:
        executor.shutdown(kill_workers=True)


def _store_function(pickled_function: bytes) -> None:
    """Keep `pickled_function` in this worker. Unpickling it here would delay the start of the next worker."""
    _worker_state["function"] = pickled_function


@cache
def _load_function() -> Any:
    return pickle.loads(_worker_state.pop("function"))


def _call_function(item: object) -> Any:
    return _load_function()(item)


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int = 1, queue_size: int = 0
) -> Generator[R]:
    """Yield the result of `function` for each of `items`, in order, using `thread_count` threads.

    The calling thread consumes `items` at most `thread_count + queue_size` ahead of the yielded result, which bounds
    memory. Closing the generator cancels the calls that have not started and waits for those that have.
    """
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=thread_count + queue_size)


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, producing each on another thread while the caller uses the previous one. No item may be None."""
    with closing(map_in_threads(lambda iterator: next(iterator, None), repeat(items))) as results:
        for item in results:
            if item is None:
                return
            yield item


@contextmanager
def disable_cyclic_gc() -> Iterator[None]:
    """Disable the cyclic garbage collector in a block that allocates many objects and few reference cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
