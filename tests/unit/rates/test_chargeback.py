"""Tests of the assignment of calls to owners."""

from support.builders import parse_usd
from support.chargeback import OWNERS_HEADER, make_call


def test_most_specific_label_determines_owner_whose_contract_applies(project):
    project.write_rates(
        OWNERS_HEADER,
        "tenant,team-7,2026-01-01,search,CC-1",
        "API Key,k1,2026-11-05,legal,",
        "route,/x,2026-01-01,,CC-9",
        name="owners.csv",
    )
    project.write_rates("provider,model,effective_from,tenant,discount_percent", "anthropic,*,2026-01-01,legal,50")
    tags = {"note": ',"api_key":"x', "apiKey": "k1", "nested": [1]}

    rows = project.price_records(
        make_call("11-04", "team-7", tags=tags),
        make_call("11-05", "team-7", tags=tags),
        make_call("11-05", "other", route="/x"),
    )

    assert [(row["logged_tenant"], row["tenant"], row["cost_center"], row["cost_usd"]) for row in rows] == [
        ("team-7", "search", "CC-1", 3),
        ("team-7", "legal", "CC-1", parse_usd("1.5")),
        ("other", "other", "CC-9", 3),
    ]
