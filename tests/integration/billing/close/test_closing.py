"""Tests of closing a month: blockers, statements, corrections and atomicity. A call costs $3 by default."""

import csv
import io
import random
import shutil
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cacheledger.billing.close.documents import get_file_stem
from cacheledger.billing.close.journal import find_unsettled_changes, sum_changes
from cacheledger.billing.close.readiness import CloseOverrides, find_close_blockers
from support.builders import make_id, make_message, make_record, parse_usd
from support.chargeback import MARKUPS_HEADER, MILLION, OWNERS_HEADER, make_call
from support.faults import fail_writes_from
from support.project import Project

MONTHS = ["2026-08", "2026-09", "2026-10", "2026-11"]


def read_statements(project, *columns):
    rows = project.read_mart("statements", "month, tenant, kind DESC, for_month")
    return [tuple(row[column] for column in columns) for row in rows]


def read_statement_files(project):
    return project.read_lake_files("statements") | project.read_lake_files("marts/statements")


def test_draft_prints_its_statements_before_its_blockers(project):
    project.write_log(make_call("11-04"), make_record(make_message(model="mystery"), timestamp="2026-11-05"))
    project.run_pipeline()

    result = project.run_cli("close", "2026-11", "--draft")

    assert result.exit_code == 0
    assert result.output.startswith("2026-11 is drafted, with 1 statement worth $3.00.")
    assert "would stay open because:\n  - it has 1 unpriced record" in result.stderr


def test_close_reports_blockers_until_month_is_ready(project):
    project.write_log(make_call("11-04"), make_record(make_message(model="mystery"), timestamp="2026-11-05"))
    project.run_pipeline()
    project.write_rates("provider,model,effective_from,input", "anthropic,claude-sonnet-4-6,2026-11-01,2")
    project.write_rates(MARKUPS_HEADER, "acme,2026-01-01,5,,EUR", "acme,2026-06-01,0,,", name="charges.csv")
    project.write_log(make_call("11-06"), name="late.jsonl")

    result = project.run_cli("close", "2026-11")

    assert result.exit_code == 1
    assert read_statement_files(project) == {}
    assert "2026-11-04 is stale (its rates changed)" in result.stderr
    assert "1 log file not read yet" in result.stderr
    assert "1 unpriced record" in result.stderr
    assert "EUR, which has no exchange rate on 2026-11-30" in result.stderr

    project.write_rates("currency,effective_from,usd_per_unit", "EUR,2026-11-01,1.25", name="fx.csv")
    project.run_pipeline()

    assert project.run_cli("close", "2026-11").exit_code == 1
    assert project.run_cli("close", "2026-11", "--accept-unpriced").exit_code == 0
    assert read_statements(project, "kind", "amount", "currency", "usd_per_unit") == [
        ("usage", parse_usd("3.20"), "EUR", parse_usd("1.25"))
    ]
    assert b"1 call had no known price" in read_statement_files(project)["statements/month=2026-11/acme.html"]


def test_stale_or_newly_unpriced_closed_month_blocks_next_close(project):
    header = "provider,model,effective_from,input,output"
    project.write_rates(header, "anthropic,tuned,2026-10-01,100,1")
    project.write_log(make_record(make_message(MILLION, model="tuned"), timestamp="2026-10-04"), make_call("11-04"))
    project.run_pipeline()
    project.create_job().close_month("2026-10")
    project.write_rates(header, "anthropic,tuned,2026-10-20,100,1")

    (stale_blocker,) = project.create_job().close_month("2026-11").blockers
    project.run_pipeline()
    (unpriced_blocker,) = project.create_job().close_month("2026-11").blockers

    assert stale_blocker.startswith("2026-10-04 is stale")
    assert unpriced_blocker.startswith("2026-10 has 1 unpriced call more")


