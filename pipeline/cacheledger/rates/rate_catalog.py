"""The three layers of rate tables, with the user's owners, markups, exchange rates and fixed costs."""

from collections.abc import Iterable, Sequence
from copy import copy
from datetime import UTC, date, datetime, tzinfo
from fractions import Fraction
from functools import cached_property

from cacheledger.common.dates import ONE_DAY, get_day_start
from cacheledger.common.fingerprints import compute_fingerprint
from cacheledger.common.pseudonyms import NO_ERASURES, Pseudonymizer
from cacheledger.common.resources import RATE_TABLES_DIRECTORY
from cacheledger.rates.bundled import load_shared_tables
from cacheledger.rates.chargeback import Chargeback
from cacheledger.rates.dimensions import DimensionAssigner
from cacheledger.rates.files import list_user_files
from cacheledger.rates.fixed_costs import FixedCost
from cacheledger.rates.history import History
from cacheledger.rates.list_files import LIST_FILE_NAMES, find_list_prices_directory
from cacheledger.rates.model_rates import CallModelKey, ModelRates, ModelResolver
from cacheledger.rates.rows import (
    USD,
    Layer,
    RateRow,
    SellRow,
    has_sell_rows,
)
from cacheledger.rates.tables import RateTables


class RateCatalog:
    """The list prices, the maintained corrections that override them, and the user's rows that override both."""

    def __init__(
        self,
        directory: str | None = None,
        zone: tzinfo = UTC,
        pseudonymizer: Pseudonymizer = NO_ERASURES,
        dimensions: Sequence[str] = (),
    ) -> None:
        """Load the bundled tables, and the user's tables in `directory` (or one file), whose dates begin in `zone`.

        The user's rows apply to the pseudonyms that `pseudonymizer` has for the values that they name. `dimensions`
        are the names in that setting, whose values the owner tables can supply.

        Raises:
            InputError: `directory` does not exist locally, or has an invalid table.
        """
        self.pseudonymizer = pseudonymizer
        self.list_prices_directory = find_list_prices_directory(directory)
        self.list_prices = load_shared_tables(
            Layer.LIST, [self.list_prices_directory / name for name in LIST_FILE_NAMES]
        )
        self.maintained = load_shared_tables(Layer.MAINTAINED, sorted(RATE_TABLES_DIRECTORY.glob("maintained_*.csv")))
        self.user_defined = RateTables(Layer.USER_DEFINED, list_user_files(directory), zone, pseudonymizer)
        self.owners = History(self.user_defined.owners)
        self.markups = History(self.user_defined.markups)
        self.chargeback = Chargeback(self.user_defined.owners, self.user_defined.markups, zone, pseudonymizer)
        self.dimensions = DimensionAssigner(self.user_defined, dimensions, pseudonymizer)
        self.fixed_costs = History(self.user_defined.fixed_costs)
        self.models = ModelResolver(self.list_prices, self.maintained, self.user_defined, RateRow)

    @cached_property
    def sell_catalog(self) -> RateCatalog | None:
        """This catalog with the user's sell rows instead of the user's other rate rows, or None if there are none."""
        if self.models.user_row_type is SellRow or not has_sell_rows(self.user_defined.list_rows()):
            return None
        catalog = copy(self)
        catalog.models = ModelResolver(self.list_prices, self.maintained, self.user_defined, SellRow)
        return catalog

    def list_tables(self) -> list[RateTables]:
        """Return the tables of every layer, with the bundled ones first. This loads the fallback prices."""
        return [self.list_prices, self.maintained, self.models.fallback_prices, self.user_defined]

    def find_usd_per_unit(self, currency: str, day: date, *, is_closing_rate: bool = False) -> Fraction | None:
        """Return the value of one unit of `currency` on `day`, or None if it has no exchange rate.

        That is the rate at the start of `day`, or at its last instant if `is_closing_rate`.
        """
        if currency == USD:
            return Fraction(1)
        zone = self.user_defined.zone
        timestamp = (
            get_day_start(day + ONE_DAY, zone) - datetime.resolution if is_closing_rate else get_day_start(day, zone)
        )
        rates = self.user_defined.exchange_rates.get(currency, ())
        return next((rate.usd_per_unit for rate in rates if rate.start <= timestamp < rate.end), None)

    def list_fixed_costs(self, day: date) -> list[FixedCost]:
        """Return the fixed costs that are effective on `day`."""
        zone = self.user_defined.zone
        return [
            cost
            for cost in self.fixed_costs.rows
            if cost.start.astimezone(zone).date() <= day < cost.end.astimezone(zone).date()
        ]

    def list_selector_ids(self, day: date) -> list[str]:
        """Return the ids of all that the fixed costs contribute to a build of `day`: selectors and subscriptions."""
        return sorted({entry for cost in self.list_fixed_costs(day) for entry in cost.build_ids})

    def get_model(self, provider: str, name: str, requested_name: str | None = None) -> ModelRates:
        """Return the result of `ModelResolver.get_model` for this catalog's side."""
        return self.models.get_model(provider, name, requested_name)

    def compute_digest(self, keys: Iterable[CallModelKey], start: datetime, end: datetime) -> str:
        """Return a digest of the resolved names of the models of `keys`, and of their rows from `start` to `end`.

        A requested name that does not affect the price does not affect the digest, and neither does a model's sell
        side while it has no effective sell row.
        """
        keys = list(keys)
        models = [*self.models.list_models(keys), *self.list_sold_models(keys, start, end)]
        return compute_fingerprint([(model.names, model.history.compute_digest(start, end)) for model in models])

    def list_sold_models(self, keys: Iterable[CallModelKey], start: datetime, end: datetime) -> list[ModelRates]:
        """Return the sell side of each model of `keys` that has a sell row at any time from `start` to `end`."""
        models = self.sell_catalog.models.list_models(keys) if self.sell_catalog else []
        return [model for model in models if has_sell_rows(model.history.get_effective_rows(start, end))]
