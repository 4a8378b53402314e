"""Tests of the HTML report. Per million tokens, the default model costs $3 for input and $0.30 for cache reads."""

import json
import re
import shutil
from datetime import date
from pathlib import Path

import pytest

from cacheledger.common.errors import InputError
from support.builders import make_chat_completion, make_message, make_record
from support.project import Project

MARKUP_TENANT = "</script><img src=x onerror=alert(1)>{{7*7}}"
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
DAYS = [date(2026, 12, day).isoformat() for day in range(1, 11)]
SMALL_TENANT_COUNT = 40


@pytest.fixture(scope="module")
def published_project(tmp_path_factory):
    """For ten days acme spends $3.30 a day and zyzzyva $25. On one day, 40 tenants spend $0.003 each and one $0.30."""
    project = Project(tmp_path_factory.mktemp("report"))
    project.write_settings(
        '[[budgets]]\nmonthly_usd = 777\n[[budgets]]\ntenant = "acme"\nmonthly_usd = 100\n'
        '[[budgets]]\ntenant = "zyzzyva"\nmonthly_usd = 55\n'
        '[[alerts]]\nrule = "low_cache_hit_rate"\ntenant = "acme"\nthreshold = 0.6'
    )
    zyzzyva_labels = {"tenant": "zyzzyva", "route": "/zyzzyva", "task_id": "zyzzyva-task"}
    project.write_log(
        *(
            make_record(make_message(100_000, read=100_000), timestamp=day, task_id="acme-task")
            for day in DAYS
            for _ in range(10)
        ),
        *(make_record(make_chat_completion(10_000_000), "openai", timestamp=day, **zyzzyva_labels) for day in DAYS),
        make_record(make_chat_completion(model="zyzzyva-model"), "openai", **zyzzyva_labels),
        *(make_record(tenant=f"small-{index}") for index in range(SMALL_TENANT_COUNT)),
        make_record(make_message(100_000), tenant=MARKUP_TENANT),
        b"{malformed",
        name="zyzzyva.jsonl",
    )
    assert project.run_pipeline().ok
    return project


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_report(published_project, browser):
    """Yield a function that writes and loads the report. Any console message, error, dialog or request fails the test."""
    unexpected_events = []

    def record_request(request):
        if not request.is_navigation_request():
            unexpected_events.append(request.url)

    with browser.new_context(offline=True, timezone_id="America/Los_Angeles") as context:
        page = context.new_page()
        for event_name in ("console", "pageerror", "dialog"):
            page.on(event_name, lambda event: unexpected_events.append(str(event)))
        page.on("request", record_request)

        def load_page(*options, width=1100):
            page.set_viewport_size({"width": width, "height": 900})
            page.goto(write_report(published_project, *options).as_uri())
            page.wait_for_selector("body.rendered")
            return page

        yield load_page
    assert unexpected_events == []


def write_report(project, *options):
    assert project.run_cli("report", "--out", "report.html", *options).exit_code == 0
    return Path("report.html").resolve()


def get_cell_texts(row):
    return [" ".join(text.split()) for text in row.locator("th, td").all_inner_texts()]


@pytest.mark.browser
def test_report_shows_spend_and_savings_and_collapses_small_tenants(open_report):
    page = open_report()

    assert page.inner_text("#spend") == "$283.42"
    assert "$27.00" in page.locator(".card").nth(2).inner_text()  # 10M cache reads at $0.30 instead of $3
    assert "1 tenant budget overspent" in page.locator(".card").nth(1).inner_text()
    rows = [get_cell_texts(row)[:2] for row in page.locator("[data-label=tenant] > table tr").all()]
    assert rows[1:4] == [["zyzzyva", "$250.00"], ["acme", "$33.00"], [MARKUP_TENANT, "$0.30"]]
    assert rows[-2:] == [["31 other tenants", "$0.093"], ["All calls", "$283.42"]]
    assert page.locator("details tbody tr").count() == 31
    assert "zyzzyva has spent" in page.locator("#advice li", has_text="critical").inner_text()
    assert "1 rejected" in page.inner_text("#quality")


@pytest.mark.browser
def test_charts_render_offline_with_day_and_cost_in_tooltip(open_report):
    page = open_report("--tenant", "acme")

    rendered_charts = page.locator(".chart:has(.role-mark path)").all()
    chart_names = [chart.get_attribute("data-chart") for chart in rendered_charts]
    assert chart_names == ["daily_cost", "component_shares", "hit_rate", "context_growth"]
    page.locator("[data-chart=daily_cost] .role-mark path").first.hover()
    tooltip = page.inner_text("#vg-tooltip-element")
    assert re.search(r"Dec 01, 2026.*Cache reads.*\$0\.30.*\$3\.30", tooltip, re.DOTALL)


