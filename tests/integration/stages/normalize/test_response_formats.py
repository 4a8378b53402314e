"""Each sample response alone in a log, from extraction to its priced call."""

import pytest

from support.builders import get_token_counts
from support.usage_samples import SHAPES


@pytest.mark.parametrize(("response", "expected_counts"), SHAPES.values(), ids=SHAPES)
def test_dialect_maps_usage_to_disjoint_buckets(project, response, expected_counts):
    call = project.price_response(response, provider="custom")

    assert get_token_counts(call) == expected_counts
    assert call["drift"] is None
