"""Print the unpriced and rejected records, which the totals omit, and the rate rows that would price them."""

import csv
import io
import re
from datetime import date
from typing import Any

import polars as pl

from cacheledger.cli.views.terminal import print_copyable, print_heading, print_line
from cacheledger.common.formatting import format_count, format_subject
from cacheledger.lake.rejects import sample_rejects
from cacheledger.orchestration.job import Job
from cacheledger.rates.quote import NO_MODEL, UNKNOWN_MODEL
from cacheledger.rates.rows import SELL_SIDE, WILDCARD
from cacheledger.stages.aggregate.quality import SELL_PRICE_PREFIX

_MAX_EXAMPLES = 6


def print_data_quality(job: Job, days: list[date]) -> None:
    """Print the most frequent causes of unpriced records on `days` in the lake of `job`, and a sample of rejects."""
    unpriced_rows = job.lake.read_mart("data_quality", days).filter(kind="unpriced")
    _print_unpriced_causes(unpriced_rows, job.settings.rates or "rates")
    _print_rejects(*sample_rejects(job.lake, days, _MAX_EXAMPLES))


def _print_unpriced_causes(unpriced_rows: pl.DataFrame, rates_directory: str) -> None:
    if unpriced_rows.is_empty():
        return
    causes = (
        unpriced_rows.group_by("provider", "model", "detail")
        .agg(pl.col("records").sum(), pl.col("day").min())
        .sort("records", "model", "detail", descending=True)
    )
    print_heading("Unpriced, and missing from the totals")
    for cause in causes.head(_MAX_EXAMPLES).iter_rows(named=True):
        subject = format_subject(cause["provider"], cause["model"])
        print_line(f"{subject}: {cause['detail']} ({format_count(cause['records'], 'record')})", "yellow")
        _print_fix(cause, rates_directory)
    if len(causes) > _MAX_EXAMPLES:
        print_line(f"{len(causes) - _MAX_EXAMPLES:,} more causes are in the data_quality table.")


def _print_fix(cause: dict[str, Any], rates_directory: str) -> None:
    """Print what to log, or which row to add in `rates_directory`, so that the records of `cause` get a price."""
    reason = cause["detail"].removeprefix(SELL_PRICE_PREFIX).removeprefix("cache storage: ")
    provider = cause["provider"] or WILDCARD
    row_key = {"provider": provider, "model": cause["model"], "effective_from": cause["day"]}
    if cause["detail"].startswith(SELL_PRICE_PREFIX):
        row_key["side"] = SELL_SIDE
    if reason == NO_MODEL:
        print_line("Log the model beside the response, or set defaults.model on the source.", indent=2)
    elif reason in (UNKNOWN_MODEL, "no rate in force on that date"):
        price_row = row_key | {"input": "<usd>", "output": "<usd>"}
        _print_csv_row(f"Add its price per million tokens to {rates_directory}/prices.csv:", price_row)
        if reason == UNKNOWN_MODEL and provider == WILDCARD:
            print_line("or, if it is a known model, set defaults.provider on the source.", indent=2)
        elif reason == UNKNOWN_MODEL:
            alias_row = {"provider": provider, "alias": cause["model"], "model": "<model id>"}
            _print_csv_row(f"or, if it is a name for a known model, to {rates_directory}/aliases.csv:", alias_row)
    elif match := re.fullmatch("no exchange rate for (.*)", reason):
        exchange_row = {"currency": match[1], "effective_from": cause["day"], "usd_per_unit": "<usd>"}
        _print_csv_row(f"Add to {rates_directory}/exchange_rates.csv:", exchange_row)
    elif match := re.fullmatch("no .*rate for the (.*) tier", reason):
        tier_row = row_key | {"service_tier": match[1], "multiplier": "<times standard>"}
        _print_csv_row(f"Add to {rates_directory}/tiers.csv:", tier_row)
    elif match := re.match("no rate for the region (.*?);", reason):
        region_row = row_key | {"region": match[1], "multiplier": "<times global>"}
        _print_csv_row(f"Add to {rates_directory}/regions.csv:", region_row)
    elif match := re.fullmatch(r"no (\w+) rate", reason):
        _print_csv_row(f"Add to the model's row in {rates_directory}, or as a new row:", row_key | {match[1]: "<usd>"})
    elif "stream" in reason or "missing" in reason:
        is_openai = provider in ("openai", "azure") or "gpt" in (cause["model"] or "")
        stream_advice = " OpenAI Chat streams need stream_options.include_usage." if is_openai else ""
        print_line(f"Log the whole response.{stream_advice}", indent=2)


def _print_csv_row(instruction: str, row: dict[str, object]) -> None:
    """Print `instruction`, then `row` as CSV with a header."""
    print_line(instruction, indent=2)
    buffer = io.StringIO()
    csv.writer(buffer).writerows([row.keys(), row.values()])
    for line in buffer.getvalue().splitlines():
        print_copyable(line)


def _print_rejects(examples: pl.DataFrame, reject_count: int) -> None:
    if reject_count:
        print_heading(f"Rejected: {format_count(reject_count, 'record')}")
    for reject in examples.iter_rows(named=True):
        print_line(f"{reject['source_file']}, line {reject['line']}: {reject['reason']}", "yellow")
    if reject_count > len(examples):
        print_line(f"{reject_count - len(examples):,} more are in the rejects table.")
