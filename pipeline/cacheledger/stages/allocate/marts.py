"""Keep the `allocations` and `fixed_cost_daily` marts current, month by month.

A month starts from the balances in the previous month's `fixed_cost_daily`, whose digest is one of its inputs. A late
log or an edit therefore recomputes the later months until their balances no longer change.
"""

import logging
from collections.abc import Collection, Iterator, Mapping
from datetime import date, datetime, tzinfo
from functools import cached_property

import polars as pl

from cacheledger.common.dates import ONE_DAY, format_month, get_day_start, list_days, list_month_days
from cacheledger.common.fingerprints import FINALIZE_VERSION, compute_fingerprint
from cacheledger.lake.keys import ALLOCATED_DIRECTORY, get_allocated_key, get_mart_key
from cacheledger.lake.lake import Lake
from cacheledger.lake.records import Commit, MonthRecord
from cacheledger.lake.transaction import replace_month_files
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.stages.allocate.allocator import Allocator
from cacheledger.stages.allocate.frames import FrameBuilder, extract_balances
from cacheledger.stages.allocate.schedule import Accrual, list_accruals
from cacheledger.stages.allocate.usage import BASIS_MART, DayUsage, read_day_usage
from cacheledger.stages.planning import LakeSnapshot
from cacheledger.tables.parquet import encode_mart

logger = logging.getLogger(__name__)

_STATUS_MART = "fixed_cost_daily"


def get_today(zone: tzinfo) -> date:
    """Return the current date in `zone`."""
    return datetime.now(zone).date()


def get_accrual_range(published_days: Collection[date], zone: tzinfo) -> tuple[date, date]:
    """Return the first and last day on which fixed costs accrue in a lake with `published_days` and `zone`.

    They are the first day of the first published month, and the last published day or else yesterday if that is later.
    """
    return min(published_days).replace(day=1), max(*published_days, get_today(zone) - ONE_DAY)


