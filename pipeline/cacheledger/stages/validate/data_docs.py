"""Data Docs: one HTML file per day, which Great Expectations renders from the day's stored validation.

GX's page template loads scripts, styles and a logo from other hosts, so only its result tables are used. A page shows
expectations and numbers, and never a value from a row, because a label or tag can contain any text.
"""

import logging
import warnings
from collections.abc import Iterator
from datetime import date
from functools import cache
from importlib import import_module
from importlib.resources import files
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import jinja2

from cacheledger.common.errors import InputError
from cacheledger.lake.keys import get_data_docs_key, get_validation_key
from cacheledger.lake.lake import Lake
from cacheledger.lake.records import Check, Validation
from cacheledger.stages.validate.balance import BALANCE
from cacheledger.stages.validate.evaluation import NOT_CHECKED
from cacheledger.stages.validate.gate import SCHEMA_TABLE
from cacheledger.stages.validate.gx_import import import_great_expectations

logger = logging.getLogger(__name__)

# GX escapes only some arguments, and substitutes `$`. These characters therefore pass through it as characters of
# the Egyptian Hieroglyphs block. Private-use ones would not survive the `repr` that it applies to a row condition.
_PLACEHOLDERS = {ord(character): 0x13000 + ord(character) for character in "<>&\"'$"}
_ENTITIES = {placeholder: f"&#{code_point};" for code_point, placeholder in _PLACEHOLDERS.items()}


def iter_validations(lake: Lake, first: date | None, last: date | None) -> Iterator[Validation]:
    """Yield the latest validation of each published or failed day of `lake` from `first` to `last`.

    If both are None, the days are the failed ones, or else the latest published one.

    Raises:
        InputError: There is no such day.
    """
    failed_validations = lake.read_failed_validations()
    days = sorted({*lake.read_commits(), *failed_validations})
    if first or last:
        days = [day for day in days if (first or date.min) <= day <= (last or date.max)]
    else:
        days = sorted(failed_validations) or days[-1:]
    if not days:
        raise InputError("no selected day is published or has failed the gate; `cacheledger status` lists the days")
    for day in days:
        key = get_validation_key(day, passed=True)
        if not (validation := failed_validations.get(day) or lake.read_record(key, Validation)):
            raise lake.make_corruption_error(key, "missing")
        yield validation


def write_data_docs(lake: Lake, validation: Validation) -> str:
    """Write the page for `validation` to `lake`, and return its location."""
    key, content = get_data_docs_key(validation.day), _render_page(validation)
    with lake.acquire_lock():  # an erasure deletes the pages, and must not be followed by an older one
        lake.write_file(key, content)
    location = f"{lake.location}/{key}"
    logger.info("Data Docs of %s: %s", validation.day, location)
    return location


def export_data_docs(validation: Validation, output_directory: Path) -> str:
    """Write the page for `validation` to the local `output_directory`, and return its path."""
    path = output_directory / Path(get_data_docs_key(validation.day)).name
    output_directory.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_render_page(validation))
    return str(path)


def _render_page(validation: Validation) -> bytes:
    def group_by_table(checks: list[Check]) -> list[tuple[str, list[Check]]]:
        get_table = attrgetter("table")
        return [(table, list(group)) for table, group in groupby(sorted(checks, key=get_table), get_table)]

    page = _load_template().render(
        validation=validation,
        blockers=group_by_table(validation.get_failed_checks("blocker")),
        warnings=group_by_table(validation.get_failed_checks("warning")),
        successes=group_by_table([check for check in validation.checks if check.success]),
        render_checks=_render_checks,
        tables_without_labels=(BALANCE.name, SCHEMA_TABLE),
    )
    return page.encode()


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(files(__package__).joinpath("data_docs.html").read_text("utf-8"))


@cache
def _create_view() -> Any:
    """Return GX's view of a content block. It compiles its templates once."""
    return _import_render_module("view").DefaultJinjaComponentView()


def _import_render_module(name: str) -> Any:
    """Return the module `name` of GX's `render` package."""
    return import_module(f"{import_great_expectations().__name__}.render.{name}")


def _render_checks(checks: list[Check]) -> str:
    """Return GX's HTML table for `checks`."""
    renderer = _import_render_module("renderer.content_block").ValidationResultsTableContentBlockRenderer
    with warnings.catch_warnings(action="ignore"):
        table = renderer.render(list(map(_create_gx_result, checks)), include_column_name=True)
    html: str = _create_view().render({"content_block": table.to_json_dict()})
    return " ".join(html.split()).translate(_ENTITIES)


def _create_gx_result(check: Check) -> Any:
    gx = import_great_expectations()
    configuration = gx.expectations.expectation_configuration.ExpectationConfiguration(
        type=check.expectation, kwargs=_replace_markup(check.kwargs)
    )
    result: dict[str, Any] = check.metrics
    if "unexpected_count" in result and "unexpected_percent" not in result:  # GX's renderer requires both or neither
        result = {"observed_value": f"{result['unexpected_count']:,} unexpected"}
    elif check.observed.startswith(NOT_CHECKED):
        result = {"observed_value": NOT_CHECKED}  # the exception's message can quote a value
    return gx.core.ExpectationValidationResult(check.success, configuration, result=result)


def _replace_markup(value: Any) -> Any:
    """Return the JSON `value` with `_PLACEHOLDERS` in each of its strings."""
    match value:
        case str():
            return value.translate(_PLACEHOLDERS)
        case list() | tuple():
            return list(map(_replace_markup, value))
        case dict():
            return {_replace_markup(key): _replace_markup(member) for key, member in value.items()}
    return value
