"""Assignment of a quote to each call by the exact values of its pricing context."""

from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest

from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.stages.price.quote_cache import QuoteCache
from cacheledger.tables.contracts import get_contract

BASE_CALL = {
    "provider": "custom",
    "model": "m",
    "timestamp": datetime(2026, 12, 8, tzinfo=UTC),
    "service_tier": "standard",
    "uncached_input_tokens": 1000,
    "cache_read_tokens": 0,
    "cache_write_tokens": 0,
    "audio_milliseconds": 0,
}


@pytest.fixture
def quote_cache(project):
    rates_path = project.write_rates(
        "provider,model,effective_from,tenant,region,input,output",
        "custom,m,2026-01-01,,,1,1",
        "custom,m,2026-01-01,,eu,2,1",
        "custom,m,2026-01-01,,us,3,1",
        "custom,m,2026-01-01,acme,,4,1",
        "custom,m,2026-01-01,globex,,5,1",
    )
    return QuoteCache(RateCatalog(str(rates_path.parent)))


def make_calls(*overrides):
    """Return a frame of usage rows with one row per item of `overrides`. Other columns are `BASE_CALL` or null."""
    return pl.DataFrame([BASE_CALL | override for override in overrides], get_contract("usage").schema)


@pytest.mark.parametrize(
    ("first", "second", "expected_usd_per_million"),
    [
        pytest.param({"region": None}, {"region": "eu"}, (1, 2), id="null-region"),
        pytest.param({"tenant": None}, {"tenant": "acme"}, (1, 4), id="null-tenant"),
        pytest.param({"region": "eu"}, {"region": "us"}, (2, 3), id="region"),
        pytest.param({"tenant": "acme"}, {"tenant": "globex"}, (4, 5), id="tenant"),
        pytest.param({"region": "acme"}, {"tenant": "acme"}, (1, 4), id="null-in-different-columns"),
    ],
)
def test_quote_calls_separates_contexts_that_differ_in_one_value(quote_cache, first, second, expected_usd_per_million):
    quotes, context_indexes = quote_cache.quote_calls(make_calls(first, second, second, first))

    assert context_indexes.to_list() == [0, 1, 1, 0]
    assert [quote.get_unit_price("input") for quote in quotes] == [
        Decimal(price) / 1_000_000 for price in expected_usd_per_million
    ]


def test_quote_calls_shares_quote_between_tenants_without_contract_rates(quote_cache):
    quotes, context_indexes = quote_cache.quote_calls(make_calls({"tenant": "initech"}, {"tenant": "hooli"}, {}))

    assert len(quotes) == 1
    assert context_indexes.to_list() == [0, 0, 0]
