"""Invalid and unusual log records, from the source file to the marts."""

import gzip
from compression import zstd
from datetime import UTC, datetime

import polars as pl
import pytest

from support.builders import SECRET, encode_lines, make_chat_completion, make_message, make_record
from support.log_samples import INVALID_LINES


@pytest.mark.parametrize(("line", "expected_reason"), INVALID_LINES.values(), ids=INVALID_LINES)
def test_extract_rejects_only_the_invalid_line_with_position_and_reason(project, line, expected_reason):
    path = project.write_log(make_record(), b"", line, make_record())

    marts = project.preview_marts()

    ((day, source_file, line_number, reason),) = marts["rejects"].rows()
    assert str(day) == "2026-12-08"
    assert source_file == str(path)
    assert line_number == 3
    assert reason.startswith(expected_reason)
    assert marts["tenant_daily"].select("requests", "uncached_input_tokens").rows() == [(2, 2000)]


def test_run_writes_no_prompt_text_to_lake_or_output(project):
    text_in_usage = make_record(make_message(note=SECRET, **{SECRET: 1}), request={"messages": [{"content": SECRET}]})
    text_in_error = make_record({"error": {"message": SECRET}})
    project.write_log(make_record(), text_in_usage, text_in_error, *(line for line, _ in INVALID_LINES.values()))
    project.write_log({"timestamp": 1796731200, "input": "swordfish", "output": "swordfish"}, name="evals.jsonl")

    output = project.run_cli("run").output

    file_texts = [
        pl.read_parquet(content).write_csv() if name.endswith(".parquet") else content.decode()
        for name, content in project.read_lake_files("").items()
    ]
    assert len(file_texts) > 10
    assert "swordfish" not in "".join([output, *file_texts])


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress], ids=["gzip", "zstd"])
def test_extract_reads_truncated_archive_partially_and_fully_once_complete(project, compress):
    records = [make_record() for _ in range(3000)]
    archive = compress(encode_lines(*records[:1500])) + compress(encode_lines(*records[1500:]))

    project.write_file("logs/calls.jsonl.z", archive[:-200])
    truncated_marts = project.preview_marts()
    project.write_file("logs/calls.jsonl.z", archive)
    complete_marts = project.preview_marts()

    assert 1500 <= len(truncated_marts["request_costs"]) < 3000
    assert truncated_marts["rejects"]["reason"].to_list() == ["truncated: the archive ends early"]
    assert len(complete_marts["request_costs"]) == 3000
    assert complete_marts["rejects"].is_empty()


@pytest.mark.parametrize(
    "timestamp",
    [
        *("2026-12-08T12:00:00Z", "2026-12-08T21:00:00+09:00", "2026-12-08T07:00:00.000000000-0500"),
        *("2026-12-08 12:00:00", "2026-12-08 12:00:00 UTC", "Tue, 08 Dec 2026 12:00:00 GMT"),
        *(1796731200, 1796731200.0, "1796731200.000", 1796731200000, 1796731200000000, 1796731200000000000),
    ],
)
def test_timestamp_accepts_common_formats(project, timestamp):
    rows = project.price_records(make_record(timestamp=timestamp), make_record())

    assert {row["timestamp"] for row in rows} == {datetime(2026, 12, 8, 12, tzinfo=UTC)}


def test_timestamp_falls_back_to_response_then_path(project):
    project.write_settings(top_level='timezone = "America/Los_Angeles"')
    project.write_log(
        make_record(make_chat_completion() | {"created": 1796731200}, timestamp=None),
        make_record(timestamp=None),
        name="2026/12/03/calls.jsonl",
    )

    assert [str(day) for day in project.preview_marts()["request_costs"]["day"]] == ["2026-12-08", "2026-12-03"]
