"""Data Docs: their content, and when they are written and deleted."""

import os
import re
from html import unescape

import pytest

from cacheledger.common.errors import InputError
from cacheledger.orchestration.airflow_tasks import DailyTasks
from cacheledger.stages.validate import data_docs
from support.builders import make_december_day, make_record

MARKUP = "<img src=x> & $column 'quoted'"
TENANT_EXPECTATION = f"""
[[expectations]]
table = "request_costs"
type = "expect_column_values_to_be_in_set"
kwargs = {{ column = "tenant", value_set = ["acme", "{MARKUP}"] }}
[[expectations]]
table = "request_costs"
type = "expect_column_distinct_values_to_be_in_set"
severity = "warning"
kwargs = {{ column = "tenant", value_set = ["acme"] }}
"""


@pytest.fixture
def failing_project(project):
    project.write_settings(TENANT_EXPECTATION)
    project.write_log(make_record(tenant="acme"), make_record(tenant="confidential"))
    return project


def list_pages(project):
    return list(project.lake.glob("validation/docs/*"))


def test_failed_day_has_escaped_page_without_row_values_until_it_is_published(failing_project):
    output = failing_project.run_cli("run").output

    (path,) = list_pages(failing_project)
    page = path.read_text()
    assert f"lake/validation/docs/{path.name}" in output
    assert "1 unexpected values found" in page
    assert MARKUP in unescape(page)
    assert "confidential" not in page
    assert not re.search(r"<(img|script)|https?:|url\(", page)

    failing_project.write_settings()
    assert failing_project.run_pipeline().ok
    assert not list_pages(failing_project)


def test_rendering_error_does_not_hide_result_of_gate(failing_project, monkeypatch):
    monkeypatch.setattr(data_docs, "_render_checks", lambda checks: 1 / 0)

    result = failing_project.run_cli("run")

    assert result.exit_code == 1
    assert "failed its gate" in result.output
    assert "ZeroDivisionError" in result.output


def test_dag_task_logs_rendering_error_once(failing_project, monkeypatch, caplog):
    monkeypatch.setattr(data_docs, "_render_checks", lambda checks: 1 / 0)
    tasks = DailyTasks(failing_project.create_job().settings, None, make_december_day(31))
    tasks.extract_files({"index": 0, "count": 1})
    (batch,), _ = tasks.plan_day_batches()

    tasks.validate_batch(tasks.stage_batch(batch))

    assert caplog.text.count("ZeroDivisionError") == 1


@pytest.mark.parametrize("cause", ["erasure", "retention", "age"])
def test_requested_page_of_published_day_is_deleted(project, monkeypatch, cause):
    monkeypatch.setattr(data_docs, "_render_checks", lambda checks: "")
    project.write_log(make_record(tenant="acme"))
    project.run_pipeline()
    assert "passed" in project.run_cli("data-docs").output
    (path,) = list_pages(project)

    if cause == "erasure":
        project.create_job().erase_label("tenant", "acme")
    elif cause == "retention":
        project.write_settings(top_level="retention_days = 1")
    else:
        os.utime(path, (0, 0))
    project.run_pipeline()

    assert not list_pages(project)
    with pytest.raises(InputError, match="no selected day"):
        project.run_cli("data-docs", "--day", "2020-01-01")
