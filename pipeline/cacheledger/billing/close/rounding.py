"""Rounding of statement lines, so that they add up to a total that is rounded once to the currency's minor unit."""

from decimal import Decimal
from fractions import Fraction
from math import lcm

from cacheledger.common.money import round_to_total

# The ISO 4217 currencies that do not have two decimal places.
_ZERO_DECIMAL_CURRENCIES = {
    "BIF", "CLP", "DJF", "GNF", "ISK", "JPY", "KMF", "KRW", "PYG", "RWF", "UGX", "VND", "VUV", "XAF", "XOF", "XPF",
}  # fmt: skip
_THREE_DECIMAL_CURRENCIES = {"BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"}


def get_decimal_places(currency: str) -> int:
    """Return the number of decimal places in the minor unit of `currency`."""
    if currency in _ZERO_DECIMAL_CURRENCIES:
        return 0
    return 3 if currency in _THREE_DECIMAL_CURRENCIES else 2


def round_preserving_total(amounts: list[Fraction], currency: str) -> list[Decimal]:
    """Round `amounts` to the minor unit of `currency` by the largest remainder method.

    Returns:
        Values that are each within one minor unit of their amount, and whose sum is the exact total rounded half away
        from zero.
    """
    scale = get_decimal_places(currency)
    denominator = lcm(*(amount.denominator for amount in amounts))
    numerators = [amount.numerator * (denominator // amount.denominator) * 10**scale for amount in amounts]
    total = sum(numerators)
    sign = -1 if total < 0 else 1
    rounded_total = sign * ((2 * abs(total) + denominator) // (2 * denominator))
    return [Decimal(units).scaleb(-scale) for units in round_to_total(numerators, denominator, rounded_total)]
