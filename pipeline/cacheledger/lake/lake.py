"""Access to a lake. Every read and write of a lake's files goes through `Lake`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from typing import Self
from zoneinfo import ZoneInfo

import polars as pl

from cacheledger.common.errors import (
    ConcurrentUpdateError,
    CorruptFileError,
    ErasureConflictError,
    InputError,
    TimezoneConflictError,
)
from cacheledger.lake import keys
from cacheledger.lake.catalog.journal import append_changes, read_journal
from cacheledger.lake.catalog.model import Catalog
from cacheledger.lake.catalog.pseudonyms import pseudonymize_catalog, pseudonymize_project
from cacheledger.lake.catalog.relocation import relocate_catalog
from cacheledger.lake.catalog.repair import repair_catalog
from cacheledger.lake.erasures import ErasureRecord, make_erasure_record_error, read_erasure_record
from cacheledger.lake.files import REBUILD_REMEDY, LakeFiles
from cacheledger.lake.info import read_lake_info, recover_lake_info, write_lake_info
from cacheledger.lake.mart_scans import batch_files, scan_mart_files
from cacheledger.lake.migrations.old_catalog import read_old_catalog
from cacheledger.lake.migrations.old_files import migrate_files
from cacheledger.lake.part_records import Part, ProjectLocation
from cacheledger.lake.records import FORMAT_VERSION, CloseRecord, Commit, LakeInfo, Validation
from cacheledger.settings.model import Settings
from cacheledger.tables.contracts import get_contract
from cacheledger.tables.dimensions import find_name_error
from cacheledger.tables.registry import SchemaRegistry, get_bundled_marts

type Query = Callable[[pl.LazyFrame], pl.LazyFrame]

_PARQUET_ERRORS = (pl.exceptions.ComputeError, pl.exceptions.PanicException)
_LAKE_LOCK = "lake"


class CorruptPartError(CorruptFileError):
    """A file of `part` is missing or cannot be decoded."""

    part: Part  # assigned after construction, so that the exception can be pickled


def select_all_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Return `rows` unchanged. This is the default `Query`."""
    return rows


