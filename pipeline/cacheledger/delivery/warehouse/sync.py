"""Incremental synchronization of the warehouse with the lake.

Each month is one transaction, so its daily tables, monthly tables and alerts change together or not at all.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, override

import polars as pl

from cacheledger.common.dates import format_month
from cacheledger.common.fingerprints import compute_fingerprint
from cacheledger.common.formatting import format_count
from cacheledger.delivery.warehouse.postgres import Database, InvalidWarehouseError
from cacheledger.delivery.warehouse.summaries import BUDGETS, FRESHNESS, SUMMARY_TABLES, build_freshness_rows
from cacheledger.lake.keys import get_mart_key
from cacheledger.lake.lake import Lake
from cacheledger.lake.mart_files import copy_to_directory, list_mart_files
from cacheledger.lake.mart_scans import scan_mart_files
from cacheledger.lake.records import Commit
from cacheledger.settings.model import Settings
from cacheledger.stages.alerts.budgets import compute_budget_usage
from cacheledger.stages.finalize import finalize_months
from cacheledger.stages.planning import LakeSnapshot, load_rate_catalog
from cacheledger.storage.temporary_directory import LockedTemporaryDirectory
from cacheledger.tables.contracts import Column, Contract
from cacheledger.tables.pseudonyms import pseudonymize_rows

logger = logging.getLogger(__name__)

_LOADED_PARTS = Contract(
    "loaded_parts",
    about="The version of each loaded partition. Delete all rows to reload everything.",
    columns={
        "part": Column("text", "`table/partition`, or `table/` for the table's definition.", required=True),
        "version": Column("text", "Changes when the partition or definition changes.", required=True),
        "lake": Column("text", "The location of the source lake.", required=True),
    },
)
_INVALID_VERSION = ""  # differs from every real version, which forces a reload
_INSERT_CHUNK_ROWS = 100_000


class _TablePartition(NamedTuple):
    """One day or month of a table. An empty `value` denotes the table's definition."""

    table: str
    value: str

    @property
    def month(self) -> str:
        return self.value[: len("YYYY-MM")]

    @override
    def __str__(self) -> str:
        return f"{self.table}/{self.value}"


class _TargetState:
    """The partitions that the warehouse must contain to match a snapshot of the lake."""

    def __init__(self, snapshot: LakeSnapshot, tables: dict[str, Contract]) -> None:
        """Compute the summary tables of `snapshot`, and the version of each partition of `tables`."""
        self._lake = lake = snapshot.lake
        self.commits = snapshot.commits
        self._summary_rows = {
            _TablePartition(FRESHNESS.name, str(row["day"][0])): row
            for row in build_freshness_rows(snapshot).iter_slices(1)
        }
        for month in {format_month(day) for day in snapshot.commits}:
            costs = lake.read_mart("tenant_monthly", [month], ["tenant", "total_cost_usd"])
            budget_rows = compute_budget_usage(snapshot, month, costs.rename({"total_cost_usd": "cost_usd"}))
            self._summary_rows[_TablePartition(BUDGETS.name, month)] = budget_rows
        self.versions = {partition: compute_fingerprint(rows.rows()) for partition, rows in self._summary_rows.items()}
        for table in tables.keys() & lake.schemas.marts.keys():
            # The lake keeps closed statements unchanged, so their erased values are replaced when they are loaded.
            version_suffix = (
                f" {len(lake.pseudonymizer.erasures)}" if table == "statements" and lake.pseudonymizer else ""
            )
            for value, file in list_mart_files(lake, table).items():
                self.versions[_TablePartition(table, value)] = file.version + version_suffix

    def list_changed_partitions(self, loaded_versions: dict[_TablePartition, str]) -> list[_TablePartition]:
        """Return the partitions that were added, changed or removed relative to `loaded_versions`."""
        partitions = {*loaded_versions, *self.versions}
        return [partition for partition in partitions if loaded_versions.get(partition) != self.versions.get(partition)]

    def stage_partitions(
        self, partitions: Iterable[_TablePartition], directory: Path
    ) -> dict[_TablePartition, pl.LazyFrame]:
        """Return the rows of each of `partitions` that exists in the lake.

        Mart files are copied to `directory`, so that the lake's lock is not held while a slow database loads them.
        """
        frames = {}
        for partition in partitions:
            if partition in self._summary_rows:
                frames[partition] = self._summary_rows[partition].lazy()
            elif partition in self.versions:
                path = copy_to_directory(self._lake, get_mart_key(partition.table, partition.value), directory)
                frames[partition] = scan_mart_files(self._lake.schemas.marts[partition.table], [path])
                if partition.table == "statements":
                    frames[partition] = pseudonymize_rows(frames[partition].collect(), self._lake.pseudonymizer).lazy()
        return frames


