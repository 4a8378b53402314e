"""The cause, size and cost of cache misses."""

from datetime import date

import pytest

from cacheledger.tables import spill
from support.builders import make_chat_completion, make_message, make_openai_response, make_record, parse_usd
from support.cache_calls import compute_misses, make_call
from support.project import Project


def test_unstable_prefix_has_one_burst_across_time_windows(project, monkeypatch):
    monkeypatch.setattr(spill, "SHARD_ROWS", 10)
    calls = [make_call(f"12:{second // 60:02}:{second % 60:02}", written=5000) for second in range(0, 300, 3)]

    misses = compute_misses(project, *calls, columns=("cause", "requests"))

    assert misses == [("cold_start", 1), ("concurrent_write", 3), ("prefix_changed", 96)]


def test_simultaneous_calls_get_same_causes_in_any_log_order(tmp_path):
    calls = [make_call("12:00:00", written=5000, tenant=tenant) for tenant in ("acme", "globex")]

    forward_misses = compute_misses(Project(tmp_path / "forward"), *calls, columns=("tenant", "cause"))
    reverse_misses = compute_misses(Project(tmp_path / "reverse"), *calls[::-1], columns=("tenant", "cause"))

    assert forward_misses == reverse_misses
    assert len({cause for _, cause in forward_misses}) == 2


def test_read_refreshes_ttl_and_miss_costs_write_price_minus_read_price(project):
    calls = [
        make_call("10:00:00", written=10_000),
        make_call("10:04:00", read=10_000),
        make_call("10:08:00", written=10_000),
        make_call("10:13:01", written=10_000),
    ]

    assert compute_misses(project, *calls, columns=("cause", "wasted_usd")) == [
        (cause, parse_usd("0.0345")) for cause in ("cold_start", "prefix_changed", "ttl_expired")
    ]


def test_entry_keeps_ttl_of_its_write_across_midnight(project):
    calls = [
        make_call("23:00:00", written=5000, day=7, ttl="1h"),
        make_call("23:40:00", read=5000, day=7),
        make_call("00:30:00", written=5000, ttl="1h"),
        make_call("01:31:00", written=5000, ttl="1h"),
    ]

    assert compute_misses(project, *calls, columns=("day", "cause", "wasted_usd")) == [
        (date(2026, 12, 7), "cold_start", parse_usd("0.0285")),
        (date(2026, 12, 8), "prefix_changed", parse_usd("0.0285")),
        (date(2026, 12, 8), "ttl_expired", parse_usd("0.0285")),
    ]


def test_miss_reports_basis_of_its_cause(project):
    anthropic_diagnostics = {"cache_miss_reason": {"type": "tools_changed", "cache_missed_input_tokens": 8000}}
    openai_diagnostics = {"type": "cache_miss", "reason": "model_changed", "cache_missed_tokens": 3000}
    calls = [
        make_record(make_message(0, 0, 9000) | {"diagnostics": anthropic_diagnostics}),
        make_record(make_openai_response(5000, prompt_cache_diagnostics=openai_diagnostics), "openai"),
        make_call("10:00:00", written=2000),
        make_call("10:00:00", written=2001, prefix_key=None, session_id="s"),
        make_call("10:00:00", written=2002, prefix_key=None, route="/r"),
    ]

    assert compute_misses(project, *calls, columns=("basis", "cause", "missed_tokens")) == [
        ("prefix_key", "cold_start", 2000),
        ("provider", "model_switched", 3000),
        ("provider", "prefix_changed", 8000),
        ("route", "cold_start", 2002),
        ("session", "cold_start", 2001),
    ]


def test_miss_size_comes_from_reads_if_provider_reports_no_writes(project):
    def make_openai_call(time, read_tokens):
        body = make_chat_completion(5000, prompt_tokens_details={"cached_tokens": read_tokens})
        return make_record(body, "openai", f"2026-12-08T{time}Z", prefix_key="p")

    read_tokens_by_time = {"10:00:00": 0, "10:01:00": 4096, "10:02:00": 0, "11:00:00": 0}
    calls = [make_openai_call(time, read_tokens) for time, read_tokens in read_tokens_by_time.items()]

    assert compute_misses(project, *calls, columns=("cause", "missed_tokens", "wasted_usd")) == [
        (cause, 4096, parse_usd("0.00512")) for cause in ("cold_start", "ttl_expired", "unknown")
    ]


@pytest.mark.parametrize(
    ("new_key_time", "is_old_key_reused", "expected_cause"),
    [
        pytest.param("10:03:00", False, "prefix_changed", id="old-key-replaced"),
        pytest.param("10:03:00", True, "cold_start", id="old-key-reused"),
        pytest.param("10:07:00", False, "cold_start", id="old-key-expired"),
    ],
)
@pytest.mark.parametrize("session_id", [None, "s"])
def test_new_key_is_prefix_change_only_if_it_replaces_unexpired_key(
    project, session_id, new_key_time, is_old_key_reused, expected_cause
):
    old_key_times = ["10:00:00", "10:01:00"]
    if is_old_key_reused:
        old_key_times.append("10:04:00")
    old_key_calls = [make_call(time, read=5000, session_id=session_id) for time in old_key_times]
    new_key_calls = [
        make_call(new_key_time, written=6000, prefix_key="q", session_id=session_id),
        make_call("10:08:00", read=6000, prefix_key="q"),
    ]

    assert compute_misses(project, *old_key_calls, *new_key_calls) == [(expected_cause, 6000)]
