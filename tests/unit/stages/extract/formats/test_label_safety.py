"""The metadata that becomes tags, in each format that has free-form metadata."""

import json

import pytest

from support.builders import NOON, SECRET, encode_lines, make_gemini_response
from support.log_samples import read_raw_rows
from support.otlp_spans import make_export_request, make_span

SAFE_METADATA = {"cost_center": "Research and Development", "author": "kim", "prompt_name": "triage", "context": "eu"}
UNSAFE_METADATA = {
    **dict.fromkeys(("prompt", "userMessage", "openai_api_key", "Authorization", "x-session-token"), SECRET),
    "note": f"please tell me what to do about {SECRET} by tomorrow",
    "provider_account": "sk-swordfish0123456789abcdef",
    "database": "postgres://user:swordfish@localhost/db",
    "history": json.dumps([SECRET]),
}
METADATA = SAFE_METADATA | UNSAFE_METADATA


def test_content_and_credentials_become_tags_only_if_mapped(project):
    metadata = METADATA | {"nested": {"shard": 7}}
    text = json.dumps(metadata)
    usage = {"gen_ai.request.model": "gpt-5", "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 1}
    litellm_row = {"startTime": NOON, "call_type": "completion", "model": "gpt-5", "prompt_tokens": 10}
    litellm_metadata = {"requester_metadata": metadata, "spend_logs_metadata": metadata, "nested": {"shard": 7}}
    langfuse_row = {"id": "a", "traceId": "t1", "type": "GENERATION", "startTime": NOON, "usageDetails": {"input": 10}}
    records_by_format = {
        "cloudflare": {"created_at": NOON, "cached": False, "tokens_in": 10, "metadata": text},
        "langfuse": langfuse_row | {"metadata": text, "tags": [f"question: {SECRET}"]},
        "litellm": litellm_row | {"metadata": json.dumps(litellm_metadata), "request_tags": [f"password:{SECRET}"]},
        "otlp": make_export_request([make_span("a", metadata=text, metadata__nested__shard=7, **usage)]),
    }
    for name, record in records_by_format.items():
        project.write_log(record, name=f"{name}.jsonl")
    project.write_settings('fields = { "tags.partition" = "metadata.nested.shard" }')

    tags = [json.loads(call["tags"]) for call in project.price_logged_calls()]

    assert "swordfish" not in str(tags)
    assert [{name: entry[name] for name in SAFE_METADATA} for entry in tags] == [SAFE_METADATA] * 4
    assert [str(entry["partition"]) for entry in tags] == ["7"] * 4


@pytest.mark.parametrize(
    ("fields", "expected_tags"),
    [
        pytest.param({"metadata": METADATA | {"key": "a"}}, SAFE_METADATA | {"key": "a"}, id="inline-batch"),
        pytest.param({"processed_time": NOON, "request": {"labels": METADATA}}, SAFE_METADATA, id="vertex-batch"),
        pytest.param(
            {"logging_time": NOON, "api_method": "GenerateContent", "full_request": {"labels": METADATA}},
            SAFE_METADATA,
            id="vertex-log",
        ),
    ],
)
def test_content_and_credentials_are_dropped_from_gemini_labels(fields, expected_tags):
    response_key = "full_response" if "full_request" in fields else "response"

    _, rows = read_raw_rows(encode_lines(fields | {response_key: make_gemini_response()}))

    assert json.loads(rows["tags"].item()) == expected_tags
