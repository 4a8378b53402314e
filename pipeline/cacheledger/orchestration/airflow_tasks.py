"""The tasks of the daily DAG. Each calls `Job` or `DayBuilder`, and converts the outcome to an XCom value."""

import logging
from collections.abc import Callable
from datetime import date

from msgspec.structs import replace

from cacheledger.common.failures import Failure
from cacheledger.common.formatting import format_count, format_day_range, format_names
from cacheledger.lake.records import StagedBatch
from cacheledger.orchestration.asset_updates import (
    AssetMetadata,
    collect_mart_updates,
    describe_warehouse_load,
    start_tracking_marts,
)
from cacheledger.orchestration.file_shards import extract_shard, plan_shards
from cacheledger.orchestration.job import Job
from cacheledger.orchestration.task_values import DayBatch, FailureValue, FileShard, serialize_failures
from cacheledger.settings.bills import Bill
from cacheledger.settings.model import Settings
from cacheledger.stages.reconcile.fetching import get_key_from_environment

logger = logging.getLogger(__name__)

_MAX_LOGGED_FILES = 20


class DailyTasks:
    """The task implementations for one DAG run. Each task creates its own instance."""

    def __init__(self, settings: Settings, first: date | None, last: date) -> None:
        """Prepare to build the days `first` to `last` with `settings`. A `first` of None has no lower bound."""
        self._job = Job(replace(settings, workers=1))  # Airflow provides the parallelism
        self._first, self._last = first, last

    def plan_file_shards(self) -> list[FileShard]:
        """Divide the unread files among `extract` tasks. There is always one shard, which reports listing failures."""
        logger.info("Days of this run: %s to %s, in %s", self._first or "the earliest", self._last, self._job.lake.zone)
        self._job.repair_lake()
        start_tracking_marts(self._job.lake)
        listing = self._job.list_files([], self._first, self._last)
        files = self._job.take_snapshot().find_unread_files(listing.files)
        shards = plan_shards(self._job, files)
        logger.info("Found %s, %d with new content", format_count(len(listing.files), "file"), len(files))
        if files:
            logger.info("Files to read: %s", format_names([file.name for file in files], _MAX_LOGGED_FILES))
        self._job.result.notes += listing.notes
        self._report_outcome()
        return shards

    def extract_files(self, shard: FileShard) -> list[FailureValue]:
        """Read the files of `shard`, and return the failures."""
        listing = self._job.list_files([], self._first, self._last)
        extract_shard(self._job, shard, listing.files)
        listing_failures = listing.failures if shard["index"] == 0 else []
        return self._report_outcome(*listing_failures)

    def plan_day_batches(self, *, force: bool = False) -> tuple[list[DayBatch], list[FailureValue]]:
        """Replay outdated parts. Return the batches of days to build, and a failure for each unreadable raw file.

        With `force`, the days that are up to date are also built.
        """
        self._job.replay_parts()
        batches = self._job.create_day_builder().plan_batches(self._first, self._last, force=force)
        day_batches = [
            DayBatch(days=list(map(str, days)), name=format_day_range(days), staged_id=None) for days in batches
        ]
        return day_batches, self._report_outcome()

    def stage_batch(self, batch: DayBatch) -> DayBatch:
        """Price the days of `batch`, and return it with the id of its staged files."""
        staged_batch = self._job.create_day_builder().stage_batch(_parse_days(batch))
        self._report_outcome()
        return batch | {"staged_id": staged_batch.id if staged_batch else None}

    def validate_batch(self, batch: DayBatch) -> DayBatch:
        """Run the gate on the staged days of `batch`, and return `batch` for the next task."""
        if staged_batch := self._read_staged_batch(batch):
            self._job.create_day_builder().validate_batch(staged_batch)
        else:
            logger.info("No day of %s is staged", batch["name"])
        days = _parse_days(batch)
        self._report_outcome(*self._list_gate_failures(days[0], days[-1]))
        return batch

    def publish_batch(self, batch: DayBatch) -> list[FailureValue]:
        """Publish the days of `batch`, and return a failure for each failed check and unreadable raw file.

        A day that is not staged, or whose inputs changed after it was staged, is built again in this task, together
        with any stale day between two such days.
        """
        days = _parse_days(batch)
        pending_days = set(days)
        if staged_batch := self._read_staged_batch(batch):
            pending_days.difference_update(commit.day for commit in staged_batch.commits)
            pending_days.update(self._job.create_day_builder().publish_batch(staged_batch))
        if pending_days:
            self._job.build_days(min(pending_days), max(pending_days))
        logger.info("Published %d of %s", len(self._job.result.days), format_count(len(days), "day"))
        return self._report_outcome(*self._list_gate_failures(days[0], days[-1]))

    def finalize_months(self) -> None:
        """Update the reconciliation, monthly marts and alerts, which expect logs up to the run's last day."""
        self._job.finalize_months(self._last)

    def apply_retention(self) -> list[FailureValue]:
        """Expire old days, log the changes that expired days cannot take, and return the failures."""
        self._job.apply_retention()
        if not self._job.settings.retention_days:
            logger.info("No retention is configured")
        return self._report_outcome()

    def reconcile_bills(self, get_connection_password: Callable[[str], str | None]) -> list[FailureValue]:
        """Fetch the configured bills and return the failures. `get_connection_password` reads Airflow connections."""

        def find_key(bill: Bill) -> str | None:
            password = get_connection_password(bill.connection) if bill.connection else None
            return password or get_key_from_environment(bill)

        if self._job.settings.bills and self._job.lake.exists:
            self._job.reconcile_bills(self._job.settings.bills, self._first, self._last, find_key)
        else:
            logger.info("The lake does not exist" if self._job.settings.bills else "No bills are configured")
        return self._report_outcome()

    def load_warehouse(self) -> list[FailureValue]:
        """Load the warehouse, and return the failures."""
        self._job.load_warehouse()
        return self._report_outcome()

    def describe_warehouse_load(self) -> AssetMetadata | None:
        """Return the metadata of what `load_warehouse` has loaded, or None if that is nothing."""
        partitions = self._job.result.loaded_partitions
        return describe_warehouse_load(self._job.lake, partitions) if partitions else None

    def collect_mart_updates(self) -> dict[str, AssetMetadata]:
        """Return the metadata of each mart with a partition that was published since the last call."""
        updates = self._job.call_with_repair(lambda: collect_mart_updates(self._job.lake))
        for table, metadata in updates.items():
            row_counts = metadata["row_counts"]
            partition_count = format_count(len(row_counts), "partition")
            logger.info("%s: %s in %s", table, format_count(sum(row_counts.values()), "row"), partition_count)
        return updates

    def notify_channels(self) -> list[FailureValue]:
        """Send the notifications, and return the failures."""
        self._job.notify_channels()
        return self._report_outcome()

    def _report_outcome(self, *other_failures: Failure) -> list[FailureValue]:
        """Log the notes and failures of the job, and `other_failures`. Return all the failures."""
        failures = [*other_failures, *self._job.result.failures]
        for note in self._job.result.notes:
            logger.warning("Note: %s", note)
        for failure in failures:
            logger.error("%s", failure)
        return serialize_failures(failures)

    def _read_staged_batch(self, batch: DayBatch) -> StagedBatch | None:
        """Return the staged record of `batch`, or None if nothing was staged or an earlier attempt has published it."""
        staged_id = batch["staged_id"]
        return self._job.lake.read_record(StagedBatch(staged_id).key, StagedBatch) if staged_id else None

    def _list_gate_failures(self, first: date, last: date) -> list[Failure]:
        """Return a failure for each blocking check that a day from `first` to `last` failed, in any task."""
        return [
            Failure("validate", str(day), f"{day} failed its gate: {check}")
            for day, validation in self._job.lake.read_failed_validations().items()
            if first <= day <= last
            for check in validation.get_failed_checks("blocker")
        ]


def _parse_days(batch: DayBatch) -> list[date]:
    return list(map(date.fromisoformat, batch["days"]))