def test_month_with_dst_transition_ends_at_local_midnight(project):
    project.write_settings(top_level='timezone = "Europe/Berlin"\ngrace_minutes = 0')
    timestamps = (
        "2026-09-30T21:59:59Z",
        "2026-09-30T22:00:00Z",
        "2026-10-25T22:30:00Z",
        "2026-10-31T22:59:59Z",
        "2026-10-31T23:00:00Z",
    )
    project.write_log(*(make_record(make_message(MILLION), timestamp=timestamp) for timestamp in timestamps))
    project.run_pipeline()
    job = project.create_job()

    def list_blockers(now):
        return list(find_close_blockers(job.take_snapshot(), job.list_files(), "2026-10", now, CloseOverrides()))

    assert list_blockers(datetime(2026, 10, 31, 22, 59, tzinfo=UTC)) == [
        "it is unfinished: with the grace period it ends at 2026-11-01 00:00 CET"
    ]
    assert list_blockers(datetime(2026, 10, 31, 23, 0, tzinfo=UTC)) == []

    job.close_month("2026-10")

    assert read_statements(project, "amount") == [(9,)]


def test_change_to_closed_month_appears_once_on_next_statement_and_in_focus_export(project):
    project.write_log(
        make_call("09-04"),
        make_call("09-10", "globex"),
        make_call("09-20", "initech"),
        make_call("10-04"),
        make_call("11-04"),
    )
    project.run_pipeline()
    project.run_cli("close", "2026-09")
    original_files = read_statement_files(project)
    project.write_log(make_call("09-05"), name="late.jsonl")
    project.write_rates(
        "provider,model,effective_from,effective_to,input", "anthropic,claude-sonnet-4-6,2026-09-10,2026-09-11,1"
    )
    project.write_rates(OWNERS_HEADER, ",initech,2026-09-20,hooli,", name="owners.csv")
    project.run_pipeline()

    assert "2026-09 has changed by $1.00 for 4 tenants" in project.run_cli("status").stdout
    assert "already closed" in project.run_cli("close", "2026-09").stdout
    assert read_statement_files(project) == original_files

    for month in ("2026-10", "2026-11"):
        project.run_cli("close", month)

    assert read_statements(project, "month", "tenant", "for_month", "amount", "cause")[3:] == [
        ("2026-10", "acme", "2026-10", 3, None),
        ("2026-10", "acme", "2026-09", 3, "late or withdrawn logs"),
        ("2026-10", "globex", "2026-09", -2, "a rate change"),
        ("2026-10", "hooli", "2026-09", 3, "a change of owner"),
        ("2026-10", "initech", "2026-09", -3, "a change of owner"),
        ("2026-11", "acme", "2026-11", 3, None),
    ]
    assert "Final: 2026-09 to 2026-11" in project.run_cli("status").stdout

    project.write_log(make_call("09-06"), name="later.jsonl")
    project.run_pipeline()
    export_path = project.directory / "focus.parquet"
    project.run_cli("export", "--format", "focus", "--out", export_path)

    billed_costs = (
        pl.read_parquet(export_path)
        .group_by(pl.col("BillingPeriodStart").dt.month(), "ChargeClass")
        .agg(pl.col("BilledCost").sum())
    )
    assert set(billed_costs.rows()) == {
        (9, None, 9),
        (10, None, 3),
        (10, "Correction", 1),
        (11, None, 3),
        (12, "Correction", 3),
    }
    assert project.get_total_cost() == 19


def test_statement_lines_sum_to_total_and_tenant_name_is_escaped(project):
    tenant = "=../<script>"
    project.write_rates(MARKUPS_HEADER, "*,2026-01-01,7.5,,JPY", name="charges.csv")
    project.write_rates(
        "currency,effective_from,units_per_usd",
        "JPY,2026-01-01,100",
        "JPY,2026-11-30,150",
        "JPY,2026-12-01,999",
        name="fx.csv",
    )
    models = ("claude-sonnet-4-6", "claude-sonnet-4-5", "claude-sonnet-4-0")
    project.write_log(
        *(make_record(make_message(3000, model=model), timestamp="2026-11-04", tenant=tenant) for model in models),
        make_call("11-04", "globex"),
    )
    project.run_pipeline()
    output_directory = project.directory / "out"

    project.run_cli("close", "2026-11", "--out", output_directory)

    lines = list(csv.DictReader(io.StringIO((output_directory / f"{get_file_stem(tenant)}.csv").read_text())))
    assert [line["amount"] for line in lines] == ["2", "1", "1"]  # ¥1.45125 each
    assert read_statements(project, "tenant", "amount")[0] == (tenant, 4)
    assert {line["tenant"] for line in lines} == {f"'{tenant}"}
    html = (output_directory / f"{get_file_stem(tenant)}.html").read_text()
    assert "<script>" not in html
    assert "&lt;script&gt;" in html
    assert "globex" not in html
    assert len({get_file_stem(name) for name in ("acme", "Acme", "acme!", "..", "/")}) == 5


