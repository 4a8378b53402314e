"""The export of marts as CSV or Parquet files."""

from pathlib import Path

from cacheledger.billing.export.writers import is_directory_path, write_chunks
from cacheledger.common.errors import InputError, format_suggestion
from cacheledger.lake.selection import Selection
from cacheledger.lake.tenant_tables import TENANT_TABLES, get_tenant_schema, iter_tenant_chunks

_DEFAULT_TABLE = "cost_daily"


def export_tables(selection: Selection, tables: list[str], file_format: str, output_path: Path) -> dict[Path, int]:
    """Write each of `tables` to a file, and return the row count by file path.

    Args:
        selection: The days and tenant to export. With a tenant, only the columns in `tenant_tables` are written.
        tables: Mart names. If it is empty, a directory gets every mart except `request_costs`, and a file gets
            `cost_daily`.
        file_format: `csv` or `parquet`.
        output_path: A file for one table, or a directory for any number.

    Raises:
        InputError: A table does not exist or is not for tenants, or `output_path` is a file and `tables` has several
            names.
    """
    marts = selection.lake.schemas.marts
    permitted_tables = [table for table in marts if selection.tenant is None or table in TENANT_TABLES]
    for table in tables:
        if table not in marts:
            raise InputError(f"there is no table {table!r}; {format_suggestion(table, marts)}")
        if table not in permitted_tables:
            raise InputError(
                f"the table {table} cannot be exported with --tenant, because it shows costs, files or other tenants; "
                f"use one of {', '.join(permitted_tables)}, or leave out --tenant"
            )
    if is_directory_path(output_path):
        default_tables = [table for table in permitted_tables if table != "request_costs"]
        paths = {table: output_path / f"{table}.{file_format}" for table in tables or default_tables}
    elif len(tables) > 1:
        raise InputError(f"{output_path} can hold one table; pass a directory as --out to export {len(tables)} tables")
    else:
        paths = {tables[0] if tables else _DEFAULT_TABLE: output_path}
    return {path: _write_table(selection, table, path, file_format) for table, path in paths.items()}


def _write_table(selection: Selection, table: str, path: Path, file_format: str) -> int:
    """Write the rows of `table` in `selection` to `path`, and return their count."""
    if selection.tenant is None:
        schema, chunks = selection.lake.schemas.marts[table].schema, selection.iter_chunks(table)
    else:
        schema, chunks = get_tenant_schema(selection, table), iter_tenant_chunks(selection, table)
    return write_chunks(path, schema, chunks, is_parquet=file_format == "parquet")
