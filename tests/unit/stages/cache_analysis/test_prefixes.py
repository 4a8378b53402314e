"""The `prefix_daily` mart."""

import pytest

from cacheledger.stages.cache_analysis import prefixes
from support.builders import make_message, make_record, parse_usd
from support.cache_calls import compute_misses, make_call


def test_prefix_has_zero_tokens_if_its_only_call_has_no_usage(project):
    project.write_log(make_record(make_message() | {"usage": None}))

    prefix_daily = project.preview_marts()["prefix_daily"]

    assert prefix_daily.select("requests", "output_tokens", "cost_usd").rows() == [(1, 0, None)]


def test_single_use_keys_count_as_prefix_changes_and_are_pooled(project, monkeypatch):
    monkeypatch.setattr(prefixes, "MAX_PREFIXES_PER_DAY", 1)
    single_use_calls = [make_call(f"10:{minute:02}:00", written=2000, prefix_key=f"k{minute}") for minute in range(30)]

    misses = compute_misses(
        project, *single_use_calls, make_call("09:00:00", read=2000), make_call("09:01:00", read=2000)
    )
    prefix_daily = project.preview_marts()["prefix_daily"]

    assert misses == [("prefix_changed", 60_000)]
    assert prefix_daily.select("prefix_key", "requests", "cost_usd", "hit_rate_p50").rows() == [
        ("(other)", 30, parse_usd("0.225"), None),
        ("p", 2, parse_usd("0.0012"), 1),
    ]


@pytest.mark.parametrize(
    ("read_price", "ttl", "expected"),
    [("0.05", "5m", 0.26), ("0.05", "1h", 1.05), ("0.10", "5m", 0.28), ("0.10", "1h", 1.11), ("0.10", "12h", 1.67)],
)
def test_break_even_uses_effective_rates_and_write_ttl(project, read_price, ttl, expected):
    project.write_rates(
        "provider,model,effective_from,input,output,cache_read,cache_write_5m,cache_write_1h,cache_write_12h",
        "anthropic,m,2026-01-01,1,5,0.5,3,4,5",
        f"anthropic,m,2026-12-08,1,5,{read_price},1.25,2,2.5",
    )
    project.write_log(make_call("10:00:00", written=2000, model="m", cache_ttl=ttl))

    assert round(project.preview_marts()["prefix_daily"]["break_even_reads_per_write"].item(), 2) == expected


def test_prefix_has_percentiles_reads_per_write_and_hit_rate_ceiling(project):
    hits = [
        make_call(f"10:0{minute}:00", read=6000, uncached=uncached_tokens)
        for minute, uncached_tokens in enumerate((0, 2000, 4000, 6000), 1)
    ]
    project.write_log(make_call("10:00:00", written=6000, uncached=8000), *hits)

    (row,) = project.preview_marts()["prefix_daily"].to_dicts()

    assert [row[f"hit_rate_p{percentile}"] for percentile in (10, 50, 90)] == pytest.approx([0.2, 0.6, 0.9])
    assert row["reads_per_write"] == 4
    assert row["hit_rate_ceiling"] == 0.6
    assert row["cache_hit_rate"] == 0.48
