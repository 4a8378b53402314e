"""Summarize log files with the pipeline's readers, without writing anything."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

import polars as pl

from cacheledger.common.concurrency import disable_cyclic_gc
from cacheledger.common.failures import Failure
from cacheledger.lake.catalog.model import Catalog
from cacheledger.lake.rejects import REJECT_RULE
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.settings.sources import Source
from cacheledger.stages.extract.extraction import PART_ROWS, read_files
from cacheledger.stages.extract.generations import GenerationIndex
from cacheledger.stages.extract.listing import Listing, SourceFile
from cacheledger.stages.extract.reading import SourceReader
from cacheledger.stages.normalize.merging import apply_label_defaults
from cacheledger.stages.normalize.rows import normalize_rows
from cacheledger.stages.price.costs import price_calls
from cacheledger.stages.price.quote_cache import QuoteCache
from cacheledger.tables.label_values import split_tags

_CALL_COUNT_KEY = ["day", "tenant", "provider", "model", "unpriced_reason", "drift"]
_TAG_SCHEMA = pl.Schema({"name": pl.String, "value_hash": pl.UInt64, "record_count": pl.Int64})


@dataclass
class Inspection:
    """A summary of the content of log files.

    Attributes:
        notes: Informational messages from listing the files.
        layout_counts: The number of files in each detected layout.
        unrecognized_files: The names of the files in no known format.
        failures: The paths that could not be listed or read.
        call_counts: A frame for each chunk, with the `record_count` of calls by `_CALL_COUNT_KEY`.
        excluded_counts: A frame for each chunk, with the `record_count` of rejected and skipped records by `outcome`
            and `rule`, and the `source_file`, `line` and `reason` of the first.
        tags: The `name` and `value_hash` of each distinct tag of the calls, with its `record_count`.
    """

    notes: list[str]
    layout_counts: Counter[str] = field(default_factory=Counter)
    unrecognized_files: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    call_counts: list[pl.DataFrame] = field(default_factory=list)
    excluded_counts: list[pl.DataFrame] = field(default_factory=list)
    tags: pl.DataFrame = field(default_factory=_TAG_SCHEMA.to_frame)

    def summarize_tags(self) -> list[tuple[str, int, int]]:
        """Return the name of each tag with its numbers of values and of calls, the tag with the most calls first."""
        totals = self.tags.group_by("name").agg(pl.len(), pl.sum("record_count"))
        return totals.sort(-pl.col("record_count"), "name").rows()


@disable_cyclic_gc()
def inspect_files(listing: Listing, sources: dict[str, Source], rate_catalog: RateCatalog, timezone: str) -> Inspection:
    """Read and price the files of `listing` in memory, and return a summary. Duplicates are not removed.

    Args:
        listing: The files to read.
        sources: The settings of each source, by name.
        rate_catalog: Determines which calls are unpriced.
        timezone: The time zone in which days begin.
    """
    inspection = Inspection(listing.notes)
    get_source_name = attrgetter("source")
    for source_name, files in groupby(sorted(listing.files, key=get_source_name), get_source_name):
        _inspect_source(inspection, sources[source_name], list(files), rate_catalog, timezone)
    inspection.failures += listing.failures
    return inspection


def _inspect_source(
    inspection: Inspection, source: Source, files: list[SourceFile], rate_catalog: RateCatalog, timezone: str
) -> None:
    """Add the `files` of `source` to `inspection`, buffering about `PART_ROWS` rows at a time."""
    buffered_frames: list[pl.DataFrame] = []

    def buffer_frame(frame: pl.DataFrame) -> None:
        buffered_frames.append(frame)
        if sum(map(len, buffered_frames)) >= PART_ROWS:
            flush_buffer()

    def flush_buffer() -> None:
        raw, usage, _ = normalize_rows(pl.concat(buffered_frames, rechunk=True), source, timezone)
        buffered_frames.clear()
        inspection.excluded_counts.append(_count_excluded_records(raw, usage))
        calls = usage.filter(pl.col("outcome").is_null())
        if not calls.is_empty():
            priced_calls = price_calls(apply_label_defaults(calls), QuoteCache(rate_catalog))
            inspection.call_counts.append(priced_calls.group_by(_CALL_COUNT_KEY).agg(pl.sum("record_count")))
            tags = pl.concat([inspection.tags, _list_tags(calls)])
            inspection.tags = tags.group_by("name", "value_hash").sum()

    reader = SourceReader(source, GenerationIndex(Catalog()), buffer_frame)
    progress_by_file, failures = read_files(reader, files)
    reader.flush_rows()
    if buffered_frames:
        flush_buffer()
    for file_name, progress in progress_by_file.items():
        if progress.state.layout:
            inspection.layout_counts[progress.state.layout] += 1
        else:
            inspection.unrecognized_files.append(file_name)
    inspection.failures += failures.values()


def _list_tags(calls: pl.DataFrame) -> pl.DataFrame:
    """Return rows with `_TAG_SCHEMA` for the tags of `calls` that have a value."""
    entries = calls.drop_nulls("tags").group_by("tags").agg(pl.sum("record_count")).with_columns(entry=split_tags())
    tags = entries.explode("entry").unnest("entry").filter(pl.col("value") != "")
    return tags.select("name", pl.col("value").hash().alias("value_hash"), "record_count")


def _count_excluded_records(raw: pl.DataFrame, usage: pl.DataFrame) -> pl.DataFrame:
    """Count the rejected and skipped rows of `usage` by rule, with the first example in the log order of `raw`."""
    excluded_rows = usage.with_columns(raw["position"]).drop_nulls("outcome").sort("position")
    return excluded_rows.group_by("outcome", rule=REJECT_RULE).agg(
        pl.col("source_file", "line", "reason").first(), pl.sum("record_count")
    )
