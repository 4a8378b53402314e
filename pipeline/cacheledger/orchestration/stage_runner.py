"""The stages, bound to one lake. `Job` runs them in order, and each task of the DAG runs some.

Modules that load NumPy, PyArrow or Jinja are imported where they are used, so that a run with no new input is quick.
"""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Self

from cacheledger.common.errors import CorruptFileError
from cacheledger.common.failures import Failure
from cacheledger.common.fingerprints import compute_fingerprint
from cacheledger.common.formatting import format_count
from cacheledger.common.paths import StrPath
from cacheledger.delivery.notify.notifier import check_notify_settings, notify_channels
from cacheledger.delivery.warehouse.loader import load_warehouse
from cacheledger.lake.close_repair import repair_closes
from cacheledger.lake.integrity.checks import ALL_FILES
from cacheledger.lake.lake import Lake
from cacheledger.orchestration.day_builder import DayBuilder
from cacheledger.orchestration.notes import describe_rewrites
from cacheledger.orchestration.recovery import Recovery
from cacheledger.orchestration.results import ProgressCallback, RunResult
from cacheledger.orchestration.retention import expire_overdue_days, update_expired_days
from cacheledger.settings.model import Settings
from cacheledger.settings.pseudonyms import pseudonymize_settings
from cacheledger.stages.alerts.budget_limits import check_budgets
from cacheledger.stages.alerts.registry import check_alert_settings
from cacheledger.stages.erase.eraser import complete_erasure
from cacheledger.stages.extract.listing import Listing, SourceFile, index_sources, list_source_files
from cacheledger.stages.finalize import finalize_months
from cacheledger.stages.planning import LakeSnapshot, load_rate_catalog
from cacheledger.stages.schema_changes import apply_schema_changes
from cacheledger.stages.timezone_change import complete_timezone_change
from cacheledger.stages.validate.suites import check_expectations
from cacheledger.tables.registry import SchemaRegistry

logger = logging.getLogger(__name__)


