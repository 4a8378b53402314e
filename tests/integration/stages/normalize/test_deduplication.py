"""Deduplication across shards, files, days and incremental runs."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from cacheledger.tables import spill
from support.builders import encode_lines, make_id, make_message, make_record
from support.project import Project

START = datetime(2026, 12, 1, tzinfo=UTC)
CALL_COUNT = 30
FILE_COUNT = 3


def test_deduplication_merges_spilled_duplicates_by_shard(project, monkeypatch):
    monkeypatch.setattr(spill, "SHARD_ROWS", 10)
    monkeypatch.setattr(spill, "_MEMORY_LIMIT_BYTES", 0)
    records = [make_record() for _ in range(60)]
    project.write_log(*records, name="a.jsonl")
    project.write_log(*records[:50], name="b.jsonl")

    result = project.run_pipeline()

    assert result.balance.priced == 60
    assert result.balance.duplicates == 50


@given(st.integers(0, 2**32))
def test_deduplication_counts_each_call_once_across_shuffled_and_appended_files(tmp_path_factory, seed):
    random_generator = random.Random(seed)
    project = Project(tmp_path_factory.mktemp("duplicates"))
    expected_output_by_day = Counter()
    records = []
    for _ in range(CALL_COUNT):
        response_id = make_id()
        call_start = START + timedelta(hours=random_generator.randrange(72))
        duplicates = [
            (call_start + timedelta(hours=random_generator.randrange(20)), random_generator.randrange(900))
            for _ in range(random_generator.randint(1, 3))
        ]
        records += [
            make_record(make_message(output=output_tokens, id=response_id), timestamp=timestamp.isoformat())
            for timestamp, output_tokens in duplicates
        ]
        timestamps, output_counts = zip(*duplicates, strict=True)
        expected_output_by_day[min(timestamps).date()] += max(output_counts)
    random_generator.shuffle(records)
    contents_by_path = {f"logs/{index}.jsonl": encode_lines(*records[index::FILE_COUNT]) for index in range(FILE_COUNT)}

    for path, content in contents_by_path.items():
        project.write_file(path, content[: random_generator.randrange(len(content))])
    project.preview_marts()
    for path, content in contents_by_path.items():
        project.write_file(path, content)
    marts = project.preview_marts()

    assert dict(marts["tenant_daily"].select("day", "output_tokens").rows()) == expected_output_by_day
    assert len(marts["request_costs"]) == CALL_COUNT
    assert marts["rejects"].is_empty()
