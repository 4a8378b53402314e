"""Flat rows in CSV files."""

import csv
import io

import polars as pl
import pytest

from cacheledger.stages.extract import lines
from support.builders import NOON, SECRET, parse_usd
from support.log_samples import read_raw_rows, select_request_costs

CSV_VARIANTS = {
    "iso": "timestamp,model,input,cache_read,output\n2026-12-25T09:30:00Z,gpt-4o,1200,,30",
    "mac": "timestamp,model,input,output\r2026-12-25 09:30,gpt-4o,1200,30\rTotal,,1200,30\r",
    "mac-multiline": 'timestamp,model,input,output,note\r2026-12-25 09:30,gpt-4o,1200,30,"two\nlines"\r',
    "german": "Export\n\nTimestamp;Model;Input;Cache Read;Output\n;;;;\n25.12.2026 09:30;gpt-4o;1.200;0;30,0\n",
    "american": '\ufefftimestamp,note,model,input,output\r\n12/25/2026 9:30:00 AM,"two\r\nlines",gpt-4o,"1,200",30.0\r\n',
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_gives_same_row_in_every_locale(project, text):
    project.write_file("logs/usage.csv", text)

    ((timestamp, cost),) = select_request_costs(project, "timestamp", "cost_usd")

    assert f"{timestamp:%F %T}" == "2026-12-25 09:30:00"
    assert cost == parse_usd("0.0033")


def test_csv_rejects_only_invalid_rows_and_rereads_unterminated_row(project):
    rows = [
        "timestamp,model,input,output",
        f"{NOON},gpt-4o,{SECRET},1",
        f"{NOON},gpt-4o,1",
        f'{NOON},"gpt-4o,1,1',
        f"{NOON},gpt-4o,5,1",
        f"{NOON},caf\xe9,1,1",
        f"{NOON},gpt-4o,7,1",
    ]
    project.write_file("logs/usage.csv", "\n".join(rows).encode("latin-1"))
    rejects = project.preview_marts()["rejects"]
    project.append_to_log(b"23\n", "usage.csv")

    rules = [(line_number, reason.partition(":")[0]) for line_number, reason in rejects.select("line", "reason").rows()]
    assert rules == [(2, "mistyped_usage"), (3, "malformed_csv"), (4, "malformed_csv"), (6, "not_utf8")]
    assert select_request_costs(project, "line", "output_tokens") == [(5, 1), (7, 123)]


def test_complete_row_is_record_whatever_its_first_cell():
    rows = [f"{tenant},{NOON},gpt-4o,1,2" for tenant in ("#support", "Total", "input")]
    annotations = ["# exported, by, hand", "# note,,,,", "Total,,,3,6"]

    _, raw_rows = read_raw_rows("\n".join(["tenant,timestamp,model,input,output", *rows, *annotations]).encode())

    assert raw_rows["tenant"].to_list() == ["#support", "Total", "input"]


@pytest.mark.parametrize("block_bytes", [1000, 1 << 20])
def test_quoted_cell_can_be_long_and_span_blocks(monkeypatch, block_bytes):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block_bytes)
    prompts = [f'{SECRET},"a",1,2\ntenant,prompt,input,output\n' * 200, "word " * 30_000, '"', "\r\n"]
    text = io.StringIO()
    csv.writer(text).writerows([("tenant", "prompt", "input", "output"), *(("a\nb", cell, 1, 2) for cell in prompts)])

    _, rows = read_raw_rows(text.getvalue().encode())

    assert rows.select("tenant", "outcome").rows() == [("a\nb", None)] * len(prompts)


def test_header_in_quoted_cell_does_not_determine_delimiter():
    _, rows = read_raw_rows(f'tenant;input;output;prompt\na;1;2;"\ntenant,input,output\n{SECRET},1,2\n"\n'.encode())

    assert rows["tenant"].to_list() == ["a"]


def test_unclosed_quote_is_judged_by_latest_header():
    _, rows = read_raw_rows(f'tenant,input,output,x\nx,tenant,input,output\n"a\nb,{SECRET},1,2\n'.encode())

    assert rows["outcome"].to_list() == ["rejected"]


