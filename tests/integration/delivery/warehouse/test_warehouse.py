"""Tests of the warehouse load, with a local PostgreSQL server. The default call costs $0.003."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from datetime import date
from decimal import Decimal
from pathlib import Path

import polars as pl
import psycopg
import pytest
from msgspec.structs import replace

from cacheledger.delivery.warehouse import postgres
from cacheledger.lake.keys import get_commit_key
from cacheledger.orchestration.airflow_tasks import DailyTasks
from cacheledger.orchestration.job import Job
from cacheledger.settings.loading import load_settings
from cacheledger.tables.contracts import Column
from cacheledger.tables.registry import SchemaRegistry
from support.builders import make_id, make_message, make_record
from support.loopback import find_free_port

URL_VARIABLE = "CACHELEDGER_WAREHOUSE_URL"


@pytest.fixture(scope="module")
def server_url():
    initdb = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if not initdb:
        pytest.skip("the PostgreSQL server is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as data_directory:
        if user:
            shutil.chown(data_directory, user)

        def run_program(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", data_directory, *arguments]
            subprocess.run(command, user=user, cwd=data_directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8")
        port = find_free_port()
        run_program("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        yield f"postgresql://postgres@127.0.0.1:{port}"
        run_program("pg_ctl", "stop", "-m", "immediate")


class WarehouseClient:
    def __init__(self, url):
        self.url = url

    def execute_sql(self, statement):
        with psycopg.connect(self.url, options="-c search_path=cacheledger") as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def get_total_cost(self, table="tenant_daily"):
        return self.execute_sql(f"SELECT sum(cost_usd) FROM {table}")[0][0]


@pytest.fixture
def warehouse(server_url, monkeypatch):
    database_name = make_id("db")
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database_name}")
    url = f"{server_url}/{database_name}"
    monkeypatch.setenv(URL_VARIABLE, url)
    return WarehouseClient(url)


@pytest.mark.postgres
def test_expiry_deletes_calls_and_keeps_rollups(project, warehouse):
    project.write_settings("[warehouse]\nrequest_costs = true")
    project.write_log(make_record(), b"not JSON")
    project.run_pipeline()
    project.write_settings("[warehouse]\nrequest_costs = true", "retention_days = 1")

    assert project.run_pipeline().ok

    assert warehouse.execute_sql("SELECT day FROM request_costs UNION SELECT day FROM rejects") == []
    assert warehouse.get_total_cost() == Decimal("0.003")
    assert warehouse.execute_sql("SELECT status FROM freshness") == [("expired",)]


@pytest.mark.postgres
def test_dag_task_describes_only_loads_that_change_warehouse(project, warehouse):
    project.write_log(make_record())
    job = project.create_job()
    job.extract_files(job.list_files().files)
    job.build_days()
    job.finalize_months()
    first_tasks, second_tasks = (DailyTasks(job.settings, None, date.max) for _ in range(2))

    assert first_tasks.load_warehouse() == second_tasks.load_warehouse() == []

    metadata = first_tasks.describe_warehouse_load()
    assert (metadata["days"], metadata["cost_usd"]) == (["2026-12-08"], "0.003")
    assert metadata["row_counts"]["tenant_daily"] == 1
    assert second_tasks.describe_warehouse_load() is None


@pytest.mark.postgres
def test_outputs_have_equal_totals_after_restatement_removes_tenant(project, warehouse):
    project.write_settings("[warehouse]\nrequest_costs = true")
    project.write_log(make_record(make_message(1_234_567, read=7, output=3)), make_record(timestamp="2026-11-30"))
    globex_log = project.write_log(make_record(make_message(2_000_000), tenant="globex"), name="globex.jsonl")
    acme_cost = Decimal("3.703701") + Decimal("0.0000021") + Decimal("0.000045") + Decimal("0.003")

    def assert_totals_equal(expected_total, expected_report_text):
        project.run_cli("export", "--format", "focus", "--out", "focus.parquet")
        project.run_cli("report", "--out", "report.html")
        assert project.get_total_cost() == expected_total
        assert pl.read_parquet("focus.parquet")["BilledCost"].sum() == expected_total
        for table in ("request_costs", "cost_daily", "tenant_daily", "tenant_monthly", "freshness"):
            assert warehouse.get_total_cost(table) == expected_total
        assert f'id="spend">{expected_report_text}<' in Path("report.html").read_text()

    assert project.run_pipeline().ok
    assert_totals_equal(acme_cost + 6, "$9.71")
    assert project.create_job().forget_files([globex_log]).ok
    assert_totals_equal(acme_cost, "$3.71")
    assert warehouse.execute_sql("SELECT DISTINCT tenant FROM tenant_monthly") == [("acme",)]

    project.write_settings()  # disables request_costs, whose rows must not remain as stale data
    project.create_job().forget_files([project.directory / "logs"])
    for table in ("request_costs", "tenant_daily", "tenant_monthly", "alerts", "freshness"):
        assert warehouse.execute_sql(f"SELECT * FROM {table}") == []


@pytest.mark.postgres
def test_load_creates_types_keys_comments_and_summary_tables(project, warehouse):
    project.write_settings('[[budgets]]\nmonthly_usd = 5\n[[budgets]]\ntenant = "idle"\nmonthly_usd = 2')
    record = make_record()
    project.write_log(record, record, make_record(make_message(model="unknown-model")), b"{malformed")
    assert project.run_pipeline().ok

    assert warehouse.execute_sql(
        "SELECT format_type(atttypid, atttypmod), col_description(attrelid, attnum) FROM pg_attribute "
        "WHERE attrelid = 'cost_daily'::regclass AND attname = 'output_cost_usd'"
    ) == [("numeric(38,18)", "Cost of output.")]
    with pytest.raises(psycopg.errors.UniqueViolation):
        warehouse.execute_sql("INSERT INTO cost_daily SELECT * FROM cost_daily WHERE route IS NULL")
    assert warehouse.execute_sql("SELECT to_regclass('request_costs')") == [(None,)]
    assert warehouse.execute_sql(
        "SELECT day, status, built_at <= now(), records, priced, unpriced, duplicates, rejected FROM freshness"
    ) == [(date(2026, 12, 8), "built", True, 4, 1, 1, 1, 1)]
    assert warehouse.execute_sql("SELECT tenant, budget_usd, cost_usd FROM budgets ORDER BY 2") == [
        ("idle", 2, 0),
        (None, 5, Decimal("0.003")),
    ]


@pytest.mark.postgres
def test_load_accepts_any_label_and_keeps_similar_labels_distinct(project, warehouse):
    long_label = "".join(make_id("") + os.urandom(8).hex() for _ in range(400))
    tenants = ["nul\0", "nul", "'); DROP TABLE alerts; --", "tab\t\n\\N", f"{long_label}1", f"{long_label}2"]
    project.write_log(*(make_record(tenant=tenant) for tenant in tenants))

    assert project.run_pipeline().failures == []

    rows = warehouse.execute_sql("SELECT tenant FROM cost_daily JOIN tenant_monthly USING (tenant)")
    loaded_tenants = {tenant for (tenant,) in rows}
    assert len(loaded_tenants) == len(tenants)
    assert loaded_tenants > {"nul\u2400", *tenants[1:4]}


@pytest.mark.postgres
@pytest.mark.parametrize(
    "url_template",
    [
        pytest.param("postgresql://u:hunter2@127.0.0.1:{port}/x", id="connection-refused"),
        pytest.param("postgresql://u:hunter2%zz@127.0.0.1:{port}/x", id="invalid-percent-encoding"),
        pytest.param("mysql://u:hunter2@127.0.0.1:{port}/x", id="unsupported-scheme"),
    ],
)
def test_connection_failure_hides_password_and_next_run_loads(project, warehouse, monkeypatch, url_template):
    project.write_log(make_record())
    monkeypatch.setenv(URL_VARIABLE, url_template.format(port=find_free_port()))

    (failure,) = project.run_pipeline().failures

    assert "hunter2" not in str(failure)
    assert project.get_total_cost() == Decimal("0.003")
    monkeypatch.setenv(URL_VARIABLE, warehouse.url)
    assert project.run_pipeline().ok
    assert warehouse.get_total_cost() == Decimal("0.003")


@pytest.mark.postgres
def test_load_rewrites_only_changed_partitions(project, warehouse):
    project.write_log(make_record(timestamp="2026-12-01"), make_record(timestamp="2026-12-08"))
    project.run_pipeline()
    # xmin is the ID of the transaction that wrote a row.
    daily_query = "SELECT xmin::text FROM tenant_daily ORDER BY day"
    loaded_parts_query = "SELECT xmin::text, * FROM loaded_parts ORDER BY part"
    old_transaction_ids = warehouse.execute_sql(daily_query)
    old_loaded_parts = warehouse.execute_sql(loaded_parts_query)

    project.run_pipeline()
    assert warehouse.execute_sql(loaded_parts_query) == old_loaded_parts

    project.write_log(make_record(timestamp="2026-12-08"), name="late.jsonl")
    project.run_pipeline()
    new_transaction_ids = warehouse.execute_sql(daily_query)
    assert [old == new for old, new in zip(old_transaction_ids, new_transaction_ids, strict=True)] == [True, False]

    warehouse.execute_sql("DROP TABLE cost_daily")
    project.run_pipeline()
    assert warehouse.get_total_cost("cost_daily") == Decimal("0.009")


@pytest.mark.postgres
def test_concurrent_reader_sees_consistent_totals(project, warehouse, monkeypatch):
    tables = ("cost_daily", "tenant_daily", "tenant_monthly", "freshness")
    totals_query = "SELECT " + ", ".join(f"(SELECT sum(cost_usd) FROM {table})" for table in tables)
    project.write_log(make_record(timestamp="2026-12-01"))
    project.run_pipeline()
    observed_totals = set()
    stop_event = threading.Event()
    original_insert_rows = postgres.Database.insert_rows

    def poll_totals():
        while not stop_event.wait(0.02):
            observed_totals.update(warehouse.execute_sql(totals_query))

    def read_totals_and_insert_rows(*arguments):
        observed_totals.update(warehouse.execute_sql(totals_query))  # between each delete and its insert
        original_insert_rows(*arguments)

    monkeypatch.setattr(postgres.Database, "insert_rows", read_totals_and_insert_rows)
    reader_thread = threading.Thread(target=poll_totals)
    reader_thread.start()
    try:
        project.write_log(
            make_record(timestamp="2026-12-01"), make_record(timestamp="2026-12-20", tenant="globex"), name="late.jsonl"
        )
        project.run_pipeline()
    finally:
        stop_event.set()
        reader_thread.join()

    observed_totals.update(warehouse.execute_sql(totals_query))
    assert observed_totals == {(Decimal("0.003"),) * 4, (Decimal("0.009"),) * 4}


@pytest.mark.postgres
def test_failed_load_rolls_back_month(project, warehouse):
    project.write_log(make_record())
    project.run_pipeline()
    warehouse.execute_sql("ALTER TABLE tenant_monthly ADD CONSTRAINT request_limit CHECK (requests < 2)")
    project.write_log(make_record(), name="late.jsonl")

    assert "request_limit" in project.run_pipeline().failures[0].message
    assert warehouse.get_total_cost("cost_daily") == Decimal("0.003")

    warehouse.execute_sql("ALTER TABLE tenant_monthly DROP CONSTRAINT request_limit")
    project.run_pipeline()
    assert warehouse.get_total_cost("cost_daily") == Decimal("0.006")


@pytest.mark.postgres
def test_load_finalizes_month_of_unfinished_run_and_skips_dirty_month(project, warehouse):
    project.write_log(make_record())
    unfinished_job = project.create_job()
    unfinished_job.extract_files(unfinished_job.list_files().files)
    unfinished_job.replay_parts()
    unfinished_job.build_days()

    project.create_job().load_warehouse()
    assert warehouse.get_total_cost("tenant_monthly") == Decimal("0.003")
    assert warehouse.get_total_cost("tenant_daily") == Decimal("0.003")

    (commit,) = unfinished_job.lake.read_commits().values()
    unfinished_job.lake.write_record(get_commit_key(commit.day), replace(commit, is_dirty=True))
    shutil.rmtree(project.lake / "marts/cost_daily")
    job = project.create_job()
    job.load_warehouse()
    assert "interrupted" in job.result.failures[0].message
    assert warehouse.get_total_cost("cost_daily") == Decimal("0.003")


@pytest.mark.postgres
def test_load_adds_new_contract_column_and_preserves_views(project, warehouse, monkeypatch):
    project.write_log(make_record())
    project.run_pipeline()
    warehouse.execute_sql("CREATE VIEW user_view AS SELECT cost_usd FROM tenant_daily")
    marts = SchemaRegistry.from_directory().marts
    contract = marts["tenant_daily"]
    extended_contract = replace(contract, columns={"fee_usd": Column("money", "A fee."), **contract.columns})
    project.write_log(make_record(), name="late.jsonl")
    with monkeypatch.context() as patch:
        patch.delenv(URL_VARIABLE)
        project.run_pipeline()

    job = Job(load_settings(project.config), schemas=SchemaRegistry([*marts.values(), extended_contract]))

    assert job.run_pipeline().ok
    assert warehouse.execute_sql("SELECT fee_usd, requests FROM tenant_daily") == [(None, 2)]
    assert warehouse.get_total_cost("user_view") == Decimal("0.006")


@pytest.mark.postgres
def test_load_adds_and_drops_dimension_columns(project, warehouse):
    project.write_log(*(make_record(tags={"user": user, "app.env": "prod"}) for user in ("ann", "bob")))
    tables = "[warehouse]\nrequest_costs = true"
    project.write_settings(tables, 'dimensions = ["user"]')
    project.run_pipeline()
    assert warehouse.execute_sql('SELECT "user" FROM cost_daily ORDER BY 1') == [("ann",), ("bob",)]
    assert warehouse.execute_sql("SELECT status, reason FROM freshness") == [("built", None)]
    warehouse.execute_sql("ALTER TABLE cost_daily ADD COLUMN remark text")
    project.write_settings(tables, 'dimensions = ["App.Env"]')

    assert project.run_pipeline().ok

    assert warehouse.execute_sql('SELECT "App.Env", requests, remark FROM cost_daily') == [("prod", 2, None)]
    assert warehouse.execute_sql('SELECT "App.Env" FROM request_costs') == [("prod",), ("prod",)]
    assert warehouse.execute_sql("SELECT 1 FROM information_schema.columns WHERE column_name = 'user'") == []
    assert warehouse.get_total_cost("cost_hourly") == Decimal("0.006")
    assert warehouse.execute_sql("SELECT rate_usd FROM rates WHERE unit = 'input'") == [(3,)]


@pytest.mark.postgres
def test_load_rejects_schema_of_another_lake(project, warehouse):
    project.write_log(make_record())
    project.run_pipeline()
    project.write_log(make_record(), name="more.jsonl")
    project.write_settings(top_level='lake = "trial"')

    assert "holds the lake" in project.run_pipeline().failures[0].message
    assert warehouse.get_total_cost() == Decimal("0.003")

    project.write_settings('[warehouse]\nschema = "trial"', top_level='lake = "trial"')
    assert project.run_pipeline().ok
    assert warehouse.get_total_cost("trial.tenant_daily") == Decimal("0.006")


@pytest.mark.postgres
def test_load_logs_outcome_but_not_url(project, warehouse, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "cacheledger.delivery.warehouse")
    project.write_log(make_record())

    project.run_pipeline()
    project.create_job().load_warehouse()
    monkeypatch.delenv(URL_VARIABLE)
    project.create_job().load_warehouse()

    assert "changed partitions of 2026-12 into the warehouse schema cacheledger" in caplog.text
    assert "The warehouse schema cacheledger is up to date" in caplog.text
    assert "No warehouse is configured" in caplog.text
    assert "postgresql://" not in caplog.text


def test_load_imports_no_driver_if_url_is_unset(monkeypatch):
    monkeypatch.delenv(URL_VARIABLE, raising=False)
    script = """
import sys
from cacheledger.orchestration.job import Job
from cacheledger.settings.loading import load_settings

job = Job(load_settings())
job.lake.acquire_lock()
job.load_warehouse()
assert not [name for name in sys.modules if "adbc" in name or name.endswith("warehouse.sync")]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.postgres
def test_erased_tenant_is_in_no_table(project, warehouse):
    project.write_settings('[warehouse]\nrequest_costs = true\n[[budgets]]\ntenant = "acme"\nmonthly_usd = 0.001')
    project.write_log(make_record(timestamp="2026-11-30"))
    project.run_pipeline()
    project.create_job().close_month("2026-11")
    project.run_pipeline()

    plan = project.create_job().erase_label("tenant", "acme")

    tables = warehouse.execute_sql("SELECT tablename FROM pg_tables WHERE schemaname = 'cacheledger'")
    assert [name for (name,) in tables if "acme" in str(warehouse.execute_sql(f"SELECT * FROM {name}"))] == []
    assert warehouse.execute_sql("SELECT tenant FROM statements") == [(plan.pseudonym,)]
    assert warehouse.get_total_cost() == Decimal("0.003")
