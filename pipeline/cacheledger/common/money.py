"""Exact rounding and division of money. A unit is the last decimal place that the ledger stores."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

# A scale of 18 represents a price per million tokens with 12 decimal digits exactly, so no call's cost is rounded.
MONEY_SCALE = 18
UNITS_PER_USD: int = 10**MONEY_SCALE


def round_to_money_scale(usd: Fraction) -> Decimal:
    """Round `usd` to the decimal places that the ledger stores."""
    return Decimal(f"{round(usd * UNITS_PER_USD)}e-{MONEY_SCALE}")


def round_to_total(numerators: Sequence[int], denominator: int, total: int) -> list[int]:
    """Round each of `numerators` / `denominator` to an integer, so that the results add up to `total`.

    The quotients with the largest remainders are rounded up, and a tie goes to the lower index.
    """
    quotients = [numerator // denominator for numerator in numerators]
    if missing_count := total - sum(quotients):
        remainders = [numerator % denominator for numerator in numerators]
        for index in sorted(range(len(remainders)), key=remainders.__getitem__, reverse=True)[:missing_count]:
            quotients[index] += 1
    return quotients


def apportion_units(total: int, weights: list[int]) -> list[int]:
    """Divide `total` in proportion to `weights`, with `round_to_total`.

    No share exceeds its weight unless `total` exceeds the sum of `weights`, which must be positive if `total` is.
    """
    if not total or len(weights) == 1:
        return [total] * len(weights)
    return round_to_total([total * weight for weight in weights], sum(weights), total)
