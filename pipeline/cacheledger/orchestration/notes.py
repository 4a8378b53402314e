"""The notes in which a run reports changes to rows that had been read before."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal

from msgspec.structs import replace

from cacheledger.common.formatting import format_count, format_usd
from cacheledger.lake.catalog.model import find_previous_ids, iter_earlier_ids
from cacheledger.lake.lake import CorruptPartError
from cacheledger.lake.part_records import FileState
from cacheledger.lake.records import Commit
from cacheledger.stages.normalize.record_counts import count_records_by
from cacheledger.stages.normalize.rewrites import UsageReader
from cacheledger.stages.planning import LakeSnapshot

logger = logging.getLogger(__name__)

_MAX_REWRITE_NOTES = 100


def describe_rewrites(snapshot: LakeSnapshot, generation_ids: list[int]) -> Iterator[str]:
    """Yield a note for each of the new `generation_ids` of `snapshot` that was written over content with rows."""
    generations = snapshot.catalog.generations
    previous_ids = find_previous_ids(generations)
    states = [
        generations[entry]
        for entry in generation_ids
        if entry in previous_ids and not generations[previous_ids[entry]].is_forgotten
    ]
    counts = {}
    with suppress(CorruptPartError):  # the build repairs or reports the part
        counts = _count_earlier_rows(snapshot, states, previous_ids)
    for index, state in enumerate(states):
        note = f"{state.name} was rewritten"
        if state.id in counts:
            replaced_count, kept_count = counts[state.id]
            note += f": {format_count(replaced_count, 'earlier row')} replaced, {kept_count:,} kept"
        logger.info("%s", note)
        if index < _MAX_REWRITE_NOTES:
            yield note
    if len(states) > _MAX_REWRITE_NOTES:
        yield f"{len(states):,} files were rewritten in all"


def describe_restatement(
    verb: str,
    states: list[FileState],
    old_snapshot: LakeSnapshot,
    old_commits: dict[date, Commit],
    new_commits: list[Commit],
) -> Iterator[str]:
    """Yield `verb` and the files of `states`, then each day's change from `old_commits` to `new_commits`.

    A day is omitted if it has as many records as in `old_snapshot`.
    """
    if not states:
        return
    lines = []
    total_change = Decimal(0)
    for commit in new_commits:
        old_commit, old_count = old_commits.get(commit.day), old_snapshot.count_day_records(commit.day)
        # The old cost of a day that had records and was not built is unknown.
        if commit.balance.records != old_count and (old_commit or not old_count):
            old_cost = old_commit.cost_usd if old_commit else Decimal(0)
            total_change += commit.cost_usd - old_cost
            lines.append(f"{commit.day}: {format_usd(old_cost)} is now {format_usd(commit.cost_usd)}")
    file_count = format_count(len({state.name for state in states}), "file")
    direction = "more" if total_change > 0 or (not total_change and verb == "restored") else "less"
    yield f"{verb} {file_count}: {format_usd(abs(total_change))} {direction} on {format_count(len(lines), 'day')}"
    yield from lines


def _count_earlier_rows(
    snapshot: LakeSnapshot, states: list[FileState], previous_ids: dict[int, int]
) -> dict[int, tuple[int, int]]:
    """Return, by id, how many rows each of the new `states` replaces and how many rows of its predecessor stay."""
    predecessor_ids = {previous_ids[state.id] for state in states}
    compared_ids = predecessor_ids | {state.id for state in states}
    parts = [part for part in snapshot.catalog.parts if not compared_ids.isdisjoint(part.generations)]
    days = {day for part in parts for day in part.days}
    unlinked_generations = snapshot.catalog.generations | {
        state.id: replace(state, previous_id=None) for state in states
    }
    earlier_usage = UsageReader(snapshot.lake, unlinked_generations, snapshot.parts_by_day)
    replaced_counts, earlier_counts = (
        count_records_by(usage.find_replaced_rows(days), "generation_id") for usage in (snapshot.usage, earlier_usage)
    )
    row_counts: Counter[int] = Counter()
    for part in parts:
        if not predecessor_ids.isdisjoint(part.generations):
            rows = snapshot.lake.read_usage(part, lambda rows: rows.select("generation_id", "record_count"))
            row_counts.update(count_records_by(rows, "generation_id"))

    counts = {}
    for state in states:
        chain = list(iter_earlier_ids(previous_ids, state.id))
        replaced_count = sum(replaced_counts[entry] - earlier_counts[entry] for entry in chain)
        counts[state.id] = replaced_count, row_counts[chain[0]] - replaced_counts[chain[0]]
    return counts
