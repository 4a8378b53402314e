"""Pages, concatenated objects, nested archives, mixed formats, and the optional features of a format."""

import gzip
import io
import json
from compression import zstd

import msgspec
import polars as pl
import pytest

from cacheledger.lake.catalog.model import Catalog
from cacheledger.settings.sources import Source
from cacheledger.stages.extract import lines
from cacheledger.stages.extract.format_detection import UnreadableFileError
from cacheledger.stages.extract.formats import FORMATS
from cacheledger.stages.extract.formats.base import NOT_A_CALL, Format, TableColumns
from cacheledger.stages.extract.formats.capture import CAPTURE
from cacheledger.stages.extract.generations import GenerationIndex
from cacheledger.stages.extract.reading import SourceReader
from cacheledger.stages.extract.records import Record
from support.builders import NOON, SECRET, encode_lines, make_message, make_record
from support.log_samples import encode_record, make_source_file, read_raw_rows


def read_file(content, old_state=None, stripe=(0, 1), **file_fields):
    """Return the state and the raw rows after reading `content` from `old_state`."""
    frames = []
    catalog = Catalog(generations={old_state.id: old_state} if old_state else {})
    reader = SourceReader(Source(path="/logs"), GenerationIndex(catalog), frames.append, *stripe)
    progress = reader.read_file(make_source_file(content)._replace(**file_fields), io.BytesIO(content))
    reader.flush_rows()
    return progress.state, pl.concat(frames) if frames else pl.DataFrame()


def parse_as_tenant(tenant):
    return CAPTURE.parse_record(encode_record(tenant=tenant))


def create_counting_parser():
    """Return a parser whose tenant is the number of records that it has received."""
    records = []

    def parse_record(text):
        records.append(msgspec.json.decode(text))
        return parse_as_tenant(len(records)) if records[-1]["step"] else [(Record(), NOT_A_CALL)]

    return parse_record


@pytest.fixture(autouse=True)
def register_formats(monkeypatch):
    columns = TableColumns(("Step Name", "step_size"), ("Day", "details"), counts=("step_size",), timestamp="Day")
    formats = [
        Format("counting", lambda fields: "step" in fields, None, create_file_parser=create_counting_parser),
        Format("echo", lambda _: False, lambda text: parse_as_tenant(text.decode()), table_columns=columns),
        Format("side", lambda _: False, None, is_side_file=lambda path: path.endswith("/state.json")),
    ]
    for format in formats:
        monkeypatch.setitem(FORMATS, format.name, format)


@pytest.mark.parametrize("separator", [b"\n", b""])
def test_file_parser_receives_earlier_records_after_append(separator):
    content = b'{"step": 1}\n{"step": 1}' + separator
    state, _ = read_file(content)

    _, rows = read_file(content + b'\n{"step": 1}\n', state)

    assert rows["tenant"].to_list() == ["3"]


def test_file_parser_receives_records_of_other_stripes(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 30)
    content = b'{"step": 1}\n' * 9 + b'{"step": 1}'

    rows = pl.concat(read_file(content, stripe=(index, 3))[1] for index in range(3))

    assert sorted(rows.select("line", pl.col("tenant").cast(int)).rows()) == [(line, line) for line in range(1, 11)]


def test_csv_row_reaches_parser_as_object_of_declared_columns():
    _, rows = read_file(f"prompt;STEP\xa0NAME;Step Size;day\n{SECRET};;1.200;25.12.2026 10:00\n".encode())

    assert json.loads(rows["tenant"].item()) == {"Step Name": None, "step_size": "1200", "Day": "2026-12-25 10:00"}


def test_parquet_row_reaches_parser_as_object_of_strings():
    stream = io.BytesIO()
    pl.DataFrame([{"step_name": "a", "step_size": 5, "details": {"b": 1}, "prompt": SECRET}]).write_parquet(stream)

    _, rows = read_file(stream.getvalue())

    assert json.loads(rows["tenant"].item()) == {"Step Name": "a", "step_size": "5", "details": '{"b":1}'}


def test_side_file_is_skipped_unless_named_explicitly():
    state, rows = read_file(encode_record(), name="/logs/state.json", is_explicit=False)

    assert (state.layout, len(rows)) == ("", 0)
    assert len(read_file(encode_record(), name="/logs/state.json")[1]) == 1


@pytest.mark.parametrize("key", ["data", "result", "observations"])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("settings", [{}, {"format": "capture"}])
def test_invalid_row_of_page_rejects_only_itself(key, indent, settings):
    page = {"total": 3, key: [make_record(tenant="a"), make_record(tenant=[]), make_record(tenant="b")]}

    _, rows = read_raw_rows(json.dumps(page, indent=indent).encode(), **settings)

    assert rows.select("tenant", "outcome").rows() == [("a", None), (None, "rejected"), ("b", None)]


def test_page_can_be_empty_or_have_one_object():
    assert read_file(b'{"data": [], "total": 0}')[1].is_empty()
    assert read_file(encode_lines({"data": []}, {"result": make_record(tenant="a")}))[1]["tenant"].to_list() == ["a"]


@pytest.mark.parametrize("record_count", [3, 400])
def test_concatenated_objects_are_read_up_to_truncated_one(record_count):
    content = b"".join(encode_record(route="}{") for _ in range(record_count))[:-9]

    state, rows = read_file(gzip.compress(zstd.compress(content)))

    assert rows["outcome"].to_list() == [None] * (record_count - 1) + ["rejected"]
    assert state.is_incomplete


def test_archive_compressed_three_times_fails():
    with pytest.raises(UnreadableFileError, match="compressed more than 2 times"):
        read_file(gzip.compress(gzip.compress(gzip.compress(encode_record()))))


@pytest.mark.parametrize("leading_count", [0, 25])
@pytest.mark.parametrize("leading_index", range(4))
def test_mixed_formats_lose_no_call(leading_index, leading_count):
    records = [
        make_record(),
        make_message(),
        {"timestamp": NOON, "model": "gpt-4o", "input": 5, "output": 1},
        {"custom_id": "a", "result": {"type": "succeeded", "message": make_message()}},
    ]

    _, rows = read_file(encode_lines(*[records[leading_index]] * leading_count, *records))

    assert rows["producer"].to_list()[-4:] == ["capture", "body", "flat", "anthropic_batch"]
    assert rows["usage"].str.contains("input").all(ignore_nulls=False)


def test_file_with_token_counts_and_no_call_fails():
    unread_line = b'{"step": 0, "counts": {"input_tokens": 5}}\n'

    with pytest.raises(UnreadableFileError, match="line 2 has token counts, but no record is a call"):
        read_file(b'{"step": 0}\n' + unread_line)

    state, _ = read_file(b'{"step": 1}\n')
    assert len(read_file(b'{"step": 1}\n' + unread_line, state)[1]) == 1
    assert len(read_file(b'{"step": 0, "max_output_tokens": 5, "input_tokens": 0}\n')[1]) == 1


def test_file_with_only_repeated_usage_does_not_fail():
    attributes = [
        {"key": "gen_ai.operation.name", "value": {"stringValue": "get_responses"}},
        {"key": "gen_ai.usage.input_tokens", "value": {"intValue": "5"}},
    ]
    span = {"traceId": "a" * 32, "spanId": "b" * 16, "attributes": attributes}

    _, rows = read_file(encode_lines({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))

    assert rows["outcome"].to_list() == ["skipped"]
