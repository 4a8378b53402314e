"""Tests of user-defined rates, which override the list prices."""

import pytest

from support.builders import make_chat_completion, make_converse_response, make_message, make_record, parse_usd
from support.chargeback import MILLION, RATES_HEADER


def compute_costs(project, records):
    return [row["cost_usd"] for row in project.price_records(*records)]


def test_row_applies_from_start_inclusive_to_end_exclusive(project):
    project.write_rates(RATES_HEADER, "anthropic,claude-sonnet-4-6,2026-12-08,2026-12-10,,2,")
    timestamps = ["2026-12-07T23:59:59Z", "2026-12-08T00:00:00Z", "2026-12-09T23:59:59Z", "2026-12-10T00:00:00Z"]
    records = [make_record(make_message(MILLION), timestamp=timestamp) for timestamp in timestamps]

    assert compute_costs(project, records) == [3, 2, 2, 3]


def test_blank_rate_keeps_list_price_and_list_cost_is_reported(project):
    project.write_rates(RATES_HEADER, "anthropic,claude-sonnet-4-6,2026-01-01,,,2,")

    row = project.price_response(make_message(MILLION, MILLION, output=MILLION))

    assert row["cost_usd"] == parse_usd("17.3")
    assert row["list_cost_usd"] == parse_usd("18.3")
    assert row["rate_source"].startswith("prices.csv: anthropic/claude-sonnet-4-6 from 2026-01-01; list_prices.csv")


def test_open_ended_row_ends_at_start_of_next_row(project):
    project.write_rates(
        RATES_HEADER, "anthropic,claude-sonnet-4-6,2026-12-09,,,1,", "anthropic,claude-sonnet-4-6,2026-01-01,,,2,"
    )
    records = [make_record(make_message(MILLION), timestamp=day) for day in ("2026-12-08", "2026-12-09")]

    assert compute_costs(project, records) == [2, 1]


def test_tenant_rate_overrides_company_rate_for_that_tenant_only(project):
    project.write_rates(
        RATES_HEADER, "anthropic,claude-sonnet-4-6,2026-01-01,,,2,10", "anthropic,claude-sonnet-4-6,2026-01-01,,acme,1,"
    )
    records = [make_record(make_message(MILLION, output=MILLION), tenant=tenant) for tenant in ("acme", "globex")]

    assert compute_costs(project, records) == [11, 12]


def test_wildcard_discount_applies_to_all_models_of_provider(project):
    project.write_rates("provider,model,effective_from,discount_percent", "anthropic,*,2026-01-01,12.5")
    records = [
        make_record(make_message(MILLION, MILLION)),
        make_record(make_chat_completion(MILLION), "openai"),
        make_record(make_message(model="nameless")),
    ]

    assert compute_costs(project, records) == [parse_usd("2.8875"), parse_usd("2.5"), None]


def test_most_specific_discount_applies_except_to_more_specific_rate(project):
    project.write_rates(
        "provider,model,effective_from,tenant,input,discount_percent",
        "anthropic,*,2026-01-01,,,10",
        "anthropic,claude-sonnet-4-6,2026-01-01,,2,",
        "anthropic,*,2026-01-01,globex,,50",
    )
    records = [make_record(make_message(MILLION, output=MILLION), tenant=tenant) for tenant in ("acme", "globex")]

    assert compute_costs(project, records) == [parse_usd("15.5"), parse_usd("8.5")]


def test_tier_and_region_multipliers_scale_contract_rate(project):
    project.write_rates(RATES_HEADER, "anthropic,claude-sonnet-4-6,2026-01-01,,,2,")
    record = make_record(make_message(MILLION, service_tier="batch", inference_geo="us"))

    assert compute_costs(project, [record]) == [parse_usd("1.1")]


@pytest.mark.parametrize(("column", "value"), [("multiplier", "0.4"), ("input", "1.2")])
def test_tier_row_adds_or_overrides_tier(project, column, value):
    rows = (f"anthropic,claude-sonnet-4-6,2026-01-01,{tier},{value}" for tier in ("batch", "priority"))
    project.write_rates(f"provider,model,effective_from,service_tier,{column}", *rows)
    records = [make_record(make_message(MILLION, service_tier=tier)) for tier in ("batch", "priority", "standard")]

    assert compute_costs(project, records) == [parse_usd("1.2"), parse_usd("1.2"), 3]


