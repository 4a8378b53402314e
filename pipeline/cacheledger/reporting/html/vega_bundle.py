"""The JavaScript that draws the report's charts. Bundling it takes seconds, so it is kept in the user's cache."""

import gzip
import os
import zlib
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from cacheledger.common.errors import InputError
from cacheledger.storage.atomic_file import replace_atomically

# The cache can be read-only or corrupt, and `Path.home` raises `RuntimeError` for a user without a home directory.
_CACHE_ERRORS = (OSError, InputError, EOFError, zlib.error, RuntimeError)


@cache
def load_vega_bundle() -> str:
    """Return the source of Vega, Vega-Lite and Vega-Embed, from the cache unless that is missing or corrupt."""
    with suppress(*_CACHE_ERRORS):
        if bundle := gzip.decompress(_get_cache_path().read_bytes()).decode():
            return bundle

    import vl_convert

    bundle = vl_convert.javascript_bundle()  # type: ignore[call-arg]  # the type stub omits the argument's default
    with suppress(*_CACHE_ERRORS), replace_atomically(_get_cache_path()) as temporary_path:
        temporary_path.write_bytes(gzip.compress(bundle.encode(), compresslevel=1))
    return bundle


def _get_cache_path() -> Path:
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache_directory / f"cacheledger/vega-bundle-{version('vl-convert-python')}.js.gz"
