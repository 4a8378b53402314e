"""The catalog's storage: numbered files in `catalog/`, each of which is a snapshot or the changes of one commit."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from cacheledger.common.errors import CorruptFileError
from cacheledger.lake.catalog.model import Catalog
from cacheledger.lake.files import LakeFiles
from cacheledger.lake.keys import CATALOG_DIRECTORY, get_catalog_key, is_generated_key
from cacheledger.lake.part_records import FileState, Part, ProjectLocation
from cacheledger.settings.sources import Source

_MAX_ENTRY_COUNT = 32  # every reader of the catalog reads all entries since the last snapshot


class JournalEntry(Struct, omit_defaults=True):
    """The changes since the previous entry, or the whole catalog if `is_snapshot`. A null value is a removal."""

    number: int
    is_snapshot: bool = False
    sources: dict[str, Source | None] = {}
    generations: dict[int, FileState | None] = {}
    parts: dict[str, Part | None] = {}
    project: ProjectLocation | None = None
    unreadable_keys: list[str] = []
    erasure_count: int = 0
    withdrawn_keys: dict[str, bool | None] = {}


# A run reads the catalog over ten times. The catalogs share the records of an entry, which are frozen.
_decode_entry = lru_cache(_MAX_ENTRY_COUNT)(msgspec.json.Decoder(JournalEntry).decode)


class Journal(NamedTuple):
    """The files in `catalog/`.

    Attributes:
        keys: All the files, in order.
        entries: The last readable snapshot and the readable entries that follow it without a gap.
    """

    keys: list[str]
    entries: list[JournalEntry]

    @property
    def is_intact(self) -> bool:
        """Whether `entries` reaches the last file."""
        return not self.keys or (bool(self.entries) and get_catalog_key(self.entries[-1].number) == self.keys[-1])

    def build_catalog(self) -> Catalog:
        """Return the catalog that results from `entries`."""
        catalog = Catalog()
        parts: dict[str, Part] = {}
        withdrawn_keys: dict[str, bool] = {}
        for entry in self.entries:
            _apply_changes(catalog.sources, entry.sources)
            _apply_changes(catalog.generations, entry.generations)
            _apply_changes(parts, entry.parts)
            _apply_changes(withdrawn_keys, entry.withdrawn_keys)
            catalog.project, catalog.unreadable_keys = entry.project, entry.unreadable_keys
            catalog.erasure_count = entry.erasure_count
        catalog.parts = sorted(parts.values(), key=lambda part: (part.files[0], part.first_line))
        catalog.withdrawn_keys = list(withdrawn_keys)
        return catalog


def read_journal(files: LakeFiles) -> Journal:
    """Read the catalog's journal from `files`. It needs no lock."""
    journal: Journal | None = None
    while True:
        records = files.read_unchecked_records(CATALOG_DIRECTORY)
        contents = {key: content for key, content in records.items() if is_generated_key(key)}
        if journal and journal.keys == list(contents):  # otherwise another run can have been writing a snapshot
            return journal
        journal = Journal(list(contents), _decode_entries(files, contents))
        if journal.is_intact:
            return journal


def append_changes(files: LakeFiles, journal: Journal, catalog: Catalog) -> None:
    """Store in `files` how `catalog` differs from `journal`, if it does. The caller holds the lake's lock.

    A journal that is corrupt or long, or that can contain a newly erased value, is replaced by a snapshot.
    """
    number = int(journal.keys[-1].rpartition("/")[2].removesuffix(".json")) + 1 if journal.keys else 1
    stored_catalog = journal.build_catalog()
    entry = _diff_catalogs(stored_catalog, catalog, number)
    unchanged_entry = JournalEntry(
        number,
        project=stored_catalog.project,
        unreadable_keys=stored_catalog.unreadable_keys,
        erasure_count=stored_catalog.erasure_count,
    )
    is_complete = journal.is_intact and len(journal.entries) == len(journal.keys)
    if is_complete and journal.keys and entry == unchanged_entry:
        return
    if (
        not is_complete
        or catalog.erasure_count != stored_catalog.erasure_count
        or not 0 < len(journal.keys) < _MAX_ENTRY_COUNT
    ):
        entry = _diff_catalogs(Catalog(), catalog, number)
        entry.is_snapshot = True
    files.write_record(get_catalog_key(number), entry)
    if entry.is_snapshot:
        files.delete_files(*journal.keys)


def _decode_entries(files: LakeFiles, contents: dict[str, bytes]) -> list[JournalEntry]:
    """Return the last readable snapshot in `contents`, and the entries that follow it without a gap."""
    entries: list[JournalEntry] = []
    for key, content in contents.items():
        with suppress(CorruptFileError):
            entry = files.decode_content(key, content, _decode_entry)
            if entry.is_snapshot:
                entries = [entry]
            elif entries and entry.number == entries[-1].number + 1:
                entries.append(entry)
    return entries


def _diff_catalogs(old: Catalog, new: Catalog, number: int) -> JournalEntry:
    """Return the entry with `number` that changes `old` to `new`."""
    return JournalEntry(
        number,
        sources=_find_changes(old.sources, new.sources),
        generations=_find_changes(old.generations, new.generations),
        parts=_find_changes({part.id: part for part in old.parts}, {part.id: part for part in new.parts}),
        project=new.project,
        unreadable_keys=new.unreadable_keys,
        erasure_count=new.erasure_count,
        withdrawn_keys=_find_changes(dict.fromkeys(old.withdrawn_keys, True), dict.fromkeys(new.withdrawn_keys, True)),
    )


def _find_changes[K, V](old: dict[K, V], new: dict[K, V]) -> dict[K, V | None]:
    """Return each item of `new` that `old` lacks, and None for each key that only `old` has."""
    return {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}


def _apply_changes[K, V](values: dict[K, V], changes: dict[K, V | None]) -> None:
    """Apply the result of `_find_changes` to `values`."""
    for key, value in changes.items():
        if value is None:
            values.pop(key, None)
        else:
            values[key] = value
