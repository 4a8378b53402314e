"""The steps that take missing and stale days through price, validate and publish."""

import logging
from collections.abc import Callable
from datetime import date

from cacheledger.common.errors import ConcurrentUpdateError
from cacheledger.lake.lake import CorruptPartError
from cacheledger.lake.records import StagedBatch, Validation
from cacheledger.orchestration.recovery import Recovery
from cacheledger.orchestration.results import ProgressCallback, RunResult
from cacheledger.stages.aggregate.staging import stage_days
from cacheledger.stages.normalize.day_index import count_rows
from cacheledger.stages.planning import LakeSnapshot
from cacheledger.stages.publish import mark_days_current, publish_batch
from cacheledger.stages.validate.gate import validate_batch

logger = logging.getLogger(__name__)

_MAX_ATTEMPTS = 5


class DayBuilder:
    """Plans, stages, validates and publishes batches of days.

    `build_days` runs the four steps in one process, and the DAG runs each as a task. Every step that reads parts
    recovers from errors through `_run_with_recovery`.
    """

    def __init__(
        self, snapshot: LakeSnapshot, recovery: Recovery, result: RunResult, on_progress: ProgressCallback
    ) -> None:
        """Start from `snapshot`. `recovery` repairs parts; outcomes go to `result`, and progress to `on_progress`."""
        self.snapshot = snapshot
        self._recovery, self._result, self._on_progress = recovery, result, on_progress
        self._priced_count = self._total_count = 0

    def build_days(self, first: date | None, last: date | None, *, force: bool = False) -> None:
        """Build the days that `plan_batches` returns, and each again if its inputs change during the build."""
        for _ in range(_MAX_ATTEMPTS):
            superseded_days = []
            for days in self.plan_batches(first, last, force=force):
                if batch := self.stage_batch(days):
                    self.validate_batch(batch)
                    superseded_days += self.publish_batch(batch)
            if not superseded_days:
                return
            self.snapshot = self.snapshot.reload_inputs()
        self._result.notes.append("some days kept receiving logs while they were built; the next run builds them")

    def build_invalid_days(self) -> None:
        """Build only the days that have a corrupt or missing file."""
        unchanged_commits, expired_commits = self._result.unchanged, self._result.expired
        self.build_days(date.max, date.max)
        published_days = set(self._result.days)
        self._result.expired = expired_commits
        self._result.unchanged = [commit for commit in unchanged_commits if commit.day not in published_days]

    def plan_batches(self, first: date | None, last: date | None, *, force: bool = False) -> list[list[date]]:
        """Return the days from `first` to `last` that need a build, and any with an invalid file, in batches.

        With `force`, an up-to-date day also needs a build, unless it has expired or this run has published it.
        A day is omitted if it has already failed the gate in this run, or if it depends on unreadable raw rows.
        """
        day_states = self._run_with_recovery(lambda: self.snapshot.list_day_states(first, last))
        current_days = [entry.day for entry in day_states if entry.state == "built"]
        mark_days_current(self.snapshot, current_days)
        published_days = set(self._result.days)
        unchanged_days = [day for day in current_days if day not in published_days]
        self._result.unchanged = [] if force else [self.snapshot.commits[day] for day in unchanged_days]
        self._result.expired = [self.snapshot.commits[entry.day] for entry in day_states if entry.state == "expired"]

        pending_days = {entry.day for entry in day_states if entry.is_pending}
        pending_days.update(unchanged_days if force else ())
        pending_days |= {day for day, commit in self.snapshot.commits.items() if commit.invalid_keys}
        days = sorted(pending_days - {*self._result.failed_days, *self._recovery.find_blocked_days(self.snapshot)})
        self._priced_count, self._total_count = 0, sum(count_rows(self.snapshot.parts_by_day, day) for day in days)
        logger.info("Days to build: %s", ", ".join(map(str, days)) or "none")
        return list(self.snapshot.split_into_batches(days))

    def stage_batch(self, days: list[date]) -> StagedBatch | None:
        """Price `days` and write their marts to staging. Return None if all depend on unreadable raw rows."""

        def stage_unblocked_days() -> StagedBatch | None:
            unblocked_days = sorted(set(days) - self._recovery.find_blocked_days(self.snapshot))
            return stage_days(self.snapshot, unblocked_days, self._report_priced_calls) if unblocked_days else None

        return self._run_with_recovery(stage_unblocked_days)

    def validate_batch(self, batch: StagedBatch) -> None:
        """Run the gate on `batch`, which sets its `passed_days`, and write the Data Docs of each day that fails."""
        self._report_progress("validate")
        validations = validate_batch(self.snapshot.lake, batch, self.snapshot.settings.expectations)
        self._result.validations += validations
        for validation in validations:
            if not validation.passed:
                self._write_data_docs(validation)

    def publish_batch(self, batch: StagedBatch) -> list[date]:
        """Publish the passed days of `batch`, and return those that must be built again instead."""
        self._report_progress("publish")
        commits = self._run_with_recovery(lambda: publish_batch(self.snapshot, batch))
        self._result.add_published(commits)
        return sorted(set(batch.passed_days) - {commit.day for commit in commits})

    def _run_with_recovery[T](self, step: Callable[[], T]) -> T:
        """Return the result of `step`, repeating it on a new snapshot after a corrupt part or a concurrent update."""
        conflict_count = 0
        while True:
            try:
                return step()
            except CorruptPartError as error:
                self._recovery.rebuild_corrupt_part(error)
            except ConcurrentUpdateError:
                conflict_count += 1
                if conflict_count == _MAX_ATTEMPTS:
                    raise
            self.snapshot = self.snapshot.reload_inputs()

    def _write_data_docs(self, validation: Validation) -> None:
        """Write the Data Docs of `validation`. An error is only a note, so that it cannot hide the gate's result."""
        try:
            from cacheledger.stages.validate.data_docs import write_data_docs  # it imports Jinja

            self._result.data_docs[validation.day] = write_data_docs(self.snapshot.lake, validation)
        except Exception as error:  # Great Expectations' errors have no common base class
            self._result.notes.append(f"the Data Docs of {validation.day} were not written: {error!r}")

    def _report_priced_calls(self, call_count: int) -> None:
        self._priced_count += call_count
        self._report_progress("price")

    def _report_progress(self, stage: str) -> None:
        self._on_progress(stage, self._priced_count, self._total_count)
