"""Finalize: recompute the marts that span days from the committed days. Every run ends with this stage."""

import logging
from collections.abc import Iterable, Iterator
from datetime import date
from operator import attrgetter

import polars as pl

from cacheledger.common.dates import ONE_DAY, format_month, get_day_start, list_month_days
from cacheledger.common.fingerprints import FINALIZE_VERSION, compute_fingerprint
from cacheledger.lake.cleanup import delete_incomplete_closes, delete_orphaned_files
from cacheledger.lake.keys import MONTHS_DIRECTORY, get_mart_key, get_month_key
from cacheledger.lake.lake import Lake
from cacheledger.lake.records import Commit, MonthRecord
from cacheledger.lake.transaction import replace_month_files
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.settings.model import Settings
from cacheledger.stages.aggregate.tasks import combine_tasks
from cacheledger.stages.alerts.month import LOOKBACK_DAYS, MonthView
from cacheledger.stages.alerts.outage import list_overdue_days
from cacheledger.stages.alerts.registry import find_alerts
from cacheledger.stages.allocate.marts import AllocationMarts
from cacheledger.stages.allocate.totals import add_allocations
from cacheledger.stages.matching.unmatched import match_month
from cacheledger.stages.reconcile.mart import get_reconciliation_digest, update_reconciliation
from cacheledger.tables.contracts import Contract
from cacheledger.tables.parquet import encode_mart
from cacheledger.tables.rollups import roll_up_measures

logger = logging.getLogger(__name__)

# The fields of a commit that determine the content of its day's marts.
_get_content_fields = attrgetter(
    "day",
    "inputs_digest",
    "duplicates_digest",
    "lookback_digest",
    "rates_digest",
    "owners_digest",
    "markups_digest",
    "dimension_digests",
    "selector_ids",
    "build_version",
)


def finalize_months(
    lake: Lake, settings: Settings, rate_catalog: RateCatalog, last_requested_day: date | None = None
) -> list[str]:
    """Update the reconciliation, allocations, monthly marts and alerts of `lake`, and delete orphaned files.

    The lake's lock makes concurrent runs converge on one result.

    Args:
        lake: The lake to update.
        settings: Supplies the budgets and alert rules.
        rate_catalog: Supplies the fixed costs, and resolves the model aliases on bills.
        last_requested_day: The end of the run's range, up to which logs are expected even in a backfill.

    Returns:
        The months that were recomputed because their inputs had changed.
    """
    if not lake.exists:
        return []
    recomputed_months = []
    with lake.acquire_lock():
        commits, logged_days = lake.read_commits(), lake.read_catalog().days
        records = {record.month: record for record in lake.read_records(MONTHS_DIRECTORY, MonthRecord)}
        allocations = AllocationMarts(lake, rate_catalog, commits, logged_days)
        allocations.update_months()
        update_reconciliation(lake, rate_catalog)
        last_commit = commits.get(max(logged_days, default=date.min))
        overdue_days = (
            list_overdue_days(lake, settings, last_commit, records.values(), last_requested_day) if last_commit else []
        )
        for month in sorted({*map(format_month, (*commits, *overdue_days)), *records, *allocations.records}):
            view = _create_month_view(lake, settings, rate_catalog, month, commits, logged_days, overdue_days)
            if not all(commits[day].is_intact for day in view.days):
                logger.info("Kept the tables of %s, because one of its days must be rebuilt first", month)
                continue
            if not allocations.is_intact(month):
                logger.info("Kept the tables of %s, because its allocations must be recomputed first", month)
                continue
            old_record = records.get(month, MonthRecord(month))
            inputs_digest = _compute_inputs_digest(view, commits, allocations)
            if old_record.inputs_digest == inputs_digest:
                continue
            if (files := dict(_encode_month_files(view))) or month in records:
                matches = match_month(lake, settings, rate_catalog, view.days, old_record)
                new_record = MonthRecord(month, inputs_digest, overdue_days=view.overdue_days, matches=matches)
                replace_month_files(lake, get_month_key(month), old_record, new_record, files)
                recomputed_months.append(month)
        delete_incomplete_closes(lake)
        delete_orphaned_files(lake)
    logger.info("Recomputed months: %s", ", ".join(recomputed_months) or "none")
    return recomputed_months


def build_month_files(lake: Lake, settings: Settings, rate_catalog: RateCatalog, month: str) -> dict[str, bytes]:
    """Return the files, by key, that `finalize_months` would write to `lake` for `month` with the same arguments.

    The allocations are omitted if they are stale, as they are after midnight or an edit of the fixed costs.
    """
    commits, logged_days = lake.read_commits(), lake.read_catalog().days
    allocations = AllocationMarts(lake, rate_catalog, commits, logged_days)
    files = dict(allocations.iter_files(month)) if allocations.is_current(month) else {}
    record = lake.read_record(get_month_key(month), MonthRecord) or MonthRecord(month)
    view = _create_month_view(lake, settings, rate_catalog, month, commits, logged_days, record.overdue_days)
    return files | dict(_encode_month_files(view))