def _ignore_progress(stage: str, completed: int, total: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


class StageRunner:
    """Runs single stages on one lake, and accumulates their outcomes in `result`."""

    def __init__(
        self,
        settings: Settings,
        on_progress: ProgressCallback = _ignore_progress,
        schemas: SchemaRegistry | None = None,
    ) -> None:
        """Open the lake of `settings` and check the settings and rates. Nothing is written.

        Args:
            settings: The loaded settings.
            on_progress: Receives the progress of extract, price, validate and publish.
            schemas: The mart contracts. By default, the bundled ones.

        Raises:
            InputError: The settings or rates are invalid.
        """
        self._original_settings = settings
        self.lake = Lake(settings, schemas)
        self.result = RunResult(settings.lake)
        self._on_progress = on_progress
        self._apply_erasures()
        self.result.notes += self.rate_catalog.dimensions.check_columns()
        check_alert_settings(settings)
        check_budgets(settings, self.lake, self.rate_catalog)
        check_notify_settings(settings)
        if self._has_unchecked_expectations():
            check_expectations(settings, self.lake.schemas.daily_marts)

    @classmethod
    def open_existing(cls, settings: Settings) -> Self:
        """Return a job for `settings`, or raise `InputError` if its lake does not exist."""
        job = cls(settings)
        job.lake.check_exists()
        return job

    def repair_lake(self, *, hash_all: bool = False) -> None:
        """Migrate the lake, complete its pending changes, repair its catalog and closes, and mark its invalid files.

        Only files with a new version are hashed, unless `hash_all` is set.
        """
        self.result.notes += complete_timezone_change(self.lake)
        self._complete_erasure()
        self._recovery.repair_catalog()
        if self.lake.exists and self.lake.list_closed_months():
            with self.lake.acquire_lock():
                repair = repair_closes(self.lake)
            self.result.notes += repair.notes
            self.result.failures += [entry for entry in repair.failures if entry not in self.result.failures]
        self._recovery.check_files(ALL_FILES if hash_all else ())

    def call_with_repair[T](self, step: Callable[[], T]) -> T:
        """Return the result of `step`. If it reads a corrupt file, hash every file, rebuild, and call it again."""
        try:
            return step()
        except CorruptFileError as error:
            logger.warning("%s", error)
        self.repair_lake(hash_all=True)
        self.replay_parts()
        self.create_day_builder().build_invalid_days()
        self._update_months()
        return step()

    def list_files(self, paths: Iterable[StrPath] = (), first: date | None = None, last: date | None = None) -> Listing:
        """List the files under `paths`, or else under the configured sources, for the days `first` to `last`."""
        return list_source_files(self.lake, self._original_settings, list(paths), first, last)

    def extract_files(self, files: list[SourceFile]) -> None:
        """Read the new content of `files` into raw and usage parts."""
        unread_files = self.take_snapshot().find_unread_files(files)
        if not unread_files:
            logger.info("No source file has new content")
            return
        from cacheledger.stages.extract.extraction import extract_files

        extraction = extract_files(
            self.lake,
            unread_files,
            index_sources(self.settings),
            self.settings.workers,
            on_progress=partial(self._on_progress, "extract"),
        )
        self.result.files_read += extraction.file_count
        self.result.records_read += extraction.record_count
        self.result.failures += extraction.failures
        if unrecognized_files := extraction.unrecognized_files:
            file_count = format_count(len(unrecognized_files), "file")
            self.result.notes.append(f"skipped {file_count} in no known format, such as {unrecognized_files[0]}")
        if extraction.rewritten_ids:
            self.result.notes += describe_rewrites(self.take_snapshot(), extraction.rewritten_ids)

    def replay_parts(self) -> None:
        """Normalize again the parts with withdrawn rows, invalid files, or changed settings or dialects."""
        self._recovery.replay_parts()

    def take_snapshot(self) -> LakeSnapshot:
        """Return a snapshot of the lake's current catalog."""
        return LakeSnapshot(self.lake, self.settings, self.rate_catalog)

    def create_day_builder(self) -> DayBuilder:
        """Return a builder that starts from a new snapshot and reports to this job's result."""
        return DayBuilder(self.take_snapshot(), self._recovery, self.result, self._on_progress)

    def build_days(self, first: date | None = None, last: date | None = None, *, force: bool = False) -> None:
        """Replay outdated parts, then build the missing and stale days from `first` to `last`, or all if `force`."""
        self.replay_parts()
        builder = self.create_day_builder()
        builder.build_days(first, last, force=force)
        self.rate_catalog = builder.snapshot.rate_catalog  # the builder reloads rates that change during a build

    def finalize_months(self, last_requested_day: date | None = None) -> None:
        """Update the reconciliation, monthly marts and alerts, which expect logs up to `last_requested_day`."""
        self._recovery.check_files_once()
        self.call_with_repair(lambda: self._update_months(last_requested_day))

    def apply_retention(self) -> None:
        """Expire the days that are older than `retention_days`, and report the new changes to all expired days."""
        if self.settings.retention_days:
            expire_overdue_days(self.take_snapshot(), self.list_files, self.result)
        self._update_expired_days()

    def load_warehouse(self) -> None:
        """Copy changed partitions to the warehouse, if one is configured."""
        load = partial(load_warehouse, self.lake, self.settings, self.result.add_loaded_partition)
        self.result.failures.extend(self.call_with_repair(load))

    def notify_channels(self) -> None:
        """Send each configured channel the alerts that changed since its last notification."""
        self.result.failures.extend(self.call_with_repair(lambda: notify_channels(self.lake, self.settings)))

    def _update_months(self, last_requested_day: date | None = None) -> None:
        """Finalize the months, and check the files that this job has written, so that the next one hashes none."""
        apply_schema_changes(self.lake)
        months = finalize_months(self.lake, self.settings, self.rate_catalog, last_requested_day)
        self.result.months = sorted({*self.result.months, *months})
        self._recovery.check_files()

    def _complete_erasure(self) -> None:
        """Complete any pending erasure, and apply the erasures that were made since this job was created."""
        old_pseudonymizer = self.lake.pseudonymizer
        for key in complete_erasure(self.lake):
            message = f"{self.lake.location}/{key} is corrupt, and can hold the erased value; restore or delete it"
            self.result.failures.append(Failure("erase", key, f"{message}, and erase again"))
        if self.lake.pseudonymizer != old_pseudonymizer:
            self._apply_erasures()

    def _apply_erasures(self) -> None:
        """Set the settings and rates, in which each erased value of the lake is replaced by its pseudonym."""
        self.settings = pseudonymize_settings(self._original_settings, self.lake.pseudonymizer)
        self.rate_catalog = load_rate_catalog(self.lake, self.settings)
        self._recovery = Recovery(self.lake, self.settings, self.result, self.extract_files)

    def _update_expired_days(self) -> None:
        if self.lake.read_expired_days():
            update_expired_days(self.take_snapshot(), self.result)
            self._recovery.check_files()  # the purge replaces parts

    def _has_unchecked_expectations(self) -> bool:
        """Return whether the configured expectations have gated no day yet. Checking them costs a slow import."""
        if not self.settings.expectations:
            return False
        with suppress(CorruptFileError):  # a run replaces a corrupt commit
            accepted_digests = {commit.expectations_digest for commit in self.lake.read_commits().values()}
            return compute_fingerprint(self.settings.expectations) not in accepted_digests
        return True
