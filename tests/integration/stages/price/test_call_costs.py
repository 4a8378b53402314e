"""Call costs in a whole run, and for random inputs against a reference that shares no code with the pipeline."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal, localcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.builders import make_message, make_record, parse_usd
from support.project import Project
from support.usage_samples import make_fallback_block, make_iteration

RATE_COLUMNS = ("input", "cache_read", "cache_write_5m", "cache_write_1h", "output")
START = datetime(2026, 12, 1, tzinfo=UTC)
LONG_PROMPT_THRESHOLD = 5000

RATES = st.tuples(*[st.decimals("0.0001", 500, places=4)] * len(RATE_COLUMNS))
CALLS = st.fixed_dictionaries(
    {
        "token_counts": st.tuples(*[st.integers(0, 3000) | st.integers(0, 10**8)] * len(RATE_COLUMNS)),
        "hour_offset": st.integers(-2, 50),
        "tenant": st.sampled_from(["acme", "globex"]),
        "tier": st.sampled_from(["standard", "batch", "unknown"]),
        "region": st.sampled_from(["global", "us"]),
    }
)


def compute_expected_cost(call, initial_rates, updated_rates, long_prompt_rates, discount_percent):
    if call["hour_offset"] < 0 or call["tier"] == "unknown":
        return None
    *prompt_counts, _ = call["token_counts"]
    if sum(prompt_counts) > LONG_PROMPT_THRESHOLD:
        rates = long_prompt_rates
    else:
        rates = initial_rates if call["hour_offset"] < 24 else updated_rates
    cost = sum(count * rate for count, rate in zip(call["token_counts"], rates, strict=True)) / 1_000_000
    if call["tier"] == "batch":
        cost *= Decimal("0.5")
    if call["region"] == "us":
        cost *= Decimal("1.1")
    return cost * (100 - discount_percent) / 100 if call["tenant"] == "acme" else cost


def make_call_record(call):
    uncached, read, written_5m, written_1h, output = call["token_counts"]
    ttl_split = {"ephemeral_5m_input_tokens": written_5m, "ephemeral_1h_input_tokens": written_1h}
    usage = {"cache_creation": ttl_split, "service_tier": call["tier"], "inference_geo": call["region"]}
    response = make_message(uncached, read, written_5m + written_1h, output, "m", **usage)
    timestamp = START + timedelta(hours=call["hour_offset"])
    return make_record(response, timestamp=timestamp.isoformat(), tenant=call["tenant"])


@given(RATES, RATES, RATES, st.decimals(1, 99, places=1), st.lists(CALLS, min_size=1, max_size=40))
def test_costs_match_reference_decimal_calculation(
    tmp_path_factory, initial_rates, updated_rates, long_prompt_rates, discount_percent, calls
):
    project = Project(tmp_path_factory.mktemp("costs"))
    project.write_rates(
        f"provider,model,effective_from,above_tokens,tenant,discount_percent,{','.join(RATE_COLUMNS)}",
        f"anthropic,m,2026-12-01,,,,{','.join(map(str, initial_rates))}",
        f"anthropic,m,2026-12-02,,,,{','.join(map(str, updated_rates))}",
        f"anthropic,m,2026-12-01,{LONG_PROMPT_THRESHOLD},,,{','.join(map(str, long_prompt_rates))}",
        f"anthropic,*,2026-01-01,,acme,{discount_percent}",
    )

    actual_costs = [row["cost_usd"] for row in project.price_records(*map(make_call_record, calls))]

    with localcontext(prec=60):
        assert actual_costs == [
            compute_expected_cost(call, initial_rates, updated_rates, long_prompt_rates, discount_percent)
            for call in calls
        ]


@pytest.mark.parametrize("advisor_input_tokens", [0, 500])
def test_free_iteration_does_not_mask_unpriced_iteration_of_another_call(project, advisor_input_tokens):
    advisor_iterations = [
        make_iteration("advisor_message", advisor_input_tokens, 100, "claude-unknown"),
        make_iteration("message", 2000, 10),
    ]
    fallback_iterations = [
        make_iteration("message", 1000, 0, "claude-opus-5-5"),
        make_iteration("fallback_message", 1000, 200),
    ]
    project.write_log(
        make_record(make_message(iterations=advisor_iterations)),
        make_record(make_message(iterations=fallback_iterations) | {"content": [make_fallback_block("cyber")]}),
    )

    assert project.run_pipeline().ok

    advisor_call, fallback_call = project.read_mart("request_costs", "line")
    assert advisor_call["cost_usd"] is None
    assert advisor_call["unpriced_reason"] == "unknown model"
    assert fallback_call["cost_usd"] == parse_usd("0.006")
