"""The order of the stages. The command line, the Python API and the DAGs change a lake only through `Job`.

Modules that load NumPy, PyArrow or Jinja are imported where they are used, so that a run with no new input is quick.
"""

from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from cacheledger.common.dates import list_month_days
from cacheledger.common.errors import CorruptFileError, InputError
from cacheledger.common.paths import StrPath, resolve_location
from cacheledger.lake.integrity.invalidation import check_marts
from cacheledger.lake.part_records import FileState
from cacheledger.orchestration.notes import describe_restatement
from cacheledger.orchestration.results import RunResult
from cacheledger.orchestration.stage_runner import StageRunner
from cacheledger.settings.bills import Bill
from cacheledger.settings.model import Settings
from cacheledger.stages.erase.eraser import ErasurePlan, plan_erasure, record_erasure
from cacheledger.stages.extract.listing import index_sources
from cacheledger.stages.extract.withdrawal import restore_files, withdraw_files
from cacheledger.stages.planning import LakeSnapshot
from cacheledger.stages.reconcile.collection import BillCollection, collect_bills, forget_bills
from cacheledger.stages.reconcile.fetching import KeyFinder, get_key_from_environment
from cacheledger.stages.timezone_change import check_timezone_change, record_timezone_change

if TYPE_CHECKING:
    from cacheledger.billing.close.closing import CloseResult
    from cacheledger.reporting.audit.inspection import Inspection
    from cacheledger.reporting.audit.verify import VerificationResult


