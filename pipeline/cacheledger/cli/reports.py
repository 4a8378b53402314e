"""Commands that output the published ledger: report, sql, export and tables."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cacheledger.cli.options import (
    ConfigOption,
    DayOption,
    FromOption,
    LakeOption,
    RatesOption,
    TenantOption,
    ToOption,
    resolve_day_range,
)
from cacheledger.common.errors import InputError
from cacheledger.common.paths import check_no_credentials, is_url
from cacheledger.settings.loading import load_settings

if TYPE_CHECKING:
    from cacheledger.lake.lake import Lake
    from cacheledger.lake.selection import Selection

app = typer.Typer()


@app.command("report")
def write_html_report(
    output: Annotated[str, typer.Option("--out", metavar="FILE", help="The page to write.")] = "report.html",
    tenant: TenantOption = None,
    first: FromOption = None,
    last: ToOption = None,
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
) -> None:
    """Write one HTML page that works offline: spend, budget, savings and what to do.

    A tenant's report shows only its usage and what it is charged, so it can be sent to the tenant.
    """
    from cacheledger.cli.views.terminal import print_line
    from cacheledger.orchestration.job import Job
    from cacheledger.reporting.html.page import write_report

    job = Job.open_existing(load_settings(config, lake, rates))
    snapshot = job.take_snapshot()
    selection = _create_selection(job.lake, *resolve_day_range(None, first, last), tenant)
    output_path = _resolve_output_path(job.lake, output)
    write_report(snapshot, selection, output_path)
    print_line(f"Wrote {output_path}")


@app.command("sql")
def query_tables(
    query: Annotated[str, typer.Argument(help="DuckDB SQL, or - to read it from standard input.")],
    output_format: Annotated[
        Literal["table", "csv", "json"], typer.Option("--format", help="json is one object a line.")
    ] = "table",
    day: DayOption = None,
    first: FromOption = None,
    last: ToOption = None,
    lake: LakeOption = None,
    config: ConfigOption = None,
) -> None:
    """Query the tables by name, with no server. Try "SHOW TABLES".

    Dates limit the files that are fetched, which saves time on a large lake.
    """
    from cacheledger.cli.views.expiry import warn_of_expired_days
    from cacheledger.cli.views.query_result import print_query_result
    from cacheledger.lake.lake import Lake
    from cacheledger.reporting.sql import run_query

    opened_lake = Lake.open_existing(load_settings(config, lake))
    query_text = typer.get_text_stream("stdin").read() if query == "-" else query
    first, last = resolve_day_range(day, first, last)
    print_query_result(run_query(opened_lake, query_text, first, last), output_format)
    if any(mart.name in query_text.lower() for mart in opened_lake.schemas.per_call_marts):
        warn_of_expired_days(opened_lake, first, last)


@app.command("export")
def export_ledger(
    output_format: Annotated[Literal["focus", "csv", "parquet"], typer.Option("--format", help="focus is FOCUS 1.2.")],
    output: Annotated[str, typer.Option("--out", metavar="PATH", help="A file, or a directory for a file per table.")],
    tables: Annotated[
        list[str] | None, typer.Option("--table", metavar="NAME", help="Which table; may be repeated.")
    ] = None,
    tenant: TenantOption = None,
    day: DayOption = None,
    first: FromOption = None,
    last: ToOption = None,
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
) -> None:
    """Write the ledger as FOCUS, CSV or Parquet.

    Without --table, a file gets cost_daily and a directory gets every table but request_costs.
    FOCUS is written as CSV, unless the file's name ends in .parquet.
    With --tenant, only that tenant's usage and charges are written, so the files can be sent to it.
    """
    if tables and output_format == "focus":
        raise InputError("FOCUS has its own columns; leave out --table")

    from cacheledger.billing.export.tables import export_tables
    from cacheledger.cli.views.expiry import warn_of_expired_days
    from cacheledger.cli.views.terminal import print_line
    from cacheledger.common.formatting import format_count
    from cacheledger.lake.lake import Lake

    settings = load_settings(config, lake, rates)
    opened_lake = Lake.open_existing(settings)
    selection = _create_selection(opened_lake, *resolve_day_range(day, first, last), tenant)
    output_path = _resolve_output_path(opened_lake, output)
    if output_format == "focus":
        from cacheledger.billing.export.focus import export_focus
        from cacheledger.stages.planning import load_rate_catalog

        row_counts = export_focus(selection, load_rate_catalog(opened_lake, settings), output_path)
        omitted_count = int(selection.read_table("tenant_daily")["unpriced_requests"].sum())
    else:
        row_counts = export_tables(selection, tables or [], output_format, output_path)
        omitted_count = 0
    for path, row_count in row_counts.items():
        print_line(f"Wrote {format_count(row_count, 'row')} to {path}")
    if {mart.name for mart in opened_lake.schemas.per_call_marts} & {*(tables or (path.stem for path in row_counts))}:
        warn_of_expired_days(opened_lake, selection.first, selection.last)
    if omitted_count:
        print_line(f"Left out {format_count(omitted_count, 'unpriced call')}, as FOCUS has no unknown cost.", "yellow")


@app.command("tables")
def print_data_dictionary(lake: LakeOption = None, config: ConfigOption = None) -> None:
    """Print the data dictionary, with your dimensions, as Markdown."""
    from cacheledger.delivery.warehouse.dictionary import format_data_dictionary
    from cacheledger.lake.lake import Lake

    typer.echo(format_data_dictionary(Lake(load_settings(config, lake)).schemas))


def _create_selection(lake: Lake, first: date | None, last: date | None, tenant: str | None) -> Selection:
    """Select the rows of `tenant` in `lake` from `first` to `last`. Raise `InputError` if there are none."""
    from cacheledger.lake.integrity.invalidation import check_marts
    from cacheledger.lake.selection import Selection

    check_marts(lake, first, last)
    selection = Selection(lake, first, last, tenant)
    selection.check_not_empty()
    return selection


def _resolve_output_path(lake: Lake, output: str) -> Path:
    """Return `output` as a local path. Raise `InputError` if it is a URL or is inside the marts of `lake`."""
    check_no_credentials(output)
    if is_url(output):
        raise InputError(f"--out takes a local path, not {output}")
    path = Path(output).expanduser()
    if path.resolve().is_relative_to(Path(lake.location, "marts")):
        raise InputError(f"{output} is among the lake's tables; write it somewhere else")
    return path
