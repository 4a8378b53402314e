"""The `missing_data` alerts for logs that have stopped, which depend on the current date."""

from datetime import UTC, datetime, timedelta

from cacheledger.orchestration.airflow_tasks import DailyTasks
from support.builders import make_message, make_record
from support.loopback import EventsApi, serve_http

TODAY = datetime.now(UTC).date()


def write_days(project, ages):
    """Log 20 calls that cost $6 in total on each day that is one of `ages` days before today."""
    days = [TODAY - timedelta(days=age) for age in ages]
    calls = (
        make_record(make_message(0, 0, 0, 20_000), timestamp=f"{day}T00:00:00Z") for day in days for _ in range(20)
    )
    project.write_log(*calls, name=f"{days[0]}.jsonl")


def read_alert_ages(project):
    alerts = project.read_mart("alerts")
    return [((TODAY - row["day"]).days, row["tenant"]) for row in alerts if row["rule"] == "missing_data"]


def test_stopped_logs_raise_one_incident_that_resolves_when_they_resume(project, monkeypatch):
    api = EventsApi()
    project.write_settings('[[notify]]\nurl_env = "HOOK"', top_level="grace_minutes = 0")
    write_days(project, range(4, 12))
    with serve_http(api) as host:
        monkeypatch.setattr("apprise.plugins.pagerduty.PAGERDUTY_API_LOOKUP", {"us": f"http://{host}"})
        monkeypatch.setenv("HOOK", "pagerduty://integration@apikey")

        assert "No call was logged" in project.run_cli("run").stdout
        assert read_alert_ages(project) == [(3, None), (2, None), (1, None)]
        assert "and 2 other days, $18.00 at stake" in project.run_cli("status").stdout
        assert project.run_pipeline().months == []
        assert project.create_job().verify_days(TODAY - timedelta(days=4), None).errors == []

        write_days(project, [0])
        assert project.run_pipeline().ok
        assert project.run_pipeline().ok

    assert read_alert_ages(project) == [(3, "acme"), (2, "acme"), (1, "acme")]
    assert [action for action, _ in api.events] == ["trigger", "resolve"]


def test_logs_that_ended_weeks_ago_raise_only_info_alerts(project):
    project.write_settings(top_level="grace_minutes = 0")
    last_age = 10 if (TODAY - timedelta(days=9)).day > 1 else 11  # logs that end with a month are a backfill
    write_days(project, range(last_age, last_age + 4))

    assert "info: missing_data" in project.run_cli("run").stdout

    assert read_alert_ages(project) == [(age, None) for age in range(last_age - 7, 0, -1)]


def test_backfill_raises_no_alert_unless_its_range_ends_after_the_logs(project):
    write_days(project, range(40, 44))
    assert project.run_pipeline().ok
    assert read_alert_ages(project) == []

    assert "warning: missing_data" in project.run_cli("run", "--to", TODAY - timedelta(days=38)).stdout

    assert read_alert_ages(project)[0] == (39, None)
    assert project.run_pipeline().months == []


def test_dag_run_expects_logs_up_to_its_last_day(project):
    write_days(project, range(40, 44))
    assert project.run_pipeline().ok

    DailyTasks(project.create_job().settings, None, TODAY - timedelta(days=38)).finalize_months()

    assert read_alert_ages(project)[0] == (39, None)