class Job(StageRunner):
    """Runs the stages of each command in order."""

    def run_pipeline(
        self, paths: Iterable[StrPath] = (), first: date | None = None, last: date | None = None, *, force: bool = False
    ) -> RunResult:
        """Read `paths`, or else the configured sources; build the days `first` to `last`; and deliver the results.

        With `force`, the days that are up to date are also built.
        """
        paths = list(paths)
        if first and last and first > last:
            raise InputError(f"the range ends on {last}, before it starts on {first}")
        if not paths and not self.settings.sources and not self.lake.exists:
            raise InputError("nothing to read: name some logs, or run `cacheledger init` and list your sources")
        self.repair_lake()
        listing = self.list_files(paths, first, last)
        self.result.failures += listing.failures
        self.result.notes += listing.notes
        self.extract_files(listing.files)
        self.build_days(first, last, force=force)
        self.finalize_months(last)
        self.apply_retention()
        self.load_warehouse()
        self.notify_channels()
        return self.result

    def forget_files(self, paths: Iterable[StrPath], *, all_generations: bool = False) -> RunResult:
        """Withdraw the current generation, or else `all_generations`, of each file under `paths`, and rebuild."""
        self.repair_lake()
        old_snapshot = self.take_snapshot()
        states = withdraw_files(self.lake, self._get_stored_paths(paths), all_generations=all_generations)
        if not states:
            self.result.notes.append(
                "the current content is already forgotten; --all-generations forgets earlier content"
            )
        return self._restate_days("forgot", states, old_snapshot)

    def restore_files(self, paths: Iterable[StrPath]) -> RunResult:
        """Restore the rows that were forgotten from each file under `paths`, and rebuild their days."""
        self.repair_lake()
        self.replay_parts()
        old_snapshot = self.take_snapshot()
        return self._restate_days("restored", restore_files(self.lake, self._get_stored_paths(paths)), old_snapshot)

    def erase_label(
        self, label: str, value: str, confirm_plan: Callable[[ErasurePlan], bool] = lambda plan: True
    ) -> ErasurePlan | None:
        """Replace `value` of the label or tag `label` with a pseudonym in the lake, the warehouse and later logs.

        Returns:
            What was changed and kept, or None if `confirm_plan` declined it.
        """
        self.repair_lake()
        plan = plan_erasure(self.lake, self.settings, self.rate_catalog, label, value)
        if not confirm_plan(plan):
            return None
        self.replay_parts()  # the erasure keeps each part's digests, which must therefore be current
        record_erasure(self.lake, plan)
        self._complete_erasure()
        self.finalize_months()
        self.load_warehouse()
        return plan

    @classmethod
    def change_timezone(cls, settings: Settings, timezone: str) -> Self:
        """Change the lake of `settings` to `timezone` and rebuild its days from raw, without reading any log.

        Returns:
            The job that rebuilt the days.

        Raises:
            InputError: The lake cannot be changed, or the rates are invalid in `timezone`.
        """
        old_job = cls.open_existing(replace(settings, timezone=None))
        if old_job.lake.info.timezone != timezone:
            check_timezone_change(old_job.lake, settings, timezone)
            old_job.repair_lake(hash_all=True)
            old_job.replay_parts()
            if old_job.result.failures:
                raise CorruptFileError(f"the time zone was not changed: {old_job.result.failures[0]}")
            record_timezone_change(old_job.lake, settings, timezone)
        job = cls(replace(settings, timezone=timezone))
        job.result.notes += old_job.result.notes
        job.repair_lake()
        job.build_days()
        job.finalize_months()
        job.load_warehouse()
        return job

    def reconcile_bills(
        self,
        bills: list[Bill],
        first: date | None,
        last: date | None,
        find_key: KeyFinder = get_key_from_environment,
        now: datetime | None = None,
    ) -> BillCollection:
        """Store `bills` for the days `first` to `last`, and compare them with the ledger.

        `find_key` returns an account's admin key. `now`, by default the current time, determines which days the
        providers have finished reporting.
        """
        now = now or datetime.now(UTC)
        collection = collect_bills(self.lake, self.settings, self.rate_catalog, bills, first, last, find_key, now)
        self.result.failures += collection.failures
        self.finalize_months()
        return collection

    def forget_bills(self, provider: str, first: date | None, last: date | None) -> None:
        """Delete the stored bills of `provider` for the days `first` to `last`, with their reconciliation."""
        forget_bills(self.lake, provider, first, last)
        self.finalize_months()

    def close_month(
        self, month: str, *, accept_unpriced: bool = False, accept_rejected: bool = False, is_draft: bool = False
    ) -> CloseResult:
        """Close `month`, or only write its drafts if `is_draft`.

        `accept_unpriced` permits calls whose charge is unknown, and `accept_rejected` any number of rejected records.
        """
        from cacheledger.billing.close.closing import close_month
        from cacheledger.billing.close.readiness import CloseOverrides

        overrides = CloseOverrides(accept_unpriced, accept_rejected)
        days = list_month_days(month)
        # The closed months are the source of this month's corrections.
        check_marts(self.lake, list_month_days(min([month, *self.lake.list_closed_months()]))[0], days[-1])
        with self.lake.acquire_lock():
            listing = self.list_files([], days[0], days[-1])
            return close_month(self.take_snapshot(), listing, month, overrides, is_draft=is_draft)

    def verify_days(self, first: date | None, last: date | None, *, repair: bool = False) -> VerificationResult:
        """Compare the days `first` to `last` with a rebuild. If `repair`, mark what differs for the next run."""
        from cacheledger.reporting.audit.verify import mark_for_repair, verify_days

        verification = verify_days(self.take_snapshot(), first, last)
        if repair and verification.errors:
            mark_for_repair(self.lake, verification)
        return verification

    def inspect_files(self, paths: Iterable[StrPath]) -> Inspection:
        """Read and price the logs under `paths` in memory, and return what they contain. Nothing is written."""
        from cacheledger.reporting.audit.inspection import inspect_files

        sources = index_sources(self.settings)
        return inspect_files(self.list_files(paths), sources, self.rate_catalog, self.lake.info.timezone)

    def _get_stored_paths(self, paths: Iterable[StrPath]) -> list[str]:
        return [self.lake.pseudonymizer.replace_in_text(resolve_location(path)) for path in paths]

    def _restate_days(self, verb: str, states: list[FileState], old_snapshot: LakeSnapshot) -> RunResult:
        """Rebuild the days that `states` have left or entered since `old_snapshot`, and report them after `verb`."""
        old_commits = self.lake.read_commits()
        self.build_days()
        self.result.notes += describe_restatement(verb, states, old_snapshot, old_commits, self.result.published)
        self.finalize_months()
        self._update_expired_days()
        self.load_warehouse()
        return self.result
