"""The stored records of the logs that have been read, and of the parts that hold their rows.

`field(name=...)` gives the stored key of a field with another name. A field can be renamed; a stored key cannot.
"""

from datetime import date
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from cacheledger.common.dates import include_adjacent_days
from cacheledger.common.formatting import format_names
from cacheledger.lake.keys import RAW_DIRECTORY, STAGING_DIRECTORY, USAGE_DIRECTORY

UNDATED_MATCH_DAYS = 31  # the maximum distance between a call that has no time of its own and its duplicate

_MAX_LISTED_FILES = 3

# `stages/normalize/record_kinds.py` defines these.
type RecordKind = Literal["span", "undated", "client", "provider_log", "agent_event", "prompt"]


class ProjectLocation(Struct, frozen=True):
    """The `directory` of a project's settings file, or else the parent of its `lake`."""

    directory: str
    lake: str


class FileState(Struct, omit_defaults=True, frozen=True):
    """One generation of a source file: its identity, how far it has been read, and with which settings."""

    id: int  # the `generation_id` of its rows
    name: str  # the path at which it was last seen
    source: str
    original_name: str = ""  # the path at which it was first read, if it has moved
    version: str = ""
    reader_digest: str = field(default="", name="reader")  # empty if the file must be read again
    layout: str = ""  # empty for a file in no recognized format
    generation: int = 1  # its position among the generations that have had this name
    previous_id: int | None = None  # the generation over which it was written; see `find_previous_ids`
    revision: int = 0  # of the last change to this record; see `Catalog.create_revision`
    created_revision: int = 0
    named_revision: int = 0  # at which it got its `name`
    forgotten_revision: int = 0  # at which it was last forgotten
    path_date: date | None = None  # kept if the file moves to a path without a date
    offset: int = 0  # in the decompressed bytes
    line_count: int = field(default=0, name="lines")
    checksum: str = ""  # of the bytes before `offset`
    # The bytes after `offset` are a truncated record, which is read again when the file changes.
    is_incomplete: bool = field(default=False, name="unfinished")
    content_size: int = 0  # `offset` plus that truncated record
    content_checksum: str = ""
    match_key: str = ""  # finds this generation among the files that start like it
    is_forgotten: bool = field(default=False, name="forgotten")


def get_name_key(file_name: str) -> str:
    """Return the `match_key` of a generation of `file_name` whose start is unknown: its name without suffixes."""
    return file_name.rpartition("/")[2].partition(".")[0]


class PartDayStatistics(Struct, omit_defaults=True, frozen=True):
    """The count, digest and kinds of one part's records on one day."""

    record_count: int = field(name="records")
    digest: str
    kinds: tuple[RecordKind, ...] = ()
    repeat_count: int = 0  # the records that have no row of their own


class Withdrawal(Struct, omit_defaults=True, frozen=True):
    """Selects the rows of a generation that no longer count.

    Attributes:
        generation_id: The generation.
        after_line: Only later lines are selected.
        before_revision: Only rows that were read by an earlier revision of the generation are selected. This is set
            for a truncated last record that has been read again.
    """

    generation_id: int
    after_line: int = 0
    before_revision: int | None = None

    @property
    def is_total(self) -> bool:
        """Whether every row of the generation is selected."""
        return not self.after_line and self.before_revision is None

    def selects_part(self, part: Part) -> bool:
        """Return whether `part`, which has rows of the generation, can have selected rows."""
        return self.before_revision is None or part.generations[self.generation_id] < self.before_revision


class Part(Struct, omit_defaults=True, frozen=True):
    """An immutable file of raw rows from one source, and the usage rows normalized from it."""

    id: str
    origin_id: str  # the id of the first part of which this is a replay, or its own
    source: str
    files: list[str]  # the names under which its rows were read
    generations: dict[int, int]  # the id of each generation that it has rows of, and the revision that read them
    first_line: int
    normalizer_digest: str = field(name="normalized")
    days: dict[date, PartDayStatistics]
    has_storage_events: bool = field(default=False, name="has_storage")
    has_storage_tags: bool = False  # whether its storage events have the column `tags`, which release 0.2.0 omitted
    revision: int = 0  # incremented by each replay
    # The columns that a usage file of lake format 2 omits, because they are identical in the raw file.
    shared_columns: list[str] = field(default=[], name="shared")
    withdrawals: list[Withdrawal] = field(default=[], name="withdrawn")

    @property
    def needs_replay(self) -> bool:
        """Whether the part has withdrawn rows, or storage events without their tags."""
        return bool(self.withdrawals) or (self.has_storage_events and not self.has_storage_tags)

    @property
    def raw_key(self) -> str:
        """The key of the raw rows."""
        return f"{RAW_DIRECTORY}/{self.id}.parquet"

    @property
    def staged_key(self) -> str:
        """The key of the raw rows until the part is committed."""
        return f"{STAGING_DIRECTORY}/{self.id}.parquet"

    @property
    def usage_key(self) -> str:
        """The key of the usage rows."""
        return f"{USAGE_DIRECTORY}/{self.id}.parquet"

    @property
    def storage_events_key(self) -> str:
        """The key of the cache storage events, which exists only if `has_storage_events`."""
        return f"{USAGE_DIRECTORY}/{self.id}.storage.parquet"

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of all the part's files."""
        keys = self.raw_key, self.usage_key
        return (*keys, self.storage_events_key) if self.has_storage_events else keys

    @property
    def undated_days(self) -> set[date]:
        """The days on which the part has a call with no time of its own."""
        return {day for day, statistics in self.days.items() if "undated" in statistics.kinds}

    def mark_outdated(self) -> Part:
        """Return a copy whose digests match nothing, so that it is replayed and a day built before that is stale."""
        days = {day: replace(statistics, digest="") for day, statistics in self.days.items()}
        return replace(self, normalizer_digest="", days=days)

    def find_dependent_days(self, lake_undated_days: set[date]) -> set[date]:
        """Return the days whose build reads this part, in a lake that has undated calls on `lake_undated_days`."""
        days = include_adjacent_days(self.days) | include_adjacent_days(self.undated_days, UNDATED_MATCH_DAYS)
        if lake_undated_days:
            days |= lake_undated_days & include_adjacent_days(self.days, UNDATED_MATCH_DAYS)
        return days

    @property
    def raw_error_message(self) -> str:
        """The message for a raw file that cannot be read. It names the logs from which the rows came."""
        remedy = "Restore it or its logs from a backup, or forget those of its logs that are lost"
        return f"{self.raw_key} is corrupt or missing. {remedy}: {format_names(self.files, _MAX_LISTED_FILES)}"