class AllocationMarts:
    """The allocations of `lake` for the fixed costs of `rate_catalog`.

    A day that has records and is not published yet has no allocations.

    Attributes:
        records: The record of each allocated month, by month.
    """

    def __init__(
        self, lake: Lake, rate_catalog: RateCatalog, commits: dict[date, Commit], logged_days: set[date]
    ) -> None:
        """Read the records of `lake`, which has `commits`, and has raw rows on `logged_days`."""
        self._lake, self._rate_catalog, self._commits = lake, rate_catalog, commits
        self._unpublished_days = logged_days - commits.keys()
        self.records = {record.month: record for record in lake.read_records(ALLOCATED_DIRECTORY, MonthRecord)}

    def update_months(self) -> None:
        """Recompute each month whose inputs have changed. The caller holds the lake's lock."""
        for month in self._list_months():
            if self.is_current(month):
                continue
            if not self._has_intact_inputs(month):
                logger.info("Kept the allocations of %s, because a day must be rebuilt first", month)
                continue
            old_record, inputs_digest = self.records.get(month, MonthRecord(month)), self._compute_inputs_digest(month)
            files, key = dict(self.iter_files(month)), get_allocated_key(month)
            self.records[month] = replace_month_files(
                self._lake, key, old_record, MonthRecord(month, inputs_digest), files
            )

    def list_stale_months(self) -> list[str]:
        """Return the months whose own inputs have changed. `update_months` can also change the later ones."""
        return [month for month in sorted({*self._accruals_by_month, *self.records}) if not self.is_current(month)]

    def is_current(self, month: str) -> bool:
        """Return whether the files of `month` were computed from its current inputs."""
        return month in self.records and self.records[month].inputs_digest == self._compute_inputs_digest(month)

    def is_intact(self, month: str) -> bool:
        """Return whether the files of `month` are complete and valid, even if they are stale."""
        return month not in self.records or bool(self.records[month].inputs_digest)

    def get_file_digests(self, month: str) -> dict[str, str]:
        """Return the digest of each published file of `month`, by key."""
        return self.records.get(month, MonthRecord(month)).file_digests

    def iter_files(self, month: str) -> Iterator[tuple[str, bytes]]:
        """Yield the key and content of each file of `month`. A month with no published day or fixed cost has none."""
        lake, accruals_by_day = self._lake, self._accruals_by_month.get(month, {})
        days = [day for day in list_month_days(month) if day in self._commits or day in accruals_by_day]
        if not days:
            return
        allocations_mart, status_mart = lake.schemas.marts["allocations"], lake.schemas.marts[_STATUS_MART]
        status_chunks, allocations_by_day = [], {}
        if accruals_by_day:
            opening_month = self._get_opening_month(month)
            balances = extract_balances(lake.read_mart(_STATUS_MART, [opening_month] if opening_month else []))
            builder = self._allocate_month(month, Allocator(balances), {})
            status_chunks = [builder.build_status()]
            allocations = builder.build_allocations(self._rate_catalog.chargeback)
            allocations_by_day = allocations.partition_by("day", as_dict=True)
        # A month without allocations has one empty file, so that a query of the mart does not fail.
        for (day,), rows in (allocations_by_day or {(days[0],): allocations_mart.create_empty()}).items():
            yield get_mart_key(allocations_mart.name, day), encode_mart(allocations_mart, [rows])
        yield get_mart_key(status_mart.name, month), encode_mart(status_mart, status_chunks)

    def preview_allocations(self, usage_by_day: Mapping[date, DayUsage]) -> Iterator[pl.DataFrame]:
        """Yield each month's `allocations` as they would be if `usage_by_day` replaced the usage of those days."""
        allocator = Allocator({})
        for month in self._accruals_by_month:
            yield self._allocate_month(month, allocator, usage_by_day).build_allocations(self._rate_catalog.chargeback)

    @cached_property
    def _accruals_by_month(self) -> dict[str, dict[date, list[Accrual]]]:
        accruals_by_month: dict[str, dict[date, list[Accrual]]] = {}
        if self._commits and self._rate_catalog.fixed_costs.rows:
            for day in list_days(*get_accrual_range(self._commits, self._lake.zone)):
                if accruals := list_accruals(self._rate_catalog, day, self._lake.zone):
                    accruals_by_month.setdefault(format_month(day), {})[day] = accruals
        return accruals_by_month

    def _list_months(self) -> list[str]:
        return sorted({*map(format_month, self._commits), *self._accruals_by_month, *self.records})

    def _allocate_month(self, month: str, allocator: Allocator, usage_by_day: Mapping[date, DayUsage]) -> FrameBuilder:
        """Allocate `month` with `allocator`. `usage_by_day` takes precedence over the published usage."""
        lake = self._lake
        builder = FrameBuilder(lake.schemas.marts["allocations"], lake.schemas.marts[_STATUS_MART])
        for day, accruals in self._accruals_by_month[month].items():
            is_unpublished = day in self._unpublished_days
            usage = usage_by_day.get(day) or read_day_usage(
                lake, day, self._commits.get(day), is_unpublished=is_unpublished
            )
            for allocation in allocator.allocate_day(day, accruals, usage):
                builder.add_allocation(day, usage, allocation)
        return builder

    def _get_opening_month(self, month: str) -> str | None:
        """Return the month before `month` if a credit or commitment continues from it."""
        first_day = list_month_days(month)[0]
        previous_month = format_month(first_day - ONE_DAY)
        accruals = self._accruals_by_month.get(month, {}).get(first_day, [])
        is_continued = any(accrual.cost.has_balance and accrual.first_day < first_day for accrual in accruals)
        return previous_month if is_continued and previous_month in self._accruals_by_month else None

    def _has_intact_inputs(self, month: str) -> bool:
        opening_month = self._get_opening_month(month)
        if opening_month and not (opening_month in self.records and self.is_intact(opening_month)):
            return False
        return all(self._commits[day].is_intact for day in list_month_days(month) if day in self._commits)

    def _compute_inputs_digest(self, month: str) -> str:
        """Return a digest of everything that the files of `month` depend on."""
        days, opening_month = list_month_days(month), self._get_opening_month(month)
        first_published_day = next((day for day in days if day in self._commits), None)
        if month not in self._accruals_by_month:
            return compute_fingerprint(FINALIZE_VERSION, first_published_day)
        bounds = get_day_start(days[0], self._lake.zone), get_day_start(days[-1] + ONE_DAY, self._lake.zone)
        return compute_fingerprint(
            FINALIZE_VERSION,
            first_published_day,
            self._rate_catalog.fixed_costs.compute_digest(*bounds),
            self._rate_catalog.markups.compute_digest(*bounds),
            opening_month and self.get_file_digests(opening_month).get(get_mart_key(_STATUS_MART, opening_month)),
            [
                (day, self._describe_usage(day), sorted(map(_describe_accrual, accruals)))
                for day, accruals in self._accruals_by_month[month].items()
            ],
        )

    def _describe_usage(self, day: date) -> object:
        """Return a value that changes whenever the usage of `day` does."""
        if commit := self._commits.get(day):
            return commit.selector_ids, commit.file_digests.get(get_mart_key(BASIS_MART, day)), commit.is_intact
        return day in self._unpublished_days


def list_stale_months(snapshot: LakeSnapshot) -> list[str]:
    """Return the months whose allocations do not follow from the commits and fixed costs of `snapshot`."""
    marts = AllocationMarts(snapshot.lake, snapshot.rate_catalog, snapshot.commits, snapshot.catalog.days)
    return marts.list_stale_months()


def _describe_accrual(accrual: Accrual) -> str:
    return f"{accrual.balance_key} {accrual.last_day} {accrual.units}"
