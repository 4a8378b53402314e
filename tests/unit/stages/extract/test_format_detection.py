"""Detection of a file's layout and format."""

import json

import pytest

from cacheledger.cli.demo.bodies import TokenCounts, make_anthropic_stream
from support.builders import (
    NOON,
    encode_lines,
    get_token_counts,
    make_chat_completion,
    make_gemini_response,
    make_id,
    make_message,
    make_record,
)
from support.log_samples import encode_record, select_request_costs


def test_detection_tolerates_first_line_truncated_after_brace(project):
    project.write_log(b"{", make_record(), make_record())

    marts = project.preview_marts()

    assert marts["rejects"]["line"].to_list() == [1]
    assert marts["request_costs"]["line"].to_list() == [2, 3]


@pytest.mark.parametrize("valid_count", [0, 2])
def test_detection_tolerates_invalid_utf8_in_key_of_first_line(project, valid_count):
    project.write_log(encode_record().replace(b'"usage"', b'"\x80"'), *(make_record() for _ in range(valid_count)))

    marts = project.preview_marts()

    ((_, _, line_number, reason),) = marts["rejects"].rows()
    assert line_number == 1
    assert reason.partition(":")[0] == "not_utf8"
    assert marts["tenant_daily"]["requests"].sum() == valid_count


def test_detection_accepts_one_pretty_printed_response_per_file(project):
    for index, body in enumerate((make_message(7), make_chat_completion(8), make_gemini_response(9))):
        project.write_file(f"logs/2026-12-08/{index}.json", json.dumps(body, indent=2))

    rows = select_request_costs(project, "provider", "uncached_input_tokens")

    assert rows == [("anthropic", 7), ("openai", 8), ("google", 9)]


def test_format_setting_overrides_detection(project):
    project.write_log({"timestamp": NOON, "model": "gpt-4o", "input": 5, "output": 1, "response": "ignored"})
    project.write_settings('format = "flat"')

    assert select_request_costs(project, "uncached_input_tokens") == [(5,)]


@pytest.mark.parametrize("delta_count", [1, 2000], ids=["short-first-line", "first-line-longer-than-sample"])
def test_lines_of_stream_events_are_one_call_each(project, delta_count):
    def make_stream():
        start, delta, *end = make_anthropic_stream(make_id(""), "claude-sonnet-4-6", TokenCounts(10, 20, 30, 40))
        return [start, *[delta] * delta_count, *end]

    project.write_file("logs/2026-12-08/streams.jsonl", encode_lines(make_stream(), make_stream()))

    assert [get_token_counts(call) for call in project.price_logged_calls()] == [(10, 20, 30, 40)] * 2
