"""The output of `cacheledger whatif`. The first estimate is the baseline with which the others are compared."""

import json
from typing import Any

from cacheledger.cli.views.terminal import format_percent, print_heading, print_line, print_table
from cacheledger.common.formatting import format_count, format_usd
from cacheledger.reporting.advice.whatif import HIT_RATE_MARGIN, VOLUME_MARGIN, Estimate


def format_estimates_json(estimates: list[Estimate]) -> str:
    """Return `estimates` as a JSON array."""
    summaries = [_summarize_estimate(estimate, estimates[0]) for estimate in estimates]
    return json.dumps(summaries, indent=2, default=float)


def print_estimates(estimates: list[Estimate], period_description: str) -> None:
    """Print the costs of `estimates`. `period_description` follows the call count, as in `9 calls of 2026-12-01`."""
    baseline = estimates[0]
    call_count = format_count(baseline.call_count, "call")
    print_line(f"{call_count} {period_description}, with a cache hit rate of {format_percent(baseline.hit_rate)}.\n")
    rows = (_format_summary_row(_summarize_estimate(estimate, baseline)) for estimate in estimates)
    print_table(["Model", "Cost", "Change", "Low", "High", "Break-even"], rows)
    _print_legend(has_comparison=len(estimates) > 1)
    _print_component_shares(estimates)
    for estimate in estimates:
        if estimate.unpriced_count:
            unpriced_count = format_count(estimate.unpriced_count, "call")
            print_line(
                f"{estimate.name} leaves out {unpriced_count} with no price ({estimate.unpriced_reason}).", "yellow"
            )


def _summarize_estimate(estimate: Estimate, baseline: Estimate) -> dict[str, Any]:
    """Return the JSON object for `estimate`, which includes its comparison with `baseline`."""
    cost_usd = estimate.cost_usd
    low_usd, high_usd = (None, None) if cost_usd is None else estimate.range_usd
    change = break_even_hit_rate = None
    if estimate is not baseline and cost_usd is not None and baseline.cost_usd:
        change = cost_usd / baseline.cost_usd - 1
        break_even_hit_rate = estimate.find_break_even_hit_rate(float(baseline.cost_usd))
    return {
        "model": estimate.name,
        "calls": estimate.call_count,
        "unpriced_calls": estimate.unpriced_count,
        "cache_hit_rate": estimate.hit_rate,
        "cost_usd": cost_usd,
        **estimate.component_costs,
        "low_usd": low_usd,
        "high_usd": high_usd,
        "change": change,
        "break_even_hit_rate": break_even_hit_rate,
    }


def _format_summary_row(summary: dict[str, Any]) -> list[str]:
    is_priced = summary["cost_usd"] is not None
    is_compared = summary["change"] is not None
    return [
        summary["model"],
        format_usd(summary["cost_usd"]),
        f"{summary['change']:+.0%}" if is_compared else "",
        format_usd(summary["low_usd"]) if is_priced else "",
        format_usd(summary["high_usd"]) if is_priced else "",
        _format_break_even(summary["break_even_hit_rate"]) if is_compared else "",
    ]


def _format_break_even(hit_rate: float | None) -> str:
    if hit_rate is None:
        return "never"
    return format_percent(hit_rate) if hit_rate else "always"


def _print_legend(*, has_comparison: bool) -> None:
    sentences = [
        f"Low and high move the hit rate by {HIT_RATE_MARGIN * 100:.0f} points and the volume by {VOLUME_MARGIN:.0%}."
    ]
    if has_comparison:
        sentences.append("Break-even is the hit rate from which a model costs no more than the first row.")
    sentences.append("Token counts stay the same, though models tokenize and answer differently.")
    print_line("\n" + " ".join(sentences), "dim")


def _print_component_shares(estimates: list[Estimate]) -> None:
    """Print each component's percentage of the cost, for those of `estimates` that have a cost."""
    rows = [
        [estimate.name, *(f"{amount / estimate.cost_usd:.1%}" for amount in estimate.component_costs.values())]
        for estimate in estimates
        if estimate.cost_usd
    ]
    if rows:
        print_heading("Cost by component")
        print_table(["Model", "Uncached", "Reads", "Writes", "Output"], rows)
