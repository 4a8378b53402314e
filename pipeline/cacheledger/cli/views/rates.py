"""The output of `cacheledger rates show`, `check` and `sync`."""

from collections import defaultdict
from datetime import date
from decimal import Decimal
from pathlib import Path

from cacheledger.cli.views.terminal import print_heading, print_line, print_table
from cacheledger.common.formatting import format_count, format_decimal
from cacheledger.rates.cards import RateCard
from cacheledger.rates.check import Finding
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.rates.rows import RateRow, format_timestamp
from cacheledger.rates.sync import SyncChanges

_MAX_ROWS = 40
_RATE_HEADINGS = {"input": "Input", "cache_read": "Read", "output": "Output"}


def print_rate_cards(cards: list[RateCard], day: date) -> None:
    """Print each of `cards`, which have the rates of `day`."""
    for index, card in enumerate(cards):
        if index:
            print_line("")
        _print_rate_card(card, day)


def print_findings(rate_catalog: RateCatalog, findings: list[Finding]) -> None:
    """Print `findings`, then the number of rows of `rate_catalog` that were checked."""
    for finding in findings:
        if finding.is_error:
            print_line(f"error: {finding.message}", "red")
        else:
            print_line(f"warning: {finding.message}", "yellow")
    summary = format_count(len(findings), "finding") if findings else "no overlaps, gaps or old prices"
    print_line(
        f"Checked {len(rate_catalog.user_defined.list_rows()):,} user-defined, "
        f"{len(rate_catalog.maintained.list_rows()):,} maintained and "
        f"{len(rate_catalog.list_prices.list_rows()):,} list prices: {summary}."
    )


def print_sync_summary(changes: SyncChanges, output_directory: Path, attribution: str) -> None:
    """Print the source's `attribution`, and the `changes` to the list prices in `output_directory`."""
    print_line(f"{attribution}\nWrote the list prices to {output_directory}.")
    if not (changes.added_rows or changes.ended_rows or changes.new_alias_count):
        print_line("No price changed.")
    _print_rate_rows("New prices", changes.added_rows)
    _print_rate_rows("Prices that ended", changes.ended_rows)
    if changes.new_alias_count:
        print_line(f"\nNew aliases: {changes.new_alias_count:,}")
    if changes.retired_models:
        print_line(f"Kept {format_count(len(changes.retired_models), 'model')} that genai-prices no longer lists.")


def format_row_scope(row: RateRow) -> str:
    """Return the model and the conditions that `row` applies to, which is its label without the file name."""
    return row.label.partition(": ")[2]


def _print_rate_card(card: RateCard, day: date) -> None:
    requested_name, resolved_name = card.names[0], card.names[-1]
    alias_suffix = f" (as {resolved_name})" if resolved_name != requested_name else ""
    side_suffix = ", sell prices" if card.is_sell_side else ""
    print_line(f"{card.provider}/{requested_name}{alias_suffix} on {day}{side_suffix}, USD per million tokens", "bold")
    if card.rates_by_condition:
        rate_names = next(iter(card.rates_by_condition.values())).keys()
        headings = [_RATE_HEADINGS.get(name, name.replace("cache_write_", "Write ")) for name in rate_names]
        rows = (
            [conditions, *map(_format_rate, rates.values())] for conditions, rates in card.rates_by_condition.items()
        )
        print_table(["Terms", *headings], rows)
    else:
        print_line("No rate is effective on that day.", "yellow")
    if card.other_rates:
        print_line("Also: " + ", ".join(f"{name} {_format_rate(rate)}" for name, rate in card.other_rates.items()))
    print_line(f"From {_format_row_locations(card.rows)}", "dim")
    if card.next_change:
        print_line(f"Next change: {format_timestamp(card.next_change)}", "dim")


def _format_row_locations(rows: list[RateRow]) -> str:
    """Format the files and line numbers of `rows`, such as `prices.csv:2-4,7; tiers.csv:3`."""
    lines_by_file: dict[str, set[int]] = defaultdict(set)
    for row in rows:
        lines_by_file[row.file.name].add(row.line)
    return "; ".join(f"{file_name}:{_format_line_ranges(lines)}" for file_name, lines in lines_by_file.items())


def _format_line_ranges(lines: set[int]) -> str:
    """Format `lines` with consecutive numbers as ranges, such as `2-4,7`."""
    starts = sorted(line for line in lines if line - 1 not in lines)
    ends = sorted(line for line in lines if line + 1 not in lines)
    return ",".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))


def _format_rate(rate: Decimal | None) -> str:
    return "unknown" if rate is None else format_decimal(rate)


def _print_rate_rows(heading: str, rows: list[RateRow]) -> None:
    if not rows:
        return
    print_heading(f"{heading}: {len(rows):,}")
    for row in rows[:_MAX_ROWS]:
        rates = (f"{name} {format_decimal(rate)}" for name, rate in row.rates.items() if isinstance(rate, Decimal))
        print_line(f"{format_row_scope(row)}: {', '.join(rates)}")
    if len(rows) > _MAX_ROWS:
        print_line(f"and {len(rows) - _MAX_ROWS:,} more")
