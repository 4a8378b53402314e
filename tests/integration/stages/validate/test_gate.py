"""The gate, with real Great Expectations, and what publish does with its results."""

import json
import subprocess
import sys
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from cacheledger.stages.aggregate.staging import stage_days
from cacheledger.stages.validate import sampling, staged_tables
from support.builders import MILLION, make_message, make_record

DAY = date(2026, 12, 8)


def make_cost_limit_settings(max_usd, severity):
    return f"""
        [[expectations]]
        table = "tenant_daily"
        type = "expect_column_sum_to_be_between"
        kwargs = {{column = "cost_usd", max_value = {max_usd}}}
        severity = "{severity}"
    """


def make_cell_edit(line, column, value):
    return lambda rows: rows.with_columns(
        pl.when(line=line).then(value).otherwise(column).cast(rows[column].dtype).alias(column)
    )


def modify_staged_file(lake, key, modify_rows):
    modified_rows = modify_rows(pl.read_parquet(lake.read_file(key)))
    with lake.create_parquet(key) as path:  # with a valid digest, as a faulty build would write it
        modified_rows.write_parquet(path)


@pytest.mark.parametrize(("weights", "exit_code"), [([0.5, 0.5], 0), ([0.99, 0.01], 1)])
def test_expectation_can_use_deferred_import(project, weights, exit_code):
    project.write_settings(f"""
        [[expectations]]
        table = "request_costs"
        type = "expect_column_kl_divergence_to_be_less_than"
        kwargs = {{column = "tenant", threshold = 0.1, partition_object = {{values = ["a", "b"], weights = {weights}}}}}
        severity = "blocker"
    """)
    project.write_log(make_record(tenant="a"), make_record(tenant="b"))

    process = subprocess.run([sys.executable, "-m", "cacheledger", "run"], cwd=project.directory, capture_output=True)

    assert process.returncode == exit_code


def test_failed_gate_keeps_previous_day_and_publishes_other_days(project):
    project.write_settings(make_cost_limit_settings(5, "blocker"))
    project.write_log(make_record(make_message(MILLION)))
    project.run_pipeline()
    project.write_log(
        make_record(make_message(MILLION)),
        make_record(make_message(MILLION), timestamp="2026-12-09"),
        name="late.jsonl",
    )

    result = project.run_cli("run")

    assert result.exit_code == 1
    assert "2026-12-08 failed its gate" in result.stderr
    assert [row["cost_usd"] for row in project.read_mart("tenant_daily")] == [3, 3]
    assert [state.state for state in project.create_job().take_snapshot().list_day_states()] == ["failed", "built"]
    stored_validation = json.loads((project.lake / "validation/failed/day=2026-12-08.json").read_text())
    assert [check["observed"] for check in stored_validation["checks"] if not check["success"]] == ["found 6.0"]

    project.write_settings(make_cost_limit_settings(10, "blocker"))
    assert project.run_pipeline().ok
    assert project.get_total_cost() == 9
    assert project.read_lake_files("validation/failed") == {}
    assert project.read_lake_files("staging") == {}


def test_warning_is_reported_and_stored_and_day_is_published(project):
    project.write_settings(make_cost_limit_settings(1, "warning"))
    project.write_log(make_record(make_message(MILLION)))

    result = project.run_cli("run")

    assert result.exit_code == 0
    assert project.get_total_cost() == 3
    assert "warning: 2026-12-08: tenant_daily: expect_column_sum_to_be_between" in result.stderr
    assert b'"success":false' in project.read_lake_files("validation")["validation/passed/day=2026-12-08.json"]


@pytest.mark.parametrize(
    ("table", "modify_rows", "expected_check"),
    [
        ("request_costs", lambda rows: rows.head(-1), "every_record_is_counted_once"),
        ("request_costs", make_cell_edit(77, "output_tokens", -1), "output_tokens"),
        ("request_costs", make_cell_edit(77, "tenant", None), "not_be_null"),
        ("request_costs", make_cell_edit(77, "other_cost_usd", Decimal("1e-18")), "components_add_up"),
        ("cost_daily", lambda rows: rows.with_columns(pl.col("cost_usd") * 2), "rollups_hold_all_the_money"),
        ("tenant_daily", lambda rows: rows.with_columns(pl.col("cost_usd").cast(pl.Float64)), "cost_usd Float64"),
        ("tenant_daily", lambda rows: rows.with_columns(pl.col("allocated_cost_usd") * 2), "allocation_only_moves"),
        ("tenant_daily", lambda rows: pl.concat([rows, rows]), "compound_columns_to_be_unique"),
    ],
)
def test_gate_detects_modified_staged_file_despite_sampling(project, monkeypatch, table, modify_rows, expected_check):
    monkeypatch.setattr(staged_tables, "MAX_SAMPLE_ROWS", 10)
    project.write_log(*(make_record() for _ in range(200)))
    project.preview_marts()
    job = project.create_job()
    batch = stage_days(job.take_snapshot(), [DAY])
    modify_staged_file(job.lake, batch.get_table_key(table, DAY), modify_rows)

    job.create_day_builder().validate_batch(batch)
    job.create_day_builder().publish_batch(batch)

    assert expected_check in " ".join(map(str, job.result.validations[0].get_failed_checks("blocker")))
    assert project.read_lake_files() == {}


