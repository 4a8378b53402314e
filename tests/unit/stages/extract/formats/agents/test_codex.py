"""Codex rollouts. Per million tokens, gpt-5.4 costs $2.50 in, $0.25 read and $15 out."""

import json
from compression import zstd
from datetime import datetime, timedelta

import pytest

from cacheledger.responses.exclusions import RecordExcludedError
from cacheledger.stages.extract.format_detection import UnreadableFileError
from cacheledger.stages.extract.formats.agents.codex import CODEX
from support.builders import NOON, encode_lines, make_id, parse_usd
from support.log_samples import read_raw_rows

START = datetime.fromisoformat(NOON)


def make_uuid7(seconds):
    digits = f"{int((START.timestamp() + seconds) * 1000):012x}"
    return f"{digits[:8]}-{digits[8:]}-7000-8000-000000000000"


THREAD_ID = make_uuid7(0)


def make_entry(entry_type, seconds=0, /, **payload):
    return {"timestamp": (START + timedelta(seconds=seconds)).isoformat(), "type": entry_type, "payload": payload}


def make_meta(**payload):
    return make_entry("session_meta", **{"id": THREAD_ID, "cwd": "C:\\src\\shop", "model_provider": "openai"} | payload)


def make_usage(input_tokens, **counts):
    return {"input_tokens": input_tokens, "output_tokens": input_tokens // 10} | counts


def make_count(seconds, total, last, **counts):
    info = {"total_token_usage": make_usage(total), "last_token_usage": make_usage(last, **counts)}
    return make_entry("event_msg", seconds, type="token_count", info=info)


def make_usage_record(seconds, input_tokens, **payload):
    usage = make_usage(input_tokens)
    return make_entry("token_usage_record", seconds, response_id=make_id("resp_"), usage=usage, **payload)


def make_turn(seconds, created_seconds):
    return make_entry("event_msg", seconds, type="task_started", turn_id=make_uuid7(created_seconds))


def make_settings(**settings):
    return make_entry("event_msg", type="thread_settings_applied", thread_settings=settings)


ROLLOUTS = {
    "repeated totals and context estimates": [
        make_meta(),
        make_entry("event_msg", type="token_count", info=None),
        make_count(1, 100, 100),
        make_count(2, 100, 100),
        make_count(3, 0, 0, total_tokens=272_000),
        make_count(4, 200, 200),
    ],
    "totals only": [
        make_entry("event_msg", type="token_count", info={"total_token_usage": make_usage(total)})
        for total in (100, 300)
    ],
    "totals only, restarted after the parent's": [
        make_meta(subagent_history_start_ordinal=2),
        *(
            make_entry("event_msg", type="token_count", info={"total_token_usage": make_usage(total)})
            for total in (900, 100, 300)
        ),
    ],
    "compaction has only a usage record": [
        make_meta(),
        make_usage_record(1, 100),
        make_usage_record(2, 200),
        make_count(2, 200, 200),
    ],
    "count precedes its usage record": [make_count(1, 100, 100), make_usage_record(1, 100), make_usage_record(2, 200)],
    "resumed by an older version": [
        make_usage_record(1, 100),
        make_count(1, 100, 100),
        make_turn(2, 2),
        make_count(3, 300, 200),
    ],
    "fork bounded by turn ids": [
        make_meta(forked_from_id="parent"),
        make_turn(0, -60),
        make_count(5, 900, 900),
        make_turn(5, 5),
        make_count(5, 900, 900),
        make_count(5.1, 1000, 100),
        make_count(5.2, 1200, 200),
    ],
    "fork bounded by a gap": [
        make_meta(),
        make_meta(id="parent"),
        make_count(0.6, 400, 400),
        make_usage_record(1.2, 500, thread_id="parent"),
        make_count(1.2, 900, 500),
        make_count(9, 1000, 100),
        make_count(9.1, 1200, 200),
    ],
    "subagent bounded by an ordinal": [
        make_meta(subagent_history_start_ordinal=7),
        make_count(5, 900, 900) | {"ordinal": 6},
        make_count(5, 1000, 100) | {"ordinal": 7},
        make_count(5, 1200, 200) | {"ordinal": 8},
    ],
    "subagent with original timestamps": [
        make_meta(source={"subagent": "review"}),
        make_count(-90, 400, 400),
        make_count(-30, 900, 500),
        make_count(5, 1000, 100),
        make_count(6, 1200, 200),
    ],
    "subagent with no copied history": [
        make_meta(parent_thread_id="parent"),
        make_meta(id="parent"),
        make_count(5, 100, 100),
        make_count(6, 300, 200),
    ],
    "fork that refers to its parent's history": [
        make_meta(forked_from_id="parent", history_base={"thread_id": "parent"}),
        make_turn(0, 0),
        make_count(0, 900, 500),
        make_count(5, 1000, 100),
        make_count(6, 1200, 200),
    ],
}


@pytest.mark.parametrize("name", ROLLOUTS)
def test_rollout_yields_each_of_its_own_calls_once(name):
    parse_entry = CODEX.create_file_parser()

    results = [result for entry in ROLLOUTS[name] for _, result in parse_entry(json.dumps(entry).encode())]

    usages = [json.loads(bytes(result.usage)) for result in results if not isinstance(result, RecordExcludedError)]
    assert [usage["input"] for usage in usages] == [100, 200]


def test_growing_and_archived_rollout_is_priced_by_earlier_records(project):
    entries = [
        make_meta(),
        make_entry("turn_context", model="gpt-5.4"),
        make_count(1, 1000, 1000, cached_input_tokens=400, reasoning_output_tokens=50),
        make_count(2, 1000, 1000, cached_input_tokens=400, reasoning_output_tokens=50),
        make_settings(model="gpt-5.4", service_tier="flex"),
        make_count(3, 3000, 2000),
        make_settings(model="gpt-5.4", model_provider_id="company-proxy"),
        make_entry("response_item", type="web_search_call", action={"type": "search"}),
        make_entry("response_item", type="web_search_call", action={"type": "open_page"}),
        make_usage_record(4, 4000),
    ]
    project.write_log(*entries[:3], name="sessions/rollout.jsonl")
    project.preview_marts()
    project.append_to_log(encode_lines(*entries[3:]), name="sessions/rollout.jsonl")
    project.write_file("logs/archived_sessions/rollout.jsonl.zst", zstd.compress(encode_lines(*entries[:6])))
    project.write_log({"id": "old", "timestamp": NOON, "instructions": None}, name="sessions/legacy.jsonl")

    calls = project.preview_marts()["request_costs"].sort("timestamp")

    assert calls.select("tenant", "session_id", "provider").unique().rows() == [("shop", THREAD_ID, "openai")]
    assert calls["cost_usd"].to_list() == [parse_usd("0.0031"), parse_usd("0.004"), parse_usd("0.026")]


def test_tenant_of_path_overrides_working_directory_but_not_fields(project):
    project.write_settings(
        '[[sources]]\npath = "mapped/{tenant}/*.jsonl"\nfields = { tenant = "customer" }',
        source='path = "logs/{tenant}/*.jsonl"',
    )
    project.write_log(make_meta(), make_usage_record(1, 100), name="search/rollout.jsonl")
    mapped_entries = (make_meta(), make_usage_record(2, 100) | {"customer": "acme"})
    project.write_file("mapped/search/rollout.jsonl", encode_lines(*mapped_entries))

    assert project.preview_marts()["request_costs"].sort("timestamp")["tenant"].to_list() == ["search", "acme"]


@pytest.mark.parametrize("entry_type", ["event_msg", "usage_report"])
def test_rollout_with_usage_only_in_unknown_record_is_unreadable(entry_type):
    content = encode_lines(make_meta(), make_entry(entry_type, type="usage_report", usage=make_usage(100)))

    with pytest.raises(UnreadableFileError, match="line 2 has token counts"):
        read_raw_rows(content)
