"""The declared labels and the contracts agree."""

from cacheledger.common.labels import LABELS
from cacheledger.tables.contracts import get_contract


def test_every_label_is_stored_in_raw_rows():
    assert set(LABELS) <= get_contract("raw").columns.keys()
