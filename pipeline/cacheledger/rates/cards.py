"""Rate cards: a model's rates on one day, for each tier, region, prompt size and time of day."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from decimal import Decimal
from difflib import get_close_matches

from cacheledger.common.dates import MAX_TIMESTAMP, ONE_DAY, get_day_start
from cacheledger.common.errors import InputError
from cacheledger.common.money import round_to_money_scale
from cacheledger.common.providers import STANDARD_TIER, canonicalize_provider
from cacheledger.rates.quote import NoRateError, Quote, get_quote
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.rates.rows import WILDCARD, RateRow, has_model_rates, has_sell_rows
from cacheledger.rates.selection import PricingContext
from cacheledger.rates.tables import ModelKey
from cacheledger.rates.units import LONG_TTL_WRITE_RATES, SHORT_TTL_WRITE_RATES, UNITS

type RatesByName = dict[str, Decimal | None]  # in USD; None for a unit without a price

_CLOUD_RESELLERS = ("azure", "vertex", "bedrock")
_DECIMAL_PLACES = 12


@dataclass
class RateCard:
    """The rates of one model at one provider on one day."""

    provider: str
    names: list[str]  # the requested name, then the names that it resolves to
    rates_by_condition: dict[str, RatesByName]  # of text tokens; empty if the model has no price on the day
    other_rates: RatesByName  # the model's other rates, under standard conditions
    rows: list[RateRow]  # the rows that are effective on the day
    next_change: datetime | None  # the next start or end of a row without a schedule

    @property
    def is_sell_side(self) -> bool:
        """Whether the rates are those that a tenant is charged."""
        return has_sell_rows(self.rows)


def build_rate_cards(
    rate_catalog: RateCatalog, name: str, day: date, zone: tzinfo, provider: str | None, tenant: str | None
) -> list[RateCard]:
    """Return a rate card for each provider that has rates for a model, with the model's likely vendor first.

    A card of sell prices follows the provider's card if a sell row applies.

    Args:
        rate_catalog: Supplies the rates.
        name: The model's id or alias.
        day: The day whose rates are returned.
        zone: The time zone of `day`.
        provider: The only provider to include, or None for all.
        tenant: The tenant whose contract rates are included, if any.

    Raises:
        InputError: No provider has rates for `name`.
    """
    providers = _find_providers(rate_catalog, name, provider)
    day_start, day_end = get_day_start(day, zone), get_day_start(day + ONE_DAY, zone)
    contexts = [PricingContext(candidate, name, day_start, tenant=tenant) for candidate in providers]
    cards = []
    for context in contexts:
        cards.append(_build_rate_card(rate_catalog, context, day_end))
        if rate_catalog.sell_catalog:
            sell_card = _build_rate_card(rate_catalog.sell_catalog, context, day_end)
            cards += [sell_card] if sell_card.is_sell_side else []
    return cards


def _find_providers(rate_catalog: RateCatalog, name: str, requested_provider: str | None) -> list[str]:
    """Return the providers that have rates for the model `name`, or raise an `InputError` with suggestions."""
    known_keys: set[ModelKey] = set()
    for tables in rate_catalog.list_tables():
        known_keys.update(tables.model_keys, tables.aliases)
    if requested_provider:
        candidates = [canonicalize_provider(requested_provider)]
        known_keys = {(provider, model) for provider, model in known_keys if provider in candidates}
    else:
        # A reseller that only inherits the model's prices, with no row or alias of its own, is omitted.
        candidates = [
            provider
            for provider in sorted({provider for provider, _ in known_keys})
            if any((provider, model) in known_keys for model in rate_catalog.get_model(provider, name).names)
        ]
    catalogs = [catalog for catalog in (rate_catalog, rate_catalog.sell_catalog) if catalog]
    rows_by_provider = {
        provider: {row for catalog in catalogs for row in catalog.get_model(provider, name).rows}
        for provider in candidates
    }
    providers = [provider for provider, rows in rows_by_provider.items() if has_model_rates(rows)]
    if not providers:
        suggestions = get_close_matches(name.lower(), {model for _, model in known_keys})
        hint = f"; did you mean {' or '.join(suggestions)}?" if suggestions else ""
        raise InputError(f"no rates for {name}{hint}")
    # The model's vendor usually has the most rows.
    return sorted(providers, key=lambda provider: (provider in _CLOUD_RESELLERS, -len(rows_by_provider[provider])))


def _build_rate_card(rate_catalog: RateCatalog, context: PricingContext, day_end: datetime) -> RateCard:
    """Return the card for the day that starts at the timestamp of `context` and ends at `day_end`."""
    model = rate_catalog.get_model(context.provider, context.model)
    tenant_rows = [row for row in model.rows if row.tenant in (None, context.tenant)]
    effective_rows = [row for row in tenant_rows if row.start < day_end and row.end > context.timestamp]
    standard_quote = get_quote(rate_catalog, context)
    write_names = filter(standard_quote.has_rate, (*SHORT_TTL_WRITE_RATES, *LONG_TTL_WRITE_RATES))
    text_names = ["input", "cache_read", *write_names, "output"]
    other_names = [name for name in UNITS if name not in text_names and standard_quote.has_rate(name)]

    table: dict[str, RatesByName] = {}
    if has_model_rates(effective_rows):
        previous_rates = table[STANDARD_TIER] = _get_rates(standard_quote, text_names)
        change_times = sorted(model.find_price_changes(context.timestamp, day_end) - {day_end})
        for condition, variant in _iter_context_variants(context, effective_rows, change_times):
            rates = _get_rates(get_quote(rate_catalog, variant), text_names)
            is_unchanged_later_time = variant.timestamp != context.timestamp and rates == previous_rates
            if not is_unchanged_later_time and any(rate is not None for rate in rates.values()):
                previous_rates = table[condition] = rates

    boundaries = [boundary for row in tenant_rows if not row.is_scheduled for boundary in (row.start, row.end)]
    next_change = min((boundary for boundary in boundaries if day_end <= boundary < MAX_TIMESTAMP), default=None)
    other_rates = _get_rates(standard_quote, other_names)
    return RateCard(context.provider, model.names, table, other_rates, effective_rows, next_change)


def _iter_context_variants(
    context: PricingContext, rows: list[RateRow], change_times: list[datetime]
) -> Iterator[tuple[str, PricingContext]]:
    """Yield a description and a copy of `context` for each of `change_times` and each condition in `rows`."""
    for timestamp in change_times:
        yield f"from {timestamp:%H:%M} UTC", context._replace(timestamp=timestamp)
    for threshold in sorted({row.above_tokens for row in rows if row.above_tokens}):
        yield f"prompt above {threshold:,}", context._replace(prompt_tokens=threshold + 1)
    for tier in sorted({row.tier for row in rows if row.tier}):
        yield tier, context._replace(service_tier=tier)
    for region in sorted({row.region for row in rows if row.region}):
        description = "any region but global" if region == WILDCARD else f"region {region}"
        yield description, context._replace(region=region)


def _get_rates(quote: Quote, rate_names: list[str]) -> RatesByName:
    """Return the price in `quote` for each of `rate_names`, rounded for display."""
    rates: RatesByName = {}
    for name in rate_names:
        try:
            rates[name] = round(round_to_money_scale(quote.get_price(name).usd), _DECIMAL_PLACES)
        except NoRateError:
            rates[name] = None
    return rates
