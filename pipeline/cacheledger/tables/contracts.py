"""Table contracts: the TOML files in `schemas/` that declare each table's columns, and their Polars schemas."""

import tomllib
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import polars as pl

from cacheledger.common.money import MONEY_SCALE
from cacheledger.common.resources import SCHEMAS_DIRECTORY

MONEY = pl.Decimal(38, MONEY_SCALE)
TIMESTAMP = pl.Datetime("us", "UTC")

_DTYPES: dict[str, pl.DataType] = {
    "text": pl.String(),
    "int": pl.Int64(),
    "float": pl.Float64(),
    "bool": pl.Boolean(),
    "date": pl.Date(),
    "timestamp": TIMESTAMP,
    "money": MONEY,
}


class Column(msgspec.Struct, forbid_unknown_fields=True):
    """The declaration of a column.

    Attributes:
        type: The data type.
        about: The description for the data dictionary and the warehouse.
        required: Whether the gate rejects nulls.
        min: The minimum value that the gate accepts.
        max: The maximum value that the gate accepts.
        formula: The SQL expression that computes a derived measure from summed measures.
        default: The value of the column in a file that omits it. Its TOML key is `usually`.
    """

    type: Literal["text", "int", "float", "bool", "date", "timestamp", "money"]
    about: str
    required: bool = False
    min: int | None = None
    max: int | None = None
    formula: str | None = None
    default: int | None = msgspec.field(default=None, name="usually")


class RowRule(msgspec.Struct, forbid_unknown_fields=True):
    """A constraint on each row of a table.

    Attributes:
        name: The name under which a violation is reported.
        check: The SQL predicate that a valid row satisfies.
        cause: The SQL expression for the text that describes a violation.
    """

    name: str
    check: str
    cause: str | None = None


class TableChunk(NamedTuple):
    """A subset of the `rows` of the table whose name is `table`."""

    table: str
    rows: pl.DataFrame


class Contract(msgspec.Struct, forbid_unknown_fields=True, dict=True):
    """The declaration of a table, or of a group of columns that several tables include.

    Attributes:
        name: The stem of the contract's file name.
        columns: The columns by name, in table order. Those of included groups come last.
        about: The description for the data dictionary and the warehouse.
        partition: The period that each file of a mart covers.
        key: The columns that identify a row, and by which rows are sorted.
        rollup_of: The table whose measures this one sums by `key`.
        include: The names of the column groups to include.
        rules: The constraints on each row.
    """

    name: str
    columns: dict[str, Column]
    about: str = ""
    partition: Literal["day", "month"] | None = None
    key: list[str] = []
    rollup_of: str | None = None
    include: list[str] = []
    rules: list[RowRule] = []

    @cached_property
    def schema(self) -> pl.Schema:
        """The Polars schema of the table."""
        return pl.Schema({name: _DTYPES[column.type] for name, column in self.columns.items()})

    @cached_property
    def _empty_frame(self) -> pl.DataFrame:
        return self.schema.to_frame()

    @cached_property
    def _defaults(self) -> dict[str, pl.Expr]:
        return {name: pl.lit(self.columns[name].default, dtype).alias(name) for name, dtype in self.schema.items()}

    def create_empty(self) -> pl.DataFrame:
        """Return a frame with the table's schema and no rows."""
        return self._empty_frame.clone()

    def conform_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Select the table's columns from `frame`, in table order, and cast them to their declared types."""
        return frame.select(pl.col(name).cast(dtype) for name, dtype in self.schema.items())

    def make_chunk(self, frame: pl.DataFrame) -> TableChunk:
        """Return `frame` as a chunk of this table, conformed to its schema and sorted by its key."""
        rows = self.conform_frame(frame)
        # A struct is sorted by its row encoding, which is three times as fast as comparing each column.
        return TableChunk(self.name, rows.sort(pl.struct(self.key)) if self.key else rows)

    def drop_default_columns(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Select the table's columns from `frame`, except those in which every value is the column's default.

        That usually drops most columns. Only intermediate files are written this way; a mart has all its columns.
        """
        return frame.select(
            name for name, column in self.columns.items() if not is_constant(frame[name], column.default)
        )

    def add_missing_columns(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Select the table's columns from `rows`, in table order, and fill each missing column with its default.

        A column that `rows` has keeps its type, even if the contract declares another.
        """
        source_schema = rows.collect_schema()
        return rows.select(name if name in source_schema else default for name, default in self._defaults.items())


def is_constant(values: pl.Series, constant: int | None) -> bool:
    """Return whether every element of `values` equals `constant`, where None stands for null."""
    if constant is None:
        return values.null_count() == len(values)
    return not values.has_nulls() and bool(values.min() == values.max() == constant)


def read_contract(path: Path) -> Contract:
    """Read the contract in the TOML file `path`, with the columns of each group that it includes."""
    document = tomllib.loads(path.read_text("utf-8"))
    contract = msgspec.convert(document | {"name": path.stem}, Contract)
    for group in contract.include:
        contract.columns |= get_contract(group).columns
    return contract


@cache
def get_contract(name: str) -> Contract:
    """Return the bundled contract of the intermediate table or column group `name`. Marts are in `SchemaRegistry`."""
    (path,) = (path for kind in ("stages", "groups") for path in SCHEMAS_DIRECTORY.glob(f"{kind}/{name}.toml"))
    return read_contract(path)


TOKEN_COLUMNS = list(get_contract("tokens").columns)
DETAIL_COLUMNS = list(get_contract("details").columns)
BUCKET_COLUMNS = [*TOKEN_COLUMNS, *DETAIL_COLUMNS]
COMPONENT_COLUMNS = list(get_contract("components").columns)
COST_COLUMNS = list(get_contract("costs").columns)

PROMPT_TOKENS = pl.col("uncached_input_tokens") + pl.col("cache_read_tokens") + pl.col("cache_write_tokens")
ZERO_USD = pl.lit(0, MONEY)
