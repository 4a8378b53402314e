"""Rebuild days from their raw rows in a temporary lake, and compare them with the published files."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

from msgspec.structs import replace

from cacheledger.common.dates import format_month
from cacheledger.lake.close_repair import find_invalid_close_files
from cacheledger.lake.erasures import ErasureRecord
from cacheledger.lake.expired import write_expiry
from cacheledger.lake.integrity.checks import ALL_FILES, Defect, FileChecker, find_corrupt_files
from cacheledger.lake.integrity.inventory import Inventory
from cacheledger.lake.keys import (
    CHECKED_VERSIONS_KEY,
    ERASURES_KEY,
    EXPIRED_DIRECTORY,
    MARTS_DIRECTORY,
    WITHDRAWN_DIRECTORY,
    get_allocated_key,
    get_commit_key,
    get_mart_key,
    get_month_key,
    parse_month,
)
from cacheledger.lake.lake import Lake
from cacheledger.lake.mart_files import list_mart_files
from cacheledger.lake.part_records import Part
from cacheledger.lake.records import MonthRecord
from cacheledger.reporting.audit.checksums import (
    READ_ERRORS,
    TableChecksum,
    compute_frame_checksum,
    compute_parquet_checksum,
    describe_difference,
)
from cacheledger.stages.aggregate.staging import stage_days
from cacheledger.stages.finalize import build_month_files
from cacheledger.stages.normalize.parts import replay_part
from cacheledger.stages.planning import LakeSnapshot
from cacheledger.storage.temporary_directory import LockedTemporaryDirectory


@dataclass
class VerificationResult:
    """The differences between a lake and its rebuild.

    Attributes:
        verified_days: The built days in the range.
        skipped_days: The stale, failed and missing days in the range, which the next run builds.
        expired_days: The expired days in the range. Only the digests of their files are checked.
        errors: A message for each file that differs, is corrupt or is missing.
        invalid_keys: The files that are missing or have the wrong digest, on any day.
        invalid_days: The days whose marts must be rebuilt.
        invalid_months: The months whose monthly marts and alerts must be recomputed.
        invalid_part_ids: The parts that must be normalized again. Corrupt raw rows cannot be rebuilt, so they appear
            only in `errors`.
    """

    verified_days: list[date] = field(default_factory=list)
    skipped_days: list[date] = field(default_factory=list)
    expired_days: list[date] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    invalid_keys: set[str] = field(default_factory=set)
    invalid_days: set[date] = field(default_factory=set)
    invalid_months: set[str] = field(default_factory=set)
    invalid_part_ids: set[str] = field(default_factory=set)


def verify_days(snapshot: LakeSnapshot, first: date | None, last: date | None) -> VerificationResult:
    """Compare the parts, days and months of `snapshot` from `first` to `last` with a rebuild from raw rows."""
    defects = _hash_files(snapshot.lake)
    # A part with corrupt storage events makes the states of the days unknown, and is reported below.
    snapshot.lake.lost_storage_part_ids |= {
        part.id for part in snapshot.catalog.parts if part.storage_events_key in defects
    }
    day_states = snapshot.list_day_states(first, last)
    result = VerificationResult(
        verified_days=[entry.day for entry in day_states if entry.state == "built"],
        skipped_days=[entry.day for entry in day_states if entry.is_pending],
        expired_days=[entry.day for entry in day_states if entry.state == "expired"],
    )
    # The parts of skipped days are verified too, because a corrupt part can be the reason that a day is not built.
    days = {entry.day for entry in day_states}
    undated_days = snapshot.catalog.undated_days
    parts = [
        part
        for part in snapshot.catalog.parts
        if part.has_storage_events or part.find_dependent_days(undated_days) & days
    ]

    with LockedTemporaryDirectory() as directory:
        timezone, dimensions = snapshot.lake.info.timezone, snapshot.lake.schemas.dimensions
        settings = replace(snapshot.settings, lake=directory, timezone=timezone, dimensions=dimensions)
        temporary_lake = Lake(settings, snapshot.lake.schemas)
        temporary_lake.write_record(ERASURES_KEY, ErasureRecord(snapshot.lake.pseudonymizer))
        temporary_lake.load_erasures()
        rebuilt_parts: list[Part] = []
        blocked_days: set[date] = set()  # those that depend on unreadable raw rows
        for part in parts:
            if new_parts := _verify_part(snapshot, part, temporary_lake, result):
                rebuilt_parts += new_parts
            elif not part.withdrawals or part.raw_key in defects:
                blocked_days |= part.find_dependent_days(undated_days)
        with temporary_lake.edit_catalog() as catalog:
            _copy_expired_days(snapshot, temporary_lake, defects)
            catalog.update_generations(snapshot.catalog.generations.values())
            temporary_lake.add_parts(catalog, rebuilt_parts)

        temporary_snapshot = LakeSnapshot(temporary_lake, settings, snapshot.rate_catalog)
        rebuildable_days = [day for day in result.verified_days if day not in blocked_days]
        for batch_days in temporary_snapshot.split_into_batches(rebuildable_days):
            _verify_daily_marts(snapshot.lake, temporary_snapshot, batch_days, result)

        pending_months = set(map(format_month, result.skipped_days))
        # A month can have fixed costs and no calls.
        months = list_mart_files(snapshot.lake, "fixed_cost_daily", first, last).keys() - pending_months
        for month in sorted({*months, *map(format_month, [*result.verified_days, *result.expired_days])}):
            if not any(key.startswith(MARTS_DIRECTORY) and parse_month(key) == month for key in defects):
                _verify_month(snapshot, month, temporary_lake, result)

    named_keys = {error.partition(" ")[0] for error in result.errors}
    result.errors += [f"{key} is {defect}" for key, defect in defects.items() if key not in named_keys]
    result.invalid_keys = set(defects)
    result.errors += [
        f"{key} is corrupt or missing; `cacheledger run` restores it" for key in find_invalid_close_files(snapshot.lake)
    ]
    return result


def mark_for_repair(lake: Lake, result: VerificationResult) -> None:
    """Mark the invalid parts, days and months of `result` as stale in `lake`, so that the next run rebuilds them.

    No published file is changed. The next run finds `result.invalid_keys` by itself, and reads only valid files.
    """
    with lake.edit_catalog() as catalog:
        for index, part in enumerate(catalog.parts):
            if part.id in result.invalid_part_ids and result.invalid_keys.isdisjoint(part.keys):
                catalog.parts[index] = replace(part, normalizer_digest="")
        for day, commit in lake.read_commits().items():
            if day in result.invalid_days and result.invalid_keys.isdisjoint(commit.file_digests):
                lake.write_record(get_commit_key(day), replace(commit, is_dirty=True))
        for month in result.invalid_months:
            for key in (get_allocated_key(month), get_month_key(month)):
                if record := lake.read_record(key, MonthRecord):
                    lake.write_record(key, MonthRecord(month, "", dict.fromkeys(record.file_digests, "")))
        lake.delete_files(CHECKED_VERSIONS_KEY)  # the next run then hashes every file


def _hash_files(lake: Lake) -> dict[str, Defect]:
    """Hash every file of `lake` except those of closed months, and return the defect of each invalid one, by key."""
    if not lake.checks_digests:
        return {}
    checker = FileChecker(lake, ALL_FILES)
    defects = checker.find_defects(Inventory(lake))
    if defects:
        with lake.acquire_lock():  # another run can have been replacing them
            defects = checker.find_defects(Inventory(lake))
    for directory in (WITHDRAWN_DIRECTORY, EXPIRED_DIRECTORY):
        defects |= find_corrupt_files(lake, directory)
    return defects | dict.fromkeys(lake.read_catalog().unreadable_keys, Defect.CORRUPT)


def _copy_expired_days(snapshot: LakeSnapshot, temporary_lake: Lake, defects: dict[str, Defect]) -> None:
    """Copy the expired days of `snapshot`, on which other days depend, to `temporary_lake`, except `defects`."""
    for commit, expiry in snapshot.expired.values():
        write_expiry(temporary_lake, commit, expiry)
    for entry in snapshot.lake.list_files(EXPIRED_DIRECTORY):
        if entry.key.endswith(".parquet") and entry.key not in defects:
            temporary_lake.store.write(entry.key, snapshot.lake.read_file(entry.key))


def _verify_part(snapshot: LakeSnapshot, part: Part, temporary_lake: Lake, result: VerificationResult) -> list[Part]:
    """Replay `part` into `temporary_lake`, add any differences to `result`, and return the rebuilt parts."""
    source = snapshot.catalog.sources[part.source]
    try:
        rebuilt_parts = replay_part(snapshot.lake, part, source, {}, target_lake=temporary_lake)
    except READ_ERRORS:
        result.errors.append(part.raw_error_message)
        return []
    for rebuilt_part in rebuilt_parts:
        if part.needs_replay or rebuilt_part.normalizer_digest != part.normalizer_digest:
            continue  # the part is expected to differ, and the next run replays it
        if errors := _compare_part(snapshot.lake, part, temporary_lake, rebuilt_part):
            result.errors += errors
            result.invalid_part_ids.add(part.id)
    return rebuilt_parts


def _compare_part(lake: Lake, part: Part, temporary_lake: Lake, rebuilt_part: Part) -> list[str]:
    """Return a message for each usage or storage event file of `part` that differs from that of `rebuilt_part`."""
    expected_usage = compute_frame_checksum(temporary_lake.read_usage(rebuilt_part))
    errors = [
        describe_difference(part.usage_key, lambda: compute_frame_checksum(lake.read_usage(part)), expected_usage)
    ]
    if part.has_storage_events and rebuilt_part.has_storage_events:
        errors.append(_compare_file(lake, part.storage_events_key, temporary_lake, rebuilt_part.storage_events_key))
    return [error for error in errors if error]


def _verify_daily_marts(
    lake: Lake, temporary_snapshot: LakeSnapshot, days: list[date], result: VerificationResult
) -> None:
    """Stage `days` from `temporary_snapshot`, and add each daily mart file of `lake` that differs to `result`."""
    temporary_lake = temporary_snapshot.lake
    batch = stage_days(temporary_snapshot, days)
    for day in days:
        for mart in lake.schemas.daily_marts:
            rebuilt_key = batch.get_table_key(mart.name, day)
            if error := _compare_file(lake, get_mart_key(mart.name, day), temporary_lake, rebuilt_key):
                result.errors.append(error)
                result.invalid_days.add(day)
    temporary_lake.delete_directory(batch.directory)


def _verify_month(snapshot: LakeSnapshot, month: str, temporary_lake: Lake, result: VerificationResult) -> None:
    """Recompute the files of `month` from the published days into `temporary_lake`, and add differences to `result`."""
    if any(format_month(day) == month for day in result.invalid_days):
        result.invalid_months.add(month)  # its files were computed from the invalid days
        return
    try:
        files = build_month_files(snapshot.lake, snapshot.settings, snapshot.rate_catalog, month)
    except READ_ERRORS:
        result.errors.append(f"the tables of {month} cannot be rebuilt, because a day outside this range is corrupt")
        return
    for key, content in files.items():
        temporary_lake.write_file(key, content)
        if error := _compare_file(snapshot.lake, key, temporary_lake, key):
            result.errors.append(error)
            result.invalid_months.add(month)


def _compare_file(lake: Lake, key: str, temporary_lake: Lake, rebuilt_key: str) -> str | None:
    """Return an error message unless the file `key` of `lake` has the rows of `rebuilt_key` of `temporary_lake`."""
    with suppress(*READ_ERRORS):  # identical files need no decoding
        if lake.checks_digests and lake.read_digest(key) == temporary_lake.read_digest(rebuilt_key):
            return None
    return describe_difference(key, lambda: _read_checksum(lake, key), _read_checksum(temporary_lake, rebuilt_key))


def _read_checksum(lake: Lake, key: str) -> TableChecksum:
    with lake.open_parquet(key) as file:
        return compute_parquet_checksum(file)
