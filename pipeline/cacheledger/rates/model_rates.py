"""The lookup of the rate rows that can price a model, by the name with which it was logged."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import product, starmap

from cacheledger.common.dates import get_day_start, list_days
from cacheledger.common.resources import RATE_TABLES_DIRECTORY
from cacheledger.common.spreadsheet import Sheet
from cacheledger.rates.bundled import load_shared_tables
from cacheledger.rates.history import History
from cacheledger.rates.model_names import AZURE_ROUTER_MODEL, list_base_names, list_spellings, remove_date_suffix
from cacheledger.rates.rows import (
    WILDCARD,
    DatedRow,
    ExchangeRate,
    Layer,
    RateRow,
    has_model_rates,
)
from cacheledger.rates.tables import ModelKey, RateTables

FALLBACK_PRICES_FILE_NAME = "fallback_prices.csv"

# The provider and model of some calls, followed by the model that they requested if that has another name.
type CallModelKey = tuple[str, ...]


@dataclass
class ModelRates:
    """Every row, of any date, that could price the calls that were logged with one provider and model name."""

    names: list[str]  # the logged name in lower case, then the names that it resolves to, most specific first
    rows: list[RateRow]
    exchange_rates: list[ExchangeRate]  # for the currencies of `rows`
    router: ModelRates | None = None  # the router that selected the model; its input rate is a fee on all input

    @cached_property
    def rows_by_tenant(self) -> dict[str | None, list[RateRow]]:
        """The rows grouped by tenant. The key None has those that apply to every tenant."""
        rows_by_tenant = defaultdict(list)
        for row in self.rows:
            rows_by_tenant[row.tenant].append(row)
        return dict(rows_by_tenant)

    @cached_property
    def history(self) -> History[DatedRow]:
        """The rate rows and exchange rates as one history, with those of the router."""
        return History([*self.rows, *self.exchange_rates, *(self.router.history.rows if self.router else ())])

    def find_price_changes(self, start: datetime, end: datetime) -> set[datetime]:
        """Return every timestamp after `start`, up to and including `end`, at which a price could change."""
        timestamps = set(self.history.boundaries)
        scheduled_rows = [row for row in self.rows if row.is_scheduled]
        if scheduled_rows:
            # Minute 0 is always included, because the weekday changes at midnight.
            minutes = {0, *(minute for row in scheduled_rows for interval in row.hours for minute in interval)}
            for day in list_days(start.date(), end.date()):
                day_start = get_day_start(day, UTC)
                timestamps.update(day_start + timedelta(minutes=minute) for minute in minutes)
        return {timestamp for timestamp in timestamps if start < timestamp <= end}


class ModelResolver:
    """Collects each model's rows from `list_prices`, `maintained`, and those of `user_defined` of `user_row_type`."""

    def __init__(
        self, list_prices: RateTables, maintained: RateTables, user_defined: RateTables, user_row_type: type[RateRow]
    ) -> None:
        self._list_prices, self._maintained, self._user_defined = list_prices, maintained, user_defined
        self.user_row_type = user_row_type
        resellers = Sheet(RATE_TABLES_DIRECTORY / "resellers.csv", ("provider", "priced_as")).rows
        self._upstream_providers = {row.cells["provider"]: row.cells["priced_as"].split("|") for row in resellers}
        self._model_cache: dict[CallModelKey, ModelRates] = {}

    @cached_property
    def fallback_prices(self) -> RateTables:
        """The prices of models that no other bundled table lists. They are loaded only when such a model occurs."""
        return load_shared_tables(Layer.MAINTAINED, [RATE_TABLES_DIRECTORY / FALLBACK_PRICES_FILE_NAME])

    def is_listed(self, provider: str, name: str) -> bool:
        """Return whether the list prices or the maintained tables have rates for the model `name` at `provider`."""
        return _has_base_rates(self._collect_bundled_rows(provider, name)[1])

    def get_model(self, provider: str, name: str, requested_name: str | None = None) -> ModelRates:
        """Return the rows for the model logged as `name` at `provider`. An unknown model has only wildcard rows.

        `requested_name` is the model, deployment or profile that was requested. If it does not affect the price, the
        result is the same object as without it.
        """
        if requested_name and requested_name != name:
            if (provider, name, requested_name) not in self._model_cache:
                model = self._collect_requested_rates(provider, name, requested_name)
                self._model_cache[provider, name, requested_name] = model
            return self._model_cache[provider, name, requested_name]
        if (provider, name) not in self._model_cache:
            self._model_cache[provider, name] = self._collect_model_rates(provider, name)
        return self._model_cache[provider, name]

    def list_models(self, keys: Iterable[CallModelKey]) -> list[ModelRates]:
        """Return the distinct models of `keys`, in order."""
        return list({id(model): model for model in starmap(self.get_model, keys)}.values())

    def _collect_requested_rates(self, provider: str, logged_name: str, requested_name: str) -> ModelRates:
        """Return the rates of `logged_name` at `provider`, with the router, alias or rows named `requested_name`."""
        model, requested_model = self.get_model(provider, logged_name), self.get_model(provider, requested_name)
        if provider == "azure" and AZURE_ROUTER_MODEL in requested_model.names:
            return model if AZURE_ROUTER_MODEL in model.names else replace(model, router=requested_model)

        requested_names = [name for name in list_spellings(provider, requested_name) if name not in model.names]
        if self._resolve_user_alias(provider, requested_names):
            return requested_model
        if requested_rows := self._list_user_rows(provider, requested_names):
            return self._create_model_rates([*requested_names, *model.names], [*model.rows, *requested_rows])
        return model

    def _collect_model_rates(self, provider: str, logged_name: str) -> ModelRates:
        """Resolve `logged_name` at `provider`, and collect its rows from the lowest layer to the highest."""
        names, rows = self._collect_bundled_rows(provider, logged_name)
        if not _has_base_rates(rows):
            rows += next(filter(None, (self.fallback_prices.get_rows(provider, name) for name in names)), [])
        return self._create_model_rates(names, [*rows, *self._list_user_rows(provider, [*names, WILDCARD])])

    def _collect_bundled_rows(self, provider: str, logged_name: str) -> tuple[list[str], list[RateRow]]:
        """Return the names that `logged_name` resolves to at `provider`, and their list and maintained rows."""
        source_providers = [provider, *self._upstream_providers.get(provider, ())]
        names, list_key = self._resolve_names(source_providers, logged_name)
        rows = list(self._list_prices.get_rows(*list_key)) if list_key else []

        # A reseller inherits the prices of its upstream providers, but not their regional rows or wildcard rows.
        for source_provider in reversed(source_providers):
            for name in names:
                maintained_rows = self._maintained.get_rows(source_provider, name)
                rows += [row for row in maintained_rows if source_provider == provider or not row.region]
        rows += self._maintained.get_rows(provider, WILDCARD)
        return names, rows

    def _list_user_rows(self, provider: str, names: list[str]) -> list[RateRow]:
        """Return the user's rows of this side for `names`, first for all providers and then for `provider`."""
        rows = (row for key in product((WILDCARD, provider), names) for row in self._user_defined.get_rows(*key))
        return [row for row in rows if type(row) is self.user_row_type]

    def _create_model_rates(self, names: list[str], rows: list[RateRow]) -> ModelRates:
        """Return `names` and `rows` with the exchange rates for the currencies of `rows`."""
        currencies = sorted({row.currency for row in rows})
        exchange_rates = [rate for code in currencies for rate in self._user_defined.exchange_rates.get(code, ())]
        return ModelRates(names, rows, exchange_rates)

    def _resolve_names(self, source_providers: list[str], logged_name: str) -> tuple[list[str], ModelKey | None]:
        """Return the names that `logged_name` resolves to, and the key of its list prices if there is one.

        A name matches by id, by declared alias or without its date suffix, and never by substring. The first of
        `source_providers` is the logged provider, and the others are its upstream providers.
        """
        provider = source_providers[0]
        names = self._list_spellings(provider, logged_name)
        if alias_target := self._resolve_user_alias(provider, [*names, remove_date_suffix(names[-1])]):
            names += self._list_spellings(provider, alias_target)

        candidates = list_base_names(provider, names[-1])
        for source_provider in source_providers:
            for tried_count, name in enumerate(candidates, 1):
                key = source_provider, name
                target = self._maintained.aliases.get(key) or self._list_prices.aliases.get(key, name)
                list_key = source_provider, target
                if list_key in self._list_prices.model_keys or key in self._maintained.aliases:
                    return list(dict.fromkeys([*names, *candidates[:tried_count], target])), list_key
        return list(dict.fromkeys([*names, *candidates])), None

    def _list_spellings(self, provider: str, name: str) -> list[str]:
        """Return the spellings of `name` up to the first that `provider` lists, because an id can have any form."""
        spellings = []
        for spelling in list_spellings(provider, name):
            spellings.append(spelling)
            if (provider, spelling) in self._list_prices.model_keys:
                break
        return spellings

    def _resolve_user_alias(self, provider: str, names: list[str]) -> str | None:
        """Return the target of the first of `names` that is a user-defined alias for `provider` or all providers."""
        aliases = self._user_defined.aliases
        for name in names:
            if target := aliases.get((provider, name)) or aliases.get((WILDCARD, name)):
                return target
        return None


def _has_base_rates(rows: list[RateRow]) -> bool:
    """Return whether any of `rows` has rates for a specific model in all regions."""
    return has_model_rates(row for row in rows if not row.region)
