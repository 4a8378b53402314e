"""The output of `cacheledger close`."""

from decimal import Decimal

import polars as pl

from cacheledger.billing.close.closing import CloseResult
from cacheledger.billing.close.cost_centers import COST_CENTERS_FILE_NAME
from cacheledger.billing.close.rounding import get_decimal_places
from cacheledger.billing.close.statements import CORRECTION
from cacheledger.cli.views.terminal import print_line, print_table
from cacheledger.common.dates import list_month_days
from cacheledger.common.formatting import format_count, format_usd
from cacheledger.lake.keys import get_close_key
from cacheledger.stages.aggregate.tenant_charges import USAGE

_MAX_TENANTS = 20
_MAX_TRAILING_EMPTY_DAYS = 3  # a month that ends with more days without logs gets a warning


def print_close_result(result: CloseResult, documents_location: str, *, is_draft: bool) -> None:
    """Print the statement totals of `result`, whose documents are at `documents_location`, and then its blockers.

    If `is_draft`, the blockers are shown as warnings.
    """
    if result.statements.is_empty():
        heading = f"{result.month} has no statements to draft:" if is_draft else f"{result.month} cannot be closed yet:"
    else:
        _print_statements(result, documents_location, is_draft=is_draft)
        heading = "\nWithout --draft, the month would stay open because:"
    if result.blockers:
        print_line(heading, "bold yellow" if is_draft else "bold red", stderr=True)
    for blocker in result.blockers:
        print_line(f"- {blocker}", indent=2, stderr=True)


def _print_statements(result: CloseResult, documents_location: str, *, is_draft: bool) -> None:
    totals = _sum_statement_lines(result.statements)
    if result.was_closed:
        state = "was already closed"
    elif is_draft:
        state = "is drafted"
    else:
        state = "is closed"
    statement_count = format_count(len(totals), "statement")
    total_usd = format_usd(totals["amount_usd"].sum())
    print_line(f"{result.month} {state}, with {statement_count} worth {total_usd}.\n", "bold")
    _print_statement_totals(totals)

    last_logged_day = result.last_logged_day
    if last_logged_day and (list_month_days(result.month)[-1] - last_logged_day).days > _MAX_TRAILING_EMPTY_DAYS:
        warning = f"The month has no logs after {last_logged_day}. Any that arrive will become corrections."
        print_line(f"\n{warning}", "yellow")
    print_line(f"\nEach tenant's HTML and CSV are in {documents_location}.")
    if not (is_draft or result.was_closed):
        print_line(
            f"The totals by cost centre are in the lake, in {get_close_key(result.month, COST_CENTERS_FILE_NAME)}."
        )


def _sum_statement_lines(lines: pl.DataFrame) -> pl.DataFrame:
    """Return the usage, corrections and total of each statement in `lines`, the largest total first."""
    totals = lines.group_by("tenant", "currency").agg(
        pl.sum("amount", "amount_usd"),
        usage=pl.col("amount").filter(kind=USAGE).sum(),
        corrections=pl.col("amount").filter(kind=CORRECTION).sum(),
    )
    return totals.sort(-pl.col("amount_usd").abs(), "tenant")


def _print_statement_totals(totals: pl.DataFrame) -> None:
    largest_totals = totals.head(_MAX_TENANTS).select("tenant", "currency", "usage", "corrections", "amount")
    rows = (
        [tenant, currency, *(_format_amount(amount, currency) for amount in amounts)]
        for tenant, currency, *amounts in largest_totals.iter_rows()
    )
    print_table(["Tenant", "Currency", "Usage", "Corrections", "Total"], rows, text_column_count=2)
    if len(totals) > _MAX_TENANTS:
        print_line(f"and {len(totals) - _MAX_TENANTS:,} more")


def _format_amount(amount: Decimal, currency: str) -> str:
    return f"{amount:,.{get_decimal_places(currency)}f}" if amount else "-"
