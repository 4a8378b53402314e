"""Loading of the list prices and maintained tables. Of their thousands of rows, only those in use are parsed."""

import csv
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import override

from cacheledger.common.resources import RATE_TABLES_DIRECTORY
from cacheledger.common.spreadsheet import Row, Sheet
from cacheledger.rates.rows import Layer
from cacheledger.rates.tables import ModelKey, RateTables


class _BundledSheet(Sheet):
    """A file of one comment line, the header, and a row on each other line. Its `rows` are not parsed in advance."""

    decimal_mark = "."

    def __init__(self, path: Path) -> None:
        self.path, self.header_line_number = path, 2
        _, header, *lines = self._read_text().splitlines()
        self.columns = header.split(",")
        self.lines_by_number = {number: line for number, line in enumerate(lines, self.header_line_number + 1) if line}

    def parse_line(self, line_number: int) -> Row:
        """Return the row at `line_number`."""
        (cells,) = csv.reader([self.lines_by_number[line_number]])
        return Row(self, line_number, {column: cell for column, cell in zip(self.columns, cells, strict=True) if cell})


class _BundledTables(RateTables):
    """The aliases and rates of the package. Their leading columns are unquoted names in canonical form."""

    def __init__(self, layer: Layer, paths: list[Path]) -> None:
        self._lines_by_model: dict[ModelKey, list[tuple[_BundledSheet, int]]] = defaultdict(list)
        super().__init__(layer, paths)

    @property
    @override
    def model_keys(self) -> Collection[ModelKey]:
        return self._lines_by_model.keys()

    @override
    def _list_csv_rows(self, key: ModelKey) -> list[Row]:
        return [sheet.parse_line(line_number) for sheet, line_number in self._lines_by_model.get(key, ())]

    @override
    def _load_file(self, path: Path) -> None:
        sheet = _BundledSheet(path)
        if "alias" in sheet.columns:
            for line in sheet.lines_by_number.values():
                provider, alias, model = line.split(",")[:3]
                self.aliases[provider, alias] = model
            return
        for line_number, line in sheet.lines_by_number.items():
            provider, models, _ = line.split(",", 2)
            for model in models.split("|"):
                self._lines_by_model[provider, model].append((sheet, line_number))


def load_shared_tables(layer: Layer, paths: list[Path]) -> RateTables:
    """Return the tables of `layer` in `paths`. Catalogs share them for as long as the files are unchanged."""
    return _load_table_versions(layer, tuple((path, path.is_file() and path.stat().st_ctime_ns) for path in paths))


@lru_cache(maxsize=len(Layer) * 2)
def _load_table_versions(layer: Layer, versions: tuple[tuple[Path, int], ...]) -> RateTables:
    paths = [path for path, _ in versions]
    is_bundled = all(path.parent == RATE_TABLES_DIRECTORY for path in paths)  # a user can edit synced list prices
    return (_BundledTables if is_bundled else RateTables)(layer, paths)
