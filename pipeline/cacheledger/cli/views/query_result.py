"""The output of `cacheledger sql`."""

import shutil
import sys
from decimal import Decimal
from typing import Literal

import msgspec
import polars as pl

from cacheledger.billing.export.writers import format_csv
from cacheledger.cli.views.terminal import PIPED_WIDTH, print_line, print_table
from cacheledger.common.formatting import format_count, format_decimal

_MAX_ROWS = 200
_WRAPPED_COLUMN_WIDTH = 24
_COLUMN_PADDING = 2


def print_query_result(rows: pl.DataFrame, output_format: Literal["table", "csv", "json"]) -> None:
    """Print `rows` in `output_format`. A result without columns prints nothing."""
    if not rows.width:
        return
    match output_format:
        case "csv":
            sys.stdout.write(format_csv(rows))
        case "json":
            encoder = msgspec.json.Encoder(decimal_format="number")
            sys.stdout.writelines(encoder.encode(row).decode() + "\n" for row in rows.iter_rows(named=True))
        case "table":
            _print_first_rows(rows)


def _print_first_rows(rows: pl.DataFrame) -> None:
    """Print up to `_MAX_ROWS` of `rows`: as a table if no number would be truncated, or else one value per line."""
    formatted_rows = [[_format_cell(value) for value in row] for row in rows.head(_MAX_ROWS).iter_rows()]
    # Every column up to the last string column can wrap.
    text_column_count = max((number for number, dtype in enumerate(rows.dtypes, 1) if dtype == pl.String), default=0)
    terminal_width = shutil.get_terminal_size(fallback=(PIPED_WIDTH, 0)).columns
    if _compute_minimum_width(rows.columns, formatted_rows, text_column_count) <= terminal_width:
        print_table(rows.columns, formatted_rows, text_column_count=text_column_count)
    else:
        name_width = max(map(len, rows.columns))
        for row in formatted_rows:
            print_line("".join(f"{name:{name_width}}  {cell}\n" for name, cell in zip(rows.columns, row, strict=True)))

    footer = format_count(len(rows), "row")
    if len(rows) > _MAX_ROWS:
        footer += f", of which the first {_MAX_ROWS} are shown; --format csv gives all"
    print_line(footer, "dim")


def _compute_minimum_width(headings: list[str], rows: list[list[str]], text_column_count: int) -> int:
    """Return the width of a table of `headings` and `rows` whose first `text_column_count` columns wrap."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    text_width = sum(min(width, _WRAPPED_COLUMN_WIDTH) for width in widths[:text_column_count])
    return text_width + sum(widths[text_column_count:]) + _COLUMN_PADDING * len(widths)


def _format_cell(value: object) -> str:
    match value:
        case None:
            return ""
        case Decimal():
            return format_decimal(value)
        case float():
            return f"{value:.10g}"
        case _:
            return str(value)
