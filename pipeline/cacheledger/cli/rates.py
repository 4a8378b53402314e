"""The subcommands of `cacheledger rates`: show, check, diff and sync."""

from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated

import typer

from cacheledger.cli.options import ConfigOption, FromOption, LakeOption, RatesOption, ToOption, make_day_option
from cacheledger.settings.loading import load_settings

app = typer.Typer(help="Show, check and refresh the rate tables.", no_args_is_help=True)


@app.command("show")
def show_rates(
    model: Annotated[str, typer.Argument(help="A model id or alias.")],
    day: Annotated[date | None, make_day_option("--on", "The day; by default today.")] = None,
    provider: Annotated[str | None, typer.Option(help="By default, every provider that has the model.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Include this tenant's contract.")] = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
) -> None:
    """Show a model's rates on a day, and the rows they come from."""
    from cacheledger.cli.views.rates import print_rate_cards
    from cacheledger.rates.cards import build_rate_cards
    from cacheledger.rates.rate_catalog import RateCatalog

    settings = load_settings(config, rates=rates)
    rate_catalog = RateCatalog(settings.rates, settings.zone)
    day = day or datetime.now(settings.zone).date()
    print_rate_cards(build_rate_cards(rate_catalog, model, day, settings.zone, provider, tenant), day)


@app.command("check")
def check_rate_tables(rates: RatesOption = None, config: ConfigOption = None) -> None:
    """Check for overlaps, gaps, likely mistakes and outdated prices.

    Exit 0: no findings, or only warnings. Exit 1: some calls would be unpriced. Exit 2: a run would stop.
    """
    from cacheledger.cli.views.rates import print_findings
    from cacheledger.rates.check import Finding, check_rates
    from cacheledger.rates.rate_catalog import RateCatalog

    settings = load_settings(config, rates=rates)
    rate_catalog = RateCatalog(settings.rates, settings.zone, dimensions=settings.dimensions)
    column_notes = rate_catalog.dimensions.check_columns()
    findings = [*map(Finding, column_notes), *check_rates(rate_catalog, datetime.now(UTC))]
    print_findings(rate_catalog, findings)
    if any(finding.is_error for finding in findings):
        raise typer.Exit(1)


@app.command("diff")
def show_rate_diff(
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
    first: FromOption = None,
    last: ToOption = None,
) -> None:
    """Show what edited rates, owners, markups and fixed costs would do to each tenant, without publishing."""
    from cacheledger.cli.views.rate_diff import print_rate_diff
    from cacheledger.reporting.audit.rate_diff import diff_rates
    from cacheledger.reporting.opening import open_snapshot

    print_rate_diff(diff_rates(open_snapshot(load_settings(config, lake, rates)), first, last))


@app.command("sync")
def sync_list_prices(
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="By default, `list` in your rates directory.")
    ] = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
) -> None:
    """Regenerate the list prices from the installed genai-prices package."""
    from cacheledger.cli.views.rates import print_sync_summary
    from cacheledger.rates.sync import sync_from_genai_prices

    settings = load_settings(config, rates=rates)
    print_sync_summary(*sync_from_genai_prices(settings, output_directory, datetime.now(UTC).date()))
