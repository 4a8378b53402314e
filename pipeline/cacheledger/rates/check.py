"""Checks for problems in the rate tables that do not stop a run, but leave calls unpriced or mispriced."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from itertools import combinations, pairwise
from typing import NamedTuple

from cacheledger.rates.list_files import MAX_LIST_PRICES_AGE_DAYS, read_sync_date
from cacheledger.rates.quote import NoRateError, get_quote
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.rates.rows import USD, WILDCARD, RateRow, SellRow, format_timestamp, has_model_rates
from cacheledger.rates.selection import PricingContext
from cacheledger.rates.series import group_into_series
from cacheledger.rates.units import MILLION

_MAX_MAINTAINED_ROW_AGE = timedelta(days=180)
_MAX_LIST_PRICE_RATIO = 50  # a user-defined rate that differs by this factor is probably in the wrong unit
_MIN_TYPO_SIMILARITY = 0.93


class Finding(NamedTuple):
    """An error or a warning about the rate tables."""

    message: str
    is_error: bool = False


def check_rates(rate_catalog: RateCatalog, now: datetime) -> Iterator[Finding]:
    """Yield the overlaps, gaps, likely mistakes and outdated tables in `rate_catalog` as of `now`."""
    list_rows, user_rows = rate_catalog.list_prices.list_rows(), rate_catalog.user_defined.list_rows()
    yield from _find_overlaps(list_rows)
    yield from _find_overlaps(rate_catalog.maintained.list_rows())
    unconditional_list_rows = [row for row in list_rows if not any(row.conditions)]
    yield from _find_rate_gaps(rate_catalog, [*unconditional_list_rows, *user_rows], now)
    yield from _find_exchange_rate_gaps(rate_catalog)
    for row in user_rows:
        side_catalog = rate_catalog.sell_catalog if isinstance(row, SellRow) else None
        yield from _check_user_row(side_catalog or rate_catalog, row)
    for (provider, alias), model in rate_catalog.user_defined.aliases.items():
        if provider != WILDCARD and not has_model_rates(rate_catalog.get_model(provider, alias).rows):
            yield Finding(f"the alias {provider}/{alias} points at {model}, which has no rates", is_error=True)
    yield from _find_outdated_tables(rate_catalog, now)


def _find_overlaps(rows: list[RateRow]) -> Iterator[Finding]:
    """Yield an error for each pair of bundled `rows` in one series that set the same value at the same time."""
    for series in group_into_series(rows, lambda row: row.series_key):
        for earlier, later in combinations(series, 2):
            # Overlapping rows are valid if they set different rates.
            has_conflict = earlier.rates.keys() & later.rates.keys() or (earlier.multiplier and later.multiplier)
            if has_conflict and earlier.end > later.start:
                yield Finding(f"{later.location}: overlaps {earlier.location}", is_error=True)


def _find_rate_gaps(rate_catalog: RateCatalog, rows: list[RateRow], now: datetime) -> Iterator[Finding]:
    """Yield each gap between `rows` of a series, and each series that ended by `now`. Unpriced gaps are errors."""
    for series in group_into_series(rows, lambda row: row.series_key):
        for row, next_row in pairwise(series):
            if row.end < next_row.start:
                yield _describe_rate_gap(rate_catalog, row, f"until {format_timestamp(next_row.start)}")
        if series[-1].end <= now:
            yield _describe_rate_gap(rate_catalog, series[-1], "onwards")


def _describe_rate_gap(rate_catalog: RateCatalog, row: RateRow, extent: str) -> Finding:
    """Return the finding for the gap after `row`, whose end is described by `extent`."""
    gap = f"{row.location}: a gap from {format_timestamp(row.end)} {extent}"
    if isinstance(row, SellRow):
        return Finding(f"{gap}, when other sell rows apply, or else the cost is charged")
    is_wildcard = WILDCARD in (row.provider, row.model)
    is_unpriced = not is_wildcard and _get_input_rate(rate_catalog, row, row.end) is None
    effect = "calls are unpriced" if is_unpriced else "rates of lower precedence apply"
    return Finding(f"{gap}, when {effect}", is_error=is_unpriced)


def _find_exchange_rate_gaps(rate_catalog: RateCatalog) -> Iterator[Finding]:
    for exchange_rates in rate_catalog.user_defined.exchange_rates.values():
        for rate, next_rate in pairwise(exchange_rates):
            if rate.end < next_rate.start:
                period = f"from {format_timestamp(rate.end)} until {format_timestamp(next_rate.start)}"
                yield Finding(f"{rate.location}: a gap {period}", is_error=True)


def _check_user_row(rate_catalog: RateCatalog, row: RateRow) -> Iterator[Finding]:
    """Yield the likely mistakes in `row`: a missing exchange rate or base rate, a misspelled model, a wrong unit."""
    exchange_rates = rate_catalog.user_defined.exchange_rates.get(row.currency, [])
    if row.currency != USD and not any(rate.start <= row.start < rate.end for rate in exchange_rates):
        message = f"{row.location}: no exchange rate for {row.currency} on {format_timestamp(row.start)}"
        yield Finding(message, is_error=True)
    if WILDCARD in (row.provider, row.model):
        return

    name = f"{row.provider}/{row.model}"
    if not has_model_rates(rate_catalog.get_model(row.provider, row.model).rows):
        yield Finding(f"{row.location}: {name} has no rates for this row to change", is_error=True)

    list_rate = _get_input_rate(rate_catalog, row, row.start, at_list_price=True)
    user_rate = row.rates.get("input")
    if list_rate is None:
        listed_names = map("/".join, rate_catalog.list_prices.model_keys)
        if suggestions := get_close_matches(name, listed_names, n=1, cutoff=_MIN_TYPO_SIMILARITY):
            yield Finding(f"{row.location}: {name} has no list price; did you mean {suggestions[0]}?")
        elif row.rates and not {"input", "output"} <= row.rates.keys():
            yield Finding(f"{row.location}: {name} has no list price to fill in its blank rates")
    elif list_rate and user_rate and isinstance(user_rate, Decimal) and row.currency == USD:
        ratio = user_rate / list_rate
        if not 1 / _MAX_LIST_PRICE_RATIO < ratio < _MAX_LIST_PRICE_RATIO:
            yield Finding(f"{row.location}: the input rate is far from the list price; rates are per million tokens")


def _find_outdated_tables(rate_catalog: RateCatalog, now: datetime) -> Iterator[Finding]:
    """Yield a warning if the list prices or any unexpired maintained row exceeds its maximum age at `now`."""
    sync_date = read_sync_date(rate_catalog.list_prices_directory)
    if sync_date and (now.date() - sync_date).days > MAX_LIST_PRICES_AGE_DAYS:
        yield Finding(f"the list prices date from {sync_date}; upgrade genai-prices and run `cacheledger rates sync`")
    check_times = [row.checked_at for row in rate_catalog.maintained.list_rows() if row.checked_at and row.end > now]
    if check_times and now - min(check_times) > _MAX_MAINTAINED_ROW_AGE:
        yield Finding(f"some maintained rates were last checked on {min(check_times).date()}; upgrade cacheledger")


def _get_input_rate(
    rate_catalog: RateCatalog, row: RateRow, timestamp: datetime, *, at_list_price: bool = False
) -> Decimal | None:
    """Return the USD per million input tokens for the model and tenant of `row` at `timestamp`, if it is priced."""
    quote = get_quote(rate_catalog, PricingContext(row.provider, row.model, timestamp, tenant=row.tenant))
    if at_list_price:
        quote = quote.build_list_quote()
    try:
        return quote.get_unit_price("input") * MILLION
    except NoRateError:
        return None