def test_close_is_atomic_when_interrupted_at_any_write(project, tmp_path):
    project.write_log(make_call("11-04"), make_call("11-04", "globex"))
    project.run_pipeline()
    lake_before_close = shutil.copytree(project.lake, tmp_path / "lake_before_close")
    with pytest.MonkeyPatch.context() as patch:
        write_counter = fail_writes_from(patch, 10**9)
        project.create_job().close_month("2026-11")
    expected_files = read_statement_files(project)

    for write_index in range(next(write_counter)):
        shutil.rmtree(project.lake)
        shutil.copytree(lake_before_close, project.lake)
        with pytest.MonkeyPatch.context() as patch:
            fail_writes_from(patch, write_index)
            with pytest.raises(OSError, match="No space"):
                project.create_job().close_month("2026-11")
        project.run_pipeline()
        assert read_statement_files(project) in ({}, expected_files)
        project.create_job().close_month("2026-11")
        assert read_statement_files(project) == expected_files


def choose_day(random_generator):
    return f"{random_generator.choice(('08', '09', '10', '11'))}-{random_generator.choice(('01', '15'))}"


def add_late_log(project, random_generator):
    records = [
        make_call(choose_day(random_generator), random_generator.choice("abc"), random_generator.randrange(MILLION))
        for _ in range(4)
    ]
    project.write_log(*records, name=f"{make_id()}.jsonl")


def change_rate(project, random_generator):
    day, rate = choose_day(random_generator), random_generator.randrange(1, 900) / 100
    project.write_rates("provider,model,effective_from,input", f"anthropic,claude-sonnet-4-6,2026-{day},{rate}")


def change_owner(project, random_generator):
    logged_tenant, day = random_generator.choice("abc"), choose_day(random_generator)
    owner = random_generator.choice("abd")
    project.write_rates(OWNERS_HEADER, f",{logged_tenant},2026-{day},{owner},", name="owners.csv")


def change_markup(project, random_generator):
    tenant, day = random_generator.choice("ab*"), choose_day(random_generator)
    percent = random_generator.randrange(1, 30)
    project.write_rates(MARKUPS_HEADER, f"{tenant},2026-{day},{percent},,", name="charges.csv")


def assert_statements_and_pending_corrections_equal_ledger(project, lake):
    """Compare the totals of each closed month and tenant, allowing half a cent of rounding per statement row."""
    closed_months = lake.list_closed_months()
    ledger_totals, statement_totals, row_counts = Counter(), Counter(), Counter()
    for row in project.read_mart("tenant_monthly"):
        if row["month"] in closed_months:
            ledger_totals[row["month"], row["tenant"]] = row["charged_usd"]
    for month, tenant, amount in read_statements(project, "for_month", "tenant", "amount"):
        statement_totals[month, tenant] += amount
        row_counts[month, tenant] += 1
    pending_corrections = sum_changes(find_unsettled_changes(lake, closed_months))
    for month, tenant, pending_usd in pending_corrections.iter_rows():
        statement_totals[month, tenant] += pending_usd

    for key in {*ledger_totals, *statement_totals}:
        assert abs(ledger_totals[key] - statement_totals[key]) <= Decimal("0.005") * row_counts[key], key


@settings(max_examples=2)
@given(st.integers(0, 2**32))
def test_closed_statements_are_immutable_and_equal_ledger_with_pending_corrections(tmp_path_factory, seed):
    random_generator = random.Random(seed)
    project = Project(tmp_path_factory.mktemp("months"))
    project.write_log(*(make_call(f"{month.removeprefix('2026-')}-01", "a") for month in MONTHS))
    previous_files = {}

    for step in range(5):
        for apply_change in random_generator.sample([add_late_log, change_rate, change_owner, change_markup], 2):
            apply_change(project, random_generator)
        project.run_pipeline()
        job = project.create_job()
        month = MONTHS[step // 2] if step < 3 else random_generator.choice(MONTHS)
        assert job.close_month(month).blockers == []

        current_files = read_statement_files(project)
        assert previous_files.items() <= current_files.items()
        previous_files = current_files
        assert_statements_and_pending_corrections_equal_ledger(project, job.lake)
