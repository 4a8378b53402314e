"""Planning: find the days whose inputs no longer match their commit."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property
from typing import Literal, NamedTuple

import polars as pl

from cacheledger.common.dates import ONE_DAY, get_day_start
from cacheledger.common.fingerprints import BUILD_VERSION, compute_fingerprint
from cacheledger.lake.expired import read_expiries, read_remnants
from cacheledger.lake.lake import CorruptPartError, Lake
from cacheledger.lake.records import Commit
from cacheledger.rates.model_rates import CallModelKey
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.settings.model import Settings
from cacheledger.stages.cache_analysis.analyzer import compute_lookback_digests
from cacheledger.stages.cache_analysis.timeline import Timeline
from cacheledger.stages.expired.changes import ChangeDetector, IgnoredChanges
from cacheledger.stages.expired.usage import RetainedUsageReader, index_parts_by_day
from cacheledger.stages.extract.change_detection import filter_unread_files
from cacheledger.stages.extract.listing import SourceFile, index_sources
from cacheledger.stages.normalize.day_index import collect_kinds, count_records, count_rows, select_distant_parts
from cacheledger.stages.normalize.deduplication import CHUNK_ROWS, CallDeduplicator
from cacheledger.stages.normalize.parts import find_outdated_parts
from cacheledger.stages.price.cache_storage import split_storage_by_day
from cacheledger.stages.price.quote_cache import QuoteCache
from cacheledger.tables.contracts import get_contract

# Must never change: closed months store input digests, to distinguish late logs from other causes of a correction.
_INPUTS_SEED = 3
_MAX_BATCH_DAYS = 400


class DayState(NamedTuple):
    """Whether a day is published and up to date. `reason` says why not, or what an expired day lacks."""

    day: date
    state: Literal["built", "stale", "failed", "missing", "expired"]
    reason: str = ""

    @property
    def is_pending(self) -> bool:
        """Whether the day needs a build."""
        return self.state not in ("built", "expired")


class LakeSnapshot:
    """A lake's catalog and commits at one time, with the settings and rates that its days are built with."""

    def __init__(self, lake: Lake, settings: Settings, rate_catalog: RateCatalog) -> None:
        """Read the catalog of `lake`. Its days are compared with `settings` and `rate_catalog`."""
        self.lake, self.settings, self.rate_catalog = lake, settings, rate_catalog
        self.catalog = lake.read_catalog()
        self.sources = self.catalog.resolve_sources(index_sources(settings))
        self.expectations_digest = compute_fingerprint(settings.expectations)
        self.expired = read_expiries(lake)  # read after the catalog, which loses a day's rows only once it has expired
        self.parts_by_day = index_parts_by_day(self.catalog.parts, self.expired)
        self.usage = RetainedUsageReader(lake, self.catalog.generations, self.parts_by_day, self.expired)

    def reload_inputs(self) -> LakeSnapshot:
        """Return a new snapshot, with the current catalog and rate files."""
        return LakeSnapshot(self.lake, self.settings, load_rate_catalog(self.lake, self.settings))

    @cached_property
    def commits(self) -> dict[date, Commit]:
        """The commit of each published day."""
        return self.lake.read_commits() | {day: entry.commit for day, entry in self.expired.items()}

    @cached_property
    def storage_by_day(self) -> dict[date, pl.DataFrame]:
        """The explicit caches that exist on each day. A cache that expires in the future accrues only up to today."""
        parts = (part for part in self.catalog.parts if part.id not in self.lake.lost_storage_part_ids)
        frames = [self.lake.read_storage_events(part) for part in parts if part.has_storage_events]
        expired_days = [day for day, entry in self.expired.items() if entry.expiry.has_storage_events]
        frames += read_remnants(self.lake, expired_days, "storage_events")
        if not frames:
            return {}
        events = pl.concat([get_contract("storage_events").create_empty(), *frames], how="diagonal")
        last_logged_day = max(events["logged_at"].dt.date())
        horizon = max(datetime.now(self.lake.zone).date(), last_logged_day + ONE_DAY)
        return split_storage_by_day(events, self.lake.zone, horizon)

    @cached_property
    def _has_undated_calls(self) -> bool:
        return "undated" in collect_kinds(self.parts_by_day, self.parts_by_day)

    @cached_property
    def _change_detector(self) -> ChangeDetector:
        return ChangeDetector(self.rate_catalog, self.sources, self.catalog.generations)

    def find_ignored_changes(self, day: date) -> IgnoredChanges:
        """Return the changes to the inputs of the expired `day` since it was built."""
        return self._change_detector.find_changes(self.expired[day], self.lake.zone, self.get_dimension_digests(day))

    def count_day_records(self, day: date) -> int:
        """Return the number of records on `day`."""
        return count_records(self.parts_by_day, day)

    def is_empty(self, day: date) -> bool:
        """Return whether `day` has neither records nor cache storage."""
        return day not in self.parts_by_day and day not in self.storage_by_day

    def find_unread_files(self, files: list[SourceFile]) -> list[SourceFile]:
        """Return those of `files` that the next run would read."""
        return filter_unread_files(files, self.catalog, self.sources)

    def get_day_bounds(self, day: date) -> tuple[datetime, datetime]:
        """Return the start and the exclusive end of `day` in the lake's time zone."""
        return get_day_start(day, self.lake.zone), get_day_start(day + ONE_DAY, self.lake.zone)

    def get_inputs_digest(self, day: date) -> str:
        """Return the digest of the rows and cache storage of `day`."""
        storage_csv = self.storage_by_day[day].write_csv() if day in self.storage_by_day else None
        return compute_fingerprint(_INPUTS_SEED, self._list_part_digests(day), storage_csv)

    def get_adjacent_digest(self, day: date) -> str:
        """Return the digests of the rows of the day before `day`, of the day after, and of any distant rows.

        Distant rows are those that can be duplicates of the calls of `day` because either has no time of its own.
        """
        digest = self._get_rows_digest(day - ONE_DAY) + self._get_rows_digest(day + ONE_DAY)
        if self._has_undated_calls and (distant_parts := select_distant_parts(self.parts_by_day, [day])):
            digests = (statistics.digest for entries in distant_parts.values() for _, statistics in entries)
            digest += compute_fingerprint(sorted(digests))
        return digest

    def get_rates_digest(self, day: date, models: Iterable[CallModelKey]) -> str:
        """Return the digest of the rates of `models` that are effective on `day`."""
        return self.rate_catalog.compute_digest(models, *self.get_day_bounds(day))

    def get_dimension_digests(self, day: date) -> dict[str, str]:
        """Return a digest of the source of each dimension on `day`, by name."""
        return self.rate_catalog.dimensions.compute_digests(*self.get_day_bounds(day))

    def has_adjacent_changes(self, day: date) -> bool:
        """Return whether the rows in the adjacent digest of the published `day` changed after its commit."""
        return self.commits[day].adjacent_digest != self.get_adjacent_digest(day)

    def get_stale_reason(self, commit: Commit) -> str | None:
        """Return why `commit` is stale, or None if its inputs are unchanged. Adjacent days are not compared."""
        if commit.day in self.expired:
            return "it has expired"
        if commit.invalid_keys:
            return f"{commit.invalid_keys[0]} is corrupt or missing"
        if commit.is_dirty:
            return "its publishing was interrupted"
        if commit.inputs_digest != self.get_inputs_digest(commit.day):
            return "its logs, or how they are read, changed"
        if commit.build_version != BUILD_VERSION:
            return "another version of cacheledger built it"
        if reason := self.get_edit_reason(commit):
            return reason
        if commit.expectations_digest != self.expectations_digest:
            return "the expectations changed"
        return None

    def get_edit_reason(self, commit: Commit) -> str | None:
        """Return which of the rate tables or dimensions have changed since `commit` was built, or None."""
        day_bounds = self.get_day_bounds(commit.day)
        if commit.rates_digest != self.get_rates_digest(commit.day, commit.models):
            return "its rates changed"
        if commit.owners_digest != self.rate_catalog.owners.compute_digest(*day_bounds):
            return "its owners changed"
        if commit.selector_ids != self.rate_catalog.list_selector_ids(commit.day):
            return "the calls that its fixed costs select changed"
        if commit.dimension_digests != self.get_dimension_digests(commit.day):
            return "its dimensions changed"
        if commit.markups_digest != self.rate_catalog.markups.compute_digest(*day_bounds):
            return "its markups changed"
        return None

    def list_day_states(self, first: date | None = None, last: date | None = None) -> list[DayState]:
        """Return the state of each day from `first` to `last` that has records, cache storage or a commit."""
        known_days = {*self.parts_by_day, *self.storage_by_day, *self.commits}
        days = sorted(day for day in known_days if (first or date.min) <= day <= (last or date.max))
        stale_reasons = self._find_stale_days([day for day in days if day in self.commits and day not in self.expired])
        failed_validations = self.lake.read_failed_validations()

        def get_day_state(day: date) -> DayState:
            if day in self.expired:
                return DayState(day, "expired", self.find_ignored_changes(day).description)
            if day in self.commits and day not in stale_reasons:
                return DayState(day, "built")
            if day in failed_validations:
                return DayState(day, "failed", str(failed_validations[day].get_failed_checks("blocker")[0]))
            if day in stale_reasons:
                return DayState(day, "stale", stale_reasons[day])
            return DayState(day, "missing", "not built yet")

        return list(map(get_day_state, days))

    def load_timeline(self, days: list[date]) -> Timeline:
        """Price the calls of `days`, and return them in order of time on each cache."""
        deduplicator = CallDeduplicator(self.usage, self.parts_by_day, days)
        return Timeline(deduplicator, QuoteCache(self.rate_catalog)).load_calls()

    def split_into_batches(self, days: Iterable[date]) -> Iterator[list[date]]:
        """Split `days` into batches of at most `CHUNK_ROWS` rows. A larger day is a batch of its own."""
        batch: list[date] = []
        batch_row_count = 0
        for day in days:
            row_count = count_rows(self.parts_by_day, day)
            if batch and (batch_row_count + row_count > CHUNK_ROWS or len(batch) >= _MAX_BATCH_DAYS):
                yield batch
                batch, batch_row_count = [], 0
            batch.append(day)
            batch_row_count += row_count
        if batch:
            yield batch

    def _find_stale_days(self, published_days: list[date]) -> dict[date, str]:
        """Return the reason for each of `published_days` that is stale. The checks that read rows come last."""
        reasons = {day: reason for day in published_days if (reason := self.get_stale_reason(self.commits[day]))}
        outdated_days = {day for part in find_outdated_parts(self.catalog.parts, self.sources) for day in part.days}
        reasons |= dict.fromkeys(outdated_days.intersection(published_days), "how its logs are read changed")

        # New rows on another day matter only if they may be duplicates of this day's calls,
        candidates = [day for day in published_days if day not in reasons and self.has_adjacent_changes(day)]
        digests = self._compute_in_batches(candidates, self._compute_duplicates_digests)
        for day in candidates:
            if digests.get(day) != self.commits[day].duplicates_digest:
                reasons[day] = "logs of a nearby day changed"

        # or if they are on the previous day and change the causes of this day's cache misses.
        candidates = [day for day in candidates if day not in reasons and self._has_previous_day_changes(day)]
        digests = self._compute_in_batches(candidates, lambda days: compute_lookback_digests(self.load_timeline(days)))
        for day in candidates:
            if digests.get(day) != self.commits[day].lookback_digest:
                reasons[day] = "logs of the previous day changed"
        return reasons

    def _compute_in_batches(
        self, days: list[date], compute_digests: Callable[[list[date]], dict[date, str]]
    ) -> dict[date, str]:
        """Apply `compute_digests` to `days` in batches.

        A batch with a corrupt part has no digests. Its days are then stale, and their build repairs the part.
        """
        digests: dict[date, str] = {}
        for batch in self.split_into_batches(days):
            with suppress(CorruptPartError):
                digests |= compute_digests(batch)
        return digests

    def _compute_duplicates_digests(self, days: list[date]) -> dict[date, str]:
        return CallDeduplicator(self.usage, self.parts_by_day, days).duplicates_digests

    def _has_previous_day_changes(self, day: date) -> bool:
        return not self.commits[day].adjacent_digest.startswith(self._get_rows_digest(day - ONE_DAY))

    def _get_rows_digest(self, day: date) -> str:
        return compute_fingerprint(self._list_part_digests(day))

    def _list_part_digests(self, day: date) -> list[str]:
        digests = sorted(statistics.digest for _, statistics in self.parts_by_day.get(day, ()))
        version_count = self.usage.count_versions(day)  # a rename can change which rows are replaced
        return [*digests, str(version_count)] if version_count else digests


def load_rate_catalog(lake: Lake, settings: Settings) -> RateCatalog:
    """Return the rates of `settings`, in the time zone and with the erasures and dimensions of `lake`."""
    return RateCatalog(settings.rates, lake.zone, lake.pseudonymizer, lake.schemas.dimensions)
