"""Expectation suites: their derivation from contracts, and their execution."""

from typing import Any

import polars as pl

from cacheledger.common.errors import format_suggestion
from cacheledger.lake.records import Check
from cacheledger.settings.model import Expectation, Settings
from cacheledger.stages.validate.evaluation import create_gx_expectation
from cacheledger.stages.validate.gx_process import submit_suite
from cacheledger.tables.contracts import Contract


def build_contract_suite(contract: Contract) -> list[Expectation]:
    """Return expectations for the key, required columns, ranges and rules of `contract`."""
    suite = []

    def add_expectation(name: str, **kwargs: Any) -> None:
        suite.append(Expectation(table=contract.name, type=f"expect_{name}", kwargs=kwargs))

    if len(contract.key) > 1:
        add_expectation("compound_columns_to_be_unique", column_list=contract.key)
    elif contract.key:
        add_expectation("column_values_to_be_unique", column=contract.key[0])
    for name, column in contract.columns.items():
        if column.required:
            add_expectation("column_values_to_not_be_null", column=name)
        if column.min is not None or column.max is not None:
            add_expectation("column_values_to_be_between", column=name, min_value=column.min, max_value=column.max)
    for rule in contract.rules:
        add_expectation("column_values_to_be_in_set", column=rule.name, value_set=[True])
    return suite


def find_referenced_columns(suite: list[Expectation]) -> set[str]:
    """Return the columns that the expectations in `suite` name in their `column*` arguments."""
    arguments = (value for entry in suite for key, value in entry.kwargs.items() if key.startswith("column"))
    return {str(name) for value in arguments for name in (value if isinstance(value, list) else [value])}


def check_expectations(settings: Settings, marts: list[Contract]) -> None:
    """Raise `InputError` if an expectation in `settings` is invalid, or names a table or column not in `marts`."""
    contracts = {mart.name: mart for mart in marts}
    for index, expectation in enumerate(settings.expectations):
        if cause := _find_expectation_error(expectation, contracts):
            raise settings.make_error("expectations", index, cause)


def run_suite(suite: list[Expectation], rows: pl.DataFrame) -> list[Check]:
    """Evaluate `suite` on `rows`, and return one check per expectation, in order.

    Money is passed as floats, because pandas is slow with decimals. The balance rules compare exact sums in Polars.
    """
    return submit_suite(suite, rows.with_columns(pl.selectors.decimal().cast(pl.Float64)).to_arrow()) if suite else []


def _find_expectation_error(expectation: Expectation, contracts: dict[str, Contract]) -> str | None:
    """Return why `expectation` cannot be evaluated on the tables in `contracts`, or None if it can."""
    if expectation.table not in contracts:
        return f"no table {expectation.table!r}; {format_suggestion(expectation.table, contracts)}"
    columns = contracts[expectation.table].columns
    if unknown_columns := sorted(find_referenced_columns([expectation]) - columns.keys()):
        return f"no column {unknown_columns[0]!r}; {format_suggestion(unknown_columns[0], columns)}"
    try:
        create_gx_expectation(expectation, 0)
    except Exception as error:  # Great Expectations' errors have no common base class
        cause = " ".join(str(error.__cause__ or error).split())
        return f"{expectation.type}: {cause}"
    return None
