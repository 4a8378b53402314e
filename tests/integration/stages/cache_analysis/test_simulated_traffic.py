"""Cache analysis of traffic from the cache simulator."""

from collections import Counter
from random import Random

import pytest
from polars.testing import assert_frame_equal

from cacheledger.stages.aggregate.staging import stage_days
from cacheledger.tables import spill
from support.cache_calls import compute_misses
from support.cache_simulator import DAY_SECONDS, CacheSimulator, Request, generate_arrival_times, generate_conversation

CACHE_MARTS = ("cache_misses", "tenant_daily", "prefix_daily")


def generate_requests(seed):
    """Yield two days of requests, on routes that between them have every cause of a miss except `unknown`."""
    random_generator = Random(seed)
    for time in generate_arrival_times(random_generator, 500):
        yield Request(time, "/sparse", (("a", 5000),), {"prefix_key": "a"})
    for time in generate_arrival_times(random_generator, 900):
        yield Request(time, "/unlabelled", (("b", 7000),), {})
    for time in generate_arrival_times(random_generator, 900):
        yield Request(time, "/short", (("c", 900),), {"prefix_key": "c"}, suffix_tokens=0)
    for index in range(600):  # across midnight, with a new prompt every seven calls
        yield Request(DAY_SECONDS - 18_000 + index * 60, "/edited", ((f"d{index // 7}", 4000),), {"prefix_key": "d"})
    for time in generate_arrival_times(random_generator, 5000, min_gap_seconds=400):
        for _ in range(8):
            yield Request(time + random_generator.random() * 2, "/fan-out", (("e", 9000),), {"prefix_key": "e"})
    for index, time in enumerate(generate_arrival_times(random_generator, 3000)):
        yield from generate_conversation(random_generator, time, "/agent", f"f{index}")
        yield from generate_conversation(
            random_generator, time, "/escalated", f"g{index}", pause_probability=0, switch_turn=4
        )
    for index, time in enumerate(generate_arrival_times(random_generator, 60, day_count=0.05)):
        yield from generate_conversation(
            random_generator, time, "/chat", f"h{index}", system_blocks=(("h", 8000),), prefix_key="h"
        )


def filter_by_route(missed_tokens, route):
    return Counter({cause: count for (miss_route, cause), count in missed_tokens.items() if miss_route == route})


@pytest.mark.parametrize("seed", [1, 2])
def test_inferred_causes_match_simulator_for_95_percent_of_tokens(project, seed):
    simulator = CacheSimulator().serve_requests(generate_requests(seed))

    misses = compute_misses(project, *simulator.records, columns=("route", "cause", "missed_tokens"))

    inferred_tokens = Counter()
    for route, cause, token_count in misses:
        inferred_tokens[route, cause] += token_count
    assert len({cause for (_, cause), token_count in simulator.missed_tokens.items() if token_count}) == 6
    for route in {route for route, _ in simulator.missed_tokens}:
        expected = filter_by_route(simulator.missed_tokens, route)
        actual = filter_by_route(inferred_tokens, route)
        assert (expected & actual).total() >= 0.95 * max(expected.total(), actual.total()), (route, expected, actual)


def test_marts_are_unchanged_by_sharding_spilling_and_time_windows(project, monkeypatch):
    project.write_log(*CacheSimulator().serve_requests(generate_requests(3)).records)
    expected_marts = project.preview_marts()
    monkeypatch.setattr(spill, "SHARD_ROWS", 300)
    monkeypatch.setattr(spill, "_MEMORY_LIMIT_BYTES", 0)

    sharded_marts = project.preview_marts()

    for name in CACHE_MARTS:
        assert_frame_equal(sharded_marts[name], expected_marts[name])


def test_days_staged_separately_have_same_files_as_one_batch(project):
    requests = []
    for index, request in enumerate(generate_requests(4)):
        if request.route == "/sparse":  # two tenants share this prefix
            request = request._replace(labels=request.labels | {"tenant": "ab"[index % 2]})
        requests.append(request)
    project.write_log(*CacheSimulator().serve_requests(requests).records)
    project.preview_marts()
    snapshot = project.create_job().take_snapshot()

    def stage_files(days):
        batch = stage_days(snapshot, days)
        return {
            (name, day): (project.lake / batch.get_table_key(name, day)).read_bytes()
            for name in (*CACHE_MARTS, "task_daily")
            for day in days
        }

    days = sorted(snapshot.parts_by_day)
    assert len(days) > 1
    assert {key: content for day in days for key, content in stage_files([day]).items()} == stage_files(days)


def test_allocated_cost_sums_exactly_to_cost_by_day_and_month(project):
    random_generator = Random(5)
    requests = [
        Request(time, "/r", (("p", 7001),), {"prefix_key": "p", "tenant": random_generator.choice("abcdefg")})
        for time in generate_arrival_times(random_generator, 200)
    ]
    project.write_log(*CacheSimulator().serve_requests(requests).records)

    assert project.run_pipeline().ok
    for mart, period_column in (("tenant_daily", "day"), ("tenant_monthly", "month")):
        rows = project.read_mart(mart)
        assert all(row["allocated_cost_usd"] != row["cost_usd"] for row in rows)
        for period in {row[period_column] for row in rows}:
            assert sum(row["allocated_cost_usd"] - row["cost_usd"] for row in rows if row[period_column] == period) == 0
