"""Generation of the Markdown data dictionary from the table contracts."""

from cacheledger.delivery.warehouse.summaries import SUMMARY_TABLES
from cacheledger.tables.contracts import MONEY, Column, Contract
from cacheledger.tables.registry import SchemaRegistry

_INTRODUCTION = f"""\
# Tables

Generated from `schemas/` by `cacheledger tables > docs/tables.md`.

Each table is under `marts/` in the lake, and has the same name in `cacheledger sql` and in PostgreSQL.
`money` is US dollars as an exact decimal({MONEY.precision}, {MONEY.scale}), and null means unknown.
A column with a formula is a ratio: to combine rows, apply the formula to their sums."""


def format_data_dictionary(schemas: SchemaRegistry) -> str:
    """Return a Markdown page that describes each mart in `schemas` and each warehouse-only table."""
    mart_sections = [_format_section(mart) for mart in schemas.marts.values()]
    summary_sections = [_format_section(table, note=" Only in PostgreSQL.") for table in SUMMARY_TABLES]
    return "\n\n".join([_INTRODUCTION, *mart_sections, *summary_sections])


def _format_section(table: Contract, note: str = "") -> str:
    """Return the heading, description and column list of `table`. `note` is appended to its description."""
    description = f"{table.about}{note} Partitioned by `{table.partition}`."
    if table.key:
        description += f" Key: {', '.join(f'`{name}`' for name in table.key)}."
    column_rows = [_format_column_row(name, column) for name, column in table.columns.items()]
    return "\n".join(
        [f"## {table.name}", "", description, "", "| Column | Type | Meaning |", "|---|---|---|", *column_rows]
    )


def _format_column_row(name: str, column: Column) -> str:
    column_type = f"{column.type}, never null" if column.required else column.type
    description = f"{column.about} `{column.formula}`" if column.formula else column.about
    return f"| `{name}` | {column_type} | {description.replace('|', '&#124;')} |"
