"""Corrupt and missing lake files are rebuilt where possible, and otherwise block only the days that depend on them."""

import gzip
import shutil
from datetime import date
from pathlib import Path

import polars as pl
import pytest

from cacheledger.orchestration.airflow_tasks import DailyTasks
from cacheledger.tables.parquet import encode_parquet
from support.builders import encode_lines, make_message, make_record
from support.daily_costs import make_call
from support.faults import flip_bit, hide_file_changes
from support.pending_work import PendingWorkScenario


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return PendingWorkScenario(tmp_path_factory.mktemp("faults"))


def corrupt_pages(path):
    data = path.read_bytes()
    footer_length = int.from_bytes(data[-8:-4], "little") + 8
    path.write_bytes(b"PAR1".ljust(len(data) - footer_length, b"\xff") + data[-footer_length:])


CORRUPTIONS = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "corrupt-pages": corrupt_pages,
    "missing": Path.unlink,
}


def run_as_dag_tasks(project):
    """Run the tasks in the DAG's order, each on a new job, and return the failure messages."""

    def create_tasks():
        return DailyTasks(project.create_job().settings, None, date(2026, 12, 31))

    failures = create_tasks().extract_files({"index": 0, "count": 1})
    batches, normalize_failures = create_tasks().plan_day_batches()
    failures += normalize_failures
    for batch in batches:
        failures += create_tasks().publish_batch(create_tasks().validate_batch(create_tasks().stage_batch(batch)))
    return [failure["message"] for failure in failures]


def corrupt_part_and_log_new_days(project, directory, corrupt_file):
    """Publish the 8th and corrupt its part. Then log the 9th, which depends on that part, and the 20th, which does not."""
    log = project.write_log(make_record(make_message(10**6)))
    project.run_pipeline()
    corrupt_file(next(project.lake.glob(f"{directory}/*")))
    project.write_log(
        *(make_record(make_message(10**6), timestamp=f"2026-12-{day}T12:00:00Z") for day in ("09", "20")),
        name="new.jsonl",
    )
    return log


@pytest.mark.parametrize(
    ("pattern", "corrupt_file", "message"),
    [
        ("marts/request_costs/day=2026-12-08/*", lambda path: path.write_bytes(path.read_bytes()[:-9]), "is corrupt"),
        ("marts/cost_daily/day=2026-11-30/*", lambda path: path.unlink(), "is missing"),
        (
            "marts/tenant_monthly/month=2026-12/*",
            lambda path: pl.read_parquet(path.read_bytes()).with_columns(pl.col("cost_usd") * 2).write_parquet(path),
            "is corrupt",
        ),
        ("usage/*", lambda path: path.write_bytes(b"junk"), "is corrupt"),
    ],
)
def test_verify_reports_corrupt_file_and_next_run_repairs_it(scenario, pattern, corrupt_file, message):
    project = scenario.project
    scenario.restore_lake()
    project.run_pipeline()
    corrupt_file(path := next(project.lake.glob(pattern)))

    result = project.run_cli("verify", "--repair")

    assert result.exit_code == 1, result.stdout
    assert f"{path.relative_to(project.lake)} {message}" in result.stdout, result.stdout
    assert project.run_pipeline().ok
    assert project.read_lake_files() == scenario.expected_files
    assert project.run_cli("verify").exit_code == 0


def test_verify_names_logs_of_corrupt_raw_file(scenario):
    scenario.restore_lake()
    next(scenario.project.lake.glob("raw/*")).write_bytes(b"junk")
    shutil.move(rates := scenario.project.directory / "rates", moved_rates := scenario.saved_lake.with_name("rates"))

    result = scenario.project.run_cli("verify")
    shutil.move(moved_rates, rates)

    assert result.exit_code == 1
    assert "calls.jsonl" in result.stdout


