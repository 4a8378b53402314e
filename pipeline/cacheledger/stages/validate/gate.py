"""The gate. It reads the staged files back, so it checks exactly what would be published."""

import logging
from datetime import date
from functools import partial

import polars as pl

from cacheledger.common.concurrency import map_in_threads
from cacheledger.lake.keys import get_validation_key
from cacheledger.lake.lake import Lake
from cacheledger.lake.records import Balance, Check, StagedBatch, Validation
from cacheledger.settings.model import Expectation
from cacheledger.stages.validate.balance import BALANCE, add_balance_figures, compute_balances
from cacheledger.stages.validate.staged_tables import read_staged_table
from cacheledger.stages.validate.suites import build_contract_suite, run_suite

logger = logging.getLogger(__name__)

SCHEMA_TABLE = "parquet_schema"
# Both columns hold the table's name, and `found` also lists any differences from the contract.
_SCHEMA_COLUMNS = ["day", "found", "contracted"]
_SCHEMA_SUITE = [
    Expectation(
        table=SCHEMA_TABLE,
        type="expect_column_pair_values_to_be_equal",
        kwargs={"column_A": "found", "column_B": "contracted"},
    )
]


def validate_batch(lake: Lake, batch: StagedBatch, expectations: list[Expectation]) -> list[Validation]:
    """Check each day of the staged `batch` against the contracts of `lake` and the user's `expectations`.

    This stores each day's validation, and completes `batch` with its `passed_days` and each commit's balance and cost.
    """
    checks_by_day: dict[date, list[Check]] = {commit.day: [] for commit in batch.commits}
    partial_aggregates = _check_marts(lake, batch, expectations, checks_by_day)
    balances = compute_balances(batch.commits, partial_aggregates)
    _run_row_level_suite(build_contract_suite(BALANCE), balances, checks_by_day)

    validations = []
    for commit, balance in zip(batch.commits, balances.iter_rows(named=True), strict=True):
        commit.balance = Balance(*(balance[name] for name in Balance.__struct_fields__))
        commit.cost_usd = balance["tenant_daily_usd"]
        checks = [add_balance_figures(check, balance) for check in checks_by_day[commit.day]]
        validation = Validation(commit.day, checks)
        _record_validation(lake, batch, validation)
        validations.append(validation)
    batch.passed_days = [validation.day for validation in validations if validation.passed]
    lake.write_record(batch.key, batch)
    return validations


def _check_marts(
    lake: Lake, batch: StagedBatch, expectations: list[Expectation], checks_by_day: dict[date, list[Check]]
) -> list[pl.DataFrame]:
    """Add the checks of each daily mart to `checks_by_day`, and return the partial aggregates for the balance."""
    # A day that `forget` has emptied is exempt from the user's expectations, or it could never be removed.
    nonempty_days = [commit.day for commit in batch.commits if commit.balance.records or commit.storage_usd]
    # The largest table is last, so that it is read while the others are checked.
    marts = sorted(lake.schemas.daily_marts, key=lambda mart: mart.name == "request_costs")
    tables = map_in_threads(partial(read_staged_table, lake, batch, expectations=expectations), marts, len(marts))

    schema_rows, partial_aggregates = [], []
    for mart, table in zip(marts, tables, strict=True):
        _run_row_level_suite(table.contract_suite, table.contract_rows, checks_by_day, table.screening_rows)
        if table.user_suite:
            for day in nonempty_days:
                checks_by_day[day] += run_suite(table.user_suite, table.user_rows.filter(day=day))
        for day, differences in table.schema_differences.items():
            schema_rows.append((day, ", ".join([mart.name, *differences]), mart.name))
        partial_aggregates += table.partial_aggregates
    _run_row_level_suite(_SCHEMA_SUITE, pl.DataFrame(sorted(schema_rows), _SCHEMA_COLUMNS, orient="row"), checks_by_day)
    return partial_aggregates


def _run_row_level_suite(
    suite: list[Expectation],
    rows: pl.DataFrame,
    checks_by_day: dict[date, list[Check]],
    screening_rows: pl.DataFrame | None = None,
) -> None:
    """Run `suite` on the `rows` of all days at once, or on their `screening_rows`, and add to `checks_by_day`.

    Only an expectation that fails is repeated for each day, to find the days on which it fails. With no `rows`,
    no expectation can fail, so none is run or recorded.
    """
    if rows.is_empty():
        return
    combined_checks = run_suite(suite, rows if screening_rows is None else screening_rows)
    failed_expectations = [entry for entry, check in zip(suite, combined_checks, strict=True) if not check.success]
    for day, checks in checks_by_day.items():
        checks.extend(check for check in combined_checks if check.success)
        if failed_expectations:
            checks.extend(run_suite(failed_expectations, rows.filter(day=day)))


def _record_validation(lake: Lake, batch: StagedBatch, validation: Validation) -> None:
    """Log `validation` and write it: to `batch` if it passed, to be published with its day, or else to `lake`."""
    day = validation.day
    key = batch.get_validation_key(day) if validation.passed else get_validation_key(day, passed=False)
    lake.write_record(key, validation)
    logger.info("%s %s the gate (%d checks)", day, "passed" if validation.passed else "failed", len(validation.checks))
    for check in validation.get_failed_checks("warning"):
        logger.warning("%s: %r", day, str(check))  # escaped, because it can quote labels
