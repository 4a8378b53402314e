"""The CSV files of one rate layer. A file's columns determine its type: rates, aliases, owners and so on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from datetime import UTC, tzinfo
from pathlib import Path

from cacheledger.common.pseudonyms import NO_ERASURES, Pseudonymizer
from cacheledger.common.spreadsheet import COMMENT_COLUMNS, Row, Sheet
from cacheledger.rates.fixed_costs import (
    OPTIONAL_FIXED_COST_COLUMNS,
    REQUIRED_FIXED_COST_COLUMNS,
    FixedCost,
    check_fixed_costs,
    parse_fixed_cost,
)
from cacheledger.rates.ownership import OWNER_COLUMNS, DimensionOwner, Markup, Owner, parse_markup, parse_owner_rows
from cacheledger.rates.parsing import (
    OPTIONAL_RATE_COLUMNS,
    parse_exchange_rate,
    parse_models,
    parse_provider,
    parse_rate_row,
)
from cacheledger.rates.pseudonyms import pseudonymize_row
from cacheledger.rates.rows import DatedRow, ExchangeRate, Layer, RateRow
from cacheledger.rates.series import resolve_end_dates

type ModelKey = tuple[str, str]  # provider, model

# The header row of every type of table has at least two of these columns.
_HEADER_COLUMNS = ("provider", "model", "effective_from", "alias", "currency", "tenant", "value", "kind", "amount")


class RateTables:
    """The rates, aliases, exchange rates, owners, markups and fixed costs of one layer."""

    def __init__(
        self, layer: Layer, paths: Iterable[Path], zone: tzinfo = UTC, pseudonymizer: Pseudonymizer = NO_ERASURES
    ) -> None:
        """Read the files of `layer` at `paths`, whose dates begin in `zone`, and apply `pseudonymizer` to their rows.

        Raises:
            InputError: A file is unreadable or invalid.
        """
        self.layer = layer
        self.zone = zone
        self._pseudonymizer = pseudonymizer
        self.aliases: dict[ModelKey, str] = {}  # provider and alias to model
        self.exchange_rates: dict[str, list[ExchangeRate]] = {}  # by currency
        self.owners: list[Owner] = []
        self.dimension_owners: list[DimensionOwner] = []
        self.dimension_columns: dict[str, str] = {}  # the location of each other column of the owner tables
        self.markups: list[Markup] = []
        self.fixed_costs: list[FixedCost] = []
        self._csv_rows_by_model: dict[ModelKey, list[Row]] = defaultdict(list)
        self._parsed_rows_by_model: dict[ModelKey, list[RateRow]] = {}
        for path in paths:
            self._load_file(path)
        for currency, exchange_rates in self.exchange_rates.items():
            self.exchange_rates[currency] = self._resolve_rows(exchange_rates, lambda rate: rate.currency)
        self.owners = self._resolve_rows(self.owners, lambda owner: (owner.label, owner.value))
        self.dimension_owners = self._resolve_rows(
            self.dimension_owners, lambda owner: (owner.label, owner.value, owner.dimension)
        )
        self.markups = self._resolve_rows(self.markups, lambda markup: markup.tenant)
        self.fixed_costs = self._resolve_rows(self.fixed_costs, lambda cost: cost.series_key)
        check_fixed_costs(self.fixed_costs, self.exchange_rates)
        # The thousands of bundled rate rows are parsed lazily. The user's are parsed now, to report errors at once.
        if layer == Layer.USER_DEFINED:
            self.list_rows()

    @property
    def model_keys(self) -> Collection[ModelKey]:
        """The providers and models that have rate rows."""
        return self._csv_rows_by_model.keys()

    def get_rows(self, provider: str, model: str) -> list[RateRow]:
        """Return the rate rows for exactly `provider` and `model`, without resolving aliases or wildcards."""
        key = provider, model
        if key not in self._parsed_rows_by_model:
            rows = [parse_rate_row(row, model, self.layer, self.zone) for row in self._list_csv_rows(key)]
            if self.layer == Layer.USER_DEFINED:
                rows = self._resolve_rows(rows, lambda row: row.series_key)
            self._parsed_rows_by_model[key] = rows
        return self._parsed_rows_by_model[key]

    def list_rows(self) -> list[RateRow]:
        """Return the rate rows of all models."""
        return [row for key in self.model_keys for row in self.get_rows(*key)]

    def _resolve_rows[T: DatedRow](self, rows: list[T], get_series_key: Callable[[T], Hashable]) -> list[T]:
        """Return `rows` with their pseudonyms, and with the end dates that follow from `get_series_key`."""
        return [pseudonymize_row(row, self._pseudonymizer) for row in resolve_end_dates(rows, get_series_key)]

    def _list_csv_rows(self, key: ModelKey) -> list[Row]:
        return self._csv_rows_by_model.get(key, [])

    def _load_file(self, path: Path) -> None:
        """Detect the type of the table at `path` from its columns, check them, and add its rows."""
        sheet = Sheet(path, _HEADER_COLUMNS)
        has_model_column = "model" in sheet.columns or "provider" in sheet.columns
        if "alias" in sheet.columns and "value" not in sheet.columns:
            self._load_aliases(sheet)
        elif len({"kind", "amount", "period"}.intersection(sheet.columns)) > 1:  # one alone can be a dimension
            self._load_fixed_costs(sheet)
        elif "value" in sheet.columns:
            self._load_owners(sheet)
        elif "tenant" in sheet.columns and not has_model_column:
            self._load_markups(sheet)
        elif "currency" in sheet.columns and not has_model_column:
            self._load_exchange_rates(sheet)
        else:
            self._load_rates(sheet)

    def _load_aliases(self, sheet: Sheet) -> None:
        sheet.check_columns(("provider", "alias", "model"), ())
        for row in sheet.rows:
            provider, alias, model = parse_provider(row), row.parse_name("alias"), row.parse_name("model")
            existing_model = self.aliases.setdefault((provider, alias), model)
            if existing_model != model:
                raise row.make_error(f"{alias} is already an alias of {existing_model}")

    def _load_owners(self, sheet: Sheet) -> None:
        known_columns = {"", *OWNER_COLUMNS, *COMMENT_COLUMNS}
        dimension_columns = [column for column in sheet.columns if column not in known_columns]
        sheet.check_columns(("value", "effective_from"), (*OWNER_COLUMNS, *dimension_columns))
        self.dimension_columns |= dict.fromkeys(dimension_columns, f"{sheet.path}, line {sheet.header_line_number}")
        owners = [owner for row in sheet.rows for owner in parse_owner_rows(row, dimension_columns, self.zone)]
        self.owners += [owner for owner in owners if isinstance(owner, Owner)]
        self.dimension_owners += [owner for owner in owners if isinstance(owner, DimensionOwner)]

    def _load_markups(self, sheet: Sheet) -> None:
        optional_columns = ("effective_to", "markup_percent", "discount_percent", "currency")
        sheet.check_columns(("tenant", "effective_from"), optional_columns)
        self.markups += [parse_markup(row, self.zone) for row in sheet.rows]

    def _load_fixed_costs(self, sheet: Sheet) -> None:
        sheet.check_columns(REQUIRED_FIXED_COST_COLUMNS, OPTIONAL_FIXED_COST_COLUMNS)
        self.fixed_costs += [parse_fixed_cost(row, self.zone) for row in sheet.rows]

    def _load_exchange_rates(self, sheet: Sheet) -> None:
        sheet.check_columns(("currency", "effective_from"), ("effective_to", "usd_per_unit", "units_per_usd"))
        for row in sheet.rows:
            exchange_rate = parse_exchange_rate(row, self.zone)
            self.exchange_rates.setdefault(exchange_rate.currency, []).append(exchange_rate)

    def _load_rates(self, sheet: Sheet) -> None:
        sheet.check_columns(("provider", "model", "effective_from"), OPTIONAL_RATE_COLUMNS)
        for row in sheet.rows:
            for model in parse_models(row):
                self._csv_rows_by_model[parse_provider(row), model].append(row)
