"""The output of the commands that build or read a lake."""

from importlib import metadata

from typer.testing import CliRunner

from cacheledger.cli import app
from support.builders import NOON, make_message, make_record
from support.terminal import collapse_spaces

MILLION = 1_000_000


def test_run_prints_rate_row_that_prices_unknown_model(project):
    project.write_log(make_record(make_message(MILLION, model="house,blend"), tenant="[red]\x1b[2Jx"))

    default_run = project.run_cli("run")
    strict_run = project.run_cli("run", "--strict")
    output_lines = default_run.stdout.splitlines()
    header, row = (line.strip() for line in output_lines if "effective_from" in line or "<usd>" in line)
    project.write_rates(header, row.replace("<usd>", "7"))
    priced_run = project.run_cli("run", "--strict")

    assert default_run.exit_code == 0
    assert strict_run.exit_code == 1
    assert priced_run.exit_code == 0
    assert "[red]?[2Jx $7.00" in collapse_spaces(priced_run.stdout)


def test_status_prints_day_states_and_balance(project):
    records = [make_record(make_message(MILLION), timestamp=f"2026-12-0{day}") for day in (1, 2, 4)]
    project.write_log(*records, b"{")
    project.run_cli("run", "--from", "2026-12-01", "--to", "2026-12-02")
    project.write_rates("provider,model,effective_from,input", "anthropic,claude-sonnet-4-6,2026-12-02,1")
    project.write_log(make_record(), name="new.jsonl")

    output = collapse_spaces(project.run_cli("status").stdout)

    assert "2026-12-01 built 1 0 0 $3.00" in output
    assert "2026-12-02 stale: its rates changed" in output
    assert "2026-12-03 missing: no records" in output
    assert "2026-12-04 missing: not built yet" in output
    assert "2 records = 2 priced" in output
    assert "1 new or changed source file" in output


def test_explain_prints_log_line_rate_rows_and_arithmetic(project):
    call = make_record(make_message(21, 9000, output=340, inference_geo="us"), request_id="r-1")
    project.write_log(make_record(), call, call, make_record(make_message(-1), request_id="r-2"))
    project.run_pipeline()

    output = collapse_spaces(project.run_cli("explain", "r-1").stdout)

    assert "calls.jsonl, line 2\n" in output
    assert "line 3 (a duplicate" in output
    assert '"cache_read_input_tokens": 9000' in output
    assert "cache_read_tokens 9,000" in output
    assert "list_prices.csv, line" in output
    assert "maintained_regions.csv, line" in output
    assert "cache_read 9,000 x $0.33 / 1M $0.00297" in output
    assert "cost_usd $0.0086493" in output
    assert "up to date" not in output
    assert "line 4: rejected: negative_count" in project.run_cli("explain", "r-2").stdout
    assert project.run_cli("explain", "r-3").exit_code == 1


def test_rates_diff_prints_changed_tenants_and_writes_nothing(project):
    project.write_log(
        make_record(make_message(MILLION)),
        make_record(make_message(MILLION), tenant="globex"),
        make_record(make_message(MILLION), timestamp="2026-12-01"),
    )
    project.run_pipeline()
    modification_times = project.get_modification_times("")
    project.write_rates("provider,model,effective_from,tenant,discount_percent", "anthropic,*,2026-12-05,acme,10")

    output = collapse_spaces(project.run_cli("rates", "diff").stdout)

    assert "1 day (2026-12-08)" in output
    assert "acme $3.00 $2.70 -$0.30 -10.0%" in output
    assert "globex" not in output
    assert project.get_modification_times("") == modification_times


def test_suggested_rate_row_prices_call_without_provider(project):
    project.write_file("logs/calls.csv", f"timestamp,model,input,output\n{NOON},in-house,{MILLION},0\n")
    output_lines = project.run_cli("run").output.splitlines()
    header, row = (line.strip() for line in output_lines if "effective_from" in line or "<usd>" in line)

    project.write_rates(header, row.replace("<usd>", "7"))

    assert row.startswith("*,in-house,")
    assert project.run_pipeline().ok
    assert project.get_total_cost() == 7


def test_forget_reports_only_the_days_of_its_files(project):
    path = project.write_log(make_record(make_message(MILLION)))
    project.write_log(make_record(timestamp="2026-12-20T12:00:00Z"), name="unbuilt.jsonl")
    project.run_cli("run", "--day", "2026-12-08")

    assert "forgot 1 file: $3.00 less on 1 day" in project.run_cli("forget", path).output
    assert "restored 1 file: $3.00 more on 1 day" in project.run_cli("restore", path).output


def test_version_option_prints_installed_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"cacheledger {metadata.version('cacheledger')}\n"
