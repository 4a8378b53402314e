"""The costs of Anthropic calls that have several model iterations or that end in a refusal."""

import pytest

from support.builders import get_token_counts, make_message, parse_usd
from support.usage_samples import make_fallback_block, make_iteration


def test_cost_includes_compaction_that_top_level_usage_omits(project):
    iterations = [
        make_iteration("compaction", 30000, 2400) | {"cache_read_input_tokens": 110000},
        make_iteration("message", 6000, 500),
    ]

    call = project.price_response(make_message(6000, output=500, iterations=iterations))

    assert get_token_counts(call) == (36000, 110000, 0, 2900)
    assert call["cost_usd"] == parse_usd("0.1845")  # 36000 x 3 + 110000 x 0.3 + 2900 x 15


def test_cost_uses_advisor_model_rates_and_counts_search_once(project):
    iterations = [make_iteration("advisor_message", 1000, 100, "claude-opus-5-5"), make_iteration("message", 2000, 10)]

    call = project.price_response(
        make_message(2000, output=10, iterations=iterations, server_tool_use={"web_search_requests": 1})
    )

    assert call["model"] == "claude-sonnet-4-6"
    assert call["cost_usd"] == parse_usd("0.02215")  # 1000 x 4 + 100 x 20, 2000 x 3 + 10 x 15, and $0.01 per search


def test_cost_is_null_if_any_iteration_is_unpriced(project):
    iterations = [make_iteration("advisor_message", 1000, 100, "claude-unknown"), make_iteration("message", 2000, 10)]

    assert project.price_response(make_message(iterations=iterations))["cost_usd"] is None


@pytest.mark.parametrize(
    ("category", "output_tokens", "expected_cost"),
    [
        pytest.param("cyber", 0, "0.006", id="free-before-output"),
        pytest.param("bio", 0, "0.01", id="billed-category"),
        pytest.param("cyber", 50, "0.011", id="billed-after-output"),
    ],
)
@pytest.mark.parametrize("is_streamed", [False, True])
def test_declined_attempt_is_billed_by_refusal_category(project, category, output_tokens, expected_cost, is_streamed):
    iterations = [
        make_iteration("message", 1000, output_tokens, "claude-opus-5-5"),
        make_iteration("fallback_message", 1000, 200, "claude-sonnet-4-6"),
    ]
    block = make_fallback_block(category)
    response = make_message(1000, output=200, iterations=iterations) | {"content": [block]}
    events = [
        {"message": make_message()},
        {"content_block": block},
        {"type": "message_delta", "usage": response["usage"]},
    ]

    call = project.price_response(events if is_streamed else response)

    assert call["cost_usd"] == parse_usd(expected_cost)


@pytest.mark.parametrize(
    ("category", "output_tokens", "expected_cost"),
    [("cyber", 0, "0"), (None, 0, "0"), ("frontier_llm", 0, "0.003"), ("cyber", 10, "0.00315")],
)
def test_refusal_is_free_before_output_unless_category_is_billed(project, category, output_tokens, expected_cost):
    refusal = {"stop_reason": "refusal", "stop_details": {"category": category}}
    if not output_tokens:
        refusal["content"] = []

    call = project.price_response(make_message(1000, output=output_tokens) | refusal)

    assert call["cost_usd"] == parse_usd(expected_cost)
    assert call["uncached_input_tokens"] == 1000
