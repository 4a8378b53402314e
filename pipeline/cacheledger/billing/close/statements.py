"""Each tenant's statement for a month: its usage lines, and corrections to months that were closed earlier."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from cacheledger.billing.close.rounding import round_preserving_total
from cacheledger.common.dates import ONE_DAY, get_day_start, list_month_days
from cacheledger.common.errors import TerminalError
from cacheledger.common.money import round_to_money_scale
from cacheledger.lake.lake import Lake
from cacheledger.lake.selection import Selection
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.rates.rows import USD, WILDCARD
from cacheledger.rates.units import ChargeItem
from cacheledger.stages.aggregate.tenant_charges import USAGE, read_tenant_charges
from cacheledger.tables.contracts import ZERO_USD, Contract

CORRECTION = "correction"  # the `kind` of a line for a closed month

_UNIT_PRICE_DECIMAL_PLACES = 8


class StatementLine(NamedTuple):
    """One line of a statement. The field names, except `usd`, are columns of the statement's CSV file."""

    kind: str  # `USAGE`, `CORRECTION`, or the kind of a fixed cost
    for_month: str  # the month in which the usage occurred
    description: str
    usd: Decimal  # before conversion and rounding
    provider: str | None = None
    model: str | None = None
    service_tier: str | None = None
    item: str | None = None  # as in `charge_daily`, or the name of a fixed cost
    quantity: int | None = None
    unit_price: Decimal | None = None  # of `unit_size` units, in the statement's currency after `_convert_lines`
    unit_size: int | None = None
    amount: Decimal = Decimal(0)  # in the statement's currency, rounded


@dataclass
class Statement:
    """What `tenant` is charged for `month`, in `currency`."""

    month: str
    tenant: str
    currency: str
    usd_per_unit: Decimal  # the exchange rate, rounded for display
    usage_lines: list[StatementLine]  # for the month's calls and fixed costs
    correction_lines: list[StatementLine]

    @property
    def unpriced_call_count(self) -> int:
        """The number of calls that are not charged, because their price is unknown."""
        return sum(line.quantity or 0 for line in self.usage_lines if line.item == ChargeItem.UNPRICED_CALLS)

    @property
    def lines(self) -> list[StatementLine]:
        """The usage lines followed by the correction lines."""
        return [*self.usage_lines, *self.correction_lines]

    @property
    def total(self) -> Decimal:
        """The sum of all lines, in the statement's currency."""
        return sum((line.amount for line in self.lines), Decimal(0))


class NoExchangeRateError(TerminalError):
    """A tenant's currency has no exchange rate on the last day of the month."""


def build_statements(lake: Lake, rate_catalog: RateCatalog, month: str, corrections: pl.DataFrame) -> list[Statement]:
    """Return the statement of each tenant that has usage, a fixed cost or a correction, sorted by tenant.

    Args:
        lake: Supplies the daily charges.
        rate_catalog: Supplies each tenant's currency and the exchange rates.
        month: The month to charge, as YYYY-MM.
        corrections: The result of `summarize_corrections`. A correction that rounds to zero in its currency is omitted,
            and remains pending for a later statement.

    Raises:
        NoExchangeRateError: A tenant's currency has no exchange rate on the last day of `month`.
    """
    usage_lines = _read_usage_lines(lake, month)
    correction_lines = defaultdict(list)
    for closed_month, tenant, usd, cause in corrections.iter_rows():
        correction_lines[tenant].append(StatementLine(CORRECTION, closed_month, cause, usd))

    last_day = list_month_days(month)[-1]
    currencies = _get_tenant_currencies(rate_catalog, get_day_start(last_day + ONE_DAY, lake.zone))
    statements = []
    for tenant in sorted({*usage_lines, *correction_lines}):
        currency = currencies.get(tenant, currencies.get(WILDCARD, USD))
        usd_per_unit = rate_catalog.find_usd_per_unit(currency, last_day, is_closing_rate=True)
        if not usd_per_unit:
            raise NoExchangeRateError(f"{tenant} is charged in {currency}, which has no exchange rate on {last_day}")
        # The usage lines are rounded as one total, and each correction separately.
        converted_usage = _convert_lines(usage_lines[tenant], currency, usd_per_unit)
        converted_corrections = [_convert_lines([line], currency, usd_per_unit)[0] for line in correction_lines[tenant]]
        statement = Statement(
            month=month,
            tenant=tenant,
            currency=currency,
            usd_per_unit=round_to_money_scale(usd_per_unit),
            usage_lines=converted_usage,
            correction_lines=[line for line in converted_corrections if line.amount],
        )
        if statement.lines:
            statements.append(statement)
    return statements


def build_mart_rows(statements: list[Statement], mart: Contract) -> pl.DataFrame:
    """Return `statements` as rows of `mart`: one for each tenant's total usage, and one for each correction."""
    rows = []
    for statement in statements:
        if statement.usage_lines:
            rows.append(_build_mart_row(statement, statement.usage_lines, cause=None))
        rows += [_build_mart_row(statement, [line], cause=line.description) for line in statement.correction_lines]
    return pl.DataFrame(rows, mart.schema)


def _build_mart_row(statement: Statement, lines: list[StatementLine], cause: str | None) -> dict[str, object]:
    """Return the mart row with the total of `lines`, which have the same month. A correction has a `cause`."""
    return {
        "month": statement.month,
        "tenant": statement.tenant,
        "kind": CORRECTION if cause else USAGE,
        "for_month": lines[0].for_month,
        "amount": sum(line.amount for line in lines),
        "currency": statement.currency,
        "usd_per_unit": statement.usd_per_unit,
        "amount_usd": round_to_money_scale(sum((Fraction(line.usd) for line in lines), Fraction(0))),
        "cause": cause,
    }


def _read_usage_lines(lake: Lake, month: str) -> defaultdict[str, list[StatementLine]]:
    """Return each tenant's lines for its calls and fixed costs in `month`, in USD."""
    days = list_month_days(month)
    charges = read_tenant_charges(Selection(lake, days[0], days[-1])).with_columns(
        for_month=pl.lit(month),
        usd=pl.col("charged_usd").fill_null(ZERO_USD),
        unit_price="unit_price_usd",
        amount=ZERO_USD,
    )
    lines_by_tenant = defaultdict(list)
    for tenant, *fields in charges.select("tenant", *StatementLine._fields).iter_rows():
        lines_by_tenant[tenant].append(StatementLine(*fields))
    return lines_by_tenant


def _get_tenant_currencies(rate_catalog: RateCatalog, month_end: datetime) -> dict[str, str]:
    """Return the last currency that a markup row set for each tenant before `month_end`, even if the row has ended."""
    # Each tenant's rows are in date order, so a later row overwrites an earlier one.
    return {row.tenant: row.currency for row in rate_catalog.markups.rows if row.currency and row.start < month_end}


def _convert_lines(lines: list[StatementLine], currency: str, usd_per_unit: Fraction) -> list[StatementLine]:
    """Return `lines` with their `unit_price` and `amount` in `currency`. The amounts add up to their rounded total."""
    amounts = round_preserving_total([Fraction(line.usd) / usd_per_unit for line in lines], currency)
    return [
        line._replace(amount=amount, unit_price=line.unit_price and _convert_price(line.unit_price, usd_per_unit))
        for line, amount in zip(lines, amounts, strict=True)
    ]


@lru_cache(maxsize=1024)  # most tenants have the same prices
def _convert_price(price_usd: Decimal, usd_per_unit: Fraction) -> Decimal:
    return round_to_money_scale(round(Fraction(price_usd) / usd_per_unit, _UNIT_PRICE_DECIMAL_PLACES))
