"""Reading of a staged mart for the gate, in one pass and in bounded memory."""

import math
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

import polars as pl

from cacheledger.common.concurrency import prefetch_items
from cacheledger.lake.lake import Lake
from cacheledger.lake.records import StagedBatch
from cacheledger.settings.model import Expectation
from cacheledger.stages.validate.balance import BALANCE_AGGREGATES
from cacheledger.stages.validate.sampling import MAX_SAMPLE_ROWS, sample_rows, select_screening_rows
from cacheledger.stages.validate.suites import build_contract_suite, find_referenced_columns
from cacheledger.tables.contracts import Contract

_CHUNK_ROWS = 500_000  # several row groups, because a row group that spans two chunks is decompressed twice


class StagedTable(NamedTuple):
    """What the gate needs of one staged mart."""

    contract_suite: list[Expectation]
    contract_rows: pl.DataFrame  # the sample, with only the columns that `contract_suite` reads
    screening_rows: pl.DataFrame  # those of `contract_rows` that decide whether `contract_suite` passes
    user_suite: list[Expectation]
    user_rows: pl.DataFrame  # the sample, with every column if there is a `user_suite`
    schema_differences: dict[date, list[str]]  # each column and type that only the file or only the contract has
    partial_aggregates: list[pl.DataFrame]  # for the balance, from all rows


def read_staged_table(lake: Lake, batch: StagedBatch, mart: Contract, expectations: list[Expectation]) -> StagedTable:
    """Read the files of `mart` in the staged `batch` of `lake`, sampled for its contract and the user's `expectations`.

    A file whose schema differs from the contract contributes no rows.
    """
    scans = {commit.day: lake.scan_parquet(batch.get_table_key(mart.name, commit.day)) for commit in batch.commits}
    schema_differences = {day: _diff_schemas(scan.collect_schema(), mart.schema) for day, scan in scans.items()}
    valid_scans = [scan for day, scan in scans.items() if not schema_differences[day]]

    contract_suite = build_contract_suite(mart)
    user_suite = [expectation for expectation in expectations if expectation.table == mart.name]
    referenced_columns = {"day", *find_referenced_columns(contract_suite)}
    contract_columns = [name for name in mart.columns if name in referenced_columns]
    sampled_columns = list(mart.columns) if user_suite else contract_columns
    aggregates = BALANCE_AGGREGATES.get(mart.name, {})
    aggregated_columns = {name for aggregate in aggregates.values() for name in aggregate.meta.root_names()}
    needs_all_rows = bool(user_suite and mart.rollup_of)  # a user's expectation on a rollup may sum or count

    samples, partial_aggregates = [mart.create_empty().select(sampled_columns)], []
    for chunk, step in prefetch_items(_iter_chunks(valid_scans, list({*sampled_columns, *aggregated_columns}))):
        if aggregates:
            partial_aggregates.append(chunk.group_by("day").agg(**aggregates))
        rows = chunk.select(sampled_columns)
        samples.append(rows if needs_all_rows else sample_rows(rows, step, find_referenced_columns(user_suite)))
    sample = pl.concat(samples)
    contract_rows = sample.select(contract_columns)
    screening_rows = select_screening_rows(contract_rows, mart.key)
    return StagedTable(
        contract_suite, contract_rows, screening_rows, user_suite, sample, schema_differences, partial_aggregates
    )


def _diff_schemas(actual: pl.Schema, expected: pl.Schema) -> list[str]:
    return sorted(f"{name} {dtype}" for name, dtype in actual.items() ^ expected.items())


def _iter_chunks(scans: list[pl.LazyFrame], columns: list[str]) -> Iterator[tuple[pl.DataFrame, int]]:
    """Yield `columns` of `scans` in chunks, each with its sampling step. A batch of several days fits in one chunk."""
    if len(scans) == 1:
        (scan,) = scans
        row_count = scan.select(pl.len()).collect().item()
        step = math.ceil(row_count / MAX_SAMPLE_ROWS)
        for offset in range(0, row_count, _CHUNK_ROWS):
            yield scan.slice(offset, _CHUNK_ROWS).select(columns).collect(), step
    elif scans:
        yield pl.concat(scan.select(columns) for scan in scans).collect(), 1
