"""Trace a call from its log line to its cost, with the functions that price the ledger."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

import polars as pl

from cacheledger.common.dates import include_adjacent_days
from cacheledger.common.errors import InputError
from cacheledger.lake.part_records import UNDATED_MATCH_DAYS
from cacheledger.rates.rows import RateRow
from cacheledger.rates.units import OPTIONAL_FEE_RATES, Unit
from cacheledger.reporting.audit.prompt_change import describe_prompt_change
from cacheledger.stages.normalize.day_index import collect_kinds, list_parts, select_distant_parts
from cacheledger.stages.normalize.duplicate_rules import DuplicateRule, list_rules
from cacheledger.stages.normalize.merging import apply_label_defaults, build_working_columns
from cacheledger.stages.normalize.record_counts import expand_repeats
from cacheledger.stages.normalize.record_kinds import IS_CALL
from cacheledger.stages.planning import LakeSnapshot
from cacheledger.stages.price.costs import price_calls
from cacheledger.stages.price.quote_cache import QuoteCache
from cacheledger.stages.price.rated_costs import compute_quantities, explode_iterations
from cacheledger.stages.price.reported_costs import remove_stated_costs
from cacheledger.tables.contracts import get_contract

_MAX_CALLS = 10
_RATE_DECIMAL_PLACES = 11
_LOG_POSITION = ["source_file", "generation", "line"]
_REPEATED_USAGE_REASON = "a duplicate: another record counts its usage"


class CostTerm(NamedTuple):
    """One quantity of a call, multiplied by its rate.

    Attributes:
        iteration_number: Which model iteration of the call the term belongs to, counted from 1.
        model: The model of that iteration.
        unit: The billing unit.
        quantity: The count of tokens, requests or other units.
        rate_usd: The price of `unit.quantity_per_rate` units.
        cost_usd: The price of `quantity` units.
        uncharged_reason: Why the term has no cost, or None if it has one.
        rate_rows: The rows of the rate tables that determine `rate_usd`.
    """

    iteration_number: int
    model: str
    unit: Unit
    quantity: int
    rate_usd: Decimal
    cost_usd: Decimal
    uncharged_reason: str | None
    rate_rows: tuple[RateRow, ...]


@dataclass
class CallExplanation:
    """The source and the arithmetic of one call.

    Attributes:
        row: The call, priced at the current rates.
        dimensions: The value of each dimension that the call has, by name.
        raw_usage: The usage object as it was logged, in JSON.
        raw_facts: The other billing facts of the response, in JSON.
        duplicate_positions: The file and line of each duplicate record.
        terms: The terms of the call's cost.
        sell_terms: The terms of its sell price, if a sell row selects it.
        published_costs: The `cost_usd` and `sell_price_usd` of each matching row of `request_costs`, if any.
        prompt_change: The change that made the call miss the cache, with its remedy, if one is known.
    """

    row: dict[str, Any]
    dimensions: dict[str, str]
    raw_usage: str | None
    raw_facts: str | None
    duplicate_positions: list[tuple[str, int]]
    terms: list[CostTerm]
    sell_terms: list[CostTerm]
    published_costs: list[tuple[Decimal | None, ...]]
    prompt_change: str | None


@dataclass
class Explanation:
    """The records that have one id.

    Attributes:
        calls: The earliest calls, up to `_MAX_CALLS`.
        excluded_records: The usage rows of the records that were rejected or skipped.
        omitted_call_count: The number of further calls.
    """

    calls: list[CallExplanation]
    excluded_records: list[dict[str, Any]]
    omitted_call_count: int = 0


def explain_call(snapshot: LakeSnapshot, call_id: str, day: date | None) -> Explanation:
    """Explain the records of `snapshot` whose request id or response id is `call_id`, on `day` or else on any day."""
    is_match = (pl.col("request_id") == call_id) | (pl.col("response_id") == call_id)
    if day:
        is_match &= pl.col("day") == day
    if day in snapshot.expired:
        raise InputError(f"{day} has expired: retention_days deleted its calls")
    days = [day] if day else sorted(snapshot.parts_by_day.keys() - snapshot.expired.keys())
    matches = _find_usage_rows(snapshot, days, is_match)
    excluded_records = matches.filter(~IS_CALL).to_dicts()
    matching_calls = matches.filter(IS_CALL)
    if matching_calls.is_empty():
        return Explanation([], excluded_records)

    records, calls = _merge_related_records(snapshot, matching_calls)
    records = records.with_columns(is_match=(is_match & IS_CALL).fill_null(False))
    matching_indexes = records["is_match"].arg_true()
    calls = calls.filter(pl.col("record_indexes").list.eval(pl.element().is_in(matching_indexes.implode())).list.any())
    unmerged_records = records.filter("is_match").join(
        calls.explode("record_indexes"), left_on="record_index", right_on="record_indexes", how="anti"
    )
    excluded_records += unmerged_records.with_columns(
        outcome=pl.lit("skipped"), reason=pl.lit(_REPEATED_USAGE_REASON)
    ).to_dicts()
    if calls.is_empty():
        return Explanation([], excluded_records)

    quote_cache = QuoteCache(snapshot.rate_catalog)
    calls = price_calls(apply_label_defaults(calls), quote_cache).sort("timestamp")
    explanations = [
        _explain_priced_call(snapshot, call, records, quote_cache) for call in calls.head(_MAX_CALLS).iter_slices(1)
    ]
    return Explanation(explanations, excluded_records, len(calls) - len(explanations))


def _merge_related_records(snapshot: LakeSnapshot, matches: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the usage rows that can be duplicates of `matches`, and their calls, which list them by `record_index`."""
    days = matches["day"].unique().to_list()
    search_days = sorted({*include_adjacent_days(days), *select_distant_parts(snapshot.parts_by_day, days)})
    rules = list_rules(collect_kinds(snapshot.parts_by_day, search_days), snapshot.lake.info.timezone)
    records = matches
    # As in a build, the rows that one rule finds can lead to those of another.
    for _ in rules[:2]:
        shares_key = pl.any_horizontal(_build_key_filter(rule, records) for rule in rules)
        is_used = IS_CALL | pl.col("span_id").is_not_null()
        records = _find_usage_rows(snapshot, search_days, shares_key & is_used & pl.col("day").is_in(search_days))

    records = records.with_row_index("record_index")
    calls = records.with_columns(view_day=pl.lit(days[0]), record_indexes=pl.concat_list("record_index"))
    for rule in rules:
        candidates, other_calls = calls.filter(rule.key.is_not_null()), calls.filter(rule.key.is_null())
        calls = pl.concat([other_calls, rule.apply(candidates)]) if len(candidates) else other_calls
    return records, calls


