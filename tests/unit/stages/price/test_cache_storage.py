"""The storage cost of Gemini's explicit caches: on 3.8 Flash, $0.50 per million token-hours, and $1.00 from 2027."""

import pytest

from support.builders import parse_usd
from support.usage_samples import make_cache_event

CREATE_EVENT = make_cache_event("2026-12-08T10:00:00Z", "2026-12-08T13:00:00Z")


def compute_daily_storage_costs(project, *events):
    project.write_log(*events)
    return {str(row["day"]): row["storage_cost_usd"] for row in project.preview_marts()["tenant_daily"].to_dicts()}


@pytest.mark.parametrize(
    ("events", "expected_cost"),
    [
        pytest.param([CREATE_EVENT], "3", id="expired"),
        pytest.param([CREATE_EVENT, CREATE_EVENT], "3", id="logged-twice"),
        pytest.param(
            [CREATE_EVENT, make_cache_event("2026-12-08T12:00:00Z", "2026-12-08T15:30:00Z")], "5.5", id="extended"
        ),
        pytest.param(
            [make_cache_event("2026-12-08T10:30:00Z", "2026-12-08T11:00:00Z"), CREATE_EVENT],
            "1",
            id="shortened-out-of-order",
        ),
        pytest.param([CREATE_EVENT, make_cache_event("2026-12-08T10:15:00Z")], "0.25", id="deleted"),
        pytest.param([CREATE_EVENT, make_cache_event("2026-12-08T14:00:00Z")], "3", id="deleted-after-expiry"),
    ],
)
def test_storage_cost_accrues_until_expiry_or_deletion(project, events, expected_cost):
    assert compute_daily_storage_costs(project, *events) == {"2026-12-08": parse_usd(expected_cost)}


@pytest.mark.parametrize(
    ("timezone", "expected_costs"),
    [("UTC", {"2026-12-31": 2, "2027-01-01": 6}), ("America/New_York", {"2026-12-31": 8})],
)
def test_storage_cost_splits_at_day_boundary_and_price_change(project, timezone, expected_costs):
    project.write_settings(top_level=f'timezone = "{timezone}"')
    created_at = "2026-12-31T22:00:00Z"
    event = make_cache_event(created_at, "2027-01-01T03:00:00Z", created_at)

    assert compute_daily_storage_costs(project, event) == expected_costs


def test_storage_without_rate_is_reported_as_unpriced(project):
    project.write_log(make_cache_event("2026-12-08T10:00:00Z", "2026-12-08T13:00:00Z", model="gemini-3.5-flash"))

    marts = project.preview_marts()

    assert marts["tenant_daily"]["cost_usd"].to_list() == [None]
    unpriced_rows = marts["data_quality"].filter(kind="unpriced")
    assert unpriced_rows["detail"].to_list() == ["cache storage: no storage_per_hour rate"]
