"""Tests of how a run restates days after a change of owners or markups."""

from datetime import date

from support.builders import parse_usd
from support.chargeback import MARKUPS_HEADER, OWNERS_HEADER, make_call


def test_owner_or_markup_edit_restates_only_covered_days(project):
    project.write_log(make_call("11-04"), make_call("11-06"), make_call("11-08", "globex"))
    project.run_pipeline()

    project.write_rates(OWNERS_HEADER, ",acme,2026-11-06,initech,", name="owners.csv")
    assert project.run_pipeline().days == [date(2026, 11, 6), date(2026, 11, 8)]
    project.write_rates(MARKUPS_HEADER, "*,2026-11-05,10,,", "globex,2026-11-01,,20,", name="charges.csv")
    project.run_pipeline()

    assert {row["tenant"]: row["charged_usd"] for row in project.read_mart("tenant_monthly")} == {
        "acme": 3,
        "initech": parse_usd("3.3"),
        "globex": parse_usd("2.4"),
    }
