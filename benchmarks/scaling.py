"""Benchmarks of how time and memory vary with the history, the distribution, the format and the size of the logs."""

import shutil
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from isal import igzip

import logs
from measurement import measure_cacheledger, print_result
from workload import FILES_PER_WORKLOAD, Workload, encode_capture, encode_with_duplicates
from writers import WRITERS

_TRUNCATED_LINE_BYTES = 200
_BATCH_PRICE_FACTOR = Decimal("0.5")


def encode_with_malformed_lines(calls: Iterable[logs.Call], interval: int) -> Iterator[bytes]:
    """Yield `calls` as capture records, with a truncated copy before one in every `interval`."""
    for index, line in enumerate(encode_capture(calls)):
        if index % interval == 0:
            yield line[:_TRUNCATED_LINE_BYTES] + b"\n"
        yield line


def encode_with_unique_sessions(calls: Iterable[logs.Call]) -> Iterator[bytes]:
    """Yield `calls` as capture records, each with a different `session_id`."""
    return logs.encode_json_lines(logs.make_capture_record(call) | {"session_id": call.id} for call in calls)


class Scenario(NamedTuple):
    """A named variant of the logs, with the arguments for `Workload.add_calls`."""

    name: str
    calls: Iterable[logs.Call]
    calls_per_file: int
    encoder: logs.CallEncoder = encode_with_duplicates


