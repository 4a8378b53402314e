"""`advise` and `whatif` on a published lake."""

import json
import re
from datetime import date
from random import Random

import pytest

from cacheledger.common.errors import InputError
from support.advice import list_advice
from support.builders import make_gemini_response, make_message, make_record
from support.cache_simulator import (
    CacheSimulator,
    Request,
    add_keep_alive_requests,
    generate_arrival_times,
    generate_conversation,
)
from support.project import Project

MILLION = 1_000_000
BURST_SIZE = 10


def make_workloads():
    """Return the current TTL and the requests of each tenant. A different policy is cheapest for each."""
    random_generator = Random(1)

    def make_single_prefix_requests(tenant, mean_gap_seconds, prefix_tokens, **options):
        route = f"/{tenant}"
        times = generate_arrival_times(random_generator, mean_gap_seconds, **options)
        return [
            Request(time, route, ((route, prefix_tokens),), {"prefix_key": route, "tenant": tenant}) for time in times
        ]

    def make_conversations(tenant, pause_probability):
        requests = []
        for index, time in enumerate(conversation_times):
            session_id = f"{tenant[0]}{index}"
            requests += generate_conversation(
                random_generator, time, f"/{tenant}", session_id, pause_probability, tenant=tenant
            )
        return requests

    conversation_times = list(generate_arrival_times(random_generator, 3000, day_count=1.9))
    burst_requests = [
        request._replace(time_seconds=request.time_seconds + index / BURST_SIZE)
        for request in make_single_prefix_requests("bursts", 9000, 20_000, min_gap_seconds=4000, day_count=1.9)
        for index in range(BURST_SIZE)
    ]
    return {
        "sparse": ("5m", make_single_prefix_requests("sparse", 900, 30_000)),
        "busy": ("1h", make_conversations("busy", pause_probability=0)),
        "rare": ("5m", make_single_prefix_requests("rare", 9000, 40_000, min_gap_seconds=20_000)),
        "agents": ("5m", make_conversations("agents", pause_probability=0.08)),
        "bursts": ("5m", burst_requests),
    }


def make_stored_cache_records(tenant, model, read_count):
    """Return the records of a Gemini cache that `tenant` stores for ten hours and reads `read_count` times."""
    cache = {
        "name": f"cachedContents/{tenant}",
        "model": f"models/{model}",
        "createTime": "2026-12-07T00:00:00Z",
        "expireTime": "2026-12-07T10:00:00Z",
        "usageMetadata": {"totalTokenCount": 100_000},
    }
    reads = [make_gemini_response(100_000, model=model, cachedContentTokenCount=100_000) for _ in range(read_count)]
    return [make_record(body, "google", "2026-12-07T00:00:00Z", tenant) for body in (cache, *reads)]