def test_holiday_row_overrides_peak_multiplier(project):
    project.write_rates(
        "provider,model,effective_from,effective_to,hours,multiplier", "deepseek,*,2026-12-08,2026-12-09,00:00-24:00,1"
    )
    records = [
        make_record(make_chat_completion(MILLION, model="deepseek-flash"), "deepseek", timestamp)
        for timestamp in ("2026-12-08T07:00:00Z", "2026-12-09T07:00:00Z")
    ]

    assert compute_costs(project, records) == [parse_usd("0.15"), parse_usd("0.3")]


def test_user_defined_model_is_unpriced_before_first_row(project):
    project.write_rates(RATES_HEADER, "local,llama,2026-12-08,,,0.5,1")
    records = [
        make_record(make_chat_completion(MILLION, MILLION, "llama", cached_tokens=10), "local", day)
        for day in ("2026-12-07", "2026-12-08")
    ]

    earlier_call, later_call = project.price_records(*records)

    assert earlier_call["cost_usd"] is None
    assert earlier_call["unpriced_reason"] == "no rate in force on that date"
    assert later_call["cost_usd"] == parse_usd("1.5")
    assert later_call["list_cost_usd"] is None


def test_aliases_resolve_deployments_fine_tunes_and_profiles(project):
    profile = "arn:aws:bedrock:us-east-1:1:application-inference-profile/AbC"
    project.write_rates(
        "provider,alias,model",
        "azure,Prod-Chat,gpt-4o",
        "openai,ft:gpt-4o-mini-2024-07-18:acme::x1,ft:gpt-4o-mini",
        f"bedrock,{profile},us.anthropic.claude-haiku-4-5-20251001-v1:0",
    )
    records = [
        make_record(make_chat_completion(MILLION, model="prod-chat"), "azure"),
        make_record(make_chat_completion(MILLION, model="ft:gpt-4o-mini-2024-07-18:acme::x1"), "openai"),
        make_record(make_converse_response(MILLION), "bedrock", model=profile),
    ]

    assert compute_costs(project, records) == [parse_usd("2.5"), parse_usd("0.3"), parse_usd("1.1")]


def test_foreign_currency_converts_at_exchange_rate_of_call_date(project):
    project.write_rates("provider,model,effective_from,currency,input,cache_read", "baidu,ernie,2026-01-01,CNY,¥4,¥0.7")
    project.write_rates(
        "currency,effective_from,usd_per_unit,units_per_usd", "CNY,2026-12-08,0.14,", "CNY,2026-12-09,,8", name="fx.csv"
    )
    records = [
        make_record(make_chat_completion(MILLION, 0, "ernie", cached_tokens=MILLION // 2), "baidu", day)
        for day in ("2026-12-07", "2026-12-08", "2026-12-09")
    ]

    rows = project.price_records(*records)

    assert [row["cost_usd"] for row in rows] == [None, parse_usd("0.329"), parse_usd("0.29375")]  # ¥2.35 each
    assert rows[0]["unpriced_reason"] == "no exchange rate for CNY"


def test_effective_dates_begin_in_lake_time_zone(project):
    project.write_settings(top_level='timezone = "Asia/Tokyo"')
    project.write_rates(RATES_HEADER, "anthropic,claude-sonnet-4-6,2026-12-08,,,2,")
    timestamps = ["2026-12-07T14:59:59Z", "2026-12-07T15:00:00Z"]
    records = [make_record(make_message(MILLION), timestamp=timestamp) for timestamp in timestamps]

    assert compute_costs(project, records) == [3, 2]


CSV_DIALECTS = {
    "semicolons-and-decimal-commas": "provider;model;effective_from;input;output\nanthropic;claude-sonnet-4-6;08.12.2026;1,25;1.000,5\n",
    "tabs-and-titles": "Our rates\n\nProvider\tModel\tEffective From\tInput\tOutput\n\t\t\t\t\nAnthropic\tClaude-Sonnet-4-6\tDec 8, 2026\t$1.25\t1,000.50\n",
    "excel": '\ufeffsep=,\r\nprovider,model,effective_from,input,output,,\r\n"anthropic"," claude-sonnet-4-6 ",46364,1.25E+00,"1,000.5",,\r\n',
    "date-order-inferred-from-another-cell": "provider,model,effective_from,effective_to,input,output\nanthropic,claude-sonnet-4-6,12/8/2026,12/31/2026,1.25,1000.5\n",
}


@pytest.mark.parametrize("text", CSV_DIALECTS.values(), ids=CSV_DIALECTS)
def test_rate_table_gives_same_costs_in_every_csv_dialect(project, text):
    project.write_file("rates/prices.csv", text)
    records = [
        make_record(make_message(MILLION, output=MILLION), timestamp=day) for day in ("2026-12-07", "2026-12-08")
    ]

    assert compute_costs(project, records) == [18, parse_usd("1001.75")]
