"""The `reconciliation` mart, which is computed from the stored bills and the published days without any API call."""

import logging
from collections import defaultdict
from datetime import date
from decimal import Decimal
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import polars as pl
from msgspec.structs import replace

from cacheledger.common.dates import format_month
from cacheledger.common.errors import CorruptFileError
from cacheledger.common.fingerprints import compute_fingerprint
from cacheledger.lake.digests import compute_content_digest
from cacheledger.lake.keys import (
    BILLS_DIRECTORY,
    RECONCILED_DIRECTORY,
    get_allocated_key,
    get_mart_key,
    get_reconciled_key,
)
from cacheledger.lake.lake import Lake
from cacheledger.lake.records import MonthRecord, ReconciliationRecord
from cacheledger.lake.transaction import commit_changes, diff_digests
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.stages.allocate.marts import get_accrual_range
from cacheledger.stages.allocate.providers import BilledAllocations
from cacheledger.stages.reconcile.bills import BilledDay, Period, read_stored_bills
from cacheledger.stages.reconcile.fixed_charges import ALLOCATION_KINDS, FixedCharge, iter_fixed_charges
from cacheledger.stages.reconcile.gaps import compare_bill, compare_fixed_charge
from cacheledger.stages.reconcile.ledger_usage import list_ledger_days, read_ledger_usage
from cacheledger.stages.reconcile.model_families import ModelFamilies
from cacheledger.tables.parquet import encode_mart

type _Billed = BilledDay | FixedCharge

logger = logging.getLogger(__name__)

_RECONCILE_VERSION = 3  # increment it when the same inputs would produce different rows
_get_commit_contents = attrgetter(
    "inputs_digest", "build_version", "duplicates_digest", "rates_digest", "selector_ids", "cost_usd"
)


def get_reconciliation_digest(lake: Lake, month: str) -> str:
    """Return a digest that changes with the reconciliation rows of `month` in `lake`, or "" if there are none."""
    record = lake.read_record(get_reconciled_key(month), ReconciliationRecord)
    return compute_fingerprint(sorted(record.input_digests.items())) if record else ""


def update_reconciliation(lake: Lake, rate_catalog: RateCatalog) -> None:
    """Rewrite the days in `lake` whose bills, ledger rows or allocations have changed.

    `rate_catalog` resolves model aliases, and supplies the fixed costs. The caller holds the lake's lock.
    """
    if not any(lake.list_files(BILLS_DIRECTORY)) and not any(lake.list_files(RECONCILED_DIRECTORY)):
        return
    reconciler = _Reconciler(lake, rate_catalog)
    try:
        bills_by_month = read_stored_bills(lake)
    except CorruptFileError as error:  # the check of the lake's files reports it, and the ledger needs no bill
        logger.info("Kept the reconciliation: %s", error)
        return
    records = {record.month: record for record in lake.read_records(RECONCILED_DIRECTORY, ReconciliationRecord)}
    for month in sorted({*bills_by_month, *records}):
        reconciler.update_month(records.get(month, ReconciliationRecord(month, {})), bills_by_month.get(month, []))