def _create_month_view(
    lake: Lake,
    settings: Settings,
    rate_catalog: RateCatalog,
    month: str,
    commits: dict[date, Commit],
    logged_days: set[date],
    overdue_days: list[date],
) -> MonthView:
    """Return the view of `month`, given the lake's `commits`, its `logged_days` and its `overdue_days`."""
    published_days = sorted(commits)
    calendar_days = list_month_days(month)
    first_day, last_day = calendar_days[0], calendar_days[-1]
    days = [day for day in published_days if first_day <= day <= last_day]
    lookback_days = [day for day in published_days if first_day - ONE_DAY * LOOKBACK_DAYS <= day < first_day]
    lookback_days = [day for day in lookback_days if commits[day].is_intact]
    enclosed_days = [day for day in calendar_days if days and published_days[0] < day < published_days[-1]]
    empty_days = [day for day in enclosed_days if day not in days and day not in logged_days]
    overdue_days = [day for day in overdue_days if day in calendar_days and day not in empty_days]
    # Later rates are omitted, so that adding one does not recompute the month.
    month_end, currencies = (
        get_day_start(last_day + ONE_DAY, lake.zone),
        {budget.currency for budget in settings.budgets},
    )
    exchange_rates = {
        currency: [rate for rate in rates if rate.start < month_end] or rates[:1]
        for currency, rates in rate_catalog.user_defined.exchange_rates.items()
        if currency in currencies
    }
    return MonthView(lake, settings, month, days, lookback_days, empty_days, overdue_days, exchange_rates)


def _compute_inputs_digest(view: MonthView, commits: dict[date, Commit], allocations: AllocationMarts) -> str:
    """Return a digest of everything that the files of `view` depend on."""
    return compute_fingerprint(
        FINALIZE_VERSION,
        [_get_content_fields(commits[day]) for day in (*view.lookback_days, *view.days)],
        get_reconciliation_digest(view.lake, view.name),
        [allocations.get_file_digests(month) for month in (view.previous_month, view.name)],
        view.empty_days,
        view.overdue_days,
        [
            (rate.currency, rate.start, str(rate.usd_per_unit))
            for rates in view.exchange_rates.values()
            for rate in rates
        ],
        view.list_prices_date,
        view.settings.budgets,
        view.settings.alerts,
    )


def _encode_month_files(view: MonthView) -> Iterator[tuple[str, bytes]]:
    """Yield the key and content of each monthly mart and each day's alerts. An inactive month has none."""
    is_active = bool(view.days) or not view.fixed_costs.is_empty()
    if is_active:
        yield from _encode_monthly_marts(view)
    if is_active or view.overdue_days:
        mart = view.lake.schemas.marts["alerts"]
        alerts_by_day = {day: alerts for (day,), alerts in find_alerts(view).partition_by("day", as_dict=True).items()}
        for day in sorted({*view.days, *alerts_by_day}):
            yield _encode_file(mart, day, [alerts_by_day.get(day, mart.create_empty())])


def _encode_monthly_marts(view: MonthView) -> Iterator[tuple[str, bytes]]:
    marts = view.lake.schemas.marts
    for mart in marts.values():
        if mart.partition == "month" and mart.rollup_of:
            chunks: Iterator[pl.DataFrame] = (
                roll_up_measures(chunk, mart.key) for chunk in _iter_daily_chunks(view, mart.rollup_of, mart.key)
            )
            if mart.name == "tenant_monthly":
                chunks = add_allocations(chunks, view.lake, view.name)
            yield _encode_file(mart, view.name, chunks)

    mart = marts["task_costs"]
    tasks = (combine_tasks(chunk, mart.key) for chunk in _iter_daily_chunks(view, "task_daily", mart.key))
    yield _encode_file(mart, view.name, (mart.make_chunk(rows).rows for rows in tasks))


def _iter_daily_chunks(view: MonthView, table: str, monthly_key: list[str]) -> Iterator[pl.DataFrame]:
    """Yield the month's rows of `table` with a `month` column. Rows with equal `monthly_key` are in the same chunk."""
    shard_key = [column for column in monthly_key if column != "month"]
    for chunk in view.iter_chunks(table, view.days, shard_key) if view.days else ():
        yield chunk.with_columns(month=pl.lit(view.name))


def _encode_file(mart: Contract, partition: date | str, chunks: Iterable[pl.DataFrame]) -> tuple[str, bytes]:
    return get_mart_key(mart.name, partition), encode_mart(mart, chunks)