@pytest.mark.parametrize("corrupt_file", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_run_rebuilds_corrupt_usage_file(project, corrupt_file):
    corrupt_part_and_log_new_days(project, "usage", corrupt_file)

    assert project.run_pipeline().ok
    assert project.get_total_cost() == 9
    assert project.run_cli("verify").exit_code == 0


@pytest.mark.parametrize("corrupt_file", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corrupt_raw_file_is_read_again_from_its_log(project, corrupt_file):
    corrupt_part_and_log_new_days(project, "raw", corrupt_file)

    result = project.run_pipeline()

    assert result.ok
    assert "raw/" in result.notes[0]
    assert project.get_total_cost() == 9
    assert project.run_cli("verify").exit_code == 0


def test_corrupt_raw_file_is_read_again_from_rotated_log_that_no_source_lists(project):
    log = project.write_file("exports/app.jsonl", encode_lines(make_call(1, has_id=False)))
    project.run_pipeline(log)
    corrupt_pages(next(project.lake.glob("raw/*")))
    log.with_name("app.jsonl.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.write_bytes(b"")

    assert project.run_pipeline().ok
    assert project.get_total_cost() == 3
    assert project.run_cli("verify").exit_code == 0


def test_corrupt_raw_file_without_log_is_named_and_holds_back_no_day_while_its_usage_is_valid(project):
    log = corrupt_part_and_log_new_days(project, "raw", corrupt_pages)
    log.unlink()

    (message,) = project.run_pipeline().unreadable

    assert message.startswith(f"{project.lake}/raw/")
    assert message.endswith(str(log))
    assert project.get_total_cost() == 9
    assert project.run_cli("verify", "--repair").exit_code == 1
    assert project.run_pipeline().unreadable == [message]
    assert project.get_total_cost() == 9
    assert project.create_job().forget_files([log]).ok
    assert project.get_total_cost() == 6


def test_month_is_not_computed_from_day_that_cannot_be_rebuilt(project):
    log = corrupt_part_and_log_new_days(project, "raw", corrupt_pages)
    content = log.read_bytes()
    for path in (log, *project.lake.glob("usage/*"), *project.lake.glob("marts/tenant_daily/*/*")):
        path.unlink()

    result = project.run_pipeline()

    assert (result.ok, result.days) == (False, [date(2026, 12, 20)])
    assert project.get_total_cost("tenant_monthly") == 3
    log.write_bytes(content)
    assert project.run_pipeline().ok
    assert project.get_total_cost("tenant_monthly") == 9


def test_raw_file_without_description_or_catalog_keeps_published_days(project):
    log = project.write_log(make_call(1))
    project.run_pipeline()
    for path in (log, *project.lake.glob("catalog/*")):
        path.unlink()
    (raw_path := next(project.lake.glob("raw/*"))).write_bytes(b"junk")
    project.write_log(make_call(1, day=20), name="new.jsonl")

    (message,) = project.run_pipeline().unreadable

    assert message.startswith(f"{raw_path} is corrupt; restore it")
    assert project.get_total_cost() == project.get_total_cost("tenant_monthly") == 6


def test_run_replaces_partitions_from_older_backup_even_outside_its_range(project):
    project.write_log(make_call(1))
    other_log = project.write_log(make_call(1, day=20), name="other.jsonl")
    project.run_pipeline()
    old_files = project.read_lake_files()
    project.append_to_log(encode_lines(make_call(2)))
    project.create_job().forget_files([other_log])
    project.run_pipeline()
    expected_files = project.read_lake_files()
    for key, content in old_files.items():
        project.write_file(f"lake/{key}", content)

    with pytest.raises(OSError, match="is not listed in any record"):
        project.run_cli("export", "--format", "csv", "--out", project.directory / "export.csv")
    result = project.run_pipeline(first=date(2026, 1, 1), last=date(2026, 1, 1))

    assert result.ok
    assert "marts/tenant_daily/day=2026-12-08/data.parquet" in " ".join(result.notes)
    assert project.read_lake_files() == expected_files
    modification_times = project.get_modification_times("")
    assert project.run_pipeline().notes == []
    assert project.get_modification_times("") == modification_times


def test_corruption_that_keeps_version_is_repaired_by_run_that_reads_it(project, monkeypatch):
    hide_file_changes(monkeypatch)
    project.write_log(make_call(1))
    project.run_pipeline()
    flip_bit(next(project.lake.glob("marts/cost_daily/*/*")), 100)
    assert project.run_pipeline().notes == []
    project.append_to_log(encode_lines(make_call(1, day=20)))

    result = project.run_pipeline()

    assert result.notes == ["rebuilding 1 file that was corrupt: marts/cost_daily/day=2026-12-08/data.parquet"]
    assert result.cost_usd == project.get_total_cost("tenant_monthly") == 6


@pytest.mark.parametrize("corrupt_file", [Path.unlink, lambda path: flip_bit(path, -20)], ids=["missing", "corrupt"])
def test_time_zone_is_recovered_from_raw_files(project, corrupt_file):
    project.write_settings(top_level='timezone = "Pacific/Auckland"')
    project.write_log(make_call(1))
    project.run_pipeline()
    content = (project.lake / "lake.json").read_bytes()
    project.write_settings()
    corrupt_file(project.lake / "lake.json")

    assert project.run_pipeline().notes == ["lake.json was corrupt or missing, and was rebuilt"]
    assert (project.lake / "lake.json").read_bytes() == content


@pytest.mark.parametrize(
    "run", [lambda project: project.run_pipeline().unreadable, run_as_dag_tasks], ids=["job", "dag"]
)
def test_corrupt_raw_file_due_for_replay_blocks_only_dependent_days(project, run):
    last = encode_lines(make_record(make_message(10**6), timestamp="2026-12-09"))
    project.write_file("logs/calls.jsonl", encode_lines(make_record(make_message(10**6))) + last[:50])
    lost_log = project.write_log(make_record(make_message(10**6)), name="lost.jsonl")
    project.run_pipeline()
    published = project.read_lake_files()
    corrupt_pages(next(project.lake.glob("raw/*")))
    project.append_to_log(last[50:])
    lost_log.unlink()
    project.write_log(make_record(make_message(10**6), timestamp="2026-12-20"), name="new.jsonl")

    (message,) = run(project)

    assert "/raw/" in message
    assert [row["day"].day for row in project.read_mart("tenant_daily")] == [8, 9, 20]
    assert all(project.read_lake_files()[name] == data for name, data in published.items() if "day=2026-12-08" in name)


def test_missing_usage_directory_is_rebuilt_in_one_pass(project):
    for index in range(3):
        project.write_log(make_record(make_message(10**6)), name=f"{index}.jsonl")
        project.preview_marts()
    shutil.rmtree(project.lake / "usage")

    (note,) = project.run_pipeline().notes

    assert note.startswith("rebuilt 3 files that were missing: usage/")
    assert project.get_total_cost() == 9


def test_corrupt_storage_events_are_rebuilt_unless_raw_file_is_missing(project):
    lifespan = {"createTime": "2026-12-01T00:00:00Z", "expireTime": "2026-12-01T05:00:00Z"}
    cache = {"name": "cachedContents/a", "model": "gemini-2.5-flash", "usageMetadata": {"totalTokenCount": 10**6}}
    project.write_log(make_record(cache | lifespan, "google", timestamp=lifespan["createTime"]))
    project.run_pipeline()
    expected_files = project.read_lake_files()
    corrupt_pages(next(project.lake.glob("usage/*.storage.parquet")))

    assert project.run_pipeline().ok
    assert project.read_lake_files() == expected_files

    corrupt_pages(next(project.lake.glob("usage/*.storage.parquet")))
    assert run_as_dag_tasks(project) == []
    assert project.run_cli("verify").exit_code == 0

    for pattern in ("usage/*.storage.parquet", "raw/*"):
        next(project.lake.glob(pattern)).unlink()
    (project.directory / "logs/calls.jsonl").unlink()
    project.write_log(make_call(1, day=20), name="new.jsonl")
    result = project.run_pipeline()
    assert (result.ok, result.days) == (False, [date(2026, 12, 20)])
    assert project.get_total_cost() == 5 + 3


def test_dag_tasks_publish_days_independent_of_corrupt_raw_file(project):
    corrupt_part_and_log_new_days(project, "raw", corrupt_pages).unlink()
    corrupt_pages(next(project.lake.glob("usage/*")))

    (message,) = run_as_dag_tasks(project)

    assert "/raw/" in message
    assert project.get_total_cost() == 6


@pytest.mark.parametrize(
    ("table", "command"),
    [
        ("rejects", "status"),
        ("request_costs", "explain r"),
        ("request_costs", "export --format csv --table request_costs --out {}/calls.csv"),
    ],
)
def test_command_names_mart_with_corrupt_pages(project, table, command):
    project.write_log(make_record(request_id="r"), b"{")
    project.run_pipeline()
    corrupt_pages(next(project.lake.glob(f"marts/{table}/*/*")))

    with pytest.raises(OSError, match=f"marts/{table}.* is corrupt; `cacheledger run` rebuilds it"):
        project.run_cli(*(word.format(project.directory) for word in command.split()))


def test_verify_repair_replaces_usage_file_with_wrong_rows_and_valid_digest(project):
    project.write_log(make_record(make_message(1_000_000)))
    project.run_pipeline()
    lake = project.create_job().lake
    (part,) = lake.read_catalog().parts
    wrong_rows = lake.read_usage(part).with_columns(uncached_input_tokens=pl.col("uncached_input_tokens") * 2)
    lake.write_file(part.usage_key, encode_parquet(wrong_rows))
    project.run_cli("run", "--force")
    assert project.get_total_cost() == 6

    assert project.run_cli("verify", "--repair").exit_code == 1

    assert project.run_pipeline().ok
    assert project.get_total_cost() == 3
    assert project.run_cli("verify").exit_code == 0
