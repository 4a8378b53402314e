"""Commands that diagnose a lake or log files: status, data-docs, explain, verify and inspect."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger.cli.options import (
    ConfigOption,
    DayOption,
    FromOption,
    JsonOption,
    LakeOption,
    RatesOption,
    ToOption,
    resolve_day_range,
)
from cacheledger.settings.loading import load_settings

app = typer.Typer()


@app.command("status")
def show_status(
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
    day: DayOption = None,
    first: FromOption = None,
    last: ToOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which days are built, stale, failed, missing or expired."""
    from cacheledger.cli.views.status import format_status_json, print_status
    from cacheledger.orchestration.job import Job

    job = Job.open_existing(load_settings(config, lake, rates))
    first, last = resolve_day_range(day, first, last)
    if as_json:
        typer.echo(format_status_json(job, first, last))
    else:
        print_status(job, first, last)


@app.command("data-docs")
def build_data_docs(
    lake: LakeOption = None,
    config: ConfigOption = None,
    day: DayOption = None,
    first: FromOption = None,
    last: ToOption = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Write to this local directory instead of the lake.")
    ] = None,
) -> None:
    """Write the gate's results as Great Expectations' Data Docs.

    Each day is one HTML file. By default: the days that failed the gate, or else the latest published day.
    """
    from cacheledger.cli.views.terminal import print_copyable
    from cacheledger.lake.lake import Lake
    from cacheledger.stages.validate.data_docs import export_data_docs, iter_validations, write_data_docs

    first, last = resolve_day_range(day, first, last)
    opened_lake = Lake.open_existing(load_settings(config, lake))
    for validation in iter_validations(opened_lake, first, last):
        location = (
            export_data_docs(validation, output_directory)
            if output_directory
            else write_data_docs(opened_lake, validation)
        )
        print_copyable(f"{validation.day} {'passed' if validation.passed else 'failed'}: {location}")


@app.command("explain")
def explain_request(
    request_id: Annotated[str, typer.Argument(help="A request id or a response id.")],
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
    day: DayOption = None,
) -> None:
    """Show how one call was priced, from log line to arithmetic."""
    from cacheledger.cli.views.expiry import warn_of_expired_days
    from cacheledger.cli.views.explanation import print_explanation
    from cacheledger.reporting.audit.explain import explain_call
    from cacheledger.reporting.opening import open_snapshot

    snapshot = open_snapshot(load_settings(config, lake, rates))
    explanation = explain_call(snapshot, request_id, day)
    if not explanation.calls and not explanation.excluded_records:
        typer.echo(f"No record has the id {request_id!r}.", err=True)
        warn_of_expired_days(snapshot.lake, day, day)
        raise typer.Exit(1)
    print_explanation(explanation)


@app.command("verify")
def verify_lake(
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
    day: DayOption = None,
    first: FromOption = None,
    last: ToOption = None,
    repair: Annotated[bool, typer.Option("--repair", help="Have the next run rebuild the invalid files.")] = False,
) -> None:
    """Compare published days with a rebuild from their raw rows.

    Exit 1: a published file differs, is corrupt or is missing.
    """
    from cacheledger.cli.views.verification import print_verification
    from cacheledger.orchestration.job import Job

    job = Job.open_existing(load_settings(config, lake, rates))
    verification = job.verify_days(*resolve_day_range(day, first, last), repair=repair)
    print_verification(verification, is_repairing=repair)
    if verification.errors:
        raise typer.Exit(1)


@app.command("inspect")
def inspect_logs(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Log files, directories or globs.")],
    rates: RatesOption = None,
    config: ConfigOption = None,
) -> None:
    """Show what log files contain, without writing anything."""
    from cacheledger.cli.views.inspection import print_inspection
    from cacheledger.orchestration.job import Job

    inspection = Job(load_settings(config, rates=rates)).inspect_files(paths)
    print_inspection(inspection)
    if inspection.failures:
        raise typer.Exit(1)