@pytest.mark.browser
def test_tenant_report_shows_tenant_forecast_budget_and_threshold(open_report):
    page = open_report("--tenant", "acme", "--from", "2026-12-09")

    assert page.inner_text("#spend") == "$6.60"
    assert page.inner_text("#month-spend") == "$102.30"  # 31 days at $3.30
    assert "$2.30 over the budget of $100.00. $33.00 is spent, with 21 days remaining" in page.inner_text(".cards")
    assert "threshold of 60%" in page.inner_text("main")


@pytest.mark.browser
def test_report_fits_mobile_viewport(open_report):
    page = open_report(width=360)

    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_tenant_report_contains_no_data_of_other_tenants(published_project):
    def render_without_scripts(*options):
        return re.sub(r"(?s)<script>.*", "", write_report(published_project, *options).read_text("utf-8"))

    full_html = render_without_scripts()
    tenant_html = render_without_scripts("--tenant", "acme")

    for confidential_text in ("zyzzyva", "small-", "onerror", "gpt-4o", "$777", "$283", "rejected"):
        assert confidential_text in full_html
        assert confidential_text not in tenant_html
    charts = json.loads(re.search(r'application/json">(.*?)</script>', tenant_html)[1])
    assert {row["day_total"] for row in charts["daily_cost"]["data"]["values"]} == {3.3}


def test_report_rejects_tenant_without_costs(published_project):
    with pytest.raises(InputError, match="no published costs for the tenant 'acmee'"):
        write_report(published_project, "--tenant", "acmee")


def test_report_shows_unpriced_spend_as_unknown_and_flags_stale_day(project):
    project.write_settings("[[budgets]]\nmonthly_usd = 5")
    project.write_log(make_record(make_message(model="unknown-model")))
    project.run_pipeline()
    project.write_rates("provider,model,effective_from,input,output", "anthropic,unknown-model,2026-01-01,1,1")

    html = write_report(project).read_text("utf-8")

    assert 'id="spend">unknown<' in html
    assert "not up to date" in html
    assert 'id="month-spend">unknown<' in html


def read_visible_text(project, *options):
    html = re.sub(r"(?s)<script>.*|<style>.*</style>", "", write_report(project, *options).read_text("utf-8"))
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


@pytest.fixture
def resale_project(project):
    """Calls cost $3 each. acme makes 1 a day on /chat, and 3 from the third day. Its markup is 40%.

    A subscription of $31 a month covers the one call of globex, whose list cost is $6.
    """
    project.write_settings(top_level='dimensions = ["env"]')
    project.write_rates("value,effective_from,cost_center", "acme,2026-01-01,CC-secret", name="owners.csv")
    project.write_rates("tenant,effective_from,markup_percent", "acme,2026-01-01,40", name="charges.csv")
    project.write_rates(
        "name,kind,effective_from,effective_to,amount,period,label,value",
        "seats,subscription,2026-12-01,2026-12-05,31,month,tenant,globex",
        name="fixed.csv",
    )
    project.write_log(
        *(
            make_record(make_message(1_000_000), timestamp=day, route=route, tags={"env": "prod"})
            for day, chat_count in zip(DAYS, (1, 1, 3, 3), strict=False)
            for route in ("/search", "/other", *["/chat"] * chat_count)
        ),
        make_record(make_message(2_000_000), tenant="globex", timestamp=DAYS[0]),
    )
    assert project.run_pipeline().ok
    return project


def test_report_shows_drivers_dimensions_margin_and_subscriptions(resale_project):
    text = read_visible_text(resale_project)

    assert "Spend $52.00" in text  # 16 calls, and 4 days of the subscription
    assert re.search(r"route=/chat .*volume \$6\.00 \$18\.00 \+\$12\.00", text)
    assert "acme $48.00 $0.00 $48.00 $67.20 $19.20" in text
    assert "Beats pay-as-you-go by $2.00. Its calls would have cost $6.00 at list prices. $3.00 was unused." in text
    for row in ("/chat $24.00", "CC-secret $48.00", "prod $48.00"):
        assert row in text


def test_tenant_report_shows_only_charges(resale_project):
    text = read_visible_text(resale_project, "--tenant", "acme")

    assert "Charges $67.20" in text
    assert "/chat $33.60" in text
    for confidential_text in ("$48", "$24", "$19.2", "CC-secret", "seats", ".jsonl"):
        assert confidential_text not in text
    charts = json.loads(text[text.index("{") :])
    assert {row["day_total"] for row in charts["daily_cost"]["data"]["values"]} == {12.6, 21.0}


def test_report_shows_unpriced_month_and_tenant_as_unknown_if_others_are_priced(project):
    project.write_settings('[[budgets]]\ntenant = "*"\nmonthly_usd = 5')
    project.write_log(
        make_record(make_message(1_000_000), timestamp="2026-11-30"),
        make_record(make_message(model="unknown-model"), timestamp="2026-12-01"),
        make_record(make_message(1_000_000), timestamp="2026-12-02", tenant="globex"),
    )
    project.run_pipeline()

    assert "December to date unknown" in read_visible_text(project, "--to", "2026-12-01")
    assert "globex $3.00 $5.00 60% acme unknown $5.00" in read_visible_text(project)
