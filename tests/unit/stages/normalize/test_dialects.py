"""Conversion of each API's usage object to the token buckets: uncached input, cache read, cache write and output."""

import pytest

from support.builders import (
    get_token_counts,
    make_chat_completion,
    make_converse_response,
    make_gemini_response,
    make_message,
    make_record,
)
from support.usage_samples import ANTHROPIC_MESSAGE_START, SHAPES


def test_dialects_map_usage_to_disjoint_buckets_when_mixed_in_one_file(project):
    records = [make_record(response, provider=f"p{index}") for index, (response, _) in enumerate(SHAPES.values())]

    calls = project.price_records(*records)

    assert [get_token_counts(call) for call in calls] == [expected_counts for _, expected_counts in SHAPES.values()]


def test_stream_keeps_ttl_split_of_start_event_and_gives_later_writes_shortest_ttl(project):
    delta_event = {"type": "message_delta", "usage": {"cache_creation_input_tokens": 1500, "output_tokens": 9}}

    call = project.price_response([ANTHROPIC_MESSAGE_START, delta_event])

    assert call["cache_write_1h_tokens"] == 1200
    assert call["cache_write_5m_tokens"] == 300


def test_xai_output_adds_reasoning_tokens_without_total(project):
    response = make_chat_completion(10, 100, "grok-4.3", completion_tokens_details={"reasoning_tokens": 70})

    assert project.price_response(response, provider="xai")["output_tokens"] == 170
    assert project.price_response(response, provider="groq")["output_tokens"] == 100


@pytest.mark.parametrize(
    ("response", "expected_reason"),
    [
        pytest.param([{"id": "chatcmpl-cut", "model": "gpt-4o", "usage": None}], "usage is missing", id="null-usage"),
        pytest.param({"id": "x", "model": "gpt-4o"}, "usage is missing", id="absent-usage"),
        pytest.param(
            make_chat_completion(100, prompt_tokens_details={"cached_tokens": 101}),
            "more cached tokens than prompt tokens",
            id="reads-exceed-prompt",
        ),
        pytest.param(
            make_message(written=5, cache_creation={"ephemeral_1h_input_tokens": 6}),
            "the writes by lifetime exceed their total",
            id="ttl-split-exceeds-writes",
        ),
        pytest.param([ANTHROPIC_MESSAGE_START], "the stream ended before its usage", id="truncated-stream"),
    ],
)
def test_missing_or_contradictory_usage_gives_unpriced_call(project, response, expected_reason):
    call = project.price_response(response, provider="openai")

    assert call["cost_usd"] is None
    assert call["unpriced_reason"] == expected_reason


@pytest.mark.parametrize(
    ("response", "expected_provider"),
    [
        (make_message(), "anthropic"),
        (make_chat_completion(), "openai"),
        (make_chat_completion(prompt_cache_hit_tokens=0), "deepseek"),
        (make_chat_completion(cost=0.1, is_byok=False), "openrouter"),
        (make_gemini_response(), "google"),
        (make_gemini_response(trafficType="ON_DEMAND"), "vertex"),
        (make_converse_response(), "bedrock"),
    ],
)
def test_record_without_labels_infers_provider_from_usage(project, response, expected_provider):
    (call,) = project.price_records({"response": response | {"created": 1796731200}})

    assert call["provider"] == expected_provider
    assert call["tenant"] == "unattributed"
    assert str(call["day"]) == "2026-12-08"


@pytest.mark.parametrize(
    ("response", "expected_drift"),
    [
        (make_message(cache_creation={"ephemeral_24h_input_tokens": 5}), "cache_creation.ephemeral_24h_input_tokens"),
        (make_gemini_response(cacheWriteTokenCount=5), "cache_write_token_count"),
        (make_chat_completion(10, 5, total_tokens=99), "total_tokens"),
        (make_chat_completion(10, 5, total_tokens=15, queue_time=0.2, unknown_field=None), None),
    ],
)
def test_drift_lists_unknown_fields_and_wrong_totals(project, response, expected_drift):
    assert project.price_response(response)["drift"] == expected_drift
