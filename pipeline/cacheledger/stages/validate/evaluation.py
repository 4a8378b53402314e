"""Evaluation of a suite by Great Expectations. This module imports no Polars, because `gx_process` runs it."""

import math
import warnings
from functools import cache
from numbers import Integral, Real
from typing import Any

from cacheledger.lake.records import Check
from cacheledger.settings.model import Expectation
from cacheledger.stages.validate.gx_import import import_great_expectations

NOT_CHECKED = "could not be checked"
_MAX_EXAMPLES = 3
_MAX_OBSERVED_LENGTH = 200


def evaluate_suite(suite: list[Expectation], table: Any) -> list[Check]:
    """Evaluate `suite` on the Arrow `table`, and return one check per expectation, in order."""
    with warnings.catch_warnings(action="ignore"):
        batch = get_batch_definition().get_batch({"dataframe": table.to_pandas(date_as_object=False)})
        results = _validate_batch(batch, suite, "BOOLEAN_ONLY")  # the details of a failure take a third longer
        if not all(result.success for result in results):
            results = _validate_batch(batch, suite, "BASIC")
    return list(map(_create_check, suite, results, strict=True))


def create_gx_expectation(expectation: Expectation, index: int) -> Any:
    """Return the Great Expectations object for `expectation`, tagged with `index`, as results come in any order."""
    configuration_type = import_great_expectations().expectations.expectation_configuration.ExpectationConfiguration
    return configuration_type(type=expectation.type, kwargs=expectation.kwargs, meta={"index": index}).to_domain_obj()


@cache
def get_batch_definition() -> Any:
    """Return the definition, in an ephemeral context, that turns a pandas frame into a batch."""
    context = import_great_expectations().get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("lake").add_dataframe_asset("rows")
    return asset.add_batch_definition_whole_dataframe("all")


def _validate_batch(batch: Any, suite: list[Expectation], result_format: str) -> list[Any]:
    """Return the result of each expectation of `suite` on `batch`, in order and in `result_format`."""
    expectations = [create_gx_expectation(entry, index) for index, entry in enumerate(suite)]
    gx_suite = import_great_expectations().ExpectationSuite("gate", expectations)
    results = batch.validate(gx_suite, result_format=result_format).results
    return sorted(results, key=lambda result: result.expectation_config.meta["index"])


def _create_check(expectation: Expectation, result: Any) -> Check:
    """Return the check for the validation `result` of `expectation`."""
    check = Check(expectation.table, expectation.type, expectation.kwargs, expectation.severity, bool(result.success))
    if not check.success:
        check.observed = _describe_failure(result)
        check.metrics = {
            name: int(value) if isinstance(value, Integral) else float(value)
            for name, value in result.result.items()
            if isinstance(value, Real) and math.isfinite(value)
        }
    return check


def _describe_failure(result: Any) -> str:
    """Return what the failed validation `result` observed."""
    # An expectation that raised an exception is reported as a failure, with the exception at one of two depths.
    nested_infos = [info for info in result.exception_info.values() if hasattr(info, "get")]
    for info in (result.exception_info, *nested_infos):
        if message := info.get("exception_message"):
            return f"{NOT_CHECKED}: {message}"
    details = result.result
    if "unexpected_count" in details:
        examples = ", ".join(map(str, details.get("partial_unexpected_list", [])[:_MAX_EXAMPLES]))
        population = f"{details['element_count']:,} rows" if "element_count" in details else "its values"
        return f"{details['unexpected_count']:,} of {population} fail, such as {examples}"
    observed_value = details.get("observed_value")
    return f"found {str(details if observed_value is None else observed_value)[:_MAX_OBSERVED_LENGTH]}"
