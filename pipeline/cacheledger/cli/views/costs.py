"""The output of `cacheledger costs`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import polars as pl

from cacheledger.cli.views.terminal import format_percent, print_line, print_table
from cacheledger.common.formatting import format_count, format_day_range, format_decimal, format_usd
from cacheledger.reporting.costs.filters import TIME_COLUMNS
from cacheledger.reporting.costs.table import CostTable
from cacheledger.stages.comparison.descriptions import NULL_VALUE_TEXT
from cacheledger.tables.contracts import PROMPT_TOKENS

_MAX_ROWS = 50
_TOKEN_UNITS = ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k"))


class _Column(NamedTuple):
    heading: str
    value: pl.Expr
    format_value: Callable[[Any], str] = format_usd


def format_costs_json(table: CostTable, names_by_column: dict[str, str]) -> str:
    """Return `table` as a JSON object, with each key column under the name that `names_by_column` gives it."""
    # Polars writes a million rows much faster than they can be converted to Python objects.
    rows, total = (_format_amounts(frame) for frame in (table.rows.rename(names_by_column), table.total))
    document = {
        "first": table.days[0],
        "last": table.days[-1],
        "rows": msgspec.Raw(rows.write_json()),
        "total": total.row(0, named=True),
        "omitted_fixed_cost_usd": format_decimal(table.omitted_fixed_cost_usd),
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode()


def print_costs(table: CostTable) -> None:
    """Print up to `_MAX_ROWS` rows of `table`: the latest if they are ordered by time, or else the most expensive."""
    is_ordered_by_time = any(column in TIME_COLUMNS for column in table.key)
    rows = _select_latest_rows(table) if is_ordered_by_time else table.rows.head(_MAX_ROWS)
    columns = _list_columns(table)

    def format_measures(frame: pl.DataFrame) -> list[list[str]]:
        values = frame.select(column.value.alias(column.heading) for column in columns)
        return [
            [column.format_value(value) for column, value in zip(columns, row, strict=True)] for row in values.rows()
        ]

    labels = [*rows.select(table.key).fill_null(NULL_VALUE_TEXT).rows(), ("Total", *[""] * (len(table.key) - 1))]
    measures = [*format_measures(rows), *format_measures(table.total)]
    print_line(f"Costs of {format_day_range(table.days)}\n", "bold")
    print_table(
        [*(name.replace("_", " ").capitalize() for name in table.key), *(column.heading for column in columns)],
        ([*row_labels, *row_measures] for row_labels, row_measures in zip(labels, measures, strict=True)),
        text_column_count=len(table.key),
        has_total=True,
    )
    if len(rows) < len(table.rows):
        selection = "latest" if is_ordered_by_time else "most expensive"
        print_line(f"The {selection} {len(rows)} of {len(table.rows):,} rows. The total and --json have all.", "dim")
    if unpriced_count := table.total["unpriced_requests"].item():
        print_line(
            f"Without {format_count(unpriced_count, 'unpriced call')}; `cacheledger status` has the reasons.", "yellow"
        )
    if table.omitted_fixed_cost_usd:
        amount = format_usd(table.omitted_fixed_cost_usd)
        print_line(f"Without {amount} of fixed costs, which have only a day and a tenant: see --by tenant.", "yellow")


def _select_latest_rows(table: CostTable) -> pl.DataFrame:
    """Return the rows of the latest days or months in `table`. Of the earliest one, the most expensive are kept."""
    time_key = [column for column in table.key if column in TIME_COLUMNS]
    latest_rows = table.rows.sort(time_key, descending=True, maintain_order=True).head(_MAX_ROWS)
    return latest_rows.sort(time_key, maintain_order=True)


def _list_columns(table: CostTable) -> list[_Column]:
    """Return the measures to print for `table`, without those that are zero or repeat another in every row."""

    def has_difference(name: str, other: pl.Expr | int) -> bool:
        return name in table.rows and table.rows.select((pl.col(name) != other).any()).item()

    cost_usd = pl.col("cost_usd")
    optional_amounts = {
        "Allocated": ("allocated_cost_usd", has_difference("allocated_cost_usd", cost_usd)),
        "Fixed": ("fixed_cost_usd", has_fixed_costs := has_difference("fixed_cost_usd", 0)),
        "Total": ("total_cost_usd", has_fixed_costs),
        # Outside `tenant_daily`, the allocation of shared cache writes gives rows margins that cancel out.
        "Charged": ("charged_usd", has_margin := has_difference("margin_usd", 0) and _has_net_margin(table)),
        "Margin": ("margin_usd", has_margin),
    }
    counts = [_Column("Calls", pl.col("requests"), "{:,}".format)]
    if has_difference("unpriced_requests", 0):
        counts.append(_Column("Unpriced", pl.col("unpriced_requests"), "{:,}".format))
    amounts = [_Column(heading, pl.col(name)) for heading, (name, is_shown) in optional_amounts.items() if is_shown]
    usage = [
        _Column("Prompt", PROMPT_TOKENS, _format_token_count),
        _Column("Output", pl.col("output_tokens"), _format_token_count),
        _Column("Cached", pl.col("cache_hit_rate"), format_percent),
    ]
    # The amounts take precedence in a terminal of 80 columns.
    return [*counts, *(usage if len(amounts) <= 1 else []), _Column("Cost", cost_usd), *amounts]


def _has_net_margin(table: CostTable) -> bool:
    return table.source == "tenant_daily" or bool(table.total["margin_usd"].item())


def _format_amounts(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert the decimals of `rows` to exact text, as `format_decimal` does."""
    return rows.with_columns(pl.selectors.decimal().cast(pl.String).str.replace(r"\.?0*$", ""))


def _format_token_count(count: int) -> str:
    return next((f"{count / size:.1f}{suffix}" for size, suffix in _TOKEN_UNITS if count >= size), str(count))
