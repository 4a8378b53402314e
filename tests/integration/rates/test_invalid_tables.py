"""Tests that an invalid rate, owner or markup table stops a run with its line and the reason."""

import pytest

from cacheledger import InputError
from support.builders import make_record
from support.chargeback import MARKUPS_HEADER, OWNERS_HEADER, RATES_HEADER


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([RATES_HEADER, "a,m,2026-01-01,,,-1,"], r"prices.csv, line 2: input '-1' is negative"),
        (
            [RATES_HEADER, "a,m,2026-01-01,2026-06-01,,1,", "a,m,2026-05-01,,,2,"],
            r"line 3: overlaps .*line 2 from 2026-05-01",
        ),
        ([RATES_HEADER, "a,m,2026-01-01,,,1,", "a,m,2026-01-01,,,2,"], "line 3: overlaps"),
        ([RATES_HEADER, "a,m,2026-01-01,2026-01-01,,1,"], "line 2: effective_to must be after"),
        ([RATES_HEADER, "a,m,,,,1,"], "line 2: effective_from is blank"),
        ([RATES_HEADER, "a,m,01/02/2026,,,1,"], "line 2: .*could be day/month or month/day"),
        ([RATES_HEADER, "a,m,March,,,1,"], "line 2: .*is not a date"),
        ([RATES_HEADER, 'a,m,2026-01-01,,,"1,250",'], "line 2: .*could be a decimal or thousands"),
        ([RATES_HEADER, "a,m,2026-01-01,,,free,"], "line 2: input 'free' is not a number"),
        ([RATES_HEADER, "a,m,2026-01-01,,,¥4,"], "line 2: .*not in dollars"),
        ([RATES_HEADER, "a,m,2026-01-01,,,1,2,5"], "line 2: a value is outside"),
        ([RATES_HEADER, "a,gpt-*,2026-01-01,,,1,"], "line 2: .*is a pattern"),
        (
            ["provider,model,effective_from,ouput", "a,m,2026-01-01,1"],
            "line 1: unknown column 'ouput'; did you mean output",
        ),
        (["provider,model,effective_from,discount_percent", "a,*,2026-01-01,0.15"], "could mean 15% or 0.15%"),
        (["provider,alias,model", "a,x,m", "a,X,n"], "line 3: x is already an alias of m"),
        (["just,some,cells"], "no header row"),
    ],
)
def test_run_rejects_invalid_rate_table_before_writing(project, rows, expected_message):
    project.write_log(make_record())
    project.write_rates(*rows)

    with pytest.raises(InputError, match=expected_message):
        project.run_pipeline()

    assert not project.lake.exists()


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([OWNERS_HEADER, ",a,2026-01-01,x,", ",a,2026-01-01,y,"], "line 3: overlaps"),
        ([OWNERS_HEADER, ",a,2026-01-01,,"], "line 2: give a tenant"),
        ([OWNERS_HEADER, ",a,2026-01-01T09:00,x,"], "whole days"),
        ([MARKUPS_HEADER, "a,2026-01-01,5,5,"], "not both"),
        ([MARKUPS_HEADER, "a,2026-01-01,0.1,,"], "could mean 10% or 0.1%"),
    ],
)
def test_run_rejects_invalid_owner_or_markup_table(project, rows, expected_message):
    project.write_rates(*rows)

    with pytest.raises(InputError, match=expected_message):
        project.run_pipeline()
