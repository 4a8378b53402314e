"""Generated log files, their expected cost, and the lake that a benchmark builds from them."""

import shutil
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Self

import polars as pl

import logs
from measurement import Measurement, measure_cacheledger, warm_page_cache

FILES_PER_WORKLOAD = 8

_DUPLICATE_INTERVAL = 100
encode_capture = logs.WRITERS["capture"].encode_calls


class Workload:
    """Generated logs and their lake, in subdirectories of `directory`, which the constructor empties."""

    def __init__(self, directory: Path, log_directory_name: str = "logs") -> None:
        shutil.rmtree(directory, ignore_errors=True)
        self.log_directory, self.lake_directory = directory / log_directory_name, directory / "lake"
        self.log_directory.mkdir(parents=True)
        self.expected_cost_usd = Decimal(0)
        self.call_count = 0
        self.log_bytes = 0

    def add_file(self, name: str, calls: Iterable[logs.Call], encoder: logs.CallEncoder) -> None:
        """Write `calls` with `encoder` to the log file with the relative path `name`."""
        logs.write_file(self.log_directory / name, encoder(self._count_calls(calls)))

    def add_calls(
        self, calls: Iterable[logs.Call], calls_per_file: int, encoder: logs.CallEncoder = encode_capture
    ) -> Self:
        """Write `calls` with `encoder` to new log files of `calls_per_file` calls each, and return this workload."""
        remaining_calls = iter(calls)
        for first_call in remaining_calls:  # `itertools.batched` would keep a whole file's calls in memory
            file_calls = chain([first_call], islice(remaining_calls, calls_per_file - 1))
            self.add_file(f"{self.call_count:09}.jsonl", file_calls, encoder)
        return self

    def prepare_cold_run(self) -> None:
        """Delete the lake, and load the logs into the page cache."""
        shutil.rmtree(self.lake_directory, ignore_errors=True)
        self.log_bytes = warm_page_cache(self.log_directory)

    def measure_run(self, *options: object, price_factor: Decimal = Decimal(1)) -> Measurement:
        """Measure `cacheledger run` with `options` on the existing lake, and call `check_total` with `price_factor`."""
        measurement = measure_cacheledger("run", self.log_directory, "--lake", self.lake_directory, *options)
        self.check_total(price_factor)
        return measurement

    def measure_cold_run(self, price_factor: Decimal = Decimal(1)) -> Measurement:
        """Measure a run on an empty lake, and call `check_total` with `price_factor`."""
        self.prepare_cold_run()
        return self.measure_run(price_factor=price_factor)

    def check_total(self, price_factor: Decimal = Decimal(1)) -> None:
        """Exit unless the lake's total is the list cost of the calls times `price_factor`."""
        check_total_cost(
            self.lake_directory / "marts/tenant_monthly/*/*.parquet", self.expected_cost_usd * price_factor
        )

    def _count_calls(self, calls: Iterable[logs.Call]) -> Iterator[logs.Call]:
        """Yield `calls`, adding each to `call_count` and `expected_cost_usd`."""
        for call in calls:
            self.call_count += 1
            self.expected_cost_usd += call.cost_usd
            yield call


def check_total_cost(path: Path, expected_usd: Decimal) -> None:
    """Exit unless `cost_usd` sums to `expected_usd` in the Parquet files that match `path`."""
    actual_usd = pl.scan_parquet(path).select(pl.sum("cost_usd")).collect().item()
    if actual_usd != expected_usd:
        raise SystemExit(f"{path}: the total cost is ${actual_usd}; expected ${expected_usd}")


def encode_with_duplicates(calls: Iterable[logs.Call], interval: int = _DUPLICATE_INTERVAL) -> Iterator[bytes]:
    """Yield `calls` as capture records, and repeat one in every `interval`."""
    for index, line in enumerate(encode_capture(calls)):
        if index % interval == 0:
            yield line
        yield line
