"""Writing and replaying of parts, which store raw rows together with their usage rows.

To replay a part is to normalize its stored raw rows again, without reading the logs. That is necessary when the
dialects or the source's defaults change, when rows are withdrawn, and when its usage file is corrupt.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from typing import NamedTuple
from uuid import uuid4

import polars as pl
from msgspec.structs import replace

from cacheledger.common.concurrency import get_worker_count, map_in_processes
from cacheledger.common.errors import ConcurrentUpdateError
from cacheledger.common.fingerprints import NORMALIZE_VERSION, compute_fingerprint
from cacheledger.lake.catalog.descriptions import PartDescription
from cacheledger.lake.lake import CorruptPartError, Lake
from cacheledger.lake.migrations.old_rows import upgrade_raw_rows
from cacheledger.lake.part_records import FileState, Part, PartDayStatistics, Withdrawal
from cacheledger.lake.withdrawn import write_withdrawn_rows
from cacheledger.settings.sources import Source
from cacheledger.stages.normalize.record_kinds import find_kinds_by_day
from cacheledger.tables.contracts import get_contract
from cacheledger.tables.parquet import encode_parquet, write_internal_file

logger = logging.getLogger(__name__)

_MAX_SINGLE_PROCESS_RECORDS = 300_000  # for fewer records, starting workers takes longer than it saves


class _ReplayTask(NamedTuple):
    """The arguments that a worker process needs to replay one part."""

    lake: Lake
    part: Part
    source: Source
    generations: dict[int, FileState]


def write_part(
    lake: Lake,
    raw_rows: pl.DataFrame,
    source_id: str,
    source: Source,
    generations: Mapping[int, FileState],
    *,
    withdrawals: Iterable[Withdrawal] = (),
    replayed_part: Part | None = None,
    days: dict[date, PartDayStatistics] | None = None,
) -> Part:
    """Normalize `raw_rows`, and write them to `lake` as a new part. The caller must add it with `Lake.add_parts`.

    Args:
        lake: The lake to write.
        raw_rows: The rows of the part.
        source_id: The id of their source.
        source: Its settings.
        generations: The states of at least their generations, by id, for the part's description.
        withdrawals: The earlier rows that they replace, for the description.
        replayed_part: The part from which they come, if they are not new.
        days: The statistics to store, instead of those of the rows.
    """
    # Imported here, so that a run with nothing to read does not spend time on that module's imports.
    from cacheledger.stages.normalize.rows import normalize_rows

    raw_rows, usage_rows, storage_events = normalize_rows(raw_rows, source, lake.info.timezone, lake.pseudonymizer)
    files = raw_rows["source_file"].unique().sort()
    generation_ids = raw_rows["generation_id"].unique().sort()
    states = [generations[generation_id] for generation_id in generation_ids if generation_id in generations]
    revisions = replayed_part.generations if replayed_part else {state.id: state.revision for state in states}
    normalizer_digest = compute_normalizer_digest(source)
    part_id = uuid4().hex
    part = Part(
        id=part_id,
        origin_id=replayed_part.origin_id if replayed_part else part_id,
        revision=replayed_part.revision + 1 if replayed_part else 0,
        source=source_id,
        files=files.to_list(),
        generations={generation_id: revisions.get(generation_id, 0) for generation_id in generation_ids},
        first_line=raw_rows.select(pl.col("line").filter(source_file=files[0]).min()).item(),
        normalizer_digest=normalizer_digest,
        days=days or _compute_day_statistics(usage_rows, raw_rows["position"], normalizer_digest),
        has_storage_events=not storage_events.is_empty(),
        has_storage_tags=not storage_events.is_empty(),
    )
    description = PartDescription(part, source, lake.project, states, list(withdrawals), timezone=lake.info.timezone)
    if len(part.days) > 1:
        usage_rows = usage_rows.sort("day", maintain_order=True)  # so that one day can be read alone

    with lake.create_parquet(part.staged_key) as file:
        write_internal_file(get_contract("raw").drop_default_columns(raw_rows), file, description.encode_metadata())
    with lake.create_parquet(part.usage_key) as file:
        write_internal_file(get_contract("usage").drop_default_columns(usage_rows), file)
    if part.has_storage_events:
        lake.write_file(part.storage_events_key, encode_parquet(storage_events))
    logger.info("Normalized %d records from %s to %s", raw_rows["record_count"].sum(), min(part.days), max(part.days))
    return part


def find_outdated_parts(parts: list[Part], sources: dict[str, Source]) -> list[Part]:
    """Return the `parts` that need a replay, or that were normalized by other code or settings than `sources`."""
    digests = {source_id: compute_normalizer_digest(source) for source_id, source in sources.items()}
    return [part for part in parts if part.needs_replay or part.normalizer_digest != digests[part.source]]


def replay_parts(
    lake: Lake, sources: dict[str, Source], workers: int | None = None, corrupt_parts: Collection[Part] = ()
) -> list[CorruptPartError]:
    """Replay the outdated parts of `lake`, and replace them in its catalog, until none remains.

    Args:
        lake: The lake to update.
        sources: The current source settings by id. They override those in the catalog.
        workers: The maximum number of worker processes, or None for the default.
        corrupt_parts: Parts to replay even if they are not outdated.

    Returns:
        An error for each part that could not be replayed because its raw file is corrupt.
    """
    errors_by_part_id: dict[str, CorruptPartError] = {}
    while True:
        catalog = lake.read_catalog()
        current_sources = catalog.resolve_sources(sources)
        outdated_parts = find_outdated_parts(catalog.parts, current_sources)
        pending_ids = {part.id for part in (*outdated_parts, *corrupt_parts)} - errors_by_part_id.keys()
        parts = [part for part in catalog.parts if part.id in pending_ids]
        if not parts:
            return list(errors_by_part_id.values())

        record_count = sum(statistics.record_count for part in parts for statistics in part.days.values())
        worker_count = get_worker_count(workers) if record_count > _MAX_SINGLE_PROCESS_RECORDS else 1
        logger.info("Replaying %d parts with %d records", len(parts), record_count)
        tasks = [_ReplayTask(lake, part, current_sources[part.source], catalog.get_generations(part)) for part in parts]
        for task, result in zip(tasks, map_in_processes(_try_replay_part, tasks, worker_count), strict=True):
            if isinstance(result, CorruptPartError):
                errors_by_part_id[task.part.id] = result
            else:
                replace_part(lake, task.part, result, task.source)


def replay_part(
    lake: Lake,
    part: Part,
    source: Source,
    generations: dict[int, FileState],
    target_lake: Lake,
    *,
    keeps_digests: bool = False,
) -> list[Part]:
    """Normalize the raw rows of `part` in `lake` again, and write them to `target_lake`, except the withdrawn ones.

    `source` has the settings to apply, and `generations` the current states of the part's generations. If
    `keeps_digests`, the part's days do not become stale.

    Returns:
        The new part, or an empty list if all rows are withdrawn or another run has already replaced `part`.

    Raises:
        CorruptPartError: The raw file of `part` is corrupt or missing, and has rows that are not withdrawn.
    """
    withdrawn_ids = {withdrawal.generation_id for withdrawal in part.withdrawals if withdrawal.is_total}
    try:
        raw_rows = upgrade_raw_rows(lake.read_raw(part))
    except ConcurrentUpdateError:
        return []
    except CorruptPartError:
        if not withdrawn_ids.issuperset(part.generations):
            raise
        raw_rows = get_contract("raw").create_empty()
    if part.withdrawals:
        raw_rows = _drop_truncated_records(raw_rows, part.withdrawals)
        is_withdrawn = pl.col("generation_id").is_in(list(withdrawn_ids))
        withdrawn_rows, raw_rows = raw_rows.filter(is_withdrawn), raw_rows.filter(~is_withdrawn)
        if raw_rows.is_empty() or not withdrawn_rows.is_empty():
            next_revision = replace(part, revision=part.revision + 1, withdrawals=[])
            description = PartDescription(next_revision, source, lake.project, list(generations.values()))
            write_withdrawn_rows(target_lake, withdrawn_rows, description)
    if raw_rows.is_empty():
        return []
    # The rows now agree with the revisions that withdrew some, so those withdrawals never select the new part.
    revisions = {entry.generation_id: entry.before_revision for entry in part.withdrawals if entry.before_revision}
    part = replace(part, generations=part.generations | revisions)
    days = part.days if keeps_digests else None
    return [write_part(target_lake, raw_rows, part.source, source, generations, replayed_part=part, days=days)]


def _try_replay_part(task: _ReplayTask) -> list[Part] | CorruptPartError:
    """Run `task`, and return a `CorruptPartError` instead of raising it, so that the other tasks continue."""
    try:
        return replay_part(*task, target_lake=task.lake)
    except CorruptPartError as error:
        return error


def replace_part(lake: Lake, old_part: Part, new_parts: list[Part], source: Source) -> None:
    """Replace `old_part` with `new_parts` in the catalog, or discard them if another run has changed `old_part`."""
    with lake.edit_catalog() as catalog:
        if old_part not in catalog.parts:
            lake.discard_parts(new_parts)
            return
        catalog.parts.remove(old_part)
        catalog.sources[old_part.source] = source
        lake.add_parts(catalog, new_parts)
        if not new_parts:  # an unlisted raw file with no later revision would be added to the catalog again
            lake.delete_files(old_part.raw_key)
    lake.delete_files(*old_part.keys)


def _drop_truncated_records(raw_rows: pl.DataFrame, withdrawals: list[Withdrawal]) -> pl.DataFrame:
    """Drop the `raw_rows` that the partial `withdrawals` select. Their records have been read again, complete."""
    last_lines = {
        withdrawal.generation_id: withdrawal.after_line
        for withdrawal in sorted(withdrawals, key=lambda withdrawal: -withdrawal.after_line)
        if not withdrawal.is_total
    }
    last_line = pl.col("generation_id").replace_strict(last_lines, default=None, return_dtype=pl.Int64)
    return raw_rows.filter((pl.col("line") <= last_line).fill_null(True))


def compute_normalizer_digest(source: Source) -> str:
    """Return a digest of the code version and the settings of `source` that determine its usage rows."""
    return compute_fingerprint(
        NORMALIZE_VERSION, source.defaults, source.input_includes_cache, source.include, source.exclude
    )


def _compute_day_statistics(
    usage_rows: pl.DataFrame, positions: pl.Series, normalizer_digest: str
) -> dict[date, PartDayStatistics]:
    """Return the statistics of each day of `usage_rows`, which were read in the order of `positions`.

    A digest covers only its own day's line ranges, so rewriting a part does not make its other days stale. Digests are
    stored, so the order of the columns of `usage_rows` and of a line range must not change.
    """
    file_day_key = ("day", "source_file", "generation")
    groups = usage_rows.with_columns(positions).with_row_index("row_index").group_by(file_day_key)
    line_ranges = groups.agg(
        last_row_index=pl.col("row_index").max_by("position"),
        first_line=pl.col("line").min(),
        last_line=pl.col("line").max(),
        record_count=pl.sum("record_count"),
    )
    # The last line of a file may have been read while it was partly written, so its content is part of the digest.
    # The generation id and the key of prompt digests are random, so only the presence of an outline is covered.
    last_rows = usage_rows[line_ranges["last_row_index"]].drop("generation_id", "record_count", "prompt_nodes")
    last_rows = last_rows.with_columns(pl.col("prompt_outline").str.len_bytes() > 0)
    last_row_texts = last_rows.select(pl.concat_str(pl.all(), separator="|", ignore_nulls=True)).to_series()
    line_ranges = line_ranges.select(
        *file_day_key, "first_line", "last_line", last_row_texts.alias("last_row_text"), "record_count"
    )

    ranges_by_day = defaultdict(list)
    for day, *line_range in line_ranges.sort(pl.all()).iter_rows():
        ranges_by_day[day].append(line_range)
    kinds_by_day = find_kinds_by_day(usage_rows)
    row_counts = dict(usage_rows["day"].value_counts().iter_rows())
    statistics_by_day = {}
    for day, day_ranges in ranges_by_day.items():
        record_count = sum(range_record_count for *_, range_record_count in day_ranges)
        digest = compute_fingerprint(normalizer_digest, day_ranges)
        repeat_count = record_count - row_counts[day]
        statistics_by_day[day] = PartDayStatistics(record_count, digest, kinds_by_day.get(day, ()), repeat_count)
    return statistics_by_day
