"""The directories of the DAGs, rate tables and schemas that are distributed with the package."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_BUNDLED_DIRECTORY = _PACKAGE_DIRECTORY / "bundled"

# Only a wheel contains `bundled`. An editable install reads the directories at the root of the checkout.
IS_CHECKOUT = not _BUNDLED_DIRECTORY.is_dir()
_RESOURCE_DIRECTORY = _PACKAGE_DIRECTORY.parents[1] if IS_CHECKOUT else _BUNDLED_DIRECTORY

DAGS_DIRECTORY = _RESOURCE_DIRECTORY / "dags"
RATE_TABLES_DIRECTORY = _RESOURCE_DIRECTORY / "rate_tables"
SCHEMAS_DIRECTORY = _RESOURCE_DIRECTORY / "schemas"