@pytest.fixture(scope="module")
def published_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("advice"))
    records = []
    for ttl, requests in make_workloads().values():
        records += CacheSimulator(ttl).serve_requests(requests).records
    edited_prompt_requests = [
        Request(index * 100, "/e", ((str(index // 3), 9000),), {"prefix_key": "e", "tenant": "edited"})
        for index in range(300)
    ]
    shared_prefix_requests = [
        Request(index * 600, "/s", (("s", 9000),), {"prefix_key": "s", "tenant": "xy"[index % 2]})
        for index in range(200)
    ]
    project.write_log(
        *records,
        *CacheSimulator().serve_requests(edited_prompt_requests + shared_prefix_requests).records,
        *make_stored_cache_records("idle", "gemini-3.8-flash", read_count=0),
        *make_stored_cache_records("used", "gemini-2.5-flash", read_count=40),
    )
    assert [day.day for day in project.run_pipeline().days] == [7, 8]
    return project


def simulate_action(action, current_ttl, requests):
    """Return a simulator that has served `requests` as the sentence `action` instructs."""
    if "caching off" in action:
        return CacheSimulator(None).serve_requests(requests)
    if match := re.search(r"every ([\d.]+) minutes, for up to (\d+)", action):
        interval_seconds, duration_seconds = int(float(match[1]) * 60), int(match[2]) * 60
        return CacheSimulator("5m").serve_requests(
            add_keep_alive_requests(requests, interval_seconds, duration_seconds)
        )
    if "send one" in action:
        prewarm_requests = [
            request._replace(time_seconds=request.time_seconds - 5, suffix_tokens=0)
            for request in requests[::BURST_SIZE]
        ]
        return CacheSimulator(current_ttl).serve_requests([*requests, *prewarm_requests])
    return CacheSimulator(re.search(r"the (\w+) TTL", action)[1]).serve_requests(requests)


@pytest.mark.parametrize(
    ("tenant", "expected_policy"),
    [("sparse", "1h"), ("busy", "5m"), ("rare", "no cache"), ("agents", "pings"), ("bursts", "pre-warming")],
)
def test_estimated_saving_matches_simulation_of_advised_policy(published_project, tenant, expected_policy):
    ttl, requests = make_workloads()[tenant]

    (advice,) = list_advice(published_project.create_job().take_snapshot(), None, None, tenant)

    current_usd = CacheSimulator(ttl).serve_requests(requests).cost_usd
    two_day_saving_usd = current_usd - simulate_action(advice.action, ttl, requests).cost_usd
    assert advice.policy.startswith(expected_policy)
    assert advice.saving_usd_per_month == pytest.approx(float(two_day_saving_usd) * 30 / 2, rel=0.05)


def test_advice_is_ranked_by_saving_and_withheld_if_replay_is_inaccurate(published_project):
    review = json.loads(published_project.run_cli("advise", "--json").output)

    savings = [entry["saving_usd_per_month"] for entry in review["advice"]]
    assert savings == sorted(savings, reverse=True)
    assert [entry["tenant"] for entry in review["withheld"]] == ["edited"]
    assert review["withheld"][0]["replay_error"] < -0.5
    assert "edited" in published_project.run_cli("advise").output.partition("No advice")[2]


def test_advice_compares_gemini_storage_cost_with_read_savings(published_project):
    snapshot = published_project.create_job().take_snapshot()

    (idle_advice,) = list_advice(snapshot, date(2026, 12, 7), date(2026, 12, 7), "idle")

    assert idle_advice.saving_usd_per_month == pytest.approx(0.1 * 10 * 0.5 * 30)
    assert list_advice(snapshot, None, None, "used") == []


def test_storage_loss_that_has_ended_is_withheld(project):
    later_call = make_record(timestamp="2026-12-20", tenant="idle")
    project.write_log(*make_stored_cache_records("idle", "gemini-3.8-flash", read_count=0), later_call)
    project.run_pipeline()

    review = json.loads(project.run_cli("advise", "--json").output)

    assert [entry["withheld_reason"] for entry in review["withheld"]] == ["the extra cost has ended"]
    assert review["kept"] == review["advice"] == []


def test_shared_prefix_gets_one_entry_that_tenant_filter_excludes(published_project):
    snapshot = published_project.create_job().take_snapshot()

    assert [entry.tenant for entry in list_advice(snapshot, None, None) if "prefix s" in entry.subject] == ["(shared)"]
    assert list_advice(snapshot, None, None, "x") == []
    assert list_advice(snapshot, date(2027, 1, 1), None) == []


def test_whatif_applies_target_model_ttls_and_cacheable_minimum(project):
    one_hour_writes = {"ephemeral_1h_input_tokens": 1000}
    project.write_log(
        make_record(make_message(100, 2000, 1000, 10, cache_creation=one_hour_writes)),
        make_record(make_message(MILLION), tenant="other"),
    )
    project.run_pipeline()

    result = project.run_cli(
        "whatif", "--json", "--tenant", "acme", "--model", "gpt-6.1-sol", "--model", "claude-haiku-4-5"
    )

    costs_microdollars = [round(estimate["cost_usd"] * MILLION) for estimate in json.loads(result.output)]
    assert costs_microdollars == [300 + 600 + 6000 + 150, 200 + 200 + 5000 + 100, 3100 + 50]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("whatif --model claude-sonet-4-6", "did you mean claude-sonnet-4-6"),
        ("whatif --model gpt-4o --calls 5", "also give --prompt-tokens"),
        ("whatif --model gpt-4o --prompt-tokens 10 --hit-rate 1 --write-tokens 1", "more than the prompt"),
        ("whatif --model gpt-4o --route /nowhere", "no call"),
        ("advise --tenant spars", "did you mean sparse"),
        ("advise --day 2026-01-01", "no day of that period"),
    ],
)
def test_invalid_arguments_raise_input_error_that_names_cause(published_project, arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        published_project.run_cli(*arguments.split())