def sync_warehouse(
    lake: Lake, settings: Settings, database: Database, on_load: Callable[[str, str], None]
) -> list[str]:
    """Replace the partitions in `database` that differ from `lake`. `settings` supplies the budgets and table choice.

    `on_load` receives the table and the day or month of each partition whose replacement is committed.

    Returns:
        An error message for each month that was skipped because the publishing of one of its days was interrupted.
    """
    tables = {table.name: table for table in (*lake.schemas.marts.values(), *SUMMARY_TABLES)}
    enabled_tables = {
        name: table for name, table in tables.items() if name != "request_costs" or settings.warehouse.request_costs
    }
    rate_catalog = load_rate_catalog(lake, settings)
    with lake.acquire_lock("warehouse"), LockedTemporaryDirectory() as directory:
        recorded_versions = _migrate_tables(database, lake, enabled_tables)
        # A disabled table's partitions are included, so they are deleted rather than left to become stale.
        loaded_versions = {
            partition: version for partition, version in recorded_versions.items() if partition.table in tables
        }
        initial_state = _TargetState(LakeSnapshot(lake, settings, rate_catalog), enabled_tables)
        if not initial_state.list_changed_partitions(loaded_versions):
            logger.info("The warehouse schema %s is up to date", database.schema)
            return []

        finalize_months(lake, settings, rate_catalog)  # another run may have published a day since this one finalized
        with lake.acquire_lock():
            state = _TargetState(LakeSnapshot(lake, settings, rate_catalog), enabled_tables)
            dirty_days_by_month = {
                format_month(day): day for day, commit in state.commits.items() if not commit.is_intact
            }
            # A month that another run has published to since `initial_state` is loaded by that run when it finishes.
            skipped_months = {*_find_changed_months(initial_state.commits, state.commits), *dirty_days_by_month}
            changed_partitions = state.list_changed_partitions(loaded_versions)
            partitions = [partition for partition in changed_partitions if partition.month not in skipped_months]
            frames = state.stage_partitions(partitions, Path(directory))

        partitions.sort(key=attrgetter("month", "table", "value"))
        for month, group in groupby(partitions, attrgetter("month")):
            versions = {partition: state.versions.get(partition) for partition in group}
            _replace_partitions(database, tables, versions.keys(), frames)
            _record_versions(database, lake, versions)
            lake.store.check_locks()
            database.commit_transaction()
            for partition in versions:
                on_load(partition.table, partition.value)
            logger.info(
                "Loaded %s of %s into the warehouse schema %s",
                format_count(len(versions), "changed partition"),
                month,
                database.schema,
            )
    return [
        f"{month} was not loaded, as the publishing of {day} was interrupted"
        for month, day in dirty_days_by_month.items()
    ]


def _find_changed_months(old_commits: dict[date, Commit], new_commits: dict[date, Commit]) -> set[str]:
    """Return the months with a day whose commit differs between `old_commits` and `new_commits`."""
    return {format_month(day) for day in {*old_commits, *new_commits} if old_commits.get(day) != new_commits.get(day)}


def _migrate_tables(database: Database, lake: Lake, tables: dict[str, Contract]) -> dict[_TablePartition, str]:
    """Define each of `tables` that is new or has a changed contract, and return the loaded partitions' versions."""
    if not database.has_table(_LOADED_PARTS):
        database.define_table(_LOADED_PARTS)
    versions = _read_versions(database, lake)
    for name, table in tables.items():
        definition = _TablePartition(name, "")
        definition_version = compute_fingerprint(table, list(table.columns))
        is_missing = not database.has_table(table)  # a user may have dropped it after it was loaded
        if is_missing or versions.get(definition) != definition_version:
            if is_missing or database.drop_removed_dimensions(table):
                invalidated = {partition: _INVALID_VERSION for partition in versions if partition.table == name}
                versions |= invalidated
                _record_versions(database, lake, invalidated)
            database.define_table(table)
            _record_versions(database, lake, {definition: definition_version})
            database.commit_transaction()  # one per table, to avoid a deadlock with a query that reads two tables
    database.commit_transaction()
    return {partition: version for partition, version in versions.items() if partition.value}


def _replace_partitions(
    database: Database,
    tables: dict[str, Contract],
    partitions: Iterable[_TablePartition],
    frames: dict[_TablePartition, pl.LazyFrame],
) -> None:
    """Delete `partitions`, which are sorted by table, and insert the rows of those that are in `frames`."""
    for name, group in groupby(partitions, attrgetter("table")):
        table = tables[name]
        table_partitions = list(group)
        if database.has_table(table):
            database.delete_rows(table, str(table.partition), (partition.value for partition in table_partitions))
        if table_frames := [frames[partition] for partition in table_partitions if partition in frames]:
            for chunk in pl.concat(table_frames).collect_batches(chunk_size=_INSERT_CHUNK_ROWS):
                database.insert_rows(table, chunk)


def _read_versions(database: Database, lake: Lake) -> dict[_TablePartition, str]:
    """Return the versions in `loaded_parts`. Raise `InvalidWarehouseError` if they are not those of `lake`."""
    versions = {}
    for name, version, source_location in database.read_rows(_LOADED_PARTS):
        if source_location != lake.location:
            raise InvalidWarehouseError(
                f"schema {database.schema} holds the lake {source_location}. Set another [warehouse] schema or, if "
                f"the lake has moved, UPDATE {database.schema}.{_LOADED_PARTS.name} SET lake = '{lake.location}'"
            )
        versions[_TablePartition(*name.split("/"))] = version
    return versions


def _record_versions(database: Database, lake: Lake, versions: Mapping[_TablePartition, str | None]) -> None:
    """Write `versions` to `loaded_parts`. A version of None deletes the partition's row."""
    database.delete_rows(_LOADED_PARTS, "part", map(str, versions))
    rows = [(str(partition), version, lake.location) for partition, version in versions.items() if version is not None]
    database.insert_rows(_LOADED_PARTS, pl.DataFrame(rows, _LOADED_PARTS.schema, orient="row"))
