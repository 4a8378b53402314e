"""Tests of the rate table checks, run on the bundled tables."""

from datetime import UTC, datetime

from cacheledger.common.spreadsheet import Sheet
from cacheledger.rates.check import check_rates
from cacheledger.rates.rate_catalog import RateCatalog


def test_bundled_tables_have_no_errors_and_maintained_rows_cite_sources():
    rate_catalog = RateCatalog()
    maintained_paths = {row.file for row in rate_catalog.maintained.list_rows()}
    maintained_rows = [row for path in maintained_paths for row in Sheet(path, ("provider", "model")).rows]
    alias_targets = {(provider, model) for (provider, _), model in rate_catalog.maintained.aliases.items()}

    assert [finding for finding in check_rates(rate_catalog, datetime.now(UTC)) if finding.is_error] == []
    assert all({"source", "checked"} <= row.cells.keys() for row in maintained_rows)
    assert alias_targets <= rate_catalog.list_prices.model_keys


def test_check_reports_outdated_prices():
    messages = [finding.message for finding in check_rates(RateCatalog(), datetime(2040, 1, 1, tzinfo=UTC))]

    assert any("the list prices date from" in message for message in messages)
    assert any("maintained rates were last checked" in message for message in messages)