class Lake(LakeFiles):
    """A lake in a local directory or on object storage.

    Opening a lake writes nothing. It is created, or migrated to the current format version, by its first lock.

    Attributes:
        adopted_part_count: The number of raw files that this object has found missing from the catalog, and added.
        lock_timeout_seconds: How long to wait for a lock.
        pseudonymizer: Replaces the lake's erased values. Nothing is stored without applying it.
        is_info_lost: Whether `info` was recovered from other files, and has not been written to `lake.json` yet.
        lost_storage_part_ids: The parts whose cache storage events are known to be unreadable and not rebuildable.
    """

    def __init__(self, settings: Settings, schemas: SchemaRegistry | None = None) -> None:
        """Open the lake at `settings.lake`, whose marts have the contracts in `schemas` or else the bundled ones.

        Raises:
            InputError: The lake has a newer format version, or a time zone other than `settings.timezone`; or one of
                `settings.dimensions` has an invalid name.
        """
        super().__init__(settings.lake)
        self.project = ProjectLocation((settings.file or settings.lake).rpartition("/")[0], settings.lake)
        self._sources = settings.sources
        self._permits_pending_change = False
        self.load_erasures()
        self.adopted_part_count = 0
        self.lost_storage_part_ids: set[str] = set()
        self._configured_timezone = settings.timezone
        self.lock_timeout_seconds = settings.lock_timeout_minutes * 60
        self.info = LakeInfo(timezone=settings.timezone or "UTC")
        self._load_info()
        if settings.timezone not in (None, self.info.timezone):
            raise InputError(
                f"{self.location} has timezone {self.info.timezone}, but the settings have {settings.timezone}; "
                f"`cacheledger change-timezone` rebuilds its days in {settings.timezone}"
            )
        self.zone = ZoneInfo(self.info.timezone)

        marts = schemas.base_marts if schemas else get_bundled_marts()
        if settings.dimensions and (cause := find_name_error(settings.dimensions, marts)):
            raise settings.make_error("dimensions", 0, f"dimensions: {cause}")
        has_settings = settings.file or settings.dimensions
        self.schemas = SchemaRegistry(marts, settings.dimensions if has_settings else self.info.dimensions)

    @classmethod
    def open_existing(cls, settings: Settings) -> Self:
        """Return the lake at `settings.lake`, or raise `InputError` if it does not exist."""
        lake = cls(settings)
        lake.check_exists()
        return lake

    def check_exists(self) -> None:
        """Raise `InputError` if the lake has not been created."""
        if not self.exists:
            remedy = "name one with --lake or --config, or create it with `cacheledger run PATH`"
            raise InputError(f"there is no lake at {self.location}; {remedy}")

    @contextmanager
    def acquire_lock(self, name: str = _LAKE_LOCK) -> Iterator[None]:
        """Hold the lock `name` during the block. The default covers the catalog, marts and commits.

        Raises:
            ErasureConflictError: An erasure is pending, or was made after `pseudonymizer` was loaded.
            TimezoneConflictError: A change of the time zone is pending, or was made after the lake was opened.
        """
        if not self.exists or not self.checks_digests or self.is_info_lost:
            with self.store.acquire_lock(_LAKE_LOCK, self.lock_timeout_seconds):
                self._upgrade_format()
        with self.store.acquire_lock(name, self.lock_timeout_seconds):
            self.check_erasures()
            self.check_timezone()
            yield

    def load_erasures(self) -> ErasureRecord:
        """Set `pseudonymizer` from the stored record, and return that record."""
        record = read_erasure_record(self)
        self.pseudonymizer = record.pseudonymizer
        self.project = pseudonymize_project(self.project, self.pseudonymizer)
        return record

    def check_erasures(self) -> None:
        """Raise `ErasureConflictError` unless the files of the lake and `pseudonymizer` have the same erasures."""
        record = read_erasure_record(self)
        if record.pseudonymizer != self.pseudonymizer or (record.is_pending and not self._permits_pending_change):
            raise ErasureConflictError(
                f"an erasure in {self.location} is unfinished, or is newer than this command; "
                "`cacheledger run` completes it"
            )

    def check_timezone(self) -> None:
        """Raise `TimezoneConflictError` unless the files of the lake are in `zone`. Update `info.previous_timezone`."""
        with suppress(CorruptFileError):  # the next job to open the lake recovers it
            info = read_lake_info(self) or self.info
            self.info.previous_timezone = info.previous_timezone
            if info.timezone != self.zone.key or (info.previous_timezone and not self._permits_pending_change):
                raise TimezoneConflictError(
                    f"a change of {self.location} to timezone {info.timezone} is unfinished, or is newer than this "
                    "command; `cacheledger run` completes it"
                )

    @contextmanager
    def permit_pending_change(self) -> Iterator[None]:
        """Permit writes during the block although an erasure or a time zone change is pending, to complete it."""
        self._permits_pending_change = True
        try:
            yield
        finally:
            self._permits_pending_change = False

    def _load_info(self) -> None:
        """Set `info`, `exists` and `checks_digests` from the stored lake, if there is one."""
        try:
            stored_info = read_lake_info(self)
        except CorruptFileError:
            if self.has_file(keys.OLD_CATALOG_KEY) or not any(self.list_files(keys.CATALOG_DIRECTORY)):
                raise
            stored_info = None
        self.is_info_lost = False
        if not stored_info and not self.has_file(keys.OLD_CATALOG_KEY):
            stored_info = recover_lake_info(self, self._configured_timezone)
            self.is_info_lost = stored_info is not None
        self.exists = stored_info is not None
        self.info = stored_info or self.info
        is_old_format = (
            self.info.format_version < FORMAT_VERSION if stored_info else self.has_file(keys.OLD_CATALOG_KEY)
        )
        self.checks_digests = not is_old_format

    def _upgrade_format(self) -> None:
        """Create or migrate the lake, unless another run has done so. The caller holds the lake's lock."""
        self._load_info()
        if not self.checks_digests:
            migrate_files(self, read_old_catalog(self, self.project, self._sources))
        if not self.exists or not self.checks_digests or self.is_info_lost:
            write_lake_info(self, LakeInfo(timezone=self.info.timezone, dimensions=self.schemas.dimensions))
            self.delete_files(keys.OLD_CATALOG_KEY)
            self._load_info()

    # The catalog

    def read_catalog(self) -> Catalog:
        """Return the catalog, which is empty for a new lake.

        Raises:
            CorruptFileError: The catalog is corrupt, or is missing from a lake with published days. Treating it as
                empty would delete those days.
        """
        if not self.checks_digests:
            self._load_info()  # another run can have migrated the lake
        if not self.checks_digests:
            return read_old_catalog(self, self.project, self._sources)
        journal = read_journal(self)
        if not journal.keys and any(self.list_files(keys.COMMITS_DIRECTORY)):
            journal = read_journal(self)  # another run can have created the lake since
            if not journal.keys:
                raise CorruptFileError(
                    f"{self.location}/{keys.CATALOG_DIRECTORY} is missing; `cacheledger run` rebuilds it"
                )
        if not journal.is_intact:
            raise self.make_corruption_error(keys.CATALOG_DIRECTORY)
        return relocate_catalog(journal.build_catalog(), self.project)

    @contextmanager
    def edit_catalog(self) -> Iterator[Catalog]:
        """Yield the catalog under the lake's lock, and store its changes if the block succeeds.

        The catalog is first repaired from the raw files, if it is missing, corrupt or older than they are.
        """
        with self.acquire_lock():
            journal = read_journal(self)
            catalog = relocate_catalog(journal.build_catalog(), self.project)
            erasure_count = len(self.pseudonymizer.erasures)
            if catalog.erasure_count > erasure_count:
                raise make_erasure_record_error(self)
            self.adopted_part_count += repair_catalog(self, catalog, self.project, self.zone.key)
            if catalog.erasure_count < erasure_count:
                pseudonymize_catalog(catalog, self.pseudonymizer)
            yield catalog
            append_changes(self, journal, catalog)

    def add_parts(self, catalog: Catalog, parts: list[Part]) -> None:
        """Move the staged raw files of `parts` into `raw/` in order, and add them to the `catalog` being edited."""
        for part in parts:
            self.move_file(part.staged_key, part.raw_key)
        catalog.parts += parts

    def discard_parts(self, parts: Iterable[Part]) -> None:
        """Delete the files of `parts`, which were written and not added."""
        self.delete_files(*(key for part in parts for key in (part.staged_key, *part.keys)))

    # JSON records

    def read_commits(self) -> dict[date, Commit]:
        """Return the commit of each published day."""
        return {commit.day: commit for commit in self.read_records(keys.COMMITS_DIRECTORY, Commit)}

    def read_failed_validations(self) -> dict[date, Validation]:
        """Return the validation of each day whose latest build failed the gate."""
        validations = self.read_records(keys.FAILED_VALIDATIONS_DIRECTORY, Validation)
        return {validation.day: validation for validation in validations}

    def list_closed_months(self) -> list[str]:
        """Return the months that have a partition in the `statements` mart or a manifest, in calendar order."""
        closed_keys = [
            *(entry.key for entry in self.list_files(keys.get_mart_directory("statements"))),
            *(entry.key for entry in self.list_files(keys.CLOSES_DIRECTORY) if keys.is_close_copy_key(entry.key)),
        ]
        return sorted({keys.parse_month(key) for key in closed_keys} - {""})

    def read_closes(self) -> list[CloseRecord]:
        """Return the record of each closed month, in the order in which the months were closed."""
        record_keys = [keys.get_close_key(month, "close.json") for month in self.list_closed_months()]
        records = [self.decode_record(key, self.read_closed_file(key), CloseRecord) for key in record_keys]
        return sorted(records, key=lambda record: record.number)

    def read_closed_file(self, key: str) -> bytes:
        """Return the content of the file `key` of a closed month. Raise `CorruptFileError` if it is missing."""
        try:
            return self.read_file(key)
        except FileNotFoundError:
            raise CorruptFileError(f"{self.location}/{key} is missing; `cacheledger run` restores it") from None

    # Parquet tables

    def read_raw(self, part: Part, query: Query = select_all_rows) -> pl.DataFrame:
        """Return the result of `query` on the raw rows of `part`."""
        with self._detect_corrupt_part(part, part.raw_error_message):
            rows = self.scan_parquet(part.raw_key)
            return query(get_contract("raw").add_missing_columns(rows)).collect()

    def read_usage(self, part: Part, query: Query = select_all_rows) -> pl.DataFrame:
        """Return the result of `query` on the usage rows of `part`."""
        with self._detect_corrupt_part(part, f"{part.usage_key} is corrupt or missing; {REBUILD_REMEDY}"):
            rows = self.scan_parquet(part.usage_key)
            if part.shared_columns:
                shared_rows = self.scan_parquet(part.raw_key).select(part.shared_columns)
                rows = pl.concat([rows, shared_rows], how="horizontal")
            return query(get_contract("usage").add_missing_columns(rows)).collect()

    def read_storage_events(self, part: Part) -> pl.DataFrame:
        """Return the cache storage events of `part`."""
        message = f"{part.storage_events_key} is corrupt or missing; {REBUILD_REMEDY}"
        with self._detect_corrupt_part(part, message):
            return self.scan_parquet(part.storage_events_key).collect()

    def read_mart(self, table: str, partitions: Iterable[date | str], columns: list[str] | None = None) -> pl.DataFrame:
        """Return `columns`, or all columns, of those `partitions` of `table` that exist.

        Each file is read in one request, so a concurrent replacement cannot mix two versions.
        """
        frames = [self.schemas.marts[table].create_empty().select(columns or pl.all())]
        with self.detect_corruption(keys.get_mart_directory(table)):
            frames += (rows.select(columns or pl.all()).collect() for rows in self._iter_scans(table, partitions))
        return pl.concat(frames)

    def query_mart(self, table: str, partitions: Iterable[date | str], query: Query) -> Iterator[pl.DataFrame]:
        """Yield the result of `query` on each batch of the existing `partitions` of `table`, in chunks.

        A batch has one or more whole partitions. The first chunk is the result on an empty table, so that there is
        always a frame with the result's schema.
        """
        yield query(self.schemas.marts[table].create_empty().lazy()).collect()
        with self.detect_corruption(keys.get_mart_directory(table)):
            for rows in self._iter_scans(table, partitions):
                yield from query(rows).collect_batches()

    def _iter_scans(self, table: str, partitions: Iterable[date | str]) -> Iterator[pl.LazyFrame]:
        """Yield a scan of each batch of those `partitions` of `table` that exist."""

        def iter_contents() -> Iterator[bytes]:
            for partition in partitions:
                with suppress(FileNotFoundError):
                    yield self.read_file(keys.get_mart_key(table, partition))

        for contents in batch_files(iter_contents(), len):
            yield scan_mart_files(self.schemas.marts[table], contents)

    @contextmanager
    def detect_corruption(self, description: str) -> Iterator[None]:
        """Convert a Parquet decoding error in the block to a `CorruptFileError` that names `description`."""
        try:
            yield
        except _PARQUET_ERRORS:
            raise self.make_corruption_error(description) from None

    @contextmanager
    def _detect_corrupt_part(self, part: Part, message: str) -> Iterator[None]:
        """Convert a failed read of `part` to a `CorruptPartError` with `message`, unless another run replaced it."""
        try:
            yield
        except (FileNotFoundError, CorruptFileError, *_PARQUET_ERRORS) as error:
            if isinstance(error, FileNotFoundError) and part not in self.read_catalog().parts:
                raise ConcurrentUpdateError(f"{self.location}/{part.raw_key} was replaced by another run") from None
            corruption = CorruptPartError(f"{self.location}/{message}")
            corruption.part = part
            raise corruption from None
