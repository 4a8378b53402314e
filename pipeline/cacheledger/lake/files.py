"""The files and JSON records of a lake. Writing a file adds its digest, and reading it checks that digest."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import IO

import msgspec
import polars as pl

from cacheledger.common.errors import CorruptFileError
from cacheledger.lake import digests, keys
from cacheledger.lake.records import CloseBackup, CloseManifest
from cacheledger.storage.base import FileEntry
from cacheledger.storage.stores import open_store

REBUILD_REMEDY = "`cacheledger run` rebuilds it; if it does not, run `cacheledger verify --repair` first"

_RESTORE_REMEDY = "restore it from a backup"
# What to do about an invalid file that a run cannot rebuild, by the start of its key.
_REMEDIES = {
    keys.RAW_DIRECTORY: f"{_RESTORE_REMEDY}, or delete it to publish its days without the rows that no log still has",
    keys.WITHDRAWN_DIRECTORY: f"{_RESTORE_REMEDY}, or delete it to give up its forgotten rows",
    keys.BILLS_DIRECTORY: f"{_RESTORE_REMEDY}, or delete it and run `cacheledger reconcile` for its month again",
    keys.LAKE_INFO_KEY: f"{_RESTORE_REMEDY}, or delete it and set `timezone` to the lake's",
    "catalog.json": _RESTORE_REMEDY,
}


class LakeFiles:
    """The files under `location`. A method that returns content raises `CorruptFileError` if its digest is wrong.

    Attributes:
        store: Access to the same files without digests.
        checks_digests: False for a lake in a format that has none.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self.store = open_store(location, keys.is_durable_key)
        self.checks_digests = True
        self._manifests_by_month: dict[str, CloseManifest] = {}

    def has_file(self, key: str) -> bool:
        """Return whether the file `key` exists."""
        return self.store.stat(key) is not None

    def list_files(self, directory: str) -> Iterator[FileEntry]:
        """Yield every file under `directory`, in no particular order."""
        return self.store.walk(directory)

    def read_expired_days(self) -> set[date]:
        """Return the days whose per-call data is deleted. Their rollups and commits cannot be rebuilt."""
        return {day for entry in self.list_files(keys.EXPIRED_DIRECTORY) if (day := keys.parse_expired_day(entry.key))}

    def read_file(self, key: str) -> bytes:
        """Return the content of the file `key`."""
        return self._check_content(key, self.store.read(key))

    def read_files(self, file_keys: Iterable[str]) -> list[bytes]:
        """Return the content of each of `file_keys`, in order."""
        file_keys = list(file_keys)
        return list(map(self._check_content, file_keys, self.store.read_many(file_keys), strict=True))

    @contextmanager
    def open_parquet(self, key: str) -> Iterator[IO[bytes]]:
        """Yield a seekable stream of one version of the Parquet file `key`."""
        with self.store.open(key) as file:
            self._check_stream(key, file)
            yield file

    def scan_parquet(self, key: str) -> pl.LazyFrame:
        """Return a lazy scan of the Parquet file `key`, which must not be replaced during the scan."""
        return self.store.scan_parquet(key, lambda file: self._check_stream(key, file))

    def read_digest(self, key: str) -> str:
        """Return a digest of the content of the Parquet or JSON file `key`."""
        if key.endswith(".json"):
            return digests.compute_content_digest(self.read_file(key))
        with self.open_parquet(key) as file:
            return digests.read_parquet_digest(file)

    def write_file(self, key: str, content: bytes) -> None:
        """Atomically replace the file `key` with `content`."""
        self.store.write(key, digests.add_digest(key, content) if keys.has_embedded_digest(key) else content)

    @contextmanager
    def create_parquet(self, key: str) -> Iterator[Path]:
        """Yield a local path, whose Parquet content becomes the file `key` if the block succeeds."""
        with self.store.create_file(key) as path:
            yield path
            with path.open("r+b") as file:
                digests.add_parquet_digest(file)

    def move_file(self, source_key: str, target_key: str) -> None:
        """Atomically replace the file `target_key` with the file `source_key`."""
        self.store.move(source_key, target_key)

    def delete_files(self, *file_keys: str) -> None:
        """Delete those of `file_keys` that exist."""
        self.store.delete(*file_keys)

    def delete_directory(self, directory: str) -> None:
        """Delete every file under `directory`."""
        self.delete_files(*(entry.key for entry in self.list_files(directory)))

    def read_record[T](self, key: str, record_type: type[T]) -> T | None:
        """Return the JSON file `key` decoded as `record_type`, or None if it does not exist."""
        try:
            return self.decode_record(key, self.store.read(key), record_type)
        except FileNotFoundError:
            return None

    def read_records[T](self, directory: str, record_type: type[T]) -> list[T]:
        """Return every JSON file under `directory` decoded as `record_type`, in key order."""
        contents = self.read_unchecked_records(directory)
        return [self.decode_record(key, content, record_type) for key, content in contents.items()]

    def read_unchecked_records(self, directory: str) -> dict[str, bytes]:
        """Return the content of every JSON file under `directory` for `decode_record`, by key, in key order."""
        while True:
            entries = sorted(entry for entry in self.list_files(directory) if entry.key.endswith(".json"))
            with suppress(FileNotFoundError):  # another run deleted a record after the listing
                return dict(zip((entry.key for entry in entries), self.store.read_entries(entries), strict=True))

    def decode_record[T](self, key: str, content: bytes, record_type: type[T]) -> T:
        """Check the digest of `content`, which was read from `key`, and decode it as `record_type`."""
        return self.decode_content(key, content, lambda content: msgspec.json.decode(content, type=record_type))

    def decode_content[T](self, key: str, content: bytes, decode: Callable[[bytes], T]) -> T:
        """Check the digest of `content`, which was read from `key`, and return the result of `decode` on it."""
        try:
            return decode(self._check_content(key, content))
        except msgspec.DecodeError, UnicodeError:
            raise self.make_corruption_error(key) from None

    def write_record(self, key: str, record: msgspec.Struct) -> None:
        """Atomically replace the file `key` with `record` as JSON."""
        self.write_file(key, msgspec.json.encode(record))

    def read_close_manifest(self, month: str) -> CloseManifest | None:
        """Return the manifest of `month`, from its backup if necessary, or None if neither is valid."""
        if month not in self._manifests_by_month:
            with suppress(CorruptFileError):
                if manifest := self.read_record(keys.get_close_key(month, "manifest.json"), CloseManifest):
                    self._manifests_by_month[month] = manifest
        if month not in self._manifests_by_month:
            with suppress(CorruptFileError):
                if backup := self.read_record(keys.get_close_key(month, "backup.json"), CloseBackup):
                    self._manifests_by_month[month] = CloseManifest.from_backup(backup)
        return self._manifests_by_month.get(month)

    def make_corruption_error(self, key: str, defect: str = "corrupt") -> CorruptFileError:
        """Return the error for the file `key`, which is `defect`, with the remedy for its directory."""
        remedy = next((remedy for prefix, remedy in _REMEDIES.items() if key.startswith(prefix)), REBUILD_REMEDY)
        return CorruptFileError(f"{self.location}/{key} is {defect}; {remedy}")

    def _check_content(self, key: str, content: bytes) -> bytes:
        """Return `content`, which was read from `key`, if its digest is valid."""
        if self.checks_digests and keys.has_embedded_digest(key) and not digests.has_valid_digest(key, content):
            raise self.make_corruption_error(key)
        if keys.is_closed_key(key) and (manifest := self.read_close_manifest(keys.parse_month(key))):
            digest = digests.compute_content_digest(content)
            if manifest.digests.get(key, digest) != digest:
                raise self.make_corruption_error(key)
        return content

    def _check_stream(self, key: str, file: IO[bytes]) -> None:
        """Check the digest of the Parquet `file`, which was opened from `key`, and rewind it."""
        if self.checks_digests and keys.has_embedded_digest(key) and not digests.has_valid_parquet_digest(file):
            raise self.make_corruption_error(key)
        if keys.is_closed_key(key):
            self._check_content(key, file.read())
        file.seek(0)