def _build_key_filter(rule: DuplicateRule, records: pl.DataFrame) -> pl.Expr:
    return rule.key.is_in(records.select(rule.key).to_series().implode())


def _find_usage_rows(snapshot: LakeSnapshot, days: list[date], predicate: pl.Expr) -> pl.DataFrame:
    """Return the usage rows that satisfy `predicate` in the parts that cover `days`, with their working columns."""
    working_columns = build_working_columns()
    matches = (
        snapshot.usage.read_usage(part, lambda rows: rows.with_columns(working_columns).filter(predicate))
        for part in list_parts(snapshot.parts_by_day, days)
    )
    return expand_repeats(pl.concat([get_contract("usage").create_empty().with_columns(working_columns), *matches]))


def _explain_priced_call(
    snapshot: LakeSnapshot, call: pl.DataFrame, records: pl.DataFrame, quote_cache: QuoteCache
) -> CallExplanation:
    """Explain the single row of `call`. `records` are usage rows that include it and its duplicates."""
    row = call.row(0, named=True)
    raw_row = _read_raw_row(snapshot, row)
    duplicates = records[sorted(row["record_indexes"])].join(call, on=_LOG_POSITION, how="anti")
    sell_cache = quote_cache.sell_cache if row["has_sell_rate"] else None
    dimensions = snapshot.lake.schemas.dimensions
    dimension_values = snapshot.rate_catalog.dimensions.add_columns(call)
    return CallExplanation(
        row=row,
        dimensions={name: value for name in dimensions if (value := dimension_values[name].item())},
        raw_usage=raw_row["usage"],
        raw_facts=raw_row["facts"],
        duplicate_positions=duplicates.select("source_file", "line").rows(),
        terms=list(_iter_cost_terms(call, quote_cache)),
        sell_terms=list(_iter_cost_terms(remove_stated_costs(call), sell_cache)) if sell_cache else [],
        published_costs=_read_published_costs(snapshot, row),
        prompt_change=describe_prompt_change(snapshot, row),
    )


def _read_raw_row(snapshot: LakeSnapshot, call: dict[str, Any]) -> dict[str, Any]:
    """Return the raw row from which `call` was normalized."""
    position = {column: call[column] for column in _LOG_POSITION}
    line_rows = pl.concat(
        snapshot.lake.read_raw(part, lambda rows: rows.filter(**position))
        for part in list_parts(snapshot.parts_by_day, sorted(include_adjacent_days([call["day"]], UNDATED_MATCH_DAYS)))
        if call["source_file"] in part.files
    )
    return line_rows.sort(_has_request_id(call["request_id"]), descending=True).row(0, named=True)


def _read_published_costs(snapshot: LakeSnapshot, call: dict[str, Any]) -> list[tuple[Decimal | None, ...]]:
    """Return the `cost_usd` and `sell_price_usd` of each row of `request_costs` that matches `call`."""
    identity = {column: call[column] for column in ("source_file", "line", "timestamp")}

    def select_cost(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.filter(_has_request_id(call["request_id"]), **identity).select("cost_usd", "sell_price_usd")

    return pl.concat(snapshot.lake.query_mart("request_costs", [call["day"]], select_cost)).rows()


def _has_request_id(request_id: str | None) -> pl.Expr:
    """Return a predicate for `request_id`, which distinguishes the calls on one log line. Null equals null."""
    return pl.col("request_id").eq_missing(pl.lit(request_id, pl.String))


def _iter_cost_terms(call: pl.DataFrame, quote_cache: QuoteCache) -> Iterator[CostTerm]:
    """Yield a term for each billed unit of each iteration of the single row of `call`, priced by `quote_cache`."""
    iterations = explode_iterations(call) if call["legs"].item() else call
    for iteration_number, iteration in enumerate(iterations.iter_slices(1), 1):
        (cached_quote,), _ = quote_cache.quote_calls(iteration)
        for unit, (quantity,) in compute_quantities(iteration).items():
            if unit.rate_name in OPTIONAL_FEE_RATES and not cached_quote.quote.has_rate(unit.rate_name):
                continue
            unit_price = cached_quote.get_unit_price(unit.rate_name) or Decimal(0)
            is_free = iteration["is_free"].item()
            uncharged_reason = "an unbilled refusal" if is_free else cached_quote.get_unpriced_reason(unit.rate_name)
            yield CostTerm(
                iteration_number=iteration_number,
                model=iteration["model"].item(),
                unit=unit,
                quantity=quantity,
                rate_usd=round(unit_price * unit.quantity_per_rate, _RATE_DECIMAL_PLACES),
                cost_usd=unit_price * quantity,
                uncharged_reason=uncharged_reason,
                rate_rows=() if uncharged_reason else cached_quote.quote.get_price(unit.rate_name).rows,
            )
