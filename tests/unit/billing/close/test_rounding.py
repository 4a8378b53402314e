"""Tests of the rounding of statement lines."""

from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from cacheledger.billing.close.rounding import round_preserving_total

CENT = Fraction(1, 100)


@given(st.lists(st.fractions(-100, 100), min_size=1, max_size=9))
def test_rounded_amounts_are_within_one_cent_and_sum_to_rounded_total(amounts):
    rounded_amounts = list(map(Fraction, round_preserving_total(amounts, "USD")))

    assert all(abs(rounded - exact) < CENT for rounded, exact in zip(rounded_amounts, amounts, strict=True))
    assert abs(sum(rounded_amounts) - sum(amounts)) <= CENT / 2