class _Reconciler:
    """Compares bills, which are by UTC day, with the published days, which are in the lake's time zone."""

    def __init__(self, lake: Lake, rate_catalog: RateCatalog) -> None:
        self._lake = lake
        self._rate_catalog = rate_catalog
        self._commits = lake.read_commits()
        self._mart = lake.schemas.marts["reconciliation"]
        self._families = ModelFamilies(rate_catalog)
        self._allocations = BilledAllocations(lake, rate_catalog)

    def update_month(self, old_record: ReconciliationRecord, bills: list[BilledDay]) -> None:
        """Write or delete each day of a month whose inputs, including `bills`, differ from `old_record`."""
        month = old_record.month
        bills_by_day: dict[date, list[_Billed]] = defaultdict(list)
        for bill in filter(self._is_comparable, bills):
            bills_by_day[bill.day].append(bill)
        for charge in filter(self._is_allocated, iter_fixed_charges(bills)):
            bills_by_day[charge.day].append(charge)
        new_digests = {
            day: compute_fingerprint(_RECONCILE_VERSION, list(map(self._describe_inputs, day_bills)))
            for day, day_bills in bills_by_day.items()
        }
        changed_days, pending_digests = diff_digests(old_record.input_digests, new_digests)
        if not changed_days:
            return

        def encode_day(day: date) -> bytes | None:
            if day not in bills_by_day:
                return None
            rows = [row for billed in bills_by_day[day] for row in self._compare_bill(billed)]
            return encode_mart(self._mart, [pl.DataFrame(rows, self._mart.schema).sort(self._mart.key)])

        files = {get_mart_key(self._mart.name, day): encode_day(day) for day in changed_days}
        kept_digests = {key: digest for key, digest in old_record.file_digests.items() if key not in files}
        file_digests = kept_digests | {
            key: compute_content_digest(content) for key, content in files.items() if content
        }
        commit_changes(
            self._lake,
            files.items(),
            record_key=get_reconciled_key(month),
            pending_record=ReconciliationRecord(month, pending_digests, kept_digests | dict.fromkeys(files, "")),
            final_record=ReconciliationRecord(month, new_digests, file_digests) if new_digests else None,
        )
        logger.info("Reconciliation days updated in %s: %d", month, len(changed_days))

    @cached_property
    def _unbuilt_days(self) -> set[date]:
        """The local days that have records but no commit, or whose files must be rebuilt."""
        dirty_days = {day for day, commit in self._commits.items() if not commit.is_intact}
        return (self._lake.read_catalog().days - set(self._commits)) | dirty_days

    def _is_comparable(self, bill: BilledDay) -> bool:
        """Return whether `bill` is within the published range and overlaps no day that awaits a build.

        A day within the range that has no logs is compared, because its bill is a real gap. A longer period only has
        to overlap the range, because its first and last days can have no calls.
        """
        if not self._commits:
            return False
        days = list_ledger_days(self._lake, bill)
        first_day, last_day = (days[-1], days[0]) if bill.first_day else (days[0], days[-1])
        is_in_published_range = min(self._commits) <= first_day and last_day <= max(self._commits)
        return is_in_published_range and self._unbuilt_days.isdisjoint(days)

    def _is_allocated(self, charge: FixedCharge) -> bool:
        """Return whether fixed costs have accrued for the whole period of `charge`."""
        if not self._commits:
            return False
        first_day, last_day = get_accrual_range(self._commits, self._lake.zone)
        return first_day <= charge.period.last <= last_day and self._unbuilt_days.isdisjoint(charge.period.list_days())

    def _resolve_model(self, bill: BilledDay, model: str) -> str | None:
        """Return the name that `model` shares with its aliases and variants, or None if `bill` cannot name it."""
        name = self._rate_catalog.get_model(bill.provider, model).names[-1]
        return self._families.find_family(name) if bill.has_model_families else name

    def _describe_inputs(self, billed: _Billed) -> object:
        """Return everything that the rows of `billed` depend on."""
        if isinstance(billed, FixedCharge):
            return billed, self._read_allocation_digests(billed.period)
        # A family's name does not depend on aliases.
        models = set() if billed.has_model_families else {line.model for line in billed.lines if line.model}
        commits = [self._commits[day] for day in list_ledger_days(self._lake, billed) if day in self._commits]
        return (
            replace(billed, is_settled=True),
            [self._resolve_model(billed, model) for model in sorted(models)],
            list(map(_get_commit_contents, commits)),
            (billed.is_net_of_credits or billed.can_include_purchases) and self._read_allocation_digests(billed.period),
        )

    def _read_allocation_digests(self, period: Period) -> list[str]:
        months = sorted(set(map(format_month, period.list_days())))
        records = (self._lake.read_record(get_allocated_key(month), MonthRecord) for month in months)
        return [record.inputs_digest for record in records if record]

    def _compare_bill(self, billed: _Billed) -> list[dict[str, Any]]:
        """Return the mart's rows for `billed`."""
        if isinstance(billed, FixedCharge):
            return [compare_fixed_charge(billed, self._sum_allocations(billed, *ALLOCATION_KINDS[billed.kind]))]
        ledger_rows = read_ledger_usage(self._lake, self._commits, billed).to_dicts()
        return compare_bill(billed, ledger_rows, self._list_fixed_amounts(billed), partial(self._resolve_model, billed))

    def _list_fixed_amounts(self, bill: BilledDay) -> list[Decimal]:
        """Return the sums of fixed costs that the total of `bill` can include. A purchase can be on another invoice."""
        amounts_usd = [self._sum_allocations(bill, "credit") if bill.is_net_of_credits else Decimal(0)]
        for kind in ALLOCATION_KINDS["purchase"] if bill.can_include_purchases else ():
            purchase_usd = self._sum_allocations(bill, kind)
            amounts_usd += [amount_usd + purchase_usd for amount_usd in amounts_usd]
        return amounts_usd

    def _sum_allocations(self, billed: _Billed, *kinds: str) -> Decimal:
        """Return the allocations of `kinds` for the provider and period of `billed`."""
        rows = self._allocations.read_days(billed.period.list_days())
        return Decimal(rows.filter(pl.col("kind").is_in(kinds), provider=billed.provider)["amount_usd"].sum())
