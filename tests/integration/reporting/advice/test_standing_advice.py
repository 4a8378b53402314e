"""Advice holds for the traffic as it is now, and is grouped and calibrated."""

import json
from random import Random

import pytest

from cacheledger.reporting.advice.period import list_published_days
from cacheledger.reporting.advice.ranking import review_period
from support.advice import list_advice
from support.cache_simulator import DAY_SECONDS, CacheSimulator, Request, generate_conversation
from support.project import Project

DAY_COUNT = 6
ALL_DAYS = range(DAY_COUNT)


def make_requests(tenant, days, gap_seconds, call_count=20, token_count=50_000, changes=None, **labels):
    """Return `call_count` requests on each of `days`. `changes` can make each one's "content" or also its "key" new."""
    requests = []
    for time in (day * DAY_SECONDS + index * gap_seconds for day in days for index in range(call_count)):
        content = f"{tenant} {time}" if changes else tenant
        request_labels = {"tenant": tenant, "prefix_key": content if changes == "key" else tenant} | labels
        requests.append(Request(time, f"/{tenant.rstrip('0123456789')}", ((content, token_count),), request_labels))
    return requests


def make_edited_conversations():
    """Return conversations in which 15% of the turns follow an edit of the first block."""
    random_generator, requests = Random(1), []
    for index, time in enumerate(range(0, DAY_COUNT * DAY_SECONDS - 9000, 2000)):
        version = 0
        for request in generate_conversation(random_generator, time, "/agent", f"s{index}", 0.5, tenant="edited"):
            version += random_generator.random() < 0.15
            requests.append(request._replace(blocks=((f"{index} {version}", 20_000), *request.blocks)))
    return requests


def make_sessions_with_shared_system_prompt():
    """Return sessions without a prefix key. Only some find their common system prompt cached."""
    requests = []
    for start in range(0, DAY_COUNT * DAY_SECONDS - 9000, 9000):
        for time in (start, start + 700, start + 2400):
            blocks, labels = (("system", 20_000), (f"question {time}", 9000)), {"session_id": str(time)}
            requests += [Request(time + gap, "/shared", blocks, labels | {"tenant": "shared"}) for gap in (0, 600)]
    return requests


@pytest.fixture(scope="module")
def published_project(tmp_path_factory):
    requests = [
        *make_requests("past edits", (0, 1, 3, 4, 5), 60),
        *make_requests("past edits", [2], 60, 600, changes="content"),
        *make_requests("past keys", (0, 1, 4, 5), 60),
        *make_requests("past keys", (2, 3), 60, 300, changes="key"),
        *make_requests("current keys", range(4), 60),
        *make_requests("current keys", (4, 5), 60, 300, changes="key"),
        *make_requests("past gaps", (1, 2), 600),
        *make_requests("past gaps", (0, 3, 4, 5), 60),
        *make_requests("mixed", ALL_DAYS, 60),
        *(
            request._replace(blocks=((f"edit {index // 3}", 9000),))
            for index, request in enumerate(make_requests("mixed", ALL_DAYS, 60, prefix_key="edited"))
        ),
        *make_requests("adopted", range(4), 600),
        *make_requests("steady", ALL_DAYS, 600),
        *make_requests("interrupted", (0, 1, 3, 4, 5), 600),
        *make_requests("interrupted", [2], 60, 300, changes="content"),
        *make_requests("new", (4, 5), 600),
        *make_requests("new", range(4), 60, prefix_key="old"),
        *(request for day in ALL_DAYS for request in make_requests("rotated", [day], 600, prefix_key=f"day {day}")),
        *(request for index in range(3) for request in make_requests(f"customer{index}", ALL_DAYS, 600)),
        *make_requests("small", ALL_DAYS, 600, call_count=3, token_count=2000),
        *make_requests("seats", ALL_DAYS, 600),
        *make_edited_conversations(),
        *make_sessions_with_shared_system_prompt(),
    ]
    project = Project(tmp_path_factory.mktemp("standing"))
    project.write_log(
        *CacheSimulator().serve_requests(requests).records,
        *CacheSimulator("1h").serve_requests(make_requests("adopted", (4, 5), 600)).records,
    )
    project.write_rates(
        "name,kind,effective_from,amount,period,label,value", "seats,subscription,2026-12-01,100,month,tenant,seats"
    )
    assert project.run_pipeline().ok
    return project


@pytest.fixture(scope="module")
def snapshot(published_project):
    return published_project.create_job().take_snapshot()


def simulate_monthly_saving(requests, day_count):
    """Return what the 1h TTL saves in 30 days on `requests`, which cover `day_count` days."""
    short_ttl_usd, long_ttl_usd = (CacheSimulator(ttl).serve_requests(requests).cost_usd for ttl in ("5m", "1h"))
    return float(short_ttl_usd - long_ttl_usd) * 30 / day_count


@pytest.mark.parametrize("tenant", ["past edits", "past keys", "current keys", "past gaps", "adopted"])
def test_incident_or_adopted_change_gives_no_advice(snapshot, tenant):
    assert list_advice(snapshot, None, None, tenant) == []


@pytest.mark.parametrize("tenant", ["steady", "interrupted", "new", "rotated"])
def test_saving_is_that_of_the_current_daily_traffic(snapshot, tenant):
    (advice,) = list_advice(snapshot, None, None, tenant)

    assert advice.saving_usd_per_month == pytest.approx(simulate_monthly_saving(make_requests(tenant, [0], 600), 1))


def test_route_with_a_withheld_prefix_is_not_also_listed_as_optimal(snapshot):
    review = review_period(snapshot, list_published_days(snapshot, None, None), "mixed")

    (entry,) = review.withheld
    assert entry.subject == f"{entry.traffic} with many prefixes"
    assert entry.withheld_reason == "timing does not explain the misses"
    assert review.kept == []


def test_calls_under_a_subscription_save_nothing(snapshot):
    assert list_advice(snapshot, None, None, "seats") == []


def test_saving_allows_for_expired_prefixes_that_had_also_changed(snapshot):
    expected_usd = simulate_monthly_saving(make_edited_conversations(), DAY_COUNT)

    (advice,) = list_advice(snapshot, None, None, "edited")

    assert advice.saving_usd_per_month == pytest.approx(expected_usd, rel=0.1)
    assert advice.saving_low_usd_per_month < expected_usd < advice.saving_high_usd_per_month


def test_range_covers_a_system_prompt_that_sessions_share(snapshot):
    expected_usd = simulate_monthly_saving(make_sessions_with_shared_system_prompt(), DAY_COUNT)

    (advice,) = list_advice(snapshot, None, None, "shared")

    assert advice.policy == "1h lifetime"
    assert advice.saving_usd_per_month < expected_usd < advice.saving_high_usd_per_month


def test_like_changes_are_one_entry_and_trivial_ones_need_the_tenant_option(published_project, snapshot):
    review = json.loads(published_project.run_cli("advise", "--json").output)

    (group,) = (entry for entry in review["advice"] if entry["subject"].startswith("/customer"))
    (member,) = list_advice(snapshot, None, None, "customer0")
    assert (group["tenant"], group["tenants"]) == ("3 tenants", ["customer0", "customer1", "customer2"])
    assert group["saving_usd_per_month"] == pytest.approx(3 * member.saving_usd_per_month)
    assert "small" not in [entry["tenant"] for entry in review["advice"]]
    assert review["trivial_count"] == len(list_advice(snapshot, None, None, "small")) == 1
