"""The nesting limit: a record at the limit is read, and a record with one more level is rejected alone."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import logs
from cacheledger.stages.extract import lines
from cacheledger.stages.extract.nesting import MAX_NESTING_DEPTH, find_too_deep_indexes, is_too_deep
from support.builders import make_message, make_record
from support.log_samples import SAMPLE_CALLS, encode_json, read_raw_rows

TOO_DEEP = "too_deep: the record is nested too deeply"
PLACEHOLDER = "nested value"
DEPTH_CASES = [
    pytest.param(512, None, id="at-limit"),
    pytest.param(513, TOO_DEEP, id="over-limit"),
    pytest.param(100_000, TOO_DEEP, id="over-stack-size"),
]
at_each_depth = pytest.mark.parametrize(("depth", "expected_reason"), DEPTH_CASES)


def make_nested_json(depth):
    """Return `depth` levels of alternating arrays and objects."""
    pair_count, array_count = divmod(depth, 2)
    return "[" * array_count + '{"a":[' * pair_count + "]}" * pair_count + "]" * array_count


def encode_with_nesting(value, nested_depth, indent=None):
    """Encode `value` with `nested_depth` levels instead of `PLACEHOLDER`."""
    return json.dumps(value, indent=indent).replace(f'"{PLACEHOLDER}"', make_nested_json(nested_depth))


def read_reasons(text, **source_settings):
    layout, rows = read_raw_rows(text.encode(), **source_settings)
    return layout, rows["reason"].to_list()


@at_each_depth
@pytest.mark.parametrize("index", [0, 1, 2], ids=["first", "middle", "last"])
@pytest.mark.parametrize(
    ("kind", "template", "indent"),
    [
        pytest.param("lines", "{}\n{}\n{}", None, id="lines"),
        pytest.param("array", "[{},{},{}]", None, id="one-line-array"),
        pytest.param("array", "[\n{},\n{},\n{}\n]\n", 2, id="pretty-array"),
        pytest.param("documents", "{}\n{}\n{}\n", 2, id="documents"),
    ],
)
def test_limit_applies_in_every_layout(kind, template, indent, index, depth, expected_reason):
    depths = [depth if position == index else 2 for position in range(3)]
    texts = [encode_with_nesting(make_record(extra=PLACEHOLDER), level_count - 1, indent) for level_count in depths]

    layout, reasons = read_reasons(template.format(*texts))

    assert layout == f"capture ({kind})"
    assert reasons == [expected_reason if position == index else None for position in range(3)]


@at_each_depth
@pytest.mark.parametrize("indent", [None, 2])
def test_limit_applies_to_only_record_of_file(indent, depth, expected_reason):
    _, reasons = read_reasons(encode_with_nesting(make_record(extra=PLACEHOLDER), depth - 1, indent))

    assert reasons == [expected_reason]


@at_each_depth
@pytest.mark.parametrize("is_second_deep", [False, True])
def test_limit_applies_to_first_line_that_is_event_array(is_second_deep, depth, expected_reason):
    events = [make_message() | {"extra": PLACEHOLDER}]
    second_line = encode_with_nesting(events, depth - 2 if is_second_deep else 1)

    layout, reasons = read_reasons(f"{encode_with_nesting(events, depth - 2)}\n{second_line}\n")

    assert layout.endswith("(lines)")
    assert reasons == [expected_reason, expected_reason if is_second_deep else None]


@pytest.mark.parametrize("writer_name", sorted(logs.WRITERS.keys() - {"body_array", "flat_csv", "flat_parquet"}))
def test_limit_applies_in_every_json_format(writer_name):
    writer = logs.WRITERS[writer_name]
    call = next(call for call in SAMPLE_CALLS if call.model.startswith(writer.model_prefix))
    record = json.loads(list(writer.encode_calls([call]))[-1]) | {"extra": PLACEHOLDER}
    expected_layout, expected_reasons = read_reasons(json.dumps(record))

    layout, reasons = read_reasons("".join(encode_with_nesting(record, depth - 1) + "\n" for depth in (513, 512)))

    assert layout == expected_layout
    assert reasons == [TOO_DEEP, *expected_reasons]


@at_each_depth
def test_limit_applies_to_record_with_field_mapping(depth, expected_reason):
    text = encode_with_nesting({"body": make_message(), "extra": PLACEHOLDER}, depth - 1)

    _, reasons = read_reasons(text, fields={"response": "body"})

    assert reasons == [expected_reason]


@at_each_depth
@pytest.mark.parametrize("template", ["{}", "data: {}\n\n", ': "comment\ndata: {}\n\ndata: {{}}\n\n'])
def test_limit_applies_to_response_text(template, depth, expected_reason):
    response = template.format(encode_with_nesting(make_message() | {"extra": PLACEHOLDER}, depth - 1))

    _, reasons = read_reasons(f"{json.dumps(make_record(response))}\n{json.dumps(make_record())}\n")

    assert reasons == [expected_reason, None]


@at_each_depth
def test_limit_applies_to_litellm_metadata_text(depth, expected_reason):
    payload = logs.make_litellm_record(SAMPLE_CALLS[0]) | {
        "metadata": encode_with_nesting({"extra": PLACEHOLDER}, depth - 1)
    }

    _, reasons = read_reasons(json.dumps(payload))

    assert reasons == [expected_reason]


@pytest.mark.parametrize("block_bytes", [100, 3000])
def test_limit_applies_to_record_that_spans_blocks(monkeypatch, block_bytes):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block_bytes)
    texts = [encode_with_nesting(make_record(extra=PLACEHOLDER), depth - 1) for depth in (2, 513, 512, 513)]

    _, reasons = read_reasons("\n".join(texts) + "\n")

    assert reasons == [None, TOO_DEEP, None, TOO_DEEP]


@pytest.mark.parametrize("field_name", ["tools", "system"])
def test_record_at_limit_gets_prefix_key_from_nested_request(project, field_name):
    record = make_record(request={field_name: PLACEHOLDER})
    project.write_log(*(encode_with_nesting(record, depth - 2).encode() for depth in (513, 512)))

    marts = project.preview_marts()

    assert marts["rejects"].select("line", "reason").rows() == [(1, TOO_DEEP)]
    assert marts["request_costs"]["prefix_key"].item() is not None


def test_record_at_limit_is_priced_with_nested_usage(project):
    project.write_log(encode_with_nesting(make_record(make_message(extra=PLACEHOLDER)), 512 - 3).encode())

    assert project.preview_marts()["request_costs"]["uncached_input_tokens"].to_list() == [1000]


@pytest.mark.parametrize("text", ["[" * 2000, '"{' * 2000, '\\"[' * 2000])
def test_brackets_in_strings_do_not_count(text):
    _, reasons = read_reasons(json.dumps(make_record(route="\\", extra=text)))

    assert reasons == [None]


@given(st.lists(st.tuples(st.text('"\\[]{}é', max_size=6), st.integers(510, 514)), min_size=1, max_size=5))
def test_depth_is_exact_with_any_string_at_each_level(cases):
    texts = [(b"[" + encode_json(string) + b",") * depth + b"0" + b"]" * depth for string, depth in cases]

    expected_indexes = [index for index, (_, depth) in enumerate(cases) if depth > MAX_NESTING_DEPTH]
    assert find_too_deep_indexes(texts) == expected_indexes
    assert find_too_deep_indexes(texts + [encode_json("x" * 2000)] * 40) == expected_indexes


def test_shortest_too_deep_text_is_detected_at_any_alignment():
    text = b"[" * 513 + b"]" * 513

    assert is_too_deep(text)
    assert not is_too_deep(text[1:-1] + b"  ")
    assert find_too_deep_indexes([text] * 40) == list(range(40))
