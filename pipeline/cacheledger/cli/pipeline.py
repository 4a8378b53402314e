"""Commands that create a project or build its ledger: run, forget, restore, change-timezone, init and demo."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.cli.options import (
    ConfigOption,
    DayOption,
    FromOption,
    LakeOption,
    RatesOption,
    ToOption,
    resolve_day_range,
)
from cacheledger.common.errors import InputError
from cacheledger.settings.loading import load_settings

if TYPE_CHECKING:
    from cacheledger.orchestration.job import Job

app = typer.Typer()

_ReadPathsArgument = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Files, directories or globs; they need not exist.")
]


@app.command("run")
def run_pipeline(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="Log files, directories or globs; by default the configured sources."),
    ] = None,
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
    day: DayOption = None,
    first: FromOption = None,
    last: ToOption = None,
    force: Annotated[bool, typer.Option("--force", help="Also rebuild the days that are up to date.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if any record is rejected or unpriced.")] = False,
) -> None:
    """Read new logs and build every missing or stale day.

    Exit 0: published. Exit 1: a day failed its gate or a source could not be read; the rest is published.
    Exit 2: wrong arguments, settings or rates; nothing is written.
    """
    first, last = resolve_day_range(day, first, last)
    settings = load_settings(config, lake, rates)

    from cacheledger.stages.validate.gx_process import start_gx_process

    with start_gx_process(settings.workers):  # first, so that it also overlaps with the imports below
        from cacheledger.cli.views.run_summary import print_run_summary
        from cacheledger.cli.views.terminal import show_progress
        from cacheledger.orchestration.job import Job

        with show_progress() as on_progress:
            job = Job(settings, on_progress)
            result = job.run_pipeline(paths or (), first, last, force=force)
    print_run_summary(job, result)
    commits = [*result.published, *result.unchanged]
    is_incomplete = any(commit.has_omissions for commit in commits)
    if not result.ok or (strict and is_incomplete):
        raise typer.Exit(1)


@app.command("forget")
def forget_files(
    paths: _ReadPathsArgument,
    all_generations: Annotated[
        bool, typer.Option("--all-generations", help="Also withdraw what the file held before it was rewritten.")
    ] = False,
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
) -> None:
    """Withdraw the rows of a file's current content and restate their days.

    The file is skipped from then on, until it changes or `run` names it. `restore` undoes this for 30 days.
    """
    from cacheledger.orchestration.job import Job

    job = Job.open_existing(load_settings(config, lake, rates))
    job.forget_files(paths, all_generations=all_generations)
    _print_result(job)


@app.command("restore")
def restore_files(
    paths: _ReadPathsArgument, lake: LakeOption = None, rates: RatesOption = None, config: ConfigOption = None
) -> None:
    """Restore the rows that `forget` withdrew from a file in the last 30 days."""
    from cacheledger.orchestration.job import Job

    job = Job.open_existing(load_settings(config, lake, rates))
    job.restore_files(paths)
    _print_result(job)


@app.command("change-timezone")
def change_timezone(
    timezone: Annotated[
        str | None, typer.Argument(metavar="[ZONE]", help="Such as Europe/Berlin; by default the `timezone` setting.")
    ] = None,
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
) -> None:
    """Change the lake's time zone, and rebuild every day from the raw rows.

    No log is read. It is refused if a month is closed or a day has expired.
    """
    from cacheledger.orchestration.job import Job

    settings = load_settings(config, lake, rates)
    timezone = timezone or settings.timezone
    if not timezone:
        raise InputError("give a time zone such as Europe/Berlin, or set `timezone` in the settings")
    if settings.file and timezone != settings.zone.key:  # the DAG's schedule depends on the setting
        raise InputError(f'set timezone = "{timezone}" in {settings.file} first')
    job = Job.change_timezone(settings, timezone)
    typer.echo(f"The lake's time zone is {timezone}.")
    _print_result(job)


@app.command("init")
def initialize_project(
    directory: Annotated[Path, typer.Argument(help="The output directory.")] = Path(),
    dags_directory: Annotated[
        Path | None,
        typer.Option("--dags", metavar="DIR", help="Also copy the Airflow DAGs here, replacing unmodified copies."),
    ] = None,
) -> None:
    """Write a starting cacheledger.toml and rates directory."""
    from cacheledger.cli.scaffolding import copy_dag_files, write_project_files

    outcomes = list(write_project_files(directory))
    if dags_directory:
        outcomes += copy_dag_files(dags_directory)
    for outcome in outcomes:
        typer.echo(f"{outcome.action:5} {outcome.path}")
        if outcome.note:
            typer.echo(f"      {outcome.note}")
    typer.echo("Point [[sources]] at your logs, then run `cacheledger run`.")


@app.command("demo")
def run_demo(
    directory: Annotated[Path, typer.Argument(help="The directory for its logs, settings and lake.")] = Path("demo"),
) -> None:
    """Send a month of synthetic traffic through the pipeline."""
    from cacheledger.cli.demo.project import write_demo
    from cacheledger.cli.views.run_summary import print_run_summary
    from cacheledger.cli.views.terminal import print_line, show_progress
    from cacheledger.lake.selection import Selection
    from cacheledger.orchestration.job import Job
    from cacheledger.reporting.html.page import write_report
    from cacheledger.stages.validate.gx_process import start_gx_process

    report_path = directory / "report.html"
    with start_gx_process(max_workers=None), show_progress() as on_progress:
        on_progress("write logs", 0, 1)
        settings_path = write_demo(directory)
        job = Job(load_settings(settings_path), on_progress)
        result = job.run_pipeline()
        on_progress("report", 0, 1)
        write_report(job.take_snapshot(), Selection(job.lake), report_path)
    print_run_summary(job, result, include_unchanged=True)
    print_line(f"\nThe Parquet tables are in {directory / 'lake/marts'}. Next, try:")
    for command in ("costs --by route", "advise", "status"):
        print_line(f"cacheledger {command} --config {settings_path}", indent=2)
    print_line(f"\nOpen {report_path} in a browser for the report.", "bold")
    if not result.ok:
        raise typer.Exit(1)


def _print_result(job: Job) -> None:
    """Print the summary of `job`, and exit 1 if it had a failure."""
    from cacheledger.cli.views.run_summary import print_run_summary

    print_run_summary(job, job.result)
    if not job.result.ok:
        raise typer.Exit(1)