@pytest.mark.parametrize(
    ("table", "modify_rows", "expected_observation"),
    [
        ("request_costs", make_cell_edit(17, "output_tokens", -1), "1 of 30 rows fail"),
        ("request_costs", make_cell_edit(17, "tenant", None), "1 of 30 rows fail"),
        ("cache_misses", lambda rows: pl.concat([rows, rows[17]]), "2 of 31 rows fail"),
    ],
)
def test_screening_of_batch_fails_only_the_modified_day(project, monkeypatch, table, modify_rows, expected_observation):
    monkeypatch.setattr(sampling, "_MAX_SCREENED_ROWS", 2)
    days = [DAY, date(2026, 12, 20)]
    project.write_log(
        *(
            make_record(make_message(written=5000), timestamp=str(day), tenant=str(index))
            for day in days
            for index in range(30)
        )
    )
    project.preview_marts()
    job = project.create_job()
    batch = stage_days(job.take_snapshot(), days)
    modify_staged_file(job.lake, batch.get_table_key(table, DAY), modify_rows)

    job.create_day_builder().validate_batch(batch)

    (check,) = job.result.validations[0].get_failed_checks("blocker")
    assert check.observed.startswith(expected_observation)
    assert batch.passed_days == days[1:]


def test_sample_contains_every_value_of_column_in_user_expectation(project, monkeypatch):
    monkeypatch.setattr(staged_tables, "MAX_SAMPLE_ROWS", 10)
    project.write_settings(
        '[[expectations]]\ntable = "request_costs"\ntype = "expect_column_values_to_be_in_set"\n'
        'kwargs = {column = "tenant", value_set = ["a", "z"]}'
    )
    project.write_log(*(make_record(tenant="m" if index == 77 else "az"[index % 2]) for index in range(200)))

    assert project.run_pipeline().failed_days == [DAY]


def test_failed_column_expectation_reports_observed_value(project):
    project.write_settings(
        '[[expectations]]\ntable = "tenant_daily"\ntype = "expect_column_distinct_values_to_be_in_set"\n'
        'kwargs = {column = "tenant", value_set = ["acme"]}'
    )
    project.write_log(make_record(), make_record(tenant="globex"))

    (failure,) = project.run_pipeline().validations[0].get_failed_checks("blocker")

    assert "globex" in failure.observed


def test_publish_ignores_batch_that_was_not_validated(project):
    project.price_records(make_record())
    job = project.create_job()

    job.create_day_builder().publish_batch(stage_days(job.take_snapshot(), [DAY]))

    assert project.read_lake_files() == {}


def test_publish_skips_day_whose_logs_changed_during_build(project):
    project.price_records(make_record())
    job = project.create_job()
    builder = job.create_day_builder()
    builder.validate_batch(batch := builder.stage_batch([DAY]))
    project.price_records(make_record())

    assert builder.publish_batch(batch) == [DAY]
    assert project.read_lake_files() == {}


def test_publish_skips_day_whose_rates_changed_during_build(project):
    project.write_rates("provider,model,effective_from,input", "anthropic,claude-sonnet-4-6,2026-01-01,2")
    project.price_records(make_record(make_message(MILLION)))
    job = project.create_job()
    builder = job.create_day_builder()
    builder.validate_batch(batch := builder.stage_batch([DAY]))
    project.write_rates("provider,model,effective_from,input", "anthropic,claude-sonnet-4-6,2026-01-01,1")

    assert builder.publish_batch(batch) == [DAY]
    job.build_days()
    assert project.get_total_cost() == 1


def test_forget_removes_day_despite_minimum_row_count_expectation(project):
    project.write_settings(
        '[[expectations]]\ntable = "tenant_daily"\ntype = "expect_table_row_count_to_be_between"\nkwargs = {min_value = 1}'
    )
    project.run_pipeline(path := project.write_log(make_record()))

    assert project.create_job().forget_files([path]).ok
    assert project.read_lake_files() == {}


def test_great_expectations_is_imported_without_its_deferred_modules():
    script = (
        "import sys; from cacheledger.stages.validate.gx_import import import_great_expectations\n"
        "import_great_expectations()\n"
        "print([name for name in ('great_expectations', 'altair', 'scipy.stats') if name in sys.modules])"
    )

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['great_expectations']\n"
