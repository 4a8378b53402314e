"""Which records count as the same call, and which values the merged call keeps."""

from datetime import date

import pytest

from support.builders import make_chat_completion, make_converse_response, make_id, make_message, make_record

UNIQUE_ID = "x" * 16
RECORD_WITHOUT_ID = make_record(make_converse_response(), "bedrock", request_id=None)


def build_calls(project, *files):
    """Write each list of records in `files` as a log, and return the rows of `request_costs`."""
    for file_index, records in enumerate(files):
        project.write_log(*records, name=f"{file_index}.jsonl")
    return project.preview_marts()["request_costs"].to_dicts()


def test_merge_keeps_largest_output_and_earliest_day(project):
    response_id = make_id()
    early_record = make_record(make_message(output=4, id=response_id), timestamp="2026-12-08T23:59:59Z")
    late_record = make_record(make_message(output=760, id=response_id), timestamp="2026-12-09T00:00:09Z")

    (call,) = build_calls(project, [late_record], [early_record, late_record])

    assert call["output_tokens"] == 760
    assert call["day"] == date(2026, 12, 8)


def test_merge_keeps_usage_with_ttl_split_and_fills_labels_from_duplicates(project):
    response_id = make_id()
    labeled_record = make_record(make_message(written=90, id=response_id), route="/chat", service_tier="batch")
    detailed_response = make_message(written=90, id=response_id, cache_creation={"ephemeral_1h_input_tokens": 90})
    detailed_record = make_record(detailed_response, provider=None, tenant=None)

    (call,) = build_calls(project, [labeled_record, detailed_record])

    assert call["cache_write_1h_tokens"] == 90
    assert call["tenant"] == "acme"
    assert call["route"] == "/chat"
    assert call["service_tier"] == "batch"


@pytest.mark.parametrize(
    ("files", "expected_call_count"),
    [
        pytest.param(
            [[make_record(make_chat_completion() | {"id": "chatcmpl-41"}) for _ in range(2)]],
            2,
            id="reused-short-response-id",
        ),
        pytest.param(
            [[make_record(make_chat_completion() | {"id": "chatcmpl-41"}, request_id="r")] * 2],
            1,
            id="same-request-and-response-ids",
        ),
        pytest.param(
            [[make_record(request_id="r"), make_record(request_id="r")]], 2, id="same-request-id-different-response-ids"
        ),
        pytest.param(
            [[make_record(make_converse_response(input_tokens), request_id="r") for input_tokens in (1, 2, 2)]],
            2,
            id="only-request-id-matches-by-usage",
        ),
        pytest.param([[RECORD_WITHOUT_ID] * 2], 2, id="identical-lines-in-one-file"),
        pytest.param([[RECORD_WITHOUT_ID] * 2, [RECORD_WITHOUT_ID]], 2, id="identical-lines-in-rotated-file"),
        pytest.param(
            [[make_record(make_message(id=UNIQUE_ID), provider) for provider in ("anthropic", "vertex")]],
            2,
            id="different-providers",
        ),
        pytest.param(
            [[make_record(make_message(id=UNIQUE_ID), timestamp=f"2026-12-0{day}") for day in (6, 8)]],
            2,
            id="two-days-apart",
        ),
        pytest.param(
            [[make_record(make_message(id=UNIQUE_ID), timestamp=f"2026-12-0{day}") for day in (6, 7, 8)]],
            1,
            id="three-consecutive-days",
        ),
    ],
)
def test_merge_matches_only_records_of_same_call(project, files, expected_call_count):
    assert len(build_calls(project, *files)) == expected_call_count


def test_merge_separates_identical_lines_with_different_path_tenants(project):
    project.write_settings(source='path = "logs/{tenant}.jsonl"')
    records = [RECORD_WITHOUT_ID | {"tenant": None}]

    assert [call["tenant"] for call in build_calls(project, records, records)] == ["0", "1"]
