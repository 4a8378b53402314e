"""The conditions that block the close of a month."""

from collections.abc import Iterator
from datetime import date, datetime
from itertools import groupby
from typing import NamedTuple

import polars as pl

from cacheledger.billing.close.rejected_records import find_excess_rejects
from cacheledger.common.dates import format_month, list_days, list_month_days
from cacheledger.common.formatting import format_count
from cacheledger.lake.records import CloseRecord, Commit
from cacheledger.settings.model import get_grace_period_end
from cacheledger.stages.allocate.marts import list_stale_months
from cacheledger.stages.allocate.schedule import list_accruals
from cacheledger.stages.extract.listing import Listing
from cacheledger.stages.planning import LakeSnapshot


class CloseOverrides(NamedTuple):
    """Whether to close a month although it has unpriced calls, or too many rejected records."""

    accept_unpriced: bool = False
    accept_rejected: bool = False


def find_close_blockers(
    snapshot: LakeSnapshot, listing: Listing, month: str, now: datetime, overrides: CloseOverrides
) -> Iterator[str]:
    """Yield a message for each reason that a month cannot be closed.

    Args:
        snapshot: The state of the lake.
        listing: The current log files, and the failures to list them.
        month: The month to close, as YYYY-MM.
        now: The current time, which must be after the month's grace period.
        overrides: The conditions that do not block the close.
    """
    last_day = list_month_days(month)[-1]
    grace_period_end = get_grace_period_end(last_day, snapshot.settings, snapshot.lake.zone)
    if now < grace_period_end:
        local_end = grace_period_end.astimezone(snapshot.lake.zone)
        yield f"it is unfinished: with the grace period it ends at {local_end:%Y-%m-%d %H:%M %Z}"

    # Earlier closed months are checked too, because their differences become corrections on these statements.
    earlier_closes = [close for close in snapshot.lake.read_closes() if close.month < month]
    yield from _find_unbuilt_days(
        snapshot, _add_balance_months(snapshot, {month, *(close.month for close in earlier_closes)})
    )
    if stale_months := [stale_month for stale_month in list_stale_months(snapshot) if stale_month <= month]:
        yield f"the allocations of {stale_months[0]} are out of date; run first"
    yield from _find_unread_logs(snapshot, listing, last_day)
    yield from map(str, listing.failures)
    if not overrides.accept_unpriced:
        yield from _find_newly_unpriced_calls(snapshot, earlier_closes)
        yield from _find_unpriced_records(snapshot, month)
    if not overrides.accept_rejected:
        yield from find_excess_rejects(snapshot, month)


def _add_balance_months(snapshot: LakeSnapshot, months: set[str]) -> set[str]:
    """Return `months` with the earlier ones from which a credit or commitment of `snapshot` carries a balance."""
    first_days = (list_month_days(month)[0] for month in months)
    return months | {
        format_month(day)
        for first_day in first_days
        for accrual in list_accruals(snapshot.rate_catalog, first_day, snapshot.lake.zone)
        if accrual.cost.has_balance
        for day in list_days(accrual.first_day, first_day)
    }


def _find_unbuilt_days(snapshot: LakeSnapshot, months: set[str]) -> Iterator[str]:
    """Yield a message for each sequence of days in `months` that need a build for the same reason."""
    first_day, last_day = list_month_days(min(months))[0], list_month_days(max(months))[-1]
    unbuilt_entries = [
        entry
        for entry in snapshot.list_day_states(first_day, last_day)
        if format_month(entry.day) in months and entry.is_pending
    ]
    for (state, reason), entries in groupby(unbuilt_entries, lambda entry: (entry.state, entry.reason)):
        day, *other_days = (entry.day for entry in entries)
        subject = f"{day} and {format_count(len(other_days), 'more day')} are" if other_days else f"{day} is"
        yield f"{subject} {state} ({reason}); run first"


def _find_unread_logs(snapshot: LakeSnapshot, listing: Listing, last_day: date) -> Iterator[str]:
    """Yield a message if any file in `listing` may have unread records from `last_day` or earlier."""
    # An active log always has unread lines. They are ignored once a record after `last_day` has been read from it.
    names_read_past_month = {
        state.name
        for part in snapshot.catalog.parts
        if max(part.days) > last_day
        for state in snapshot.catalog.get_generations(part).values()
    }
    unread_files = [
        file for file in snapshot.find_unread_files(listing.files) if file.name not in names_read_past_month
    ]
    if unread_files:
        yield f"{format_count(len(unread_files), 'log file')} not read yet, such as {unread_files[0].name}; run first"


def _find_newly_unpriced_calls(snapshot: LakeSnapshot, closes: list[CloseRecord]) -> Iterator[str]:
    """Yield a message for each of `closes` whose month has more unpriced calls now than when it was closed."""
    for close in closes:
        commits = [snapshot.commits[day] for day in list_month_days(close.month) if day in snapshot.commits]
        current_count = sum(map(_count_uncharged_calls, commits))
        count_at_close = sum(map(_count_uncharged_calls, close.commits))
        if current_count > count_at_close:
            yield (
                f"{close.month} has {format_count(current_count - count_at_close, 'unpriced call')} more than when it "
                "was closed, which its correction would count as free; add the rates, or pass --accept-unpriced"
            )


def _count_uncharged_calls(commit: Commit) -> int:
    return commit.balance.unpriced if commit.uncharged_call_count is None else commit.uncharged_call_count


def _find_unpriced_records(snapshot: LakeSnapshot, month: str) -> Iterator[str]:
    """Yield a message if `month` has records whose cost or sell price is unknown, with their largest group.

    A sell price does not make an unknown cost harmless: other tenants' shares of fixed costs depend on that cost.
    """
    unpriced_groups = snapshot.lake.read_mart("data_quality", list_month_days(month)).filter(kind="unpriced")
    if unpriced_groups.is_empty():
        return
    record_count = int(unpriced_groups["records"].sum())
    example = unpriced_groups.sort(-pl.col("records"), "model").row(0, named=True)
    model = example["model"] or "an unnamed model"
    yield (
        f"it has {format_count(record_count, 'unpriced record')}, such as those of {model} ({example['detail']}); "
        "make the change that `cacheledger status` suggests, or pass --accept-unpriced"
    )