def benchmark_year(directory: Path, scale: int) -> None:
    """Compare `scale` calls in one day and in 365, in `directory`, and measure each command on the year's lake."""
    day_run = (
        Workload(directory / "day")
        .add_calls(logs.generate_calls(scale), scale // FILES_PER_WORKLOAD)
        .measure_cold_run()
    )
    print_result(f"{scale:,} calls in one day", day_run)
    year = Workload(directory / "year").add_calls(logs.generate_calls(scale, day_count=365), scale // 365 + 1)
    year_run = year.measure_cold_run()
    print_result("The same over 365 days", year_run, f"{year_run.seconds / day_run.seconds:.1f}x")

    new_calls = [
        call._replace(timestamp=call.timestamp.replace(year=2027))
        for call in logs.generate_calls(scale // 365, seed=3)
        if call.provider != "google"  # the generator's Gemini prices apply only in 2026
    ]
    empty_lake_run = Workload(directory / "new").add_calls(new_calls, scale).measure_cold_run()
    print_result("A new day on an empty lake", empty_lake_run)
    incremental_run = year.add_calls(new_calls, scale).measure_run()
    slowdown = incremental_run.seconds / empty_lake_run.seconds
    print_result("That day on the year's lake", incremental_run, f"{slowdown:.2f}x")

    commands: list[list[object]] = [
        ["run", year.log_directory],
        ["status"],
        ["explain", f"req_{new_calls[0].id}"],
        ["rates", "diff"],
        ["advise"],
        ["whatif", "--model", "gpt-6.1-terra"],
        ["sql", "SELECT tenant, sum(cost_usd) FROM request_costs GROUP BY 1"],
        ["report", "--out", directory / "report.html"],
        ["export", "--format", "focus", "--out", directory / "focus.csv"],
        ["close", "2026-06"],
        ["verify", "--from", "2026-06-01", "--to", "2026-06-30"],
    ]
    for command in commands:
        print_result(f"  then {command[0]}", measure_cacheledger(*command, "--lake", year.lake_directory))


def benchmark_worst_cases(directory: Path, scale: int) -> None:
    """Compare `scale` typical calls with inputs that could cause a disproportionate slowdown, in `directory`."""
    per_file = scale // FILES_PER_WORKLOAD
    scenarios = [
        Scenario("Typical", logs.generate_calls(scale), per_file),
        Scenario(
            "1% malformed lines",
            logs.generate_calls(scale),
            per_file,
            partial(encode_with_malformed_lines, interval=100),
        ),
        Scenario("100,000 tenants", logs.generate_calls(scale, tenant_count=100_000), per_file),
        Scenario("A prefix for each call", logs.generate_calls(scale, prefixes_per_tenant=10**12), per_file),
        Scenario("A session for each call", logs.generate_calls(scale), per_file, encode_with_unique_sessions),
        Scenario(
            "Every call logged twice", logs.generate_calls(scale), per_file, partial(encode_with_duplicates, interval=1)
        ),
        Scenario("Bodies of 100 KB", logs.generate_calls(scale // 50, mean_word_count=15_000), per_file // 50),
    ]
    typical_seconds = 0.0
    for name, calls, calls_per_file, encoder in scenarios:
        workload = Workload(directory / "case").add_calls(calls, calls_per_file, encoder)
        run = workload.measure_cold_run()
        typical_seconds = typical_seconds or run.seconds
        print_result(f"{name}, {workload.call_count:,} calls", run, f"{run.seconds / typical_seconds:.1f}x")

    workload = Workload(directory / "case").add_calls(logs.generate_calls(scale // 20), calls_per_file=1)
    run = workload.measure_cold_run()
    print_result(f"{workload.call_count:,} files of one call", run, f"{run.seconds / typical_seconds:.1f}x")


def benchmark_formats(directory: Path, scale: int) -> None:
    """Compare the throughput of the source formats on a fraction of `scale` calls, in `directory`.

    The startup time, which is measured on a log of ten calls, is subtracted.
    """
    startup_seconds = Workload(directory / "case").add_calls(logs.generate_calls(10), 10).measure_cold_run().seconds
    capture_throughput = 0.0
    for name, writer in WRITERS.items():
        call_count = scale // 10 if name in ("capture_streamed", "capture_server_sent") else scale // 2
        # The most restrictive format supports one of the five models.
        supported_calls = (
            call for call in logs.generate_calls(call_count * 6) if call.model.startswith(writer.model_prefix)
        )
        workload = Workload(directory / "case")
        workload.add_calls(islice(supported_calls, call_count), call_count // FILES_PER_WORKLOAD, writer.encode_calls)
        run = workload.measure_cold_run(_BATCH_PRICE_FACTOR if name.endswith("batch") else Decimal(1))
        net_seconds = run.seconds - startup_seconds
        throughput = workload.log_bytes / 1e6 / net_seconds
        capture_throughput = capture_throughput or throughput
        comparison = f"{throughput:4.0f} MB/s, {throughput / capture_throughput:.2f}x capture's"
        print_result(name, run, f"{comparison}; {call_count / net_seconds:,.0f} calls/s")


def benchmark_memory(directory: Path, scale: int) -> None:
    """Measure the peak memory for days of 5 and 20 times `scale` calls, in `directory`.

    The bodies are short to save disk space, since memory depends on the number of calls.
    """
    workload = Workload(directory / "case")
    workload.add_calls(logs.generate_calls(20 * scale, mean_word_count=4), 20 * scale, encode_with_duplicates)
    print_result(f"{workload.call_count:,} calls in one file", workload.measure_cold_run())

    (log_path,) = workload.log_directory.iterdir()
    with log_path.open("rb") as source, igzip.open(f"{log_path}.gz", "wb", compresslevel=1) as target:  # type: ignore[no-untyped-call]
        shutil.copyfileobj(source, target, 1 << 20)
    log_path.unlink()
    print_result("The same in one gzip", workload.measure_cold_run())

    call_count, per_file = 5 * scale, scale // 2
    encode_all_malformed = partial(encode_with_malformed_lines, interval=1)
    scenarios = [
        Scenario("100,000 tenants", logs.generate_calls(call_count, tenant_count=100_000, mean_word_count=4), per_file),
        Scenario(
            "A session for each call",
            logs.generate_calls(call_count, mean_word_count=4),
            per_file,
            encode_with_unique_sessions,
        ),
        Scenario(
            "A malformed line for each call",
            logs.generate_calls(call_count, mean_word_count=4),
            per_file,
            encode_all_malformed,
        ),
    ]
    for name, calls, calls_per_file, encoder in scenarios:
        workload = Workload(directory / "case").add_calls(calls, calls_per_file, encoder)
        print_result(f"{name}, {call_count:,} calls", workload.measure_cold_run())
