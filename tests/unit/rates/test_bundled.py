"""The bundled rate tables, which are loaded without normalization or checks."""

import pytest

from cacheledger.common.resources import RATE_TABLES_DIRECTORY
from cacheledger.rates.bundled import load_shared_tables
from cacheledger.rates.rows import Layer
from cacheledger.rates.tables import RateTables


@pytest.mark.parametrize(
    ("layer", "pattern"),
    [(Layer.LIST, "list_*.csv"), (Layer.MAINTAINED, "maintained_*.csv"), (Layer.MAINTAINED, "fallback_*.csv")],
)
def test_bundled_tables_equal_fully_checked_tables(layer, pattern):
    paths = sorted(RATE_TABLES_DIRECTORY.glob(pattern))

    tables, expected_tables = load_shared_tables(layer, paths), RateTables(layer, paths)

    assert tables.aliases == expected_tables.aliases
    assert tables.list_rows() == expected_tables.list_rows() != []
    assert [row.line for row in tables.list_rows()] == [row.line for row in expected_tables.list_rows()]