def test_row_over_size_limit_is_rejected_whole(monkeypatch):
    monkeypatch.setattr(lines, "MAX_RECORD_BYTES", 1000)
    prompt = f"{SECRET},1,2,x\n" * 200

    _, rows = read_raw_rows(f'tenant,input,output,prompt\na,1,2,"{prompt}"\nb,1,2,\n'.encode())

    assert rows.sort("line").select("tenant", pl.col("reason").str.head(9)).rows() == [(None, "too_large"), ("b", None)]


def test_row_truncated_within_prompt_is_completed_by_later_run(project):
    project.write_file(
        "logs/2026-12-08.csv", f'tenant,model,input,output,prompt\na,gpt-4o,1,2,"x\n{SECRET},gpt-4o,3,4,\n'
    )
    first_marts = project.preview_marts()
    project.append_to_log(b'"\nb,gpt-4o,5,6,\n', "2026-12-08.csv")

    marts = project.preview_marts()

    assert first_marts["request_costs"].is_empty()
    assert first_marts["rejects"]["reason"].to_list() == ["malformed_csv: a quote is never closed"]
    assert marts["request_costs"].select("line", "tenant").rows() == [(2, "a"), (5, "b")]
    assert marts["rejects"].is_empty()


def test_appended_rows_use_latest_header_and_date_order_of_earlier_rows(project):
    project.write_file(
        "logs/a.csv", "timestamp,model,input,output\n30/11/2026 10:00,gpt-4o,1,2\nOutput,Input,Model,Timestamp\n"
    )
    project.create_mart_builder()
    project.append_to_log(b"4,3,gpt-4o,01/12/2026 10:00\n", "a.csv")

    rows = select_request_costs(project, pl.col("timestamp").dt.strftime("%F"), "output_tokens")

    assert rows == [("2026-11-30", 2), ("2026-12-01", 4)]


def test_date_order_comes_from_later_block(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 20)

    _, rows = read_raw_rows(b"timestamp,input,output\n01/12/2026,1,2\n02/12/2026,1,2\n13/12/2026,1,2\n")

    assert rows["timestamp"].to_list() == ["2026-12-01", "2026-12-02", "2026-12-13"]


def test_header_matches_with_any_unicode_space_and_maps_tags():
    content = 'input\u202f,output,Cost\u2003Center,tags\n1,2,sales,"{""a"":1}"\n1,2,,\n'.encode()

    _, rows = read_raw_rows(content, fields={"tags.center": "cost center"})

    assert rows["tags"].to_list() == ['{"a":1,"center":"sales"}', None]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("cell", ["x^", 'a "b"', "a,b;c\td|e", "a\r\nb", " a ", "null", "", "\0", "#a", "\ufeffa"])
def test_regular_row_is_parsed_as_in_irregular_section(delimiter, cell):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("tenant", "input", "output", "route"), (cell, 1, 2, cell)])
    columns = ("line", "tenant", "route", "usage", "line_hash")

    _, rows = read_raw_rows(text.getvalue().encode())
    _, expected_rows = read_raw_rows(f"{text.getvalue()}# a comment\n".encode())

    assert rows.select(columns).rows() == expected_rows.select(columns).rows()


def test_row_is_rejected_if_unread_cell_is_not_utf8():
    _, rows = read_raw_rows(b"input,output,note\n1,2,caf\xe9\n3,4,tea\n")

    assert rows.sort("line")["outcome"].to_list() == ["rejected", None]


def test_row_whose_text_cells_are_column_names_is_not_header():
    _, rows = read_raw_rows(b"input,output,route,tenant\n1,2,input,output\n3,4,a,b\n")

    assert rows.select("route", "tenant").rows() == [("input", "output"), ("a", "b")]


def test_total_row_with_cost_is_ignored():
    header = "generation_id,created_at,model_permaslug,tokens_prompt,tokens_completion,cost_total"

    _, rows = read_raw_rows(f"{header}\ngen-1,{NOON},openai/gpt-4o,1,2,0.5\nTotal,,,1,2,0.5\n".encode())

    assert rows["response_id"].to_list() == ["gen-1"]
