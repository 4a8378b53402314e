"""The output of `cacheledger rates diff`."""

from typing import Any

import polars as pl

from cacheledger.cli.views.terminal import print_line, print_table
from cacheledger.common.formatting import format_count, format_day_range, format_signed_usd, format_usd
from cacheledger.reporting.audit.rate_diff import RateDiff

_MAX_ROWS = 40


def print_rate_diff(diff: RateDiff) -> None:
    """Print the tenants of `diff` with the largest changes, and the total of all."""
    if diff.tenants.is_empty():
        print_line("These rates change no published cost.")
        return
    day_count = format_count(len(diff.days), "day")
    print_line(f"These rates would restate {day_count} ({format_day_range(diff.days)}). Nothing was written.\n")
    total = diff.tenants.select(pl.lit("Total").alias("tenant"), pl.exclude("tenant").sum())
    rows = pl.concat([diff.tenants.head(_MAX_ROWS), total]).iter_rows(named=True)
    headings = ["Tenant", "Published", "Repriced", "Change", "%", "Unpriced calls"]
    has_charges = (diff.tenants["charge_change_usd"] != diff.tenants["change_usd"]).any()
    headings += ["Change in charge"] if has_charges else []
    print_table(headings, (_format_diff_row(row)[: len(headings)] for row in rows), has_total=True)
    if len(diff.tenants) > _MAX_ROWS:
        print_line(f"The total includes {len(diff.tenants) - _MAX_ROWS:,} more tenants with smaller changes.")
    if diff.days_with_new_logs:
        day_range = format_day_range(diff.days_with_new_logs)
        print_line(f"The logs of {day_range} have changed too, and that is included.", "yellow")


def _format_diff_row(row: dict[str, Any]) -> list[str]:
    published_usd, change_usd = row["published_usd"], row["change_usd"]
    unpriced_before, unpriced_after = row["unpriced_before"], row["unpriced_after"]
    return [
        row["tenant"],
        format_usd(published_usd),
        format_usd(row["repriced_usd"]),
        format_signed_usd(change_usd),
        f"{change_usd / published_usd:+.1%}" if published_usd else "",
        f"{unpriced_before:,} to {unpriced_after:,}" if unpriced_before != unpriced_after else "",
        format_signed_usd(row["charge_change_usd"]),
    ]
