"""Measurement of the wall time and peak memory of a command."""

import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

_SAMPLE_INTERVAL_SECONDS = 0.1
_READ_BLOCK_BYTES = 1 << 20


class Measurement(NamedTuple):
    """The wall time of a command, and the peak of the total resident memory of its process tree."""

    seconds: float
    peak_gigabytes: float


def measure_command(
    *arguments: object, environment: Mapping[str, str] | None = None, output_path: Path = Path(os.devnull)
) -> Measurement:
    """Run the command `arguments`, and exit with its standard error if it fails.

    Args:
        arguments: The executable and its arguments.
        environment: Replaces the environment of this process.
        output_path: The file that receives the standard output.
    """
    command = list(map(str, arguments))
    with output_path.open("wb") as output_file, tempfile.TemporaryFile("w+", errors="replace") as error_file:
        start_time, peak_bytes, exit_code = time.perf_counter(), 0, None
        process = psutil.Popen(command, stdout=output_file, stderr=error_file, env=environment)
        while exit_code is None:
            with suppress(psutil.NoSuchProcess):
                process_tree = (process, *process.children(recursive=True))
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
            with suppress(psutil.TimeoutExpired):
                exit_code = process.wait(_SAMPLE_INTERVAL_SECONDS)
        if exit_code:
            error_file.seek(0)
            raise SystemExit(f"{error_file.read()}{' '.join(command)} exited with code {exit_code}")
        return Measurement(time.perf_counter() - start_time, peak_bytes / 1e9)


def measure_python(*arguments: object) -> Measurement:
    """Run this interpreter with `arguments`, discarding its output. Exit if it fails."""
    return measure_command(sys.executable, *arguments)


def measure_cacheledger(*arguments: object) -> Measurement:
    """Run the cacheledger command line with `arguments`, discarding its output. Exit if it fails."""
    return measure_python("-m", "cacheledger", *arguments)


def warm_page_cache(directory: Path) -> int:
    """Read every file under `directory`, so that no measurement includes disk I/O, and return their total bytes."""
    os.sync()  # the files can still be waiting for writeback
    paths = [path for path in directory.rglob("*") if path.is_file()]
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.read(_READ_BLOCK_BYTES):
                pass
    return sum(path.stat().st_size for path in paths)


def summarize_runs(runs: Sequence[Measurement]) -> Measurement:
    """Return the median time and the maximum memory of `runs`."""
    return Measurement(median(run.seconds for run in runs), max(run.peak_gigabytes for run in runs))


def print_result(name: str, measurement: Measurement, comparison: str = "") -> None:
    """Print one table row with `name`, `measurement` and `comparison`."""
    print(f"{name:44}{measurement.seconds:7.1f} s{measurement.peak_gigabytes:6.2f} GB   {comparison}", flush=True)
