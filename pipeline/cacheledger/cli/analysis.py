"""Commands that estimate the cost of another caching policy or model: advise and whatif."""

from datetime import date, datetime, timedelta
from typing import Annotated

import typer

from cacheledger.cli.options import (
    ConfigOption,
    ContractTenantOption,
    DayOption,
    FromOption,
    JsonOption,
    LakeOption,
    RatesOption,
    ToOption,
    make_day_option,
    resolve_day_range,
)
from cacheledger.common.errors import InputError
from cacheledger.settings.loading import load_settings

_MAX_COUNT = 10**9

app = typer.Typer()


def _make_count_option(flag: str, help_text: str, minimum: int = 0) -> typer.models.OptionInfo:
    return typer.Option(flag, min=minimum, max=_MAX_COUNT, metavar="N", help=help_text)  # type: ignore[no-any-return]


@app.command("advise")
def show_advice(
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
    day: DayOption = None,
    first: FromOption = None,
    last: ToOption = None,
    tenant: ContractTenantOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank changes to caching by the money they would save.

    It replays the calls of the last 30 published days, unless you name others.
    """
    from cacheledger.cli.views.advice import format_review_json, print_review
    from cacheledger.cli.views.expiry import warn_of_expired_days
    from cacheledger.reporting.advice.period import get_default_start, require_published_days
    from cacheledger.reporting.advice.ranking import review_period
    from cacheledger.reporting.opening import open_snapshot

    first, last = resolve_day_range(day, first, last)
    snapshot = open_snapshot(load_settings(config, lake, rates))
    days = require_published_days(snapshot, first, last, tenant)
    warn_of_expired_days(snapshot.lake, first or get_default_start(days[-1]), last)
    review = review_period(snapshot, days, tenant)
    if as_json:
        typer.echo(format_review_json(review))
    else:
        print_review(review)


@app.command("whatif")
def compare_models(
    models: Annotated[
        list[str], typer.Option("--model", metavar="MODEL", help="A model to try, or provider/model. Repeat it.")
    ],
    lake: LakeOption = None,
    rates: RatesOption = None,
    config: ConfigOption = None,
    day: DayOption = None,
    first: FromOption = None,
    last: ToOption = None,
    tenant: ContractTenantOption = None,
    route: Annotated[str | None, typer.Option(metavar="NAME", help="Only this route.")] = None,
    replaced_model: Annotated[
        str | None, typer.Option("--replacing", metavar="MODEL", help="Only calls made on this model.")
    ] = None,
    prompt_tokens: Annotated[
        int | None,
        _make_count_option("--prompt-tokens", "Price calls with prompts of this size, not the lake's.", minimum=1),
    ] = None,
    call_count: Annotated[
        int | None, _make_count_option("--calls", "The number of calls; by default 1.", minimum=1)
    ] = None,
    output_tokens: Annotated[int | None, _make_count_option("--output-tokens", "The output tokens per call.")] = None,
    write_tokens: Annotated[
        int | None, _make_count_option("--write-tokens", "The tokens per call that are written to the cache.")
    ] = None,
    hit_rate: Annotated[
        float | None, typer.Option(min=0, max=1, metavar="0..1", help="The share of each prompt read from the cache.")
    ] = None,
    requested_rates_day: Annotated[
        date | None, make_day_option("--on", "The day of their rates; by default today.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Price your traffic, or a workload you describe, on other models.

    It takes the last 30 published days, unless you name others or give --prompt-tokens.
    """
    from cacheledger.cli.views.expiry import warn_of_expired_days
    from cacheledger.cli.views.whatif import format_estimates_json, print_estimates
    from cacheledger.common.dates import get_day_start
    from cacheledger.common.formatting import format_day_range
    from cacheledger.lake.lake import Lake
    from cacheledger.reporting.advice.period import get_default_start, require_published_days
    from cacheledger.reporting.advice.whatif import find_model, iter_logged_calls, make_typical_call, reprice_workload
    from cacheledger.reporting.opening import take_snapshot
    from cacheledger.stages.planning import load_rate_catalog

    settings = load_settings(config, lake, rates)
    first, last = resolve_day_range(day, first, last)
    opened_lake = Lake(settings) if prompt_tokens else Lake.open_existing(settings)
    rate_catalog, zone = load_rate_catalog(opened_lake, settings), opened_lake.zone
    rates_day = requested_rates_day or datetime.now(zone).date()
    model_keys = [find_model(rate_catalog, name, rates_day, zone) for name in dict.fromkeys(models)]

    if prompt_tokens:
        if any((first, last, route, replaced_model)):
            raise InputError("give either --prompt-tokens, or days, a route and a model from the lake")
        noon = get_day_start(rates_day, zone) + timedelta(hours=12)
        call = make_typical_call(noon, tenant, prompt_tokens, hit_rate or 0, write_tokens or 0, output_tokens or 0)
        estimates = reprice_workload(rate_catalog, [call], [*model_keys], call_count or 1)
        period_description = f"at the rates of {rates_day}"
    else:
        workload_options = (call_count, output_tokens, write_tokens, hit_rate, requested_rates_day)
        if any(option is not None for option in workload_options):
            raise InputError("to describe a workload, also give --prompt-tokens")
        snapshot = take_snapshot(opened_lake, settings, rate_catalog)
        days = require_published_days(snapshot, first, last, tenant)
        warn_of_expired_days(snapshot.lake, first or get_default_start(days[-1]), last)
        logged_calls = iter_logged_calls(snapshot, days, tenant=tenant, route=route, model=replaced_model)
        # None prices each call on its logged model, which is the baseline.
        estimates = reprice_workload(rate_catalog, logged_calls, [None, *model_keys])
        period_description = f"of {format_day_range(days)}"
        if not estimates[0].call_count:
            raise InputError(f"no call {period_description} matches; cost_daily lists the routes and models")

    if as_json:
        typer.echo(format_estimates_json(estimates))
    else:
        print_estimates(estimates, period_description)
