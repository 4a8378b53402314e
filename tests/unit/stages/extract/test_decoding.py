"""Decoding of lines with unusual encodings, values and sizes."""

import pytest

from cacheledger.stages.extract import lines
from support.builders import make_record
from support.log_samples import encode_record


@pytest.mark.parametrize("tenants", [(7, 42), (7, "007"), (7, 10**60), ("acme", 10**60)])
def test_label_accepts_integer_of_any_size(project, tenants):
    project.write_log(*(make_record(tenant=tenant) for tenant in tenants))

    assert set(project.preview_marts()["tenant_daily"]["tenant"]) == set(map(str, tenants))


@pytest.mark.parametrize("block_bytes", [7, 333, 1000])
def test_utf8_check_applies_per_line_at_any_block_size(project, monkeypatch, block_bytes):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block_bytes)
    words = [b"caf\xe9" if index % 7 == 3 else "缓存".encode() * index for index in range(40)]
    project.write_log(*(encode_record().replace(b"launch", word) for word in words))

    marts = project.preview_marts()

    assert sorted(marts["rejects"]["line"]) == [4, 11, 18, 25, 32, 39]
    assert marts["tenant_daily"]["requests"].sum() == 34


def test_decoding_accepts_bom_crlf_blank_lines_infinity_and_lone_surrogate(project):
    nonstandard_line = encode_record(logprob=float("-inf")).replace(b"swordfish", rb"\\\ud83d \ud83d\ude00")
    project.write_file(
        "logs/calls.jsonl",
        b"\xef\xbb\xbf" + encode_record() + b"\r\n\r\n  \r\n" + nonstandard_line + b"\r\n" + encode_record(),
    )

    marts = project.preview_marts()

    assert marts["request_costs"]["line"].to_list() == [1, 4, 5]
    assert marts["rejects"].is_empty()


def test_decoding_rejects_line_over_size_limit_and_reads_next(project, monkeypatch):
    monkeypatch.setattr(lines, "MAX_RECORD_BYTES", 2 << 20)
    project.write_log(make_record(), make_record(route="x" * (5 << 20)), make_record())

    marts = project.preview_marts()

    assert marts["request_costs"]["line"].to_list() == [1, 3]
    assert marts["rejects"]["reason"].item().startswith("too_large")


def test_decoding_skips_and_counts_errors_and_token_counts(project):
    project.write_log(
        make_record(),
        make_record({"type": "error", "error": {"type": "overloaded_error"}}),
        make_record({"input_tokens": 5}),
    )

    skipped = project.preview_marts()["data_quality"].filter(kind="skipped")

    assert skipped.select("detail", "records").rows() == [("error response", 1), ("token count", 1)]
