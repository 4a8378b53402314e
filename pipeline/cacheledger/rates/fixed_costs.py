"""The rows of the user's fixed cost tables: subscriptions, shared costs, credits and commitments.

Rows are hashed and stored through `serialization.STORED_KEYS`, which must list every field that they add.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import tzinfo
from decimal import Decimal
from functools import cached_property
from itertools import combinations
from typing import Literal, get_args

from cacheledger.common.dates import MAX_TIMESTAMP, ONE_DAY, get_day_start
from cacheledger.common.errors import InputError, format_suggestion
from cacheledger.common.fingerprints import compute_fingerprint
from cacheledger.common.spreadsheet import Row
from cacheledger.rates.call_selectors import CallSelector, parse_selector
from cacheledger.rates.ownership import parse_whole_day_period
from cacheledger.rates.parsing import parse_currency, parse_money, parse_token_count
from cacheledger.rates.rows import USD, DatedRow

type Kind = Literal["subscription", "shared", "credit", "commitment"]
type Period = Literal["hour", "day", "month", "year", "once"]

DAILY_PERIODS = ("hour", "day")  # the amount of these is renewed every day
REQUIRED_FIXED_COST_COLUMNS = ("name", "kind", "effective_from", "amount", "period")
OPTIONAL_FIXED_COST_COLUMNS = ("effective_to", "label", "value", "currency", "daily_capacity_tokens")

_MAX_AMOUNT = 10**12
_MAX_CAPACITY_TOKENS = 10**15


@dataclass(frozen=True, kw_only=True)
class FixedCost(DatedRow):
    """An `amount` of `currency` per `period` that is not charged per call, for the calls whose `label` has `value`."""

    name: str
    kind: Kind
    amount: Decimal
    period: Period
    label: str  # as in `CallSelector`
    value: str
    currency: str
    daily_capacity_tokens: int | None

    @property
    def selector(self) -> CallSelector:
        """Selects the calls that the cost applies to. It has the `value` as written, so an erasure keeps its id."""
        return self.original.selector if isinstance(self.original, FixedCost) else CallSelector(self.label, self.value)

    @cached_property
    def build_ids(self) -> set[str]:
        """The ids of what a day's build depends on: `selector`, unless it selects all, and a subscription's name."""
        if isinstance(self.original, FixedCost):
            return self.original.build_ids
        subscription_id = compute_fingerprint(self.name, self.selector.id) if self.kind == "subscription" else ""
        return {self.selector.id, subscription_id} - {""}

    @property
    def has_balance(self) -> bool:
        """Whether the selected cost of a whole period is measured against `amount`."""
        return self.kind in ("credit", "commitment")

    @property
    def series_key(self) -> tuple[object, ...]:
        """The key shared by rows that replace one another. One-off amounts, such as top-ups of a credit, do not."""
        return self.name, self.kind, self.period == "once" and self.start


def parse_fixed_cost(row: Row, zone: tzinfo) -> FixedCost:
    """Parse `row` of a fixed cost table, whose dates begin in `zone`."""
    kind: Kind = _parse_choice(row, "kind", get_args(Kind.__value__))
    period: Period = _parse_choice(row, "period", get_args(Period.__value__))
    start, end = parse_whole_day_period(row, zone)
    if period == "once" and end == MAX_TIMESTAMP:
        if kind == "shared":
            end = get_day_start(start.astimezone(zone).date() + ONE_DAY, zone)
        elif kind != "credit":
            raise row.make_error(f"effective_to is blank; a {kind} with the period once needs an end")
    capacity_tokens = parse_token_count(row, "daily_capacity_tokens", _MAX_CAPACITY_TOKENS)
    if capacity_tokens is not None and (kind != "subscription" or not capacity_tokens):
        raise row.make_error("daily_capacity_tokens must be blank, or above zero for a subscription")
    selector = parse_selector(row)
    return FixedCost(
        name=row.get_required_cell("name"),
        kind=kind,
        amount=parse_money(row, "amount", _MAX_AMOUNT),
        period=period,
        label=selector.label,
        value=selector.value,
        currency=parse_currency(row),
        daily_capacity_tokens=capacity_tokens,
        start=start,
        end=end,
        file=row.sheet.path,
        line=row.line_number,
    )


def check_fixed_costs(costs: list[FixedCost], convertible_currencies: Collection[str]) -> None:
    """Raise `InputError` if subscriptions in `costs` overlap, or a currency is not in `convertible_currencies`."""
    for cost in costs:
        if cost.currency != USD and cost.currency not in convertible_currencies:
            raise InputError(f"{cost.location}: no exchange rate for {cost.currency}")
    for first, second in combinations([cost for cost in costs if cost.kind == "subscription"], 2):
        if first.start < second.end and second.start < first.end and first.selector.overlaps(second.selector):
            raise make_overlap_error(first, second, "the same calls")


def make_overlap_error(first: FixedCost, second: FixedCost, calls_description: str) -> InputError:
    """Return the error for the subscriptions `first` and `second`, which both select `calls_description`."""
    return InputError(
        f"{second.location}: the subscription {second.name} overlaps {first.name} ({first.location}): both select "
        f"{calls_description}; narrow the label and value of one, or end it with effective_to"
    )


def _parse_choice[T: str](row: Row, column: str, choices: tuple[T, ...]) -> T:
    """Return the one of `choices` that is in `column` of `row`, regardless of case."""
    text = row.get_required_cell(column)
    for choice in choices:
        if choice == text.lower():
            return choice
    raise row.make_error(f"{column} {text!r} is unknown; {format_suggestion(text.lower(), choices)}")
