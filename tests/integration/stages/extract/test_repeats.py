"""Repeated lines of a transcript are counted instead of stored, which changes no result."""

import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from cacheledger.stages.extract import decoding
from cacheledger.stages.extract.formats import FORMATS
from cacheledger.stages.normalize.record_counts import TRANSCRIPT_PRODUCERS
from support.builders import NOON, encode_lines, make_id, make_message, parse_usd
from support.project import Project

KATHMANDU_MIDNIGHT = datetime(2026, 12, 8, 18, 15, tzinfo=UTC)


def make_entry(timestamp=NOON, message=None, session_id="s1"):
    entry = {"type": "assistant" if message else "user", "timestamp": timestamp, "sessionId": session_id}
    return entry | {"message": message}


def generate_entries(rng):
    """Yield replies, their copies and other entries, mostly in order of time, around `KATHMANDU_MIDNIGHT`."""
    time = KATHMANDU_MIDNIGHT - timedelta(minutes=4)
    message = make_message()
    for _ in range(150):
        time += timedelta(seconds=rng.randint(-3, 10))
        timestamp, session_id = time.isoformat(), "s2" if rng.random() < 0.1 else "s1"
        match rng.choices(["reply", "copy", "longer copy", "user", "undated"], [2, 5, 1, 3, 0.3]):
            case ["reply"]:
                message = make_message(rng.choice([1000, 2000, -1]), id=rng.choice([make_id(), make_id(), "relay"]))
            case ["longer copy"]:
                message = message | {"usage": message["usage"] | {"output_tokens": rng.randint(1, 99)}}
            case ["user"]:
                yield make_entry(timestamp, session_id=session_id)
                continue
            case ["undated"]:
                yield {"type": "summary", "leafUuid": "u"}
                continue
        yield make_entry(timestamp, message, session_id)


def count_raw_rows(project):
    return sum(len(pl.read_parquet(path)) for path in project.lake.glob("raw/*.parquet"))


@pytest.mark.parametrize("seed", range(3))
def test_marts_and_balances_equal_those_with_a_row_for_each_line(project, monkeypatch, seed):
    entries = list(generate_entries(random.Random(seed)))
    source = 'path = "logs"\nexclude = {session_id = "s2"}' if seed else 'path = "logs"'
    log = project.write_log(*entries[:70], name="shop/s1.jsonl")
    project.write_settings(top_level='timezone = "Asia/Kathmandu"', source=source)
    project.run_pipeline()
    project.append_to_log(encode_lines(*entries[70:]), name="shop/s1.jsonl")
    project.run_pipeline()
    expected = Project(project.directory / "expected")
    expected.write_settings(top_level='timezone = "Asia/Kathmandu"', source=source.replace("logs", "../logs"))
    monkeypatch.setattr(decoding, "count_repeats", lambda records: (records, None))

    commits = expected.run_pipeline().published

    assert count_raw_rows(project) < count_raw_rows(expected) == len(log.read_bytes().splitlines())
    assert project.read_lake_files() == expected.read_lake_files()
    assert len(commits) == 2
    assert [commit.balance for commit in project.run_pipeline().unchanged] == [commit.balance for commit in commits]


def test_repeats_have_no_rows_but_are_counted_and_explained(project):
    message = make_message(1_000_000)
    replies = [make_entry(message=message)] * 3
    project.write_log(make_entry(), *replies, make_entry(), name="shop/s1.jsonl")

    (commit,) = project.run_pipeline().published

    balance = commit.balance
    assert count_raw_rows(project) == 2
    assert (balance.records, balance.priced, balance.duplicates, balance.skipped) == (5, 1, 2, 2)
    assert commit.cost_usd == parse_usd("3")
    explanation = project.run_cli("explain", message["id"]).output.replace("\n", "")
    assert "line 3 (a duplicate" in explanation
    assert "line 4 (a duplicate" in explanation
    assert "2 skipped" in project.run_cli("inspect", project.directory / "logs").output


@pytest.mark.parametrize(("first_read_count", "rewritten_count"), [(1, 3), (3, 3), (1, 1), (3, 1)])
def test_rewritten_transcript_replaces_every_repeat(project, first_read_count, rewritten_count):
    old_message, new_message = (make_message(0, output=count, id="msg_01" + "x" * 20) for count in (1_000_000, 1000))
    timestamps = [f"2026-12-08T12:00:0{second}Z" for second in range(3)]
    old_entries = [make_entry(timestamp, old_message) for timestamp in timestamps]
    project.write_log(*old_entries[:first_read_count], name="shop/s1.jsonl")
    project.run_pipeline()
    project.append_to_log(encode_lines(*old_entries[first_read_count:]), name="shop/s1.jsonl")
    project.run_pipeline()
    project.write_log(*[make_entry(entry, new_message) for entry in timestamps[:rewritten_count]], name="shop/s1.jsonl")

    (commit,) = project.run_pipeline().published

    assert commit.cost_usd == parse_usd("0.015")
    assert (commit.balance.records, commit.balance.duplicates) == (3 + rewritten_count, 2 + rewritten_count)


def test_call_has_time_of_its_earliest_repeat(project):
    message = make_message()
    project.write_log(*(make_entry(f"2026-12-08T12:00:{time}Z", message) for time in ("01.500", "01")))

    assert project.preview_marts()["request_costs"]["timestamp"].item() == datetime(2026, 12, 8, 12, 0, 1, tzinfo=UTC)


def test_transcript_producers_are_the_transcript_formats():
    assert set(TRANSCRIPT_PRODUCERS) == {name for name, format in FORMATS.items() if format.is_transcript}
